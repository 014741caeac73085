"""Writes plan.json and, for a mission on real ground, the mission files and the pilot's page."""

import json
from typing import NamedTuple

from markupsafe import Markup
from pydantic import BaseModel

from server_app.output.directory import FLIGHTS_DIRECTORY, PILOT_PAGE_FILE, PLAN_FILE, OutputDirectory
from server_app.output.flights_directory import archive_stale_files, write_missing_files
from uav.export.result import MissionExport, describe_audit, describe_min_altitude, describe_unscanned_ground
from uav.plan import Planner
from uav.planning import PlanningResult


class GroundSummary(NamedTuple):
    """The additions to the output of a mission on real ground. Both are empty for any other mission."""

    fields: dict[str, str]  # lines for the terminal and the report, by label
    report_sections: list[Markup]


def describe_planner(planner: Planner) -> str:
    """Return the `planner` entry of plan.json: the class name, with its settings if it is a pydantic model."""
    return repr(planner) if isinstance(planner, BaseModel) else type(planner).__name__


def write_plan_files(
    directory: OutputDirectory,
    result: PlanningResult,
    planner_description: str,
    export: MissionExport,
    executed_plan: PlanningResult | None = None,
) -> GroundSummary:
    """Write plan.json and, on real ground, the files of `export` and the pilot's page.

    Args:
        executed_plan: `result` with a run's number of rounds.
    """
    archive = archive_stale_files(directory.path, export.files)
    content = result.to_dict() | {"planner": planner_description}
    directory.write_file(PLAN_FILE, json.dumps(content, indent=2, ensure_ascii=False).encode() + b"\n")
    ground = result.mission.ground
    if ground is None:
        return GroundSummary({}, [])
    from server_app.reports.pilot_page.document import PilotPage  # loads shapely and pyproj

    write_missing_files(directory.path, export.files)
    pilot_page = PilotPage(result, export, executed_plan)
    directory.write_file(PILOT_PAGE_FILE, pilot_page.render_document(directory.path.name))

    fields = {"Floor": describe_min_altitude(result.mission)}
    unscanned_ground = describe_unscanned_ground(result.evaluation)
    if unscanned_ground:
        fields["Not scanned"] = unscanned_ground
    if export.files:
        fields["Mission files"] = f"{len(export.files)} in {FLIGHTS_DIRECTORY}/. {describe_audit(ground)}"
        fields["Pilot's page"] = str(directory.path / PILOT_PAGE_FILE)
    else:
        fields["Mission files"] = f"none, since {export.error_message}"
    if pilot_page.aircraft_warning:
        fields["Aircraft"] = pilot_page.aircraft_warning
    if archive:
        fields["Superseded files"] = f"moved to {archive.name}/, since they are not this plan's. Do not fly them"
    return GroundSummary(fields, [pilot_page.render_report_section()])
