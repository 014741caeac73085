"""The entry points of planning: load a mission, run a planner on it and evaluate the plan."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, get_args

from uav.evaluation import evaluate, evaluate_with_transits
from uav.exact import ExactPlanner
from uav.flying.replay import MAX_FLIGHT_S, ReplayResult, replay
from uav.geometry.areas import Areas
from uav.mission import Accumulation, Mission, Schedule
from uav.mission_config import count_uavs, has_site_file
from uav.physics.parameters import PHASES
from uav.plan import InfeasibleError, Plan, Planner, PrecomputedPlanner, ShortfallError
from uav.problem.infeasibility import describe_range_violation, is_range_limit_waived
from uav.problem.training_floor import raise_training_floor
from uav.schedules.base import Evaluation
from uav.schedules.clock import Clock
from uav.schedules.continuous.planner import estimate_continuous_time_s
from uav.target_planner import TargetPlanner

PLAN_FORMAT = 1

# The size of a YOLO11x transfer as a fraction of float32. Scales, biases and normalisation tensors are not quantised.
WIRE_SHARE_BY_BITS = {32: 1.0, 16: 0.5025, 8: 0.2533}


@dataclass(frozen=True)
class PlanningResult:
    """A mission with its evaluated plan."""

    mission: Mission
    evaluation: Evaluation  # holds the plan
    solve_time_s: float  # the wall time of the planner, without the final evaluation
    wire_bits: int = 32

    @cached_property
    def replay(self) -> ReplayResult | None:
        """The time-stepped check of the plan, or None if the mission is too long to replay."""
        flight_time_s = self.evaluation.worst_time_s * len(self.evaluation.fleet)
        return replay(self.evaluation) if flight_time_s <= MAX_FLIGHT_S else None

    @property
    def has_assumed_rounds(self) -> bool:
        """Whether neither a bound, a learning curve nor the mission gives the number of rounds."""
        is_given = self.mission.accumulation.rounds or self.mission.convergence.target_map50
        return self.evaluation.plan.schedule == "accumulate" and not is_given

    def replace_rounds(self, rounds: int) -> "PlanningResult":
        """Return the result of the same plan with another number of `rounds`."""
        if rounds == self.evaluation.plan.rounds:
            return self
        plan = self.evaluation.plan.model_copy(update={"rounds": rounds})
        return replace(self, evaluation=evaluate(self.mission, plan))

    def create_clock(self) -> Clock:
        return self.evaluation.create_clock()

    def to_dict(self) -> dict[str, Any]:
        """Return the content of plan.json."""
        evaluation = self.evaluation
        plan = evaluation.plan
        replay_values = None
        if self.replay is not None:
            replay_values = {
                "time_s": self.replay.time_s,
                "energy_j": self.replay.energy_j.tolist(),
                "faults": self.replay.violations,
            }
        return {
            "format": PLAN_FORMAT,
            "schedule": plan.schedule,
            "wire_bits": self.wire_bits,
            "wire_share": self.mission.radio.wire_share,
            "rounds": plan.rounds,
            "sensing_probability": plan.sensing_probability,
            "round_time_s": evaluation.round_time_s,
            "total_time_s": evaluation.total_time_s,
            "mean_time_s": evaluation.mean_time_s,
            "worst_time_s": evaluation.worst_time_s,
            "solve_time_s": self.solve_time_s,
            "launch_period_s": plan.launch_period_s,
            "stored_images": plan.stored_images,
            "broken": [str(constraint) for constraint in evaluation.broken],
            "replay": replay_values,
            "uavs": [self._serialise_uav(uav_index) for uav_index in range(len(plan.uavs))],
            "constraints": [asdict(constraint) | {"slack": constraint.slack} for constraint in evaluation.constraints],
            "trace": [candidate.model_dump() for candidate in plan.trace],
        }

    def _serialise_uav(self, uav_index: int) -> dict[str, Any]:
        evaluation = self.evaluation
        uav = self.mission.uavs[uav_index]
        values = evaluation.plan.uavs[uav_index].model_dump(exclude_none=True) | {
            "tracks": int(evaluation.track_count[uav_index]),
            "direction_deg": uav.outline.direction_deg if uav.outline else 0.0,
            "area_m2": uav.length_m * uav.width_m,
            "images": int(evaluation.images_per_sweep[uav_index]),
            "sensing_probability": float(evaluation.probability[uav_index]),
            "energy_j": float(evaluation.energy_j[uav_index]),
            "phase_s": dict(zip(PHASES, evaluation.phase_s[uav_index].tolist(), strict=True)),
            "phase_j": dict(zip(PHASES, evaluation.phase_j[uav_index].tolist(), strict=True)),
        }
        values |= evaluation.serialise_uav(uav_index)
        if self.mission.ground:
            values["pad_m"] = evaluation.fleet.areas.pads_m[uav_index].tolist()
        if self.mission.has_climbs and self.replay:
            values["sorties"] = [sortie._asdict() for sortie in self.replay.sorties[uav_index]]
        return values


def load_mission(values: Mission | Mapping[str, Any]) -> Mission:
    """Validate a mission's config values, and divide the fields of its `ground.file` among its UAVs."""
    return next(_load_candidate_missions(values))


