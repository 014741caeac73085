"""One round of a UAV run on a node, and image capture for simulated UAVs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
from flwr.app import RecordDict

from client_app.compression import ModelUpdates
from learning.data.dataset import Indices
from learning.detection.dataset import AnnotatedImage
from learning.detection.detector import DetectionModel
from learning.detection.training import DetectorTrainer
from learning.quantisation import create_codec
from learning.vector import Vector
from strategies.common.random_streams import RandomStream
from strategies.protocol.uav_messages import FlightAssignment, FlyReply, FlyRequest, UavReport
from strategies.workloads.detection import DetectionWorkload
from strategies.workloads.setup import DetectionSetup
from uav.schedules.clock import draw_sensing_success


class CaptureResult(NamedTuple):
    images_by_device: Mapping[int, Sequence[AnnotatedImage]]  # only of the UAVs that have any
    reports: list[UavReport]  # of all the node's UAVs, without the results of training
    warnings: Sequence[str] = ()


class UavClient(ABC):
    """Base class of `SimulatedUavClient` and `RealUavClient`, which differ only in how they get their images."""

    def __init__(self, model: DetectionModel, setup: DetectionSetup) -> None:
        self._setup = setup
        self._trainer = DetectorTrainer(model, setup.train)
        self.codec = create_codec(model, setup.wire_bits)

    def run_round(self, request: FlyRequest, weights: Vector, state: RecordDict) -> tuple[FlyReply, ModelUpdates]:
        """Capture the round's images, train from `weights` on them, and return the reply and the updates."""
        with self._capture_round(request) as capture:
            losses, updates = self._train_devices(request, weights, capture.images_by_device)
        reports = {report.device: report for report in capture.reports}
        for device, images in capture.images_by_device.items():
            reports[device] = reports[device].model_copy(update={"trained": len(images), "train_loss": losses[device]})
        return FlyReply(reports=list(reports.values()), notices=list(capture.warnings)), updates

    @abstractmethod
    def _capture_round(self, request: FlyRequest) -> AbstractContextManager[CaptureResult]:
        """Get the images of the round. Their pixels can be read until the context exits."""

    def _draw_epochs(self, images: Sequence[AnnotatedImage], request: FlyRequest, device: int) -> list[AnnotatedImage]:
        """Return the UAV's workload from its stored `images`: shuffled passes, of which the last may be partial."""
        sample_count = request.assignments[device].samples
        rng = RandomStream.EPOCH_ORDER.create_rng(self._setup.seed, device, request.round)
        epochs = [rng.permutation(len(images)) for _ in range(math.ceil(sample_count / len(images)))]
        return [images[index] for index in np.concatenate(epochs)[:sample_count].tolist()]

    def _train_devices(
        self, request: FlyRequest, weights: Vector, images_by_device: Mapping[int, Sequence[AnnotatedImage]]
    ) -> tuple[dict[int, float], ModelUpdates]:
        """Train each UAV for one pass over its list of images. Return the losses by UAV, and the updates."""
        progress_interval = ((request.round - 1) / request.rounds, request.round / request.rounds)
        total_image_count = sum(len(images) for images in images_by_device.values())
        mean_update = np.zeros(len(weights) if images_by_device else 0, dtype=np.float32)
        updates_by_device = {}
        losses = {}
        for device, images in images_by_device.items():
            rng = RandomStream.TRAINING.create_rng(self._setup.seed, device, request.round)
            result = self._trainer.train_epoch(weights, images, progress_interval, rng)
            losses[device] = float(result.loss)
            if self.codec:
                updates_by_device[device] = result.update
            else:
                mean_update += len(images) / total_image_count * result.update
        return losses, ModelUpdates(mean_update, updates_by_device)


class SimulatedUavClient(UavClient):
    """Simulates the UAVs of a request. Their images follow from the seed and the request, so it needs no state."""

    def __init__(self, workload: DetectionWorkload) -> None:
        super().__init__(workload.model, workload.setup)
        self._workload = workload

    @contextmanager
    def _capture_round(self, request: FlyRequest) -> Iterator[CaptureResult]:
        images_by_device = {}
        for device, assignment in request.assignments.items():
            rng = RandomStream.SUCCESS.create_rng(self._setup.seed, device, request.round)
            if not draw_sensing_success(assignment.probability, rng):
                continue
            window = request.sample_windows[device]
            if request.accumulates:
                stored_images = self.load_stored_images(request, device)
                images_by_device[device] = self._draw_epochs(stored_images, request, device)
            else:
                positions = window.first + (window.offset + np.arange(assignment.samples)) % window.size
                images_by_device[device] = self.capture_images(device, assignment, positions)
        yield CaptureResult(images_by_device, [UavReport(device=device) for device in request.assignments])

    def load_stored_images(self, request: FlyRequest, device: int) -> list[AnnotatedImage]:
        """Return the images that a UAV has accumulated by the round of `request`, with its sensor's noise if any."""
        images = self.capture_images(
            device, request.assignments[device], np.arange(request.sample_windows[device].size)
        )
        cameras = self._workload.cameras
        if cameras is None:
            return images
        choice_by_image = [choice for choice in request.choices[device] for _ in range(choice.samples)]
        return [
            image.with_transform(partial(cameras.add_noise, uav_index=device, image_index=index, choice=choice))
            for index, (image, choice) in enumerate(zip(images, choice_by_image, strict=True))
        ]

    def capture_images(self, device: int, assignment: FlightAssignment, positions: Indices) -> list[AnnotatedImage]:
        """Return the valid images at `positions` in a UAV's stream, degraded by the assignment's altitude and speed."""
        dataset = self._workload.data
        degrade_image = partial(assignment.view.degrade_image, source_gsd_cm=dataset.gsd_cm)
        image_indices = self._get_image_indices(device, positions)
        return [dataset.train[index].with_transform(degrade_image) for index in image_indices]

    def _get_image_indices(self, device: int, positions: Indices) -> Indices:
        """Return the dataset indices at `positions` in a UAV's stream: its partition, reshuffled for each epoch."""
        partition = self._workload.partition_indices[device]
        epochs, epoch_rows = np.unique(positions // len(partition), return_inverse=True)
        rngs = [RandomStream.IMAGE_ORDER.create_rng(self._setup.seed, device, epoch) for epoch in epochs.tolist()]
        permutations = np.array([rng.permutation(partition) for rng in rngs])
        return permutations[epoch_rows, positions % len(partition)]
