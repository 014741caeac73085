"""The exact planner: the best plan for (P1) with whole tracks.

Given the sensing probability, a UAV chooses a track count and a workload, and (15) then determines its flight. In the
sequential schedule the UAVs are coupled only by the bandwidth and the convergence bound. `RoundSearch` solves that
problem, and `ProbabilitySearch` searches over the probability.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from uav.evaluation import evaluate_with_transits
from uav.geometry.paths import Array
from uav.mission import Battery, FrozenModel, Mission
from uav.physics.parameters import UavParameters
from uav.plan import Candidate, InfeasibleError, Plan, ShortfallError
from uav.problem.infeasibility import BudgetError, build_budget_error, find_probability_limits
from uav.problem.training_floor import lacks_training_floor, raise_training_floor
from uav.schedules.accumulate.planner import find_fastest_accumulate_plan
from uav.schedules.base import Evaluation
from uav.schedules.continuous.planner import find_fastest_continuous_plan
from uav.schedules.sequential import SequentialEvaluation
from uav.solver.flight_envelope import LIMIT_FACTOR
from uav.solver.probability_search import ProbabilitySearch
from uav.solver.round_search import RoundSearch
from uav.solver.scan_candidates import MIN_WORKLOAD_STEP

_MAX_BUDGET_ATTEMPTS = 4


class ExactPlanner(FrozenModel):
    """Plans the schedule that the mission names or, if it names none, the faster of sequential and continuous."""

    def plan(self, mission: Mission) -> Plan:
        if mission.schedule == "sequential":
            return plan_sequential(mission)
        if mission.schedule == "continuous":
            return _plan_continuous(ensure_training_floor(mission))
        if mission.schedule == "accumulate":
            return find_fastest_accumulate_plan(ensure_image_total(mission))
        try:
            sequential = evaluate_with_transits(mission, plan_sequential(mission))
        except ShortfallError as error:
            return _fall_back_to_continuous(mission, error)
        if lacks_training_floor(mission):
            mission = raise_training_floor(mission, sequential.plan)
        with suppress(InfeasibleError):
            continuous_plan = find_fastest_continuous_plan(mission, sequential.worst_time_s)
            if continuous_plan is not None:
                continuous = evaluate_with_transits(mission, continuous_plan)
                if continuous.worst_time_s < sequential.worst_time_s and not continuous.broken:
                    return continuous_plan
        return sequential.plan


def plan_sequential(mission: Mission) -> Plan:
    """Return the fastest sequential plan, or raise InfeasibleError.

    The search does not model climbs and battery swaps. If an energy budget binds, their energy is reserved from it,
    and the search is repeated until the plan fits.
    """
    fleet = UavParameters.from_mission(mission)
    probability_search = ProbabilitySearch(fleet)
    unconstrained = probability_search.run(RoundSearch(fleet, probability_search.lookup))
    evaluation = evaluate_with_transits(mission, unconstrained.build_plan())
    unconstrained_j = float(evaluation.energy_j.max())
    reserved_j = np.zeros(len(fleet))
    for attempt in range(_MAX_BUDGET_ATTEMPTS):
        budget_factor = LIMIT_FACTOR if attempt == 0 else 1 + 1e-8
        if (evaluation.energy_j <= fleet.energy_budget_j * budget_factor).all():
            return evaluation.plan
        if mission.has_climbs:
            reserved_j = 1.05 * np.maximum(reserved_j, _compute_unmodelled_energy_j(evaluation))
        reduced_fleet = replace(fleet, energy_budget_j=np.maximum(fleet.energy_budget_j - reserved_j, 1e-6))
        try:
            plan = _plan_within_budgets(reduced_fleet, probability_search, unconstrained, unconstrained_j)
            evaluation = evaluate_with_transits(mission, plan)
        except BudgetError as error:
            raise build_budget_error(fleet, error.required + reserved_j.max()) from None
    raise build_budget_error(fleet, float(evaluation.energy_j.max()))


def ensure_training_floor(mission: Mission) -> Mission:
    """Return `mission` with the sequential plan's training as its `training_floor`, if it needs one and has none."""
    if not lacks_training_floor(mission):
        return mission
    try:
        return raise_training_floor(mission, plan_sequential(mission))
    except ValueError:
        return _ensure_unconstrained_floor(mission)


def ensure_image_total(mission: Mission) -> Mission:
    """Return `mission` with `accumulation.trained_images`, or else the sequential plan's as its `training_floor`.

    The bound (17) does not cover stored images, so this applies even if its constants are measured.
    """
    if mission.accumulation.trained_images or mission.training_floor:
        return mission
    convergence = mission.convergence.model_copy(update={"measured": False})
    mission = ensure_training_floor(mission.model_copy(update={"convergence": convergence}))
    if mission.training_floor:
        return mission
    find_probability_limits(UavParameters.from_mission(mission))  # raises if no schedule has a flight
    try:
        return raise_training_floor(mission, plan_sequential(mission))
    except InfeasibleError as error:
        raise InfeasibleError(
            "accumulation.trained_images must be set, since there is no sequential plan to take it from: " + str(error)
        ) from error


