"""A separate airspace for each UAV, which keeps the UAVs apart regardless of their timing.

A UAV scans inside its *sector*, and sectors are disjoint. `uav.airspace.corridors` connects each to its UAV's pad.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from shapely import MultiPolygon, Polygon
from shapely.geometry.base import BaseGeometry

from uav.airspace.free_space import FreeSpace, buffer_with_corners, offset_boundary, split_at_narrow_passages
from uav.airspace.pads import build_keep_out_zones, select_pads_m
from uav.geometry.paths import Array
from uav.geospatial.polygons import extract_polygons
from uav.plan import InfeasibleError

Area = Polygon | MultiPolygon

_MIN_SEED_SPACING_M = 4
_MAX_SEED_COUNT = 1200
_SEED_JITTER_M = 1e-3
_ROUNDING_GAP_M = 0.05  # closes the gaps that rounding leaves between adjacent polygons
_VISIBLE_RANGE_CLEARANCES = 2  # ground within this distance of a sector is scanned from it
_MIN_TRANSFERRED_FRACTION = 1e-3  # of an area
_MAX_TRANSFER_PASSES = 5
_MAX_ISOLATED_FRACTION = 0.01  # of all areas together


@dataclass(frozen=True)
class Sectors:
    """The pads and sectors for one division of the fields. Lists and arrays are indexed by UAV."""

    free_space: FreeSpace
    areas: Sequence[Area]
    pads_m: Array
    polygons: list[Polygon]

    @classmethod
    def from_areas(
        cls, free_space: FreeSpace, areas: Sequence[Area], fixed_pads_m: Sequence[tuple[float, float] | None]
    ) -> "Sectors":
        """Select the pads and build the sectors. A UAV whose entry of `fixed_pads_m` is None gets an automatic pad."""
        pads_m = select_pads_m(free_space, areas, fixed_pads_m)
        polygons = []
        for uav_index, uav_region in enumerate(_divide_plane(free_space, areas)):
            other_pads = build_keep_out_zones(np.delete(pads_m, uav_index, axis=0), free_space.clearance_m)
            parts = split_at_narrow_passages((free_space.region & uav_region) - other_pads)
            overlaps_m2 = shapely.area(shapely.intersection(parts, areas[uav_index]))
            if not overlaps_m2.any():
                raise InfeasibleError(
                    f"UAV {uav_index} cannot scan its area of {areas[uav_index].area:,.0f} m²: no reachable part of "
                    "it keeps flight.separation_m from the other UAVs and from every hole, structure and fence. Use "
                    "fewer UAVs, or move the server"
                )
            polygons.append(parts[overlaps_m2.argmax()])
        return cls(free_space, areas, pads_m, polygons)


def build_connected_sectors(
    free_space: FreeSpace, areas: Sequence[Area], fixed_pads_m: Sequence[tuple[float, float] | None]
) -> Sectors:
    """Return the sectors, after moving ground that a UAV cannot reach within its sector to a neighbour that can."""
    sectors = Sectors.from_areas(free_space, areas, fixed_pads_m)
    pass_count = _MAX_TRANSFER_PASSES if len(areas) > 1 else 0
    for _ in range(pass_count):
        transferred_areas = _transfer_isolated_ground(sectors)
        if transferred_areas is None:
            return sectors
        sectors = Sectors.from_areas(free_space, transferred_areas, fixed_pads_m)
    isolated_m2 = sum((part & free_space.region).area for _, part in _find_isolated_ground(sectors))
    if isolated_m2 > _MAX_ISOLATED_FRACTION * shapely.area(areas).sum():
        raise InfeasibleError(
            f"{isolated_m2:,.0f} m² of the fields cannot be reached by any of the {len(areas)} UAVs while they keep "
            "flight.separation_m from each other; use fewer UAVs"
        )
    return sectors


def compute_visible_ground(region: BaseGeometry, free_space: FreeSpace) -> BaseGeometry:
    """Return the ground that counts as scanned from within `region`."""
    return buffer_with_corners(region, _VISIBLE_RANGE_CLEARANCES * free_space.clearance_m)


def _find_isolated_ground(sectors: Sectors) -> Iterator[tuple[int, Polygon]]:
    """Yield each part of an area that could be overflown but is not visible from its sector, with its UAV's index."""
    free_space = sectors.free_space
    for uav_index, (area, sector) in enumerate(zip(sectors.areas, sectors.polygons, strict=True)):
        for part in shapely.get_parts(extract_polygons(area - compute_visible_ground(sector, free_space))):
            if (part & free_space.region).area >= _MIN_TRANSFERRED_FRACTION * area.area:
                yield uav_index, part


