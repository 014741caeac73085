"""Line, interval and heat-map charts as inline SVG. Matplotlib would add half a second to every job of a sweep."""

import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from server_app.reports import page
from server_app.reports.templates import render_template

Array = NDArray[np.float64]

_MAX_MARKER_COUNT = 25  # a line with more points has no markers
_MAX_TICK_INTERVALS = 6
_VIRIDIS_RGB = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)])


class _Rectangle(NamedTuple):
    left: int
    top: int
    width: int
    height: int


_PLOT_AREA = _Rectangle(left=62, top=28, width=380, height=190)  # within the view box of _CHART_TEMPLATE

_CHART_TEMPLATE = """\
{% set right = area.left + area.width %}
{% set bottom = area.top + area.height %}
{% set centre = area.left + area.width / 2 %}
<div><svg viewBox="0 0 460 262" font-size="12" text-anchor="middle">
<path d="{% for x, _ in x_ticks %}M{{ x }} {{ area.top }}V{{ bottom + 4 }}{% endfor %}
{% for y, _ in y_ticks %}M{{ area.left - 4 }} {{ y | format(".1f") }}H{{ right }}{% endfor %}" stroke="#d5dae0"/>
{{ content }}
<path d="M{{ area.left }} {{ area.top }}H{{ right }}V{{ bottom }}H{{ area.left }}Z" fill="none" stroke="#1c2430"/>
<text x="{{ centre }}" y="{{ area.top - 9 }}" font-size="14">{{ title }}</text>
<text x="{{ centre }}" y="{{ bottom + 35 }}">{{ x_title }}</text>
<text transform="translate(16 {{ area.top + area.height / 2 }}) rotate(-90)">{{ y_title }}</text>
{% for x, label in x_ticks %}
<text x="{{ x }}" y="{{ bottom + 18 }}">{{ label }}</text>
{% endfor %}
{% for y, label in y_ticks %}
<text x="{{ area.left - 7 }}" y="{{ (y + 4) | format(".1f") }}" text-anchor="end">{{ label }}</text>
{% endfor %}
</svg><div class="key">{{ legend }}</div></div>
"""

_LINE_TEMPLATE = """\
<polyline points="{{ points | map("join", ",") | join(" ") }}" fill="none" stroke="#0072b2" stroke-width="1.8"/>
{% if has_markers %}
<g fill="#0072b2">{% for x, y in points %}<circle cx="{{ x }}" cy="{{ y }}" r="2.5"/>{% endfor %}</g>
{% endif %}
"""

_IMAGE_TEMPLATE = """\
<image x="{{ area.left }}" y="{{ area.top }}" width="{{ area.width }}" height="{{ area.height }}"
preserveAspectRatio="none" style="image-rendering: pixelated" href="{{ uri }}"/>
"""

_BARS_TEMPLATE = """\
<path fill="{{ colour }}" d="{% for left, top, right, bottom in bars %}
M{{ left }} {{ top }}H{{ right }}V{{ bottom }}H{{ left }}Z{% endfor %}"/>
"""


class IntervalSeries(NamedTuple):
    """The bars of one colour in an interval chart."""

    label: str
    colour: str
    extent: tuple[float, float]  # the top and the bottom of a bar, in rows from the centre of its row
    intervals_s: list[Array]  # by UAV: [interval, (start, end)]


class _Axis(NamedTuple):
    """A linear axis, with the value `start` at its left or top end and `end` at the other."""

    title: str
    start: float
    end: float

    def normalise_values(self, values: Array) -> Array:
        """Map `start` to 0 and `end` to 1."""
        return (values - self.start) / (self.end - self.start)

    def compute_ticks(self) -> list[tuple[float, str]]:
        """Return the normalised position and label of each tick. The step is 1, 2 or 5 times a power of ten."""
        low, high = sorted((self.start, self.end))
        span = high - low
        magnitude = 10.0 ** math.floor(math.log10(span / _MAX_TICK_INTERVALS))
        candidate_steps = (magnitude * factor for factor in (1, 2, 5, 10))
        step = next(step for step in candidate_steps if span / step <= _MAX_TICK_INTERVALS)
        if self.title in ("round", "device", "UAV"):  # integer axes
            step = max(step, 1)
        values = np.arange(math.ceil(low / step), math.floor(high / step + 1e-9) + 1, dtype=np.float64) * step
        labels = [f"{value:,.6g}" for value in values]
        return list(zip(self.normalise_values(values), labels, strict=True))


