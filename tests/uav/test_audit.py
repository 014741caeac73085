"""The audit passes a hand-built mission, and reports each injected violation with its own type."""

import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
from scipy.optimize import lsq_linear
from shapely import box

from tests.support.audit_missions import (
    AIRCRAFT,
    AuditMission,
    build_circle_fence,
    build_polygon_fence,
    build_sortie,
    build_speed_command,
    build_waypoint,
    to_degrees,
    to_position,
    write_elevation_file,
)
from tests.support.simulator_flights import load_simulator_flights
from uav.audit import ViolationType, audit_files
from uav.audit.flight_model import compute_leg_costs
from uav.audit.geodesy import LocalFrame
from uav.audit.legs import Legs
from uav.audit.parsing import Column, parse_plan
from uav.audit.requirements import Camera
from uav.audit.separation import compute_segment_distances_m

PLAN_FILE = "uav-0-sortie-01.plan"


@pytest.fixture
def mission():
    return AuditMission()


def assert_violations(violations, expected_type, expected_text=""):
    assert {violation.type for violation in violations} == {expected_type}
    assert expected_text in violations[0].message


def test_a_clean_mission_passes(mission):
    assert mission.run_audit() == []


@pytest.mark.parametrize(
    ("changes", "expected_type", "expected_text"),
    [
        ({"max_item_count": 18}, "item_count", f"{PLAN_FILE} has 19 items"),
        ({"min_height_m": 30.1}, "floor", "30.00 m above the terrain"),
        ({"max_height_m": 39.9}, "ceiling", "40.00 m above the terrain"),
        ({"max_speed_mps": 9.9}, "speed_limit", "the speed is 10 m/s"),
        ({"front_overlap": 0.81}, "front_overlap", "front overlap of 80.0%"),
        ({"side_overlap": 0.52}, "coverage", "of 12,000 m²"),
        ({"obstacles": (to_degrees(box(90, 64.9, 95, 70)),)}, "obstacle_clearance", "item 15: the leg clears a hole"),
        ({"obstacles": (to_degrees(box(-50, -200, 300, 200)),)}, "obstacle_clearance", "by 0.00 m"),
        ({"fences": (build_polygon_fence(box(90, 64.9, 95, 70), False),)}, "exclusion_fence", "by 4.90 m"),
        ({"fences": (build_circle_fence(100, 80, 15.1, False),)}, "exclusion_fence", "by 4.90 m"),
        ({"fences": (build_polygon_fence(box(-20, -99, 154.9, 99), True),)}, "inclusion_fence", "by 4.90 m"),
        ({"fences": (build_polygon_fence(box(500, 0, 600, 99), True),)}, "inclusion_fence", "by 0.00 m"),
        ({"fences": (build_circle_fence(70, 0, 104.9, True),)}, "inclusion_fence", "by 4.90 m"),
        ({"fences": (build_polygon_fence(shapely.Point(0, 0).buffer(300, 17), True),)}, "fence_storage", "68 fence"),
    ],
)
def test_a_stricter_requirement_is_violated(mission, changes, expected_type, expected_text):
    mission.update_requirements(**changes)
    assert_violations(mission.run_audit(), expected_type, expected_text)


@pytest.mark.parametrize(
    ("changes", "expected_type", "expected_text"),
    [
        ({"pad": to_position(0, 11)}, "pad", "item 0: home is 1.00 m"),
        ({"scan_height_m": 33.5}, "scan_height", "30.00 to 30.00 m"),
        ({"scan_speed_mps": 5.1}, "scan_speed", "speed is 5 m/s"),
        ({"camera": Camera(4 / 3, 1, 1.25)}, "trigger_interval", "1.200 s"),
        ({"battery_capacity_wh": None}, "missing_battery", "capacity_wh"),
        ({"battery_capacity_wh": 6.5}, "battery_reserve", f"{PLAN_FILE}, item 18"),
    ],
)
def test_a_stricter_uav_requirement_is_violated(mission, changes, expected_type, expected_text):
    mission.update_uav(**changes)
    violations = [violation for violation in mission.run_audit() if violation.type != ViolationType.FLOOR]
    assert_violations(violations, expected_type, expected_text)


