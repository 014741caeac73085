"""The duration and energy of a sortie in still air, as ArduCopter flies it.

Each leg is a jerk-limited S-curve from rest to rest. The next leg starts before the current one ends, as early as
the waypoint radius and the speed limits allow, and the two motions add up.
"""

from typing import NamedTuple

import numpy as np

from uav.audit.geodesy import Array
from uav.audit.legs import Legs
from uav.audit.parsing import WAYPOINT_RADIUS_M, Command
from uav.audit.requirements import Aircraft

_GRAVITY_MPS2 = 9.81
# ArduCopter's defaults.
_DEFAULT_SPEED_MPS = 10.0
_VERTICAL_ACCELERATION_MPS2 = 1.0
_JERK_RISE_S = 0.2  # twice the attitude controller's time constant
_SLOW_LANDING_HEIGHT_M = 10.0
_SLOW_LANDING_MPS = 0.5
# Fitted to the item times of twelve flights in ArduCopter's simulator.
_TAKEOFF_DELAY_S = 2.0
_LANDING_DELAY_S = 3.0  # for the descent to `_SLOW_LANDING_HEIGHT_M` to start and to end
_STOP_DELAY_S = 0.6  # of the vehicle behind its target at a stop or a 180° corner; less at a shallower one
_FULL_DELAY_SPEED_MPS = 7.0  # below it, that delay falls with the square of the speed

_MIN_LENGTH_M = 1e-6
_BISECTION_COUNT = 8
_SPEED_QUANTILES = np.array([1 / 6, 1 / 2, 5 / 6])


class _SCurves(NamedTuple):
    """By leg: the ramp from rest to the peak speed, which the ramp back to rest mirrors."""

    direction: Array  # [leg, (x, y, z)]
    speed_limit_mps: Array
    peak_speed_mps: Array
    max_acceleration_mps2: Array
    ramp_s: Array


def compute_leg_costs(legs: Legs, aircraft: Aircraft) -> tuple[Array, Array]:
    """Return the duration in seconds and the energy in joules of each leg of one UAV's concatenated sorties."""
    step_m = legs.end_m - legs.start_m
    length_m = np.maximum(np.linalg.norm(step_m, axis=1), _MIN_LENGTH_M)
    direction = step_m / length_m[:, None]
    curves = _compute_s_curves(direction, length_m, legs.speed_mps, aircraft)
    overlap_s = np.where(legs.starts_early[1:], _compute_overlaps_s(curves, aircraft.jerk_mps3), 0)
    turn_fraction = np.where(legs.starts_early[1:], (1 - np.vecdot(direction[:-1], direction[1:])) / 2, 1)
    speed_ratio = np.minimum(curves.peak_speed_mps[:-1] / _FULL_DELAY_SPEED_MPS, 1)
    overlap_s -= _STOP_DELAY_S * speed_ratio**2 * turn_fraction
    cruise_s = np.maximum(length_m / curves.peak_speed_mps - curves.ramp_s, 0)
    ramps_s = 2 * curves.ramp_s - np.convolve(overlap_s, [0.5, 0.5])

    # During the ramps the speed is taken as uniformly distributed, with the mean that covers their distance.
    peak_mps = curves.peak_speed_mps * legs.horizontal_length_m / length_m
    mean_mps = np.minimum((legs.horizontal_length_m - peak_mps * cruise_s) / ramps_s, peak_mps)
    ramp_speeds_mps = peak_mps - 2 * (peak_mps - mean_mps) * _SPEED_QUANTILES[:, None]
    energy_j = cruise_s * _compute_power_w(peak_mps, aircraft)
    energy_j += ramps_s * _compute_power_w(ramp_speeds_mps, aircraft).mean(axis=0)
    entry_curves = _compute_s_curves(direction, length_m, legs.entry_speed_mps, aircraft)
    delay_s = legs.hover_s + _compute_speed_change_delays_s(entry_curves, curves, length_m, aircraft.jerk_mps3)
    duration_s = cruise_s + ramps_s + delay_s
    hover_power_w = _compute_power_w(np.zeros(()), aircraft)
    energy_j += delay_s * hover_power_w

    is_takeoff = legs.command == Command.TAKEOFF
    is_landing = legs.command == Command.LAND
    duration_s[is_takeoff] = length_m[is_takeoff] / aircraft.climb_mps + _TAKEOFF_DELAY_S
    duration_s[is_landing] = _compute_landing_times_s(length_m[is_landing], aircraft)
    energy_j[is_takeoff | is_landing] = duration_s[is_takeoff | is_landing] * hover_power_w
    return duration_s, energy_j + aircraft.mass_kg * _GRAVITY_MPS2 * np.maximum(step_m[:, 2], 0)


def _compute_landing_times_s(height_m: Array, aircraft: Aircraft) -> Array:
    fast_descent_m = np.maximum(height_m - _SLOW_LANDING_HEIGHT_M, 0)
    fast_descent_s = fast_descent_m / aircraft.descent_mps + np.minimum(fast_descent_m, _LANDING_DELAY_S)
    return np.asarray(fast_descent_s + (height_m - fast_descent_m) / _SLOW_LANDING_MPS)


