"""The flight envelope: the scan speeds and altitudes that meet (3), (4) and (15) at a given sensing probability."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uav.geometry.paths import Array, ArrayOrFloat
from uav.physics.parameters import TRACK_TOLERANCE, UavParameters

# Planners scale each limit by this factor, so that a plan meets it whatever the rounding errors of its checker.
LIMIT_FACTOR = 1 - 1e-9

_PROBABILITY_TOLERANCE = 1e-10
_MAX_DENSE_TRACK_COUNT = 100  # above this, only some track counts get a band
_SPARSE_TRACK_STEP = 0.01
_LIMIT_GRID_SIZE = 33

# (lowest, highest) sensing probability. The two are equal for a plan, and differ for a bound on many plans.
ProbabilityInterval = tuple[float, float]
SpeedAndAltitude = tuple[ArrayOrFloat, ArrayOrFloat]  # in m/s and m


def solve_confidence_on_line(
    fleet: UavParameters, probability: ArrayOrFloat, origin: SpeedAndAltitude, direction: SpeedAndAltitude
) -> Array:
    """Return both t at which the confidence at `origin` + t·`direction` equals `probability`.

    The two roots are stacked on a new first axis. A root that does not exist is NaN.
    """
    coefficients = fleet.mission.detection.coefficients
    speed_step, altitude_step = direction
    gsd_step = fleet.gsd_per_m * altitude_step
    by_speed, by_altitude = fleet.compute_confidence_gradient(*origin)
    quadratic = (
        coefficients.speed_squared * speed_step**2
        + coefficients.speed_gsd * speed_step * gsd_step
        + coefficients.gsd_squared * gsd_step**2
    )
    linear = by_speed * speed_step + by_altitude * altitude_step
    constant = fleet.compute_confidence(*origin) - probability
    with np.errstate(all="ignore"):  # this form of the quadratic formula also holds when `quadratic` is 0
        q = -(linear + np.copysign(np.sqrt(linear**2 - 4 * quadratic * constant), linear)) / 2
        roots = np.stack([constant / q, q / quadratic])
    return np.where(np.isfinite(roots), roots, np.nan)


def compute_max_scan_speed_mps(fleet: UavParameters, altitude_m: ArrayOrFloat) -> Array:
    """Return the highest speed that (3), (4) and the fitted range allow at `altitude_m`."""
    gapless_speed_mps = fleet.compute_gapless_speed_mps(altitude_m) * LIMIT_FACTOR
    return np.asarray(np.minimum(gapless_speed_mps, fleet.mission.scan_speed_range_mps[1]))


def solve_scan_speed_mps(fleet: UavParameters, probability: float, altitude_m: Array) -> Array:
    """Return the highest allowed speed that has the sensing `probability` at `altitude_m`, or NaN."""
    max_speed_mps = compute_max_scan_speed_mps(fleet, altitude_m)
    roots_mps = solve_confidence_on_line(fleet, probability, (0.0, altitude_m), (1.0, 0.0))
    candidates_mps = np.concatenate([roots_mps, max_speed_mps[None]])
    is_allowed = (candidates_mps >= fleet.mission.scan_speed_range_mps[0]) & (candidates_mps <= max_speed_mps)
    is_allowed &= np.abs(fleet.compute_probability(candidates_mps, altitude_m) - probability) < _PROBABILITY_TOLERANCE
    return np.asarray(np.fmax.reduce(np.where(is_allowed, candidates_mps, np.nan)))


def find_nearest_flight(
    fleet: UavParameters, probability: float, speed_mps: Array, altitude_m: Array
) -> tuple[Array, Array] | None:
    """Return speeds and altitudes near the given ones that meet (15), or None if some UAV has none.

    A UAV keeps its altitude if a change of speed is enough.
    """
    altitude_m = np.clip(altitude_m, fleet.min_altitude_m, fleet.max_altitude_m)
    solved_mps = solve_scan_speed_mps(fleet, probability, altitude_m)
    needs_other_altitude = np.isnan(solved_mps)
    if needs_other_altitude.any():
        other_altitude_m = _find_nearest_altitude_m(fleet, probability, speed_mps, altitude_m)
        altitude_m = np.where(needs_other_altitude, other_altitude_m, altitude_m)
        solved_mps = solve_scan_speed_mps(fleet, probability, altitude_m)
    if np.isnan(solved_mps).any():
        return None
    return solved_mps, altitude_m


def compute_probability_limits(fleet: UavParameters) -> tuple[Array, Array]:
    """Return each UAV's minimum and maximum sensing probability, over a grid that includes the flight limits."""
    uavs = fleet[:, None, None]
    min_speed_mps = fleet.mission.scan_speed_range_mps[0]
    gapless_altitude_m = min_speed_mps / uavs.compute_gapless_speed_mps(LIMIT_FACTOR**2)
    min_altitude_m = np.clip(gapless_altitude_m, uavs.min_altitude_m, uavs.max_altitude_m)
    fractions = np.linspace(0, 1, _LIMIT_GRID_SIZE)
    altitude_m = min_altitude_m + (uavs.max_altitude_m - min_altitude_m) * fractions[:, None]
    speed_mps = min_speed_mps + (compute_max_scan_speed_mps(uavs, altitude_m) - min_speed_mps) * fractions
    probability = uavs.compute_probability(speed_mps, altitude_m)
    return probability.min((1, 2)), probability.max((1, 2))


