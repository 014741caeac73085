"""The terrain around the server, and the surface that UAVs follow. Heights are above the ground at the server."""

import math
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from rasterio import DatasetReader, features
from shapely import Polygon

from uav.geometry.intervals import expand_ranges
from uav.geometry.paths import Array
from uav.geospatial.grids import (
    interpolate_bilinear,
    limit_steps,
    reduce_cell_corners,
    sample_profile,
    simplify_profile,
)
from uav.geospatial.projection import Projection
from uav.geospatial.readers.features import prefix_errors
from uav.geospatial.readers.geotiff import ElevationGrid, PixelMapping, open_geotiff, read_grid

MAX_SLOPE = 1.5  # of the surface
_LINEAR_RANGE_M = 200  # over this distance a change of projection is linear to a few millimetres
_MAX_LATTICE_SIZE = 300
_COVERAGE_MARGIN_M = 0.1
_MAX_EXACT_VERTICES = 100
_MAX_COVERAGE_VERTICES = 20_000
_GRADIENT_COUNT = 100
_SAMPLING_ERROR_FRACTION = 0.1  # of the tolerance; the rest is for simplification

Bounds = tuple[float, float, float, float]


def load_terrain(path: Path, projection: Projection, bounds_m: Bounds) -> "Terrain":
    """Read the part of a GeoTIFF within `bounds_m` (min_x, min_y, max_x, max_y). It must cover the server."""
    min_m = np.minimum(bounds_m[:2], -1)
    max_m = np.maximum(bounds_m[2:], 1)
    column_count, row_count = np.minimum(np.ceil((max_m - min_m) / _LINEAR_RANGE_M) + 1, _MAX_LATTICE_SIZE).astype(int)
    lattice_m = np.dstack(
        np.meshgrid(np.linspace(min_m[0], max_m[0], column_count), np.linspace(min_m[1], max_m[1], row_count))
    )
    with prefix_errors(f"ground.elevation_file {path}"), open_geotiff(Path(path)) as dataset:
        mapping = PixelMapping(dataset, projection)
        server_elevation_m = _read_elevation_m(dataset, mapping, np.zeros(2))
        if math.isnan(server_elevation_m):
            raise ValueError(
                f"the file has no elevation at the server (latitude {projection.latitude_deg:.6f}, longitude "
                f"{projection.longitude_deg:.6f}); it must cover the server, the fields and the routes between them, "
                "with a margin of one pixel"
            )
        mapping.check_accuracy()
        lattice_pixels = mapping.convert_to_pixels(lattice_m.reshape(-1, 2))
        grid = read_grid(dataset, lattice_pixels)
        coverage = _compute_coverage(grid, mapping, shapely.box(*min_m, *max_m))
    lattice_nodes = ((lattice_pixels - grid.first_pixel) / grid.stride).reshape(lattice_m.shape)

    def read_elevation_m(point_m: Array) -> float:
        with open_geotiff(Path(path)) as reopened:
            return _read_elevation_m(reopened, mapping, point_m)

    return Terrain(read_elevation_m, server_elevation_m, coverage, grid.elevations_m, lattice_m, lattice_nodes)


def _read_elevation_m(dataset: DatasetReader, mapping: PixelMapping, point_m: Array) -> float:
    """Return the elevation at one point at the file's full resolution, or NaN if it has none there."""
    pixel = mapping.convert_to_pixels(point_m[None])
    grid = read_grid(dataset, pixel)
    if grid.elevations_m.shape != (2, 2):
        return math.nan
    return float(interpolate_bilinear(grid.elevations_m, *(pixel - grid.first_pixel).T)[0])


def _compute_coverage(grid: ElevationGrid, mapping: PixelMapping, bounds: Polygon) -> Polygon:
    """Return the connected area around the server, within `bounds`, in which all four nodes of a cell are valid."""

    def convert_to_metres(nodes: Array) -> Array:
        return mapping.convert_to_metres(grid.first_pixel + grid.stride * nodes)

    server = shapely.Point(0, 0)
    is_valid = ~np.isnan(reduce_cell_corners(grid.elevations_m))
    vertex_count = np.count_nonzero(np.diff(np.diff(is_valid, axis=0), axis=1))
    if vertex_count > _MAX_COVERAGE_VERTICES:
        raise ValueError(
            f"the gaps in its data have {vertex_count:,} corners, and the limit is {_MAX_COVERAGE_VERTICES:,}; fill "
            "them, for example with gdal_fillnodata"
        )
    cell_diagonal_m = math.dist(*convert_to_metres(np.array([[0, 0], [1, 1]])))
    regions = features.shapes(is_valid.astype(np.uint8), is_valid) if is_valid.any() else []
    server_node = shapely.Point((mapping.convert_to_pixels(np.zeros((1, 2)))[0] - grid.first_pixel) / grid.stride)
    for geometry, _ in regions:
        region = Polygon(geometry["coordinates"][0], geometry["coordinates"][1:])
        if not region.intersects(server_node):
            continue
        region_m = shapely.transform(region.segmentize(_LINEAR_RANGE_M / cell_diagonal_m), convert_to_metres)
        valid_area = shapely.make_valid(region_m, method="structure")
        # A slanted or curved edge of the data is a staircase of cells, with too many vertices to route around.
        is_jagged = shapely.get_num_coordinates(region) > _MAX_EXACT_VERTICES
        tolerance_m = max(cell_diagonal_m, 1) if is_jagged else _COVERAGE_MARGIN_M
        inner = valid_area.simplify(tolerance_m).buffer(-tolerance_m - _COVERAGE_MARGIN_M, join_style="mitre")
        # Simplification may exceed its tolerance where a ring starts.
        for part in shapely.get_parts(inner & bounds & valid_area):
            if isinstance(part, Polygon) and part.intersects(server):
                return part
    raise ValueError("the server is at the edge of the file's valid elevations; use a file that covers a larger area")


