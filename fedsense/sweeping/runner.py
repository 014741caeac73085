"""Runs the jobs of a sweep in batches, skipping those that are already finished."""

import os
import shlex
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fedsense.sweeping.composer import ConfigComposer
from fedsense.sweeping.job import Job
from fedsense.sweeping.job_directories import JobDirectories, JobSpec, build_resumed_job
from fedsense.sweeping.job_process import run_job
from fedsense.sweeping.job_queue import JOB_LOG, JobResult
from fedsense.sweeping.launcher_client import LauncherClient, start_launcher
from fedsense.sweeping.launcher_config import configure_launcher, is_basic_launcher
from fedsense.sweeping.progress import SweepProgress
from fedsense.sweeping.request import SweepRequest
from server_app.inputs.fingerprints import Fingerprinter
from server_app.inputs.record import list_changed_inputs, read_fingerprints
from server_app.output.directory import SWEEP_MARKER, create_timestamped_directory, ensure_unused_directory
from server_app.reports.escaping import escape_single_line
from strategies.common.filesystem import try_lock
from strategies.errors import BadInputError, convert_input_errors


class SweepRunner:
    """Runs batches of jobs. Create it with `open_sweep`."""

    def __init__(self, request: SweepRequest, job_count: int, exit_stack: ExitStack) -> None:
        self.progress = SweepProgress(job_count)
        self._request = request
        self._exit_stack = exit_stack  # owns the directory lock and the launcher process
        self._composer = ConfigComposer(request)
        self._fingerprinter = Fingerprinter()
        self._job_directories = JobDirectories()
        self._swept_keys = {
            override.get_key_element() for override in request.overrides if override.is_sweep_override()
        }
        self._sweep_directory: Path | None = None
        self._launcher: LauncherClient | None = None
        self._results_by_directory: dict[Path, JobResult] = {}
        self._next_job_index = 0
        self._has_numbered_jobs = False

    def acquire_directory(self) -> Path:
        """Return the sweep directory. The first call creates and locks it, so that invalid input creates nothing."""
        if self._sweep_directory:
            return self._sweep_directory
        with convert_input_errors("out"):
            directory = self._request.sweep_directory or create_timestamped_directory("sweep")
            if not (directory / SWEEP_MARKER).exists():
                ensure_unused_directory(directory)
            lock_file = self._exit_stack.enter_context((directory / SWEEP_MARKER).open("ab"))
            if not try_lock(lock_file):
                raise ValueError(f"the sweep in {directory} is still running")
        print(f"Sweep folder: {escape_single_line(directory)}", flush=True)
        self._sweep_directory = directory
        return directory

    def run_batch(self, batch: Sequence[Sequence[str]]) -> list[Path | None]:
        """Run one job per list of overrides, and return the directory of each, or None if it failed."""
        jobs = [self._create_job(overrides) for overrides in batch]
        if not self.progress.ended_count:
            _raise_common_error(jobs)
        self._print_input_notices()

        # Equal jobs share a directory and run once, but each is counted.
        pending_jobs: dict[Path, Job] = {}
        pending_labels = defaultdict[Path, list[str]](list)
        for overrides, job in zip(batch, jobs, strict=True):
            label = " ".join(line for line in overrides if line.partition("=")[0] in self._swept_keys)
            if isinstance(job, BadInputError):
                self.progress.record_result(label, None, JobResult(job.exit_status, str(job)))
            elif job.is_finished():
                self._results_by_directory[job.directory] = JobResult()
                self.progress.record_skip()
            elif job.directory in self._results_by_directory:  # a search has sampled a failed trial again
                self.progress.record_result(label, job, self._results_by_directory[job.directory])
            else:
                pending_jobs[job.directory] = job
                pending_labels[job.directory].append(label)

        for job, result in self._run_jobs(list(pending_jobs.values())):
            self._check_inputs(job)
            self._results_by_directory[job.directory] = result
            for label in pending_labels[job.directory]:
                self.progress.record_result(label, job, result)
        return [self._get_directory_if_succeeded(job) for job in jobs]

    def format_summary(self) -> str:
        """Return the job counts, and how to continue the sweep."""
        command = "The same command"
        if self._has_numbered_jobs and not self._request.sweep_directory:
            out_override = f"out={os.path.relpath(self.acquire_directory())}"
            command += f" with {shlex.quote(out_override)}"
        return f"{self.progress} {command} skips the finished jobs and resumes the others."

    def _create_job(self, overrides: Sequence[str]) -> Job | BadInputError:
        """Compose a job and assign its directory. An error that affects only this job is returned, not raised."""
        job_index = self._next_job_index
        self._next_job_index += 1
        try:
            config = self._composer.compose_job(overrides, job_index)
            if config.get("resume"):
                return build_resumed_job(self._request.command, config, self._fingerprinter)
            spec = JobSpec(self._request.command, config, overrides, self._fingerprinter.fingerprint_inputs(config))
            if config.get("out"):
                return self._job_directories.assign_named(spec, Path(config["out"]))
        except BadInputError as error:
            return error
        self._has_numbered_jobs = True
        return self._job_directories.assign_numbered(spec, self.acquire_directory())

    def _run_jobs(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, JobResult]]:
        """Yield each job with its result. The launcher process starts when it is first needed."""
        if not jobs:
            return
        if not self._launcher:
            shared_directory = self._sweep_directory or jobs[0].directory
            launcher_config = self._composer.resolve_launcher_config(shared_directory)
            if is_basic_launcher(launcher_config):
                for job in jobs:
                    yield job, run_job(job.command, job.config, job.directory)
                return
            settings = configure_launcher(launcher_config, jobs)
            print(f"{settings.capacity} A job's output goes to {JOB_LOG} in its directory.", flush=True)
            self._launcher = self._exit_stack.enter_context(start_launcher(settings, shared_directory))
        _download_datasets(jobs)
        yield from self._launcher.run_jobs(jobs)

    def _get_directory_if_succeeded(self, job: Job | BadInputError) -> Path | None:
        if isinstance(job, BadInputError) or self._results_by_directory[job.directory].exit_status:
            return None
        return job.directory

    def _print_input_notices(self) -> None:
        directories = self._job_directories
        for changed_input, job_count in sorted(directories.outdated_counts.items()):
            print(
                f"The content of {escape_single_line(changed_input)} has changed. "
                "Jobs that run again in new directories: "
                f"{job_count}. Their earlier results are kept.",
                flush=True,
            )
        if directories.unverified_count:
            print(
                f"Jobs without fingerprints, whose inputs are assumed to be unchanged: {directories.unverified_count}.",
                flush=True,
            )
        directories.outdated_counts.clear()
        directories.unverified_count = 0

    def _check_inputs(self, job: Job) -> None:
        """Warn if the job's inputs changed after the sweep started. In a search, which compares jobs, raise instead."""
        with convert_input_errors("out"):
            recorded_fingerprints = read_fingerprints(job.directory) or {}
        changed_inputs = list_changed_inputs(recorded_fingerprints, recorded_fingerprints | job.fingerprints)
        if not changed_inputs:
            return
        message = (
            f"{os.path.relpath(job.directory)} has used another version of {', '.join(changed_inputs)} than the one on "
            "disk when the sweep began"
        )
        if self._request.search_settings:
            raise BadInputError(f"search: {message}; repeat the command in a new process")
        print(f"{escape_single_line(message)}.", flush=True)


