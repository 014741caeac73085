"""Version 1 of data preparation, for resuming runs that started with it. Its results must not change.

It falls back to the column position for the label, excludes only a leading row index, and treats all samples with two
axes as images. The loaders take the `data` keys of such a run.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import validate_call

from learning.arrays import build_dataset
from learning.data.dataset import Dataset, Encoder
from learning.data.layout import reshape_rows
from learning.data.scaling import scale_dataset
from learning.data.sources import load_source
from learning.data.tables.columns import Column, ColumnKey, Table
from learning.data.tables.encoding import check_numeric
from learning.data.tables.header import LABEL_NAMES
from learning.data.tables.identifiers import ROW_NUMBER
from learning.data.tables.options import TableOptions
from learning.data.tables.reader import has_row_index_header
from learning.data.tables.selection import ColumnSelection
from learning.data.tables.views import read_views
from learning.multiview import encode_views, standardise_views


@validate_call
def load_arrays(
    root: Path,
    test: Path | None = None,
    label: ColumnKey | None = None,
    header: bool | None = None,
    shape: tuple[int, ...] | None = None,
    rescale: bool = True,
) -> Dataset:
    """Load `data=arrays`. Images that are not uint8 are divided by 255 or by their largest magnitude."""
    options = TableOptions(label=label, header=header)
    source = load_source(root, test, options, partial(_select_columns, label_key=label))
    train_values, _ = source.splits[0]
    is_image = reshape_rows(train_values, shape).ndim > 2
    dataset = build_dataset(source, shape, "image" if is_image else None)
    train_array = dataset.train.values
    if not is_image or not rescale or train_array.dtype == np.uint8:
        return scale_dataset(dataset, rescale=rescale)
    max_magnitude = max(float(train_array.max()), -float(train_array.min()))
    divisor = 255 if 128 <= max_magnitude <= 255 else max(1, max_magnitude)
    return replace(
        dataset,
        train=replace(dataset.train, values=np.divide(train_array, divisor, dtype=np.float32)),
        test=replace(dataset.test, values=np.divide(dataset.test.values, divisor, dtype=np.float32)),
        scale=(float(divisor),),
    )


@validate_call
def load_multiview(
    root: Path,
    features: int = 16,
    calibration: float = 0.25,
    label: ColumnKey | None = None,
    header: bool | None = None,
    encoders: Mapping[str, Encoder] | None = None,
) -> Dataset:
    """Load `data=multiview`."""
    options = TableOptions(label=label, header=header)
    selections = {name: _select_columns(table, label) for name, table in read_views(root, options).items()}
    return encode_views(standardise_views(root, selections, options), features, calibration, encoders)


def _select_columns(table: Table, label_key: ColumnKey | None) -> ColumnSelection:
    label = _choose_label(table) if label_key is None else table.get_column(label_key, "for data.label")
    features = [column for column in table.columns if column is not label and not column.is_missing.all()]
    if not features:
        raise ValueError(f"{table.file} has no feature column")
    excluded = {}
    if len(features) > 1 and has_row_index_header(features[0]):
        excluded[features.pop(0)] = ROW_NUMBER
    if len(table) > 3 and len(features) > 1 and (np.diff(features[0].numbers) == 1).all():
        excluded[features.pop(0)] = ROW_NUMBER
    for column in features:
        check_numeric(table, column)
    return ColumnSelection(table, label, features, excluded)


def _choose_label(table: Table) -> Column:
    """Return the column named as a label, else the only text column, else a first column `y`, else the last."""
    headers = [(column.header or "").lower() for column in table.columns]
    for column, header in zip(table.columns, headers, strict=True):
        if header in LABEL_NAMES:
            return column
    # Without column names, row 0 may be an undetected header, so row 1 is checked instead.
    checked_rows = (1, -1) if not table.has_names and len(table) > 1 else (0, -1)
    text_columns = [
        column
        for column in table.columns
        if all(not column.is_missing[row] and not _is_plain_number(column, row) for row in checked_rows)
    ]
    if len(text_columns) == 1:
        return text_columns[0]
    return table.columns[0] if headers[0] == "y" and "x" not in headers else table.columns[-1]


def _is_plain_number(column: Column, row: int) -> bool:
    has_unit = column.is_numeric and column.text is not None
    return not has_unit and math.isfinite(column.numbers[row])
