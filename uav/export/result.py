"""The result of exporting a plan, and the messages that accompany its mission files."""

from dataclasses import dataclass

from uav.mission import Ground, Mission
from uav.planning import PlanningResult
from uav.schedules.base import Evaluation

_MAX_IGNORED_FRACTION = 0.005  # of all areas together


@dataclass(frozen=True)
class MissionExport:
    """Either the audited files by name, or the reason why there are none."""

    files: dict[str, bytes]
    error_message: str | None = None

    @classmethod
    def from_plan(cls, planning_result: PlanningResult) -> "MissionExport":
        """Build and audit the files."""
        if planning_result.mission.ground is None:
            return cls({}, "the mission is not on real ground")
        from uav.export.exporter import export_mission_files  # loads shapely and pyproj

        try:
            return cls(export_mission_files(planning_result))
        except ValueError as error:
            return cls({}, str(error))


def describe_audit(ground: Ground) -> str:
    """Return the statement for files that were exported."""
    if ground.elevation_file:
        return "They passed the audit"
    return "They passed the audit, for flat ground"


def describe_unscanned_ground(evaluation: Evaluation) -> str | None:
    """Describe the area that a plan on real ground does not scan, with a suggested fix, or None if it is small."""
    from uav.coverage.unscanned_area import compute_unscanned_area_m2  # loads shapely

    unscanned_m2 = compute_unscanned_area_m2(evaluation)
    fraction = unscanned_m2 / sum(shape.area for shape in evaluation.fleet.areas.shapes)
    if fraction <= _MAX_IGNORED_FRACTION:
        return None
    return (
        f"{unscanned_m2:,.0f} m² ({fraction:.1%}), too near a hole, a fence or another UAV. To scan more, lower "
        "mission.flight.separation_m, raise mission.ground.min_altitude_m or use fewer UAVs"
    )


def describe_min_altitude(mission: Mission) -> str:
    """Return the minimum altitude of a mission on real ground, with the setting that determines it."""
    ground = mission.ground
    assert ground
    source_min_altitude_m = ground.source_settings.min_altitude_m if ground.source_settings else 0
    min_altitude_m = mission.flight.min_altitude_m  # validation has raised it to the highest of the three
    if min_altitude_m == source_min_altitude_m:
        source = "from the survey in mission.ground.file"
    elif min_altitude_m > ground.min_altitude_m:
        source = "from mission.flight.min_altitude_m"
    elif min_altitude_m == Ground.model_fields["min_altitude_m"].default:
        source = "assumed: the default of mission.ground.min_altitude_m"
    else:
        source = "from mission.ground.min_altitude_m"
    return f"{min_altitude_m:g} m above the terrain, {source}"
