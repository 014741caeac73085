"""Writes the output of `fedsense profile`: the profiled mission, the report and the printed summary."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from markupsafe import Markup
from omegaconf import OmegaConf

from server_app.output.directory import PROFILED_MISSION_FILE, REPORT_FILE, OutputDirectory
from server_app.reports import page
from server_app.reports.terminal import print_summary

PROFILE_OPTION = PurePath(PROFILED_MISSION_FILE).stem  # of the config groups in a profile's directory


@dataclass(frozen=True, kw_only=True)
class ProfileOutput:
    """What one type of measurement adds to a profile."""

    files: dict[str, bytes]  # by path, relative to the output directory
    mission_comments: list[str]  # the source of each value that it sets in the mission
    summary_fields: dict[str, str]
    report_sections: list[Markup]
    overrides_by_command: dict[str, list[str]] = field(default_factory=dict)  # of the commands that use the profile


def write_profile(directory: OutputDirectory, mission_values: dict[str, Any], outputs: Sequence[ProfileOutput]) -> None:
    """Write the profile's files, and print its summary."""
    files = {PROFILED_MISSION_FILE: _format_mission(mission_values, outputs).encode()}
    summary_fields: dict[str, str] = {}
    overrides_by_command = {"plan": [f"mission={PROFILE_OPTION}"]}
    sections: list[Markup] = []
    for output in outputs:
        files |= output.files
        summary_fields |= output.summary_fields
        overrides_by_command |= output.overrides_by_command
        sections += output.report_sections
    command_fields = {
        f"{command.capitalize()} with": shlex.join(
            ["fedsense", command, "--config-dir", str(directory.path), *overrides]
        )
        for command, overrides in overrides_by_command.items()
    }

    for name, content in files.items():
        (directory.path / name).parent.mkdir(exist_ok=True)
        directory.write_file(name, content)
    summary_table = page.render_table((), (summary_fields | command_fields).items())
    title = f"fedsense profile {directory.path.name}"
    directory.write_file(REPORT_FILE, page.render_document(title, [summary_table, *sections], directory))
    print_summary(summary_fields | {"Report": str(directory.path / REPORT_FILE)} | command_fields)


def _format_mission(mission_values: dict[str, Any], outputs: Sequence[ProfileOutput]) -> str:
    comments = [
        *(comment for output in outputs for comment in output.mission_comments),
        "The other values are those of the mission that was profiled, assumed ones included.",
        "If its radio.model_mib was null, it is now the size of that model.",
    ]
    return "".join(f"# {comment}\n" for comment in comments) + OmegaConf.to_yaml(mission_values)
