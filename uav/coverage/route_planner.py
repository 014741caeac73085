"""Back-and-forth routes of parallel tracks over any polygon."""

from copy import copy
from itertools import pairwise

import numpy as np
from shapely import MultiPolygon, Polygon

from uav.airspace.routing import Router
from uav.coverage.cell_order import order_track_ends_m
from uav.coverage.decomposition import Strips, group_into_cells, group_into_passes, list_traversals_m
from uav.geometry.complex_plane import extract_edges_m, to_pairs
from uav.geometry.paths import Array, Route
from uav.plan import InfeasibleError

_MAX_HOP_SPACINGS = 2.0  # a wider gap in a row separates two cells
_MIN_LEG_M = 0.005


class CoveragePlanner:
    """Builds routes over one area with one direction of tracks.

    Args:
        direction_deg: The direction of the tracks, anticlockwise from x.
        router: Its airspace contains every route.
        min_overshoot_m: Half the length of the camera's footprint at the lowest altitude.

    Attributes:
        width_m: The extent of the area perpendicular to the tracks.
    """

    def __init__(
        self, area: Polygon | MultiPolygon, direction_deg: float, router: Router, min_overshoot_m: float = 0
    ) -> None:
        if not area.area > 0:
            raise ValueError("the area is empty")
        self.area = area
        self.router = router
        self._min_overshoot_m = min_overshoot_m
        self._ground_edges_m = extract_edges_m(area)
        self._set_direction(direction_deg)

    def replace_direction(self, direction_deg: float) -> "CoveragePlanner":
        """Return a copy with another direction of tracks, which reuses the area's edges."""
        planner = copy(self)
        planner._set_direction(direction_deg)
        return planner

    def _set_direction(self, direction_deg: float) -> None:
        self.direction_deg = direction_deg
        self._rotation = complex(np.exp(1j * np.radians(direction_deg)))  # from the track frame to the ground frame
        self._edges_m = self._ground_edges_m / self._rotation
        self.width_m = float(np.ptp(self._edges_m.imag))

    def build_route(self, track_count: int) -> Route:
        """Return a sweep with `track_count` evenly spaced rows of tracks, which starts at its end nearer the server.

        It covers the area with any footprint that is at least one spacing wide and half a spacing long.
        """
        if track_count < 1:
            raise ValueError(f"a sweep needs at least one track, but track_count is {track_count}")
        borders_m = self._edges_m.imag.min() + np.linspace(0, self.width_m, track_count + 1)
        obstacle_edges_m = self.router.exterior_edges_m / self._rotation
        strips = Strips(self._edges_m, self.area.area, borders_m, obstacle_edges_m, self._min_overshoot_m)
        tracks, tracks_y_m = strips.compute_tracks()
        is_long_enough = tracks.lengths_m > _MIN_LEG_M
        if not is_long_enough.any():
            raise InfeasibleError(f"an area of {self.area.area:,.0f} m² has no room for a track clear of the obstacles")

        hop_router = _HopRouter(self.router, self._rotation)
        max_hop_m = _MAX_HOP_SPACINGS * strips.spacing_m
        passes = group_into_passes(
            tracks[is_long_enough], tracks_y_m[is_long_enough], max_hop_m, hop_router.compute_distance_m
        )
        track_ends_m = order_track_ends_m([list_traversals_m(cell) for cell in group_into_cells(passes)])
        return self._connect_tracks(track_ends_m, hop_router)

    def _connect_tracks(self, track_ends_m: Array, hop_router: "_HopRouter") -> Route:
        """Return the route through `track_ends_m`, which are in the track frame, with detours for blocked hops."""
        points_m = track_ends_m * self._rotation
        is_capturing = np.arange(len(points_m)) % 2 == 0  # on the leg that starts at each point
        is_hop_blocked = self.router.is_blocked(points_m[1:-1:2], points_m[2::2])
        hop_end_indices = 2 * np.flatnonzero(is_hop_blocked) + 2
        if len(hop_end_indices):
            detours_m = [
                hop_router.find_corners_m(track_ends_m.item(index - 1), track_ends_m.item(index))
                for index in hop_end_indices
            ]
            insertion_indices = np.repeat(hop_end_indices, [len(detour_m) for detour_m in detours_m])
            points_m = np.insert(points_m, insertion_indices, np.concatenate(detours_m))
            is_capturing = np.insert(is_capturing, insertion_indices, False)
        has_length = np.abs(np.diff(points_m)) > _MIN_LEG_M / 2
        return Route(to_pairs(points_m[np.append(True, has_length)]), is_capturing[:-1][has_length])


class _HopRouter:
    """Caches the shortest paths between track ends, which are x + iy in the track frame."""

    def __init__(self, router: Router, rotation: complex) -> None:
        self._router = router
        self._rotation = rotation
        self._cache: dict[tuple[complex, complex], list[complex]] = {}

    def find_corners_m(self, start_m: complex, end_m: complex) -> list[complex]:
        """Return the corners of the shortest path, in the ground frame."""
        if start_m.real > end_m.real:  # a pass that is flown in reverse reuses the paths from which it was formed
            return self.find_corners_m(end_m, start_m)[::-1]
        if (start_m, end_m) not in self._cache:
            self._cache[start_m, end_m] = self._router.find_corners_m(start_m * self._rotation, end_m * self._rotation)
        return self._cache[start_m, end_m]

    def compute_distance_m(self, start_m: complex, end_m: complex) -> float:
        points_m = [start_m * self._rotation, *self.find_corners_m(start_m, end_m), end_m * self._rotation]
        return sum(abs(second_m - first_m) for first_m, second_m in pairwise(points_m))
