"""Groups the runs that differ only in their seed, and computes statistics over the seeds."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from fedsense.comparing.inputs import label_inputs
from fedsense.comparing.labels import Label, build_labels
from fedsense.comparing.results import Array, Result


class SummaryStatistics(NamedTuple):
    mean: float
    std: float | None  # sample standard deviation (n − 1); None for a single value
    values: Sequence[float]


def compute_statistics(values: Sequence[float]) -> SummaryStatistics | None:
    """Return the mean and standard deviation of `values`, or None if there are no values."""
    if not values:
        return None
    if len(values) == 1:
        std = None
    elif len(set(values)) == 1:
        std = 0.0  # np.std can return a rounding error
    else:
        std = float(np.std(values, ddof=1))
    return SummaryStatistics(statistics.fmean(values), std, values)


class Curve(NamedTuple):
    """Per-round statistics over runs, by column of rounds.csv."""

    run_count: int
    mean: dict[str, Array]
    std: dict[str, Array]  # NaN for a single run


@dataclass(frozen=True, eq=False)
class Group:
    """Runs that differ only in their seed."""

    label_sections: Label
    runs: list[Result]  # one per seed
    duplicate_runs: list[Result]  # other runs of the same seeds, which are excluded from all statistics
    implied_tokens: Sequence[str] = ()  # see `build_labels`

    @property
    def label(self) -> str:
        return " ".join(self.label_sections.values())

    @property
    def settings(self) -> dict[str, str]:
        return self.runs[0].settings

    @cached_property
    def completed_runs(self) -> list[Result]:
        return [run for run in self.runs if run.status == "completed"]

    def format_unfinished_counts(self) -> str:
        """Return text such as "1 diverged, 2 running", which is empty if all runs completed."""
        counts = Counter(run.status for run in self.runs if run.status != "completed")
        return ", ".join(f"{count} {status}" for status, count in counts.items())

    def format_run_counts(self) -> str:
        """Return the number of completed runs and those of the others, such as "2 +1 diverged"."""
        completed_count = len(self.completed_runs)
        if completed_count == len(self.runs):
            return str(completed_count)
        return f"{completed_count} +{self.format_unfinished_counts()}"

    def compute_final_statistics(self, column: str) -> SummaryStatistics | None:
        """Return the statistics of the final values of `column` over the completed runs, if there are any."""
        return compute_statistics([run.final[column] for run in self.completed_runs])

    def compute_curve(self, column: str) -> Curve | None:
        """Return statistics at the rounds in which every run has a value in `column`, or None if no run has one.

        Unfinished runs are used only if no run completed.
        """
        tables = [run.select_rounds_with(column) for run in self.completed_runs or self.runs]
        tables = [table for table in tables if len(table["round"])]
        if not tables:
            return None
        common_rounds = reduce(np.intersect1d, (table["round"] for table in tables))
        masks = [np.isin(table["round"], common_rounds) for table in tables]
        curve = Curve(len(tables), mean={}, std={})
        for name in tables[0]:
            if all(name in table for table in tables):
                values = np.array([table[name][mask] for table, mask in zip(tables, masks, strict=True)])
                curve.mean[name] = values.mean(0)
                curve.std[name] = values.std(0, ddof=1) if len(tables) > 1 else np.full_like(values[0], math.nan)
        return curve


def build_groups(results: Sequence[Result]) -> list[Group]:
    """Group results of one type by their settings, code, inputs and data preparation, in order of first occurrence."""
    input_labels = label_inputs(results)
    runs_by_settings = group_by(results, lambda run: frozenset(run.settings.items()))
    settings_labels, implied_tokens = build_labels([runs[0].settings for runs in runs_by_settings])
    has_mixed_preparation = len({run.preparation_version for run in results} - {None}) > 1
    groups = []
    for runs, settings_label in zip(runs_by_settings, settings_labels, strict=True):
        has_mixed_code = len({run.code_fingerprint for run in runs}) > 1
        for comparable_runs in group_by(
            runs, lambda run: (run.code_fingerprint, input_labels[run], run.preparation_version)
        ):
            first_run = comparable_runs[0]
            label = dict(settings_label)
            if input_labels[first_run]:
                label["inputs"] = input_labels[first_run]
            if has_mixed_preparation and first_run.preparation_version:
                label["preparation_version"] = f"preparation_version={first_run.preparation_version}"
            if has_mixed_code:
                label["code"] = f"code={first_run.code_fingerprint[:8]}"
            groups += _split_by_name(comparable_runs, label, implied_tokens)
    return groups


def _split_by_name(runs: list[Result], label: Label, implied_tokens: Sequence[str]) -> list[Group]:
    """Return one group per run name if any seed occurs under two names, and otherwise a single group.

    A name does not affect a result, but repeating a seed under another name indicates an intended comparison.
    """
    if len({(run.seed, run.name) for run in runs}) == len({run.seed for run in runs}):
        return [_build_group(runs, label, implied_tokens)]
    return [
        _build_group(named_runs, label | {"name": f"name={named_runs[0].name}"}, implied_tokens)
        for named_runs in group_by(runs, lambda run: run.name)
    ]


def _build_group(runs: list[Result], label: Label, implied_tokens: Sequence[str]) -> Group:
    """Select one run per seed regardless of its score: the latest, with precedence for those that terminated."""
    runs_by_seed = group_by(sorted(runs, key=lambda run: run.seed), lambda run: run.seed)
    selected_runs = [max(seed_runs, key=lambda run: (run.has_terminated, run.modified_s)) for seed_runs in runs_by_seed]
    duplicate_runs = sorted(set(runs) - set(selected_runs), key=lambda run: run.path)
    return Group(label, selected_runs, duplicate_runs, implied_tokens)


def group_by[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Partition `items` by `key`, in order of first occurrence."""
    items_by_key = defaultdict[Hashable, list[Item]](list)
    for item in items:
        items_by_key[key(item)].append(item)
    return list(items_by_key.values())
