"""The 2-D region around a site in which any UAV may fly."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely
from shapely import MultiPolygon, Polygon
from shapely.geometry.base import BaseGeometry

from uav.flying.dynamics import PATH_ERROR_M
from uav.geospatial.polygons import project_fence
from uav.geospatial.projection import Projection
from uav.mission import Ground
from uav.plan import InfeasibleError

if TYPE_CHECKING:
    from uav.geospatial.terrain import Terrain

MAX_DETOUR_M = 500  # beyond the bounding box of the fields and the server
_BOUNDS_STEP_M = 100
_SIMPLIFICATION_FRACTION = 0.1  # of the clearance; leaves a finely drawn round obstacle with few corners
_MIN_PASSAGE_M = 0.5


@dataclass(frozen=True)
class FreeSpace:
    """One connected region that keeps `clearance_m` from every hole, structure and fence, and has terrain heights."""

    region: Polygon
    isolated_region: BaseGeometry  # equally free, but enclosed by obstacles
    separation_m: float
    terrain: "Terrain | None"

    @classmethod
    def from_ground(cls, ground: Ground, areas: Sequence[Polygon | MultiPolygon], separation_m: float) -> "FreeSpace":
        """Build the region that is reachable from the server. `areas` are the fields, or their parts, in metres."""
        assert ground.server_latitude_deg is not None
        assert ground.server_longitude_deg is not None
        projection = Projection(ground.server_latitude_deg, ground.server_longitude_deg)
        clearance_m = separation_m + PATH_ERROR_M
        bounds_m = _compute_bounds_m(areas)
        allowed: list[BaseGeometry] = [shapely.box(*bounds_m)]
        forbidden = list(shapely.from_wkt(ground.no_fly_wkt))
        fences = ground.source_settings.fences if ground.source_settings else ()
        for fence in fences:
            if fence.inclusion:
                allowed.append(offset_boundary(project_fence(fence, projection), -clearance_m))
            else:
                forbidden.append(project_fence(fence, projection))
        terrain = None
        if ground.elevation_file:
            modified_ns = ground.elevation_file.stat().st_mtime_ns
            terrain = _load_terrain(ground.elevation_file, modified_ns, projection, bounds_m)
            allowed.append(offset_boundary(terrain.coverage, -PATH_ERROR_M))
        free_geometry = shapely.intersection_all(allowed) - offset_boundary(shapely.union_all(forbidden), clearance_m)
        parts = split_at_narrow_passages(free_geometry)
        region = _select_reachable_part(parts, areas, clearance_m)
        return cls(region, MultiPolygon([part for part in parts if part is not region]), separation_m, terrain)

    @property
    def clearance_m(self) -> float:
        """The planned distance from anything that does not move sideways, such as an obstacle or a UAV's take-off."""
        return self.separation_m + PATH_ERROR_M

    @property
    def path_gap_m(self) -> float:
        """The planned horizontal distance between two UAVs' paths at the same height."""
        return self.separation_m + 2 * PATH_ERROR_M


def offset_boundary(shape: BaseGeometry, distance_m: float) -> BaseGeometry:
    """Return `shape` grown by at least `distance_m`, or shrunk if that is negative, with few vertices."""
    buffered = buffer_with_corners(shape, (1 + _SIMPLIFICATION_FRACTION) * distance_m)
    return buffered.simplify(_SIMPLIFICATION_FRACTION * abs(distance_m))


def buffer_with_corners(shape: BaseGeometry, distance_m: float) -> BaseGeometry:
    """Return a buffer whose corners are not rounded. It is made valid, since GEOS may twist a hole that closes."""
    with np.errstate(all="ignore"):  # GEOS divides by the length of a degenerate edge, and discards the result
        buffered = shapely.buffer(shape, distance_m, join_style="mitre", mitre_limit=1.5)
    return buffered if buffered.is_valid else shapely.make_valid(buffered, method="structure", keep_collapsed=False)


def split_at_narrow_passages(shape: BaseGeometry) -> list[Polygon]:
    """Return the connected parts of `shape`, slightly shrunk so that no path depends on a passage without width."""
    shrunk = buffer_with_corners(shape, -_MIN_PASSAGE_M / 2)
    return [part for part in shapely.get_parts(shrunk) if not part.is_empty]


def _compute_bounds_m(areas: Sequence[Polygon | MultiPolygon]) -> tuple[float, float, float, float]:
    """Return bounds that are rounded outward, so that all divisions of the same fields share their terrain."""
    steps = shapely.total_bounds([*areas, shapely.Point(0, 0)]) / _BOUNDS_STEP_M
    min_x_m, min_y_m = (np.floor(steps[:2]) * _BOUNDS_STEP_M - MAX_DETOUR_M).tolist()
    max_x_m, max_y_m = (np.ceil(steps[2:]) * _BOUNDS_STEP_M + MAX_DETOUR_M).tolist()
    return min_x_m, min_y_m, max_x_m, max_y_m


@lru_cache(maxsize=1)
def _load_terrain(
    path: Path, modified_ns: int, projection: Projection, bounds_m: tuple[float, float, float, float]
) -> "Terrain":
    """Load the terrain. `modified_ns` is part of the cache key only."""
    from uav.geospatial.terrain import load_terrain  # loads rasterio

    return load_terrain(path, projection, bounds_m)


def _select_reachable_part(
    parts: list[Polygon], areas: Sequence[Polygon | MultiPolygon], clearance_m: float
) -> Polygon:
    """Return the part that contains most of `areas`, among those that are at the server or within its clearance."""
    server = shapely.Point(0, 0)
    candidates = [part for part in parts if part.covers(server)]
    candidates = candidates or [part for part in parts if part.distance(server) <= 3 * clearance_m]
    if not candidates:
        raise InfeasibleError(
            f"there is no room for a pad within {3 * clearance_m:g} m of the server: a pad keeps {clearance_m:g} m "
            f"(flight.separation_m + {PATH_ERROR_M:g} m) from every hole, structure and fence"
        )
    return max(candidates, key=lambda part: shapely.area(shapely.intersection(areas, part)).sum())