def plan_mission(
    mission: Mission | Mapping[str, Any],
    planner: Planner | None = None,
    schedule: Schedule | None = None,
    wire_bits: int = 32,
    wire_share: float | None = None,
    *,
    apply_training_floor: bool = True,
    requested_images: list[list[int]] | None = None,
) -> PlanningResult:
    """Plan a mission and evaluate the plan. If its fields can be divided in several ways, the fastest is returned.

    Args:
        mission: A mission, or its config values.
        planner: By default, `ExactPlanner`.
        schedule: Overrides the mission's. If both are None, the planner chooses.
        wire_bits: The bits per weight in a transfer: 32, 16 or 8.
        wire_share: The size of a transfer as a fraction of the model in float32, if known. By default it is
            estimated from `wire_bits`.
        apply_training_floor: Whether the plan must train on at least as many images as the exact sequential plan.
            It has no effect if `convergence.measured` is true.
        requested_images: [round][UAV], the images that a sensing policy stores by each round. The accumulate schedule
            captures at least those.

    Raises:
        InfeasibleError: No plan meets the mission's constraints.
    """
    if wire_bits not in WIRE_SHARE_BY_BITS or schedule not in (None, *get_args(Schedule)):
        raise ValueError("wire_bits must be 32, 16 or 8, and schedule sequential, continuous, accumulate or None")
    candidates = []
    for candidate in _load_candidate_missions(mission):
        if candidate.radio.wire_share != 1 and not isinstance(mission, Mission):
            raise ValueError("radio.wire_share is derived from wire_bits, and cannot be set")
        if candidate.training_floor is not None:
            raise ValueError("training_floor is derived from the sequential plan, and cannot be set")
        if candidate.requested_images is not None:
            raise ValueError("requested_images is derived from a sensing policy, and cannot be set")
        if candidate.accumulation != Accumulation() and (schedule or candidate.schedule) != "accumulate":
            raise ValueError("accumulation is set, which needs schedule=accumulate")
        radio = candidate.radio.model_copy(update={"wire_share": wire_share or WIRE_SHARE_BY_BITS[wire_bits]})
        candidates.append(candidate.model_copy(update={"radio": radio, "schedule": schedule or candidate.schedule}))
    start_s = time.perf_counter()
    search = _CandidateSearch()
    best = search.find_best(candidates, planner or ExactPlanner(), apply_training_floor, requested_images)
    solve_time_s = time.perf_counter() - start_s - search.evaluation_time_s
    return PlanningResult(best.fleet.mission, best, solve_time_s, wire_bits)


def _load_candidate_missions(values: Mission | Mapping[str, Any]) -> Iterator[Mission]:
    """Return a validated mission for each division of the fields in `ground.file`, or the only one without a file."""
    if isinstance(values, Mapping) and has_site_file(values):
        from uav.coverage.mission_builder import generate_candidate_missions  # loads shapely and pyproj

        return generate_candidate_missions(values)
    if isinstance(values, Mapping) and not isinstance(values.get("uavs"), list):
        count_uavs(values)  # raises the error that a count of UAVs needs `ground.file`
    return iter([Mission.model_validate(values)])


