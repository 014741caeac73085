"""Scales samples by statistics of the training samples: (value - offset) / scale."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from learning.data.dataset import Dataset, Floats, TableEncoding
from learning.images.pixel_range import PixelRange, find_pixel_range

Scaling = tuple[tuple[float, ...], tuple[float, ...]]  # the offset and the scale

_MIN_SPAN_FRACTION = 1 / 32  # of the range of all channels, which leaves a channel 8 grey levels


def scale_dataset(dataset: Dataset, *, rescale: bool = True, pixel_range: PixelRange | None = None) -> Dataset:
    """Standardise rows by column and time series by channel, and map images to [0, 1] with one range.

    The conversion to float32 comes last, since it would lose the small changes of a large number.

    Args:
        rescale: False only converts to float32. 8-bit images remain bytes in either case.
        pixel_range: Replaces the range that is found in the training images.
    """
    train = dataset.train.values
    is_image = train.ndim == 4
    if pixel_range and not (is_image and rescale):
        raise ValueError("data.pixel_range is for images, with data.rescale=true")
    if is_image and train.dtype == np.uint8 and not pixel_range:
        return dataset
    if not rescale:
        return apply_dataset_scaling(dataset, offset=(0.0,), scale=(1.0,))
    if not is_image:
        offset, scale = fit_standardisation(train, get_one_hot_mask(dataset.encoding.table))
        return apply_dataset_scaling(dataset, offset, scale)
    ranges = [pixel_range] if pixel_range else _find_channel_ranges(train)
    return replace(
        dataset,
        train=replace(dataset.train, values=_normalise_channels(train, ranges)),
        test=replace(dataset.test, values=_normalise_channels(dataset.test.values, ranges)),
        offset=tuple(channel_range.low for channel_range in ranges),
        scale=tuple(channel_range.span for channel_range in ranges),
    )


def _find_channel_ranges(images: NDArray[Any]) -> list[PixelRange]:
    """Return one range for all channels, or one for each if a channel would lose its contrast, as in RGB-D images."""
    shared_range = find_pixel_range(images)
    minima = images.min((0, 2, 3)).astype(np.float64)
    spans = images.max((0, 2, 3)) - minima
    if (spans[spans > 0] >= _MIN_SPAN_FRACTION * shared_range.span).all():
        return [shared_range]
    return [
        find_pixel_range(images[:, index, None]) if spans[index] else PixelRange(low=minimum, high=minimum + 1)
        for index, minimum in enumerate(minima)
    ]


def _normalise_channels(images: NDArray[Any], ranges: Sequence[PixelRange]) -> Floats:
    if len(ranges) == 1:
        return ranges[0].normalise(images)
    return np.stack([channel_range.normalise(images[:, index]) for index, channel_range in enumerate(ranges)], axis=1)


def apply_dataset_scaling(dataset: Dataset, offset: tuple[float, ...], scale: tuple[float, ...]) -> Dataset:
    """Return `dataset` with this scaling applied and recorded."""
    return replace(
        dataset,
        train=replace(dataset.train, values=apply_scaling(dataset.train.values, offset, scale)),
        test=replace(dataset.test, values=apply_scaling(dataset.test.values, offset, scale)),
        offset=offset,
        scale=scale,
    )


def fit_standardisation(values: NDArray[Any], is_one_hot: NDArray[np.bool_] | None = None) -> Scaling:
    """Return the mean and standard deviation for each index of axis 1.

    A constant index is only centred. One-hot features are unchanged, since a rare category would become an outlier.
    """
    axes = (0, *range(2, values.ndim))
    offset = values.mean(axes, dtype=np.float64)
    scale = np.where(values.max(axes) > values.min(axes), values.std(axes, dtype=np.float64), 1)
    if is_one_hot is not None and values.ndim == 2:
        offset[is_one_hot] = 0
        scale[is_one_hot] = 1
    return tuple(offset.tolist()), tuple(scale.tolist())


def apply_scaling(values: NDArray[Any], offset: Sequence[float], scale: Sequence[float]) -> Floats:
    """Scale `values`, given one offset and scale for all of them or for each index of axis 1."""
    shape = (-1, *[1] * (values.ndim - 2))
    centred = values - np.reshape(offset, shape)
    centred /= np.reshape(scale, shape)
    return np.ascontiguousarray(centred, dtype=np.float32)


def get_one_hot_mask(encoding: TableEncoding | None) -> NDArray[np.bool_] | None:
    """Return a mask of the features that encode a category, or None for data that is not from a table."""
    if encoding is None:
        return None
    is_categorical = [column.categories is not None for column in encoding.columns]
    return np.repeat(is_categorical, [column.width for column in encoding.columns])
