"""A run that is interrupted and resumed gives the same results as an uninterrupted one."""

import errno
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import fedsense
from fedsense.engines import local
from learning.server_updates import ServerUpdate
from server_app.output.run_directory import RunDirectory
from strategies.errors import BadInputError, RunError
from tests.support.run_files import (
    TINY_JOINT_RUN,
    TINY_MISSION,
    read_model_vector,
    read_repeatable_outputs,
    read_summary,
    read_table,
)
from tests.support.small_runs import read_files

SMALL_RUN = "devices=3", "rounds=6", "eval_every=3", "model=mlp"
CONTINUOUS_MISSION = (
    *TINY_MISSION,
    "schedule=continuous",
    "wire_bits=8",
    "rounds=3",
    "eval_every=0",
    "mission.battery.capacity_wh=20",
)


def interrupt_after_checkpoint(monkeypatch, *overrides, checkpoint_round, lost_round_count=0):
    """Start a run in ./interrupted, and interrupt it with its last checkpoint at `checkpoint_round`.

    Args:
        lost_round_count: How many rounds are completed after the checkpoint, before the one that is interrupted.
    """
    append_journal_entry = RunDirectory.append_journal_entry
    write_file = RunDirectory.write_file

    def append_and_interrupt(directory, entry):
        append_journal_entry(directory, entry)
        if len(read_table(directory.path, "rounds")) > checkpoint_round + lost_round_count:
            raise KeyboardInterrupt

    def skip_later_checkpoints(directory, name, *arguments, **options):
        if not name.startswith("checkpoint") or len(read_table(directory.path, "rounds")) <= checkpoint_round:
            write_file(directory, name, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(RunDirectory, "append_journal_entry", append_and_interrupt)
        patch.setattr(RunDirectory, "write_file", skip_later_checkpoints)
        with pytest.raises(KeyboardInterrupt):
            fedsense.run(*overrides, "checkpoint_s=0", "out=interrupted")


def read_results(directory):
    """Return the outputs and the summary, without wall times."""
    return read_repeatable_outputs(directory), read_summary(directory) | {"wall_s": None}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "lost_round_count", "expects_theory"),
    [
        ((*SMALL_RUN, "policy=budget", "policy.energy_j=5", "server=fedadam", "wire_bits=8", "fraction=0.6"), 1, False),
        ((*SMALL_RUN, "policy=random", "theory.points=3"), 1, True),
        (CONTINUOUS_MISSION, 0, False),
        ((*TINY_JOINT_RUN, "policy=random"), 0, False),
    ],
    ids=["budget, FedAdam and 8 bits", "theory", "continuous mission", "policy and planner"],
)
def test_a_resumed_run_equals_an_uninterrupted_one(monkeypatch, capsys, overrides, lost_round_count, expects_theory):
    reference_run = fedsense.run(*overrides)
    interrupt_after_checkpoint(monkeypatch, *overrides, checkpoint_round=2, lost_round_count=lost_round_count)
    directory = fedsense.run("resume=interrupted")
    assert "resumed after round 2" in capsys.readouterr().out
    assert read_results(directory) == read_results(reference_run)
    assert {file.name for file in directory.iterdir()} == {file.name for file in reference_run.iterdir()}
    assert not list(directory.glob("checkpoint*"))
    assert (directory / "theory.json").exists() == expects_theory
    if expects_theory:
        assert (directory / "theory.json").read_text() == (reference_run / "theory.json").read_text()


@pytest.mark.slow
def test_a_run_resumes_on_other_nodes_and_from_before_any_checkpoint(monkeypatch, tmp_path):
    reference_run = fedsense.run(*SMALL_RUN, "wire_bits=16")
    interrupt_after_checkpoint(monkeypatch, *SMALL_RUN, "wire_bits=16", checkpoint_round=0, lost_round_count=1)
    directory = fedsense.run(*SMALL_RUN, "wire_bits=16", "resume=interrupted")
    assert read_repeatable_outputs(directory) == read_repeatable_outputs(reference_run)
    (tmp_path / "interrupted").rename("first")
    interrupt_after_checkpoint(monkeypatch, *SMALL_RUN, "wire_bits=16", checkpoint_round=3)
    monkeypatch.setattr(local.LocalGrid.__init__, "__defaults__", (3,))
    directory = fedsense.run("resume=interrupted")
    assert read_table(directory, "devices") == read_table(reference_run, "devices")
    # Equal byte counts show that no node needed the full model again.
    assert read_summary(directory)["received_bytes"] == read_summary(reference_run)["received_bytes"]
    assert (read_model_vector(directory) - read_model_vector(reference_run)).abs().max() < 1e-5


