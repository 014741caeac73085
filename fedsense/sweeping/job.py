"""A job of a sweep and its metrics."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedsense.sweeping.job_queue import read_json
from server_app.inputs.record import Fingerprints
from server_app.output.directory import JOURNAL_FILE, PLAN_FILE, REPORT_FILE, SUMMARY_FILE
from strategies.errors import convert_input_errors


@dataclass(frozen=True)
class Job:
    """One command with its resolved config and its output directory."""

    command: str
    config: dict[str, Any]  # its `out` or `resume` is `directory`
    directory: Path
    fingerprints: Fingerprints = field(default_factory=dict)  # of its inputs when the sweep started

    def is_finished(self) -> bool:
        """Return whether `directory` holds the job's complete output."""
        if self.command != "run":
            return (self.directory / REPORT_FILE).exists()  # the report is written last
        if (self.directory / JOURNAL_FILE).exists():
            return False
        with suppress(OSError, ValueError, KeyError, TypeError):  # resuming rewrites a missing or corrupt summary
            return bool(read_json(self.directory / SUMMARY_FILE)["status"] == "completed")
        return False


def read_job_metrics(directory: Path) -> dict[str, float]:
    """Return the top-level numbers of a finished job's plan and summary. The summary takes precedence."""
    metrics: dict[str, float] = {}
    for file in (directory / PLAN_FILE, directory / SUMMARY_FILE):
        if file.exists():
            with convert_input_errors(str(file)):
                metrics |= {name: value for name, value in read_json(file).items() if type(value) in (int, float)}
    metrics.pop("format", None)
    return metrics
