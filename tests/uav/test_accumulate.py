"""The accumulate schedule on seeded random missions. Expected values are recomputed from the flights' legs."""

import math
import re
from copy import copy
from typing import NamedTuple

import numpy as np
import pytest

from fedsense.reproduction.planning.random_sites import write_random_case
from fedsense.reproduction.planning.synthetic_missions import load_reference_values, override_sections
from tests.support.missions import make_heterogeneous_mission, make_reference_mission, make_uav_values
from uav.ao import AoPlanner
from uav.baselines import FixedFlightPlanner, FixedWorkloadPlanner, RandomBandwidthPlanner
from uav.evaluation import evaluate
from uav.exact import ExactPlanner
from uav.export.result import MissionExport
from uav.flying.legs import LegType, compute_progress, compute_time_fraction
from uav.flying.replay import replay
from uav.flying.sorties import BatteryError
from uav.plan import InfeasibleError
from uav.planning import plan_mission
from uav.problem.infeasibility import BudgetError

RECTANGLE_SEEDS = range(12)
GROUND_SEEDS = range(120, 122)
PLANNERS = [ExactPlanner(), AoPlanner(), FixedFlightPlanner(), FixedWorkloadPlanner(), RandomBandwidthPlanner()]
JOULES_BY_UNIT = {"J": 1, "kJ": 1e3, "MJ": 1e6}
UNEQUAL_UAVS = [make_uav_values(70, 70, 120, 100), make_uav_values(-200, 70, 260, 200)]
TIME_TOLERANCE_S = 0.01
IMAGE_TOLERANCE = 1e-3  # the error of `trace_flight` where a UAV brakes


class FlightTrace(NamedTuple):
    times_s: np.ndarray
    capture_m: np.ndarray  # the distance flown with the camera on, by each of `times_s`


def plan_accumulate(mission, planner=None, wire_bits=8):
    return plan_mission(mission, planner, "accumulate", wire_bits)


def make_rectangle_values(seed):
    """Return unequal UAVs. Half of the seeds have small batteries, and two thirds a fixed number of stored images."""
    rng = np.random.default_rng(seed)
    values = make_heterogeneous_mission(seed, 1 + seed % 4).model_dump()
    for uav in values["uavs"]:
        uav["battery"]["capacity_wh"] = rng.uniform(18, 25) if seed % 2 else None
    values["accumulation"] = {
        "rounds": int(rng.integers(1, 30)),
        "trained_images": int(rng.integers(200, 8000)),
        "stored_images": [None, int(rng.integers(1, 30)), int(rng.integers(300, 900))][seed % 3],
    }
    return values


