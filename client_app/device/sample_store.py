"""Reads and writes the samples that a real device has sensed. Each round's samples are one batch."""

import itertools
import json
import sqlite3
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from client_app.device.database import EXCLUDED_TABLE, convert_sqlite_errors, open_database

STORE_FILE = "samples.sqlite"

# Values of the column `kind`.
IMAGE_KIND = "image"  # an image file from a sensor
ARRAY_KIND = "array"  # a .npy file from a sensor; its shape follows, as in "array 28x28"
UAV_IMAGE_KIND = "photo"  # an image file from a UAV, whose label is its boxes as JSON

SampleFilter = Callable[[str, str], bool]  # takes a sample's kind and label


class Sample(NamedTuple):
    data: bytes  # the contents of an image or .npy file
    label: str
    kind: str
    name: str = ""  # its origin, such as a file name or a frame's time
    model_labelled: bool = False


class SensingSummary(NamedTuple):
    """The totals of one or more rounds."""

    sample_count: int
    energy_j: float
    is_energy_measured: bool
    model_labelled_count: int
    warnings: list[str]  # they are sent to the server, so they never include a sample's content


class BatchWriter:
    """Writes one round's samples and marks inside a transaction, and accumulates the round's totals."""

    def __init__(self, store: "DeviceStore", run_id: str, round_number: int) -> None:
        self._store = store
        self._run_id = run_id
        self._round_number = round_number
        self.sample_count = 0
        self.model_labelled_count = 0
        self.energy_j = 0.0
        self.is_energy_measured = False
        self.warnings: list[str] = []

    def is_store_full(self) -> bool:
        """Return whether the store has reached its size limit.

        Call it before sensing each sample. `add_sample` never rejects one, since a sensed sample must not be lost.
        """
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        (size_bytes,) = self._store.connection.execute(query).fetchone()
        return bool(size_bytes >= self._store.limit_bytes)

    def add_sample(self, sample: Sample) -> None:
        connection = self._store.connection
        row = (self._run_id, self._round_number, sample.kind, sample.label, sample.name, sample.model_labelled)
        with convert_sqlite_errors(self._store.file):  # here, so that the error is not attributed to the source
            sample_id = connection.execute("INSERT INTO samples VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid
            connection.execute("INSERT INTO contents VALUES (?, ?)", (sample_id, sample.data))
        self.sample_count += 1
        if sample.model_labelled:
            self.model_labelled_count += 1

    def get_mark(self, key: str) -> str | None:
        """Return the value that a source has stored under `key` in any run, such as its position in a video."""
        with convert_sqlite_errors(self._store.file):
            row = self._store.connection.execute("SELECT value FROM marks WHERE key = ?", (key,)).fetchone()
        return str(row[0]) if row else None

    def set_mark(self, key: str, value: str = "") -> None:
        with convert_sqlite_errors(self._store.file):
            self._store.connection.execute("INSERT OR REPLACE INTO marks VALUES (?, ?)", (key, value))


class SampleSelection:
    """A sequence of stored samples, oldest first, which can be read while the store is open.

    Their IDs are in a temporary SQLite table, so memory use does not grow with their number.
    """

    def __init__(self, store: "DeviceStore", table_name: str, sample_count: int) -> None:
        self._store = store
        self._table_name = table_name
        self._sample_count = sample_count

    def __len__(self) -> int:
        return self._sample_count

    def __getitem__(self, index: int) -> Sample:
        row_id = range(1, self._sample_count + 1)[index]
        query = f"""SELECT data, label, kind, name, model_labelled FROM {self._table_name} AS selected
            JOIN samples USING (id) JOIN contents USING (id) WHERE selected.rowid = ?"""
        with convert_sqlite_errors(self._store.file):
            data, label, kind, name, model_labelled = self._store.connection.execute(query, (row_id,)).fetchone()
        return Sample(data, label, kind, name, bool(model_labelled))


class DeviceStore:
    """A device's sample store, as a context manager. Its methods raise a RunError that names the file and the cause."""

    def __init__(self, directory: Path, limit_mib: float) -> None:
        self.file = directory / STORE_FILE
        self.limit_bytes = limit_mib * 2**20
        self.connection: sqlite3.Connection = open_database(self.file)
        self._selection_ids = itertools.count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def write_batch_once(self, run_id: str, round_number: int, fill_batch: Callable[[BatchWriter], None]) -> None:
        """Call `fill_batch` in one transaction, unless the round already has a batch. An exception rolls it back."""
        with convert_sqlite_errors(self.file), self.connection:
            self.connection.execute("BEGIN IMMEDIATE")
            query = "SELECT 1 FROM batches WHERE run_id = ? AND round = ?"
            if self.connection.execute(query, (run_id, round_number)).fetchone():
                return
            batch = BatchWriter(self, run_id, round_number)
            fill_batch(batch)
            totals = (batch.sample_count, batch.energy_j, batch.is_energy_measured, batch.model_labelled_count)
            row = (run_id, round_number, *totals, json.dumps(batch.warnings))
            self.connection.execute("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    @contextmanager
    def extend_batch(self, run_id: str, round_number: int) -> Iterator[BatchWriter]:
        """Add samples to the round's batch in one transaction. The writer's energy and warnings are not stored."""
        with convert_sqlite_errors(self.file), self.connection:
            self.connection.execute("BEGIN IMMEDIATE")
            batch = BatchWriter(self, run_id, round_number)
            yield batch
            self._add_batch_counts(run_id, round_number, batch.sample_count, batch.model_labelled_count)

    def merge_later_batches(self, run_id: str, round_number: int) -> None:
        """Move the samples of the run's later rounds to `round_number`. For batches that `extend_batch` wrote."""
        condition = "run_id = :run_id AND round > :round"
        parameters = {"run_id": run_id, "round": round_number}
        with convert_sqlite_errors(self.file), self.connection:
            self.connection.execute("BEGIN IMMEDIATE")
            later = self.summarise_rounds(run_id, round_number + 1, sys.maxsize)
            self.connection.execute(f"UPDATE samples SET round = :round WHERE {condition}", parameters)
            self.connection.execute(f"DELETE FROM batches WHERE {condition}", parameters)
            self._add_batch_counts(run_id, round_number, later.sample_count, later.model_labelled_count)

    def _add_batch_counts(self, run_id: str, round_number: int, sample_count: int, model_labelled_count: int) -> None:
        if not sample_count:  # so that an empty poll writes nothing to the disk
            return
        upsert = """INSERT INTO batches VALUES (?, ?, ?, 0, 0, ?, '[]') ON CONFLICT (run_id, round) DO UPDATE
            SET samples = samples + excluded.samples, model_labelled = model_labelled + excluded.model_labelled"""
        self.connection.execute(upsert, (run_id, round_number, sample_count, model_labelled_count))

    def summarise_rounds(self, run_id: str, first_round: int, last_round: int) -> SensingSummary:
        """Sum the rounds from `first_round` to `last_round`. The energy counts as measured only if all of it was."""
        query = """SELECT samples, energy_j, energy_measured, model_labelled, notices
            FROM batches WHERE run_id = ? AND round BETWEEN ? AND ? ORDER BY round"""
        with convert_sqlite_errors(self.file):
            rows = self.connection.execute(query, (run_id, first_round, last_round)).fetchall()
        batches = [SensingSummary._make([*totals, json.loads(warnings_json)]) for *totals, warnings_json in rows]
        measured_flags = [batch.is_energy_measured for batch in batches if batch.energy_j or batch.is_energy_measured]
        return SensingSummary(
            sample_count=sum(batch.sample_count for batch in batches),
            energy_j=sum((batch.energy_j for batch in batches), 0.0),
            is_energy_measured=bool(measured_flags) and all(measured_flags),
            model_labelled_count=sum(batch.model_labelled_count for batch in batches),
            warnings=list(dict.fromkeys(warning for batch in batches for warning in batch.warnings)),
        )

    def get_first_round(self, run_id: str) -> int:
        """Return the run's first round that has a batch, or 0 if none has."""
        query = "SELECT coalesce(min(round), 0) FROM batches WHERE run_id = ?"
        with convert_sqlite_errors(self.file):
            return int(self.connection.execute(query, (run_id,)).fetchone()[0])

    def count_labels(self, run_id: str, rounds: range, include_other_runs: bool) -> Counter[tuple[str, str]]:
        """Count the samples of these rounds by kind and label."""
        query = """SELECT kind, label, count(*) FROM samples
            WHERE iif(run_id = ?, round >= ? AND round < ?, ?) GROUP BY kind, label"""
        with convert_sqlite_errors(self.file):
            rows = self.connection.execute(query, (run_id, rounds.start, rounds.stop, include_other_runs))
            return Counter({(kind, label): count for kind, label, count in rows})

    def count_kinds(self) -> Counter[str]:
        """Count all samples by kind."""
        with convert_sqlite_errors(self.file):
            return Counter(dict(self.connection.execute("SELECT kind, count(*) FROM samples GROUP BY kind")))

    def select_samples(
        self, run_id: str, rounds: range, max_earlier_samples: int, is_usable: SampleFilter
    ) -> SampleSelection:
        """Select the first `max_earlier_samples` usable samples of other runs, and then this run's of `rounds`."""
        table_name = f"temp.selection_{next(self._selection_ids)}"
        insert = f"INSERT INTO {table_name} SELECT id FROM samples WHERE id NOT IN (SELECT id FROM {EXCLUDED_TABLE})"
        insert_earlier = f"{insert} AND run_id != ? AND is_usable(kind, label) ORDER BY id LIMIT ?"
        insert_current = f"{insert} AND run_id = ? AND round >= ? AND round < ? AND is_usable(kind, label) ORDER BY id"
        with convert_sqlite_errors(self.file):
            self.connection.create_function("is_usable", 2, lru_cache(maxsize=1024)(is_usable))
            self.connection.execute(f"CREATE TABLE {table_name} (id INTEGER)")
            earlier_count = self.connection.execute(insert_earlier, (run_id, max_earlier_samples)).rowcount
            current_count = self.connection.execute(insert_current, (run_id, rounds.start, rounds.stop)).rowcount
        return SampleSelection(self, table_name, earlier_count + current_count)
