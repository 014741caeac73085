"""Reads the image files of a dataset, all with the same pixel range."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from learning.images.image_files import Pixels, RawPixels, convert_to_8_bit, convert_to_planes, decode_raw_image
from learning.images.pixel_checks import PixelRangeError
from learning.images.pixel_range import PixelRange, PixelStatistics, combine_statistics, measure_images

RangeSource = Literal["training images", "data.pixel_range", "model.checkpoint"]

_MAX_THREAD_COUNT = 8
_MIN_OVERLAP_FRACTION = 1 / 32  # of a model's range, which leaves the data 8 grey levels
_RANGE_HINT = "To set the range, add '+data.pixel_range=[LOW,HIGH]'"


@dataclass(frozen=True)
class ImageReader:
    """Reads images that have the same type of pixel as `first_file`: 8-bit, a wider integer, or float."""

    first_file: Path
    dtype: np.dtype[Any]
    pixel_range: PixelRange | None = None  # None for 8-bit images
    range_source: RangeSource | None = None

    @classmethod
    def from_training_files(cls, files: Sequence[Path], bounds: tuple[float, float] | None = None) -> Self:
        """Create a reader. It reads all `files` to find their range, unless they are 8-bit or `bounds` gives it."""
        reader = cls(files[0], _read_file(files[0]).dtype)
        if reader.dtype == np.uint8:
            if bounds:
                raise ValueError(f"pixel_range is for 16-bit and float images, but {files[0]} is 8-bit")
            return reader
        if bounds:
            pixel_range = _validate_bounds(*bounds)
            images = map(reader._read_raw, files)
            if not any(((pixel_range.low <= raw) & (raw <= pixel_range.high)).any() for raw in images):
                raise ValueError(f"no training image has a value in pixel_range, {pixel_range}")
            return replace(reader, pixel_range=pixel_range, range_source="data.pixel_range")
        with ThreadPoolExecutor(min(_MAX_THREAD_COUNT, os.cpu_count() or 1)) as pool:
            pixel_range = combine_statistics(pool.map(reader._measure_file, files))
        return replace(reader, pixel_range=pixel_range, range_source="training images")

    def with_model_range(self, model_range: PixelRange) -> Self:
        """Return a reader with a trained model's range, unless the images are 8-bit or the user has set a range."""
        if self.pixel_range is None or self.range_source != "training images":
            return self
        overlap = min(self.pixel_range.high, model_range.high) - max(self.pixel_range.low, model_range.low)
        if overlap < _MIN_OVERLAP_FRACTION * model_range.span:
            raise ValueError(
                f"the model's pixel range, {model_range}, would leave no contrast in these images, whose range is "
                f"{self.pixel_range}. {_RANGE_HINT}"
            )
        return replace(self, pixel_range=model_range, range_source="model.checkpoint")

    def read_8_bit(self, file: Path) -> Pixels:
        """Read a detector's input."""
        try:
            return convert_to_8_bit(self._read_raw(file), self.pixel_range, str(file), check=self._should_check_range)
        except PixelRangeError as error:
            raise PixelRangeError(f"{error}. {_RANGE_HINT}") from error

    def read_planes(self, files: Sequence[Path], size_px: int) -> NDArray[Any]:
        """Read a classifier's inputs, as [image, RGB, `size_px`, `size_px`] in uint8 or float32."""
        shape = (3, size_px, size_px)
        planes = np.empty((len(files), *shape), np.float32 if self.pixel_range else np.uint8)
        try:
            for index, file in enumerate(files):
                raw = self._read_raw(file)
                planes[index] = convert_to_planes(
                    raw, self.pixel_range, str(file), shape, check=self._should_check_range
                )
        except PixelRangeError as error:
            raise PixelRangeError(f"{error}. {_RANGE_HINT}") from error
        return planes

    @property
    def _should_check_range(self) -> bool:
        """Whether an image outside the range raises an error. A user-defined range may clip intentionally."""
        return self.range_source != "data.pixel_range"

    def _read_raw(self, file: Path) -> RawPixels:
        raw = _read_file(file)
        if raw.dtype != self.dtype and _classify_dtype(raw.dtype) != _classify_dtype(self.dtype):
            raise ValueError(
                f"{file} has {raw.dtype} pixels, but {self.first_file} has {self.dtype}. One range scales the whole "
                "dataset, so convert its images to one bit depth and unit"
            )
        return raw

    def _measure_file(self, file: Path) -> PixelStatistics:
        planes = np.atleast_3d(self._read_raw(file)).transpose(2, 0, 1)
        return measure_images(planes[None])


def _read_file(file: Path) -> RawPixels:
    return decode_raw_image(file.read_bytes(), str(file))


def _classify_dtype(dtype: np.dtype[Any]) -> str:
    if dtype == np.uint8:
        return "8-bit"
    return "float" if dtype.kind == "f" else "integer"


def _validate_bounds(low: float, high: float) -> PixelRange:
    if not -np.inf < low < high < np.inf:
        raise ValueError(f"pixel_range=[{low:g},{high:g}] must be two finite numbers in increasing order")
    return PixelRange(low=low, high=high)
