"""Finds and decodes image files, and converts their pixels to model inputs."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from learning.images.pixel_checks import check_pixels
from learning.images.pixel_range import PixelRange

Pixels = NDArray[np.uint8]  # [height, width, 3] in OpenCV's order: blue, green, red
RawPixels = NDArray[Any]  # in the file's dtype; a grey image is [height, width]

# Includes formats that OpenCV cannot decode, so that such files raise an error instead of being skipped.
IMAGE_SUFFIX = re.compile(r"\.(avif|bmp|dng|gif|hei[cf]|jfif|jp2|jpe?g|mpo|p[gp]m|png|tiff?|webp)", re.IGNORECASE)


def find_images(directory: Path, suffix: re.Pattern[str] = IMAGE_SUFFIX) -> Iterator[Path]:
    """Find files recursively, following symbolic links. Hidden files and NAS thumbnails in @eaDir are skipped."""
    names = map(Path, glob.iglob("**/*.*", root_dir=directory, recursive=True))  # noqa: PTH207  (Path's skips links)
    files = (directory / name for name in names if suffix.fullmatch(name.suffix) and "@eaDir" not in name.parts)
    return (file for file in files if not file.is_dir())


def decode_raw_image(data: bytes, name: str) -> RawPixels:
    """Decode an image file at its bit depth, with its EXIF orientation applied and without alpha."""
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise ValueError(f"{name} is damaged, or not an image that OpenCV reads")
    return pixels


def convert_to_8_bit(raw: RawPixels, pixel_range: PixelRange | None, name: str, *, check: bool = True) -> Pixels:
    """Convert to a detector's input. 8-bit values are unchanged, and others are scaled by `pixel_range`.

    Raises:
        PixelRangeError: If `check` is set and `pixel_range` does not apply to the image called `name`.
    """
    if check:
        check_pixels(raw, pixel_range, name)
    if pixel_range is None or raw.dtype == np.uint8:
        return _expand_grey(raw)
    return _expand_grey(cv2.convertScaleAbs(pixel_range.normalise(raw), alpha=255))


def convert_to_planes(
    raw: RawPixels, pixel_range: PixelRange | None, name: str, shape: tuple[int, ...], *, check: bool = True
) -> NDArray[np.uint8] | NDArray[np.float32]:
    """Stretch to a classifier's `shape`, [channel, height, width], in RGB or grey.

    8-bit images stay uint8. Others become float32 in [0, 1] before they are resized, so that a defective or
    no-data pixel cannot spread to its neighbours.

    Raises:
        PixelRangeError: If `check` is set and `pixel_range` does not apply to the image called `name`.
    """
    if check:
        check_pixels(raw, pixel_range, name)
    if pixel_range is None or raw.dtype == np.uint8:
        return _resize_to_planes(raw, shape)
    return _resize_to_planes(pixel_range.normalise(raw), shape).clip(0, 1)  # averaging may round above 1


def _resize_to_planes(pixels: RawPixels, shape: tuple[int, ...]) -> NDArray[Any]:
    channel_count, height, width = shape
    resized = cv2.resize(_expand_grey(pixels), (width, height), interpolation=cv2.INTER_AREA)
    if channel_count == 1:
        return cv2.cvtColor(resized, cv2.COLOR_BGR2GRAY)[None]
    return np.ascontiguousarray(resized.transpose(2, 0, 1)[::-1])


def _expand_grey(pixels: RawPixels) -> NDArray[Any]:
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR) if pixels.ndim == 2 else pixels