def make_ground_values(seed, directory):
    values = override_sections(load_reference_values(), convergence={"target_gap": 2})
    values = write_random_case(seed, values, directory, max_radius_m=130).values
    return override_sections(values, battery={"capacity_wh": 30}, accumulation={"stored_images": [None, 600][seed % 2]})


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sites")
    missions = [make_rectangle_values(seed) for seed in RECTANGLE_SEEDS]
    missions += [make_ground_values(seed, directory) for seed in GROUND_SEEDS]
    return [plan_accumulate(values, wire_bits=(32, 16, 8)[index // 2 % 3]) for index, values in enumerate(missions)]


@pytest.fixture(scope="module")
def reference_evaluation():
    return plan_accumulate(make_reference_mission()).evaluation


def trace_flight(legs):
    """Integrate each leg's trapezoidal speed profile numerically."""
    fractions = np.linspace(0, 1, 401)
    ramp_fractions = np.clip(1 - legs.cruise_s / legs.duration_s, 1e-9, 0.5)[:, None]
    midpoints = (fractions[:-1] + fractions[1:]) / 2
    speeds = np.minimum(np.minimum(midpoints, 1 - midpoints) / ramp_fractions, 1)
    lengths_m = np.where(legs.leg_type == LegType.CAPTURE, np.hypot(*(legs.end_m - legs.start_m).T[:2]), 0)
    steps_m = lengths_m[:, None] * speeds / speeds.sum(1, keepdims=True)
    steps_s = legs.duration_s[:, None] * np.diff(fractions)
    return FlightTrace(np.append(0, steps_s.cumsum()), np.append(0, steps_m.cumsum()))


def assert_images_precede_training(evaluation, training_start_s, stored_images):
    """Check arrays [round, UAV] against the valid images that the flights have captured by then."""
    for uav_index, (uav, uav_plan) in enumerate(zip(evaluation.fleet.mission.uavs, evaluation.plan.uavs, strict=True)):
        capture_m = np.interp(
            training_start_s[:, uav_index] + TIME_TOLERANCE_S, *trace_flight(evaluation.legs[uav_index])
        )
        image_count = np.floor(capture_m / (uav_plan.scan_speed_mps * uav.camera.interval_s) + IMAGE_TOLERANCE)
        assert (stored_images[:, uav_index] <= image_count * evaluation.probability[uav_index] + 1e-9).all()


def list_stored_images(plan):
    return np.array([plan.get_stored_images(round_index) for round_index in range(plan.rounds)])


@pytest.mark.slow
def test_the_random_missions_include_every_feature(results):
    evaluations = [result.evaluation for result in results]
    sweep_counts = np.concatenate([evaluation.sweep_count for evaluation in evaluations])
    assert sweep_counts.min() < 0.9
    assert sweep_counts.max() > 2
    swap_results = [result for result in results if max(map(len, result.replay.sorties)) > 1]
    assert {result.mission.ground is None for result in swap_results} == {True, False}
    assert {evaluation.landing_s.max() == evaluation.worst_time_s for evaluation in evaluations} == {True, False}
    assert {result.wire_bits for result in results} == {32, 16, 8}


@pytest.mark.slow
def test_no_round_trains_on_an_image_before_its_capture(results):
    for result in results:
        evaluation = result.evaluation
        events = evaluation.events
        assert_images_precede_training(evaluation, events.training_start_s, list_stored_images(evaluation.plan))
        assert (np.diff(events, axis=0) >= 0).all()
        assert (events.start_s[1:].min(1) >= events.upload_end_s[:-1].max(1)).all()


@pytest.mark.slow
def test_no_round_of_a_clock_trains_early_with_other_transfer_sizes_or_absent_uavs(results):
    rng = np.random.default_rng(0)
    for result in results:
        evaluation = result.evaluation
        uav_count = len(evaluation.fleet)
        wire_share = result.mission.radio.wire_share
        clock = result.create_clock()
        max_scale = rng.choice([0.1, 30])
        training_start_s = []
        stored_images = []
        for round_index in range(evaluation.plan.rounds):
            succeeded = rng.random(uav_count) < 0.7
            download_scale, upload_scale = rng.uniform(0, max_scale, (2, uav_count))
            start_s = clock.time_s
            stored_images.append(clock.get_sample_window(download_scale * wire_share).size)
            cost = clock.advance_round(succeeded, download_scale * wire_share, upload_scale * wire_share)
            events = evaluation.simulate_round(round_index, start_s, succeeded, download_scale, upload_scale)
            training_start_s.append(events.training_start_s)
            compute_s = evaluation.plan.get_column("samples") * evaluation.fleet.sample_time_s
            assert (start_s + cost.time_s + 1e-6 >= events.training_start_s + np.where(succeeded, compute_s, 0)).all()
            assert (cost.energy_j >= 0).all()
        assert_images_precede_training(evaluation, np.array(training_start_s), np.array(stored_images))
        assert clock.time_s >= evaluation.landing_s.max()


@pytest.mark.slow
def test_the_totals_of_the_clock_equal_those_of_the_plan(results):
    for result in results:
        evaluation = result.evaluation
        transfer_sizes = np.full(len(evaluation.fleet), result.mission.radio.wire_share)
        succeeded = np.ones(len(evaluation.fleet), bool)
        clock = result.create_clock()
        costs = [clock.advance_round(succeeded, transfer_sizes, transfer_sizes) for _ in range(evaluation.plan.rounds)]
        assert sum(cost.duration_s for cost in costs) == pytest.approx(evaluation.total_time_s)
        assert sum(cost.energy_j for cost in costs) == pytest.approx(evaluation.energy_j)
        valid_images = sum(cost.images for cost in costs) * evaluation.probability
        assert (valid_images + 1e-9 >= evaluation.plan.get_stored_images(-1)).all()


@pytest.mark.slow
def test_the_replay_agrees_with_the_plan(results):
    for result in results:
        assert result.evaluation.broken == []
        assert result.replay.violations == []
        assert result.replay.time_s == pytest.approx(result.evaluation.total_time_s, rel=0.01)
        assert result.replay.energy_j == pytest.approx(result.evaluation.energy_j, rel=0.01)


@pytest.mark.slow
def test_the_files_of_a_plan_on_real_ground_pass_the_audit(results):
    for result in results[len(RECTANGLE_SEEDS) :]:
        export = MissionExport.from_plan(result)
        assert export.error_message is None
        sortie_count = sum(use.sortie_count for use in result.evaluation.battery_use)
        assert sum(name.endswith(".plan") for name in export.files) == sortie_count
        assert (result.evaluation.sweep_count > 1 - 1e-6).all()


@pytest.mark.parametrize(
    ("column", "factor"), [("samples", 1.1), ("samples", 0.9), ("bandwidth_hz", 0.8), ("scan_speed_mps", 1.2)]
)
def test_the_replay_detects_times_that_belong_to_another_plan(reference_evaluation, column, factor):
    plan = reference_evaluation.plan
    evaluation = copy(reference_evaluation)
    evaluation.plan = plan.replace_columns(**{column: factor * plan.get_column(column)})
    assert replay(evaluation).violations


@pytest.mark.parametrize("stored_images", [[[196, 196]], [[40, 40], [164, 164], [196, 250]]])
def test_the_replay_detects_images_that_are_captured_late_or_never(reference_evaluation, stored_images):
    evaluation = copy(reference_evaluation)
    evaluation.plan = reference_evaluation.plan.model_copy(update={"stored_images": stored_images})
    assert replay(evaluation).violations


def test_the_reference_plan_takes_under_ten_minutes(reference_evaluation):
    assert reference_evaluation.plan.rounds == 9
    assert reference_evaluation.plan.stored_images == [[40, 40], [164, 164], [196, 196]]
    assert reference_evaluation.total_time_s == pytest.approx(591, abs=0.5)


def test_a_round_on_the_pad_has_a_link_of_10_m_and_no_propulsion(reference_evaluation):
    radio = reference_evaluation.fleet.mission.radio
    uav_plan = reference_evaluation.plan.uavs[0]
    assert reference_evaluation.legs[0].end_m[-1] == pytest.approx([0, 0, 0])
    assert reference_evaluation.events.start_s[-1, 0] > reference_evaluation.landing_s[0]
    download_s = radio.transfer_bits / (6e6 * math.log2(1 + 10**5.25 / 10**2.3))
    upload_s = radio.transfer_bits / (uav_plan.bandwidth_hz * math.log2(1 + 10**7.85 / 10**2.3))
    compute_s = uav_plan.samples * 0.05

    plan = reference_evaluation.plan.model_copy(update={"rounds": 10})
    longer = evaluate(reference_evaluation.fleet.mission, plan)
    assert longer.total_time_s - reference_evaluation.total_time_s == pytest.approx(download_s + compute_s + upload_s)
    expected_j = 0.5 * download_s + 0.0125 * compute_s + 5 * upload_s
    assert longer.energy_j - reference_evaluation.energy_j == pytest.approx([expected_j] * 2)
    assert replay(longer).energy_j - replay(reference_evaluation).energy_j == pytest.approx([expected_j] * 2, rel=1e-3)


@pytest.mark.parametrize("ramp_fraction", [0, 0.1, 0.5])
def test_the_time_fraction_is_the_inverse_of_the_progress(ramp_fraction):
    time_fractions = np.linspace(0, 1, 41)
    progress = np.clip(compute_progress(time_fractions, ramp_fraction), 0, 1)
    assert compute_time_fraction(progress, ramp_fraction) == pytest.approx(time_fractions, abs=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("planner", PLANNERS, ids=lambda planner: type(planner).__name__)
@pytest.mark.parametrize("seed", range(2))
def test_every_planner_trains_as_much_as_the_sequential_plan_and_covers_the_area(planner, seed):
    mission = make_reference_mission(
        f"battery.capacity_wh={['null', 60][seed]}", "airframe.energy_budget_j=null", uavs=UNEQUAL_UAVS
    )
    result = plan_accumulate(mission, planner)
    evaluation = result.evaluation
    assert evaluation.plan.image_count >= plan_mission(mission, None, "sequential", 8).evaluation.plan.image_count
    assert result.replay.violations == []
    assert bool(evaluation.broken) == isinstance(planner, FixedFlightPlanner)
    for uav, legs, track_count in zip(mission.uavs, evaluation.legs, evaluation.track_count, strict=True):
        assert len(np.unique(legs.start_m[legs.leg_type == LegType.CAPTURE, 1].round(3))) == track_count
        assert trace_flight(legs).capture_m[-1] >= track_count * uav.length_m - 1e-6


def test_a_small_area_is_scanned_until_the_training_is_at_most_40_epochs():
    mission = make_reference_mission().model_dump() | {"uavs": [make_uav_values(70, 70, 30, 20)]}
    evaluation = plan_accumulate(mission | {"accumulation": {"trained_images": 4000}}).evaluation
    assert evaluation.plan.get_stored_images(-1) == [100]
    assert not evaluation.broken


def test_requested_images_are_stored_in_their_rounds():
    mission = make_reference_mission("accumulation.stored_images=1")
    requested_images = [[0, 30], [50, 30], [400, 90]]
    evaluation = plan_mission(mission, None, "accumulate", requested_images=requested_images).evaluation
    plan = evaluation.plan
    assert plan.stored_images == [[1, 30], [50, 30], [400, 90]]
    assert_images_precede_training(evaluation, evaluation.events.training_start_s, list_stored_images(plan))


def test_uavs_need_no_common_sensing_probability():
    uavs = [make_uav_values(70, 70, 200, 200), make_uav_values(-70, 70, 200, 200, camera={"diagonal_fov_deg": 50})]
    limits = "flight.min_altitude_m=20", "flight.max_altitude_m=20", "flight.min_speed_mps=3", "flight.max_speed_mps=3"
    with pytest.raises(InfeasibleError, match=r"accumulation\.trained_images must be set.*equal sensing probability"):
        plan_accumulate(make_reference_mission(*limits, uavs=uavs))
    evaluation = plan_accumulate(
        make_reference_mission(*limits, "accumulation.trained_images=500", uavs=uavs)
    ).evaluation
    assert evaluation.broken == []
    assert evaluation.probability[0] < evaluation.probability[1]


@pytest.mark.slow
@pytest.mark.parametrize("planner", PLANNERS[:2], ids=lambda planner: type(planner).__name__)
def test_the_energy_budget_that_an_error_names_is_enough(planner):
    with pytest.raises(BudgetError) as caught:
        plan_accumulate(make_reference_mission("airframe.energy_budget_j=1000", uavs=UNEQUAL_UAVS), planner)
    amount, unit = re.search(r"needs ([\d.]+) (\w+)", str(caught.value)).groups()
    budget_j = float(amount) * JOULES_BY_UNIT[unit]
    result = plan_accumulate(make_reference_mission(f"airframe.energy_budget_j={budget_j}", uavs=UNEQUAL_UAVS), planner)
    assert result.evaluation.broken == []
    assert 0.98 * budget_j < result.evaluation.energy_j.max() < 1e5


@pytest.mark.slow
@pytest.mark.parametrize(("planner", "is_on_ground"), [*((planner, False) for planner in PLANNERS[:3]), (None, True)])
def test_the_battery_capacity_that_an_error_names_is_enough(tmp_path, planner, is_on_ground):
    values = override_sections(load_reference_values(), airframe={"energy_budget_j": None}) | {"uavs": UNEQUAL_UAVS}
    if is_on_ground:
        values = make_ground_values(GROUND_SEEDS[-1], tmp_path) | {"accumulation": {"trained_images": 1000}}
    with pytest.raises(BatteryError, match=r"but has 1$") as caught:
        plan_accumulate(override_sections(values, battery={"capacity_wh": 1}), planner)
    capacity_wh = float(re.search(r"capacity_wh of ([\d.]+)", str(caught.value))[1])
    result = plan_accumulate(override_sections(values, battery={"capacity_wh": capacity_wh}), planner)
    assert result.replay.violations == []
    assert max(sortie.energy_j for sorties in result.replay.sorties for sortie in sorties) > 0.6 * 3600 * capacity_wh


def test_a_battery_that_lasts_on_the_pad_has_no_reserve_time():
    result = plan_accumulate(make_reference_mission("battery.capacity_wh=77"))
    assert result.evaluation.battery_use == [(1, 0, None)] * 2


def test_the_time_at_which_the_battery_reaches_its_reserve_on_the_pad():
    """With a negligible model, the computer draws a constant 50 W from the end of the first wait for images."""
    overrides = "battery.capacity_wh=15", "compute.capacitance=4e-25", "radio.model_mib=0.001"
    result = plan_accumulate(make_reference_mission(*overrides, "accumulation.trained_images=120000"))
    evaluation = result.evaluation
    *_, last_sortie = result.replay.sorties[0]
    usable_j = 0.8 * 15 * 3600
    expected_s = evaluation.landing_s[0] + (usable_j - last_sortie.energy_j) / 50
    expected_count = math.ceil(50 * (evaluation.total_time_s - expected_s) / usable_j)
    assert len(result.replay.sorties[0]) > 1
    assert expected_count > 1
    entry = result.to_dict()["uavs"][0]
    assert entry["reserve_time_s"] == pytest.approx(expected_s, abs=1)
    assert entry["batteries"] == len(result.replay.sorties[0]) + expected_count
