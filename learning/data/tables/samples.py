"""Selects the rows and labels of tables whose columns have been selected."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from learning.data.dataset import DataDescription, Indices
from learning.data.dataset_builder import MissingPolicy
from learning.data.tables.columns import Column, Table
from learning.data.tables.selection import ColumnSelection


def match_columns(selection: ColumnSelection, table: Table) -> ColumnSelection:
    """Select the same columns in a test table: by name if both tables have names, else by index."""
    reference = selection.table
    is_by_name = reference.has_names and table.has_names
    if not is_by_name and len(table.columns) != len(reference.columns):
        raise ValueError(
            f"{table.file} has {len(table.columns)} columns, but {reference.file} has {len(reference.columns)}"
        )

    def find_matching_column(column: Column) -> Column:
        return table.get_column(column.name if is_by_name else column.index, f"to match {reference.file}")

    label = find_matching_column(selection.label)
    features = [find_matching_column(column) for column in selection.features]
    return replace(selection, table=table, label=label, features=features)


def select_rows(selection: ColumnSelection, missing: MissingPolicy | None) -> Indices:
    """Return the rows to use. A row without a label is dropped under either policy.

    Raises:
        ValueError: If a value is missing and `missing` is None, or if no row remains.
    """
    table = selection.table
    columns = [selection.label, *selection.features]
    is_incomplete = np.logical_or.reduce([column.is_missing for column in columns])
    if missing is None and is_incomplete.any():
        row = is_incomplete.argmax()
        name = next(column.name for column in columns if column.is_missing[row])
        raise ValueError(
            f"{table.get_location(row)}: column {name} has a missing or non-finite value; {is_incomplete.sum():,} of "
            f"{len(table):,} rows have one. Set data.missing=drop to use the other {(~is_incomplete).sum():,} rows, "
            "or data.missing=fill to fill features from the training rows"
        )
    rows = np.flatnonzero(~selection.label.is_missing if missing == "fill" else ~is_incomplete)
    if not len(rows):
        raise ValueError(f"{table.file}: every row has a missing value; set data.missing=fill, or use data.drop")
    return rows


def get_labels(selection: ColumnSelection, rows: Indices) -> list[str]:
    return selection.label.get_strings().gather(rows).to_list()


def describe_tables(selections: Sequence[ColumnSelection], row_sets: Sequence[Indices]) -> DataDescription:
    """Describe the first selection, with the counts of dropped rows and filled values summed over all."""
    first = selections[0]
    pairs = list(zip(selections, row_sets, strict=True))
    return DataDescription(
        source=str(first.table.file),
        label_column=first.label.name,
        feature_columns=[column.name for column in first.features],
        excluded_columns={column.name: reason for column, reason in first.excluded.items()},
        dropped_row_count=sum(len(selection.table) - len(rows) for selection, rows in pairs),
        filled_value_count=sum(
            int(column.is_missing[rows].sum()) for selection, rows in pairs for column in selection.features
        ),
    )
