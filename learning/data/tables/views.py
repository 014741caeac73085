"""Reads and aligns the views of multi-view data: tables whose rows describe the same samples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np

from learning.data.dataset import DataDescription, Indices
from learning.data.dataset_builder import MissingPolicy, encode_labels
from learning.data.tables.columns import Column, ColumnKey, Table, normalise_name
from learning.data.tables.identifiers import IDENTIFIER, ROW_NAME, ROW_NUMBER
from learning.data.tables.label_column import find_label_candidates, find_named_labels
from learning.data.tables.options import TableOptions
from learning.data.tables.reader import has_row_index_header
from learning.data.tables.samples import describe_tables, get_labels, select_rows
from learning.data.tables.selection import ColumnSelection, find_excluded_columns, select_columns


def read_views(root: Path, options: TableOptions) -> dict[str, Table]:
    """Read the tables in the directory `root`, by file name without its suffix."""
    if not root.is_dir():
        raise FileNotFoundError(f"the directory {root} does not exist")
    files = sorted(
        file for file in root.iterdir() if file.suffix.lower() in (".csv", ".tsv") and not file.name.startswith(".")
    )
    if len({file.stem for file in files}) != len(files) or len(files) < 2:
        raise ValueError(f"{root} needs two or more differently named .csv or .tsv tables, one for each modality")
    tables = [options.read_table(file) for file in files]
    for table in tables:
        if len(table) != len(tables[0]):
            raise ValueError(f"{table.file} has {len(table)} rows, but {files[0]} has {len(tables[0])}")
    return {table.file.stem: table for table in tables}


def select_view_columns(tables: Mapping[str, Table], options: TableOptions) -> dict[str, ColumnSelection]:
    """Select the columns of each view. An entry of data.drop or data.keep applies to the views that have it."""
    for key in (*(options.drop or ()), *(options.keep or ())):
        if all(table.find_column(key) is None for table in tables.values()):
            raise ValueError(f"no view has the column {key!r} of data.drop or data.keep")
    view_options = {
        name: replace(options, drop=_filter_keys(options.drop, table), keep=_filter_keys(options.keep, table))
        for name, table in tables.items()
    }
    if options.label is None:
        for name, column in _find_shared_label(tables, view_options).items():
            view_options[name] = replace(view_options[name], label=column.index)
    return {name: select_columns(table, view_options[name]) for name, table in tables.items()}


def align_views(
    selections: Sequence[ColumnSelection], missing: MissingPolicy | None
) -> tuple[Indices, Indices, list[str]]:
    """Return the rows that every view can use, their class ids, and the class names."""
    _check_row_keys(selections)
    rows = reduce(np.intersect1d, [select_rows(selection, missing) for selection in selections])
    class_ids, class_names = encode_labels([label for view in selections for label in get_labels(view, rows)])
    labels = class_ids.reshape(len(selections), -1)
    conflicts = np.argwhere(labels != labels[0])
    if len(conflicts):
        view_index, position = conflicts[0].tolist()
        raise ValueError(
            f"sample {rows[position] + 1} has other labels in {selections[view_index].table.file} and "
            f"{selections[0].table.file}; the rows must be aligned"
        )
    return rows, labels[0], class_names


def describe_views(root: Path, selections: Mapping[str, ColumnSelection], rows: Indices) -> DataDescription:
    """Describe all views, with each column name prefixed by its view."""
    views = {name: describe_tables([selection], [rows]) for name, selection in selections.items()}
    return DataDescription(
        source=str(root),
        label_column=", ".join(f"{name}/{view.label_column}" for name, view in views.items()),
        feature_columns=[f"{name}/{column}" for name, view in views.items() for column in view.feature_columns],
        excluded_columns={
            f"{name}/{column}": reason
            for name, view in views.items()
            for column, reason in view.excluded_columns.items()
        },
        dropped_row_count=next(iter(views.values())).dropped_row_count,
        filled_value_count=sum(view.filled_value_count for view in views.values()),
    )


def _filter_keys(keys: Sequence[ColumnKey] | None, table: Table) -> list[ColumnKey]:
    return [key for key in keys or () if table.find_column(key) is not None]


def _find_shared_label(tables: Mapping[str, Table], options: Mapping[str, TableOptions]) -> dict[str, Column]:
    """Return the label of each view if exactly one column of classes is repeated in all views, else nothing."""
    candidates: dict[str, dict[tuple[str, ...], Column]] = {}
    for name, table in tables.items():
        excluded = find_excluded_columns(table, options[name])
        columns = [column for column in table.columns if column not in excluded]
        label_columns = find_named_labels(columns) or find_label_candidates(columns)
        candidates[name] = {tuple(column.get_strings().to_list()): column for column in label_columns}
    shared_values = set.intersection(*map(set, candidates.values()))
    if len(shared_values) != 1:
        return {}
    values = shared_values.pop()
    return {name: columns[values] for name, columns in candidates.items()}


def _check_row_keys(selections: Sequence[ColumnSelection]) -> None:
    """Raise ValueError if two views have the same column of row ids, with different values."""
    first_occurrences: dict[str, tuple[Path, Column]] = {}
    for selection in selections:
        file = selection.table.file
        for column, reason in selection.excluded.items():
            if reason not in (IDENTIFIER, ROW_NAME, ROW_NUMBER) or column.distinct_count < 2:
                continue
            key = "" if has_row_index_header(column) or not column.header else normalise_name(column.name)
            first_file, first_column = first_occurrences.setdefault(key, (file, column))
            if first_file != file and not column.get_strings().equals(first_column.get_strings()):
                raise ValueError(
                    f"{file} and {first_file} do not have the same ids in the same order in column {column.name}; "
                    "align the rows, or add the column to data.drop"
                )
