"""Ingests a real UAV's images from a directory into the store, and loads them from there for training."""

import json
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import overload

import cv2
import numpy as np

from client_app.device.directory_source import DirectorySource, PendingFile
from client_app.device.sample_store import UAV_IMAGE_KIND, BatchWriter, DeviceStore, Sample, SampleSelection
from client_app.device.source import Instruction, Notebook, create_notebook, read_source
from client_app.device.uav_config import UavSourceConfig
from client_app.device.uav_labels import BoxLabeller, LabelFault
from learning.detection.data_loader import resize_image
from learning.detection.dataset import AnnotatedImage
from learning.images.image_files import IMAGE_SUFFIX, Pixels, convert_to_8_bit, decode_raw_image
from learning.images.pixel_range import PixelRange

_MIN_POLL_INTERVAL_S = 0.5
_MAX_POLL_INTERVAL_S = 30
_POLL_INTERVAL_FACTOR = 10  # times the duration of a poll, so that polling a large directory takes a tenth of a core
_STORE_FULL_WARNING = "the store is full, and accepts no more images; raise store_limit_mib"


class _TooFewImagesError(Exception):
    """Rolls back a batch."""


class UavImageSource(DirectorySource):
    """A directory source that ingests an image once its labels are available too."""

    def __init__(
        self, config: UavSourceConfig, labeller: BoxLabeller, size_px: int, run_id: str, pixel_range: PixelRange | None
    ) -> None:
        super().__init__(config, run_id)
        self._labeller = labeller
        self._size_px = size_px
        self._pixel_range = pixel_range
        self._label_faults: dict[Path, LabelFault] = {}  # of the last poll
        self._batch_warnings: list[str] = []  # of the last poll
        self._attempted_files: set[PendingFile] = set()  # of which too many were damaged or duplicates

    def collect_images(self, store: DeviceStore, round_number: int, image_count: int, timeout_s: float) -> list[str]:
        """Store `image_count` images as soon as they have arrived, or else those that are there after `timeout_s`.

        A round that already has its batch stores nothing. A round without images gets no batch, so that a repeat of it
        tries again. The store is not locked between polls.

        Returns:
            Warnings for the server.
        """
        deadline_s = time.monotonic() + timeout_s
        while time.monotonic() < deadline_s:
            poll_start_s = time.monotonic()
            with suppress(_TooFewImagesError):
                store.write_batch_once(self._run_id, round_number, partial(self._fill_batch, image_count, image_count))
                # An incomplete label file belongs to one of the next round's images.
                return self.format_label_warnings(ignored_fault=LabelFault.INCOMPLETE) + self._batch_warnings
            now_s = time.monotonic()
            interval_s = compute_poll_interval_s(now_s - poll_start_s)
            time.sleep(max(0, min(interval_s, deadline_s - now_s)))
        with suppress(_TooFewImagesError):
            store.write_batch_once(self._run_id, round_number, partial(self._fill_batch, 1, image_count))
        return self.format_label_warnings() + self._batch_warnings

    def ingest_all_images(self, batch: BatchWriter) -> None:
        """Add every image that is available now to `batch`, until the store is full."""
        if not batch.is_store_full():
            self._ingest_images(batch, sys.maxsize)
        if batch.is_store_full():
            batch.warnings.insert(0, _STORE_FULL_WARNING)

    def format_label_warnings(self, ignored_fault: LabelFault | None = None) -> list[str]:
        """Return a warning for each type of label fault that the last poll found."""
        files_by_fault = defaultdict(list)
        for file, fault in self._label_faults.items():
            if fault is not ignored_fault:
                files_by_fault[fault].append(file)
        return [
            f"{len(files)} images, such as {min(files).name}, have {fault}" for fault, files in files_by_fault.items()
        ]

    def _fill_batch(self, min_count: int, max_count: int, batch: BatchWriter) -> None:
        """Add up to `max_count` images. Roll back if there are fewer than `min_count`, unless the store is full."""
        self._batch_warnings = []
        if not batch.is_store_full():
            pending_files = set(self._find_pending_files(create_notebook(batch)))
            if min_count > 1 and (len(pending_files) < min_count or pending_files == self._attempted_files):
                raise _TooFewImagesError
            self._ingest_images(batch, max_count)
            self._attempted_files = pending_files
            self._batch_warnings = batch.warnings
        if batch.is_store_full():
            self._batch_warnings.insert(0, _STORE_FULL_WARNING)
        elif batch.sample_count < min_count:
            raise _TooFewImagesError

    def _ingest_images(self, batch: BatchWriter, max_count: int) -> None:
        instruction = Instruction(max_count, UAV_IMAGE_KIND, resolution=1, power_w=0, rate_hz=0)  # only a count
        read_source("uav.source", self, instruction, batch)

    def _find_pending_files(self, notebook: Notebook) -> Iterator[PendingFile]:
        """Yield the new images that can be labelled, and record the label faults of the others."""
        self._label_faults = {}
        for file in super()._find_pending_files(notebook):
            if not IMAGE_SUFFIX.fullmatch(file.path.suffix):
                continue
            fault = self._labeller.find_label_fault(file.path, file.signature.changed_ns / 1e9)
            if fault is None:
                yield file
            else:
                self._label_faults[file.path] = fault

    def _create_sample(self, path: Path, name: str, data: bytes) -> Sample:
        """Encode the image as an 8-bit PNG at the training size, unless the file itself is 8-bit and smaller."""
        raw_pixels = decode_raw_image(data, name)
        pixels = convert_to_8_bit(raw_pixels, self._pixel_range, name)
        stored_data = cv2.imencode(".png", resize_image(pixels, self._size_px))[1].tobytes()
        if raw_pixels.dtype == np.uint8 and len(data) <= len(stored_data):
            stored_data = data
        boxes_json = json.dumps(self._labeller.label_image(path, raw_pixels, pixels).tolist())
        return Sample(stored_data, boxes_json, UAV_IMAGE_KIND, name, self._labeller.uses_teacher)


def compute_poll_interval_s(poll_duration_s: float) -> float:
    return min(max(_MIN_POLL_INTERVAL_S, _POLL_INTERVAL_FACTOR * poll_duration_s), _MAX_POLL_INTERVAL_S)


class StoredImages(Sequence[AnnotatedImage]):
    """The images of a selection. Only those that are accessed take memory, and their pixels are read on demand."""

    def __init__(self, selection: SampleSelection) -> None:
        self._selection = selection
        self._images_by_index: dict[int, AnnotatedImage] = {}  # training caches the pixels by the image's identity

    def __len__(self) -> int:
        return len(self._selection)

    @overload
    def __getitem__(self, index: int) -> AnnotatedImage: ...

    @overload
    def __getitem__(self, index: slice) -> list[AnnotatedImage]: ...

    def __getitem__(self, index: int | slice) -> AnnotatedImage | list[AnnotatedImage]:
        if isinstance(index, slice):
            return [self[image_index] for image_index in range(len(self))[index]]
        if index not in self._images_by_index:
            sample = self._selection[index]
            boxes = np.array(json.loads(sample.label), dtype=np.float32).reshape(-1, 5)
            self._images_by_index[index] = AnnotatedImage(sample.name, boxes, partial(self._read_pixels, index))
        return self._images_by_index[index]

    def _read_pixels(self, index: int) -> Pixels:
        sample = self._selection[index]
        return convert_to_8_bit(decode_raw_image(sample.data, sample.name), None, sample.name)
