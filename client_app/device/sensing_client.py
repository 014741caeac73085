"""Sensing and storage for a real device in a sensing run."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import numpy as np
from flwr.app import RecordDict

from client_app.device.camera_source import CameraSource
from client_app.device.config import DEVICE_FILE, DeviceConfig
from client_app.device.directory_source import DirectorySource
from client_app.device.pixel_index import PixelIndex
from client_app.device.power_monitor import EnergyMeter, find_rail
from client_app.device.preprocessing import SamplePreprocessor, StoredSamples
from client_app.device.sample_store import UAV_IMAGE_KIND, BatchWriter, DeviceStore, SensingSummary
from client_app.device.source import Instruction, Source, add_import_path, read_source, truncate_warnings
from client_app.device.source_config import CameraSourceConfig, DirectorySourceConfig
from client_app.device.teacher import load_teacher
from client_app.sensing_client import DeviceSensing, SensingClient, SensingResult
from learning.objectives import Objective
from sensing.covariance import Isotropic
from sensing.fleet import Device, Modality
from sensing.policy import Choice
from sensing.sensor import Sensor
from strategies.common.instantiation import build_component
from strategies.errors import BadInputError, RunError, convert_input_errors
from strategies.protocol.node_capabilities import InputSchema
from strategies.protocol.sensing_messages import TrainRequest
from strategies.workloads.classification import ClassificationSetup, build_model


class RealSensingClient(SensingClient):
    """The one real device of a node. It has none of the server's data, so `schema` describes the model's inputs."""

    def __init__(self, config: DeviceConfig, schema: InputSchema, setup_json: str) -> None:
        setup = ClassificationSetup.model_validate_json(setup_json)
        model = build_model(setup, schema.input_shape, len(schema.class_names))
        super().__init__(setup, model, schema.input_shape, build_component("objective", setup.objective, Objective))
        self._config = config
        self._schema = schema

    @contextmanager
    def _sense_and_store(self, request: TrainRequest, state: RecordDict) -> Iterator[SensingResult]:
        ((device_index, choice),) = request.choices.items()
        device = self._setup.fleet.build_devices(self._setup.devices)[device_index]
        with open_sensors(self._config, self._schema, request.run_id) as sensors:
            summary = sensors.sense_round(request.round, choice, request.get_first_unreported_round(device_index))
            samples = sensors.select_training_samples(request.round, device.initial_samples)
            warnings = list(summary.warnings)
            if choice.samples > 0 and not samples.sample_counts[0]:
                warnings.append("no sample has arrived yet, so it has nothing to train on")
            sensed = DeviceSensing(
                device=device_index,
                modalities=self._build_modalities(device),
                choice=choice.model_copy(update={"samples": summary.sample_count}),
                energy_j=summary.energy_j,
                is_energy_measured=summary.is_energy_measured,
                model_labelled_count=summary.model_labelled_count,
            )
            yield SensingResult([sensed], samples, warnings)

    def _build_modalities(self, device: Device) -> Mapping[str, Modality]:
        """Return the modalities for measuring alignment, in which a declared noise figure means isotropic noise."""
        shape = self._schema.input_shape
        sensor = Sensor(Isotropic(shape), np.zeros((1, math.prod(shape)), dtype=np.float32))
        return {name: modality.with_sensor(sensor) for name, modality in device.sensors.items()}


@contextmanager
def open_sensors(config: DeviceConfig, schema: InputSchema, run_id: str) -> Iterator["DeviceSensors"]:
    """Open the device's store for a run. Samples can be sensed and read until the context exits."""
    hardware = config.hardware
    if hardware is None:
        raise BadInputError(f"this node cannot sense, since its {DEVICE_FILE} has no [sensors.NAME] table")
    device = hardware.build_device(config.name or "this device")
    with config.open_store() as store:
        yield DeviceSensors(config, device, store, schema, run_id)


