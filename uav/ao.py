"""Algorithm 1 of the paper: a search over the number of rounds, with alternating optimisation (AO) for each."""

import math
from dataclasses import replace

import numpy as np
from pydantic import Field

from uav.evaluation import evaluate
from uav.exact import ensure_image_total, ensure_training_floor, plan_sequential
from uav.geometry.paths import Array
from uav.mission import FrozenModel, Mission
from uav.physics.parameters import UavParameters
from uav.plan import Candidate, InfeasibleError, Plan
from uav.problem.convergence import ConvergenceBound
from uav.problem.infeasibility import find_common_probability_range
from uav.problem.training_floor import add_images
from uav.schedules.accumulate.planner import plan_for_flights
from uav.solver.ao_blocks import Iterate
from uav.solver.ao_sensing import SensingProblem
from uav.solver.flight_envelope import (
    LIMIT_FACTOR,
    compute_max_scan_speed_mps,
    solve_confidence_on_line,
    solve_scan_speed_mps,
)

_PROBABILITY_COUNT = 9
_ALTITUDE_COUNT = 200
_MAX_ITERATIONS = 50
_MAX_BACKTRACKING_STEPS = 6
_UNLIMITED_CAPACITY_WH = 1e12  # unlike None, it keeps take-offs and the autopilot's limits in the model


class AoPlanner(FrozenModel):
    """The paper's algorithm, followed by a step that rounds its plan to whole tracks.

    Under the accumulate schedule it gives only the altitudes and the scan speeds.

    Attributes:
        tolerance: δ, the relative decrease of T_max below which the iteration stops.
        repair_altitude: Whether that step also lowers each UAV to the lowest altitude with the same track count.
        stop_early: Whether to skip the numbers of rounds that a bound rules out. The paper tries every number that
            the energy budget allows.
    """

    tolerance: float = Field(default=1e-4, gt=0, lt=1)
    repair_altitude: bool = False
    stop_early: bool = True

    def plan(self, mission: Mission) -> Plan:
        if mission.schedule == "continuous":
            raise ValueError("Algorithm 1 plans only the sequential schedule; planner=exact plans the continuous one")
        if mission.schedule == "accumulate":
            return self._plan_accumulate(ensure_image_total(mission))
        fleet = UavParameters.from_mission(ensure_training_floor(mission))
        probabilities = np.linspace(*find_common_probability_range(fleet), _PROBABILITY_COUNT)
        contours = (_ProbabilityContour(fleet, float(probability)) for probability in probabilities)
        feasible_contours = [contour for contour in contours if contour.round_range]
        plan = self._search_rounds(fleet, feasible_contours) if feasible_contours else None
        if plan is None:
            plan_sequential(mission)  # raises an error that names the constraint, if the mission has no plan at all
            raise InfeasibleError(
                "Algorithm 1 finds no plan that meets the energy budget (11) and convergence (17) as flown. "
                "The mission has one, which planner=exact finds"
            )
        return plan

    def _plan_accumulate(self, mission: Mission) -> Plan:
        """Return the accumulate plan with the scans of the sequential plan.

        That plan is not flown, so neither the energy budgets nor the battery capacities limit it.
        """
        uavs = []
        for uav in mission.uavs:
            airframe = uav.airframe.model_copy(update={"energy_budget_j": None})
            capacity_wh = _UNLIMITED_CAPACITY_WH if uav.battery.capacity_wh else None
            battery = uav.battery.model_copy(update={"capacity_wh": capacity_wh})
            uavs.append(uav.model_copy(update={"airframe": airframe, "battery": battery}))
        planner = self.model_copy(update={"stop_early": True})  # without a budget, nothing else ends the search
        plan = planner.plan(mission.model_copy(update={"schedule": "sequential", "uavs": uavs}))
        altitude_m = plan.get_column("altitude_m")
        return plan_for_flights(mission, altitude_m, plan.get_column("scan_speed_mps"), enforce_budgets=True)

    def _search_rounds(self, fleet: UavParameters, contours: list["_ProbabilityContour"]) -> Plan | None:
        """Run the outer layer, until bounds show that more rounds are slower or exceed the energy budget.

        Args:
            fleet: The UAVs' constants.
            contours: The sources of initial iterates, by ascending probability.
        """
        problem = SensingProblem(fleet)
        min_probability = contours[0].probability
        min_round_s, min_round_j = contours[0].compute_round_lower_bounds()
        ranked = sorted(contours, key=lambda contour: contour.estimate_total_time_s())
        best_plan = None
        best_time_s = math.inf
        trace: list[Candidate] = []
        for rounds in range(ranked[0].round_range[0], max(contour.round_range.stop for contour in contours)):
            # Iterates that gave no feasible plan also end the search, once it is far past their time.
            min_traced_s = min((candidate.total_time_s for candidate in trace), default=math.inf)
            if self.stop_early and rounds * min_round_s >= min(best_time_s, 1.5 * min_traced_s):
                break
            if (rounds * min_round_j > fleet.energy_budget_j).any():
                break
            initial_contour = next((contour for contour in ranked if rounds in contour.round_range), ranked[0])
            initial_iterate = initial_contour.create_iterate(rounds)
            iterate, iterations_s = self._alternate_blocks(initial_iterate, problem, min_probability)
            total_time_s = rounds * iterate.round_s
            trace.append(Candidate(rounds=rounds, total_time_s=total_time_s, iterations_s=iterations_s))
            if total_time_s < best_time_s:
                plan = self._build_feasible_plan(iterate)
                if plan is not None:
                    best_plan = plan
                    best_time_s = total_time_s
        return None if best_plan is None else best_plan.model_copy(update={"trace": trace})

    def _alternate_blocks(
        self, iterate: Iterate, problem: SensingProblem, min_probability: float
    ) -> tuple[Iterate, list[float]]:
        """Run the inner layer. Returns the last iterate, and T_max at the start and after each iteration."""
        iterate = iterate.solve_workloads() or iterate
        iterations_s = [iterate.round_s]
        for _ in range(_MAX_ITERATIONS):
            proposal = problem.optimise_flight(iterate, min_probability, self.tolerance)
            next_iterate = _backtrack_to_feasible(iterate, proposal)
            if next_iterate is None or next_iterate.round_s >= iterate.round_s:
                break
            iterate = next_iterate
            iterations_s.append(iterate.round_s)
            if iterations_s[-1] > iterations_s[-2] * (1 - self.tolerance):
                break
        return iterate, iterations_s

    def _build_feasible_plan(self, iterate: Iterate) -> Plan | None:
        """Return `iterate` with whole tracks and new links and workloads, or None if that violates a constraint."""
        variants = [replace(iterate, has_integer_tracks=True)]
        if self.repair_altitude:
            variants += _lower_altitudes(variants[0])
        solved = filter(None, (variant.solve_links().solve_workloads() for variant in variants))
        for variant in sorted(solved, key=lambda variant: variant.round_s):
            plan = add_images(iterate.fleet, variant.to_plan())
            if not evaluate(iterate.fleet.mission, plan).broken:
                return plan
        return None


