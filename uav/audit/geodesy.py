"""The metric coordinate system in which all sorties are compared."""

from typing import Any

import numpy as np
import pyproj
import shapely
from numpy.typing import ArrayLike, NDArray
from pyproj.network import set_network_enabled  # type: ignore[attr-defined]
from shapely.geometry.base import BaseGeometry

from uav.audit.requirements import Position

Array = NDArray[Any]

POSITION_TOLERANCE_M = 0.03  # MAVLink rounds a position to 1e-7 degrees, or 1.1 cm


class LocalFrame:
    """Metres east and north of an origin, in an azimuthal equidistant projection of WGS84."""

    def __init__(self, origin: Position) -> None:
        self._projection = pyproj.Proj(
            proj="aeqd", lat_0=origin.latitude_deg, lon_0=origin.longitude_deg, ellps="WGS84"
        )

    def project_positions(self, positions_deg: ArrayLike) -> Array:
        """Convert [point, (latitude, longitude)] to [point, (east, north)]."""
        latitude_deg, longitude_deg = np.reshape(positions_deg, (-1, 2)).T
        return np.column_stack(self._projection(longitude_deg, latitude_deg))

    def project_geometry(self, geometry: BaseGeometry) -> BaseGeometry:
        """Convert a geometry in (longitude, latitude) to a valid one in (east, north)."""
        projected = shapely.transform(geometry, lambda points_deg: self.project_positions(points_deg[:, ::-1]))
        return shapely.make_valid(projected, method="structure")

    def convert_to_degrees(self, point_m: shapely.Point) -> Position:
        longitude_deg, latitude_deg = self._projection(point_m.x, point_m.y, inverse=True)
        return Position(latitude_deg, longitude_deg)

    def create_transformer(self, crs_wkt: str) -> pyproj.Transformer:
        """Return the transformer from (east, north) to the (x, y) of another coordinate reference system."""
        set_network_enabled(False)  # PROJ_NETWORK=ON would download datum grids
        return pyproj.Transformer.from_crs(self._projection.crs, pyproj.CRS(crs_wkt).to_2d(), always_xy=True)
