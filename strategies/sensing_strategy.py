"""The Strategy of the sensing paper: a policy configures every sensor, and updates are weighted by stored samples."""

import logging
import math
from collections.abc import Container, Iterable
from copy import deepcopy
from uuid import uuid4

import numpy as np
from flwr.app import ArrayRecord, Message, MessageType, MetricRecord

from learning.models import check_model
from learning.server_updates import ServerUpdate
from learning.training.gradient_statistics import SKETCH_SIZE
from sensing.fleet import Device
from sensing.measurement import Measurement
from sensing.policy import Choice, MeasuringPolicy, Policy, RoundState, request_choices
from strategies.base_strategy import BaseStrategy
from strategies.common.random_streams import RandomStream
from strategies.coordination.faults import InvalidReplyError
from strategies.coordination.node_registry import NodeRegistry
from strategies.errors import convert_input_errors
from strategies.protocol.node_capabilities import InputSchema
from strategies.protocol.sensing_messages import DeviceReport, TrainReply, TrainRequest
from strategies.workloads.classification import ClassificationSetup, load_classification_workload

logger = logging.getLogger(__name__)

# A diverged network often ends with dead units and a finite loss instead of NaN, so the loss has a limit too.
_MAX_LOSS_OVER_CHANCE = 1000
_MAX_MEASURED_VALUE = 1e9  # assumed; a larger gradient statistic indicates a diverged network


