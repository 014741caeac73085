"""The time that an autopilot takes for a flight in still air, modelled on ArduCopter's waypoint navigation.

Each leg is an S-curve from rest to rest, with limited speed, acceleration and jerk. The next leg starts while the
previous one brakes, and the two motions add up, which rounds the corner. A path starts and ends at rest, as it does
next to a take-off, a hover, a landing or a speed reduction.
"""

import math
from typing import NamedTuple

import numpy as np

from uav.geometry.paths import Array, ArrayOrFloat
from uav.mission import Autopilot

PATH_ERROR_M = 2.0  # the largest horizontal distance between the flown path and the straight legs
SPEED_REDUCTION_HOLD_S = 1  # at the waypoint before a slower leg; the shortest hold that ArduPilot can store

# ArduCopter's defaults.
WAYPOINT_RADIUS_M = 2.0  # WP_RADIUS_M
_VERTICAL_ACCELERATION_MPS2 = 1.0  # WP_ACC_Z
_SLOW_LANDING_HEIGHT_M = 10.0  # LAND_ALT_LOW_M
_SLOW_LANDING_MPS = 0.5  # LAND_SPD_MS

_LANDING_TRANSITION_M = 2.0  # above the slow landing's height, over which its delay builds up; assumed
_MIN_COMPONENT = 1e-9  # of a unit vector, as a divisor


class Calibration(NamedTuple):
    """The fitted constants. `python -m benchmarks.flight_time` fits them to flights in ArduCopter's simulator."""

    # The vehicle lags behind its target, which then slows down. These are the fractions of the limits that it achieves.
    jerk_fraction: float = 0.86
    acceleration_fraction: float = 0.79
    takeoff_delay_s_per_mps: float = 0.67  # for each m/s of climb rate
    landing_delay_s: float = 3.22
    stop_delay_s: float = 0.4  # of each path, for its start from rest and its stop together


CALIBRATION = Calibration()


class _RampLimits(NamedTuple):
    """The limits on a change of speed along each leg."""

    acceleration_mps2: Array
    jerk_mps3: float

    def compute_ramp_times_s(self, speed_change_mps: Array) -> Array:
        """Return the time for a change of speed that starts and ends without acceleration."""
        jerk_s = self.acceleration_mps2 / self.jerk_mps3
        jerk_limited_s = 2 * np.sqrt(speed_change_mps / self.jerk_mps3)
        acceleration_limited_s = speed_change_mps / self.acceleration_mps2 + jerk_s
        return np.asarray(np.where(jerk_limited_s < 2 * jerk_s, jerk_limited_s, acceleration_limited_s))

    def compute_reachable_speed_mps(self, length_m: Array) -> Array:
        """Return the peak speed of legs that only accelerate and brake, for which length = speed × ramp time."""
        jerk_s = self.acceleration_mps2 / self.jerk_mps3
        jerk_limited_mps = np.cbrt(length_m**2 * self.jerk_mps3 / 4)
        root_s = np.sqrt(jerk_s**2 + 4 * length_m / self.acceleration_mps2)
        acceleration_limited_mps = self.acceleration_mps2 * (root_s - jerk_s) / 2
        is_jerk_limited = jerk_limited_mps < self.acceleration_mps2 * jerk_s
        return np.asarray(np.where(is_jerk_limited, jerk_limited_mps, acceleration_limited_mps))


def compute_leg_times_s(
    steps_m: Array,
    speed_mps: ArrayOrFloat,
    autopilot: Autopilot,
    starts_path: Array | None = None,
    calibration: Calibration = CALIBRATION,
) -> Array:
    """Return the duration of each leg of one path, or of several paths that are concatenated.

    A leg ends in the middle of its corner, where the autopilot reports the waypoint as reached. A path with one
    commanded speed never takes longer at a higher one.

    Args:
        steps_m: [leg, (x, y, z)], the displacement of each leg. None has length 0.
        speed_mps: The commanded ground speed, for all legs or for each. A change within a path takes effect late,
            unless it follows a vertical leg whose value is 0 or already the new speed.
        starts_path: [leg], true for the first leg of each path. None means a single path.
    """
    length_m = np.linalg.norm(steps_m, axis=1)
    direction = steps_m / length_m[:, None]
    horizontal = np.maximum(np.hypot(direction[:, 0], direction[:, 1]), _MIN_COMPONENT)
    vertical = np.maximum(np.abs(direction[:, 2]), _MIN_COMPONENT)

    # Along the leg, each limit is the stricter of the horizontal and the vertical one.
    horizontal_mps2 = autopilot.acceleration_mps2 * calibration.acceleration_fraction
    limits = _RampLimits(
        acceleration_mps2=np.minimum(horizontal_mps2 / horizontal, _VERTICAL_ACCELERATION_MPS2 / vertical),
        jerk_mps3=autopilot.jerk_mps3 * calibration.jerk_fraction,
    )
    vertical_limit_mps = np.where(direction[:, 2] > 0, autopilot.climb_mps, autopilot.descent_mps) / vertical
    max_peak_mps = np.minimum(vertical_limit_mps, limits.compute_reachable_speed_mps(length_m))

    def compute_peak_mps(ground_speed_mps: ArrayOrFloat) -> Array:
        horizontal_limit_mps = np.where(horizontal > _MIN_COMPONENT, ground_speed_mps / horizontal, np.inf)
        return np.asarray(np.minimum(horizontal_limit_mps, max_peak_mps))

    peak_mps = compute_peak_mps(speed_mps)
    ramp_s = limits.compute_ramp_times_s(peak_mps)
    duration_s = length_m / peak_mps + ramp_s
    continues_path = np.ones(len(steps_m), bool)[1:] if starts_path is None else ~starts_path[1:]
    if isinstance(speed_mps, np.ndarray) and speed_mps.ndim:
        is_late = continues_path & (speed_mps[:-1] > 0) & (speed_mps[:-1] != speed_mps[1:])
        if is_late.any():
            entry_mps = np.append(speed_mps[0], np.where(is_late, speed_mps[:-1], speed_mps[1:]))
            # A reduction cancels the constant acceleration, but not the two phases of constant jerk.
            committed_mps = autopilot.acceleration_mps2**2 / autopilot.jerk_mps3
            entry_mps = np.minimum(entry_mps, np.maximum(speed_mps, committed_mps))
            duration_s = _compute_late_change_times_s(length_m, compute_peak_mps(entry_mps), peak_mps, limits)

    saved_s = np.full(len(steps_m) + 1, -calibration.stop_delay_s, float)  # by waypoint
    np.copyto(saved_s[1:-1], _compute_corner_overlaps_s(direction, ramp_s, limits.jerk_mps3), where=continues_path)
    return np.asarray(duration_s - (saved_s[:-1] + saved_s[1:]) / 2)


