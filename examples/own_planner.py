"""PYTHONPATH=examples fedsense plan --config-dir examples/conf planner=own"""

from dataclasses import dataclass

from uav.exact import ExactPlanner
from uav.mission import Mission
from uav.plan import Plan


@dataclass
class BelowCloud:
    """Finds the optimal plan below a cloud ceiling. fedsense checks every plan against the mission's constraints."""

    ceiling_m: float

    def plan(self, mission: Mission) -> Plan:
        mission_values = mission.model_dump()
        mission_values["flight"]["max_altitude_m"] = self.ceiling_m
        return ExactPlanner().plan(Mission.model_validate(mission_values))
