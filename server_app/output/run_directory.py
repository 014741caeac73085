"""Writes and reads the tables, journal, model and summary of a training run."""

import errno
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import polars as pl
import safetensors.torch
from torch import Tensor

from server_app.output.directory import (
    CONFIG_FILE,
    DEVICES_FILE,
    EVENTS_FILE,
    JOURNAL_FILE,
    MODEL_FILE,
    ROUNDS_FILE,
    SUMMARY_FILE,
    OutputDirectory,
)
from server_app.output.summary import Status, Summary
from server_app.reports.escaping import encode_csv
from strategies.common.filesystem import try_lock
from strategies.errors import BadInputError, RunError, convert_input_errors

_COLUMN_TYPES = {
    "round": pl.Int64,
    "device": pl.Int64,
    "samples": pl.Int64,
    "trained": pl.Int64,
    "sensed": pl.Int64,
    "stored": pl.Int64,
    "modality": pl.String,
    "energy_source": pl.String,
    "time_source": pl.String,
}

Row = Mapping[str, object]


class RunDirectory(OutputDirectory):
    """The output directory of a training run."""

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        """Hold an exclusive lock, so that no second server resumes the run, and convert a full disk to RunError."""
        with (self.path / CONFIG_FILE).open("ab") as lock_file:
            if not try_lock(lock_file):
                raise BadInputError(f"resume: the run in {self.path} is still running")
            try:
                yield
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                raise RunError(
                    f"The disk is full. Free some space, and continue from the last checkpoint with resume={self.path}"
                ) from error

    def is_complete(self) -> bool:
        """Return whether the run has completed, including its last step, which removes the journal."""
        if (self.path / JOURNAL_FILE).exists() or not (self.path / SUMMARY_FILE).exists():
            return False
        with convert_input_errors("resume"):
            return self.read_summary().status == "completed"

    def append_journal_entry(self, line: str) -> None:
        with (self.path / JOURNAL_FILE).open("a", encoding="utf-8", newline="\n") as file:
            file.write(f"{line}\n")

    def write_table_headers(self, round_columns: Sequence[str], device_columns: Sequence[str]) -> None:
        self._append_rows(ROUNDS_FILE, [round_columns])
        self._append_rows(DEVICES_FILE, [device_columns])

    def append_round(
        self, round_columns: Sequence[str], round_row: Row, device_columns: Sequence[str], device_rows: Iterable[Row]
    ) -> None:
        """Append one round to devices.csv and rounds.csv. Columns that `round_row` lacks are left empty."""
        rows = ({**device_row, "round": round_row["round"]} for device_row in device_rows)
        self._append_rows(DEVICES_FILE, ([row[column] for column in device_columns] for row in rows))
        self._append_rows(ROUNDS_FILE, [[round_row.get(column) for column in round_columns]])

    def append_events(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Append to events.csv, starting with `header` if the file is new."""
        if not (self.path / EVENTS_FILE).exists():
            rows = [header, *rows]
        self._append_rows(EVENTS_FILE, rows)

    def read_rounds(self) -> pl.DataFrame:
        return pl.read_csv(self.path / ROUNDS_FILE, infer_schema=False, glob=False).cast(pl.Float64)

    def scan_devices(self, round_count: int) -> pl.LazyFrame:
        """Scan the first `round_count` rounds of devices.csv, which may also hold part of an interrupted round."""
        table = pl.scan_csv(self.path / DEVICES_FILE, infer_schema=False, glob=False)
        typed_columns = [pl.col(name).cast(_COLUMN_TYPES.get(name, pl.Float64)) for name in table.collect_schema()]
        return table.with_columns(typed_columns).filter(pl.col("round") <= round_count)

    def write_model(self, state: Mapping[str, Tensor]) -> None:
        self.write_file(MODEL_FILE, safetensors.torch.save({name: tensor.clone() for name, tensor in state.items()}))

    def write_summary(self, summary: Summary) -> None:
        self.write_file(SUMMARY_FILE, summary.model_dump_json(indent=2).encode() + b"\n", durable=True)

    def read_summary(self) -> Summary:
        return Summary.model_validate_json((self.path / SUMMARY_FILE).read_bytes())

    def record_final_status(self, status: Status) -> None:
        """Set the status of a run whose server was stopped before it could record one."""
        if not (self.path / SUMMARY_FILE).exists():
            return
        summary = self.read_summary()
        if summary.status == "running":
            self.write_summary(summary.model_copy(update={"status": status}))

    def _append_rows(self, name: str, rows: Iterable[Sequence[object]]) -> None:
        with (self.path / name).open("ab") as file:
            file.write(encode_csv(rows))