def render_line_chart(title: str, x_title: str, x: Array, y: Array, x_max: float, y_max: float) -> Markup:
    """Render one curve. Both axes start at 0, but the y axis extends to any negative value."""
    x_axis = _Axis(x_title, 0, x_max)
    y_axis = _Axis("", y_max, min(0, y.min(initial=0)))
    x_px = _PLOT_AREA.left + _PLOT_AREA.width * x_axis.normalise_values(x)
    y_px = _PLOT_AREA.top + _PLOT_AREA.height * y_axis.normalise_values(y)
    points = [(f"{point_x:.1f}", f"{point_y:.1f}") for point_x, point_y in zip(x_px, y_px, strict=True)]
    line = render_template(_LINE_TEMPLATE, points=points, has_markers=len(points) <= _MAX_MARKER_COUNT)
    return _render_chart(title, x_axis, y_axis, line)


def render_interval_chart(title: str, series: Sequence[IntervalSeries], end_s: float, uav_count: int) -> Markup:
    """Render a row of bars against time for each UAV. A later series covers an earlier one."""
    x_axis = _Axis("time (s)", 0, end_s)
    y_axis = _Axis("UAV", -0.5, uav_count - 0.5)
    paths = []
    legend_entries = []
    for label, colour, extent, intervals_s in series:
        bars = []
        for uav_index, uav_intervals_s in enumerate(intervals_s):
            x_px = _PLOT_AREA.left + _PLOT_AREA.width * x_axis.normalise_values(uav_intervals_s)
            y_px = _PLOT_AREA.top + _PLOT_AREA.height * y_axis.normalise_values(uav_index + np.array(extent))
            top, bottom = y_px.round(1)
            bars += [(left, top, right, bottom) for left, right in x_px.round(1)]
        if bars:
            paths.append(render_template(_BARS_TEMPLATE, colour=colour, bars=bars))
            legend_entries.append((colour, label))
    return _render_chart(title, x_axis, y_axis, Markup().join(paths), page.render_legend(legend_entries))


def render_heat_map(
    title: str, values: Array, round_count: int, device_count: int, legend_entries: Sequence[tuple[float, str]]
) -> Markup:
    """Render a map of devices by rounds.

    Args:
        values: Positions on the colour scale from 0 to 1, as [device, round]. NaN is drawn white.
        legend_entries: Positions on the colour scale, each with its label.
    """
    from PIL import Image  # not needed by plans, which have only line charts

    png = io.BytesIO()
    Image.fromarray(_map_to_rgb(values)).save(png, "png")
    image = render_template(_IMAGE_TEMPLATE, area=_PLOT_AREA, uri=page.encode_png_uri(png))
    legend = page.render_legend(
        ("#" + _map_to_rgb(np.array(value)).tobytes().hex(), label) for value, label in legend_entries
    )
    x_axis = _Axis("round", 0.5, round_count + 0.5)
    y_axis = _Axis("device", -0.5, device_count - 0.5)
    return _render_chart(title, x_axis, y_axis, image, legend)


def _map_to_rgb(values: Array) -> NDArray[np.uint8]:
    positions = np.linspace(0, 1, len(_VIRIDIS_RGB))
    channels = [np.interp(values, positions, channel) for channel in _VIRIDIS_RGB.T]
    return np.nan_to_num(np.stack(channels, -1), nan=255).round().astype(np.uint8)


def _render_chart(title: str, x_axis: _Axis, y_axis: _Axis, content: Markup, legend: str = "") -> Markup:
    """Render the grid, frame, labels and legend around `content`."""
    area = _PLOT_AREA
    return render_template(
        _CHART_TEMPLATE,
        area=area,
        title=title,
        x_title=x_axis.title,
        y_title=y_axis.title,
        x_ticks=[(f"{area.left + area.width * position:.1f}", label) for position, label in x_axis.compute_ticks()],
        y_ticks=[(area.top + area.height * position, label) for position, label in y_axis.compute_ticks()],
        content=content,
        legend=legend,
    )
