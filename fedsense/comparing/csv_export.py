"""Renders the CSV files of a report, at full precision and in the units that the column names state."""

import math
import re
from collections.abc import Iterator, Sequence

from fedsense.comparing.comparison import Comparison, find_target_row
from fedsense.comparing.groups import Group, SummaryStatistics
from fedsense.comparing.settings import find_varying_keys
from server_app.reports.escaping import encode_csv

Row = dict[str, object]

_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?(e[-+]\d+)?")


def render_csv_files(comparisons: Sequence[Comparison]) -> dict[str, bytes]:
    """Return the content of each CSV file that has rows, by file name."""
    row_builders = {"groups.csv": _build_group_rows, "runs.csv": _build_run_rows, "curves.csv": _build_curve_rows}
    files = {}
    for file_name, build_rows in row_builders.items():
        rows = [
            {"kind": comparison.result_type.name} | row for comparison in comparisons for row in build_rows(comparison)
        ]
        if rows:
            header = list(dict.fromkeys(column for row in rows for column in row))
            header.sort(key=lambda column: column.startswith("config."))
            files[file_name] = encode_csv([header, *(map(row.get, header) for row in rows)])
    return files


def _build_group_rows(comparison: Comparison) -> Iterator[Row]:
    varying_keys = find_varying_keys([group.settings for group in comparison.groups])
    for group in comparison.groups:
        row: Row = {
            "group": group.label,
            "n": len(group.completed_runs),
            "unfinished": group.format_unfinished_counts(),
            "seeds": " ".join(str(run.seed) for run in group.completed_runs),
            "evaluated_on": group.runs[0].evaluated_on,
        }
        for quantity in comparison.result_type.quantities:
            row |= _build_statistics_cells(quantity.column, group.compute_final_statistics(quantity.column))
        if comparison.target:
            row |= _build_target_cells(comparison, group)
        yield row | _build_config_cells(group, varying_keys)


def _build_statistics_cells(name: str, statistics: SummaryStatistics | None) -> Row:
    return {f"{name}_mean": statistics and statistics.mean, f"{name}_sd": statistics and statistics.std}


def _build_target_cells(comparison: Comparison, group: Group) -> Row:
    to_target = comparison.costs_to_target[group]
    cells: Row = {"target": comparison.target, "reached": to_target.reached_count, "tried": to_target.terminated_count}
    for cost in comparison.result_type.costs:
        name = f"{cost.column}_to_target"
        statistics = to_target.costs.get(cost.column)
        if statistics and to_target.is_lower_bound:
            cells |= _build_statistics_cells(name, None)
            cells[f"{name}_above"] = statistics.mean
        else:
            cells |= _build_statistics_cells(name, statistics)
            cells[f"{name}_above"] = None
    return cells


def _build_config_cells(group: Group, keys: Sequence[str]) -> Row:
    cells: Row = {}
    for key in keys:
        value = group.settings.get(key, "")
        # `csv_bytes` would escape a string that starts with "-" as a formula.
        cells[f"config.{key}"] = float(value) if _NEGATIVE_NUMBER.fullmatch(value) else value
    return cells


def _build_run_rows(comparison: Comparison) -> Iterator[Row]:
    result_type = comparison.result_type
    for group in comparison.groups:
        averaged_runs = set(group.completed_runs)
        for run in (*group.runs, *group.duplicate_runs):
            row: Row = {"group": group.label, "seed": run.seed, "status": run.status, "in_mean": run in averaged_runs}
            row |= {quantity.column: run.final.get(quantity.column) for quantity in result_type.quantities}
            if comparison.target and result_type.score:
                target_row = find_target_row(run, result_type.score.column, comparison.target) or {}
                row |= {f"{cost.column}_to_target": target_row.get(cost.column) for cost in result_type.costs}
            yield row | {
                "evaluated_on": run.evaluated_on,
                "code": run.code_fingerprint,
                "folder": str(run.path),
                "error": run.error,
            }


def _build_curve_rows(comparison: Comparison) -> Iterator[Row]:
    result_type = comparison.result_type
    if not result_type.score:
        return
    names = [quantity.column for quantity in result_type.quantities if quantity.column != "round"] + ["train_loss"]
    for group in comparison.groups:
        curve = group.compute_curve(result_type.score.column)
        if not curve:
            continue
        columns = {}
        for name in names:
            if name in curve.mean:
                columns[f"{name}_mean"] = curve.mean[name].tolist()
                columns[f"{name}_sd"] = curve.std[name].tolist()
        group_cells: Row = {"group": group.label, "n": curve.run_count, "completed": bool(group.completed_runs)}
        for index, round_number in enumerate(curve.mean["round"]):
            cells = {name: None if math.isnan(values[index]) else values[index] for name, values in columns.items()}
            yield group_cells | {"round": int(round_number)} | cells