class SensingStrategy(BaseStrategy[TrainRequest, TrainReply]):
    """Calls `policy` in every round to choose what each simulated device senses.

    The constructor loads the data and gets the first round's choices, so bad input is refused before any training.

    Args:
        rounds: The length of the run, which a policy that plans ahead needs.
        server: The server's optimiser. None applies the mean update, as FedAvg does.
        fraction: The fraction of the devices that is sampled to train in each round. All devices sense.
        roster: The nodes of a deployed run, or None in a simulation.
        diagnostics_rounds: The rounds in which devices report the GradientDiagnostics for the convergence bound.
    """

    message_type = MessageType.TRAIN
    reply_type = TrainReply
    divergence_advice = "Lower train.learning_rate, or sense with less noise"

    def __init__(
        self,
        setup: ClassificationSetup,
        policy: Policy,
        rounds: int | None = None,
        server: ServerUpdate | None = None,
        fraction: float = 1.0,
        roster: NodeRegistry | None = None,
        diagnostics_rounds: Container[int] = (),
    ) -> None:
        run_token = uuid4().hex
        self._setup_json = setup.model_dump_json(include=set(ClassificationSetup.model_fields))
        self.workload = load_classification_workload(self._setup_json, run_token)
        super().__init__(setup.devices, run_token, self.workload.model, setup.wire_bits, server, roster)
        self.reports: list[DeviceReport] = []  # of the latest round, by device
        self.diagnostics_rounds = diagnostics_rounds
        self._class_count = self.workload.dataset.class_count
        self.max_loss = _MAX_LOSS_OVER_CHANCE * math.log(self._class_count)
        self._policy = policy
        self._round_count = rounds
        self._selected_count = max(1, round(fraction * setup.devices))
        self._input_schema = self._build_input_schema()

        # By device, after the latest round.
        self._stored_counts = [device.initial_samples for device in self.workload.devices]
        self._max_stored_counts = list(self._stored_counts)  # a real device may exclude samples that do not fit
        self._energies_used_j = [0.0] * setup.devices
        self._measurements: dict[int, Measurement] = {}

        self._is_measuring = False  # whether the policy has requested measurements in the current round
        self._first_choices = self._call_policy(self._build_round_state(1))
        self._check_model()

    def build_requests(self, server_round: int, devices_by_node: list[list[int]]) -> list[TrainRequest]:
        """Call the policy, and sample the devices that train."""
        choices = self._decide_round(server_round)
        rng = RandomStream.PARTICIPATION.create_rng(self.workload.setup.seed, server_round)
        unselected_devices = set(rng.permutation(self._device_count)[self._selected_count :].tolist())
        return [
            TrainRequest(
                setup_json=self._setup_json,
                run_token=self._run_token,
                round=server_round,
                choices={device: choices[device] for device in devices},
                unselected_devices=[device for device in devices if device in unselected_devices],
                measure=self._is_measuring,
                compute_diagnostics=server_round in self.diagnostics_rounds,
                input_schema=self._input_schema,
            )
            for devices in devices_by_node
        ]

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[ArrayRecord, MetricRecord]:
        """Validate `replies`, and return the new global weights of eq. (4) and the round's metrics."""
        valid_reports = self._collect_reports(server_round, replies)
        self._record_reports(
            [valid_reports.get(device) or self._create_absent_report(device) for device in range(self._device_count)]
        )
        sample_counts = [report.stored if report.trained else 0 for report in self.reports]
        arrays, metrics = self._aggregate_updates(server_round, self.reports, sample_counts)
        metrics["energy_j"] = math.fsum(report.energy_j for report in self.reports)
        return arrays, metrics

    def serialise_round(self) -> str:
        return TrainReply.model_construct(reports=self.reports).model_dump_json(exclude_defaults=True)

    def replay_round(self, server_round: int, journal_entry: str) -> None:
        self._decide_round(server_round)  # rebuilds the policy's internal state
        self._record_reports(TrainReply.model_validate_json(journal_entry).reports)

    def summary(self) -> None:
        logger.info("%d devices sense by %r", self._device_count, self._policy)

    # The policy call.

    def _decide_round(self, server_round: int) -> list[Choice]:
        """Return the policy's choice for each device, and record whether it requests measurements."""
        state = self._build_round_state(server_round)
        choices = self._first_choices if server_round == 1 else self._call_policy(state)
        self._is_measuring = isinstance(self._policy, MeasuringPolicy) and self._policy.measures(state)
        return choices

    def _build_round_state(self, server_round: int) -> RoundState:
        setup = self.workload.setup
        return RoundState(
            devices=self.workload.devices,
            stored=tuple(self._stored_counts),
            modalities=self.workload.modalities,
            features=math.prod(self.workload.dataset.train.shape),
            learning_rate=setup.train.learning_rate,
            local_steps=setup.train.local_steps,
            rng=RandomStream.POLICY.create_rng(setup.seed, server_round),
            round=server_round,
            rounds=self._round_count,
            classes=self._class_count,
            scenes=self._get_population_size(),
            spent_j=tuple(self._energies_used_j),
            measurements=self._measurements,
        )

    def _call_policy(self, state: RoundState) -> list[Choice]:
        with convert_input_errors("policy"):
            choices = request_choices(self._policy, state)
            for choice, device in zip(choices, state.devices, strict=True):
                self._validate_choice(choice, device)
        return choices

    def _validate_choice(self, choice: Choice, device: Device) -> None:
        """Raise ValueError if `device` cannot execute `choice`."""
        modalities = self.workload.usable_modalities[device]
        choice.check_limits(device, modalities)
        choice.compute_energy_j(modalities)  # another group's modality may have no rate at this resolution

    def _check_model(self) -> None:
        """Try the model on the run's smallest batch, since batch normalisation may refuse a single sample."""
        stored_counts = [
            stored_count + choice.samples
            for stored_count, choice in zip(self._stored_counts, self._first_choices, strict=True)
        ]
        with convert_input_errors("model"):
            batch_size = min(*filter(None, stored_counts), self.workload.setup.train.batch_size, 2)
            check_model(deepcopy(self.model), self.workload.dataset, batch_size, training=True)

    def _build_input_schema(self) -> InputSchema | None:
        """Return None, since simulated devices load the dataset themselves."""
        return None

    def _get_population_size(self) -> float:
        """Return the number of distinct samples that the devices can sense."""
        return len(self.workload.dataset.train)

    # The reports.

    def _validate_reports(self, request: TrainRequest, reply: TrainReply) -> None:
        for report in reply.reports:
            self._validate_sample_counts(request, report)
            requested_choice = request.choices[report.device]
            if report.choice.model_copy(update={"samples": requested_choice.samples}) != requested_choice:
                raise InvalidReplyError(
                    f"the node reports other settings for device {report.device} than were requested"
                )
            if not 0 <= report.energy_j < math.inf:
                raise InvalidReplyError(
                    f"the node reports energy_j={report.energy_j}; expected a finite value of at least 0"
                )
            _validate_measurements(report, self.workload.devices[report.device])

    def _validate_sample_counts(self, request: TrainRequest, report: DeviceReport) -> None:
        """Reject impossible counts, above all of the stored samples, which are the device's weight in the mean."""
        settings = self.workload.setup.train
        sensed_count = report.choice.samples
        if report.device in request.unselected_devices:
            max_trained_count = 0
        else:
            max_trained_count = settings.local_steps * min(settings.batch_size, report.stored)
        for description, count, max_count in (
            ("samples sensed", sensed_count, self._get_max_sensed_count(request, report.device)),
            ("samples stored", report.stored, self._max_stored_counts[report.device] + sensed_count),
            ("samples trained on", report.trained, max_trained_count),
            ("model-labelled samples", report.model_labelled, sensed_count),
        ):
            if not 0 <= count <= max_count:
                raise InvalidReplyError(
                    f"the node reports {count:,} {description} for device {report.device}, "
                    f"where 0 to {max_count:,} are possible"
                )

    def _get_max_sensed_count(self, request: TrainRequest, device: int) -> int:
        return request.choices[device].samples

    def _create_absent_report(self, device: int) -> DeviceReport:
        return DeviceReport(device=device, choice=Choice(samples=0), stored=self._stored_counts[device], energy_j=0)

    def _record_reports(self, reports: list[DeviceReport]) -> None:
        """Update the state that the policy receives in the next round, given one report for each device."""
        self.reports = reports
        for device, report in zip(range(self._device_count), reports, strict=True):
            self._stored_counts[device] = report.stored
            self._max_stored_counts[device] += report.choice.samples
            self._energies_used_j[device] += report.energy_j
            # A measurement that was made only for the diagnostics must not change the run.
            if self._is_measuring and report.measurement:
                self._measurements[device] = report.measurement


