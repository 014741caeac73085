"""Plots one quantity with a row per group: the value of each seed, their mean and their standard deviation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedsense.comparing import figure_style
from fedsense.comparing.figure_style import COLUMN_WIDTH_IN, LINE_HEIGHT_IN, LINE_STYLES
from fedsense.comparing.groups import SummaryStatistics
from fedsense.comparing.quantities import Quantity

_MAX_LINES_PER_FIGURE = 56  # lines of label text that fit on a page
_LABEL_WIDTH_IN = 2.0
_X_AXIS_HEIGHT_IN = 0.26
_ROW_GAP_LINES = 0.35


class DotRow(NamedTuple):
    label: str
    seed_count_text: str
    statistics: SummaryStatistics | None
    placeholder: str = ""  # text that is shown if `statistics` is None
    is_lower_bound: bool = False


def plot_dots(rows: Sequence[DotRow], quantity: Quantity) -> list[Figure]:
    """Plot the rows, and return one figure per page, all with the same x limits.

    Call it within `use_publication_style`.
    """
    labels, common_seed_count = figure_style.append_seed_counts(
        [row.label for row in rows], [row.seed_count_text for row in rows]
    )
    pages: list[list[DotRow]] = [[]]
    for row, label in zip(rows, labels, strict=True):
        wrapped_row = row._replace(label=figure_style.wrap_text(label, _LABEL_WIDTH_IN))
        if pages[-1] and sum(map(_measure_height_lines, (*pages[-1], wrapped_row))) > _MAX_LINES_PER_FIGURE:
            pages.append([])
        pages[-1].append(wrapped_row)
    values = [value for row in rows if row.statistics for value in row.statistics.values]
    is_log_scale = figure_style.needs_log_scale(values)
    x_label = f"{quantity.title} {common_seed_count}"
    figures = [_plot_page(page, x_label, quantity.scale, is_log_scale) for page in pages]
    figure_style.unify_axis_limits([figure.axes[0].xaxis for figure in figures if figure.axes[0].lines])
    return figures


def _measure_height_lines(row: DotRow) -> float:
    return figure_style.count_lines(row.label) + _ROW_GAP_LINES


def _plot_page(rows: list[DotRow], x_label: str, scale: float, is_log_scale: bool) -> Figure:
    heights = np.array(list(map(_measure_height_lines, rows)))
    y_positions = heights.cumsum() - heights / 2
    label_width_in = max(figure_style.measure_width_in(row.label) for row in rows)
    left_in = min(0.14 + label_width_in, COLUMN_WIDTH_IN - 0.7)
    x_label = figure_style.wrap_text(x_label, COLUMN_WIDTH_IN - left_in)
    bottom_in = _X_AXIS_HEIGHT_IN + figure_style.count_lines(x_label) * LINE_HEIGHT_IN
    figure, axes = figure_style.create_column_figure(heights.sum() * LINE_HEIGHT_IN, left_in, bottom_in, top_in=0.05)
    for row, y in zip(rows, y_positions, strict=True):
        _draw_row(axes, row, y, scale)
    if not axes.lines:
        axes.set_xticks([])
    elif is_log_scale:
        axes.set_xscale("log")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    axes.set_yticks(y_positions, [row.label for row in rows])
    axes.set(ylim=(heights.sum(), 0), xlabel=x_label)
    axes.grid()
    return figure


def _draw_row(axes: Axes, row: DotRow, y: float, scale: float) -> None:
    if not row.statistics:
        axes.text(0.03, y, row.placeholder, transform=axes.get_yaxis_transform(), va="center", color="dimgray")
        return
    mean = row.statistics.mean * scale
    if row.is_lower_bound:
        axes.plot(mean, y, ">", color=LINE_STYLES[1]["color"], markerfacecolor="none", markersize=4)
        return
    std = (row.statistics.std or 0) * scale
    seed_values = np.multiply(row.statistics.values, scale)
    axes.plot(seed_values, np.full_like(seed_values, y), "|", color="gray", markersize=5, markeredgewidth=0.6)
    axes.plot([mean - std, mean, mean + std], [y] * 3, "o-", color=LINE_STYLES[0]["color"], markevery=[1])