@dataclass(frozen=True)
class AltitudeBands:
    """Altitude ranges within each of which a UAV needs one number of tracks.

    The arrays, including those of `fleet`, have the shape [band, 1] and are sorted by UAV and track count.
    """

    fleet: UavParameters
    track_count: Array
    low_m: Array
    high_m: Array

    @classmethod
    def from_fleet(cls, fleet: UavParameters) -> "AltitudeBands":
        min_counts = fleet.count_tracks(fleet.max_altitude_m)
        max_counts = fleet.count_tracks(fleet.min_altitude_m)
        counts_by_uav = list(map(_list_track_counts, min_counts, max_counts))
        uav_index = np.repeat(fleet.uav_index, list(map(len, counts_by_uav)))
        uavs = fleet[uav_index[:, None]]
        track_count = np.concatenate(counts_by_uav)[:, None]
        low_m = uavs.compute_min_altitude_m(track_count)
        high_m = uavs.compute_min_altitude_m(track_count - 1 + 2 * TRACK_TOLERANCE)
        return cls(uavs, track_count, low_m, np.maximum(low_m, high_m))

    def __getitem__(self, index: Array) -> "AltitudeBands":
        return AltitudeBands(self.fleet[index], self.track_count[index], self.low_m[index], self.high_m[index])

    def find_corners(self, interval: ProbabilityInterval) -> tuple[Array, Array]:
        """Return the speeds and altitudes [band, corner] at which a range of feasible speeds can end.

        A corner that is not feasible has the speed 0.
        """
        origin, direction = self._boundary_lines
        line_parameters = np.concatenate(
            [solve_confidence_on_line(self.fleet, endpoint, origin, direction) for endpoint in sorted(set(interval))]
        )
        speed_mps = np.hstack(origin[0] + line_parameters * direction[0])
        altitude_m = np.hstack(origin[1] + line_parameters * direction[1])
        speed_mps = np.hstack([speed_mps, compute_max_scan_speed_mps(self.fleet, self.high_m)])
        altitude_m = np.hstack([altitude_m, self.high_m])
        is_feasible = self._is_in_limits(speed_mps, altitude_m) & self._is_in_interval(interval, speed_mps, altitude_m)
        return np.where(is_feasible, speed_mps, 0), altitude_m

    def find_min_altitude_m(self, interval: ProbabilityInterval, speed_mps: Array) -> Array:
        """Return the lowest altitude in each band that has a probability in `interval` at `speed_mps`, or NaN."""
        line = (speed_mps, 0.0), (0.0, 1.0)
        roots_m = np.concatenate([solve_confidence_on_line(self.fleet, endpoint, *line) for endpoint in set(interval)])
        altitude_m = np.fmin.reduce(np.where(self._is_in_limits(speed_mps, roots_m), roots_m, np.nan))

        coefficients = self.fleet.mission.detection.coefficients
        depends_on_altitude = coefficients.gsd or coefficients.gsd_squared or coefficients.speed_gsd
        if interval[0] < interval[1] or interval[1] == 1 or not depends_on_altitude:
            # A whole range of altitudes may be feasible, and its lowest need not be a root.
            floor_m = np.maximum(self.low_m, speed_mps / self.fleet.compute_gapless_speed_mps(LIMIT_FACTOR))
            is_feasible = self._is_in_limits(speed_mps, floor_m) & self._is_in_interval(interval, speed_mps, floor_m)
            altitude_m = np.where(is_feasible, floor_m, altitude_m)
        return np.asarray(altitude_m)

    @cached_property
    def _boundary_lines(self) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        """The origins and directions [band, line] of four lines in (speed, altitude).

        They are the band's floor, its ceiling, the limit (4), and the altitude of peak confidence at each speed.
        """
        coefficients = self.fleet.mission.detection.coefficients
        zeros = np.zeros_like(self.low_m)
        peak_scale_m = -1 / (2 * coefficients.gsd_squared * self.fleet.gsd_per_m) if coefficients.gsd_squared else zeros
        gapless_slope_s = 1 / self.fleet.compute_gapless_speed_mps(LIMIT_FACTOR)
        intercepts_m = np.hstack([self.low_m, self.high_m, zeros, peak_scale_m * coefficients.gsd])
        slopes_s = np.hstack([zeros, zeros, gapless_slope_s, peak_scale_m * coefficients.speed_gsd])
        return (np.zeros_like(intercepts_m), intercepts_m), (np.ones_like(slopes_s), slopes_s)

    def _is_in_limits(self, speed_mps: Array, altitude_m: Array) -> Array:
        """Return whether each flight is in its band and meets (3) and (4)."""
        min_speed_mps, max_speed_mps = self.fleet.mission.scan_speed_range_mps
        in_speed_range = (speed_mps >= min_speed_mps) & (speed_mps <= max_speed_mps)
        in_band = (altitude_m >= self.low_m) & (altitude_m <= self.high_m)
        return np.asarray(in_speed_range & in_band & (speed_mps <= self.fleet.compute_gapless_speed_mps(altitude_m)))

    def _is_in_interval(self, interval: ProbabilityInterval, speed_mps: Array, altitude_m: Array) -> Array:
        """Return whether each flight's sensing probability is in `interval`."""
        probability = self.fleet.compute_probability(speed_mps, altitude_m)
        low, high = interval
        return np.asarray((probability > low - _PROBABILITY_TOLERANCE) & (probability < high + _PROBABILITY_TOLERANCE))


