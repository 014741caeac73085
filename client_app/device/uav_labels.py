"""The bounding boxes of a real UAV's images, from label files or from a teacher model."""

import logging
import time
from collections.abc import Sequence
from enum import StrEnum
from functools import cached_property
from pathlib import Path

import numpy as np

from client_app.device.uav_config import UavSourceConfig
from learning.data.dataset import Indices
from learning.detection.dataset import Boxes
from learning.detection.detector import get_pixel_range, normalise_class_name, read_checkpoint
from learning.detection.teacher import DetectionTeacher
from learning.detection.yolo_labels import find_label_file, read_boxes
from learning.detection.yolo_layout import read_class_names
from learning.images.image_files import Pixels, RawPixels, convert_to_8_bit
from learning.images.pixel_range import PixelRange
from learning.training.detector_settings import DetectorSettings
from strategies.errors import convert_input_errors

logger = logging.getLogger(__name__)

_UNKNOWN_CLASS_ID = -1


class LabelFault(StrEnum):
    """The reason that an image cannot be ingested yet. Its text is sent to the server, so it never quotes a label."""

    MISSING = "no label file; an empty one marks a background image"
    INCOMPLETE = "a label file that is still being written"
    UNREADABLE = "a label file that cannot be read; the node's log has the cause"


class BoxLabeller:
    """Provides each image's boxes, with the local class IDs mapped by name to the server's.

    Attributes:
        unknown_class_names: The local classes that the server does not have.
    """

    def __init__(self, config: UavSourceConfig, server_class_names: Sequence[str], settings: DetectorSettings) -> None:
        self._config = config
        self._teacher = None
        self._logged_errors: set[str] = set()
        with convert_input_errors("uav.source.teacher" if config.teacher else "uav.source.classes"):
            if config.teacher:
                self._teacher = DetectionTeacher(config.teacher, settings, config.min_confidence)
                local_class_names = self._teacher.class_names
            else:
                local_class_names = _read_local_class_names(config, server_class_names)
            self._server_class_ids = _map_class_names(local_class_names, list(server_class_names))
        self.unknown_class_names = [
            name
            for name, class_id in zip(local_class_names, self._server_class_ids.tolist(), strict=True)
            if class_id == _UNKNOWN_CLASS_ID
        ]

    @property
    def uses_teacher(self) -> bool:
        return self._teacher is not None

    def find_label_fault(self, image_file: Path, arrival_time_s: float) -> LabelFault | None:
        """Return the reason that the image cannot be labelled yet, or None if it can."""
        if self._teacher:
            return None
        label_file = find_label_file(image_file)
        if label_file is None:
            timeout_s = self._config.background_after_s
            is_background = timeout_s is not None and time.time() - arrival_time_s >= timeout_s
            return None if is_background else LabelFault.MISSING
        try:
            # A file that is empty or ends at a line break would parse as complete. A file server's clock may be ahead.
            if abs(time.time() - label_file.stat().st_ctime) < self._config.settle_s:
                return LabelFault.INCOMPLETE
            self._read_label_file(label_file)
        except (ValueError, OSError) as error:
            if str(error) not in self._logged_errors:
                self._logged_errors.add(str(error))
                logger.warning("%s", error)
            return LabelFault.UNREADABLE
        return None

    def label_image(self, image_file: Path, raw_pixels: RawPixels, pixels: Pixels) -> Boxes:
        """Return the boxes with the server's class IDs, without the objects of other classes.

        Args:
            raw_pixels: The image at its bit depth, for a teacher that has a pixel range of its own.
            pixels: The image as the run scales it.
        """
        if self._teacher:
            if raw_pixels.dtype != np.uint8 and self._teacher_pixel_range:
                name = f"{image_file.name}, for uav.source.teacher"
                pixels = convert_to_8_bit(raw_pixels, self._teacher_pixel_range, name)
            boxes = self._teacher.predict_boxes(pixels)
        else:
            boxes = self._read_label_file(find_label_file(image_file))
        boxes[:, 0] = self._server_class_ids[boxes[:, 0].astype(int)]
        return boxes[boxes[:, 0] >= 0]

    @cached_property
    def _teacher_pixel_range(self) -> PixelRange | None:
        checkpoint = self._config.teacher
        return get_pixel_range(read_checkpoint(checkpoint)[0]) if checkpoint else None

    def _read_label_file(self, label_file: Path | None) -> Boxes:
        boxes, _ = read_boxes(label_file, len(self._server_class_ids), with_keypoints=False)
        return boxes


def _read_local_class_names(config: UavSourceConfig, server_class_names: Sequence[str]) -> list[str]:
    """Return the names of the class IDs in the label files."""
    if config.classes:
        return config.classes
    file = config.find_class_names_file()
    return read_class_names(file) if file else list(server_class_names)


def _map_class_names(local_names: list[str], server_names: list[str]) -> Indices:
    """Return the server's class ID for each of `local_names`, or `_UNKNOWN_CLASS_ID`."""
    if local_names == server_names:  # not matched by name, since two of the server's names may normalise to one
        return np.arange(len(local_names))
    server_ids = {normalise_class_name(name): class_id for class_id, name in enumerate(server_names)}
    class_ids = np.array([server_ids.get(normalise_class_name(name), _UNKNOWN_CLASS_ID) for name in local_names])
    if (class_ids == _UNKNOWN_CLASS_ID).all():
        raise ValueError(f"none of the classes {local_names[:10]} is one of the run's, {server_names[:10]}")
    return class_ids