@pytest.mark.parametrize(
    ("index", "column", "value", "expected_type"),
    [
        (1, Column.COMMAND, 16, "sortie_structure"),  # no take-off
        (18, Column.COMMAND, 20, "sortie_structure"),  # return to launch
        (9, Column.COMMAND, 21, "sortie_structure"),  # a second landing
        (9, Column.FRAME, 0, "sortie_structure"),  # altitude above sea level
        (9, Column.PARAM2, 0, "sortie_structure"),  # the autopilot's own acceptance radius
        (9, Column.LATITUDE, 91, "sortie_structure"),
        (4, Column.PARAM2, 0, "sortie_structure"),  # speed 0
        (16, Column.PARAM1, 6, "sortie_structure"),  # the camera stays on
        (18, Column.ALTITUDE, 5, "sortie_structure"),
        (9, Column.ALTITUDE, None, "malformed_file"),
        (18, Column.LATITUDE, to_position(0, 11).latitude_deg, "pad"),
        (17, Column.LATITUDE, to_position(0, 11).latitude_deg, "pad"),
        (7, Column.ALTITUDE, 33.2, "scan_height"),
        (17, Column.ALTITUDE, 19, "floor"),
        (10, Column.PARAM1, 0, "coverage"),  # a track without images
    ],
)
def test_a_changed_item_is_reported(mission, index, column, value, expected_type):
    mission.items[index][column] = value
    assert mission.run_audit()[0].type == expected_type


def test_a_speed_command_after_the_descent_is_late(mission):
    mission.items.insert(5, mission.items.pop(4))
    assert_violations(mission.run_audit(), ViolationType.SCAN_SPEED, "item 7: the command for 5 m/s takes effect after")


def test_a_speed_command_after_a_hover_is_in_time_unless_another_command_precedes_it(mission):
    mission.items[4:6] = [mission.items[5], build_waypoint(50, 20, 30, command=19, hover_s=1), mission.items[4]]
    assert mission.run_audit() == []
    mission.items.insert(6, mission.items.pop(7))
    assert_violations(mission.run_audit(), ViolationType.SCAN_SPEED, "item 8: the command for 5 m/s takes effect after")


def test_a_transit_needs_a_speed_command(mission):
    del mission.items[2]
    assert_violations(mission.run_audit(), ViolationType.SPEED_LIMIT, "item 2: no speed command")


@pytest.mark.parametrize("name", [PLAN_FILE, "uav-1-sortie-01.waypoints", "fence.txt", "rally.txt"])
def test_a_missing_or_truncated_file_is_reported(mission, name):
    files = mission.build_files()
    files[name] = files[name][:-8]
    assert_violations(audit_files(files, mission.requirements), ViolationType.MALFORMED_FILE, name)
    del files[name]
    assert_violations(audit_files(files, mission.requirements), ViolationType.MISSING_FILE, name)


def test_each_uav_needs_consecutive_sorties(mission):
    mission.sorties["uav-0-sortie-03"] = mission.sorties.pop("uav-1-sortie-01")
    messages = " ".join(violation.message for violation in mission.run_audit())
    assert "uav-0-sortie-02.plan is missing" in messages
    assert "uav-1-sortie-01.plan is missing" in messages


def test_the_two_formats_must_agree(mission):
    files = mission.build_files()
    mission.items[9][Column.ALTITUDE] = 30.01
    files[PLAN_FILE] = mission.build_files()[PLAN_FILE]
    assert_violations(audit_files(files, mission.requirements), ViolationType.FORMAT_MISMATCH, "item 9: altitude")


