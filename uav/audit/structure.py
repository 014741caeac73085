"""Checks of the item table of one sortie."""

from collections.abc import Iterator

import numpy as np

from uav.audit.geodesy import POSITION_TOLERANCE_M, Array
from uav.audit.legs import NAVIGATION_COMMANDS, Legs
from uav.audit.parsing import FRAME_ABOVE_HOME, POSITION_COLUMNS, WAYPOINT_RADIUS_M, Column, Command
from uav.audit.violations import Violation, ViolationType

_SUPPORTED_COMMANDS = (*NAVIGATION_COMMANDS, Command.CHANGE_SPEED, Command.TRIGGER_DISTANCE)
_GROUND_SPEED_TYPE = 1
_FORMAT_TOLERANCE = 1e-7  # MAVLink's resolution in degrees


def check_formats_agree(stem: str, plan_items: Array, waypoint_items: Array) -> Iterator[Violation]:
    """Check that the `.plan` and the `.waypoints` file of a sortie hold the same items."""
    prefix = f"{stem}.plan and {stem}.waypoints differ"
    if len(plan_items) != len(waypoint_items):
        message = f"{prefix}: they have {len(plan_items)} and {len(waypoint_items)} items"
        yield Violation(ViolationType.FORMAT_MISMATCH, message)
        return
    for index, column in np.argwhere(np.abs(plan_items - waypoint_items) > _FORMAT_TOLERANCE)[:1]:
        values = f"{plan_items[index, column]} and {waypoint_items[index, column]}"
        message = f"{prefix} at item {index}: {Column(int(column)).name.lower()} is {values}"
        yield Violation(ViolationType.FORMAT_MISMATCH, message)


def check_items(file_name: str, items: Array) -> Iterator[Violation]:
    """Check that the items are a take-off, supported commands with valid parameters, and a landing."""
    if len(items) < 3:
        message = f"{file_name} has {len(items)} items; expected at least home, a take-off and a landing"
        yield Violation(ViolationType.SORTIE_STRUCTURE, message)
        return
    indices = np.arange(len(items))
    commands = items[:, Column.COMMAND]
    is_navigation = np.isin(commands, NAVIGATION_COMMANDS)
    has_valid_position = (np.abs(items[:, POSITION_COLUMNS]) <= (90, 180)).all(axis=1)
    has_valid_speed = (items[:, Column.PARAM1] == _GROUND_SPEED_TYPE) & (items[:, Column.PARAM2] > 0)
    is_relative = items[:, Column.FRAME] == FRAME_ABOVE_HOME
    needs_radius = (commands == Command.WAYPOINT) & (indices > 0)
    has_valid_radius = (items[:, Column.PARAM2] > 0) & (items[:, Column.PARAM2] <= WAYPOINT_RADIUS_M)
    failures = {
        "a supported command": ~np.isin(commands, _SUPPORTED_COMMANDS),
        "a take-off at item 1 and nowhere else": (commands == Command.TAKEOFF) != (indices == 1),
        "a landing at the last item and nowhere else": (commands == Command.LAND) != (indices == indices[-1]),
        f"frame {FRAME_ABOVE_HOME}, altitude above home": is_navigation & (indices > 0) & ~is_relative,
        "latitude and longitude in range": is_navigation & ~has_valid_position,
        "a positive ground speed": (commands == Command.CHANGE_SPEED) & ~has_valid_speed,
        f"an acceptance radius above 0 and at most {WAYPOINT_RADIUS_M:g} m": needs_radius & ~has_valid_radius,
        "param1 >= 0": items[:, Column.PARAM1] < 0,
        "autocontinue = 1": items[:, Column.AUTOCONTINUE] != 1,
    }
    for expectation, has_failed in failures.items():
        for index in np.flatnonzero(has_failed)[:1]:
            frame, command, *parameters, _ = items[index].tolist()
            actual = f"command {command:g} in frame {frame:g} with parameters {parameters}"
            message = f"{file_name}, item {index}: expected {expectation}, found {actual}"
            yield Violation(ViolationType.SORTIE_STRUCTURE, message)


def check_takeoff_and_landing(legs: Legs, pad_m: Array) -> Iterator[Violation]:
    """Check that one sortie starts and ends vertically at `pad_m`, and lands with the camera off."""
    landing_location = legs.format_location(-1)
    points_m = {
        f"{legs.file_name[0]}, item 0: home": legs.start_m[0],
        f"{legs.format_location(0)}: the take-off": legs.end_m[0],
        f"{landing_location}: the start of the landing": legs.start_m[-1],
        f"{landing_location}: the landing": legs.end_m[-1],
    }
    for label, point_m in points_m.items():
        distance_m = np.linalg.norm(point_m[:2] - pad_m)
        if distance_m > POSITION_TOLERANCE_M:
            yield Violation(ViolationType.PAD, f"{label} is {distance_m:.2f} m from the UAV's pad")
    if legs.end_m[-1, 2] != 0:
        message = f"{landing_location}: the landing altitude is {legs.end_m[-1, 2]:g} m; expected 0"
        yield Violation(ViolationType.SORTIE_STRUCTURE, message)
    if legs.trigger_m[-1] != 0:
        message = f"{landing_location}: the trigger distance is {legs.trigger_m[-1]:g} m at the landing; expected 0"
        yield Violation(ViolationType.SORTIE_STRUCTURE, message)
