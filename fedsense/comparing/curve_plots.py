"""Plots mean curves with standard deviation bands, split into panels so that each line has a distinct style."""

import math
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fedsense.comparing import figure_style
from fedsense.comparing.figure_style import COLUMN_WIDTH_IN, LINE_HEIGHT_IN, LINE_STYLES
from fedsense.comparing.groups import Curve, Group, group_by
from fedsense.comparing.quantities import Quantity

_AXES_HEIGHT_IN = 1.75
_LEFT_MARGIN_IN = 0.56
_X_AXIS_HEIGHT_IN = 0.38
_LEGEND_HANDLE_WIDTH_IN = 0.45
_MARKERS_PER_CURVE = 6
_MAX_SERIES_PER_PANEL = len(LINE_STYLES)


class _Series(NamedTuple):
    label: str
    seed_count_text: str
    curve: Curve
    style_index: int


class _Panel(NamedTuple):
    title: str
    series_list: list[_Series]


def plot_curves(groups: Sequence[Group], x: Quantity, y: Quantity, target: float | None = None) -> list[Figure]:
    """Plot `y` against `x`, and return one figure per panel, all with the same axis limits.

    Call it within `use_publication_style`. A horizontal line marks `target`, which is in the stored unit of `y`.
    """
    curves = {}
    for group in groups:
        curve = group.compute_curve(y.column)
        if curve and len(curve.mean["round"]):
            curves[group] = curve
    final_xs = [curve.mean[x.column][-1] for curve in curves.values() if curve.mean[x.column][-1] > 0]
    is_log_scale = x.column != "round" and figure_style.needs_log_scale(final_xs)
    panels = _split_by_section(curves) or _split_evenly(curves)
    figures = [_plot_panel(panel, x, y, target, is_log_scale) for panel in panels]
    figure_style.unify_axis_limits([figure.axes[0].xaxis for figure in figures])
    figure_style.unify_axis_limits([figure.axes[0].yaxis for figure in figures], lower_limit=0)
    return figures


def _split_by_section(curves: dict[Group, Curve]) -> list[_Panel]:
    """Return panels in which the series differ in only one label section, and the titles hold the other sections.

    The list is empty if one panel is enough, or if no section gives at most twice the minimum number of panels.
    """
    if len(curves) <= _MAX_SERIES_PER_PANEL:
        return []
    max_panel_count = 2 * math.ceil(len(curves) / _MAX_SERIES_PER_PANEL)
    sections = dict.fromkeys(section for group in curves for section in group.label_sections)
    levels = {
        section: list(dict.fromkeys(group.label_sections.get(section) for group in curves)) for section in sections
    }
    for section in sorted(sections, key=lambda name: -len(levels[name])):
        if None in levels[section] or not 1 < len(levels[section]) <= _MAX_SERIES_PER_PANEL:
            continue
        titles = {group: _format_label_without(group, section) for group in curves}
        panels = []
        for panel_groups in group_by(curves, titles.__getitem__):
            series_list = []
            for group in panel_groups:
                label = group.label_sections[section]
                series_list.append(_build_series(label, group, curves[group], levels[section].index(label)))
            panels.append(_Panel(titles[panel_groups[0]], series_list))
        if len(panels) <= max_panel_count:
            return panels
    return []


def _split_evenly(curves: dict[Group, Curve]) -> list[_Panel]:
    """Return the minimum number of untitled panels, with the curves in their original order."""
    if not curves:
        return []
    panel_count = math.ceil(len(curves) / _MAX_SERIES_PER_PANEL)
    panels = []
    for groups in batched(curves, math.ceil(len(curves) / panel_count)):
        series_list = [_build_series(group.label, group, curves[group], index) for index, group in enumerate(groups)]
        panels.append(_Panel("", series_list))
    return panels


def _format_label_without(group: Group, excluded_section: str) -> str:
    return " ".join(tokens for section, tokens in group.label_sections.items() if section != excluded_section)


