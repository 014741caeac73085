"""The whole mission as GeoJSON.

RFC 7946 requires exterior rings to be anticlockwise, and geometries to be split at the antimeridian.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import shapely
from shapely import MultiPolygon, Polygon
from shapely.affinity import translate
from shapely.geometry import mapping
from shapely.geometry.base import BaseGeometry

from uav.export.mission_items import DECIMALS_DEG
from uav.geometry.paths import Array, Sortie
from uav.geospatial.polygons import extract_polygons, project_fence
from uav.geospatial.projection import Projection, unwrap_longitudes
from uav.mission import Ground

_WORLD_DEG = shapely.box(-180, -90, 180, 90)


def build_overview(
    sorties_by_name: Mapping[str, Sortie],
    areas: Sequence[Polygon | MultiPolygon],
    ground: Ground,
    projection: Projection,
    server_elevation_m: float,
) -> dict[str, Any]:
    """Return the server, the areas, the sorties, the pads, the fences and the holes, with heights above sea level.

    Fences and holes are outlines, so that the areas are the only polygons and a map does not hide them.
    """

    def convert_to_degrees(points_m: Array) -> Array:
        """Convert [point, (x, y)] or [point, (x, y, z)]."""
        points_deg = unwrap_longitudes(projection.to_degrees(points_m[:, :2]), projection.longitude_deg)
        elevations_m = server_elevation_m + points_m[:, 2:]
        return np.column_stack([points_deg.round(DECIMALS_DEG), elevations_m.round(3)])

    def convert_ring(ring_m: shapely.LinearRing) -> BaseGeometry:
        return _split_path_at_antimeridian(convert_to_degrees(shapely.get_coordinates(ring_m)))

    server = shapely.Point(projection.longitude_deg, projection.latitude_deg, server_elevation_m)
    features = [_build_feature(server, name="server", kind="server")]
    for uav_index, area in enumerate(areas):
        outline = shapely.orient_polygons(_split_area_at_antimeridian(shapely.transform(area, convert_to_degrees)))
        area_m2 = round(area.area, 1)
        features.append(_build_feature(outline, name=f"uav-{uav_index}", kind="area", uav=uav_index, area_m2=area_m2))
    for name, sortie in sorties_by_name.items():
        path = _split_path_at_antimeridian(convert_to_degrees(sortie.points_m))
        identifiers = {"uav": int(sortie.uav), "sortie": int(sortie.number)}
        times_s = {"start_s": round(float(sortie.start_s), 3), "duration_s": round(float(sortie.duration_s.sum()), 3)}
        features.append(_build_feature(path, name=name, kind="sortie", **identifiers, **times_s))
    pads_m = {int(sortie.uav): sortie.points_m[0] for sortie in sorties_by_name.values()}
    for uav_index, pad_m in pads_m.items():
        [[longitude_deg, latitude_deg]] = projection.to_degrees([pad_m[:2]]).round(DECIMALS_DEG)
        pad = shapely.Point(longitude_deg, latitude_deg, round(server_elevation_m + pad_m[2], 3))
        features.append(_build_feature(pad, name=f"pad-{uav_index}", kind="pad", uav=uav_index))
    fences = ground.source_settings.fences if ground.source_settings else ()
    for index, fence in enumerate(fences):
        boundary = convert_ring(project_fence(fence, projection).exterior)
        properties = {"inclusion": fence.inclusion, "radius_m": fence.radius_m}
        features.append(_build_feature(boundary, name=f"fence-{index}", kind="fence", **properties))
    hole_rings_m = shapely.get_rings(shapely.get_parts(shapely.from_wkt(ground.no_fly_wkt)))
    for index, ring_m in enumerate(hole_rings_m):
        features.append(_build_feature(convert_ring(ring_m), name=f"hole-{index}", kind="hole"))
    return {"type": "FeatureCollection", "features": features}


def _build_feature(shape: BaseGeometry, **properties: object) -> dict[str, Any]:
    return {"type": "Feature", "properties": properties, "geometry": mapping(shape)}


def _split_area_at_antimeridian(area_deg: Polygon | MultiPolygon) -> Polygon | MultiPolygon:
    """Return an area with unwrapped longitudes as polygons within ±180°."""
    if not area_deg.is_valid:  # rounding can close a narrow passage
        area_deg = extract_polygons(shapely.make_valid(area_deg, method="structure"))
    if _WORLD_DEG.covers(area_deg):
        return area_deg
    parts = [extract_polygons(translate(area_deg, shift_deg) & _WORLD_DEG) for shift_deg in (-360, 0, 360)]
    return extract_polygons(shapely.union_all(parts))


def _split_path_at_antimeridian(path_deg: Array) -> BaseGeometry:
    """Return a path with unwrapped longitudes as lines within ±180°.

    An intersection with `_WORLD_DEG` would lose the order of a path that crosses itself.
    """
    points = [path_deg[0]]
    for start, end in pairwise(path_deg):
        crosses_antimeridian = (abs(start[0]) - 180) * (abs(end[0]) - 180) < 0
        if crosses_antimeridian:
            antimeridian_deg = np.copysign(180, start[0])
            points.append(start + (end - start) * (antimeridian_deg - start[0]) / (end[0] - start[0]))
        points.append(end)
    lines = []
    for wrap_count, group in groupby(pairwise(points), key=_count_wraps):
        legs = np.array(list(group))
        line = np.vstack([legs[0, 0], legs[:, 1]])
        line[:, 0] -= 360 * wrap_count
        lines.append(line.round(DECIMALS_DEG))
    return shapely.LineString(lines[0]) if len(lines) == 1 else shapely.MultiLineString(lines)


def _count_wraps(leg: tuple[Array, Array]) -> int:
    """Return the multiple of 360° by which the longitude of the leg's midpoint is outside ±180°."""
    start, end = leg
    return round(float(start[0] + end[0]) / 2 / 360)