def compute_times_by_rounds(mission: Mission, evaluation: Evaluation) -> list[Candidate]:
    """Return the minimum total time for numbers of rounds near that of an evaluated sequential plan.

    The sensing probability is the plan's, raised if necessary to meet (15).
    """
    plan = evaluation.plan
    probability = max(plan.sensing_probability, mission.detection.min_probability)
    probability_search = ProbabilitySearch(evaluation.fleet)
    initial_search = RoundSearch(
        evaluation.fleet, probability_search.lookup, enforce_budgets=True, best_objective=1.5 * evaluation.total_time_s
    )
    scans = probability_search.find_candidates(initial_search, (probability, probability))
    options = probability_search.build_options(initial_search, scans, MIN_WORKLOAD_STEP)
    if options is None:
        return []
    round_factors = np.append(np.linspace(0.8, 1.4, 25), 1)
    candidates = []
    for rounds in np.unique(np.round(plan.rounds * round_factors)).astype(int).tolist():
        search = replace(initial_search)
        search.search_options(options, probability, range(rounds, rounds + 1))
        if search.best is not None:
            candidates.append(Candidate(rounds=rounds, total_time_s=search.best_objective))
    return candidates


def _compute_unmodelled_energy_j(evaluation: Evaluation) -> Array:
    """Return the energy, by UAV, that a sequential plan uses beyond the paper's level flight on one battery."""
    mission = evaluation.fleet.mission
    uavs = [uav.model_copy(update={"battery": Battery()}) for uav in mission.uavs]
    level_fleet = replace(evaluation.fleet, mission=mission.model_copy(update={"uavs": uavs, "ground": None}))
    level_plan = evaluation.plan.replace_columns(transit_altitude_m=evaluation.plan.get_column("altitude_m"))
    return np.asarray(evaluation.energy_j - SequentialEvaluation(level_fleet, level_plan).energy_j)


def _plan_within_budgets(
    fleet: UavParameters, probability_search: ProbabilitySearch, unconstrained: RoundSearch, unconstrained_j: float
) -> Plan:
    """Return the fastest plan within the energy budgets of `fleet`.

    A first search minimises the energy. It gives a feasible starting point, or else the budget for a BudgetError.

    Args:
        fleet: The UAVs' constants, with the budgets to meet.
        probability_search: The outer search, whose tables are reused.
        unconstrained: The finished search for the minimum time without energy budgets.
        unconstrained_j: The highest energy of any UAV in that search's plan.
    """
    assert unconstrained.best is not None
    lookup = probability_search.lookup
    energy_search = RoundSearch(fleet, lookup, minimise_energy=True)
    energy_search.update_best(
        probability_search.convert_solution(unconstrained, energy_search, 1.001 * unconstrained_j)
    )
    if not probability_search.run(energy_search).budgets_suffice:
        raise build_budget_error(fleet, energy_search.best_objective)

    usable_fraction = energy_search.usable_energy_fraction * (1 + 1e-6)  # so that rounding cannot exclude its solution
    time_search = RoundSearch(fleet, lookup, enforce_budgets=True, usable_energy_fraction=usable_fraction)
    time_search.update_best(probability_search.convert_solution(energy_search, time_search, math.inf))
    return probability_search.run(time_search, unconstrained.best.probability).build_plan()


def _ensure_unconstrained_floor(mission: Mission) -> Mission:
    """Take the floor from the sequential plan without energy budgets, batteries or climbs, if there is one."""
    if not lacks_training_floor(mission):
        return mission
    fleet = UavParameters.from_mission(mission)
    try:
        probability_search = ProbabilitySearch(fleet)
        plan = probability_search.run(RoundSearch(fleet, probability_search.lookup)).build_plan()
    except InfeasibleError:  # only a baseline, which may violate constraints, has a plan for this mission
        return mission
    return raise_training_floor(mission, plan)


def _plan_continuous(mission: Mission) -> Plan:
    plan = find_fastest_continuous_plan(mission)
    assert plan is not None  # None only means that an incumbent time was not beaten
    return plan


def _fall_back_to_continuous(mission: Mission, sequential_error: ShortfallError) -> Plan:
    """Return the continuous plan. If there is none either, raise the one of the two errors that requires less."""
    try:
        return _plan_continuous(_ensure_unconstrained_floor(mission))
    except InfeasibleError as continuous_error:
        if isinstance(continuous_error, type(sequential_error)):
            requires_less = continuous_error.required < sequential_error.required
        else:  # the budget is checked last, so a BudgetError shows that the battery is sufficient
            requires_less = isinstance(continuous_error, BudgetError)
        raise (continuous_error if requires_less else sequential_error) from None
