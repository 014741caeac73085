"""Sensing runs on a small synthetic table, and a way to interrupt them."""

from pathlib import Path

import numpy as np
import pytest

from server_app.output.run_directory import RunDirectory

TABLE_RUN = ("data=arrays", "data.root=table.csv", "model=mlp", "model.hidden=[8]", "devices=2", "rounds=4")


def write_table(file="table.csv", seed=0):
    labels = np.arange(60) % 2
    features = np.random.default_rng(seed).normal(size=(60, 2)) + labels[:, None]
    rows = (f"{a:+.2f},{b:+.2f},{label}\n" for (a, b), label in zip(features, labels, strict=True))
    Path(file).write_text("a,b,label\n" + "".join(rows))


def interrupt_run(function, *arguments, round_count=3):
    """Call `function`, and interrupt it when `round_count` rounds have rows, before the last one's checkpoint."""
    append_entry = RunDirectory.append_journal_entry
    entries = []

    def append_and_interrupt(run_directory, entry):
        append_entry(run_directory, entry)
        entries.append(entry)
        if len(entries) == round_count:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RunDirectory, "append_journal_entry", append_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            function(*arguments, "checkpoint_s=0")


def read_files(directory):
    return {file: file.read_bytes() for file in Path(directory).rglob("*") if file.is_file()}
