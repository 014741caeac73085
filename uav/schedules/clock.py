"""The simulated mission clock, which advances round by round and accounts for UAVs that fail to sense."""

from typing import NamedTuple, Protocol

import numpy as np

from uav.geometry.paths import Array


def draw_sensing_success(probability: float, rng: np.random.Generator) -> bool:
    """Draw the indicator I of (5): whether a UAV senses successfully in a round."""
    return rng.random() < probability


class SampleWindow(NamedTuple):
    """The images that each UAV trains on in a round. Arrays are by UAV.

    The latest full sweep is the valid images [first, first + size), indexed in the order of capture. The round trains
    on M of them, starting at `offset` and wrapping around within the sweep. Under the accumulate schedule
    the window is all the stored images.
    """

    first: Array
    size: Array
    offset: Array


class RoundCost(NamedTuple):
    """The time and energy that each UAV used in a round, and the images that it captured. Arrays are by UAV.

    A time runs from the start of the round until the UAV is ready for the next one, or is home after the last one.
    """

    time_s: Array
    energy_j: Array
    images: Array

    @property
    def duration_s(self) -> float:
        return float(self.time_s.max())


class Clock(Protocol):
    """The simulated time of a mission.

    `received` and `sent` are the sizes of each UAV's transfers, as fractions of the whole model in float32.
    """

    def get_sample_window(self, received: Array) -> SampleWindow:
        """Return the images of the next round, without advancing the clock."""

    def advance_round(self, succeeded: Array, received: Array, sent: Array) -> RoundCost:
        """Advance by one round in which the UAVs in the mask `succeeded` sensed successfully."""
