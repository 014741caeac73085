"""Evaluation of any plan: its times, its energy and the slack of each constraint of (P1)."""

from uav.flying.transit import assign_transit_parameters
from uav.mission import Mission, Schedule
from uav.physics.parameters import UavParameters
from uav.plan import Plan
from uav.schedules.accumulate.evaluation import AccumulateEvaluation
from uav.schedules.base import Evaluation
from uav.schedules.continuous.evaluation import ContinuousEvaluation
from uav.schedules.sequential import SequentialEvaluation

_EVALUATION_TYPES: dict[Schedule, type[Evaluation]] = {
    "sequential": SequentialEvaluation,
    "continuous": ContinuousEvaluation,
    "accumulate": AccumulateEvaluation,
}


def evaluate(mission: Mission, plan: Plan) -> Evaluation:
    """Evaluate `plan` under its own schedule, with whole tracks.

    Violated constraints are listed in the result's `broken`, and raise no error.

    Raises:
        InfeasibleError: A battery is too small for the plan's flights.
    """
    if len(plan.uavs) != len(mission.uavs):
        raise ValueError(f"the plan has {len(plan.uavs)} UAVs and the mission {len(mission.uavs)}")
    return _EVALUATION_TYPES[plan.schedule](UavParameters.from_mission(mission), plan)


def evaluate_with_transits(mission: Mission, plan: Plan) -> Evaluation:
    """Assign the transit altitudes that a mission on real ground needs to `plan`, and evaluate it."""
    return evaluate(mission, assign_transit_parameters(UavParameters.from_mission(mission), plan))
