"""Encoded messages between the real Strategy and the real ClientApp."""

import numpy as np
import pytest
from flwr.app import ConfigRecord, RecordDict

from client_app.app import app
from client_app.compression import ModelUpdates, process_request
from fedsense.engines.local import LocalGrid
from learning.models import mlp
from learning.quantisation import Codec
from sensing.baselines import OraclePolicy
from strategies.coordination.compression import ServerCompressor
from strategies.errors import RunError
from strategies.protocol.messages import MessageBody, Request, from_record, to_record
from strategies.sensing_strategy import SensingStrategy
from tests.strategies.helpers import get_initial_arrays, run_round

SMALL_RUN = "model=mlp", "model.hidden=[4]", "devices=4", "train.local_steps=2"
BIAS_COUNT = 4 + 10  # biases are not quantised
CHANNEL_COUNT = 4 + 10  # each output channel has a float32 scale
WEIGHT_COUNT = 784 * 4 + 4 * 10
FLOAT32_SIZE_BYTES = 4 * (WEIGHT_COUNT + BIAS_COUNT)


class RecordingGrid(LocalGrid):
    """Runs the ClientApp, and records each node's state and the sizes of the arrays in its messages."""

    def __init__(self, node_count=2):
        super().__init__(self._handle_message, node_count)
        self.states = {}
        self.request_sizes_bytes = []
        self.reply_sizes_bytes = []
        self.on_request = lambda state: None

    def get_distinct_references(self):
        return {from_record(state["reference"]).tobytes() for state in self.states.values()}

    def _handle_message(self, message, context):
        self.states[context.node_id] = context.state
        self.on_request(context.state)
        self.request_sizes_bytes.append(from_record(message.content["arrays"]).nbytes)
        reply = app(message, context)
        self.reply_sizes_bytes += [from_record(record).nbytes for record in reply.content.array_records.values()]
        return reply


@pytest.fixture
def build_strategy(config):
    def create_strategy(*overrides, wire_bits=8, fraction=1.0):
        setup = config(*SMALL_RUN, f"wire_bits={wire_bits}", *overrides)
        return SensingStrategy(setup, OraclePolicy(), fraction=fraction)

    return create_strategy


def run_rounds(strategy, grid, round_count):
    """Run rounds 1 to `round_count` from the initial weights, and return the final weights."""
    arrays = get_initial_arrays(strategy)
    for round_number in range(1, round_count + 1):
        arrays = run_round(strategy, grid, round_number, arrays)
    return from_record(arrays)


@pytest.mark.slow
@pytest.mark.parametrize("wire_bits", [32, 16, 8])
def test_the_recorded_bytes_equal_the_message_sizes(build_strategy, wire_bits):
    strategy = build_strategy(wire_bits=wire_bits, fraction=0.5)
    grid = RecordingGrid(4)
    metrics_by_round = strategy.start(grid, get_initial_arrays(strategy), num_rounds=2).train_metrics_clientapp
    if wire_bits == 32:
        size_bytes = FLOAT32_SIZE_BYTES
        full_reply_count = 8  # a node that did not train returns the weights that it received
    else:
        size_bytes = WEIGHT_COUNT * wire_bits // 8 + 4 * (BIAS_COUNT + CHANNEL_COUNT)
        full_reply_count = 4
    assert grid.request_sizes_bytes == [size_bytes] * 8
    assert grid.reply_sizes_bytes.count(size_bytes) == full_reply_count
    recorded_bytes = [(metrics["received_bytes"], metrics["sent_bytes"]) for metrics in metrics_by_round.values()]
    assert recorded_bytes == [(4 * size_bytes, 2 * size_bytes)] * 2
    assert strategy.compressor.size_ratio == pytest.approx(size_bytes / FLOAT32_SIZE_BYTES)


@pytest.mark.slow
def test_quantised_runs_approximate_float32_and_do_not_depend_on_the_node_count(build_strategy):
    def compute_final_weights(wire_bits, node_count):
        strategy = build_strategy("train.stacked=false", wire_bits=wire_bits, fraction=0.75)
        return run_rounds(strategy, LocalGrid(app, node_count), 4)

    weights_32 = compute_final_weights(32, 1)
    weights_16 = compute_final_weights(16, 2)
    weights_8 = compute_final_weights(8, 1)
    assert np.array_equal(weights_8, compute_final_weights(8, 3))
    error_16 = np.abs(weights_16 - weights_32).max()
    error_8 = np.abs(weights_8 - weights_32).max()
    assert 0 < error_16 < error_8 < 0.05 * np.abs(weights_32).max()