def compute_takeoff_time_s(height_m: float, autopilot: Autopilot, calibration: Calibration = CALIBRATION) -> float:
    """Return the time from lift-off until the UAV is at rest at `height_m` above its pad."""
    return height_m / autopilot.climb_mps + calibration.takeoff_delay_s_per_mps * autopilot.climb_mps


def compute_landing_time_s(height_m: float, autopilot: Autopilot, calibration: Calibration = CALIBRATION) -> float:
    """Return the time from rest at `height_m` above the pad to touchdown."""
    slow_m = min(height_m, _SLOW_LANDING_HEIGHT_M)
    fast_m = height_m - slow_m
    fast_s = fast_m / max(autopilot.descent_mps, _SLOW_LANDING_MPS)
    delay_s = calibration.landing_delay_s * min(fast_m / _LANDING_TRANSITION_M, 1)
    return fast_s + delay_s + slow_m / _SLOW_LANDING_MPS


def compute_hover_time_s(hover_s: float) -> float:
    """Return the duration of a hover of at least `hover_s` between two paths. ArduPilot stores integer seconds."""
    return float(math.ceil(hover_s))


def _compute_late_change_times_s(length_m: Array, entry_mps: Array, peak_mps: Array, limits: _RampLimits) -> Array:
    """Return the durations of legs that ramp from rest to `entry_mps`, then to `peak_mps`, and at their end to rest.

    The autopilot has begun such a leg with the previous speed when the command runs.
    """
    entry_ramp_s = limits.compute_ramp_times_s(entry_mps)
    change_ramp_s = limits.compute_ramp_times_s(np.abs(peak_mps - entry_mps))
    final_ramp_s = limits.compute_ramp_times_s(peak_mps)
    ramps_m = (entry_ramp_s * entry_mps + change_ramp_s * (entry_mps + peak_mps) + final_ramp_s * peak_mps) / 2
    duration_s = entry_ramp_s + change_ramp_s + final_ramp_s + (length_m - ramps_m) / peak_mps
    # A leg that is too short for the three ramps is bounded by flying it at either speed alone.
    bounds_s = np.sort([length_m / entry_mps + entry_ramp_s, length_m / peak_mps + final_ramp_s], axis=0)
    return np.asarray(np.clip(duration_s, *bounds_s))


def _compute_corner_overlaps_s(direction: Array, ramp_s: Array, jerk_mps3: float) -> Array:
    """Return for each two consecutive legs the time for which both run.

    In the middle of an overlap of 2t, each leg is jerk × t³ / 6 from the waypoint and accelerates at jerk × t. There
    the UAV must be within the waypoint radius and the vertical acceleration limit. No overlap outlasts either ramp.
    """
    direction_change = np.diff(direction, axis=0)
    total_change = np.maximum(np.linalg.norm(direction_change, axis=1), _MIN_COMPONENT)
    vertical_change = np.maximum(np.abs(direction_change[:, 2]), _MIN_COMPONENT)
    radius_limit_s = 2 * np.cbrt(6 * WAYPOINT_RADIUS_M / (jerk_mps3 * total_change))
    vertical_limit_s = 2 * _VERTICAL_ACCELERATION_MPS2 / (jerk_mps3 * vertical_change)
    return np.asarray(np.minimum(np.minimum(radius_limit_s, vertical_limit_s), np.minimum(ramp_s[:-1], ramp_s[1:])))
