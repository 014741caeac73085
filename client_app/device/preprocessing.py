"""Converts stored samples into a model's inputs and labels, as the server converts its data."""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from client_app.device.sample_store import IMAGE_KIND, Sample, SampleSelection
from client_app.device.samples import load_array, parse_array_shape
from learning.data.dataset import Floats, Indices, LabelledSamples
from learning.images.image_files import convert_to_planes, decode_raw_image
from learning.images.pixel_checks import PixelSummary, find_range_mismatch
from learning.images.pixel_range import BYTE_RANGE, UNIT_RANGE
from learning.training.local_sgd import Batches
from strategies.protocol.node_capabilities import InputSchema

_MAX_SCALED_MAGNITUDE = 4  # of an array that is already scaled to [0, 1], with a margin for noise


def convert_to_inputs(values: NDArray[Any]) -> Floats:
    """Convert a batch to float32 by the server's rule: 8-bit images are scaled to [0, 1], and nothing else is."""
    is_8_bit_image_batch = values.dtype == np.uint8 and values.ndim > 2
    if not is_8_bit_image_batch:
        values = values.astype(np.float32)
    return LabelledSamples(values, np.zeros(len(values), np.int64)).get_inputs(slice(None))


class SamplePreprocessor:
    """Checks stored samples against a run's input schema, and converts them to tensors."""

    def __init__(self, schema: InputSchema) -> None:
        self._schema = schema
        self._input_shape = schema.input_shape
        first_axis_shape = (-1,) + (1,) * (len(schema.input_shape) - 1)
        self._offset = np.reshape(schema.offset, first_axis_shape)
        self._scale = np.reshape(schema.scale, first_axis_shape)
        self._class_ids = {name: class_id for class_id, name in enumerate(schema.class_names)}

    def matches_schema(self, kind: str, label: str) -> bool:
        return self.find_schema_mismatch(kind, label) is None

    def find_schema_mismatch(self, kind: str, label: str) -> str | None:
        """Return the reason that the run cannot use a sample of this kind and label, or None if it can."""
        if self._find_class_id(label) is None:
            return f"the run has no class {label[:40]!r}"
        if not self._matches_input_shape(kind):
            return f"an {kind} is not an input of shape {list(self._input_shape)}"
        return None

    def find_pixel_mismatch(self, kind: str, summary: PixelSummary) -> str | None:
        """Return the reason that a run on images cannot scale such a sample, or None if it can."""
        pixel_range = self._schema.pixel_range
        if kind == IMAGE_KIND:
            return find_range_mismatch(summary, pixel_range)
        if pixel_range is None:
            is_raw = (summary.max_magnitude or 0) > _MAX_SCALED_MAGNITUDE
            if self._schema.has_8_bit_images and is_raw:
                return f"the {summary.dtype} values are outside 0 to 1, but the model's data is 8-bit"
            return None
        if summary.dtype == "uint8" and BYTE_RANGE.low <= pixel_range.low and pixel_range.high <= BYTE_RANGE.high:
            return None  # the server's array has small integers too
        return find_range_mismatch(summary, pixel_range)

    def build_batch(self, samples: Sequence[Sample]) -> Batches:
        """Return `samples` as the mini-batch of a single device."""
        inputs = np.concatenate([self._convert_sample(sample) for sample in samples])
        class_ids = [self._find_class_id(sample.label) for sample in samples]
        return Batches(torch.from_numpy(inputs[None]), torch.tensor([class_ids]))

    def _convert_sample(self, sample: Sample) -> Floats:
        """Return the sample's input, with a leading axis of length 1."""
        pixel_range = self._schema.pixel_range
        if sample.kind == IMAGE_KIND:
            raw_pixels = decode_raw_image(sample.data, sample.name)
            return convert_to_inputs(convert_to_planes(raw_pixels, pixel_range, sample.name, self._input_shape)[None])
        array = load_array(sample.data, sample.name)
        if self._is_channels_last(array.shape):
            array = array.transpose(2, 0, 1)
        array = array.reshape(1, *self._input_shape)
        is_8_bit_image = array.dtype == np.uint8 and self._schema.takes_images
        if is_8_bit_image and pixel_range in (None, UNIT_RANGE) and (self._scale == 1).all():
            return convert_to_inputs(array)
        if pixel_range:
            return pixel_range.normalise(array)
        return convert_to_inputs((array - self._offset) / self._scale)

    def _matches_input_shape(self, kind: str) -> bool:
        """Accept an image for a grey or RGB input, and an array that has the input's shape, is flat or is HWC."""
        if kind == IMAGE_KIND:
            return self._schema.takes_images and self._input_shape[0] in (1, 3)
        shape = parse_array_shape(kind)
        if shape is None:
            return False
        accepted_shapes = (_squeeze_shape(self._input_shape), _squeeze_shape([math.prod(self._input_shape)]))
        return _squeeze_shape(shape) in accepted_shapes or self._is_channels_last(shape)

    def _is_channels_last(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == 3 and shape != self._input_shape and (shape[2], *shape[:2]) == self._input_shape

    def _find_class_id(self, label: str) -> int | None:
        """Look up `label`, also in the forms to which the server normalises its labels: directory 07 is class 7."""
        candidates = [label, unicodedata.normalize("NFKC", label)]
        with suppress(ValueError):
            if float(label).is_integer():
                candidates.append(f"{float(label):.0f}")
        return next((self._class_ids[name] for name in candidates if name in self._class_ids), None)


def _squeeze_shape(shape: Iterable[int]) -> list[int]:
    return [length for length in shape if length != 1]


@dataclass(frozen=True)
class StoredSamples:
    """The `SampleStore` of one real device. It reads one mini-batch at a time from the disk."""

    selection: SampleSelection
    preprocessor: SamplePreprocessor

    @property
    def sample_counts(self) -> Indices:
        return np.array([len(self.selection)], dtype=np.int64)

    def read_batches(self, devices: Indices, sample_indices: Indices) -> Iterator[Batches]:
        (indices_by_step,) = sample_indices.tolist()
        for indices in indices_by_step:
            yield self.preprocessor.build_batch([self.selection[index] for index in indices])
