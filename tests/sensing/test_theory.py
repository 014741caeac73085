import json

import numpy as np
import pytest
from flwr.app import ConfigRecord
from torch import nn

import fedsense
from client_app.app import app
from fedsense.engines.local import LocalGrid
from learning.data.dataset import Dataset, LabelledSamples
from learning.weights import flatten_state
from sensing import theory
from sensing.baselines import OraclePolicy
from sensing.covariance import Diagonal, Full
from sensing.sensor import Sensor
from strategies.protocol.messages import to_record
from strategies.sensing_strategy import SensingStrategy
from tests.support.run_files import read_repeatable_outputs

CONSTANTS = theory.Constants(
    smoothness=2,
    initial_gap=3,
    loss_range=5,
    batch_variance=8,
    population_variance=6,
    gradient_bound=7,
    heterogeneity=0.5,
    learning_rate=0.1,
    local_steps=2,
    batch_size=4,
)


def test_two_rounds_match_a_manual_calculation():
    # Device 0 senses 2 samples in each round. Device 1 starts with 2 noise-free samples, and senses 6 with modality 1.
    history = theory.History(
        samples=np.array([[2, 0], [2, 6]]),
        modality=np.array([[0, -1], [0, 1]]),
        gain=np.array([[1, 0], [4, 2.0]]),
        initial_samples=np.array([0, 2]),
    )
    alignment = [10, 4]
    sensing_floor = [1 / 2 * 20 / 4, 1 / 3 * (20 + 5) / 16 + 2 / 3 * 12 / 64]
    local_floor = [0.02 * (2 + 3) + 0.02, 0.02 * (2 + 1) + 0.02]
    drift_floor = [2 * 7 * 8 / 12, 0]
    assert theory.sensing_floor(history, alignment) == pytest.approx(sensing_floor)
    assert theory.local_floor(history, CONSTANTS) == pytest.approx(local_floor)
    assert theory.drift_floor(history, CONSTANTS) == pytest.approx(drift_floor)

    training_floor_sum = sum(local_floor) + sum(drift_floor)
    expected_bound = theory.Bound(
        start=4 * 3 / 0.4,
        perturbation=2 * 2 / 0.4 * (sum(sensing_floor) + 2 * training_floor_sum),
        bias=8 / 0.08 * training_floor_sum,
        drift=4 / 0.4 * 5 * 8 / 12,
    )
    assert theory.convergence_bound(history, alignment, CONSTANTS) == pytest.approx(expected_bound)

    hardware_floor = [1 / 2 * 5 / 4, 1 / 3 * 10 / 16 + 2 / 3 * 6 / 64]
    assert theory.hardware_floor(history, alignment, best_gain=4) == pytest.approx(hardware_floor)

    min_sensing_floor = (1 / 2 * 2 / 4 + 1 / 3 * 4 / 16 + 2 / 3 * 6 / 64) / 2  # (27) with κ = 4 and P·q = 4
    min_target = (2 * 2 * min_sensing_floor + (8 + 40) * training_floor_sum / 2 + 4 * 5 * 4 / 12) / 0.2
    for target, is_attainable in [(0.99 * min_target, False), (1.01 * min_target, True)]:
        verdict = theory.verdict(history, least_alignment=4, best_gain=4, constants=CONSTANTS, target=target)
        assert verdict == (pytest.approx(min_target), is_attainable)


def test_equation_15_matches_a_monte_carlo_estimate_for_each_device():
    """For f = ½‖θ − A·u‖² the gradient is linear in u, with the Jacobian −A."""
    rng = np.random.default_rng(0)
    trial_count = 4000
    matrix = rng.normal(size=(2, 3))  # A
    zero_signal = np.zeros((1, 3), np.float32)
    covariances = [np.diag([1, 2, 0.5]), np.cov(rng.normal(size=(3, 5)))]
    sensors = [
        Sensor(Diagonal((3,), covariances[0].diagonal()), zero_signal),
        Sensor(Full((3,), covariances[1]), zero_signal),
    ]
    shape = (4, 3)  # rounds, devices
    history = theory.History(
        samples=rng.integers(1, 9, shape),
        modality=rng.integers(2, size=shape),
        gain=rng.uniform(0.2, 4, shape),
        initial_samples=np.array([0, 3, 0]),
    )

    gradient_error_sums = np.zeros((*shape, trial_count, 2))
    for (round_index, device_index), sample_count in np.ndenumerate(history.samples):
        draw_count = trial_count * sample_count
        keys = np.full(draw_count, 10 * round_index + device_index, np.uint64)
        variances = np.full(draw_count, 1 / history.gain[round_index, device_index], np.float32)
        sensor = sensors[history.modality[round_index, device_index]]
        noise = sensor.read_samples(zero_signal.repeat(draw_count, 0), keys, np.arange(draw_count), variances)
        gradient_error_sums[round_index, device_index] = (noise @ matrix.T).reshape(trial_count, sample_count, 2).sum(1)
    mean_gradient_errors = gradient_error_sums.cumsum(0) / history.stored[..., None, None]
    estimated_variance = (mean_gradient_errors**2).sum(3).mean(2)

    alignment = [np.trace(matrix.T @ matrix @ covariance) for covariance in covariances]
    np.testing.assert_allclose(estimated_variance, theory.sensing_variance(history, alignment), rtol=0.08)


