"""The points at which the UAVs take off and land."""

import math
from collections.abc import Sequence

import numpy as np
import shapely
from shapely import MultiPolygon, Polygon
from shapely.geometry.base import BaseGeometry

from uav.airspace.free_space import MAX_DETOUR_M, FreeSpace
from uav.geometry.complex_plane import to_complex, to_pairs
from uav.geometry.paths import Array
from uav.plan import InfeasibleError

COLUMN_SPACING = 2.5  # clearances between two vertical climbs, so that a third UAV can pass between them
_DEPTH_WEIGHT = 1.5  # favours a row across the direction of the fields, in which no pad is behind another
_OCTAGON = np.exp(2j * np.pi * np.arange(8) / 8) / math.cos(math.pi / 8)  # encloses the unit circle


def build_keep_out_zones(points_m: Array, radius_m: float) -> BaseGeometry:
    """Return the union of polygons that enclose a circle around each of `points_m` [point, (x, y)]."""
    return shapely.union_all(shapely.polygons(to_pairs(to_complex(points_m)[:, None] + radius_m * _OCTAGON)))


def select_pads_m(
    free_space: FreeSpace, areas: Sequence[Polygon | MultiPolygon], fixed_pads_m: Sequence[tuple[float, float] | None]
) -> Array:
    """Return each UAV's pad as [uav, (x, y)]: its entry of `fixed_pads_m`, or else a free grid point near the server.

    Each UAV gets a pad on the side of its area, so that few transits cross.
    """
    pads_m = np.array([complex(*pad_m) if pad_m else np.nan for pad_m in fixed_pads_m], dtype=complex)
    is_automatic = np.isnan(pads_m)
    _validate_fixed_pads(free_space, pads_m)
    centres_m = to_complex(shapely.get_coordinates(shapely.centroid(areas)))
    heading = np.exp(1j * np.angle(centres_m.mean()))
    candidates_m = _list_candidates_m(free_space, areas, heading, pads_m[~is_automatic])
    if len(candidates_m) < is_automatic.sum():
        raise InfeasibleError(
            f"there is no room near the server for {len(areas)} pads that are "
            f"{COLUMN_SPACING * free_space.clearance_m:g} m apart; use fewer UAVs, or set each one's pad_m"
        )
    selected_m = candidates_m[: is_automatic.sum()]
    pads_m[is_automatic] = _match_pads_to_areas(selected_m, centres_m[is_automatic])
    return to_pairs(pads_m)


def _match_pads_to_areas(pads_m: Array, centres_m: Array) -> Array:
    """Return `pads_m` reordered so that no swap shortens the straight lines to `centres_m`, and so none cross."""
    pads_m = pads_m.copy()
    while len(pads_m):
        distances_m = np.abs(pads_m[:, None] - centres_m)
        current_m = distances_m.diagonal()
        savings_m = current_m[:, None] + current_m - distances_m - distances_m.T
        if savings_m.max() < 1e-6:
            break
        first, second = np.unravel_index(savings_m.argmax(), savings_m.shape)
        pads_m[[first, second]] = pads_m[[second, first]]
    return pads_m


def _list_candidates_m(
    free_space: FreeSpace, areas: Sequence[Polygon | MultiPolygon], heading: complex, fixed_pads_m: Array
) -> Array:
    """Return points in the free space as x + iy, best first, which are all `COLUMN_SPACING` clearances apart."""
    spacing_m = COLUMN_SPACING * free_space.clearance_m
    # A grid of half that spacing also finds room in a narrow fence.
    max_index = 4 * len(areas) + 8
    offsets_m = np.arange(-max_index, max_index + 1) * spacing_m / 2
    depth_m, lateral_m = (axis.ravel() for axis in np.meshgrid(offsets_m, offsets_m))
    points_m = (depth_m + 1j * lateral_m) * heading
    cost_m = np.hypot(_DEPTH_WEIGHT * depth_m, lateral_m)
    if len(areas) > 1:  # a pad in a field is an obstacle to the UAV that scans there
        cost_m[shapely.contains_xy(shapely.union_all(areas), points_m.real, points_m.imag)] += spacing_m
    is_free = shapely.contains_xy(free_space.region, points_m.real, points_m.imag)
    remaining_m = points_m[is_free][np.argsort(cost_m[is_free], kind="stable")]
    for pad_m in fixed_pads_m:
        remaining_m = remaining_m[np.abs(remaining_m - pad_m) > spacing_m]
    candidates_m: list[complex] = []
    while len(remaining_m) and len(candidates_m) < len(areas):
        point_m = remaining_m[0]
        remaining_m = remaining_m[1:]
        if _are_all_connected(np.array([*fixed_pads_m, *candidates_m, point_m]), free_space, areas):
            candidates_m.append(point_m)
            remaining_m = remaining_m[np.abs(remaining_m - point_m) > spacing_m * (1 - 1e-9)]
    return np.array(candidates_m, dtype=complex)


def _are_all_connected(pads_m: Array, free_space: FreeSpace, areas: Sequence[Polygon | MultiPolygon]) -> bool:
    """Return whether a UAV can get from each of `pads_m` (x + iy) to the areas without passing too near another."""
    zones = build_keep_out_zones(to_pairs(pads_m), free_space.clearance_m)
    parts = shapely.get_parts(free_space.region - zones)
    if len(parts) == 1:
        return True
    main_part = max(parts, key=lambda part: shapely.area(shapely.intersection(areas, part)).sum())
    max_distance_m = free_space.clearance_m * abs(_OCTAGON[0])
    return bool(shapely.dwithin(main_part, shapely.points(to_pairs(pads_m)), max_distance_m).all())


def _validate_fixed_pads(free_space: FreeSpace, pads_m: Array) -> None:
    min_distance_m = free_space.clearance_m * abs(_OCTAGON[0])
    for uav_index, pad_m in enumerate(pads_m):
        if np.isnan(pad_m):
            continue
        if not shapely.contains_xy(free_space.region, pad_m.real, pad_m.imag):
            raise ValueError(
                f"uavs.{uav_index}.pad_m is not reachable from the server, is within {free_space.clearance_m:g} m of "
                f"a hole, a structure or a fence, or is over {MAX_DETOUR_M} m beyond the server and the fields"
            )
        close_indices = np.flatnonzero(np.abs(pads_m[:uav_index] - pad_m) <= min_distance_m)
        if len(close_indices):
            raise ValueError(
                f"uavs.{close_indices[0]}.pad_m and uavs.{uav_index}.pad_m must be at least "
                f"{math.ceil(min_distance_m)} m apart"
            )
