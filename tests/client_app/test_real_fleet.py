"""Deployed sensing runs on nodes that are real devices."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fedsense
from strategies.errors import BadInputError, RunError
from strategies.protocol.messages import to_record
from tests.support.digit_devices import create_digit_device, read_stored_names, write_digits
from tests.support.fake_grid import FakeGrid, read_events
from tests.support.run_files import read_summary, read_table

FAST_RUN = ("model=mlp", "model.hidden=[16]", "eval_every=0", "policy=fixed", "train.learning_rate=0.1")

pytestmark = pytest.mark.usefixtures("no_figures")


def read_sample_counts(run_directory):
    """Return the reported sample counts as nested lists [device][round]."""
    counts = [int(row["samples"]) for row in read_table(run_directory, "devices")]
    return np.reshape(counts, (read_summary(run_directory)["rounds"], -1)).T.tolist()


@pytest.mark.slow
def test_server_plans_for_the_connected_devices_and_they_learn():
    create_digit_device("node-0", 0, 200, max_samples=30)
    create_digit_device("node-1", 200, 45, max_samples=20, max_power_w=2, sensor="slow")
    run_directory = FakeGrid(3).run_training(*FAST_RUN, "rounds=5", "train.local_steps=20")

    assert read_events(run_directory)[0] == ("0", "node-2", "left_out", "the node declares no [sensors]")
    assert read_sample_counts(run_directory) == [[30] * 5, [20, 20, 5, 0, 0]]
    first_round = read_table(run_directory, "devices")[:2]
    assert [(row["modality"], row["energy_j"], row["energy_source"]) for row in first_round] == [
        ("inbox", "3.0", "modelled"),
        ("slow", "4.0", "modelled"),
    ]
    nodes = json.loads((run_directory / "nodes.json").read_text())["nodes"]
    assert [node["name"] for node in nodes] == ["node-0", "node-1"]
    summary = read_summary(run_directory)
    assert summary["sensors"] == "real"
    assert summary["measured_energy_j"] == 0
    assert summary["accuracy"] > 0.6


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["paper", "aligned", "budget", "random"])
def test_later_run_starts_from_the_stored_samples(policy):
    create_digit_device("node-0", 0, 30)
    FakeGrid(1).run_training(*FAST_RUN, "rounds=2")
    run_directory = FakeGrid(1).run_training("model=mlp", "rounds=2", f"policy={policy}", "theory.points=1")
    rows = read_table(run_directory, "devices")
    assert [row["samples"] for row in rows] == ["0", "0"]
    assert all(int(row["trained"]) > 0 for row in rows)
    assert "initial_samples: 30" in (run_directory / "config.yaml").read_text()


def contains_sample(messages, digits):
    """Return whether the two middle rows of any digit are in `messages`: as bytes, as floats or as text."""
    records = [record for message in messages for record in message.content.array_records.values()]
    array_bytes = b"".join(array.data for record in records for array in record.values())
    config_text = repr([dict(message.content.config_records) for message in messages]).replace(" ", "")
    for digit in digits:
        pixels = digit[13:15].ravel()
        encodings = (pixels, np.divide(pixels, np.float32(255)), pixels.astype(np.float32))
        if any(encoding.tobytes() in array_bytes for encoding in encodings):
            return True
        if ",".join(map(str, pixels.tolist())) in config_text:
            return True
    return False


@pytest.mark.slow
def test_no_message_contains_a_sample():
    digits = list(create_digit_device("node-0", 0, 60).values())
    grid = FakeGrid(1)
    grid.run_training("model=mlp", "rounds=3", "policy=aligned", "theory.points=3", "checkpoint_s=0")
    assert read_stored_names("node-0")
    assert not contains_sample(grid.message_log, digits)

    # Nor could one fit in another encoding: apart from the update, a report is smaller than a sample.
    replies = [message.content for message in grid.message_log if message.metadata.reply_to_message_id]
    assert {key for reply in replies for record in reply.array_records.values() for key in record} == {"flat"}
    reports = [json.loads(reply["body"]["json"])["reports"][0] | {"survey": None} for reply in replies[1:]]
    assert max(len(json.dumps(report)) for report in reports) < 28 * 28

    replies[-1]["leak"] = to_record(np.divide(digits[7], np.float32(255)))
    assert contains_sample(grid.message_log, digits)


@pytest.mark.slow
def test_samples_of_a_lost_reply_and_of_repeated_rounds_count_once():
    def drop_reply_then_interrupt(node_name, round_number, message, handle):
        reply = handle()
        if (node_name, round_number) == ("node-1", 2):
            grid.activation_times[node_name] = "restarted"
            return None
        if (node_name, round_number) == ("node-1", 3):
            raise KeyboardInterrupt
        return reply

    def reconnect_nodes(node_name, round_number, message, handle):
        resumed_grid.offline.clear()
        return handle()

    digits_by_node = [create_digit_device(f"node-{index}", 100 * index, 90) for index in range(2)]
    grid = FakeGrid(2, drop_reply_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        grid.run_training(*FAST_RUN, "rounds=6", "checkpoint_s=0", "out=out")
    with pytest.raises(BadInputError, match="with `fedsense fleet run`"):
        fedsense.run("resume=out")
    digits_by_node[0] |= write_digits("node-0", 500, 5)

    resumed_grid = FakeGrid(2, reconnect_nodes)
    resumed_grid.offline.add("node-1")  # until round 3 has started
    run_directory = resumed_grid.run_training(*FAST_RUN, "rounds=6", "resume=out")
    assert read_sample_counts(run_directory) == [[20, 20, 20, 20, 15, 0], [20, 0, 0, 60, 10, 0]]
    assert [read_stored_names(f"node-{index}") for index in range(2)] == list(map(sorted, digits_by_node))
    faults = [event[:3] for event in read_events(run_directory) if event[2] != "notice"]
    assert faults == [("2", "node-1", "dead"), ("3", "node-1", "dead")]


@pytest.mark.slow
def test_node_rejects_an_instruction_beyond_its_limits():
    def lower_power_limit(node_name, round_number, message, handle):
        if (node_name, round_number) == ("node-1", 2):
            create_digit_device(node_name, 0, 0, max_power_w=0.5)
        return handle()

    for index in range(2):
        create_digit_device(f"node-{index}", 0, 60)
    (event,) = read_events(FakeGrid(2, lower_power_limit).run_training(*FAST_RUN, "rounds=2"))
    assert event[:3] == ("2", "node-1", "failed")
    assert "power_w is 1.0" in event[3]
    assert len(read_stored_names("node-1")) == 20


@pytest.mark.slow
@pytest.mark.parametrize("change", ["added", "removed"])
def test_round_fails_on_a_node_whose_device_file_is_added_or_removed_during_the_run(change):
    def change_device_file(node_name, round_number, message, handle):
        reply = handle()
        if (node_name, round_number) == ("node-1", 1):
            if change == "added":
                create_digit_device(node_name, 0, 20)
            else:
                Path(node_name, "device.toml").unlink()
        return reply

    if change == "removed":
        for index in range(2):
            create_digit_device(f"node-{index}", 0, 40)
    (event,) = read_events(FakeGrid(2, change_device_file).run_training(*FAST_RUN, "rounds=2"))
    assert event[:3] == ("2", "node-1", "failed")
    assert f"device.toml was {change} after the run started" in event[3]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ("policy=oracle", "modality is None, but node-0 is a real device"),
        ("policy=sample_count", "modality is inbox, but group node-1"),
        ("policy=fixed policy.samples=21", "max_samples=20"),
        ("scenario=uav", r"needs nodes with \[uav\]"),
    ],
)
def test_config_that_the_devices_cannot_run_is_rejected_before_sensing(overrides, expected_message):
    create_digit_device("node-0", 0, 1)
    create_digit_device("node-1", 0, 1, sensor="other")
    device_file = Path("node-1/device.toml")
    device_file.write_text(device_file.read_text().replace("noise_figure = 0.01", "noise_figure = 0.5"))
    with pytest.raises(BadInputError, match=expected_message):
        FakeGrid(2).run_training(*overrides.split())
    assert not Path("node-0/data").exists()


def test_duplicate_names_or_too_many_invalid_nodes_prevent_a_run():
    for index in range(3):
        create_digit_device(f"node-{index}", 0, 1, name="twin")
    with pytest.raises(RunError, match="Duplicate node name twin"):
        FakeGrid().run_training()
    for index in range(2):
        create_digit_device(f"node-{index}", 0, 1, max_samples=0)
    with pytest.raises(RunError, match=r"Too few nodes.*\nnode-0: .*max_samples"):
        FakeGrid().run_training()


@pytest.mark.slow
def test_node_that_reconnects_under_another_name_rejoins_once_its_name_is_restored():
    def interrupt_in_round_2(node_name, round_number, message, handle):
        if round_number == 2:
            raise KeyboardInterrupt
        return handle()

    def restore_device_file(node_name, round_number, message, handle):
        create_digit_device("node-1", 0, 0, name="south")
        grid.activation_times["node-1"] = "restarted"
        return handle()

    create_digit_device("node-0", 0, 60)
    create_digit_device("node-1", 0, 60, name="south")
    with pytest.raises(KeyboardInterrupt):
        FakeGrid(2, interrupt_in_round_2).run_training(*FAST_RUN, "rounds=3", "checkpoint_s=0", "out=out")
    Path("node-1/device.toml").unlink()
    grid = FakeGrid(2, restore_device_file)
    assert read_sample_counts(grid.run_training("resume=out")) == [[20, 20, 20], [20, 0, 20]]


STALE_ROUND_SCRIPT = """
import time
from types import SimpleNamespace
from client_app.mods import lock_round_mod

