"""The planner for the continuous schedule. It is a heuristic: unlike the sequential one, it proves no optimality."""

import math
from contextlib import suppress
from operator import attrgetter

import numpy as np

from uav.flying.scan_flight import validate_tracks_fit_sorties
from uav.flying.sorties import BatteryError
from uav.flying.trajectory import TrajectoryBuilder, create_trajectory_builders
from uav.flying.transit import assign_transit_parameters
from uav.geometry.paths import Array
from uav.mission import Mission
from uav.physics.parameters import UavParameters
from uav.plan import InfeasibleError, Plan
from uav.problem import infeasibility
from uav.problem.convergence import ConvergenceBound
from uav.schedules.continuous.estimates import ContinuousEstimator, InitialEstimate
from uav.schedules.continuous.evolutionary_search import GENERATION_COUNT, EvolutionarySearch, SearchResult
from uav.schedules.continuous.flights import compute_launch_intervals_s
from uav.solver.probability_search import ProbabilitySearch
from uav.solver.round_search import RoundSearch

_COARSE_GRID_SIZE = 13  # sensing probabilities
_TARGET_FLIGHT_COUNT = 120  # in one search, over all probabilities and UAVs; a large fleet exceeds it
_MAX_FLIGHTS_PER_UAV = 5
_MAX_PROBABILITY_COUNT = 9  # in one search
# Flights with climbs cost more to simulate, and their plan is optimised again at the end.
_MAX_PROBABILITY_COUNT_WITH_CLIMBS = 5
_COARSE_GENERATION_COUNT_WITH_CLIMBS = 3
_MAX_RATIO_TO_BEST_ESTIMATE = 1.12  # without batteries, a slower estimate is not simulated

# Upper bounds on the ratio to a plan's true time of its transfers alone, and of its whole estimate. On random missions
# these were at most 0.96 and 1.14. With sorties only the whole estimate is used; on real fields it was at most 1.04.
_MAX_TRANSFERS_RATIO = 1.05
_MAX_ESTIMATE_RATIO = 1.25

_NO_PLAN_MESSAGE = "no continuous plan was found that meets convergence (17), though a sequential one does"

_get_required_capacity_wh = attrgetter("required")


def find_fastest_continuous_plan(mission: Mission, incumbent_time_s: float = math.inf) -> Plan | None:
    """Search on a coarse grid of sensing probabilities, and then on a fine grid around the best one.

    Args:
        incumbent_time_s: The duration of the best plan that is already known. If the estimates show that no
            continuous plan can be faster, the search is skipped and the result is None.

    Raises:
        InfeasibleError: If no plan that meets the constraints is found.
    """
    fleet = UavParameters.from_mission(mission)
    range_violation = infeasibility.describe_range_violation(mission)
    if range_violation:
        raise InfeasibleError(range_violation)
    probability_range = infeasibility.find_common_probability_range(fleet)
    estimator = ContinuousEstimator(fleet)
    min_rounds = ConvergenceBound.select_lowest(fleet, probability_range, 0).compute_round_range(0).start
    min_transfers_s = (min_rounds - 1) * estimator.estimate_min_round_s()
    if min_transfers_s > _MAX_TRANSFERS_RATIO * incumbent_time_s and not mission.has_batteries:
        return None

    flight_count, probability_count = _choose_search_size(fleet)
    estimates = _estimate_plans(estimator, np.linspace(*probability_range, _COARSE_GRID_SIZE), flight_count)
    if not estimates:
        # (6) and (17) may hold only between two grid points. The sequential search finds that range, or raises.
        estimates = _estimate_plans(estimator, np.array([_find_sequential_probability(fleet)]), flight_count)
    if not estimates:
        raise InfeasibleError(_NO_PLAN_MESSAGE)
    if estimates[0].time_s > _MAX_ESTIMATE_RATIO * incumbent_time_s:
        return None

    generation_count = _COARSE_GENERATION_COUNT_WITH_CLIMBS if mission.has_climbs else GENERATION_COUNT
    selected_estimates = _select_estimates(mission, estimates, probability_count)
    best = EvolutionarySearch(fleet, selected_estimates).find_best_candidate(generation_count)
    if best is None:
        raise InfeasibleError(_NO_PLAN_MESSAGE)

    fine_grid = _build_fine_grid(best.plan.sensing_probability, probability_range, probability_count)
    with suppress(BatteryError):
        fine_estimates = _filter_by_battery(_estimate_plans(estimator, fine_grid, flight_count))
        if fine_estimates:
            best = _select_better(best, EvolutionarySearch(fleet, fine_estimates).find_best_candidate())
    if mission.has_climbs:
        best = optimise_for_fixed_flights(fleet, best.plan) or best
    if best.required_budget_j:
        raise infeasibility.build_budget_error(fleet, best.required_budget_j)
    return best.plan


def estimate_continuous_time_s(mission: Mission) -> float:
    """Return a quick estimate of the fastest continuous plan's time, or infinity if it finds no plan."""
    fleet = UavParameters.from_mission(mission)
    try:
        probability_range = infeasibility.find_common_probability_range(fleet)
        probabilities = np.linspace(*probability_range, _MAX_PROBABILITY_COUNT_WITH_CLIMBS)
        estimates = _estimate_plans(ContinuousEstimator(fleet), probabilities, flight_count=1)
    except InfeasibleError:
        return math.inf
    return estimates[0].time_s if estimates else math.inf