def _build_series(label: str, group: Group, curve: Curve, style_index: int) -> _Series:
    seed_count_text = f"n={group.format_run_counts()}" if group.completed_runs else group.format_unfinished_counts()
    return _Series(label, seed_count_text, curve, style_index)


def _plot_panel(panel: _Panel, x: Quantity, y: Quantity, target: float | None, is_log_scale: bool) -> Figure:
    labels, common_seed_count = figure_style.append_seed_counts(
        [series.label for series in panel.series_list], [series.seed_count_text for series in panel.series_list]
    )
    for index, series in enumerate(panel.series_list):
        if _has_zero_energy(series.curve, x):
            labels[index] += ", at no cost"
    entry_width_in = max(map(len, labels)) * figure_style.CHARACTER_WIDTH_IN + _LEGEND_HANDLE_WIDTH_IN
    column_count = 2 if entry_width_in < COLUMN_WIDTH_IN / 2 else 1
    labels = [figure_style.wrap_text(label, COLUMN_WIDTH_IN - _LEGEND_HANDLE_WIDTH_IN - 0.1) for label in labels]
    legend_line_count = math.ceil(sum(map(figure_style.count_lines, labels)) / column_count)
    legend_height_in = legend_line_count * 1.1 * LINE_HEIGHT_IN + 0.05

    title = f"{panel.title} {common_seed_count}" if panel.title else common_seed_count.strip("()")
    title = figure_style.wrap_text(title, COLUMN_WIDTH_IN - _LEFT_MARGIN_IN - 0.2)
    figure, axes = figure_style.create_column_figure(
        _AXES_HEIGHT_IN,
        left_in=_LEFT_MARGIN_IN,
        bottom_in=_X_AXIS_HEIGHT_IN + legend_height_in,
        top_in=0.08 + figure_style.count_lines(title) * LINE_HEIGHT_IN,
    )
    handles = [_draw_series(axes, series, x, y) for series in panel.series_list]
    if target:
        axes.axhline(target * y.scale, color="gray", linewidth=0.6, zorder=1.5)
    axes.set_title(title, y=1, pad=4)
    axes.set(xlabel=x.title, ylabel=y.title)
    if is_log_scale:
        axes.set_xscale("log", nonpositive="mask")
    else:
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=x.column == "round"))
    axes.grid()
    _add_legend(figure, handles, labels, column_count)
    return figure


def _has_zero_energy(curve: Curve, x: Quantity) -> bool:
    return x.column == "energy_j" and not curve.mean[x.column].any()


def _draw_series(axes: Axes, series: _Series, x: Quantity, y: Quantity) -> Line2D:
    """Draw the mean with a band of one standard deviation, and return the legend handle."""
    curve = series.curve
    style = LINE_STYLES[series.style_index]
    x_values = curve.mean[x.column] * x.scale
    mean = curve.mean[y.column] * y.scale
    std = curve.std[y.column] * y.scale
    if _has_zero_energy(curve, x):  # the curve would coincide with the y axis, so draw its final value instead
        return axes.axhline(mean[-1], **style, markevery=[])
    if curve.run_count > 1 and len(x_values) > 1:
        axes.fill_between(x_values, mean - std, mean + std, color=style["color"], alpha=0.18, linewidth=0)
    elif curve.run_count > 1:
        axes.vlines(x_values, mean - std, mean + std, color=style["color"])
    marker_step = max(1, len(x_values) // _MARKERS_PER_CURVE)
    marker_offset = series.style_index % marker_step  # prevents the markers of different series from overlapping
    (line,) = axes.plot(x_values, mean, markevery=(marker_offset, marker_step), **style)
    return line


def _add_legend(figure: Figure, handles: list[Line2D], labels: list[str], column_count: int) -> None:
    spacing = {"handlelength": 3, "labelspacing": 0.3, "columnspacing": 1, "borderaxespad": 0}
    legend = figure.legend(handles, [""] * len(handles), loc="lower center", ncols=column_count, **spacing)
    # The text is set afterwards, because `legend` drops a label that starts with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
