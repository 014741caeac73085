"""A counter-based generator of Gaussian noise, which can regenerate the noise of any one sample.

A simulated sample keeps the noise with which it was sensed. Regenerating that noise from the sample's index lets a
device store a count and a variance instead of pixels. NumPy's generators can jump to only one position at a time, which
costs more than the draw, so this module evaluates the SplitMix64 sequence at all the required positions at once.
"""

import numpy as np
from numpy.typing import NDArray

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def generate_splitmix64(keys: NDArray[np.uint64], starts: NDArray[np.uint64], count: int) -> NDArray[np.uint64]:
    """Return outputs `start` to `start + count - 1` of the generator seeded with each key, along a new last axis."""
    offsets = np.arange(1, count + 1, dtype=np.uint64) * _GOLDEN_GAMMA
    bits: NDArray[np.uint64] = (keys + starts * _GOLDEN_GAMMA)[..., None] + offsets
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def generate_sensing_noise(
    keys: NDArray[np.uint64], sample_indices: NDArray[np.int64], variances: NDArray[np.float32], feature_count: int
) -> NDArray[np.float32]:
    """Return the isotropic noise v of eq. (5) for each sample, along a new last axis, by the Box–Muller transform.

    Args:
        keys: Seed of each sample's device.
        sample_indices: Position of each sample among those that its device has sensed.
        variances: Variance of each sample's features.
    """
    pair_count = (feature_count + 1) // 2
    bits = generate_splitmix64(keys, sample_indices.astype(np.uint64) * np.uint64(pair_count), pair_count)

    # One buffer holds the uniform values and then the normal ones, to avoid allocations.
    values = bits.view(np.uint32).astype(np.float32)
    values += 0.5  # excludes 0, whose logarithm is infinite
    values *= 2.0**-32
    radius = np.log(values[..., :pair_count])
    radius *= -2 * variances[..., None]
    np.sqrt(radius, out=radius)
    angle = values[..., pair_count:] * np.float32(2 * np.pi)
    np.multiply(radius, np.cos(angle), out=values[..., :pair_count])
    np.multiply(radius, np.sin(angle), out=values[..., pair_count:])
    return values[..., :feature_count]
