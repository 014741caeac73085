"""Decides whether samples are rows, images or multichannel time series."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from learning.data.dataset import Layout

_SERIES_LAYOUTS = ("channels_time", "time_channels")
_AXIS_COUNTS = {"image": (3, 4), "height_width_channels": (4,), "channels_time": (3,), "time_channels": (3,)}
_MIN_SERIES_ASPECT_RATIO = 3
_MIN_IMAGE_SIDE = 16
_MAX_COLOUR_CHANNELS = 4
_MAX_NEIGHBOUR_RATIO = 3  # of the scales of adjacent rows of an image, or of adjacent time steps
_MAX_DEVIATION_RATIO = 5  # among the rows of an image of uncorrelated pixels
_MAX_SAMPLE_VALUES = 2**21  # of the data that is examined


def reshape_rows(values: NDArray[Any], shape: tuple[int, ...] | None) -> NDArray[Any]:
    """Apply data.shape to samples that are rows."""
    if shape is not None:
        if values.ndim in (3, 4):
            raise ValueError(f"data.shape is for rows, but these samples have shape {list(values.shape[1:])}")
        if math.prod(shape) != math.prod(values.shape[1:]):
            raise ValueError(f"data.shape={list(shape)} does not fit samples of shape {list(values.shape[1:])}")
        values = values.reshape(-1, *shape)
    if values.ndim > 4:
        raise ValueError(f"samples of shape {list(values.shape[1:])} have more than 3 axes; set data.shape")
    return values if values.ndim > 1 else values[:, None]


def choose_layout(values: NDArray[Any], layout: Layout | None) -> Layout | None:
    """Return `layout`, or detect it from `values` if it is None. The result is None for rows.

    Raises:
        ValueError: If `layout` does not fit, or samples with two axes could be either images or time series.
    """
    sample_shape = list(values.shape[1:])
    axis_count = _squeeze_unit_axis(values).ndim if layout in _SERIES_LAYOUTS else values.ndim
    if layout is not None and axis_count not in _AXIS_COUNTS[layout]:
        raise ValueError(f"data.layout={layout} does not fit samples of shape {sample_shape}; data.shape reshapes rows")
    if layout is not None or values.ndim == 2:
        return layout
    layout = _detect_three_axis_layout(values) if values.ndim == 4 else _detect_two_axis_layout(values)
    if layout is None:
        raise ValueError(
            f"samples of shape {sample_shape} could be images or time series; "
            "set data.layout to image, channels_time or time_channels"
        )
    return layout


def arrange_axes(values: NDArray[Any], layout: Layout | None) -> NDArray[Any]:
    """Return [sample, feature], [sample, channel, time] or [sample, channel, height, width]."""
    if layout in _SERIES_LAYOUTS:
        values = _squeeze_unit_axis(values)
    if layout == "time_channels" and values.ndim == 3:
        return np.ascontiguousarray(values.transpose(0, 2, 1))
    if layout == "image" and values.ndim == 3:
        return values[:, None]
    if values.ndim == 4:
        has_colour_axis_last = values.shape[3] <= _MAX_COLOUR_CHANNELS < values.shape[1]
        if layout == "height_width_channels" or has_colour_axis_last:
            return np.ascontiguousarray(values.transpose(0, 3, 1, 2))
    return values


def _squeeze_unit_axis(values: NDArray[Any]) -> NDArray[Any]:
    """Remove an axis of length 1 from samples with three axes, which time series get for a Conv2d."""
    if values.ndim == 4 and 1 in values.shape[1:]:
        return values.squeeze(values.shape.index(1, 1))
    return values


def _detect_three_axis_layout(values: NDArray[Any]) -> Layout | None:
    squeezed = _squeeze_unit_axis(values)
    if squeezed.ndim == 3:
        return "image" if values.dtype == np.uint8 else _detect_two_axis_layout(squeezed, default="image")
    _, height, width, channel_count = values.shape
    is_square = height == width != channel_count
    return "height_width_channels" if is_square and height > min(channel_count, _MAX_COLOUR_CHANNELS) else "image"


def _detect_two_axis_layout(values: NDArray[Any], default: Layout | None = None) -> Layout | None:
    """Return the layout of samples with two axes, or None if it is ambiguous.

    Images are continuous along both axes. Series are long, and their few channels are in no spatial order.

    Args:
        default: The result for ambiguous samples, unless their rows or columns differ in scale.
    """
    short_side, long_side = sorted(values.shape[1:])
    is_elongated = long_side >= _MIN_SERIES_ASPECT_RATIO * short_side
    if values.dtype in (np.uint8, np.bool_) and (short_side >= _MIN_IMAGE_SIDE or not is_elongated):
        return "image"
    series_layout: Layout = "channels_time" if values.shape[1] == short_side else "time_channels"
    if short_side == 1:
        return series_layout
    step = math.ceil(values.size / _MAX_SAMPLE_VALUES)
    sample = np.nan_to_num(arrange_axes(values[::step], series_layout).astype(np.float64), posinf=0, neginf=0)
    short_correlation, short_scale_ratio = _compare_neighbours(sample)
    long_correlation, long_scale_ratio = _compare_neighbours(sample.transpose(0, 2, 1))
    if long_scale_ratio > _MAX_NEIGHBOUR_RATIO:  # the channels may be on the long axis
        return None
    if is_elongated:
        has_channels = short_scale_ratio > _MAX_NEIGHBOUR_RATIO or short_correlation < 0.5 < long_correlation
        return series_layout if has_channels or short_side < _MIN_IMAGE_SIDE else default
    min_correlation, max_correlation = sorted([short_correlation, long_correlation])
    if short_scale_ratio > _MAX_NEIGHBOUR_RATIO:
        return None
    low_deviation, high_deviation = np.quantile(sample.std(axis=(0, 2)), [0.1, 0.9])
    if min_correlation < 0.15 and short_side < long_side and high_deviation > _MAX_DEVIATION_RATIO * low_deviation:
        return None
    if min_correlation < 0.15 and max_correlation > 0.7:
        return default
    if short_side == long_side or short_side >= _MIN_IMAGE_SIDE or min_correlation > 0.3:
        return "image"
    return default


def _compare_neighbours(sample: NDArray[np.float64]) -> tuple[float, float]:
    """Return the median correlation and scale ratio of neighbours on axis 1.

    The ratio is that of their standard deviations or, if larger, the second difference of their means in deviations.
    """
    slices = sample.transpose(1, 0, 2).reshape(sample.shape[1], -1)
    slices = slices[np.ptp(slices, axis=1) > 0]
    if len(slices) < 2:
        return 0.0, 1.0
    deviations = slices.std(axis=1, keepdims=True)
    scores = (slices - slices.mean(axis=1, keepdims=True)) / deviations
    correlations = (scores[1:] * scores[:-1]).mean(axis=1)
    log_ratios = np.abs(np.diff(np.log(deviations[:, 0])))
    mean_jumps = np.abs(np.diff(slices.mean(axis=1), n=2)) / deviations[1:-1, 0]
    median_jump = np.median(mean_jumps) if len(mean_jumps) else 0
    return float(np.median(correlations)), float(max(np.exp(np.median(log_ratios)), median_jump))
