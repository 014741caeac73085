"""The area of which a plan takes no images, because no UAV may fly near enough to it."""

import numpy as np
import shapely

from uav.flying.trajectory import TrajectoryBuilder
from uav.geometry.paths import Array
from uav.schedules.base import Evaluation

_UNION_GRID_M = 1e-3  # without a grid, GEOS can drop whole polygons whose edges nearly coincide


def compute_unscanned_area_m2(evaluation: Evaluation) -> float:
    """Return the part of all UAVs' areas that no image of a sweep shows."""
    swaths = np.concatenate([_build_swaths(builder) for builder in evaluation.trajectory_builders])
    scanned_ground = shapely.union_all(swaths, grid_size=_UNION_GRID_M)
    return float(shapely.area(shapely.difference(evaluation.fleet.areas.shapes, scanned_ground)).sum())


def _build_swaths(builder: TrajectoryBuilder) -> Array:
    """Return for each track the rectangle that its images cover."""
    camera = builder.uav.mission.uavs[int(builder.uav.uav_index)].camera
    pixel_m = camera.pixel_per_m * builder.altitude_m
    route = builder.scan.route
    directions = np.diff(route.points_m, axis=0) / route.lengths_m[:, None]
    overshoots_m = directions * pixel_m * camera.pixels_along / 2
    centre_lines_m = np.stack([route.points_m[:-1] - overshoots_m, route.points_m[1:] + overshoots_m], axis=1)
    centre_lines = shapely.linestrings(centre_lines_m[route.capturing])
    return np.asarray(shapely.buffer(centre_lines, pixel_m * camera.pixels_across / 2, cap_style="flat"))
