"""The continuous schedule: its plans, the choice between the schedules, and its clock."""

import math
import re
from functools import cache
from itertools import pairwise, product

import numpy as np
import pytest

from tests.support import reference_model
from tests.support.continuous_reference import simulate_continuous_plan
from tests.support.missions import make_heterogeneous_mission, make_reference_mission, make_uav_values, replace_settings
from uav.ao import AoPlanner
from uav.baselines import FixedFlightPlanner, FixedWorkloadPlanner, RandomBandwidthPlanner
from uav.evaluation import evaluate
from uav.flying.replay import replay
from uav.plan import InfeasibleError
from uav.planning import plan_mission

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

NON_BINDING_BUDGET = "airframe.energy_budget_j=1e12"
MEASURED_CONSTANTS = "convergence.measured=true"


@cache
def plan_reference_mission(*overrides):
    return plan_mission(make_reference_mission(*overrides), schedule="continuous", wire_bits=8)


def run_clock(result, succeeded):
    """Return the sample window and the cost of each round, for `succeeded` as [round, UAV]."""
    clock = result.create_clock()
    transfer_fraction = np.full(2, result.mission.radio.wire_share)
    windows = []
    costs = []
    for round_succeeded in succeeded:
        windows.append(clock.get_sample_window(transfer_fraction))
        upload_fraction = np.where(round_succeeded, transfer_fraction, 0)
        costs.append(clock.advance_round(round_succeeded, transfer_fraction, upload_fraction))
    return windows, costs


def test_the_reference_mission_takes_two_fifths_of_the_papers_time():
    result = plan_reference_mission()
    evaluation = result.evaluation
    assert evaluation.mean_time_s < evaluation.worst_time_s == evaluation.total_time_s < 6_900
    assert evaluation.energy_j.max() < 0.95e6
    assert not evaluation.broken
    assert not {"broadcast_speed_mps", "upload_speed_mps"} & result.to_dict()["uavs"][0].keys()


@pytest.mark.slow
@pytest.mark.parametrize(
    "mission",
    [
        pytest.param(make_reference_mission("compute.min_samples=119"), id="waits for images"),
        pytest.param(make_reference_mission("compute.cycles_per_sample=5e8"), id="slow computer"),
        pytest.param(
            make_reference_mission(uavs=[make_uav_values(0, 0, 200, 200), make_uav_values(-0.01, 0, 150, 5)]),
            id="at the server",
        ),
        pytest.param(make_reference_mission("flight.min_speed_mps=4", "flight.max_speed_mps=4"), id="one speed"),
        pytest.param(make_reference_mission("convergence.target_gap=7"), id="one round"),
        *(pytest.param(make_heterogeneous_mission(seed, 1 + seed % 4), id=f"seed {seed}") for seed in (2, 3, 8)),
    ],
)
def test_plans_are_feasible_and_match_an_independent_simulation(mission):
    result = plan_mission(mission, schedule="continuous", wire_bits=8)
    evaluation = result.evaluation
    plan = evaluation.plan
    probability = plan.sensing_probability
    samples = [uav_plan.samples for uav_plan in plan.uavs]
    gap = reference_model.compute_optimality_gap(mission, samples, probability, plan.rounds)
    assert gap <= mission.convergence.target_gap
    assert sum(uav_plan.bandwidth_hz for uav_plan in plan.uavs) <= mission.radio.bandwidth_hz
    for uav, uav_plan in zip(mission.uavs, plan.uavs, strict=True):
        confidence = reference_model.compute_confidence(mission, uav, uav_plan.scan_speed_mps, uav_plan.altitude_m)
        assert confidence == pytest.approx(probability)
        track_count = reference_model.compute_round_geometry(mission, uav, uav_plan.altitude_m)[0]
        image_count = math.floor(track_count * uav.length_m / uav_plan.scan_speed_mps / uav.camera.interval_s)
        assert uav_plan.samples <= probability * image_count

    expected_time_s, expected_energy_j = simulate_continuous_plan(result.mission, plan)
    assert evaluation.worst_time_s == pytest.approx(expected_time_s, rel=0.003)
    assert evaluation.energy_j == pytest.approx(expected_energy_j, rel=0.003)
    assert evaluation.broken == []
    assert result.replay.violations == []
    assert result.replay.relative_error < 0.001


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "samples_and_rounds"),
    [((), [(119, 40), (100, 48), (60, 80)]), ((MEASURED_CONSTANTS,), [(119, 40), (59, 41), (40, 42)])],
    ids=["assumed constants", "measured constants"],
)
def test_no_plan_on_a_grid_of_flights_and_workloads_is_faster(overrides, samples_and_rounds):
    best = plan_reference_mission(*overrides).evaluation
    mission = best.fleet.mission
    descending_speeds_mps = np.linspace(8, 1, 7001)
    for altitude_m, (samples, rounds) in product((15.43, 23.14, 27.77), samples_and_rounds):
        confidences = reference_model.compute_confidence(mission, mission.uavs[0], descending_speeds_mps, altitude_m)
        speed_mps = descending_speeds_mps[(confidences > 0.84).argmax()]
        values = {"altitude_m": altitude_m, "scan_speed_mps": speed_mps, "samples": samples, "bandwidth_hz": 3e6}
        plan = best.plan.replace_columns(**{key: np.full(2, value) for key, value in values.items()})
        assert evaluate(mission, plan.model_copy(update={"rounds": rounds})).worst_time_s > 0.995 * best.worst_time_s


