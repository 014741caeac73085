"""Compares the groups of one result type, including their cost to reach a target score."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context, Decimal
from functools import cached_property
from typing import NamedTuple

from fedsense.comparing.groups import Group, SummaryStatistics, build_groups, compute_statistics
from fedsense.comparing.quantities import RESULT_TYPES, Quantity, ResultType
from fedsense.comparing.results import Result

_MAX_PLOTTED_GROUPS = 70
_DEFAULT_TARGET_FRACTION = 0.95  # of the best group's final mean score


class CostToTarget(NamedTuple):
    """A group's cost to reach the target score. A run that did not reach it contributes its total cost."""

    reached_count: int
    terminated_count: int  # runs that completed or diverged; the others are excluded whatever their score
    costs: dict[str, SummaryStatistics]  # by column; empty if no run reached the target

    @property
    def is_lower_bound(self) -> bool:
        """Whether a run did not reach the target, so that the true means are higher and their deviations unknown."""
        return self.reached_count < self.terminated_count


@dataclass(frozen=True)
class Comparison:
    """The groups of one result type and their target score."""

    result_type: ResultType
    groups: list[Group]
    target: float | None = None
    is_target_explicit: bool = False

    @property
    def runs(self) -> list[Result]:
        return [run for group in self.groups for run in group.runs]

    @property
    def score(self) -> Quantity:
        """The score, with the evaluated data split in its name, such as "test accuracy"."""
        score = self.result_type.score
        assert score
        splits = " or ".join(sorted({run.evaluated_on for run in self.runs}))
        return score._replace(name=f"{splits} {score.name}")

    @cached_property
    def costs_to_target(self) -> dict[Group, CostToTarget]:
        """Empty if there is no target."""
        if not self.target:
            return {}
        score_column = self.score.column
        return {group: _compute_cost_to_target(group, score_column, self.target) for group in self.groups}

    def select_plotted_groups(self) -> list[Group]:
        """Return the groups with the highest scores or the shortest plans, up to a limit, in their original order."""
        column = self.result_type.primary_quantity.column
        sign = -1 if self.result_type.score else 1

        def compute_sort_key(group: Group) -> tuple[bool, float]:
            final = group.compute_final_statistics(column)
            return final is None, sign * final.mean if final else 0

        best_groups = set(sorted(self.groups, key=compute_sort_key)[:_MAX_PLOTTED_GROUPS])
        return [group for group in self.groups if group in best_groups]

    def format_target(self) -> str:
        """Return text such as "85% test accuracy"."""
        assert self.target
        score = self.score
        return f"{self.target * score.scale:.6g}{score.unit} {score.name}"

    def describe_target_source(self) -> str:
        """Return text that says how the target was chosen."""
        if self.is_target_explicit:
            return "as given"
        return f"{_DEFAULT_TARGET_FRACTION:.0%} of the best group's final mean, rounded down; --target sets another"


def compare_results(results: Sequence[Result], target: float | None = None) -> list[Comparison]:
    """Return one comparison per result type in `results`. Without `target`, each derives one from its scores."""
    comparisons = []
    for result_type in RESULT_TYPES:
        groups = build_groups([result for result in results if result.result_type is result_type])
        if not groups:
            continue
        effective_target = None
        if result_type.score:
            effective_target = target or _compute_default_target(groups, result_type.score.column)
        comparisons.append(Comparison(result_type, groups, effective_target, is_target_explicit=target is not None))
    return comparisons


def find_target_row(run: Result, score_column: str, target: float) -> dict[str, float] | None:
    """Return the first row of rounds.csv whose score is at least `target`, or None."""
    has_reached = run.rounds[score_column] >= target
    if not has_reached.any():
        return None
    row_index = has_reached.argmax()
    return {name: float(values[row_index]) for name, values in run.rounds.items()}


def _compute_default_target(groups: Sequence[Group], score_column: str) -> float | None:
    """Return a fraction of the best final mean, rounded down to two significant digits, or None if that is 0."""
    final_statistics = [group.compute_final_statistics(score_column) for group in groups]
    best_mean = max((final.mean for final in final_statistics if final), default=0)
    unrounded_target = Decimal(f"{_DEFAULT_TARGET_FRACTION * best_mean:.9g}")
    return float(Context(prec=2, rounding=ROUND_FLOOR).plus(unrounded_target)) or None


def _compute_cost_to_target(group: Group, score_column: str, target: float) -> CostToTarget:
    runs = [run for run in group.runs if run.has_terminated]
    target_rows = [find_target_row(run, score_column, target) for run in runs]
    reached_count = sum(row is not None for row in target_rows)
    cost_rows = [row or run.final for row, run in zip(target_rows, runs, strict=True)]
    costs = {}
    if reached_count:
        for cost in runs[0].result_type.costs:
            statistics = compute_statistics([row.get(cost.column, 0) for row in cost_rows])
            assert statistics
            costs[cost.column] = statistics
    return CostToTarget(reached_count, len(runs), costs)
