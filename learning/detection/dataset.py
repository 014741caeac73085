"""Detection datasets: images with bounding boxes, whose pixels are read on demand."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from learning.data.dataset import VALIDATION_FRACTION, Indices
from learning.images.image_files import Pixels
from learning.images.image_reader import ImageReader
from learning.images.pixel_range import PixelRange

# Rows of class ID, centre x, centre y, width and height. Coordinates are fractions of the image size.
Boxes = NDArray[np.float32]

DEFAULT_GSD_CM = 0.83  # assumed: the ground sample distance of the optimal flight for the paper's mission
_MAX_READER_THREADS = 8


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    """An image and its boxes. For an image on disk, `name` is its path."""

    name: str
    boxes: Boxes
    read_pixels: Callable[[], Pixels]

    def with_transform(self, transform: Callable[[Pixels], Pixels]) -> "AnnotatedImage":
        """Return a copy that applies `transform` to its pixels whenever they are read. The boxes are unchanged."""
        return replace(self, read_pixels=lambda: transform(self.read_pixels()))


@dataclass(frozen=True)
class DetectionDataset:
    """The splits of a detection dataset. `val` and `test` may be empty."""

    title: str
    class_names: list[str]
    train: list[AnnotatedImage]
    val: list[AnnotatedImage]
    test: list[AnnotatedImage]
    gsd_cm: float = DEFAULT_GSD_CM  # ground sample distance: the length on the ground that one pixel represents
    synthetic: bool = False
    description_file: Path | None = None  # the data.yaml or obj.data
    adjustments: dict[str, int] = field(default_factory=dict)  # counts of dropped or clipped images and boxes
    reader: ImageReader | None = None  # set if the images are files

    @property
    def pixel_range(self) -> PixelRange | None:
        """The raw values that `AnnotatedImage.read_pixels` maps to 0 and 255, or None for 8-bit images."""
        return self.reader.pixel_range if self.reader else None

    @property
    def description(self) -> str:
        return f"synthetic {self.title}" if self.synthetic else self.title

    def with_validation(self) -> "DetectionDataset":
        """Return the dataset with a validation split. If it has none, the last sixth of `train` is used.

        The split is not random, since adjacent frames of a recording are near-duplicates and would inflate the score.
        """
        if self.val:
            return self
        val_count = max(1, round(VALIDATION_FRACTION * len(self.train)))
        train = self.train[:-val_count]
        val = self.train[-val_count:]
        if not (has_labels(train) and has_labels(val)):
            raise ValueError(
                "the dataset has no val split, and the last sixth of train cannot be used as one, since either it or "
                "the rest of train has no labelled image. Name a val split"
            )
        dataset = replace(self, train=train, val=val)
        if self.reader and self.reader.range_source == "training images":
            return dataset.with_reader(ImageReader.from_training_files([Path(image.name) for image in train]))
        return dataset

    def with_model_range(self, model_range: PixelRange | None) -> "DetectionDataset":
        """Return the dataset scaled by the pixel range that a model was trained with, where that applies."""
        if self.reader is None or model_range is None:
            return self
        return self.with_reader(self.reader.with_model_range(model_range))

    def with_reader(self, reader: ImageReader) -> "DetectionDataset":
        """Return the dataset with each image read by `reader` from the path in its `name`."""

        def bind_reader(images: list[AnnotatedImage]) -> list[AnnotatedImage]:
            return [replace(image, read_pixels=partial(reader.read_8_bit, Path(image.name))) for image in images]

        return replace(
            self, train=bind_reader(self.train), val=bind_reader(self.val), test=bind_reader(self.test), reader=reader
        )


def has_labels(images: Sequence[AnnotatedImage]) -> bool:
    """Return whether any image has a box."""
    return any(len(image.boxes) for image in images)


def sort_by_aspect_ratio(images: Sequence[AnnotatedImage]) -> list[AnnotatedImage]:
    """Return the images from widest to tallest. Each is read once, so a damaged file raises ValueError here."""

    def read_aspect_ratio(image: AnnotatedImage) -> float:
        height, width = image.read_pixels().shape[:2]
        return float(height / width)

    with ThreadPoolExecutor(min(_MAX_READER_THREADS, os.cpu_count() or 1)) as pool:
        aspect_ratios = list(pool.map(read_aspect_ratio, images))
    return [images[index] for index in np.argsort(aspect_ratios, kind="stable").tolist()]


def find_majority_classes(images: Sequence[AnnotatedImage]) -> Indices:
    """Return each image's most frequent class ID, or -1 for an image without boxes."""
    class_ids = np.full(len(images), -1)
    for index, image in enumerate(images):
        if len(image.boxes):
            class_ids[index] = np.bincount(image.boxes[:, 0].astype(int)).argmax()
    return class_ids
