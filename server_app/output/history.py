"""The tables and the journal of a resumed run, verified against its checkpoint and truncated to its round."""

import codecs
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Self

from server_app.checkpoint import APPENDED_FILES, RESTART_ADVICE, Checkpoint, make_damage_error
from server_app.output.directory import CHECKPOINT_FILE, DEVICES_FILE, JOURNAL_FILE, ROUNDS_FILE, OutputDirectory
from server_app.output.run_tables import check_last_row, restore_table
from server_app.tasks.base import Task


@dataclass(frozen=True)
class RunHistory:
    checkpoint: Checkpoint
    contents: dict[str, bytes]  # by file name, in the form that fedsense writes

    @classmethod
    def read(cls, directory: OutputDirectory, checkpoint: Checkpoint, task: Task, device_count: int) -> Self:
        """Read the rounds up to the checkpoint's. Raise ValueError if any is missing or damaged."""
        round_count = checkpoint.round_number
        path = directory.path
        try:
            contents = {
                ROUNDS_FILE: restore_table(path / ROUNDS_FILE, task.round_columns, round_count, 1),
                DEVICES_FILE: restore_table(path / DEVICES_FILE, task.device_columns, round_count, device_count),
                JOURNAL_FILE: _restore_journal(path / JOURNAL_FILE, round_count),
            }
            for name in (ROUNDS_FILE, DEVICES_FILE):
                check_last_row(path / name, checkpoint.sizes_bytes[name])
        except (ValueError, FileNotFoundError) as error:
            raise ValueError(f"{error}. Repair the file, {RESTART_ADVICE}") from error
        if checkpoint.journal_crc32 not in (None, zlib.crc32(contents[JOURNAL_FILE])):
            raise make_damage_error(path / JOURNAL_FILE, "the file's checksum differs from the checkpoint's")
        return cls(checkpoint, contents)

    @property
    def journal_crc32(self) -> int:
        return zlib.crc32(self.contents[JOURNAL_FILE])

    def read_journal(self) -> Iterator[str]:
        """Yield the entry of each round."""
        return (line.decode() for line in BytesIO(self.contents[JOURNAL_FILE]))

    def write(self, directory: OutputDirectory) -> None:
        """Replace the files, which drops the rows of the later rounds that are about to be run again."""
        self.checkpoint.sizes_bytes = {name: len(content) for name, content in self.contents.items()}
        self.checkpoint.journal_crc32 = self.journal_crc32
        # Written first: a server that has just ended may have left a later checkpoint, which needs the later rows.
        self.checkpoint.write(directory)
        for name, content in self.contents.items():
            directory.write_file(name, content, durable=True)


def clear_history(directory: OutputDirectory) -> None:
    """Prepare a run that starts at round 1."""
    (directory.path / CHECKPOINT_FILE).unlink(missing_ok=True)
    for name in APPENDED_FILES:
        (directory.path / name).write_bytes(b"")


def extend_journal_crc32(crc32: int, entry: str) -> int:
    """Return the checksum of a journal with the checksum `crc32` after `entry` is appended."""
    return zlib.crc32(f"{entry}\n".encode(), crc32)


def _restore_journal(file: Path, round_count: int) -> bytes:
    with file.open("rb") as stream:
        lines = (line.removeprefix(codecs.BOM_UTF8).strip() for line in stream)
        entries = list(islice(filter(None, lines), round_count))
    if len(entries) < round_count:
        raise ValueError(f"{file} has lost rows since the checkpoint: expected {round_count:,}, found {len(entries):,}")
    return b"\n".join(entries) + b"\n"
