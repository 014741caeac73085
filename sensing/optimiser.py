"""The paper's sensing problem for one device and one round: eqs. (29) to (31).

The symbols are the alignment κ, the sampling rate r in hertz, the resolution q, the power p in watts, the number of new
samples D̄, and the number of samples D that the device stores once it has sensed them. The energy term covers sensing
and the device's `overhead_power_w`, not computing or transmission.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sensing.fleet import Device
from sensing.policy import Choice
from sensing.types import Array

_TIE_TOLERANCE = 1e-9  # relative


@dataclass(frozen=True)
class Weights:
    """The coefficients of the three terms of (29)."""

    floor: float  # ω_L
    variance: float  # ω_C · η² · τ · σ²_pop
    energy: float  # ω_E, per joule


def compute_cost(
    alignment: Array,
    rate_hz: Array,
    resolution: Array,
    power_w: Array,
    new_samples: Array,
    stored_samples: Array,
    weights: Weights,
) -> Array:
    """Return the cost (29): ω_L·κ·D̄/(D²·p·q) + ω_C·η²·τ·σ²_pop/D + ω_E·p·D̄/r."""
    noise_floor = alignment * new_samples / (stored_samples**2 * power_w * resolution)
    floor_cost = weights.floor * noise_floor
    variance_cost = weights.variance / stored_samples
    energy_cost = weights.energy * power_w * new_samples / rate_hz
    return floor_cost + variance_cost + energy_cost


def compute_optimal_power_w(
    alignment: Array, rate_hz: Array, resolution: Array, stored_samples: Array, weights: Weights
) -> Array:
    """Return the power that minimises (29), before the hardware cap: p* = √(ω_L·κ·r/(ω_E·q))/D, eq. (30)."""
    with np.errstate(divide="ignore"):  # ω_E = 0 gives infinite power, which the caller caps
        return np.sqrt(weights.floor * alignment * rate_hz / (weights.energy * resolution)) / stored_samples


def saturation_threshold(
    alignment: Array, rate_hz: Array, resolution: Array, max_power_w: float, weights: Weights
) -> Array:
    """Return D† = √(ω_L·κ·r/(ω_E·q))/P_max, eq. (31). A device that stores at most D† samples senses at full power."""
    return compute_optimal_power_w(alignment, rate_hz, resolution, np.ones(()), weights) / max_power_w


def best_choice(
    device: Device,
    before: int,
    sensitivity: float | Mapping[str, float],
    features: int,
    weights: Weights,
    *,
    full_power: bool = False,
) -> Choice:
    """Return the choice that minimises (29).

    The whole grid is searched, since the cost is not unimodal in the sample count. Ties are broken in favour of the
    lower tr(Σ), then the higher resolution, then the lower sample count. The paper senses at least one sample in every
    round; a device with an overhead power may sense none once it has stored some.

    Args:
        before: Number of samples that the device stores before this round, D_{n,t−1}.
        sensitivity: β of the paper's bound κ̃ = β·tr(Σ), or the measured κ/tr(Σ) of each modality.
        features: Number of features in a sample, d_u.
        full_power: Fix the power at `device.max_power_w` instead of optimising it.
    """
    traces = {name: modality.compute_noise_trace(features) for name, modality in device.sensors.items()}
    names = sorted(traces, key=traces.__getitem__)
    resolutions = sorted(map(float, device.resolutions), reverse=True)
    sensitivities = sensitivity if isinstance(sensitivity, Mapping) else dict.fromkeys(names, sensitivity)

    # These broadcast to [modality, resolution, sample count], each axis in the order that breaks ties.
    alignment = np.array([sensitivities[name] * traces[name] for name in names])[:, None, None]
    rates_hz = [[device.sensors[name].get_rate_hz(resolution) for resolution in resolutions] for name in names]
    rate_hz = np.array(rates_hz)[:, :, None]
    resolution = np.array(resolutions)[:, None]
    new_samples = np.arange(1.0, device.max_samples + 1)
    stored_samples = before + new_samples

    power_w = np.full((len(names), len(resolutions), len(new_samples)), float(device.max_power_w))
    with np.errstate(all="ignore"):
        if not full_power:
            optimal_power_w = compute_optimal_power_w(alignment, rate_hz, resolution, stored_samples, weights)
            power_w = np.minimum(power_w, optimal_power_w)
        costs = compute_cost(alignment, rate_hz, resolution, power_w, new_samples, stored_samples, weights)
        costs += weights.energy * device.overhead_power_w * new_samples / rate_hz
    if not np.isfinite(costs.min()):
        raise ValueError("the weights are too large or too small for the cost to be computed")
    if device.overhead_power_w and before and weights.variance / before <= costs.min():
        return Choice(samples=0)

    modality_index, resolution_index, samples_index = find_first_minimum(costs)
    return Choice(
        modality=names[modality_index],
        resolution=resolutions[resolution_index],
        power_w=float(power_w[modality_index, resolution_index, samples_index]),
        samples=int(new_samples[samples_index]),
    )


def find_first_minimum(costs: Array) -> tuple[int, ...]:
    """Return the first index, in row-major order, whose cost equals the minimum to within rounding error."""
    is_minimal = costs <= costs.min() * (1 + _TIE_TOLERANCE)
    return tuple(map(int, np.unravel_index(np.argmax(is_minimal), costs.shape)))
