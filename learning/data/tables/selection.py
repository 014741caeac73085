"""Assigns each column of a table its role: label, feature or excluded."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from learning.data.class_labels import check_class_labels
from learning.data.sentinels import check_sentinel
from learning.data.tables.columns import Column, ColumnKey, Table, format_names
from learning.data.tables.encoding import check_numeric
from learning.data.tables.identifiers import IDENTIFIER, check_measurement, find_identifiers
from learning.data.tables.label_column import choose_label, find_named_labels, has_class_name
from learning.data.tables.options import TableOptions

_MAX_CATEGORY_COUNT = 100
_MAX_MIXED_CATEGORY_COUNT = 10  # of a column such as 2, 3, 4, more
_MIN_TEXT_FRACTION = 0.05  # in such a column; rarer text is a typing error
_MAX_STATUS_COUNT = 5  # distinct texts, such as "<LOD" or "error", in a column of measurements
_NUMBER_LIKE = r"^[^\p{L}\d]{0,3}\d[\d.,]*(?:[eE][+-]?\d+)?\D{0,10}$"
_EMBEDDED_NUMBER = r"(?:^|[^\w.])\d+\.\d|^0x[[:xdigit:]]{1,8}$"  # as in tensor(0.5), [0.1, 0.2], 3:0.5 or 0x1F


@dataclass(frozen=True)
class ColumnSelection:
    table: Table
    label: Column
    features: list[Column]
    excluded: dict[Column, str]  # with the reason


def select_columns(table: Table, options: TableOptions, pixel_count: int | None = None) -> ColumnSelection:
    """Choose the label and the features.

    Args:
        pixel_count: The number of features that data.shape requires, if it is set.

    Raises:
        ValueError: If the role of a column is ambiguous, or the label is a regression target.
    """
    excluded = find_excluded_columns(table, options, pixel_count)
    label = _find_label(table, options, excluded, has_pixels=pixel_count is not None)
    excluded.pop(label, None)
    required_features = _get_columns(table, options.keep, "data.keep")
    features = []
    for column in table.columns:
        if column is label or column in excluded:
            continue
        if _has_measurements(column):
            check_numeric(table, column)
        if column in required_features or pixel_count is not None:
            features.append(column)
        elif column.is_numeric:
            check_measurement(table, column)
            features.append(column)
        elif column.distinct_count == 1:
            excluded[column] = "constant text"
        elif column.distinct_count > min(_MAX_CATEGORY_COUNT, len(table) / 2):
            if column.get_strings().drop_nulls().str.contains(_EMBEDDED_NUMBER).all():
                check_numeric(table, column)
            excluded[column] = f"text with {column.distinct_count:,} distinct values"
        else:
            features.append(column)
    excluded = {column: excluded[column] for column in table.columns if column in excluded}
    if not features:
        raise ValueError(
            f"{table.file} has no feature column beside the label {label.name}; the excluded columns, which data.keep "
            f"can restore, are: {format_names(column.name for column in excluded) or 'none'}"
        )
    _check_label(table, label, features, options.max_classes)
    if options.missing_markers is None and pixel_count is None:
        for column in features:
            check_sentinel(column.numbers, f"{table.file}: column {column.name}")
    return ColumnSelection(table, label, features, excluded)


def find_excluded_columns(table: Table, options: TableOptions, pixel_count: int | None = None) -> dict[Column, str]:
    """Return the columns of data.drop, and the identifiers that are not in data.keep, each with the reason."""
    dropped_columns = _get_columns(table, options.drop, "data.drop")
    required_features = _get_columns(table, options.keep, "data.keep")
    conflicts = dropped_columns & required_features
    if conflicts:
        raise ValueError(f"column {conflicts.pop().name} is in both data.drop and data.keep")
    excluded = {}
    feature_count = len(table.columns) - len(dropped_columns) - 1
    if feature_count != pixel_count:  # otherwise data.shape needs every column
        excluded = {
            column: reason for column, reason in find_identifiers(table).items() if column not in required_features
        }
    return excluded | dict.fromkeys(dropped_columns, "data.drop")


def _get_columns(table: Table, keys: Sequence[ColumnKey] | None, config_key: str) -> set[Column]:
    return {table.get_column(key, f"for {config_key}") for key in keys or ()}


def _find_label(table: Table, options: TableOptions, excluded: dict[Column, str], *, has_pixels: bool) -> Column:
    dropped_columns = _get_columns(table, options.drop, "data.drop")
    if options.label is not None:
        label = table.get_column(options.label, "for data.label")
        if label in dropped_columns:
            raise ValueError(f"column {label.name} is in both data.label and data.drop")
        return label
    named_columns = find_named_labels([column for column in table.columns if column not in dropped_columns])
    if len(named_columns) > 1:
        names = format_names(column.name for column in named_columns)
        raise ValueError(f"{table.file}: several columns are named as labels: {names}. Set data.label to one")
    if named_columns:
        return named_columns[0]
    required_features = _get_columns(table, options.keep, "data.keep")
    columns = [
        column
        for column in table.columns
        if column not in required_features
        and (column not in excluded or (excluded[column] == IDENTIFIER and has_class_name(column)))
    ]
    if not columns:
        raise ValueError(f"{table.file}: every column is an identifier or is in data.drop or data.keep; set data.label")
    return choose_label(table, columns, has_pixels=has_pixels)


def _has_measurements(column: Column) -> bool:
    """Return whether a column with text is a numeric one with invalid cells, and not a categorical one."""
    if column.is_numeric:
        return True
    is_text = np.isnan(column.numbers) & ~column.is_missing
    if column.distinct_count <= _MAX_MIXED_CATEGORY_COUNT:
        is_rare = is_text.sum() < max(2, _MIN_TEXT_FRACTION * len(is_text))
        return bool(is_rare and np.isfinite(column.numbers).any())
    values = column.get_strings().drop_nulls().unique()
    is_number_like = values.str.contains(_NUMBER_LIKE)
    if not is_text[~column.is_missing].all() or values.str.contains(r"\d[.,]\d").any():
        return len(values) - is_number_like.sum() <= _MAX_STATUS_COUNT
    return is_number_like.all() and len(values) > min(_MAX_CATEGORY_COUNT, len(is_text) / 2)


def _check_label(table: Table, label: Column, features: Sequence[Column], max_classes: int | None) -> None:
    source_name = f"{table.file}: the label column {label.name}"
    if label.is_missing.all():
        raise ValueError(f"{source_name} is empty")
    if _has_measurements(label):
        check_numeric(table, label)
    is_present = ~label.is_missing
    if label.text is None or (label.is_numeric and label.distinct_count > _MAX_MIXED_CATEGORY_COUNT):
        feature_values = (column.numbers[is_present] for column in features)
        is_declared = label.header is None or not {"label", "labels", "class"}.isdisjoint(label.tokens)
        check_class_labels(label.numbers[is_present], feature_values, source_name, max_classes, is_declared=is_declared)
    elif label.distinct_count > len(table) / 2:
        raise ValueError(
            f"{source_name} has {label.distinct_count:,} distinct values in {len(table):,} rows, so they are not "
            "classes; set data.label to a column of classes"
        )
    for step in (-1, 1):
        _check_not_one_hot(table, label, features, step)


def _check_not_one_hot(table: Table, label: Column, features: Sequence[Column], step: int) -> None:
    """Raise ValueError if the label and its neighbours in the direction `step` have exactly one 1 in each row."""
    features_by_index = {column.index: column for column in features}
    row_sums = np.zeros(len(table))
    column: Column | None = label
    while column is not None and np.isin(column.numbers, (0, 1)).all():
        row_sums += column.numbers
        if column is not label and (row_sums == 1).all():
            raise ValueError(
                f"{table.file}: the columns from {label.name} to {column.name} are one-hot labels; "
                "put the class in a single column, or add the others to data.drop"
            )
        column = features_by_index.get(column.index + step)