def report_and_sleep(message, context):
    print(flush=True)
    time.sleep(60)

lock_round_mod(None, SimpleNamespace(node_config={"state": "node-0/state", "device": ""}), report_and_sleep)
"""


@pytest.mark.slow
def test_new_run_kills_the_round_process_of_a_stopped_run():
    create_digit_device("node-0", 0, 20)
    Path("node-0/state").mkdir()
    with subprocess.Popen([sys.executable, "-c", STALE_ROUND_SCRIPT], stdout=subprocess.PIPE) as stale_process:
        stale_process.stdout.readline()
        assert read_sample_counts(FakeGrid(1).run_training(*FAST_RUN, "rounds=1")) == [[20]]
    assert stale_process.returncode == -signal.SIGKILL


def test_server_is_told_of_an_empty_store_and_of_a_source_error_without_its_data():
    create_digit_device("node-0", 0, 1)
    next(Path("node-0").rglob("*.png")).unlink()
    create_digit_device("node-1", 0, 0, source='{ _target_ = "faulty_source.Source" }')
    Path("node-1/faulty_source.py").write_text("class Source:\n  def sense(self, *_): return [(float('36.6;120'), 1)]")
    failure, warning = read_events(FakeGrid(2).run_training(*FAST_RUN, "rounds=1"))
    assert failure[3].endswith("ValueError: could not convert string to float: … (faulty_source.py, line 2)")
    assert warning[1:] == ("node-0", "notice", "no sample has arrived yet, so it has nothing to train on")
