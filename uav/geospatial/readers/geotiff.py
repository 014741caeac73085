"""Reads a window of a GeoTIFF as elevations in metres. Only the file itself is read, without sidecar files."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from pyproj import CRS
from rasterio.enums import ColorInterp
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from uav.geometry.paths import Array
from uav.geospatial.grids import reduce_cell_corners
from uav.geospatial.projection import (
    MAX_DATUM_ERROR_M,
    Projection,
    create_transformer,
    transform_to_wgs84,
    unwrap_longitudes,
)

MAX_GRID_CELLS = 4_000_000  # a larger window is coarsened
MAX_READ_CELLS = 1_000_000_000
_MAX_BLOCK_CELLS = 2**27  # GDAL decompresses a whole strip or tile at once
_CHUNK_CELLS = 4_000_000
_ELEVATION_RANGE_M = (-500, 9000)  # other values are undeclared nodata, such as -9999 or -32768
_METRES_PER_UNIT = {
    **dict.fromkeys(("m", "metre", "metres", "meter", "meters"), 1.0),
    **dict.fromkeys(("ft", "foot", "feet", "international foot"), 0.3048),
    **dict.fromkeys(("us survey foot", "us survey feet", "us-ft", "ftus", "foot_us"), 1200 / 3937),
    **dict.fromkeys(("cm", "centimetre", "centimeter"), 0.01),
    **dict.fromkeys(("mm", "millimetre", "millimeter"), 0.001),
}
_UNIT_HINT = "set it with `rio edit-info FILE --bidx 1 --units m`, or `--units ft`"


class PixelMapping:
    """Converts between metres from the server and a raster's (column, row), with pixel centres at integers."""

    def __init__(self, dataset: rasterio.DatasetReader, projection: Projection) -> None:
        self._projection = projection
        self._transformer = create_transformer(dataset.crs.to_wkt(version="WKT2_2019"))
        matrix = np.reshape(dataset.transform, (3, 3))
        self._pixel_axes = matrix[:2, :2].T
        self._origin = matrix[:2] @ (0.5, 0.5, 1)
        self._server_longitude_deg: float | None = None
        if dataset.crs.is_geographic:  # longitudes may run from 0 to 360, or past 180
            centre = matrix[:2] @ (dataset.width / 2, dataset.height / 2, 1)
            self._server_longitude_deg = unwrap_longitudes(np.array([[projection.longitude_deg, 0]]), centre[0])[0, 0]

    def convert_to_pixels(self, points_m: Array) -> Array:
        longitude_deg, latitude_deg = self._projection.to_degrees(points_m).T
        points = np.column_stack(self._transformer.transform(longitude_deg, latitude_deg, direction="INVERSE"))
        if not np.isfinite(points).all():
            raise ValueError("the site is outside the area in which the file's CRS is defined")
        if self._server_longitude_deg is not None:
            points = unwrap_longitudes(points, self._server_longitude_deg)
        return np.asarray((points - self._origin) @ np.linalg.inv(self._pixel_axes))

    def convert_to_metres(self, pixels: Array, max_error_m: float = math.inf) -> Array:
        points = pixels @ self._pixel_axes + self._origin
        return self._projection.to_metres(transform_to_wgs84(points, self._transformer, max_error_m))

    def check_accuracy(self) -> None:
        """Raise ValueError if the datum shift at the server is too inaccurate for the pixel size."""
        server_pixel = self.convert_to_pixels(np.zeros((1, 2)))
        pixel_size_m = np.linalg.norm(self.convert_to_metres(server_pixel + np.eye(2)), axis=1).max()
        self.convert_to_metres(server_pixel, max(MAX_DATUM_ERROR_M, pixel_size_m / 2))


@dataclass(frozen=True)
class ElevationGrid:
    elevations_m: Array  # [row, column]; NaN where the file has no value
    first_pixel: Array  # the raster's (column, row) at the first node
    stride: int  # pixels between adjacent nodes


@contextmanager
def open_geotiff(path: Path) -> Iterator[rasterio.DatasetReader]:
    """Open a local, georeferenced GeoTIFF with one band of elevations. GDAL's errors become ValueError."""
    path.open("rb").close()  # raises OSError for URLs and GDAL's virtual paths
    try:
        # An overview or mask sidecar may be a VRT that names a URL.
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR", GDAL_PAM_ENABLED="NO"):
            with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
                dataset = rasterio.open(path.resolve(), driver="GTiff")
            with dataset:
                _check_dataset(dataset)
                yield dataset
    except (RasterioError, CRSError) as error:
        raise ValueError(f"not a readable GeoTIFF: {error.__cause__ or error!s:.200}") from error