@pytest.mark.slow
@pytest.mark.parametrize(("wire_bits", "expected_schedule"), [(32, "sequential"), (16, "continuous")])
def test_the_default_schedule_is_the_faster_one(wire_bits, expected_schedule):
    mission = make_reference_mission(NON_BINDING_BUDGET)
    times_s = {
        schedule: plan_mission(mission, None, schedule, wire_bits).evaluation.worst_time_s
        for schedule in ("sequential", "continuous")
    }
    default_time_s = plan_mission(mission, None, None, wire_bits).evaluation.worst_time_s
    assert default_time_s == times_s[expected_schedule] == min(times_s.values())


def test_a_budget_error_names_the_continuous_schedules_lower_budget_and_that_budget_suffices():
    def plan_with_budget(budget_j):
        return plan_mission(make_reference_mission(f"airframe.energy_budget_j={budget_j}"), wire_bits=8).evaluation

    with pytest.raises(InfeasibleError, match="energy budget") as error_info:
        plan_with_budget(1e5)
    required_j = 1e6 * float(re.search(r"needs ([\d.]+) MJ", str(error_info.value))[1])
    assert required_j < 0.95e6
    assert plan_with_budget(required_j).energy_j.max() <= required_j


def test_a_plan_that_is_extrapolated_from_its_first_rounds_is_feasible():
    mission = make_reference_mission(NON_BINDING_BUDGET, "radio.model_mib=40")
    mission = replace_settings(mission, "convergence", strong_convexity=0.1, target_gap=1.5)
    result = plan_mission(mission, schedule="continuous", wire_bits=8)
    assert result.evaluation.plan.rounds > 250
    assert result.evaluation.broken == []
    assert result.replay.violations == []


def test_a_baseline_defaults_to_the_sequential_schedule():
    result = plan_mission(make_reference_mission(), FixedWorkloadPlanner(), wire_bits=8)
    assert result.evaluation.plan.schedule == "sequential"


def test_continuous_baselines_keep_their_fixed_values_and_are_slower():
    planners = FixedWorkloadPlanner(samples=150), FixedFlightPlanner(setting="slow_low"), RandomBandwidthPlanner()
    evaluations = [plan_mission(make_reference_mission(), planner, "continuous", 8).evaluation for planner in planners]
    fixed_workload, fixed_flight, _random_bandwidth = evaluations
    assert fixed_workload.plan.get_column("samples").tolist() == [150, 150]
    assert fixed_flight.plan.get_column("scan_speed_mps").tolist() == [1, 1]
    for evaluation in evaluations:
        assert evaluation.plan.schedule == "continuous"
        assert evaluation.broken == []
        assert evaluation.worst_time_s > plan_reference_mission().evaluation.worst_time_s


def test_the_ao_planner_rejects_the_continuous_schedule():
    with pytest.raises(ValueError, match="only the sequential"):
        plan_mission(make_reference_mission(), AoPlanner(), "continuous")


