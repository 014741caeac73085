"""The geometry of one UAV's flights: its sweep, and the paths between its pad and the sweep."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uav.flying.dynamics import compute_leg_times_s
from uav.flying.legs import Legs, LegType
from uav.geometry.paths import Array, Route, Segments, Surface, compute_leg_lengths_m
from uav.mission import Autopilot

if TYPE_CHECKING:  # shapely is loaded only for real fields
    from uav.airspace.routing import Router

_TABLE_SPEEDS_MPS = np.append(np.geomspace(32, 0.5, 13), 1e-6)


@dataclass(frozen=True)
class Access:
    """The paths from a UAV's pad to the points of its area: along a corridor to its gate, then by the shortest path.

    The gate is the end of the corridor, where the UAV enters its own airspace sector.
    The paper's UAV has its pad and its gate at the server, and flies straight.
    """

    corridor_m: Array  # [point, (x, y)], from the pad to the gate
    surface: Surface = field(default_factory=Surface)
    router: "Router | None" = None

    @cached_property
    def pad_m(self) -> Array:
        """The pad's (x, y, z), which is the origin of the altitudes in the mission files."""
        terrain = self.surface.terrain
        height_m = terrain.read_exact_height_m(self.corridor_m[0]) if terrain else 0
        return np.append(self.corridor_m[0], height_m)

    @cached_property
    def corridor_segments(self) -> Segments:
        return self.surface.follow_path(self.corridor_m)

    def find_paths_m(self, points_m: Array) -> list[Array]:
        """Return the path from the gate to each of `points_m`."""
        gate_m = self.corridor_m[-1]
        if self.router:
            return self.router.find_paths_m(gate_m, points_m)
        return list(np.stack([np.broadcast_to(gate_m, points_m.shape), points_m], axis=1))

    def follow_path_to(self, point_m: Array) -> Segments:
        """Return the path from the gate to `point_m` on the surface."""
        return self.surface.follow_paths(self.find_paths_m(point_m[None]))

    def find_path_from_pad_m(self, point_m: Array) -> Array:
        """Return the corridor and the path from the gate as [point, (x, y)], without repeated points."""
        path_m = np.vstack([self.corridor_m, *self.find_paths_m(point_m[None])])
        return np.asarray(path_m[np.append(True, compute_leg_lengths_m(path_m) > 0)])


class Transits(NamedTuple):
    """The legs between a pad and a route, on the surface, before an altitude is added."""

    pad_to_gate: Legs
    gate_to_points: Legs  # as `Scan.access_segments`
    gate_to_pad: Legs
    points_to_gate: Legs  # the reverse of `gate_to_points`


@dataclass(frozen=True, eq=False)
class Scan:
    """One UAV's route for one track count, with the paths to and from it."""

    route: Route
    access: Access
    autopilot: Autopilot | None  # see `Mission.get_autopilot`
    _transits: dict[float, Transits] = field(default_factory=dict)

    @cached_property
    def length_m(self) -> float:
        return float(self.route.lengths_m.sum())

    @cached_property
    def capture_m(self) -> float:
        """The length of the legs on which the camera runs."""
        return float(self.route.lengths_m[self.route.capturing].sum())

    @cached_property
    def outbound_path_m(self) -> Array:
        return self.access.find_path_from_pad_m(self.route.points_m[0])

    @cached_property
    def return_path_m(self) -> Array:
        return self.access.find_path_from_pad_m(self.route.points_m[-1])[::-1]

    @cached_property
    def approach_m(self) -> float:
        """d_b, the length of the outbound path."""
        return float(compute_leg_lengths_m(self.outbound_path_m).sum())

    @cached_property
    def return_m(self) -> float:
        """d_up, the length of the return path."""
        return float(compute_leg_lengths_m(self.return_path_m).sum())

    @cached_property
    def segments(self) -> Segments:
        """The route on the surface."""
        return self.access.surface.follow_path(self.route.points_m)

    @cached_property
    def access_segments(self) -> Segments:
        """The path from the gate to each point of the route, on the surface."""
        return self.access.surface.follow_paths(self.access.find_paths_m(self.route.points_m))

    @cached_property
    def round_trip(self) -> tuple[Segments, Array]:
        """The route forwards and then backwards, and the index of the first segment of each of those legs."""
        counts = np.bincount(self.segments.source_index)
        segments = Segments.concatenate([self.segments, self.segments.reverse()])
        return segments, np.concatenate([[0], counts, counts[::-1]]).cumsum()

    def get_transits(self, speed_mps: float) -> Transits:
        """Return the flights between the pad and the route at this speed. They are cached for the searches."""
        if speed_mps not in self._transits:
            paths = (self.access.corridor_segments, self.access_segments)
            outbound = [Legs.from_segments(segments, speed_mps, LegType.MOVE, self.autopilot) for segments in paths]
            inbound = [Legs.from_segments(path.reverse(), speed_mps, LegType.MOVE, self.autopilot) for path in paths]
            self._transits[speed_mps] = Transits(*outbound, *inbound)
        return self._transits[speed_mps]

    def estimate_time_s(self, speed_mps: Array) -> Array:
        """Return the duration of the sweep at each speed, interpolated in a table. It needs an autopilot."""
        return np.asarray(np.interp(1 / speed_mps, 1 / _TABLE_SPEEDS_MPS, self._table_times_s))

    @cached_property
    def _table_times_s(self) -> Array:
        """The duration of the sweep at each of `_TABLE_SPEEDS_MPS`."""
        assert self.autopilot
        segment_count = len(self.segments.source_index)
        steps_m = np.tile(self.segments.steps_m, (len(_TABLE_SPEEDS_MPS), 1))
        speeds_mps = np.repeat(_TABLE_SPEEDS_MPS, segment_count)
        starts_path = np.arange(len(steps_m)) % segment_count == 0
        times_s = compute_leg_times_s(steps_m, speeds_mps, self.autopilot, starts_path)
        return np.asarray(times_s.reshape(-1, segment_count).sum(1))
