"""Reads and writes search.json, the record of a search's trials."""

import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any, TypedDict

from fedsense.sweeping.job_queue import read_json, write_json
from server_app.config.overrides import parse_path_override
from server_app.reports.escaping import escape_single_line
from strategies.errors import convert_input_errors

FORMAT = 1


class TrialRecord(TypedDict):
    """An entry of `trials` in search.json."""

    trial: int
    overrides: list[str]  # the sampled values
    value: float | None  # the metric's mean over the seeds; None if a job failed or its plan violates a constraint
    folders: list[str]  # the directories of the jobs that succeeded, relative to the sweep directory


class SearchFile:
    """The search.json in a sweep directory. Writing it never discards the results of a previous search."""

    def __init__(self, directory: Path, settings: dict[str, Any], overrides: Sequence[str]) -> None:
        """Raise BadInputError if the file exists and its search differs in more than paths or a lower trial count."""
        self.path = directory / "search.json"
        self._settings = settings
        self._overrides = sorted(overrides)
        self._previous_content = self._read_previous_content() if self.path.exists() else None

    def write_trials(self, trials: list[TrialRecord], best: TrialRecord | None) -> None:
        """Write all trials so far, unless the file has more. Archive it first if its trials have other results."""
        if self._previous_content and _have_results_changed(self._previous_content["trials"], trials):
            self._archive_content(self._previous_content)
            self._previous_content = None
        if self._previous_content and len(trials) < len(self._previous_content["trials"]):
            return
        content = {
            "format": FORMAT,
            "search": self._settings,
            "overrides": self._overrides,
            "best": best,
            "trials": trials,
        }
        write_json(self.path, content)

    def _read_previous_content(self) -> dict[str, Any]:
        trial_count = self._settings["trials"]
        with convert_input_errors("out"):
            content: dict[str, Any] = read_json(self.path)
            has_same_overrides = _strip_paths(content.get("overrides", [])) == _strip_paths(self._overrides)
            if not has_same_overrides or content["search"] | {"trials": trial_count} != self._settings:
                raise ValueError(f"{self.path} belongs to another search; choose another directory")
            previous_count = len(content["trials"])
            if previous_count > trial_count:
                raise ValueError(f"{self.path} has {previous_count} trials already; search.trials must not be lower")
        return content

    def _archive_content(self, content: dict[str, Any]) -> None:
        candidates = (self.path.with_name(f"search-{index}.json") for index in count(1))
        file = next(candidate for candidate in candidates if not candidate.exists())
        write_json(file, content)
        print(
            f"The trials differ from the earlier ones, whose record is now {escape_single_line(os.path.relpath(file))}."
        )


def _strip_paths(overrides: list[str]) -> list[str]:
    """Reduce each override that sets a path to its key, since jobs identify their inputs by content."""
    return sorted(line.partition("=")[0] if parse_path_override(line) else line for line in overrides)


def _have_results_changed(previous_trials: list[TrialRecord], trials: list[TrialRecord]) -> bool:
    """Return whether a trial that had a value now has a different record, as after a change of the inputs."""
    pairs = zip(previous_trials, trials, strict=False)
    return any(previous["value"] is not None and previous != current for previous, current in pairs)
