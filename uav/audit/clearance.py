"""Checks of the horizontal distance to holes, structures and fences."""

from collections.abc import Iterator

import numpy as np
import shapely

from uav.audit.geodesy import POSITION_TOLERANCE_M, Array, LocalFrame
from uav.audit.legs import Legs
from uav.audit.requirements import Fence, Requirements
from uav.audit.violations import Violation, ViolationType


def check_clearance(legs: Legs, requirements: Requirements, frame: LocalFrame) -> Iterator[Violation]:
    """Check that each leg is `separation_m` outside obstacles and exclusion fences, and inside inclusion fences."""
    separation_m = requirements.separation_m

    def report_clearance(violation_type: ViolationType, label: str, clearance_m: Array) -> Iterator[Violation]:
        return legs.report_excess(
            violation_type,
            separation_m - POSITION_TOLERANCE_M - clearance_m,
            lambda row: f"the leg clears {label} by {max(clearance_m[row], 0):.2f} m; separation_m is {separation_m:g}",
        )

    obstacles = np.array([frame.project_geometry(obstacle) for obstacle in requirements.obstacles], object)
    obstacle_clearance_m = _compute_distances_m(legs, obstacles, separation_m)
    yield from report_clearance(ViolationType.OBSTACLE_CLEARANCE, "a hole or structure", obstacle_clearance_m)
    for index, fence in enumerate(requirements.fences):
        clearance_m = _compute_fence_clearance_m(legs, fence, frame, separation_m)
        if fence.inclusion:
            yield from report_clearance(ViolationType.INCLUSION_FENCE, f"inclusion fence {index}", clearance_m)
        else:
            yield from report_clearance(ViolationType.EXCLUSION_FENCE, f"exclusion fence {index}", clearance_m)


def _compute_fence_clearance_m(legs: Legs, fence: Fence, frame: LocalFrame, max_distance_m: float) -> Array:
    """Return each leg's distance to the forbidden side of `fence`. Above `max_distance_m` it may be infinite."""
    points_m = frame.project_positions(fence.points)
    if fence.radius_m is not None and fence.inclusion:
        end_points_m = np.stack([legs.start_m[:, :2], legs.end_m[:, :2]])
        return np.asarray(fence.radius_m - np.linalg.norm(end_points_m - points_m, axis=2).max(axis=0))
    if fence.radius_m is not None:
        centre = np.asarray(shapely.points(points_m))
        return _compute_distances_m(legs, centre, fence.radius_m + max_distance_m) - fence.radius_m
    polygon = shapely.Polygon(points_m)
    if not fence.inclusion:
        return _compute_distances_m(legs, np.array([polygon]), max_distance_m)
    boundary_distance_m = _compute_distances_m(legs, np.array([polygon.exterior]), max_distance_m)
    return np.where(shapely.contains_xy(polygon, legs.end_m[:, :2]), boundary_distance_m, 0)


def _compute_distances_m(legs: Legs, geometries: Array, max_distance_m: float) -> Array:
    """Return each leg's distance to the nearest of `geometries`, or infinity if that exceeds `max_distance_m`."""
    geometry_indices, rows = legs.spatial_index.query(geometries, "dwithin", max_distance_m)
    distances_m = np.full(len(legs), np.inf)
    np.minimum.at(distances_m, rows, shapely.distance(geometries[geometry_indices], legs.ground_tracks[rows]))
    return distances_m
