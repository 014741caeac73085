"""Validates a plan, builds its mission files and audits them."""

import numpy as np

from uav.audit import audit_files
from uav.export.audit_requirements import build_requirements
from uav.export.mission_files import build_mission_files
from uav.flying.legs import LegType
from uav.flying.replay import MAX_FLIGHT_S
from uav.geometry.paths import Sortie
from uav.geospatial.projection import Projection
from uav.planning import PlanningResult
from uav.schedules.base import Evaluation


def export_mission_files(planning_result: PlanningResult) -> dict[str, bytes]:
    """Return the content of each file by its name.

    Raise ValueError unless the plan satisfies its constraints and passes the replay, and the files pass the audit.
    """
    evaluation = planning_result.evaluation
    ground = planning_result.mission.ground
    if ground is None or ground.server_latitude_deg is None or ground.server_longitude_deg is None:
        raise ValueError("the mission does not say where its server stands")
    _validate_plan(planning_result)
    projection = Projection(ground.server_latitude_deg, ground.server_longitude_deg)
    areas = evaluation.fleet.areas
    server_elevation_m = ground.server_elevation_m or 0
    if areas.terrain:
        server_elevation_m = areas.terrain.server_elevation_m
    files = build_mission_files(extract_sorties(evaluation), areas.shapes, ground, projection, server_elevation_m)
    violations = audit_files(files, build_requirements(evaluation))
    if violations:
        raise ValueError(f"they fail the audit: {violations[0]}")
    return files


def _validate_plan(planning_result: PlanningResult) -> None:
    for uav_index, uav in enumerate(planning_result.mission.uavs):
        if not uav.battery.capacity_wh:
            raise ValueError(
                f"UAV {uav_index} has no battery, so nothing limits its flight; select an aircraft with "
                "drone=NAME, or set mission.battery.capacity_wh"
            )
    if planning_result.evaluation.broken:
        raise ValueError(f"the plan breaks a constraint: {planning_result.evaluation.broken[0]}")
    replay = planning_result.replay
    if replay is None:
        raise ValueError(f"the UAVs fly over {MAX_FLIGHT_S:,} s in all, which is too long to check in a replay")
    if replay.violations:
        raise ValueError(f"in the replay {replay.violations[0]}")


def extract_sorties(evaluation: Evaluation) -> list[Sortie]:
    """Return the sorties of all UAVs, ordered by UAV and time. A sortie is a run of airborne legs."""
    sorties = []
    for uav_index, (builder, legs) in enumerate(zip(evaluation.trajectory_builders, evaluation.legs, strict=True)):
        start_times_s = np.append(0, legs.duration_s.cumsum())
        leg_ranges = np.flatnonzero(np.diff(legs.is_airborne, prepend=False, append=False)).reshape(-1, 2)
        for sortie_number, (start, stop) in enumerate(leg_ranges, 1):
            sortie_legs = legs.select_rows(slice(start, stop))
            sortie = Sortie(
                uav=uav_index,
                number=sortie_number,
                start_s=float(start_times_s[start]),
                points_m=np.vstack([sortie_legs.start_m[:1], sortie_legs.end_m]),
                duration_s=sortie_legs.duration_s,
                speed_mps=sortie_legs.commanded_speed_mps,
                capturing=sortie_legs.leg_type == LegType.CAPTURE,
                trigger_m=builder.speed_mps * float(builder.uav.interval_s),
            )
            sorties.append(sortie)
    return sorties
