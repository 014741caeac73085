"""Sensing and storage for simulated devices. Only the sensing history is stored; samples are regenerated from it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from flwr.app import RecordDict
from numpy.typing import NDArray

from client_app.sensing_client import DeviceSensing, SensingClient, SensingResult
from client_app.sensing_history import HISTORY_RECORD_KEY, SensingHistory
from learning.data.dataset import Floats, Indices, LabelledSamples
from learning.training.local_sgd import Batches
from sensing.sensor import Sensor
from strategies.protocol.sensing_messages import TrainRequest
from strategies.workloads.classification import ClassificationWorkload
from strategies.workloads.sensors import draw_noise_keys

logger = logging.getLogger(__name__)


class SimulatedSensingClient(SensingClient):
    """Simulates the devices of a request.

    An instance holds only what can be rebuilt from the setup, since Ray sends a node's messages to any of its workers.
    """

    def __init__(self, workload: ClassificationWorkload) -> None:
        super().__init__(workload.setup, workload.model, workload.dataset.train.shape, workload.objective)
        self._workload = workload
        self._noise_keys = draw_noise_keys(workload.setup.seed, len(workload.devices))
        usable_modalities = workload.usable_modalities
        self._modalities_by_device = [usable_modalities[device] for device in workload.devices]
        sensors = (modality.sensor for modalities in usable_modalities.values() for modality in modalities.values())
        self._sensors = list(dict.fromkeys(sensors))

    @contextmanager
    def _sense_and_store(self, request: TrainRequest, state: RecordDict) -> Iterator[SensingResult]:
        """Add the round to the sensing history in `state`."""
        sensed_devices = []
        sensor_indices = []
        variances = []
        for device, choice in request.choices.items():
            modalities = self._modalities_by_device[device]
            sensed_devices.append(DeviceSensing(device, modalities, choice, choice.compute_energy_j(modalities)))
            sensor_indices.append(self._get_sensor_index(device, choice.modality, request.round))
            variances.append(choice.compute_variance(modalities))

        history = self._load_history(request, state).add_round(
            request.round,
            sample_counts=np.array([choice.samples for choice in request.choices.values()]),
            sensor_indices=np.array(sensor_indices, dtype=np.int16),
            variances=np.array(variances, dtype=np.float32),
        )
        history.save_to_state(state)

        devices = list(request.choices)
        store = SimulatedSampleStore(
            clean_samples=self._workload.dataset.train,
            partition_indices=[self._workload.partition_indices[device] for device in devices],
            noise_keys=self._noise_keys[devices],
            history=history,
            sensors=self._sensors,
        )
        yield SensingResult(sensed_devices, store)

    def _load_history(self, request: TrainRequest, state: RecordDict) -> SensingHistory:
        """Return the history of earlier rounds. A device that has none starts from its initial samples."""
        if request.round > 1 and HISTORY_RECORD_KEY in state:
            history = SensingHistory.from_state(state)
            if history.never_reported.any():
                return history.fill_unreported_devices(self._create_initial_history(request))
            return history
        if request.round > 1 and not request.missed:
            logger.warning("This node has lost its samples, so its devices start again from their initial ones.")
        return self._create_initial_history(request)

    def _create_initial_history(self, request: TrainRequest) -> SensingHistory:
        sample_counts = [self._workload.devices[device].initial_samples for device in request.choices]
        sensor_indices = [self._get_sensor_index(device, None, round_number=1) for device in request.choices]
        return SensingHistory.from_initial_samples(np.array(sample_counts), np.array(sensor_indices, dtype=np.int16))

    def _get_sensor_index(self, device: int, modality_name: str | None, round_number: int) -> int:
        """Return the index in `self._sensors` of a modality's sensor.

        Noise-free samples have no modality. They use the device's sensors in rotation, which matters if the sensors
        observe different views.
        """
        if not modality_name:
            modality_names = list(self._workload.devices[device].sensors)
            modality_name = modality_names[(device + round_number) % len(modality_names)]
        return self._sensors.index(self._modalities_by_device[device][modality_name].sensor)


@dataclass(frozen=True)
class SimulatedSampleStore:
    """A `SampleStore` that regenerates noisy samples whenever they are read.

    A device's sample i is clean sample i of its partition, which repeats when it is exhausted, plus noise: eq. (5). The
    noise depends only on the device's key and on i, so a sample is the same each time it is read.
    """

    clean_samples: LabelledSamples
    partition_indices: list[Indices]  # into `clean_samples`, for each device
    noise_keys: NDArray[np.uint64]  # for each device
    history: SensingHistory
    sensors: Sequence[Sensor]  # in the order of `history.sensor_indices`

    @property
    def sample_counts(self) -> Indices:
        return self.history.cumulative_counts[:, -1]

    def read_batches(self, devices: Indices, sample_indices: Indices) -> Iterator[Batches]:
        """Yield the batches of each step, for `sample_indices` [device, step, sample]."""
        clean_indices = np.empty_like(sample_indices)
        rounds = np.empty_like(sample_indices)
        for position, device in enumerate(devices.tolist()):
            partition = self.partition_indices[device]
            clean_indices[position] = partition[sample_indices[position] % len(partition)]
            rounds[position] = self.history.find_rounds(device, sample_indices[position])
        history_rows = devices[:, None, None]
        sensor_indices = self.history.sensor_indices[history_rows, rounds]
        variances = self.history.variances[history_rows, rounds]
        noise_keys = np.broadcast_to(self.noise_keys[history_rows], sample_indices.shape)

        for step in range(sample_indices.shape[1]):
            inputs = self._generate_inputs(
                sensor_indices[:, step].ravel(),
                clean_indices[:, step].ravel(),
                noise_keys[:, step].ravel(),
                sample_indices[:, step].ravel(),
                variances[:, step].ravel(),
            )
            inputs = inputs.reshape(len(devices), -1, *self.clean_samples.shape)
            labels = self.clean_samples.labels[clean_indices[:, step]]
            yield Batches(torch.from_numpy(inputs), torch.from_numpy(labels))

    def _generate_inputs(
        self,
        sensor_indices: NDArray[np.int16],
        clean_indices: Indices,
        noise_keys: NDArray[np.uint64],
        sample_indices: Indices,
        variances: NDArray[np.float32],
    ) -> Floats:
        """Return noisy inputs [sample, feature]. Each argument has one element for each sample."""

        def read_sensor(sensor_index: int, selected: NDArray[np.bool_] | slice) -> Floats:
            sensor = self.sensors[sensor_index]
            clean_inputs = self.clean_samples.get_sensor_inputs(clean_indices[selected], sensor.view)
            return sensor.read_samples(
                clean_inputs, noise_keys[selected], sample_indices[selected], variances[selected]
            )

        used_sensor_indices = np.unique(sensor_indices).tolist()
        if len(used_sensor_indices) == 1:  # avoids a copy
            return np.asarray(read_sensor(used_sensor_indices[0], slice(None)), dtype=np.float32)
        inputs = np.empty((len(clean_indices), np.prod(self.clean_samples.shape)), dtype=np.float32)
        for sensor_index in used_sensor_indices:
            selected = sensor_indices == sensor_index
            inputs[selected] = read_sensor(sensor_index, selected)
        return inputs
