"""Synthetic sites with holes, structures, fences and terrain, written as the files that a user would supply."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely import Polygon, affinity
from shapely.geometry.base import BaseGeometry

from fedsense.reproduction.planning.random_fields import generate_concave_field
from fedsense.reproduction.planning.random_terrain import write_random_terrain
from fedsense.reproduction.planning.synthetic_missions import override_sections
from uav.audit.requirements import Fence, Position, RallyPoint
from uav.geospatial.projection import Projection
from uav.mission import Schedule

_SERVER = shapely.Point(0, 0)
_SERVER_CLEARANCE_M = 15  # from obstacles and fences
_MAX_INCLUSION_VERTEX_COUNT = 40  # leaves room for the exclusion fences in PX4's 64 items
_DEFAULT_FLOOR_M = 20
_MAX_DETOUR_M = 100


@dataclass(frozen=True)
class RandomSite:
    """A site as it was generated, independent of how its file is read. Shapes are in metres from the server."""

    projection: Projection
    field: Polygon  # with its holes
    airspace: BaseGeometry  # inside the inclusion fences, and outside the obstacles and exclusion fences
    obstacles: tuple[Polygon, ...]
    fences: tuple[Fence, ...] = ()
    rally_points: tuple[RallyPoint, ...] = ()
    min_height_m: float = _DEFAULT_FLOOR_M
    side_overlap: float = 0
    front_overlap: float = 0

    def compute_reachable_area(self, clearance_m: float) -> BaseGeometry:
        """Return the part of the field that a path from the server can reach with `clearance_m` on both sides."""
        regions = shapely.get_parts(self.airspace.buffer(-clearance_m))
        nearest_region: BaseGeometry = min(regions, key=_SERVER.distance)
        return self.field & nearest_region


@dataclass(frozen=True)
class MissionCase:
    values: dict[str, Any]  # of the mission
    schedule: Schedule
    site: RandomSite | None = None


def write_random_case(
    seed: int, base_values: dict[str, Any], directory: Path, max_radius_m: float = 250
) -> MissionCase:
    """Write the input files of a random site to `directory`, and return `base_values` changed to a mission on it.

    Any 12 consecutive seeds have 1 to 6 UAVs under both schedules. A site is GeoJSON, which can have holes, or a
    QGroundControl plan, which can have structures, fences, rally points and survey settings.
    """
    rng = np.random.default_rng([seed, 1])
    projection = Projection(round(rng.uniform(-60, 65), 6), round(rng.uniform(-179, 179), 6))
    field = generate_concave_field(
        seed, max_hole_count=int(rng.integers(1, 4)), radius_m=rng.uniform(0.5, 1) * max_radius_m
    )
    if rng.random() < 0.5:
        server_m = _sample_point_m(rng, field.buffer(-_SERVER_CLEARANCE_M))
        field = affinity.translate(field, *-server_m)
    holes = tuple(map(Polygon, field.interiors))
    airspace = (field | _SERVER).convex_hull.buffer(_MAX_DETOUR_M) - shapely.union_all(holes)
    site = RandomSite(projection, field, airspace, holes)
    ground: dict[str, Any] = {"max_mission_items": int(rng.choice([200, 500, 500]))}
    if rng.random() < 0.3:
        ground["file"] = directory / f"site-{seed}.geojson"
        ground["file"].write_text(json.dumps(_build_geojson(site)))
    else:
        site = _add_plan_features(site, rng)
        ground["file"] = directory / f"site-{seed}.plan"
        ground["file"].write_text(json.dumps(_build_plan(site)))
    if rng.random() < 0.7:
        ground["elevation_file"] = directory / f"terrain-{seed}.tif"
        radius_m = float(np.abs(field.bounds).max()) + 150
        write_random_terrain(ground["elevation_file"], rng, projection, radius_m)
    values = override_sections(
        base_values,
        airframe={"energy_budget_j": None},
        battery={"capacity_wh": round(rng.uniform(60, 150))},
        flight={"separation_m": float(rng.choice([3, 5, 5, 8]))},
    )
    schedule: Schedule = "continuous" if (seed + seed // 6) % 2 else "sequential"
    return MissionCase(values | {"ground": ground, "uavs": 1 + seed % 6}, schedule, site)


def _add_plan_features(site: RandomSite, rng: np.random.Generator) -> RandomSite:
    """Return `site` with more structures, with fences of each type, rally points, a floor and overlaps."""
    buffered_hull = (site.field | _SERVER).convex_hull.buffer(20)
    size_m = np.sqrt(site.field.area)

    def sample_disc() -> tuple[shapely.Point, float]:
        radius_m = round(rng.uniform(0.02, 0.15) * size_m, 1)
        allowed_region = buffered_hull - _SERVER.buffer(radius_m + _SERVER_CLEARANCE_M)
        return shapely.Point(_sample_point_m(rng, allowed_region)), radius_m

    def sample_polygon() -> Polygon:
        centre, radius_m = sample_disc()
        vertex_count = rng.integers(4, 8)
        angles_rad = 2 * np.pi * (np.arange(vertex_count) + rng.random(vertex_count)) / vertex_count
        offsets_m = radius_m * rng.uniform(0.3, 1, vertex_count) * np.exp(1j * angles_rad)
        return Polygon(np.column_stack([centre.x + offsets_m.real, centre.y + offsets_m.imag]))

    structures = [sample_polygon() for _ in range(rng.integers(3))]
    zones: list[tuple[bool, BaseGeometry, float | None]] = []  # inclusion, a polygon or a centre, radius
    zones += [(False, sample_polygon(), None) for _ in range(rng.integers(3))]
    zones += [(False, *sample_disc()) for _ in range(rng.integers(3))]
    if rng.random() < 0.6:
        zones.append((True, _build_inclusion_polygon(site.field, rng), None))
    if rng.random() < 0.4:  # the circle may cut off the field's far corners
        centre = buffered_hull.centroid
        field_radius_m = rng.uniform(0.85, 1.2) * centre.hausdorff_distance(site.field)
        zones.append((True, centre, round(max(field_radius_m, centre.distance(_SERVER) + 40), 1)))

    airspace = site.airspace - shapely.union_all(structures)
    fences = []
    for inclusion, shape, radius_m in zones:
        zone = shape if radius_m is None else shape.buffer(radius_m, quad_segs=64)
        airspace = airspace & zone if inclusion else airspace - zone
        fences.append(Fence(inclusion, _convert_to_positions(shape, site.projection), radius_m))
    rally_positions = _convert_to_positions(shapely.MultiPoint(rng.uniform(-10, 10, (2, 2))), site.projection)
    return replace(
        site,
        airspace=airspace,
        obstacles=(*site.obstacles, *structures),
        fences=tuple(fences),
        rally_points=tuple(RallyPoint(*position, 30) for position in rally_positions[: rng.integers(3)]),
        min_height_m=int(rng.integers(_DEFAULT_FLOOR_M, 36)),
        side_overlap=float(rng.choice([0, 0.3, 0.6, 0.7])),
        front_overlap=float(rng.choice([0, 0.5, 0.75])),
    )


def _build_inclusion_polygon(field: Polygon, rng: np.random.Generator) -> Polygon:
    """Return a concave fence that runs just inside or outside `field`, with a corridor to the server."""
    outline = Polygon(field.exterior)
    corridor = shapely.LineString([_SERVER, outline.point_on_surface()]).buffer(rng.uniform(25, 50), cap_style="square")
    parts = shapely.get_parts(outline.buffer(rng.uniform(-5, 30), join_style="mitre") | corridor)
    fence = Polygon(max(parts, key=shapely.area).exterior)
    tolerance_m = 1.0
    while len(fence.exterior.coords) > _MAX_INCLUSION_VERTEX_COUNT:
        fence = Polygon(shapely.get_coordinates(fence.simplify(tolerance_m)))
        tolerance_m += 1
    return fence


def _sample_point_m(rng: np.random.Generator, region: BaseGeometry) -> np.ndarray:
    candidates_m = rng.uniform(region.bounds[:2], region.bounds[2:], (1000, 2))
    return np.asarray(candidates_m[shapely.contains_xy(region, candidates_m)][0])


def _convert_to_positions(shape: BaseGeometry, projection: Projection) -> tuple[Position, ...]:
    """Return the points of `shape`, or the vertices of a polygon's exterior without the closing one."""
    points_m = shape.exterior.coords[:-1] if isinstance(shape, Polygon) else shapely.get_coordinates(shape)
    return tuple(Position(*point) for point in projection.to_degrees(points_m)[:, ::-1].tolist())


