"""The geometry of each UAV's area: its pad, its airspace, and its route for any number of tracks."""

from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uav.geometry.paths import Array, Route, Surface
from uav.geometry.scans import Access, Scan
from uav.mission import Autopilot, Ground, Mission, Outline

if TYPE_CHECKING:  # shapely is loaded only for real fields
    from shapely import MultiPolygon, Polygon

    from uav.airspace.sectors import Sectors
    from uav.coverage.route_planner import CoveragePlanner
    from uav.geospatial.terrain import Terrain

_ACCESS_FROM_SERVER_M = np.zeros((1, 2))
_CORRIDOR_RADIUS_M = 0.1  # gives a corridor of one point an area


class _Area(NamedTuple):
    near_m: tuple[float, float]
    far_m: tuple[float, float]
    outline: Outline | None
    pad_m: tuple[float, float] | None
    autopilot: Autopilot | None
    min_overshoot_m: float  # see `Coverage`


class _Site(NamedTuple):
    ground: Ground
    separation_m: float
    terrain_tolerance_m: float
    elevation_modified_ns: int  # so that a changed file is read again


class Areas:
    """The areas of all UAVs of a mission. Routes and airspaces are computed on first use, and cached."""

    def __init__(self, areas: tuple[_Area, ...], site: _Site | None) -> None:
        self._areas = areas
        self._site = site
        self._scans: dict[tuple[int, int], Scan] = {}
        self.are_rectangles = not (site or any(area.outline for area in areas))

    @staticmethod
    def from_mission(mission: Mission) -> "Areas":
        """Return the areas of `mission`. Missions with the same geometry share one instance and its caches."""
        areas = tuple(
            _Area(
                near_m=(uav.x_m, uav.y_m),
                far_m=uav.far_corner_m,
                outline=uav.outline,
                pad_m=uav.pad_m,
                autopilot=mission.get_autopilot(uav),
                min_overshoot_m=mission.compute_min_overshoot_m(uav.camera),
            )
            for uav in mission.uavs
        )
        if mission.ground is None:
            return _get_shared_areas(areas, None)
        hashable_ground = mission.ground.model_copy(update={"select": None})
        elevation_file = mission.ground.elevation_file
        modified_ns = elevation_file.stat().st_mtime_ns if elevation_file else 0
        site = _Site(hashable_ground, mission.flight.separation_m, mission.terrain_tolerance_m, modified_ns)
        return _get_shared_areas(areas, site)

    def get_scan(self, uav_index: int, track_count: int) -> Scan:
        """Return the scan of one UAV's area in `track_count` tracks."""
        key = uav_index, track_count
        if key not in self._scans:
            area = self._areas[uav_index]
            if self.are_rectangles:
                route = _build_rectangle_route(area, track_count)
            else:
                route = self._coverage_planners[uav_index].build_route(track_count)
            self._scans[key] = Scan(route, self.accesses[uav_index], area.autopilot)
        return self._scans[key]

    @cached_property
    def sectors(self) -> "Sectors":
        """The airspaces of a mission on real ground."""
        from uav.airspace.free_space import FreeSpace
        from uav.airspace.sectors import Sectors

        assert self._site
        free_space = FreeSpace.from_ground(self._site.ground, self.shapes, self._site.separation_m)
        return Sectors.from_areas(free_space, self.shapes, [area.pad_m for area in self._areas])

    @property
    def terrain(self) -> "Terrain | None":
        return self.sectors.free_space.terrain if self._site else None

    @cached_property
    def max_surface_offset_m(self) -> float:
        """The largest extra height above the terrain that a cliff causes, over the areas and the paths to them."""
        if self.terrain is None:
            return 0
        import shapely

        regions = []
        for shape, sector, access in zip(self.shapes, self.sectors.polygons, self.accesses, strict=True):
            gate_m = access.corridor_m[-1]
            regions.append(sector & (shape | shapely.Point(gate_m)).convex_hull)
            regions.append(shapely.LineString([*access.corridor_m, gate_m]).buffer(_CORRIDOR_RADIUS_M))
        return max(map(self.terrain.get_max_surface_offset_m, regions))

    @cached_property
    def accesses(self) -> list[Access]:
        if self._site is None:
            return [Access(_ACCESS_FROM_SERVER_M)] * len(self._areas)
        from uav.airspace.corridors import find_corridors_m, trim_sectors
        from uav.airspace.routing import Router

        surface = Surface(self.terrain, self._site.terrain_tolerance_m)
        corridors_m = find_corridors_m(self.sectors)
        routers = map(Router, trim_sectors(self.sectors, corridors_m))
        return [Access(corridor_m, surface, router) for corridor_m, router in zip(corridors_m, routers, strict=True)]

    @property
    def pads_m(self) -> Array:
        """The pad positions as [UAV, (x, y)]."""
        return np.array([access.corridor_m[0] for access in self.accesses])

    @cached_property
    def max_distance_m(self) -> Array:
        """The distance from the server to the farthest point of each area."""
        if self.are_rectangles:
            return np.array([np.hypot(*area.far_m) for area in self._areas])
        import shapely

        return np.array([np.hypot(*shapely.get_coordinates(shape).T).max() for shape in self.shapes])

    def compute_rings_m(self) -> tuple[list[Array], list[Array]]:
        """Return the exterior rings [point, (x, y)] of the areas, and those of the holes and no-fly zones."""
        if self.are_rectangles:
            corners_m = [(area.near_m, area.far_m) for area in self._areas]
            return [np.array([near, (far[0], near[1]), far, (near[0], far[1])]) for near, far in corners_m], []
        import shapely

        area_rings = shapely.get_exterior_ring(shapely.get_parts(self.shapes))
        no_fly_rings = shapely.get_exterior_ring(shapely.get_parts(self.no_fly_zones))
        return list(map(shapely.get_coordinates, area_rings)), list(map(shapely.get_coordinates, no_fly_rings))

    @cached_property
    def shapes(self) -> "list[Polygon | MultiPolygon]":
        import shapely

        return [
            shapely.from_wkt(area.outline.wkt) if area.outline else shapely.box(*area.near_m, *area.far_m)  # type: ignore[misc]
            for area in self._areas
        ]

    @cached_property
    def no_fly_zones(self) -> "list[Polygon]":
        import shapely

        return list(shapely.from_wkt(self._site.ground.no_fly_wkt)) if self._site else []

    @cached_property
    def _coverage_planners(self) -> "list[CoveragePlanner]":
        from uav.airspace.routing import Router
        from uav.coverage.route_planner import CoveragePlanner

        planners = []
        for area, shape, access in zip(self._areas, self.shapes, self.accesses, strict=True):
            direction_deg = area.outline.direction_deg if area.outline else 0
            planners.append(CoveragePlanner(shape, direction_deg, access.router or Router(), area.min_overshoot_m))
        return planners


_get_shared_areas = lru_cache(maxsize=2)(Areas)


def _build_rectangle_route(area: _Area, track_count: int) -> Route:
    """Return the paper's route: from the near corner along evenly spaced tracks to the far side."""
    near_x_m, near_y_m = area.near_m
    far_x_m, far_y_m = area.far_m
    track_y_m = near_y_m + (far_y_m - near_y_m) * (np.arange(track_count) + 0.5) / track_count
    x_m = np.repeat(np.resize([near_x_m, far_x_m], track_count + 1), 2)
    y_m = [near_y_m, *np.repeat(track_y_m, 2), far_y_m]
    is_track = np.arange(2 * track_count + 1) % 2 == 1
    return Route(np.column_stack([x_m, y_m]), is_track)
