"""Completes a planner's plan for real flight: transit altitudes that keep the UAVs apart, and transfer speeds."""

import math

import numpy as np

from uav.flying.legs import LegType
from uav.flying.sequential_round import build_broadcast_flight, build_upload_flight
from uav.flying.trajectory import TrajectoryBuilder, create_trajectory_builders
from uav.flying.transfers import compute_transferred_fraction
from uav.geometry.paths import Array
from uav.physics.parameters import UavParameters
from uav.plan import InfeasibleError, Plan

_ALTITUDE_ERROR_M = 1.0  # assumed: between two UAVs' barometers
_MIN_TRANSFERRED_FRACTION = 1.0005
_TARGET_TRANSFERRED_FRACTION = 1.002
_SPEED_SEARCH_STEPS = 12


def assign_transit_parameters(fleet: UavParameters, plan: Plan) -> Plan:
    """Return `plan` with transit altitudes on real ground, and with transfer speeds that fit the real flights."""
    if not fleet.mission.has_climbs or len(plan.uavs) != len(fleet):
        return plan
    completed = plan
    if fleet.mission.ground:
        transit_altitudes_m = _select_transit_altitudes_m(fleet, plan.get_column("altitude_m"))
        completed = plan.replace_columns(transit_altitude_m=transit_altitudes_m)
    if plan.schedule != "sequential":
        return completed

    track_count = fleet.count_tracks(plan.get_column("altitude_m"))
    download_s = fleet.compute_download_s(plan.transit_altitudes_m, track_count)
    upload_s = fleet.compute_upload_hz_s(plan.transit_altitudes_m, track_count) / plan.get_column("bandwidth_hz")
    builders = create_trajectory_builders(fleet, completed)
    broadcast_limits_mps = fleet.compute_approach_m(track_count) / download_s
    upload_limits_mps = fleet.compute_return_m(track_count) / upload_s
    return completed.replace_columns(
        broadcast_speed_mps=_fit_transfer_speeds_mps(builders, plan, LegType.BROADCAST, broadcast_limits_mps),
        upload_speed_mps=_fit_transfer_speeds_mps(builders, plan, LegType.UPLOAD, upload_limits_mps),
    )


def _fit_transfer_speeds_mps(
    builders: list[TrajectoryBuilder], plan: Plan, leg_type: LegType, limits_mps: Array
) -> Array:
    """Return each UAV's speed for the flight of `leg_type`, which is BROADCAST or UPLOAD.

    Args:
        limits_mps: The highest speeds that (2) or (9) allows in the planner's model. A planned speed above its limit
            is unchanged, so that the evaluation reports the violation.
    """
    column = "broadcast_speed_mps" if leg_type == LegType.BROADCAST else "upload_speed_mps"
    speeds_mps = plan.get_column(column).astype(float)
    for index in np.flatnonzero((speeds_mps > 0) & (speeds_mps <= limits_mps)):
        builder = builders[index]
        is_limited_by_transfer = math.isclose(speeds_mps[index], limits_mps[index], rel_tol=1e-6)
        max_speed_mps = builder.uav.mission.flight.max_speed_mps if is_limited_by_transfer else speeds_mps[index]
        speeds_mps[index] = _find_transfer_speed_mps(builder, leg_type, plan.uavs[index].bandwidth_hz, max_speed_mps)
    return speeds_mps


def _find_transfer_speed_mps(
    builder: TrajectoryBuilder, leg_type: LegType, upload_bandwidth_hz: float, max_speed_mps: float
) -> float:
    """Return about the highest speed up to `max_speed_mps` at which the flight carries the whole transfer."""
    build_flight = build_broadcast_flight if leg_type == LegType.BROADCAST else build_upload_flight
    radio = builder.uav.mission.radio

    def compute_fraction(speed_mps: float) -> float:
        return compute_transferred_fraction(build_flight(builder, speed_mps), radio, leg_type, upload_bandwidth_hz)

    # The fraction is nearly linear in 1 / speed. Scaling by it never overshoots, since the ramps add a constant.
    speed_mps = max_speed_mps
    fraction = compute_fraction(speed_mps)
    slope = fraction * speed_mps
    for _ in range(_SPEED_SEARCH_STEPS):
        if fraction >= _MIN_TRANSFERRED_FRACTION:
            break
        step_s_per_m = min((_TARGET_TRANSFERRED_FRACTION - fraction) / slope, 1000 / speed_mps)
        speed_mps = 1 / (1 / speed_mps + step_s_per_m)
        previous_fraction = fraction
        fraction = compute_fraction(speed_mps)
        slope = max((fraction - previous_fraction) / step_s_per_m, slope / 3)
    return float(speed_mps)


def _select_transit_altitudes_m(fleet: UavParameters, scan_altitudes_m: Array) -> Array:
    """Return for each corridor the nearest altitude at or above its UAV's scan, or else below it, that is free.

    An altitude is free if it clears every sector and every other corridor that the corridor comes near.
    """
    import shapely  # imported lazily, since only missions on real ground need it

    mission = fleet.mission
    sectors = [access.router.airspace for access in fleet.areas.accesses if access.router]
    gap_m = fleet.areas.sectors.free_space.path_gap_m * (1 - 1e-6)
    min_altitude_m = mission.flight.min_altitude_m
    terrain = fleet.areas.terrain
    corridors = np.full(len(fleet), None)
    altitudes_m = scan_altitudes_m.astype(float)
    for uav_index in scan_altitudes_m.argsort(kind="stable"):
        corridor_m = fleet.areas.accesses[uav_index].corridor_m
        if len(corridor_m) == 1:
            continue
        corridor = shapely.LineString(corridor_m)
        crosses_sector = shapely.dwithin(corridor, sectors, gap_m) & (fleet.uav_index != uav_index)
        crosses_corridor = shapely.dwithin(corridor, corridors, gap_m)
        occupied_m = np.append(scan_altitudes_m[crosses_sector], altitudes_m[crosses_corridor])
        # Two surfaces that are parallel to a slope are closer than their vertical distance.
        slope = terrain.get_max_slope(corridor.buffer(gap_m)) if terrain else 0
        step_m = mission.flight.separation_m * math.hypot(1, slope) + 2 * mission.terrain_tolerance_m
        step_m += _ALTITUDE_ERROR_M

        surface_offset_m = terrain.get_max_surface_offset_m(corridor) if terrain else 0
        max_altitude_m = mission.max_planned_altitude_m - surface_offset_m

        scan_m = scan_altitudes_m[uav_index]
        candidates_m = np.concatenate([[scan_m], occupied_m + step_m, occupied_m - step_m])
        is_free = (np.abs(candidates_m[:, None] - occupied_m) > step_m * (1 - 1e-9)).all(1)
        is_free[1:] &= (candidates_m[1:] >= min_altitude_m) & (candidates_m[1:] <= max_altitude_m)
        if not is_free.any():
            raise InfeasibleError(
                f"there is no room for the transit altitudes of {len(fleet)} UAVs, {step_m:.1f} m apart between "
                f"{min_altitude_m:g} and {mission.flight.max_altitude_m:g} m. Use fewer UAVs, or raise "
                "flight.max_altitude_m"
            )
        free_m = candidates_m[is_free]
        altitudes_m[uav_index] = free_m[np.lexsort((np.abs(free_m - scan_m), free_m < scan_m))[0]]
        corridors[uav_index] = corridor
    return altitudes_m
