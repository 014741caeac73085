"""Recognises the presets whose aircraft cannot load MAVLink mission files."""

from importlib.resources import files

import yaml

from uav.mission import Mission

_DJI_PRESETS = ("small", "large")
_IDENTIFYING_KEYS = ("mass_kg", "blade_power_w", "induced_power_w")


def get_aircraft_warning(mission: Mission) -> str | None:
    """Return a warning if a UAV has the airframe of a DJI preset. A config holds a preset's values, not its name."""
    for name in _DJI_PRESETS:
        preset = yaml.safe_load((files("conf") / "drone" / f"{name}.yaml").read_bytes())["airframe"]
        for uav in mission.uavs:
            if all(getattr(uav.airframe, key) == preset[key] for key in _IDENTIFYING_KEYS):
                return f"drone={name} is a DJI aircraft, which cannot load these files; drone=astro runs PX4"
    return None
