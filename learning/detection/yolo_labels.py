"""Reads YOLO label files, which have one line per object: a bounding box or a polygon."""

from collections import Counter
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from learning.data.text_files import read_numbered_lines
from learning.detection.dataset import Boxes

MAX_OBJECTS = 10_000  # per image
_MIN_COORDINATE = -1  # an object may extend this far past the image; coordinates further out are probably in pixels
_MAX_COORDINATE = 2
_ROUNDING_TOLERANCE = 1e-3  # a box that exceeds the image by less is not clipped
_MIN_SIZE = 1e-9  # smaller sizes are rounding errors of zero


class _Box(NamedTuple):
    class_id: float
    x: float  # of the centre
    y: float
    width: float
    height: float


def find_label_file(image_file: Path) -> Path | None:
    """Return the .txt file with the image's stem, or None if there is none."""
    for directory in _list_label_directories(image_file.parent):
        for suffix in (".txt", ".TXT"):
            file = directory / (image_file.stem + suffix)
            if file.is_file() or file.is_symlink():  # a broken link must raise when read, not count as background
                return file
    return None


def _list_label_directories(image_directory: Path) -> list[Path]:
    """Return the directories that may hold the labels, in order of priority.

    If the path has a component `images`, they are the path with the last such component replaced by `labels`, then the
    directory itself. Otherwise they are the directory itself, then its sibling `labels`.
    """
    parts = image_directory.parts
    indices = [index for index, part in enumerate(parts) if part.lower() == "images"]
    if not indices:
        return [image_directory, image_directory.parent / "labels"]
    parts_before = parts[: indices[-1]]
    parts_after = parts[indices[-1] + 1 :]
    label_directories = [Path(*parts_before, name, *parts_after) for name in ("labels", "Labels", "LABELS")]
    return [*label_directories, image_directory]


def read_boxes(file: Path | None, class_count: int, with_keypoints: bool) -> tuple[Boxes, Counter[str]]:
    """Return the boxes, clipped to the image, and how many were dropped or clipped for each reason.

    An object that is listed twice counts once, as in Ultralytics.

    Args:
        file: The label file, or None for an image without one.
        with_keypoints: Ignore the values that follow each box.
    """
    boxes: dict[_Box, None] = {}  # an ordered set
    adjustments = Counter[str]()
    numbered_lines = read_numbered_lines(file) if file else ()
    for line_number, line in numbered_lines:
        tokens = line.split()
        if with_keypoints:
            tokens = tokens[:5]
        try:
            box = _parse_box(tokens, class_count)
        except ValueError as error:
            raise ValueError(f"{file}, line {line_number}: {error}") from error
        clipped_box = _clip_box(box)
        if box.width < _MIN_SIZE or box.height < _MIN_SIZE:
            adjustments["boxes dropped for zero width or height"] += 1
        elif clipped_box.width < _MIN_SIZE or clipped_box.height < _MIN_SIZE:
            adjustments["boxes dropped for lying outside the image"] += 1
        elif clipped_box in boxes:
            adjustments["boxes dropped as duplicates"] += 1
        else:
            boxes[clipped_box] = None
            if clipped_box != box:
                adjustments["boxes clipped to the image"] += 1
        if len(boxes) > MAX_OBJECTS:
            raise ValueError(f"{file}, line {line_number}: an image may have at most {MAX_OBJECTS:,} objects")
    return np.fromiter(chain.from_iterable(boxes), np.float32).reshape(-1, 5), adjustments


def _parse_box(tokens: list[str], class_count: int) -> _Box:
    """Parse one line. A polygon or rotated box is converted to its bounding box."""
    if len(tokens) == 6 and tokens[5].isdigit():  # CVAT appends a track ID
        tokens = tokens[:5]
    if len(tokens) < 5 or len(tokens) % 2 == 0:
        raise ValueError(f"{len(tokens)} values, where a box has 5 and a polygon a class and 3 or more x y pairs")
    class_id, *values = map(float, tokens)
    if not (class_id.is_integer() and 0 <= class_id < class_count):
        raise ValueError(f"class {tokens[0]} is not one of the dataset's, which are 0 to {class_count - 1}")
    for value in values:
        if not _MIN_COORDINATE <= value <= _MAX_COORDINATE:
            raise ValueError(f"{value:g} is outside 0 to 1; coordinates are fractions of the image, not pixels")
    if len(values) > 4:
        x, width = _convert_interval(min(values[0::2]), max(values[0::2]))
        y, height = _convert_interval(min(values[1::2]), max(values[1::2]))
        return _Box(class_id, x, y, width, height)
    box = _Box(class_id, *values)
    if box.width < 0 or box.height < 0:
        raise ValueError(f"width={box.width:g} and height={box.height:g} must not be negative")
    return box


def _clip_box(box: _Box) -> _Box:
    class_id, x, y, width, height = box
    max_extent = 0.5 + _ROUNDING_TOLERANCE  # from the centre of the image
    if abs(x - 0.5) + width / 2 <= max_extent and abs(y - 0.5) + height / 2 <= max_extent:
        return box
    x, width = _clip_interval(x, width)
    y, height = _clip_interval(y, height)
    return _Box(class_id, x, y, width, height)


def _clip_interval(centre: float, size: float) -> tuple[float, float]:
    """Return the centre and size of the part in [0, 1]. The size is not positive if there is no such part."""
    return _convert_interval(max(centre - size / 2, 0), min(centre + size / 2, 1))


def _convert_interval(start: float, end: float) -> tuple[float, float]:
    """Return the centre and size of an interval."""
    return (start + end) / 2, end - start
