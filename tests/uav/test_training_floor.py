"""Unless the convergence constants are measured, no plan trains on fewer images than the exact sequential plan."""

import json

import pytest

import fedsense
from tests.support.missions import make_heterogeneous_mission, make_reference_mission
from tests.support.run_files import TINY_MISSION
from uav.ao import AoPlanner
from uav.baselines import FixedFlightPlanner, FixedWorkloadPlanner, RandomBandwidthPlanner
from uav.exact import ExactPlanner
from uav.plan import InfeasibleError
from uav.planning import plan_mission

SEQUENTIAL_IMAGE_COUNT = 40 * (119 + 119)  # of the reference mission


def count_images(plan):
    return plan.rounds * int(plan.get_column("samples").sum())


def build_plan(mission, planner=None, schedule=None):
    return plan_mission(mission, planner, schedule, wire_bits=8).evaluation.plan


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "expected_rounds", "expected_samples"),
    [
        ("name=assumed", 40, [119, 119]),
        ("drone=large", 40, [119, 119]),
        ("+mission.convergence.measured=true", 41, [58, 59]),
    ],
)
def test_the_plan_command_halves_the_training_only_with_measured_constants(override, expected_rounds, expected_samples):
    plan = json.loads((fedsense.plan("wire_bits=8", override) / "plan.json").read_text())
    assert (plan["schedule"], plan["broken"]) == ("continuous", [])
    assert plan["rounds"] == expected_rounds
    assert [uav["samples"] for uav in plan["uavs"]] == expected_samples


@pytest.mark.slow
@pytest.mark.parametrize("schedule", [None, "continuous"])
def test_the_floor_holds_where_the_sequential_plan_exceeds_the_energy_budget(schedule):
    mission = make_reference_mission("airframe.energy_budget_j=1e6")
    with pytest.raises(InfeasibleError, match="energy budget"):
        build_plan(mission, schedule="sequential")
    assert count_images(build_plan(mission, schedule=schedule)) == SEQUENTIAL_IMAGE_COUNT


@pytest.mark.slow
@pytest.mark.parametrize(
    ("planner", "schedule"),
    [
        (ExactPlanner(), "continuous"),
        (AoPlanner(), "sequential"),
        (FixedFlightPlanner(), "sequential"),
        (FixedFlightPlanner(), "continuous"),
        (FixedWorkloadPlanner(samples=25), "sequential"),
        (FixedWorkloadPlanner(samples=25), "continuous"),
        (RandomBandwidthPlanner(), "continuous"),
    ],
    ids=repr,
)
def test_every_planner_trains_on_the_images_of_the_sequential_plan(planner, schedule):
    mission = make_heterogeneous_mission(1, 2)
    sequential = build_plan(mission, schedule="sequential")
    required_count = count_images(sequential)
    unconstrained = plan_mission(mission, planner, schedule, 8, apply_training_floor=False).evaluation.plan
    assert count_images(unconstrained) < 0.9 * required_count

    mission_at_8_bits = plan_mission(mission, None, "sequential", 8).mission
    plan = planner.plan(mission_at_8_bits.model_copy(update={"schedule": schedule}))
    assert count_images(plan) >= required_count
    mean_count = count_images(plan) * plan.sensing_probability
    required_mean_count = required_count * sequential.sensing_probability
    assert 0.999 < mean_count / required_mean_count < 1.1


def test_a_fixed_workload_gains_rounds_and_a_fixed_flight_gains_images_first():
    fixed_workload = build_plan(make_reference_mission(), FixedWorkloadPlanner(samples=100))
    assert (fixed_workload.rounds, fixed_workload.get_column("samples").tolist()) == (48, [100, 100])
    # The flight takes 81 valid images and succeeds with p = 0.7603, so it needs 9,520 × 0.84 / 0.7603 = 10,518.
    fixed_flight = build_plan(make_reference_mission(), FixedFlightPlanner(setting="medium"))
    assert (fixed_flight.rounds, fixed_flight.get_column("samples").tolist()) == (65, [81, 81])


def test_a_continuous_baseline_trains_on_the_images_of_its_own_sequential_plan():
    mission = make_heterogeneous_mission(12, 1)
    planner = FixedFlightPlanner(setting="slow_low")
    required_count = count_images(build_plan(mission, planner, "sequential"))
    assert required_count > count_images(build_plan(mission, schedule="sequential"))
    assert count_images(build_plan(mission, planner, "continuous")) >= required_count


def test_a_mission_cannot_set_its_floor_or_exceed_the_round_limit():
    with pytest.raises(ValueError, match="training_floor is derived from the sequential plan"):
        build_plan(make_reference_mission(training_floor={"image_count": 1}))
    with pytest.raises(InfeasibleError, match=r"rounds; the limit is 100,000"):
        build_plan(
            make_reference_mission("compute.min_samples=3000", "camera.interval_s=0.05"),
            FixedWorkloadPlanner(samples=1),
        )


def test_a_run_meets_the_floor_unless_it_fixes_both_the_workload_and_the_rounds(config):
    from server_app.tasks.detection import DetectionTask  # loads Ultralytics

    def plan_run(*overrides):
        task = DetectionTask(config(*TINY_MISSION, "planner.samples=100", *overrides))
        return task.strategy.planning_result.evaluation.plan

    assert plan_run().rounds == 48
    assert plan_run("rounds=2").rounds == 41


def test_a_checkpoint_from_before_the_floor_keeps_its_plan(config):
    from server_app.tasks.detection import DetectionTask  # loads Ultralytics

    result = plan_mission(make_reference_mission(), wire_bits=8, apply_training_floor=False)
    newer_keys = {"radio": {"wire_share"}, "convergence": {"measured"}, "training_floor": True}
    stored = {
        "mission": result.mission.model_dump(mode="json", exclude=newer_keys),
        "plan": result.evaluation.plan.model_dump(mode="json"),
    }
    run_config = config(*TINY_MISSION[:5], "schedule=continuous", "wire_bits=8")
    resumed = DetectionTask(run_config, stored).strategy
    assert resumed.planning_result.evaluation.plan == result.evaluation.plan
    assert (resumed.rounds, resumed.violations) == (41, [])
