"""Local objectives, server optimisers and device sampling."""

import numpy as np
import pytest
from torch import nn

from client_app.app import app
from fedsense.engines.local import LocalGrid
from learning.server_updates import FedAdam
from sensing.baselines import OraclePolicy
from strategies.protocol.messages import from_record
from strategies.sensing_strategy import SensingStrategy
from tests.strategies.helpers import TWO_SAMPLE_WORKLOAD, get_initial_arrays, run_round


def create_model_with_buffers():
    return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(784), nn.Linear(784, 10))


def compute_round_update(strategy, round_number=1, grid=None):
    """Run one round from the initial weights, and return their change."""
    initial_arrays = get_initial_arrays(strategy)
    arrays = run_round(strategy, grid or LocalGrid(app), round_number, initial_arrays)
    return from_record(arrays) - from_record(initial_arrays)


@pytest.mark.parametrize("stacked", [True, False])
def test_fedprox_matches_a_hand_calculation(config, stacked):
    setup = config(*TWO_SAMPLE_WORKLOAD, "objective=fedprox", "objective.mu=0.4", f"train.stacked={stacked}")
    update = compute_round_update(SensingStrategy(setup, OraclePolicy(), fraction=0.5))
    assert sorted(update) == pytest.approx([-0.568941, 0.568941], abs=1e-6)  # ½, then 1/(1 + e) − 0.4 × ½


def test_fedadam_matches_a_hand_calculation():
    adam = FedAdam(learning_rate=0.1, beta_1=0.5, beta_2=0.75, tau=1)
    assert adam.step(np.float32([3])) == pytest.approx(0.1 * 1.5 / (3**0.5 + 1))
    assert adam.step(np.float32([-1])) == pytest.approx(0.1 * 0.25 / (2.5**0.5 + 1))


def test_a_server_optimiser_does_not_apply_to_buffers(config):
    setup = config(f"model._target_={__name__}.create_model_with_buffers")
    mean_update = compute_round_update(SensingStrategy(setup, OraclePolicy()))
    adam_update = compute_round_update(SensingStrategy(setup, OraclePolicy(), server=FedAdam(0.01, 0.9, 0.99, 0.001)))
    buffers = slice(2 * 784, 4 * 784 + 1)
    assert np.array_equal(adam_update[buffers], mean_update[buffers])
    assert adam_update[4 * 784] == pytest.approx(5)  # num_batches_tracked
    expected = FedAdam(0.01, 0.9, 0.99, 0.001).step(np.delete(mean_update, buffers))
    np.testing.assert_allclose(np.delete(adam_update, buffers), expected, atol=1e-6)


@pytest.mark.slow
def test_all_devices_sense_and_a_fraction_trains_on_any_node_count(config):
    def run_three_rounds(node_count):
        strategy = SensingStrategy(config(), OraclePolicy(), fraction=0.3)
        grid = LocalGrid(app, node_count)
        selections = []
        for round_number in (1, 2, 3):
            update = compute_round_update(strategy, round_number, grid)
            selections.append(tuple(report.device for report in strategy.reports if report.trained))
        assert [report.stored for report in strategy.reports] == [150] * 10
        return selections, update

    expected_selections, expected_update = run_three_rounds(1)
    selections, update = run_three_rounds(10)
    assert selections == expected_selections
    assert [len(selection) for selection in set(selections)] == [3, 3, 3]
    np.testing.assert_allclose(update, expected_update, atol=1e-6)
