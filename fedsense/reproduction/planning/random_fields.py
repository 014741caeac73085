"""Synthetic concave fields, in metres from the server."""

import numpy as np
import shapely
from shapely import Polygon, affinity, box

_ATTEMPTS_PER_HOLE = 50


def generate_concave_field(seed: int, max_hole_count: int = 0, radius_m: float = 200.0) -> Polygon:
    """Return an irregular polygon whose centre is 1.7 to 3 times `radius_m` from the server."""
    rng = np.random.default_rng(seed)
    field = _generate_star_polygon(rng, radius_m, rng.integers(7, 30))
    if rng.random() < 0.5:  # a second lobe, so that the field is not star-shaped
        lobe = _generate_star_polygon(rng, radius_m, rng.integers(5, 12))
        lobe = affinity.translate(lobe, *rng.uniform(-0.6, 0.6, 2) * radius_m)
        field = Polygon(max(shapely.get_parts(field | lobe), key=shapely.area).exterior)
    for _ in range(_ATTEMPTS_PER_HOLE * max_hole_count):
        hole = _generate_hole(rng, radius_m)
        if len(field.interiors) < max_hole_count and field.contains_properly(hole):
            field = Polygon(field.exterior, [*field.interiors, hole.exterior])
    field = affinity.translate(field, rng.uniform(1.7, 3) * radius_m)
    return affinity.rotate(field, rng.uniform(0, 360), origin=(0, 0))


def _generate_hole(rng: np.random.Generator, field_radius_m: float) -> Polygon:
    """Return a star polygon, a circle or a thin rectangle, with a radius of 1% to 50% of `field_radius_m`."""
    radius_m = field_radius_m * np.exp(rng.uniform(np.log(0.01), np.log(0.5)))
    shapes: list[Polygon] = [
        _generate_star_polygon(rng, radius_m, rng.integers(5, 12)),
        Polygon(shapely.get_exterior_ring(shapely.Point(0, 0).buffer(radius_m))),
        affinity.rotate(box(-radius_m, 0, radius_m, radius_m * rng.uniform(0.02, 0.5)), rng.uniform(0, 180)),
    ]
    return affinity.translate(shapes[rng.integers(3)], *rng.uniform(-field_radius_m, field_radius_m, 2))


def _generate_star_polygon(rng: np.random.Generator, radius_m: float, vertex_count: np.int64) -> Polygon:
    angles_rad = (np.arange(vertex_count) + rng.uniform(0, 0.9, vertex_count)) * 2 * np.pi / vertex_count
    radii_m = radius_m * rng.uniform(0.3, 1, vertex_count)
    return Polygon(np.column_stack([radii_m * np.cos(angles_rad), radii_m * np.sin(angles_rad)]))
