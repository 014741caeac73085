"""The paper's baseline planners. Each fixes some variables and may violate constraints, which `evaluate` then lists.

They use the sequential schedule unless the mission names another. Unless the convergence constants are
measured, their free variables are increased until they train on as many images as the exact sequential plan.
"""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeInt

from uav.exact import ExactPlanner, ensure_image_total, ensure_training_floor
from uav.geometry.paths import Array
from uav.mission import FrozenModel, Length, Mission, Positive
from uav.physics.parameters import UavParameters
from uav.plan import InfeasibleError, Plan, Planner
from uav.problem.training_floor import add_images, add_rounds, lacks_training_floor, raise_training_floor
from uav.schedules.accumulate.planner import plan_for_flights
from uav.schedules.continuous.estimates import ContinuousEstimator, compute_sweep_timing
from uav.schedules.continuous.planner import optimise_for_fixed_flights
from uav.solver.flight_envelope import LIMIT_FACTOR
from uav.solver.flight_options import FlightOptions
from uav.solver.lookup_tables import LookupTables
from uav.solver.round_search import RoundSearch, Solution
from uav.solver.scan_candidates import MIN_WORKLOAD_STEP, build_workload_grid

# Table II: speed (m/s) and altitude (m).
FLIGHT_SETTINGS = {
    "fast_high": (9, 90),
    "fast_low": (9, 30),
    "medium": (5.5, 55),
    "slow_high": (1, 90),
    "slow_low": (1, 25),
}


class FixedFlightPlanner(FrozenModel):
    """Baseline 1: every UAV scans at one speed and altitude. Workloads, bandwidth and rounds are optimised."""

    setting: Literal["fast_high", "fast_low", "medium", "slow_high", "slow_low"] = "medium"
    speed_mps: Positive | None = None  # overrides that of `setting`
    altitude_m: Length | None = None  # overrides that of `setting`

    def plan(self, mission: Mission) -> Plan:
        mission = _raise_floor_to_sequential_plan(self, ensure_training_floor(mission))
        fleet = UavParameters.from_mission(mission)
        default_speed_mps, default_altitude_m = FLIGHT_SETTINGS[self.setting]
        speed_mps = self.speed_mps or default_speed_mps
        altitude_m = self.altitude_m or default_altitude_m
        probability = float(fleet.compute_probability(speed_mps, altitude_m).min())  # it differs between cameras
        if probability == 0:
            raise ValueError(f"at {speed_mps:g} m/s and {altitude_m:g} m the sensing probability (5) is 0")
        altitudes_m = np.full(len(fleet), float(altitude_m))
        speeds_mps = np.full(len(fleet), float(speed_mps))
        if mission.schedule == "accumulate":
            return plan_for_flights(ensure_image_total(mission), altitudes_m, speeds_mps)

        max_samples = np.maximum(fleet.count_valid_images(fleet.count_tracks(altitude_m), speed_mps, probability), 1)
        min_samples = np.minimum(fleet.min_samples, max_samples)
        grid = build_workload_grid(min_samples.min(), max_samples.max(), MIN_WORKLOAD_STEP)
        samples = np.clip(grid, min_samples[:, None], max_samples[:, None])
        return add_images(fleet, _plan_fixed_flights(fleet, probability, altitudes_m, speeds_mps, samples))


class FixedWorkloadPlanner(FrozenModel):
    """Baseline 2: the exact plan's flights, with one workload for every UAV. Bandwidth and rounds are optimised."""

    samples: int = Field(default=150, gt=0, le=10**9)

    def plan(self, mission: Mission) -> Plan:
        mission, exact_plan = _plan_exact_with_floor(mission)
        mission = _raise_floor_to_sequential_plan(self, mission)
        fleet = UavParameters.from_mission(mission)
        altitude_m = exact_plan.get_column("altitude_m")
        speed_mps = exact_plan.get_column("scan_speed_mps")
        if mission.schedule == "accumulate":
            return plan_for_flights(mission, altitude_m, speed_mps, self.samples)
        samples = np.full((len(fleet), 1), self.samples)
        plan = _plan_fixed_flights(fleet, exact_plan.sensing_probability, altitude_m, speed_mps, samples, exact_plan)
        return add_rounds(mission, plan)


