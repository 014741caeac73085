"""From a file of fields to mission files, through `fedsense plan`."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import shapely
from shapely import box

import fedsense
from fedsense.reproduction.planning.random_fields import generate_concave_field
from strategies.errors import BadInputError
from tests.support.footprints import enters_any_hole
from tests.support.missions import make_reference_mission
from uav.audit import audit_files
from uav.export.audit_requirements import build_requirements
from uav.export.exporter import export_mission_files
from uav.geospatial.projection import Projection
from uav.physics.radio import compute_efficiencies
from uav.planning import load_mission, plan_mission

PROJECTION = Projection(-33.9, 151.2)
SERVER_POSITION = "mission.ground.server_latitude_deg=50", "mission.ground.server_longitude_deg=8"
NO_BUDGET = "mission.airframe.energy_budget_j=null"


def write_site(directory, *fields, server=True):
    shapes = [*fields, shapely.Point(0, 0)] if server else fields
    geometries = [shapely.transform(shape, PROJECTION.to_degrees) for shape in shapes]
    features = [{"type": "Feature", "properties": {}, "geometry": shape.__geo_interface__} for shape in geometries]
    (directory / "my farm.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return directory / "my farm.geojson"


def build_mission_values(file, uavs, **sections):
    values = make_reference_mission(
        "airframe.energy_budget_j=null", "compute.min_samples=5", "convergence.target_gap=2"
    ).model_dump()
    return values | {"uavs": uavs, "ground": {"file": file}} | sections


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_exported_flights_cover_a_field_and_keep_out_of_its_holes(tmp_path, seed):
    field = generate_concave_field(seed, max_hole_count=3)
    schedule = ("sequential", "continuous")[seed % 2]
    values = build_mission_values(write_site(tmp_path, field), 1 + seed // 2, battery={"capacity_wh": 22})
    planning_result = plan_mission(values, None, schedule, 8)
    assert min(map(len, planning_result.replay.sorties)) > 1
    assert shapely.union_all(planning_result.evaluation.fleet.areas.shapes).area > 0.99 * field.area
    holes = tuple(shapely.transform(shapely.Polygon(ring), PROJECTION.to_degrees) for ring in field.interiors)
    assert (
        audit_files(
            export_mission_files(planning_result),
            replace(build_requirements(planning_result.evaluation), obstacles=holes),
        )
        == []
    )


@pytest.mark.slow
def test_a_small_link_error_in_the_replay_does_not_grow_over_the_rounds(tmp_path, monkeypatch):
    def compute_reduced_efficiencies(radio, squared_distance_m2):
        return [0.995 * efficiency for efficiency in compute_efficiencies(radio, squared_distance_m2)]

    monkeypatch.setattr("uav.flying.replay.compute_efficiencies", compute_reduced_efficiencies)
    file = write_site(tmp_path, box(20, 20, 160, 140) - box(70, 60, 100, 90))
    directory = fedsense.plan(f"mission.ground.file={file}", "drone=astro", "wire_bits=8", "schedule=continuous")
    plan = json.loads((directory / "plan.json").read_text())
    assert plan["replay"]["faults"] == []
    assert plan["replay"]["time_s"] == pytest.approx(plan["worst_time_s"], rel=0.01)
    assert (directory / "flights").exists()


@pytest.mark.slow
def test_uavs_that_share_a_field_finish_together(tmp_path):
    field = generate_concave_field(7, max_hole_count=1, radius_m=330)
    evaluation = plan_mission(build_mission_values(write_site(tmp_path, field), 3), None, "sequential", 8).evaluation
    assert sum(shape.area for shape in evaluation.fleet.areas.shapes) == pytest.approx(field.area, rel=1e-4)
    assert np.ptp(evaluation.phase_s.sum(1)) < 0.05 * evaluation.round_time_s
    assert np.ptp(evaluation.phase_s[:, 1]) < 0.15 * evaluation.round_time_s


@pytest.mark.slow
def test_narrow_adjacent_plots_are_flown_along_their_length(tmp_path):
    file = write_site(tmp_path, *(box(20, y_m, 220, y_m + 12) for y_m in range(0, 48, 12)))
    directory = fedsense.plan(f"mission.ground.file={file}", "mission.uavs=null", "drone=astro", "schedule=sequential")
    directions_deg = [uav["direction_deg"] for uav in json.loads((directory / "plan.json").read_text())["uavs"]]
    assert np.sin(np.radians(directions_deg)) == pytest.approx([0] * 4, abs=0.5)


@pytest.mark.slow
def test_link_limited_fields_are_split_into_radial_strips(tmp_path):
    values = build_mission_values(write_site(tmp_path, box(20, -60, 420, 60)), 3)
    shortest_route_result = plan_mission(load_mission(values), None, "continuous", 8)
    selected_result = plan_mission(values, None, "continuous", 8)
    assert max(shape.bounds[0] for shape in selected_result.evaluation.fleet.areas.shapes) < 60
    assert selected_result.evaluation.worst_time_s < 0.8 * shortest_route_result.evaluation.worst_time_s


@pytest.mark.slow
def test_the_training_floor_is_that_of_the_best_sequential_division_of_a_field(tmp_path):
    # The two schedules divide this triangle differently. The continuous one's division alone would need 4,185 images.
    values = build_mission_values(write_site(tmp_path, shapely.Polygon([(30, 0), (330, 0), (330, 200)])), 2)
    values["convergence"]["target_gap"] = 1
    sequential = plan_mission(values, None, "sequential", 8)
    continuous = plan_mission(values, None, "continuous", 8)
    assert continuous.mission.uavs != sequential.mission.uavs
    assert sequential.evaluation.plan.image_count <= continuous.evaluation.plan.image_count < 4000


def test_a_field_that_fills_a_hole_is_flown_and_an_island_is_refused(tmp_path):
    ring = box(30, 30, 230, 230) - box(80, 80, 180, 180)
    assert not load_mission(
        build_mission_values(write_site(tmp_path, ring, box(80.2, 80, 180, 179.9)), None)
    ).ground.no_fly_wkt
    with pytest.raises(ValueError, match="no path from the server to field 1"):
        load_mission(build_mission_values(write_site(tmp_path, ring, box(110, 110, 150, 150)), None))


def test_the_hole_of_a_field_that_is_not_flown_is_avoided_too(tmp_path):
    hole = box(80, -30, 120, 30)
    values = build_mission_values(write_site(tmp_path, box(50, -60, 150, 60) - hole, box(200, -20, 300, 20)), 1)
    values["ground"]["select"] = [1]
    assert not enters_any_hole(plan_mission(values, None, "sequential").evaluation.legs[0].end_m, [hole])


def test_flights_keep_clear_of_a_plans_fence_which_stays_in_the_files(tmp_path):
    def get_vertices(shape):
        return PROJECTION.to_degrees(shape.exterior.coords[:-1])[:, ::-1].tolist()

    fence = box(20, -40, 70, 40)
    home = [PROJECTION.latitude_deg, PROJECTION.longitude_deg, 30]
    survey = {"type": "ComplexItem", "complexItemType": "survey", "polygon": get_vertices(box(50, -60, 200, 60))}
    fences = {"polygons": [{"inclusion": False, "polygon": get_vertices(fence)}], "circles": []}
    mission = {"items": [survey], "plannedHomePosition": home}
    (tmp_path / "a.plan").write_text(json.dumps({"fileType": "Plan", "mission": mission, "geoFence": fences}))
    planning_result = plan_mission(
        build_mission_values(tmp_path / "a.plan", 1, battery={"capacity_wh": 77}), None, "sequential"
    )
    assert shapely.LineString(planning_result.evaluation.legs[0].end_m).distance(fence) > 5
    exported_plan = json.loads(export_mission_files(planning_result)["uav-0-sortie-01.plan"])
    assert exported_plan["mission"]["plannedHomePosition"] == home
    assert len(exported_plan["geoFence"]["polygons"]) == 1


@pytest.mark.slow
def test_the_command_writes_the_files_and_its_config_repeats_it(tmp_path):
    write_site(tmp_path, box(30, 30, 130, 200), box(-200, 20, -40, 90), box(20, -150, 90, -30))
    overrides = "mission.ground.file=my farm.geojson", "mission.uavs=null", "drone=small", "schedule=sequential"
    directory = fedsense.plan(*overrides, "out=first")
    plan = json.loads((directory / "plan.json").read_text())
    assert [uav["area_m2"] for uav in plan["uavs"]] == pytest.approx([17_000, 11_200, 8_400], rel=1e-4)
    names = {f"uav-{k}-sortie-{n + 1:02}" for k, uav in enumerate(plan["uavs"]) for n in range(len(uav["sorties"]))}
    expected = {f"{name}{suffix}" for name in names for suffix in (".plan", ".waypoints")} | {"mission.geojson"}
    assert {file.name for file in (directory / "flights").iterdir()} == expected
    repeat = [sys.executable, "-m", "fedsense", "plan", "--config-dir", ".", "--config-name", "config", "out=again"]
    subprocess.run(repeat, check=True, cwd=directory)
    assert json.loads((directory / "again" / "plan.json").read_text())["uavs"] == plan["uavs"]


@pytest.mark.slow
def test_a_plan_that_breaks_a_limit_is_not_exported(tmp_path, capsys):
    overrides = *SERVER_POSITION, "drone=small", "schedule=sequential"
    assert (fedsense.plan(*overrides) / "flights" / "uav-1-sortie-01.plan").exists()
    assert not (fedsense.plan(*overrides, "planner=fixed_flight") / "flights").exists()
    assert "none, since the plan breaks a constraint: (15)" in capsys.readouterr().out


def test_a_mission_without_a_battery_gets_no_files_and_is_told_what_to_set(capsys):
    assert not (fedsense.plan(*SERVER_POSITION, "schedule=sequential") / "flights").exists()
    assert "drone=NAME, or set mission.battery.capacity_wh" in " ".join(capsys.readouterr().out.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("field", "overrides", "message"),
    [
        (shapely.Polygon([(50, 50), (150, 150), (150, 50), (50, 150)]), (), "crosses itself"),
        (box(3000, 0, 3100, 100), (), "field 0 is out of radio range: it reaches 3,102 m from the server"),
        (box(30, 0, 400, 100), ["mission.radio.range_m=300"], "out of radio range"),
        (box(30, 0, 400, 100), ["mission.battery.capacity_wh=1", NO_BUDGET], "too small for one track"),
        (box(-90, -90, 90, 90) - box(-9, -9, 9, 9), (), "the server is in a hole"),
        (box(30, 0, 90, 100), ["mission.ground.server_latitude_deg=95"], "mission.ground.server_latitude_deg: "),
        (box(30, 0, 90, 100), ["mission.ground.server_latitude_deg=5"], "are both needed"),
        (box(30, 0, 90, 100), ["mission.uavs=0"], "a number from 1"),
        (box(30, 0, 90, 100), ["mission.ground.select=[north]"], "there is no field 'north'"),
    ],
)
def test_invalid_sites_are_refused_with_the_cause(tmp_path, field, overrides, message):
    file = write_site(tmp_path, field)
    with pytest.raises(BadInputError, match=message):
        fedsense.plan(f"mission.ground.file={file}", *overrides)
    assert list(tmp_path.iterdir()) == [file]


def test_a_file_without_a_server_asks_for_one(tmp_path):
    with pytest.raises(BadInputError, match=r"server_latitude_deg.*corner at -33\.9"):
        fedsense.plan(f"mission.ground.file={write_site(tmp_path, box(0, 0, 50, 50), server=False)}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (("mission.uavs.0.x_m=4000",), "UAV 0 is out of radio range.*the energy budget"),
        (("mission.uavs.0.x_m=30000", NO_BUDGET), "UAV 0 is out of radio range"),
        (("mission.uavs.0.x_m=1600", "drone=small"), "UAV 0 is out of radio range"),
        (("mission.uavs=3",), "or else ground.file"),
        (("+mission.radio.wire_share=0.5",), "is derived from wire_bits"),
        (("wire_bits=4",), "wire_bits: "),
        (("schedule=both",), "schedule: "),
    ],
)
def test_bad_missions_without_a_file_are_refused(overrides, message):
    with pytest.raises(BadInputError, match=message):
        fedsense.plan(*overrides)
