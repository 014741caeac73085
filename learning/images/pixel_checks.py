"""Checks that an image is in the units of a run's pixel range."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from learning.images.pixel_range import BYTE_RANGE, UNIT_RANGE, PixelRange, find_valid_pixels

_SAMPLE_COUNT = 4096  # pixels that are examined, at least
_TAIL_FRACTION = 0.05
_MIN_VALID_FRACTION = 0.05  # with fewer valid pixels, the quantiles could be those of defects
_MIN_RAW_SPAN = 128  # such a range leaves an image with values in [0, 1] at most two grey levels


class PixelRangeError(ValueError):
    """An image cannot be scaled as the run's other images are."""


class PixelSummary(NamedTuple):
    """An image's dtype and typical values. The values are None for uint8."""

    dtype: str
    low: float | None = None  # the 5% quantile of its valid pixels; None if there are too few
    high: float | None = None  # the 95% quantile
    max_magnitude: float | None = None  # of its finite values


def summarise_pixels(pixels: NDArray[Any]) -> PixelSummary:
    """Summarise an image of any shape from a sample of its values."""
    if pixels.dtype == np.uint8:
        return PixelSummary("uint8")
    step = max(1, pixels.size // _SAMPLE_COUNT)
    while math.gcd(step, pixels.size) > 1:  # or the sample would hold only some columns or channels
        step -= 1
    values = pixels.ravel()[::step].astype(np.float64)
    max_magnitude = float(np.abs(values[np.isfinite(values)]).max(initial=0))
    valid_values = np.sort(values[find_valid_pixels(values)])
    if len(valid_values) < _MIN_VALID_FRACTION * len(values):
        return PixelSummary(pixels.dtype.name, max_magnitude=max_magnitude)
    tail_count = int(_TAIL_FRACTION * len(valid_values))
    low = float(valid_values[tail_count])
    high = float(valid_values[-1 - tail_count])
    return PixelSummary(pixels.dtype.name, low, high, max_magnitude)


def find_range_mismatch(summary: PixelSummary, pixel_range: PixelRange | None) -> str | None:
    """Return why `pixel_range` cannot scale the image, or None if it can. The text quotes no pixel value.

    Args:
        pixel_range: None for a model that takes 8-bit images.
    """
    if summary.dtype == "uint8":
        if pixel_range in (None, UNIT_RANGE, BYTE_RANGE):
            return None
        return f"the pixels are 8-bit, but the model takes raw values from {pixel_range}"
    if pixel_range is None:
        return f"the pixels are {summary.dtype}, but the model has no pixel range, since its data is 8-bit"
    if summary.low is None or summary.high is None:
        return None
    if summary.high < pixel_range.low or summary.low > pixel_range.high:
        return f"almost all pixel values are outside the model's pixel range, {pixel_range}"
    is_normalised = summary.dtype.startswith("float") and 0 <= summary.low < summary.high <= 1
    if is_normalised and pixel_range.low >= 0 and pixel_range.span >= _MIN_RAW_SPAN:
        return f"the pixel values are from 0 to 1, but the model takes raw values from {pixel_range}"
    return None


def check_pixels(pixels: NDArray[Any], pixel_range: PixelRange | None, name: str) -> None:
    """Raise PixelRangeError if `pixel_range` cannot scale the image called `name`."""
    mismatch = find_range_mismatch(summarise_pixels(pixels), pixel_range)
    if mismatch:
        raise PixelRangeError(f"{name}: {mismatch}")