def build_unit_circle_dataset():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 200)
    points = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    samples = LabelledSamples(points, (angles > np.pi).astype(np.int64))
    return Dataset(samples, samples)


class ClippedLogisticRegression(nn.Linear):
    """Starts from zero weights and clips its inputs to norm 1, so that the constants of the theory are known."""

    def __init__(self):
        super().__init__(2, 2, bias=False)
        nn.init.zeros_(self.weight)

    def forward(self, inputs):
        return super().forward(inputs / inputs.norm(dim=1, keepdim=True).clamp(min=1))


LOGISTIC_REGRESSION_OVERRIDES = (
    f"data._target_={__name__}.build_unit_circle_dataset",
    f"model._target_={__name__}.ClippedLogisticRegression",
    "devices=2",
    "rounds=12",
    "train.learning_rate=0.2",
)


def read_theory(run_directory):
    return json.loads((run_directory / "theory.json").read_text())


@pytest.mark.slow
def test_measured_gradient_norm_is_below_the_bound():
    # ‖∇f‖² ≤ 2 and L = ½. The weights move by at most √2·ητ per round, which bounds the loss over the 12 rounds.
    constants = {
        "smoothness": 0.5,
        "initial_gap": 0.7,
        "loss_range": 25,
        "gradient_bound": 2,
        "heterogeneity": 8,
        "batch_variance": 2,
        "population_variance": 2,
    }
    constant_overrides = [f"theory.{name}={value}" for name, value in constants.items()]
    run_directory = fedsense.run(
        *LOGISTIC_REGRESSION_OVERRIDES, "policy=fixed", "policy.samples=4", "theory.points=12", *constant_overrides
    )
    results = read_theory(run_directory)
    assert results["theorem_applies"]
    assert results["constants"].items() >= constants.items()
    assert 0 < results["gradient_norm"]["mean"] < results["bound"]["total"]
    assert "Theorem 2, with measured κ" in (run_directory / "report.html").read_text()


@pytest.mark.slow
def test_measured_gradient_norm_and_constants_match_their_known_values():
    # Each device stores its 100 scenes without noise, and measures on 64 of them at the zero weights.
    overrides = ("policy=oracle", "fleet.max_samples=100", "theory.points=1")
    results = read_theory(fedsense.run(*LOGISTIC_REGRESSION_OVERRIDES, *overrides))
    samples = build_unit_circle_dataset().train
    gradient = (0.5 - np.eye(2)[samples.labels]).T @ samples.values / 200
    assert results["gradient_norm"]["values"][0] == pytest.approx((gradient**2).sum(), rel=0.15)
    assert results["constants"]["initial_gap"] == pytest.approx(np.log(2))
    assert 0.2 < results["constants"]["smoothness"] <= 0.5


@pytest.mark.slow
def test_theory_measurements_do_not_change_a_run():
    reference_directory = fedsense.run("policy=aligned", "rounds=4", "theory.points=0")
    run_directory = fedsense.run("policy=aligned", "rounds=4", "theory.points=4")
    assert read_repeatable_outputs(run_directory) == read_repeatable_outputs(reference_directory)
    row = read_theory(run_directory)["sensors"][0]
    assert row["threshold"] == pytest.approx((row["kappa"] * 20 / (0.001 * 4)) ** 0.5)  # (31)


@pytest.mark.slow
def test_devices_of_a_large_fleet_alternate_in_measuring_curvature(config):
    strategy = SensingStrategy(config("devices=20", "model=mlp", "model.hidden=[4]"), OraclePolicy())
    strategy.diagnostics_rounds = {1, 2}
    arrays = to_record(flatten_state(strategy.model).numpy())
    grid = LocalGrid(app)
    for round_number, expected_devices in [(1, range(1, 20, 2)), (2, range(0, 20, 2))]:
        messages = strategy.configure_train(round_number, arrays, ConfigRecord(), grid)
        strategy.aggregate_train(round_number, strategy.coordinator.exchange(messages))
        measuring_devices = [report.device for report in strategy.reports if report.survey.smoothness > 0]
        assert measuring_devices == list(expected_devices)
