"""Shortest paths inside an airspace, by A* on a visibility graph that is built lazily."""

import heapq
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from uav.geometry.complex_plane import extract_edges_m, to_complex, to_pairs
from uav.geometry.paths import Array
from uav.mission import MAX_DISTANCE_M
from uav.plan import InfeasibleError

INSET_M = 0.01  # keeps the ends of paths off the boundary of the airspace, despite rounding
_WORLD = shapely.box(*(3 * MAX_DISTANCE_M * np.array([-1, -1, 1, 1])))
_TOLERANCE_M = 1e-6  # a leg along an obstacle's boundary may enter it this far through rounding

# The nodes of a search are these two and the indices of the graph's corners.
_START_NODE = -1
_END_NODE = -2

# A lower bound on the path's length, its length up to the target node, the source node and the target node.
_QueueEntry = tuple[float, float, int, int]


class Router:
    """Finds paths in a 2-D airspace, which already includes every clearance. None stands for the whole plane."""

    def __init__(self, airspace: BaseGeometry | None = None) -> None:
        self.airspace = airspace or _WORLD.buffer(-1, join_style="mitre")
        self._graph = VisibilityGraph(_WORLD - self.airspace)

    @cached_property
    def interior(self) -> BaseGeometry:
        """The region in which a path may start or end."""
        return self.airspace.buffer(-INSET_M, join_style="mitre")

    @cached_property
    def exterior_edges_m(self) -> Array:
        """The edges of the complement of `interior`, in the format of `extract_edges_m`."""
        return extract_edges_m(_WORLD - self.interior)

    def is_blocked(self, starts_m: Array | complex, ends_m: Array | complex) -> Array:
        """Return whether each straight leg leaves the airspace. Points are x + iy."""
        return self._graph.is_blocked(starts_m, ends_m)

    def find_corners_m(self, start_m: complex, end_m: complex) -> list[complex]:
        """Return the points at which the shortest path turns, as x + iy."""
        if start_m == end_m:
            return []
        corners_m = self._graph.find_shortest_path_m(start_m, end_m)
        if corners_m is None:
            raise InfeasibleError(
                f"no path from {_format_point(start_m)} to {_format_point(end_m)} keeps flight.separation_m from the "
                "holes, structures, fences and other UAVs' pads"
            )
        return [corner_m for corner_m in corners_m if corner_m not in (start_m, end_m)]

    def find_path_m(self, start_m: Array, end_m: Array) -> Array:
        """Return the shortest path as [point, (x, y)], with both ends."""
        return self.find_paths_m(start_m, np.array([end_m]))[0]

    def find_paths_m(self, start_m: Array, ends_m: Array) -> list[Array]:
        """Return the shortest path from one point to each of `ends_m`."""
        origin_m = complex(*start_m)
        targets_m = to_complex(ends_m)
        origins_m = np.full(len(targets_m), origin_m)
        paths_m = list(to_pairs(np.column_stack([origins_m, targets_m])))
        for index in np.flatnonzero(self.is_blocked(origins_m, targets_m)):
            target_m = complex(targets_m[index])
            paths_m[index] = to_pairs(np.array([origin_m, *self.find_corners_m(origin_m, target_m), target_m]))
        return paths_m


