"""Splits a scan into sorties, each of which lands above the battery's reserve and fits the autopilot's storage."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from uav.flying.legs import ITEMS_PER_SPEED_CHANGE, ITEMS_PER_TRACK, Legs, LegType
from uav.flying.trajectory import TrajectoryBuilder
from uav.geometry.paths import Array
from uav.plan import InfeasibleError, ShortfallError
from uav.problem.infeasibility import round_to_three_digits

# Home, three speeds, three hovers, and the waypoints that a last flight home from within a track may add.
_FIXED_ITEM_COUNT = 1 + 3 * ITEMS_PER_SPEED_CHANGE + 3 + 4
_ITEM_ROW = 2  # of the item count in a table of costs


class BatteryError(ShortfallError):
    """A battery is too small for one track."""

    def __init__(self, message: str, required: float = math.inf, uav_index: int = 0) -> None:
        super().__init__(message, required)
        self.uav_index = uav_index


class Costs(NamedTuple):
    """The costs of one type (time, energy or mission items) at each point that a scan passes."""

    outbound: Array  # from the ground to the point
    cumulative: Array  # from the scan's start to the point
    inbound: Array  # from the point to the ground

    def compute_max_single_leg_cost(self) -> float:
        """Return the largest cost of a sortie that scans only from one point to the next."""
        return float((self.outbound[:-1] + np.diff(self.cumulative) + self.inbound[1:]).max())

    def compute_sortie_costs(self, first_index: int, last_index: int) -> Array:
        """Return the cost of a sortie that scans from `first_index`, for each end point up to `last_index`."""
        span = slice(first_index, last_index + 1)
        to_end_points = self.outbound[first_index] + self.cumulative[span] - self.cumulative[first_index]
        return np.asarray(to_end_points + self.inbound[span])


class ScanCosts(NamedTuple):
    time_s: Costs
    energy_j: Costs
    item_count: Costs


def compute_scan_costs(builder: TrajectoryBuilder, point_indices: Array, extra_power_w: float = 0) -> ScanCosts:
    """Return the costs of a scan through the route's `point_indices`, with `extra_power_w` drawn throughout."""
    outbound_costs, step_costs, inbound_costs = _tabulate_costs(builder)
    cumulative_costs = np.zeros((len(step_costs), len(point_indices)))
    cumulative_costs[:, 1:] = step_costs[:, builder.get_round_trip_index(point_indices)].cumsum(1)
    times_s, energies_j, item_counts = map(
        Costs, outbound_costs[:, point_indices], cumulative_costs, inbound_costs[:, point_indices]
    )
    energies_j = Costs(
        *(energy_j + extra_power_w * time_s for energy_j, time_s in zip(energies_j, times_s, strict=True))
    )
    return ScanCosts(times_s, energies_j, item_counts)


@lru_cache(maxsize=256)
def _tabulate_costs(builder: TrajectoryBuilder) -> tuple[Array, Array, Array]:
    """Return the costs to each point of the route, of each step of a round trip, and back from each point.

    Each array is [(time, energy, items), index].
    """
    transits = builder.scan.get_transits(builder.transit_speed_mps)
    manoeuvres = [
        builder.ground_to_gate,
        transits.gate_to_points,
        builder.round_trip,
        transits.points_to_gate,
        builder.gate_to_ground,
    ]
    legs = Legs.concatenate(manoeuvres)
    leg_energies_j = builder.compute_leg_power_w(legs) * legs.duration_s
    leg_costs = np.stack([legs.duration_s, leg_energies_j, np.ones(len(legs.leg_type))])
    boundaries = np.cumsum([len(manoeuvre.leg_type) for manoeuvre in manoeuvres[:-1]])
    to_gate, to_points, round_trip, from_points, from_gate = np.split(leg_costs, boundaries, axis=1)

    def sum_by_point(costs: Array, point_index: Array) -> Array:
        totals = np.array([np.bincount(point_index, row, len(builder.scan.route.points_m)) for row in costs], float)
        totals[_ITEM_ROW] = totals[_ITEM_ROW].max()
        return totals

    point_index = builder.scan.access_segments.source_index
    outbound_costs = to_gate.sum(1, keepdims=True) + sum_by_point(to_points, point_index)
    outbound_costs[_ITEM_ROW] += _FIXED_ITEM_COUNT
    inbound_costs = sum_by_point(from_points, point_index[::-1]) + from_gate.sum(1, keepdims=True)
    first_leg_index = builder.scan.round_trip[1][:-1]
    step_costs = np.add.reduceat(round_trip, first_leg_index, axis=1)
    step_costs[_ITEM_ROW, builder.round_trip.leg_type[first_leg_index] == LegType.CAPTURE] += ITEMS_PER_TRACK
    return outbound_costs, step_costs, inbound_costs


def split_into_sorties(
    builder: TrajectoryBuilder, costs: ScanCosts, max_duration_s: float = math.inf
) -> Iterator[slice]:
    """Yield each sortie's span of the scan's points. Each is as long as possible, and starts at the previous end."""
    max_item_count = _get_max_item_count(builder)
    max_energy_j = builder.battery.max_sortie_j
    validate_single_legs(builder, costs, max_duration_s)
    cumulative_j = costs.energy_j.cumulative
    first_index = 0
    while first_index < len(cumulative_j) - 1:
        max_index = int(cumulative_j.searchsorted(cumulative_j[first_index] + max_energy_j))
        is_feasible = costs.energy_j.compute_sortie_costs(first_index, max_index) <= max_energy_j * (1 + 1e-9)
        is_feasible &= costs.time_s.compute_sortie_costs(first_index, max_index) <= max_duration_s
        is_feasible &= costs.item_count.compute_sortie_costs(first_index, max_index) <= max_item_count
        last_index = first_index + int(np.flatnonzero(is_feasible)[-1])
        yield slice(first_index, last_index + 1)
        first_index = last_index


def _get_max_item_count(builder: TrajectoryBuilder) -> float:
    ground = builder.uav.mission.ground
    return ground.max_mission_items if ground else math.inf


def validate_single_legs(builder: TrajectoryBuilder, costs: ScanCosts, max_duration_s: float = math.inf) -> None:
    """Raise `InfeasibleError` unless every leg of the route fits in one sortie."""
    battery = builder.battery
    uav_index = int(builder.uav.uav_index)
    required_j = costs.energy_j.compute_max_single_leg_cost()
    if battery.capacity_wh and required_j > battery.max_sortie_j:
        exact_wh = battery.capacity_wh * required_j / battery.max_sortie_j
        required_wh = round_to_three_digits(exact_wh * (1 + 1e-5), math.ceil)
        raise BatteryError(
            f"the battery of UAV {uav_index} is too small for one track at {builder.speed_mps:.1f} m/s: to fly "
            "out, along it and home above the reserve it needs "
            f"battery.capacity_wh of {required_wh:g}, but has {battery.capacity_wh:g}",
            required_wh,
            uav_index,
        )
    if costs.time_s.compute_max_single_leg_cost() > max_duration_s * (1 - 1e-9):
        raise InfeasibleError(f"the plan's launch_period_s is too short for one track of UAV {uav_index}")
    required_item_count = costs.item_count.compute_max_single_leg_cost()
    max_item_count = _get_max_item_count(builder)
    if required_item_count > max_item_count:
        raise InfeasibleError(
            f"to fly out, along one track and home, UAV {uav_index} needs ground.max_mission_items of "
            f"{required_item_count:.0f}, but has {max_item_count}"
        )
