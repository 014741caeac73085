"""Terrain from GeoTIFF files, and the surface that UAVs follow, on synthetic rasters."""

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from rasterio import Affine

from tests.support.elevation_files import LOCAL_CRS, LOCAL_TRANSFORM, PROJECTION, write_geotiff
from tests.support.missions import make_reference_mission, make_uav_values
from uav.geometry.paths import Surface
from uav.geometry.scans import Access
from uav.geospatial.projection import Projection
from uav.geospatial.readers import geotiff
from uav.geospatial.terrain import MAX_SLOPE, load_terrain
from uav.planning import plan_mission

BOUNDS_M = (-500, -500, 500, 500)
SIZE = 60
GRADIENT = np.array([0.3, -0.2])


def load_values(values, **options):
    return load_terrain(write_geotiff(values, **options), PROJECTION, BOUNDS_M)


def make_plane(crs=LOCAL_CRS, transform=LOCAL_TRANSFORM, projection=PROJECTION):
    """Return the elevations of a plane with GRADIENT that passes the server at 400 m."""
    rows, columns = np.indices((SIZE, SIZE)).reshape(2, -1)
    points = rasterio.transform.xy(transform, rows, columns)
    points_deg = np.column_stack(pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(*points))
    return (400 + projection.to_metres(points_deg) @ GRADIENT).reshape(SIZE, SIZE)


def sample_points(count, half_width_m=150):
    return np.random.default_rng(0).uniform(-half_width_m, half_width_m, (count, 2))


@pytest.mark.parametrize(
    ("crs", "pixel_size", "rotation_deg", "home"),
    [
        ("EPSG:32634", 10, 0, (50, 20)),
        ("EPSG:32634", 10, 30, (50, 20)),
        ("EPSG:3035", 10, 0, (50, 20)),
        ("EPSG:3857", 15, 0, (50, 20)),
        ("EPSG:4326", 2e-4, 0, (50, 20)),
        ("EPSG:4326", 2e-4, 0, (-17, 179.9995)),
        ("EPSG:27700", 10, 0, (52, -1)),
        ("+proj=utm +zone=34 +ellps=GRS80", 10, 0, (50, 20)),
    ],
)
@pytest.mark.parametrize("pixel_type", ["Area", "Point"])
def test_a_plane_is_the_same_in_any_crs(crs, pixel_size, rotation_deg, home, pixel_type):
    projection = Projection(*home)
    centre = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(*home[::-1])
    transform = Affine.translation(*centre) @ Affine.rotation(rotation_deg) @ Affine.scale(pixel_size, -pixel_size)
    transform @= Affine.translation(-30.2, -29.9)
    path = write_geotiff(make_plane(crs, transform, projection), crs, transform, tags={"AREA_OR_POINT": pixel_type})
    terrain = load_terrain(path, projection, BOUNDS_M)
    points_m = sample_points(50)
    area = shapely.box(-100, -100, 100, 100)
    assert terrain.server_elevation_m == pytest.approx(400, abs=0.01)
    assert terrain.get_height_m(points_m) == pytest.approx(points_m @ GRADIENT, abs=0.01)
    assert terrain.get_surface_m(points_m) == pytest.approx(terrain.get_height_m(points_m))
    assert terrain.get_max_slope(area) == pytest.approx(np.hypot(*GRADIENT), rel=1e-3)
    assert terrain.sample_gradients(area) == pytest.approx(np.tile(GRADIENT, (100, 1)), abs=1e-3)
    assert terrain.coverage.contains(area)


@pytest.mark.parametrize(
    ("values", "attributes"),
    [
        (np.round((make_plane() - 100) * 10).astype("int16"), {"scales": 0.1, "offsets": 100}),
        (make_plane() / 0.3048, {"units": "ft"}),
    ],
)
def test_scale_offset_and_units_apply(values, attributes):
    terrain = load_values(values, **attributes)
    assert terrain.server_elevation_m == pytest.approx(400)
    assert terrain.get_height_m(np.array([[100, 0]])) == pytest.approx([30])


