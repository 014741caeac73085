"""The outer search of the exact planner: branch and bound over intervals of the sensing probability."""

import math
from collections import deque
from dataclasses import replace

import numpy as np

from uav.geometry.paths import Array
from uav.physics.parameters import UavParameters
from uav.problem.convergence import ConvergenceBound
from uav.problem.infeasibility import build_workload_or_convergence_error, find_common_probability_range
from uav.solver.flight_envelope import LIMIT_FACTOR, AltitudeBands, ProbabilityInterval
from uav.solver.flight_options import FlightOptions
from uav.solver.lookup_tables import LookupTables
from uav.solver.round_search import RoundSearch, Solution
from uav.solver.scan_candidates import MIN_WORKLOAD_STEP, ScanCandidates

TOLERANCE = 0.001  # an interval that cannot improve the objective by this fraction is pruned

_INITIAL_WORKLOAD_STEP = 0.25
_COARSE_WORKLOAD_STEP = 0.06  # prunes most intervals, with a table several times smaller than the finest
_WORKLOAD_NEIGHBOURHOOD = 1 + MIN_WORKLOAD_STEP * np.linspace(-3, 3, 97)
_INITIAL_PROBABILITY_COUNT = 7
_MAX_DIAGNOSTIC_PROBABILITY_COUNT = 60
_MIN_INTERVAL_WIDTH = 1e-7
_INTERVAL_BUDGET = 1500  # the number of intervals examined × the number of UAVs
_MIN_INTERVAL_LIMIT = 24
_MAX_REFINEMENT_STEPS = 6
_CRUISE_LIMIT_COUNT = 6


