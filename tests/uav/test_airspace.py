"""Pads, sectors and corridors, and the flights within them, on synthetic areas."""

from itertools import combinations

import numpy as np
import pytest
import shapely
from scipy.spatial import KDTree
from shapely import LineString, Point, box

from tests.support.missions import make_reference_mission, make_uav_values
from uav.airspace.corridors import find_corridors_m
from uav.airspace.free_space import FreeSpace
from uav.airspace.routing import Router
from uav.airspace.sectors import Sectors, build_connected_sectors
from uav.coverage.route_planner import CoveragePlanner
from uav.export.exporter import extract_sorties
from uav.export.mission_items import build_mission_items
from uav.export.result import describe_unscanned_ground
from uav.flying.legs import LegType
from uav.geospatial.projection import Projection
from uav.mission import Ground
from uav.plan import InfeasibleError
from uav.planning import plan_mission
from uav.schedules.continuous.flights import build_continuous_flight, end_flight

ON_GROUND = "ground.server_latitude_deg=50", "ground.server_longitude_deg=8", "airframe.energy_budget_j=null"
SCHEDULES = ["sequential", "continuous"]
ADJACENT_AREAS = [
    make_uav_values(20, 20, 120, 100),
    make_uav_values(140, 20, 120, 100),
    make_uav_values(20, 120, 240, 60),
]


def build_free_space(areas, obstacles=()):
    ground = Ground(server_latitude_deg=50, server_longitude_deg=8, no_fly_wkt=[shape.wkt for shape in obstacles])
    return FreeSpace.from_ground(ground, areas, separation_m=5)


def sample_path_m(legs, step_m=0.5):
    segments_m = np.unique(np.hstack([legs.start_m, legs.end_m]).round(3), axis=0)
    counts = 2 + (np.linalg.norm(segments_m[:, :3] - segments_m[:, 3:], axis=1) / step_m).astype(int)
    return np.vstack([np.linspace(ends[:3], ends[3:], count) for ends, count in zip(segments_m, counts, strict=True)])


@pytest.fixture(scope="module")
def results_by_schedule():
    """Plans for three UAVs on adjacent areas, with several sorties each."""
    mission = make_reference_mission(
        *ON_GROUND, "battery.capacity_wh=40", "convergence.measured=true", uavs=ADJACENT_AREAS
    )
    return {schedule: plan_mission(mission, None, schedule, 8) for schedule in SCHEDULES}


def test_sectors_keep_apart_from_each_other_from_obstacles_and_from_other_pads():
    hole = box(60, 40, 90, 70)
    areas = [box(-40, -40, 70, 100) - hole, box(70, -40, 200, 100) - hole, box(-40, 100, 200, 160)]
    sectors = Sectors.from_areas(build_free_space(areas, [hole]), areas, [None] * 3)
    assert min(first.distance(second) for first, second in combinations(sectors.polygons, 2)) >= 9
    assert shapely.distance(sectors.polygons, hole).min() >= 7
    assert min(np.linalg.norm(first - second) for first, second in combinations(sectors.pads_m, 2)) >= 17.4
    corridors_m = find_corridors_m(sectors)
    for uav, (sector, corridor_m) in enumerate(zip(sectors.polygons, corridors_m, strict=True)):
        assert (sector & areas[uav]).area > 0.75 * areas[uav].area
        assert sector.contains(Point(corridor_m[-1]))
        other_columns = shapely.points(
            [other[end] for other in corridors_m if other is not corridor_m for end in (0, -1)]
        )
        assert shapely.distance(other_columns, sector).min() >= 7 - 1e-6
        assert shapely.distance(other_columns, LineString([corridor_m[0], *corridor_m])).min() >= 7 - 1e-6


def test_ground_that_a_hole_isolates_is_transferred_to_a_neighbour():
    hole = box(100, 40, 140, 110)
    areas = [box(20, 0, 240, 50) - hole, box(20, 50, 240, 100) - hole, box(20, 100, 240, 150) - hole]
    sectors = build_connected_sectors(build_free_space(areas, [hole]), areas, [None] * 3)
    assert sum(shapely.area(sectors.areas)) == pytest.approx(sum(shapely.area(areas)), rel=1e-4)
    assert sectors.areas[1].area < 0.7 * areas[1].area
    for shape, sector in zip(sectors.areas, sectors.polygons, strict=True):
        assert (shape - sector.buffer(15)).area < 0.005 * shape.area


def test_a_single_uav_takes_off_at_the_server_unless_an_obstacle_is_near():
    areas = [box(30, 0, 130, 100)]
    assert Sectors.from_areas(build_free_space(areas), areas, [None]).pads_m.tolist() == [[0, 0]]
    shed = box(2, -3, 8, 3)
    (pad_m,) = Sectors.from_areas(build_free_space(areas, [shed]), areas, [None]).pads_m
    assert 7 <= shed.distance(Point(pad_m)) < 20


