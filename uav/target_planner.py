"""Plans for `convergence.target_map50`: a heuristic search along the learning curve, around any other planner."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from uav.baselines import FixedWorkloadPlanner
from uav.evaluation import evaluate_with_transits
from uav.exact import ExactPlanner
from uav.mission import Accumulation, Convergence, LearningCurve, LocalData, Mission, Schedule
from uav.physics.parameters import UavParameters
from uav.plan import InfeasibleError, Plan, Planner, ShortfallError
from uav.problem.constraints import evaluate_target_constraints
from uav.problem.infeasibility import BudgetError, find_common_probability_range, round_to_three_digits
from uav.problem.learning_curve import (
    TrainingAmounts,
    compute_max_trained_images,
    compute_required_images,
    predict_map50,
)
from uav.schedules.base import Evaluation

_ROUND_GRID_SIZE = 8
_FIXED_WORKLOAD_ROUND_GRID_SIZE = 200  # there, the rounds alone set the images trained on
_DISTINCT_GRID_SIZE = 5
_PROBABILITY_GRID_SIZE = 4
# A search along one variable ends after this many consecutive values without a better plan.
_MAX_UNIMPROVED_COUNT: dict[Schedule, int] = {"sequential": 2, "continuous": 1, "accumulate": 3}


class _GridPoint(NamedTuple):
    """The variables of the search. The images trained on follow from them and the target."""

    rounds: int
    distinct_images: int  # that the fleet can draw on
    participation: float  # the minimum probability that a UAV trains in a round


@dataclass(frozen=True)
class TargetPlanner:
    """Calls `planner` for points of the learning curve that reach the target, and returns the fastest plan.

    The plan is within the curve's ranges and reaches the target, even if `planner` violates other constraints.
    """

    planner: Planner

    def plan(self, mission: Mission) -> Plan:
        schedules: list[Schedule] = [mission.schedule or "sequential"]
        if mission.schedule is None and isinstance(self.planner, ExactPlanner):
            schedules.append("continuous")
        errors: list[InfeasibleError] = []
        evaluations = []
        for schedule in schedules:
            evaluation = _Search(mission, self.planner, schedule, errors).find_best()
            if evaluation:
                evaluations.append(evaluation)
        if not evaluations:
            raise _select_error(errors)
        return min(evaluations, key=_get_rank).plan


@dataclass(frozen=True)
class _Search:
    """The search under one schedule. It appends the reason for each failure to `errors`."""

    mission: Mission
    planner: Planner
    schedule: Schedule
    errors: list[InfeasibleError]

    def find_best(self) -> Evaluation | None:
        """Return the best evaluation, or None if no point that reaches the target has a plan.

        Raises:
            InfeasibleError: No point within the curve's ranges reaches the target.
        """
        self._validate_mission()
        grid = self._build_grid()
        self._validate_target([point for row in grid for point in row])
        return self._select_best(self._select_best(map(self._evaluate_point, row)) for row in grid)

    @property
    def _curve(self) -> LearningCurve:
        assert self.mission.convergence.learning_curve is not None
        return self.mission.convergence.learning_curve

    @property
    def _target_map50(self) -> float:
        assert self.mission.convergence.target_map50 is not None
        return self.mission.convergence.target_map50

    @property
    def _fixed_samples(self) -> int | None:
        return self.planner.samples if isinstance(self.planner, FixedWorkloadPlanner) else None

    def _validate_mission(self) -> None:
        """Raise InfeasibleError if the fleet's size or a value of `accumulation` is outside the curve's ranges."""
        curve = self._curve
        uav_count = len(self.mission.uavs)
        if uav_count != curve.uav_count:
            raise InfeasibleError(
                f"convergence.learning_curve was fitted for {curve.uav_count} UAVs, but the mission has {uav_count}"
            )
        limits_by_key = {
            "rounds": curve.rounds_range,
            "trained_images": curve.trained_images_range,
            "stored_images": (math.ceil(curve.distinct_images_range[0] / uav_count), math.inf),
        }
        for key, (minimum, maximum) in limits_by_key.items():
            value = getattr(self.mission.accumulation, key)
            if value and not minimum <= value <= maximum:
                requirement = f"at least {minimum:,.0f}" if value < minimum else f"at most {maximum:,.0f}"
                raise InfeasibleError(
                    f"accumulation.{key} is {value:,}, but must be null or {requirement}, "
                    "to be in the range in which convergence.learning_curve was fitted"
                )

    def _build_grid(self) -> list[list[_GridPoint]]:
        """Return rows of ascending rounds. The rows differ in the stored images, or else in the sensing probability."""
        curve = self._curve
        accumulation = self.mission.accumulation
        grid_size = _FIXED_WORKLOAD_ROUND_GRID_SIZE if self._fixed_samples else _ROUND_GRID_SIZE
        round_counts = _build_integer_grid(curve.rounds_range, grid_size)
        if accumulation.rounds:
            round_counts = [accumulation.rounds]
        if self.schedule != "accumulate":
            min_probability, max_probability = find_common_probability_range(UavParameters.from_mission(self.mission))
            probabilities = np.linspace(min_probability, max_probability, _PROBABILITY_GRID_SIZE, endpoint=False)
            distinct_images = math.ceil(curve.distinct_images_range[1])
            return [
                [_GridPoint(rounds, distinct_images, probability) for rounds in round_counts]
                for probability in np.unique(probabilities).tolist()
            ]
        distinct_counts = _build_integer_grid(curve.distinct_images_range, _DISTINCT_GRID_SIZE)
        if accumulation.stored_images:
            distinct_counts = [accumulation.stored_images * len(self.mission.uavs)]
        return [[_GridPoint(rounds, count, 1) for rounds in round_counts] for count in distinct_counts]

    def _compute_image_limits(self, point: _GridPoint) -> tuple[float, float] | None:
        """Return the fewest and the most images to train on at `point`, or None if no count is in the curve's range."""
        curve = self._curve
        uavs = self.mission.uavs
        expected_rounds = point.participation * point.rounds  # in which each UAV trains
        min_images = max(curve.trained_images_range[0], curve.distinct_images_range[0])
        max_images = compute_max_trained_images(curve)
        fixed_images: float | None = self.mission.accumulation.trained_images
        if self._fixed_samples:
            fixed_images = expected_rounds * len(uavs) * self._fixed_samples
        elif expected_rounds * sum(uav.compute.min_samples for uav in uavs) > max_images:
            return None
        if fixed_images:
            return (fixed_images, fixed_images) if min_images <= fixed_images <= max_images else None
        return min_images, max(min_images, math.floor(max_images - expected_rounds * len(uavs)))  # workloads round up

    def _compute_trained_images(self, point: _GridPoint) -> float | None:
        """Return the fewest images within the curve's range that reach the target at `point`, or None if none do."""
        limits = self._compute_image_limits(point)
        if limits is None:
            return None
        min_images, max_images = limits
        required_images = compute_required_images(self._curve, self._target_map50, point.distinct_images, point.rounds)
        trained_images = max(min_images, required_images)
        return trained_images if trained_images <= max_images else None

    def _validate_target(self, points: list[_GridPoint]) -> None:
        """Raise InfeasibleError unless one of `points` reaches the target within the curve's ranges."""
        if any(map(self._compute_trained_images, points)):
            return
        scores = []
        for point in points:
            limits = self._compute_image_limits(point)
            if limits:
                amounts = TrainingAmounts(limits[1], point.distinct_images, point.rounds)
                scores.append(float(predict_map50(self._curve, amounts)))
        if not scores:
            workload_key = "planner.samples" if self._fixed_samples else "compute.min_samples"
            min_images, max_images = self._curve.trained_images_range
            raise InfeasibleError(
                f"convergence.learning_curve was fitted for {min_images:,.0f} to {max_images:,.0f} images trained on, "
                f"which no number of rounds in its range gives with this {workload_key}"
            )
        raise InfeasibleError(
            "the target cannot be met within the ranges in which convergence.learning_curve was fitted. "
            f"convergence.target_map50 must be at most {round_to_three_digits(max(scores), math.floor)}, "
            f"but is {self._target_map50:g}; or add longer runs to the fit"
        )

    def _select_best(self, evaluations: Iterable[Evaluation | None]) -> Evaluation | None:
        """Return the best of `evaluations`, and stop consuming them once a feasible one is no longer beaten."""
        best = None
        unimproved_count = 0
        for evaluation in filter(None, evaluations):
            unimproved_count += 1
            if best is None or _get_rank(evaluation) < _get_rank(best):
                best = evaluation
                unimproved_count = 0
            if unimproved_count >= _MAX_UNIMPROVED_COUNT[self.schedule] and not best.broken:
                break
        return best

    def _evaluate_point(self, point: _GridPoint) -> Evaluation | None:
        """Return the evaluated plan with the fewest images that reach the target at `point`, if there is one."""
        trained_images = self._compute_trained_images(point)
        if trained_images is None:
            return None
        try:
            evaluation = evaluate_with_transits(self.mission, self._plan_point(point, trained_images))
            self._validate_evaluation(evaluation)
        except ShortfallError as error:
            self.errors.append(error)
        except InfeasibleError as error:
            message = (
                f"no plan was found for convergence.target_map50={self._target_map50:g}. "
                f"With {point.rounds} rounds and {trained_images:,.0f} images trained on: {error}"
            )
            self.errors.append(InfeasibleError(message))
        else:
            return evaluation
        return None

    def _validate_evaluation(self, evaluation: Evaluation) -> None:
        """Raise InfeasibleError if the plan misses the target or its ranges, or an exact plan violates a constraint."""
        constraints = evaluate_target_constraints(self.mission.convergence, evaluation.plan)
        if isinstance(self.planner, ExactPlanner):
            constraints = evaluation.constraints
        for constraint in constraints:
            if constraint.is_violated:
                raise InfeasibleError(str(constraint))

    def _plan_point(self, point: _GridPoint, trained_images: float) -> Plan:
        """Return the planner's plan for a mission whose other constraints require the amounts of `point`."""
        mission = self.mission.model_copy(update={"schedule": self.schedule})
        if self.schedule == "accumulate":
            accumulation = Accumulation(
                rounds=point.rounds,
                trained_images=math.ceil(trained_images),
                stored_images=math.ceil(point.distinct_images / len(mission.uavs)),
            )
            # The bound applies only to a planner that takes its flights from a sequential plan.
            return self.planner.plan(
                _replace_bound_by_rounds(mission, 1).model_copy(update={"accumulation": accumulation})
            )

        workloads = self._compute_workloads(trained_images, point.rounds, point.participation)
        uavs = [
            uav.model_copy(update={"compute": uav.compute.model_copy(update={"min_samples": workload})})
            for uav, workload in zip(mission.uavs, workloads, strict=True)
        ]
        detection = mission.detection.model_copy(update={"min_probability": point.participation})
        mission = mission.model_copy(update={"uavs": uavs, "detection": detection})
        plan = self.planner.plan(_replace_bound_by_rounds(mission, point.rounds))
        if not self._fixed_samples:  # the plan's sensing probability may differ from the minimum
            workloads = self._compute_workloads(trained_images, point.rounds, plan.sensing_probability)
            plan = plan.replace_columns(samples=np.array(workloads))
        return plan.model_copy(update={"rounds": point.rounds, "trace": []})

    def _compute_workloads(self, trained_images: float, rounds: int, probability: float) -> list[int]:
        """Return each UAV's images per round, such that the fleet expects to train on `trained_images`."""
        samples = math.ceil(trained_images / (rounds * len(self.mission.uavs) * probability) - 1e-9)
        return [max(samples, uav.compute.min_samples) for uav in self.mission.uavs]