@pytest.mark.parametrize("overrides", [(), ("battery.capacity_wh=50",)], ids=["one charge", "sorties"])
def test_the_clock_matches_the_plan_and_dropouts_only_shorten_the_mission(overrides):
    result = plan_reference_mission(*overrides)
    evaluation = result.evaluation
    _, costs = run_clock(result, np.ones((evaluation.plan.rounds, 2), bool))
    assert sum(cost.duration_s for cost in costs) == pytest.approx(evaluation.worst_time_s)
    assert sum(cost.energy_j for cost in costs) == pytest.approx(evaluation.energy_j)

    rng = np.random.default_rng(1)
    times_s = []
    for succeeded in rng.random((12, evaluation.plan.rounds, 2)) < evaluation.probability:
        _, costs = run_clock(result, succeeded)
        times_s.append(sum(cost.duration_s for cost in costs))
    standard_error_s = np.std(times_s) / math.sqrt(len(times_s))
    assert max(times_s) <= evaluation.worst_time_s * (1 + 1e-9)
    assert np.mean(times_s) == pytest.approx(evaluation.mean_time_s, abs=3.5 * standard_error_s, rel=0.002)


def test_a_round_samples_the_latest_complete_sweep_and_waits_for_new_images():
    result = plan_reference_mission("compute.min_samples=100")
    evaluation = result.evaluation
    uav_plan = evaluation.plan.uavs[0]
    windows, costs = run_clock(result, np.ones((evaluation.plan.rounds, 2), bool))

    valid_per_sweep = math.floor(evaluation.images_per_sweep[0] * evaluation.probability[0])
    sweep_s = (evaluation.track_count[0] * 200 + 200) / uav_plan.scan_speed_mps
    outbound_s = math.hypot(70, 70) / evaluation.trajectory_builders[0].transit_speed_mps
    expected_sweep_counts = np.floor((evaluation.events.training_start_s[:, 0] - outbound_s) / sweep_s + 1e-5)
    sweep_counts = [(window.first[0] + window.size[0]) / valid_per_sweep for window in windows]
    assert sweep_counts == expected_sweep_counts.tolist()
    assert windows[0].first[0] == 0
    for previous, window in pairwise(windows):
        is_same_sweep = window.first[0] == previous.first[0]
        expected_offset = (previous.offset[0] + uav_plan.samples) % valid_per_sweep if is_same_sweep else 0
        assert window.offset[0] == expected_offset
    valid_image_count = sum(cost.images[0] for cost in costs) * evaluation.probability[0]
    assert valid_image_count >= evaluation.plan.rounds * uav_plan.samples


@pytest.mark.parametrize(("schedule", "overrides"), [("sequential", ()), ("continuous", (MEASURED_CONSTANTS,))])
def test_a_larger_download_takes_more_time_and_energy(schedule, overrides):
    result = plan_mission(make_reference_mission(*overrides), None, schedule, 8)
    wire_share = result.mission.radio.wire_share
    quantised = np.full(2, wire_share)
    succeeded = np.ones(2, bool)
    regular_cost = result.create_clock().advance_round(succeeded, quantised, quantised)
    resync_cost = result.create_clock().advance_round(succeeded, np.array([1, wire_share]), quantised)
    assert resync_cost.duration_s > regular_cost.duration_s + 40
    assert resync_cost.energy_j[0] > regular_cost.energy_j[0] + 40 * 100


def test_the_replay_detects_an_evaluation_that_assumes_too_much_bandwidth():
    result = plan_reference_mission()
    evaluation = evaluate(result.mission, result.evaluation.plan)
    evaluation.plan = evaluation.plan.replace_columns(bandwidth_hz=np.full(2, 1e6))
    replay_result = replay(evaluation)
    assert "differs from the plan's" in replay_result.violations[-1]
    assert math.isfinite(replay_result.time_s)


@pytest.mark.parametrize("sample_factor", [1.03, 1.1, 3])
def test_the_replay_accumulates_an_error_that_every_round_has(sample_factor):
    result = plan_reference_mission()
    evaluation = evaluate(result.mission, result.evaluation.plan)
    samples = np.ceil(sample_factor * evaluation.plan.get_column("samples")).astype(int)
    evaluation.plan = evaluation.plan.replace_columns(samples=samples)
    replay_result = replay(evaluation)
    assert replay_result.violations
    assert math.isfinite(replay_result.time_s)
