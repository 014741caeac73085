"""Migrates the mission and plan in a checkpoint that was written before missions had an autopilot and pads."""

from collections.abc import Mapping
from typing import Any

UNAUDITED_FILES_NOTICE = "those of an earlier version, which had no audit. Do not fly them; plan the mission again"


def predates_autopilot(initial_state: Mapping[str, Any]) -> bool:
    """Return whether the `decided` field of a checkpoint has a mission in the earlier form."""
    return "autopilot" not in initial_state["mission"]


def migrate_initial_state(initial_state: Mapping[str, Any]) -> dict[str, Any]:
    """Return `initial_state` such that the run continues with its stored areas, altitudes, speeds and workloads.

    Such a plan has no pads and may be below the floor, so it is detached from the ground and is never exported again.
    """
    mission = initial_state["mission"]
    autopilot = {
        "max_speed_mps": mission["flight"]["max_speed_mps"],
        "climb_mps": max(uav["airframe"]["climb_mps"] for uav in mission["uavs"]),
        "descent_mps": max(uav["airframe"]["descent_mps"] for uav in mission["uavs"]),
    }
    uav_plans = [uav_plan | {"transit_altitude_m": None} for uav_plan in initial_state["plan"]["uavs"]]
    return {
        **initial_state,
        "mission": mission | {"autopilot": autopilot, "ground": None},
        "plan": initial_state["plan"] | {"uavs": uav_plans},
    }
