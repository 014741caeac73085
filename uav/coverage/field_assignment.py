"""The assignment of fields to UAVs, which minimises the longest flight time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import shapely
from shapely import MultiPolygon, Polygon

from uav.coverage.direction_search import CoverageSolution, estimate_best_time_s
from uav.coverage.field_splitting import FieldSplit, split_field
from uav.coverage.speed_profile import SpeedProfile
from uav.geometry.paths import Array
from uav.geospatial.polygons import extract_polygons
from uav.plan import InfeasibleError

_MAX_IMBALANCE = 0.08  # the range of the times within a group, relative to the longest
_MIN_TRACKS_TO_REBALANCE = 4  # with fewer, a time jumps by more than any correction gains
_MAX_REBALANCING_STEPS = 2
_GAIN_DECAY = 0.7  # per rebalancing step
_INTERIORS_INTERSECT = "T********"  # a DE-9IM pattern

_Bin = frozenset[int]


class FieldGroup(NamedTuple):
    """The UAVs that share one field, or one UAV with its fields."""

    uav_indices: list[int]
    split: FieldSplit


def assign_fields(
    fields: Sequence[Polygon | MultiPolygon], profiles: Sequence[SpeedProfile], *, use_radial_strips: bool = False
) -> list[FieldGroup]:
    """Divide the fields among the UAVs by estimated times. Ground that two fields share belongs to the earlier one.

    With as many UAVs as fields, each UAV takes the field with its index. With more UAVs, fields are split so that the
    flight times are about equal. With fewer, a UAV takes several whole fields.

    Args:
        profiles: One for each UAV.
        use_radial_strips: See `split_field`.
    """
    if not fields or not profiles:
        raise ValueError("there must be at least one field and one UAV")
    fields = _remove_overlaps(fields)
    if len(profiles) < len(fields):
        fields = _merge_fields_by_uav(fields, profiles)
    if len(profiles) > len(fields):
        uavs_by_field = _assign_uavs_to_fields(fields, profiles)
    else:
        uavs_by_field = [[uav_index] for uav_index in range(len(profiles))]
    groups = []
    for field, uav_indices in zip(fields, uavs_by_field, strict=True):
        split = split_field(field, [profiles[index] for index in uav_indices], use_radial_strips=use_radial_strips)
        groups.append(FieldGroup(uav_indices, split))
    return groups


def get_areas(groups: Sequence[FieldGroup]) -> list[Polygon | MultiPolygon]:
    """Return each UAV's area."""
    area_by_uav: dict[int, Polygon | MultiPolygon] = {}
    for group in groups:
        area_by_uav.update(zip(group.uav_indices, group.split.parts, strict=True))
    return [area_by_uav[uav_index] for uav_index in range(len(area_by_uav))]


def balance_on_routes(
    groups: list[FieldGroup], solve_areas: Callable[[list[Polygon | MultiPolygon]], list[CoverageSolution]]
) -> list[CoverageSolution]:
    """Return each UAV's solution, after rebalancing the splits if the routes' times differ from their estimates.

    Args:
        solve_areas: Returns the best solution for each UAV's area.
    """
    solutions = solve_areas(get_areas(groups))
    best_solutions = solutions
    for step in range(_MAX_REBALANCING_STEPS):
        all_times_s = np.array([solution.time_s for solution in solutions])
        times_by_group_s = [all_times_s[group.uav_indices] for group in groups]
        is_unbalanced = any(np.ptp(times_s) > _MAX_IMBALANCE * times_s.max() for times_s in times_by_group_s)
        mean_track_count = np.mean([solution.track_count for solution in solutions])
        if not is_unbalanced or mean_track_count < _MIN_TRACKS_TO_REBALANCE:
            break
        groups = [
            FieldGroup(group.uav_indices, group.split.rebalance(times_s, _GAIN_DECAY**step))
            for group, times_s in zip(groups, times_by_group_s, strict=True)
        ]
        try:
            solutions = solve_areas(get_areas(groups))
        except InfeasibleError:
            break
        best_solutions = min(best_solutions, solutions, key=_get_longest_time_s)
    return best_solutions


def _get_longest_time_s(solutions: Sequence[CoverageSolution]) -> float:
    return max(solution.time_s for solution in solutions)


def _remove_overlaps(fields: Sequence[Polygon | MultiPolygon]) -> list[Polygon | MultiPolygon]:
    """Return each field without the ground of the fields before it."""
    disjoint_fields = []
    for index, field in enumerate(fields):
        overlapping = [earlier for earlier in fields[:index] if field.relate_pattern(earlier, _INTERIORS_INTERSECT)]
        remainder = extract_polygons(field - shapely.union_all(overlapping)) if overlapping else field
        if remainder.area <= 1e-9 * field.area:
            raise ValueError(f"field {index} has no ground outside the fields before it")
        disjoint_fields.append(remainder)
    return disjoint_fields