class _ProbabilityContour:
    """The flights that meet (15) at one probability, as [UAV, altitude]. It gives initial iterates and bounds."""

    def __init__(self, fleet: UavParameters, probability: float) -> None:
        uavs = fleet[:, None]
        self.probability = probability
        self._fleet = fleet
        self._bound = ConvergenceBound(fleet, probability)

        # At a speed limit only one altitude may have this probability, and a grid would miss it.
        speed_limits_mps = np.array(fleet.mission.scan_speed_range_mps)
        at_speed_limits_m = solve_confidence_on_line(uavs, probability, (speed_limits_mps, 0.0), (0, 1))
        grid_m = np.geomspace(fleet.min_altitude_m, fleet.max_altitude_m, _ALTITUDE_COUNT, axis=1)
        altitude_m = np.nan_to_num(np.hstack([grid_m, *at_speed_limits_m]))
        self._altitude_m = np.sort(np.clip(altitude_m, uavs.min_altitude_m, uavs.max_altitude_m))
        self._speed_mps = solve_scan_speed_mps(uavs, probability, self._altitude_m)

        track_count = uavs.count_tracks(self._altitude_m)
        valid_images = uavs.count_valid_images(track_count, self._speed_mps, probability * LIMIT_FACTOR)
        self._valid_images: Array = np.where(valid_images >= uavs.min_samples, valid_images, 0)
        max_samples = self._valid_images.max(1)
        self.round_range = range(0)  # the numbers of rounds for which some flight meets (6) and (17)
        if max_samples.all():
            self.round_range = self._bound.compute_round_range(self._bound.compute_variance(max_samples) / LIMIT_FACTOR)

    def create_iterate(self, rounds: int) -> Iterate:
        """Return an iterate with each UAV at the median of the altitudes that give enough images to meet (17)."""
        max_samples = self._valid_images.max(1)
        workloads = np.unique(self._valid_images[self._valid_images > 0])
        variances = (self._fleet.gradient_variance / np.minimum(workloads[:, None], max_samples)).sum(1)
        max_variance = max(self._bound.compute_max_variance(rounds) * LIMIT_FACTOR, variances[-1])
        required_samples = np.minimum(workloads[np.argmax(variances <= max_variance)], max_samples)
        is_suitable = self._valid_images >= required_samples[:, None]
        median_column = (2 * is_suitable.cumsum(1) >= is_suitable.sum(1)[:, None]).argmax(1)
        median = self._fleet.uav_index, median_column
        return Iterate.from_flight(
            self._fleet, rounds, self.probability, self._altitude_m[median], self._speed_mps[median]
        )

    def estimate_total_time_s(self) -> float:
        """Return the minimum rounds × the time of the fastest scans, by which contours are ranked."""
        scan_s = self._compute_scan_s(np.where(self._valid_images > 0, self._speed_mps, np.nan))
        return self.round_range[0] * float(np.nanmin(scan_s, 1).max())

    def compute_round_lower_bounds(self) -> tuple[float, Array]:
        """Return lower bounds on T_max and on each UAV's energy in a round, at this probability or any higher one."""
        fleet = self._fleet
        uavs = fleet[:, None]
        max_speed_mps = compute_max_scan_speed_mps(uavs, self._altitude_m)
        is_max_speed_feasible = uavs.compute_probability(max_speed_mps, self._altitude_m) >= self.probability
        speed_mps = np.where(is_max_speed_feasible, max_speed_mps, self._speed_mps)
        scan_s = 0.99 * np.nanmin(self._compute_scan_s(speed_mps), 1)  # the factor allows for the grid's spacing

        # An even track count gives the shorter return path.
        download_s = fleet.compute_download_s(fleet.min_altitude_m, 2)
        upload_s = fleet.compute_upload_hz_s(fleet.min_altitude_m, 2).sum() / fleet.mission.radio.bandwidth_hz
        round_s = scan_s + download_s + self.probability * upload_s
        min_power_w = uavs.compute_propulsion_w(np.linspace(0, fleet.mission.flight.max_speed_mps, 100)).min(1)
        return float(round_s.max()), round_s * min_power_w

    def _compute_scan_s(self, speed_mps: Array) -> Array:
        uavs = self._fleet[:, None]
        return np.asarray(uavs.compute_rectangle_scan_m(uavs.compute_fractional_tracks(self._altitude_m)) / speed_mps)


