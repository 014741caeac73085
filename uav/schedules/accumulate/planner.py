"""The planner for the accumulate schedule: the flights, the stored images by round, the workloads and the bandwidth."""

import math

import numpy as np

from uav.flying.sorties import BatteryError
from uav.flying.transit import assign_transit_parameters
from uav.geometry.paths import Array
from uav.mission import MAX_ROUNDS, Mission
from uav.physics.parameters import UavParameters
from uav.physics.radio import MIN_PAD_DISTANCE_M, compute_efficiencies
from uav.plan import InfeasibleError, Plan, UavPlan
from uav.problem.infeasibility import build_budget_error
from uav.schedules.accumulate.evaluation import AccumulateEvaluation
from uav.schedules.accumulate.flight_search import ImageDemand, list_flights
from uav.schedules.accumulate.shortfalls import plan_with_verified_errors
from uav.solver.flight_envelope import LIMIT_FACTOR

ASSUMED_ROUNDS = 9  # the most with which the reference mission takes under ten minutes at 8 bits

_MAX_DEFAULT_EPOCHS = 40  # assumed; over the whole mission, so that a small area does not leave too few distinct images
_BISECTION_STEPS = 60


def find_fastest_accumulate_plan(mission: Mission) -> Plan:
    """Give each UAV its fastest flight, or a slower one with less energy if its budget requires that.

    The mission needs `accumulation.trained_images` or a `training_floor`.

    Raises:
        InfeasibleError: No plan that meets the constraints is found.
    """
    return plan_with_verified_errors(_search_flights, mission)


def plan_for_flights(
    mission: Mission, altitude_m: Array, speed_mps: Array, samples: int | None = None, *, enforce_budgets: bool = False
) -> Plan:
    """Return the accumulate plan with the given flights, by UAV. It may violate constraints.

    Args:
        samples: A fixed workload for every UAV, from which the number of rounds then follows.
        enforce_budgets: Whether to raise `BudgetError` if it violates (11).
    """

    def complete_plan(candidate: Mission) -> Plan:
        fleet = UavParameters.from_mission(candidate)
        evaluation = _evaluate_flights(fleet, altitude_m, speed_mps, samples)
        exceeds_budget = evaluation.energy_j > fleet.energy_budget_j
        if enforce_budgets and exceeds_budget.any():
            raise build_budget_error(fleet, float(evaluation.energy_j[exceeds_budget].max()))
        return evaluation.plan

    return plan_with_verified_errors(complete_plan, mission)


def _search_flights(mission: Mission) -> Plan:
    fleet = UavParameters.from_mission(mission)
    options_by_uav = [
        sorted(flights, key=lambda flight: flight.time_s) for flights in list_flights(fleet, _build_demand(fleet))
    ]
    while True:
        altitude_m = np.array([options[0].altitude_m for options in options_by_uav])
        speed_mps = np.array([options[0].speed_mps for options in options_by_uav])
        try:
            evaluation = _evaluate_flights(fleet, altitude_m, speed_mps)
        except BatteryError as error:  # the climb to a transit altitude was not part of the option
            options_by_uav[error.uav_index].pop(0)
            if not options_by_uav[error.uav_index]:
                raise
            continue
        exceeds_budget = evaluation.energy_j > fleet.energy_budget_j
        if not exceeds_budget.any():
            return evaluation.plan
        has_changed = False
        for uav_index in np.flatnonzero(exceeds_budget):
            current, *slower = options_by_uav[uav_index]
            cheaper = [flight for flight in slower if flight.energy_j < current.energy_j]
            if cheaper:
                options_by_uav[uav_index] = cheaper
                has_changed = True
        if not has_changed:
            raise build_budget_error(fleet, float(evaluation.energy_j[exceeds_budget].max()))


def _get_image_total(mission: Mission) -> int:
    """Return the images to train on, over all rounds and UAVs."""
    floor = mission.training_floor
    return mission.accumulation.trained_images or (floor.image_count if floor else 0)


def _build_demand(fleet: UavParameters) -> ImageDemand:
    mission = fleet.mission
    stored_images = mission.accumulation.stored_images
    default_images = max(1, math.ceil(_get_image_total(mission) / (_MAX_DEFAULT_EPOCHS * len(fleet))))
    min_images = np.full(len(fleet), stored_images or default_images)
    if mission.requested_images:
        min_images = np.maximum(min_images, mission.requested_images[-1])
    return ImageDemand(min_images, covers_area=stored_images is None or mission.ground is not None)


