"""Simulated rounds of the SensingStrategy."""

import numpy as np
import pytest
import torch
from flwr.app import ConfigRecord, Error, Message, RecordDict

from client_app.app import app
from fedsense.engines.local import LocalGrid
from sensing.baselines import OraclePolicy, RandomPolicy
from strategies.errors import RunError
from strategies.protocol.fingerprint import compute_fingerprint
from strategies.protocol.messages import from_record
from strategies.sensing_strategy import SensingStrategy
from tests.strategies.helpers import TWO_SAMPLE_WORKLOAD, collect_replies, get_initial_arrays


def collect_first_replies(strategy, node_count):
    return collect_replies(strategy, LocalGrid(app, node_count), 1, get_initial_arrays(strategy))


@pytest.mark.parametrize("node_count", [1, 2, 5])
@pytest.mark.parametrize("stacked", [True, False])
def test_one_round_matches_equations_3_and_4_worked_by_hand(config, node_count, stacked):
    fleet_overrides = "fleet.initial_samples=10", "+fleet.groups.single.max_samples=20"  # 30 and 60 after sensing
    setup = config(*TWO_SAMPLE_WORKLOAD, f"train.stacked={stacked}", *fleet_overrides)
    strategy = SensingStrategy(setup, OraclePolicy())
    arrays, metrics = strategy.aggregate_train(1, collect_first_replies(strategy, node_count))

    # The weight of a device's class rises by 1 − softmax: by 1/2 from (0, 0), then by 1/(1 + e) = 0.268941 from
    # (1/2, −1/2). The other weight falls equally. The devices store opposite classes, and are weighted 1/3 and 2/3.
    majority_class = strategy.workload.partition_indices[1][0]
    assert from_record(arrays)[[majority_class, 1 - majority_class]] == pytest.approx([0.256314, -0.256314], abs=1e-6)
    assert metrics["train_loss"] == pytest.approx((0.693147 + 0.313262) / 2, abs=1e-6)


@pytest.mark.slow
def test_the_result_of_flowers_loop_does_not_depend_on_the_node_count(config):
    def run_two_rounds(node_count):
        strategy = SensingStrategy(config("train.learning_rate=0.01"), RandomPolicy())
        result = strategy.start(LocalGrid(app, node_count), get_initial_arrays(strategy), num_rounds=2)
        return [(report.choice, report.stored) for report in strategy.reports], from_record(result.arrays)

    expected_reports, expected_weights = run_two_rounds(1)
    for node_count in (3, 10):
        reports, global_weights = run_two_rounds(node_count)
        assert reports == expected_reports
        torch.testing.assert_close(global_weights, expected_weights, atol=1e-5, rtol=0)


def test_the_result_does_not_depend_on_the_order_of_the_replies(config):
    strategy = SensingStrategy(config(), RandomPolicy())
    replies = collect_first_replies(strategy, 5)
    forward_arrays, _ = strategy.aggregate_train(1, replies)
    backward_arrays, _ = strategy.aggregate_train(1, replies[::-1])
    assert np.array_equal(from_record(forward_arrays), from_record(backward_arrays))


def change_fingerprint(reply):
    reply.content["code"] = ConfigRecord({"fingerprint": "0123", "folder": "/other/checkout"})
    return [reply]


def remove_fingerprint(reply):
    reply.content = RecordDict()
    return [reply]


def replace_with_error(reply):
    error_reply = Message(Error(0, "out of memory"), reply_to=reply)
    vars(error_reply.metadata)["_reply_to_message_id"] = reply.metadata.reply_to_message_id
    return [error_reply]


def drop_reply(reply):
    return []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("inject_fault", "expected_message"),
    [
        (change_fingerprint, "other code than this server: 0123 in /other/checkout"),
        (remove_fingerprint, "other code than this server: without a fingerprint"),
        (replace_with_error, "from 1 of 2 nodes, and needs 2.\nnode 3: out of memory"),
        (drop_reply, "node 3: no reply"),
    ],
)
def test_a_faulty_reply_stops_the_run(config, inject_fault, expected_message):
    strategy = SensingStrategy(config(), OraclePolicy())
    first_reply, second_reply = collect_first_replies(strategy, 2)
    with pytest.raises(RunError, match=expected_message):
        strategy.aggregate_train(1, [first_reply, *inject_fault(second_reply)])


def test_the_fingerprint_depends_only_on_importable_code(tmp_path):
    package = tmp_path / "package"
    package.mkdir()
    (package / "a.py").write_bytes(b"x = 1\n")
    original_fingerprint = compute_fingerprint([package])
    for name in ("a.py", ".#a.py", "a copy.py", "test_a.py", "notes.md"):
        (package / name).write_bytes(b"x = 1\r\n")
    assert compute_fingerprint([package]) == original_fingerprint
    (package / "a.py").write_bytes(b"x = 2\n")
    assert compute_fingerprint([package]) != original_fingerprint
