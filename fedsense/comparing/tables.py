"""Builds the tables for the terminal and the HTML page, with rounded values in the displayed units."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from fedsense.comparing.comparison import Comparison
from fedsense.comparing.groups import Group, SummaryStatistics
from fedsense.comparing.quantities import Quantity
from fedsense.comparing.results import Result
from fedsense.comparing.settings import find_varying_keys

_SIGNIFICANT_DIGITS = 4  # of the largest value in a column
_MISSING_VALUE = "–"


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def build_final_table(comparison: Comparison) -> Table:
    """Return each group's final score and costs."""
    groups = comparison.groups
    quantities = comparison.result_type.costs
    if comparison.result_type.score:
        quantities = (comparison.score, *quantities)
    columns = [
        _format_column(quantity, [group.compute_final_statistics(quantity.column) for group in groups])
        for quantity in quantities
    ]
    rows = [[group.label, group.format_run_counts(), *cells] for group, *cells in zip(groups, *columns, strict=True)]
    return Table(["group", "n", *map(_format_heading, quantities)], rows)


def build_target_table(comparison: Comparison) -> Table:
    """Return each group's costs to reach the target."""
    costs = comparison.result_type.costs
    costs_to_target = comparison.costs_to_target
    columns = [
        _format_column(cost, [to_target.costs.get(cost.column) for to_target in costs_to_target.values()])
        for cost in costs
    ]
    rows = []
    for (group, to_target), *cells in zip(costs_to_target.items(), *columns, strict=True):
        if to_target.is_lower_bound and to_target.reached_count:
            cells = [f"> {cell.partition(' ±')[0]}" for cell in cells]
        elif to_target.is_lower_bound:
            cells = ["not reached"] * len(cells)
        rows.append([group.label, f"{to_target.reached_count} of {to_target.terminated_count}", *cells])
    return Table(["group", "reached", *map(_format_heading, costs)], rows)


def build_varying_settings_table(comparison: Comparison) -> Table:
    """Return each group's unabbreviated values of the keys that differ between groups."""
    keys = find_varying_keys([group.settings for group in comparison.groups])
    rows = [
        [group.label, "\n".join(f"{key}={group.settings[key]}" for key in keys if key in group.settings)]
        for group in comparison.groups
    ]
    return Table(["group", "values of the keys that differ"], rows)


def build_common_settings_table(comparison: Comparison) -> Table:
    """Return the settings that all groups share."""
    varying_keys = set(find_varying_keys([group.settings for group in comparison.groups]))
    rows = [[key, value] for key, value in comparison.groups[0].settings.items() if key not in varying_keys]
    return Table(["key", "value"], rows)


def build_runs_table(comparison: Comparison) -> Table:
    """Return a row for every run, including the duplicates."""
    quantity = comparison.result_type.primary_quantity
    rows = []
    for group in comparison.groups:
        rows += [_format_run_row(group, run, run.status, quantity) for run in group.runs]
        rows += [
            _format_run_row(group, run, f"{run.status}; a duplicate, excluded", quantity)
            for run in group.duplicate_runs
        ]
    return Table(["group", "seed", "status", "rounds", f"last {quantity.title}", "directory", "error"], rows)


def _format_run_row(group: Group, run: Result, status: str, quantity: Quantity) -> list[str]:
    last_value = _MISSING_VALUE
    if quantity.column in run.final:
        last_value = f"{run.final[quantity.column] * quantity.scale:.5g}"
    round_count = run.final.get("round", 0)
    return [group.label, str(run.seed), status, f"{round_count:.0f}", last_value, str(run.path), run.error]


def _format_heading(quantity: Quantity) -> str:
    return quantity.title.replace(" (", "\n(")


def _format_column(quantity: Quantity, column: list[SummaryStatistics | None]) -> list[str]:
    """Format each entry as "mean ± std", all with the same number of decimals."""
    entries = [statistics for statistics in column if statistics]
    show_std = True
    if quantity.column == "round":
        show_std = any(statistics.std for statistics in entries)
        decimals = 1 if show_std else 0
    else:
        decimals = _choose_decimals(statistics.mean * quantity.scale for statistics in entries)

    def format_cell(statistics: SummaryStatistics | None) -> str:
        if not statistics:
            return _MISSING_VALUE
        text = f"{statistics.mean * quantity.scale:,.{decimals}f}"
        if show_std and statistics.std is not None:
            text += f" ± {statistics.std * quantity.scale:,.{decimals}f}"
        return text

    return list(map(format_cell, column))


def _choose_decimals(means: Iterable[float]) -> int:
    """Return the number of decimals that shows `_SIGNIFICANT_DIGITS` of the largest mean and two of the smallest."""
    exponents = [math.floor(math.log10(mean)) for mean in means if 0 < mean < math.inf] or [1]
    return max(0, _SIGNIFICANT_DIGITS - 1 - max(exponents), 1 - min(exponents))
