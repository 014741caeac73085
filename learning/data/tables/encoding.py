"""Encodes feature columns as numbers: text as one-hot vectors, missing values as the training mean or mode."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from learning.data.dataset import ColumnEncoding, Indices, TableEncoding
from learning.data.tables.columns import Column, Table
from learning.data.tables.options import TableOptions

MAX_ENCODED_VALUES = 2**28

_MAX_CODE_LENGTH = 2  # in codes this short, letter case is significant: Aa is not aa


def fit_encoding(
    table: Table, columns: Sequence[Column], training_rows: Indices, options: TableOptions
) -> TableEncoding:
    """Return the encoding of each column, from its `training_rows` only."""
    encodings = []
    for column in columns:
        present_rows = training_rows[~column.is_missing[training_rows]]
        if not len(present_rows):
            raise ValueError(
                f"{table.file}: column {column.name} has no value in the training rows; add it to data.drop"
            )
        if column.is_numeric:
            encodings.append(ColumnEncoding(column.name, column.index, float(column.numbers[present_rows].mean())))
            continue
        keys = _get_category_keys(column).gather(present_rows)
        mode = keys.mode().sort()[0]
        encodings.append(ColumnEncoding(column.name, column.index, mode, tuple(keys.unique().sort())))
    return TableEncoding(
        encodings,
        column_count=len(table.columns),
        has_names=table.has_names,
        fills_missing=options.missing == "fill",
        missing_markers=options.missing_markers or (),
        decimal=options.decimal,
    )


def encode_columns(
    table: Table, columns: Sequence[Column], table_encoding: TableEncoding, rows: Indices
) -> NDArray[np.float64]:
    """Return [row, feature]. A category that training did not have becomes all zeros."""
    encodings = table_encoding.columns
    feature_count = sum(encoding.width for encoding in encodings)
    if len(rows) * feature_count > MAX_ENCODED_VALUES:
        raise ValueError(
            f"{table.file}: {len(rows):,} rows of {feature_count:,} encoded features exceed the limit of "
            f"{MAX_ENCODED_VALUES:,} values; add text columns to data.drop"
        )
    features = np.zeros((feature_count, len(rows)))
    start = 0
    for column, encoding in zip(columns, encodings, strict=True):
        if encoding.categories is None:
            check_numeric(table, column)
            features[start] = column.numbers[rows]
            features[start, column.is_missing[rows]] = encoding.fill_value
        else:
            keys = _get_category_keys(column).gather(rows).fill_null(encoding.fill_value)
            positions = keys.replace_strict(encoding.categories, range(encoding.width), default=-1).to_numpy()
            is_known = positions >= 0
            features[start + positions[is_known], is_known] = 1
        start += encoding.width
    return features.T


def check_numeric(table: Table, column: Column) -> None:
    """Raise ValueError at the first cell that is neither a number nor missing."""
    if column.is_numeric:
        return
    row = int((np.isnan(column.numbers) & ~column.is_missing).argmax())
    raise ValueError(
        f"{table.get_location(row)}: column {column.name} has {column.get_strings()[row]!r}, which is not a number. "
        "Correct the cell, remove the line if it is not a sample, or add the value to data.missing_markers "
        "or the column to data.drop"
    )


def _get_category_keys(column: Column) -> pl.Series:
    """Return the cells in one spelling: NFKC, lower case, without a final period, and 1 for 01 or 1.0."""
    text = column.get_strings().str.normalize("NFKC")
    is_word = (text.str.len_chars() > _MAX_CODE_LENGTH) | (text.str.to_lowercase() == "no")
    keys = text.str.to_lowercase().str.strip_suffix(".").zip_with(is_word.fill_null(False), text)
    numbers = text.cast(pl.Float64, strict=False).cast(pl.String).str.strip_suffix(".0")
    return numbers.zip_with(numbers.is_not_null(), keys)
