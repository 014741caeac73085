"""The Strategy of the UAV paper: a planner sets every flight, and the UAVs that sense successfully are averaged."""

import json
import logging
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from copy import copy
from functools import cached_property
from typing import Any
from uuid import uuid4

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord

from learning.detection.detector import get_architecture
from learning.server_updates import ServerUpdate
from strategies.base_strategy import BaseStrategy
from strategies.coordination.faults import InvalidReplyError
from strategies.coordination.mission_payloads import build_mission_payloads
from strategies.coordination.node_registry import NodeRegistry
from strategies.coordination.uav_assignment import read_uav_capabilities
from strategies.errors import convert_input_errors
from strategies.protocol.messages import FLY_ACTION
from strategies.protocol.uav_capabilities import MAX_SAMPLES
from strategies.protocol.uav_messages import (
    FlightAssignment,
    FlyReply,
    FlyRequest,
    MissionPayload,
    SampleWindow,
    UavReport,
)
from strategies.workloads.detection import load_detection_workload
from strategies.workloads.setup import DetectionSetup
from uav.baselines import FixedWorkloadPlanner
from uav.export.result import MissionExport
from uav.geometry.paths import Array
from uav.mission import Schedule
from uav.mission_config import fill_model_size
from uav.physics.camera import CameraView
from uav.plan import Planner
from uav.planning import PlanningResult, plan_mission
from uav.schedules.clock import RoundCost

logger = logging.getLogger(__name__)

_MAX_ARRIVED_IMAGES = 10**9  # in one report under the accumulate schedule; more than any store holds