@pytest.mark.slow
def test_a_killed_run_resumes_but_not_while_its_process_exists(tmp_path):
    overrides = *SMALL_RUN, "rounds=60", "eval_every=0"
    command = [sys.executable, "-m", "fedsense", "run", *overrides, "checkpoint_s=0", "out=killed"]
    with subprocess.Popen(command) as server:
        while not (tmp_path / "killed" / "checkpoint.safetensors").exists():
            assert server.poll() is None
            time.sleep(0.005)
        server.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(BadInputError, match="still running"):
                fedsense.run("resume=killed")
        finally:
            server.kill()
    assert read_summary(tmp_path / "killed")["status"] == "running"
    outputs = read_repeatable_outputs(fedsense.run("resume=killed"))
    assert outputs == read_repeatable_outputs(fedsense.run(*overrides))
    (tmp_path / "killed" / "report.html").unlink()
    rows = (tmp_path / "killed" / "rounds.csv").read_text()
    assert (fedsense.run("resume=killed") / "rounds.csv").read_text() == rows  # complete, so not run again


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint_intact(monkeypatch, tmp_path, capsys):
    def fail_third_checkpoint(descriptor):
        if list((tmp_path / "full").glob(".checkpoint*")) and len(read_table(tmp_path / "full", "rounds")) == 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_third_checkpoint)
        with pytest.raises(RunError, match=r"The disk is full.*resume=.*full"):
            fedsense.run(*SMALL_RUN, "checkpoint_s=0", "out=full")
    assert not list((tmp_path / "full").glob(".*"))
    assert read_repeatable_outputs(fedsense.run("resume=full")) == read_repeatable_outputs(fedsense.run(*SMALL_RUN))
    assert "resumed after round 2" in capsys.readouterr().out


class StatefulUpdate(ServerUpdate):
    """A user's server update whose state has a string array, a non-contiguous array and a tensor."""

    def __init__(self):
        self.names = np.array(["a", "b"])
        self.columns = None
        self.velocity = 0

    def step(self, update):
        previous_update = update if self.columns is None else self.columns[:, 0]
        self.columns = np.array([update, previous_update]).T
        self.velocity = 0.5 * self.velocity + torch.from_numpy(update)
        return 0.3 * (self.velocity.numpy() + previous_update)


@pytest.mark.slow
def test_a_sweep_resumes_a_users_server_update_despite_a_lost_summary(monkeypatch, tmp_path):
    overrides = *SMALL_RUN, f"server._target_={__name__}.StatefulUpdate"
    interrupt_after_checkpoint(monkeypatch, *overrides, checkpoint_round=3)
    (tmp_path / "interrupted" / "summary.json").write_text("")
    fedsense.sweep("run", "resume=interrupted", "hydra/launcher=basic")
    assert read_repeatable_outputs(tmp_path / "interrupted") == read_repeatable_outputs(fedsense.run(*overrides))


@pytest.mark.slow
def test_a_resumed_run_keeps_its_engine_unless_it_is_overridden(config, tmp_path):
    RunDirectory.create(config("engine=flower", "checkpoint_s=3", "out=old"))
    assert (config("resume=old").engine, config("resume=old").checkpoint_s) == ("flower", 3)
    assert config("resume=old", "engine=local").engine == "local"


def test_a_new_run_does_not_overwrite_a_users_checkpoint(tmp_path):
    (tmp_path / "checkpoint.safetensors").write_text("user data")
    with pytest.raises(BadInputError, match=r"already contains checkpoint\.safetensors"):
        fedsense.run(*SMALL_RUN, "out=.")


@pytest.mark.slow
def test_a_rejected_resume_changes_no_file(monkeypatch, tmp_path):
    interrupt_after_checkpoint(monkeypatch, *SMALL_RUN, checkpoint_round=2)
    directory = tmp_path / "interrupted"
    file = directory / "checkpoint.safetensors"
    with safe_open(file, "numpy") as checkpoint:
        metadata = checkpoint.metadata()
    assert (metadata["format"], json.loads(metadata["state"])["record"]["round"]) == ("1", 2)

    def assert_rejected(message, *overrides):
        initial_files = read_files(directory)
        with pytest.raises(BadInputError, match=message):
            fedsense.run("resume=interrupted", *overrides)
        assert read_files(directory) == initial_files

    assert_rejected("differ in seed;", *SMALL_RUN, "seed=1")
    assert_rejected("differ in .*rounds", "rounds=100")  # the default value, but as an explicit override
    assert_rejected("out cannot name another", "out=elsewhere")
    assert_rejected("has no config.yaml", "resume=nowhere")
    config = (directory / "config.yaml").read_text()
    (directory / "config.yaml").write_text(config.replace("seed: 0", "seed: 4"))
    assert_rejected("seed in .*config.yaml has been changed")
    (directory / "config.yaml").write_text(config)
    (directory / "devices.csv").write_text("round\n")
    assert_rejected("devices.csv has lost rows")
    save_file(load_file(file), file, metadata | {"format": "2"})
    assert_rejected("is in format 2")
    file.write_bytes(file.read_bytes()[:1000])
    assert_rejected("is damaged")
