"""Paths over the ground and through the air. The server is at the origin."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from uav.geospatial.terrain import Terrain

Array = NDArray[Any]
ArrayOrFloat = Array | float


def compute_leg_lengths_m(points_m: Array) -> Array:
    """Return the distances between consecutive points of `points_m` [point, coordinate]."""
    return np.asarray(np.linalg.norm(np.diff(points_m, axis=0), axis=1))


@dataclass(frozen=True)
class Route:
    """One sweep of an area, in straight legs of which none has length 0."""

    points_m: Array  # [point, (x, y)]
    capturing: Array  # [leg]: whether the camera runs

    @cached_property
    def lengths_m(self) -> Array:
        return compute_leg_lengths_m(self.points_m)


class Segments(NamedTuple):
    """Straight 3-D pieces of paths. None has length 0."""

    start_m: Array  # [segment, (x, y, z)]
    end_m: Array
    source_index: Array  # ascending: the leg or path that each segment is part of

    @classmethod
    def concatenate(cls, paths: Iterable["Segments"]) -> "Segments":
        return cls(*map(np.concatenate, zip(*paths, strict=True)))

    @property
    def steps_m(self) -> Array:
        return np.asarray(self.end_m - self.start_m)

    def raise_by(self, altitude_m: float) -> "Segments":
        offset_m = np.array([0, 0, altitude_m])
        return Segments(self.start_m + offset_m, self.end_m + offset_m, self.source_index)

    def reverse(self) -> "Segments":
        """Return the same segments flown backwards, so that `source_index` descends."""
        return Segments(self.end_m[::-1], self.start_m[::-1], self.source_index[::-1])


@dataclass(frozen=True)
class Surface:
    """The surface from which altitudes are measured. Heights are relative to the ground at the server.

    It lies above the terrain by slightly more than `tolerance_m`, so that no leg falls below its planned altitude.
    """

    terrain: "Terrain | None" = None  # None for flat ground
    tolerance_m: float = 0  # the largest vertical distance between a leg and the terrain that it follows

    @property
    def offset_m(self) -> float:
        return 1.25 * self.tolerance_m

    def get_height_m(self, point_m: Array) -> float:
        """Return the height of the surface at `point_m` (x, y)."""
        if self.terrain is None:
            return 0.0
        return float(self.terrain.get_surface_m(point_m[None])[0]) + self.offset_m

    def get_ground_height_m(self, points_m: Array) -> Array:
        """Return the height of the terrain itself at each of `points_m` [point, (x, y)]."""
        return self.terrain.get_height_m(points_m) if self.terrain else np.zeros(len(points_m))

    def follow_path(self, points_m: Array) -> Segments:
        """Return a path [point, (x, y)] on the surface, with each segment's leg as its source."""
        return self._follow_legs(points_m[:-1], points_m[1:], np.arange(len(points_m) - 1))

    def follow_paths(self, paths_m: list[Array]) -> Segments:
        """Return several paths on the surface, with each segment's path as its source."""
        points_m = np.concatenate(paths_m)
        path_index = np.repeat(np.arange(len(paths_m)), [len(path_m) for path_m in paths_m])
        is_leg = path_index[:-1] == path_index[1:]
        return self._follow_legs(points_m[:-1][is_leg], points_m[1:][is_leg], path_index[1:][is_leg])

    def _follow_legs(self, starts_m: Array, ends_m: Array, source_index: Array) -> Segments:
        has_length = (starts_m != ends_m).any(1)
        starts_m = starts_m[has_length]
        ends_m = ends_m[has_length]
        source_index = source_index[has_length]
        if self.terrain is None or not has_length.any():
            heights_m = np.zeros((len(starts_m), 1))
            return Segments(np.hstack([starts_m, heights_m]), np.hstack([ends_m, heights_m]), source_index)
        leg_index, points_m = self.terrain.follow_legs(starts_m, ends_m, self.tolerance_m)
        points_m = points_m + np.array([0, 0, self.offset_m])
        is_segment = leg_index[:-1] == leg_index[1:]
        sources = source_index[leg_index[1:][is_segment]]
        return Segments(points_m[:-1][is_segment], points_m[1:][is_segment], sources)


@dataclass(frozen=True)
class Sortie:
    """A flight on one battery, from the UAV's pad and back. The first and last legs are vertical.

    The camera takes an image where a run of capturing legs starts, every `trigger_m` along it, and where it ends.
    """

    uav: int
    number: int  # from 1
    start_s: float  # mission time
    points_m: Array  # [point, (x, y, height above the ground at the server)]
    duration_s: Array  # [leg], with acceleration and corners
    speed_mps: Array  # [leg]: the ground speed to command; 0 for a vertical leg or a hover
    capturing: Array  # [leg]
    trigger_m: float
