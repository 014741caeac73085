"""The task of both papers together: detection in the images that a sensing policy has the UAVs capture."""

from collections.abc import Iterable, Mapping
from typing import Any

from markupsafe import Markup
from pydantic import TypeAdapter

from learning.server_updates import ServerUpdate
from learning.vector import Vector
from sensing.policy import Choice, Policy
from server_app.config.run_config import UavConfig
from server_app.output.run_directory import RunDirectory
from server_app.reports.sensing_report import render_camera_sections
from server_app.tasks.detection import DetectionTask, UavSummary
from strategies.common.instantiation import build_component, get_target_name
from strategies.coordination.node_registry import NodeRegistry
from strategies.uav_sensing_strategy import UavSensingStrategy
from uav.plan import Planner

_CHOICES_ADAPTER = TypeAdapter(list[list[Choice]])


class UavSensingSummary(UavSummary):
    stored_images: int = 0
    sensing_energy_j: float = 0.0  # by eq. (7) of the sensing paper


class UavSensingTask(DetectionTask):
    """A mission with simulated UAVs and a sensing policy. It records the columns and the plots of both papers."""

    device_columns = (*DetectionTask.device_columns, "modality", "resolution", "power_w", "sensed", "sensing_energy_j")
    _summary_type = UavSensingSummary

    strategy: UavSensingStrategy
    summary: UavSensingSummary

    def get_initial_state(self) -> dict[str, Any]:
        """Add the policy's choices, since the stored plan was made for them."""
        return super().get_initial_state() | {
            "choices": _CHOICES_ADAPTER.dump_python(self.strategy.choices, mode="json")
        }

    def record_round(self, round_number: int) -> None:
        self.summary.stored_images = sum(self.strategy.get_stored_counts())
        self.summary.sensing_energy_j += sum(self._compute_sensing_energies_j())

    def get_device_rows(self) -> Iterable[Mapping[str, object]]:
        rows = super().get_device_rows()
        choices = self.strategy.get_executed_choices()
        for row, choice, energy_j in zip(rows, choices, self._compute_sensing_energies_j(), strict=True):
            yield vars(choice) | dict(row) | {"sensed": choice.samples, "sensing_energy_j": energy_j}

    def build_report_sections(self, directory: RunDirectory, global_weights: Vector) -> list[Markup]:
        sections = super().build_report_sections(directory, global_weights)
        return sections + render_camera_sections(directory, self.summary.rounds)

    def _create_strategy(
        self,
        config: UavConfig,
        mission: Mapping[str, Any],
        planner: Planner,
        server_update: ServerUpdate,
        registry: NodeRegistry | None,
        initial_state: Mapping[str, Any],
    ) -> UavSensingStrategy:
        assert config.policy is not None
        policy = build_component("policy", config.policy, Policy)  # type: ignore[type-abstract]
        choices = _CHOICES_ADAPTER.validate_python(initial_state["choices"]) if initial_state else None
        return UavSensingStrategy(
            config, mission, planner, policy, config.rounds, server_update, config.schedule, registry, choices
        )

    def _compute_sensing_energies_j(self) -> list[float]:
        """Return each UAV's sensing energy (7) in the latest round, at the rate of its planned camera."""
        uavs = self.strategy.planning_result.mission.uavs
        return [
            choice.power_w * choice.samples * uav.camera.interval_s
            for choice, uav in zip(self.strategy.get_executed_choices(), uavs, strict=True)
        ]

    def _describe_uavs(self, config: UavConfig) -> str:
        assert config.policy is not None
        return f"{get_target_name(config.policy)}, {super()._describe_uavs(config)}"

    def _format_result_fields(self) -> dict[str, str]:
        summary = self.summary
        sensing = f"{summary.stored_images:,} images stored, for {summary.sensing_energy_j:,.1f} J without the flight"
        return super()._format_result_fields() | {"Sensing": sensing}