class _CandidateSearch:
    """Finds the best plan over candidate missions, which differ in the division of the fields."""

    def __init__(self) -> None:
        self.evaluation_time_s = 0.0  # spent on evaluating plans, which is not the planner's time
        self._errors: list[InfeasibleError] = []

    def find_best(
        self,
        candidates: list[Mission],
        planner: Planner,
        apply_training_floor: bool,
        requested_images: list[list[int]] | None,
    ) -> Evaluation:
        schedule = candidates[0].schedule
        convergence = candidates[0].convergence
        overrides: dict[str, Any] = {"requested_images": requested_images}
        if convergence.target_map50 and not isinstance(planner, PrecomputedPlanner):
            return self._select_best(list(self._plan_candidates(candidates, TargetPlanner(planner), overrides)))
        if not apply_training_floor:
            convergence = convergence.model_copy(update={"measured": True})
            overrides["convergence"] = convergence
        is_exact = isinstance(planner, ExactPlanner)
        if len(candidates) == 1 or (is_exact and schedule == "sequential"):
            return self._select_best(list(self._plan_candidates(candidates, planner, overrides)))

        # The best candidate's sequential plan sets the training floor for all. A planner sees only one candidate.
        sequential = []
        includes_sequential = is_exact and schedule is None
        if includes_sequential or not convergence.measured:
            sequential = list(self._plan_candidates(candidates, ExactPlanner(), overrides | {"schedule": "sequential"}))
            self._errors.clear()
        if sequential and not convergence.measured:
            best_plan = self._select_best(sequential).plan
            overrides["training_floor"] = raise_training_floor(candidates[0], best_plan).training_floor
        if not is_exact or schedule == "accumulate":
            return self._select_best(list(self._plan_candidates(candidates, planner, overrides)))

        # The continuous search is slow, so it stops at the first candidate, by estimated time, with a feasible plan.
        ranked = sorted(
            candidates, key=lambda mission: estimate_continuous_time_s(mission.model_copy(update=overrides))
        )
        evaluations = []
        for evaluation in self._plan_candidates(ranked, planner, overrides):
            evaluations.append(evaluation)
            if not evaluation.broken:
                break
        if includes_sequential:
            evaluations += sequential
        return self._select_best(evaluations)

    def _plan_candidates(
        self, candidates: list[Mission], planner: Planner, overrides: dict[str, Any]
    ) -> Iterator[Evaluation]:
        """Yield the evaluation of each candidate that has a plan. The field `overrides` apply during planning only."""
        for mission in candidates:
            try:
                plan = _run_planner(mission.model_copy(update=overrides), planner)
                start_s = time.perf_counter()
                evaluation = evaluate_with_transits(mission, plan)
            except InfeasibleError as error:
                self._errors.append(error)
            else:
                self.evaluation_time_s += time.perf_counter() - start_s
                yield evaluation

    def _select_best(self, evaluations: list[Evaluation]) -> Evaluation:
        """Return the fastest evaluation, preferring feasible ones. Without any, raise the first recorded error."""
        if not evaluations:
            raise self._errors[0]
        return min(evaluations, key=lambda evaluation: (bool(evaluation.broken), evaluation.worst_time_s))


def _run_planner(mission: Mission, planner: Planner) -> Plan:
    """Return the plan of `planner`, after checking the radio range of `mission` and the schedule of the plan."""
    range_violation = describe_range_violation(mission)
    if range_violation and not is_range_limit_waived(mission):
        raise InfeasibleError(range_violation)
    try:
        plan = planner.plan(_lower_ceiling_for_cliffs(mission))
    except ShortfallError as error:
        if range_violation:
            raise InfeasibleError(f"{range_violation}. With transfers that slow, {error}") from error
        raise
    if mission.schedule not in (None, plan.schedule):
        raise ValueError(f"the schedule is {mission.schedule}, but the planner made a {plan.schedule} plan")
    return plan


def _lower_ceiling_for_cliffs(mission: Mission) -> Mission:
    """Return `mission` with a ceiling under which a scan that rises beside a cliff keeps `flight.max_altitude_m`."""
    offset_m = Areas.from_mission(mission).max_surface_offset_m
    if not offset_m:
        return mission
    min_altitude_m = max(mission.compute_altitude_range_m(uav.camera)[0] for uav in mission.uavs)
    max_reduction_m = (mission.max_planned_altitude_m - min_altitude_m) * (1 - 1e-9)
    ceiling_m = mission.flight.max_altitude_m - min(offset_m, max_reduction_m)
    return mission.model_copy(update={"flight": mission.flight.model_copy(update={"max_altitude_m": ceiling_m})})
