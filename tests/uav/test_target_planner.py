"""Plans for `convergence.target_map50`, on a synthetic learning curve."""

import re

import pytest

from tests.support.learning_curves import CURVE
from tests.support.missions import make_reference_mission, replace_settings
from uav.ao import AoPlanner
from uav.baselines import FixedFlightPlanner, FixedWorkloadPlanner, RandomBandwidthPlanner
from uav.exact import ExactPlanner
from uav.plan import InfeasibleError
from uav.planning import plan_mission
from uav.problem.infeasibility import BudgetError
from uav.problem.learning_curve import TrainingAmounts, predict_map50

SCHEDULES = "accumulate", "sequential", "continuous"
NARROW_RANGES = {"rounds_range": (6, 6), "distinct_images_range": (200, 200)}  # few points, for speed
ON_GROUND = "ground.server_latitude_deg=50", "ground.server_longitude_deg=8", "battery.capacity_wh=40"


def plan_target(target_map50, schedule, *overrides, planner=None, **curve_values):
    curve = CURVE.model_copy(update=curve_values)
    mission = make_reference_mission(*overrides)
    mission = replace_settings(mission, "convergence", target_map50=target_map50, learning_curve=curve)
    return plan_mission(mission, planner, schedule, 8)


def check_target(result, max_excess=0.005):
    """Assert that the plan is feasible, within the curve's ranges, and predicted to just reach the target."""
    convergence = result.mission.convergence
    curve = convergence.learning_curve
    amounts = TrainingAmounts.from_plan(result.evaluation.plan)
    assert result.evaluation.broken == []
    assert curve.trained_images_range[0] <= amounts.trained_images <= curve.trained_images_range[1]
    assert curve.distinct_images_range[0] <= amounts.distinct_images
    assert curve.rounds_range[0] <= amounts.rounds <= curve.rounds_range[1]
    assert 0 <= predict_map50(curve, amounts) - convergence.target_map50 <= max_excess


@pytest.mark.slow
@pytest.mark.parametrize(
    ("planner", "schedule"),
    [
        *((ExactPlanner(), schedule) for schedule in SCHEDULES),
        *((AoPlanner(), schedule) for schedule in SCHEDULES[:2]),
        *((FixedFlightPlanner(setting="slow_low"), schedule) for schedule in SCHEDULES),
        *((RandomBandwidthPlanner(), schedule) for schedule in SCHEDULES[:2]),
    ],
)
def test_every_planner_reaches_the_target(planner, schedule):
    result = plan_target(0.45, schedule, planner=planner, **NARROW_RANGES)
    check_target(result)
    assert result.evaluation.plan.schedule == schedule


@pytest.mark.slow
def test_the_search_beats_the_corners_of_the_ranges():
    result = plan_target(0.5, "accumulate")
    check_target(result)
    for rounds, stored_images in ((4, 200), (12, 50), (12, 200)):
        overrides = f"accumulation.rounds={rounds}", f"accumulation.stored_images={stored_images}"
        corner = plan_target(0.5, "accumulate", *overrides)
        check_target(corner)
        assert corner.evaluation.plan.rounds == rounds
        assert corner.evaluation.plan.stored_images[-1] == [stored_images] * 2
        assert result.evaluation.worst_time_s < corner.evaluation.worst_time_s


@pytest.mark.parametrize("schedule", SCHEDULES[:2])
def test_a_fixed_workload_takes_the_fewest_rounds_that_reach_the_target(schedule):
    planner = FixedWorkloadPlanner(samples=150)
    result = plan_target(0.45, schedule, planner=planner, rounds_range=(4, 40), distinct_images_range=(200, 200))
    check_target(result, max_excess=0.03)
    plan = result.evaluation.plan
    assert plan.get_column("samples").tolist() == [150, 150]
    assert "predicted mAP50" in str(result.replace_rounds(plan.rounds - 1).evaluation.broken[0])


def test_new_images_in_every_round_need_no_more_than_the_target_requires():
    ranges = {"distinct_images_range": CURVE.trained_images_range, "rounds_range": (6, 6)}
    check_target(plan_target(0.3, "sequential", images_per_distinct_image=4, **ranges))


@pytest.mark.parametrize("schedule", SCHEDULES[:2])
def test_ranges_of_one_value_are_met_up_to_rounding(schedule):
    ranges = {"trained_images_range": (4001, 4001), "distinct_images_range": (301, 301), "rounds_range": (7, 7)}
    evaluation = plan_target(0.3, schedule, **ranges).evaluation
    assert evaluation.broken == []
    assert evaluation.plan.rounds == 7
    assert 4001 <= TrainingAmounts.from_plan(evaluation.plan).trained_images <= 4001 + 2 * 7


@pytest.mark.slow
@pytest.mark.parametrize("schedule", SCHEDULES[:2])
def test_a_plan_with_batteries_on_real_ground_reaches_the_target(schedule):
    result = plan_target(0.45, schedule, *ON_GROUND, rounds_range=(6, 6), distinct_images_range=(400, 400))
    check_target(result)
    assert result.replay.violations == []


@pytest.mark.slow
def test_the_energy_budget_applies_to_all_rounds():
    with pytest.raises(BudgetError) as error:
        plan_target(0.45, "sequential", "airframe.energy_budget_j=2e5", **NARROW_RANGES)
    budget_j = 1.01 * error.value.required
    check_target(plan_target(0.45, "sequential", f"airframe.energy_budget_j={budget_j}", **NARROW_RANGES))


def test_an_unreachable_target_names_the_highest_that_has_a_plan():
    with pytest.raises(InfeasibleError, match="target_map50 must be at most") as error:
        plan_target(0.69, "accumulate")
    max_target = float(re.search(r"at most ([\d.]+),", str(error.value))[1])
    assert max_target == pytest.approx(predict_map50(CURVE, TrainingAmounts(9600, 400, 12)), abs=0.002)
    check_target(plan_target(max_target, "accumulate"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("accumulation.rounds=13", "rounds is 13, but must be null or at most 12"),
        ("accumulation.trained_images=500", "trained_images is 500, but must be null or at least 960"),
        ("accumulation.stored_images=10", "stored_images is 10, but must be null or at least 50"),
        ("accumulation.trained_images=1000", "target_map50 must be at most 0.1"),
        ("compute.min_samples=1500", "with this compute.min_samples"),
        ("uavs=[{x_m: 70, y_m: 70, length_m: 200, width_m: 200}]", "fitted for 2 UAVs, but the mission has 1"),
    ],
)
def test_a_mission_outside_the_ranges_is_rejected(override, message):
    with pytest.raises(InfeasibleError, match=message):
        plan_target(0.4, "accumulate", override)
