"""Points and polygon edges as complex numbers x + iy, for which a rotation is a product and a length is `abs`."""

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from uav.geometry.paths import Array


def to_complex(points_m: Array) -> Array:
    """Convert [..., (x, y)] to x + iy."""
    return np.asarray(points_m[..., 0] + 1j * points_m[..., 1])


def to_pairs(points_m: Array) -> Array:
    """Convert x + iy to [..., (x, y)]."""
    return np.stack([points_m.real, points_m.imag], axis=-1)


def extract_edges_m(shape: BaseGeometry) -> Array:
    """Return the edges of all rings as complex [edge, (start, end)], each with the interior of `shape` on its left."""
    oriented = shapely.orient_polygons(shapely.remove_repeated_points(shape))
    rings = shapely.get_rings(shapely.get_parts(oriented))
    pairs_m, ring_index = shapely.get_coordinates(rings, return_index=True)
    points_m = to_complex(pairs_m)
    is_same_ring = ring_index[:-1] == ring_index[1:]
    return np.asarray(np.column_stack([points_m[:-1], points_m[1:]])[is_same_ring])
