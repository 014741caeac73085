"""Deployed rounds in which nodes go offline, time out, fail or send invalid replies."""

import io
import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, Error, Message

import fedsense
from strategies.errors import DivergedError, RunError
from strategies.protocol.messages import BODY_KEY, HISTORIES_KEY, from_record, to_record, write_histories
from strategies.protocol.sensing_messages import TrainReply
from tests.strategies.helpers import THREE_DEVICE_RUN, read_device_column, read_event_keys
from tests.support.fake_grid import FakeGrid, create_error_reply, read_events
from tests.support.run_files import read_model_vector, read_repeatable_outputs, read_summary, read_table

pytestmark = pytest.mark.usefixtures("no_figures")


def create_injector(node_name, fault_round, fault):
    """Return a FakeGrid's `inject_fault` that calls `fault(message, handle)` for one node in one round."""

    def inject_fault(name, round_number, message, handle):
        if (name, round_number) == (node_name, fault_round):
            return fault(message, handle)
        return handle()

    return inject_fault


def reply_with_error(message, handle):
    return Message(Error(0, "failed"), reply_to=message)


def get_stored_count(grid, device):
    """Return the number of stored samples in the last report of `device`."""
    stored_counts = {}
    for message in grid.message_log:
        if message.metadata.reply_to_message_id and not message.has_error() and BODY_KEY in message.content:
            reply, _ = TrainReply.unpack(message.content)
            stored_counts |= {report.device: report.stored for report in reply.reports}
    return stored_counts[device]


@pytest.mark.slow
@pytest.mark.parametrize("wire_bits", [32, 8])
def test_a_deployed_run_without_faults_equals_the_local_run(wire_bits):
    overrides = *THREE_DEVICE_RUN, "devices=5", "rounds=3", "policy=random", f"wire_bits={wire_bits}"
    deployed_run = FakeGrid().run_training(*overrides)
    local_run = fedsense.run(*overrides)
    assert read_table(deployed_run, "devices") == read_table(local_run, "devices")
    torch.testing.assert_close(read_model_vector(deployed_run), read_model_vector(local_run), atol=1e-6, rtol=0)
    # No resync was needed, so the nodes have used their state on disk.
    assert read_summary(deployed_run)["received_bytes"] == read_summary(local_run)["received_bytes"]
    assert read_summary(deployed_run)["engine"] == "deployment"
    assert read_events(deployed_run) == []


@pytest.mark.slow
@pytest.mark.parametrize("fault_round", [1, 2])
@pytest.mark.parametrize("wire_bits", [32, 8])
def test_a_node_that_stops_after_sensing_rejoins_with_each_recorded_sample_once(fault_round, wire_bits):
    def inject_fault(name, round_number, message, handle):
        reply = handle()
        if (name, round_number) == ("node-1", fault_round):
            grid.offline.add(name)
            return None
        if round_number == fault_round + 1:
            grid.offline.clear()
        return reply

    grid = FakeGrid(inject_fault=inject_fault)
    run_directory = grid.run_training(*THREE_DEVICE_RUN, "rounds=4", "policy=oracle", f"wire_bits={wire_bits}")
    missed_rounds = fault_round, fault_round + 1
    assert read_event_keys(run_directory) == [(str(round_number), "node-1", "dead") for round_number in missed_rounds]
    expected_counts = [0 if round_number in missed_rounds else 50 for round_number in (1, 2, 3, 4)]
    assert read_device_column(run_directory, "samples", 1) == expected_counts
    assert get_stored_count(grid, 0) == 200
    assert get_stored_count(grid, 1) == 100
    received_bytes = np.diff([0, *(int(row["received_bytes"]) for row in read_table(run_directory, "rounds"))])
    assert received_bytes[fault_round] * 3 == received_bytes[0] * 2  # nothing is sent to a node that is offline


def test_a_late_node_gets_no_request_until_it_has_replied():
    def inject_fault(name, round_number, message, handle):
        if (name, round_number) == ("node-2", 1):
            delayed_replies[message.metadata.message_id] = handle()
            return None
        if round_number == 2:
            grid.deliver_replies(delayed_replies)
        return handle()

    delayed_replies = {}
    grid = FakeGrid(inject_fault=inject_fault)
    run_directory = grid.run_training(*THREE_DEVICE_RUN, "rounds=3", "policy=oracle", "deadline_s=0.05")
    assert read_events(run_directory) == [
        ("1", "node-2", "late", "no reply within deadline_s=0.05"),
        ("2", "node-2", "late", "the node is still busy with an earlier round"),
    ]
    assert read_device_column(run_directory, "samples", 2) == [0, 0, 50]
    assert get_stored_count(grid, 2) == 50


