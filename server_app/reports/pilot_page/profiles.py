"""A sortie's altitude over the terrain, against the distance flown."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import shapely
from markupsafe import Markup

from server_app.reports.pilot_page.svg import VIEW_BOX, Viewport, get_uav_colour, list_multiples, select_step
from server_app.reports.templates import render_template
from uav.geometry.paths import Array, Sortie, compute_leg_lengths_m

if TYPE_CHECKING:  # rasterio is loaded only with an elevation file
    from uav.geospatial.terrain import Terrain

_SAMPLE_COUNT = 2000  # of the terrain, besides the waypoints
_TOLERANCE_M = 0.05

_TEMPLATE = """
<div class="profile"><svg role="img" aria-label="Altitude profile of UAV {{ uav }}" color="{{ colour }}">
{% for percent, altitude_m in altitude_ticks %}
<svg y="{{ percent | format('.2f') }}%" overflow="visible"><line class="grid" x2="100%"/>
<text x="-5" text-anchor="end">{{ altitude_m | format('g') }} m</text></svg>
{% endfor %}
{% for percent, distance_m in distance_ticks %}
<text x="{{ percent | format('.2f') }}%" y="100%" dy="12">{{ (distance_m / 1000) | format('g') }} km</text>
{% endfor %}
<svg viewBox="{{ view_box }}" preserveAspectRatio="none">
<path class="terrain" d="{{ terrain }}"/><path class="floor" d="{{ floor }}"/><path class="track" d="{{ flight }}"/>
</svg></svg></div>
"""


@dataclass(frozen=True)
class Profile:
    """Heights are above the pad, as in the mission file."""

    sortie: Sortie
    flight_m: Array  # [point, (distance over the ground, height)]
    terrain_m: Array  # likewise

    @classmethod
    def from_sortie(cls, sortie: Sortie, terrain: "Terrain | None") -> "Profile":
        distances_m = np.append(0, compute_leg_lengths_m(sortie.points_m[:, :2]).cumsum())
        sample_distances_m = np.union1d(distances_m, np.linspace(0, distances_m[-1], _SAMPLE_COUNT))
        ground_m = np.zeros_like(sample_distances_m)
        if terrain:
            coordinates_m = [np.interp(sample_distances_m, distances_m, sortie.points_m[:, axis]) for axis in (0, 1)]
            ground_m = terrain.get_height_m(np.column_stack(coordinates_m))
        pad_height_m = sortie.points_m[0, 2]
        return cls(
            sortie,
            flight_m=np.column_stack([distances_m, sortie.points_m[:, 2] - pad_height_m]),
            terrain_m=np.column_stack([sample_distances_m, ground_m - pad_height_m]),
        )

    @property
    def length_m(self) -> float:
        return float(self.flight_m[-1, 0])

    def render(self, floor_m: float) -> Markup:
        """Return the drawing, with a line at `floor_m` above the terrain."""
        min_height_m = self.terrain_m[:, 1].min()
        max_height_m = self.flight_m[:, 1].max()
        margin_m = (max_height_m - min_height_m) / 12
        length_m = max(self.length_m, 1)
        viewport = Viewport(-length_m / 200, min_height_m - margin_m, 1.005 * length_m, max_height_m + margin_m)
        terrain_m = _simplify_line(self.terrain_m)
        altitudes_m = list_multiples(select_step(viewport.height, 6), viewport.bottom, viewport.top)
        distances_m = list_multiples(select_step(length_m, 6), 0, length_m)
        return render_template(
            _TEMPLATE,
            view_box=VIEW_BOX,
            uav=self.sortie.uav,
            colour=get_uav_colour(self.sortie.uav),
            flight=viewport.format_path([_simplify_line(self.flight_m)]),
            terrain=viewport.format_path([np.vstack([(0, viewport.bottom), terrain_m, (length_m, viewport.bottom)])]),
            floor=viewport.format_path([np.add(terrain_m, (0, floor_m))]),
            altitude_ticks=[(viewport.to_percent(np.array([0, tick_m]))[1], tick_m) for tick_m in altitudes_m],
            distance_ticks=[(viewport.to_percent(np.array([tick_m, 0]))[0], tick_m) for tick_m in distances_m],
        )


def _simplify_line(points_m: Array) -> Array:
    line = shapely.simplify(shapely.LineString(points_m), _TOLERANCE_M, preserve_topology=False)
    return shapely.get_coordinates(line)
