import os
import signal
import sqlite3
import stat
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from client_app.device import database
from client_app.device.sample_store import DeviceStore, Sample, SensingSummary
from strategies.errors import BadInputError, RunError

STORE_PATH = Path("data/samples.sqlite")


def open_store():
    return DeviceStore(STORE_PATH.parent, limit_mib=100)


def add_samples(batch, count, size_bytes=1):
    """Add samples that are labelled 1, 2, … across batches, with the last label kept in a mark."""
    for _ in range(count):
        label = str(int(batch.get_mark("last_label") or 0) + 1)
        batch.set_mark("last_label", label)
        batch.add_sample(Sample(bytes(size_bytes), label, "kind"))


def write_round(store, round_number, count, size_bytes=1):
    store.write_batch_once("run", round_number, partial(add_samples, count=count, size_bytes=size_bytes))


def select_all(store):
    return store.select_samples("run", range(10**6), 10**6, lambda *_: True)


def test_store_is_readable_only_by_its_owner():
    with open_store():
        assert stat.S_IMODE(STORE_PATH.stat().st_mode) == 0o600
        assert stat.S_IMODE(STORE_PATH.parent.stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("statement", "expected_message"),
    [
        ("PRAGMA user_version = 2", "has format 2"),
        ("PRAGMA application_id = 0", "not a fedsense store"),
        (None, "not a fedsense store"),
    ],
)
def test_newer_or_foreign_file_is_rejected_and_not_modified(statement, expected_message):
    with open_store(), closing(sqlite3.connect(STORE_PATH)) as connection:
        if statement:
            connection.execute(statement)
        else:
            STORE_PATH.write_text("my notes\n" * 100)
    content = STORE_PATH.read_bytes()
    with pytest.raises(BadInputError, match=expected_message):
        open_store()
    assert STORE_PATH.read_bytes() == content
    assert list(STORE_PATH.parent.iterdir()) == [STORE_PATH]


def test_full_disk_loses_nothing_and_the_round_can_be_repeated():
    with open_store() as store:
        write_round(store, 1, count=2)
        store.connection.execute("PRAGMA max_page_count = 30")  # SQLite then fails as it does on ENOSPC
        with pytest.raises(RunError, match="the disk is full"):
            write_round(store, 2, count=3, size_bytes=50_000)
        assert len(select_all(store)) == 2
    with open_store() as store:
        write_round(store, 2, count=3, size_bytes=50_000)
        assert [sample.label for sample in select_all(store)] == list("12345")


def test_concurrent_writer_gets_an_error(monkeypatch):
    monkeypatch.setattr(database, "_BUSY_TIMEOUT_S", 0)
    with open_store() as first, open_store() as second, pytest.raises(RunError, match="another process"):
        first.write_batch_once("run", 1, lambda _: write_round(second, 1, count=1))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_partly_written_batch_is_rolled_back_after_a_kill():
    def add_samples_and_kill(batch):
        add_samples(batch, count=8, size_bytes=2**20)
        os.kill(os.getpid(), signal.SIGKILL)

    with open_store() as store:
        write_round(store, 1, count=2)
    child_pid = os.fork()
    if child_pid == 0:
        try:
            open_store().write_batch_once("run", 2, add_samples_and_kill)
        finally:
            os._exit(1)
    os.waitpid(child_pid, 0)
    assert STORE_PATH.stat().st_size > 2**22
    with open_store() as store:
        write_round(store, 2, count=1)
        assert [sample.label for sample in select_all(store)] == list("123")


def test_energy_counts_as_measured_only_if_all_of_it_was():
    def set_energy(energy_j, is_measured, batch):
        batch.energy_j = energy_j
        batch.is_energy_measured = is_measured
        batch.warnings.append("same")

    with open_store() as store:
        for round_number, (energy_j, is_measured) in enumerate([(1, True), (0, False), (2, True), (4, False)], 1):
            store.write_batch_once("run", round_number, partial(set_energy, energy_j, is_measured))
        assert store.summarise_rounds("run", 1, 3) == SensingSummary(0, 3, True, 0, ["same"])
        assert store.summarise_rounds("run", 1, 4) == SensingSummary(0, 7, False, 0, ["same"])
        assert store.summarise_rounds("run", 2, 2) == SensingSummary(0, 0, False, 0, ["same"])


def count_steps_to_read_last_sample(store):
    """Count the instructions that SQLite's virtual machine executes."""
    selection = select_all(store)
    steps = []
    store.connection.set_progress_handler(lambda: steps.append(1), 1)
    assert selection[-1].label == str(len(selection))
    store.connection.set_progress_handler(None, 0)
    return len(steps)


def test_cost_of_reading_a_sample_does_not_grow_with_the_store():
    with open_store() as store:
        write_round(store, 1, count=10)
        small_store_steps = count_steps_to_read_last_sample(store)
        write_round(store, 2, count=3000)
        assert count_steps_to_read_last_sample(store) <= small_store_steps
