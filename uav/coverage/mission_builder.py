"""Builds missions from a site file: the server's position, and an area and a track direction for each UAV."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import shapely
from shapely import MultiPolygon, Polygon

from uav.airspace.free_space import FreeSpace, buffer_with_corners
from uav.airspace.routing import Router
from uav.airspace.sectors import build_connected_sectors, compute_visible_ground
from uav.coverage.direction_search import CoverageSolution, find_best_coverage
from uav.coverage.field_assignment import assign_fields, balance_on_routes
from uav.coverage.route_planner import CoveragePlanner
from uav.coverage.speed_profile import SpeedProfile
from uav.flying.dynamics import PATH_ERROR_M
from uav.flying.trajectory import compute_max_range_speed_mps
from uav.geometry.paths import Surface
from uav.geospatial.polygons import extract_polygons
from uav.geospatial.site_loading import SelectedFields, load_fields
from uav.mission import Ground, Mission, validate_uav_count_on_ground
from uav.mission_config import count_uavs
from uav.physics.parameters import UavParameters
from uav.physics.radio import describe_range_excess
from uav.plan import InfeasibleError
from uav.problem.infeasibility import find_common_probability_range
from uav.solver.flight_envelope import compute_max_scan_speed_mps, solve_scan_speed_mps

_RECTANGLE_KEYS = ("x_m", "y_m", "length_m", "width_m")
_PLACEHOLDER_AREA = dict.fromkeys(_RECTANGLE_KEYS, 1) | {"outline": {"wkt": "", "direction_deg": 0}}
_ALTITUDE_COUNT = 48
_WORKLOAD_MARGIN = 3  # times `compute.min_samples`: a plan usually needs more images, and a speed above the lowest
_MAX_IGNORED_FRACTION = 1e-3  # of a field


def generate_candidate_missions(values: Mapping[str, Any]) -> Iterator[Mission]:
    """Yield the mission with the shortest flights and, if a field is split, a second one with radial strips.

    With radial strips, no UAV has only the far end of a field. A candidate that is infeasible is skipped, and
    InfeasibleError is raised if all are.

    Args:
        values: The mission's unvalidated settings, with `ground.file`. `uavs` is a list, a count or None.
    """
    uavs_setting = values.get("uavs")
    uav_entries = uavs_setting if isinstance(uavs_setting, list) and uavs_setting else [{}]
    if all(isinstance(entry, dict) and entry.get("outline") for entry in uav_entries):
        yield Mission.model_validate(values)
        return

    # The assignment of fields needs the UAVs' speeds, so the other settings are first validated with placeholder areas.
    placeholders = [_PLACEHOLDER_AREA] * len(uav_entries)
    template = _build_mission(values, uav_entries, placeholders, values["ground"])
    assert template.ground
    fields = load_fields(template.ground)
    _validate_radio_range(template, fields)
    copy_count = _count_entry_copies(values, len(fields.outlines))
    validate_uav_count_on_ground(len(uav_entries) * copy_count)
    # `fields.ground` adds the file's altitude and overlaps.
    template = _build_mission(values, uav_entries, placeholders, fields.ground)

    free_space = FreeSpace.from_ground(fields.ground, fields.outlines, template.flight.separation_m)
    outlines = _clip_to_reachable_ground(fields, free_space)
    surface = Surface(free_space.terrain, template.terrain_tolerance_m)
    profiles = _build_speed_profiles(UavParameters.from_mission(template), surface) * copy_count
    fixed_pads_m = [uav.pad_m for uav in template.uavs] * copy_count

    def solve_areas(areas: list[Polygon | MultiPolygon]) -> list[CoverageSolution]:
        sectors = build_connected_sectors(free_space, areas, fixed_pads_m)
        return [
            find_best_coverage(area, profile, Router(sector))
            for area, profile, sector in zip(sectors.areas, profiles, sectors.polygons, strict=True)
        ]

    fields_are_split = len(profiles) > len(outlines)
    strip_options = [False, True] if fields_are_split else [False]
    errors = []
    for use_radial_strips in strip_options:
        try:
            groups = assign_fields(outlines, profiles, use_radial_strips=use_radial_strips)
            solutions = balance_on_routes(groups, solve_areas)
        except InfeasibleError as error:
            errors.append(error)
        else:
            area_settings = [_build_area_settings(solution.planner) for solution in solutions]
            yield _build_mission(values, uav_entries * copy_count, area_settings, fields.ground)
    if len(errors) == len(strip_options):
        raise errors[0]


def _build_mission(
    values: Mapping[str, Any], uav_entries: list[Any], area_settings: list[dict[str, Any]], ground: Ground
) -> Mission:
    """Validate `values` with `ground`, and with each UAV's entry extended by the settings of its area."""
    uavs = []
    for entry, settings in zip(uav_entries, area_settings, strict=True):
        if not entry:
            uavs.append(settings)
        elif isinstance(entry, dict):
            uavs.append(entry | settings)
        else:
            uavs.append(entry)  # validation reports its type
    return Mission.model_validate({**values, "uavs": uavs, "ground": ground})


