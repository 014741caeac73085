"""Reads the runs to which a profile fits a learning curve, and checks that they are comparable."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from fedsense.comparing.discovery import find_results
from fedsense.comparing.inputs import label_inputs
from fedsense.comparing.quantities import SENSING_RUN, UAV_RUN
from fedsense.comparing.results import Result
from fedsense.comparing.settings import find_varying_keys
from server_app.output.directory import DEVICES_FILE, SUMMARY_FILE, OutputDirectory
from server_app.output.run_tables import read_rows
from strategies.errors import BadInputError, convert_input_errors
from uav.mission import Schedule
from uav.problem.learning_curve_fit import Observations

# Runs may differ in these keys and sections, which set the three amounts or do not change the learning.
AMOUNT_KEYS = (
    *("rounds", "schedule", "planner._target_", "planner.samples", "planner.seed"),
    *("mission.accumulation", "mission.compute.min_samples", "mission.convergence", "mission.schedule"),
)
_EXECUTION_KEYS = ("engine", "nodes", "ray_address", "deadline_s", "outage_timeout_s", "quorum", "train.processor")
_MISSION_COST_KEYS = ("mission.radio", "mission.compute", "mission.airframe", "mission.battery", "mission.autopilot")
_MAX_COUNT_DIGITS = 10
_MAX_LISTED_COUNT = 5  # of keys or values in an error message


class _DatasetSummary(BaseModel):
    image_counts: dict[str, int] = Field(default_factory=dict)  # by split


class _DetectorSummary(BaseModel):
    """The fields that a fit needs of summary.json. Earlier versions wrote no `dataset`."""

    schedule: Schedule = "sequential"
    model_mib: float
    data: str
    dataset: _DatasetSummary = _DatasetSummary()


class _DeviceTotals(NamedTuple):
    """The image counts of a devices.csv."""

    trained_images: int
    stored_images: int | None  # in the last round; None unless images accumulate
    max_workload: int  # of one UAV in one round, which dropouts do not change


@dataclass(frozen=True, kw_only=True)
class RunSet:
    """Finished detector runs that differ only in their amounts of training and their seeds."""

    directory: Path
    results: list[Result]
    observations: Observations  # in the order of `results`
    skip_reasons: dict[Path, str]  # by run directory
    config: dict[str, Any]  # the config.yaml of the run with the fewest images trained on
    schedule: Schedule | None  # None if the runs differ in it
    model_mib: float
    data_description: str

    @property
    def uav_count(self) -> int:
        return int(self.config["devices"])

    def describe_skipped_runs(self) -> str:
        """Return a sentence to append to an error message, or an empty string if no run was skipped."""
        return _describe_skipped_runs(self.skip_reasons)


def read_runs(directory: Path) -> RunSet:
    """Read the finished runs under `directory`. Plans are ignored.

    Raises:
        ValueError: There are no finished runs, or they cannot be points of one learning curve.
    """
    results, skip_reasons = _find_finished_runs(directory)
    _check_validation_scores(results)
    _check_same_learning(results)
    summaries = [_read_summary(result.path) for result in results]
    observations = _collect_observations(results, summaries)
    schedules = {summary.schedule for summary in summaries}
    return RunSet(
        directory=directory,
        results=results,
        observations=observations,
        skip_reasons=skip_reasons,
        config=OutputDirectory(results[observations.trained_images.argmin()].path).read_config(),
        schedule=schedules.pop() if len(schedules) == 1 else None,
        model_mib=summaries[0].model_mib,
        data_description=summaries[0].data,
    )


def describe_differences(results: Sequence[Result], ignored_keys: Sequence[str], prefix: str = "") -> str:
    """Return the keys with `prefix` in which `results` differ, with their values, or an empty string.

    Args:
        ignored_keys: Dotted keys, each of which may be a whole section.
    """
    ignored_prefixes = tuple(f"{key}." for key in ignored_keys)
    differences = []
    for key in find_varying_keys([result.settings for result in results]):
        if key.startswith(prefix) and not f"{key}.".startswith(ignored_prefixes):
            values = list(dict.fromkeys(result.settings.get(key, "null") for result in results))
            differences.append(f"{key} ({_join_first(values)})")
    return _join_first(differences)


def _join_first(items: Sequence[str]) -> str:
    text = ", ".join(items[:_MAX_LISTED_COUNT])
    omitted_count = len(items) - _MAX_LISTED_COUNT
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def _find_finished_runs(directory: Path) -> tuple[list[Result], dict[Path, str]]:
    """Return the completed detector runs, and the reason for skipping each other one."""
    try:
        results, skip_reasons = find_results([directory])
    except BadInputError as error:
        raise ValueError(str(error)) from error  # so that the message gets the config key
    finished_runs = []
    for result in results:
        if result.result_type is SENSING_RUN:
            raise ValueError(
                f"{result.path} is a sensing run, which has no mAP50; name a directory that holds only detector runs"
            )
        if result.result_type is not UAV_RUN:
            continue
        if result.status != "completed":
            skip_reasons[result.path] = f"its status is {result.status}"
        elif not 0 <= result.final["map50"] <= 1:
            skip_reasons[result.path] = f"its map50 is {result.final['map50']}, which is not from 0 to 1"
        else:
            finished_runs.append(result)
    if not finished_runs:
        raise ValueError(f"{directory} contains no finished detector run{_describe_skipped_runs(skip_reasons)}")
    return finished_runs, skip_reasons


def _describe_skipped_runs(skip_reasons: dict[Path, str]) -> str:
    if not skip_reasons:
        return ""
    path, reason = next(iter(skip_reasons.items()))
    return f". Skipped runs: {len(skip_reasons)}, such as {path}: {reason}"


def _check_validation_scores(results: Sequence[Result]) -> None:
    test_runs = [result for result in results if result.evaluated_on != "validation"]
    if test_runs:
        raise ValueError(
            f"{len(test_runs)} of the {len(results)} finished runs were scored on test data, such as "
            f"{test_runs[0].path}. Plans must not be tuned on test data; repeat them with validation=true"
        )


def _check_same_learning(results: Sequence[Result]) -> None:
    differences = describe_differences(results, (*AMOUNT_KEYS, *_EXECUTION_KEYS, *_MISSION_COST_KEYS))
    input_labels = list(dict.fromkeys(label_inputs(results).values()))
    if not differences and len(input_labels) > 1:
        differences = f"the content of their input files ({_join_first(input_labels)})"
    if differences:
        raise ValueError(
            f"the runs differ in {differences}. The runs of one learning curve may differ only in the images trained "
            "on, the distinct images, the rounds and the seed"
        )


def _read_summary(directory: Path) -> _DetectorSummary:
    file = directory / SUMMARY_FILE
    with convert_input_errors(f"runs: {file}"):
        return _DetectorSummary.model_validate(json.loads(file.read_bytes()))


def _collect_observations(results: Sequence[Result], summaries: Sequence[_DetectorSummary]) -> Observations:
    max_distinct_images = _get_max_distinct_images(results[0], summaries)
    rows = []
    settings = []
    for result, summary in zip(results, summaries, strict=True):
        round_count = len(result.rounds["round"])
        totals = _read_device_totals(result.path / DEVICES_FILE, round_count, int(result.settings["devices"]))
        if summary.schedule == "accumulate" and totals.stored_images is None:
            raise ValueError(f"{result.path / DEVICES_FILE} lacks the column stored, which its schedule writes")
        available_images = min(totals.stored_images or math.inf, max_distinct_images)
        distinct_images = min(available_images, totals.trained_images)
        rows.append((totals.trained_images, distinct_images, round_count, result.final["map50"]))
        settings.append((totals.max_workload, round_count, available_images))
    index_by_setting = {setting: index for index, setting in enumerate(sorted(set(settings)))}
    trained_images, distinct_counts, rounds, map50 = np.array(rows, dtype=float).T
    setting_index = np.array([index_by_setting[setting] for setting in settings])
    return Observations(trained_images, distinct_counts, rounds, map50, setting_index)


def _get_max_distinct_images(result: Result, summaries: Sequence[_DetectorSummary]) -> float:
    """Return the size of the training split that simulated UAVs draw from. Infinite for real UAVs, or if unknown."""
    if result.settings["sensors"] == "real":
        return math.inf
    for summary in summaries:
        if summary.dataset.image_counts.get("train"):
            return summary.dataset.image_counts["train"]
    if result.settings.get("data._target_") == "learning.detection.scenes.scenes":
        return float(result.settings.get("data.train", math.inf))
    return math.inf


def _read_device_totals(file: Path, round_count: int, uav_count: int) -> _DeviceTotals:
    """Sum a devices.csv. Raise ValueError unless it has one row for each round and UAV, in any order."""
    rows = read_rows(file)
    header = next(rows)
    columns = ["round", "device", "trained", *(["stored"] if "stored" in header else [])]
    if any(header.count(column) != 1 for column in columns):
        raise ValueError(f"{file} needs each of the columns {columns} once, but has {header}")
    counts = np.array([_parse_counts(dict(zip(header, row, strict=False)), columns, file) for row in rows], dtype=float)
    expected_keys = np.indices((round_count, uav_count)).reshape(2, -1).T + np.array([1, 0])
    if len(counts) != len(expected_keys) or not np.array_equal(np.unique(counts[:, :2], axis=0), expected_keys):
        raise ValueError(f"{file} must have one row for each of {round_count} rounds and {uav_count} UAVs")
    counts_by_column = dict(zip(columns, counts.T, strict=True))
    trained = counts_by_column["trained"]
    if not trained.any():
        raise ValueError(f"{file} shows no image trained on; remove that run")
    stored_images = None
    if "stored" in columns:
        stored_images = int(counts_by_column["stored"][counts_by_column["round"] == round_count].sum())
    return _DeviceTotals(int(trained.sum()), stored_images, int(trained.max()))


def _parse_counts(cells: dict[str, str], columns: Sequence[str], file: Path) -> list[int]:
    for column in columns:
        cell = cells.get(column, "")
        if not cell.isdecimal() or len(cell) > _MAX_COUNT_DIGITS:
            raise ValueError(f"{file}: {column} is {cell[:40]!r} in round {cells.get('round')}, but must be a count")
    return [int(cells[column]) for column in columns]