def _assign_uavs_to_fields(
    fields: Sequence[Polygon | MultiPolygon], profiles: Sequence[SpeedProfile]
) -> list[list[int]]:
    """Return the indices of each field's UAVs. There are more UAVs than fields."""
    transit_times_s, sweep_times_s = _estimate_times_s(fields, profiles)

    def estimate_field_time_s(field_index: int, uav_indices: _Bin) -> float:
        """Return the time T at which all finish together: the sum of (T - transit time) / sweep time is 1."""
        rates = 1 / sweep_times_s[field_index, list(uav_indices)]
        return float((1 + rates @ transit_times_s[field_index, list(uav_indices)]) / rates.sum())

    return _minimise_makespan(range(len(profiles)), len(fields), estimate_field_time_s)


def _merge_fields_by_uav(
    fields: Sequence[Polygon | MultiPolygon], profiles: Sequence[SpeedProfile]
) -> list[Polygon | MultiPolygon]:
    """Return the union of each UAV's fields. There are more fields than UAVs."""
    transit_times_s, sweep_times_s = _estimate_times_s(fields, profiles)
    distances_m = shapely.distance(np.array(fields)[:, None], fields)
    scan_speeds_mps = [profile.speeds_mps[profile.coverage_rates_m2_per_s.argmax()] for profile in profiles]

    def estimate_uav_time_s(uav_index: int, field_indices: _Bin) -> float:
        """Return the time of a nearest-neighbour tour. Hops between fields are part of the sweep, at its speed."""
        remaining = sorted(field_indices, key=lambda field_index: transit_times_s[field_index, uav_index])
        tour = [remaining.pop(0)]
        while remaining:
            nearest_index = int(distances_m[tour[-1], remaining].argmin())
            tour.append(remaining.pop(nearest_index))
        transit_s = transit_times_s[[tour[0], tour[-1]], uav_index].mean()
        hops_s = distances_m[tour[:-1], tour[1:]].sum() / scan_speeds_mps[uav_index]
        return float(transit_s + sweep_times_s[tour, uav_index].sum() + hops_s)

    longest_first = np.argsort(-sweep_times_s.mean(1)).tolist()
    fields_by_uav = _minimise_makespan(longest_first, len(profiles), estimate_uav_time_s)
    return [extract_polygons(shapely.union_all([fields[index] for index in indices])) for indices in fields_by_uav]


def _estimate_times_s(
    fields: Sequence[Polygon | MultiPolygon], profiles: Sequence[SpeedProfile]
) -> tuple[Array, Array]:
    """Estimate the times of the round trip from the server and of the sweep, both as [field, UAV]."""
    distances_m = shapely.distance(shapely.centroid(fields), shapely.Point(0, 0))
    transit_times_s = 2 * np.outer(distances_m, [1 / profile.transit_speed_mps for profile in profiles])
    sweep_times_s = {
        profile: [estimate_best_time_s(field, replace(profile, transit_speed_mps=np.inf)) for field in fields]
        for profile in set(profiles)
    }
    return transit_times_s, np.transpose([sweep_times_s[profile] for profile in profiles])


def _minimise_makespan(
    items: Sequence[int], bin_count: int, compute_time_s: Callable[[int, _Bin], float]
) -> list[list[int]]:
    """Return the items of each bin, such that no bin is empty and the longest time is low.

    Items are assigned greedily in the order given. Moves and swaps with the slowest bin then improve the result.

    Args:
        compute_time_s: Returns a bin's time from its index and its items.
    """
    get_time_s = cache(compute_time_s)

    def sort_times_s(bins: list[_Bin]) -> list[float]:
        """Return the times in descending order, by which two assignments are compared lexicographically."""
        times_s = [get_time_s(index, members) if members else math.inf for index, members in enumerate(bins)]
        return sorted(times_s, reverse=True)

    bins = [_Bin()] * bin_count
    for item in items:
        bins = min((_toggle_items(bins, {item}, [index]) for index in range(bin_count)), key=sort_times_s)
    while True:
        slowest_index = max(range(bin_count), key=lambda index: get_time_s(index, bins[index]))
        best_bins = min([bins, *_list_exchanges(bins, slowest_index)], key=sort_times_s)
        if best_bins is bins:
            return [sorted(members) for members in bins]
        bins = best_bins


def _list_exchanges(bins: list[_Bin], bin_index: int) -> list[list[_Bin]]:
    """Return each assignment in which the bin at `bin_index` and one other exchange at most one item each."""
    subsets = [[set(), *({item} for item in members)] for members in bins]
    return [
        _toggle_items(bins, outgoing | incoming, [bin_index, other_index])
        for other_index in range(len(bins))
        if other_index != bin_index
        for outgoing in subsets[bin_index]
        for incoming in subsets[other_index]
    ]


def _toggle_items(bins: list[_Bin], items: set[int], bin_indices: list[int]) -> list[_Bin]:
    """Return `bins` with those at `bin_indices` replaced by their symmetric difference with `items`."""
    return [members ^ items if index in bin_indices else members for index, members in enumerate(bins)]
