"""The sequential planners, checked against the reference model, brute force and each other."""

import itertools
import re
from contextlib import suppress
from unittest import mock

import numpy as np
import pytest

from fedsense.reproduction.planning.synthetic_missions import generate_random_mission
from tests.support.missions import (
    make_heterogeneous_mission,
    make_nonsmooth_mission,
    make_reference_mission,
    make_uav_values,
    plan_sequential,
    replace_energy_budgets,
    replace_settings,
)
from tests.support.reference_model import search_brute_force, verify_plan
from uav.ao import AoPlanner
from uav.baselines import FLIGHT_SETTINGS, FixedFlightPlanner, FixedWorkloadPlanner, RandomBandwidthPlanner
from uav.exact import compute_times_by_rounds
from uav.plan import InfeasibleError
from uav.solver.knapsack import solve_knapsack
from uav.solver.round_search import RoundSearch

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LARGE_BUDGET = "airframe.energy_budget_j=1e12"


def make_mission_with_coefficients(*overrides, **coefficients):
    """Return the reference mission with other `coefficients` of the confidence polynomial."""
    coefficient_overrides = [f"detection.coefficients.{term}={value}" for term, value in coefficients.items()]
    return make_reference_mission(*overrides, *coefficient_overrides)


def make_mission_with_areas(areas, *overrides):
    """Return the reference mission with one UAV for each of `areas`: (x_m, y_m, length_m, width_m)."""
    return make_reference_mission(*overrides, uavs=[make_uav_values(*area) for area in areas])


EDGE_CASES = {
    "one UAV": make_mission_with_areas([(70, 70, 200, 200)]),
    "starts at the server": make_mission_with_areas([(0, 0, 200, 200), (-0.01, 0, 150, 100)]),
    "narrower than an image": make_mission_with_areas([(70, 70, 300, 5), (-70, 70, 200, 200)]),
    "confidence peaks with altitude": make_mission_with_coefficients(constant=0.87, gsd=0.1, gsd_squared=-0.04),
    "confidence peaks with speed": make_mission_with_coefficients(constant=0.86, speed=0.02, speed_squared=-0.003),
    "confidence ignores speed": make_mission_with_coefficients(speed=0, speed_squared=0, speed_gsd=0),
    "certain sensing": make_mission_with_coefficients("detection.min_probability=1", constant=1.1),
    "one altitude": make_reference_mission("flight.min_altitude_m=30", "flight.max_altitude_m=30"),
    "one speed": make_reference_mission(LARGE_BUDGET, "flight.min_speed_mps=4", "flight.max_speed_mps=4"),
    "slow camera": make_reference_mission(LARGE_BUDGET, "camera.interval_s=6"),
    "slow computer": make_reference_mission(LARGE_BUDGET, "compute.cycles_per_sample=5e9"),
    "zero compute time": make_reference_mission("compute.cycles_per_sample=0"),
    "tiny model": make_reference_mission("radio.model_mib=1"),
    "already converged": make_reference_mission("convergence.target_gap=7"),
    "5 km": make_mission_with_areas([(70, 70, 5000, 5000), (-70, 70, 3000, 100)], LARGE_BUDGET),
}


def plan_and_verify(mission, planner=None):
    """Return the total time of the sequential plan, after asserting that the reference model accepts it and agrees."""
    evaluation = plan_sequential(mission, planner).evaluation
    assert not evaluation.broken
    assert evaluation.total_time_s == pytest.approx(verify_plan(mission, evaluation.plan), rel=1e-8)
    return evaluation.total_time_s


def find_required_energy_j(mission):
    """Return the energy budget that the error message for an infeasible `mission` names."""
    with pytest.raises(InfeasibleError, match=r"energy budget \(11\)") as error:
        plan_sequential(mission)
    amount, unit = re.search(r"needs ([\d.]+) (\w+)", str(error.value)).groups()
    return float(amount) * {"MJ": 1e6, "kJ": 1e3}[unit]


def tighten_energy_budget(mission):
    """Return `mission` with a budget for UAV 0 between the feasible minimum and the energy of the fastest plan."""
    other_budgets_j = [1e9] * (len(mission.uavs) - 1)
    unconstrained_j = plan_sequential(mission).evaluation.energy_j[0]
    required_j = find_required_energy_j(replace_energy_budgets(mission, [1, *other_budgets_j]))
    budget_j = max(required_j, 0.4 * required_j + 0.6 * unconstrained_j)
    return replace_energy_budgets(mission, [budget_j, *other_budgets_j])


def make_stricter_missions(mission):
    """Return `mission` with ascending values of `min_probability`. Their plans are all feasible for `mission`."""
    probabilities = np.linspace(mission.detection.min_probability, 0.94, 12)
    return [replace_settings(mission, "detection", min_probability=probability) for probability in probabilities]


