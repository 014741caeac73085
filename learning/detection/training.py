"""A UAV's local training of a detector."""

import math
from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from ultralytics.cfg import get_cfg
from ultralytics.nn.tasks import DetectionModel

from learning.detection.data_loader import Batch, iterate_training_batches, move_batch_to_device
from learning.detection.dataset import AnnotatedImage
from learning.detection.optimisers import LocalOptimiser
from learning.training.detector_settings import DetectorSettings
from learning.training.torch_runtime import has_bfloat16, select_torch_device
from learning.weights import flatten_state, load_state

# Batch-norm statistics are a cumulative mean until the weight of a new batch falls to this value. With Ultralytics'
# constant 0.03 the arbitrary initial statistics decay so slowly that early rounds score 0, whatever they have learnt.
_MIN_BATCH_NORM_MOMENTUM = 0.1


class DetectorUpdate(NamedTuple):
    update: NDArray[np.float32]  # the trained weights minus the initial weights
    loss: float  # the sum of Ultralytics' box, class and DFL losses, averaged over the images


class DetectorTrainer:
    """Trains its own copy of a detector, which stays in memory between rounds."""

    def __init__(self, model: DetectionModel, settings: DetectorSettings) -> None:
        self._settings = settings
        self._torch_device = select_torch_device(settings.processor)
        self.dtype = _select_dtype(settings.precision, self._torch_device)
        self._model = deepcopy(model).train()
        self._model.to(self._torch_device, memory_format=torch.channels_last)
        self._model.args = get_cfg()  # provides the weights of the three losses
        self._batch_norms = [module for module in self._model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
        self._criterion = self._model.init_criterion()

    def train_epoch(
        self,
        initial_weights: NDArray[np.float32],
        images: Sequence[AnnotatedImage],
        progress: tuple[float, float],
        rng: np.random.Generator,
    ) -> DetectorUpdate:
        """Train for one pass over `images`.

        Args:
            progress: Start and end of this round in the run's learning-rate schedule, as fractions of the run.
            rng: Seeds the augmentation.
        """
        settings = self._settings
        load_state(self._model, torch.from_numpy(initial_weights))
        self._model.zero_grad()  # an interrupted round may have left gradients
        optimiser = LocalOptimiser(self._model, settings, self.dtype)

        batch_count = math.ceil(len(images) / settings.batch_size)
        step_midpoints = np.linspace(*progress, 2 * batch_count + 1)[1::2].tolist()
        batches = iterate_training_batches(images, settings.image_size, settings.batch_size, settings.augment, rng)
        tracked_batch_count = int(self._batch_norms[0].get_buffer("num_batches_tracked"))
        total_loss = torch.zeros((), device=self._torch_device)
        for step_progress, batch in zip(step_midpoints, batches, strict=True):
            tracked_batch_count += 1
            for batch_norm in self._batch_norms:
                batch_norm.momentum = max(_MIN_BATCH_NORM_MOMENTUM, 1 / tracked_batch_count)
            loss = self._compute_loss(move_batch_to_device(batch, self._torch_device))
            loss.backward()
            optimiser.step(settings.compute_learning_rate(step_progress))
            total_loss += loss.detach()

        update = flatten_state(self._model).cpu().numpy() - initial_weights
        return DetectorUpdate(update, float(total_loss) / len(images))

    def _compute_loss(self, batch: Batch) -> torch.Tensor:
        with torch.autocast(self._torch_device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            outputs = self._model(batch["img"])
        # The loss is computed in float32, since bfloat16 cannot locate a box to one pixel.
        predictions = {
            "boxes": outputs["boxes"].float(),
            "scores": outputs["scores"].float(),
            "feats": [feature_map[:0].float() for feature_map in outputs["feats"]],  # only their grid sizes are used
        }
        losses, _ = self._criterion(predictions, batch)
        return torch.as_tensor(losses.sum())


def _select_dtype(precision: str, torch_device: torch.device) -> torch.dtype:
    if precision == "bfloat16" or (precision == "auto" and has_bfloat16(torch_device)):
        return torch.bfloat16
    return torch.float32