@pytest.mark.parametrize("name", [PLAN_FILE, "fence.txt"])
@pytest.mark.parametrize("changes", [{"inclusion": True}, {"radius_m": 9}, {"points": (to_position(100, 80.1),)}, None])
def test_fences_must_be_unchanged(mission, name, changes):
    files = mission.build_files()
    requirements = mission.requirements
    *fences, circle = requirements.fences
    mission.update_requirements(fences=[*fences, circle._replace(**changes)] if changes else fences)
    files[name] = mission.build_files()[name]
    assert_violations(audit_files(files, requirements), ViolationType.FENCE_MISMATCH, name)


def test_rally_points_must_be_unchanged(mission):
    files = mission.build_files()
    plan = json.loads(files[PLAN_FILE])
    plan["rallyPoints"]["points"] = []
    files[PLAN_FILE] = json.dumps(plan).encode()
    files["rally.txt"] = files["rally.txt"].replace(b"\t30\t", b"\t31\t")
    violations = audit_files(files, mission.requirements)
    assert_violations(violations, ViolationType.RALLY_POINT_MISMATCH, "rally.txt: rally point 0")
    assert len(violations) == 2


@pytest.mark.parametrize(("altitude_m", "is_violation"), [(34.9, True), (35, False)])
def test_a_later_sortie_that_crosses_another_uavs_track_needs_vertical_separation(mission, altitude_m, is_violation):
    # The crossing is far from any waypoint of either UAV.
    detour = [build_waypoint(70, y_m, altitude_m) for y_m in (10, -28, 10)]
    mission.sorties["uav-0-sortie-02"] = [*mission.items[:3], *detour, *mission.items[-2:]]
    mission.sorties["uav-1-sortie-01"].insert(-2, build_waypoint(150, -60, 60))
    messages = [violation.message for violation in mission.run_audit()]
    expected = (
        "uav-0-sortie-02.plan, item 4: the leg passes 4.90 m from uav-1-sortie-01.plan, item 7; separation_m is 5"
    )
    assert messages == ([expected] if is_violation else [])


def test_a_transit_over_another_pad_meets_its_takeoff(mission):
    mission.items.insert(-2, build_waypoint(0, -14, 22))
    assert_violations(mission.run_audit(), ViolationType.SEPARATION, "0.00 m from uav-1-sortie-01.plan, item 1;")


def test_segment_distances_match_a_bounded_least_squares_solver():
    rng = np.random.default_rng(0)
    # Small integer coordinates give many parallel, touching and zero-length segments.
    first_m, second_m = np.concatenate([rng.integers(0, 3, (2, 150, 2, 3)), rng.normal(0, 9, (2, 150, 2, 3))], axis=1)
    expected_m = [
        np.linalg.norm(lsq_linear(np.column_stack([a[1] - a[0], b[0] - b[1]]), b[0] - a[0], (0, 1), "bvls").fun)
        for a, b in zip(first_m, second_m, strict=True)
    ]
    assert compute_segment_distances_m(first_m, second_m) == pytest.approx(expected_m, abs=1e-6)


def test_sorties_cover_an_area_together(mission):
    mission.sorties["uav-0-sortie-01"] = build_sortie(1, track_y_m=(10, 30))
    mission.update_requirements(fences=())
    assert_violations(mission.run_audit(), ViolationType.COVERAGE, "miss 1,997 of 12,000 m²")
    mission.sorties["uav-0-sortie-02"] = build_sortie(1, track_y_m=(50,))
    assert mission.run_audit() == []


def test_ground_beside_an_obstacle_may_be_uncovered(mission):
    mission.update_uav(area=to_degrees(box(50, 10, 150, 77)))
    mission.update_requirements(fences=())
    assert_violations(mission.run_audit(), ViolationType.COVERAGE)
    mission.update_requirements(obstacles=(to_degrees(box(50, 77, 150, 90)),))
    assert mission.run_audit() == []


@pytest.mark.parametrize(("gap_m", "is_violation"), [(21, False), (23, True)])
def test_ground_in_a_narrow_passage_may_be_uncovered(mission, gap_m, is_violation):
    # Margins of 8 m leave a passage of 5 or 7 m.
    walls = box(80, 70, 90, 250), box(90 + gap_m, 70, 130, 250)
    mission.update_uav(area=to_degrees(box(50, 10, 150, 70) | box(90, 70, 90 + gap_m, 240)))
    mission.update_requirements(fences=(), obstacles=tuple(map(to_degrees, walls)))
    assert [violation.type for violation in mission.run_audit()] == ([ViolationType.COVERAGE] if is_violation else [])


