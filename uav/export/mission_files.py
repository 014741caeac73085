"""The content of the mission files: QGroundControl plans, `QGC WPL 110` tables for ArduPilot, and the overview."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from shapely import MultiPolygon, Polygon

from uav.export.mission_items import (
    DECIMALS_DEG,
    Command,
    Frame,
    MissionItem,
    build_fence_items,
    build_mission_items,
    build_rally_items,
)
from uav.export.overview import build_overview
from uav.geometry.paths import Sortie
from uav.geospatial.projection import Projection
from uav.geospatial.readers.features import prefix_errors
from uav.mission import Fence, Ground, SourceSettings

_PX4 = 12  # in MAV_AUTOPILOT
_QUADROTOR = 2  # in MAV_TYPE
_AUTO_CONTINUE = 1
_RELATIVE_ALTITUDE_MODE = 1  # QGroundControl's value for heights above home


def build_mission_files(
    sorties: Sequence[Sortie],
    areas: Sequence[Polygon | MultiPolygon],
    ground: Ground,
    projection: Projection,
    server_elevation_m: float,
) -> dict[str, bytes]:
    """Return the content of each file by its name. Raise ValueError if an autopilot could not store one.

    Every `.plan` repeats the source file's fences and rally points, since an upload without them would erase them.
    Holes do not become fences, for which an autopilot has little storage.

    Args:
        areas: By UAV, in metres.
    """
    settings = ground.source_settings or SourceSettings()
    fence_items = build_fence_items(settings.fences)
    rally_items = build_rally_items(settings.rally_points)
    sorties_by_name = {format_sortie_name(sortie): sortie for sortie in sorties}
    files = {}
    for name, sortie in sorties_by_name.items():
        with prefix_errors(f"sortie {sortie.number} of UAV {sortie.uav}"):
            items = build_mission_items(sortie, projection, server_elevation_m)
            if len(items) > ground.max_mission_items:
                raise ValueError(
                    f"it has {len(items):,} mission items, and ground.max_mission_items is "
                    f"{ground.max_mission_items:,}; raise that if the autopilot stores more, or plan shorter sorties"
                )
        files[f"{name}.plan"] = json.dumps(_build_plan(items, settings, rally_items), indent=1, allow_nan=False) + "\n"
        files[f"{name}.waypoints"] = _format_item_table(items, first_index=0)
    # Mission Planner discards row 0 of these files as home, while MAVProxy uploads every row. Both read all the items
    # if the indices start at 1.
    if fence_items:
        files["fence.txt"] = _format_item_table(fence_items, first_index=1)
    if rally_items:
        files["rally.txt"] = _format_item_table(rally_items, first_index=1)
    overview = build_overview(sorties_by_name, areas, ground, projection, server_elevation_m)
    files["mission.geojson"] = json.dumps(overview, allow_nan=False) + "\n"
    return {name: text.encode() for name, text in files.items()}


def format_sortie_name(sortie: Sortie) -> str:
    """Return the stem of the names of the sortie's files."""
    return f"uav-{sortie.uav}-sortie-{sortie.number:02}"


def select_uav_files(uav_index: int, files: Mapping[str, str]) -> dict[str, str]:
    """Return `files` without the sorties of the other UAVs."""
    return {
        name: text
        for name, text in files.items()
        if name.startswith(f"uav-{uav_index}-") or not name.startswith("uav-")
    }


def _build_plan(
    items: Sequence[MissionItem], settings: SourceSettings, rally_items: Sequence[MissionItem]
) -> dict[str, Any]:
    """Return QGroundControl's document for `items`, of which the first is home."""
    home, *flight_items = items
    # The ground station estimates the flight's time with these two speeds until an item sets one.
    speed_mps = next((item.params[1] for item in items if item.command == Command.CHANGE_SPEED), 5)
    return {
        "fileType": "Plan",
        "geoFence": _build_geofence(settings.fences),
        "groundStation": "QGroundControl",
        "mission": {
            "cruiseSpeed": speed_mps,
            "firmwareType": _PX4,
            "globalPlanAltitudeMode": _RELATIVE_ALTITUDE_MODE,
            "hoverSpeed": speed_mps,
            "items": [_build_simple_item(index, item) for index, item in enumerate(flight_items, 1)],
            "plannedHomePosition": home.params[4:],
            "vehicleType": _QUADROTOR,
            "version": 2,
        },
        "rallyPoints": {"points": [item.params[4:] for item in rally_items], "version": 2},
        "version": 1,
    }


def _build_geofence(fences: Sequence[Fence]) -> dict[str, Any]:
    circles = []
    polygons = []
    for fence in fences:
        shared_fields = {"inclusion": fence.inclusion, "version": 1}
        if fence.radius_m is None:
            polygons.append({"polygon": fence.points_deg, **shared_fields})
        else:
            circles.append({"circle": {"center": fence.points_deg[0], "radius": fence.radius_m}, **shared_fields})
    return {"circles": circles, "polygons": polygons, "version": 2}


def _build_simple_item(index: int, item: MissionItem) -> dict[str, Any]:
    altitude_members = {}
    if item.frame == Frame.ABOVE_HOME:
        altitude_members = {
            "AMSLAltAboveTerrain": None,
            "Altitude": item.params[6],
            "AltitudeMode": _RELATIVE_ALTITUDE_MODE,
        }
    return {
        **altitude_members,
        "autoContinue": True,
        "command": item.command,
        "doJumpId": index,
        "frame": item.frame,
        "params": [None if math.isnan(value) else value for value in item.params],
        "type": "SimpleItem",
    }


def _format_item_table(items: Sequence[MissionItem], first_index: int) -> str:
    """Return `QGC WPL 110` text for ArduPilot. Copter ignores yaws; an automatic one is Mission Planner's 0."""
    rows = ["QGC WPL 110"]
    for index, item in enumerate(items, first_index):
        params = (f"{0 if math.isnan(value) else value:.{DECIMALS_DEG}f}" for value in item.params)
        is_current = int(index == 0)
        columns = (index, is_current, item.frame, item.command, *params, _AUTO_CONTINUE)
        rows.append("\t".join(map(str, columns)))
    return "\n".join(rows) + "\n"
