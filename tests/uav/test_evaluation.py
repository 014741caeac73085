"""The evaluation of sequential plans, checked against a worked example and the reference model."""

import itertools

import numpy as np
import pytest

from tests.support import reference_model
from tests.support.missions import make_heterogeneous_mission, make_reference_mission, make_uav_values
from uav.evaluation import evaluate
from uav.physics.parameters import UavParameters
from uav.physics.radio import compute_mean_efficiency
from uav.plan import Plan, UavPlan
from uav.planning import plan_mission
from uav.problem.convergence import ConvergenceBound


def test_evaluation_matches_the_worked_example():
    uav_plan = UavPlan(
        altitude_m=30, scan_speed_mps=4, samples=120, bandwidth_hz=3e6, broadcast_speed_mps=1.25, upload_speed_mps=6
    )
    evaluation = evaluate(make_reference_mission(), Plan(rounds=40, sensing_probability=0.84, uavs=[uav_plan] * 2))
    fleet = evaluation.fleet
    values = {(constraint.equation, constraint.uav): constraint.value for constraint in evaluation.constraints}
    approach_m = fleet.compute_approach_m(evaluation.track_count)[0]
    return_m = fleet.compute_return_m(evaluation.track_count)[0]

    assert fleet.swath_per_m[0] / 2 == pytest.approx(0.720323, abs=1e-6)
    assert evaluation.track_count[0] == 5
    assert evaluation.images_per_sweep[0] == 250
    assert approach_m == pytest.approx(98.995, abs=1e-3)
    assert return_m == pytest.approx(381.838, abs=1e-3)
    assert evaluation.phase_s[0] == pytest.approx([79.196, 300, 6, 63.640], abs=1e-3)
    assert evaluation.probability[0] == pytest.approx(0.842093, abs=1e-6)
    assert compute_mean_efficiency(52.5, 2.3, 30.0, approach_m) == pytest.approx(4.196847, abs=1e-6)
    assert compute_mean_efficiency(78.5, 2.3, 30.0, return_m) == pytest.approx(9.274815, abs=1e-6)
    assert values[2, 0] == pytest.approx(1.0925, abs=1e-4)
    assert values[9, 0] == pytest.approx(0.9700, abs=1e-4)
    assert fleet.compute_propulsion_w(0)[0] == pytest.approx(168.49, abs=1e-3)
    assert fleet.compute_propulsion_w(4)[0] == pytest.approx(150.626, abs=1e-3)
    assert evaluation.phase_j[0].sum() == pytest.approx(68_631.8, abs=0.1)
    assert values[17, None] == pytest.approx(0.583717, abs=1e-6)
    # (15) is violated because the flight has a probability of 0.842 and the plan states 0.84.
    assert {constraint.equation for constraint in evaluation.broken} == {9, 15}
    assert evaluation.round_time_s == pytest.approx(379.196 + 0.842093 * 69.640, abs=1e-2)
    assert evaluation.worst_time_s == pytest.approx(40 * 448.836, abs=0.1)


@pytest.mark.parametrize(
    ("change", "equation"),
    [
        ({"broadcast_speed_mps": 2}, 2),
        ({"altitude_m": 111}, 3),
        ({"scan_speed_mps": 0.4}, 3),
        ({"scan_speed_mps": 29}, 4),
        ({"samples": 19}, 6),
        ({"samples": 197}, 6),
        ({"bandwidth_hz": 3.1e6}, 7),
        ({"bandwidth_hz": 2.9e6}, 9),
        ({"upload_speed_mps": 1}, 11),
        ({"scan_speed_mps": 5}, 15),
        ({"samples": 100}, 17),
        ({"upload_speed_mps": 31}, 18),
    ],
)
def test_evaluation_reports_each_violated_constraint(change, equation):
    mission = make_reference_mission()
    plan = plan_mission(mission).evaluation.plan
    modified_plan = plan.model_copy(update={"uavs": [plan.uavs[0].model_copy(update=change), plan.uavs[1]]})
    assert equation in {constraint.equation for constraint in evaluate(mission, modified_plan).broken}


@pytest.mark.parametrize("uav_count", [1, 2, 5])
def test_mean_round_time_equals_the_mean_over_all_dropout_patterns(uav_count):
    mission = make_heterogeneous_mission(0, uav_count)
    evaluation = plan_mission(mission, schedule="sequential").evaluation
    probability = evaluation.plan.sensing_probability
    return_m = [
        reference_model.compute_round_geometry(mission, uav, uav_plan.altitude_m).return_m
        for uav, uav_plan in zip(mission.uavs, evaluation.plan.uavs, strict=True)
    ]
    success_s = evaluation.phase_s.sum(1)
    dropout_s = evaluation.phase_s[:, :2].sum(1) + np.array(return_m) / mission.flight.max_speed_mps

    expected_s = 0
    for succeeded in itertools.product([True, False], repeat=uav_count):
        pattern_probability = np.where(succeeded, probability, 1 - probability).prod()
        expected_s += pattern_probability * np.where(succeeded, success_s, dropout_s).max()

    assert evaluation.mean_time_s / evaluation.plan.rounds == pytest.approx(expected_s)
    assert evaluation.total_time_s < evaluation.mean_time_s < evaluation.worst_time_s


@pytest.mark.parametrize(("altitude_m", "distance_m"), [(8, 0), (8, 0.01), (110, 50), (8, 20_000)])
def test_link_integrals_agree_with_adaptive_quadrature(altitude_m, distance_m):
    expected = reference_model.compute_spectral_efficiency(make_reference_mission(), 52.5, altitude_m, distance_m)
    assert compute_mean_efficiency(52.5, 2.3, float(altitude_m), distance_m) == pytest.approx(expected, rel=1e-8)


def test_convergence_bound_agrees_with_its_inverses():
    mission = make_heterogeneous_mission(1, 4)
    target_gap = mission.convergence.target_gap
    samples = np.array([30, 60, 90, 45])
    bound = ConvergenceBound(UavParameters.from_mission(mission), 0.8)
    variance = bound.compute_variance(samples)
    expected_gap = reference_model.compute_optimality_gap(mission, samples, 0.8, 33)
    assert bound.compute_gap(variance, 33) == pytest.approx(expected_gap)

    min_rounds = bound.compute_round_range(variance)[0]
    assert bound.compute_gap(variance, min_rounds) <= target_gap < bound.compute_gap(variance, min_rounds - 1)

    max_variance = bound.compute_max_variance(min_rounds)
    assert bound.compute_gap(max_variance, min_rounds) == pytest.approx(target_gap)
    assert bound.compute_min_probability(max_variance, min_rounds) == pytest.approx(0.8)  # (20) is tight at p_min


@pytest.mark.parametrize("track_count", [1, 2, 5])
def test_rectangle_route_matches_the_closed_form_distances(track_count):
    mission = make_reference_mission(uavs=[make_uav_values(-70, 30, 200, 120)])
    fleet = UavParameters.from_mission(mission)
    path_m = fleet.areas.get_scan(0, track_count).route.points_m
    assert np.hypot(*np.diff(path_m, axis=0).T).sum() == pytest.approx(fleet.compute_scan_m(track_count)[0])
    assert np.hypot(*path_m[-1]) == pytest.approx(fleet.compute_return_m(np.array(track_count))[0])