class UavStrategy(BaseStrategy[FlyRequest, FlyReply]):
    """Plans a mission once, and gives each simulated UAV its flight in every round.

    The constructor loads the data and calls the planner, so bad input is refused before any training.

    Args:
        mission: The mission's config. If its `radio.model_mib` is None, the model's actual size is used.
        rounds: The length of the run, or None for the plan's.
        server: The server's optimiser. None applies the mean update, as FedAvg does.
        schedule: None selects the faster of sequential and continuous.
        roster: The nodes of a deployed run, or None in a simulation.
    """

    message_type = f"train.{FLY_ACTION}"
    reply_type = FlyReply

    def __init__(
        self,
        setup: DetectionSetup,
        mission: Mapping[str, Any],
        planner: Planner,
        rounds: int | None,
        server: ServerUpdate | None = None,
        schedule: Schedule | None = None,
        roster: NodeRegistry | None = None,
    ) -> None:
        run_token = uuid4().hex
        self._setup_json = setup.model_dump_json(include=set(DetectionSetup.model_fields))
        self.workload = load_detection_workload(self._setup_json, run_token)
        super().__init__(setup.devices, run_token, self.workload.model, setup.wire_bits, server, roster)
        with convert_input_errors("mission"):
            mission = fill_model_size(mission, self.compressor.model_mib)
            self.planning_result = self._plan(mission, planner, rounds, schedule)
            self.assignments = self._build_assignments()
        self.rounds = rounds or self.planning_result.evaluation.plan.rounds
        with convert_input_errors("rounds"):
            self.executed_plan = self.planning_result.replace_rounds(self.rounds)

        self._server_round = 0
        self._round_start_clock = self.executed_plan.create_clock()  # the mission clock before the current round
        self._round_end_clock = self._round_start_clock
        self.reports: list[UavReport] = []  # of the latest round, by UAV
        self.round_cost = RoundCost(*np.empty((3, 0)))  # of the latest round

    @cached_property
    def mission_export(self) -> MissionExport:
        """The plan's mission files, which are built and audited once."""
        return MissionExport.from_plan(self.planning_result)

    @property
    def accumulates(self) -> bool:
        """Whether the UAVs keep their images from round to round."""
        return self.planning_result.evaluation.plan.schedule == "accumulate"

    def get_stored_counts(self) -> list[int]:
        """Return the number of images that each UAV has after the latest round, if the run `accumulates`."""
        return list(self.planning_result.evaluation.plan.get_stored_images(self._server_round - 1).tolist())

    @property
    def violations(self) -> list[str]:
        """The constraints that are violated if all `rounds` are flown."""
        return list(map(str, self.executed_plan.evaluation.broken))

    def build_requests(self, server_round: int, devices_by_node: list[list[int]]) -> list[FlyRequest]:
        """Give each UAV its planned flight, and the images captured up to the mission clock's current time."""
        if server_round != self._server_round:  # a repeated round starts from the same clock
            self._server_round = server_round
            self._begin_round()
        sample_windows = self._compute_sample_windows()
        return [
            FlyRequest(
                setup_json=self._setup_json,
                run_token=self._run_token,
                round=server_round,
                rounds=self.rounds,
                assignments={device: self.assignments[device] for device in devices},
                sample_windows={device: sample_windows[device] for device in devices},
                accumulates=self.accumulates,
                mission_payload=self._get_mission_payload(devices),
            )
            for devices in devices_by_node
        ]

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[ArrayRecord, MetricRecord]:
        """Validate `replies`, average the updates by the number of images trained on, and advance the mission clock."""
        valid_reports = self._collect_reports(server_round, replies)
        self.reports = [valid_reports.get(device) or UavReport(device=device) for device in range(self._device_count)]
        trained_counts = [report.trained for report in self.reports]
        arrays, metrics = self._aggregate_updates(server_round, self.reports, trained_counts)
        self._advance_clock(np.array(trained_counts), self.compressor.received_bytes, self.compressor.sent_bytes)
        metrics["mission_time_s"] = self.round_cost.duration_s
        metrics["energy_j"] = math.fsum(self.round_cost.energy_j)
        metrics["participants"] = int(np.count_nonzero(trained_counts))
        return arrays, metrics

    def serialise_round(self) -> str:
        trained_counts = [report.trained for report in self.reports]
        received_bytes = self.compressor.received_bytes.tolist()
        sent_bytes = self.compressor.sent_bytes.tolist()
        return json.dumps([trained_counts, received_bytes, sent_bytes])

    def replay_round(self, server_round: int, journal_entry: str) -> None:
        trained_counts, received_bytes, sent_bytes = np.array(json.loads(journal_entry))
        self._begin_round()
        self._advance_clock(trained_counts, received_bytes, sent_bytes)

    def summary(self) -> None:
        logger.info("%d UAVs fly %d rounds", self._device_count, self.rounds)

    def _plan(
        self, mission: Mapping[str, Any], planner: Planner, rounds: int | None, schedule: Schedule | None
    ) -> PlanningResult:
        return self._call_planner(planner, rounds, mission, schedule)

    def _call_planner(
        self,
        planner: Planner,
        rounds: int | None,
        mission: Mapping[str, Any],
        schedule: Schedule | None,
        requested_images: list[list[int]] | None = None,
    ) -> PlanningResult:
        has_fixed_image_count = bool(rounds) and isinstance(planner, FixedWorkloadPlanner)
        return plan_mission(
            mission,
            planner,
            schedule,
            self.compressor.bits,
            self.compressor.size_ratio,
            apply_training_floor=not has_fixed_image_count,
            requested_images=requested_images,
        )

    def _begin_round(self) -> None:
        """Make the end of the previous round the start of the current one."""
        self._round_start_clock = self._round_end_clock

    def _build_assignments(self) -> list[FlightAssignment]:
        evaluation = self.planning_result.evaluation
        uavs = self.planning_result.mission.uavs
        assignments = []
        for uav_index, (uav, uav_plan) in enumerate(zip(uavs, evaluation.plan.uavs, strict=True)):
            if uav_plan.samples > MAX_SAMPLES:
                raise ValueError(
                    f"UAV {uav_index}: samples is {uav_plan.samples:,} per round; the limit is {MAX_SAMPLES:,}"
                )
            gsd_cm = uav.camera.compute_gsd_cm(uav_plan.altitude_m)
            assignments.append(
                FlightAssignment(
                    altitude_m=uav_plan.altitude_m,
                    scan_speed_mps=uav_plan.scan_speed_mps,
                    samples=uav_plan.samples,
                    probability=evaluation.participation[uav_index],
                    view=CameraView.from_flight(uav.camera, uav_plan.scan_speed_mps, gsd_cm),
                )
            )
        return assignments

    def _get_mission_payload(self, devices: list[int]) -> MissionPayload | None:
        """Return None, since simulated UAVs build the model themselves and need no mission files."""
        return None

    def _update_request_for_resync(self, request: FlyRequest) -> FlyRequest:
        """Recompute the sample windows, since a later sweep may be complete once the full model has arrived."""
        sample_windows = self._compute_sample_windows()
        return request.model_copy(
            update={"sample_windows": {device: sample_windows[device] for device in request.sample_windows}}
        )

    def _validate_reports(self, request: FlyRequest, reply: FlyReply) -> None:
        for report in reply.reports:
            assigned_count = request.assignments[report.device].samples
            if report.trained not in (0, assigned_count):
                raise InvalidReplyError(
                    f"the node reports {report.trained:,} images for UAV {report.device}, "
                    f"which was assigned {assigned_count:,}"
                )

    def _compute_sample_windows(self) -> list[SampleWindow]:
        download_ratios = self._compute_size_ratios(self.compressor.received_bytes)
        windows = zip(*self._round_start_clock.get_sample_window(download_ratios), strict=True)
        return [SampleWindow(first=first, size=size, offset=offset) for first, size, offset in windows]

    def _advance_clock(self, trained_counts: Array, received_bytes: Array, sent_bytes: Array) -> None:
        self._round_end_clock = copy(self._round_start_clock)
        self.round_cost = self._round_end_clock.advance_round(
            trained_counts > 0, self._compute_size_ratios(received_bytes), self._compute_size_ratios(sent_bytes)
        )

    def _compute_size_ratios(self, sizes_bytes: Array) -> Array:
        """Return sizes relative to the model in float32. The clock multiplies them by the mission's `model_mib`."""
        return np.asarray(sizes_bytes / 2**20 / self.compressor.model_mib)


