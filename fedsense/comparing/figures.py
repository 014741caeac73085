"""Selects and builds the plots of a comparison."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from fedsense.comparing.comparison import Comparison
from fedsense.comparing.curve_plots import plot_curves
from fedsense.comparing.dot_plots import DotRow, plot_dots
from fedsense.comparing.groups import Group
from fedsense.comparing.quantities import FLEET_ENERGY, TOTAL_TIME, Quantity

_CURVE_CAPTION = "The mean of both axes at each round, in a band of one standard deviation."
_DOT_CAPTION = "The mean ± one standard deviation, with a stroke for each seed."


class Plot(NamedTuple):
    file_name: str
    caption: str
    pages: list[Figure]


def build_plots(comparison: Comparison) -> Iterator[Plot]:
    """Yield the plots of `comparison`. Call it within `use_publication_style`."""
    groups = comparison.select_plotted_groups()
    if not comparison.result_type.score:
        for quantity in (TOTAL_TIME, FLEET_ENERGY):
            yield _plot_final_values(f"plan-{quantity.column}.pdf", groups, quantity)
        return
    score = comparison.score
    caption = _CURVE_CAPTION
    if comparison.target:
        caption += " The grey line is the target."
    for x in comparison.result_type.x_axes:
        yield Plot(f"{score.column}-by-{x.column}.pdf", caption, plot_curves(groups, x, score, comparison.target))
    yield _plot_final_values(f"{score.column}-final.pdf", groups, score._replace(name=f"final {score.name}"))
    if comparison.target:
        yield _plot_cost_to_target(comparison, groups)


def _plot_final_values(file_name: str, groups: Sequence[Group], quantity: Quantity) -> Plot:
    rows = [
        DotRow(
            label=group.label,
            seed_count_text=f"n={group.format_run_counts()}",
            statistics=group.compute_final_statistics(quantity.column),
            placeholder="none completed",
        )
        for group in groups
    ]
    return Plot(file_name, _DOT_CAPTION, plot_dots(rows, quantity))


def _plot_cost_to_target(comparison: Comparison, groups: Sequence[Group]) -> Plot:
    cost = comparison.result_type.costs[0]
    rows = []
    for group in groups:
        to_target = comparison.costs_to_target[group]
        row = DotRow(
            label=group.label,
            seed_count_text=f"{to_target.reached_count}/{to_target.terminated_count}",
            statistics=to_target.costs.get(cost.column),
            placeholder="not reached" if to_target.terminated_count else group.format_unfinished_counts(),
            is_lower_bound=to_target.is_lower_bound,
        )
        rows.append(row)
    caption = f"{_DOT_CAPTION} In brackets, the seeds that reached the target. ▷ is a lower bound, where some did not."
    pages = plot_dots(rows, cost._replace(name=f"{cost.name} to {comparison.format_target()}"))
    return Plot(f"{comparison.score.column}-target-{cost.column}.pdf", caption, pages)
