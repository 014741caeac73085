"""Gradient statistics that a device computes on its stored samples, at the weights that it has just received."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from learning.data.dataset import Floats
from learning.training.gradient_statistics import GradientEstimator
from sensing.fleet import Modality
from sensing.measurement import Measurement
from strategies.protocol.sensing_messages import GradientDiagnostics


def measure_gradients(
    estimator: GradientEstimator,
    inputs: Tensor,
    labels: Tensor,
    modalities: Mapping[str, Modality],
    rng: np.random.Generator,
) -> tuple[Measurement, Floats]:
    """Return the policy's measurement, and the vector-Jacobian products Jᵀz that `compute_diagnostics` reuses."""
    vjps, population_variance = estimator.probe_gradients(inputs, labels, rng)
    sensors = {modality.sensor for modality in modalities.values()}
    variances = {sensor: sensor.compute_projected_variance(vjps) for sensor in sensors}
    measurement = Measurement(
        alignment={name: modality.noise_figure * variances[modality.sensor] for name, modality in modalities.items()},
        sensitivity=float(np.square(vjps, dtype=np.float64).mean()),
        population_variance=population_variance,
    )
    return measurement, vjps


def compute_diagnostics(
    estimator: GradientEstimator, inputs: Tensor, labels: Tensor, vjps: Floats, sketch_seed: int, with_curvature: bool
) -> GradientDiagnostics:
    """Return the additional statistics that the convergence bound needs.

    Args:
        sketch_seed: Seed of the gradient sketches. It must be equal on all devices, since the server adds them.
        with_curvature: Whether to estimate the smoothness, which is most of the work. Otherwise it is 0.
    """
    loss, sketches, smoothness = estimator.compute_diagnostics(inputs, labels, sketch_seed, with_curvature)
    top_sensitivity = float(np.linalg.norm(np.nan_to_num(vjps), 2)) ** 2 / len(vjps)
    return GradientDiagnostics(
        loss=loss, sketches=sketches.tolist(), smoothness=smoothness, top_sensitivity=top_sensitivity
    )
