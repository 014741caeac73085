"""Coordinate conversions, without network access: from a file's CRS to WGS84, and from WGS84 to local metres."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import overload

import numpy as np
import shapely
from numpy.typing import ArrayLike
from pyproj import CRS, Proj, Transformer
from pyproj.exceptions import ProjError
from pyproj.network import set_network_enabled  # type: ignore[attr-defined]

from uav.geometry.paths import Array

MAX_DATUM_ERROR_M = 4  # the accuracy that EPSG states for NAD83; ETRS89 has 1 m
_WGS84_SEMI_AXES_M = (6_378_137, 6_356_752.314)
_FILE_REFERENCE = re.compile(r"PARAMETERFILE\[|(grids|init|file)=(?!@null)")


@dataclass(frozen=True)
class Projection:
    """The azimuthal equidistant projection around a point, usually the server.

    Distances from that point are exact. Other distances are accurate to 0.005% up to 100 km from it.
    """

    latitude_deg: float
    longitude_deg: float

    def __post_init__(self) -> None:
        if not (abs(self.latitude_deg) <= 90 and abs(self.longitude_deg) <= 180):
            raise ValueError(f"latitude {self.latitude_deg}, longitude {self.longitude_deg} is out of range")

    @cached_property
    def _proj(self) -> Proj:
        return Proj(proj="aeqd", lat_0=self.latitude_deg, lon_0=self.longitude_deg, ellps="WGS84")

    @overload
    def to_metres[Shape: shapely.Geometry](self, lon_lat_deg: Shape) -> Shape: ...
    @overload
    def to_metres(self, lon_lat_deg: ArrayLike) -> Array: ...
    def to_metres(self, lon_lat_deg: shapely.Geometry | ArrayLike) -> shapely.Geometry | Array:
        """Convert a geometry or [point, (longitude, latitude)] to (east, north) in metres."""
        if isinstance(lon_lat_deg, shapely.Geometry):
            return shapely.transform(lon_lat_deg, self.to_metres)
        longitude_deg, latitude_deg = np.asarray(lon_lat_deg, float).T
        return np.column_stack(self._proj(longitude_deg, latitude_deg))

    def to_degrees(self, points_m: ArrayLike) -> Array:
        """Convert [point, (east, north)] to [point, (longitude, latitude)], with longitudes within ±180°."""
        east_m, north_m = np.asarray(points_m, float).T
        return np.column_stack(self._proj(east_m, north_m, inverse=True))


def unwrap_longitudes(points_deg: Array, near_longitude_deg: float) -> Array:
    """Return [point, (longitude, latitude)] with each longitude shifted to within 180° of `near_longitude_deg`.

    The result may exceed ±180°, so that a shape that crosses the antimeridian stays contiguous.
    """
    result = np.array(points_deg, float)
    result[:, 0] -= 360 * np.round((result[:, 0] - near_longitude_deg) / 360)
    return result


@lru_cache
def create_transformer(definition: str) -> Transformer:
    """Return the transformer from an authority code or WKT to (longitude, latitude) on WGS84."""
    set_network_enabled(False)  # PROJ_NETWORK=ON would fetch grids
    name = definition
    with suppress(ProjError):
        crs = CRS.from_user_input(definition).to_2d()
        name = crs.name
        if _FILE_REFERENCE.search(crs.to_wkt()):
            raise ValueError(f"the CRS {name!r:.60} refers to another file; save the file in EPSG:4326")
        if crs.is_geographic or crs.is_projected:
            return Transformer.from_crs(crs, "OGC:CRS84", always_xy=True, allow_ballpark=_has_unnamed_wgs84_datum(crs))
    raise ValueError(f"{name!r:.60} is unknown or has no conversion to WGS84; save the file in EPSG:4326")


def _has_unnamed_wgs84_datum(crs: CRS) -> bool:
    """Return whether `crs` gives only an ellipsoid, WGS84's or GRS80's, as custom projections usually do."""
    if crs.datum is None or crs.ellipsoid is None:
        return False
    semi_axes_m = crs.ellipsoid.semi_major_metre, crs.ellipsoid.semi_minor_metre
    is_unnamed = any(token in crs.datum.name.lower() for token in ("unknown", "unnamed"))
    return is_unnamed and np.allclose(semi_axes_m, _WGS84_SEMI_AXES_M, rtol=0, atol=0.01)


def transform_to_wgs84(points: Array, transformer: Transformer, max_error_m: float = MAX_DATUM_ERROR_M) -> Array:
    """Return [point, (longitude, latitude)]. Raise ValueError if the datum shift's error exceeds `max_error_m`."""
    points_deg = np.column_stack(transformer.transform(*points.T))
    if len(points_deg) and np.isfinite(points_deg).all():
        # A transformer with several candidate operations is named "unknown", and selects one for each point.
        operation = transformer.get_last_used_operation() if transformer.name == "unknown" else transformer
        if operation.accuracy > max_error_m:
            raise ValueError(
                f"the file's CRS converts to WGS84 only within {operation.accuracy:g} m; save the file in EPSG:4326"
            )
    return points_deg
