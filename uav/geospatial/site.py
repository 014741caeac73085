"""The fields, the server, the structures and the fences of a site file in any supported format."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from shapely import MultiPolygon, Polygon

from uav.geospatial.polygons import (
    SLIVER_M,
    build_outline,
    check_coordinate_range,
    extract_polygons,
    find_intersecting_pairs,
    find_overlap_point,
)
from uav.geospatial.projection import Projection
from uav.geospatial.readers.features import (
    Feature,
    ParsedFeatures,
    Position,
    Rings,
    SurveySettings,
    normalise_name,
    prefix_errors,
)
from uav.geospatial.readers.files import SIDECAR_SUFFIXES, find_sidecar_files, read_limited_bytes
from uav.geospatial.readers.geojson import read_geojson
from uav.geospatial.readers.gis_layers import read_datasets, read_zip
from uav.geospatial.readers.json_values import check_type, parse_json
from uav.geospatial.readers.kml import read_kml, read_kmz
from uav.geospatial.readers.poly import read_poly
from uav.geospatial.readers.qgc_plan import read_plan
from uav.mission import MAX_DISTANCE_M, Fence, RallyPoint


@dataclass(frozen=True)
class Field:
    """An area to scan, as the site file defines it."""

    name: str
    outline: Polygon | MultiPolygon  # (longitude, latitude); across the antimeridian, longitudes exceed ±180°
    survey: SurveySettings
    elevation_range_m: tuple[float, ...]  # the lowest and the highest vertex; empty if the file gives no heights
    is_default: bool  # false for a closed line or a corridor in a file that has polygons
    is_polygon: bool  # only then are its holes obstacles; a corridor may enclose any ground


@dataclass(frozen=True)
class Site:
    """The validated content of a site file, in degrees."""

    path: Path
    fields: list[Field]
    server: Position | None
    no_fly: list[Polygon]  # structures
    fences: list[Fence]
    rally_points: list[RallyPoint]
    terrain_samples: list[Position]

    def resolve_selection(self, select: Sequence[str | int] | None) -> list[int]:
        """Return the indices of the fields with these names or indices, or of the default fields."""
        if select is None:
            return [index for index, field in enumerate(self.fields) if field.is_default]
        indices = [self._find_field_index(key) for key in select]
        if not indices or len(set(indices)) < len(indices):
            raise ValueError("select at least one field, and none twice")
        return indices

    def project_to_metres(
        self, projection: Projection, select: Sequence[str | int] | None = None
    ) -> tuple[list[Polygon | MultiPolygon], list[Polygon]]:
        """Return the selected fields, in the order of `select`, and the structures.

        A sliver that two fields share stays with the first. A wider overlap raises ValueError.
        """
        with prefix_errors(self.path):
            indices = self.resolve_selection(select)
            outlines = [self._project_field(index, projection) for index in indices]
            areas = list(outlines)
            for first, second in find_intersecting_pairs(outlines):
                if find_overlap_point(outlines[first], outlines[second], SLIVER_M) is not None:
                    overlap_m2 = (outlines[first] & outlines[second]).area
                    raise ValueError(
                        f"fields {self._format_label(indices[first])} and {self._format_label(indices[second])} "
                        f"overlap by {overlap_m2:,.0f} m²; redraw them or select one"
                    )
                areas[second] = extract_polygons(areas[second] - outlines[first])
        return areas, [projection.to_metres(structure) for structure in self.no_fly]

    def _find_field_index(self, key: str | int) -> int:
        """Return the index of the one field that `key` selects. Default fields take precedence.

        An integer also matches a name, since YAML parses an id such as 2713 as an integer.
        """
        name = normalise_name(str(key))
        matches = [index for index, field in enumerate(self.fields) if key == index or name == field.name]
        default_matches = [index for index in matches if self.fields[index].is_default]
        matches = default_matches or matches
        if not matches:
            labels = _format_list([self._format_label(index) for index in range(len(self.fields))])
            raise ValueError(f"there is no field {key!r}; the fields are {labels}")
        if len(matches) > 1:
            labels = _format_list([self._format_label(index) for index in matches])
            raise ValueError(f"{key!r} may mean any of the fields {labels}; give an index, or a name in quotes")
        return matches[0]

    def _project_field(self, index: int, projection: Projection) -> Polygon | MultiPolygon:
        area = projection.to_metres(self.fields[index].outline)
        max_distance_m = np.hypot(*shapely.get_coordinates(area).T).max()
        if max_distance_m > MAX_DISTANCE_M:
            raise ValueError(
                f"field {self._format_label(index)} reaches {max_distance_m / 1000:,.0f} km from the server, and the "
                f"limit is {MAX_DISTANCE_M // 1000} km; are latitude and longitude swapped, or does it belong to "
                "another site?"
            )
        # A hole that touches the boundary in degrees may cross it slightly in metres.
        return area if area.is_valid else extract_polygons(shapely.make_valid(area, method="structure"))

    def _format_label(self, index: int) -> str:
        name = self.fields[index].name
        return name if name == str(index) else f"{index} ({name!r:.60})"


def read_site(path: Path) -> Site:
    """Read and validate a site file. Log a warning for any content that a mission cannot use."""
    with prefix_errors(path):
        parsed = _parse_file(path)
        fields: list[Field] = []
        no_fly: list[Polygon] = []
        for feature in parsed.features:
            with prefix_errors(feature.location):
                for point in feature.points:
                    _validate_position(point)
                if feature.no_fly:
                    no_fly.extend(shapely.get_parts(build_outline(feature.polygons)))
                elif feature.polygons:
                    fields.append(_create_field(feature, feature.polygons, len(fields), is_default=True))
        _add_implied_fields(parsed, fields)
        if not fields:
            raise ValueError("; ".join(["the file has no polygon to scan", *parsed.unused[:1]]))
        server = _find_server(parsed.features)
    if parsed.unused:
        logging.getLogger(__name__).warning("%s: not used: %s", path, _format_list(parsed.unused, "; ", max_count=5))
    return Site(path, fields, server, no_fly, parsed.fences, parsed.rally_points, parsed.terrain_samples)


def _create_field(feature: Feature, polygons: list[Rings], index: int, is_default: bool) -> Field:
    elevations_m = list(filter(math.isfinite, feature.elevations_m))
    # Editors write 0 for every vertex of a shape without heights.
    elevation_range_m = (min(elevations_m), max(elevations_m)) if any(elevations_m) else ()
    name = feature.name or str(index)
    return Field(name, build_outline(polygons), feature.survey, elevation_range_m, is_default, bool(feature.polygons))


def _add_implied_fields(parsed: ParsedFeatures, fields: list[Field]) -> None:
    """Append the areas of closed lines and corridors to `fields`.

    Beside polygons they are flown only if selected, since they may be ponds, contours or flight paths.
    """
    is_default = not fields
    for feature in parsed.features:
        if feature.polygons or not feature.implied_polygons:
            continue
        try:
            with prefix_errors(feature.location):
                for rings in feature.implied_polygons:
                    parsed.count_ring(sum(map(len, rings)))
                fields.append(_create_field(feature, feature.implied_polygons, len(fields), is_default))
        except ValueError:
            if is_default:
                raise
            parsed.unused.append(f"{feature.location} has a line that encloses no valid area")
            continue
        if not is_default:
            index = len(fields) - 1
            parsed.unused.append(f"{feature.location} is no polygon, and is flown only if selected as {index}")


def _read_json(content: bytes) -> ParsedFeatures:
    document = check_type(parse_json(content), dict, "the file's content")
    return read_plan(document) if "fileType" in document else read_geojson(document)


_READER_BY_SUFFIX: dict[str, Callable[[bytes], ParsedFeatures]] = {
    ".geojson": _read_json,
    ".json": _read_json,
    ".kml": read_kml,
    ".kmz": read_kmz,
    ".plan": _read_json,
    ".poly": read_poly,
    ".zip": read_zip,
}


def _parse_file(path: Path) -> ParsedFeatures:
    suffix = path.suffix.lower()
    if suffix in SIDECAR_SUFFIXES:
        files = [path, *find_sidecar_files(path).values()]
        return read_datasets({file.name: read_limited_bytes(file) for file in files})
    if suffix not in _READER_BY_SUFFIX:
        suffixes = ", ".join([*_READER_BY_SUFFIX, *SIDECAR_SUFFIXES])
        raise ValueError(f"fields are read from files that end in {suffixes}")
    try:
        return _READER_BY_SUFFIX[suffix](read_limited_bytes(path))
    except RecursionError as error:
        raise ValueError("the file is nested too deeply") from error


def _validate_position(position: Position) -> None:
    check_coordinate_range(np.array([[position.longitude_deg, position.latitude_deg]]))
    if not math.isfinite(position.elevation_m or 0):
        raise ValueError(f"the height is {position.elevation_m}")


def _find_server(features: Sequence[Feature]) -> Position | None:
    """Return the point named "server" or "home", or else the file's only point, or else None."""
    # A point in a field's feature is the position of its label.
    point_features = [
        feature for feature in features if feature.points and not (feature.polygons or feature.implied_polygons)
    ]
    named_features = [feature for feature in point_features if feature.name.lower() in ("server", "home")]
    points = {point for feature in named_features or point_features for point in feature.points}
    if named_features and len(points) > 1:
        locations = _format_list([feature.location for feature in named_features])
        raise ValueError(f"more than one point is the server: {locations}")
    return points.pop() if len(points) == 1 else None


def _format_list(entries: Sequence[str], separator: str = ", ", max_count: int = 20) -> str:
    text = separator.join(entries[:max_count])
    if len(entries) > max_count:
        text += f" and {len(entries) - max_count:,} more"
    return text
