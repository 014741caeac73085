"""The pilot's page, compared with the mission files that it describes."""

import json
import re
import subprocess
import sys
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from rasterio.transform import from_origin

import fedsense
from server_app.config.composition import compose_config, resolve_config
from server_app.reports.pilot_page.aircraft import get_aircraft_warning
from server_app.reports.pilot_page.contours import compute_contours
from server_app.reports.pilot_page.document import PilotPage
from server_app.reports.pilot_page.svg import VIEW_UNITS, Viewport, get_uav_colour
from uav.exact import compute_times_by_rounds
from uav.export.result import MissionExport, describe_min_altitude
from uav.geospatial.projection import Projection
from uav.geospatial.terrain import load_terrain
from uav.mission import Mission
from uav.planning import plan_mission
from uav.summary.figures import draw_plan_figure

SERVER = Projection(50, 9)
SERVER_OVERRIDES = ("mission.ground.server_latitude_deg=50", "mission.ground.server_longitude_deg=9")
FAST_OVERRIDES = ("schedule=sequential", "wire_bits=8", "mission.convergence.target_gap=2")
SERVER_ELEVATION_M = 300
EASTWARD_SLOPE = 0.1
UNSAFE_TEXT = '<script>"&amp;\x1b'


def compose_mission(*overrides):
    return resolve_config(compose_config(overrides, "plan"))["mission"]


def write_slope(path):
    """Write a synthetic plane that rises to the east, and covers 500 m around the server."""
    heights_m = np.tile(SERVER_ELEVATION_M + EASTWARD_SLOPE * np.arange(-500, 501, 10.0), (101, 1))
    crs = "+proj=aeqd +lat_0=50 +lon_0=9 +ellps=WGS84"
    transform = from_origin(-505, 505, 10, 10)
    with rasterio.open(path, "w", "GTiff", 101, 101, 1, crs, transform, "float32") as dataset:
        dataset.write(heights_m, 1)
    return path


def write_survey(path):
    """Write a QGroundControl plan: a survey at 30 m, a circular fence of 15 m radius in it, and a rally point."""

    def convert_to_degrees(points_m):
        return SERVER.to_degrees(points_m)[:, ::-1].tolist()

    camera = {"DistanceToSurface": 30, "DistanceMode": 1, "SideOverlap": 20, "FrontalOverlap": 0}
    survey = {
        "type": "ComplexItem",
        "complexItemType": "survey",
        "polygon": convert_to_degrees(shapely.box(40, -100, 240, 100).exterior.coords[:-1]),
        "TransectStyleComplexItem": {"CameraCalc": camera},
    }
    circle_deg, rally_deg = convert_to_degrees([(190, 50), (0, -80)])
    boundary_deg = convert_to_degrees(shapely.box(-70, -140, 280, 140).exterior.coords[:-1])
    plan = {
        "fileType": "Plan",
        "mission": {"items": [survey], "plannedHomePosition": [50, 9, SERVER_ELEVATION_M]},
        "geoFence": {
            "polygons": [{"inclusion": True, "polygon": boundary_deg}],
            "circles": [{"inclusion": False, "circle": {"center": circle_deg, "radius": 15}}],
        },
        "rallyPoints": {"points": [[*rally_deg, 30]]},
    }
    path.write_text(json.dumps(plan))
    return path


