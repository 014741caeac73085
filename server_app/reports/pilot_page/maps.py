"""The map of the whole site and the close-up of the pads."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely
from markupsafe import Markup

from server_app.reports.pilot_page.contours import Contours, compute_contours
from server_app.reports.pilot_page.site import SiteGeometry
from server_app.reports.pilot_page.svg import VIEW_BOX, Viewport, get_uav_colour, select_step
from server_app.reports.templates import render_template
from uav.geometry.paths import Array, Sortie

_MARGIN_FRACTION = 0.09
_PAD_MARGIN_M = 15
_MAX_ZOOM_OUT = 2.5  # fences and rally points widen the map by at most this factor
_ROUTE_TOLERANCE_M = 0.1

_MAP_TEMPLATE = """
{% macro marker(position) %}<svg x="{{ position[0] | format('.2f') }}%" y="{{ position[1] | format('.2f') }}%"
  overflow="visible">{{ caller() }}</svg>{% endmacro %}
<svg class="map" role="img" aria-label="{{ title }}" style="aspect-ratio: {{ aspect_ratio | format('.4f') }}">
<svg viewBox="{{ view_box }}" preserveAspectRatio="none">
{% for path in areas %}<path class="area" color="{{ get_uav_colour(loop.index0) }}" d="{{ path }}"/>{% endfor %}
<path class="contour" d="{{ contour_path }}"/>
<path class="obstacle" d="{{ obstacles }}"/>
<path class="exclusion" d="{{ exclusions }}"/>
<path class="inclusion" d="{{ inclusions }}"/>
{% for transits, tracks in routes %}
<g color="{{ get_uav_colour(loop.index0) }}"><path class="transit" d="{{ transits }}"/>
<path class="track" d="{{ tracks }}"/></g>
{% endfor %}
</svg>
{% for position, elevation_m in contour_labels %}
{% call marker(position) %}<text class="elevation">{{ elevation_m | format('g') }}</text>{% endcall %}
{% endfor %}
{% for position in area_labels %}{% set uav = loop.index0 %}
{% call marker(position) %}<text class="uav" fill="{{ get_uav_colour(uav) }}">UAV {{ uav }}</text>{% endcall %}
{% endfor %}
{% for position in rally_points %}{% set label = loop.index %}
{% call marker(position) %}<path class="rally" d="M0-7 7 0 0 7-7 0Z"/><text y="-15">R{{ label }}</text>{% endcall %}
{% endfor %}
{% call marker(server) %}
<path class="server" d="M0-10 9 5H-9Z" transform="scale({{ 2.2 if is_close_up else 1 }})"/>{% endcall %}
{% for position in pads %}{% set uav = loop.index0 %}
{% call marker(position) %}<circle class="pad" r="{{ 10 if is_close_up else 4 }}" fill="{{ get_uav_colour(uav) }}"/>
{% if is_close_up %}<text class="pad-label">{{ uav }}</text>{% endif %}{% endcall %}
{% endfor %}
<svg x="100%" overflow="visible"><path d="M-18 6-12 26-18 21-24 26Z"/><text x="-18" y="36">N</text></svg>
</svg>
<div class="scale"><span style="width: {{ scale_percent | format('.3f') }}%"></span> {{ scale_m | format(',g') }} m
</div>
"""

_LEGEND_TEMPLATE = """
{% macro entry(style, path, label) %}
<span><svg width="26" height="14"><path class="{{ style }}" d="{{ path }}"/></svg> {{ label }}</span>
{% endmacro %}
{% set line = "M0 7H26" %}{% set box = "M1 1H25V13H1Z" %}
<p class="legend">
{{ entry("server", "M13 0 20 13H6Z", "server") }}
{{ entry("area", box, "field, by UAV") }}
{% if site.sorties_by_uav %}
{{ entry("pad", "M8 7a5 5 0 1 0 10 0a5 5 0 1 0-10 0", "pad") }}
{{ entry("track", line, "track, camera on") }}
{{ entry("transit", line, "transit or turn") }}
{% endif %}
{% if site.obstacles %}{{ entry("obstacle", box, "hole or structure") }}{% endif %}
{% if has_exclusions %}{{ entry("exclusion", box, "exclusion fence") }}{% endif %}
{% if has_inclusions %}{{ entry("inclusion", line, "inclusion fence") }}{% endif %}
{% if site.source_settings.rally_points %}{{ entry("rally", "M13 0 20 7 13 14 6 7Z", "rally point") }}{% endif %}
{% if contours %}{{ entry("contour", line, "contours every " ~ contours.interval_m | format("g") ~ " m") }}{% endif %}
{% if is_cropped %}<span>Some fences or rally points lie beyond this map.</span>{% endif %}
</p>
"""


class _Route(NamedTuple):
    """The ground that one UAV overflies in any sortie, as lines."""

    transits: shapely.Geometry
    tracks: shapely.Geometry


class SiteMaps:
    """Renders the maps of `site` as inline SVG."""

    def __init__(self, site: SiteGeometry) -> None:
        self._site = site
        self._inclusions = site.project_fences(inclusion=True)
        self._exclusions = site.project_fences(inclusion=False)
        self._routes = [_merge_sorties(sorties) for sorties in site.sorties_by_uav]

    @cached_property
    def overview(self) -> Markup:
        """The map of the whole site, with its legend."""
        site = self._site
        lines = [line for route in self._routes for line in route]
        flight_points_m = shapely.get_coordinates([shapely.Point(0, 0), *site.areas, *lines])
        optional_shapes = [*self._inclusions, *self._exclusions, *map(shapely.Point, site.rally_points_m)]
        viewport = _fit_viewport(_add_nearby_shapes(flight_points_m, optional_shapes))
        contours = compute_contours(site.terrain, viewport) if site.terrain else None
        legend = render_template(
            _LEGEND_TEMPLATE,
            site=site,
            contours=contours,
            has_inclusions=bool(self._inclusions),
            has_exclusions=bool(self._exclusions),
            is_cropped=not all(viewport.polygon.covers(shape) for shape in optional_shapes),
        )
        return self._render_map(viewport, contours, is_close_up=False) + legend

    def render_pad_close_up(self) -> Markup:
        points_m = np.vstack([self._site.pads_m[:, :2], (0, 0)])
        viewport = _fit_viewport(np.vstack([points_m - _PAD_MARGIN_M, points_m + _PAD_MARGIN_M]))
        return self._render_map(viewport, None, is_close_up=True)

    def _render_map(self, viewport: Viewport, contours: Contours | None, *, is_close_up: bool) -> Markup:
        site = self._site
        scale_m = select_step(viewport.width, 10)
        label_points_m = shapely.get_coordinates(shapely.point_on_surface([] if is_close_up else site.areas))
        contour_lines_m = contours.lines_m if contours else []
        contour_labels = contours.labels if contours else []
        return render_template(
            _MAP_TEMPLATE,
            view_box=VIEW_BOX,
            get_uav_colour=get_uav_colour,
            title="Close-up of the pads" if is_close_up else "Map of the site",
            is_close_up=is_close_up,
            aspect_ratio=viewport.width / viewport.height,
            areas=[viewport.format_polygons([area]) for area in site.areas],
            area_labels=viewport.to_percent(label_points_m),
            contour_path=viewport.format_path(contour_lines_m),
            contour_labels=[(viewport.to_percent(point_m), label) for point_m, label in contour_labels],
            obstacles=viewport.format_polygons(site.obstacles),
            exclusions=viewport.format_polygons(self._exclusions),
            inclusions=viewport.format_polygons(self._inclusions),
            routes=[[viewport.format_lines(lines) for lines in route] for route in self._routes],
            rally_points=viewport.to_percent(site.rally_points_m),
            pads=viewport.to_percent(site.pads_m[:, :2]),
            server=viewport.to_percent(np.zeros(2)),
            scale_m=scale_m,
            scale_percent=100 * scale_m / viewport.width,
        )


def _merge_sorties(sorties: Sequence[Sortie]) -> _Route:
    """Return each distinct leg once, so that the map does not grow with repeated sweeps."""
    legs_m = np.vstack([np.stack([sortie.points_m[:-1, :2], sortie.points_m[1:, :2]], axis=1) for sortie in sorties])
    is_capturing = np.concatenate([sortie.capturing for sortie in sorties])
    return _Route(_merge_legs(legs_m[~is_capturing]), _merge_legs(legs_m[is_capturing]))


def _merge_legs(legs_m: Array) -> shapely.Geometry:
    """Join [leg, end, (x, y)] into lines, without duplicates in either direction."""
    ends = np.sort(legs_m.round(2) @ (1, 1j), axis=1)  # complex numbers sort by x and then y
    distinct_legs_m = np.unique(ends.view(float), axis=0).reshape(-1, 2, 2)
    lines = shapely.MultiLineString(list(distinct_legs_m))
    return shapely.simplify(shapely.line_merge(lines), _ROUTE_TOLERANCE_M, preserve_topology=False)


def _add_nearby_shapes(points_m: Array, shapes: Sequence[shapely.Geometry]) -> Array:
    """Return `points_m` with the vertices of those `shapes` that fit a map `_MAX_ZOOM_OUT` times as large."""
    max_extent_m = _MAX_ZOOM_OUT * np.ptp(points_m, axis=0).max()
    for shape in shapes:
        extended_m = np.vstack([points_m.min(0), points_m.max(0), shapely.get_coordinates(shape)])
        if np.ptp(extended_m, axis=0).max() <= max_extent_m:
            points_m = extended_m
    return points_m


def _fit_viewport(points_m: Array) -> Viewport:
    """Return a viewport around `points_m`, whose aspect ratio is between 1 and 2."""
    centre_m = (points_m.min(0) + points_m.max(0)) / 2
    width_m, height_m = np.ptp(points_m, axis=0) * (1 + 2 * _MARGIN_FRACTION)
    size_m = np.array([max(width_m, height_m), max(height_m, width_m / 2)])
    return Viewport(*(centre_m - size_m / 2), *(centre_m + size_m / 2))
