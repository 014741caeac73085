"""Reads GeoJSON: RFC 7946, and the `crs` member of the older specification, which QGIS still writes."""

import re
from contextlib import suppress
from typing import Any

from pyproj import Transformer

from uav.geometry.paths import Array
from uav.geospatial.polygons import close_line
from uav.geospatial.projection import create_transformer, transform_to_wgs84
from uav.geospatial.readers.features import Feature, ParsedFeatures, Position, prefix_errors
from uav.geospatial.readers.json_values import check_type, get_member, read_coordinate_pairs, read_height_m


def read_geojson(document: Any) -> ParsedFeatures:
    parsed = ParsedFeatures()
    is_collection = get_member(document, "type", str) == "FeatureCollection"
    file_crs = _read_crs(document, None)
    entries = get_member(document, "features", list) if is_collection else [document]
    for index, entry in enumerate(entries):
        read_feature(entry, "feature", index, file_crs, parsed)
    return parsed


def read_feature(entry: Any, label: str, index: int, crs: Transformer | None, parsed: ParsedFeatures) -> None:
    """Add a GeoJSON feature or bare geometry to `parsed`. Messages refer to it by `label` and `index`."""
    with prefix_errors(f"{label} {index}"):
        is_feature = get_member(entry, "type", str) == "Feature"
    feature = parsed.add_feature(label, index, _read_name(entry))
    with prefix_errors(feature.location):
        geometry = get_member(entry, "geometry", dict, {}) if is_feature else entry
        if geometry:
            _read_geometry(geometry, _read_crs(entry, crs), feature, parsed)
        else:
            parsed.unused.append(f"{feature.location} has no geometry")


def _read_name(entry: dict[str, Any]) -> str:
    properties = entry["properties"] if isinstance(entry.get("properties"), dict) else {}
    by_key = {key.lower(): value for key, value in properties.items()}  # KML and shapefiles become Name and NAME
    for name in (by_key.get("name"), entry.get("id"), by_key.get("id")):
        if isinstance(name, str | int | float) and str(name).strip():
            return str(name).strip()
    return ""


def _read_geometry(geometry: Any, parent_crs: Transformer | None, feature: Feature, parsed: ParsedFeatures) -> None:
    geometry_type = get_member(geometry, "type", str)
    crs = _read_crs(geometry, parent_crs)

    def read_ring(ring: Any) -> Array:
        parsed.count_ring(len(check_type(ring, list, "a ring")))
        ring_deg = _read_degrees(ring, crs)
        feature.elevations_m += _read_heights_m(ring)
        return ring_deg

    def get_parts() -> list[Any]:
        coordinates = get_member(geometry, "coordinates", list)
        return coordinates if geometry_type.startswith("Multi") else [coordinates]

    match geometry_type:
        case "GeometryCollection":
            for part in get_member(geometry, "geometries", list):
                _read_geometry(part, crs, feature, parsed)
        case "Polygon" | "MultiPolygon":
            if not get_parts():
                raise ValueError("the polygon is empty")
            for part in get_parts():
                feature.polygons.append([read_ring(ring) for ring in check_type(part, list, "a polygon")])
        case "Point" | "MultiPoint":
            for point in get_parts():
                parsed.count_ring(1)
                [[longitude_deg, latitude_deg]] = _read_degrees([point], crs).tolist()
                feature.points.append(Position(latitude_deg, longitude_deg, read_height_m(point)))
        case "LineString" | "MultiLineString":
            is_closed = [_read_closed_line(line, crs, feature) for line in get_parts()]
            if not all(is_closed):
                parsed.unused.append(f"{feature.location} has a line that is not closed")
        case _:
            raise ValueError(f"{geometry_type!r:.60} is not a type of GeoJSON geometry")


def _read_closed_line(line: Any, crs: Transformer | None, feature: Feature) -> bool:
    """Add the area that `line` encloses to `feature`, and return whether it is a well-formed closed line."""
    with suppress(ValueError):
        ring_deg = close_line(_read_degrees(check_type(line, list, "a line"), crs))
        if ring_deg is not None:
            feature.elevations_m += _read_heights_m(line)
            feature.implied_polygons.append([ring_deg])
            return True
    return False


def _read_degrees(positions: list[Any], crs: Transformer | None) -> Array:
    points = read_coordinate_pairs(positions)
    return points if crs is None else transform_to_wgs84(points, crs)


def _read_heights_m(positions: list[Any]) -> list[float]:
    return [value_m for value_m in map(read_height_m, positions) if value_m is not None]


def _read_crs(entry: dict[str, Any], parent_crs: Transformer | None) -> Transformer | None:
    """Return the transformer to WGS84 for the `crs` member of `entry`, or `parent_crs` if it has none."""
    if entry.get("crs") is None:
        return parent_crs
    with prefix_errors("crs"):
        name = get_member(get_member(entry["crs"], "properties", dict), "name", str)
        # Only a code is passed on, since a PROJ string can name files.
        match = re.search(r"(EPSG|ESRI|OGC)[:/](?:[\d.]*[:/])?(\w+)$", name.upper())
        if match is None:
            raise ValueError(f"{name!r:.60} is unknown; save the file in EPSG:4326")
        return create_transformer(f"{match[1]}:{match[2]}")
