"""Geometry as SVG path data, and the colour of each UAV.

A drawing is a nested SVG. The inner one holds the paths and scales with the page. The outer one holds text and markers
at percentage positions, so they keep their size on a phone.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import shapely

from uav.geometry.paths import Array

VIEW_UNITS = 10_000  # the width and height of the inner SVG, whose coordinates are integers
VIEW_BOX = f"0 0 {VIEW_UNITS} {VIEW_UNITS}"

# Red and dark green are reserved for the fences.
_UAV_COLOURS = (
    *("#0072b2", "#e07b00", "#7b3fb5", "#00998a", "#d6309b", "#7a7a00", "#1b2a78", "#2fa3e0"),
    *("#8a4b1f", "#66b000", "#ee7f9c", "#56657a", "#bf9f00", "#7d1048", "#a183ee"),
)
_GOLDEN_ANGLE_DEG = 137.5


def get_uav_colour(uav_index: int) -> str:
    if uav_index < len(_UAV_COLOURS):
        return _UAV_COLOURS[uav_index]
    return f"hsl({uav_index * _GOLDEN_ANGLE_DEG % 360:.0f} 65% 40%)"


def select_step(span: float, max_step_count: float) -> float:
    """Return the smallest step of 1, 2 or 5 times a power of ten that divides `span` into `max_step_count` or fewer."""
    power = 10.0 ** math.floor(math.log10(span / max_step_count))
    return next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= max_step_count)


def list_multiples(step: float, low: float, high: float) -> Array:
    """Return the multiples of `step` from `low` to `high`."""
    return np.arange(math.ceil(low / step), math.floor(high / step + 1e-9) + 1) * step


@dataclass(frozen=True)
class Viewport:
    """The rectangle of a plane that a drawing shows. y runs upwards."""

    left: float
    bottom: float
    right: float
    top: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.top - self.bottom

    @property
    def polygon(self) -> shapely.Polygon:
        return shapely.box(self.left, self.bottom, self.right, self.top)

    def to_percent(self, points: Array) -> Array:
        """Convert [..., (x, y)] to percentages from the left and from the top."""
        return np.asarray(100 * (points - (self.left, self.top)) / (self.width, -self.height))

    def format_path(self, lines: Iterable[Array]) -> str:
        """Return the path data of polylines, each [point, (x, y)]."""
        commands = []
        for line in lines:
            coordinates = np.rint(self.to_percent(line) * VIEW_UNITS / 100).astype(int)
            commands.append("M" + " ".join(map(str, coordinates.ravel().tolist())))
        return "".join(commands)

    def format_lines(self, lines: shapely.Geometry) -> str:
        """Return the path data of the visible parts of `lines`."""
        parts = shapely.get_parts(shapely.clip_by_rect(lines, self.left, self.bottom, self.right, self.top))
        return self.format_path(map(shapely.get_coordinates, parts))

    def format_polygons(self, shapes: Iterable[shapely.Geometry]) -> str:
        """Return the path data of the visible parts of polygons. Holes run clockwise, so overlaps stay filled."""
        clipping_box = self.polygon.buffer(self.width / 10, join_style="mitre")
        parts = shapely.get_parts(shapely.intersection(shapely.make_valid(list(shapes)), clipping_box))
        rings = shapely.get_rings(shapely.orient_polygons(parts))
        return self.format_path(map(shapely.get_coordinates, rings))
