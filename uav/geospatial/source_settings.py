"""The settings of `ground.file` that constrain a plan, and the check that its ground can be assumed to be flat."""

import math
from collections.abc import Sequence
from itertools import compress

import shapely

from uav.geospatial.projection import Projection
from uav.geospatial.readers.features import Position
from uav.geospatial.site import Field, Site
from uav.mission import Ground, SourceSettings

MAX_FLAT_DIFFERENCE_M = 2
_MIN_CLEARANCE_M: float = Ground.model_fields["min_altitude_m"].default
_SAMPLE_RANGE_M = 100  # terrain samples further than this from the fields and the routes to them are ignored
_MAX_COASTAL_ELEVATION_M = 150
_ELEVATION_FILE_HINT = "set ground.elevation_file to a GeoTIFF of the terrain"


def is_placeholder_elevation(elevation_m: float | None, other_elevations_m: Sequence[float]) -> bool:
    """Return whether `elevation_m` is a 0 that stands for an unknown value, since all the others are far above it."""
    return elevation_m == 0 and min(other_elevations_m, default=0) > _MAX_COASTAL_ELEVATION_M


def resolve_source_settings(
    ground: Ground, site: Site, fields: Sequence[Field], server: Position, flight_area_m: shapely.Geometry
) -> SourceSettings:
    """Return the strictest settings of the selected `fields`.

    Raise ValueError if they need terrain data and `ground.elevation_file` is unset.

    Args:
        flight_area_m: The convex hull of the fields and the server.
    """
    min_altitude_m = max(_compute_survey_height_m(field, site, server) for field in fields)
    if ground.elevation_file is None:
        elevations_m = _collect_elevations_m(site, fields, server, flight_area_m)
        rise_m = _check_flatness(ground, elevations_m, server.elevation_m)
        if rise_m:
            min_altitude_m = max(min_altitude_m, ground.min_altitude_m) + rise_m
    return SourceSettings(
        min_altitude_m=min_altitude_m,
        side_overlap=max(field.survey.side_overlap for field in fields),
        front_overlap=max(field.survey.front_overlap for field in fields),
        fences=tuple(site.fences),
        rally_points=tuple(site.rally_points),
    )


def _compute_survey_height_m(field: Field, site: Site, server: Position) -> float:
    """Return the survey's altitude above the terrain or home, or 0 if the field has none."""
    altitude_m = field.survey.altitude_m
    if altitude_m is None:
        return 0
    height_m = altitude_m
    if field.survey.reference == "sea":
        home_elevation_m = server.elevation_m
        if home_elevation_m is None and site.server:
            home_elevation_m = site.server.elevation_m
        if home_elevation_m is None or is_placeholder_elevation(home_elevation_m, [altitude_m]):
            raise ValueError(
                f"field {field.name} is surveyed at {altitude_m:g} m above sea level, and the elevation of home is "
                "unknown; set ground.server_elevation_m"
            )
        height_m -= home_elevation_m
    if height_m < 0:
        raise ValueError(
            f"field {field.name} is surveyed {-height_m:g} m below home; give the survey an altitude above the "
            f"terrain, and {_ELEVATION_FILE_HINT}"
        )
    return height_m


def _collect_elevations_m(
    site: Site, fields: Sequence[Field], server: Position, flight_area_m: shapely.Geometry
) -> list[float]:
    """Return the ground elevations that the file gives. Raise ValueError if it asks for terrain following."""
    for field in fields:
        if field.survey.reference == "terrain":
            raise ValueError(f"field {field.name} is surveyed with terrain following; {_ELEVATION_FILE_HINT}")
    elevations_m = [elevation_m for field in fields for elevation_m in field.elevation_range_m]
    if not site.terrain_samples:
        return elevations_m
    projection = Projection(server.latitude_deg, server.longitude_deg)
    points_m = projection.to_metres([(sample.longitude_deg, sample.latitude_deg) for sample in site.terrain_samples])
    is_nearby = shapely.contains_xy(shapely.buffer(flight_area_m, _SAMPLE_RANGE_M), points_m)
    for sample in compress(site.terrain_samples, is_nearby):
        if sample.elevation_m is None:
            raise ValueError(
                f"the waypoint at latitude {sample.latitude_deg:.6f}, longitude {sample.longitude_deg:.6f} uses "
                f"terrain following; {_ELEVATION_FILE_HINT}"
            )
        elevations_m.append(sample.elevation_m)
    return elevations_m


def _check_flatness(ground: Ground, elevations_m: Sequence[float], server_elevation_m: float | None) -> float:
    """Return the rise to add to the minimum altitude. Raise ValueError if the ground cannot count as flat."""
    if not elevations_m:
        return 0
    lowest_m = min(elevations_m)
    highest_m = max(elevations_m)
    reference_m = lowest_m if server_elevation_m is None else server_elevation_m
    rise_m = max(highest_m - reference_m, 0)
    difference_m = round(max(rise_m, reference_m - lowest_m), 6)
    if difference_m <= MAX_FLAT_DIFFERENCE_M:
        return rise_m
    required_m = difference_m + _MIN_CLEARANCE_M
    if ground.min_altitude_m >= required_m:
        return 0
    server_text = "" if server_elevation_m is None else f" and the server's is {server_elevation_m:.1f} m"
    raise ValueError(
        f"the ground is not flat: its heights range from {lowest_m:.1f} to {highest_m:.1f} m{server_text}; "
        f"{_ELEVATION_FILE_HINT}. If the difference of {difference_m:.1f} m is GPS noise, set ground.min_altitude_m "
        f"to {math.ceil(required_m)} or more to fly level above it"
    )