class Terrain:
    """Elevations on the source raster's grid, addressed in metres east and north of the server.

    Attributes:
        server_elevation_m: The raster's elevation at the server.
        coverage: The area in which heights are valid.
    """

    def __init__(
        self,
        read_elevation_m: Callable[[Array], float],
        server_elevation_m: float,
        coverage: Polygon,
        elevations_m: Array,
        lattice_m: Array,
        lattice_nodes: Array,
    ) -> None:
        """`lattice_nodes` is the (column, row) in `elevations_m` of each point of the regular `lattice_m`."""
        self._read_elevation_m = read_elevation_m
        self.server_elevation_m = server_elevation_m
        self.coverage = coverage
        self._heights_m = elevations_m - server_elevation_m
        self._lattice_origin_m = lattice_m[0, 0]
        self._lattice_step_m = lattice_m[1, 1] - lattice_m[0, 0]
        self._lattice_nodes = lattice_nodes[..., 0] + 1j * lattice_nodes[..., 1]
        # [(x, y), (column, row)], in nodes per metre at the server
        self._jacobian = self._locate_points(np.eye(2)) - self._locate_points(np.zeros((1, 2)))
        node_steps_m = np.linalg.norm(np.linalg.inv(self._jacobian), axis=1)
        self._surface_m = limit_steps(self._heights_m, *(MAX_SLOPE / math.sqrt(2) * node_steps_m))

    def get_height_m(self, points_m: Array) -> Array:
        """Return the terrain's height at [point, (x, y)]. Outside `coverage` it is NaN or the nearest edge's."""
        return interpolate_bilinear(self._heights_m, *self._locate_points(points_m).T)

    def read_exact_height_m(self, point_m: Array) -> float:
        """Return the height at one point from the file, since `get_height_m` is too high on a coarsened grid."""
        return self._read_elevation_m(point_m) - self.server_elevation_m

    def get_surface_m(self, points_m: Array) -> Array:
        """Return the height of the terrain, raised beside cliffs to a slope of at most MAX_SLOPE. It is never NaN."""
        return interpolate_bilinear(self._surface_m, *self._locate_points(points_m).T)

    def get_max_slope(self, shape: shapely.Geometry) -> float:
        """Return the surface's largest gradient norm in the valid cells that `shape` touches, or 0 if none."""
        return self._get_max_cell_value(self._cell_slopes, shape)

    def get_max_surface_offset_m(self, shape: shapely.Geometry) -> float:
        """Return the surface's largest height above the terrain in the valid cells that `shape` touches."""
        return self._get_max_cell_value(self._cell_surface_offsets_m, shape)

    def _get_max_cell_value(self, cell_values: Array, shape: shapely.Geometry) -> float:
        if shapely.is_empty(shape):
            return 0.0
        node_shape = shapely.transform(shapely.segmentize(shape, _LINEAR_RANGE_M), self._locate_points)
        node_bounds = shapely.bounds(node_shape)
        start = np.maximum(np.floor(node_bounds[:2]), 0).astype(int)
        stop = np.maximum(np.floor(node_bounds[2:]) + 1, 0).astype(int)
        values = cell_values[start[1] : stop[1], start[0] : stop[0]]
        if not values.size:
            return 0.0
        window_shape = shapely.transform(node_shape, lambda nodes: nodes - start)
        is_touched = features.geometry_mask(
            shapely.get_parts(window_shape), values.shape, features.IDENTITY, all_touched=True, invert=True
        )
        return float(values[is_touched].max(initial=0))

    def sample_gradients(self, shape: shapely.Geometry) -> Array:
        """Return [point, (dz/dx, dz/dy)] of the surface at about 100 points spread evenly over `shape`."""
        points_m = _sample_points(shape)
        half_step_m = 0.01
        differences_m = [
            self.get_surface_m(points_m + offset_m) - self.get_surface_m(points_m - offset_m)
            for offset_m in half_step_m * np.eye(2)
        ]
        return np.asarray(np.column_stack(differences_m) / (2 * half_step_m))

    def follow_legs(self, starts_m: Array, ends_m: Array, tolerance_m: float) -> tuple[Array, Array]:
        """Return points on the surface between which straight lines stay within `tolerance_m` of it vertically.

        Args:
            starts_m: [leg, (x, y)].
            ends_m: [leg, (x, y)].
            tolerance_m: Above 0.

        Returns:
            The leg index [point] and the points [point, (x, y, z)], in order. Each leg has both its ends.
        """
        if not tolerance_m > 0:
            raise ValueError(f"tolerance_m is {tolerance_m}; expected a value above 0")
        if not len(starts_m):
            return np.zeros(0, int), np.zeros((0, 3))
        segment_counts = (np.linalg.norm(ends_m - starts_m, axis=1) // _LINEAR_RANGE_M).astype(int) + 1
        leg_index, step_index = expand_ranges(0, segment_counts + 1)
        fraction = (step_index / segment_counts[leg_index])[:, None]
        vertices_m = np.where(
            fraction == 1, ends_m[leg_index], starts_m[leg_index] + fraction * (ends_m - starts_m)[leg_index]
        )
        columns, rows = self._locate_points(vertices_m).T
        vertex_index = np.arange(len(vertices_m), dtype=float)

        sampling_error_m = _SAMPLING_ERROR_FRACTION * tolerance_m
        positions = sample_profile(self._surface_m, columns, rows, np.diff(leg_index) == 0, sampling_error_m)
        positions = positions[np.diff(positions, prepend=-1) > 0]
        heights_m = interpolate_bilinear(
            self._surface_m, np.interp(positions, vertex_index, columns), np.interp(positions, vertex_index, rows)
        )
        is_leg_end = np.zeros(len(positions), bool)
        is_leg_end[np.searchsorted(positions, vertex_index[fraction[:, 0] % 1 == 0])] = True
        # The remaining 1% covers the projection's curvature.
        is_selected = simplify_profile(positions, heights_m, is_leg_end, 0.99 * tolerance_m - sampling_error_m)

        positions = positions[is_selected]
        points_m = np.column_stack([np.interp(positions, vertex_index, values_m) for values_m in vertices_m.T])
        return leg_index[positions.astype(int)], np.column_stack([points_m, self.get_surface_m(points_m)])

    def _locate_points(self, points_m: Array) -> Array:
        """Return [point, (column, row)] in the grid of heights."""
        lattice_indices = (np.asarray(points_m, float) - self._lattice_origin_m) / self._lattice_step_m
        nodes = interpolate_bilinear(self._lattice_nodes, *lattice_indices.T)
        return np.column_stack([nodes.real, nodes.imag])

    @cached_property
    def _cell_surface_offsets_m(self) -> Array:
        return np.asarray(np.nan_to_num(reduce_cell_corners(self._surface_m - self._heights_m)))

    @cached_property
    def _cell_slopes(self) -> Array:
        """Return each cell's largest gradient norm, which a bilinear surface has at a corner; 0 for invalid cells."""
        column_steps_m = np.diff(self._surface_m, axis=1).astype(np.float32)
        row_steps_m = np.diff(self._surface_m, axis=0).astype(np.float32)
        metric = (self._jacobian.T @ self._jacobian).astype(np.float32)
        squares = np.zeros((len(row_steps_m), column_steps_m.shape[1]), np.float32)
        for by_column in (column_steps_m[:-1], column_steps_m[1:]):
            for by_row in (row_steps_m[:, :-1], row_steps_m[:, 1:]):
                square = by_column * (metric[0, 0] * by_column + 2 * metric[0, 1] * by_row) + metric[1, 1] * by_row**2
                np.maximum(squares, square, out=squares)
        squares[np.isnan(reduce_cell_corners(self._heights_m))] = 0
        return np.sqrt(squares)


def _sample_points(shape: shapely.Geometry) -> Array:
    """Return about _GRADIENT_COUNT points, evenly spread over the area of `shape`, or else along its lines."""
    if not shapely.area(shape):
        if not shapely.length(shape):
            return shapely.get_coordinates(shape)
        fractions = (np.arange(_GRADIENT_COUNT) + 0.5) / _GRADIENT_COUNT
        return shapely.get_coordinates(shapely.line_interpolate_point([shape], fractions, normalized=True))
    # A Fibonacci lattice, mapped onto the shape's triangles by area, also samples thin and scattered shapes evenly.
    triangles = shapely.get_parts(shapely.constrained_delaunay_triangles(shape))
    areas_m2 = shapely.area(triangles)
    cumulative_m2 = np.cumsum(areas_m2)
    targets_m2 = (np.arange(_GRADIENT_COUNT) + 0.5) / _GRADIENT_COUNT * cumulative_m2[-1]
    index = np.searchsorted(cumulative_m2, targets_m2)
    radial = np.sqrt((cumulative_m2[index] - targets_m2) / areas_m2[index])
    lateral = (np.arange(_GRADIENT_COUNT) + 0.5) * (math.sqrt(5) - 1) / 2 % 1
    weights = np.column_stack([1 - radial, radial * lateral, radial * (1 - lateral)])
    corners_m = shapely.get_coordinates(triangles[index]).reshape(-1, 4, 2)[:, :3]
    return np.asarray(np.einsum("pc,pcd->pd", weights, corners_m))
