"""Publication style for figures: one column wide, greyscale-safe and colour-blind-safe, with TrueType fonts."""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from server_app.reports.escaping import escape_figure_text, escape_single_line

COLUMN_WIDTH_IN = 3.4  # IEEE's column is 3.5, and ACM's 3.33
LINE_HEIGHT_IN = 0.125
CHARACTER_WIDTH_IN = 0.056  # slightly above the mean
_LOG_SCALE_RATIO = 10  # an axis is logarithmic if its largest value exceeds its smallest by this factor
_RIGHT_MARGIN_IN = 0.17
_POINTS_PER_INCH = 72

# The Okabe-Ito palette without yellow, which has low contrast on white. Each colour has its own dashes and marker.
LINE_STYLES: tuple[dict[str, Any], ...] = (
    {"color": "#0072B2", "linestyle": "-", "marker": "o"},
    {"color": "#D55E00", "linestyle": (0, (4, 1.5)), "marker": "s"},
    {"color": "#009E73", "linestyle": (0, (5, 1.2, 1, 1.2)), "marker": "^"},
    {"color": "#CC79A7", "linestyle": (0, (1, 1)), "marker": "D"},
    {"color": "#E69F00", "linestyle": (0, (8, 1.5)), "marker": "v"},
    {"color": "#56B4E9", "linestyle": (0, (3, 1, 1, 1, 1, 1)), "marker": "P"},
    {"color": "#000000", "linestyle": (0, (2, 2)), "marker": "X"},
)

_RC_PARAMS = {
    "pdf.fonttype": 42,  # publishers reject Matplotlib's default, Type 3
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": "#e3e3e3",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 3,
    "legend.frameon": False,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
}


def use_publication_style() -> AbstractContextManager[None]:
    """Return the context in which to build and save figures. It ignores the user's matplotlibrc."""
    return style.context(["default", _RC_PARAMS])


def create_column_figure(height_in: float, left_in: float, bottom_in: float, top_in: float) -> tuple[Figure, Axes]:
    """Create a figure one column wide, with axes `height_in` high and the given margins.

    The margins are explicit because an automatic layout renders the figure twice.
    """
    total_height_in = bottom_in + height_in + top_in
    width_in = COLUMN_WIDTH_IN - left_in - _RIGHT_MARGIN_IN
    figure = Figure(figsize=(COLUMN_WIDTH_IN, total_height_in))
    rectangle = (
        left_in / COLUMN_WIDTH_IN,
        bottom_in / total_height_in,
        width_in / COLUMN_WIDTH_IN,
        height_in / total_height_in,
    )
    return figure, figure.add_axes(rectangle, axisbelow=True)


def wrap_text(text: str, width_in: float) -> str:
    """Wrap `text` to approximately `width_in`, and escape it for Matplotlib."""
    character_count = int(width_in / CHARACTER_WIDTH_IN)
    return escape_figure_text(textwrap.fill(escape_single_line(text), character_count, break_on_hyphens=False))


def append_seed_counts(labels: Sequence[str], seed_counts: Sequence[str]) -> tuple[list[str], str]:
    """Return the labels with their seed counts in parentheses, and an empty string.

    If all counts are equal, return the unchanged labels and that count in parentheses instead.
    """
    if len(set(seed_counts)) == 1:
        return list(labels), f"({seed_counts[0]})"
    return [f"{label} ({count})" for label, count in zip(labels, seed_counts, strict=True)], ""


def measure_width_in(text: str) -> float:
    """Return the rendered width of the longest line of `text`."""
    font = FontProperties()
    widths_pt = [text_to_path.get_text_width_height_descent(line, font, False)[0] for line in text.split("\n")]
    return max(widths_pt) / _POINTS_PER_INCH


def count_lines(text: str) -> int:
    """Return the number of lines in `text`, which is 0 for an empty string."""
    return text.count("\n") + 1 if text else 0


def render_pdf(figures: Iterable[Figure]) -> bytes:
    """Return a reproducible PDF file with one page per figure."""
    buffer = io.BytesIO()
    with PdfPages(buffer, metadata={"CreationDate": None}) as pages:
        for figure in figures:
            pages.savefig(figure)
    return buffer.getvalue()


def unify_axis_limits(axis_list: Sequence[Axis], lower_limit: float = -math.inf) -> None:
    """Set every axis to the union of their ranges, clipped at `lower_limit`. Log axes get decimal tick labels."""
    limits = [limit for axis in axis_list for limit in axis.get_view_interval()]
    for axis in axis_list:
        shared_limits = (max(lower_limit, min(limits)), max(limits))
        axis.axes.set(**{f"{axis.axis_name}lim": shared_limits})  # type: ignore[attr-defined]
        if axis.get_scale() == "log":
            tick_multiples = (1, 3) if max(limits) < 50 * min(limits) else (1,)
            axis.set_major_locator(LogLocator(subs=tick_multiples, numticks=5))
            axis.set_major_formatter(StrMethodFormatter("{x:,.6g}"))
            axis.set_minor_locator(NullLocator())


def needs_log_scale(values: Sequence[float]) -> bool:
    """Return whether `values` are all positive and span too wide a range for a linear axis."""
    return bool(values) and 0 < _LOG_SCALE_RATIO * min(values) < max(values)