def _check_dataset(dataset: rasterio.DatasetReader) -> None:
    bands = [band for band in dataset.colorinterp if band != ColorInterp.alpha]
    if len(bands) != 1:
        raise ValueError(f"the file has {len(bands)} bands, like a colour image; expected one band of elevations")
    is_image = dataset.dtypes[0] == "uint8" and not dataset.units[0] and dataset.scales[0] == 1
    if is_image or bands[0] == ColorInterp.palette or "complex" in dataset.dtypes[0]:
        raise ValueError(
            f"the band has type {dataset.dtypes[0]} and looks like an image, such as a hillshade; expected elevations"
        )
    if not dataset.crs or dataset.transform.is_identity or dataset.transform.is_degenerate:
        raise ValueError("the file has no CRS or no geotransform; sidecar files are not read, so export a GeoTIFF")
    if math.prod(dataset.block_shapes[0]) > _MAX_BLOCK_CELLS:
        raise ValueError(f"a strip or tile has more than {_MAX_BLOCK_CELLS:,} cells; save the file with TILED=YES")


def _get_metres_per_unit(dataset: rasterio.DatasetReader) -> float:
    unit = (dataset.units[0] or "").strip().lower()
    if unit:
        if unit not in _METRES_PER_UNIT:
            raise ValueError(f"the elevation unit {unit!r:.40} is unknown; {_UNIT_HINT}")
        return _METRES_PER_UNIT[unit]
    crs = CRS.from_wkt(dataset.crs.to_wkt(version="WKT2_2019"))
    for axis in crs.axis_info:
        if axis.direction == "up":
            return axis.unit_conversion_factor
    if crs.is_projected and crs.axis_info[0].unit_conversion_factor != 1:
        raise ValueError(
            f"the CRS's unit is {crs.axis_info[0].unit_name} and the elevation unit is unset; {_UNIT_HINT}"
        )
    return 1.0


def read_grid(dataset: rasterio.DatasetReader, pixels: Array) -> ElevationGrid:
    """Read the smallest window that surrounds `pixels` [point, (column, row)], as far as the raster extends.

    A window of more than MAX_GRID_CELLS is coarsened so that the result is nowhere below the raster.
    """
    size = np.array([dataset.width, dataset.height])
    start = np.clip(np.floor(pixels.min(axis=0)), 0, size).astype(int)
    stop = np.clip(np.floor(pixels.max(axis=0)) + 2, 0, size).astype(int)
    column_count, row_count = (stop - start).tolist()
    cell_count = column_count * row_count
    if cell_count > MAX_READ_CELLS:
        raise ValueError(
            f"the site covers {cell_count:,} cells, and the limit is {MAX_READ_CELLS:,}; resample the file to a "
            "lower resolution, for example with `gdalwarp -r max -tr 1 1`"
        )
    if cell_count <= MAX_GRID_CELLS:
        return ElevationGrid(_read_elevations_m(dataset, Window(*start, column_count, row_count)), start, 1)
    stride = math.ceil(math.sqrt(cell_count / MAX_GRID_CELLS))
    chunk_rows = stride * max(1, _CHUNK_CELLS // (stride * column_count))
    maxima_m = []
    for row in range(start[1], stop[1], chunk_rows):
        chunk_m = _read_elevations_m(dataset, Window(start[0], row, column_count, min(chunk_rows, stop[1] - row)))
        by_row_m = np.array([chunk_m[first : first + stride].max(axis=0) for first in range(0, len(chunk_m), stride)])
        maxima_m.append(np.maximum.reduceat(by_row_m, np.arange(0, column_count, stride), axis=1))
    # Each node lies where four blocks meet, and takes their maximum.
    return ElevationGrid(reduce_cell_corners(np.vstack(maxima_m)), start + stride - 0.5, stride)


def _read_elevations_m(dataset: rasterio.DatasetReader, window: Window) -> Array:
    metres_per_unit = _get_metres_per_unit(dataset)
    elevations_m: Array = dataset.read(1, window=window, out_dtype=float)
    with np.errstate(over="ignore", invalid="ignore"):
        elevations_m *= dataset.scales[0] * metres_per_unit
        elevations_m += dataset.offsets[0] * metres_per_unit
    is_valid = (elevations_m >= _ELEVATION_RANGE_M[0]) & (elevations_m <= _ELEVATION_RANGE_M[1])
    is_valid &= dataset.read_masks(1, window=window) > 0
    if dataset.count > 1:  # GDAL masks by an alpha band only if it has 8 or 16 bits
        is_valid &= dataset.read(2, window=window) > 0
    elevations_m[~is_valid] = np.nan
    return elevations_m
