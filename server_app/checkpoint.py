"""The checkpoint from which a run resumes: one safetensors file that is replaced atomically and holds no pickle.

The tables and the journal are append-only, so the checkpoint holds its round number and not their rows. The journal has
the devices' reports, which are replayed to the policy on resume, so a policy needs no serialisation of its own.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from server_app.config.composition import find_paths
from server_app.config.run_config import KEYS_CHANGEABLE_ON_RESUME
from server_app.output.directory import (
    CHECKPOINT_FILE,
    CONFIG_FILE,
    DEVICES_FILE,
    JOURNAL_FILE,
    ROUNDS_FILE,
    OutputDirectory,
)
from strategies.protocol.messages import StateDict

FORMAT = 1
WEIGHTS_KEY = "weights"  # the array of the global weights; the other arrays are the Strategy's state
APPENDED_FILES = (ROUNDS_FILE, DEVICES_FILE, JOURNAL_FILE)
RESTART_ADVICE = f"restore it from a backup, or delete {CHECKPOINT_FILE} to start the run again from round 1"

_METADATA_KEYS = {"format", "state", "sha256"}
_MIN_INTERVAL_OVER_WRITE_TIME = 20  # so that a large model is saved less often


class Checkpoint(BaseModel, arbitrary_types_allowed=True, ser_json_inf_nan="constants"):
    """The state of a run after one round. The field names are keys in the file's metadata."""

    record: dict[str, int | float]  # the round's row of rounds.csv
    latest: dict[str, int | float]  # the latest value of each column of rounds.csv
    decided: dict[str, Any]  # from `Task.get_initial_state`
    config: dict[str, Any] = {}  # the values that must not change on resume
    sizes_bytes: dict[str, int] = {}  # of the appended files; part of format 1, but a resume counts rows
    journal_crc32: int | None = None  # None in checkpoints of earlier versions, which have no `sha256` either
    arrays: StateDict = {}

    @property
    def round_number(self) -> int:
        return int(self.record["round"])

    @classmethod
    def read(cls, directory: OutputDirectory) -> Self | None:
        """Return the directory's checkpoint, or None if the run ended before its first checkpoint.

        Raises:
            ValueError: If the file is damaged, or config.yaml has changed since it was written.
        """
        file = directory.path / CHECKPOINT_FILE
        if not file.exists():
            return None
        checkpoint = cls._read_verified(file)
        config = _read_fixed_config(directory)
        changed_keys = [key for key in config | checkpoint.config if config.get(key) != checkpoint.config.get(key)]
        if changed_keys:
            raise ValueError(
                f"{', '.join(changed_keys)} in {directory.path / CONFIG_FILE} has been changed since the checkpoint"
            )
        return checkpoint

    @classmethod
    def _read_verified(cls, file: Path) -> Self:
        try:
            with safetensors.safe_open(file, "numpy") as reader:
                metadata = reader.metadata() or {}
                arrays = {name: reader.get_tensor(name) for name in reader.keys()}  # noqa: SIM118
        except (safetensors.SafetensorError, TypeError) as error:  # TypeError: a dtype that NumPy lacks
            raise make_damage_error(file, str(error)) from error
        if metadata.get("format", str(FORMAT)) != str(FORMAT):
            raise ValueError(
                f"{file} is in format {metadata['format']}, and this version of fedsense reads {FORMAT}. "
                f"Upgrade fedsense; if the file is damaged, {RESTART_ADVICE}"
            )
        if metadata.keys() | {"sha256"} != _METADATA_KEYS:
            raise make_damage_error(file, f"the metadata has the keys {sorted(metadata)}")
        try:
            checkpoint = cls.model_validate_json(metadata["state"])
        except ValidationError as error:
            raise make_damage_error(file, "the state cannot be parsed") from error
        has_checksum = "sha256" in metadata or checkpoint.journal_crc32 is not None
        if has_checksum and metadata.get("sha256") != _compute_checksum(metadata["state"], arrays):
            raise make_damage_error(file, "the SHA-256 checksum does not match")
        checkpoint.arrays = arrays
        return checkpoint

    def write(self, directory: OutputDirectory) -> None:
        """Sync the appended files and then write the checkpoint, so that it has its rows even after a power failure."""
        self.config = _read_fixed_config(directory)
        for name in (CONFIG_FILE, *APPENDED_FILES):
            with (directory.path / name).open("ab") as stream:
                os.fsync(stream.fileno())
        if not self.sizes_bytes:
            self.sizes_bytes = {name: (directory.path / name).stat().st_size for name in APPENDED_FILES}
        state = self.model_dump_json(exclude={"arrays"})
        # safetensors saves an array's raw memory, so it must be in C order.
        arrays = {name: np.asarray(values, order="C") for name, values in self.arrays.items()}
        metadata = {"format": str(FORMAT), "state": state, "sha256": _compute_checksum(state, arrays)}
        directory.write_file(CHECKPOINT_FILE, safetensors.numpy.save(arrays, metadata), durable=True)


class CheckpointSchedule:
    """Decides which rounds end with a checkpoint.

    Args:
        min_interval_s: The minimum time between checkpoints, which grows if writing one is slow. 0 selects every round.
    """

    def __init__(self, min_interval_s: float) -> None:
        self._min_interval_s = min_interval_s
        self._interval_s = min_interval_s
        self._checkpoint_time_s = time.perf_counter()
        self._round_duration_s = 0.0

    def is_due(self) -> bool:
        """Return whether the interval will have elapsed after the next round, if that is as long as the previous."""
        return time.perf_counter() + self._round_duration_s - self._checkpoint_time_s >= self._interval_s

    @contextmanager
    def time_round(self) -> Iterator[None]:
        started_s = time.perf_counter()
        yield
        self._round_duration_s = time.perf_counter() - started_s

    @contextmanager
    def time_checkpoint(self) -> Iterator[None]:
        started_s = time.perf_counter()
        yield
        self._checkpoint_time_s = time.perf_counter()
        if self._min_interval_s:
            write_time_s = self._checkpoint_time_s - started_s
            self._interval_s = max(self._min_interval_s, _MIN_INTERVAL_OVER_WRITE_TIME * write_time_s)


def make_damage_error(file: Path, reason: str) -> ValueError:
    return ValueError(f"{file} is damaged ({reason}); {RESTART_ADVICE}")


def _compute_checksum(state: str, arrays: StateDict) -> str:
    """Return the SHA-256 digest of the state and of each array's name, type, shape and values."""
    digest = hashlib.sha256(state.encode())
    for name, values in sorted(arrays.items()):
        little_endian = values.astype(values.dtype.newbyteorder("<"), copy=False)  # as safetensors stores it
        digest.update(json.dumps([name, values.dtype.name, values.shape]).encode())
        digest.update(little_endian.reshape(-1).data)
    return digest.hexdigest()


def _read_fixed_config(directory: OutputDirectory) -> dict[str, Any]:
    """Return the config values that must not change on resume. Paths are set to None, since the data may move."""
    values = {key: value for key, value in directory.read_config().items() if key not in KEYS_CHANGEABLE_ON_RESUME}
    for _, node, name in list(find_paths(values)):
        node[name] = None
    return cast(dict[str, Any], json.loads(json.dumps(values)))  # with the types that they have when read back