class RandomBandwidthPlanner(FrozenModel):
    """Baseline 3: the exact plan with a uniformly random split of bandwidth, and uploads as fast as that allows."""

    seed: NonNegativeInt = 0

    def plan(self, mission: Mission) -> Plan:
        fleet = UavParameters.from_mission(mission)
        exact_plan = _plan_exact(mission)
        if exact_plan.schedule != "accumulate":
            exact_plan = add_images(fleet, exact_plan)  # the floor may come from another division of the fields
        fractions = np.random.default_rng(self.seed).dirichlet(np.ones(len(fleet)))
        bandwidth_hz = fractions * mission.radio.bandwidth_hz * LIMIT_FACTOR
        if exact_plan.schedule != "sequential":
            return exact_plan.replace_columns(bandwidth_hz=bandwidth_hz)
        track_count = fleet.count_tracks(exact_plan.get_column("altitude_m"))
        upload_hz_s = fleet.compute_upload_hz_s(exact_plan.transit_altitudes_m, track_count)
        speed_mps = fleet.compute_return_m(track_count) * bandwidth_hz / upload_hz_s
        speed_mps = np.minimum(speed_mps, mission.flight.max_speed_mps) * LIMIT_FACTOR
        return exact_plan.replace_columns(bandwidth_hz=bandwidth_hz, upload_speed_mps=speed_mps)


def _plan_exact(mission: Mission) -> Plan:
    """Return the exact plan for the mission's schedule, which is sequential by default."""
    return ExactPlanner().plan(mission.model_copy(update={"schedule": mission.schedule or "sequential"}))


def _plan_exact_with_floor(mission: Mission) -> tuple[Mission, Plan]:
    """Return `mission` with its `training_floor` and the exact plan, without planning either schedule twice."""
    if mission.schedule == "continuous":
        mission = ensure_training_floor(mission)
    if mission.schedule == "accumulate":
        mission = ensure_image_total(mission)
    exact_plan = _plan_exact(mission)
    if lacks_training_floor(mission):
        mission = raise_training_floor(mission, exact_plan)
    return mission, exact_plan


def _raise_floor_to_sequential_plan(planner: Planner, mission: Mission) -> Mission:
    """Raise the floor of a continuous `mission` to the training in the sequential plan of the same `planner`."""
    if mission.schedule == "continuous" and not mission.convergence.measured:
        with suppress(InfeasibleError):
            return raise_training_floor(mission, planner.plan(mission.model_copy(update={"schedule": "sequential"})))
    return mission


def _plan_fixed_flights(
    fleet: UavParameters,
    probability: float,
    altitude_m: Array,
    speed_mps: Array,
    samples: Array,
    exact_plan: Plan | None = None,
) -> Plan:
    """Return the fastest plan with the given flights that meets (17), ignoring the energy budgets.

    If none meets (17), the plan has the largest workloads and the exact plan's rounds.

    Args:
        fleet: The UAVs' constants.
        probability: The sensing probability.
        altitude_m: The scan altitudes, by UAV.
        speed_mps: The scan speeds, by UAV.
        samples: The workloads to choose from, as [UAV, option].
        exact_plan: The exact plan, if it is already known.
    """
    if fleet.mission.schedule == "continuous":
        return _plan_fixed_continuous_flights(fleet, probability, altitude_m, speed_mps, samples, exact_plan)
    flight = fleet.count_tracks(altitude_m)[:, None], altitude_m[:, None], speed_mps[:, None]
    max_speed_mps = fleet.mission.flight.max_speed_mps
    options = FlightOptions.from_flights(fleet[:, None], probability, flight, samples, max_speed_mps)
    search = RoundSearch(fleet, LookupTables(fleet))
    search.search_options(options, probability)
    if search.best is None:
        exact_plan = exact_plan or _plan_exact(fleet.mission)
        search.best = Solution(math.inf, probability, exact_plan.rounds, options[fleet.uav_index, samples.argmax(1)])
    return search.build_plan()


def _plan_fixed_continuous_flights(
    fleet: UavParameters,
    probability: float,
    altitude_m: Array,
    speed_mps: Array,
    samples: Array,
    exact_plan: Plan | None,
) -> Plan:
    """Implement `_plan_fixed_flights` for the continuous schedule."""
    min_samples = samples.min(1)
    max_samples = samples.max(1)
    sweep_timing = compute_sweep_timing(fleet, fleet.count_tracks(altitude_m), speed_mps)
    estimator = ContinuousEstimator(fleet)
    estimate = estimator.estimate_workloads(probability, altitude_m, *sweep_timing, min_samples, max_samples)
    if estimate is None:
        exact_plan = exact_plan or _plan_exact(fleet.mission)
        plan = exact_plan.replace_columns(
            samples=max_samples.astype(int), altitude_m=altitude_m, scan_speed_mps=speed_mps
        )
        return plan.model_copy(update={"sensing_probability": probability})

    plan = Plan.from_columns(
        estimate.rounds,
        probability,
        "continuous",
        samples=estimate.samples,
        bandwidth_hz=estimate.bandwidth_hz,
        altitude_m=altitude_m,
        scan_speed_mps=speed_mps,
    )
    unlimited_fleet = replace(fleet, energy_budget_j=np.full(len(fleet), np.inf))
    result = optimise_for_fixed_flights(unlimited_fleet, plan, fixed_samples=bool((min_samples == max_samples).all()))
    return result.plan if result else plan
