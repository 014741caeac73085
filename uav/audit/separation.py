"""The check of the distance between the paths of different UAVs, whatever their timing."""

from collections.abc import Iterator

import numpy as np
import shapely

from uav.audit.geodesy import POSITION_TOLERANCE_M, Array
from uav.audit.legs import Legs
from uav.audit.violations import Violation, ViolationType

_EPSILON = 1e-12


def check_separation(legs: Legs, pad_elevations_m: Array, separation_m: float) -> Iterator[Violation]:
    """Yield a violation for each pair of UAVs whose legs are closer than `separation_m` in three dimensions."""
    segments_m = np.stack([legs.start_m, legs.end_m], axis=1)
    segments_m[:, :, 2] += pad_elevations_m[legs.uav_index, None]
    for uav_index in np.unique(legs.uav_index)[:-1]:
        rows = np.flatnonzero(legs.uav_index == uav_index)
        later_rows = np.flatnonzero(legs.uav_index > uav_index)
        tree = shapely.STRtree(legs.ground_tracks[later_rows])
        pairs = tree.query(legs.ground_tracks[rows], "dwithin", separation_m)
        first_rows = rows[pairs[0]]
        second_rows = later_rows[pairs[1]]
        distances_m = compute_segment_distances_m(segments_m[first_rows], segments_m[second_rows])
        close_pairs = np.flatnonzero(distances_m < separation_m - POSITION_TOLERANCE_M)
        close_pairs = close_pairs[np.argsort(distances_m[close_pairs])]
        _, closest_indices = np.unique(legs.uav_index[second_rows[close_pairs]], return_index=True)
        for pair in close_pairs[closest_indices]:
            yield Violation(
                ViolationType.SEPARATION,
                f"{legs.format_location(first_rows[pair])}: the leg passes {distances_m[pair]:.2f} m from "
                f"{legs.format_location(second_rows[pair])}; separation_m is {separation_m:g}",
            )


def compute_segment_distances_m(first_m: Array, second_m: Array) -> Array:
    """Return the minimum distance between each pair of segments, given as [pair, (start, end), (x, y, z)].

    It takes the point of the first segment that is closest to the second's line, the point of the second that is
    closest to that, and then the point of the first that is closest to that one. For segments this is exact.
    """
    first_step_m = first_m[:, 1] - first_m[:, 0]
    second_step_m = second_m[:, 1] - second_m[:, 0]
    normal = np.cross(first_step_m, second_step_m)
    numerator = np.vecdot(np.cross(second_m[:, 0] - first_m[:, 0], second_step_m), normal)
    fraction = np.clip(numerator / np.maximum(np.vecdot(normal, normal), _EPSILON), 0, 1)
    second_point_m = _find_closest_points(second_m, first_m[:, 0] + fraction[:, None] * first_step_m)
    first_point_m = _find_closest_points(first_m, second_point_m)
    return np.asarray(np.linalg.norm(first_point_m - second_point_m, axis=1))


def _find_closest_points(segments_m: Array, points_m: Array) -> Array:
    step_m = segments_m[:, 1] - segments_m[:, 0]
    fraction = np.vecdot(points_m - segments_m[:, 0], step_m) / np.maximum(np.vecdot(step_m, step_m), _EPSILON)
    return np.asarray(segments_m[:, 0] + np.clip(fraction, 0, 1)[:, None] * step_m)
