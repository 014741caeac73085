"""The charts of a plan's report: each UAV's time and energy by phase, and the duration of the rounds."""

import numpy as np
from markupsafe import Markup

from server_app.reports import page
from server_app.reports.accumulate_charts import render_accumulate_charts
from server_app.reports.svg_charts import render_line_chart
from server_app.reports.templates import render_template
from uav.exact import compute_times_by_rounds
from uav.geometry.paths import Array
from uav.physics.parameters import PHASES
from uav.planning import PlanningResult
from uav.schedules.accumulate.evaluation import AccumulateEvaluation
from uav.schedules.base import Evaluation
from uav.schedules.overlapped import OverlappedEvaluation

_PHASE_COLOURS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728")

_PHASE_TEMPLATE = """
<div><p class="key">{{ title }}</p><table style="width: 100%; font-size: 13px">
{% for percentages, total in rows %}
<tr><td style="white-space: pre">UAV {{ loop.index0 }}</td><td style="width: 100%"><div style="display: flex">
{% for percent in percentages %}
<span style="width: {{ percent | format('.2f') }}%; height: 1rem; background: {{ colours[loop.index0] }}"></span>
{% endfor %}
</div></td><td>{{ total | format(",.3f") }}</td></tr>
{% endfor %}
</table></div>
"""


def render_plan_charts(result: PlanningResult) -> list[Markup]:
    """Render the report's charts. A plan on real ground already has a map, and does not load Matplotlib."""
    evaluation = result.evaluation
    if result.mission.ground:
        return _render_timing_charts(evaluation)
    from uav.summary.figures import draw_flight_map, draw_plan_figure

    if isinstance(evaluation, AccumulateEvaluation):
        flight_map = page.render_figure(draw_flight_map(evaluation), "The path that each UAV flies")
        return [flight_map, *_render_timing_charts(evaluation)]

    # The search that computes the curve of total time by round count models neither climbs nor battery swaps.
    is_paper_model = evaluation.plan.schedule == "sequential" and not result.mission.has_climbs
    uses_bound = result.mission.convergence.target_map50 is None  # the curve is that of the bound (17)
    times_by_rounds = compute_times_by_rounds(result.mission, evaluation) if is_paper_model and uses_bound else []
    figure = draw_plan_figure(evaluation, times_by_rounds)
    return [page.render_figure(figure, "Tracks, and each UAV's time and energy by phase")]


def _render_timing_charts(evaluation: Evaluation) -> list[Markup]:
    if isinstance(evaluation, AccumulateEvaluation):
        return render_accumulate_charts(evaluation)
    plan = evaluation.plan
    if plan.schedule == "continuous":
        time_title = "The mean round (s); in “scan” it waits for images"
    else:
        time_title = "A round without dropouts (s)"
    charts = [
        _render_phase_bars(time_title, evaluation.phase_s),
        _render_phase_bars(f"Energy of all {plan.rounds} rounds (MJ)", plan.rounds * evaluation.phase_j / 1e6),
    ]
    if isinstance(evaluation, OverlappedEvaluation):
        curve_title = "Each round without dropouts (s)"
        times_s = np.diff(evaluation.events.upload_end_s.max(1), prepend=0)
        rounds = np.arange(len(times_s)) + 1.0
    else:
        curve_title = "The planner's own estimate of the total time (s)"
        times_s = np.array([candidate.total_time_s for candidate in plan.trace])
        rounds = np.array([candidate.rounds for candidate in plan.trace], float)
    if len(rounds) > 1:
        charts.append(render_line_chart(curve_title, "round", rounds, times_s, rounds.max(), 1.05 * times_s.max()))
    legend = page.render_legend(zip(_PHASE_COLOURS, PHASES, strict=True))
    return [page.render_heading("Time and energy by phase"), page.render_paragraph(legend), page.render_grid(charts)]


def _render_phase_bars(title: str, values: Array) -> Markup:
    """Render a stacked bar for each UAV, from `values` of shape [UAV, phase]."""
    totals = values.sum(1)
    rows = zip(100 * values / totals.max(), totals, strict=True)
    return render_template(_PHASE_TEMPLATE, title=title, rows=rows, colours=_PHASE_COLOURS)