def _build_geojson(site: RandomSite) -> dict[str, Any]:
    features = [
        {
            "type": "Feature",
            "properties": {"name": name},
            "geometry": shapely.transform(shape, site.projection.to_degrees).__geo_interface__,
        }
        for name, shape in (("field", site.field), ("server", _SERVER))
    ]
    return {"type": "FeatureCollection", "features": features}


def _build_plan(site: RandomSite) -> dict[str, Any]:
    """Return a QGroundControl plan. A survey has no holes, so every obstacle is a structure scan."""
    camera_calc = {
        "version": 2,
        "DistanceMode": 1,
        "DistanceToSurface": site.min_height_m,
        "SideOverlap": 100 * site.side_overlap,
        "FrontalOverlap": 100 * site.front_overlap,
    }
    survey = {
        "type": "ComplexItem",
        "complexItemType": "survey",
        "polygon": _convert_to_positions(site.field, site.projection),
        "TransectStyleComplexItem": {"version": 2, "CameraCalc": camera_calc},
    }
    structure_scans = [
        {
            "type": "ComplexItem",
            "complexItemType": "StructureScan",
            "StructureHeight": 50,
            "polygon": _convert_to_positions(obstacle, site.projection),
        }
        for obstacle in site.obstacles
    ]
    polygons = [{"inclusion": fence.inclusion, "polygon": fence.points} for fence in site.fences if not fence.radius_m]
    circles = [
        {"inclusion": fence.inclusion, "circle": {"center": fence.points[0], "radius": fence.radius_m}}
        for fence in site.fences
        if fence.radius_m
    ]
    home = site.projection.latitude_deg, site.projection.longitude_deg
    return {
        "fileType": "Plan",
        "version": 1,
        "mission": {"version": 2, "plannedHomePosition": home, "items": [survey, *structure_scans]},
        "geoFence": {"version": 2, "polygons": polygons, "circles": circles},
        "rallyPoints": {"version": 2, "points": site.rally_points},
    }
