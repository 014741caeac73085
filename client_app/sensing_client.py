"""One round of a sensing run on a node. Simulated and real devices differ only in how they sense and store."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from flwr.app import RecordDict
from torch import nn

from client_app.compression import ModelUpdates
from client_app.gradient_measurement import compute_diagnostics, measure_gradients
from learning.objectives import Objective
from learning.quantisation import create_codec
from learning.training.gradient_statistics import GradientEstimator
from learning.training.local_training import LocalTrainer, RoundUpdate, SampleStore
from learning.training.torch_runtime import map_in_threads, select_torch_device
from learning.vector import Vector
from sensing.fleet import Modality
from sensing.measurement import Measurement
from sensing.policy import Choice
from strategies.common.random_streams import RandomStream
from strategies.protocol.sensing_messages import (
    MAX_DIAGNOSTICS_SAMPLES,
    DeviceReport,
    GradientDiagnostics,
    TrainReply,
    TrainRequest,
)
from strategies.workloads.classification import ClassificationSetup

_MAX_MEASUREMENT_SAMPLES = 32
_MAX_CURVATURE_DEVICES = 16  # evenly spaced devices that estimate their curvature in a round with diagnostics


class DeviceSensing(NamedTuple):
    """What one device has sensed since its last report."""

    device: int
    modalities: Mapping[str, Modality]  # all that it can use
    choice: Choice  # as carried out
    energy_j: float
    is_energy_measured: bool = False
    model_labelled_count: int = 0


class SensingResult(NamedTuple):
    devices: list[DeviceSensing]
    store: SampleStore  # all the samples of those devices, with a row for each in the same order
    warnings: Sequence[str] = ()


class _GradientStatistics(NamedTuple):
    measurement: Measurement | None = None
    diagnostics: GradientDiagnostics | None = None


class SensingClient(ABC):
    """Base class of `SimulatedSensingClient` and `RealSensingClient`."""

    def __init__(
        self, setup: ClassificationSetup, model: nn.Module, input_shape: tuple[int, ...], objective: Objective
    ) -> None:
        self._setup = setup
        self._model = model
        self.codec = create_codec(model, setup.wire_bits)
        self._trainer = LocalTrainer(model, input_shape, setup.train, objective)

    def run_round(self, request: TrainRequest, weights: Vector, state: RecordDict) -> tuple[TrainReply, ModelUpdates]:
        """Sense and store new samples, train from `weights` on all stored ones, and return the reply and updates."""
        with self._sense_and_store(request, state) as sensing:
            training = self._train_devices(request, weights, sensing.store)
            statistics = self._measure_devices(request, weights, sensing)
            reply = _build_reply(sensing, training, statistics)
        devices = list(request.choices)
        updates_by_device = {devices[row]: update for row, update in training.device_updates.items()}
        return reply, ModelUpdates(training.mean_update, updates_by_device)

    @abstractmethod
    def _sense_and_store(self, request: TrainRequest, state: RecordDict) -> AbstractContextManager[SensingResult]:
        """Carry out `request.choices`. The result's store can be read until the context exits."""

    def _train_devices(self, request: TrainRequest, weights: Vector, store: SampleStore) -> RoundUpdate:
        devices = list(request.choices)
        rngs = [RandomStream.TRAINING.create_rng(self._setup.seed, device, request.round) for device in devices]
        is_unselected = np.isin(devices, request.unselected_devices)
        return self._trainer.train_round(weights, store, rngs, is_unselected, per_device=self.codec is not None)

    @cached_property
    def _estimator(self) -> GradientEstimator:
        return GradientEstimator(self._model, select_torch_device(self._setup.train.processor))

    def _measure_devices(
        self, request: TrainRequest, weights: Vector, sensing: SensingResult
    ) -> list[_GradientStatistics]:
        """Compute the gradient statistics that `request` asks for, at `weights`."""
        rows = range(len(sensing.devices))
        if not (request.measure or request.compute_diagnostics):
            return [_GradientStatistics()] * len(rows)
        measure_device = partial(self._measure_device, request, sensing)
        with self._estimator.use_weights(weights):
            return list(map_in_threads(measure_device, rows, self._estimator.torch_device))

    def _measure_device(self, request: TrainRequest, sensing: SensingResult, row: int) -> _GradientStatistics:
        stored_count = sensing.store.sample_counts[row]
        if stored_count < 2:
            return _GradientStatistics()
        device = sensing.devices[row].device
        rng = RandomStream.MEASUREMENT.create_rng(self._setup.seed, device, request.round)
        # The draw is the same with and without diagnostics, so that they do not change the measurement.
        sample_indices = rng.choice(stored_count, min(stored_count, MAX_DIAGNOSTICS_SAMPLES), replace=False)
        measured = slice(_MAX_MEASUREMENT_SAMPLES)
        if not request.compute_diagnostics:
            sample_indices = sample_indices[measured]
        (batches,) = sensing.store.read_batches(np.array([row]), sample_indices[None, None])
        inputs = batches.inputs[0]
        labels = batches.labels[0]

        modalities = sensing.devices[row].modalities
        measurement, vjps = measure_gradients(self._estimator, inputs[measured], labels[measured], modalities, rng)
        if not request.compute_diagnostics:
            return _GradientStatistics(measurement)
        curvature_stride = math.ceil(self._setup.devices / _MAX_CURVATURE_DEVICES)
        with_curvature = (device + request.round) % curvature_stride == 0
        diagnostics = compute_diagnostics(self._estimator, inputs, labels, vjps, self._setup.seed, with_curvature)
        return _GradientStatistics(measurement, diagnostics)


def _build_reply(sensing: SensingResult, training: RoundUpdate, statistics: list[_GradientStatistics]) -> TrainReply:
    stored_counts = sensing.store.sample_counts
    reports = [
        DeviceReport(
            device=sensed.device,
            choice=sensed.choice,
            energy_j=sensed.energy_j,
            energy_measured=sensed.is_energy_measured,
            model_labelled=sensed.model_labelled_count,
            stored=stored_counts[row],
            trained=training.trained_sample_counts[row],
            train_loss=training.losses[row],
            measurement=statistics[row].measurement,
            survey=statistics[row].diagnostics,
        )
        for row, sensed in enumerate(sensing.devices)
    ]
    return TrainReply(reports=reports, notices=list(sensing.warnings))