@pytest.fixture(scope="module")
def planning_result(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    values = compose_mission("drone=astro", "mission.battery.capacity_wh=150", *FAST_OVERRIDES)
    values["uavs"] = [{"node": UNSAFE_TEXT}, {}]
    values["ground"]["file"] = write_survey(directory / "survey.plan")
    values["ground"]["elevation_file"] = write_slope(directory / "slope.tif")
    return plan_mission(values, None, "sequential", 8)


@pytest.fixture(scope="module")
def export(planning_result):
    export = MissionExport.from_plan(planning_result)
    assert export.error_message is None
    return export


@pytest.fixture(scope="module")
def html(planning_result, export):
    return PilotPage(planning_result, export).render_document("farm").decode()


def parse_rows(html):
    """Return the cells of each table row, by its first cell."""
    rows = {}
    for row in re.findall(r"<tr>(.*?)</tr>", html, re.DOTALL):
        cells = [unescape(re.sub("<.*?>", "", cell)) for cell in re.findall(r"<t[dh].*?>(.*?)</t[dh]>", row, re.DOTALL)]
        rows[cells[0]] = cells[1:]
    return rows


def parse_quantity(cell):
    return float(cell.split()[0].rstrip("%°"))


def parse_duration_s(cell):
    return np.dot(list(map(int, cell.split(":"))), (3600, 60, 1))


def parse_lines(path):
    """Return the polylines of an SVG path, in fractions of the drawing from its top left."""
    return [np.array(line.split(), float).reshape(-1, 2) / VIEW_UNITS for line in path.get("d").split("M")[1:]]


def parse_map(html):
    """Return the first map, and a function that converts its positions to metres by the server and the scale bar."""
    svg = ElementTree.fromstring(re.search(r'(<svg class="map".*?)<div class="scale"', html, re.DOTALL)[1])
    scale_percent, scale_m = map(float, re.search(r'width: ([\d.]+)%"></span> (\d+) m', html).groups())
    width_m = 100 * scale_m / scale_percent
    height_m = width_m / float(svg.get("style").split()[-1])
    server = svg.find(".//path[@class='server']/..")
    origin = np.array([parse_quantity(server.get(axis)) for axis in "xy"]) / 100
    return svg, lambda positions: (positions - origin) * (width_m, -height_m)


def read_items(export, name):
    return np.array([row.split() for row in export.files[f"{name}.waypoints"].decode().splitlines()[1:]], float)


@pytest.mark.slow
def test_pad_rows_match_the_home_positions(html, export):
    rows = parse_rows(html)
    for uav_index in range(2):
        latitude_deg, longitude_deg, elevation_m = read_items(export, f"uav-{uav_index}-sortie-01")[0, 8:11]
        bearing_deg, _, distance_m = pyproj.Geod(ellps="WGS84").inv(9, 50, longitude_deg, latitude_deg)
        position, *cells = rows[f"● {uav_index}"]
        assert list(map(float, position.split(","))) == pytest.approx([latitude_deg, longitude_deg], abs=1e-7)
        assert list(map(parse_quantity, cells[:2])) == pytest.approx([elevation_m, distance_m], abs=0.06)
        assert cells[2] == (f"{round(bearing_deg) % 360:03}°" if distance_m > 0.1 else "")
    assert rows["R1"][2:] == ["80.0 m", "180°"]


def test_sortie_rows_match_the_files_and_the_plan(html, export, planning_result):
    rows = parse_rows(html)
    assert {f"{name}.plan" for name in rows if "sortie" in name} == {name for name in export.files if ".plan" in name}
    for uav_index, values in enumerate(planning_result.to_dict()["uavs"]):
        assert len(values["sorties"]) > 1
        for sortie_number, sortie in enumerate(values["sorties"], 1):
            name = f"uav-{uav_index}-sortie-{sortie_number:02}"
            launch, duration, used_energy, remaining, item_count, max_altitude = rows[name]
            items = read_items(export, name)
            assert parse_duration_s(launch) == round(sortie["start_s"])
            assert parse_duration_s(duration) == round(sortie["duration_s"])
            assert parse_quantity(used_energy) == pytest.approx(sortie["energy_j"] / 3600, abs=0.05)
            assert parse_quantity(remaining) == pytest.approx(100 - sortie["energy_j"] / 3600 / 1.5, abs=0.5)
            assert parse_quantity(max_altitude) == pytest.approx(items[1:, 10].max(), abs=0.5)
            assert int(item_count) == len(items)


def test_the_map_shows_every_waypoint_and_fence_to_scale(html, export):
    svg, convert_to_metres = parse_map(html)
    for uav_index in range(2):
        paths = svg.find(f".//g[@color='{get_uav_colour(uav_index)}']")
        routes = shapely.MultiLineString([convert_to_metres(line) for path in paths for line in parse_lines(path)])
        names = [Path(name).stem for name in export.files if re.fullmatch(rf"uav-{uav_index}-.*\.plan", name)]
        items = np.vstack([read_items(export, name) for name in names])
        waypoints_m = SERVER.to_metres(items[items[:, 3] == 16][:, [9, 8]])
        assert shapely.distance(routes, shapely.points(waypoints_m)).max() < 0.3
    (circle,) = parse_lines(svg.find(".//path[@class='exclusion']"))
    assert np.linalg.norm(convert_to_metres(circle) - (190, 50), axis=1) == pytest.approx(15, abs=0.5)
    (boundary,) = parse_lines(svg.find(".//path[@class='inclusion']"))
    assert shapely.Polygon(convert_to_metres(boundary)).bounds == pytest.approx((-70, -140, 280, 140), abs=0.3)


def test_the_profile_keeps_its_height_above_the_terrain(html, planning_result):
    svg = ElementTree.fromstring(re.search(r'<div class="profile">(.*?)</div>', html, re.DOTALL)[1])
    terrain, floor, flight = (parse_lines(path)[0] for path in svg.iter("path"))
    floor_height = terrain[1, 1] - floor[0, 1]
    heights_m = 30 * (np.interp(flight[:, 0], *terrain[1:-1].T) - flight[:, 1]) / floor_height
    assert 30 * np.ptp(floor[:, 1]) / floor_height == pytest.approx(EASTWARD_SLOPE * 240, abs=4)
    assert heights_m[[0, -1]] == pytest.approx(0, abs=0.3)
    assert np.median(heights_m) == pytest.approx(planning_result.evaluation.plan.uavs[0].altitude_m, rel=0.09)


def test_the_page_is_self_contained_and_escapes_users_text(html):
    assert not re.findall("<script|src=|href=|url\\(|\x1b", html)
    assert r'UAV 0: <script>"&amp;\x1b' in unescape(html)


def test_the_settings_name_their_sources(html):
    rows = parse_rows(html)
    assert rows["Floor"] == ["30 m above the terrain, from the survey in mission.ground.file"]
    assert rows["Side overlap"] == ["at least 20%, from the survey in mission.ground.file"]
    assert rows["Climb"][0] == "2.5 m/s"  # the Astro itself has 4
    assert rows["Speed"][0] == "up to 10 m/s"  # the Astro itself has 15
    assert rows["Terrain"] == ["slope.tif"]
    assert "<li>Every leg keeps between the floor and the ceiling.</li>" in html
    assert "upload fence.txt and rally.txt" in html


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("flight.min_altitude_m=8", "20 m above the terrain, assumed: the default of mission.ground.min_altitude_m"),
        ("flight.min_altitude_m=23", "23 m above the terrain, from mission.flight.min_altitude_m"),
        ("ground.min_altitude_m=12", "12 m above the terrain, from mission.ground.min_altitude_m"),
        ("ground.min_altitude_m=5", "8 m above the terrain, from mission.flight.min_altitude_m"),
    ],
)
def test_the_floor_names_its_source_also_after_a_checkpoint(override, expected):
    mission = Mission.model_validate(compose_mission(*SERVER_OVERRIDES, f"mission.{override}"))
    assert describe_min_altitude(mission) == expected
    assert describe_min_altitude(Mission.model_validate(mission.model_dump(mode="json"))) == expected