def test_a_crs_in_feet_needs_an_elevation_unit():
    projection = Projection(40.7, -74)
    x, y = pyproj.Transformer.from_crs(4326, 2263, always_xy=True).transform(-74, 40.7)
    transform = Affine.translation(x, y) @ LOCAL_TRANSFORM
    values = np.full((SIZE, SIZE), 1000.0)
    with pytest.raises(ValueError, match="the elevation unit is unset"):
        load_terrain(write_geotiff(values, "EPSG:2263", transform), projection, BOUNDS_M)
    terrain = load_terrain(write_geotiff(values, "EPSG:2263+6360", transform), projection, BOUNDS_M)
    assert terrain.server_elevation_m == pytest.approx(304.8006)


@pytest.mark.parametrize(("value", "nodata"), [(0, 0), (np.nan, None), (-9999, None), (-3.4e38, None)])
def test_coverage_excludes_missing_values(value, nodata):
    values = make_plane()
    values[20, 40] = value
    terrain = load_values(values, nodata=nodata)
    expected = shapely.box(-300, -290, 290, 300) - shapely.box(90, 90, 110, 110)
    assert expected.contains(terrain.coverage)
    assert terrain.coverage.area == pytest.approx(expected.area, rel=0.01)
    assert np.isnan(terrain.get_height_m(np.array([[100, 100]])))
    assert terrain.get_max_slope(terrain.coverage) == pytest.approx(np.hypot(*GRADIENT), rel=1e-3)


def test_a_curved_edge_of_the_data_gives_a_simple_coverage():
    rows, columns = np.indices((601, 601)) - 300
    values = np.where(np.hypot(rows, columns) < 280, 400.0, np.nan)
    terrain = load_values(values, transform=Affine(1, 0, -300.5, 0, -1, 300.5))
    assert shapely.get_num_coordinates(terrain.coverage) < 100
    assert terrain.coverage.contains(shapely.Point(0, 0).buffer(272))
    assert np.isfinite(terrain.get_height_m(shapely.get_coordinates(terrain.coverage.segmentize(0.2)))).all()


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.ones((3, SIZE, SIZE), "uint8"), {}, "3 bands, like a colour image"),
        (np.ones((SIZE, SIZE), "uint8"), {}, "such as a hillshade"),
        (make_plane(), {"crs": None}, "no CRS"),
        (make_plane(), {"units": "degree"}, "unit 'degree' is unknown"),
        (make_plane(), {"crs": "EPSG:32634"}, "no elevation at the server"),
        (make_plane(), {"crs": "+proj=utm +zone=34 +ellps=krass"}, "no conversion to WGS84"),
        (np.zeros((SIZE, SIZE)), {"nodata": 0}, "no elevation at the server"),
    ],
)
def test_an_unusable_raster_is_rejected(values, options, message):
    with pytest.raises(ValueError, match=rf"^ground\.elevation_file dem\.tif: .*{message}"):
        load_values(values, **options)


def test_too_many_gaps_are_rejected():
    values = np.full((400, 400), 400.0)
    values[2::4, 2::4] = np.nan
    with pytest.raises(ValueError, match="gaps in its data have 39,601 corners"):
        load_values(values, transform=Affine(1, 0, -200.7, 0, -1, 200.7))


def test_a_truncated_file_is_rejected():
    path = write_geotiff(make_plane())
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(ValueError, match="not a readable GeoTIFF"):
        load_terrain(path, PROJECTION, BOUNDS_M)


def test_coarsening_lowers_no_height(monkeypatch):
    values = 400 + np.random.default_rng(0).exponential(1, (SIZE, SIZE)) ** 3
    exact = load_values(values)
    monkeypatch.setattr(geotiff, "MAX_GRID_CELLS", 300)
    monkeypatch.setattr(geotiff, "_CHUNK_CELLS", 500)
    coarse = load_values(values)
    points_m = sample_points(20_000, 240)
    assert coarse.server_elevation_m == exact.server_elevation_m
    assert (coarse.get_height_m(points_m) >= exact.get_height_m(points_m)).all()
    pad_m = Access(points_m[:1], Surface(coarse)).pad_m
    assert pad_m[2] == pytest.approx(exact.get_height_m(points_m[:1])[0], abs=0.01)
    assert pad_m[2] < coarse.get_height_m(points_m[:1])[0] - 1
    monkeypatch.setattr(geotiff, "MAX_READ_CELLS", 3000)
    with pytest.raises(ValueError, match="covers 3,600 cells, and the limit is 3,000"):
        load_values(values)


