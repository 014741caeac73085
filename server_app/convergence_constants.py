"""The constants of the convergence bound, estimated from what the devices reported in a few rounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import BaseModel, Field, NonNegativeFloat, PositiveFloat

from sensing.fleet import Device
from sensing.measurement import pool_measurements
from sensing.types import Array
from strategies.protocol.sensing_messages import MAX_DIAGNOSTICS_SAMPLES, DeviceReport


class TheorySettings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The `theory` section of a config. A constant that is None is estimated."""

    points: int = Field(default=0, ge=0, le=1000)  # number of measurement rounds; 0 disables the analysis
    target: PositiveFloat = 1.0  # ε
    # ω_L and ω_E, for D†. They usually refer to the policy's weights, which the policy validates under its own keys.
    floor_weight: float = 1.0
    energy_weight: float = 0.001
    smoothness: PositiveFloat | None = None
    initial_gap: NonNegativeFloat | None = None
    loss_range: NonNegativeFloat | None = None
    batch_variance: NonNegativeFloat | None = None
    population_variance: NonNegativeFloat | None = None
    gradient_bound: NonNegativeFloat | None = None
    heterogeneity: NonNegativeFloat | None = None
    sensitivity: PositiveFloat | None = None

    def select_measurement_rounds(self, round_count: int) -> set[int]:
        """Return `points` evenly spaced round numbers, in which the devices compute gradient diagnostics."""
        return set(np.linspace(1, round_count, self.points).round().astype(int).tolist())


@dataclass(frozen=True)
class GradientSnapshot:
    """The fleet's gradient statistics at the global weights of one round."""

    round_number: int
    gradient_norm: float  # unbiased estimate of ‖∇F_t(θ_t)‖², which can be negative
    alignment: dict[Device, dict[str, float]]  # κ by device type and modality
    constants: dict[str, float]  # this round's lower bound on each constant

    @classmethod
    def from_reports(cls, round_number: int, reports: Sequence[DeviceReport], devices: Sequence[Device]) -> Self | None:
        """Combine one round's reports. Return None if a device has no diagnostics, which need two stored samples."""
        diagnostics = [report.survey for report in reports if report.survey]
        if len(diagnostics) < len(reports):
            return None
        measurements = {report.device: report.measurement for report in reports if report.measurement}
        pooled_measurements = pool_measurements(devices, measurements)
        variance = next(iter(pooled_measurements.values())).population_variance
        sample_counts = np.array([report.stored for report in reports])
        weights = sample_counts / sample_counts.sum()

        # Each device sketches the gradients of two halves of its samples; their difference gives the sampling error.
        half_sketches = np.array([entry.sketches for entry in diagnostics])  # [device, half, component]
        gradients = half_sketches.mean(1)
        unsampled_fractions = 1 - np.minimum(MAX_DIAGNOSTICS_SAMPLES / sample_counts, 1)
        sampling_errors = unsampled_fractions * _compute_squared_norms(half_sketches[:, 0] - half_sketches[:, 1]) / 4
        mean_gradient = weights @ gradients
        gradient_norm = float(_compute_squared_norms(mean_gradient) - weights**2 @ sampling_errors)
        squared_deviations = _compute_squared_norms(gradients - mean_gradient) - sampling_errors

        loss = float(weights @ [entry.loss for entry in diagnostics])
        constants = {
            "smoothness": max(entry.smoothness for entry in diagnostics),
            "initial_gap": loss,  # cross-entropy is never below 0
            "loss_range": loss,
            "batch_variance": variance,
            "population_variance": variance,
            "gradient_bound": float(_compute_squared_norms(gradients).max()) + variance,
            "heterogeneity": float(squared_deviations.clip(0).max()),
            "sensitivity": max(entry.top_sensitivity for entry in diagnostics),
        }
        alignment = {device: measurement.alignment for device, measurement in pooled_measurements.items()}
        return cls(round_number, gradient_norm, alignment, constants)


def estimate_constants(snapshots: Sequence[GradientSnapshot], settings: TheorySettings) -> dict[str, float]:
    """Return each constant from `settings`, or else its maximum over `snapshots`. The true supremum may be higher."""
    first_constants = snapshots[0].constants
    estimates = {name: max(snapshot.constants[name] for snapshot in snapshots) for name in first_constants}
    estimates["initial_gap"] = first_constants["initial_gap"]
    return estimates | settings.model_dump(include=set(estimates), exclude_none=True)


def _compute_squared_norms(vectors: Array) -> Array:
    return np.asarray(np.square(vectors).sum(-1))
