"""The range of values that maps a dataset's 16-bit or float images to [0, 1].

For an array of images:

    pixel_range = find_pixel_range(training_images)
    inputs = pixel_range.normalise(images)
    offset, scale = (pixel_range.low,), (pixel_range.span,)
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, FiniteFloat, model_validator

# Fill values of raster formats, and the saturation values of sensors with 10 to 16 bits. They may be valid data too.
_SENTINEL_VALUES = (-99999, -32768, -32767, -9999, -999, 0, 1023, 4095, 16383, 32767, 65535)
_MAX_MAGNITUDE = 1e30  # larger values are fill values, such as GDAL's -3.4e38
_MAX_DEFECT_FRACTION = 0.01  # of an image's pixels; if more pixels are isolated, they are data
_MIN_DEFECT_COUNT = 2  # per channel, for images in which that fraction is less than a pixel
_MAX_OUTLIER_SPANS = 4  # an isolated pixel further than this from the other values is a defect
_MARGIN_SPANS = 0.125  # separates clipped values from all others
_CHUNK_VALUE_COUNT = 2**22


class PixelRange(BaseModel, frozen=True, extra="forbid"):
    """The pixel values that become 0 and 1."""

    low: FiniteFloat
    high: FiniteFloat

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low={self.low:g} must be less than high={self.high:g}")
        return self

    def __str__(self) -> str:
        return f"{self.low:.7g} to {self.high:.7g}"

    @property
    def span(self) -> float:
        return self.high - self.low

    def normalise(self, values: NDArray[Any]) -> NDArray[np.float32]:
        """Return (values - low) / span, clipped to [0, 1]. NaN becomes 0."""
        result = _copy_as_float(values)
        np.fmax(result, self.low, out=result)
        np.fmin(result, self.high, out=result)
        result -= self.low
        result /= self.span
        return np.minimum(result, 1, out=result).astype(np.float32, copy=False)  # float32 may round `high` up


UNIT_RANGE = PixelRange(low=0, high=1)
BYTE_RANGE = PixelRange(low=0, high=255)


class PixelStatistics(NamedTuple):
    """The value bounds of a group of images, for `combine_statistics`. The bounds are NaN if no pixel is valid."""

    low: float  # without isolated pixels and sentinel values
    high: float
    outliers: NDArray[np.float64]  # the values of isolated pixels outside these bounds
    minimum: float  # with isolated pixels and sentinel values
    maximum: float


def find_pixel_range(images: NDArray[Any]) -> PixelRange:
    """Return the range of training images of shape [image, channel, height, width].

    Raises:
        ValueError: If the images do not have two different finite values.
    """
    chunk_size = max(1, _CHUNK_VALUE_COUNT // images[0].size)
    chunks = (images[start : start + chunk_size] for start in range(0, len(images), chunk_size))
    return combine_statistics(map(measure_images, chunks))


def measure_images(images: NDArray[Any]) -> PixelStatistics:
    """Measure images of shape [image, channel, height, width]."""
    values = _copy_as_float(images)
    values[~(np.abs(values) < _MAX_MAGNITUDE)] = np.nan
    minimum = -_find_maximum(-values)
    maximum = _find_maximum(values)
    values[~find_valid_pixels(values)] = np.nan
    low = -_find_upper_bound(-values)
    high = _find_upper_bound(values)
    outliers = np.unique(values[(values < low) | (values > high)])
    return PixelStatistics(low, high, outliers.astype(np.float64), minimum, maximum)


def combine_statistics(statistics: Iterable[PixelStatistics]) -> PixelRange:
    """Return the range that holds every target, but no defective pixel and no distant sentinel value.

    A target of 2x2 pixels or more is inside the range at any value but a sentinel, and a smaller one within
    `_MAX_OUTLIER_SPANS`. Where values are clipped, a margin keeps them distinct from all others.
    """
    lows, highs, outlier_arrays, minima, maxima = zip(*statistics, strict=True)
    minimum = -_find_maximum(-np.array(minima))
    maximum = _find_maximum(np.array(maxima))
    if not minimum < maximum:
        raise ValueError("the training images do not have two different finite pixel values")
    low = -_find_maximum(-np.array(lows))
    high = _find_maximum(np.array(highs))
    if not low < high:  # binary images, or isolated pixels on a constant background
        return _prefer_standard_range(minimum, maximum)
    max_distance = _MAX_OUTLIER_SPANS * (high - low)
    outliers = np.concatenate(outlier_arrays)
    targets = outliers[(low - max_distance <= outliers) & (outliers <= high + max_distance)]
    low = float(targets.min(initial=low))
    high = float(targets.max(initial=high))
    margin = _MARGIN_SPANS * (high - low)
    return _prefer_standard_range(max(minimum, low - margin), min(maximum, high + margin))


def find_valid_pixels(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Return a mask that is False for NaN, infinity and sentinel values."""
    is_valid: NDArray[np.bool_] = np.abs(values) < np.float32(_MAX_MAGNITUDE)
    return is_valid & ~np.isin(values, np.array(_SENTINEL_VALUES, dtype=np.int32))


def _prefer_standard_range(low: float, high: float) -> PixelRange:
    """Return [0, 1] or [0, 255] if the values cover half of it, so that 8-bit data scales alike in any dtype."""
    for standard in (UNIT_RANGE, BYTE_RANGE):
        if standard.low <= low and high <= standard.high and high - low >= standard.span / 2:
            return standard
    return PixelRange(low=low, high=high)


def _find_upper_bound(values: NDArray[Any]) -> float:
    """Return the largest value that a 2x2 block reaches, or that more pixels of an image reach than can be defects."""
    image_count, channel_count, height, width = values.shape
    row_minima = np.minimum(values[:, :, 1:], values[:, :, :-1])
    block_minima = np.minimum(row_minima[..., 1:], row_minima[..., :-1])
    negated_rows = -values.reshape(image_count, -1)  # NaN sorts last
    defect_count = channel_count * (_MIN_DEFECT_COUNT + int(_MAX_DEFECT_FRACTION * height * width))
    rank = min(defect_count, negated_rows.shape[1] - 1)
    negated_rows.partition(rank)
    return float(np.fmax(_find_maximum(block_minima), _find_maximum(-negated_rows[:, rank])))


def _find_maximum(values: NDArray[Any]) -> float:
    """Return the maximum without NaN, or NaN if there is no other value."""
    return float(np.fmax.reduce(values, axis=None, initial=math.nan))


def _copy_as_float(values: NDArray[Any]) -> NDArray[Any]:
    """Copy to float32, or to float64 where float32 would lose digits."""
    return values.astype(np.result_type(values.dtype, np.float32))
