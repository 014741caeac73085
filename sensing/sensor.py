"""A simulated sensor: a noise model, followed by the frozen encoder of Remark 2."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sensing.covariance import Floats, Gaussian, Isotropic, Noise
from sensing.random_noise import generate_sensing_noise

_MIN_PROBE_COUNT = 64
_MAX_PROBE_COUNT = 1024
_TARGET_PROBE_VALUES = 2**24  # probes × features
_PROBE_VARIANCE = 0.01  # small, since Σ describes the encoded noise to first order


@dataclass(frozen=True, eq=False)
class Sensor:
    """Turns noise-free raw signals into the model's inputs.

    Attributes:
        noise: Noise model of the raw signal.
        examples: A few noise-free raw signals [sample, feature], at which a signal-dependent Σ is estimated.
        view: Name of the raw signal that the sensor reads, if a scene has several.
        encode: Maps raw readings to the model's features.
    """

    noise: Noise
    examples: Floats
    view: str | None = None
    encode: Callable[[Floats], Floats] = np.asarray

    def read_samples(
        self, clean: Floats, keys: NDArray[np.uint64], sample_indices: NDArray[np.int64], variances: Floats
    ) -> Floats:
        """Return encoded noisy readings: eq. (5). The random draws depend only on `keys` and `sample_indices`.

        Args:
            clean: Noise-free raw signals [sample, feature].
            keys: Seed of each sample's device.
            sample_indices: Position of each sample among those that its device has sensed.
            variances: c₁/(p·q) of each sample.
        """
        if not variances.any():
            return self.encode(clean)
        feature_count = clean.shape[1]
        if type(self.noise) is Isotropic:  # saves two passes over the samples
            return self.encode(clean + generate_sensing_noise(keys, sample_indices, variances, feature_count))
        draw_count = feature_count + self.noise.extra_draws
        white = generate_sensing_noise(keys, sample_indices, np.ones_like(variances), draw_count)
        return self.encode(self._apply_noise(clean, white, variances[:, None]))

    @cached_property
    def probes(self) -> Floats:
        """Random draws [probe, feature] of the encoded noise, scaled to c₁/(p·q) = 1."""
        feature_count = self.examples.shape[1]
        probe_count = np.clip(_TARGET_PROBE_VALUES // feature_count, _MIN_PROBE_COUNT, _MAX_PROBE_COUNT)
        clean = self.examples[np.arange(probe_count) % len(self.examples)]
        draw_count = feature_count + self.noise.extra_draws
        white = np.random.default_rng(0).standard_normal((probe_count, draw_count), dtype=np.float32)
        noisy = self._apply_noise(clean, white, np.full((probe_count, 1), _PROBE_VARIANCE, dtype=np.float32))
        return np.asarray((self.encode(noisy) - self.encode(clean)) / _PROBE_VARIANCE**0.5, dtype=np.float32)

    @cached_property
    def trace(self) -> float:
        """tr(Σ) of the encoded noise at c₁/(p·q) = 1."""
        if isinstance(self.noise, Gaussian) and self.view is None:
            return self.noise.trace
        return _compute_mean_squared_norm(self.probes)

    def compute_projected_variance(self, directions: Floats) -> float:
        """Return the mean of gᵀΣg over the rows g of `directions`, for the encoded noise at c₁/(p·q) = 1."""
        if type(self.noise) is Isotropic and self.view is None:
            return _compute_mean_squared_norm(directions)
        return float(np.square(directions @ self.probes.T, dtype=np.float64).mean())

    def _apply_noise(self, clean: Floats, white: Floats, variance: Floats) -> Floats:
        noisy = np.asarray(self.noise.sense(clean.copy(), white, variance), dtype=np.float32)
        if noisy.shape != clean.shape:
            raise ValueError(f"sense() returned readings of shape {noisy.shape} for signals of shape {clean.shape}")
        return noisy


def _compute_mean_squared_norm(rows: Floats) -> float:
    return float(np.square(rows, dtype=np.float64).sum(1).mean())
