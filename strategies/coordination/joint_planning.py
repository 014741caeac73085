"""Alternates a sensing policy and a mission planner, each with the other's result, until they agree.

The plan gives the policy the power of flight per valid image, or the most images that a round can capture. The policy
gives the planner each UAV's camera and its image counts. Flights are fixed before round 1, so the policy is called
for all the rounds in advance.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from sensing.fleet import Device, Modality
from sensing.policy import Choice, MeasuringPolicy, Policy, RoundState, request_choices
from strategies.common.random_streams import RandomStream
from strategies.errors import BadInputError, convert_input_errors
from strategies.workloads.cameras import Cameras
from strategies.workloads.detection import DetectionWorkload
from uav.mission import Schedule, Uav
from uav.plan import InfeasibleError, Plan
from uav.planning import PlanningResult

logger = logging.getLogger(__name__)

_MAX_ITERATIONS = 8
_SCHEDULE_CANDIDATES: tuple[Schedule | None, ...] = ("accumulate", None)  # with None the planner chooses another

Choices = list[list[Choice]]  # [round][UAV]


class PlanFunction(Protocol):
    """`uav.planning.plan_mission`, with its planner and its wire settings bound."""

    def __call__(
        self, mission: Mapping[str, Any], schedule: Schedule | None, requested_images: list[list[int]] | None = None
    ) -> PlanningResult: ...


class JointPlan(NamedTuple):
    planning_result: PlanningResult
    choices: Choices  # their `samples` are the valid images that are stored


@dataclass(frozen=True)
class JointOptimiser:
    """The policy and the planner of one run.

    Args:
        mission: The mission's config values.
        rounds: The length of the run, or None for the plan's.
    """

    policy: Policy
    plan_mission: PlanFunction
    mission: Mapping[str, Any]
    workload: DetectionWorkload
    cameras: Cameras
    rounds: int | None

    def find_plan(self, schedule: Schedule | None) -> JointPlan:
        """Return the plan for `schedule`, or with None that of the fastest schedule that the planner supports.

        Raises:
            BadInputError: The policy cannot be used, or makes an invalid choice.
            ValueError: No schedule has a plan.
        """
        if isinstance(self.policy, MeasuringPolicy):
            raise BadInputError(
                f"policy: {type(self.policy).__name__} revises its choices from the gradient statistics of a "
                "classifier during the run, but a mission's flights are fixed before round 1. Use policy=paper"
            )
        schedule = schedule or self.mission.get("schedule")
        if (self.mission.get("convergence") or {}).get("target_map50"):
            if schedule not in (None, "accumulate"):
                raise ValueError(
                    f"with a policy, convergence.target_map50 needs schedule=accumulate, since a {schedule} plan "
                    "does not determine the distinct images"
                )
            schedule = "accumulate"
        if schedule:
            return self._alternate_optimisers(schedule)

        joint_plans = []
        errors: dict[Schedule | None, Exception] = {}
        for candidate in _SCHEDULE_CANDIDATES:
            try:
                joint_plans.append(self._alternate_optimisers(candidate))
            except (ValueError, BadInputError) as error:
                errors[candidate] = error
        if not joint_plans:
            raise errors["accumulate"]
        if "accumulate" in errors:
            logger.warning("schedule=accumulate has no plan, so a slower one is used: %s", errors["accumulate"])
        return min(joint_plans, key=_get_sort_key)

    def _alternate_optimisers(self, schedule: Schedule | None) -> JointPlan:
        """Start from the mission's own cameras. If the choices cycle, return the fastest plan of the cycle."""
        planning_result = self.plan_mission(self.mission, schedule)
        base_uavs = planning_result.mission.uavs
        modalities = [self.cameras.limit_rates(index, uav.camera.interval_s) for index, uav in enumerate(base_uavs)]
        visited_choices: list[Choices] = []
        joint_plans: list[JointPlan] = []
        for _ in range(_MAX_ITERATIONS):
            with convert_input_errors(_describe_policy_key(planning_result)):
                choices = self._call_policy(planning_result, modalities)
            if choices in visited_choices:
                return min(joint_plans[visited_choices.index(choices) :], key=_get_sort_key)
            planning_result = self._call_planner(base_uavs, choices, schedule)
            visited_choices.append(choices)
            joint_plans.append(
                JointPlan(planning_result, _add_planned_images(choices, planning_result.evaluation.plan))
            )
        return joint_plans[-1]

    def _call_policy(self, planning_result: PlanningResult, modalities: Sequence[Mapping[str, Modality]]) -> Choices:
        """Return the policy's choices for every round. The first round's choice selects each UAV's camera.

        Args:
            modalities: By UAV, those that it may use, at the rates that its aircraft allows.
        """
        setup = self.workload.setup
        plan = planning_result.evaluation.plan
        round_count = plan.rounds if plan.schedule == "accumulate" else self.rounds or plan.rounds
        devices = [
            replace(device, sensors={name: uav_modalities[name] for name in device.sensors})
            for device, uav_modalities in zip(self.cameras.devices, modalities, strict=True)
        ]
        devices = _apply_plan(devices, planning_result)
        stored_counts = np.zeros(len(devices), int)
        energies_used_j = np.zeros(len(devices))
        choices: Choices = []
        for round_number in range(1, round_count + 1):
            state = RoundState(
                devices=devices,
                stored=tuple(stored_counts.tolist()),
                modalities=self.cameras.modalities,
                features=self.cameras.feature_count,
                learning_rate=setup.train.learning_rate,
                local_steps=math.ceil(plan.get_column("samples").mean() / setup.train.batch_size),
                rng=RandomStream.POLICY.create_rng(setup.seed, round_number),
                round=round_number,
                rounds=round_count,
                classes=len(self.workload.data.class_names),
                scenes=len(self.workload.data.train),
                spent_j=tuple(energies_used_j.tolist()),
            )
            choices.append(request_choices(self.policy, state))
            for uav_index, (choice, first_choice) in enumerate(zip(choices[-1], choices[0], strict=True)):
                _validate_camera(uav_index, choice, first_choice)
                choice.check_limits(devices[uav_index], modalities[uav_index])
                stored_counts[uav_index] += choice.samples
                energies_used_j[uav_index] += choice.compute_energy_j(modalities[uav_index])
            if round_number == 1:
                devices = list(map(_restrict_to_camera, devices, choices[0]))
        return choices

    def _call_planner(self, base_uavs: Sequence[Uav], choices: Choices, schedule: Schedule | None) -> PlanningResult:
        """Plan the mission with the cameras and the image counts of `choices`."""
        entries = self.mission.get("uavs")
        if not (isinstance(entries, list) and entries):
            entries = [{}] * len(base_uavs)
        uavs = []
        for uav_index, (entry, uav) in enumerate(zip(entries, base_uavs, strict=True)):
            uav_choices = [round_choices[uav_index] for round_choices in choices]
            overrides = {"camera": self._build_camera_values(uav_index, uav, uav_choices)}
            if schedule != "accumulate":  # the other schedules capture a workload of new images in every round
                min_samples = max(uav.compute.min_samples, *(choice.samples for choice in uav_choices))
                overrides["compute"] = uav.compute.model_dump() | {"min_samples": min_samples}
            uavs.append((entry or {}) | overrides)
        requested_images = np.cumsum([[choice.samples for choice in row] for row in choices], axis=0)
        try:
            return self.plan_mission({**self.mission, "uavs": uavs}, schedule, requested_images.tolist())
        except InfeasibleError as error:
            raise InfeasibleError(f"with the policy's cameras and image counts, {error}") from error

    def _build_camera_values(self, uav_index: int, uav: Uav, choices: Sequence[Choice]) -> dict[str, Any]:
        """Return the `camera` section for a UAV's choices, by round.

        The mission's pixel array is that of the fleet's highest resolution, and its pixel count is in proportion to
        the resolution. The mission's interval is the aircraft's minimum. The power is the mean over the images.
        """
        camera = uav.camera
        modality = choices[0].modality
        resolution = choices[0].resolution
        if modality is None or resolution is None:
            return camera.model_dump()
        max_resolution = max(max(device.resolutions) for device in self.cameras.devices)
        side_ratio = math.sqrt(resolution / max_resolution)
        rate_hz = self.cameras.get_usable_modalities(uav_index)[modality].get_rate_hz(resolution)
        powers_w = [choice.power_w for choice in choices]
        return camera.model_dump() | {
            "pixels_across": math.ceil(side_ratio * camera.pixels_across),
            "pixels_along": math.ceil(side_ratio * camera.pixels_along),
            "interval_s": max(camera.interval_s, 1 / rate_hz),
            "power_w": float(np.average(powers_w, weights=[choice.samples for choice in choices])),
        }


