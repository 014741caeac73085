"""The sequential clock, the camera model, and the fit of the confidence polynomial."""

import math

import numpy as np
import pytest

from strategies.common.random_streams import RandomStream
from tests.support import reference_model
from tests.support.missions import (
    make_heterogeneous_mission,
    make_nonsmooth_mission,
    make_reference_mission,
    plan_sequential,
)
from uav.ao import AoPlanner
from uav.baselines import FixedFlightPlanner
from uav.mission import Mission
from uav.physics.camera import CameraView
from uav.physics.confidence_fit import ConfidenceFit
from uav.schedules.clock import draw_sensing_success

NON_BINDING_BUDGET = "airframe.energy_budget_j=1e9"


def draw_round_successes(probabilities, round_number):
    return [
        draw_sensing_success(probability, RandomStream.SUCCESS.create_rng(0, uav_index, round_number))
        for uav_index, probability in enumerate(probabilities)
    ]


def set_fitted_ranges(mission, **ranges):
    values = mission.model_dump()
    values["detection"] |= ranges
    return Mission.model_validate(values)


@pytest.mark.parametrize(
    "mission", [make_reference_mission(), make_heterogeneous_mission(3, 4)], ids=["reference", "heterogeneous"]
)
def test_random_rounds_match_the_mean_time_and_the_sensing_probability(mission):
    evaluation = plan_sequential(mission).evaluation
    round_count = 6000
    succeeded = np.array(
        [draw_round_successes(evaluation.probability, round_number) for round_number in range(1, round_count + 1)]
    )
    times_s = [evaluation.create_clock().advance_round(row, 1, row.astype(int)).duration_s for row in succeeded]
    tolerance_s = 3.5 * np.std(times_s) / math.sqrt(round_count)
    assert np.mean(times_s) == pytest.approx(evaluation.mean_time_s / evaluation.plan.rounds, abs=tolerance_s)
    assert np.mean(times_s) > evaluation.round_time_s + tolerance_s  # so the test distinguishes the mean from (13)
    probability = evaluation.plan.sensing_probability
    standard_error = math.sqrt(probability * (1 - probability) / round_count)
    assert succeeded.mean(0) == pytest.approx(probability, abs=3.5 * standard_error)


def test_a_dropout_costs_its_download_its_scan_and_its_return_flight():
    mission = make_reference_mission()
    evaluation = plan_sequential(mission).evaluation
    uav = mission.uavs[0]
    uav_plan = evaluation.plan.uavs[0]
    track_count, outbound_m, return_m, *_ = reference_model.compute_round_geometry(mission, uav, uav_plan.altitude_m)
    distances_m = np.array([outbound_m, 200 * track_count + 200, return_m])
    speeds_mps = np.array([uav_plan.broadcast_speed_mps, uav_plan.scan_speed_mps, 30])
    equipment_w = np.array([0.5, 0.5, 0])
    durations_s = distances_m / speeds_mps
    powers_w = reference_model.compute_propulsion_power_w(uav, speeds_mps) + equipment_w

    cost = evaluation.create_clock().advance_round(np.array([False, True]), np.ones(2), np.array([0, 1]))
    assert cost.time_s[0] == pytest.approx(durations_s.sum())
    assert cost.energy_j[0] == pytest.approx(durations_s @ powers_w)
    assert cost.duration_s == pytest.approx(evaluation.worst_time_s / 40)
    assert cost.energy_j[1] == pytest.approx(evaluation.energy_j[1] / 40)


def test_blur_is_speed_times_exposure_over_gsd_along_the_track():
    impulse = np.zeros((41, 41), dtype=np.float32)
    impulse[20, 20] = 1
    view = CameraView.from_flight(make_reference_mission().camera, speed_mps=30, gsd_cm=0.5)  # 6 cm, so 12 px
    blurred = view.degrade_image(impulse, source_gsd_cm=0.5)
    assert blurred[15:26, 20] == pytest.approx(1 / 12, rel=0.01)
    assert blurred[14:27, 20].sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("gsd_cm", "period_px", "expected_contrast", "tolerance"),
    [(0.2, 8, 1, 1e-6), (0.2, 64, 1, 1e-6), (1, 8, 1, 1e-6), (1, 64, 1, 1e-6), (8, 8, 0, 0.05), (8, 64, 1, 0.05)],
)
def test_a_coarser_gsd_removes_fine_stripes_and_a_finer_one_changes_nothing(
    gsd_cm, period_px, expected_contrast, tolerance
):
    stripes = np.tile(np.sin(2 * np.pi * np.arange(256) / period_px).astype(np.float32), (16, 1))
    degraded = CameraView(gsd_cm, blur_cm=0).degrade_image(stripes, source_gsd_cm=1)
    assert degraded.std() / stripes.std() == pytest.approx(expected_contrast, abs=tolerance)