def _evaluate_flights(
    fleet: UavParameters, altitude_m: Array, speed_mps: Array, fixed_samples: int | None = None
) -> AccumulateEvaluation:
    """Complete a plan with the given flights, and evaluate it."""
    mission = fleet.mission
    final_images = _build_demand(fleet).count_images(fleet, altitude_m, speed_mps).astype(int)
    rounds, samples = _choose_workloads(fleet, final_images, fixed_samples)
    equal_bandwidth_hz = mission.radio.bandwidth_hz * LIMIT_FACTOR / len(fleet)
    uavs = [
        UavPlan(altitude_m=altitude, scan_speed_mps=speed, samples=count, bandwidth_hz=equal_bandwidth_hz)
        for altitude, speed, count in zip(altitude_m.tolist(), speed_mps.tolist(), samples.tolist(), strict=True)
    ]
    plan = Plan(
        schedule="accumulate",
        rounds=rounds,
        sensing_probability=float(fleet.compute_probability(speed_mps, altitude_m).min()),
        uavs=uavs,
        stored_images=_schedule_images(fleet, final_images, rounds),
    )
    plan = assign_transit_parameters(fleet, plan)
    balanced_plan = plan.replace_columns(bandwidth_hz=_balance_bandwidth_hz(fleet, samples))
    evaluations = [AccumulateEvaluation(fleet, candidate) for candidate in (plan, balanced_plan)]
    fastest = min(evaluations, key=lambda evaluation: evaluation.worst_time_s)
    if mission.requested_images:  # a policy's images belong to the round for which it chose their power
        return fastest
    return AccumulateEvaluation(fleet, _include_captured_images(fastest))


def _choose_workloads(fleet: UavParameters, final_images: Array, fixed_samples: int | None) -> tuple[int, Array]:
    """Return the number of rounds, and each UAV's images per round.

    Workloads are in proportion to the stored images, so that every UAV trains for the same number of epochs.
    """
    accumulation = fleet.mission.accumulation
    total_count = _get_image_total(fleet.mission)
    if fixed_samples:
        rounds = accumulation.rounds or max(1, math.ceil(total_count / (fixed_samples * len(fleet))))
        if rounds > MAX_ROUNDS:
            raise InfeasibleError(f"{total_count:,} images need {rounds:,} rounds; the limit is {MAX_ROUNDS:,}")
        return rounds, np.full(len(fleet), fixed_samples)
    rounds = accumulation.rounds or ASSUMED_ROUNDS
    epochs = total_count / rounds / final_images.sum()
    if accumulation.trained_images is None:
        epochs = max(epochs, 1)
    return rounds, np.maximum(np.ceil(epochs * final_images - 1e-9), fleet.min_samples).astype(int)


def _schedule_images(fleet: UavParameters, final_images: Array, rounds: int) -> list[list[int]]:
    """Return [round][UAV], the images that each round waits for.

    They rise evenly until the middle round, so that half of the training sees all the images. A policy's counts
    replace that, or are a minimum for a UAV to which the plan adds images.
    """
    round_indices = np.arange(rounds)
    fractions = np.minimum((round_indices + 1) / math.ceil(rounds / 2), 1)
    rows = np.ceil(fractions[:, None] * final_images - 1e-9)
    if fleet.mission.requested_images:
        requested = np.take(fleet.mission.requested_images, round_indices, axis=0, mode="clip")
        rows = np.where(requested[-1] < final_images, np.maximum(rows, requested), requested)
    return _trim_rows(np.maximum(rows, 1))


def _include_captured_images(evaluation: AccumulateEvaluation) -> Plan:
    """Return the plan in which each round has all the images that are captured when its training starts."""
    plan = evaluation.plan
    assert plan.stored_images is not None
    captured_images = evaluation.count_captured_images(evaluation.events.training_start_s[: len(plan.stored_images)])
    valid_images = np.floor(captured_images * evaluation.probability + 1e-10)
    rows = np.clip(valid_images, plan.stored_images, plan.get_stored_images(-1))
    return plan.model_copy(update={"stored_images": _trim_rows(rows)})


def _trim_rows(rows: Array) -> list[list[int]]:
    """Return `rows` as integers, up to the first one that equals the last."""
    row_count = int((rows == rows[-1]).all(1).argmax()) + 1
    return list(rows[:row_count].astype(int).tolist())


def _balance_bandwidth_hz(fleet: UavParameters, samples: Array) -> Array:
    """Return the split of the bandwidth with which all UAVs finish a round on their pads at the same time."""
    radio = fleet.mission.radio
    squared_distances_m2 = np.array([access.pad_m @ access.pad_m for access in fleet.areas.accesses])
    downlink, uplink = compute_efficiencies(radio, np.maximum(squared_distances_m2, MIN_PAD_DISTANCE_M**2))
    upload_start_s = radio.transfer_bits / (radio.bandwidth_hz * downlink) + samples * fleet.sample_time_s
    lead_s = upload_start_s.max() - upload_start_s
    upload_hz_s = radio.transfer_bits / uplink

    # The search is over the upload time of the UAV that starts its upload last.
    low_s = 0.0
    high_s = float(upload_hz_s.sum() / radio.bandwidth_hz)
    for _ in range(_BISECTION_STEPS):
        middle_s = (low_s + high_s) / 2
        if (upload_hz_s / (lead_s + middle_s)).sum() > radio.bandwidth_hz:
            low_s = middle_s
        else:
            high_s = middle_s
    return np.asarray(upload_hz_s / (lead_s + high_s) * LIMIT_FACTOR)
