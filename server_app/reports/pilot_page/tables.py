"""The rows of the pilot's tables: positions, sorties and settings."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from server_app.reports.pilot_page.site import SiteGeometry
from uav.export.mission_files import format_sortie_name
from uav.export.result import describe_min_altitude
from uav.flying.replay import SortieLog
from uav.geometry.paths import Array, Sortie
from uav.mission import Battery, Mission, SourceSettings


class Position(NamedTuple):
    latitude_deg: float
    longitude_deg: float
    elevation_m: float | None
    distance_m: float  # from the server
    bearing_deg: int  # from the server, clockwise from true north


class SortieRow(NamedTuple):
    name: str
    launch_s: float
    duration_s: float
    energy_wh: float
    remaining_fraction: float  # of the battery, at landing
    max_altitude_m: float  # above the pad
    item_count: int  # with the home position


def compute_position(site: SiteGeometry, point_m: Array) -> Position:
    """Return the position of (x, y, height above the ground at the server), or of (x, y) without an elevation."""
    ((longitude_deg, latitude_deg),) = site.projection.to_degrees([point_m[:2]])
    elevation_m = None
    if site.server_elevation_m is not None and len(point_m) == 3:
        elevation_m = site.server_elevation_m + point_m[2]
    bearing_deg = round(math.degrees(math.atan2(point_m[0], point_m[1]))) % 360
    return Position(latitude_deg, longitude_deg, elevation_m, math.hypot(*point_m[:2]), bearing_deg)


def build_sortie_row(sortie: Sortie, log: SortieLog, battery: Battery, files: Mapping[str, bytes]) -> SortieRow:
    """Return the times and energy of the replay's `log`, and the item count of the exported file."""
    name = format_sortie_name(sortie)
    energy_wh = log.energy_j / 3600
    _header, *items = files[f"{name}.waypoints"].splitlines()
    return SortieRow(
        name=name,
        launch_s=log.start_s,
        duration_s=log.duration_s,
        energy_wh=energy_wh,
        remaining_fraction=1 - energy_wh / (battery.capacity_wh or math.inf),
        max_altitude_m=np.max(sortie.points_m[:, 2]) - sortie.points_m[0, 2],
        item_count=len(items),
    )


def describe_settings(mission: Mission) -> dict[str, str]:
    """Return the limits that bind the flights, by label."""
    ground = mission.ground
    assert ground
    flight = mission.flight
    source = ground.source_settings or SourceSettings()
    batteries = [uav.battery for uav in mission.uavs]
    return {
        "Floor": describe_min_altitude(mission),
        "Ceiling": f"{flight.max_altitude_m:g} m above the terrain",
        "Terrain": ground.elevation_file.name if ground.elevation_file else "assumed flat: there is no elevation file",
        "Side overlap": _describe_overlap(flight.side_overlap, source.side_overlap),
        "Front overlap": _describe_overlap(flight.front_overlap, source.front_overlap),
        "Separation": f"{flight.separation_m:g} m between any two UAVs' paths, and from holes, structures and fences",
        "Battery reserve": _format_range(100 * battery.reserve_share for battery in batteries) + "%",
        "Battery swap": _format_range(battery.swap_s for battery in batteries) + " s",
        "Items in a file": f"at most {ground.max_mission_items}",
    }


def list_autopilot_limits(mission: Mission) -> list[tuple[str, str, str, str]]:
    """Return each limit that the times assume: its label, its value, and its parameter in PX4 and ArduCopter 4.7."""
    autopilot = mission.autopilot
    limits_by_uav = [mission.get_autopilot(uav) or autopilot for uav in mission.uavs]
    climb_mps = _format_range(limits.climb_mps for limits in limits_by_uav)
    descent_mps = _format_range(limits.descent_mps for limits in limits_by_uav)
    return [
        ("Speed", f"up to {mission.flight.max_speed_mps:g} m/s", "MPC_XY_VEL_MAX", "set by the file"),
        ("Climb", f"{climb_mps} m/s", "MPC_Z_V_AUTO_UP", "WP_SPD_UP"),
        ("Descent", f"{descent_mps} m/s", "MPC_Z_V_AUTO_DN", "WP_SPD_DN"),
        ("Acceleration", f"{autopilot.acceleration_mps2:g} m/s²", "MPC_ACC_HOR", "WP_ACC"),
        ("Jerk", f"{autopilot.jerk_mps3:g} m/s³", "MPC_JERK_AUTO", "WP_JERK"),
    ]


def format_duration(duration_s: float) -> str:
    """Return hours, minutes and seconds, as in 1:02:03."""
    minutes, seconds = divmod(round(duration_s), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}"


def _describe_overlap(overlap: float, source_overlap: float) -> str:
    if not overlap:
        return "no minimum"
    if overlap == source_overlap:
        return f"at least {overlap:.0%}, from the survey in mission.ground.file"
    return f"at least {overlap:.0%}"


def _format_range(values: Iterable[float]) -> str:
    ordered = sorted(values)
    if ordered[0] == ordered[-1]:
        return f"{ordered[0]:g}"
    return f"{ordered[0]:g} to {ordered[-1]:g}"