def test_a_node_that_rejoins_is_resynced_in_one_exchange_while_another_is_late():
    def inject_fault(name, round_number, message, handle):
        requests.append((name, round_number))
        if (name, round_number) == ("node-0", 2):
            grid.activation_times[name] = "restarted"
            return None
        if (name, round_number) == ("node-1", 3):
            return None
        return handle()

    requests = []
    grid = FakeGrid(inject_fault=inject_fault)
    run_directory = grid.run_training(*THREE_DEVICE_RUN, "rounds=3", "wire_bits=8", "deadline_s=0.05")
    assert read_event_keys(run_directory) == [("2", "node-0", "dead"), ("3", "node-1", "late")]
    assert requests.count(("node-0", 3)) == 1


def test_a_node_that_restarts_between_two_polls_is_not_awaited():
    def restart_node(message, handle):
        grid.activation_times["node-0"] = "restarted"

    grid = FakeGrid(inject_fault=create_injector("node-0", 1, restart_node))
    run_directory = grid.run_training(*THREE_DEVICE_RUN, "rounds=2", "deadline_s=20")
    assert read_event_keys(run_directory) == [("1", "node-0", "dead")]


@pytest.mark.slow
def test_a_round_without_its_quorum_waits_for_a_node_to_reconnect():
    def reconnect_at_fifth_poll():
        if next(poll_counter) == 5:
            grid.offline.clear()

    def stop_at_first_request(message, handle):
        reply = handle()
        requests.append(message)
        if len(requests) > 1:
            return reply
        grid.offline.add("node-0")
        grid.on_poll = reconnect_at_fifth_poll
        return None

    poll_counter = itertools.count(1)
    requests = []
    grid = FakeGrid(inject_fault=create_injector("node-0", 2, stop_at_first_request))
    overrides = *THREE_DEVICE_RUN, "rounds=3", "quorum=1", "wire_bits=8"
    run_directory = grid.run_training(*overrides)
    assert len(requests) == 2
    assert read_repeatable_outputs(run_directory) == read_repeatable_outputs(FakeGrid().run_training(*overrides))


def test_below_the_quorum_the_run_fails_with_the_error_of_each_node():
    def inject_fault(name, round_number, message, handle):
        if name == "node-0" or round_number == 1:
            return handle()
        return create_error_reply(message, OSError(f"=no camera\x1b[2J on\n<b>{name}"))

    with pytest.raises(RunError, match=r"1 of 3 nodes, and needs 2.\nnode-1: OSError: .*\nnode-2: .* on <b>node-2$"):
        FakeGrid(inject_fault=inject_fault).run_training(*THREE_DEVICE_RUN, "rounds=3", "out=out")
    run_directory = Path("out")
    summary = read_summary(run_directory)
    assert (summary["status"], summary["rounds"]) == ("failed", 1)
    assert read_events(run_directory)[0] == ("2", "node-1", "failed", "OSError: =no camera?[2J on <b>node-1")
    assert "&lt;b&gt;node-1" in (run_directory / "report.html").read_text()


MEASUREMENT = {"alignment": dict.fromkeys(["m1", "m2", "m3"], 1), "sensitivity": 1, "population_variance": 1}
SHORT_DIAGNOSTICS = {"loss": 1, "sketches": [[1], [1]], "smoothness": 1, "top_sensitivity": 1}


def transform_payload(transform):
    """Return a function that applies `transform` to the payload in a reply's content."""

    def corrupt_content(content):
        content["arrays"] = to_record(transform(from_record(content["arrays"]).copy()))

    return corrupt_content


def override_report(**fields):
    """Return a function that sets `fields` in the first report of a reply's content."""

    def corrupt_content(content):
        body = json.loads(content[BODY_KEY]["json"])
        body["reports"][0] |= fields
        content[BODY_KEY]["json"] = json.dumps(body)

    return corrupt_content


