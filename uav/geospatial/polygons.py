"""Validation of a file's coordinates, polygon operations, and the projection of geofences to polygons in metres."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
import shapely
from shapely import MultiPolygon, Polygon

from uav.geometry.paths import Array
from uav.geospatial.projection import Projection, unwrap_longitudes
from uav.geospatial.readers.features import Rings
from uav.mission import Fence

METRES_PER_DEGREE = 111_000  # of latitude; only tolerances use it
SLIVER_M = 2  # the widest overlap that counts as a shared border drawn twice
_MIN_RING_WIDTH_M = 0.01
MAX_CIRCLE_ERROR_M = 0.3
_MIN_CIRCLE_VERTICES = 8
_EDGE_STEP_DEG = 0.005
_MAX_EDGE_ERROR_M = 0.1

# By the reason that GEOS gives for an invalid polygon
_MESSAGE_BY_REASON = {
    "Self-intersection": "the boundary crosses itself or a hole",
    "Ring Self-intersection": "the boundary touches or crosses itself",
    "Hole lies outside shell": "a hole lies outside the boundary",
    "Holes are nested": "a hole lies inside another",
    "Interior is disconnected": "holes cut the polygon in two",
}


def check_coordinate_range(points_deg: Array) -> None:
    """Raise ValueError for the first of [point, (longitude, latitude)] that is out of range or not finite."""
    is_valid = (np.abs(points_deg) <= (180, 90)).all(axis=1)
    if is_valid.all():
        return
    longitude_deg, latitude_deg = points_deg[~is_valid][0]
    position = _format_position(longitude_deg, latitude_deg)
    if not np.isfinite([longitude_deg, latitude_deg]).all():
        raise ValueError(f"{position} is not a pair of finite numbers")
    hint = ""
    if max(abs(longitude_deg), abs(latitude_deg)) > 360:
        hint = "; these look like metres, so save the file in degrees (EPSG:4326)"
    elif abs(longitude_deg) <= 90 and abs(latitude_deg) <= 180:
        hint = "; the two look swapped"
    raise ValueError(f"{position} is out of range (±180°, ±90°){hint}")


def build_outline(polygons: Sequence[Rings]) -> Polygon | MultiPolygon:
    """Validate one feature's polygons and return them as one shape, in degrees.

    Polygons that share a border, as at the antimeridian, are merged.
    """
    for rings in polygons:
        if min(map(len, rings), default=0) < 3:
            raise ValueError("a boundary or hole has fewer than three corners, and so no area")
        check_coordinate_range(np.concatenate(rings))
    first_longitude_deg = polygons[0][0][0, 0]
    parts = []
    for rings in polygons:
        parts.append(_build_valid_polygon([unwrap_longitudes(ring, first_longitude_deg) for ring in rings]))
    if len(parts) == 1:
        return parts[0]
    for first_index, second_index in find_intersecting_pairs(parts):
        point_deg = find_overlap_point(parts[first_index], parts[second_index], SLIVER_M / METRES_PER_DEGREE)
        if point_deg is not None:
            raise ValueError(
                f"two of its polygons overlap at {_format_position(*point_deg)}; a hole must be a ring of its polygon"
            )
    return extract_polygons(shapely.union_all(parts))


def close_line(line_deg: Array) -> Array | None:
    """Return the ring that a line [vertex, (longitude, latitude)] encloses, or None if its ends are apart."""
    if len(line_deg) < 4 or not np.isfinite(line_deg).all():
        return None
    east_deg, north_deg = line_deg[-1] - line_deg[0]
    gap_m = METRES_PER_DEGREE * np.hypot(east_deg * np.cos(np.radians(line_deg[0, 1])), north_deg)
    return line_deg[:-1] if gap_m <= SLIVER_M else None


def _build_valid_polygon(rings: Rings) -> Polygon:
    if np.ptp(rings[0][:, 0]) >= 180:
        raise ValueError("the polygon spans half the globe or surrounds a pole")
    for ring in rings:
        hull = shapely.LineString(ring).convex_hull
        if hull.area <= hull.length / 2 * _MIN_RING_WIDTH_M / METRES_PER_DEGREE:
            raise ValueError(f"the ring from {_format_position(*ring[0])} has no area: its corners are collinear")
    polygon = Polygon(rings[0], rings[1:])
    match = re.fullmatch(r"(.*)\[(\S+) (\S+)\]", shapely.is_valid_reason(polygon))
    if match:
        reason, longitude_text, latitude_text = match.groups()
        position = _format_position(float(longitude_text), float(latitude_text))
        raise ValueError(f"{_MESSAGE_BY_REASON.get(reason, reason)} at {position}")
    return polygon


def find_intersecting_pairs(shapes: Sequence[Polygon | MultiPolygon]) -> Iterator[tuple[int, int]]:
    """Yield the indices of each two shapes that touch or overlap, the lower first.

    The pairs are found lazily, since their count may be quadratic in the number of shapes.
    """
    tree = shapely.STRtree(shapes)
    for second_index, shape in enumerate(shapes):
        for first_index in sorted(tree.query(shape, "intersects").tolist()):
            if first_index < second_index:
                yield first_index, second_index


def find_overlap_point(
    first: Polygon | MultiPolygon, second: Polygon | MultiPolygon, max_sliver_width: float
) -> Array | None:
    """Return a point inside both shapes, or None if they share only a sliver.

    Args:
        max_sliver_width: In the unit of the shapes' coordinates.
    """
    shared = first & second
    if shared.buffer(-max_sliver_width / 2).is_empty and shared.area < min(first.area, second.area) / 2:
        return None
    return np.asarray(shapely.get_coordinates(shared.representative_point())[0])


def extract_polygons(shape: shapely.Geometry) -> Polygon | MultiPolygon:
    """Return `shape` without the lines and points that an overlay leaves where boundaries touch."""
    parts = [part for part in shapely.get_parts(shape) if isinstance(part, Polygon) and part.area > 0]
    return parts[0] if len(parts) == 1 else MultiPolygon(parts)


def _format_position(longitude_deg: float, latitude_deg: float) -> str:
    return f"longitude {longitude_deg:.10g}, latitude {latitude_deg:.10g}"


def project_fence(fence: Fence, projection: Projection) -> Polygon:
    """Return the fence's area. An inclusion circle's polygon is inscribed, and an exclusion circle's circumscribed."""
    if fence.radius_m is None:
        return _project_polygon_fence(fence, projection)
    max_half_angle = math.acos(fence.radius_m / (fence.radius_m + MAX_CIRCLE_ERROR_M))
    vertex_count = max(math.ceil(math.pi / max_half_angle), _MIN_CIRCLE_VERTICES)
    vertex_radius_m = fence.radius_m if fence.inclusion else fence.radius_m / math.cos(math.pi / vertex_count)
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    offsets_m = vertex_radius_m * np.column_stack([np.cos(angles), np.sin(angles)])
    return Polygon(projection.to_metres(Projection(*fence.points_deg[0]).to_degrees(offsets_m)))


def _project_polygon_fence(fence: Fence, projection: Projection) -> Polygon:
    """Return an area that is safe whether the autopilot takes the edges as straight in degrees or in metres.

    The two differ by about 2 m for an edge of 10 km at latitude 50°.
    """
    polygon_deg = Polygon(unwrap_longitudes(np.array(fence.points_deg)[:, ::-1], fence.points_deg[0][1]))
    straight = projection.to_metres(polygon_deg)
    curved = projection.to_metres(polygon_deg.segmentize(_EDGE_STEP_DEG)).simplify(_MAX_EDGE_ERROR_M)
    if shapely.get_num_coordinates(curved) <= shapely.get_num_coordinates(straight) and straight.is_valid:
        return straight
    variants = shapely.make_valid([straight, curved], method="structure")
    combined = shapely.intersection_all(variants) if fence.inclusion else shapely.union_all(variants)
    largest = max(shapely.get_parts(combined), key=shapely.area)
    return Polygon(shapely.get_exterior_ring(largest))
