"""Shortest paths around holes, coverage routes and their direction, and the assignment of fields to UAVs."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import shapely
from scipy.sparse.csgraph import dijkstra
from shapely import LineString, MultiPolygon, Point, Polygon, affinity, box

from fedsense.reproduction.planning.random_fields import generate_concave_field
from tests.support.field_shapes import build_difficult_fields
from tests.support.footprints import build_footprints, compute_covered_fraction, get_holes
from uav.airspace.routing import Router
from uav.coverage.direction_search import find_best_coverage
from uav.coverage.field_assignment import assign_fields, balance_on_routes, get_areas
from uav.coverage.route_planner import CoveragePlanner
from uav.coverage.speed_profile import SpeedProfile
from uav.plan import InfeasibleError

PROFILE = SpeedProfile(np.array([12.0, 33, 48, 80]), np.array([6.3, 5.1, 4.2, 1.5]), 18.0)
FAST_PROFILE = SpeedProfile(PROFILE.swaths_m, 2 * PROFILE.speeds_mps, 18.0)
DIFFICULT_FIELDS = build_difficult_fields()
UNOBSTRUCTED_ROUTER = Router()


def build_router(holes, clearance_m=0.05):
    obstacles = shapely.union_all(holes).buffer(clearance_m, join_style="mitre", mitre_limit=1.5)
    return Router(box(-2e4, -2e4, 2e4, 2e4) - obstacles)


def compute_shortest_length_m(start, end, obstacles):
    """Return the length of the shortest path, by Dijkstra's algorithm on the complete visibility graph."""
    nodes = np.vstack([start, end, shapely.get_coordinates(obstacles)])
    first, second = np.triu_indices(len(nodes), 1)
    legs = shapely.linestrings(np.stack([nodes[first], nodes[second]], axis=1))
    inside = obstacles.buffer(-1e-6)
    shapely.prepare(inside)
    graph = np.zeros((len(nodes), len(nodes)))
    graph[first, second] = np.where(shapely.intersects(inside, legs), 0, shapely.length(legs))  # 0 means no edge
    return dijkstra(graph, directed=False, indices=0)[1]


@pytest.mark.parametrize("seed", range(8))
def test_a_path_is_the_shortest_within_the_airspace(seed):
    rng = np.random.default_rng(seed)
    holes = [generate_concave_field(10 * seed + index, radius_m=25).simplify(3) for index in range(5)]
    angle = rng.uniform(0, 2 * np.pi)
    start = 130 * np.array([np.cos(angle), np.sin(angle)])
    end = -1.0 * np.array(holes[0].representative_point().coords[0])
    holes.append(Point((start + end) / 2).buffer(8, 2))
    union = shapely.union_all(holes)
    end = next(end * scale for scale in np.arange(1, 9, 0.1) if union.distance(Point(end * scale)) > 4)
    path_m = build_router(holes, clearance_m=0).find_path_m(start, end)
    assert path_m[[0, -1]].tolist() == [start.tolist(), end.tolist()]
    assert not LineString(path_m).intersects(union.buffer(-1e-4))
    assert LineString(path_m).length == pytest.approx(compute_shortest_length_m(start, end, union))


def test_a_free_path_is_straight():
    for router in (UNOBSTRUCTED_ROUTER, build_router([box(10, 10, 20, 20)])):
        assert router.find_path_m(np.zeros(2), np.array([30, 5])).tolist() == [[0, 0], [30, 5]]


@pytest.mark.parametrize("end_m", [(15, 25), (25, 25)], ids=["in a hole", "enclosed"])
def test_an_unreachable_end_is_rejected(end_m):
    router = build_router([box(10, 20, 20, 30), box(30, 20, 40, 30), box(20, 10, 30, 20), box(20, 30, 30, 40)])
    with pytest.raises(InfeasibleError, match=r"no path from \(0.0 m, 0.0 m\)"):
        router.find_path_m(np.zeros(2), np.array(end_m))


def assert_complete_and_safe(area, direction_deg, track_count, holes):
    planner = CoveragePlanner(area, direction_deg, build_router(holes))
    route = planner.build_route(track_count)
    spacing_m = planner.width_m / track_count
    footprints = build_footprints(route.points_m, route.capturing, spacing_m, spacing_m / 2, spacing_m / 2)
    assert compute_covered_fraction(area, footprints) > 0.998
    assert all(LineString(route.points_m).distance(hole) > 0.02 for hole in holes)
    assert route.lengths_m.min() > 0
    assert np.hypot(*route.points_m[0]) <= np.hypot(*route.points_m[-1]) + 1e-9
    steps_m = np.diff(route.points_m, axis=0)[route.capturing]
    normal = [-np.sin(np.radians(direction_deg)), np.cos(np.radians(direction_deg))]
    assert steps_m @ normal == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("seed", range(18))
def test_a_random_field_is_covered_and_no_hole_is_crossed(seed):
    area = generate_concave_field(seed, max_hole_count=seed % 6)
    rng = np.random.default_rng(seed)
    assert_complete_and_safe(area, rng.uniform(-180, 360), round(25 ** rng.random()), get_holes(area))