def test_an_area_narrower_than_the_separation_is_rejected():
    areas = [box(20, 0, 120, 50), box(20, 50, 120, 56), box(20, 56, 120, 100)]
    with pytest.raises(InfeasibleError, match="UAV 1 cannot scan its area"):
        Sectors.from_areas(build_free_space(areas), areas, [None] * 3)


def test_pads_that_the_user_sets_are_used_and_validated():
    def plan_with_pads(*pads_m):
        uavs = [uav | {"pad_m": pad_m} for uav, pad_m in zip(ADJACENT_AREAS, pads_m, strict=True)]
        return plan_mission(make_reference_mission(*ON_GROUND, uavs=uavs), None, "sequential", 8).evaluation

    evaluation = plan_with_pads([3, -4], None, [-30, 10])
    assert [legs.start_m[0].tolist() for legs in evaluation.legs[::2]] == [[3, -4, 0], [-30, 10, 0]]
    assert np.linalg.norm(evaluation.legs[1].start_m[0, :2] - [3, -4]) > 17.4
    with pytest.raises(ValueError, match=r"uavs.0.pad_m and uavs.2.pad_m must be at least 8 m apart"):
        plan_with_pads([0, 0], None, [0, 6])


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_paths_stay_apart_in_three_dimensions_whatever_their_timing(results_by_schedule, schedule):
    planning_result = results_by_schedule[schedule]
    assert planning_result.evaluation.broken == []
    assert planning_result.replay.violations == []
    assert min(map(len, planning_result.replay.sorties)) > 1
    for first_m, second_m in combinations(map(sample_path_m, planning_result.evaluation.legs), 2):
        assert KDTree(first_m).query(second_m)[0].min() >= 5.5
    ground_tracks = [shapely.LineString(legs.end_m[:, :2]) for legs in planning_result.evaluation.legs]
    assert any(first.distance(second) < 5 for first, second in combinations(ground_tracks, 2))  # so heights matter


def test_a_flight_that_ends_at_any_time_lands_on_its_pad_within_its_own_airspace(results_by_schedule):
    evaluation = results_by_schedule["continuous"].evaluation
    builder = max(evaluation.trajectory_builders, key=lambda builder: builder.transit_altitude_m)
    assert builder.transit_altitude_m > builder.altitude_m
    corridor = LineString(builder.scan.access.corridor_m).buffer(0.01)
    sector = builder.scan.access.router.airspace.buffer(0.01)
    flight = build_continuous_flight(builder, 3000)
    landing_s = flight.duration_s[: (flight.leg_type == LegType.REST).argmax()].sum()
    for end_time_s in np.arange(landing_s - 150, landing_s + 260, 3.7):
        legs = end_flight(builder, flight, end_time_s)
        assert legs.start_m[1:] == pytest.approx(legs.end_m[:-1])
        assert legs.end_m[-1] == pytest.approx(builder.pad_m)
        assert legs.start_m[-1] == pytest.approx(builder.above_pad_m)
        level_legs = legs.select_rows(legs.ground_distance_m > 0)
        lines = shapely.linestrings(np.stack([level_legs.start_m, level_legs.end_m], axis=1))
        is_transit = level_legs.start_m[:, 2] == builder.transit_altitude_m
        assert shapely.contains(np.where(is_transit, corridor, sector), lines).all()


def test_too_little_height_for_the_transit_altitudes_is_rejected():
    with pytest.raises(InfeasibleError, match="no room for the transit altitudes"):
        plan_mission(
            make_reference_mission(*ON_GROUND, "flight.max_altitude_m=22", uavs=ADJACENT_AREAS), None, "sequential", 8
        )


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("max_item_count", [45, 120])
def test_sorties_are_split_to_fit_max_mission_items(schedule, max_item_count):
    overrides = "battery.capacity_wh=500", f"ground.max_mission_items={max_item_count}", "flight.max_altitude_m=25"
    mission = make_reference_mission(*ON_GROUND, *overrides, uavs=[make_uav_values(20, 20, 60, 300)])
    evaluation = plan_mission(mission, None, schedule, 8).evaluation
    item_counts = [len(build_mission_items(sortie, Projection(50, 8), 0)) for sortie in extract_sorties(evaluation)]
    assert 0.4 * max_item_count < max(item_counts) <= max_item_count


