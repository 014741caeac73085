"""The summary, the tables, the charts and the pilot's page of an accumulate plan."""

import re

import numpy as np
import pytest

from server_app.reports.accumulate_charts import render_accumulate_charts
from server_app.reports.pilot_page.document import PilotPage
from server_app.reports.pilot_page.tables import format_duration
from tests.support.learning_curves import CURVE
from tests.support.missions import make_reference_mission, replace_settings
from uav.export.result import MissionExport
from uav.planning import plan_mission
from uav.summary import tables
from uav.summary.figures import draw_flight_map

GROUND_OVERRIDES = (
    "ground.server_latitude_deg=50",
    "ground.server_longitude_deg=9",
    "battery.capacity_wh=40",
    "compute.capacitance=4e-25",  # 50 W
    "accumulation.trained_images=9000",
)


def plan_accumulate(*overrides):
    return plan_mission(make_reference_mission(*overrides), None, "accumulate", 8)


def get_first_uav_row(result):
    header, rows = tables.build_uav_table(result.evaluation)
    return dict(zip(header, rows[0], strict=True))


@pytest.fixture(scope="module")
def reference_result():
    return plan_accumulate()


@pytest.fixture(scope="module")
def partial_result():
    return plan_accumulate("accumulation.stored_images=60", "accumulation.rounds=4")


def test_the_summary_says_that_rounds_are_assumed_unless_they_are_set(reference_result, partial_result):
    fields = tables.build_summary_fields(reference_result)
    assert "assumed" in fields["Rounds"]
    assert not {"True mean", "Without dropouts", "Ground power"} & set(fields)
    assert "dropouts" not in fields["Training"]
    assert "assumed" not in tables.build_summary_fields(partial_result)["Rounds"]


def test_the_uav_table_has_the_stored_images_and_the_landing(reference_result):
    expected = {"stored images": "196", "epochs /round": "2.70", "sweeps": "1.00", "landing s": "306"}
    assert expected.items() <= get_first_uav_row(reference_result).items()


def test_the_constraint_table_names_only_uavs(reference_result):
    _, rows = tables.build_constraint_table(reference_result.evaluation)
    assert ["(15) fraction of valid images", "0.84 ≥ 0.84", "binds: UAV 0, 1"] in rows
    assert ["(15) sensing probability", "0.84 ≥ 0.84", "binds"] in rows


def test_an_area_that_is_not_covered_is_reported(reference_result, partial_result):
    assert tables.build_summary_fields(partial_result)["Coverage"].startswith("NOT complete for UAV 0, 1")
    assert "NOT" not in tables.build_summary_fields(reference_result)["Coverage"]


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["sequential", "accumulate"])
def test_a_target_gives_the_predicted_score_with_its_error(schedule):
    mission = replace_settings(make_reference_mission(), "convergence", target_map50=0.4, learning_curve=CURVE)
    fields = tables.build_summary_fields(plan_mission(mission, None, schedule, 8))
    assert 0.4 <= float(re.search(r"predicted mAP50 ([\d.]+) ± 0\.020", fields["Training"])[1]) < 0.5
    assert "assumed" not in fields["Training"] + fields["Rounds"]


def test_the_map_shows_only_the_tracks_that_are_flown(partial_result):
    [axes] = draw_flight_map(partial_result.evaluation).axes
    points_m = {lines.get_label(): np.vstack(lines.get_segments()) for lines in axes.collections[2:]}
    last_track_y_m = 70 + 1.5 * 200 / 18  # the second of 18
    assert points_m["scan"][:, 1].max() == pytest.approx(last_track_y_m)
    assert points_m["transit"][:, 1].max() == pytest.approx(last_track_y_m)


def test_the_time_chart_shows_the_stay_on_the_pad(reference_result):
    evaluation = reference_result.evaluation
    html = "".join(render_accumulate_charts(evaluation))

    def parse_bars_px(colour):
        path = re.search(f'<path fill="{colour}" d="(.*?)"', html, re.DOTALL)[1]
        return np.array(re.findall(r"M([\d.]+) [\d.]+H([\d.]+)", path), float)

    start_px = parse_bars_px("#9467bd").min()
    landing_px, end_px = parse_bars_px("#b4bcc6")[0]
    expected_fraction = evaluation.landing_s[0] / evaluation.total_time_s
    assert (landing_px - start_px) / (end_px - start_px) == pytest.approx(expected_fraction, abs=0.001)
    assert len(parse_bars_px("#2ca02c")) == 2 * evaluation.plan.rounds


@pytest.mark.slow
def test_the_pilot_learns_how_long_the_computer_stays_on_and_when_it_needs_ground_power():
    result = plan_accumulate(*GROUND_OVERRIDES)
    export = MissionExport.from_plan(result)
    html = PilotPage(result, export).render_document("farm").decode()
    assert f"after its last landing, until {format_duration(result.evaluation.total_time_s)}" in html
    assert "ground power" not in html
    assert get_first_uav_row(result)["batteries"] == "1"

    longer = result.replace_rounds(60)
    html = PilotPage(result, export, longer).render_document("farm").decode()
    reserve_times_s = [int(use.reserve_time_s) for use in longer.evaluation.battery_use]
    assert f"until {format_duration(longer.evaluation.total_time_s)}" in html
    assert f"UAV 0 needs ground power or a fresh battery by\n{format_duration(reserve_times_s[0])}" in html
    assert f"UAV 0, 1 by {min(reserve_times_s):,} s" in tables.build_summary_fields(longer)["Ground power"]
    assert get_first_uav_row(longer)["batteries"] == "2"