class RealUavStrategy(UavStrategy):
    """The UavStrategy for a `roster` of real UAVs, one on each node.

    They train on their own images, but the mission's time and energy are still modelled.
    """

    roster: NodeRegistry
    _uavs_with_files: frozenset[int] = frozenset()  # not checkpointed, so a resumed run sends all mission files again

    @property
    def violations(self) -> list[str]:
        """Also the UAVs whose `max_samples` is below their planned workload, since the planners have no such limit."""
        uav_plans = self.planning_result.evaluation.plan.uavs
        return super().violations + [
            f"UAV {uav_index}: max_samples is {assignment.samples:,}, "
            f"but the plan needs {uav_plan.samples:,} images per round"
            for uav_index, (assignment, uav_plan) in enumerate(zip(self.assignments, uav_plans, strict=True))
            if assignment.samples < uav_plan.samples
        ]

    def get_stored_counts(self) -> list[int]:
        """Return the number of stored images that each UAV last reported."""
        return [report.stored for report in self.reports]

    def build_requests(self, server_round: int, devices_by_node: list[list[int]]) -> list[FlyRequest]:
        if not self._server_round:  # otherwise the server would print nothing while the nodes wait
            max_wait_min = self._mission_payloads[0].max_wait_s / 60
            print(
                "Each UAV's node writes its mission files to missions/ in its data directory, and waits up to "
                f"{max_wait_min:,.1f} min for a round's images. A longer deadline_s allows more.",
                flush=True,
            )
        return super().build_requests(server_round, devices_by_node)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[ArrayRecord, MetricRecord]:
        arrays, metrics = super().aggregate_train(server_round, replies)
        # An absent UAV gets its files again, since it may return with another disk.
        self._uavs_with_files = frozenset(report.device for report in self.reports if report.has_mission_files)
        self._count_arrived_images()
        return arrays, metrics

    def serialise_round(self) -> str:
        return json.dumps([super().serialise_round(), [report.model_dump() for report in self.reports]])

    def replay_round(self, server_round: int, journal_entry: str) -> None:
        base_entry, reports = json.loads(journal_entry)
        super().replay_round(server_round, base_entry)
        self.reports = [UavReport.model_validate(report) for report in reports]
        self._count_arrived_images()

    @cached_property
    def _arrived_totals(self) -> Counter[int]:
        """By UAV, the images that it has reported in all aggregated rounds."""
        return Counter()

    def _count_arrived_images(self) -> None:
        self._arrived_totals.update({report.device: report.arrived for report in self.reports})

    def _collect_reports(self, server_round: int, replies: Iterable[Message]) -> dict[int, Any]:
        """Also return a report for each absent UAV, which keeps the images that it last reported."""
        absent_reports = {
            report.device: UavReport(device=report.device, stored=report.stored) for report in self.reports
        }
        return absent_reports | super()._collect_reports(server_round, replies)

    def _build_assignments(self) -> list[FlightAssignment]:
        assignments = []
        for assignment, node in zip(super()._build_assignments(), self.roster.nodes, strict=True):
            sample_count = min(assignment.samples, read_uav_capabilities(node).limits.max_samples)
            assignments.append(assignment.model_copy(update={"samples": sample_count}))
        return assignments

    @cached_property
    def _mission_payloads(self) -> list[MissionPayload]:
        return build_mission_payloads(
            self.planning_result,
            self.mission_export,
            get_architecture(self.workload.model),
            self.workload.data.class_names,
            self.workload.data.pixel_range,
            self.roster.deadline_s,
        )

    def _get_mission_payload(self, devices: list[int]) -> MissionPayload:
        (uav_index,) = devices
        payload = self._mission_payloads[uav_index]
        if uav_index in self._uavs_with_files:
            return payload.model_copy(update={"files": {}})
        return payload

    def _validate_reports(self, request: FlyRequest, reply: FlyReply) -> None:
        (report,) = reply.reports
        assigned_count = request.assignments[report.device].samples
        if request.accumulates:
            max_count = _MAX_ARRIVED_IMAGES
            # It is below the maximum if the node's store was replaced.
            stored_range = range(report.arrived, self._arrived_totals[report.device] + report.arrived + 1)
            expected_trained_count = assigned_count if report.stored else 0
        else:
            max_count = request.count_unreported_rounds(report.device) * assigned_count
            stored_range = range(1)
            expected_trained_count = report.arrived
        if not 0 <= report.arrived <= max_count:
            raise InvalidReplyError(
                f"the node reports {report.arrived:,} images, where 0 to {max_count:,} are possible"
            )
        if report.stored not in stored_range:
            raise InvalidReplyError(
                f"the node reports {report.stored:,} stored images, "
                f"where {stored_range[0]:,} to {stored_range[-1]:,} are possible"
            )
        if report.trained != expected_trained_count:
            raise InvalidReplyError(
                f"the node reports {report.trained:,} images trained on, where {expected_trained_count:,} are expected"
            )
        if not 0 <= report.model_labelled <= report.arrived:
            raise InvalidReplyError(
                f"the node reports {report.model_labelled:,} model-labelled images, of {report.arrived:,} that arrived"
            )
