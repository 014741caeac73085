"""Geometric checks of a route, which share no code with the route planner."""

from collections.abc import Iterable, Sequence

import numpy as np
import shapely
from numpy.typing import ArrayLike
from shapely import Polygon
from shapely.geometry.base import BaseGeometry

_MARGIN_M = 1e-7  # without it, rounding would leave thousands of slivers between footprints that only touch
_GRID_M = 1e-7  # without a grid, a union of nearly coincident edges can lose whole rectangles


def get_holes(*areas: BaseGeometry) -> list[Polygon]:
    return [Polygon(ring) for part in shapely.get_parts(areas) for ring in part.interiors]


def build_footprints(
    path_m: ArrayLike, capturing: ArrayLike, width_m: float, length_m: float, trigger_m: float
) -> list[Polygon]:
    """Return a rectangle for each image. A run of capturing legs has one at both ends and one every `trigger_m`."""
    points_m = np.asarray(path_m)[:, :2]
    run_ranges = np.flatnonzero(np.diff(np.asarray(capturing, int), prepend=0, append=0)).reshape(-1, 2)
    footprints: list[Polygon] = []
    for start, stop in run_ranges:
        steps_m = np.diff(points_m[start : stop + 1], axis=0)
        has_length = steps_m.any(axis=1)
        if not has_length.any():
            continue
        starts_m = points_m[start:stop][has_length]
        steps_m = steps_m[has_length]
        leg_lengths_m = np.hypot(*steps_m.T)
        vertex_distances_m = np.append(0, leg_lengths_m.cumsum())
        run_length_m = vertex_distances_m[-1]
        image_distances_m = np.append(np.arange(0, run_length_m, trigger_m), run_length_m)
        leg_index = np.searchsorted(vertex_distances_m[:-1], image_distances_m, side="right") - 1
        directions = (steps_m / leg_lengths_m[:, None])[leg_index]
        centres_m = starts_m[leg_index] + directions * (image_distances_m - vertex_distances_m[leg_index])[:, None]
        forward_m = directions * (length_m / 2 + _MARGIN_M)
        left_m = directions[:, ::-1] * [-1, 1] * (width_m / 2 + _MARGIN_M)
        offsets_m = np.stack([forward_m + left_m, left_m - forward_m, -forward_m - left_m, forward_m - left_m], axis=1)
        footprints.extend(np.asarray(shapely.polygons(centres_m[:, None] + offsets_m)))
    return footprints


def compute_covered_fraction(area: BaseGeometry, footprints: Sequence[Polygon]) -> float:
    covered = shapely.union_all(footprints, grid_size=_GRID_M)
    return shapely.intersection(area, covered, grid_size=_GRID_M).area / area.area


def enters_any_hole(points_m: ArrayLike, holes: Iterable[Polygon]) -> bool:
    """Return whether the path intersects the interior of one of `holes`."""
    line = shapely.LineString(np.asarray(points_m)[:, :2])
    return any(line.relate_pattern(hole, "T********") for hole in holes)
