"""The search for the track direction and track count that minimise a UAV's flight time over its area."""

from dataclasses import dataclass

import numpy as np
import shapely
from shapely import MultiPolygon, Polygon

from uav.airspace.routing import Router
from uav.coverage.route_planner import CoveragePlanner
from uav.coverage.speed_profile import SpeedProfile, compute_track_count
from uav.coverage.time_estimator import TimeEstimator
from uav.geometry.paths import Array

_SIDE_COUNT = 12
_COARSE_SIDE_COUNT = 4
_COARSE_STEP_DEG = 30
_MAX_SPACING_TIME_RATIO = 1.06  # to the best estimate in the same direction, for a spacing to be a candidate

# A large area gets fewer routes, since the effects of single rows and holes average out.
_MIN_ROUTE_COUNT = 4
_MAX_ROUTE_COUNT = 10
_ROW_BUDGET = 8000  # for all routes together
_ROWS_PER_RING = 8  # the cost of a boundary or hole, in rows

_CORRELATION_RANGE_DEG = 10  # beyond this distance, the errors of two estimates count as independent
_TRACK_COUNT_DISTANCE_DEG = 6  # added to the distance between candidates whose track counts differ
_MAX_UNCERTAINTY = 0.15  # relative to an estimate
_MIN_RELATIVE_GAIN = 0.005


@dataclass(frozen=True)
class CoverageSolution:
    planner: CoveragePlanner
    track_count: int
    time_s: float  # from `SpeedProfile.compute_flight_time_s`


def estimate_best_time_s(area: Polygon | MultiPolygon, profile: SpeedProfile) -> float:
    """Estimate the shortest flight time from a few directions, without building a route."""
    return float(_estimate_coarse_times_s(TimeEstimator(area, profile)).min())


def find_best_coverage(area: Polygon | MultiPolygon, profile: SpeedProfile, router: Router) -> CoverageSolution:
    """Estimate the time for every integer direction and the longest sides, and build the routes of the best ones.

    Candidates with similar directions and track counts have similar estimation errors, so each route that is built
    corrects the estimates of the candidates nearest to it.
    """
    base_planner = CoveragePlanner(area, 0.0, router, profile.min_overshoot_m)
    directions_deg, track_counts, estimates_s = _list_candidates(TimeEstimator(area, profile))
    ring_count = len(shapely.get_rings(shapely.get_parts(area)))
    rows_per_route = track_counts[estimates_s.argmin()] + _ROWS_PER_RING * ring_count
    max_route_count = np.clip(_ROW_BUDGET // rows_per_route, _MIN_ROUTE_COUNT, _MAX_ROUTE_COUNT)

    solutions: list[CoverageSolution] = []
    corrections = np.ones(len(estimates_s))  # actual time over estimated time, of the nearest route
    nearest_route_deg = np.full(len(estimates_s), np.inf)
    optimistic_times_s = estimates_s
    for _ in range(max_route_count):
        index = int(np.argmin(optimistic_times_s))
        planner = base_planner.replace_direction(float(directions_deg[index]))
        track_count = int(track_counts[index])
        time_s = profile.compute_flight_time_s(planner, track_count)
        solutions.append(CoverageSolution(planner, track_count, time_s))

        distances_deg = np.abs((directions_deg - directions_deg[index] + 90) % 180 - 90)
        distances_deg[track_counts != track_count] += _TRACK_COUNT_DISTANCE_DEG
        corrections[distances_deg < nearest_route_deg] = time_s / estimates_s[index]
        nearest_route_deg = np.minimum(nearest_route_deg, distances_deg)
        optimistic_times_s = _compute_optimistic_times_s(estimates_s, corrections, nearest_route_deg)

        best_time_s = min(solution.time_s for solution in solutions)
        if len(solutions) >= _MIN_ROUTE_COUNT and optimistic_times_s.min() > (1 - _MIN_RELATIVE_GAIN) * best_time_s:
            break
    return _refine_track_count(min(solutions, key=lambda solution: solution.time_s), profile)


def _compute_optimistic_times_s(estimates_s: Array, corrections: Array, nearest_route_deg: Array) -> Array:
    """Return the corrected estimates less their uncertainty, or infinity for candidates whose routes are built.

    The uncertainty grows with the largest correction, and with a candidate's distance from the nearest route.
    """
    max_uncertainty = min(_MAX_UNCERTAINTY, 3 * np.abs(np.log(corrections)).max())
    uncertainties = max_uncertainty * np.minimum(nearest_route_deg / _CORRELATION_RANGE_DEG, 1) ** 0.5
    times_s: Array = np.where(nearest_route_deg > 1e-6, estimates_s * corrections * (1 - uncertainties), np.inf)
    return times_s


def _list_candidates(estimator: TimeEstimator) -> tuple[Array, Array, Array]:
    """Return each candidate's direction in degrees, track count and estimated time in seconds.

    Only spacings that are nearly optimal in one of the coarse directions are included.
    """
    coarse_times_s = _estimate_coarse_times_s(estimator)
    is_near_optimal = coarse_times_s <= _MAX_SPACING_TIME_RATIO * coarse_times_s.min(1, keepdims=True)
    spacings_m = estimator.spacings_m[is_near_optimal.any(axis=0)]
    directions_deg = np.append(estimator.find_side_directions_deg(_SIDE_COUNT), np.arange(180))
    track_counts, estimates_s = estimator.estimate_times(directions_deg, spacings_m)
    is_distinct = np.diff(track_counts, prepend=0) != 0
    direction_indices, _ = is_distinct.nonzero()
    return directions_deg[direction_indices], track_counts[is_distinct], estimates_s[is_distinct]


def _estimate_coarse_times_s(estimator: TimeEstimator) -> Array:
    """Return [direction, spacing] for a few directions and all of `estimator.spacings_m`."""
    side_directions_deg = estimator.find_side_directions_deg(_COARSE_SIDE_COUNT)
    directions_deg = np.append(side_directions_deg, np.arange(0, 180, _COARSE_STEP_DEG))
    _, times_s = estimator.estimate_times(directions_deg, estimator.spacings_m)
    return times_s


def _refine_track_count(solution: CoverageSolution, profile: SpeedProfile) -> CoverageSolution:
    """Search the track counts between the estimator's spacings, with a step that halves in each iteration."""
    planner = solution.planner
    min_track_count = compute_track_count(planner.width_m, profile.swaths_m[-1])
    step = solution.track_count // 16
    while step:
        for track_count in (solution.track_count - step, solution.track_count + step):
            if track_count < min_track_count:
                continue
            time_s = profile.compute_flight_time_s(planner, track_count)
            if time_s < solution.time_s:
                solution = CoverageSolution(planner, track_count, time_s)
        step //= 2
    return solution
