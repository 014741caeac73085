"""The survey settings, heights, fences and rally points that `load_fields` takes from a site file."""

import json
from pathlib import Path

import numpy as np
import pytest
import shapely

from tests.support.site_documents import (
    make_collection,
    make_feature,
    make_kml,
    make_placemark,
    make_point,
    make_polygon,
)
from uav.geospatial.polygons import project_fence
from uav.geospatial.projection import Projection
from uav.geospatial.site_loading import load_fields
from uav.mission import Fence, Ground, RallyPoint, SourceSettings

PROJECTION = Projection(50, 20)
FIELD = shapely.box(50, 50, 250, 150)


def get_positions(shape):
    """Return [latitude, longitude] of each vertex."""
    return PROJECTION.to_degrees(shapely.get_coordinates(shape))[:, ::-1].tolist()


def make_survey(shape=FIELD, transects=None, **camera):
    item = {"type": "ComplexItem", "complexItemType": "survey", "polygon": get_positions(shape)}
    return item | {"TransectStyleComplexItem": {"CameraCalc": camera, **(transects or {})}}


def make_polygon_fence(shape, inclusion):
    return {"inclusion": inclusion, "polygon": get_positions(shape)}


def make_circle_fence(x_m, y_m, radius_m, inclusion):
    [centre] = get_positions(shapely.Point(x_m, y_m))
    return {"inclusion": inclusion, "circle": {"center": centre, "radius": radius_m}}


def load_plan(*items, fences=None, rally_points=(), home_elevation_m=400, **ground):
    mission = {"items": items, "plannedHomePosition": [50, 20, home_elevation_m]}
    document = {"fileType": "Plan", "mission": mission, "geoFence": fences, "rallyPoints": {"points": rally_points}}
    Path("site.plan").write_text(json.dumps(document))
    return load_fields(Ground(file="site.plan", **ground))


def make_legacy_survey(altitude_m, is_relative=True, is_manual=False, **camera):
    grid = {"altitude": altitude_m, "relativeAltitude": is_relative}
    return make_survey() | {"grid": grid, "manualGrid": is_manual, "camera": camera}


SURVEYS = {
    "no settings": (make_survey(), 0, 0, 0),
    "relative": (make_survey(DistanceMode=1, DistanceToSurface=50, SideOverlap=60, FrontalOverlap=75), 50, 0.6, 0.75),
    "absolute": (make_survey(DistanceMode=2, DistanceToSurface=460), 60, 0, 0),
    "old relative": (make_survey(DistanceToSurfaceRelative=True, DistanceToSurface=50), 50, 0, 0),
    "old absolute": (make_survey(DistanceToSurfaceRelative=False, DistanceToSurface=470), 70, 0, 0),
    "version 3": (make_legacy_survey(40, imageSideOverlap=30, imageFrontalOverlap=20), 40, 0.3, 0.2),
    "version 3, manual": (make_legacy_survey(445, is_relative=False, is_manual=True, imageSideOverlap=30), 45, 0, 0),
    "version 2": (
        make_legacy_survey(40, imageSizeOverlap=30) | {"type": "survey", "complexItemType": None},
        40,
        0.3,
        0,
    ),
}


@pytest.mark.parametrize("name", SURVEYS)
def test_a_survey_sets_the_minimum_altitude_and_the_overlaps(name):
    item, altitude_m, side_overlap, front_overlap = SURVEYS[name]
    expected = SourceSettings(min_altitude_m=altitude_m, side_overlap=side_overlap, front_overlap=front_overlap)
    assert load_plan(item).ground.source_settings == expected


def test_the_strictest_settings_of_the_selected_surveys_apply():
    items = [
        make_survey(DistanceToSurface=30, SideOverlap=70),
        make_survey(shapely.box(300, 0, 400, 100), DistanceToSurface=60, SideOverlap=20),
        make_survey(shapely.box(500, 0, 600, 100), DistanceToSurface=90, DistanceMode=4, SideOverlap=80),
    ]
    settings = load_plan(*items, select=[0, 1]).ground.source_settings
    assert settings == SourceSettings(min_altitude_m=60, side_overlap=0.7)