def test_the_limits_of_the_ground_and_the_autopilot_apply_only_to_real_missions():
    paper = make_reference_mission().flight
    assert (paper.min_altitude_m, paper.max_speed_mps) == (8, 30)
    on_ground = make_reference_mission(*ON_GROUND).flight
    assert (on_ground.min_altitude_m, on_ground.max_speed_mps) == (20, 10)
    assert make_reference_mission(*ON_GROUND, "ground.min_altitude_m=10").flight.min_altitude_m == 10
    assert make_reference_mission(*ON_GROUND, "flight.min_altitude_m=30").flight.min_altitude_m == 30
    assert make_reference_mission("battery.capacity_wh=77", "autopilot.max_speed_mps=17").flight.max_speed_mps == 17
    with pytest.raises(ValueError, match=r"ground.min_altitude_m \(20 m\) is above flight.max_altitude_m \(15 m\)"):
        make_reference_mission(*ON_GROUND, "flight.max_altitude_m=15")


def test_overlap_narrows_the_tracks_and_shortens_the_trigger_distance():
    overrides = "flight.side_overlap=0.6", "flight.front_overlap=0.9"
    mission = make_reference_mission(*ON_GROUND, *overrides, uavs=[make_uav_values(20, 20, 100, 200)])
    evaluation = plan_mission(mission, None, "sequential", 8).evaluation
    (builder,) = evaluation.trajectory_builders
    track_y_m = builder.scan.route.points_m[:-1][builder.scan.route.capturing, 1]
    pixel_m = mission.camera.pixel_per_m * builder.altitude_m
    assert np.abs(np.diff(track_y_m)).max() <= 0.4 * 4000 * pixel_m * (1 + 1e-6)
    assert extract_sorties(evaluation)[0].trigger_m * 1.02 <= 0.1 * 3000 * pixel_m


@pytest.mark.parametrize("second_area", [box(140, 20, 300, 150), box(120, 30, 300, 150)])
def test_sectors_of_rectangles_keep_apart_although_their_boundary_points_are_cocircular(second_area):
    areas = [box(20, 0, 120, 100), second_area]
    first, second = Sectors.from_areas(build_free_space(areas), areas, [None] * 2).polygons
    assert first.distance(second) >= 9


def test_the_tip_of_an_area_is_scanned_where_the_middle_of_its_strip_is_outside_the_airspace():
    triangle = shapely.Polygon([(0, 35), (153, 150), (0, 150)])
    router = Router(triangle.buffer(-7, join_style="mitre"))
    planner = CoveragePlanner(triangle, 31, router)
    route = planner.build_route(1)
    tracks_m = np.stack([route.points_m[:-1], route.points_m[1:]], axis=1)[route.capturing]
    steps_m = tracks_m[:, 1] - tracks_m[:, 0]
    overshoots_m = planner.width_m / 4 * steps_m / np.linalg.norm(steps_m, axis=1, keepdims=True)
    extended_tracks = shapely.linestrings(tracks_m + np.stack([-overshoots_m, overshoots_m], axis=1))
    footprints = shapely.buffer(extended_tracks, planner.width_m / 2, cap_style="flat")
    assert (router.airspace - shapely.union_all(footprints)).area < 1


def test_no_pad_blocks_a_narrow_passage_for_the_pads_behind_it():
    walls = [box(-40, 12, 60, 300), box(-40, -300, 60, -12), box(-300, -300, -40, 300)]
    areas = [box(80, -50, 200, 0), box(80, 0, 200, 50)]
    free_space = build_free_space(areas, walls)
    sectors = Sectors.from_areas(free_space, areas, [None] * 2)
    assert sectors.pads_m[:, 0].max() > 60
    assert len(find_corridors_m(sectors)) == 2


def test_ground_between_two_sectors_that_no_image_shows_is_reported():
    def describe_plan(separation_m):
        overrides = f"flight.separation_m={separation_m}", "flight.max_altitude_m=20"
        uavs = [make_uav_values(0, 0, 200, 100, pad_m=[100, 20]), make_uav_values(0, 100, 200, 100, pad_m=[100, 180])]
        mission = make_reference_mission(*ON_GROUND, *overrides, uavs=uavs)
        evaluation = plan_mission(mission, None, "sequential", 8).evaluation
        return describe_unscanned_ground(evaluation)

    assert describe_plan(5) is None
    # The sectors are 48.4 m apart, and each camera sees 14.4 m to the side of a track.
    unscanned_m2 = float(describe_plan(40).split(" m²")[0].replace(",", ""))
    assert unscanned_m2 == pytest.approx(200 * (48.4 - 2 * 14.4), rel=0.2)


def test_a_minimum_altitude_too_high_for_the_sensing_probability_is_named_in_the_error():
    with pytest.raises(InfeasibleError, match="no flight of UAV 0 at or above the floor of 90 m is that reliable"):
        plan_mission(make_reference_mission(*ON_GROUND, "ground.min_altitude_m=90"))