def _apply_plan(devices: Sequence[Device], planning_result: PlanningResult) -> list[Device]:
    """Return `devices` with the plan's cost of an image, or with its limit on the images of a round.

    Under the accumulate schedule more images take a longer flight, at P_prop(v) raised by the time that turns and
    invalid images take. The other schedules fly as long with fewer images, and a round has at most one sweep's.
    """
    evaluation = planning_result.evaluation
    valid_images = np.maximum(evaluation.valid_images_per_sweep, 1)
    if evaluation.plan.schedule != "accumulate":
        limits = np.minimum(valid_images, [device.max_samples for device in devices]).tolist()
        return [replace(device, max_samples=limit) for device, limit in zip(devices, limits, strict=True)]
    fleet = evaluation.fleet
    speed_mps = evaluation.plan.get_column("scan_speed_mps")
    sweep_s = fleet.compute_scan_time_s(evaluation.track_count, speed_mps)
    powers_w = fleet.compute_propulsion_w(speed_mps) * sweep_s / (valid_images * fleet.interval_s)
    return [
        replace(device, overhead_power_w=power_w) for device, power_w in zip(devices, powers_w.tolist(), strict=True)
    ]


def _describe_policy_key(planning_result: PlanningResult) -> str:
    """Return the prefix of a policy's errors, which may name a `max_samples` that the plan has lowered."""
    schedule = planning_result.evaluation.plan.schedule
    if schedule == "accumulate":
        return "policy"
    return f"policy, with max_samples limited to the valid images of one {schedule} sweep"


