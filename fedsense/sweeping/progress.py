"""Counts a sweep's jobs, and prints a line as each one ends."""

import os

from fedsense.sweeping.job import Job, read_job_metrics
from fedsense.sweeping.job_queue import JobResult
from server_app.reports.escaping import escape_single_line
from strategies.errors import BadInputError, RunError

_RUN_METRICS = ("accuracy", "map50", "energy_j", "mission_time_s")
_PLAN_METRICS = ("total_time_s",)


class SweepProgress:
    """The numbers of succeeded, skipped and failed jobs. `str` gives a one-line summary."""

    def __init__(self, job_count: int) -> None:
        self._job_count = job_count
        self._succeeded_count = 0
        self._skipped_count = 0
        self._failures: list[JobResult] = []  # each error message starts with the job's name

    @property
    def ended_count(self) -> int:
        return self._succeeded_count + self._skipped_count + len(self._failures)

    def record_skip(self) -> None:
        """Count a job that was already finished."""
        self._skipped_count += 1

    def record_result(self, label: str, job: Job | None, result: JobResult) -> None:
        """Count a job that has ended, and print its line.

        Args:
            label: The job's values of the swept keys.
            job: None if it failed before it had a directory.
        """
        name_parts = [os.path.relpath(job.directory)] if job else []
        if label:
            name_parts.append(label)
        name = "  ".join(name_parts) or "the job"
        if job and not result.exit_status:
            self._succeeded_count += 1
            status_text = f"done    {name}  {_format_metrics(job)}"
        else:
            error_message = f"{name}: {' '.join(result.error_message.split())}"
            self._failures.append(JobResult(result.exit_status, error_message))
            status_text = f"FAILED  {error_message}"
        width = len(str(self._job_count))
        print(f"[{self.ended_count:>{width}}/{self._job_count}] {escape_single_line(status_text)}".rstrip(), flush=True)

    def __str__(self) -> str:
        counts = {
            "done": self._succeeded_count,
            "finished before": self._skipped_count,
            "failed": len(self._failures),
            "not finished": self._job_count - self.ended_count,
        }
        return f"Jobs: {', '.join(f'{count} {status}' for status, count in counts.items() if count)}."

    def raise_failures(self) -> None:
        """Raise RunError if any job failed, or its subclass BadInputError if every failure was bad input."""
        if not self._failures:
            return
        lines = [f"{len(self._failures)} of {self._job_count} jobs failed:"]
        lines += [failure.error_message for failure in self._failures]
        is_bad_input = all(failure.exit_status == BadInputError.exit_status for failure in self._failures)
        error_type = BadInputError if is_bad_input else RunError
        raise error_type("\n  ".join(lines))


def _format_metrics(job: Job) -> str:
    metrics = read_job_metrics(job.directory)
    names = _RUN_METRICS if job.command == "run" else _PLAN_METRICS
    return "  ".join(f"{name} {metrics[name]:.5g}" for name in names if name in metrics)