class VisibilityGraph:
    """The convex corners of obstacles, which a path may touch but not enter. Points are x + iy."""

    def __init__(self, obstacles: BaseGeometry) -> None:
        self._interior = obstacles.buffer(-_TOLERANCE_M, join_style="mitre")
        shapely.prepare(self._interior)
        self._corners_m, self._corner_frames = _find_convex_corners(obstacles)
        self._neighbour_cache: dict[int, Array] = {}
        self._visibility_cache: dict[tuple[int, int], bool] = {}

    def is_blocked(self, starts_m: Array | complex, ends_m: Array | complex) -> Array:
        """Return whether each straight leg enters an obstacle."""
        legs_m = np.ascontiguousarray(np.array([starts_m, ends_m], dtype=complex).T)
        lines = shapely.linestrings(legs_m[..., None].view(float))
        return np.asarray(shapely.intersects(self._interior, lines))

    def find_shortest_path_m(self, start_m: complex, end_m: complex) -> list[complex] | None:
        """Return the corners of the shortest path between two points outside the obstacles, or None if there is none.

        The queue holds only the best untested edge of each visited node, and an edge is tested for visibility only
        when it is popped.
        """
        positions_m = {_START_NODE: start_m}
        predecessors = {_START_NODE: _START_NODE}
        pending_edges = {_START_NODE: self._generate_edges(_START_NODE, start_m, 0.0, end_m)}
        queue = [next(pending_edges[_START_NODE])]
        while queue:
            _, length_m, source, target = heapq.heappop(queue)
            target_m = end_m if target == _END_NODE else complex(self._corners_m[target])
            if target not in predecessors and self._is_visible(source, target, positions_m[source], target_m):
                if target == _END_NODE:
                    return _trace_path_m(source, predecessors, positions_m)
                positions_m[target] = target_m
                predecessors[target] = source
                pending_edges[target] = self._generate_edges(target, target_m, length_m, end_m)
                heapq.heappush(queue, next(pending_edges[target]))
            for entry in pending_edges[source]:
                if entry[-1] not in predecessors:
                    heapq.heappush(queue, entry)
                    break
        return None

    def _generate_edges(self, node: int, position_m: complex, length_m: float, end_m: complex) -> Iterator[_QueueEntry]:
        """Yield the edges from `node` by ascending lower bound. `length_m` is that of the path up to `node`."""
        direct_length_m = length_m + abs(end_m - position_m)
        yield direct_length_m, direct_length_m, node, _END_NODE
        targets = self._find_neighbours(node, position_m)
        lengths_m = length_m + np.abs(self._corners_m[targets] - position_m)
        lower_bounds_m = lengths_m + np.abs(end_m - self._corners_m[targets])
        for index in np.argsort(lower_bounds_m).tolist():
            yield lower_bounds_m.item(index), lengths_m.item(index), node, targets.item(index)

    def _find_neighbours(self, node: int, position_m: complex) -> Array:
        """Return the corners to which the line from `node` is tangent at both ends, as on any shortest path."""
        if node == _START_NODE:
            return np.flatnonzero(_is_tangent(self._corners_m - position_m, self._corner_frames))
        if node not in self._neighbour_cache:
            steps_m = self._corners_m - position_m
            is_tangent_at_target = _is_tangent(steps_m, self._corner_frames)
            is_tangent_at_source = _is_tangent(steps_m, self._corner_frames[:, node, None])
            self._neighbour_cache[node] = np.flatnonzero(is_tangent_at_target & is_tangent_at_source)
        return self._neighbour_cache[node]

    def _is_visible(self, source: int, target: int, source_m: complex, target_m: complex) -> bool:
        if source == _START_NODE or target == _END_NODE:  # these differ between searches
            return not self.is_blocked(source_m, target_m)
        if (source, target) not in self._visibility_cache:
            self._visibility_cache[source, target] = not self.is_blocked(source_m, target_m)
        return self._visibility_cache[source, target]


def _find_convex_corners(obstacles: BaseGeometry) -> tuple[Array, Array]:
    """Return the convex corners, the only points at which a shortest path turns, and their frames.

    The frames are [(incoming, outgoing), corner]: the unit factors that rotate each of the corner's edges onto x.
    """
    starts_m, ends_m = extract_edges_m(obstacles).T
    rings = shapely.get_rings(shapely.get_parts(shapely.remove_repeated_points(obstacles)))
    edge_counts = shapely.get_num_coordinates(rings) - 1
    next_edge_index = np.arange(len(starts_m)) + 1
    next_edge_index[np.cumsum(edge_counts) - 1] -= edge_counts  # a ring's last edge is followed by its first
    incoming = np.sign(ends_m - starts_m)
    outgoing = incoming[next_edge_index]
    is_convex = (outgoing / incoming).imag > 0
    return ends_m[is_convex], np.conj([incoming[is_convex], outgoing[is_convex]])


def _is_tangent(steps_m: Array, corner_frames: Array) -> Array:
    """Return whether the line through each corner along `steps_m` has both of the corner's edges on one side."""
    incoming_offsets_m, outgoing_offsets_m = (steps_m * corner_frames).imag
    return np.asarray(incoming_offsets_m * outgoing_offsets_m <= 10 * _TOLERANCE_M * np.abs(steps_m))


def _trace_path_m(last_node: int, predecessors: dict[int, int], positions_m: dict[int, complex]) -> list[complex]:
    """Return the corners from the start, which is omitted, to `last_node`."""
    corners_m = []
    node = last_node
    while node != _START_NODE:
        corners_m.append(positions_m[node])
        node = predecessors[node]
    return corners_m[::-1]


def _format_point(point_m: complex) -> str:
    return f"({point_m.real:.1f} m, {point_m.imag:.1f} m)"
