"""Loads a classification dataset from a .npz archive or a text table."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt, validate_call

from learning.data.class_labels import check_class_labels
from learning.data.dataset import Dataset, InputEncoding, Layout
from learning.data.dataset_builder import MissingPolicy, RawSamples, build_labelled_dataset, parse_numeric_labels
from learning.data.layout import arrange_axes, choose_layout, reshape_rows
from learning.data.scaling import scale_dataset
from learning.data.sentinels import check_sentinel
from learning.data.sources import Source, is_archive, load_source
from learning.data.tables.cells import DecimalMark
from learning.data.tables.columns import ColumnKey
from learning.data.tables.options import TableOptions
from learning.data.tables.selection import select_columns
from learning.images.pixel_range import PixelRange

_MAX_LOW_CONTRAST_BYTE = 31  # 8-bit images up to this value are masks or counts, which 255 would scale to almost 0


@validate_call
def arrays(
    root: Path,
    test: Path | None = None,
    label: ColumnKey | None = None,
    header: bool | None = None,
    shape: tuple[PositiveInt, ...] | None = None,
    rescale: bool = True,
    drop: list[ColumnKey] | None = None,
    keep: list[ColumnKey] | None = None,
    missing: MissingPolicy | None = None,
    missing_markers: list[float | str] | None = None,
    decimal: DecimalMark | None = None,
    max_classes: PositiveInt | None = None,
    layout: Layout | None = None,
    pixel_range: tuple[float, float] | None = None,
) -> Dataset:
    """Load, split and scale a table or an archive. conf/data/arrays.yaml describes the arguments."""
    options = TableOptions(
        label=label,
        header=header,
        drop=drop,
        keep=keep,
        missing=missing,
        missing_markers=missing_markers,
        decimal=decimal,
        max_classes=max_classes,
    )
    has_table = not is_archive(root) or (test is not None and not is_archive(test))
    if (drop or keep) and not has_table:
        raise ValueError(f"data.drop and data.keep list the columns of a table, but {root} is an archive")
    pixel_count = None if shape is None else math.prod(shape)
    source = load_source(root, test, options, partial(select_columns, options=options, pixel_count=pixel_count))
    if is_archive(root):
        _check_archive_labels(root, source.splits[0], max_classes)
    if layout is None and shape is not None and len(shape) == 3:
        layout = "image"
    dataset = build_dataset(source, shape, layout)
    if missing_markers is None and (is_archive(root) or shape):  # otherwise `select_columns` has checked them
        _check_sentinels(root, dataset.train.values)
    if missing == "fill":
        dataset = _fill_missing(dataset)
    fixed_range = None
    if pixel_range is not None:
        fixed_range = PixelRange(low=pixel_range[0], high=pixel_range[1])
    elif rescale:
        fixed_range = _find_low_contrast_range(dataset.train.values)
    return scale_dataset(dataset, rescale=rescale, pixel_range=fixed_range)


def build_dataset(source: Source, shape: tuple[int, ...] | None, layout: Layout | None) -> Dataset:
    """Arrange the axes of the samples and split them, without scaling."""
    splits = [(reshape_rows(values, shape), labels) for values, labels in source.splits]
    train_values, _ = splits[0]
    layout = choose_layout(train_values, layout)
    dataset = build_labelled_dataset([(arrange_axes(values, layout), labels) for values, labels in splits])
    encoding = InputEncoding(table=source.table_encoding, shape=shape, layout=layout)
    return replace(dataset, description=source.description, encoding=encoding)


def _check_archive_labels(file: Path, samples: RawSamples, max_classes: int | None) -> None:
    values, labels = samples
    numbers = parse_numeric_labels(labels)
    if numbers is None:  # text labels are always classes
        return
    features = values.reshape(len(values), -1).T
    check_class_labels(numbers, features, f"{file}: y", max_classes, is_declared=True)


def _check_sentinels(file: Path, values: NDArray[Any]) -> None:
    """Check each column of rows, or each channel of time series. The pixel range handles the sentinels of images."""
    if values.ndim < 4:
        for index in range(values.shape[1]):
            check_sentinel(values[:, index], f"{file}: column or channel {index}")


def _find_low_contrast_range(values: NDArray[Any]) -> PixelRange | None:
    """Return the pixel range of 8-bit images that have only small values, or None for any other samples."""
    is_byte_image = values.ndim == 4 and values.dtype == np.uint8
    if is_byte_image and 0 < values.max() <= _MAX_LOW_CONTRAST_BYTE:
        return PixelRange(low=0, high=float(values.max()) + 1)  # nodes read [0, 1] as "divide bytes by 255"
    return None


def _fill_missing(dataset: Dataset) -> Dataset:
    """Replace NaN with the training mean of its column or channel."""
    train = dataset.train.values
    test = dataset.test.values
    if not (np.isnan(train).any() or np.isnan(test).any()):
        return dataset
    axes = (0, *range(2, train.ndim))
    is_empty = np.isnan(train).all(axes)
    if is_empty.any():
        raise ValueError(f"column or channel {is_empty.argmax()} has no value in the training samples")
    means = np.nanmean(train, axes, dtype=np.float64, keepdims=True)
    return replace(
        dataset,
        train=replace(dataset.train, values=np.where(np.isnan(train), means, train)),
        test=replace(dataset.test, values=np.where(np.isnan(test), means, test)),
    )