class ProbabilitySearch:
    """Drives a `RoundSearch` over all feasible sensing probabilities. Several searches can share its tables."""

    def __init__(self, fleet: UavParameters) -> None:
        self.fleet = fleet
        self._min_probability, self._max_probability = find_common_probability_range(fleet)
        self.lookup = LookupTables(fleet)
        self._bands = AltitudeBands.from_fleet(fleet)

    def run(self, search: RoundSearch, *initial_probabilities: float) -> RoundSearch:
        """Minimise the objective of `search`, and return `search`, which then holds the best solution.

        Args:
            search: Defines the objective. It may already hold a solution.
            initial_probabilities: Probabilities that are likely to be good, and are tried early.

        Raises:
            InfeasibleError: No solution meets (6) and (17).
        """
        self._find_initial_solution(search, initial_probabilities)
        self._branch_and_bound(search)
        if search.best is None:
            raise build_workload_or_convergence_error(self.fleet, self._find_max_samples(search))
        self._refine_solution(search)
        return search

    def find_candidates(self, search: RoundSearch, interval: ProbabilityInterval) -> ScanCandidates | None:
        """Return the scans in `interval` that are short enough to improve `search`, or None if some UAV has none."""
        round_range = ConvergenceBound.select_lowest(self.fleet, interval, 0).compute_round_range(0)
        if not round_range:
            return None
        round_s, max_round_j = search.compute_round_limits(search.best_objective, round_range[0], self.fleet.uav_index)
        max_round_s: Array = np.full(len(self.fleet), round_s)
        if max_round_j is not None:
            max_round_s = np.minimum(max_round_s, max_round_j / self.lookup.min_power_w)
        return ScanCandidates.from_bands(self._bands, interval, max_round_s)

    def build_options(
        self, search: RoundSearch, candidates: ScanCandidates | None, step: float
    ) -> FlightOptions | None:
        """Return the options [UAV, option] for a workload grid of relative `step`, or None if some UAV has none."""
        if candidates is None:
            return None
        return self._build_workload_options(search, candidates, candidates.build_workloads(step))

    def convert_solution(self, source: RoundSearch, target: RoundSearch, upper_bound: float) -> Solution:
        """Return the best solution of `source` with the objective of `target`, which is at most `upper_bound`."""
        solution = source.best
        assert solution is not None
        options = solution.recompute_options(self.fleet, self.lookup)
        objective = target.compute_min_objective(options, solution.probability, solution.rounds, upper_bound)
        return Solution(objective, solution.probability, solution.rounds, options)

    def _find_initial_solution(self, search: RoundSearch, initial_probabilities: tuple[float, ...]) -> None:
        """Find a good solution early, since its objective limits the size of every later table."""
        for probability in self._build_probability_grid().tolist():
            if search.best is None:
                self._search_probability(search, probability, _INITIAL_WORKLOAD_STEP)
        first_probability = search.best.probability if search.best else self._max_probability
        for probability in (first_probability, *initial_probabilities):
            self._search_probability(search, probability, MIN_WORKLOAD_STEP)

    def _branch_and_bound(self, search: RoundSearch) -> None:
        """Bisect, breadth first, the intervals that may hold a better solution, and search their midpoints."""
        intervals = deque([(self._min_probability, self._max_probability)])
        for _ in range(max(_MIN_INTERVAL_LIMIT, _INTERVAL_BUDGET // len(self.fleet))):
            if not intervals or search.budgets_suffice:
                break
            low, high = intervals.popleft()
            middle = (low + high) / 2
            # A wide interval around the best solution is rarely pruned, so it is split without computing its bound.
            surrounds_best = search.best and low <= search.best.probability <= high and high - low > TOLERANCE
            if not surrounds_best:
                if not self._can_improve_in(search, (low, high)):
                    continue
                self._search_unless_pruned(search, middle)
            if high - low > _MIN_INTERVAL_WIDTH:
                intervals += [(low, middle), (middle, high)]

    def _refine_solution(self, search: RoundSearch) -> None:
        """Try the breakpoints and the skipped workloads near the best solution, until it no longer improves."""
        assert search.best is not None
        for _ in range(_MAX_REFINEMENT_STEPS):
            previous_best = search.best
            for probability in self._find_breakpoints(previous_best):
                self._search_unless_pruned(search, probability)
            if search.best.options.samples.max() > 1 / MIN_WORKLOAD_STEP:
                self._search_skipped_workloads(search, search.best)
            if search.best is previous_best:
                break

    def _search_probability(self, search: RoundSearch, probability: float, step: float) -> None:
        """Update `search` from the options at `probability`, on a workload grid of relative `step`."""
        candidates = self.find_candidates(search, (probability, probability))
        options = self.build_options(search, candidates, step)
        if options is not None:
            search.search_options(options, probability)

    def _search_unless_pruned(self, search: RoundSearch, probability: float) -> None:
        """Search `probability` on the finest workload grid, unless a bound on the coarse grid rules it out."""
        interval = (probability, probability)
        options = self.build_options(search, self.find_candidates(search, interval), _COARSE_WORKLOAD_STEP)
        if options and search.can_improve_on(search.best_objective, options, interval, _COARSE_WORKLOAD_STEP):
            self._search_probability(search, probability, MIN_WORKLOAD_STEP)

    def _can_improve_in(self, search: RoundSearch, interval: ProbabilityInterval) -> bool:
        """Return whether `interval` may improve the objective by `TOLERANCE`, and at all on the workload grid."""
        candidates = self.find_candidates(search, interval)
        target = search.best_objective * (1 - TOLERANCE)
        for step in (_COARSE_WORKLOAD_STEP, MIN_WORKLOAD_STEP):
            options = self.build_options(search, candidates, step)
            if options is None or not search.can_improve_on(target, options, interval, step):
                return False
        # Large workloads are more than TOLERANCE apart, so bisection never closes the bound on those between them.
        return options is not None and search.can_improve_on(search.best_objective, options, interval, 0)

    def _search_skipped_workloads(self, search: RoundSearch, solution: Solution) -> None:
        """Search the workloads near those of `solution` that the finest grid skips."""
        samples_by_uav = np.round(solution.options.samples[:, None] * _WORKLOAD_NEIGHBOURHOOD)
        for probability in (solution.probability, *self._find_breakpoints(solution)):
            candidates = self.find_candidates(search, (probability, probability))
            if candidates is None:
                continue
            samples = samples_by_uav[candidates.bands.fleet.uav_index[:, 0]]
            options = self._build_workload_options(search, candidates, samples)
            if options is not None:
                search.search_options(options, probability)

    def _build_workload_options(
        self, search: RoundSearch, candidates: ScanCandidates, samples: Array
    ) -> FlightOptions | None:
        """Return the options [UAV, option] for the workloads `samples` [band, workload]."""
        with_energy = search.enforce_budgets or search.minimise_energy
        if with_energy:
            cruise_limits_mps = self._list_cruise_limits_mps(candidates)
        else:
            cruise_limits_mps = np.array([self.fleet.mission.flight.max_speed_mps])
        return candidates.build_options(self.lookup, samples, cruise_limits_mps, with_energy=with_energy)

    def _list_cruise_limits_mps(self, candidates: ScanCandidates) -> Array:
        """Return the speed limits to try when energy is constrained.

        Above its maximum-range speed a UAV trades energy for time. At the optimum the rate of that trade is equal on
        every leg, so one limit applies to the outbound flight and the scan.
        """
        fleet = self.fleet
        speed_limit_mps = fleet.mission.flight.max_speed_mps
        track_count = fleet.count_tracks(fleet.min_altitude_m)
        download_s = fleet.compute_download_s(fleet.min_altitude_m, track_count)
        outbound_mps = fleet.compute_approach_m(track_count) / download_s
        max_useful_mps = min(max(candidates.max_speed_mps.max(), outbound_mps.max()), speed_limit_mps)
        if max_useful_mps > self.lookup.max_range_speed_mps:
            return np.linspace(self.lookup.max_range_speed_mps, max_useful_mps, _CRUISE_LIMIT_COUNT)
        return np.array([speed_limit_mps])

    def _build_probability_grid(self) -> Array:
        return np.linspace(self._min_probability, self._max_probability, _INITIAL_PROBABILITY_COUNT)

    def _find_max_samples(self, search: RoundSearch) -> dict[float, Array]:
        """Return each UAV's largest workload by probability: at those of the slowest scans, and on a coarse grid."""
        fleet = self.fleet
        bands = AltitudeBands.from_fleet(replace(fleet, min_samples=np.ones(len(fleet))))
        at_min_speed = bands.fleet.compute_probability(fleet.mission.scan_speed_range_mps[0], bands.low_m)
        at_min_speed = np.unique(np.clip(at_min_speed * LIMIT_FACTOR, self._min_probability, self._max_probability))
        stride = math.ceil(len(at_min_speed) / _MAX_DIAGNOSTIC_PROBABILITY_COUNT)
        max_samples = {}
        for probability in np.append(at_min_speed[::-1][::stride], self._build_probability_grid()).tolist():
            candidates = ScanCandidates.from_bands(bands, (probability, probability), np.full(len(fleet), np.inf))
            options = self.build_options(search, candidates, _COARSE_WORKLOAD_STEP)
            if options is not None:
                max_samples[probability] = options.samples.max(1)
        return max_samples

    def _find_breakpoints(self, solution: Solution) -> list[float]:
        """Return nearby probabilities at which the objective is not smooth, and which bisection only approaches."""
        fleet = self.fleet
        options = solution.options
        track_count = fleet.count_tracks(options.altitude_m)
        image_count = fleet.count_images(track_count, options.speed_mps)

        # Up to this probability, every UAV can keep its speed by flying lower.
        band_floor_m = fleet.compute_min_altitude_m(track_count)
        upper = fleet.compute_confidence(options.speed_mps, band_floor_m).min() * LIMIT_FACTOR
        lower = self._find_min_feasible_probability(solution, image_count)
        # At these probabilities, some UAV needs one image fewer for its workload.
        thresholds = np.sort(options.samples / np.maximum(image_count - 1, 1)) / LIMIT_FACTOR
        next_thresholds = thresholds[thresholds > solution.probability][:2]

        breakpoints = np.clip([upper, lower, *next_thresholds], self._min_probability, self._max_probability)
        return [probability for probability in breakpoints.tolist() if abs(probability - solution.probability) > 1e-8]

    def _find_min_feasible_probability(self, solution: Solution, image_count: Array) -> float:
        """Return the lowest probability at which `solution`, with `image_count` by UAV, meets (6) and (17)."""
        samples = solution.options.samples
        variance = ConvergenceBound(self.fleet, solution.probability).compute_variance(samples)
        low = max((samples / image_count).max() / LIMIT_FACTOR, self._min_probability)
        high = solution.probability
        while high - low > 1e-9:
            middle = (low + high) / 2
            max_variance = ConvergenceBound(self.fleet, middle).compute_max_variance(solution.rounds)
            if max_variance * LIMIT_FACTOR**2 >= variance:
                high = middle
            else:
                low = middle
        return high
