"""A UAV's scan speed as a function of the track spacing, and the flight time that follows from it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from uav.coverage.route_planner import CoveragePlanner
from uav.flying.dynamics import compute_leg_times_s
from uav.geometry.paths import Array, Surface
from uav.mission import Autopilot

_LONG_TRACK_M = 1000
_SHORTFALL_WEIGHT = 10


@dataclass(frozen=True, eq=False)
class SpeedProfile:
    """The speeds of one UAV, and the other parameters that determine the time of a sweep.

    Attributes:
        swaths_m: Swath widths in ascending order.
        speeds_mps: The highest scan speed at each swath width.
        transit_speed_mps: The speed between the server and the area.
        min_overshoot_m: Half the length of the camera's footprint at the lowest altitude.
        min_track_length_m: The total length of a sweep's tracks below which `compute_penalty_m` applies.
    """

    swaths_m: Array
    speeds_mps: Array
    transit_speed_mps: float
    autopilot: Autopilot = field(default_factory=Autopilot)
    surface: Surface = field(default_factory=Surface)
    min_overshoot_m: float = 0
    min_track_length_m: float = 0

    def __post_init__(self) -> None:
        if not 0 < len(self.swaths_m) == len(self.speeds_mps):
            raise ValueError("swaths_m needs at least one swath, and speeds_mps one speed for each")
        if not np.all(np.diff(self.swaths_m) >= 0):
            raise ValueError("swaths_m must be in ascending order")
        if not np.all(np.array([self.swaths_m[0], *self.speeds_mps, self.transit_speed_mps]) > 0):
            raise ValueError("swaths_m, speeds_mps and transit_speed_mps must be positive")

    @property
    def coverage_rates_m2_per_s(self) -> Array:
        """The area scanned per second at each swath width."""
        return np.asarray(self.swaths_m * self.speeds_mps)

    def interpolate_speed_mps(self, spacing_m: Array | float) -> Array:
        return np.asarray(np.interp(spacing_m, self.swaths_m, self.speeds_mps))

    def compute_turn_delay_s(self, spacing_m: Array) -> Array:
        """Return the time that deceleration and acceleration add to each change from one long track to the next."""
        return np.asarray(np.interp(spacing_m, self.swaths_m, self._turn_delays_s))

    def compute_penalty_m(self, track_length_m: Array, hop_length_m: Array) -> Array:
        """Return the length to add to a sweep whose tracks are shorter than its hops, or than `min_track_length_m`.

        Without it a small or narrow area would get short tracks, which take too few images to train on.
        """
        shortfall_m = np.maximum(self.min_track_length_m - track_length_m, 0)
        return np.asarray(np.maximum(hop_length_m - track_length_m, 0) + _SHORTFALL_WEIGHT * shortfall_m)

    def compute_flight_time_s(self, planner: CoveragePlanner, track_count: int) -> float:
        """Return the time of a sweep, with any penalty, and of straight flights between it and the server."""
        route = planner.build_route(track_count)
        speed_mps = float(self.interpolate_speed_mps(planner.width_m / track_count))
        steps_m = self.surface.follow_path(route.points_m).steps_m
        sweep_s = compute_leg_times_s(steps_m, speed_mps, self.autopilot).sum()
        track_length_m = route.lengths_m[route.capturing].sum()
        hop_length_m = route.lengths_m[~route.capturing].sum()
        penalty_m = self.compute_penalty_m(track_length_m, hop_length_m)
        transit_m = np.linalg.norm(route.points_m[[0, -1]], axis=1).sum()
        return float(transit_m / self.transit_speed_mps + sweep_s + penalty_m / speed_mps)

    @cached_property
    def _turn_delays_s(self) -> Array:
        """The turn delay at each swath width, from a path of one long track and one hop for each."""
        steps_m = np.zeros((len(self.swaths_m), 2, 3))
        steps_m[:, 0, 0] = _LONG_TRACK_M
        steps_m[:, 1, 1] = self.swaths_m
        times_s = compute_leg_times_s(steps_m.reshape(-1, 3), np.repeat(self.speeds_mps, 2), self.autopilot)
        return np.asarray(times_s.reshape(-1, 2).sum(1) - (_LONG_TRACK_M + self.swaths_m) / self.speeds_mps)


def compute_track_count(width_m: Array | float, swath_m: Array | float) -> Array:
    """Return the smallest number of rows across `width_m` whose spacing is at most `swath_m`, within rounding."""
    return np.asarray(np.maximum(np.ceil(width_m / swath_m - 1e-9), 1), dtype=int)
