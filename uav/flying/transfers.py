"""Numerical integration of the radio link along a flight."""

from typing import NamedTuple

import numpy as np

from uav.flying.legs import Legs, LegType, compute_progress, validate_leg_count
from uav.geometry.paths import Array
from uav.mission import Radio
from uav.physics.radio import MIN_PAD_DISTANCE_M, compute_efficiencies

# The rates are taken as constant over one sample's length, which is this fraction of its leg's distance to the server.
_RELATIVE_SAMPLE_LENGTH = 0.05
_MAX_SAMPLES_PER_LEG = 1000


class LinkSamples(NamedTuple):
    """Consecutive short intervals of a flight. The efficiencies are in bit/s/Hz, and 0 during a battery swap."""

    duration_s: Array
    downlink_efficiency: Array
    uplink_efficiency: Array


def sample_link(legs: Legs, radio: Radio, max_sample_count: float = np.inf) -> LinkSamples:
    """Sample the link at short intervals, or at longer ones if their number would exceed `max_sample_count`."""
    step_m = legs.end_m - legs.start_m
    squared_length_m2 = np.maximum((step_m**2).sum(1), 1e-18)
    start_dot_step_m2 = (legs.start_m * step_m).sum(1)
    nearest_m = legs.start_m + step_m * np.clip(-start_dot_step_m2 / squared_length_m2, 0, 1)[:, None]  # to the server
    exact_counts = np.sqrt(squared_length_m2 / np.maximum((nearest_m**2).sum(1), 1)) / _RELATIVE_SAMPLE_LENGTH
    counts = np.ceil(np.clip(exact_counts, 1, _MAX_SAMPLES_PER_LEG))
    counts = np.ceil(counts * min(1, max_sample_count / counts.sum())).astype(np.intp)
    validate_leg_count(counts.sum())

    def repeat_by_sample(values: Array) -> Array:
        return np.repeat(values, counts)

    index_in_leg = np.arange(counts.sum()) - repeat_by_sample(counts.cumsum() - counts)
    progress = (index_in_leg + 0.5) / repeat_by_sample(counts)
    ramp_fraction = legs.ramp_fraction
    if ramp_fraction.any():
        progress = compute_progress(progress, repeat_by_sample(ramp_fraction))

    # The squared distance to the server is a quadratic in the progress along the leg.
    start_m2 = repeat_by_sample((legs.start_m**2).sum(1))
    slope_m2 = repeat_by_sample(2 * start_dot_step_m2)
    squared_distance_m2 = start_m2 + progress * (slope_m2 + progress * repeat_by_sample(squared_length_m2))
    is_on_pad = repeat_by_sample(legs.leg_type == LegType.PAD)
    squared_distance_m2[is_on_pad] = np.maximum(squared_distance_m2[is_on_pad], MIN_PAD_DISTANCE_M**2)
    downlink, uplink = compute_efficiencies(radio, squared_distance_m2)
    is_landed = repeat_by_sample(legs.leg_type == LegType.REST)
    downlink[is_landed] = 0
    uplink[is_landed] = 0
    return LinkSamples(repeat_by_sample(legs.duration_s / counts), downlink, uplink)


def compute_transferred_fraction(legs: Legs, radio: Radio, leg_type: LegType, upload_bandwidth_hz: float) -> float:
    """Return the fraction of one transfer that the legs of `leg_type`, which is BROADCAST or UPLOAD, carry."""
    link = sample_link(legs.select_rows(legs.leg_type == leg_type), radio)
    if leg_type == LegType.BROADCAST:
        return float(link.duration_s @ link.downlink_efficiency) * radio.bandwidth_hz / radio.transfer_bits
    return float(link.duration_s @ link.uplink_efficiency) * upload_bandwidth_hz / radio.transfer_bits