def _raise_common_error(jobs: Sequence[Job | BadInputError]) -> None:
    """Raise the error if every job has the same one, since it is then an error in the command."""
    first = jobs[0]
    if isinstance(first, BadInputError) and all(str(job) == str(first) for job in jobs):
        raise first


def _download_datasets(jobs: Sequence[Job]) -> None:
    """Download each dataset once: concurrent jobs would write the same files, and cluster nodes may be offline."""
    data_configs = [job.config.get("data") for job in jobs]
    downloads = {str(config): config for config in data_configs if isinstance(config, dict) and config.get("download")}
    if not downloads:
        return
    from learning.data.dataset import Dataset
    from strategies.common.instantiation import build_component

    for config in downloads.values():
        with suppress(BadInputError):  # the jobs that use this dataset report the error
            build_component("data", config, Dataset)


@contextmanager
def open_sweep(request: SweepRequest, job_count: int) -> Iterator[SweepRunner]:
    """Yield a runner for `job_count` jobs in total. On exit, print a summary, and raise RunError if any job failed."""
    with ExitStack() as exit_stack:
        runner = SweepRunner(request, job_count, exit_stack)
        try:
            yield runner
        except KeyboardInterrupt:
            print(runner.format_summary(), file=sys.stderr, flush=True)
            raise
    print(runner.format_summary(), flush=True)
    runner.progress.raise_failures()