def optimise_for_fixed_flights(fleet: UavParameters, plan: Plan, *, fixed_samples: bool = False) -> SearchResult | None:
    """Optimise the rounds, samples, bandwidths and launch period for the altitudes and speeds of `plan`.

    Return None if no candidate meets (17).

    Args:
        fixed_samples: Whether to keep the samples of `plan` too.
    """
    builders = create_trajectory_builders(fleet, assign_transit_parameters(fleet, plan))
    samples = plan.get_column("samples")
    estimate = InitialEstimate(
        probability=plan.sensing_probability,
        trajectory_builders=[[builder] for builder in builders],
        rounds=plan.rounds,
        samples=samples,
        bandwidth_hz=plan.get_column("bandwidth_hz"),
        time_s=plan.rounds * float((samples * fleet.interval_s).max()),
    )
    best = EvolutionarySearch(fleet, [estimate], fixed_samples=fixed_samples).find_best_candidate()
    if best is None or len(fleet) == 1:
        return best

    # Every swap delays the whole fleet, so a common launch period, which makes the swaps coincide, may be faster.
    intervals_by_uav_s = [compute_launch_intervals_s(builder, best.time_s) for builder in builders]
    periods_s = [np.median(intervals_s) for intervals_s in intervals_by_uav_s if len(intervals_s)]
    if periods_s:
        with suppress(InfeasibleError):
            search = EvolutionarySearch(fleet, [estimate], float(min(periods_s)), fixed_samples=fixed_samples)
            best = _select_better(best, search.find_best_candidate())
    return best


def _choose_search_size(fleet: UavParameters) -> tuple[int, int]:
    """Return the number of flights for each UAV, and the number of probabilities, that one search simulates."""
    flight_count = int(np.clip(_TARGET_FLIGHT_COUNT / (3 * len(fleet)), 1, _MAX_FLIGHTS_PER_UAV))
    max_probability_count = _MAX_PROBABILITY_COUNT_WITH_CLIMBS if fleet.mission.has_climbs else _MAX_PROBABILITY_COUNT
    probability_count = int(np.clip(_TARGET_FLIGHT_COUNT / (flight_count * len(fleet)), 2, max_probability_count))
    return flight_count, probability_count


def _build_fine_grid(centre: float, probability_range: tuple[float, float], count: int) -> Array:
    """Return `count` probabilities within about one step of the coarse grid from `centre`."""
    min_probability, max_probability = probability_range
    half_width = (max_probability - min_probability) / _COARSE_GRID_SIZE
    probabilities = centre + half_width * np.linspace(-1, 1, count + 2)[1:-1]
    return np.asarray(np.clip(probabilities, min_probability, max_probability))


def _estimate_plans(estimator: ContinuousEstimator, probabilities: Array, flight_count: int) -> list[InitialEstimate]:
    """Return an estimate for each distinct feasible probability, the fastest first."""
    estimates = [
        estimator.estimate_plan(probability, flight_count) for probability in np.unique(probabilities).tolist()
    ]
    return sorted(filter(None, estimates), key=lambda estimate: estimate.time_s)


def _find_sequential_probability(fleet: UavParameters) -> float:
    search = ProbabilitySearch(fleet)
    return search.run(RoundSearch(fleet, search.lookup)).build_plan().sensing_probability


def _select_better(first: SearchResult, second: SearchResult | None) -> SearchResult:
    return second if second and second.sort_key < first.sort_key else first


def _select_estimates(mission: Mission, estimates: list[InitialEstimate], count: int) -> list[InitialEstimate]:
    """Return up to `count` of the sorted `estimates` to simulate."""
    if not mission.has_batteries:
        max_time_s = _MAX_RATIO_TO_BEST_ESTIMATE * estimates[0].time_s
        return [estimate for estimate in estimates[:count] if estimate.time_s < max_time_s]
    try:
        return _filter_by_battery(_subsample_geometrically(estimates, count))
    except BatteryError:
        return _subsample_geometrically(_filter_by_battery(estimates), count)


def _subsample_geometrically(estimates: list[InitialEstimate], count: int) -> list[InitialEstimate]:
    """Return up to `count` of `estimates` at geometrically spaced ranks, from the first to the last."""
    ranks = np.unique(np.geomspace(1, len(estimates), count).round().astype(int))
    return [estimates[rank - 1] for rank in ranks]


def _filter_by_battery(estimates: list[InitialEstimate]) -> list[InitialEstimate]:
    """Remove the flights whose battery is too small for one track, and the estimates in which a UAV has no other.

    Raises:
        BatteryError: If that removes every estimate. It names the smallest capacity that keeps one.
    """
    feasible_estimates = []
    errors = []
    for estimate in estimates:
        builders_by_uav = []
        uav_errors = []
        for builders in estimate.trajectory_builders:
            try:
                builders_by_uav.append(_filter_flights_by_battery(builders))
            except BatteryError as error:
                uav_errors.append(error)
        if uav_errors:
            errors.append(max(uav_errors, key=_get_required_capacity_wh))
        else:
            feasible_estimates.append(estimate._replace(trajectory_builders=builders_by_uav))
    if errors and not feasible_estimates:
        raise min(errors, key=_get_required_capacity_wh)
    return feasible_estimates


def _filter_flights_by_battery(builders: list[TrajectoryBuilder]) -> list[TrajectoryBuilder]:
    """Return those flights of one UAV whose tracks fit its battery, or raise the error with the smallest capacity."""
    feasible_builders = []
    errors = []
    for builder in builders:
        try:
            if builder.battery.capacity_wh:
                validate_tracks_fit_sorties(builder)
        except BatteryError as error:
            errors.append(error)
        else:
            feasible_builders.append(builder)
    if not feasible_builders:
        raise min(errors, key=_get_required_capacity_wh)
    return feasible_builders
