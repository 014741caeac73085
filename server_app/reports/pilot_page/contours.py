"""Contour lines of the terrain."""

from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import shapely
from contourpy import contour_generator

from server_app.reports.pilot_page.svg import Viewport, list_multiples, select_step
from uav.geometry.paths import Array

if TYPE_CHECKING:  # rasterio is loaded only with an elevation file
    from uav.geospatial.terrain import Terrain

_GRID_SIZE = 120  # points along each side of the viewport
_MAX_LEVEL_COUNT = 20
_MIN_INTERVAL_M = 0.5
_LABEL_INSET_PERCENT = 5  # from the map's edge: far enough not to be clipped, and outside the tracks


class Contours(NamedTuple):
    interval_m: float
    lines_m: list[Array]
    labels: list[tuple[Array, float]]  # the position in metres, and the elevation above sea level


def compute_contours(terrain: "Terrain", viewport: Viewport) -> Contours:
    """Return the contours within `viewport` and the terrain's coverage. Every second level has a label."""
    x_m, y_m = np.meshgrid(
        np.linspace(viewport.left, viewport.right, _GRID_SIZE), np.linspace(viewport.bottom, viewport.top, _GRID_SIZE)
    )
    heights_m = terrain.get_height_m(np.column_stack([x_m.ravel(), y_m.ravel()])).reshape(x_m.shape)
    is_covered = shapely.contains_xy(terrain.coverage, x_m, y_m)
    elevations_m = np.where(is_covered, heights_m, np.nan) + terrain.server_elevation_m
    min_elevation_m = np.nanmin(elevations_m, initial=terrain.server_elevation_m)
    max_elevation_m = np.nanmax(elevations_m, initial=terrain.server_elevation_m)
    interval_m = select_step(
        max(max_elevation_m - min_elevation_m, _MAX_LEVEL_COUNT * _MIN_INTERVAL_M), _MAX_LEVEL_COUNT
    )
    generator = contour_generator(x_m, y_m, elevations_m, line_type="Separate")
    contours = Contours(interval_m, [], [])
    for level_m in list_multiples(interval_m, min_elevation_m, max_elevation_m):
        lines_m = cast(list[Array], generator.lines(level_m))
        contours.lines_m.extend(lines_m)
        if lines_m and round(level_m / interval_m) % 2 == 0:
            points_m = max(lines_m, key=len)
            insets_percent = 50 - np.abs(viewport.to_percent(points_m) - 50).max(axis=1)
            label_indices = np.flatnonzero(insets_percent >= _LABEL_INSET_PERCENT)
            if len(label_indices):
                contours.labels.append((points_m[label_indices[0]], level_m))
    return contours
