"""The sweep's side of the queue: starts the launcher process, submits jobs and polls for their results."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from fedsense.processes import ProcessSupervisor, build_flower_environment, supervise_process
from fedsense.sweeping.job import Job
from fedsense.sweeping.job_queue import (
    POLL_INTERVAL_S,
    QUEUE_SETTINGS,
    JobHandle,
    JobResult,
    get_batch_file,
    write_json,
)
from fedsense.sweeping.launcher_config import LOCAL_RAY_ADDRESS, LaunchSettings
from strategies.errors import RunError

_JOB_SHUTDOWN_TIMEOUT_S = 30.0
_LAUNCHER_EXIT_TIMEOUT_S = 2.0
_LAUNCHER_LOG = "launcher.log"


class LauncherClient:
    """Submits batches of jobs to a running launcher process, one batch at a time."""

    def __init__(self, queue_directory: Path, supervisor: ProcessSupervisor) -> None:
        self._queue_directory = queue_directory
        self._supervisor = supervisor
        self._batch_indices = count()
        self._job_indices = count()
        self._pending_jobs: dict[JobHandle, Job] = {}

    def run_jobs(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, JobResult]]:
        """Submit `jobs`, and yield each with its result in order of completion."""
        self._submit_jobs(jobs)
        while self._pending_jobs:
            if self._supervisor.poll() is not None:
                log_lines = (self._queue_directory / _LAUNCHER_LOG).read_text(errors="replace").strip().splitlines()
                raise RunError("\n".join(["The launcher ended before its jobs:", *log_lines[-10:]]))
            time.sleep(POLL_INTERVAL_S * (1 + len(self._pending_jobs) / 100))  # each poll checks a file per job
            for handle in list(self._pending_jobs):
                result = handle.read_result()
                if result:
                    yield self._pending_jobs.pop(handle), result

    def close(self) -> None:
        """Cancel the pending jobs, wait for the running ones to close their directories, and end the launcher."""
        for handle in self._pending_jobs:
            handle.file.unlink(missing_ok=True)
        deadline_s = time.monotonic() + _JOB_SHUTDOWN_TIMEOUT_S
        while self._supervisor.poll() is None and time.monotonic() < deadline_s and self._has_running_jobs():
            time.sleep(POLL_INTERVAL_S)
        (self._queue_directory / QUEUE_SETTINGS).unlink()
        with suppress(subprocess.TimeoutExpired):
            self._supervisor.wait(_LAUNCHER_EXIT_TIMEOUT_S)

    def _submit_jobs(self, jobs: Sequence[Job]) -> None:
        self._pending_jobs = {JobHandle(self._queue_directory / f"job-{next(self._job_indices)}"): job for job in jobs}
        for handle, job in self._pending_jobs.items():
            write_json(handle.file, {"command": job.command, "config": job.config, "directory": str(job.directory)})
        batch_file = get_batch_file(self._queue_directory, next(self._batch_indices))
        write_json(batch_file, {"job_names": [handle.file.name for handle in self._pending_jobs]})

    def _has_running_jobs(self) -> bool:
        return any(handle.start_marker.exists() and not handle.read_result() for handle in self._pending_jobs)


@contextmanager
def start_launcher(settings: LaunchSettings, shared_directory: Path) -> Iterator[LauncherClient]:
    """Start the launcher process and yield its client. All of its descendants have exited when the context ends.

    Args:
        shared_directory: The parent of the queue directory. Every machine of a cluster must have access to it.
    """
    with TemporaryDirectory(prefix=".queue-", dir=shared_directory, ignore_cleanup_errors=True) as temp_directory:
        queue_directory = Path(temp_directory)
        queue_settings = {
            "launcher": settings.launcher_config,
            "concurrent_launch_count": settings.concurrent_launch_count,
            "thread_count": settings.capacity.thread_count,
            "gpu_ids": settings.capacity.gpu_ids,
        }
        write_json(queue_directory / QUEUE_SETTINGS, queue_settings)
        environment = _build_environment(settings.ray_address, queue_directory)
        command = [sys.executable, "-P", "-m", "fedsense.sweeping.launcher_process", temp_directory]
        with (
            (queue_directory / _LAUNCHER_LOG).open("wb") as log_file,
            supervise_process(command, Path.cwd(), environment, log_file) as supervisor,
        ):
            client = LauncherClient(queue_directory, supervisor)
            try:
                yield client
            finally:
                client.close()


def _build_environment(ray_address: str | None, queue_directory: Path) -> dict[str, str]:
    if not ray_address:
        return os.environ | {"PYTHONPATH": build_flower_environment(queue_directory)["PYTHONPATH"]}
    from fedsense.engines.superlink import build_ray_environment  # a lazy import, because it loads torch

    return build_ray_environment(queue_directory, None if ray_address == LOCAL_RAY_ADDRESS else ray_address)
