"""Mission items and mission files, checked with an ideal autopilot and with pymavlink."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
from pymavlink import mavutil, mavwp
from pymavlink.dialects.v20 import common as mavlink2
from shapely.geometry import shape

from tests.support.ideal_autopilot import convert_to_local_m, read_items, simulate_mission_file
from uav.export.mission_files import build_mission_files
from uav.export.mission_items import build_mission_items
from uav.geometry.paths import Sortie
from uav.geospatial.projection import Projection
from uav.geospatial.readers.features import Position
from uav.geospatial.site import read_site
from uav.mission import Fence, Ground, RallyPoint, SourceSettings

# Each leg's end, duration and whether the camera runs.
LEGS = [
    ((0, 0, 40), 10, False),
    ((300, 400, 40), 50, False),
    ((300, 400, 25), 5, False),
    ((400, 400, 25), 20, True),
    ((400, 430, 25), 6, True),
    ((400, 430, 25), 12.7, False),
    ((400, 430, 25), 0, False),
    ((-3600, 430, 25), 800, False),
    ((-3600, 480, 25), 20, True),
    ((-3600, 480, 25), 3, True),
    ((-3600, 0, 25), 40, False),
    ((0, 0, 25), 300, False),
    ((0, 0, 0), 10, False),
]
AREA = shapely.box(-200, 100, 500, 600) - shapely.box(-20, 200, 30, 260)
HOMES = {"zurich": (47.4, 8.5), "fiji": (-16.8, 179.999), "aleutians": (51.9, -179.99), "pole": (-89.9, 30)}
SORTIE_NAME = "uav-0-sortie-01"
FENCES = (
    Fence(inclusion=True, points_deg=((47.391234567891, 8.4), (47.42, 8.4), (47.42, 8.52), (47.39, 8.52))),
    Fence(inclusion=False, points_deg=((47.399, 8.501), (47.399, 8.502), (47.398, 8.5015))),
    Fence(inclusion=True, points_deg=((47.4, 8.49),), radius_m=5000),
    Fence(inclusion=False, points_deg=((47.395, 8.5),), radius_m=31.25),
)
RALLY_POINTS = (
    RallyPoint(latitude_deg=47.401, longitude_deg=8.499, altitude_m=30),
    RallyPoint(latitude_deg=47.402, longitude_deg=8.498, altitude_m=45),
)
SETTINGS = SourceSettings(fences=FENCES, rally_points=RALLY_POINTS)


def make_sortie(legs=LEGS):
    ends, duration_s, capturing = zip(*legs, strict=True)
    points_m = np.array([(0, 0, 0), *ends], float)
    speed_mps = np.linalg.norm(np.diff(points_m[:, :2], axis=0), axis=1) / np.maximum(duration_s, 1e-9)
    return Sortie(0, 1, 60, points_m, np.array(duration_s), speed_mps, np.array(capturing), 40)


def write_mission_files(home=HOMES["zurich"], sorties=None, **ground_settings):
    ground = Ground(server_latitude_deg=home[0], server_longitude_deg=home[1], **ground_settings)
    files = build_mission_files(sorties or [make_sortie()], [AREA], ground, Projection(*home), 412.5)
    for name, content in files.items():
        Path(name).write_bytes(content)
    return files


def build_items(legs):
    """Return the items after home."""
    return build_mission_items(make_sortie(legs), Projection(0, 0), 0)[1:]


@pytest.mark.parametrize("home", HOMES.values(), ids=HOMES)
@pytest.mark.parametrize("suffix", ["plan", "waypoints"])
def test_simulating_a_file_reproduces_the_sortie(home, suffix):
    write_mission_files(home)
    flight = simulate_mission_file(f"{SORTIE_NAME}.{suffix}")
    expected = make_sortie([leg for leg in LEGS if leg[1]])  # without the hover of 0 s
    assert flight.home == (*home, 412.5)
    assert flight.points_m == pytest.approx(expected.points_m, abs=0.01)
    assert flight.speed_mps[[1, 3, 4, 6, 7, 9, 10]].tolist() == [10, 5, 5, 5, 2.5, 12, 12]
    assert flight.hover_s.tolist() == [0, 0, 0, 0, 0, 13, 0, 0, 3, 0, 0, 0]
    assert flight.capturing.tolist() == expected.capturing.tolist()
    first_run = [(300, 400), (340, 400), (380, 400), (400, 420), (400, 430)]
    second_run = [(-3600, 430), (-3600, 470), (-3600, 480)]
    assert flight.images_m[:, :2] == pytest.approx(np.array(first_run + second_run), abs=0.01)


def test_pymavlink_reads_the_same_waypoints():
    write_mission_files()
    loader = mavwp.MAVWPLoader()
    home, items = read_items(f"{SORTIE_NAME}.waypoints")
    loader.load(f"{SORTIE_NAME}.waypoints")
    loaded_home, *loaded_items = [
        (item.command, item.frame, [item.param1, item.param2, item.param3, item.param4, item.x, item.y, item.z])
        for item in loader.wpoints
    ]
    assert tuple(loaded_home[2][4:]) == home
    assert loaded_items == items


def test_items_are_those_that_both_autopilots_accept():
    write_mission_files()
    _, items = read_items(f"{SORTIE_NAME}.plan")
    commands = [22, 178, 16, 178, 16, 206, 16, 16, 206, 19, 16, 178, 206, 16, 178, 19, 206, 16, 16, 21]
    assert [command for command, _, _ in items] == commands
    assert {(command, frame, *params[:4]) for command, frame, params in items} == {
        *((command, 3, 0, 0, 0, None) for command in (21, 22)),
        *((16, 3, hold_s, 2, 0, None) for hold_s in (0, 1)),
        *((178, 2, 1, speed_mps, -1, 0) for speed_mps in (10, 5, 2.5, 12)),
        *((206, 2, trigger_m, 0, 1, 0) for trigger_m in (40, 0)),
        *((19, 3, hover_s, 0, 0, 0) for hover_s in (13, 3)),
    }


def test_a_hover_keeps_the_heading():
    legs = [LEGS[0], ((-30, 0, 40), 3, False), ((-30, 0, 40), 9, False), ((0, 0, 40), 3, False), LEGS[-1]]
    [hover] = [item for item in build_items(legs) if item.command == 19]
    assert hover.params[:4] == (9, 0, 0, 270)


def test_a_plan_has_the_structure_that_qgroundcontrol_saves():
    plan = json.loads(write_mission_files()[f"{SORTIE_NAME}.plan"], parse_constant=pytest.fail)
    items = plan["mission"].pop("items")
    assert plan == {
        "fileType": "Plan",
        "geoFence": {"circles": [], "polygons": [], "version": 2},  # although the area has a hole
        "groundStation": "QGroundControl",
        "mission": {
            "cruiseSpeed": 10,
            "firmwareType": 12,
            "globalPlanAltitudeMode": 1,
            "hoverSpeed": 10,
            "plannedHomePosition": [47.4, 8.5, 412.5],
            "vehicleType": 2,
            "version": 2,
        },
        "rallyPoints": {"points": [], "version": 2},
        "version": 1,
    }
    for index, item in enumerate(items, 1):
        del item["command"]
        params = item.pop("params")
        altitude = {"AMSLAltAboveTerrain": None, "Altitude": params[6], "AltitudeMode": 1}
        altitude_members = {2: {}, 3: altitude}[item.pop("frame")]
        assert item == {"autoContinue": True, "doJumpId": index, "type": "SimpleItem", **altitude_members}
        assert len(params) == 7


def test_waypoints_have_the_structure_that_mission_planner_saves():
    header, *lines = write_mission_files()[f"{SORTIE_NAME}.waypoints"].decode("ascii").splitlines()
    rows = np.array([line.split("\t") for line in lines], float)
    assert header == "QGC WPL 110"
    assert rows[0].tolist() == [0, 1, 0, 16, 0, 0, 0, 0, 47.4, 8.5, 412.5, 1]
    assert rows[1:, [0, 1, 11]].tolist() == [[index, 0, 1] for index in range(1, 21)]
    assert np.isfinite(rows).all()


@pytest.mark.parametrize(
    ("intermediate_legs", "track_s", "expected"),
    [
        pytest.param([], 50, [(16, 1), (178, 1), (206, 40), (16, 0)], id="reduction"),
        pytest.param([], 5, [(16, 0), (178, 1), (206, 40), (16, 0)], id="increase"),
        pytest.param([], 10, [(16, 0), (206, 40), (16, 0)], id="no change"),
        pytest.param([((100, 0, 34), 4, False)], 50, [(16, 0), (178, 1), (16, 0), (206, 40)], id="descent"),
        pytest.param([((100, 0, 40), 0.8, False)], 50, [(16, 0), (178, 1), (19, 1), (206, 40)], id="hover"),
        pytest.param([((100, 0, 40), 0, False)], 50, [(16, 1), (178, 1), (206, 40), (16, 0)], id="empty hover"),
    ],
)
def test_a_speed_command_runs_before_its_leg_is_planned(intermediate_legs, track_s, expected):
    transit = ((100, 0, 40), 10, False)
    track = ((100, 100, 40), track_s, True)
    items = build_items([LEGS[0], transit, *intermediate_legs, track, ((0, 0, 40), 5, False), LEGS[-1]])
    assert [(item.command, item.params[0]) for item in items[2 : 2 + len(expected)]] == expected


def test_speeds_do_not_depend_on_durations():
    sortie = make_sortie()
    with_ramps = replace(sortie, duration_s=sortie.duration_s + np.where(sortie.speed_mps > 0, 3, 0))
    assert (
        write_mission_files(sorties=[with_ramps])[f"{SORTIE_NAME}.waypoints"]
        == write_mission_files()[f"{SORTIE_NAME}.waypoints"]
    )


@pytest.mark.parametrize("suffix", ["plan", "waypoints"])
def test_home_is_the_pad_at_its_own_elevation(suffix):
    relative = make_sortie([LEGS[0], ((300, 0, -25), 60, True), ((0, 0, 40), 60, False), LEGS[-1]])
    write_mission_files(sorties=[replace(relative, points_m=relative.points_m + np.array([35, -17.5, -6]))])
    flight = simulate_mission_file(f"{SORTIE_NAME}.{suffix}")
    assert convert_to_local_m(*flight.home[:2], HOMES["zurich"]) == pytest.approx((35, -17.5), abs=0.01)
    assert flight.home[2] == 406.5
    assert flight.points_m == pytest.approx(relative.points_m, abs=0.01)


@pytest.mark.parametrize("altitude_m", [0, 0.009, -0.009])
def test_a_waypoint_level_with_the_pad_has_a_nonzero_altitude_in_centimetres(altitude_m):
    items = build_items([LEGS[0], ((300, 0, altitude_m), 60, False), ((0, 0, 40), 60, False), LEGS[-1]])
    assert items[2].params[6] == 0.02  # ArduCopter would replace 0 with its current altitude
    assert items[-1].params[6] == 0


def test_every_plan_has_the_fences_and_rally_points():
    files = write_mission_files(sorties=[make_sortie(), replace(make_sortie(), uav=1)], source_settings=SETTINGS)
    for name in (SORTIE_NAME, "uav-1-sortie-01"):
        plan = json.loads(files[f"{name}.plan"])
        assert plan["geoFence"]["polygons"] == [
            {"inclusion": fence.inclusion, "polygon": list(map(list, fence.points_deg)), "version": 1}
            for fence in FENCES[:2]
        ]
        assert plan["geoFence"]["circles"] == [
            {"inclusion": True, "circle": {"center": [47.4, 8.49], "radius": 5000}, "version": 1},
            {"inclusion": False, "circle": {"center": [47.395, 8.5], "radius": 31.25}, "version": 1},
        ]
        assert plan["rallyPoints"] == {"points": [[47.401, 8.499, 30], [47.402, 8.498, 45]], "version": 2}


def test_pymavlink_reads_the_fences_and_rally_points(monkeypatch):
    monkeypatch.setenv("MAVLINK20", "1")
    monkeypatch.setattr(mavutil, "mavlink", mavlink2)
    files = write_mission_files(source_settings=SETTINGS)
    fence_loader = mavwp.MissionItemProtocol_Fence()
    fence_loader.load("fence.txt")
    commands = [(item.command, item.param1) for item in fence_loader.wpoints]
    assert commands == [*[(5001, 4)] * 4, *[(5002, 3)] * 3, (5003, 5000), (5004, 31.25)]
    expected_deg = np.concatenate([fence.points_deg for fence in FENCES])
    assert [(item.x, item.y) for item in fence_loader.wpoints] == pytest.approx(expected_deg, abs=1e-8)
    rally_loader = mavwp.MissionItemProtocol_Rally()
    rally_loader.load("rally.txt")
    rows = [(item.seq, item.command, item.frame, item.x, item.y, item.z) for item in rally_loader.wpoints]
    assert rows == [(0, 5100, 3, 47.401, 8.499, 30), (1, 5100, 3, 47.402, 8.498, 45)]
    for name in ("fence.txt", "rally.txt"):  # Mission Planner would discard a row with index 0
        assert files[name].startswith(b"QGC WPL 110\n1\t")


def test_fences_and_rally_points_must_fit_the_storage_of_px4():
    write_mission_files(source_settings=SourceSettings(fences=FENCES[:1] * 16, rally_points=RALLY_POINTS * 16))
    with pytest.raises(ValueError, match="65 vertices and circles, and PX4 stores 64; remove vertices"):
        write_mission_files(source_settings=SourceSettings(fences=FENCES[:1] * 16 + FENCES[-1:]))
    with pytest.raises(ValueError, match="33 rally points, and PX4 stores 32; remove rally points"):
        write_mission_files(source_settings=SourceSettings(rally_points=RALLY_POINTS[:1] * 33))


def test_the_overview_has_the_pads_fences_and_holes():
    hole = shapely.box(-20, 200, 30, 260)
    moved = replace(make_sortie(), uav=1, points_m=make_sortie().points_m + np.array([17.5, 0, 2]))
    files = write_mission_files(
        sorties=[make_sortie(), replace(make_sortie(), number=2), moved],
        source_settings=SETTINGS,
        no_fly_wkt=[hole.wkt],
    )
    features = {feature["properties"]["name"]: feature for feature in json.loads(files["mission.geojson"])["features"]}
    projection = Projection(*HOMES["zurich"])
    shapes_m = {name: projection.to_metres(shape(feature["geometry"])) for name, feature in features.items()}
    assert list(features)[5:] == ["pad-0", "pad-1", "fence-0", "fence-1", "fence-2", "fence-3", "hole-0"]
    assert shapes_m["pad-1"].distance(shapely.Point(17.5, 0)) < 0.01
    assert features["pad-1"]["geometry"]["coordinates"][2] == 414.5
    assert shapes_m["hole-0"].hausdorff_distance(hole.exterior) < 0.01
    assert shapes_m["fence-3"].length == pytest.approx(2 * np.pi * 31.25, rel=0.01)
    assert [features[f"fence-{index}"]["properties"]["inclusion"] for index in range(4)] == [True, False, True, False]
    fields, _ = read_site(Path("mission.geojson")).project_to_metres(projection)
    assert len(fields) == 1  # only the area is a polygon


def test_every_sortie_has_its_files():
    files = write_mission_files(sorties=[make_sortie(), replace(make_sortie(), uav=3, number=12)])
    names = [f"{name}.{suffix}" for name in (SORTIE_NAME, "uav-3-sortie-12") for suffix in ("plan", "waypoints")]
    assert list(files) == [*names, "mission.geojson"]


@pytest.mark.parametrize(
    ("home_name", "polygon_count", "line_count"), [("zurich", 1, 1), ("fiji", 2, 3), ("aleutians", 1, 3)]
)
def test_the_overview_follows_rfc_7946(home_name, polygon_count, line_count):
    home = HOMES[home_name]
    features = json.loads(write_mission_files(home)["mission.geojson"])["features"]
    _, area, path, _ = (shapely.get_parts(shape(feature["geometry"])) for feature in features)
    assert (len(area), len(path)) == (polygon_count, line_count)
    assert all(part.exterior.is_ccw and not any(hole.is_ccw for hole in part.interiors) for part in area)
    assert all(-180 <= west <= east <= min(west + 1, 180) for west, _, east, _ in shapely.bounds([*area, *path]))
    points = shapely.get_coordinates(path, include_z=True)
    points_m = [(*convert_to_local_m(lat, lon, home), z_m - 412.5) for lon, lat, z_m in points if abs(lon) != 180]
    assert points_m == pytest.approx(make_sortie().points_m, abs=0.01)
    times_s = {"start_s": 60, "duration_s": 1276.7}
    assert features[2]["properties"] == {"name": SORTIE_NAME, "kind": "sortie", "uav": 0, "sortie": 1, **times_s}
    site = read_site(Path("mission.geojson"))
    assert site.server == Position(*home, 412.5)
    assert (site.project_to_metres(Projection(*home))[0][0] ^ AREA).area < 1e-4 * AREA.area


@pytest.mark.parametrize(
    ("legs", "message"),
    [
        (LEGS[1:], "climb vertically from the pad"),
        (LEGS[:-1], "descend vertically to the pad"),
        ([*LEGS[:-2], LEGS[-1]], "descend vertically to the pad"),
        ([*LEGS[:-1], ((0, 0, 3), 10, False)], "descend vertically to the pad"),
        ([LEGS[0], ((0, 0, 40), 2**16, False), LEGS[-1]], "ArduPilot's maximum is 65,535 s"),
        ([*LEGS[:-1], ((0, 0, 0), 10, True)], "camera must be off"),
        ([LEGS[0], ((5, 0, 40), 1e9, False), *LEGS[1:]], "needs a positive speed_mps"),
        ([LEGS[0], ((np.nan, 0, 40), 1, False), *LEGS[1:]], "not a finite number"),
    ],
)
def test_an_invalid_sortie_is_rejected(legs, message):
    with pytest.raises(ValueError, match=f"sortie 1 of UAV 0: .*{message}"):
        write_mission_files(sorties=[make_sortie(legs)])


def test_the_item_limit_counts_home():
    write_mission_files(max_mission_items=21)
    with pytest.raises(ValueError, match=r"it has 21 mission items, and ground\.max_mission_items is 20; raise"):
        write_mission_files(max_mission_items=20)
