"""The convergence analysis of section III: the three error floors, Theorem 1, Corollary 1 and Theorem 2.

Each formula is implemented as the paper prints it. (16) and (19) are in units of a squared gradient, and (17) in units
of squared model weights, so the bound that adds them is very loose.

Every `alignment` is κ of (14), in a shape that broadcasts to [round, device, modality].
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from sensing.types import Array, FrozenModel


class Constants(FrozenModel):
    """The constants of the paper's assumptions, and the local training settings."""

    smoothness: PositiveFloat  # L
    initial_gap: NonNegativeFloat  # F₀(θ₀) − F_inf
    loss_range: NonNegativeFloat  # Δ_F
    batch_variance: NonNegativeFloat  # σ²_B
    population_variance: NonNegativeFloat  # σ²_pop
    gradient_bound: NonNegativeFloat  # G²
    heterogeneity: NonNegativeFloat  # Γ²
    learning_rate: PositiveFloat  # η
    local_steps: PositiveInt  # τ
    batch_size: PositiveInt  # B

    @property
    def round_step_size(self) -> float:
        """η·τ."""
        return self.learning_rate * self.local_steps

    @property
    def theorem_applies(self) -> bool:
        """Whether η·τ·L ≤ 1, the condition of Theorem 1."""
        return self.round_step_size * self.smoothness <= 1


@dataclass(frozen=True)
class History:
    """What a fleet senses, as arrays [round, device]. The first round is the paper's t = 0."""

    samples: NDArray[np.int64]  # number of new samples, D̄_{n,t}
    modality: NDArray[np.int64]  # index into the last axis of an alignment, or -1 for noise-free samples
    gain: Array  # power in watts times resolution, p·q
    initial_samples: NDArray[np.int64] | int = 0  # noise-free, by device

    @cached_property
    def stored(self) -> Array:
        """The number of stored samples D_{n,t}, as [round, device]."""
        return np.asarray(self.initial_samples + self.samples.cumsum(0), dtype=np.float64)

    @cached_property
    def weights(self) -> Array:
        """The aggregation weights w_{n,t} = D_{n,t}/D_t, as [round, device]."""
        return np.asarray(self.stored / np.maximum(self.stored.sum(1, keepdims=True), 1))

    @cached_property
    def growth(self) -> Array:
        """The dataset's relative growth Σₙ D̄_{n,t+1}/D_{t+1}, by round. It is 0 in the last round."""
        new_fractions = self.samples.sum(1) / np.maximum(self.stored.sum(1), 1)
        return np.append(new_fractions[1:], 0)


class Bound(NamedTuple):
    """The four terms of (21). The field names are keys in theory.json."""

    start: float
    perturbation: float
    bias: float
    drift: float

    @property
    def total(self) -> float:
        return sum(self)


class Verdict(NamedTuple):
    """The result of Theorem 2. The field names are keys in theory.json."""

    least_target: float  # the left side of (28), divided by η·τ
    attainable: bool  # if False, (21) cannot certify the target after any number of rounds


def sensing_variance(history: History, alignment: ArrayLike) -> Array:
    """Return the bound (15) on the gradient variance from noise, as [round, device]: Σ_{s≤t} D̄_s·κ/(p_s·q_s)/D_t²."""
    alignment = np.asarray(alignment, dtype=np.float64)
    modality_count = alignment.shape[-1]
    if history.modality.max() >= modality_count:
        raise ValueError(f"the history uses modality {history.modality.max()}, but alignment has {modality_count}")
    noise_sum = np.zeros(history.samples.shape)
    for modality in range(modality_count):
        is_used = (history.modality == modality) & (history.samples > 0)
        samples_over_gain = np.divide(history.samples, history.gain, out=np.zeros_like(noise_sum), where=is_used)
        noise_sum += alignment[..., modality] * samples_over_gain.cumsum(0)
    return np.asarray(noise_sum / np.maximum(history.stored, 1) ** 2)


