"""Checks of one UAV's speeds, trigger interval and battery."""

from collections.abc import Iterator

import numpy as np

from uav.audit.flight_model import compute_leg_costs
from uav.audit.legs import Legs
from uav.audit.parsing import Command
from uav.audit.requirements import UavRequirements
from uav.audit.violations import Violation, ViolationType

_RELATIVE_TOLERANCE = 1e-3  # for the rounding of speeds and trigger distances in the files


def check_speeds(legs: Legs, uav: UavRequirements, max_speed_mps: float) -> Iterator[Violation]:
    """Check the speed limit, the speed of each track, and that the camera can trigger at that speed."""
    speed_mps = legs.speed_mps
    yield from legs.report_excess(
        ViolationType.SPEED_LIMIT,
        np.isnan(speed_mps) & ~legs.is_vertical,
        lambda _: "no speed command is in force, so the autopilot's own speed applies",
    )
    yield from legs.report_excess(
        ViolationType.SPEED_LIMIT,
        speed_mps - max_speed_mps * (1 + _RELATIVE_TOLERANCE),
        lambda row: f"the speed is {speed_mps[row]:g} m/s; max_speed_mps is {max_speed_mps:g}",
    )
    yield from legs.report_excess(
        ViolationType.SCAN_SPEED,
        np.where(legs.is_capturing, np.abs(speed_mps / uav.scan_speed_mps - 1) - _RELATIVE_TOLERANCE, 0),
        lambda row: f"the track's speed is {speed_mps[row]:g} m/s; the planned speed is {uav.scan_speed_mps:g}",
    )
    yield from legs.report_excess(
        ViolationType.SCAN_SPEED,
        legs.is_capturing & (np.nan_to_num(legs.entry_speed_mps, nan=np.inf) > speed_mps * (1 + _RELATIVE_TOLERANCE)),
        lambda row: f"the command for {speed_mps[row]:g} m/s takes effect after the track starts",
    )
    interval_s = legs.trigger_m / speed_mps
    min_interval_s = uav.camera.min_interval_s
    yield from legs.report_excess(
        ViolationType.TRIGGER_INTERVAL,
        np.where(legs.is_capturing, min_interval_s * (1 - _RELATIVE_TOLERANCE) - interval_s, 0),
        lambda row: f"the trigger interval is {interval_s[row]:.3f} s; the camera needs {min_interval_s:g} s",
    )


def check_battery(legs: Legs, uav: UavRequirements) -> Iterator[Violation]:
    """Check that each sortie, which starts with a full battery, lands above the reserve."""
    if uav.battery_capacity_wh is None:
        yield Violation(ViolationType.MISSING_BATTERY, f"{legs.file_name[0]}: battery.capacity_wh is not set")
        return
    duration_s, energy_j = compute_leg_costs(legs, uav.aircraft)
    takeoff_rows = np.flatnonzero(legs.command == Command.TAKEOFF)
    sortie_duration_s = np.add.reduceat(duration_s, takeoff_rows)
    remaining_fraction = 1 - np.add.reduceat(energy_j, takeoff_rows) / (3600 * uav.battery_capacity_wh)
    yield from legs.select_rows(legs.command == Command.LAND).report_excess(
        ViolationType.BATTERY_RESERVE,
        uav.reserve_fraction - remaining_fraction,
        lambda row: (
            f"the sortie lands after {sortie_duration_s[row]:.0f} s with {remaining_fraction[row]:.1%} of "
            f"{uav.battery_capacity_wh:g} Wh; the reserve is {uav.reserve_fraction:.1%}"
        ),
    )
