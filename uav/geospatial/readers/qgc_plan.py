"""Reads a QGroundControl plan: its scans and their settings, terrain data, home position, fences and rally points.

Positions in the file have the latitude first.
"""

import math
from typing import Any

import numpy as np
import shapely

from uav.geometry.paths import Array
from uav.geospatial.polygons import build_outline, check_coordinate_range
from uav.geospatial.projection import Projection
from uav.geospatial.readers.features import AltitudeReference, ParsedFeatures, Position, SurveySettings, prefix_errors
from uav.geospatial.readers.json_values import check_type, get_member, read_coordinate_pairs, read_height_m
from uav.mission import MAX_DISTANCE_M, Fence, RallyPoint

# MAV_FRAME values
_FRAME_ABSOLUTE = 0
_FRAME_RELATIVE = 3
_FRAME_TERRAIN = 10

_NAVIGATION_COMMANDS = (16, 17, 18, 19, 22, 31, 82)  # waypoints, loiters and take-off
_MAX_OVERLAP_PERCENT = 95
# 0 ("mixed") and 5 ("none") name no reference. Home gives the higher altitude wherever the ground is above sea level.
_REFERENCE_BY_DISTANCE_MODE: dict[float, AltitudeReference] = {
    0: "home",
    1: "home",
    2: "sea",
    3: "terrain",  # computed by QGroundControl
    4: "terrain",  # followed by the autopilot
    5: "home",
}


def read_plan(document: Any) -> ParsedFeatures:
    parsed = ParsedFeatures()
    mission = get_member(document, "mission", dict)
    for index, item in enumerate(get_member(mission, "items", list)):
        with prefix_errors(f"item {index}"):
            _read_item(item, index, parsed)
    if not parsed.features:
        raise ValueError("the plan has no polygon; draw the field as a Survey or a Corridor Scan")
    home = None
    home_values = get_member(mission, "plannedHomePosition", list, [])
    if home_values:
        feature = parsed.add_feature("home position", 0, "home")
        with prefix_errors(feature.location):
            home = _read_position(home_values)
        feature.points.append(home)
    _read_fences(get_member(document, "geoFence", dict, {}), home, parsed)
    rally_points = get_member(document, "rallyPoints", dict, {})
    for index, point in enumerate(get_member(rally_points, "points", list, [])):
        with prefix_errors(f"rally point {index}"):
            parsed.count_ring(1)
            parsed.rally_points.append(_read_rally_point(point, home))
    return parsed


def _read_item(item: Any, index: int, parsed: ParsedFeatures) -> None:
    item_type = get_member(item, "type", str)
    if item_type == "SimpleItem":
        parsed.terrain_samples += _read_waypoint_terrain(item)
        return
    if item_type != "survey":  # as in survey version 2
        item_type = get_member(item, "complexItemType", str)
    if item_type in ("survey", "CorridorScan"):
        feature = parsed.add_feature("item", index)
        if item_type == "survey":
            feature.polygons.append([_read_ring(item, "polygon", parsed)])
        else:
            feature.implied_polygons.append(_buffer_corridor(item, parsed))
        feature.survey = _read_survey(item)
        parsed.terrain_samples += _read_survey_terrain(item, feature.survey)
    elif "polygon" in item:
        feature = parsed.add_feature("item", index)
        feature.polygons.append([_read_ring(item, "polygon", parsed)])
        feature.no_fly = True
        parsed.unused.append(f"item {index} ({item_type:.60}) is an obstacle, not a field")
    else:
        parsed.unused.append(f"item {index} ({item_type:.60}) has no polygon")


def _buffer_corridor(item: dict[str, Any], parsed: ParsedFeatures) -> list[Array]:
    """Return the rings of the strip of `CorridorWidth` around a corridor scan's polyline."""
    line_deg = _read_ring(item, "polyline", parsed)
    check_coordinate_range(line_deg)
    if len(np.unique(line_deg, axis=0)) < 2:
        raise ValueError('"polyline" has fewer than two distinct points')
    projection = Projection(latitude_deg=line_deg[0, 1], longitude_deg=line_deg[0, 0])
    line_m = shapely.LineString(projection.to_metres(line_deg))
    strip_m = line_m.buffer(_read_length_m(item, "CorridorWidth") / 2, cap_style="flat", join_style="mitre")
    return [projection.to_degrees(ring.coords) for ring in shapely.get_rings(shapely.get_parts(strip_m))]