def _backtrack_to_feasible(current: Iterate, proposal: Iterate) -> Iterate | None:
    """Solve SP-1, SP-4 and SP-3 at the flight of `proposal`, or on the line from there to that of `current`.

    SP-2 ignores (6), so the step is halved until there are enough valid images. Returns None if there never are.
    """
    for fraction in 0.5 ** np.arange(_MAX_BACKTRACKING_STEPS):
        probability = float(current.probability + fraction * (proposal.probability - current.probability))
        speed_mps = current.speed_mps + fraction * (proposal.speed_mps - current.speed_mps)
        altitude_m = current.altitude_m + fraction * (proposal.altitude_m - current.altitude_m)
        projected = current.project_flight(probability, speed_mps, altitude_m)
        if projected is None:
            continue
        solved = projected.solve_links().solve_workloads()
        if solved is not None:
            return solved
    return None


def _lower_altitudes(iterate: Iterate) -> list[Iterate]:
    """Return two copies of `iterate` in which UAVs fly at the lowest altitude that has their track count.

    A lower scan is faster and captures fewer images. The first copy lowers only the UAVs that still have enough
    images for their workload, and the second lowers every UAV that can meet (15) there.
    """
    fleet = iterate.fleet
    track_count = fleet.count_tracks(iterate.altitude_m)
    altitude_m = fleet.compute_min_altitude_m(track_count)
    speed_mps = solve_scan_speed_mps(fleet, iterate.probability, altitude_m)
    has_enough_images = fleet.count_valid_images(track_count, speed_mps, iterate.probability) >= iterate.samples
    return [
        replace(
            iterate,
            altitude_m=np.where(is_lowered, altitude_m, iterate.altitude_m),
            speed_mps=np.where(is_lowered, speed_mps, iterate.speed_mps),
        )
        for is_lowered in (has_enough_images, speed_mps > 0)
    ]