def _restrict_to_camera(device: Device, choice: Choice) -> Device:
    """Return `device` with only the modality and the resolution of `choice`, as far as it has them."""
    if choice.modality and choice.modality in device.sensors:
        device = replace(device, sensors={choice.modality: device.sensors[choice.modality]})
    if choice.resolution:
        device = replace(device, resolutions=(choice.resolution,))
    return device


def _validate_camera(uav_index: int, choice: Choice, first_choice: Choice) -> None:
    if not first_choice.samples:
        raise ValueError(f"samples is 0 for UAV {uav_index} in round 1, whose choice selects its camera")
    camera = (choice.modality, choice.resolution)
    first_camera = (first_choice.modality, first_choice.resolution)
    if choice.samples and camera != first_camera:
        raise ValueError(
            f"UAV {uav_index} flies with the modality and resolution of round 1, {first_camera}, "
            f"but a later choice has {camera}"
        )


def _add_planned_images(choices: Choices, plan: Plan) -> Choices:
    """Return `choices` with the counts of an accumulate plan, which has more images if covering the area needs them.

    The additional images are sensed with the UAV's latest settings.
    """
    if plan.schedule != "accumulate":
        return choices
    stored_counts = [plan.get_stored_images(round_index) for round_index in range(plan.rounds)]
    latest_choices = list(choices[0])
    planned_choices = []
    for round_index, new_counts in enumerate(np.diff(stored_counts, axis=0, prepend=0).tolist()):
        for uav_index, choice in enumerate(choices[round_index] if round_index < len(choices) else []):
            if choice.samples:
                latest_choices[uav_index] = choice
        planned_choices.append(
            [
                choice.model_copy(update={"samples": count}) if count else Choice(samples=0)
                for choice, count in zip(latest_choices, new_counts, strict=True)
            ]
        )
    return planned_choices


def _get_sort_key(joint_plan: JointPlan) -> tuple[bool, float]:
    evaluation = joint_plan.planning_result.evaluation
    return bool(evaluation.broken), evaluation.worst_time_s
