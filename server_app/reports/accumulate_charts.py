"""The charts of an accumulate plan: each UAV's flight and rounds against time, and the stored images."""

import numpy as np
from markupsafe import Markup

from server_app.reports import page
from server_app.reports.svg_charts import IntervalSeries, render_interval_chart, render_line_chart
from uav.flying.legs import LegType
from uav.geometry.paths import Array
from uav.schedules.accumulate.evaluation import AccumulateEvaluation

_MAX_UAVS_DRAWN = 16
_MAX_ROUNDS_DRAWN = 200  # with more, a round is under two pixels wide

# The vertical extent of a bar, relative to the centre of its UAV's row.
_UPPER_BAR = (-0.38, -0.02)
_LOWER_BAR = (0.02, 0.38)
_BOTH_BARS = (-0.38, 0.38)


def render_accumulate_charts(evaluation: AccumulateEvaluation) -> list[Markup]:
    plan = evaluation.plan
    uav_count = min(len(plan.uavs), _MAX_UAVS_DRAWN)
    series = [
        _build_leg_series(evaluation, uav_count, "transit", "#9467bd", [LegType.MOVE], _UPPER_BAR),
        _build_leg_series(evaluation, uav_count, "scan", "#ff7f0e", [LegType.TURN, LegType.CAPTURE], _UPPER_BAR),
        _build_leg_series(evaluation, uav_count, "on the pad", "#b4bcc6", [LegType.PAD], _UPPER_BAR),
    ]
    title = "Flight and pad"
    if plan.rounds <= _MAX_ROUNDS_DRAWN:
        title = "Flight and pad (above), rounds (below)"
        series += _build_round_series(evaluation, uav_count)
    series.append(_build_leg_series(evaluation, uav_count, "battery swap", "#1c2430", [LegType.REST], _BOTH_BARS))
    if uav_count < len(plan.uavs):
        title += f"; first {uav_count} UAVs"
    charts = [render_interval_chart(title, series, evaluation.worst_time_s, uav_count)]

    if plan.rounds > 1:
        rounds = np.unique(np.linspace(1, plan.rounds, _MAX_ROUNDS_DRAWN).round())
        counts = np.array([plan.get_stored_images(int(number) - 1).sum() for number in rounds], float)
        charts.append(
            render_line_chart(
                "Images that the fleet has stored", "round", rounds, counts, plan.rounds, 1.05 * counts[-1]
            )
        )
    return [page.render_heading("The mission over time"), page.render_grid(charts)]


def _build_leg_series(
    evaluation: AccumulateEvaluation,
    uav_count: int,
    label: str,
    colour: str,
    leg_types: list[LegType],
    extent: tuple[float, float],
) -> IntervalSeries:
    """Return an interval for each run of consecutive legs of `leg_types`."""
    intervals_s: list[Array] = []
    for legs in evaluation.legs[:uav_count]:
        transitions = np.flatnonzero(np.diff(np.isin(legs.leg_type, leg_types), prepend=False, append=False))
        intervals_s.append(np.append(0, legs.duration_s.cumsum())[transitions].reshape(-1, 2))
    return IntervalSeries(label, colour, extent, intervals_s)


def _build_round_series(evaluation: AccumulateEvaluation, uav_count: int) -> list[IntervalSeries]:
    events = evaluation.events
    phases = [
        ("broadcast", "#1f77b4", events.start_s, events.download_end_s),
        ("compute", "#2ca02c", events.training_start_s, events.training_end_s),
        ("upload", "#d62728", events.training_end_s, events.upload_end_s),
    ]
    return [
        IntervalSeries(label, colour, _LOWER_BAR, list(np.stack([start_s.T, end_s.T], -1)[:uav_count]))
        for label, colour, start_s, end_s in phases
    ]
