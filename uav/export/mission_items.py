"""Sorties, geofences and rally points as MAVLink mission items for a multicopter."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from uav.flying.dynamics import SPEED_REDUCTION_HOLD_S, WAYPOINT_RADIUS_M
from uav.geometry.paths import Array, Sortie, compute_leg_lengths_m
from uav.geospatial.projection import Projection
from uav.mission import Fence, RallyPoint

MAX_FENCE_ITEMS = 64  # PX4's DM_KEY_FENCE_POINTS_MAX
MAX_RALLY_POINTS = 32  # PX4's DM_KEY_SAFE_POINTS_MAX
DECIMALS_DEG = 8  # a millimetre; MAVLink itself carries 7
_DECIMALS = 4  # of metres, seconds and m/s
_MIN_LEG_LENGTH_M = 1e-3
_MIN_ALTITUDE_MAGNITUDE_M = 0.02
_MAX_HOVER_S = 2**16 - 1  # ArduPilot stores integer seconds in 16 bits
_GROUND_SPEED = 1  # in SPEED_TYPE
_UNCHANGED = -1
_TRIGGER_IMMEDIATELY = 1
_AUTOMATIC_YAW = math.nan  # 0 would turn a PX4 vehicle, and its camera, to the north


class Command(IntEnum):
    """Values of MAV_CMD."""

    WAYPOINT = 16
    LOITER_TIME = 19
    LAND = 21
    TAKEOFF = 22
    CHANGE_SPEED = 178
    TRIGGER_DISTANCE = 206
    INCLUSION_VERTEX = 5001
    EXCLUSION_VERTEX = 5002
    INCLUSION_CIRCLE = 5003
    EXCLUSION_CIRCLE = 5004
    RALLY_POINT = 5100


class Frame(IntEnum):
    """Values of MAV_FRAME."""

    ABOVE_SEA = 0
    NO_POSITION = 2
    ABOVE_HOME = 3


@dataclass(frozen=True)
class MissionItem:
    command: Command
    frame: Frame
    params: tuple[float, ...]  # seven, of which the last three are latitude, longitude and altitude


def build_mission_items(sortie: Sortie, projection: Projection, server_elevation_m: float) -> list[MissionItem]:
    """Return the items of `sortie`. The first is home, which is the sortie's pad.

    A speed or camera command runs when the waypoint before it is reached. Vertical speeds are left to the autopilot,
    since PX4 would take a climb speed for the cruising speed.
    """
    _validate_sortie(sortie)
    positions = _compute_positions(sortie.points_m, projection)
    steps_m = np.diff(sortie.points_m, axis=0)
    has_ground_distance = compute_leg_lengths_m(sortie.points_m[:, :2]) > _MIN_LEG_LENGTH_M
    is_hover = compute_leg_lengths_m(sortie.points_m) <= _MIN_LEG_LENGTH_M
    hover_s = sortie.duration_s.round()  # ArduPilot would truncate it
    if (hover_s[is_hover] > _MAX_HOVER_S).any():
        raise ValueError(f"a hover lasts {hover_s[is_hover].max():,.0f} s; ArduPilot's maximum is {_MAX_HOVER_S:,} s")
    leg_indices = np.flatnonzero(~is_hover | (hover_s > 0))
    speed_changes_mps, hold_indices = _schedule_speed_changes(sortie.speed_mps, leg_indices, has_ground_distance)

    home_elevation_m = _round_value(server_elevation_m + sortie.points_m[0, 2])
    items = [
        MissionItem(Command.WAYPOINT, Frame.ABOVE_SEA, (0, 0, 0, 0, *positions[0][:2], home_elevation_m)),
        _build_navigation_item(Command.TAKEOFF, positions[1]),
    ]
    heading_deg = 0.0
    is_capturing = False
    for index in leg_indices[1:].tolist():
        # ArduCopter runs only the first command before it plans the leg, so the speed precedes the camera.
        if index in speed_changes_mps:
            items.append(_build_do_item(Command.CHANGE_SPEED, _GROUND_SPEED, speed_changes_mps[index], _UNCHANGED))
        if sortie.capturing[index] != is_capturing:
            is_capturing = not is_capturing
            trigger_m = _round_value(sortie.trigger_m) if is_capturing else 0
            items.append(_build_do_item(Command.TRIGGER_DISTANCE, trigger_m, 0, _TRIGGER_IMMEDIATELY))
        if has_ground_distance[index]:
            heading_deg = _round_value(math.degrees(math.atan2(*steps_m[index, :2])) % 360)
        position = positions[index + 1]
        if index == leg_indices[-1]:  # a return to launch would first climb to the autopilot's own altitude
            items.append(_build_navigation_item(Command.LAND, positions[0]))
        elif is_hover[index]:  # ArduPilot refuses a mission whose loiter has the automatic yaw
            items.append(_build_navigation_item(Command.LOITER_TIME, position, hover_s[index], yaw_deg=heading_deg))
        else:  # ArduCopter ignores the radius and uses its parameter; without it PX4 would turn up to 10 m early
            hold_s = SPEED_REDUCTION_HOLD_S if index in hold_indices else 0
            items.append(_build_navigation_item(Command.WAYPOINT, position, hold_s, WAYPOINT_RADIUS_M))
    return items


def _schedule_speed_changes(
    speed_mps: Array, leg_indices: Array, has_ground_distance: Array
) -> tuple[dict[int, float], set[int]]:
    """Return each new speed by the index of the leg that its command precedes, and the legs that end with a hold.

    ArduCopter plans a leg when the previous one starts, and enters it before a command between the two has run. So a
    command is moved ahead of any vertical legs and hovers. Where there is none, a speed reduction needs a hold, which
    makes the autopilot stop before it plans the slower leg. A late increase only delays the UAV by about a second.
    """
    speed_changes_mps = {}
    hold_indices = set()
    current_mps = math.nan
    previous_position = 0  # in `leg_indices`, of the take-off or of the latest leg with a ground speed
    for position in np.flatnonzero(has_ground_distance[leg_indices]):
        leg_mps = speed_mps[leg_indices[position]]
        if not math.isclose(leg_mps, current_mps, rel_tol=1e-4):
            speed_changes_mps[int(leg_indices[previous_position + 1])] = _round_value(leg_mps)
            if leg_mps < current_mps and position == previous_position + 1:
                hold_indices.add(int(leg_indices[previous_position]))
            current_mps = leg_mps
        previous_position = int(position)
    return speed_changes_mps, hold_indices


def _validate_sortie(sortie: Sortie) -> None:
    points_m = sortie.points_m
    if not all(np.isfinite(values).all() for values in (points_m, sortie.duration_s, sortie.speed_mps)):
        raise ValueError("a position, a duration or a speed is not a finite number")
    has_ground_distance = compute_leg_lengths_m(points_m[:, :2]) > _MIN_LEG_LENGTH_M
    if (sortie.speed_mps[has_ground_distance].round(_DECIMALS) <= 0).any():
        raise ValueError("a leg with a horizontal displacement needs a positive speed_mps")
    if has_ground_distance[0] or points_m[1, 2] - points_m[0, 2] <= _MIN_LEG_LENGTH_M:
        raise ValueError("the first leg must climb vertically from the pad")
    ends_on_pad = np.linalg.norm(points_m[-1] - points_m[0]) <= _MIN_LEG_LENGTH_M
    if not ends_on_pad or has_ground_distance[-1] or points_m[-2, 2] - points_m[-1, 2] <= _MIN_LEG_LENGTH_M:
        raise ValueError("the last leg must descend vertically to the pad")
    if sortie.capturing[0] or sortie.capturing[-1]:
        raise ValueError("the camera must be off during take-off and landing")


def _compute_positions(points_m: Array, projection: Projection) -> list[tuple[float, float, float]]:
    """Return the latitude, the longitude and the altitude above the first point for each of `points_m`."""
    points_deg = projection.to_degrees(points_m[:, :2]).round(DECIMALS_DEG).tolist()
    altitudes_m = (points_m[:, 2] - points_m[0, 2]).round(_DECIMALS)
    # ArduCopter reads a waypoint's altitude of 0 as "keep the current altitude". It stores integer centimetres.
    altitudes_m[1:][np.abs(altitudes_m[1:]) < _MIN_ALTITUDE_MAGNITUDE_M] = _MIN_ALTITUDE_MAGNITUDE_M
    return [
        (latitude_deg, longitude_deg, altitude_m)
        for (longitude_deg, latitude_deg), altitude_m in zip(points_deg, altitudes_m.tolist(), strict=True)
    ]


def _build_navigation_item(
    command: Command,
    position: tuple[float, ...],
    hold_s: float = 0,
    radius_m: float = 0,
    yaw_deg: float = _AUTOMATIC_YAW,
) -> MissionItem:
    return MissionItem(command, Frame.ABOVE_HOME, (float(hold_s), radius_m, 0, yaw_deg, *position))


def _build_do_item(command: Command, param1: float, param2: float, param3: float) -> MissionItem:
    return MissionItem(command, Frame.NO_POSITION, (param1, param2, param3, 0, 0, 0, 0))


def _round_value(value: float) -> float:
    return round(float(value), _DECIMALS) + 0.0  # never -0.0


def build_fence_items(fences: Sequence[Fence]) -> list[MissionItem]:
    """Return an item for each polygon vertex and each circle. Raise ValueError if PX4 cannot store them."""
    items: list[MissionItem] = []
    for fence in fences:
        if fence.radius_m is None:
            command = Command.INCLUSION_VERTEX if fence.inclusion else Command.EXCLUSION_VERTEX
        else:
            command = Command.INCLUSION_CIRCLE if fence.inclusion else Command.EXCLUSION_CIRCLE
        param1 = fence.radius_m or len(fence.points_deg)
        items.extend(MissionItem(command, Frame.ABOVE_SEA, (param1, 0, 0, 0, *point, 0)) for point in fence.points_deg)
    if len(items) > MAX_FENCE_ITEMS:
        raise ValueError(
            f"the fences have {len(items):,} vertices and circles, and PX4 stores {MAX_FENCE_ITEMS}; "
            "remove vertices from the fences in ground.file, or draw them as circles"
        )
    return items


def build_rally_items(rally_points: Sequence[RallyPoint]) -> list[MissionItem]:
    """Return an item for each rally point. Raise ValueError if PX4 cannot store them."""
    if len(rally_points) > MAX_RALLY_POINTS:
        raise ValueError(
            f"there are {len(rally_points):,} rally points, and PX4 stores {MAX_RALLY_POINTS}; "
            "remove rally points from ground.file"
        )
    positions = [(point.latitude_deg, point.longitude_deg, point.altitude_m) for point in rally_points]
    return [MissionItem(Command.RALLY_POINT, Frame.ABOVE_HOME, (0, 0, 0, 0, *position)) for position in positions]
