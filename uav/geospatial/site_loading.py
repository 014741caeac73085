"""Loads `ground.file`: the server's position, the areas to scan, the obstacles and the limits on the plan."""

import logging
import math
from dataclasses import dataclass, replace

import shapely
from shapely import MultiPolygon, Polygon

from uav.geospatial.polygons import SLIVER_M, extract_polygons, project_fence
from uav.geospatial.projection import Projection
from uav.geospatial.readers.features import Position, prefix_errors
from uav.geospatial.site import Field, Site, read_site
from uav.geospatial.source_settings import is_placeholder_elevation, resolve_source_settings
from uav.mission import Ground

_HOLE_RANGE_M = 1000  # holes further than this from the fields and the routes to them are omitted
_MIN_LOGGED_AREA_M2 = 1
_SAME_POSITION_M = 30  # within this distance of the file's server, its elevation applies
_SERVER = shapely.Point(0, 0)


@dataclass(frozen=True)
class SelectedFields:
    """The fields that `ground.select` names. `names` and `outlines` are in the same order."""

    ground: Ground  # with the server's position, `no_fly_wkt` and `source_settings`
    names: list[str]
    outlines: list[Polygon | MultiPolygon]  # in metres: within the inclusion fences, without exclusions or structures


def load_fields(ground: Ground) -> SelectedFields:
    """Read the selected fields of `ground.file`. Raise ValueError if they cannot be flown safely."""
    assert ground.file
    site = read_site(ground.file)
    with prefix_errors(ground.file):
        fields = [site.fields[index] for index in site.resolve_selection(ground.select)]
    server = _resolve_server(ground, site, fields)
    projection = Projection(server.latitude_deg, server.longitude_deg)
    outlines, structures = site.project_to_metres(projection, ground.select)
    names = [str(key) for key in ground.select or range(len(outlines))]
    no_fly = shapely.get_parts([*structures, *_find_holes(site, projection, outlines)])
    with prefix_errors(ground.file):
        inclusions = [project_fence(fence, projection) for fence in site.fences if fence.inclusion]
        exclusions = [project_fence(fence, projection) for fence in site.fences if not fence.inclusion]
        if shapely.contains([*no_fly, *exclusions], _SERVER).any():
            raise ValueError("the server is in a hole or a no-fly zone, which no UAV may cross")
        if not shapely.contains(inclusions, _SERVER).all():
            raise ValueError("the server is outside an inclusion fence, which no UAV may leave")
        outlines = _clip_outlines(names, outlines, inclusions, [*structures, *exclusions])
        settings = resolve_source_settings(ground, site, fields, server, _compute_flight_area(outlines))
    values = {
        "server_latitude_deg": server.latitude_deg,
        "server_longitude_deg": server.longitude_deg,
        "server_elevation_m": server.elevation_m,
        "no_fly_wkt": tuple(shapely.to_wkt(no_fly, rounding_precision=-1)),
        "source_settings": settings,
    }
    return SelectedFields(ground.model_copy(update=values), names, outlines)


def _resolve_server(ground: Ground, site: Site, fields: list[Field]) -> Position:
    """Return the server's position and elevation from `ground`, or else from the file."""
    if ground.server_latitude_deg is not None and ground.server_longitude_deg is not None:
        server = Position(ground.server_latitude_deg, ground.server_longitude_deg)
    elif site.server is not None:
        server = site.server
    else:
        longitude_deg, latitude_deg = shapely.get_coordinates(site.fields[0].outline)[0]
        raise ValueError(
            f'{ground.file} has no point named "server", so ground.server_latitude_deg and '
            f"ground.server_longitude_deg are needed; its first field has a corner at {latitude_deg:.6f} and "
            f"{longitude_deg:.6f}"
        )
    if ground.server_elevation_m is not None or site.server is None:
        return replace(server, elevation_m=ground.server_elevation_m)
    projection = Projection(server.latitude_deg, server.longitude_deg)
    [offset_m] = projection.to_metres([(site.server.longitude_deg, site.server.latitude_deg)])
    field_elevations_m = [elevation_m for field in fields for elevation_m in field.elevation_range_m]
    is_distant = math.hypot(*offset_m) > _SAME_POSITION_M
    if is_distant or is_placeholder_elevation(site.server.elevation_m, field_elevations_m):
        return replace(server, elevation_m=None)
    return replace(server, elevation_m=site.server.elevation_m)


def _compute_flight_area(outlines: list[Polygon | MultiPolygon]) -> shapely.Geometry:
    return shapely.GeometryCollection([*outlines, _SERVER]).convex_hull


def _clip_outlines(
    names: list[str], outlines: list[Polygon | MultiPolygon], inclusions: list[Polygon], obstacles: list[Polygon]
) -> list[Polygon | MultiPolygon]:
    """Return the part of each outline that is inside every inclusion fence and outside every obstacle."""
    allowed_area = shapely.intersection_all(inclusions)
    obstacle_tree = shapely.STRtree(obstacles)
    clipped_outlines = []
    for name, outline in zip(names, outlines, strict=True):
        clipped = outline
        if inclusions and not allowed_area.contains(outline):
            clipped = extract_polygons(outline & allowed_area)
            if clipped.is_empty:
                raise ValueError(f"field {name} lies outside the inclusion fence")
            lost_m2 = outline.area - clipped.area
            if lost_m2 >= _MIN_LOGGED_AREA_M2:
                logging.getLogger(__name__).warning(
                    "field %s: %s m² of %s m² lie outside the inclusion fence and are not scanned",
                    name,
                    f"{lost_m2:,.0f}",
                    f"{outline.area:,.0f}",
                )
        overlapping = obstacle_tree.geometries[obstacle_tree.query(clipped, "intersects")]
        if len(overlapping):
            clipped = extract_polygons(clipped - shapely.union_all(overlapping))
            if clipped.is_empty:
                raise ValueError(f"field {name} lies within no-fly zones")
        clipped_outlines.append(clipped)
    return clipped_outlines


def _find_holes(
    site: Site, projection: Projection, outlines: list[Polygon | MultiPolygon]
) -> list[Polygon | MultiPolygon]:
    """Return the holes of all nearby fields, less the selected fields inside them and the slivers around those."""
    selected_parts = shapely.get_parts(outlines)
    all_parts_deg = shapely.get_parts([field.outline for field in site.fields if field.is_polygon])
    buffered_flight_area = shapely.buffer(_compute_flight_area(outlines), _HOLE_RANGE_M)
    all_holes = (projection.to_metres(Polygon(ring)) for part in all_parts_deg for ring in part.interiors)
    holes: list[Polygon | MultiPolygon] = [hole for hole in all_holes if hole.intersects(buffered_flight_area)]
    interior_points = shapely.STRtree(shapely.point_on_surface(selected_parts))
    for index, hole in enumerate(holes):
        enclosed_parts = selected_parts[interior_points.query(hole, "contains")]
        if len(enclosed_parts):
            eroded = (hole - shapely.union_all(enclosed_parts)).buffer(-SLIVER_M / 2, join_style="mitre")
            holes[index] = extract_polygons(eroded.buffer(SLIVER_M / 2, join_style="mitre") & hole)
    return [hole for hole in holes if not hole.is_empty]
