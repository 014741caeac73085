"""The Strategy of both papers: a policy sets every UAV's camera, a planner its flight, and the images accumulate."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from learning.server_updates import ServerUpdate
from sensing.policy import Choice, Policy
from strategies.coordination.joint_planning import Choices, JointOptimiser
from strategies.coordination.node_registry import NodeRegistry
from strategies.errors import BadInputError
from strategies.protocol.uav_messages import FlyRequest, SampleWindow
from strategies.uav_strategy import UavStrategy
from strategies.workloads.cameras import Cameras
from strategies.workloads.setup import DetectionSetup
from uav.geometry.paths import Array
from uav.mission import Schedule
from uav.plan import Planner
from uav.planning import PlanningResult

_NO_SENSING = Choice(samples=0)


class UavSensingStrategy(UavStrategy):
    """Plans the mission and the sensing together, and gives each simulated UAV its flight and its camera settings.

    Under a schedule with dropouts, a UAV whose sensing fails repeats that choice in its next round.

    Args:
        setup: With the `fleet` of sensor suites.
        schedule: None selects the fastest of all schedules.
        choices: Those of a run that is resumed, with its mission and its plan. `policy` is then not called.
    """

    def __init__(
        self,
        setup: DetectionSetup,
        mission: Mapping[str, Any],
        planner: Planner,
        policy: Policy,
        rounds: int | None,
        server: ServerUpdate | None = None,
        schedule: Schedule | None = None,
        roster: NodeRegistry | None = None,
        choices: Choices | None = None,
    ) -> None:
        self._policy = policy
        self.choices: Choices = choices or []
        # By UAV: the number of its choices that it has executed, before and after the current round.
        self._start_choice_counts = np.zeros(setup.devices, int)
        self._end_choice_counts = self._start_choice_counts
        super().__init__(setup, mission, planner, rounds, server, schedule, roster)

    @property
    def accumulates(self) -> bool:
        return True

    @property
    def cameras(self) -> Cameras:
        if self.workload.cameras is None:
            raise BadInputError("fleet: a policy needs the UAVs' sensor suites")
        return self.workload.cameras

    def build_requests(self, server_round: int, devices_by_node: list[list[int]]) -> list[FlyRequest]:
        """Add the choices with which each UAV has sensed its stored images, including those of this round."""
        requests = super().build_requests(server_round, devices_by_node)
        choice_counts = self._start_choice_counts + 1
        for index, request in enumerate(requests):
            choices = {device: self._list_choices(device, choice_counts[device]) for device in request.assignments}
            requests[index] = request.model_copy(update={"choices": choices})
        return requests

    def get_stored_counts(self) -> list[int]:
        return self._count_stored_images(self._end_choice_counts)

    def get_executed_choices(self) -> list[Choice]:
        """Return how each UAV sensed in the latest round."""
        bounds = zip(self._start_choice_counts.tolist(), self._end_choice_counts.tolist(), strict=True)
        return [
            self.choices[start][uav_index] if start < min(end, len(self.choices)) else _NO_SENSING
            for uav_index, (start, end) in enumerate(bounds)
        ]

    def _plan(
        self, mission: Mapping[str, Any], planner: Planner, rounds: int | None, schedule: Schedule | None
    ) -> PlanningResult:
        if self.choices:
            return super()._plan(mission, planner, rounds, schedule)
        plan_mission = partial(self._call_planner, planner, rounds)
        optimiser = JointOptimiser(self._policy, plan_mission, mission, self.workload, self.cameras, rounds)
        joint_plan = optimiser.find_plan(schedule)
        self.choices = joint_plan.choices
        return joint_plan.planning_result

    def _begin_round(self) -> None:
        super()._begin_round()
        self._start_choice_counts = self._end_choice_counts

    def _advance_clock(self, trained_counts: Array, received_bytes: Array, sent_bytes: Array) -> None:
        super()._advance_clock(trained_counts, received_bytes, sent_bytes)
        # Under the accumulate schedule a UAV captures its images even if its node misses the round.
        has_sensed = (trained_counts > 0) | super().accumulates
        self._end_choice_counts = self._start_choice_counts + has_sensed

    def _compute_sample_windows(self) -> list[SampleWindow]:
        stored_counts = self._count_stored_images(self._start_choice_counts + 1)
        return [SampleWindow(first=0, size=stored_count, offset=0) for stored_count in stored_counts]

    def _count_stored_images(self, choice_counts: Array) -> list[int]:
        return [
            sum(choice.samples for choice in self._list_choices(uav_index, choice_count))
            for uav_index, choice_count in enumerate(choice_counts.tolist())
        ]

    def _list_choices(self, uav_index: int, choice_count: int) -> list[Choice]:
        """Return those of a UAV's first `choice_count` choices that sense any image."""
        return [row[uav_index] for row in self.choices[:choice_count] if row[uav_index].samples]
