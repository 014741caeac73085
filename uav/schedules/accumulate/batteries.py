"""The batteries of an accumulate plan. On the pad, the last sortie's battery powers the radio and the computer."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uav.flying.legs import Legs, LegType
from uav.geometry.paths import Array, ArrayOrFloat
from uav.physics.parameters import UavParameters
from uav.schedules.timeline import RoundEvents, Timeline

_BISECTION_STEPS = 40


class BatteryUse(NamedTuple):
    """The batteries that one UAV needs if its pad has no ground power."""

    sortie_count: int  # each takes one battery
    pad_battery_count: int  # the additional ones that it needs after its last landing
    reserve_time_s: float | None  # when the last sortie's battery reaches its reserve, or None if it never does

    @property
    def battery_count(self) -> int:
        return self.sortie_count + self.pad_battery_count


def compute_battery_use(
    fleet: UavParameters, flights: Sequence[Legs], timeline: Timeline, events: RoundEvents
) -> list[BatteryUse]:
    """Return each UAV's batteries, for `flights` that end with the last landing and `events` as [round, UAV]."""
    swap_ends_s = [flight.duration_s.cumsum()[flight.leg_type == LegType.REST] for flight in flights]
    takeoff_s = np.array([times_s.max(initial=0) for times_s in swap_ends_s])
    landing_s = np.array([flight.time_s for flight in flights])
    flight_energy_j = timeline.get_flight_energy_j(fleet.uav_index, landing_s)
    flight_energy_j -= timeline.get_flight_energy_j(fleet.uav_index, takeoff_s)
    usable_j = np.array([uav.battery.usable_j for uav in fleet.mission.uavs])

    def compute_used_fraction(time_s: ArrayOrFloat) -> Array:
        """Return the energy from the last take-off to `time_s` on the pad, as a fraction of a battery's usable one."""
        clipped_events = RoundEvents(*np.clip(events, takeoff_s, time_s))
        equipment_energy_j = timeline.compute_equipment_energy_j(fleet.uav_index, clipped_events).sum(0)
        return np.asarray((flight_energy_j + equipment_energy_j) / usable_j)

    low_s = landing_s
    high_s = np.maximum(landing_s, events.upload_end_s[-1])
    final_fractions = compute_used_fraction(high_s)
    for _ in range(_BISECTION_STEPS):
        middle_s = (low_s + high_s) / 2
        is_below_reserve = compute_used_fraction(middle_s) > 1
        low_s = np.where(is_below_reserve, low_s, middle_s)
        high_s = np.where(is_below_reserve, middle_s, high_s)

    battery_uses = []
    for times_s, fraction, reserve_time_s in zip(swap_ends_s, final_fractions, low_s.tolist(), strict=True):
        pad_battery_count = max(math.ceil(fraction) - 1, 0)
        battery_uses.append(
            BatteryUse(len(times_s) + 1, pad_battery_count, reserve_time_s if pad_battery_count else None)
        )
    return battery_uses