def _replace_bound_by_rounds(mission: Mission, rounds: int) -> Mission:
    """Return `mission` without its target, and with a bound (17) that needs `rounds` rounds for any workload.

    Planners choose their rounds by that bound, so they then apply energy budgets and batteries to all the rounds.
    """
    local_data = LocalData(gradient_variance=1e-3 / rounds**2, heterogeneity=0)
    contraction = 1 - 0.06 / rounds  # A = 1 − μη·(1 − 4Lη), with the constants below
    convergence = Convergence(
        **local_data.model_dump(),
        smoothness=1,
        strong_convexity=1 / rounds,
        learning_rate=0.1,
        initial_gap=1,
        target_gap=contraction ** (rounds - 0.5),
        measured=True,  # so that no training floor applies
    )
    uavs = [uav.model_copy(update={"convergence": local_data}) for uav in mission.uavs]
    return mission.model_copy(update={"convergence": convergence, "uavs": uavs})


def _get_rank(evaluation: Evaluation) -> tuple[int, float]:
    return len(evaluation.broken), evaluation.worst_time_s


def _select_error(errors: list[InfeasibleError]) -> InfeasibleError:
    """Return the error that is nearest to a plan. Budgets are checked last, and more rounds need smaller workloads."""
    budget_errors: list[ShortfallError] = [error for error in errors if isinstance(error, BudgetError)]
    shortfall_errors = budget_errors or [error for error in errors if isinstance(error, ShortfallError)]
    if shortfall_errors:
        return min(shortfall_errors, key=attrgetter("required"))
    return errors[-1]


def _build_integer_grid(limits: tuple[float, float], max_size: int) -> list[int]:
    """Return geometrically spaced integers from the lower of `limits` to the upper."""
    minimum = max(math.ceil(limits[0]), 1)
    maximum = max(math.floor(limits[1]), minimum)
    return list(np.unique(np.geomspace(minimum, maximum, max_size).round().astype(int)).tolist())