class UnpicklingDetector:
    """Creates the file `unpickled` if it is unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def replace_payload_with_pickle(content):
    buffer = io.BytesIO()
    np.save(buffer, np.array([UnpicklingDetector()], dtype=object), allow_pickle=True)
    content["arrays"] = ArrayRecord({"flat": Array("object", (1,), "numpy.ndarray", buffer.getvalue())})


def insert_nan(payload):
    payload.view(np.uint8)[:4] = np.float32([np.nan]).view(np.uint8)
    return payload


@pytest.mark.slow
@pytest.mark.parametrize(
    ("corrupt_content", "wire_bits", "expected_detail", "recorded_sample_count"),
    [
        (transform_payload(insert_nan), 32, "not a number", 50),
        (transform_payload(insert_nan), 8, "not a number", 50),
        (transform_payload(lambda payload: 200 * payload), 32, "diverged", 50),
        (override_report(measurement=MEASUREMENT | {"alignment": {}}), 32, "alignment lacks the sensors", 0),
        (override_report(measurement=MEASUREMENT | {"sensitivity": float("nan")}), 32, "not a number", 0),
        (
            override_report(measurement=MEASUREMENT, survey=SHORT_DIAGNOSTICS),
            32,
            "gradient diagnostics need a measurement and 2 sketches",
            0,
        ),
        (override_report(train_loss=float("nan")), 32, "not a number", 50),
        (transform_payload(lambda payload: payload[:1]), 32, "shape (1,)", 50),
        (transform_payload(lambda payload: payload[1:]), 8, "should be uint8", 50),
        (transform_payload(lambda payload: payload.astype(float)), 32, "is float64", 50),
        (override_report(stored=10**6), 32, "1,000,000 samples stored for device 1, where 0 to 100", 0),
        (override_report(trained=-1), 32, "-1 samples trained on", 0),
        (override_report(choice={"samples": 51}), 32, "51 samples sensed", 0),
        (override_report(energy_j=-1), 32, "reports energy_j=-1", 0),
        (override_report(device=0), 32, "the devices [0], but hosts [1]", 0),
        (override_report(stored="many"), 32, "cannot be read", 0),
        (lambda content: content.pop("arrays"), 32, "cannot be read", 0),
        (lambda content: write_histories(content, {"ledger.totals": np.zeros(3)}), 32, "wrong shape", 0),
        (lambda content: content[BODY_KEY].update({HISTORIES_KEY: b"truncated"}), 32, "not valid safetensors", 0),
        (replace_payload_with_pickle, 32, "cannot be read", 0),
    ],
)
def test_an_invalid_update_is_excluded_and_logged(corrupt_content, wire_bits, expected_detail, recorded_sample_count):
    def corrupt_reply(message, handle):
        reply = handle()
        corrupt_content(reply.content)
        return reply

    overrides = *THREE_DEVICE_RUN, "rounds=2", "policy=oracle", f"wire_bits={wire_bits}"
    run_directory = FakeGrid(inject_fault=create_injector("node-1", 2, corrupt_reply)).run_training(*overrides)
    assert read_event_keys(run_directory) == [("2", "node-1", "left_out")]
    assert expected_detail in read_events(run_directory)[0][3]
    assert read_device_column(run_directory, "samples", 1) == [50, recorded_sample_count]
    assert read_device_column(run_directory, "trained", 1)[1] == 0
    reference_run = FakeGrid(inject_fault=create_injector("node-1", 2, reply_with_error)).run_training(*overrides)
    assert torch.equal(read_model_vector(run_directory), read_model_vector(reference_run))
    assert not Path("unpickled").exists()


def test_a_run_has_diverged_if_every_update_has():
    with pytest.raises(DivergedError, match=r"Lower train\.learning_rate"):
        FakeGrid().run_training(*THREE_DEVICE_RUN, "train.learning_rate=1e20")


@pytest.mark.slow
@pytest.mark.parametrize("first_missed_round", [1, 2])
def test_a_checkpoint_written_while_a_node_is_absent_resumes_on_other_nodes(first_missed_round):
    def inject_fault(name, round_number, message, handle):
        if round_number == 4:
            raise KeyboardInterrupt
        if name == "node-1" and round_number >= first_missed_round:
            return reply_with_error(message, handle)
        return handle()

    overrides = "rounds=5", "policy=oracle", "wire_bits=8", "fleet.initial_samples=7", "checkpoint_s=0", "out=out"
    with pytest.raises(KeyboardInterrupt):
        FakeGrid(inject_fault=inject_fault).run_training(*THREE_DEVICE_RUN, *overrides)
    shutil.rmtree("node-0")
    grid = FakeGrid(1)
    run_directory = grid.run_training("resume=out")
    sensed_count = 50 * (first_missed_round + 1)  # before its absence, and in rounds 4 and 5
    assert [get_stored_count(grid, device) - 7 for device in range(3)] == [250, sensed_count, 250]
    assert sum(read_device_column(run_directory, "samples", 1)) == sensed_count


def test_an_interrupted_round_does_not_repeat_the_warnings_of_the_previous_round(tmp_path):
    def inject_fault(name, round_number, message, handle):
        if round_number == 2:
            raise KeyboardInterrupt
        reply = handle()
        body, _ = TrainReply.unpack(reply.content)
        reply.content[BODY_KEY]["json"] = body.model_copy(update={"notices": ["hello"]}).model_dump_json()
        return reply

    with pytest.raises(KeyboardInterrupt):
        FakeGrid(1, inject_fault).run_training(*THREE_DEVICE_RUN, "rounds=2", f"out={tmp_path / 'out'}")
    assert read_events(tmp_path / "out") == [("1", "node-0", "notice", "hello")]
