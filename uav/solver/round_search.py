"""The inner search of the exact planner: the best rounds, options and bandwidths at one sensing probability."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from uav.geometry.paths import Array, ArrayOrFloat
from uav.physics.parameters import UavParameters
from uav.plan import Plan
from uav.problem.convergence import ConvergenceBound
from uav.solver.flight_envelope import LIMIT_FACTOR, ProbabilityInterval
from uav.solver.flight_options import FlightOptions
from uav.solver.knapsack import solve_knapsack
from uav.solver.lookup_tables import LookupTables

_IMPROVEMENT_FACTOR = 1 - 1e-7  # the search looks for an objective below the best one times this
_SECTION_FRACTIONS = np.linspace(0, 1, 65)[1:, None]  # a vectorised bisection that cuts its interval into 64
_MAX_IMPROVEMENT_STEPS = 200


class Solution(NamedTuple):
    """A number of rounds and one option for each UAV, with their objective."""

    objective: float
    probability: float
    rounds: int
    options: FlightOptions  # by UAV

    def recompute_options(self, fleet: UavParameters, lookup: LookupTables | None = None) -> FlightOptions:
        """Return the options with their energy, from `lookup` or, if that is None, from the model itself."""
        options = self.options
        flight = fleet.count_tracks(options.altitude_m), options.altitude_m, options.speed_mps
        return FlightOptions.from_flights(
            fleet, self.probability, flight, options.samples, options.cruise_limit_mps, lookup
        )


class _Subproblem(NamedTuple):
    """A table of options [UAV, option], with their contributions to the convergence bound."""

    options: FlightOptions
    probability: float
    bound: ConvergenceBound
    variances: Array  # σ²/M of each option
    round_range: range  # the numbers of rounds that meet (17) with the largest workloads

    @classmethod
    def from_options(
        cls, fleet: UavParameters, options: FlightOptions, interval: ProbabilityInterval, step: float = 0
    ) -> "_Subproblem":
        """Build the subproblem. With a grid of relative `step`, a workload has the variance of the next larger one."""
        has_no_gap = options.samples * step < 1 - step
        samples = np.where(has_no_gap, options.samples, np.ceil(options.samples * (1 + step)))
        variances = fleet.gradient_variance[:, None] / samples
        min_variance = variances.min(1).sum()
        bound = ConvergenceBound.select_lowest(fleet, interval, min_variance)
        return cls(options, interval[0], bound, variances, bound.compute_round_range(min_variance))


@dataclass
class RoundSearch:
    """Minimises an objective over the tables of options that it is given, and holds the best solution so far.

    For a given objective, each option requires a known bandwidth, so feasibility is a knapsack problem.

    Attributes:
        enforce_budgets: Whether the energy budgets (11) constrain the minimum time.
        minimise_energy: If false, the objective is the total time in s. If true, it is the energy in J to which all
            lower energy budgets must be raised.
        best_objective: That of `best`, or an upper bound that a solution must beat.
        usable_energy_fraction: The part of a budget that may be used, which leaves a margin for the error of `lookup`.
    """

    fleet: UavParameters
    lookup: LookupTables
    enforce_budgets: bool = False
    minimise_energy: bool = False
    best: Solution | None = None
    best_objective: float = math.inf
    usable_energy_fraction: float = 1 - 1e-5

    @property
    def budgets_suffice(self) -> bool:
        """Whether an energy search has found a solution within the budgets, and so can stop."""
        return self.minimise_energy and self.best_objective * _IMPROVEMENT_FACTOR <= self.fleet.energy_budget_j.min()

    def update_best(self, solution: Solution) -> None:
        """Store `solution` if it beats the best so far."""
        if solution.objective < self.best_objective:
            self.best = solution
            self.best_objective = solution.objective

    def search_options(self, options: FlightOptions, probability: float, round_range: range | None = None) -> None:
        """Update the best solution from `options` [UAV, option], over `round_range` or all numbers of rounds."""
        subproblem = _Subproblem.from_options(self.fleet, options, (probability, probability))
        round_range = round_range or subproblem.round_range
        if round_range and self.best is None:
            # A first solution bounds the rest. A few rounds more than the minimum allow smaller workloads.
            self._minimise_at_rounds(subproblem, min(round_range[-1], math.ceil(1.1 * round_range[0])))
        for rounds in self._generate_candidate_rounds(subproblem, round_range):
            self._minimise_at_rounds(subproblem, rounds)

    def can_improve_on(
        self, objective: float, options: FlightOptions, interval: ProbabilityInterval, step: float
    ) -> bool:
        """Return whether a solution that beats `objective` may exist.

        Args:
            objective: The value to beat.
            options: [UAV, option], which bound the real options in `interval`.
            interval: The sensing probabilities to consider.
            step: The relative spacing of the workloads in `options`. The workloads between them are considered too.
        """
        subproblem = _Subproblem.from_options(self.fleet, options, interval, step)
        if self.minimise_energy:
            objective = max(objective, self.fleet.energy_budget_j.min() / _IMPROVEMENT_FACTOR**2)
        search = replace(self, best_objective=objective)
        return any(
            search._choose_options(subproblem, objective * _IMPROVEMENT_FACTOR, rounds, rounds) is not None
            for rounds in search._generate_candidate_rounds(subproblem, subproblem.round_range)
        )

    def build_plan(self) -> Plan:
        """Return the best solution as a plan, recomputed from the model and with the whole bandwidth allocated."""
        assert self.best is not None
        fleet = self.fleet
        probability = self.best.probability
        rounds = self.best.rounds
        options = self.best.recompute_options(fleet)
        # Half of the energy margin is released, so that the error of the lookup cannot make the solution infeasible.
        search = replace(self, usable_energy_fraction=(1 + self.usable_energy_fraction) / 2)
        objective = search.compute_min_objective(options, probability, rounds, math.inf)
        bandwidth_hz = search._compute_required_hz(options, probability, objective, rounds)
        bandwidth_hz *= fleet.mission.radio.bandwidth_hz * LIMIT_FACTOR / bandwidth_hz.sum()

        _, max_round_j = search.compute_round_limits(objective, rounds, fleet.uav_index)
        min_upload_s, _ = options.compute_upload_window_s(self.lookup, fleet.mission.flight.max_speed_mps, max_round_j)
        upload_s = np.maximum(options.upload_hz_s / bandwidth_hz, min_upload_s / LIMIT_FACTOR)
        approach_m = fleet.compute_approach_m(fleet.count_tracks(options.altitude_m))
        return Plan.from_columns(
            rounds,
            probability,
            altitude_m=options.altitude_m,
            scan_speed_mps=options.speed_mps,
            samples=options.samples,
            bandwidth_hz=bandwidth_hz,
            broadcast_speed_mps=approach_m / options.broadcast_s,
            upload_speed_mps=options.return_m / upload_s,
        )

    def compute_round_limits(
        self, objective: ArrayOrFloat, rounds: int, uav_index: Array
    ) -> tuple[ArrayOrFloat, Array | None]:
        """Return the maximum time of a round at `objective`, and each UAV's maximum energy, or None if unlimited."""
        budget_j = self.fleet.energy_budget_j
        if self.minimise_energy:
            return math.inf, np.maximum(budget_j[uav_index], objective) * (self.usable_energy_fraction / rounds)
        if self.enforce_budgets:
            return objective / rounds, budget_j[uav_index] * (self.usable_energy_fraction / rounds)
        return objective / rounds, None

    def compute_min_objective(
        self, options: FlightOptions, probability: ArrayOrFloat, rounds: int, upper_bound: float
    ) -> float:
        """Return the lowest objective, up to `upper_bound`, at which the bandwidth suffices for `options`, by UAV."""
        mission = self.fleet.mission
        available_hz = mission.radio.bandwidth_hz * LIMIT_FACTOR
        low = self._compute_lower_bound(options.pre_upload_s, rounds)
        high = upper_bound
        if math.isinf(high):  # use a value far above what any split of the bandwidth needs
            upload_s = options.upload_hz_s.sum() / available_hz + options.return_m.max() / mission.flight.min_speed_mps
            high = 100 * (low + rounds * upload_s)
        while high - low > 1e-9 * high:
            objectives = low + (high - low) * _SECTION_FRACTIONS
            is_feasible = self._compute_required_hz(options, probability, objectives, rounds).sum(1) <= available_hz
            index = is_feasible.argmax() if is_feasible.any() else len(objectives) - 1
            if index > 0:
                low = objectives[index - 1, 0]
            high = objectives[index, 0]
        return float(high)

    def _compute_required_hz(
        self, options: FlightOptions, probability: ArrayOrFloat, objective: ArrayOrFloat, rounds: int
    ) -> Array:
        """Return the bandwidth with which each option attains `objective`. It is infinite where none does."""
        max_round_s, max_round_j = self.compute_round_limits(objective, rounds, options.uav_index)
        max_speed_mps = self.fleet.mission.flight.max_speed_mps
        min_upload_s, max_upload_s = options.compute_upload_window_s(self.lookup, max_speed_mps, max_round_j)
        upload_s = (max_round_s - options.pre_upload_s) / probability
        if max_round_j is not None:
            upload_s = np.minimum(upload_s, max_upload_s)
        with np.errstate(divide="ignore"):
            return np.asarray(np.where(upload_s >= min_upload_s, options.upload_hz_s / upload_s, np.inf))

    def _compute_lower_bound(self, pre_upload_s: Array, rounds: int) -> float:
        """Return a lower bound on the objective, given each UAV's round time without its upload."""
        if self.minimise_energy:
            return float(self.fleet.energy_budget_j.min())
        return float(rounds * pre_upload_s.max())

    def _compute_max_rounds(self, options: FlightOptions) -> float:
        """Return an upper bound on the rounds of a solution that beats the best so far."""
        max_rounds = math.inf if self.minimise_energy else self.best_objective / options.pre_upload_s.min(1).max()
        _, max_total_j = self.compute_round_limits(self.best_objective, 1, self.fleet.uav_index)
        if max_total_j is None:
            return max_rounds
        return float(min(max_rounds, (max_total_j / options.pre_upload_j.min(1)).min()))

    def _generate_candidate_rounds(self, subproblem: _Subproblem, round_range: range) -> Iterator[int]:
        """Yield, by branch and bound, the numbers of rounds that the current `best_objective` does not rule out."""
        if not round_range:
            return
        stack = [(round_range[0], int(min(round_range[-1], self._compute_max_rounds(subproblem.options))))]
        while stack and not self.budgets_suffice:
            first, last = stack.pop()
            if first > last:
                continue
            if last <= 1.001 * first:
                yield first
                continue
            target = self.best_objective * _IMPROVEMENT_FACTOR
            if self._choose_options(subproblem, target, first, last, relaxed=True) is not None:
                middle = int(math.sqrt(first * last))
                stack += [(middle + 1, last), (first, middle - 1)]
                yield middle

    def _choose_options(
        self, subproblem: _Subproblem, objective: float, min_rounds: int, max_rounds: int, *, relaxed: bool = False
    ) -> Array | None:
        """Return each UAV's option index in a choice that attains `objective`, or None.

        Time and energy count for `min_rounds`, and the variance limit is the loosest up to `max_rounds`.
        """
        required_hz = self._compute_required_hz(subproblem.options, subproblem.probability, objective, min_rounds)
        max_variance = subproblem.bound.compute_max_variance(np.array([min_rounds, max_rounds])).max() * LIMIT_FACTOR
        available_hz = self.fleet.mission.radio.bandwidth_hz * LIMIT_FACTOR
        return solve_knapsack(required_hz, subproblem.variances, available_hz, max_variance, relaxed=relaxed)

    def _minimise_at_rounds(self, subproblem: _Subproblem, rounds: int) -> None:
        """Repeatedly choose options that attain an objective just below the best, and store their lowest objective."""
        probability = subproblem.probability
        lower_bound = self._compute_lower_bound(subproblem.options.pre_upload_s.min(1), rounds)
        for step in range(_MAX_IMPROVEMENT_STEPS):
            # If a speed limit binds rather than the bandwidth, each improvement is tiny, so later steps also bisect.
            is_bisection = step > 3 and step % 2 == 0
            if is_bisection:
                target = math.sqrt(lower_bound * self.best_objective)
            else:
                target = self.best_objective * _IMPROVEMENT_FACTOR
            choice = self._choose_options(subproblem, target, rounds, rounds) if target > lower_bound else None
            if choice is not None:
                options = subproblem.options[self.fleet.uav_index, choice]
                objective = self.compute_min_objective(options, probability, rounds, target)
                self.update_best(Solution(objective, probability, rounds, options))
            elif is_bisection:
                lower_bound = target
            else:
                return
