"""The constraints of (P1) that the schedules share, and a plan's slack in each."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from uav.geometry.paths import Array, ArrayOrFloat
from uav.mission import Convergence
from uav.physics.parameters import NO_BUDGET_J, UavParameters
from uav.plan import Plan
from uav.problem.convergence import ConvergenceBound
from uav.problem.learning_curve import TrainingAmounts, compute_max_trained_images, predict_map50

_VIOLATION_TOLERANCE = 1e-7
_MAX_BINDING_SLACK = 1e-3

# One constraint for every UAV: (equation, name, values by UAV, relation, limit or limits by UAV).
ConstraintRow = tuple[int, str, Array, str, ArrayOrFloat]


@dataclass(frozen=True)
class Constraint:
    """One constraint at a plan: `value relation limit`. The field names are keys in plan.json."""

    equation: int
    name: str
    uav: int | None  # None for a constraint on the whole fleet
    value: float
    relation: str  # ≤, ≥ or =
    limit: float

    @property
    def slack(self) -> float:
        """The distance from the limit, as a fraction of the limit. It is negative for a violation."""
        excess = (self.value - self.limit) / (self.limit or 1)
        return {"≤": -excess, "≥": excess, "=": -abs(excess)}[self.relation]

    @property
    def is_violated(self) -> bool:
        return not self.slack >= -_VIOLATION_TOLERANCE  # NaN counts as a violation

    @property
    def is_binding(self) -> bool:
        """Whether this is an inequality that is met with almost no slack."""
        return self.relation != "=" and not self.is_violated and self.slack < _MAX_BINDING_SLACK

    def __str__(self) -> str:
        owner = "" if self.uav is None else f" of UAV {self.uav}"
        return (
            f"({self.equation}) {self.name}{owner} is {self.value:,.7g} and must be {self.relation} {self.limit:,.7g}"
        )


def evaluate_constraints(
    fleet: UavParameters, plan: Plan, energy_j: Array, schedule_rows: Iterable[ConstraintRow] = ()
) -> list[Constraint]:
    """Return the constraints on the whole fleet, and then those on each UAV in the order of their equations.

    Args:
        fleet: The UAVs' constants.
        plan: The plan to check.
        energy_j: Each UAV's energy over the whole mission.
        schedule_rows: The additional constraints of the plan's schedule.
    """
    rows = [*_build_uav_rows(fleet, plan, energy_j), *schedule_rows, *_build_fitted_range_rows(fleet, plan)]
    constraints = _evaluate_fleet_constraints(fleet, plan)
    for equation, name, values, relation, limits in sorted(rows, key=lambda row: row[0]):
        for uav_index, (value, limit) in enumerate(np.broadcast(values, limits)):
            if limit != NO_BUDGET_J:
                constraints.append(Constraint(equation, name, uav_index, float(value), relation, float(limit)))
    return constraints


def _evaluate_fleet_constraints(fleet: UavParameters, plan: Plan) -> list[Constraint]:
    mission = fleet.mission
    bandwidth_hz = float(plan.get_column("bandwidth_hz").sum())
    constraints = [
        Constraint(7, "total bandwidth (Hz)", None, bandwidth_hz, "≤", mission.radio.bandwidth_hz),
        Constraint(15, "sensing probability", None, plan.sensing_probability, "≥", mission.detection.min_probability),
    ]
    if mission.convergence.target_map50:
        constraints += evaluate_target_constraints(mission.convergence, plan)
    elif plan.schedule != "accumulate":  # the bound assumes new images in every round
        bound = ConvergenceBound(fleet, plan.sensing_probability)
        gap = bound.compute_gap(bound.compute_variance(plan.get_column("samples")), plan.rounds)
        constraints.append(Constraint(17, "optimality gap", None, gap, "≤", mission.convergence.target_gap))
    return constraints


def evaluate_target_constraints(convergence: Convergence, plan: Plan) -> list[Constraint]:
    """Return the constraints that replace (17): the predicted score, and the ranges in which its curve was fitted."""
    curve = convergence.learning_curve
    assert curve is not None
    assert convergence.target_map50 is not None
    amounts = TrainingAmounts.from_plan(plan)
    rows = [
        ("predicted mAP50", float(predict_map50(curve, amounts)), "≥", convergence.target_map50),
        ("images trained on within the fitted range", amounts.trained_images, "≥", curve.trained_images_range[0]),
        ("images trained on within the fitted range", amounts.trained_images, "≤", compute_max_trained_images(curve)),
        ("distinct images within the fitted range", amounts.distinct_images, "≥", curve.distinct_images_range[0]),
        ("rounds within the fitted range", amounts.rounds, "≥", curve.rounds_range[0]),
        ("rounds within the fitted range", amounts.rounds, "≤", curve.rounds_range[1]),
    ]
    return [Constraint(17, name, None, float(value), relation, limit) for name, value, relation, limit in rows]


def _build_uav_rows(fleet: UavParameters, plan: Plan, energy_j: Array) -> list[ConstraintRow]:
    flight = fleet.mission.flight
    altitude_m = plan.get_column("altitude_m")
    speed_mps = plan.get_column("scan_speed_mps")
    samples = plan.get_column("samples")
    probability = fleet.compute_probability(speed_mps, altitude_m)
    rows: list[ConstraintRow] = [
        (3, "altitude (m)", np.minimum(altitude_m, plan.transit_altitudes_m), "≥", flight.min_altitude_m),
        (3, "altitude (m)", np.maximum(altitude_m, plan.transit_altitudes_m), "≤", flight.max_altitude_m),
        (3, "scan speed (m/s)", speed_mps, "≥", flight.min_speed_mps),
        (3, "scan speed (m/s)", speed_mps, "≤", flight.max_speed_mps),
        (4, "scan speed for gapless images (m/s)", speed_mps, "≤", fleet.compute_gapless_speed_mps(altitude_m)),
        (6, "samples", samples, "≥", fleet.min_samples),
        (11, "energy (J)", energy_j, "≤", fleet.energy_budget_j),
    ]
    if plan.schedule == "accumulate":  # a round may repeat images, and no UAV drops out
        return [*rows, (15, "fraction of valid images", probability, "≥", plan.sensing_probability)]
    valid_images = fleet.count_valid_images(fleet.count_tracks(altitude_m), speed_mps, probability)
    return [
        *rows,
        (6, "samples, of the valid images", samples, "≤", valid_images),
        (15, "sensing probability", probability, "=", plan.sensing_probability),
    ]


def _build_fitted_range_rows(fleet: UavParameters, plan: Plan) -> list[ConstraintRow]:
    """Return the constraints that keep scans within the ranges in which the polynomial of (5) was fitted."""
    detection = fleet.mission.detection
    speed_mps = plan.get_column("scan_speed_mps")
    gsd_cm = fleet.gsd_per_m * plan.get_column("altitude_m")
    rows: list[ConstraintRow] = []
    for name, values, limits in (
        ("scan speed within the fitted range (m/s)", speed_mps, detection.speed_range_mps),
        ("GSD within the fitted range (cm/px)", gsd_cm, detection.gsd_range_cm),
    ):
        if limits:
            rows.append((5, name, values, "≥", limits[0]))
            rows.append((5, name, values, "≤", limits[1]))
    return rows