class RealSensingStrategy(SensingStrategy):
    """The SensingStrategy for a `roster` of real devices, which sense their own data."""

    def _build_input_schema(self) -> InputSchema:
        with convert_input_errors("data"):
            return InputSchema.from_dataset(self.workload.dataset)

    def _get_population_size(self) -> float:
        return math.inf

    def _validate_choice(self, choice: Choice, device: Device) -> None:
        choice.check_real_device(device)
        super()._validate_choice(choice, device)

    def _get_max_sensed_count(self, request: TrainRequest, device: int) -> int:
        """Return the hardware's limit, since a repeated round reuses samples that were sensed under another choice."""
        return request.count_unreported_rounds(device) * self.workload.devices[device].max_samples


def _validate_measurements(report: DeviceReport, device: Device) -> None:
    """Raise InvalidReplyError if the report's measurement or gradient diagnostics are incomplete or too large."""
    measurement = report.measurement
    diagnostics = report.survey
    values: list[float] = []
    if measurement:
        if not measurement.alignment.keys() >= device.sensors.keys():
            raise InvalidReplyError(
                "measurement.alignment lacks the sensors "
                f"{sorted(device.sensors.keys() - measurement.alignment.keys())}"
            )
        values += [*measurement.alignment.values(), measurement.sensitivity, measurement.population_variance]
    if diagnostics:
        if not measurement or [len(sketch) for sketch in diagnostics.sketches] != [SKETCH_SIZE] * 2:
            raise InvalidReplyError(f"gradient diagnostics need a measurement and 2 sketches of {SKETCH_SIZE} values")
        values += [diagnostics.loss, diagnostics.smoothness, diagnostics.top_sensitivity]
        values.extend(np.ravel(diagnostics.sketches))
    if not all(abs(value) < _MAX_MEASURED_VALUE for value in values):
        raise InvalidReplyError(f"a measured value is at least {_MAX_MEASURED_VALUE:g}, or is not a number")