def _read_fences(fences: dict[str, Any], home: Position | None, parsed: ParsedFeatures) -> None:
    if fences.get("polygon"):  # version 1 has one inclusion polygon
        with prefix_errors("fence polygon"):
            parsed.fences.append(_read_polygon_fence({**fences, "inclusion": True}, parsed))
    for index, fence in enumerate(get_member(fences, "polygons", list, [])):
        with prefix_errors(f"fence polygon {index}"):
            parsed.fences.append(_read_polygon_fence(fence, parsed))
    for index, fence in enumerate(get_member(fences, "circles", list, [])):
        with prefix_errors(f"fence circle {index}"):
            parsed.count_ring(1)
            parsed.fences.append(_read_circle_fence(fence, home))
    if fences.get("breachReturn"):
        parsed.unused.append("the fence's breach return point is not exported")


def _read_polygon_fence(fence: Any, parsed: ParsedFeatures) -> Fence:
    ring_deg = _read_ring(fence, "polygon", parsed)
    build_outline([[ring_deg]])  # validates it
    is_distinct = (ring_deg != np.roll(ring_deg, -1, axis=0)).any(axis=1)
    return Fence(inclusion=get_member(fence, "inclusion", bool), points_deg=ring_deg[is_distinct, ::-1].tolist())


def _read_circle_fence(fence: Any, home: Position | None) -> Fence:
    circle = get_member(fence, "circle", dict)
    radius_m = _read_length_m(circle, "radius")
    centre = _read_position(get_member(circle, "center", list))
    if home and get_member(fence, "homeCentered", bool, False):
        centre = home
    points_deg = ((centre.latitude_deg, centre.longitude_deg),)
    return Fence(inclusion=get_member(fence, "inclusion", bool), points_deg=points_deg, radius_m=radius_m)


def _read_rally_point(point: Any, home: Position | None) -> RallyPoint:
    """Read [latitude, longitude, altitude above home], or version 3's object with a frame."""
    frame: float = _FRAME_RELATIVE
    if isinstance(point, dict):
        frame = get_member(point, "frame", float)
        point = get_member(point, "coordinate", list)
    position = _read_position(check_type(point, list, "a position"))
    altitude_m = position.elevation_m
    if altitude_m is None:
        raise ValueError("the altitude is missing")
    if frame == _FRAME_ABSOLUTE and home and home.elevation_m:
        altitude_m -= home.elevation_m
    elif frame != _FRAME_RELATIVE:
        raise ValueError(f"the altitude in frame {frame:g} cannot be converted; make it relative to home")
    return RallyPoint(latitude_deg=position.latitude_deg, longitude_deg=position.longitude_deg, altitude_m=altitude_m)


def _read_position(values: list[Any]) -> Position:
    point_deg = read_coordinate_pairs([values])
    check_coordinate_range(point_deg[:, ::-1])
    altitude_m = read_height_m(values)
    if not math.isfinite(altitude_m or 0):
        raise ValueError(f"the altitude is {altitude_m}")
    [[latitude_deg, longitude_deg]] = point_deg.tolist()
    return Position(latitude_deg, longitude_deg, altitude_m)


def _read_length_m(parent: Any, key: str) -> float:
    length_m = get_member(parent, key, float)
    if not 1e-3 <= length_m <= MAX_DISTANCE_M:
        raise ValueError(f"the {key} must be from 0.001 to {MAX_DISTANCE_M:,} m, not {length_m:g}")
    return length_m


def _read_ring(parent: Any, key: str, parsed: ParsedFeatures) -> Array:
    """Return [vertex, (longitude, latitude)]."""
    positions = get_member(parent, key, list)
    parsed.count_ring(len(positions))
    return read_coordinate_pairs(positions)[:, ::-1]