class DeviceSensors:
    """Reads a device's sources into its store, and selects the stored samples that a run can train on."""

    def __init__(
        self, config: DeviceConfig, device: Device, store: DeviceStore, schema: InputSchema, run_id: str
    ) -> None:
        self._config = config
        self._device = device
        self._store = store
        self._schema = schema
        self._run_id = run_id
        self._preprocessor = SamplePreprocessor(schema)
        self._pixel_index = PixelIndex(store)
        self._are_exclusions_current = False  # whether every stored sample has been checked against the pixel range

    def sense_round(self, round_number: int, choice: Choice, first_unreported_round: int) -> SensingSummary:
        """Sense and store the round's samples, unless an earlier attempt at this round has stored them.

        Returns:
            The totals from `first_unreported_round` to `round_number`.
        """
        try:
            choice.check_real_device(self._device)
        except ValueError as error:
            raise RunError(f"the instruction exceeds the limits in {DEVICE_FILE}: {error}") from error
        self._check_stored_images()
        self._store.write_batch_once(self._run_id, round_number, partial(self._fill_batch, choice))
        self._are_exclusions_current = False
        self._exclude_pixel_mismatches()
        summary = self._store.summarise_rounds(self._run_id, first_unreported_round, round_number)
        exclusions = self._describe_exclusions(first_unreported_round, round_number)
        return summary._replace(warnings=truncate_warnings(summary.warnings) + truncate_warnings(exclusions))

    def select_training_samples(self, round_number: int, max_earlier_samples: int) -> StoredSamples:
        """Select the usable samples: up to `max_earlier_samples` of other runs, and this run's up to `round_number`."""
        self._exclude_pixel_mismatches()
        selection = self._store.select_samples(
            self._run_id, range(round_number + 1), max_earlier_samples, self._preprocessor.matches_schema
        )
        return StoredSamples(selection, self._preprocessor)

    def _fill_batch(self, choice: Choice, batch: BatchWriter) -> None:
        if not (choice.samples and choice.modality and choice.resolution):
            return
        if not batch.is_store_full():
            rate_hz = self._device.sensors[choice.modality].get_rate_hz(choice.resolution)
            self._read_sensor(Instruction(**choice.model_dump(), rate_hz=rate_hz), batch)
        if batch.is_store_full():
            limit = f"store_limit_mib={self._config.store_limit_mib:g}"
            batch.warnings.insert(0, f"the store is full at {limit}: the device stops sensing, but continues to train")

    def _read_sensor(self, instruction: Instruction, batch: BatchWriter) -> None:
        """Add the samples of the instruction's sensor to `batch`, with their measured or else modelled energy."""
        config_key = f"sensors.{instruction.modality}.source"
        source = self._create_source(config_key, instruction.modality)
        with convert_input_errors("power_monitor"):
            rail = find_rail(self._config.power_monitor)
        with EnergyMeter(rail) as meter:
            read_source(config_key, source, instruction, batch)
        if meter.energy_j is not None:
            batch.energy_j = meter.energy_j
            batch.is_energy_measured = True
            return
        modality = self._device.sensors[instruction.modality]
        batch.energy_j = modality.compute_energy_j(instruction.power_w, batch.sample_count, instruction.resolution)
        if rail:
            batch.warnings.insert(0, f"the power monitor {rail.channel} gave no reading, so the energy is modelled")

    def _create_source(self, config_key: str, modality_name: str) -> Source:
        source_config = self._config.sensors[modality_name].source
        if isinstance(source_config, DirectorySourceConfig):
            with convert_input_errors(config_key):
                source_config.check_directory()
            return DirectorySource(source_config, self._run_id)
        directory = self._config.directory
        add_import_path(directory)
        if isinstance(source_config, CameraSourceConfig):
            teacher = load_teacher(f"{config_key}.teacher", source_config.teacher, self._schema, directory)
            return CameraSource(config_key, source_config, teacher, self._schema.pixel_range)
        return build_component(config_key, source_config, Source, task=self._schema, folder=directory)  # type: ignore[type-abstract]

    def _check_stored_images(self) -> None:
        """Refuse to continue a run whose stored images would now be scaled differently."""
        if not self._schema.takes_images:
            return
        self._pixel_index.add_new_samples()
        image_count = self._pixel_index.count_truncated_images(self._run_id)
        if image_count:
            raise BadInputError(
                f"the run began with the upper 8 bits of {image_count:,} stored 16-bit images, which this version "
                "scales by a pixel range; start a new run"
            )

    def _exclude_pixel_mismatches(self) -> None:
        if self._schema.takes_images and not self._are_exclusions_current:
            self._pixel_index.add_new_samples()
            skip_8_bit = self._schema.pixel_range is None
            self._pixel_index.exclude_mismatches(self._preprocessor.find_pixel_mismatch, skip_8_bit)
            self._are_exclusions_current = True

    def _describe_exclusions(self, first_round: int, last_round: int) -> list[str]:
        """Return a warning for each reason that samples of these rounds are excluded from training.

        Samples of other runs are reported once, with the first round in which this device takes part.
        """
        is_first_report = self._store.get_first_round(self._run_id) >= first_round
        rounds = range(first_round, last_round + 1)
        counts_by_reason = Counter[str]()
        for (kind, label), count in self._store.count_labels(self._run_id, rounds, is_first_report).items():
            reason = self._preprocessor.find_schema_mismatch(kind, label)
            if reason and kind != UAV_IMAGE_KIND:
                counts_by_reason[reason] += count
        pixel_exclusions = self._pixel_index.count_exclusions(self._run_id, rounds, is_first_report)
        for (kind, label, reason), count in pixel_exclusions.items():
            if self._preprocessor.matches_schema(kind, label):  # otherwise it is counted above
                counts_by_reason[reason] += count
        return [
            f"{count} samples are stored, but excluded from training: {reason}"
            for reason, count in counts_by_reason.most_common()
        ]
