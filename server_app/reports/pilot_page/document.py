"""Assembles the pilot's page."""

from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from server_app.output.directory import FLIGHTS_DIRECTORY, PILOT_PAGE_FILE
from server_app.reports import page
from server_app.reports.pilot_page import tables
from server_app.reports.pilot_page.aircraft import get_aircraft_warning
from server_app.reports.pilot_page.maps import SiteMaps
from server_app.reports.pilot_page.profiles import Profile
from server_app.reports.pilot_page.site import SiteGeometry
from server_app.reports.pilot_page.styles import DRAWING_STYLE, PAGE_STYLE
from server_app.reports.pilot_page.svg import get_uav_colour
from server_app.reports.pilot_page.template import NO_FILES_TEMPLATE, PAGE_TEMPLATE, REPORT_SECTION_TEMPLATE
from server_app.reports.templates import render_template
from uav.export.result import MissionExport, describe_audit
from uav.geometry.paths import compute_leg_lengths_m
from uav.plan import UavPlan
from uav.planning import PlanningResult
from uav.schedules.accumulate.batteries import BatteryUse
from uav.schedules.accumulate.evaluation import AccumulateEvaluation


class _UavSection(NamedTuple):
    node: str | None
    plan: UavPlan
    pad: tables.Position
    profile: Markup
    profile_sortie_number: int
    sorties: list[tables.SortieRow]


class PilotPage:
    """The page of a plan on real ground. Without files it shows the reason and the site, but no routes or pads.

    Args:
        executed_plan: The plan with a run's number of rounds, which determines the stay on the pad.
    """

    def __init__(
        self, planning_result: PlanningResult, export: MissionExport, executed_plan: PlanningResult | None = None
    ) -> None:
        self._executed_plan = executed_plan or planning_result
        self._planning_result = planning_result
        self._export = export
        self._site = SiteGeometry.from_plan(planning_result, has_files=bool(export.files))
        self._maps = SiteMaps(self._site)
        self.aircraft_warning = get_aircraft_warning(planning_result.mission) if export.files else None

    def render_document(self, name: str) -> bytes:
        """Return the whole page, with the plan's or run's `name` in its title."""
        if not self._export.files:
            return page.render_document(f"No flights for {name}", [self._render(NO_FILES_TEMPLATE)])
        mission = self._planning_result.mission
        assert mission.ground
        uavs = [self._build_uav_section(uav_index) for uav_index in range(len(mission.uavs))]
        sorties = [sortie for uav in uavs for sortie in uav.sorties]
        evaluation = self._executed_plan.evaluation
        battery_use: list[BatteryUse] = []
        training_end_s = None
        if isinstance(evaluation, AccumulateEvaluation):
            battery_use = evaluation.battery_use
            training_end_s = float(evaluation.events.upload_end_s.max())
        body = self._render(
            PAGE_TEMPLATE,
            format_duration=tables.format_duration,
            get_uav_colour=get_uav_colour,
            uavs=uavs,
            sortie_count=len(sorties),
            end_s=max(sortie.launch_s + sortie.duration_s for sortie in sorties),
            battery_use=battery_use,
            training_end_s=training_end_s,
            flights_directory=FLIGHTS_DIRECTORY,
            audit_statement=describe_audit(mission.ground),
            separate_uploads=[name for name in self._export.files if name.endswith(".txt")],
            aircraft_warning=self.aircraft_warning,
            has_terrain=self._site.terrain is not None,
            pad_close_up=self._maps.render_pad_close_up(),
            server=tables.compute_position(self._site, np.zeros(3)),
            rally_points=[tables.compute_position(self._site, point_m) for point_m in self._site.rally_points_m],
            settings=tables.describe_settings(mission),
            autopilot_limits=tables.list_autopilot_limits(mission),
        )
        return page.render_document(f"Flights for {name}", [body])

    def render_report_section(self) -> Markup:
        """Return the map and a link to the page, for report.html."""
        return self._render(REPORT_SECTION_TEMPLATE, page_name=PILOT_PAGE_FILE)

    def _render(self, template: str, **values: object) -> Markup:
        return render_template(
            template,
            drawing_style=DRAWING_STYLE,
            page_style=PAGE_STYLE,
            export=self._export,
            overview=self._maps.overview,
            **values,
        )

    def _build_uav_section(self, uav_index: int) -> _UavSection:
        mission = self._planning_result.mission
        replay = self._planning_result.replay
        assert replay
        sorties = self._site.sorties_by_uav[uav_index]
        longest_sortie = max(sorties, key=lambda sortie: compute_leg_lengths_m(sortie.points_m).sum())
        return _UavSection(
            node=mission.uavs[uav_index].node,
            plan=self._planning_result.evaluation.plan.uavs[uav_index],
            pad=tables.compute_position(self._site, self._site.pads_m[uav_index]),
            profile=Profile.from_sortie(longest_sortie, self._site.terrain).render(mission.flight.min_altitude_m),
            profile_sortie_number=longest_sortie.number,
            sorties=[
                tables.build_sortie_row(sortie, log, mission.uavs[uav_index].battery, self._export.files)
                for sortie, log in zip(sorties, replay.sorties[uav_index], strict=True)
            ],
        )