def sensing_floor(history: History, alignment: ArrayLike) -> Array:
    """Return the sensing floor by round: the mean of (15) over the devices with weights w, eq. (16).

    It is itself an upper bound, since independent noise adds with weights w².
    """
    return np.asarray((history.weights * sensing_variance(history, alignment)).sum(1))


def local_floor(history: History, constants: Constants) -> Array:
    """Return the local training floor by round: η²·τ·Σₙ w·(σ²_B/B + σ²_pop/D) + (η·τ)²·Γ², eq. (17)."""
    step_size = constants.round_step_size
    minibatch_variance = constants.batch_variance / constants.batch_size
    dataset_variance = constants.population_variance / np.maximum(history.stored, 1)
    mean_variance = (history.weights * (minibatch_variance + dataset_variance)).sum(1)
    return np.asarray(constants.learning_rate * step_size * mean_variance + step_size**2 * constants.heterogeneity)


def drift_floor(history: History, constants: Constants) -> Array:
    """Return the objective drift floor by round: 2·G²·Σₙ D̄_{n,t+1}/D_{t+1}, eq. (19)."""
    return 2 * constants.gradient_bound * history.growth


def convergence_bound(history: History, alignment: ArrayLike, constants: Constants) -> Bound:
    """Return the bound (21) of Theorem 1 on the mean of ‖∇F_t(θ_t)‖² over the rounds.

    It holds if `constants.theorem_applies`.
    """
    step_size = constants.round_step_size
    round_count = len(history.samples)
    mean_sensing_floor = float(sensing_floor(history, alignment).mean())
    mean_training_floor = _compute_mean_training_floor(history, constants)
    return Bound(
        start=4 * constants.initial_gap / (step_size * round_count),
        perturbation=2 * constants.smoothness / step_size * (mean_sensing_floor + 2 * mean_training_floor),
        bias=8 / step_size**2 * mean_training_floor,
        drift=4 / step_size * constants.loss_range * float(history.growth.mean()),
    )


def hardware_floor(history: History, alignment: ArrayLike, best_gain: ArrayLike) -> Array:
    """Return the floor of Corollary 1 by round: (16) if each device had sensed at `best_gain`, its P_max·q_max."""
    gain = np.broadcast_to(np.asarray(best_gain, dtype=np.float64), history.gain.shape)
    return sensing_floor(replace(history, gain=gain), alignment)


def verdict(
    history: History, least_alignment: ArrayLike, best_gain: ArrayLike, constants: Constants, target: float
) -> Verdict:
    """Apply Theorem 2: can the bound (21) reach `target` on this hardware?

    Args:
        least_alignment: Each device's minimum κ over its modalities, in a shape that broadcasts to [round, device]. The
            paper uses the upper bound κ̃ here, which can wrongly rule a target out. A measured κ does not.
        best_gain: Each device's P_max·q_max.
        target: Required mean of ‖∇F_t(θ_t)‖² over the rounds.
    """
    step_size = constants.round_step_size
    single_modality_history = replace(history, modality=np.zeros_like(history.modality))
    alignment = np.asarray(least_alignment)[..., None]
    min_sensing_floor = hardware_floor(single_modality_history, alignment, best_gain).mean()  # (27)

    sensing_term = 2 * constants.smoothness * min_sensing_floor
    training_term = (4 * constants.smoothness + 8 / step_size) * _compute_mean_training_floor(history, constants)
    drift_term = 4 * constants.loss_range * history.growth.mean()
    left_side = sensing_term + training_term + drift_term  # of (28)
    return Verdict(least_target=float(left_side / step_size), attainable=bool(left_side < step_size * target))


def _compute_mean_training_floor(history: History, constants: Constants) -> float:
    """Return the mean over the rounds of (17) plus (19): the floors that do not depend on sensing noise."""
    return float((local_floor(history, constants) + drift_floor(history, constants)).mean())
