"""Noise models of sensors.

By eq. (6), sensing noise has the covariance c₁·Σ/(p·q), for noise figure c₁, power p in watts and resolution q. The
classes here describe Σ, in the squared units of the data; the paper's Σ includes the factor c₁. Correlation between
samples, such as sensor drift, is not modelled.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sensing.types import Array

Floats = NDArray[np.float32]
Shape = tuple[int, ...]

MAX_FULL_FEATURES = 10_000
_ROUNDING_TOLERANCE = 1e-5  # relative to the largest entry or eigenvalue; admits a matrix saved with six digits


class Noise(ABC):
    """Base class of noise models. A subclass may depend on the signal, and need not be Gaussian."""

    extra_draws = 0  # standard normal values that a reading needs in addition to one per feature

    @abstractmethod
    def sense(self, clean: Floats, white: Floats, variance: Floats) -> Floats:
        """Return noisy readings [sample, feature].

        It must draw no random numbers: a sample is sensed again whenever it is read, and must not change.

        Args:
            clean: Noise-free signals [sample, feature].
            white: Standard normal values [sample, feature + extra_draws].
            variance: c₁/(p·q) as [sample, 1].
        """


class Gaussian(Noise):
    """Additive zero-mean Gaussian noise that is independent of the signal: eq. (5)."""

    trace: float  # tr(Σ)

    @abstractmethod
    def colour_noise(self, white: Floats) -> Floats:
        """Transform standard normal rows into rows with covariance Σ."""

    def sense(self, clean: Floats, white: Floats, variance: Floats) -> Floats:
        return np.asarray(clean + np.sqrt(variance) * self.colour_noise(white), dtype=np.float32)


class Isotropic(Gaussian):
    """Σ = I."""

    def __init__(self, shape: Shape) -> None:
        self.trace = math.prod(shape)

    def colour_noise(self, white: Floats) -> Floats:
        return white


class LowRank(Gaussian):
    """Σ = factors · factorsᵀ + diag(variances).

    Args:
        shape: Shape of one sample.
        factors: Matrix [feature, rank].
        variances: One value for all features, or one per feature, either flat or in the shape of a sample.
    """

    def __init__(self, shape: Shape, factors: ArrayLike, variances: ArrayLike = 0.0) -> None:
        feature_count = math.prod(shape)
        factors = _convert_to_finite_array("factors", factors)
        variances = _convert_to_finite_array("variances", variances)
        if factors.ndim != 2 or len(factors) != feature_count:
            raise ValueError(f"factors has shape {factors.shape}, but needs a row for each of {feature_count} features")
        if variances.ndim and variances.squeeze().shape not in (_squeeze_shape(shape), (feature_count,)):
            raise ValueError(f"variances has shape {variances.shape}, but a sample has shape {shape}")
        if (variances < 0).any():
            raise ValueError("variances has a negative value, so Σ is not positive semidefinite")
        deviations = np.sqrt(np.broadcast_to(variances.ravel(), feature_count))
        self._factors = factors.T.astype(np.float32)
        self._deviations = deviations.astype(np.float32)
        self.extra_draws = factors.shape[1]
        self.trace = float((factors**2).sum() + (deviations**2).sum())

    def colour_noise(self, white: Floats) -> Floats:
        feature_count = len(self._deviations)
        return np.asarray(white[:, :feature_count] * self._deviations + white[:, feature_count:] @ self._factors)


class Diagonal(LowRank):
    """Σ = diag(variances)."""

    def __init__(self, shape: Shape, variances: ArrayLike) -> None:
        super().__init__(shape, np.zeros((math.prod(shape), 0)), variances)


class Full(Gaussian):
    """Σ = matrix, which must be symmetric and positive semidefinite."""

    def __init__(self, shape: Shape, matrix: ArrayLike) -> None:
        feature_count = math.prod(shape)
        matrix = _convert_to_finite_array("matrix", matrix)
        if matrix.shape != (feature_count, feature_count):
            raise ValueError(f"matrix has shape {matrix.shape}, but a sample has {feature_count} features")
        if feature_count > MAX_FULL_FEATURES:
            raise ValueError(
                f"matrix has {feature_count:,} features; the limit is {MAX_FULL_FEATURES:,}, so use low_rank"
            )
        if np.abs(matrix - matrix.T).max() > _ROUNDING_TOLERANCE * np.abs(matrix).max():
            raise ValueError("matrix is not symmetric, so it is not a covariance matrix")
        self._square_root = _compute_square_root(matrix)
        self.trace = float(matrix.trace())

    def colour_noise(self, white: Floats) -> Floats:
        return np.asarray(white @ self._square_root)


class Spatial(Gaussian):
    """Σᵢⱼ = correlation^(d²) for pixels i and j of one channel that are d pixels apart. Channels are independent.

    The noise is smooth for a correlation near 1, white at 0, and alternates between neighbouring pixels near −1. A
    one-dimensional sample is treated as one row of pixels.
    """

    def __init__(self, shape: Shape, correlation: float) -> None:
        if not -1 <= correlation <= 1:
            raise ValueError(f"correlation is {correlation}; outside −1 to 1, Σ is not positive semidefinite")
        self._height, self._width = (1, *shape)[-2:]
        longest_side = max(self._height, self._width)
        if longest_side > MAX_FULL_FEATURES:
            raise ValueError(f"a sample has a side of {longest_side:,}; the limit is {MAX_FULL_FEATURES:,}")
        # Σ is the Kronecker product of a vertical and a horizontal covariance.
        self._vertical_root = _compute_square_root(_build_axis_covariance(self._height, correlation))
        self._horizontal_root = _compute_square_root(_build_axis_covariance(self._width, correlation))
        self.trace = math.prod(shape)

    def colour_noise(self, white: Floats) -> Floats:
        rows = white.reshape(-1, self._width) @ self._horizontal_root
        channels = self._vertical_root @ rows.reshape(-1, self._height, self._width)
        return np.asarray(channels).reshape(white.shape)


class Estimated(Gaussian):
    """Σ = power_w · resolution · the sample covariance of repeated readings, pooled over the scenes.

    Args:
        shape: Shape of one sample.
        readings: Array [repeat, …] of one static scene, or [scene, repeat, …] of several, in the units of the data.
        power_w: Sensing power at which the readings were taken.
        resolution: Resolution at which the readings were taken.
    """

    def __init__(self, shape: Shape, readings: ArrayLike, power_w: float, resolution: float) -> None:
        readings = _convert_to_finite_array("readings", readings)
        if not (power_w > 0 and resolution > 0):
            raise ValueError("power_w and resolution must be above 0")
        by_scene = _group_readings_by_scene(readings, shape)
        residuals = (by_scene - by_scene.mean(1, keepdims=True)).reshape(-1, math.prod(shape))
        degrees_of_freedom = len(residuals) - len(by_scene)
        scaled_residuals = math.sqrt(power_w * resolution / degrees_of_freedom) * residuals
        # RᵀR = Σ, and R has at most one row per feature.
        self._factor = np.asarray(np.linalg.qr(scaled_residuals, mode="r"), dtype=np.float32)
        self.trace = float((scaled_residuals**2).sum())

    def colour_noise(self, white: Floats) -> Floats:
        return np.asarray(white[:, : len(self._factor)] @ self._factor)


# Parameters that take an array. In a config, a string there is the path of a file.
ARRAY_KEYS = ("variances", "factors", "matrix", "readings")

# By the value of the config key `noise.kind`.
NOISE_TYPES = {
    "isotropic": Isotropic,
    "diagonal": Diagonal,
    "low_rank": LowRank,
    "spatial": Spatial,
    "full": Full,
    "estimated": Estimated,
}


def _convert_to_finite_array(parameter_name: str, values: ArrayLike) -> Array:
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{parameter_name} must be numbers in rows of one length") from error
    if not (np.abs(array) < 1e15).all():
        raise ValueError(f"{parameter_name} has a value that is not a number below 1e15")
    return array


def _squeeze_shape(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _group_readings_by_scene(readings: Array, shape: Shape) -> Array:
    """Return the readings as [scene, repeat, feature]."""
    feature_count = math.prod(shape)
    sample_shapes = (shape, (feature_count,), _squeeze_shape(shape))
    if readings.ndim >= 1 and readings.shape[1:] in sample_shapes:
        repeat_count = readings.shape[0]
    elif readings.ndim >= 2 and readings.shape[2:] in sample_shapes:
        repeat_count = readings.shape[1]
    else:
        repeat_count = 0
    if repeat_count < 2:
        raise ValueError(f"readings has shape {readings.shape}, but needs two or more repeats of shape {shape}")
    return readings.reshape(-1, repeat_count, feature_count)


def _build_axis_covariance(pixel_count: int, correlation: float) -> Array:
    positions = np.arange(pixel_count)
    distances = np.subtract.outer(positions, positions)
    return np.asarray(float(correlation) ** distances**2)


def _compute_square_root(matrix: Array) -> Floats:
    """Return the symmetric square root.

    Unlike the Cholesky factor it exists for a singular matrix, and it is unique, so it is the same on every machine.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    if eigenvalues[0] < -_ROUNDING_TOLERANCE * abs(eigenvalues[-1]):
        raise ValueError(f"matrix is not positive semidefinite: it has the eigenvalue {eigenvalues[0]:.3g}")
    return np.asarray((eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))) @ eigenvectors.T, dtype=np.float32)