def test_scans_must_follow_a_slope(mission, tmp_path):
    path = write_elevation_file(tmp_path / "slope.tif", lambda x_m, y_m: 400 + 0.05 * x_m)
    mission.update_requirements(elevation_file=path, front_overlap=0, side_overlap=0)
    assert_violations(mission.run_audit(), ViolationType.SCAN_HEIGHT, "22.50 to 27.50 m")
    for uav_index, side in enumerate((1, -1)):
        mission.sorties[f"uav-{uav_index}-sortie-01"] = build_sortie(side, get_height_m=lambda x_m: 30 + 0.05 * x_m)
    assert mission.run_audit() == []


@pytest.mark.parametrize(("scale", "unit", "metres_per_value"), [(1, None, 1), (0.1, "m", 0.1), (1, "ft", 0.3048)])
def test_one_high_pixel_between_waypoints_violates_the_floor(mission, tmp_path, scale, unit, metres_per_value):
    def get_elevation(x_m, y_m):
        return np.where((x_m == 24) & (y_m == 14), 425, 400) / metres_per_value

    mission.items.insert(3, build_waypoint(0, 14, 40))
    mission.items.insert(4, build_waypoint(47.3, 14, 40))
    mission.update_requirements(elevation_file=write_elevation_file(tmp_path / "mast.tif", get_elevation, scale, unit))
    assert_violations(mission.run_audit(), ViolationType.FLOOR, "item 4: the leg is 15.00 m above")


def test_altitudes_are_relative_to_each_pad(mission, tmp_path):
    # The pad of UAV 0 lies in a hollow of 5 m, so its detour at 35 m is level with the other's tracks at 30 m.
    path = write_elevation_file(tmp_path / "hollow.tif", lambda x_m, y_m: np.where(np.hypot(x_m, y_m - 10) < 4, 0, 5))
    mission.items[-2:-2] = [build_waypoint(70, y_m, 35) for y_m in (10, -28, 10)]
    mission.update_requirements(elevation_file=path)
    assert any("passes 0.00 m from" in violation.message for violation in mission.run_audit())


@pytest.mark.parametrize(("value", "nodata"), [(0, 0), (np.nan, None), (-32768, None)])
def test_a_leg_over_nodata_is_reported(mission, tmp_path, value, nodata):
    def get_elevation_m(x_m, y_m):
        return np.where((x_m == 100) & (y_m == 20), value, 400)

    mission.update_requirements(elevation_file=write_elevation_file(tmp_path / "a.tif", get_elevation_m, nodata=nodata))
    assert_violations(mission.run_audit(), ViolationType.MISSING_ELEVATION, "item 7")


def test_a_leg_outside_the_elevation_file_is_reported(mission, tmp_path):
    path = write_elevation_file(tmp_path / "flat.tif", lambda x_m, y_m: 0 * x_m)
    mission.items.insert(-2, build_waypoint(301, 60, 40))
    mission.update_requirements(elevation_file=path, fences=())
    assert_violations(mission.run_audit(), ViolationType.MISSING_ELEVATION, "flat.tif has no elevation")


@pytest.mark.parametrize(("cliff_height_m", "is_violation"), [(20, False), (0, True)])
def test_a_scan_may_be_high_only_beside_a_cliff(mission, tmp_path, cliff_height_m, is_violation):
    path = write_elevation_file(tmp_path / "cliff.tif", lambda x_m, y_m: np.where(x_m >= 156, cliff_height_m, 0))
    mission.sorties["uav-0-sortie-01"] = build_sortie(
        1, get_height_m=lambda x_m: 40 if x_m == 150 else 30, track_x_m=(50, 140, 150)
    )
    mission.update_requirements(elevation_file=path)
    assert [violation.type for violation in mission.run_audit()] == (
        [ViolationType.SCAN_HEIGHT] if is_violation else []
    )


