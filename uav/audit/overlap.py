"""Checks of the overlap between images: along a track by the trigger distance, and across tracks by coverage."""

from collections.abc import Iterator

import numpy as np
import shapely

from uav.audit.geodesy import POSITION_TOLERANCE_M, Array, LocalFrame
from uav.audit.heights import HEIGHT_TOLERANCE_M
from uav.audit.legs import Legs
from uav.audit.requirements import Requirements
from uav.audit.violations import Violation, ViolationType

MAX_UNCOVERED_FRACTION = 0.01  # of all areas together, not counting the exempt ground
_EXEMPT_MARGIN_M = 3  # beyond `separation_m`
_MIN_PASSAGE_WIDTH_M = 6
_UNION_GRID_M = 1e-3  # without a grid, GEOS can drop whole polygons whose edges nearly coincide
_MAX_HEADING_CHANGE_RAD = 0.002  # within a track; 1 mm of rounding turns a leg of 1 m by half of this


def check_front_overlap(legs: Legs, min_heights_m: Array, requirements: Requirements) -> Iterator[Violation]:
    """Check the overlap of consecutive images at the lowest point of each leg."""
    length_per_m = np.array([uav.camera.length_per_m for uav in requirements.uavs])[legs.uav_index]
    length_m = length_per_m * (np.maximum(min_heights_m, 0) + HEIGHT_TOLERANCE_M)
    overlap = 1 - legs.trigger_m / length_m
    return legs.report_excess(
        ViolationType.FRONT_OVERLAP,
        np.where(legs.is_capturing, requirements.front_overlap - overlap, 0),
        lambda row: (
            f"the trigger distance of {legs.trigger_m[row]:g} m gives a front overlap of {overlap[row]:.1%}; "
            f"front_overlap is {requirements.front_overlap:.1%}"
        ),
    )


def check_coverage(
    legs: Legs, min_heights_m: Array, requirements: Requirements, frame: LocalFrame, pads_m: Array
) -> Iterator[Violation]:
    """Check that the footprints of all sorties, narrowed by `side_overlap`, cover the UAVs' areas.

    Each UAV's footprints count for its own area. Ground that it cannot fly over is exempt; see `_build_flyable_ground`.
    """
    areas = np.array([frame.project_geometry(uav.area) for uav in requirements.uavs], object)
    gaps = areas.copy()
    for uav_index, uav in enumerate(requirements.uavs):
        rows = np.flatnonzero(legs.is_capturing & (legs.uav_index == uav_index))
        heights_m = np.fmin(np.maximum(min_heights_m[rows], 0) + HEIGHT_TOLERANCE_M, uav.scan_height_m)
        width_per_m = uav.camera.width_per_m * (1 - requirements.side_overlap)
        swaths = _build_swaths(legs.select_rows(rows), heights_m, width_per_m, uav.camera.length_per_m)
        gaps[uav_index] -= shapely.union_all(swaths, grid_size=_UNION_GRID_M)
    total_m2 = shapely.area(areas).sum()
    if shapely.area(gaps).sum() <= MAX_UNCOVERED_FRACTION * total_m2:
        return
    gaps = shapely.intersection(gaps, _build_flyable_ground(areas, requirements, frame, pads_m))
    uncovered_m2 = shapely.area(gaps).sum()
    if uncovered_m2 > MAX_UNCOVERED_FRACTION * total_m2:
        polygons, uav_indices = shapely.get_parts(gaps, return_index=True)
        largest_index = shapely.area(polygons).argmax()
        latitude_deg, longitude_deg = frame.convert_to_degrees(polygons[largest_index].point_on_surface())
        yield Violation(
            ViolationType.COVERAGE,
            f"uav-{uav_indices[largest_index]}-sortie-*: at a side overlap of {requirements.side_overlap:.0%} the "
            f"images miss {polygons[largest_index].area:,.0f} m² at {latitude_deg:.6f}, {longitude_deg:.6f}; all UAVs "
            f"miss {uncovered_m2:,.0f} of {total_m2:,.0f} m², and the limit is {MAX_UNCOVERED_FRACTION:.0%}",
        )


def _build_swaths(legs: Legs, heights_m: Array, width_per_m: float, length_per_m: float) -> Array:
    """Return a rectangle for each track, which is a run of connected legs with one heading, at its lowest height."""
    if not len(legs):
        return np.array([], object)
    directions = (legs.end_m - legs.start_m)[:, :2] / legs.horizontal_length_m[:, None]
    is_connected = (legs.start_m[1:] == legs.end_m[:-1]).all(axis=1)
    is_straight = np.linalg.norm(np.diff(directions, axis=0), axis=1) < _MAX_HEADING_CHANGE_RAD
    first_rows = np.flatnonzero(np.append(True, ~(is_connected & is_straight)))
    start_m = legs.start_m[first_rows, :2]
    end_m = legs.end_m[np.append(first_rows[1:], len(legs)) - 1, :2]
    track_heights_m = np.minimum.reduceat(heights_m, first_rows)[:, None]
    forward = (end_m - start_m) / np.linalg.norm(end_m - start_m, axis=1, keepdims=True)
    along_m = forward * track_heights_m * length_per_m / 2
    across_m = forward[:, ::-1] * (-1, 1) * (track_heights_m * width_per_m / 2 + POSITION_TOLERANCE_M)
    back_m = start_m - along_m
    front_m = end_m + along_m
    corners_m = [back_m - across_m, front_m - across_m, front_m + across_m, back_m + across_m]
    return np.asarray(shapely.polygons(np.stack(corners_m, axis=1)))


def _build_flyable_ground(areas: Array, requirements: Requirements, frame: LocalFrame, pads_m: Array) -> Array:
    """Return for each UAV the ground around its area that it can fly over, without passages that are too narrow.

    That ground is `separation_m` + 3 m from each hole, structure, fence and other UAV's pad, and half of
    `separation_m` + 3 m from each other UAV's area.
    """
    margin_m = requirements.separation_m + _EXEMPT_MARGIN_M
    regions = shapely.buffer(areas, _MIN_PASSAGE_WIDTH_M)
    zones = [frame.project_geometry(obstacle).buffer(margin_m) for obstacle in requirements.obstacles]
    for fence in requirements.fences:
        points_m = frame.project_positions(fence.points)
        shape = shapely.Polygon(points_m) if fence.radius_m is None else shapely.Point(points_m[0])
        radius_m = fence.radius_m or 0
        if fence.inclusion:
            regions = shapely.intersection(regions, shape.buffer(radius_m - margin_m, quad_segs=64))
        else:
            zones.append(shape.buffer(radius_m + margin_m, quad_segs=64))
    regions = shapely.difference(regions, shapely.union_all(zones))
    uav_zones = shapely.union(
        shapely.buffer(areas, requirements.separation_m / 2 + _EXEMPT_MARGIN_M),
        shapely.buffer(shapely.points(pads_m), margin_m),
    )
    for uav_index, other_index in shapely.STRtree(uav_zones).query(regions).T:
        if other_index != uav_index:
            regions[uav_index] -= uav_zones[other_index]
    return np.asarray(shapely.buffer(shapely.buffer(regions, -_MIN_PASSAGE_WIDTH_M / 2), _MIN_PASSAGE_WIDTH_M / 2))