def _transfer_isolated_ground(sectors: Sectors) -> list[Area] | None:
    """Return the areas with each isolated part moved to the sector that it borders most, or None if none is."""
    isolated_parts = list(_find_isolated_ground(sectors))
    areas = list(sectors.areas)
    for uav_index, part in isolated_parts:
        distances_m = shapely.distance(sectors.polygons, part)
        distances_m[uav_index] = np.inf
        buffered_part = part.buffer(distances_m.min() + sectors.free_space.path_gap_m)
        contact_m2 = shapely.area(shapely.intersection(sectors.polygons, buffered_part))
        contact_m2[uav_index] = -1
        neighbour = int(contact_m2.argmax())
        areas[uav_index] = _remove_slivers(areas[uav_index] - part)
        areas[neighbour] = _merge_polygons([areas[neighbour], part])
    return areas if isolated_parts else None


def _remove_slivers(shape: BaseGeometry) -> Area:
    return extract_polygons(buffer_with_corners(buffer_with_corners(shape, -_ROUNDING_GAP_M), _ROUNDING_GAP_M))


def _merge_polygons(shapes: Sequence[BaseGeometry]) -> Area:
    """Return the union, without the gaps that rounding leaves."""
    buffered_union = shapely.union_all([buffer_with_corners(shape, _ROUNDING_GAP_M) for shape in shapes])
    return extract_polygons(buffer_with_corners(buffered_union, -_ROUNDING_GAP_M))


def _divide_plane(free_space: FreeSpace, areas: Sequence[Area]) -> list[BaseGeometry]:
    """Return for each UAV its area and the ground nearest to it, less a strip that keeps it apart from the others."""
    bounds = free_space.region.envelope.buffer(2 * free_space.path_gap_m, join_style="mitre")
    if len(areas) == 1:
        return [bounds]
    spacing_m = max(_MIN_SEED_SPACING_M, shapely.length(areas).sum() / _MAX_SEED_COUNT)
    outlines = shapely.simplify(shapely.buffer(areas, -_ROUNDING_GAP_M, join_style="mitre"), spacing_m / 4)
    seeds_m, uav_by_seed = shapely.get_coordinates(shapely.segmentize(outlines, spacing_m), return_index=True)
    seeds_m, unique_indices = np.unique(seeds_m.round(3), axis=0, return_index=True)
    # GEOS returns overlapping cells where four seeds lie on a circle, as they do on any rectangle.
    seeds_m += np.random.default_rng(0).uniform(-_SEED_JITTER_M, _SEED_JITTER_M, seeds_m.shape)
    diagram = shapely.voronoi_polygons(shapely.multipoints(seeds_m), extend_to=bounds, ordered=True)
    cells = shapely.get_parts(diagram)
    all_areas = _merge_polygons(areas)
    regions = []
    for uav_index, area in enumerate(areas):
        nearest_ground = shapely.union_all(cells[uav_by_seed[unique_indices] == uav_index]) & bounds
        region = _merge_polygons([area, nearest_ground - all_areas])
        regions.append(offset_boundary(region, -free_space.path_gap_m / 2))
    return regions