def test_the_fit_recovers_a_known_polynomial_and_its_noise():
    mission = make_reference_mission()
    rng = np.random.default_rng(0)
    speed_mps = rng.uniform(1, 20, 4000)
    altitude_m = rng.uniform(10, 100, 4000)
    gsd_cm = mission.camera.compute_gsd_cm(1) * altitude_m
    confidence = reference_model.compute_confidence(mission, mission.uavs[0], speed_mps, altitude_m)

    values = ConfidenceFit.from_measurements(speed_mps, gsd_cm, confidence).to_detection_values()
    assert values["coefficients"] == pytest.approx(mission.detection.coefficients.model_dump())
    assert values["speed_range_mps"] == [speed_mps.min(), speed_mps.max()]
    noisy_fit = ConfidenceFit.from_measurements(speed_mps, gsd_cm, confidence + rng.normal(0, 0.02, 4000))
    assert noisy_fit.rms_error == pytest.approx(0.02, rel=0.05)


@pytest.mark.parametrize(
    ("gsd_cm", "expected_message"),
    [
        (np.arange(12) % 2, "2 GSDs"),
        (np.arange(12), "too strongly correlated"),
        (np.arange(12) + np.arange(12) % 3 / 9, "too strongly correlated"),
    ],
)
def test_measurements_that_do_not_determine_the_polynomial_are_rejected(gsd_cm, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        ConfidenceFit.from_measurements(np.arange(12.0), gsd_cm, np.full(12, 0.5))


@pytest.mark.parametrize("planner", [None, AoPlanner()], ids=["exact", "ao"])
@pytest.mark.parametrize(
    ("mission", "speed_range_mps", "gsd_range_cm"),
    [
        (make_reference_mission(NON_BINDING_BUDGET), (1, 4), (0.3, 0.6)),
        (make_reference_mission(NON_BINDING_BUDGET), (1, 3), (1.2, 3)),
        (make_nonsmooth_mission(2), (1, 5), (0.5, 1)),
    ],
)
def test_plans_stay_inside_the_fitted_range(mission, speed_range_mps, gsd_range_cm, planner):
    def is_in_range(plan):
        return all(
            speed_range_mps[0] <= uav_plan.scan_speed_mps <= speed_range_mps[1]
            and gsd_range_cm[0] - 1e-9 <= uav.camera.compute_gsd_cm(uav_plan.altitude_m) <= gsd_range_cm[1] + 1e-9
            for uav, uav_plan in zip(mission.uavs, plan.uavs, strict=True)
        )

    bounded_mission = set_fitted_ranges(mission, speed_range_mps=speed_range_mps, gsd_range_cm=gsd_range_cm)
    plan = plan_sequential(bounded_mission, planner).evaluation.plan
    reference_model.verify_plan(mission, plan)
    assert is_in_range(plan)
    assert not is_in_range(plan_sequential(mission).evaluation.plan)


def test_a_fitted_range_gives_the_same_time_as_equivalent_flight_limits():
    mission = make_reference_mission(NON_BINDING_BUDGET)
    gsd_range_cm = mission.camera.compute_gsd_cm(26), mission.camera.compute_gsd_cm(40)
    with_range = set_fitted_ranges(mission, gsd_range_cm=gsd_range_cm)
    with_limits = make_reference_mission(NON_BINDING_BUDGET, "flight.min_altitude_m=26", "flight.max_altitude_m=40")
    expected_s = plan_sequential(with_limits).evaluation.total_time_s
    assert plan_sequential(with_range).evaluation.total_time_s == pytest.approx(expected_s)


def test_a_baseline_outside_the_fitted_range_violates_a_constraint():
    mission = set_fitted_ranges(make_reference_mission(), speed_range_mps=(1, 6))
    evaluation = plan_sequential(mission, FixedFlightPlanner(setting="fast_low")).evaluation
    assert any("fitted range" in constraint.name for constraint in evaluation.broken)


def test_a_fitted_range_outside_the_altitude_limits_is_rejected():
    with pytest.raises(ValueError, match="gsd_range_cm at no altitude"):
        set_fitted_ranges(make_reference_mission(), gsd_range_cm=(20, 30))