def test_reference_mission_has_the_known_total_times():
    mission = make_reference_mission()
    assert 15_800 < plan_and_verify(mission) <= 15_860
    assert plan_and_verify(mission, AoPlanner()) == pytest.approx(40 * 432, rel=0.005)
    assert plan_and_verify(mission, AoPlanner(repair_altitude=True)) <= 15_860


@pytest.mark.slow
@pytest.mark.parametrize(
    "mission",
    [
        *(pytest.param(mission, id=name) for name, mission in EDGE_CASES.items()),
        *(pytest.param(make_heterogeneous_mission(seed, 1 + seed % 5), id=f"seed {seed}") for seed in range(0, 24, 2)),
        *(pytest.param(generate_random_mission(count, 0), id=f"{count} UAVs") for count in (2, 4, 8, 20)),
    ],
)
def test_plans_meet_every_constraint_and_exact_is_never_worse_than_ao(mission):
    exact_s = plan_and_verify(mission)
    repaired_ao_s = plan_and_verify(mission, AoPlanner(repair_altitude=True))
    assert exact_s <= repaired_ao_s * (1 + 1e-6)
    assert repaired_ao_s <= plan_and_verify(mission, AoPlanner())


@pytest.mark.slow
def test_binding_energy_budget_is_traded_against_time():
    time_ratios = []
    for seed in range(12):
        unconstrained = make_heterogeneous_mission(seed, 2 + seed % 3)
        constrained = tighten_energy_budget(unconstrained)
        constrained_s = plan_and_verify(constrained)
        time_ratios.append(constrained_s / plan_and_verify(unconstrained))
        with suppress(InfeasibleError):  # Algorithm 1 only checks the energy afterwards
            assert constrained_s <= plan_and_verify(constrained, AoPlanner(repair_altitude=True)) * (1 + 1e-6)
    assert min(time_ratios) > 1 - 1e-3
    assert sum(ratio > 1.001 for ratio in time_ratios) >= 6


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 112))
def test_exact_is_within_half_a_percent_of_brute_force(seed):
    uav_count = 2 if seed % 3 else 1
    mission = make_heterogeneous_mission(seed, uav_count, max_side_m=130)
    if seed % 2:
        mission = tighten_energy_budget(mission)
    probabilities = np.linspace(mission.detection.min_probability, 0.93, 30)
    brute_force_s = search_brute_force(mission, probabilities, range(22, 56), split_count=41, altitude_count=120)
    assert 0.85 * brute_force_s < plan_and_verify(mission) < 1.005 * brute_force_s  # the grids can miss the optimum


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_stricter_probability_never_gives_a_faster_plan(seed):
    times_s = []
    for mission in make_stricter_missions(make_nonsmooth_mission(seed)):
        with suppress(InfeasibleError):
            times_s.append(plan_and_verify(mission))
    assert len(times_s) > 3
    assert times_s[0] < 1.002 * min(times_s)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 3, 4, 5])
def test_error_names_the_nearest_feasible_target_gap(seed):
    mission = replace_energy_budgets(make_nonsmooth_mission(seed), 1e15)
    with pytest.raises(InfeasibleError, match="target_gap") as error:
        plan_sequential(replace_settings(mission, "convergence", target_gap=0.001))
    suggested_gap = float(re.search(r"at least ([\d.]+),", str(error.value))[1])

    plan_and_verify(replace_settings(mission, "convergence", target_gap=suggested_gap))
    below_suggestion = replace_settings(mission, "convergence", target_gap=0.98 * suggested_gap)
    for stricter_mission in make_stricter_missions(below_suggestion):
        with pytest.raises(InfeasibleError):
            plan_sequential(stricter_mission)


def test_barely_feasible_target_needs_few_bound_evaluations():
    mission = make_reference_mission(LARGE_BUDGET, "convergence.target_gap=0.0545")
    with mock.patch.object(RoundSearch, "can_improve_on", autospec=True, side_effect=RoundSearch.can_improve_on) as spy:
        assert plan_and_verify(mission) < 1_424_455  # the result of examining the maximum of 750 intervals
    assert 0 < spy.call_count < 400


def meets_knapsack_limits(choice, costs, weights, max_cost, max_weight):
    rows = np.arange(len(costs))
    return costs[rows, choice].sum() <= max_cost and weights[rows, choice].sum() <= max_weight


def test_knapsack_agrees_with_exhaustive_search():
    rng = np.random.default_rng(0)
    feasible_count = 0
    for _ in range(300):
        costs, weights = rng.random((2, 4, 5))
        costs[:, 1:][rng.random((4, 4)) < 0.2] = np.inf
        problem = (costs, weights, *rng.uniform(0.8, 2, 2))
        solution = solve_knapsack(*problem)
        if any(meets_knapsack_limits(choice, *problem) for choice in itertools.product(range(5), repeat=4)):
            feasible_count += 1
            assert solution is not None
            assert meets_knapsack_limits(solution, *problem)
        else:
            assert solution is None
    assert 60 < feasible_count < 240


