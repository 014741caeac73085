"""The `fedsense plan` command."""

from pathlib import Path
from typing import Any, Literal

from server_app.inputs.fingerprints import fingerprint_inputs, use_imported_modules
from server_app.inputs.record import write_fingerprints
from server_app.output.directory import PLAN_FILE, REPORT_FILE, OutputConfig, OutputDirectory
from server_app.output.plan_files import describe_planner, write_plan_files
from server_app.reports import page
from server_app.reports.plan_report import render_plan_charts
from server_app.reports.terminal import print_summary, print_table
from strategies.common.instantiation import Component, build_component
from strategies.errors import convert_input_errors
from uav.export.result import MissionExport
from uav.mission import Schedule
from uav.plan import Planner
from uav.planning import PlanningResult, plan_mission
from uav.summary import tables


class PlanConfig(OutputConfig, frozen=True):
    seed: int
    schedule: Schedule | None = None
    wire_bits: Literal[32, 16, 8] = 32
    planner: Component
    mission: dict[str, Any]  # not expanded, so that the UAVs in config.yaml still inherit the mission's values


def write_plan(config: PlanConfig) -> Path:
    """Plan the mission, write and print the results, and return the output directory."""
    fingerprints = fingerprint_inputs(config.model_dump(mode="json"))
    planner = build_component("planner", config.planner, Planner)  # type: ignore[type-abstract]
    with convert_input_errors("mission"):
        result = plan_mission(config.mission, planner, config.schedule, config.wire_bits)
    directory = OutputDirectory.create(config)
    write_fingerprints(directory.path, use_imported_modules(fingerprints))
    write_and_print_plan(directory, result, describe_planner(planner))
    return directory.path


def write_and_print_plan(directory: OutputDirectory, result: PlanningResult, planner_description: str) -> None:
    """Write the plan's files and its report, and print its tables and summary."""
    ground_summary = write_plan_files(directory, result, planner_description, MissionExport.from_plan(result))
    evaluation = result.evaluation
    summary_fields = {"Planner": planner_description} | tables.build_summary_fields(result) | ground_summary.fields
    printed_tables = {"Each UAV": tables.build_uav_table(evaluation)}
    if result.mission.has_climbs and result.replay:
        printed_tables["Sorties, as replayed"] = tables.build_sortie_table(result.mission, result.replay)
    report_tables = {"Which constraints bind": tables.build_constraint_table(evaluation)} | printed_tables

    sections = [page.render_table((), summary_fields.items()), *ground_summary.report_sections]
    sections += render_plan_charts(result)
    for title, (header, rows) in report_tables.items():
        sections += [page.render_heading(title), page.render_table(header, rows)]
    directory.write_file(REPORT_FILE, page.render_document(f"fedsense plan {directory.path.name}", sections, directory))

    for header, rows in printed_tables.values():
        print_table([heading.replace(" ", "\n") for heading in header], rows)
    print_summary(summary_fields)
    for violation in evaluation.broken:
        print(f"  {violation}")
    print_summary({"Plan": str(directory.path / PLAN_FILE), "Report": str(directory.path / REPORT_FILE)})
