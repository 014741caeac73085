"""The task of the UAV paper: object detection in the images that UAVs capture on a mission."""

import math
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from markupsafe import Markup
from pydantic import Field

from learning import weights
from learning.detection.dataset import sort_by_aspect_ratio
from learning.detection.detector import DetectionModel, export_checkpoint, get_architecture_name
from learning.detection.evaluation import DetectorEvaluator
from learning.server_updates import ServerUpdate
from learning.vector import Vector
from server_app.config.run_config import UavConfig
from server_app.deployment import RecordedNodes
from server_app.output.directory import DETECTOR_FILE
from server_app.output.mission_migration import UNAUDITED_FILES_NOTICE, migrate_initial_state, predates_autopilot
from server_app.output.plan_files import GroundSummary, describe_planner, write_plan_files
from server_app.output.run_directory import RunDirectory
from server_app.output.summary import Summary
from server_app.reports.detection_data import DetectionDataSummary, check_resumed_range
from server_app.reports.uav_report import render_detection_sections, render_mission_sections
from server_app.tasks.base import BYTES_COLUMNS, RoundRecord, Task
from strategies.common.instantiation import build_component, get_target_name
from strategies.coordination.node_registry import NodeRegistry
from strategies.errors import convert_input_errors
from strategies.uav_strategy import RealUavStrategy, UavStrategy
from uav.mission import Schedule
from uav.plan import Plan, Planner, PrecomputedPlanner
from uav.summary.tables import build_run_fields


class UavSummary(Summary):
    """The content of a UAV run's summary.json."""

    map50: float | None = None
    mission_time_s: float = 0.0
    schedule: Schedule
    planned_rounds: int
    broken: list[str] = Field(default_factory=list)  # the constraints that are violated if all requested rounds run
    data: str
    synthetic: bool
    dataset: DetectionDataSummary
    model: str
    model_mib: float  # the model's actual size
    charged_mib: float  # the size that the mission clock assumes


class RealUavSummary(UavSummary):
    sensors: Literal["real"] = "real"
    flights: Literal["modelled"] = "modelled"  # their time and energy, since the server receives no telemetry
    images: int = 0  # the number that the UAVs have received
    model_labelled: int = 0  # the number of those that a model labelled