def _read_survey(item: dict[str, Any]) -> SurveySettings:
    """Return the settings of a survey or a corridor scan. A manual camera has no overlaps."""
    if "grid" in item:
        return _read_legacy_survey(item)
    transects = get_member(item, "TransectStyleComplexItem", dict, item)
    camera = get_member(transects, "CameraCalc", dict, {})
    reference: AltitudeReference
    if get_member(transects, "FollowTerrain", bool, False):
        reference = "terrain"
    elif "DistanceMode" in camera:
        distance_mode = get_member(camera, "DistanceMode", float)
        if distance_mode not in _REFERENCE_BY_DISTANCE_MODE:
            raise ValueError(f'"DistanceMode" is {distance_mode:g}; expected an integer from 0 to 5')
        reference = _REFERENCE_BY_DISTANCE_MODE[distance_mode]
    else:
        reference = "home" if get_member(camera, "DistanceToSurfaceRelative", bool, True) else "sea"
    return SurveySettings(
        altitude_m=_read_altitude_m(camera, "DistanceToSurface"),
        reference=reference,
        side_overlap=_read_overlap(camera, "SideOverlap"),
        front_overlap=_read_overlap(camera, "FrontalOverlap"),
    )


def _read_legacy_survey(item: dict[str, Any]) -> SurveySettings:
    """Read survey versions 2 and 3."""
    grid = get_member(item, "grid", dict)
    camera = {} if get_member(item, "manualGrid", bool, False) else get_member(item, "camera", dict, {})
    side_key = "imageSizeOverlap" if "imageSizeOverlap" in camera else "imageSideOverlap"  # early releases misspelt it
    return SurveySettings(
        altitude_m=_read_altitude_m(grid, "altitude"),
        reference="home" if get_member(grid, "relativeAltitude", bool, True) else "sea",
        side_overlap=_read_overlap(camera, side_key),
        front_overlap=_read_overlap(camera, "imageFrontalOverlap"),
    )


def _read_altitude_m(parent: dict[str, Any], key: str) -> float | None:
    if key not in parent:
        return None
    altitude_m = get_member(parent, key, float)
    if not -500 <= altitude_m <= 10_000:
        raise ValueError(f'"{key}" is {altitude_m:g}; expected -500 to 10,000 m')
    return altitude_m


def _read_overlap(camera: dict[str, Any], key: str) -> float:
    percent = get_member(camera, key, float, 0.0)
    if not 0 <= percent <= _MAX_OVERLAP_PERCENT:
        raise ValueError(f'"{key}" is {percent:g}; expected 0 to {_MAX_OVERLAP_PERCENT}%')
    return percent / 100


def _read_survey_terrain(item: dict[str, Any], survey: SurveySettings) -> list[Position]:
    """Return the terrain under the waypoints that QGroundControl stored with a terrain-following scan."""
    if survey.reference != "terrain":
        return []
    waypoints = get_member(get_member(item, "TransectStyleComplexItem", dict, item), "Items", list, [])
    return [
        sample
        for waypoint in waypoints
        for sample in _read_waypoint_terrain({**check_type(waypoint, dict, "an item"), "Altitude": survey.altitude_m})
    ]


def _read_waypoint_terrain(item: dict[str, Any]) -> list[Position]:
    """Return the terrain under a waypoint whose altitude is above the terrain, and nothing for any other item.

    The elevation is None if the plan does not store it.
    """
    parameters = item.get("params")
    if item.get("command") not in _NAVIGATION_COMMANDS or not isinstance(parameters, list) or len(parameters) != 7:
        return []
    latitude_deg, longitude_deg, altitude_m = map(_get_finite_number, parameters[4:])
    if latitude_deg is None or longitude_deg is None or altitude_m is None:
        return []
    if item.get("frame") == _FRAME_TERRAIN:
        above_sea_m = _get_finite_number(item.get("AMSLAltAboveTerrain"))
        elevation_m = above_sea_m - altitude_m if above_sea_m else None
        return [Position(latitude_deg, longitude_deg, elevation_m)]
    # "Altitude" is what the user entered. It equals the parameter unless QGroundControl has added the terrain.
    entered_m = _get_finite_number(item.get("Altitude"))
    if item.get("frame") == _FRAME_ABSOLUTE and entered_m is not None and abs(altitude_m - entered_m) > 0.01:
        return [Position(latitude_deg, longitude_deg, altitude_m - entered_m)]
    return []


def _get_finite_number(value: Any) -> float | None:
    if value is None:
        return None
    number = check_type(value, float, "a waypoint's coordinate")
    return number if math.isfinite(number) else None