def _compute_s_curves(direction: Array, length_m: Array, ground_speed_mps: Array, aircraft: Aircraft) -> _SCurves:
    horizontal = np.maximum(np.hypot(direction[:, 0], direction[:, 1]), 1e-9)
    vertical = np.maximum(np.abs(direction[:, 2]), 1e-9)
    vertical_limit_mps = np.where(direction[:, 2] > 0, aircraft.climb_mps, aircraft.descent_mps)
    horizontal_limit_mps = np.nan_to_num(ground_speed_mps, nan=_DEFAULT_SPEED_MPS)
    speed_limit_mps = np.minimum(horizontal_limit_mps / horizontal, vertical_limit_mps / vertical)
    max_acceleration_mps2 = np.minimum(aircraft.acceleration_mps2 / horizontal, _VERTICAL_ACCELERATION_MPS2 / vertical)
    # The two ramps cover peak speed × ramp time. This fixed-point iteration for that to equal the length contracts by
    # a factor of 4 or more.
    peak_speed_mps = np.minimum(speed_limit_mps, np.cbrt(length_m**2 * aircraft.jerk_mps3 / 4))
    for _ in range(4):
        ramp_s = _compute_ramp_times_s(peak_speed_mps, max_acceleration_mps2, aircraft.jerk_mps3)
        peak_speed_mps = np.minimum(speed_limit_mps, peak_speed_mps * (length_m / (peak_speed_mps * ramp_s)) ** 0.6)
    ramp_s = _compute_ramp_times_s(peak_speed_mps, max_acceleration_mps2, aircraft.jerk_mps3)
    return _SCurves(direction, speed_limit_mps, peak_speed_mps, max_acceleration_mps2, ramp_s)


def _compute_ramp_times_s(speed_change_mps: Array, max_acceleration_mps2: Array, jerk_mps3: float) -> Array:
    peak_acceleration_mps2 = np.clip(np.sqrt(speed_change_mps * jerk_mps3), 1e-9, max_acceleration_mps2)
    return np.asarray(speed_change_mps / peak_acceleration_mps2 + peak_acceleration_mps2 / jerk_mps3 + _JERK_RISE_S)


def _compute_speed_change_delays_s(entry: _SCurves, commanded: _SCurves, length_m: Array, jerk_mps3: float) -> Array:
    """Return the time that each leg loses, or gains, by ramping to its entry speed and then to the commanded one."""
    entry_mps = entry.peak_speed_mps
    commanded_mps = commanded.peak_speed_mps
    change_s = _compute_ramp_times_s(np.abs(commanded_mps - entry_mps), commanded.max_acceleration_mps2, jerk_mps3)
    distance_m = entry_mps * entry.ramp_s / 2 + (entry_mps + commanded_mps) * change_s / 2
    delay_s = entry.ramp_s + change_s - distance_m / commanded_mps - commanded.ramp_s / 2
    # A leg that is too short for the change keeps its entry speed.
    limit_s = length_m / entry_mps + entry.ramp_s - length_m / commanded_mps - commanded.ramp_s
    return np.asarray(np.clip(delay_s, np.minimum(limit_s, 0), np.maximum(limit_s, 0)))


def _compute_overlaps_s(curves: _SCurves, jerk_mps3: float) -> Array:
    """Return the time for which each leg and the next run together, by bisection on the state halfway through it."""
    incoming = _SCurves(*(column[:-1] for column in curves))
    outgoing = _SCurves(*(column[1:] for column in curves))
    cosine = np.vecdot(incoming.direction, outgoing.direction)
    speed_limit_mps = np.minimum(incoming.speed_limit_mps, outgoing.speed_limit_mps)
    step_s = np.minimum(incoming.ramp_s, outgoing.ramp_s)
    overlap_s = np.zeros(len(cosine))
    for _ in range(_BISECTION_COUNT):
        step_s = step_s / 2
        midpoint_s = (overlap_s + step_s) / 2
        remaining_m, incoming_mps = _evaluate_ramps(incoming, midpoint_s, jerk_mps3)
        advanced_m, outgoing_mps = _evaluate_ramps(outgoing, midpoint_s, jerk_mps3)
        offset_m2 = remaining_m**2 + advanced_m**2 - 2 * remaining_m * advanced_m * cosine
        speed_m2ps2 = incoming_mps**2 + outgoing_mps**2 + 2 * incoming_mps * outgoing_mps * cosine
        is_allowed = (offset_m2 < WAYPOINT_RADIUS_M**2) & (speed_m2ps2 < speed_limit_mps**2)
        overlap_s = np.where(is_allowed, overlap_s + step_s, overlap_s)
    return overlap_s


def _evaluate_ramps(curves: _SCurves, time_s: Array, jerk_mps3: float) -> tuple[Array, Array]:
    """Return the distance and the speed at `time_s` from rest, within the first half of each ramp."""
    jerk_elapsed_s = np.maximum(time_s - _JERK_RISE_S / 2, 0)
    constant_elapsed_s = np.maximum(jerk_elapsed_s - curves.max_acceleration_mps2 / jerk_mps3, 0)
    distance_m = jerk_mps3 / 6 * (jerk_elapsed_s**3 - constant_elapsed_s**3)
    speed_mps = jerk_mps3 / 2 * (jerk_elapsed_s**2 - constant_elapsed_s**2)
    return distance_m, speed_mps


def _compute_power_w(speed_mps: Array, aircraft: Aircraft) -> Array:
    """Return the power in level flight: blade profile, induced and parasite power, and the payload's."""
    speed_ratio = (speed_mps / aircraft.induced_velocity_mps) ** 2 / 2
    blade_w = aircraft.blade_power_w * (1 + 3 * (speed_mps / aircraft.tip_speed_mps) ** 2)
    induced_w = aircraft.induced_power_w * np.exp(-np.arcsinh(speed_ratio) / 2)
    parasite_w = aircraft.drag_kg_per_m * np.abs(speed_mps) ** 3 / 2
    return np.asarray(blade_w + induced_w + parasite_w + aircraft.payload_power_w)