def test_exact_plans_a_hundred_uavs():
    assert plan_and_verify(generate_random_mission(100, 0)) < 40_000


@pytest.mark.slow
def test_stopping_early_gives_the_plan_of_the_full_search():
    early_plan = plan_sequential(make_reference_mission(), AoPlanner(stop_early=True)).evaluation.plan
    full_plan = plan_sequential(make_reference_mission(), AoPlanner(stop_early=False)).evaluation.plan
    assert early_plan.rounds == full_plan.rounds
    assert early_plan.uavs == full_plan.uavs
    assert len(full_plan.trace) > 3 * len(early_plan.trace)
    for candidate in full_plan.trace:
        assert candidate.iterations_s == sorted(candidate.iterations_s, reverse=True)
        assert candidate.total_time_s == candidate.rounds * candidate.iterations_s[-1]


def test_time_by_rounds_has_its_minimum_at_the_plan():
    mission = EDGE_CASES["slow computer"]
    evaluation = plan_sequential(mission).evaluation
    candidates = compute_times_by_rounds(mission, evaluation)
    best = min(candidates, key=lambda candidate: candidate.total_time_s)
    assert candidates[0].rounds < best.rounds == evaluation.plan.rounds < candidates[-1].rounds
    assert best.total_time_s == pytest.approx(evaluation.total_time_s)


@pytest.mark.parametrize(
    ("planner", "violated_equations"),
    [
        *((FixedFlightPlanner(setting=name), {15}) for name in ("fast_high", "fast_low", "medium")),
        (FixedFlightPlanner(setting="slow_high"), {11, 15}),
        (FixedFlightPlanner(setting="slow_low"), {11}),
        (FixedWorkloadPlanner(samples=100), set()),
        (FixedWorkloadPlanner(samples=200), {6}),
        (FixedWorkloadPlanner(samples=2), {6, 17}),
        (RandomBandwidthPlanner(seed=0), set()),
    ],
    ids=repr,
)
def test_baselines_keep_their_fixed_values_and_report_violations(planner, violated_equations):
    evaluation = plan_sequential(make_reference_mission("convergence.measured=true"), planner).evaluation
    assert {constraint.equation for constraint in evaluation.broken} == violated_equations
    if not violated_equations:
        mission = make_reference_mission()
        assert verify_plan(mission, evaluation.plan) > 1.001 * plan_and_verify(mission)
    for uav_plan in evaluation.plan.uavs:
        if isinstance(planner, FixedWorkloadPlanner):
            assert uav_plan.samples == planner.samples
        if isinstance(planner, FixedFlightPlanner):
            assert (uav_plan.scan_speed_mps, uav_plan.altitude_m) == FLIGHT_SETTINGS[planner.setting]


def test_fixed_flight_is_evaluated_even_if_no_plan_meets_the_energy_budget():
    mission = make_reference_mission("airframe.energy_budget_j=1e6")
    evaluation = plan_sequential(mission, FixedFlightPlanner()).evaluation
    assert 11 in {constraint.equation for constraint in evaluation.broken}


def test_error_names_the_nearest_feasible_energy_budget():
    required_j = find_required_energy_j(make_reference_mission("airframe.energy_budget_j=1e6"))
    plan_and_verify(make_reference_mission(f"airframe.energy_budget_j={required_j}"))
    assert find_required_energy_j(make_reference_mission(f"airframe.energy_budget_j={0.99 * required_j}")) == required_j


@pytest.mark.slow
@pytest.mark.parametrize("planner", [None, AoPlanner(), FixedWorkloadPlanner()], ids=repr)
@pytest.mark.parametrize(
    ("key", "value", "pattern"),
    [
        ("detection.min_probability", 0.97, r"\(15\).*min_probability must be at most ([\d.]+), but is 0.97"),
        ("convergence.target_gap", 0.01, r"\(17\).*target_gap must be at least ([\d.]+), but is 0.01"),
        ("compute.min_samples", 50_000, r"\(6\).*at most (\d+) valid images.*min_samples"),
    ],
)
def test_error_names_a_feasible_value(planner, key, value, pattern):
    with pytest.raises(InfeasibleError, match=pattern) as error:
        plan_sequential(make_reference_mission(LARGE_BUDGET, f"{key}={value}"), planner)
    suggested_value = re.search(pattern, str(error.value))[1]
    plan_and_verify(make_reference_mission(LARGE_BUDGET, f"{key}={suggested_value}"))


def test_error_reports_a_fleet_that_is_too_large_for_the_bound():
    areas = [(uav.x_m, uav.y_m, 200, 200) for uav in generate_random_mission(100, 0).uavs]
    with pytest.raises(InfeasibleError, match=r"p\^-\(K-2\) is too large for 100 UAVs"):
        plan_sequential(make_mission_with_areas(areas))
