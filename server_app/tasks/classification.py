"""The task of the sensing paper: classification of the samples that devices sense."""

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Literal

import torch
from markupsafe import Markup

from learning.data.dataset import ColumnEncoding
from learning.preprocessing import PREPROCESSING_FILE, Preprocessing
from learning.server_updates import ServerUpdate
from learning.training.evaluation import Evaluator
from learning.training.gradient_statistics import GradientEstimator
from learning.vector import Vector
from sensing.policy import MeasuringPolicy, Policy
from server_app.config.data_version import (
    PREPARATION_VERSION,
    check_image_scaling,
    migrate_data_config,
    read_preparation_version,
)
from server_app.config.run_config import SensingConfig, get_run_title
from server_app.convergence_constants import GradientSnapshot
from server_app.deployment import RecordedNodes
from server_app.output.run_directory import RunDirectory
from server_app.output.summary import Summary
from server_app.reports.classification_data import DataSummary, format_data_fields, render_data_sections, summarise_data
from server_app.reports.convergence_report import write_convergence_report
from server_app.reports.sensing_report import render_sensing_sections
from server_app.tasks.base import BYTES_COLUMNS, RoundRecord, Task
from strategies.common.instantiation import build_component, get_target_name
from strategies.coordination.node_registry import NodeRegistry
from strategies.errors import convert_input_errors
from strategies.sensing_strategy import RealSensingStrategy, SensingStrategy


class SensingSummary(Summary):
    """The content of a sensing run's summary.json."""

    accuracy: float | None = None
    class_names: list[str]  # in the order of the model's outputs
    data: DataSummary
    preparation_version: int = PREPARATION_VERSION
    # These repeat preprocessing.json.
    input_shape: tuple[int, ...]
    offset: tuple[float, ...]
    scale: tuple[float, ...]
    byte_images: bool
    feature_encoding: Sequence[ColumnEncoding]
    sensors: Literal["simulated", "real"] = "simulated"
    measured_energy_j: float = 0.0  # the part of `energy_j` that power monitors measured; the rest is modelled
    model_labelled: int = 0  # the number of samples that a model labelled