@pytest.mark.parametrize(
    "item",
    [
        make_survey(DistanceMode=3, DistanceToSurface=90),
        make_survey(DistanceMode=4, DistanceToSurface=90),
        make_survey(transects={"FollowTerrain": True}, DistanceToSurfaceRelative=False, DistanceToSurface=90),
    ],
)
def test_terrain_following_needs_an_elevation_file(item):
    with pytest.raises(ValueError, match=r"terrain following; set ground\.elevation_file"):
        load_plan(item, min_altitude_m=100)
    assert load_plan(item, elevation_file="dem.tif").ground.source_settings.min_altitude_m == 90


@pytest.mark.parametrize(
    ("camera", "home_elevation_m", "message"),
    [
        ({"DistanceMode": 2, "DistanceToSurface": 460}, 0, "set ground.server_elevation_m"),
        ({"DistanceMode": 2, "DistanceToSurface": 390}, 400, "10 m below home"),
        ({"DistanceMode": 7}, 400, '"DistanceMode" is 7'),
        ({"DistanceToSurface": float("nan")}, 400, '"DistanceToSurface" is nan'),
        ({"SideOverlap": 99}, 400, '"SideOverlap" is 99'),
    ],
)
def test_unusable_survey_settings_are_rejected(camera, home_elevation_m, message):
    with pytest.raises(ValueError, match=message):
        load_plan(make_survey(**camera), home_elevation_m=home_elevation_m)


def make_waypoint(x_m, frame, parameter_m, **members):
    [position] = get_positions(shapely.Point(x_m, 100))
    return {
        "type": "SimpleItem",
        "command": 16,
        "frame": frame,
        "params": [0] * 4 + [*position, parameter_m],
        **members,
    }


@pytest.mark.parametrize(
    ("waypoint", "message"),
    [
        (make_waypoint(100, 0, 480, Altitude=50), r"from 430\.0 to 430\.0 m and the server's is 400\.0"),
        (make_waypoint(100, 10, 50, Altitude=50, AMSLAltAboveTerrain=480), r"from 430\.0 to 430\.0 m"),
        (make_waypoint(100, 10, 50, Altitude=50, AMSLAltAboveTerrain=None), "uses terrain following"),
        (
            make_survey(
                shapely.box(0, 0, 9, 9), {"Items": [make_waypoint(9, 0, 480)]}, DistanceMode=3, DistanceToSurface=50
            ),
            "430",
        ),
    ],
)
def test_terrain_data_in_a_plan_shows_a_slope(waypoint, message):
    with pytest.raises(ValueError, match=message):
        load_plan(make_survey(), waypoint, select=[0])


def test_flat_distant_and_absent_terrain_data_is_accepted():
    waypoints = [
        make_waypoint(100, 0, 450, Altitude=50),
        make_waypoint(900, 0, 480, Altitude=50),
        make_waypoint(100, 0, 480, Altitude=480),
        make_waypoint(100, 3, 50, Altitude=50, AMSLAltAboveTerrain=50),
    ]
    assert load_plan(make_survey(), *waypoints).ground.source_settings == SourceSettings()


def get_vertices(heights_m):
    return [[lon, lat, height_m] for (lat, lon), height_m in zip(get_positions(FIELD)[:4], heights_m, strict=True)]


def load_heights(heights_m, server_m, **ground):
    document = make_collection(
        make_feature(make_polygon(get_vertices(heights_m))), make_feature(make_point(20, 50, server_m))
    )
    Path("site.geojson").write_text(json.dumps(document))
    return load_fields(Ground(file="site.geojson", **ground)).ground


