"""Synthetic terrain, written as a GeoTIFF."""

from pathlib import Path

import numpy as np
import pyproj
import rasterio

from uav.geometry.paths import Array
from uav.geospatial.projection import Projection

_METRES_PER_DEGREE = 111_000


def write_random_terrain(path: Path, rng: np.random.Generator, projection: Projection, radius_m: float) -> None:
    """Write terrain within `radius_m` of the server, in UTM or in degrees, with pixels of 3 to 30 m."""
    pixel_size_m = float(rng.choice([3, 10, 30]))
    if rng.random() < 0.5:
        zone = int((projection.longitude_deg + 180) // 6) + 1
        crs = f"EPSG:{(32600 if projection.latitude_deg >= 0 else 32700) + zone}"
        pixel_size = pixel_size_m
    else:
        crs = "EPSG:4326"
        pixel_size = pixel_size_m / _METRES_PER_DEGREE
    transformer = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)
    corners_deg = projection.to_degrees(radius_m * np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]))
    corners_x, corners_y = transformer.transform(*corners_deg.T)
    x, y = np.meshgrid(
        np.arange(corners_x.min(), corners_x.max(), pixel_size),
        np.arange(corners_y.max(), corners_y.min(), -pixel_size),
    )
    centres_deg = np.column_stack(transformer.transform(x.ravel(), y.ravel(), direction="INVERSE"))
    elevations_m = _compute_elevations_m(rng, projection.to_metres(centres_deg), radius_m).reshape(x.shape)
    transform = rasterio.Affine(pixel_size, 0, x[0, 0] - pixel_size / 2, 0, -pixel_size, y[0, 0] + pixel_size / 2)
    with rasterio.open(path, "w", "GTiff", *x.shape[::-1], 1, crs, transform, "float32") as dataset:
        dataset.write(elevations_m, 1)


def _compute_elevations_m(rng: np.random.Generator, points_m: Array, radius_m: float) -> Array:
    """Return a slope of up to 25%, four waves with slopes of up to 12% each, and sometimes a cliff of 5 to 25 m."""

    def project_on_random_axis() -> Array:
        angle_rad = rng.uniform(0, 2 * np.pi)
        return np.asarray(points_m @ np.array([np.cos(angle_rad), np.sin(angle_rad)]))

    elevations_m = rng.uniform(400, 2000) + rng.uniform(0, 0.25) * project_on_random_axis()
    for wavelength_m in rng.uniform(80, 600, 4):
        phase_rad = 2 * np.pi * (project_on_random_axis() / wavelength_m + rng.random())
        elevations_m += rng.uniform(0, 0.12) * wavelength_m / (2 * np.pi) * np.sin(phase_rad)
    if rng.random() < 0.25:
        is_above_cliff = project_on_random_axis() > rng.uniform(0, radius_m / 3)
        elevations_m[is_above_cliff] += rng.uniform(5, 25)
    return elevations_m