def _count_entry_copies(values: Mapping[str, Any], field_count: int) -> int:
    """Return the number of UAVs for each entry: 1 if `uavs` lists them, else its count, or `field_count` if unset."""
    uavs_setting = values.get("uavs")
    if uavs_setting is None:
        return field_count
    if isinstance(uavs_setting, list) and uavs_setting:
        return 1
    return count_uavs(values)


def _validate_radio_range(mission: Mission, fields: SelectedFields) -> None:
    for name, outline in zip(fields.names, fields.outlines, strict=True):
        max_distance_m = np.hypot(*shapely.get_coordinates(outline).T).max()
        error_message = describe_range_excess(mission.radio, max_distance_m)
        if error_message:
            raise InfeasibleError(f"field {name} {error_message}")


def _clip_to_reachable_ground(fields: SelectedFields, free_space: FreeSpace) -> list[Polygon | MultiPolygon]:
    """Return the fields without the ground that obstacles cut off from the server, and log its area."""
    visible_ground = compute_visible_ground(free_space.region, free_space)
    visible_ground -= buffer_with_corners(free_space.isolated_region, PATH_ERROR_M)
    outlines = []
    for name, outline in zip(fields.names, fields.outlines, strict=True):
        max_ignored_m2 = _MAX_IGNORED_FRACTION * outline.area
        if free_space.terrain and (outline - free_space.terrain.coverage).area > max_ignored_m2:
            raise ValueError(
                f"ground.elevation_file has no heights for part of field {name}; it must cover the field with a margin "
                "of one pixel. Fill any nodata cells, for example with gdal_fillnodata"
            )
        if not outline.intersects(free_space.region):
            raise InfeasibleError(
                f"no path from the server to field {name} keeps {free_space.clearance_m:g} m (flight.separation_m "
                "and the autopilot's path error) from every hole, structure and fence"
            )
        reachable = extract_polygons(outline & visible_ground)
        lost_m2 = outline.area - reachable.area
        if lost_m2 > max_ignored_m2:
            logging.getLogger(__name__).warning(
                "field %s: %s m² cannot be reached clear of the holes, structures and fences, and are not scanned",
                name,
                f"{lost_m2:,.0f}",
            )
        outlines.append(reachable if lost_m2 > max_ignored_m2 else outline)
    return outlines


def _build_area_settings(planner: CoveragePlanner) -> dict[str, Any]:
    """Return a UAV's `outline`, and a rectangle with the same area, width and nearest point to the server."""
    x_m, y_m = shapely.shortest_line(planner.area, shapely.Point(0, 0)).coords[0]
    return {
        "x_m": x_m,
        "y_m": y_m,
        "length_m": planner.area.area / planner.width_m,
        "width_m": planner.width_m,
        "outline": {"wkt": shapely.to_wkt(planner.area, rounding_precision=-1), "direction_deg": planner.direction_deg},
    }


def _build_speed_profiles(fleet: UavParameters, surface: Surface) -> list[SpeedProfile]:
    """Return each UAV's highest scan speeds that reach the lowest sensing probability common to all UAVs."""
    min_probability = find_common_probability_range(fleet)[0]
    min_speed_mps = fleet.mission.scan_speed_range_mps[0]
    fleet_column = fleet[:, None]  # broadcasts against [uav, altitude]
    altitudes_m = np.geomspace(fleet.min_altitude_m, fleet.max_altitude_m, _ALTITUDE_COUNT, axis=1)
    max_speeds_mps = compute_max_scan_speed_mps(fleet_column, altitudes_m)
    is_reliable = fleet_column.compute_probability(max_speeds_mps, altitudes_m) >= min_probability
    speeds_mps = np.where(
        is_reliable & (max_speeds_mps >= min_speed_mps),
        max_speeds_mps,
        solve_scan_speed_mps(fleet_column, min_probability, altitudes_m),
    )
    # If a UAV's only feasible altitude lies between the grid points, any speed divides the ground evenly.
    speeds_mps[np.isnan(speeds_mps).all(1), 0] = min_speed_mps
    swaths_m = fleet_column.swath_per_m * altitudes_m
    transit_speeds_mps = compute_max_range_speed_mps(fleet)
    image_counts = _WORKLOAD_MARGIN * fleet.min_samples / min_probability
    min_track_lengths_m = image_counts * fleet.interval_s * min_speed_mps
    profiles = []
    for index, uav in enumerate(fleet.mission.uavs):
        autopilot = fleet.mission.get_autopilot(uav)
        assert autopilot
        is_feasible = speeds_mps[index] > 0
        profile = SpeedProfile(
            swaths_m=swaths_m[index, is_feasible],
            speeds_mps=speeds_mps[index, is_feasible],
            transit_speed_mps=transit_speeds_mps[index],
            autopilot=autopilot,
            surface=surface,
            min_overshoot_m=fleet.mission.compute_min_overshoot_m(uav.camera),
            min_track_length_m=min_track_lengths_m[index],
        )
        profiles.append(profile)
    return profiles