@pytest.mark.parametrize(
    ("heights_m", "server_m", "ground", "expected_m"),
    [
        ([0, 0, 0, 0], 400, {}, 0),
        ([400, 400, 400, 400], None, {}, 0),
        ([400, 400, 400, 400], 0, {}, 0),
        ([398, 399, 399, 400], 400, {}, 0),
        ([400, 401, 401.5, 400], 400, {}, 21.5),
        ([400, 401, 402, 400], None, {"min_altitude_m": 10}, 12),
        ([400, 407, 403, 400], 400, {"min_altitude_m": 27}, 0),
        ([400, 457, 403, 400], 400, {"elevation_file": "dem.tif"}, 0),
        ([400, 400, 400, 400], 300, {"server_elevation_m": 400}, 0),
    ],
)
def test_a_small_rise_is_added_to_the_minimum_altitude(heights_m, server_m, ground, expected_m):
    assert load_heights(heights_m, server_m, **ground).source_settings.min_altitude_m == expected_m


@pytest.mark.parametrize(
    ("heights_m", "server_m", "ground", "required_m"),
    [
        ([402, 407, 457, 447], 400, {}, 77),
        ([402, 407, 457, 447], None, {}, 75),
        ([390, 390, 390, 390], 400, {}, 30),
        ([30, 30, 30, 30], 0, {}, 50),
        ([400, 407, 403, 400], 400, {"min_altitude_m": 26.9}, 27),
        ([410, 410, 410, 410], 400, {"server_latitude_deg": 50.0001, "server_longitude_deg": 20}, 30),
    ],
)
def test_a_slope_needs_an_elevation_file_or_a_higher_minimum_altitude(heights_m, server_m, ground, required_m):
    message = rf"to {max(heights_m)}\.0 m.*ground\.elevation_file.*ground\.min_altitude_m to {required_m} or more"
    with pytest.raises(ValueError, match=message):
        load_heights(heights_m, server_m, **ground)


def load_kml_heights(mode):
    mode_element = f"<altitudeMode>{mode}</altitudeMode>" if mode else ""
    text = " ".join(",".join(map(str, vertex)) for vertex in get_vertices([400, 410, 420, 400]))
    ring = f"<outerBoundaryIs><LinearRing><coordinates>{text}</coordinates></LinearRing></outerBoundaryIs>"
    Path("site.kml").write_text(make_kml(make_placemark(f"<Polygon>{mode_element}{ring}</Polygon>")))
    return load_fields(Ground(file="site.kml", server_latitude_deg=50, server_longitude_deg=20))


def test_kml_heights_count_unless_they_are_clamped_or_relative():
    for mode in ("clampToGround", "relativeToGround"):
        assert load_kml_heights(mode).ground.source_settings == SourceSettings()
    for mode in ("absolute", None):
        with pytest.raises(ValueError, match=r"from 400\.0 to 420\.0 m"):
            load_kml_heights(mode)


def test_fences_and_structures_clip_the_outline(caplog):
    structure = shapely.box(60, 60, 70, 70)
    inclusions = [shapely.box(-20, -20, 200, 300), shapely.box(-20, -20, 300, 140)]
    fences = {
        "polygons": [make_polygon_fence(shape, True) for shape in inclusions],
        "circles": [make_circle_fence(120, 100, 10, False)],
    }
    fields = load_plan(make_survey(structure) | {"complexItemType": "StructureScan"}, make_survey(), fences=fences)
    [outline] = fields.outlines
    assert outline.bounds == pytest.approx((50, 50, 200, 140), abs=1e-3)
    assert outline.area == pytest.approx(150 * 90 - 100 - np.pi * 100, abs=10)
    assert outline.distance(shapely.Point(120, 100)) == pytest.approx(10)
    [no_fly] = shapely.from_wkt(fields.ground.no_fly_wkt)
    assert no_fly.hausdorff_distance(structure) < 1e-6
    stored = [
        (fence.inclusion, len(fence.points_deg), fence.radius_m) for fence in fields.ground.source_settings.fences
    ]
    assert stored == [(True, 4, None), (True, 4, None), (False, 1, 10)]
    assert "field 0: 6,500 m² of 20,000 m² lie outside the inclusion fence" in caplog.text