def test_a_failed_export_shows_its_error_and_no_flights(planning_result):
    page = PilotPage(planning_result, MissionExport({}, UNSAFE_TEXT))
    for html in (page.render_document("farm").decode(), page.render_report_section()):
        assert r'since <script>"&amp;\x1b' in unescape(html)
        assert not re.findall('<script|class="(?:track|transit|pad)"|uav-0-sortie|audit|href', html)


def test_contours_are_at_their_elevation_and_end_with_the_coverage(tmp_path):
    terrain = load_terrain(write_slope(tmp_path / "slope.tif"), SERVER, (-100, -100, 300, 100))
    contours = compute_contours(terrain, Viewport(-200, -200, 400, 200))
    points_m = np.vstack(contours.lines_m)
    assert contours.interval_m == 2
    assert shapely.dwithin(terrain.coverage, shapely.points(points_m), 0.01).all()
    assert len(contours.labels) >= 9
    for point_m, elevation_m in contours.labels:
        assert elevation_m == pytest.approx(SERVER_ELEVATION_M + EASTWARD_SLOPE * point_m[0], abs=0.01)


@pytest.mark.parametrize(("preset", "is_dji"), [("small", True), ("large", True), ("astro", False)])
def test_dji_presets_are_recognised(preset, is_dji):
    mission = Mission.model_validate(compose_mission(f"drone={preset}", "mission.battery.capacity_wh=100"))
    assert (f"drone={preset} is a DJI" in (get_aircraft_warning(mission) or "")) == is_dji


@pytest.mark.slow
def test_the_command_links_the_page_without_loading_matplotlib():
    command = [sys.executable, "-X", "importtime", "-m", "fedsense", "plan", "drone=small", "out=out"]
    result = subprocess.run([*command, *SERVER_OVERRIDES, *FAST_OVERRIDES], capture_output=True, text=True, check=True)
    assert "jinja2" in result.stderr
    assert not re.findall("matplotlib|rasterio", result.stderr)
    assert "They passed the audit, for flat ground" in result.stdout
    assert "20 m above the terrain, assumed" in result.stdout
    assert "cannot load these files" in result.stdout
    assert 'href="pilot.html"' in Path("out/report.html").read_text()
    assert "uav-1-sortie-01" in Path("out/pilot.html").read_text()


def test_a_plan_without_a_battery_names_the_missing_key():
    directory = fedsense.plan(*SERVER_OVERRIDES, *FAST_OVERRIDES)
    assert "mission.battery.capacity_wh" in (directory / "pilot.html").read_text()
    assert not (directory / "flights").exists()


def test_the_rounds_plot_needs_several_points():
    evaluation = plan_mission(compose_mission(), None, "sequential").evaluation
    candidates = compute_times_by_rounds(evaluation.fleet.mission, evaluation)
    assert len(draw_plan_figure(evaluation, candidates).axes) == 4
    assert len(draw_plan_figure(evaluation, candidates[:1]).axes) == 3