def _find_nearest_altitude_m(fleet: UavParameters, probability: float, speed_mps: Array, altitude_m: Array) -> Array:
    """Return the nearest altitude with the sensing `probability`, either at `speed_mps` or along the limit (4)."""
    speed_mps = np.clip(speed_mps, *fleet.mission.scan_speed_range_mps)
    at_speed_m = solve_confidence_on_line(fleet, probability, (speed_mps, altitude_m), (0.0, 1.0))
    gapless_origin = compute_max_scan_speed_mps(fleet, altitude_m), altitude_m * (1 + 1e-12)
    gapless_direction = fleet.compute_gapless_speed_mps(1), 1.0
    along_limit_m = solve_confidence_on_line(fleet, probability, gapless_origin, gapless_direction)
    shifts_m = np.concatenate([at_speed_m, along_limit_m])
    candidates_m = np.clip(altitude_m + shifts_m * (1 + 1e-9), fleet.min_altitude_m, fleet.max_altitude_m)
    is_feasible = solve_scan_speed_mps(fleet, probability, candidates_m) > 0
    distances_m = np.where(is_feasible, np.abs(shifts_m), np.inf)
    return np.asarray(candidates_m[distances_m.argmin(0), fleet.uav_index])


def _list_track_counts(min_count: float, max_count: float) -> Array:
    """Return every count in the range or, if it exceeds 100, an odd and an even count in every step of 1%."""
    if max_count <= _MAX_DENSE_TRACK_COUNT:
        return np.arange(min_count, max_count + 1)
    step_count = 2 + int(np.log(max_count / min_count) / _SPARSE_TRACK_STEP)
    counts = np.round(np.geomspace(min_count, max_count, step_count))
    return np.unique(np.minimum(np.concatenate([counts, counts + 1]), max_count))
