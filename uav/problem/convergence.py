"""The convergence bound, eqs. (14) to (17) and (20).

With K UAVs, workloads M, the sensing probability p and χ = 1 − (1 − p)^K, the error that each round adds is

    Ḡ = (η/K)·Σ(σ²/M + Λ²) + (4Lη²/K)·p^−(K−2)·ΣΛ² + (2Lη²/(K²·χ·p))·Σ(σ²/M + 2Λ²),

and the optimality gap after N rounds is at most

    Φ = Ḡ·(1 − A^N)/(1 − A) + A^N·λ,  where A = 1 − μη·(1 − 4Lη).

Constraint (17) is Φ ≤ ε. `uav.mission.Convergence` holds the constants.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uav.geometry.paths import Array, ArrayOrFloat
from uav.mission import MAX_ROUNDS
from uav.physics.parameters import UavParameters

_MAX_EXPONENT = 600  # keeps p^−(K−2) finite


class ErrorTerms(NamedTuple):
    """The terms of Ḡ in (16): Ḡ = variance_factor × Σ σ²/M + heterogeneity + dropout."""

    variance_factor: float
    heterogeneity: float
    dropout: float  # the term in p^−(K−2)


@dataclass(frozen=True)
class ConvergenceBound:
    """The bound at one sensing probability. It depends on the workloads only through their variance, Σ σ²/M."""

    fleet: UavParameters
    probability: float

    @classmethod
    def select_lowest(cls, fleet: UavParameters, probabilities: Iterable[float], variance: float) -> "ConvergenceBound":
        """Return the bound with the lowest asymptotic gap. With several UAVs it has the highest probability."""
        bounds = (cls(fleet, probability) for probability in set(probabilities))
        return min(bounds, key=lambda bound: bound.compute_gap(variance, np.inf))

    def compute_variance(self, samples: Array) -> float:
        """Return Σ σ²/M for the workloads `samples`, by UAV."""
        return float((self.fleet.gradient_variance / samples).sum())

    def compute_gap(self, variance: float, rounds: float) -> float:
        """Return Φ. With infinite `rounds` it is the asymptotic gap, Ḡ/(1 − A)."""
        variance_factor, heterogeneity, dropout = self.compute_error_terms()
        decay = float(self._compute_decay(rounds))
        asymptotic_gap = (variance_factor * variance + heterogeneity + dropout) / self._contraction_rate
        return asymptotic_gap * (1 - decay) + decay * self.fleet.mission.convergence.initial_gap

    def compute_max_variance(self, rounds: ArrayOrFloat) -> Array:
        """Return the largest variance with which `rounds` rounds meet (17)."""
        variance_factor, heterogeneity, dropout = self.compute_error_terms()
        return np.asarray((self._compute_max_error(rounds) - heterogeneity - dropout) / variance_factor)

    def compute_round_range(self, variance: float) -> range:
        """Return the numbers of rounds, up to `MAX_ROUNDS`, that meet (17) with `variance`."""
        constants = self.fleet.mission.convergence
        asymptotic_gap = self.compute_gap(variance, np.inf)
        ends_within_target = asymptotic_gap <= constants.target_gap
        starts_within_target = constants.initial_gap <= constants.target_gap
        if starts_within_target and ends_within_target:
            return range(1, MAX_ROUNDS + 1)
        if not starts_within_target and not ends_within_target:
            return range(0)

        # Φ is monotonic in N, so it crosses the target once.
        with np.errstate(all="ignore"):
            decay = np.float64(constants.target_gap - asymptotic_gap) / (constants.initial_gap - asymptotic_gap)
            crossing_round = float(np.log(decay) / np.log1p(-self._contraction_rate))
        crossing_round = min(crossing_round, MAX_ROUNDS + 1) if crossing_round >= 0 else 0
        if ends_within_target:
            return range(max(1, int(np.ceil(crossing_round))), MAX_ROUNDS + 1)
        return range(1, min(int(crossing_round), MAX_ROUNDS) + 1)

    def compute_min_probability(self, variance: float, rounds: int) -> float:
        """Return the right side of (20), with this bound's probability as p_min. Infinite if no p meets it."""
        variance_factor, heterogeneity, dropout = self.compute_error_terms()
        learning_rate = self.fleet.mission.convergence.learning_rate
        first_term = learning_rate / len(self.fleet) * (variance + self.fleet.heterogeneity.sum())
        max_third_term = float(self._compute_max_error(rounds)) - first_term - dropout
        if max_third_term > 0:
            third_term = variance_factor * variance + heterogeneity - first_term
            return float(self.probability * third_term / max_third_term)
        return np.inf

    def compute_error_terms(self) -> ErrorTerms:
        """Return Ḡ of (16), with its three sums regrouped by their dependence on the workloads."""
        constants = self.fleet.mission.convergence
        uav_count = len(self.fleet)
        probability = max(self.probability, 1e-12)
        heterogeneity = float(self.fleet.heterogeneity.sum())
        participation = 1 - (1 - probability) ** uav_count  # χ
        dropout_growth = float(np.exp(min((2 - uav_count) * np.log(probability), _MAX_EXPONENT)))  # p^−(K−2)

        first = constants.learning_rate / uav_count
        second = 4 * constants.smoothness * constants.learning_rate**2 / uav_count * dropout_growth
        third = 2 * constants.smoothness * constants.learning_rate**2 / (uav_count**2 * participation * probability)
        return ErrorTerms(first + third, (first + 2 * third) * heterogeneity, second * heterogeneity)

    @property
    def _contraction_rate(self) -> float:
        """1 − A."""
        constants = self.fleet.mission.convergence
        learning_rate = constants.learning_rate
        return constants.strong_convexity * learning_rate * (1 - 4 * constants.smoothness * learning_rate)

    def _compute_decay(self, rounds: ArrayOrFloat) -> Array:
        """Return A^N."""
        return np.asarray(np.exp(rounds * np.log1p(-self._contraction_rate)))

    def _compute_max_error(self, rounds: ArrayOrFloat) -> Array:
        """Return A₀ of (20), the largest Ḡ that meets (17): (1 − A)·(ε − λ·A^N)/(1 − A^N)."""
        constants = self.fleet.mission.convergence
        decay = self._compute_decay(rounds)
        return np.asarray(self._contraction_rate * (constants.target_gap - constants.initial_gap * decay) / (1 - decay))
