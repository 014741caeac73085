"""The paths between the pads and the sectors.

A UAV whose pad lies outside its sector flies a fixed *corridor* at its transit altitude to a *gate* in the sector. It
changes altitude only above its pad and at its gate, which all other paths avoid. `uav.flying.transit` selects the
transit altitudes.
"""

import numpy as np
import shapely
from shapely import Polygon
from shapely.geometry.base import BaseGeometry

from uav.airspace.free_space import offset_boundary
from uav.airspace.pads import COLUMN_SPACING, build_keep_out_zones
from uav.airspace.routing import Router
from uav.airspace.sectors import Sectors, compute_visible_ground
from uav.geometry.complex_plane import to_complex
from uav.geometry.paths import Array
from uav.geospatial.polygons import extract_polygons
from uav.plan import InfeasibleError

_GATE_INSET_M = 0.1
_GATE_SAMPLING_M = 5
_CORRIDOR_WEIGHT = 1.5  # the cost of a metre of corridor relative to one in the sector, where paths are not fixed
_MAX_LOST_AREA_M2 = 1


def find_corridors_m(sectors: Sectors) -> list[Array]:
    """Return each UAV's path from its pad to its gate. It is a single point if the pad is inside the sector."""
    free_space = sectors.free_space
    pads_m = sectors.pads_m
    interiors = shapely.buffer(sectors.polygons, -_GATE_INSET_M, join_style="mitre")
    outside_indices = np.flatnonzero(~shapely.contains_xy(interiors, pads_m)).tolist()
    shared_router = Router(free_space.region)
    gates_m = pads_m.copy()
    for uav_index in outside_indices:
        zones = build_keep_out_zones(np.vstack([pads_m, gates_m]), (COLUMN_SPACING - 0.3) * free_space.clearance_m)
        allowed = extract_polygons(interiors[uav_index] - zones)
        if allowed.is_empty:
            raise InfeasibleError(f"the area of UAV {uav_index} is too small for it to descend clear of the other UAVs")
        gates_m[uav_index] = _select_gate_m(pads_m[uav_index], allowed, sectors.areas[uav_index], shared_router)
    corridors_m = list(pads_m[:, None])
    for uav_index in outside_indices:
        columns_m = np.vstack([np.delete(pads_m, uav_index, axis=0), np.delete(gates_m, uav_index, axis=0)])
        router = Router(free_space.region - build_keep_out_zones(columns_m, free_space.clearance_m))
        corridors_m[uav_index] = router.find_path_m(pads_m[uav_index], gates_m[uav_index])
    return corridors_m


def trim_sectors(sectors: Sectors, corridors_m: list[Array]) -> list[Polygon]:
    """Return each sector without the other UAVs' corridors, wherever that leaves its gate connected to its area.

    A corridor that crosses no other sector needs no altitude of its own.
    """
    free_space = sectors.free_space
    zones = {
        uav_index: offset_boundary(shapely.LineString(corridor_m), free_space.path_gap_m)
        for uav_index, corridor_m in enumerate(corridors_m)
        if len(corridor_m) > 1
    }
    trimmed_sectors = []
    for uav_index, sector in enumerate(sectors.polygons):
        gate = shapely.Point(corridors_m[uav_index][-1]).buffer(_GATE_INSET_M / 2)
        required = sector & compute_visible_ground(sectors.areas[uav_index].convex_hull, free_space)
        trimmed = sector
        for other_index, zone in zones.items():
            if other_index == uav_index or not zone.intersects(trimmed):
                continue
            for part in shapely.get_parts(trimmed - zone):
                if part.contains(gate) and (required - part).area < _MAX_LOST_AREA_M2:
                    trimmed = part
        trimmed_sectors.append(trimmed)
    return trimmed_sectors


def _select_gate_m(pad_m: Array, allowed: BaseGeometry, area: BaseGeometry, router: Router) -> Array:
    """Return the point on the boundary of `allowed` that makes a short flight from the pad to the middle of `area`."""
    destination = extract_polygons(allowed & area) or allowed
    target_m = shapely.get_coordinates(destination.point_on_surface())[0]
    path_m = router.find_path_m(pad_m, target_m)
    last_corner_outside_m = path_m[~shapely.intersects_xy(allowed, *path_m.T)][-1]
    candidates_m = shapely.get_coordinates(shapely.segmentize(allowed, _GATE_SAMPLING_M))
    cost_m = _CORRIDOR_WEIGHT * np.linalg.norm(candidates_m - last_corner_outside_m, axis=1)
    cost_m += np.linalg.norm(candidates_m - target_m, axis=1)
    # A candidate behind an obstacle would need a detour, which this cost omits.
    origins_m = np.full(len(candidates_m), complex(*last_corner_outside_m))
    is_hidden = router.is_blocked(origins_m, to_complex(candidates_m))
    return np.asarray(candidates_m[np.lexsort((cost_m, is_hidden))[0]])