def compute_costs(points_m, speed_mps=10, aircraft=AIRCRAFT):
    """Return the duration and energy by leg of a take-off to 30 m, waypoints at `points_m`, and a landing."""
    mission = AuditMission()
    mission.items[1:] = [
        build_waypoint(0, 10, 30, command=22),
        build_speed_command(speed_mps),
        *(build_waypoint(*point_m) for point_m in points_m),
        build_waypoint(*points_m[-1][:2], 0, command=21),
    ]
    items = parse_plan(mission.build_files()[PLAN_FILE]).items
    return compute_leg_costs(Legs.from_items(PLAN_FILE, 0, items, LocalFrame(to_position(0, 0))), aircraft)


@pytest.mark.parametrize("flight", load_simulator_flights(), ids=lambda flight: flight.name)
def test_the_duration_is_within_3_percent_of_the_simulators(flight):
    items = [build_waypoint(0, 0, 0)]
    for point_m, speed_mps, hover_s, step_m in zip(
        flight.steps_m.cumsum(axis=0), flight.speed_mps, flight.hover_s, flight.steps_m, strict=True
    ):
        items += [build_speed_command(speed_mps or 10), build_waypoint(*point_m, 16 if step_m.any() else 19, hover_s)]
    items[2][Column.COMMAND] = 22
    items[-1][Column.COMMAND] = 21
    legs = Legs.from_items(PLAN_FILE, 0, np.array(items, float), LocalFrame(to_position(0, 0)))
    aircraft = replace(AIRCRAFT, climb_mps=flight.autopilot.climb_mps, descent_mps=flight.autopilot.descent_mps)
    duration_s, _ = compute_leg_costs(legs, aircraft)
    assert duration_s.sum() == pytest.approx(flight.measured_s.sum(), rel=0.03)


def test_collinear_waypoints_cost_time_only_if_they_are_closer_than_two_ramps():
    def compute_duration_s(spacing_m):
        return compute_costs([(x_m, 10, 30) for x_m in range(spacing_m, 1001, spacing_m)])[0][1:-1].sum()

    # A ramp to 10 m/s takes 10 / 2.5 + 2.5 / 1 s and 0.2 s for the jerk to rise. The stop adds half of 0.6 s.
    assert compute_duration_s(1000) == pytest.approx(100 + 6.7 + 0.3, abs=0.05)
    assert compute_duration_s(100) == pytest.approx(compute_duration_s(1000), rel=0.005)
    # A leg of 10 m from rest to rest peaks at (10² / 4)^(1/3) m/s; that 0.2 s makes it a little slower.
    assert compute_duration_s(10) == pytest.approx(1000 / 25 ** (1 / 3), rel=0.07)


def test_climb_and_descent_rates_limit_sloping_legs_and_climbs_cost_energy():
    points_m = [(1000, 10, 530), (2000, 10, 30)]
    duration_s, energy_j = compute_costs(points_m)
    assert duration_s == pytest.approx([30 / 2.5 + 2, 500 / 2.5, 500 / 1.5, 20 / 1.5 + 3 + 10 / 0.5], rel=0.02)
    _, heavier_energy_j = compute_costs(points_m, aircraft=replace(AIRCRAFT, mass_kg=AIRCRAFT.mass_kg + 1))
    assert heavier_energy_j - energy_j == pytest.approx([9.81 * 30, 9.81 * 500, 0, 0])


def test_energy_matches_the_endurance_that_the_power_curve_was_fitted_to():
    # 77 Wh last 45 minutes at 9 m/s.
    duration_s, energy_j = compute_costs([(9 * 45 * 60, 10, 30)], 9, replace(AIRCRAFT, payload_power_w=0))
    assert energy_j[1] / 3600 == pytest.approx(77, rel=0.01)
    assert duration_s[1] == pytest.approx(45 * 60, rel=0.01)