class ClassificationTask(Task):
    """A sensing run on simulated devices.

    Args:
        registry: The nodes of a deployed run, or None in a simulation.
    """

    metric_name = "accuracy"
    round_columns = ("round", "wall_s", "energy_j", "train_loss", "accuracy", *BYTES_COLUMNS)
    device_columns: tuple[str, ...] = (
        *("round", "device", "samples", "trained", "energy_j"),
        *("modality", "resolution", "power_w"),
    )
    _strategy_type: ClassVar[type[SensingStrategy]] = SensingStrategy
    _sensors: ClassVar[Literal["simulated", "real"]] = "simulated"

    strategy: SensingStrategy
    summary: SensingSummary

    def __init__(self, config: SensingConfig, registry: NodeRegistry | None = None) -> None:
        title = get_run_title(config.name, config.data)
        with convert_input_errors("resume"):
            preparation_version = read_preparation_version(config)
        config = migrate_data_config(config, preparation_version)

        policy = build_component("policy", config.policy, Policy)  # type: ignore[type-abstract]
        server_update = build_component("server", config.server, ServerUpdate)
        diagnostics_rounds = config.theory.select_measurement_rounds(config.rounds)
        self.strategy = self._strategy_type(
            config, policy, config.rounds, server_update, config.fraction, registry, diagnostics_rounds
        )
        self.model = self.strategy.model
        self.rounds = config.rounds
        self._theory_config = config.theory
        self._snapshots: list[GradientSnapshot] = []

        dataset = self.strategy.workload.dataset
        with convert_input_errors("train"):
            self._evaluator = Evaluator(self.model, dataset.get_evaluation_samples(), config.train)
        if config.theory.points or isinstance(policy, MeasuringPolicy):
            with convert_input_errors("model"):
                GradientEstimator(self.model, torch.device("cpu")).check_second_derivatives(dataset.train.shape)
        with convert_input_errors("resume"):
            check_image_scaling(config, preparation_version, dataset)

        self._preprocessing = Preprocessing.from_dataset(dataset)
        self.summary = SensingSummary(
            engine=config.engine,
            evaluated_on="validation" if config.validation else "test",
            data=summarise_data(dataset, self._preprocessing.class_names, config.data),
            preparation_version=preparation_version,
            feature_encoding=dataset.encoding.table.columns if dataset.encoding.table else (),
            sensors=self._sensors,
            **self._preprocessing.model_dump(include={"class_names", "input_shape", "offset", "scale", "byte_images"}),
        )
        policy_name = get_target_name(config.policy)
        self.description = f"{title}: {policy_name}, {self._describe_devices(config)}, seed {config.seed}"

    def write_initial_files(self, directory: RunDirectory) -> None:
        directory.write_file(PREPROCESSING_FILE, self._preprocessing.model_dump_json().encode() + b"\n", durable=True)

    def record_round(self, round_number: int) -> None:
        if round_number not in self.strategy.diagnostics_rounds:
            return
        snapshot = GradientSnapshot.from_reports(round_number, self.strategy.reports, self.strategy.workload.devices)
        if snapshot:
            self._snapshots.append(snapshot)

    def evaluate_model(self, global_weights: Vector) -> float:
        return self._evaluator.compute_accuracy(global_weights)

    def get_device_rows(self) -> Iterable[Mapping[str, object]]:
        for report in self.strategy.reports:
            energy_source = "measured" if report.energy_measured else "modelled"
            yield vars(report.choice) | vars(report) | {"energy_source": energy_source}

    def format_progress(self, latest_values: RoundRecord) -> str:
        fields = []
        if "train_loss" in latest_values:
            fields.append(f"loss {latest_values['train_loss']:.3f}")
        fields.append(f"energy {latest_values['energy_j']:,.1f} J")
        if "accuracy" in latest_values:
            fields.append(f"accuracy {latest_values['accuracy']:.1%}")
        return "  ".join(fields)

    def format_summary_fields(self) -> dict[str, str]:
        summary = self.summary
        accuracy = "not evaluated" if summary.accuracy is None else f"{summary.accuracy:.2%}"
        return format_data_fields(summary.data, summary.evaluated_on, summary.input_shape) | {
            f"{summary.evaluated_on.capitalize()} accuracy": accuracy,
            "Sensing energy": f"{summary.energy_j:,.1f} J",
        }

    def build_report_sections(self, directory: RunDirectory, global_weights: Vector) -> list[Markup]:
        round_count = self.summary.rounds
        sections = render_sensing_sections(directory, round_count)
        if self._theory_config.points:
            sections += write_convergence_report(
                directory, round_count, self.strategy.workload, self._snapshots, self._theory_config
            )
        return sections + render_data_sections(self.summary.data, self.summary.evaluated_on)

    def _describe_devices(self, config: SensingConfig) -> str:
        return f"{get_target_name(config.partition)} partition, {config.devices} devices"


class RealClassificationTask(ClassificationTask):
    """A sensing run on real devices. It also records their nodes, measured energy and model-labelled samples."""

    device_columns = (*ClassificationTask.device_columns, "energy_source", "model_labelled")
    _strategy_type = RealSensingStrategy
    _sensors = "real"

    def write_initial_files(self, directory: RunDirectory) -> None:
        assert self.strategy.roster
        RecordedNodes.from_registry(self.strategy.roster).write(directory)
        super().write_initial_files(directory)

    def record_round(self, round_number: int) -> None:
        super().record_round(round_number)
        for report in self.strategy.reports:
            if report.energy_measured:
                self.summary.measured_energy_j += report.energy_j
            self.summary.model_labelled += report.model_labelled

    def format_summary_fields(self) -> dict[str, str]:
        fields = super().format_summary_fields()
        fields["Sensing energy"] += f", of which {self.summary.measured_energy_j:,.1f} J measured and the rest modelled"
        fields["Model-labelled"] = f"{self.summary.model_labelled:,} samples"
        return fields

    def _describe_devices(self, config: SensingConfig) -> str:
        return f"{config.devices} real devices"
