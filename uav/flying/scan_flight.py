"""A flight that sweeps an area in alternating directions, and returns to its pad only for battery swaps."""

import math

import numpy as np

from uav.flying.legs import Legs, validate_leg_count
from uav.flying.sorties import compute_scan_costs, split_into_sorties, validate_single_legs
from uav.flying.trajectory import TrajectoryBuilder
from uav.geometry.paths import Array


def list_sweep_points(builder: TrajectoryBuilder, sweep_count: int) -> Array:
    """Return the indices of the route's points that `sweep_count` sweeps pass: a triangle wave."""
    validate_leg_count(sweep_count * len(builder.scan.segments.source_index))
    steps_per_sweep = len(builder.scan.route.capturing)
    round_trip_steps = np.arange(sweep_count * steps_per_sweep + 1) % (2 * steps_per_sweep)
    return np.asarray(steps_per_sweep - np.abs(round_trip_steps - steps_per_sweep))


def build_scan_flight(
    builder: TrajectoryBuilder, point_indices: Array, launch_period_s: float | None = None, horizon_s: float = math.inf
) -> Legs:
    """Return the legs from the pad through the route's `point_indices`. The battery suffices to return from the last.

    Args:
        launch_period_s: The time from one take-off to the next. With None, each sortie is as long as its battery
            allows.
        horizon_s: Once this time has passed and one sweep is complete, no further sortie is added.
    """
    if not builder.battery.capacity_wh:
        return Legs.concatenate([builder.build_flight_from_ground(0), builder.build_sweep(point_indices)])

    swap_s = builder.battery.swap_s
    costs = compute_scan_costs(builder, point_indices, _get_max_equipment_power_w(builder))
    manoeuvres = []
    elapsed_s = 0.0
    for span in split_into_sorties(builder, costs, (launch_period_s or math.inf) - swap_s):
        sortie = [builder.build_flight_from_ground(point_indices[span.start]), builder.build_sweep(point_indices[span])]
        if span.stop < len(point_indices):  # the last span needs no swap
            sortie.append(builder.build_flight_to_ground(point_indices[span.stop - 1]))
            until_launch_s = (launch_period_s or 0) - sum(legs.time_s for legs in sortie)
            sortie.append(builder.build_ground_wait(max(swap_s, until_launch_s)))
        manoeuvres += sortie
        elapsed_s += sum(legs.time_s for legs in sortie)
        if elapsed_s > horizon_s and span.stop > len(builder.scan.route.capturing):
            break
    return Legs.concatenate(manoeuvres)


def validate_tracks_fit_sorties(builder: TrajectoryBuilder) -> None:
    """Raise `InfeasibleError` unless each track, in either direction, fits in one sortie."""
    point_indices = list_sweep_points(builder, 2)
    validate_single_legs(builder, compute_scan_costs(builder, point_indices, _get_max_equipment_power_w(builder)))


def _get_max_equipment_power_w(builder: TrajectoryBuilder) -> float:
    radio = builder.uav.mission.radio
    return max(radio.receive_power_w, float(builder.uav.compute_power_w), radio.transmit_power_w)