def test_rounding_errors_are_sent_in_later_rounds_in_both_directions():
    model = mlp((3,), 1, hidden=())
    vector = np.float32([127, 0.3, -0.2, 0])  # both the global weights and the device's update
    codec = Codec(model, 8)
    compressor = ServerCompressor(model, 8, 1)
    client_state = RecordDict()
    client_references = []
    update_sum = np.zeros(4, dtype=np.float32)
    for round_number in range(1, 21):
        is_selected = round_number % 2 == 1  # the device must keep its residual in the other rounds

        def train_devices(reference, is_selected=is_selected):
            client_references.append(reference)
            return MessageBody(), ModelUpdates(np.empty(0), {0: vector} if is_selected else {})

        payload = from_record(compressor.encode_broadcast(round_number, vector))
        request = Request(setup_json="", run_token="", round=round_number, checksum=compressor.checksum)
        reply_content = process_request(request, payload, train_devices, codec, client_state)
        if is_selected:
            update_sum += codec.decode(from_record(reply_content["arrays"]))
    assert update_sum.tolist() == [1270, 3, -2, 0]
    assert client_references[0].tolist() == [127, 0, 0, 0]
    assert client_references[2] == pytest.approx(vector, abs=1e-5)


def test_a_repeated_round_is_applied_once_and_needs_no_resync(build_strategy):
    expected_weights = run_rounds(build_strategy(), RecordingGrid(), 3)
    strategy = build_strategy()
    grid = RecordingGrid()
    arrays = get_initial_arrays(strategy)
    for round_number in (1, 2, 3):
        run_round(strategy, grid, round_number, arrays)
        arrays = run_round(strategy, grid, round_number, arrays)
    assert np.array_equal(from_record(arrays), expected_weights)
    assert len(set(grid.request_sizes_bytes)) == 1


def perturb_reference(state):
    state["reference"] = to_record(np.nextafter(from_record(state["reference"]), np.float32(9)))


@pytest.mark.slow
@pytest.mark.parametrize("corrupt_state", [perturb_reference, RecordDict.clear])
def test_flowers_loop_resyncs_a_node_within_the_round(build_strategy, corrupt_state):
    def corrupt_second_node_in_round_2(state):
        if len(grid.request_sizes_bytes) == 3:
            corrupt_state(state)

    expected_weights = run_rounds(build_strategy(), RecordingGrid(), 3)
    strategy = build_strategy()
    grid = RecordingGrid()
    grid.on_request = corrupt_second_node_in_round_2
    result = strategy.start(grid, get_initial_arrays(strategy), num_rounds=3)

    size_bytes = grid.request_sizes_bytes[0]
    assert grid.request_sizes_bytes == [*[size_bytes] * 4, FLOAT32_SIZE_BYTES, size_bytes, size_bytes]
    received_bytes = [metrics["received_bytes"] for metrics in result.train_metrics_clientapp.values()]
    assert received_bytes == [4 * size_bytes, 4 * size_bytes + 2 * FLOAT32_SIZE_BYTES, 4 * size_bytes]
    assert grid.get_distinct_references() == {strategy.compressor.reference.tobytes()}
    if corrupt_state is perturb_reference:
        assert np.array_equal(from_record(result.arrays), expected_weights)
    else:  # the node has lost its samples too
        assert [report.stored for report in strategy.reports] == [150, 150, 100, 100]


def test_a_node_that_missed_a_round_is_resynced(build_strategy):
    strategy = build_strategy()
    grid = RecordingGrid()
    arrays = run_round(strategy, grid, 1, get_initial_arrays(strategy))
    first_request, _ = strategy.configure_train(2, arrays, ConfigRecord(), grid)
    with pytest.raises(RunError, match="from 1 of 2 nodes"):
        strategy.aggregate_train(2, grid.send_and_receive([first_request]))
    run_round(strategy, grid, 3, arrays)
    assert (strategy.compressor.received_bytes > FLOAT32_SIZE_BYTES).tolist() == [False, False, True, True]
    assert grid.get_distinct_references() == {strategy.compressor.reference.tobytes()}
    assert [report.stored for report in strategy.reports] == [150, 150, 100, 100]


@pytest.mark.slow
def test_a_second_run_on_the_same_nodes_ignores_the_state_of_the_first(build_strategy):
    grid = RecordingGrid()
    first_weights = run_rounds(build_strategy(), grid, 2)
    second_weights = run_rounds(build_strategy(), grid, 2)
    assert np.array_equal(first_weights, second_weights)
