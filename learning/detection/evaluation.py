"""Runs a detector on annotated images, and computes its mAP50 and its mean confidence."""

import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from tempfile import gettempdir

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from ultralytics.models.yolo.detect.val import DetectionValidator
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.metrics import box_iou
from ultralytics.utils.nms import non_max_suppression
from ultralytics.utils.ops import xywh2xyxy

from learning.detection.data_loader import Batch, build_evaluation_batch, move_batch_to_device
from learning.detection.dataset import AnnotatedImage
from learning.training.detector_settings import DetectorSettings
from learning.training.torch_runtime import select_torch_device
from learning.weights import load_state

# The defaults of Ultralytics' validation.
_BATCH_SIZE = 16
_MIN_CONFIDENCE = 0.001
_NMS_IOU = 0.7
_MAX_DETECTIONS = 300

_MATCH_IOU = 0.5


class DetectorEvaluator:
    """Evaluates its own copy of a detector."""

    def __init__(self, model: DetectionModel, settings: DetectorSettings) -> None:
        self._torch_device = select_torch_device(settings.processor)
        self._size_px = settings.image_size
        self._model = deepcopy(model).eval().to(self._torch_device, memory_format=torch.channels_last)

    def load_weights(self, vector: NDArray[np.float32]) -> None:
        load_state(self._model, torch.from_numpy(vector))

    def detect_objects(
        self, images: Sequence[AnnotatedImage], *, multi_label: bool = False
    ) -> Iterator[tuple[Batch, list[Tensor]]]:
        """Yield each batch with the detections of its images.

        An image's detections are rows of x1, y1, x2, y2, confidence and class ID, in pixels of the padded image.

        Args:
            multi_label: Keep a box once for each plausible class, as Ultralytics' validation does. Otherwise an object
                gets only its most confident class.
        """
        max_detections = max(_MAX_DETECTIONS, *(len(image.boxes) for image in images))
        for start in range(0, len(images), _BATCH_SIZE):
            batch = build_evaluation_batch(images[start : start + _BATCH_SIZE], self._size_px)
            with torch.no_grad():
                predictions = self._model(move_batch_to_device(batch, self._torch_device)["img"])
                batch_detections = non_max_suppression(
                    predictions,
                    _MIN_CONFIDENCE,
                    _NMS_IOU,
                    multi_label=multi_label,
                    agnostic=not multi_label,
                    max_det=max_detections,
                    max_time_img=math.inf,
                )
            yield batch, [detections.cpu() for detections in batch_detections]

    def compute_map50(self, images: Sequence[AnnotatedImage]) -> float:
        """Return the mean average precision at an IoU of 0.5.

        For the same padding, and so the same score, as in Ultralytics' validation, pass the result of
        `sort_by_aspect_ratio`.
        """
        validator = DetectionValidator(save_dir=Path(gettempdir()), args={"plots": False})  # writes no files
        validator.data = {}
        validator.device = torch.device("cpu")
        validator.init_metrics(self._model)
        for batch, batch_detections in self.detect_objects(images, multi_label=True):
            predictions = [
                {"bboxes": detections[:, :4], "conf": detections[:, 4], "cls": detections[:, 5]}
                for detections in batch_detections
            ]
            validator.update_metrics(predictions, batch)
        return float(validator.get_stats()["metrics/mAP50(B)"])

    def compute_mean_confidence(self, images: Sequence[AnnotatedImage]) -> float:
        """Return the mean, over the labelled objects, of the highest confidence among an object's matching detections.

        A detection matches if it has the object's class and an IoU of at least 0.5. An undetected object counts as 0.
        """
        best_confidences = []
        for batch, batch_detections in self.detect_objects(images, multi_label=True):
            for index, detections in enumerate(batch_detections):
                ground_truth = get_ground_truth(batch, index)
                # [object, detection]
                overlaps = box_iou(ground_truth[:, :4], detections[:, :4]) >= _MATCH_IOU
                has_same_class = ground_truth[:, 4:] == detections[:, 5]
                confidences = torch.where(overlaps & has_same_class, detections[:, 4], 0)
                best_confidences.append(confidences.numpy().max(axis=1, initial=0))
        return float(np.concatenate(best_confidences).mean())


def get_ground_truth(batch: Batch, image_index: int) -> Tensor:
    """Return the boxes of one image of a batch: rows of x1, y1, x2, y2 and class ID, in pixels of the padded image."""
    is_in_image = batch["batch_idx"] == image_index
    height, width = batch["img"].shape[2:]
    corners = xywh2xyxy(batch["bboxes"][is_in_image]) * torch.tensor([width, height, width, height])
    return torch.cat([corners, batch["cls"][is_in_image]], dim=1)
