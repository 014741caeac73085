"""Synthetic fields whose shapes are edge cases for coverage planning."""

import numpy as np
import shapely
from shapely import Polygon, affinity, box


def build_difficult_fields():
    """Return the fields by name, in metres. None has the server in a hole."""
    angles = np.linspace(0, 6 * np.pi, 120)
    spiral = shapely.LineString(np.column_stack([np.cos(angles), np.sin(angles)]) * (20 + 10 * angles[:, None]))
    disc = shapely.Point(0, 0).buffer(200, 32)
    square = box(0, 0, 300, 300)
    fields = {
        "U": square - box(60, 60, 240, 300),
        "C": disc - disc.buffer(-50) - box(0, -60, 200, 60),
        "spiral": spiral.buffer(12, 2),
        "spiral hole": box(-250, -250, 250, 250) - spiral.buffer(8, 2),
        "thin ring": disc - disc.buffer(-6),
        "frame": square - box(4, 4, 296, 296),
        "hole touching the edge": Polygon(square.exterior, [[(0, 150), (120, 90), (120, 210)]]),
        "repeated and collinear corners": Polygon([(0, 0), (0, 0), (90, 0), (200, 0), (200, 99), (200, 99), (0, 150)]),
        "spikes": shapely.union_all(
            [affinity.rotate(Polygon([(0, -2), (250, 0), (0, 2)]), 37 * index, (1, 0)) for index in range(9)]
        ),
        "wall": square - affinity.rotate(box(10, 149, 290, 151), 25),
        "ditches": square - shapely.union_all([box(10, y, 290, y + 25) for y in np.arange(3, 270, 26.5)]),
        "orchard": square - shapely.MultiPoint(np.mgrid[30:300:60, 30:300:60].reshape(2, -1).T).buffer(9, 3),
        "parts": shapely.MultiPolygon([box(0, 0, 80, 200), box(300, 30, 380, 260), box(100, 400, 200, 450)]),
        "5 m": box(0, 0, 5, 5) - box(2, 2, 3, 3.5),
        "10 km": affinity.scale(square - box(60, 60, 240, 300) - box(10, 10, 40, 90), 33, 33, origin=(0, 0)),
    }
    return {name: affinity.translate(field, 320, 270) for name, field in fields.items()}