@pytest.mark.parametrize("name", DIFFICULT_FIELDS)
def test_a_difficult_field_is_covered_and_no_hole_is_crossed(name):
    for direction_deg, track_count in ((0, 1), (0, 5), (90, 6), (31, 9)):
        assert_complete_and_safe(DIFFICULT_FIELDS[name], direction_deg, track_count, get_holes(DIFFICULT_FIELDS[name]))


def test_the_hole_of_another_area_is_avoided_too():
    assert_complete_and_safe(DIFFICULT_FIELDS["parts"], 0, 8, [Point(510, 560).buffer(90)])


def test_all_cells_are_covered_when_they_are_ordered_in_groups():
    comb = shapely.union_all([box(0, 0, 2000, 10), *(box(x, 0, x + 2, 30) for x in range(0, 2000, 25))])
    route = CoveragePlanner(comb, 0, UNOBSTRUCTED_ROUTER).build_route(6)
    assert route.lengths_m[route.capturing].sum() == pytest.approx(comb.area / 5)


@pytest.mark.parametrize("track_count", [1, 2, 7, 6000])
def test_a_rectangle_is_flown_back_and_forth_and_no_farther(track_count):
    planner = CoveragePlanner(affinity.rotate(box(50, 20, 350, 220), 25, (0, 0)), 25, UNOBSTRUCTED_ROUTER)
    route = planner.build_route(track_count)
    assert planner.width_m == pytest.approx(200)
    assert route.lengths_m[route.capturing] == pytest.approx(np.full(track_count, 300), rel=1e-9)
    assert route.lengths_m[~route.capturing] == pytest.approx(np.full(track_count - 1, 200 / track_count))
    assert np.hypot(*route.points_m[0]) == pytest.approx(np.hypot(50, 20 + 100 / track_count))


