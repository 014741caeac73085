"""Pseudo-labels for unlabelled images, from a trained detector."""

from pathlib import Path

import numpy as np
import torch
from ultralytics.utils.ops import scale_boxes, xyxy2xywhn

from learning.detection.dataset import AnnotatedImage, Boxes
from learning.detection.detector import read_checkpoint
from learning.detection.evaluation import DetectorEvaluator
from learning.images.image_files import Pixels
from learning.training.detector_settings import DetectorSettings


class DetectionTeacher:
    """Predicts at the image size that its checkpoint was trained at, or at `settings.image_size` if that is unknown."""

    def __init__(self, checkpoint: Path, settings: DetectorSettings, min_confidence: float) -> None:
        model, size_px = read_checkpoint(checkpoint)
        if size_px:
            settings = settings.model_copy(update={"image_size": size_px})
        self.class_names = [str(model.names[class_id]) for class_id in sorted(model.names)]
        self._evaluator = DetectorEvaluator(model, settings)
        self._min_confidence = min_confidence

    def predict_boxes(self, pixels: Pixels) -> Boxes:
        """Return the detections of at least `min_confidence`. Their class IDs index `self.class_names`."""
        image = AnnotatedImage(name="", boxes=np.zeros((0, 5), dtype=np.float32), read_pixels=lambda: pixels)
        batch, (detections,) = next(self._evaluator.detect_objects([image]))
        detections = detections[detections[:, 4] >= self._min_confidence]

        height, width = batch["ori_shape"][0]
        corners = scale_boxes(batch["img"].shape[2:], detections[:, :4], (height, width), batch["ratio_pad"][0])
        boxes = torch.cat([detections[:, 5:], xyxy2xywhn(corners, width, height)], dim=1)
        has_area = (boxes[:, 3:] > 0).all(1)  # a box that lies in the padding is clipped to zero size
        return boxes[has_area].numpy()