class DetectionTask(Task):
    """A mission with simulated UAVs.

    Args:
        initial_state: The result of `get_initial_state` in the run that is resumed.
        registry: The nodes of a deployed run, or None in a simulation.
    """

    metric_name = "map50"
    round_columns = (
        *("round", "wall_s", "mission_time_s", "energy_j", "participants", "train_loss", "map50"),
        *BYTES_COLUMNS,
    )
    device_columns: tuple[str, ...] = (
        *("round", "device", "samples", "trained", "energy_j", "time_s", "altitude_m", "scan_speed_mps"),
        *BYTES_COLUMNS,
    )
    _strategy_type: ClassVar[type[UavStrategy]] = UavStrategy
    _summary_type: ClassVar[type[UavSummary]] = UavSummary

    model: DetectionModel
    strategy: UavStrategy
    summary: UavSummary

    def __init__(
        self, config: UavConfig, initial_state: Mapping[str, Any] | None = None, registry: NodeRegistry | None = None
    ) -> None:
        planner = build_component("planner", config.planner, Planner)  # type: ignore[type-abstract]
        server_update = build_component("server", config.server, ServerUpdate)
        self._planner_description = describe_planner(planner)
        self._ground_summary: GroundSummary | None = None  # set when the plan's files are written
        self._unmigrated_state: dict[str, Any] = {}  # as an earlier version stored it, for the next checkpoint

        mission = config.mission
        if initial_state:
            initial_state = self._migrate_initial_state(initial_state)
            mission = initial_state["mission"]
            planner = PrecomputedPlanner(Plan.model_validate(initial_state["plan"]))
        self.strategy = self._create_strategy(config, mission, planner, server_update, registry, initial_state or {})
        if self.strategy.accumulates:
            self.device_columns = (*self.device_columns, "stored")
        workload = self.strategy.workload
        self.model = workload.model
        self.rounds = self.strategy.rounds
        if initial_state:
            with convert_input_errors("resume"):
                check_resumed_range(initial_state.get("pixel_range"), workload.data.pixel_range)

        dataset_summary = DetectionDataSummary.from_data(workload.data)
        with convert_input_errors("train"):
            self._evaluator = DetectorEvaluator(self.model, config.train)
        with convert_input_errors("data"):
            self._check_training_images()
            self._evaluation_images = sort_by_aspect_ratio(workload.evaluation_images)
        self.summary = self._create_summary(config, dataset_summary)
        self.description = (
            f"{config.name}: {self.summary.model} on {self._describe_data()}, {get_target_name(config.planner)}, "
            f"{self._describe_uavs(config)}, seed {config.seed}"
        )

    def get_initial_state(self) -> dict[str, Any]:
        """Return the mission and the plan, since another version might divide the fields or plan differently."""
        planning_result = self.strategy.planning_result
        pixel_range = self.strategy.workload.data.pixel_range
        return {
            "mission": planning_result.mission.model_dump(mode="json", exclude={"radio": {"wire_share"}}),
            "plan": planning_result.evaluation.plan.model_dump(mode="json"),
            "pixel_range": pixel_range.model_dump() if pixel_range else None,
        } | self._unmigrated_state

    def evaluate_model(self, global_weights: Vector) -> float:
        self._evaluator.load_weights(global_weights)
        return self._evaluator.compute_map50(self._evaluation_images)

    def get_device_rows(self) -> Iterable[Mapping[str, object]]:
        strategy = self.strategy
        columns = {
            "samples": strategy.round_cost.images,
            "time_s": strategy.round_cost.time_s,
            "energy_j": strategy.round_cost.energy_j,
            "received_bytes": strategy.compressor.received_bytes,
            "sent_bytes": strategy.compressor.sent_bytes,
        }
        if strategy.accumulates:
            columns["stored"] = np.array(strategy.get_stored_counts())
        for uav_index, (assignment, report) in enumerate(zip(strategy.assignments, strategy.reports, strict=True)):
            yield vars(assignment) | vars(report) | {name: values[uav_index].item() for name, values in columns.items()}

    def format_progress(self, latest_values: RoundRecord) -> str:
        fields = []
        if "train_loss" in latest_values:
            fields.append(f"loss {latest_values['train_loss']:.2f}")
        fields.append(f"mission {latest_values['mission_time_s'] / 60:,.0f} min")
        if "map50" in latest_values:
            fields.append(f"mAP50 {latest_values['map50']:.3f}")
        return "  ".join(fields)

    def write_files(self, directory: RunDirectory, global_weights: Vector) -> None:
        strategy = self.strategy
        if self._ground_summary is None:
            self._ground_summary = write_plan_files(
                directory,
                strategy.planning_result,
                self._planner_description,
                strategy.mission_export,
                strategy.executed_plan,
            )
        model = deepcopy(self.model)
        weights.load_state(model, torch.from_numpy(global_weights))
        content = export_checkpoint(model, strategy.workload.setup.train.image_size, strategy.workload.data.pixel_range)
        directory.write_file(DETECTOR_FILE, content)

    def format_summary_fields(self) -> dict[str, str]:
        ground_fields = self._ground_summary.fields if self._ground_summary else {}
        return self.summary.dataset.format_fields() | self._format_result_fields() | ground_fields

    def build_report_sections(self, directory: RunDirectory, global_weights: Vector) -> list[Markup]:
        self._evaluator.load_weights(global_weights)
        data = self.strategy.workload.data
        return [
            *(self._ground_summary.report_sections if self._ground_summary else []),
            *render_mission_sections(directory, self.summary.rounds, self.strategy.planning_result, data.description),
            *render_detection_sections(self._evaluator, self._evaluation_images, data),
        ]

    def _create_strategy(
        self,
        config: UavConfig,
        mission: Mapping[str, Any],
        planner: Planner,
        server_update: ServerUpdate,
        registry: NodeRegistry | None,
        initial_state: Mapping[str, Any],
    ) -> UavStrategy:
        return self._strategy_type(config, mission, planner, config.rounds, server_update, config.schedule, registry)

    def _migrate_initial_state(self, initial_state: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return `initial_state` in the current format. The plan files of a run that needs this are not rewritten."""
        if not predates_autopilot(initial_state):
            return initial_state
        self._unmigrated_state = {"mission": initial_state["mission"], "plan": initial_state["plan"]}
        if initial_state["mission"]["ground"]:
            self._ground_summary = GroundSummary({"Mission files": UNAUDITED_FILES_NOTICE}, [])
        return migrate_initial_state(initial_state)

    def _check_training_images(self) -> None:
        """Raise an error for an unreadable training image now, and not during a round."""
        sort_by_aspect_ratio(self.strategy.workload.data.train)

    def _create_summary(self, config: UavConfig, dataset_summary: DetectionDataSummary) -> UavSummary:
        workload = self.strategy.workload
        planning_result = self.strategy.planning_result
        return self._summary_type(
            engine=config.engine,
            evaluated_on="test" if workload.evaluates_on_test else "validation",
            schedule=planning_result.evaluation.plan.schedule,
            planned_rounds=planning_result.evaluation.plan.rounds,
            broken=self.strategy.violations,
            data=workload.data.description,
            synthetic=workload.data.synthetic,
            dataset=dataset_summary,
            model=get_architecture_name(self.model),
            model_mib=self.strategy.compressor.model_mib,
            charged_mib=planning_result.mission.radio.model_mib,
        )

    def _describe_data(self) -> str:
        return self.summary.data

    def _describe_uavs(self, config: UavConfig) -> str:
        return f"{get_target_name(config.partition)} partition, {config.devices} UAVs"

    def _format_result_fields(self) -> dict[str, str]:
        summary = self.summary
        score = "not evaluated" if summary.map50 is None else f"{summary.map50:.3f} on {summary.data}"
        model_size = f"{summary.model_mib:,.1f} MiB"
        if not math.isclose(summary.charged_mib, summary.model_mib, rel_tol=0.01):
            model_size += f", but the clock charges the mission's {summary.charged_mib:,.1f} MiB"
        constraints = "; ".join(summary.broken) or "all met"
        if self.rounds != summary.planned_rounds:
            constraints = f"With {self.rounds} rounds of the plan's {summary.planned_rounds}: {constraints}"
        schedule: str = summary.schedule
        if self.strategy.planning_result.has_assumed_rounds:
            schedule += f"; the plan's {summary.planned_rounds} rounds are assumed (see mission.accumulation.rounds)"
        return {
            f"{summary.evaluated_on.capitalize()} mAP50": score,
            "Mission": f"{summary.mission_time_s:,.0f} s and {summary.energy_j / 1e6:,.3f} MJ for the fleet",
            "Schedule": schedule,
            **build_run_fields(self.strategy.executed_plan),
            "Model": f"{summary.model}, {model_size}",
            "Constraints": constraints,
        }


class RealDetectionTask(DetectionTask):
    """A mission with real UAVs. It also records their nodes and image counts, and marks modelled values."""

    device_columns = (*DetectionTask.device_columns, "model_labelled", "energy_source", "time_source")
    _strategy_type = RealUavStrategy
    _summary_type = RealUavSummary

    strategy: RealUavStrategy
    summary: RealUavSummary

    def write_initial_files(self, directory: RunDirectory) -> None:
        RecordedNodes.from_registry(self.strategy.roster).write(directory)

    def record_round(self, round_number: int) -> None:
        for report in self.strategy.reports:
            self.summary.images += report.arrived
            self.summary.model_labelled += report.model_labelled

    def get_device_rows(self) -> Iterable[Mapping[str, object]]:
        for row, report in zip(super().get_device_rows(), self.strategy.reports, strict=True):
            yield {**row, "samples": report.arrived, "energy_source": "modelled", "time_source": "modelled"}

    def _check_training_images(self) -> None:
        """Do nothing, since real UAVs do not use the server's training images."""

    def _describe_data(self) -> str:
        return f"the UAVs' own images, scored on {self.summary.data}"

    def _describe_uavs(self, config: UavConfig) -> str:
        return f"{config.devices} real UAVs"

    def _format_result_fields(self) -> dict[str, str]:
        summary = self.summary
        fields = super()._format_result_fields()
        fields["Mission"] += "; both are modelled, not measured"
        fields["Images"] = f"{summary.images:,} arrived, of which {summary.model_labelled:,} are model-labelled"
        return fields
