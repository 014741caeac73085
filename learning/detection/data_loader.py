"""Converts annotated images to the batches that Ultralytics' loss and metrics take, using its transforms."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from threading import Lock
from typing import Any, ClassVar

import cv2
import numpy as np
import torch
from ultralytics.cfg import get_cfg
from ultralytics.data.augment import Format, LetterBox, v8_transforms
from ultralytics.data.dataset import YOLODataset
from ultralytics.utils.instance import Instances

from learning.detection.dataset import AnnotatedImage
from learning.images.image_files import Pixels
from learning.training.detector_settings import STRIDE_PX, Augmentation

# Both have Ultralytics' keys.
Sample = dict[str, Any]
Batch = dict[str, Any]

_BATCH_KEYS = ("img", "cls", "bboxes", "batch_idx", "im_file", "ori_shape", "ratio_pad")
_MAX_CACHED_PIXELS = 10**8  # mosaic augmentation reads each image about four times in a round
_MIN_PADDED_STRIDES = 2
_global_rng_lock = Lock()


def resize_image(pixels: Pixels, size_px: int) -> Pixels:
    """Scale the image so that its longer side is `size_px`, with Ultralytics' rounding and interpolation."""
    ratio = size_px / max(pixels.shape[:2])
    height, width = (min(math.ceil(side * ratio), size_px) for side in pixels.shape[:2])
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR))


def iterate_training_batches(
    images: Sequence[AnnotatedImage],
    size_px: int,
    batch_size: int,
    augmentation: Augmentation,
    rng: np.random.Generator,
) -> Iterator[Batch]:
    """Yield augmented batches that cover each image once, in order.

    Batch sizes are at most `batch_size`, and differ by at most one. Images are padded to a square only for mosaic
    augmentation.
    """
    dataset = _DatasetAdapter(images, size_px)
    transforms = v8_transforms(dataset, size_px, get_cfg(overrides=augmentation.model_dump() | {"augmentations": []}))
    batch_count = math.ceil(len(images) / batch_size)
    for indices in np.array_split(np.arange(len(images)), batch_count):
        samples = [dataset.get_image_and_label(index) for index in indices.tolist()]
        if not augmentation.mosaic:
            padded_shape = _compute_padded_shape(samples, margin_strides=0)
            samples = [sample | {"rect_shape": padded_shape} for sample in samples]
        with _seed_global_rngs(int(rng.integers(2**32))):
            batch = _collate_samples([transforms(sample) for sample in samples])
        yield batch


def build_evaluation_batch(images: Sequence[AnnotatedImage], size_px: int) -> Batch:
    """Return a batch without augmentation, with the grey padding that Ultralytics' validation adds."""
    samples = [_build_sample(image, resize_image(image.read_pixels(), size_px)) for image in images]
    letterbox = LetterBox(_compute_padded_shape(samples, margin_strides=0.5), scaleup=False)
    padded_samples = [letterbox(sample) for sample in samples]
    with _seed_global_rngs(0):
        return _collate_samples(padded_samples)


def move_batch_to_device(batch: Batch, torch_device: torch.device) -> Batch:
    """Return a copy of the batch on `torch_device`, with its pixels scaled to [0, 1] in channels-last layout."""
    device_batch = {
        key: value.to(torch_device) if isinstance(value, torch.Tensor) else value for key, value in batch.items()
    }
    device_batch["img"] = device_batch["img"].contiguous(memory_format=torch.channels_last) / 255
    return device_batch


class _DatasetAdapter:
    """The part of an Ultralytics dataset's interface that its transforms use."""

    cache = "ram"  # lets mosaic augmentation draw from all the images
    data: ClassVar[dict[str, Any]] = {}

    def __init__(self, images: Sequence[AnnotatedImage], size_px: int) -> None:
        @lru_cache(maxsize=_MAX_CACHED_PIXELS // size_px**2)
        def read_resized(image: AnnotatedImage) -> Pixels:
            return resize_image(image.read_pixels(), size_px)

        self._images = images
        self._read_resized = read_resized

    def __len__(self) -> int:
        return len(self._images)

    def get_image_and_label(self, index: int) -> Sample:
        image = self._images[index]
        return _build_sample(image, self._read_resized(image).copy())


def _build_sample(image: AnnotatedImage, pixels: Pixels) -> Sample:
    no_segments = np.zeros((0, 1, 2), dtype=np.float32)
    return {
        "im_file": image.name,
        "img": pixels,
        "ori_shape": pixels.shape[:2],
        "resized_shape": pixels.shape[:2],
        "ratio_pad": (1.0, 1.0),
        "cls": image.boxes[:, :1].copy(),
        "instances": Instances(image.boxes[:, 1:].copy(), no_segments, bbox_format="xywh", normalized=True),
    }


def _compute_padded_shape(samples: Sequence[Sample], margin_strides: float) -> tuple[int, int]:
    """Return the smallest height and width in pixels, as multiples of the stride, that fit the samples and margin."""
    max_shape_px = np.max([sample["resized_shape"] for sample in samples], axis=0)
    stride_counts = np.maximum(np.ceil(max_shape_px / STRIDE_PX + margin_strides), _MIN_PADDED_STRIDES)
    height_px, width_px = stride_counts.astype(int) * STRIDE_PX
    return int(height_px), int(width_px)


def _collate_samples(samples: Sequence[Sample]) -> Batch:
    formatted_samples = map(Format(), samples)
    batch = YOLODataset.collate_fn([{key: sample.get(key) for key in _BATCH_KEYS} for sample in formatted_samples])
    return dict(batch)


@contextmanager
def _seed_global_rngs(seed: int) -> Iterator[None]:
    """Seed Python's and NumPy's global generators, from which Ultralytics draws, and restore them afterwards.

    A lock excludes the other threads that load batches.
    """
    with _global_rng_lock:
        python_state = random.getstate()
        numpy_state = np.random.get_state()  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002
