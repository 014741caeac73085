"""The model of an autopilot's flight times, against simulator flights and closed forms."""

import numpy as np
import pytest

from tests.support.simulator_flights import load_simulator_flights
from uav.flying.dynamics import Calibration, compute_hover_time_s, compute_leg_times_s
from uav.mission import Autopilot

FLIGHTS = load_simulator_flights()
IDEAL = Calibration(jerk_fraction=1, acceleration_fraction=1, stop_delay_s=0)


@pytest.mark.parametrize("flight", FLIGHTS, ids=lambda flight: flight.name)
def test_the_model_matches_the_simulator(flight):
    predicted_s = flight.predict_times_s()
    assert predicted_s.sum() == pytest.approx(flight.measured_s.sum(), rel=0.03)
    assert np.sqrt(np.mean((predicted_s - flight.measured_s) ** 2)) < 0.5
    assert predicted_s[[0, -1]] == pytest.approx(flight.measured_s[[0, -1]], abs=2)


@pytest.mark.parametrize(
    ("step_m", "speed_mps", "expected_s"),
    [
        ((100, 0, 0), 4, 25 + 4),  # two phases of constant jerk
        ((0, 200, 0), 10, 20 + 4 + 2.5),  # and constant acceleration between them
        ((16, 0, 0), 12, 8),  # peaks at 4 m/s
        ((0, 0, 25), 0, 10 + 2.5 + 1),
        ((0, 0, -15), 0, 10 + 1.5 + 1),
        ((100, 0, 0), 1e-6, 1e8),
    ],
)
def test_a_single_leg_is_an_s_curve(step_m, speed_mps, expected_s):
    [time_s] = compute_leg_times_s(np.array([step_m], float), speed_mps, Autopilot(), calibration=IDEAL)
    assert time_s == pytest.approx(expected_s)


def test_a_collinear_waypoint_between_long_legs_adds_no_time():
    single_leg_s = compute_leg_times_s(np.array([[300.0, 0, 30]]), 6, Autopilot())
    halves_s = compute_leg_times_s(np.array([[150.0, 0, 15]] * 2), 6, Autopilot())
    assert halves_s.sum() == pytest.approx(single_leg_s.sum())


def test_concatenated_paths_are_independent():
    paths_m = np.random.default_rng(0).normal(0, 30, (3, 4, 3))
    speeds_mps = np.array([9, 2, 5])
    separate_s = [
        compute_leg_times_s(path_m, speed, Autopilot()) for path_m, speed in zip(paths_m, speeds_mps, strict=True)
    ]
    together_s = compute_leg_times_s(paths_m.reshape(-1, 3), speeds_mps.repeat(4), Autopilot(), np.arange(12) % 4 == 0)
    assert together_s == pytest.approx(np.concatenate(separate_s))


@pytest.mark.parametrize("autopilot", [Autopilot(), Autopilot(acceleration_mps2=5, jerk_mps3=4, descent_mps=3)])
def test_no_leg_takes_longer_at_a_higher_speed(autopilot):
    generator = np.random.default_rng(0)
    steps_m = generator.normal(0, (1, 1, 0.3), (2000, 3)) * np.exp(generator.uniform(-2, 6, (2000, 1)))
    steps_m[::7, :2] = 0
    times_s = np.array([compute_leg_times_s(steps_m, speed, autopilot) for speed in np.geomspace(0.1, 30, 60)])
    assert times_s.min() > 0
    assert np.diff(times_s, axis=0).max() < 1e-9


def test_a_hover_lasts_integer_seconds():
    assert [compute_hover_time_s(hover_s) for hover_s in (0.01, 1, 2.2)] == [1, 1, 3]