def test_the_ground_that_a_corridor_encloses_is_no_obstacle():
    loop = shapely.LineString([(-50, -50), (300, -50), (300, 200), (-40, 200), (-40, -90)])
    corridor = {"type": "ComplexItem", "complexItemType": "CorridorScan", "CorridorWidth": 10}
    fields = load_plan(corridor | {"polyline": get_positions(loop)})
    assert len(fields.outlines[0].interiors) == 1
    assert fields.ground.no_fly_wkt == ()


def test_a_version_1_fence_and_a_home_centred_circle_are_boundaries():
    old_fence = {"version": 1, "polygon": get_positions(shapely.box(-9, -9, 100, 300))}
    assert load_plan(make_survey(), fences=old_fence).outlines[0].area == pytest.approx(5000)
    circle = make_circle_fence(900, 0, 300, True) | {"homeCentered": True}
    [fence] = load_plan(make_survey(), fences={"circles": [circle]}).ground.source_settings.fences
    assert fence == Fence(inclusion=True, points_deg=[(50, 20)], radius_m=300)


@pytest.mark.parametrize(
    ("circle", "message"),
    [
        (make_circle_fence(150, 100, 150, True), "the server is outside an inclusion fence"),
        (make_circle_fence(0, 0, 30, True), "field 0 lies outside the inclusion fence"),
        (make_circle_fence(0, 0, 30, False), "the server is in a hole or a no-fly zone"),
        (make_circle_fence(150, 100, 150, False), "field 0 lies within no-fly zones"),
    ],
)
def test_fences_that_leave_nothing_to_fly_are_rejected(circle, message):
    with pytest.raises(ValueError, match=message):
        load_plan(make_survey(), fences={"circles": [circle]})


def test_rally_altitudes_are_above_home():
    points = [
        [50.001, 20, 30],
        {"coordinate": [50.001, 20, 30], "frame": 3},
        {"coordinate": [50.001, 20, 430], "frame": 0},
    ]
    expected = RallyPoint(latitude_deg=50.001, longitude_deg=20, altitude_m=30)
    assert load_plan(make_survey(), rally_points=points).ground.source_settings.rally_points == (expected,) * 3
    with pytest.raises(ValueError, match="rally point 0: the altitude in frame 10"):
        load_plan(make_survey(), rally_points=[{"coordinate": [50, 20, 30], "frame": 10}])


@pytest.mark.parametrize("radius_m", [1, 10, 300, 20_000])
@pytest.mark.parametrize("inclusion", [False, True])
def test_a_circle_is_approximated_on_the_safe_side(radius_m, inclusion):
    ring = project_fence(Fence(inclusion=inclusion, points_deg=[(50, 20)], radius_m=radius_m), PROJECTION).exterior
    errors_m = np.array([ring.distance(shapely.Point(0, 0)), np.hypot(*ring.xy).max()]) - radius_m
    margins_m = -errors_m if inclusion else errors_m
    assert margins_m.min() == pytest.approx(0, abs=1e-6)
    assert margins_m.max() <= 0.3


@pytest.mark.parametrize("inclusion", [False, True])
def test_a_long_fence_edge_is_safe_along_the_parallel_and_the_geodesic(inclusion):
    points_deg = [(49.9, 19.9), (49.9, 20.1), (50.1, 20.1), (50.1, 19.9)]
    area = project_fence(Fence(inclusion=inclusion, points_deg=points_deg), PROJECTION)
    # The geodesic passes 4.8 m north of the parallel.
    between_m = PROJECTION.to_metres([(20, 49.9), (20, 50.1)]) + np.array([0, 2])
    assert shapely.contains_xy(area, between_m).tolist() == [not inclusion] * 2