@pytest.mark.parametrize(("name", "max_hop_length_m"), [("U", 800), ("frame", 700), ("wall", 1100), ("parts", 1100)])
def test_a_concavity_or_a_hole_is_not_bypassed_on_every_row(name, max_hop_length_m):
    route = CoveragePlanner(DIFFICULT_FIELDS[name], 0, build_router(get_holes(DIFFICULT_FIELDS[name]))).build_route(30)
    assert route.lengths_m[~route.capturing].sum() < max_hop_length_m


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: CoveragePlanner(Polygon(), 0, UNOBSTRUCTED_ROUTER), "empty"),
        (lambda: CoveragePlanner(box(0, 0, 9, 9), 0, UNOBSTRUCTED_ROUTER).build_route(0), "at least one track"),
        (
            lambda: CoveragePlanner(box(0, 0, 9, 9), 0, build_router([box(-20, -20, 20, 20)])).build_route(1),
            "no room for a track",
        ),
        (lambda: SpeedProfile(np.array([9.0, 5]), np.array([1.0, 2]), 9), "ascend"),
        (lambda: SpeedProfile(np.array([5.0, 9]), np.array([1.0, 0]), 9), "positive"),
        (lambda: SpeedProfile(np.array([5.0, 9]), np.array([1.0]), 9), "one speed for each"),
        (lambda: assign_fields([], [PROFILE]), "at least one field"),
        (lambda: assign_fields([box(0, 0, 9, 9), box(1, 1, 5, 5)], [PROFILE] * 2), "field 1 has no ground"),
    ],
)
def test_invalid_input_is_rejected(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def search_track_counts_s(planner, profile, min_spacing_m=12):
    """Return the shortest flight time, by exhaustive search over the track counts."""
    track_counts = range(int(np.ceil(planner.width_m / 80 - 1e-9)), int(planner.width_m / min_spacing_m) + 2)
    return min(profile.compute_flight_time_s(planner, track_count) for track_count in track_counts)


@pytest.mark.parametrize(("seed", "hole_count"), [(1, 0), (2, 1)])
def test_the_best_direction_matches_a_search_of_every_degree(seed, hole_count):
    area = generate_concave_field(seed, hole_count, radius_m=90)
    router = build_router(get_holes(area))
    times_s = [
        search_track_counts_s(CoveragePlanner(area, direction_deg, router), PROFILE, min_spacing_m=40)
        for direction_deg in range(180)
    ]
    best_planner = find_best_coverage(area, PROFILE, router).planner
    assert search_track_counts_s(best_planner, PROFILE) < 1.01 * min(times_s) < 0.95 * np.median(times_s)


def test_a_long_field_is_flown_exactly_along_its_sides():
    area = affinity.rotate(box(100, 0, 2100, 140), 33.3, (0, 0))
    assert find_best_coverage(area, PROFILE, UNOBSTRUCTED_ROUTER).planner.direction_deg == pytest.approx(33.3)


def assign_and_check_partition(fields, profiles):
    """Return each UAV's area and flight time, after asserting that the areas partition the fields."""
    router = build_router(get_holes(*fields))

    def solve_areas(areas):
        return [find_best_coverage(area, profile, router) for area, profile in zip(areas, profiles, strict=True)]

    solutions = balance_on_routes(assign_fields(fields, profiles), solve_areas)
    areas = [solution.planner.area for solution in solutions]
    all_fields = shapely.union_all(fields)
    assert all(area.is_valid and isinstance(area, Polygon | MultiPolygon) for area in areas)
    assert all(shapely.intersection(*pair, grid_size=1e-6).area < 0.01 for pair in combinations(areas, 2))
    assert all_fields.symmetric_difference(shapely.union_all(areas, grid_size=1e-6), grid_size=1e-6).area < 0.01
    return areas, np.array([solution.time_s for solution in solutions])


@pytest.mark.parametrize(
    ("field", "profiles"),
    [
        (generate_concave_field(4, radius_m=150), [PROFILE, FAST_PROFILE, PROFILE]),
        (box(20, 20, 320, 220) - box(90, 90, 250, 130), [PROFILE] * 4),
    ],
    ids=["different UAVs", "cuts through a hole"],
)
def test_uavs_that_share_a_field_have_balanced_and_near_optimal_times(field, profiles):
    _, times_s = assign_and_check_partition([field], profiles)
    assert times_s.min() > 0.88 * times_s.max()
    ideal_s = field.area / sum(np.max(profile.swaths_m * profile.speeds_mps) for profile in profiles)
    assert times_s.max() < 1.5 * ideal_s + 2 * Point(0, 0).hausdorff_distance(field) / 18


def test_with_one_uav_per_field_the_order_is_kept_and_overlaps_are_assigned_once():
    fields = [box(0, 0, 50, 50), box(100, 0, 300, 200), box(280, 0, 400, 90)]
    areas, _ = assign_and_check_partition(fields, [FAST_PROFILE, PROFILE, PROFILE])
    assert all(shapely.equals(areas, [*fields[:2], box(300, 0, 400, 90)]))


def test_the_slowest_uav_is_assigned_to_the_small_field():
    small = box(20, 20, 80, 80)
    large = box(100, 0, 400, 300)
    areas, _ = assign_and_check_partition([small, large], [FAST_PROFILE, PROFILE, FAST_PROFILE])
    assert areas[1].equals(small)


def test_with_fewer_uavs_than_fields_each_takes_adjacent_fields():
    west = [box(-500, 0, -400, 100), box(-500, 120, -400, 220)]
    east = [box(400, 0, 500, 100), box(400, 120, 500, 220)]
    areas, _ = assign_and_check_partition([west[0], east[0], east[1], west[1]], [PROFILE] * 2)
    assert all(shapely.equals(sorted(areas, key=lambda area: area.bounds), [MultiPolygon(west), MultiPolygon(east)]))


def test_a_small_area_gets_tracks_that_are_long_enough_for_its_images():
    area = box(20, 0, 60, 14)

    def get_track_length_m(profile):
        solution = find_best_coverage(area, profile, UNOBSTRUCTED_ROUTER)
        route = solution.planner.build_route(solution.track_count)
        return route.lengths_m[route.capturing].sum()

    assert get_track_length_m(PROFILE) < 30 <= get_track_length_m(replace(PROFILE, min_track_length_m=30))


def test_turns_make_long_tracks_faster_than_short_ones_of_the_same_total_length():
    area = box(20, 20, 420, 120)
    long_tracks = CoveragePlanner(area, 0, UNOBSTRUCTED_ROUTER)
    short_tracks = CoveragePlanner(area, 90, UNOBSTRUCTED_ROUTER)
    assert PROFILE.compute_flight_time_s(short_tracks, 16) > PROFILE.compute_flight_time_s(long_tracks, 4) + 12 * 3
    assert find_best_coverage(area, PROFILE, UNOBSTRUCTED_ROUTER).planner.direction_deg == pytest.approx(0)


@pytest.mark.parametrize("direction_deg", [0, 20, 45])
def test_the_ground_within_the_clearance_of_a_hole_is_seen_from_outside(direction_deg):
    hole = box(100, 87, 190, 128)
    area = box(20, 20, 260, 230) - hole
    planner = CoveragePlanner(area, direction_deg, build_router([hole], clearance_m=7.7), min_overshoot_m=10)
    track_count = int(np.ceil(planner.width_m / 29))
    route = planner.build_route(track_count)
    footprints = build_footprints(route.points_m, route.capturing, planner.width_m / track_count, 20, 20)
    assert LineString(route.points_m).distance(hole) > 7.69
    assert compute_covered_fraction(area, footprints) > 0.995


def test_the_farthest_uav_on_a_long_thin_field_keeps_enough_ground_to_scan():
    field = box(20, 0, 920, 30)
    areas = get_areas(assign_fields([field], [SpeedProfile(PROFILE.swaths_m, PROFILE.speeds_mps, 8.0)] * 5))
    assert min(area.area for area in areas) > 0.35 * field.area / 5
