"""Terrain elevations from a GeoTIFF, interpolated bilinearly between pixel centres."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyproj
import rasterio
from rasterio.windows import Window

from uav.audit.geodesy import Array, LocalFrame

_TILE_SIZE = 1024  # in pixels; points are looked up one tile at a time, which bounds the memory
_MAX_ENVELOPE_CELL_COUNT = 4_000_000
_ENVELOPE_MARGIN_M = 500
_MIN_ELEVATION_M = -500  # values outside this range are nodata that the file does not declare
_MAX_ELEVATION_M = 9000
_METRES_PER_UNIT = {
    r"m|met(er|re)s?": 1.0,
    r"cm|centimet(er|re)s?": 0.01,
    r"mm|millimet(er|re)s?": 0.001,
    r"ft|feet|(international )?foot": 0.3048,
    r"us survey f(oo|ee)t|us-ft|ftus|foot_us": 1200 / 3937,
}


@contextmanager
def open_elevation_model(path: Path, frame: LocalFrame) -> Iterator["ElevationModel"]:
    """Open a local GeoTIFF, without sidecar files. Raise OSError or ValueError if it is unreadable."""
    if not path.is_file():
        raise FileNotFoundError(f"the elevation file {path} does not exist")
    with (
        rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR", GDAL_PAM_ENABLED="NO"),
        rasterio.open(path.resolve(), driver="GTiff") as dataset,
    ):
        if not dataset.crs:
            raise ValueError(f"the elevation file {path} has no CRS")
        yield ElevationModel(dataset, frame)


class ElevationModel:
    """An open raster. Pixel coordinates are (column, row), with pixel centres at integers."""

    def __init__(self, dataset: rasterio.DatasetReader, frame: LocalFrame) -> None:
        crs_wkt = dataset.crs.to_wkt(version="WKT2_2019")
        self._dataset = dataset
        self._size = np.array([dataset.width, dataset.height])
        self._transformer = frame.create_transformer(crs_wkt)
        self._metres_per_unit = _get_metres_per_unit(dataset.units[0], crs_wkt)
        origin_pixel, *unit_pixels = self.convert_to_pixels(np.array([[0, 0], [1, 0], [0, 1]]))
        self.pixel_size_m = np.linalg.norm(np.linalg.pinv(np.nan_to_num(unit_pixels - origin_pixel)), axis=1)

    def convert_to_pixels(self, points_m: Array) -> Array:
        """Convert [point, (east, north)] to pixel coordinates, which are NaN where the CRS is undefined."""
        x, y = self._transformer.transform(points_m[:, 0], points_m[:, 1])
        matrix = np.reshape(self._dataset.transform, (3, 3))
        if self._dataset.crs.is_geographic:  # the raster's longitudes may lie outside ±180°
            centre_deg = matrix[0] @ (*self._size / 2, 1)
            x = (x - centre_deg + 180) % 360 - 180 + centre_deg
        offsets = np.nan_to_num(np.column_stack([x, y]), nan=np.nan, posinf=np.nan, neginf=np.nan) - matrix[:2, 2]
        return np.asarray(offsets @ np.linalg.inv(matrix[:2, :2]).T - 0.5)

    def get_elevations_m(self, pixels: Array) -> Array:
        """Return the elevation at each of `pixels`, or NaN if any of the four pixels around it has no value."""
        elevations_m = np.full(len(pixels), np.nan)
        indices = np.flatnonzero(((pixels >= 0) & (pixels <= self._size - 1)).all(axis=1))
        if not len(indices):
            return elevations_m
        tile_keys = (pixels[indices] // _TILE_SIZE) @ (1, self._size[0])
        order = np.argsort(tile_keys, kind="stable")
        for group in np.split(indices[order], np.flatnonzero(np.diff(tile_keys[order])) + 1):
            start, stop = self._compute_window(pixels[group], np.zeros(2))
            elevations_m[group] = _interpolate(self._read_window_m(start, stop, stop - start), pixels[group] - start)
        return elevations_m

    def get_envelope_m(self, pixels: Array, max_slope: float) -> Array:
        """Return the lowest surface over the terrain whose slope along each raster axis is at most `max_slope`.

        A large window is subsampled, and the result is then raised by the largest error that this can cause on a cliff.
        """
        start, stop = self._compute_window(pixels, _ENVELOPE_MARGIN_M / self.pixel_size_m)
        stride = math.ceil(math.sqrt(np.prod(stop - start) / _MAX_ENVELOPE_CELL_COUNT))
        size = np.maximum((stop - start) // stride, 2)
        scale = (stop - start) / size
        envelope_m = np.nan_to_num(self._read_window_m(start, stop, size), nan=_MIN_ELEVATION_M)
        steps_m = max_slope * self.pixel_size_m * scale
        for step_m in steps_m:
            ramp_m = step_m * np.arange(envelope_m.shape[1])
            forward_m = np.maximum.accumulate(envelope_m + ramp_m, axis=1) - ramp_m
            backward_m = np.maximum.accumulate((envelope_m - ramp_m)[:, ::-1], axis=1)[:, ::-1] + ramp_m
            envelope_m = np.maximum(forward_m, backward_m).T
        subsampling_error_m = 0 if stride == 1 else 2 * steps_m.sum()
        return _interpolate(envelope_m, (pixels - start + 0.5) / scale - 0.5) + subsampling_error_m

    def _compute_window(self, pixels: Array, margin: Array) -> tuple[Array, Array]:
        """Return the (column, row) of the start and of the exclusive end of a window of at least 2 × 2 pixels."""
        start = np.clip(pixels.min(axis=0) - margin, 0, self._size - 2)
        stop = np.minimum(pixels.max(axis=0) + margin + 2, self._size)
        return start.astype(int), stop.astype(int)

    def _read_window_m(self, start: Array, stop: Array, size: Array) -> Array:
        dataset = self._dataset
        window = Window(*start, *(stop - start))
        values = dataset.read(1, window=window, out_shape=tuple(size[::-1]), out_dtype=float, masked=True)
        with np.errstate(over="ignore"):
            elevations_m: Array = values.filled(np.nan) * dataset.scales[0] + dataset.offsets[0]
        elevations_m *= self._metres_per_unit
        return np.where((elevations_m >= _MIN_ELEVATION_M) & (elevations_m <= _MAX_ELEVATION_M), elevations_m, np.nan)


def _get_metres_per_unit(band_unit: str | None, crs_wkt: str) -> float:
    """Return the factor for the band's unit, or else for that of the CRS's vertical axis, or else 1."""
    unit = (band_unit or "").strip().lower()
    if not unit:
        axes = pyproj.CRS(crs_wkt).axis_info
        return next((axis.unit_conversion_factor for axis in axes if axis.direction == "up"), 1.0)
    for pattern, factor in _METRES_PER_UNIT.items():
        if re.fullmatch(pattern, unit):
            return factor
    raise ValueError(f"the elevation unit {unit!r:.40} is unknown")


def _interpolate(grid: Array, pixels: Array) -> Array:
    corners = np.clip(pixels, 0, np.array(grid.shape[::-1]) - 2).astype(int)
    column, row = corners.T
    column_weight, row_weight = (pixels - corners).T
    upper = grid[row, column] * (1 - column_weight) + grid[row, column + 1] * column_weight
    lower = grid[row + 1, column] * (1 - column_weight) + grid[row + 1, column + 1] * column_weight
    return np.asarray(upper * (1 - row_weight) + lower * row_weight)
