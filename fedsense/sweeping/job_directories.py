"""Assigns an output directory to each job, reusing the directory of an equal job from a previous sweep."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fedsense.sweeping.job import Job
from fedsense.sweeping.job_records import (
    JobIndex,
    compute_portable_identity,
    has_results,
    read_job_inputs,
    read_job_record,
    write_job_record,
)
from server_app.config.composition import find_input_paths
from server_app.inputs.fingerprints import Fingerprinter
from server_app.inputs.record import Fingerprints, list_changed_inputs, read_fingerprints, require_unchanged
from server_app.output.directory import CONFIG_FILE, JOB_FILE, OutputDirectory, ensure_unused_directory
from strategies.errors import BadInputError, convert_input_errors


@dataclass(frozen=True)
class JobSpec:
    """What a job would compute, before it has a directory."""

    command: str
    config: dict[str, Any]
    overrides: Sequence[str]
    fingerprints: Fingerprints

    @cached_property
    def identity(self) -> str:
        return compute_portable_identity(self.command, self.config, self.fingerprints)

    @cached_property
    def key(self) -> tuple[str, ...]:
        """Equal for two jobs with the same config and the same content of their inputs."""
        return self.identity, *(self.fingerprints[key].digest for key in sorted(self.fingerprints))

    def has_readable_inputs(self) -> bool:
        return all(key in self.fingerprints for key, _, _ in find_input_paths(self.config))


class JobDirectories:
    """Assigns directories to the jobs of one sweep.

    A directory's job.json identifies its job, so the directory can be renamed or moved to another sweep.
    """

    def __init__(self) -> None:
        self._assigned_keys: dict[Path, tuple[str, ...]] = {}
        self._numbered_directories: dict[tuple[str, ...], Path] = {}
        self._index: JobIndex | None = None
        self._next_index = 0
        self.outdated_counts = Counter[str]()  # by changed input: the jobs that run again because of it
        self.unverified_count = 0  # jobs with results but without fingerprints

    def assign_numbered(self, spec: JobSpec, sweep_directory: Path) -> Job:
        """Return the job in its previous directory, or in a new one if its inputs have changed since."""
        if spec.key not in self._numbered_directories:
            directory = self._find_previous_directory(spec, sweep_directory) or self._find_unused_directory(
                sweep_directory
            )
            self._assign_directory(spec, directory)
            self._numbered_directories[spec.key] = directory
        return _build_job(spec, self._numbered_directories[spec.key])

    def assign_named(self, spec: JobSpec, directory: Path) -> Job:
        """Return the job in `directory`, unless that holds the results of another config or of other inputs."""
        with convert_input_errors("out"):
            is_assigned = self._assigned_keys.get(directory, spec.key) != spec.key
            if is_assigned or (
                (directory / JOB_FILE).exists() and not _find_candidate_directories(JobIndex([directory]), spec)
            ):
                raise FileExistsError(f"{directory} belongs to a job with another config; choose another directory")
            changed_inputs = _list_changes(spec, directory) if (directory / JOB_FILE).exists() else []
            if changed_inputs:
                raise FileExistsError(
                    f"the content of {', '.join(changed_inputs)} has changed since the job in {directory} began; "
                    "choose another directory, or move this one"
                )
        self._assign_directory(spec, directory)
        return _build_job(spec, directory)

    def _find_previous_directory(self, spec: JobSpec, sweep_directory: Path) -> Path | None:
        self._index = self._index or JobIndex(file.parent for file in sorted(sweep_directory.glob(f"*/{JOB_FILE}")))
        candidates = [
            path for path in _find_candidate_directories(self._index, spec) if path not in self._assigned_keys
        ]
        outdated_inputs = set[str]()
        for directory in sorted(candidates, key=has_results, reverse=True):
            changed_inputs = _list_changes(spec, directory)
            if not changed_inputs:
                return directory
            # A job on another path is another job of the sweep, not an outdated one.
            recorded_inputs = {f"{key}={value.source}" for key, value in (read_job_inputs(directory) or {}).items()}
            outdated_inputs |= recorded_inputs.intersection(changed_inputs)
        self.outdated_counts.update(outdated_inputs)
        return None

    def _find_unused_directory(self, sweep_directory: Path) -> Path:
        while (sweep_directory / str(self._next_index)).exists():
            self._next_index += 1
        return sweep_directory / str(self._next_index)

    def _assign_directory(self, spec: JobSpec, directory: Path) -> None:
        with convert_input_errors("out"):
            is_new = not (directory / JOB_FILE).exists()
            if is_new:
                ensure_unused_directory(directory)
            if is_new or not has_results(directory):
                write_job_record(directory, spec.identity, spec.overrides, spec.fingerprints)
            elif read_job_record(directory).inputs is None and spec.has_readable_inputs():
                # From now on, a change of the inputs is detected.
                write_job_record(directory, spec.identity, read_job_record(directory).overrides, spec.fingerprints)
                self.unverified_count += bool(spec.fingerprints)
        self._assigned_keys[directory] = spec.key


def build_resumed_job(command: str, config: dict[str, Any], fingerprinter: Fingerprinter) -> Job:
    """Return the job that `resume` names. Raise BadInputError if it is finished but its inputs have changed."""
    job = Job(command, config, Path(config["resume"]))
    if not (job.directory / CONFIG_FILE).exists():
        raise BadInputError(f"resume: {job.directory} has no {CONFIG_FILE}")
    if job.is_finished():  # any other job checks its inputs when it starts
        with convert_input_errors("resume"):
            fingerprints = fingerprinter.fingerprint_inputs(OutputDirectory(job.directory).read_config())
            require_unchanged(read_fingerprints(job.directory) or {}, fingerprints)
    return job


def _build_job(spec: JobSpec, directory: Path) -> Job:
    return Job(spec.command, spec.config | {"out": str(directory)}, directory, spec.fingerprints)


def _find_candidate_directories(index: JobIndex, spec: JobSpec) -> list[Path]:
    return index.find_directories(spec.command, spec.config, spec.identity, spec.overrides)


def _list_changes(spec: JobSpec, directory: Path) -> list[str]:
    """Return the inputs of `spec` that differ from those of the results in `directory`."""
    recorded = read_job_inputs(directory) if has_results(directory) else None
    return list_changed_inputs(recorded or {}, spec.fingerprints)
