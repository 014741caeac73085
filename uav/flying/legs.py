"""The representation of a flight as a table of straight legs."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from uav.flying.dynamics import compute_leg_times_s
from uav.geometry.paths import Array, ArrayOrFloat, Segments
from uav.mission import Autopilot
from uav.plan import InfeasibleError

MAX_LEG_COUNT = 10_000_000  # of a fleet
ITEMS_PER_SPEED_CHANGE = 2
ITEMS_PER_TRACK = 2  # to start and stop the camera

_MAX_GAP_M = 1e-6  # between two segments of one path


class LegType(IntEnum):
    REST = 0  # on the ground, with everything off
    MOVE = 1  # to or from the area, up or down, or waiting in the air
    TURN = 2  # part of a scan, between tracks
    CAPTURE = 3
    BROADCAST = 4  # this and the next two are phases of the sequential schedule
    COMPUTE = 5
    UPLOAD = 6
    PAD = 7  # on the ground after the last sortie, with the radio and the computer on


class Legs(NamedTuple):
    """Consecutive straight legs, one in each row.

    A leg would take `cruise_s` at its commanded speed. The remainder of `duration_s` is the delay from the speed ramp
    at each end.
    """

    start_m: Array  # [leg, (x, y, height above the ground at the server)]
    end_m: Array
    duration_s: Array
    cruise_s: Array
    leg_type: Array

    @classmethod
    def from_endpoints(cls, start_m: Array, end_m: Array, duration_s: float, leg_type: LegType) -> "Legs":
        """Return one leg without ramps, or none if `duration_s` is not positive."""
        leg_types = np.array([leg_type], np.int8)
        leg = cls(start_m[None], end_m[None], np.array([duration_s]), np.array([duration_s]), leg_types)
        return leg if duration_s > 0 else leg.select_rows(slice(0))

    @classmethod
    def from_segments(
        cls, segments: Segments, speed_mps: float, leg_type: LegType | Array, autopilot: Autopilot | None
    ) -> "Legs":
        """Return the legs along `segments`. Each gap between two segments starts a new path.

        Args:
            speed_mps: The commanded ground speed. A vertical segment ignores it.
            autopilot: None for the paper's UAV, which changes its velocity at once.
        """
        steps_m = segments.steps_m
        distance_m = np.hypot(*steps_m.T[:2])
        cruise_s = distance_m / speed_mps
        duration_s = cruise_s
        if autopilot and len(steps_m):
            starts_path = np.append(True, (np.abs(segments.start_m[1:] - segments.end_m[:-1]) > _MAX_GAP_M).any(1))
            duration_s = compute_leg_times_s(steps_m, speed_mps, autopilot, starts_path)
            cruise_s = np.where(distance_m > 0, cruise_s, duration_s)
        return cls(segments.start_m, segments.end_m, duration_s, cruise_s, np.full(len(steps_m), leg_type, np.int8))

    @classmethod
    def from_position(cls, position_m: Array, duration_s: float, leg_type: LegType) -> "Legs":
        """Return one stationary leg, or none if `duration_s` is not positive."""
        return cls.from_endpoints(position_m, position_m, duration_s, leg_type)

    @classmethod
    def concatenate(cls, tables: Iterable["Legs"]) -> "Legs":
        return cls(*map(np.concatenate, zip(*tables, strict=True)))

    def select_rows(self, index: Array | slice) -> "Legs":
        return Legs(*(column[index] for column in self))

    def to_segments(self) -> Segments:
        """Return the geometry alone, with one segment for each leg."""
        return Segments(self.start_m, self.end_m, np.arange(len(self.leg_type)))

    def raise_by(self, altitude_m: float) -> "Legs":
        """Return the same legs `altitude_m` higher, without recomputing their durations."""
        segments = self.to_segments().raise_by(altitude_m)
        return Legs(segments.start_m, segments.end_m, self.duration_s, self.cruise_s, self.leg_type)

    @property
    def time_s(self) -> float:
        """The total duration."""
        return float(self.duration_s.sum())

    @property
    def is_airborne(self) -> Array:
        return np.asarray((self.leg_type != LegType.REST) & (self.leg_type != LegType.PAD))

    @property
    def is_scanning(self) -> Array:
        return np.asarray((self.leg_type == LegType.TURN) | (self.leg_type == LegType.CAPTURE))

    @property
    def ground_distance_m(self) -> Array:
        return np.asarray(np.hypot(*(self.end_m - self.start_m).T[:2]))

    @property
    def commanded_speed_mps(self) -> Array:
        """The commanded ground speed, which is 0 for a vertical leg or a hover."""
        return np.asarray(self.ground_distance_m / self.cruise_s)

    @property
    def ramp_fraction(self) -> Array:
        """The fraction of each leg's duration that it spends accelerating, and again decelerating."""
        return np.asarray(np.clip(1 - self.cruise_s / self.duration_s, 0, 0.5))

    def count_mission_items(self) -> int:
        """Return an upper bound on the mission items for these legs, without the home position."""
        track_count = np.count_nonzero(np.diff(self.leg_type == LegType.CAPTURE, prepend=False, append=False)) // 2
        speeds_mps = self.commanded_speed_mps[self.ground_distance_m > 0]
        speed_change_count = np.count_nonzero(np.abs(np.diff(speeds_mps, prepend=0)) > 1e-6 * speeds_mps)
        return int(len(self.leg_type) + ITEMS_PER_TRACK * track_count + ITEMS_PER_SPEED_CHANGE * speed_change_count)


def compute_progress(time_fraction: ArrayOrFloat, ramp_fraction: ArrayOrFloat) -> Array:
    """Return the fraction of a leg's length that is flown after a fraction of its duration."""
    # All of these are fractions of the duration. The delay is relative to flying at the peak speed throughout.
    accelerating = np.minimum(time_fraction, ramp_fraction)
    decelerating = np.maximum(time_fraction - (1 - ramp_fraction), 0)
    delay = accelerating - (accelerating**2 - decelerating**2) / np.maximum(2 * ramp_fraction, 1e-12)
    return np.asarray((time_fraction - delay) / (1 - ramp_fraction))


def compute_time_fraction(progress: ArrayOrFloat, ramp_fraction: ArrayOrFloat) -> Array:
    """Return the fraction of a leg's duration after which `progress` is reached: the inverse of `compute_progress`."""
    # Distances are in units of the peak speed times the duration.
    start_distance = progress * (1 - ramp_fraction)
    end_distance = (1 - progress) * (1 - ramp_fraction)
    return np.select(
        [start_distance < ramp_fraction / 2, end_distance < ramp_fraction / 2],
        [np.sqrt(2 * ramp_fraction * start_distance), 1 - np.sqrt(2 * ramp_fraction * end_distance)],
        start_distance + ramp_fraction / 2,
    )


def validate_leg_count(leg_count: float) -> None:
    """Raise `InfeasibleError` if a fleet's flights have over `MAX_LEG_COUNT` legs, or that many link samples."""
    if leg_count > MAX_LEG_COUNT:
        raise InfeasibleError(
            f"the mission is too long: its flights have {leg_count:,.0f} segments; the limit is {MAX_LEG_COUNT:,}"
        )
