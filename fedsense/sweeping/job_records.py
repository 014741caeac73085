"""Computes the identity of a job, stores it in job.json, and indexes job directories by it."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel

from fedsense.sweeping.job_queue import read_json, write_json
from server_app.config.composition import find_input_paths
from server_app.config.defaults import drop_empty_defaults, find_absent_keys
from server_app.inputs.record import Fingerprints, read_fingerprints
from server_app.output.directory import CONFIG_FILE, JOB_FILE, REPORT_FILE, ROUNDS_FILE, SUMMARY_FILE
from strategies.errors import convert_input_errors

FORMAT: Literal[1] = 1


class JobRecord(BaseModel):
    """The content of job.json.

    A record without `inputs` is from an earlier version, whose `identity` includes the input paths and all keys.
    """

    format: Literal[1]
    identity: str
    overrides: list[str] = []
    inputs: Fingerprints | None = None


def compute_identity(command: str, config: Mapping[str, Any]) -> str:
    """Return a hash of the command and the config that ignores `out`, the order of keys, and 1 versus 1.0."""
    canonical_config = json.loads(json.dumps({**config, "out": None}), parse_float=_parse_canonical_number)
    ordered_fleet = json.dumps(canonical_config.get("fleet"))  # the order of its groups determines the device indices
    text = json.dumps([command, canonical_config, ordered_fleet], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def compute_portable_identity(command: str, config: Mapping[str, Any], fingerprinted_keys: Collection[str]) -> str:
    """Return an identity without the paths of fingerprinted inputs, and without optional keys at their default."""
    portable_config = drop_empty_defaults(config)
    for key, node, name in find_input_paths(portable_config):
        if key in fingerprinted_keys:
            node[name] = "<input>"
    return compute_identity(command, portable_config)


def _parse_canonical_number(text: str) -> float:
    value = float(text)
    return int(value) if value.is_integer() else value


def read_job_record(directory: Path) -> JobRecord:
    """Read the job.json in `directory`. Raise BadInputError if it is unreadable or invalid."""
    with convert_input_errors(str(directory / JOB_FILE)):
        try:
            return JobRecord.model_validate(read_json(directory / JOB_FILE))
        except ValueError as error:
            raise ValueError(f"the file is not a job record in format {FORMAT}") from error


def write_job_record(directory: Path, job_identity: str, overrides: Sequence[str], inputs: Fingerprints) -> None:
    record = JobRecord(format=FORMAT, identity=job_identity, overrides=list(overrides), inputs=inputs)
    write_json(directory / JOB_FILE, record.model_dump())


def read_job_inputs(directory: Path) -> Fingerprints | None:
    """Return the input fingerprints that the job recorded when it started, or else those that its sweep recorded."""
    with convert_input_errors("out"):
        fingerprints = read_fingerprints(directory)
    return read_job_record(directory).inputs if fingerprints is None else fingerprints


def has_results(directory: Path) -> bool:
    """Return whether the job has written anything that starting it again would overwrite."""
    return any((directory / name).exists() for name in (ROUNDS_FILE, SUMMARY_FILE, REPORT_FILE))


class JobIndex:
    """Job directories by the identity in their records."""

    def __init__(self, directories: Iterable[Path]) -> None:
        self._by_identity = defaultdict[str, list[Path]](list)
        self._absent_key_sets = set[frozenset[str]]()  # the optional keys that configs of earlier versions lack
        self._unstarted_by_overrides = defaultdict[frozenset[str], list[Path]](list)
        for directory in directories:
            record = read_job_record(directory)
            self._by_identity[record.identity].append(directory)
            if not has_results(directory):
                self._unstarted_by_overrides[frozenset(record.overrides)].append(directory)
            if record.inputs is not None:
                continue
            with suppress(OSError, yaml.YAMLError):
                config_values = yaml.load((directory / CONFIG_FILE).read_bytes(), yaml.CSafeLoader)
                self._absent_key_sets.add(find_absent_keys(config_values))

    def find_directories(
        self, command: str, config: Mapping[str, Any], portable_identity: str, overrides: Sequence[str]
    ) -> list[Path]:
        """Return the directories with this config, regardless of input content, and unstarted ones with `overrides`."""
        identities = [portable_identity]
        identities += [compute_identity(command, drop_empty_defaults(config, keys)) for keys in self._absent_key_sets]
        directories = [path for job_identity in identities for path in self._by_identity.get(job_identity, ())]
        return directories + self._unstarted_by_overrides.get(frozenset(overrides), [])
