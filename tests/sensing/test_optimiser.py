import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from sensing.fleet import Device, Modality
from sensing.optimiser import Weights, best_choice, compute_optimal_power_w, saturation_threshold

FEATURE_COUNT = 784
PAPER_SENSORS = {
    "m1": Modality(noise_figure=1, rate_hz=20),
    "m2": Modality(noise_figure=0.5, rate_hz=10),
    "m3": Modality(noise_figure=0.2, rate_hz=1),
}


@dataclass
class Problem:
    """An instance of (29), with a reference solver that shares no code with the optimiser."""

    device: Device
    initial_samples: int
    sensitivity: float
    weights: Weights

    def find_best_choice(self):
        return best_choice(self.device, self.initial_samples, self.sensitivity, FEATURE_COUNT, self.weights)

    def compute_cost(self, modality, resolution, samples, power_w):
        sensor = self.device.sensors[modality]
        stored_samples = self.initial_samples + samples
        alignment = self.sensitivity * sensor.noise_figure * FEATURE_COUNT
        return (
            self.weights.floor * alignment * samples / (stored_samples * stored_samples * power_w * resolution)
            + self.weights.variance / stored_samples
            + self.weights.energy * power_w * samples / sensor.rate_hz
        )

    def find_power_numerically(self, modality, resolution, samples):
        # The variance term does not depend on the power, and would only reduce the precision.
        problem = replace(self, weights=replace(self.weights, variance=0))

        def compute_log_cost(log_power):
            return math.log(problem.compute_cost(modality, resolution, samples, math.exp(log_power)))

        bounds = (-30, math.log(self.device.max_power_w))
        return math.exp(minimize_scalar(compute_log_cost, bounds=bounds, method="bounded", options={"xatol": 1e-9}).x)

    def solve_by_brute_force(self):
        """Return the modality, resolution, sample count and power with the lowest cost."""
        grid = itertools.product(self.device.sensors, self.device.resolutions, range(1, self.device.max_samples + 1))
        candidates = [(*point, self.find_power_numerically(*point)) for point in grid]
        return min(candidates, key=lambda candidate: self.compute_cost(*candidate))


def build_device(sensors, resolutions, max_power_w=1.0, max_samples=50):
    return Device("group", sensors, resolutions, max_power_w, max_samples, initial_samples=0)


def generate_problem(rng):
    def draw_log_uniform(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    sensors = {
        f"s{index}": Modality(noise_figure=draw_log_uniform(0.05, 5), rate_hz=draw_log_uniform(0.5, 50))
        for index in range(rng.integers(1, 4))
    }
    resolutions = tuple(rng.choice([0.5, 1, 2, 4, 8], rng.integers(1, 4), replace=False))
    device = build_device(sensors, resolutions, draw_log_uniform(0.1, 10), int(rng.integers(1, 25)))
    weights = Weights(draw_log_uniform(1e-3, 10), draw_log_uniform(1e-2, 1e3), draw_log_uniform(1e-3, 10))
    return Problem(device, int(draw_log_uniform(0.5, 3000)), draw_log_uniform(0.01, 1), weights)


@pytest.mark.slow
def test_matches_brute_force_on_both_sides_of_the_saturation_threshold():
    rng = np.random.default_rng(29)
    saturated_count = 0
    for _ in range(300):
        problem = generate_problem(rng)
        modality, resolution, samples, power_w = problem.solve_by_brute_force()
        choice = problem.find_best_choice()
        assert (choice.modality, choice.resolution, choice.samples) == (modality, resolution, samples)
        assert choice.power_w == pytest.approx(power_w, rel=1e-5)
        reference_cost = problem.compute_cost(modality, resolution, samples, power_w)
        assert problem.compute_cost(modality, resolution, samples, choice.power_w) <= reference_cost * (1 + 1e-9)

        sensor = problem.device.sensors[modality]
        max_power_w = problem.device.max_power_w
        alignment = problem.sensitivity * sensor.compute_noise_trace(FEATURE_COUNT)
        threshold = saturation_threshold(alignment, sensor.rate_hz, resolution, max_power_w, problem.weights)
        is_saturated = problem.initial_samples + samples <= threshold
        assert (choice.power_w == max_power_w) == is_saturated
        if is_saturated:
            saturated_count += 1
    assert 60 < saturated_count < 240


def test_power_and_threshold_match_a_manual_calculation():
    # √(2 · 100 · 9 / (0.5 · 4)) = 30
    arguments = {"alignment": 100.0, "rate_hz": 9.0, "resolution": 4.0, "weights": Weights(2, 0, 0.5)}
    assert compute_optimal_power_w(stored_samples=60.0, **arguments) == pytest.approx(0.5)
    assert saturation_threshold(max_power_w=2.0, **arguments) == pytest.approx(15)


def test_finds_the_lower_of_two_local_minima():
    device = build_device({"m1": PAPER_SENSORS["m1"]}, resolutions=(4,))
    problem = Problem(device, initial_samples=10, sensitivity=1, weights=Weights(1, 0.05, 0.001))
    costs = [problem.compute_cost("m1", 4, samples, power_w=1.0) for samples in range(1, 51)]
    assert costs[0] < costs[1]
    assert costs[-1] < costs[-2]
    assert problem.find_best_choice().samples == 1 + np.argmin(costs)


@pytest.mark.parametrize("sensor_order", list(itertools.permutations(PAPER_SENSORS)))
def test_lower_noise_trace_wins_a_tie(sensor_order):
    device = build_device({name: PAPER_SENSORS[name] for name in sensor_order}, resolutions=(1, 2, 4))
    for initial_samples in range(1000, 5000, 137):
        choice = Problem(device, initial_samples, sensitivity=1, weights=Weights(1, 1, 1)).find_best_choice()
        assert choice.power_w < 1  # below the power cap, m1 and m2 have the same cost
        assert choice.modality == "m2"


@pytest.mark.filterwarnings("error")
def test_zero_energy_weight_gives_maximum_power():
    device = build_device(PAPER_SENSORS, resolutions=(1, 4, 2), max_power_w=3.0)
    choice = Problem(device, initial_samples=10**6, sensitivity=1, weights=Weights(1, 1, 0)).find_best_choice()
    assert (choice.modality, choice.resolution, choice.power_w) == ("m3", 4, 3)
