"""The flight path of a UAV under the continuous schedule.

The path does not depend on the rounds: the UAV sweeps its area in alternating directions, and returns to its pad only
for a battery swap. When its last round is complete, `end_flight` truncates the path and adds the return flight.
"""

import math

import numpy as np

from uav.flying.legs import Legs, LegType, compute_progress
from uav.flying.scan_flight import build_scan_flight, list_sweep_points
from uav.flying.trajectory import TrajectoryBuilder
from uav.geometry.paths import Array, Segments

_MIN_LEG_M = 0.01


def build_continuous_flight(builder: TrajectoryBuilder, horizon_s: float, launch_period_s: float | None = None) -> Legs:
    """Return a flight that lasts at least `horizon_s` and contains at least one complete sweep.

    Args:
        launch_period_s: The time from one take-off to the next. With None, each sortie is as long as its battery
            allows.
    """
    sweep_count = math.ceil(horizon_s * builder.speed_mps / builder.scan.length_m) + 1
    return build_scan_flight(builder, list_sweep_points(builder, sweep_count), launch_period_s, horizon_s)


def compute_launch_intervals_s(builder: TrajectoryBuilder, horizon_s: float) -> Array:
    """Return the time from each take-off to the next, if every sortie is as long as its battery allows."""
    flight = build_continuous_flight(builder, horizon_s)
    launch_times_s = flight.duration_s.cumsum()[flight.leg_type == LegType.REST]
    return np.asarray(np.diff(launch_times_s, prepend=0))


def end_flight(builder: TrajectoryBuilder, flight: Legs, end_s: float) -> Legs:
    """Return `flight` up to `end_s`, followed by a return to the ground that stays in the UAV's own airspace."""
    leg_ends_s = flight.duration_s.cumsum()
    index = min(int(leg_ends_s.searchsorted(end_s)), len(leg_ends_s) - 1)
    is_scanning = flight.is_scanning
    is_landed = flight.leg_type == LegType.REST
    next_index = index + int((is_scanning | is_landed)[index:].argmax())
    if is_landed[next_index]:  # the UAV is already returning
        return flight.select_rows(slice(next_index))

    elapsed_s = end_s - leg_ends_s[index] + flight.duration_s[index]
    last_leg = _shorten_leg(builder, flight.select_rows(slice(index, index + 1)), elapsed_s)
    completed = Legs.concatenate([flight.select_rows(slice(index)), last_leg])
    if is_scanning[index]:
        return_flight = builder.build_return_flight(completed.end_m[-1, :2], builder.transit_speed_mps, LegType.MOVE)
    else:  # the UAV is outbound, and retraces its path
        takeoff_index = int(np.flatnonzero(is_landed[:index]).max(initial=-1)) + 1
        outbound = completed.select_rows(slice(takeoff_index + 1, None))
        segments = outbound.to_segments().reverse()
        return_flight = Legs.from_segments(segments, builder.transit_speed_mps, LegType.MOVE, builder.scan.autopilot)
    return Legs.concatenate([completed, return_flight, builder.landing])


def _shorten_leg(builder: TrajectoryBuilder, leg: Legs, elapsed_s: float) -> Legs:
    """Return the part of one leg that is flown in `elapsed_s`, or all of it if it changes height or follows terrain."""
    start_m = leg.start_m[0]
    step_m = leg.end_m[0] - start_m
    if step_m[2] or builder.uav.areas.terrain:
        return leg
    progress = compute_progress(elapsed_s / leg.duration_s[0], leg.ramp_fraction[0])
    if progress * leg.ground_distance_m[0] < _MIN_LEG_M and builder.scan.autopilot:
        return leg.select_rows(slice(0))
    segments = Segments(leg.start_m, (start_m + progress * step_m)[None], np.zeros(1, int))
    shortened = Legs.from_segments(segments, float(leg.commanded_speed_mps[0]), leg.leg_type, builder.scan.autopilot)
    return shortened.select_rows(shortened.duration_s > 0)