def test_the_surface_is_raised_only_beside_a_cliff():
    values = np.full((SIZE, SIZE), 400.0)
    values[10:15, 45:50] = 460
    terrain = load_values(values)
    points_m = sample_points(5000, 280)
    offsets_m = terrain.get_surface_m(points_m) - terrain.get_height_m(points_m)
    assert offsets_m.min() > -1e-9
    assert offsets_m.max() > 40
    assert offsets_m[points_m[:, 0] < 85] == pytest.approx(0)
    assert terrain.get_max_slope(terrain.coverage) == pytest.approx(MAX_SLOPE, rel=1e-3)
    assert terrain.get_max_slope(shapely.LineString([(-200, 200), (200, -200)])) == pytest.approx(0, abs=1e-6)
    assert terrain.get_max_slope(shapely.Point(125, 185)) > 1


def test_gradients_are_sampled_in_proportion_to_area():
    terrain = load_values(400 + np.maximum(np.indices((SIZE, SIZE))[1] - 30.0, 0))
    gradients = terrain.sample_gradients(shapely.box(-150, 0, 50, 100) | shapely.box(-100, -200, -99, -100))
    assert gradients.mean(axis=0) == pytest.approx([0.025, 0], abs=0.005)


@pytest.mark.parametrize("tolerance_m", [0.1, 1, 5])
def test_legs_follow_the_surface_within_the_tolerance(tolerance_m):
    terrain = load_values(np.random.default_rng(0).normal(400, 4, (SIZE, SIZE)))
    starts_m, ends_m = sample_points(40, 280).reshape(2, 20, 2)
    ends_m[[0, 5, 19]] = starts_m[[0, 5, 19]]
    starts_m[1] = (-200, 0)
    ends_m[1] = (200, 0)
    leg_index, points_m = terrain.follow_legs(starts_m, ends_m, tolerance_m)
    assert (np.diff(leg_index) >= 0).all()
    assert points_m[:, 2] == pytest.approx(terrain.get_surface_m(points_m[:, :2]))
    for index, (start_m, end_m) in enumerate(zip(starts_m, ends_m, strict=True)):
        leg_m = points_m[leg_index == index]
        assert (leg_m[[0, -1], :2] == [start_m, end_m]).all()
        assert shapely.LineString(leg_m[:, :2]).length == pytest.approx(np.linalg.norm(end_m - start_m))
        dense_m = np.linspace(leg_m[:-1], leg_m[1:], 200).reshape(-1, 3)
        assert np.abs(dense_m[:, 2] - terrain.get_surface_m(dense_m[:, :2])).max() <= tolerance_m


def test_a_leg_over_a_plane_has_only_its_ends():
    terrain = load_values(make_plane())
    leg_index, points_m = terrain.follow_legs(np.array([[-250.0, 0]]), np.array([[250.0, 100]]), 0.5)
    assert leg_index.tolist() == [0, 0]
    assert points_m == pytest.approx(np.array([[-250, 0, -75], [250, 100, 55]]), abs=1e-3)
    assert terrain.follow_legs(np.zeros((0, 2)), np.zeros((0, 2)), 0.5)[1].shape == (0, 3)


def test_a_scan_that_rises_beside_a_cliff_stays_below_the_maximum_altitude():
    elevations_m = np.full((SIZE, SIZE), 400.0)
    elevations_m[20:26, 36:42] = 360
    ground = {"server_latitude_deg": 50, "server_longitude_deg": 20, "elevation_file": str(write_geotiff(elevations_m))}
    overrides = "flight.max_altitude_m=55", "detection.min_probability=0.6", "airframe.energy_budget_j=null"
    mission = make_reference_mission(*overrides, ground=ground, uavs=[make_uav_values(20, 20, 160, 120)])
    planning_result = plan_mission(mission, None, "sequential", 8)
    assert planning_result.evaluation.fleet.areas.max_surface_offset_m == pytest.approx(
        40 - 10 * MAX_SLOPE / 2**0.5, abs=0.01
    )
    assert planning_result.replay.violations == []
    assert planning_result.mission.flight.max_altitude_m == 55
