"""Parsers for QGroundControl's `.plan` and for `QGC WPL 110`. Both give the same table of MAVLink items."""

import json
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from uav.audit.geodesy import Array
from uav.audit.requirements import Fence, Position, RallyPoint


class Command(IntEnum):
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


class Column(IntEnum):
    """The columns of an item table, in the order of `QGC WPL 110`."""

    FRAME = 0
    COMMAND = 1
    PARAM1 = 2
    PARAM2 = 3
    PARAM3 = 4
    PARAM4 = 5
    LATITUDE = 6
    LONGITUDE = 7
    ALTITUDE = 8
    AUTOCONTINUE = 9


POSITION_COLUMNS = slice(Column.LATITUDE, Column.LONGITUDE + 1)
FRAME_ABOVE_HOME = 3
WAYPOINT_RADIUS_M = 2.0  # ArduCopter's default. PX4's is up to 10 m unless the waypoint sets one
_FIRST_INDEX_WITHOUT_HOME = 1  # Mission Planner discards a fence's or a rally list's row 0 as home


@dataclass(frozen=True)
class Plan:
    items: Array  # [item, Column], where item 0 is home; an automatic yaw is 0, as in `QGC WPL 110`
    fences: list[Fence]
    rally_points: list[RallyPoint]


def parse_plan(content: bytes) -> Plan:
    """Parse a `.plan` file. Raise ValueError if it is malformed."""
    document = json.loads(content)
    try:
        mission = document["mission"]
        rows = [[0, Command.WAYPOINT, 0, 0, 0, 0, *mission["plannedHomePosition"], 1]]
        rows += [[item["frame"], item["command"], *item["params"], item["autoContinue"]] for item in mission["items"]]
        items = np.array(rows, float).reshape(len(rows), len(Column))
        fences = [
            Fence(polygon["inclusion"], tuple(Position(*map(float, point)) for point in polygon["polygon"]))
            for polygon in document["geoFence"]["polygons"]
        ]
        for entry in document["geoFence"]["circles"]:
            centre = Position(*map(float, entry["circle"]["center"]))
            fences.append(Fence(entry["inclusion"], (centre,), float(entry["circle"]["radius"])))
        rally_points = [RallyPoint(*map(float, point)) for point in document["rallyPoints"]["points"]]
    except (KeyError, TypeError) as error:
        raise ValueError(f"a key is missing or a value has the wrong type: {error}") from error
    items[np.isnan(items[:, Column.PARAM4]), Column.PARAM4] = 0
    _validate_finite(items)
    return Plan(items, fences, rally_points)


def parse_item_table(content: bytes, first_index: int = 0) -> Array:
    """Parse a `QGC WPL 110` file to [item, Column]. Raise ValueError if it is malformed."""
    lines = content.decode().splitlines()
    if len(lines) < 2 or lines[0] != "QGC WPL 110":
        raise ValueError("expected the line 'QGC WPL 110' and at least one item")
    table = np.loadtxt(lines[1:], delimiter="\t", ndmin=2)
    if table.shape[1] != len(Column) + 2 or (table[:, 0] != first_index + np.arange(len(table))).any():
        raise ValueError(f"expected rows of 12 columns, with consecutive indices from {first_index}")
    _validate_finite(table)
    return table[:, 2:]


def parse_fence_file(content: bytes) -> list[Fence]:
    """Parse ArduPilot's fence items. Raise ValueError if they are malformed."""
    items = parse_item_table(content, _FIRST_INDEX_WITHOUT_HOME)
    fences = []
    index = 0
    while index < len(items):
        command = items[index, Column.COMMAND]
        param1 = float(items[index, Column.PARAM1])
        is_circle = command in (Command.INCLUSION_CIRCLE, Command.EXCLUSION_CIRCLE)
        if not is_circle and command not in (Command.INCLUSION_VERTEX, Command.EXCLUSION_VERTEX):
            raise ValueError(f"item {index} has command {command:g}; expected a fence command")
        point_count = 1 if is_circle else max(int(param1), 3)
        rows = items[index : index + point_count]
        if len(rows) < point_count or (rows[:, [Column.COMMAND, Column.PARAM1]] != (command, param1)).any():
            raise ValueError(f"item {index} starts a polygon of {param1:g} vertices, which is incomplete")
        points = tuple(Position(*point) for point in rows[:, POSITION_COLUMNS].tolist())
        inclusion = command in (Command.INCLUSION_VERTEX, Command.INCLUSION_CIRCLE)
        fences.append(Fence(inclusion, points, param1 if is_circle else None))
        index += point_count
    return fences


def parse_rally_file(content: bytes) -> list[RallyPoint]:
    """Parse ArduPilot's rally items. Raise ValueError if they are malformed."""
    items = parse_item_table(content, _FIRST_INDEX_WITHOUT_HOME)
    if (items[:, [Column.FRAME, Column.COMMAND]] != (FRAME_ABOVE_HOME, Command.RALLY_POINT)).any():
        raise ValueError(f"expected only command {Command.RALLY_POINT} in frame {FRAME_ABOVE_HOME}")
    return [RallyPoint(*point) for point in items[:, Column.LATITUDE : Column.ALTITUDE + 1].tolist()]


def _validate_finite(items: Array) -> None:
    invalid_indices = np.flatnonzero(~np.isfinite(items).all(axis=1))
    if len(invalid_indices):
        raise ValueError(f"item {invalid_indices[0]} has a value that is not finite")
