"""The files through which a sweep communicates with its workers, which may be on other machines.

The queue is a temporary directory on a shared file system. It holds `settings.json`, a `batch-N.json` with the job
names of each batch, and the files of each `JobHandle`.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from strategies.common.filesystem import replace_file

QUEUE_SETTINGS = "settings.json"  # deleting it ends the launcher process
JOB_LOG = "job.log"  # in the job's output directory
POLL_INTERVAL_S = 0.05


@dataclass(frozen=True)
class JobResult:
    exit_status: int = 0  # of the equivalent single command
    error_message: str = ""


class JobHandle(NamedTuple):
    """The files of one job in the queue. Deleting `file` cancels the job, whether it is pending or running."""

    file: Path  # holds the job's command, config and directory

    @property
    def start_marker(self) -> Path:
        """The file that a worker creates when it starts the job."""
        return self.file.with_suffix(".started")

    def read_result(self) -> JobResult | None:
        """Return the job's result, or None if the job has not ended."""
        result_file = self.file.with_suffix(".result")
        return JobResult(**read_json(result_file)) if result_file.exists() else None

    def write_result(self, result: JobResult) -> None:
        write_json(self.file.with_suffix(".result"), asdict(result))


def get_batch_file(queue_directory: Path, batch_index: int) -> Path:
    return queue_directory / f"batch-{batch_index}.json"


def read_json(file: Path) -> Any:
    return json.loads(file.read_bytes())


def write_json(file: Path, values: Mapping[str, Any]) -> None:
    """Replace `file` atomically, so that a concurrent reader never sees a partial file."""
    replace_file(file, json.dumps(values, indent=2).encode() + b"\n")
