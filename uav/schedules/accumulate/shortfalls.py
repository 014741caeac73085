"""Errors for a battery or an energy budget that is too small, which name a value that is enough for every UAV."""

import math
from collections.abc import Callable, Iterable

from uav.flying.sorties import BatteryError
from uav.mission import Mission
from uav.physics.parameters import UavParameters
from uav.plan import InfeasibleError, Plan, ShortfallError
from uav.problem.infeasibility import BudgetError, build_budget_error, round_up_requirement


def map_over_uavs[T](build: Callable[[int], T], uav_indices: Iterable[int]) -> list[T]:
    """Return the result of `build` for each UAV index, or raise the `BatteryError` that requires the most capacity."""
    results = []
    errors = []
    for uav_index in uav_indices:
        try:
            results.append(build(uav_index))
        except BatteryError as error:
            errors.append(error)
    if errors:
        raise max(errors, key=lambda error: error.required)
    return results


def plan_with_verified_errors(find_plan: Callable[[Mission], Plan], mission: Mission) -> Plan:
    """Return the result of `find_plan`. If a battery or a budget is too small, name a value with which it succeeds.

    With a higher limit, the search may select other flights. These change the other UAVs' workloads and transit
    altitudes, and so their needs.
    """
    try:
        return find_plan(mission)
    except BudgetError as error:
        required_j = _find_final_error(find_plan, mission, error, "airframe", "energy_budget_j").required
        raise build_budget_error(UavParameters.from_mission(mission), required_j) from None
    except BatteryError as error:
        final_error = _find_final_error(find_plan, mission, error, "battery", "capacity_wh")
        required_wh = round_up_requirement(final_error.required)
        capacity_wh = mission.uavs[final_error.uav_index].battery.capacity_wh
        raise BatteryError(
            f"the battery of UAV {final_error.uav_index} is too small for one track: to fly out, along it and home "
            f"above the reserve it needs battery.capacity_wh of {required_wh:g}, but has {capacity_wh:g}",
            required_wh,
            final_error.uav_index,
        ) from None


def _find_final_error[E: ShortfallError](
    find_plan: Callable[[Mission], Plan], mission: Mission, error: E, section: str, key: str
) -> E:
    """Raise each UAV's `section`.`key` to what `error` requires until no such error remains, and return the last."""
    while True:
        limit = round_up_requirement(error.required)
        uavs = []
        for uav in mission.uavs:
            settings = getattr(uav, section)
            if (getattr(settings, key) or math.inf) < limit:
                settings = settings.model_copy(update={key: limit})
            uavs.append(uav.model_copy(update={section: settings}))
        try:
            find_plan(mission.model_copy(update={"uavs": uavs}))
        except InfeasibleError as next_error:
            if isinstance(next_error, type(error)):
                error = next_error
                continue
        return error
