"""The figures of a plan's report."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from uav.flying.legs import Legs
from uav.geometry.paths import Array
from uav.physics.parameters import PHASES
from uav.plan import Candidate
from uav.schedules.base import Evaluation
from uav.schedules.overlapped import OverlappedEvaluation

_MAX_TRACKS_DRAWN = 200
_MAX_LABELS = 30
_BAR_HALF_HEIGHT = 0.35


def draw_plan_figure(evaluation: Evaluation, best_by_rounds: Sequence[Candidate]) -> Figure:
    """Draw the map, the time by rounds, and each UAV's time and energy by phase.

    Args:
        evaluation: The evaluated plan.
        best_by_rounds: For a sequential plan, the minimum total time at other numbers of rounds.
    """
    figure = Figure(figsize=(10, 8))
    figure.subplots_adjust(left=0.09, right=0.97, bottom=0.12, top=0.95, wspace=0.24, hspace=0.32)
    if isinstance(evaluation, OverlappedEvaluation):
        rounds_point_count = evaluation.plan.rounds
    else:
        rounds_point_count = max(len(best_by_rounds), len(evaluation.plan.trace))
    has_rounds_plot = rounds_point_count > 1
    panels = figure.subplot_mosaic([["map", "rounds" if has_rounds_plot else "map"], ["time", "energy"]])
    time_axes = panels["time"]
    energy_axes = panels["energy"]
    _draw_map(panels["map"], evaluation)
    _draw_phases(time_axes, evaluation.phase_s)
    if isinstance(evaluation, OverlappedEvaluation):
        if has_rounds_plot:
            _draw_round_times(panels["rounds"], evaluation)
        time_axes.set(title="The mean round; in “scan” it waits for images", xlabel="time (s)")
    else:
        if has_rounds_plot:
            _draw_time_by_rounds(panels["rounds"], evaluation, best_by_rounds)
        time_axes.axvline(evaluation.round_time_s, color="black", linestyle="--", label="T_max by (13)")
        time_axes.set(title="A round without dropouts", xlabel="time (s)")
    _draw_phases(energy_axes, evaluation.plan.rounds * evaluation.phase_j / 1e6)
    energy_axes.set(title=f"Energy of all {evaluation.plan.rounds} rounds", xlabel="energy (MJ)")
    figure.legend(*time_axes.get_legend_handles_labels(), loc="lower center", ncols=5, frameon=False)
    return figure


def draw_flight_map(evaluation: Evaluation) -> Figure:
    """Draw the map alone, for an accumulate plan."""
    figure = Figure(figsize=(10, 5))
    figure.subplots_adjust(left=0.09, right=0.97, bottom=0.1, top=0.93)
    axes = figure.subplots()
    _draw_map(axes, evaluation)
    axes.legend(loc="upper right")
    return figure


def _draw_map(axes: Axes, evaluation: Evaluation) -> None:
    areas = evaluation.fleet.areas
    # Once tracks are less than a pixel apart, fewer tracks of the same parity look the same.
    track_count = np.minimum(evaluation.track_count, _MAX_TRACKS_DRAWN + evaluation.track_count % 2).astype(int)
    scans = list(map(areas.get_scan, evaluation.fleet.uav_index, track_count))
    has_labels = len(scans) <= _MAX_LABELS
    line_width = 1.4 if has_labels else 0.4

    outlines_m, no_fly_m = areas.compute_rings_m()
    axes.add_collection(PolyCollection(outlines_m, facecolor="#e9edf2", edgecolor="#9aa5b1", linewidth=line_width / 2))
    axes.add_collection(PolyCollection(no_fly_m, facecolor="#f2b8b5"))

    if evaluation.plan.schedule == "accumulate":
        _draw_legs(axes, Legs.concatenate(evaluation.legs), line_width)
    else:
        paths_by_phase = {"broadcast": [scan.outbound_path_m for scan in scans]}
        if evaluation.plan.schedule == "sequential":
            paths_by_phase["upload"] = [scan.return_path_m for scan in scans]
        paths_by_phase["scan"] = [scan.route.points_m for scan in scans]
        for phase, paths_m in paths_by_phase.items():
            axes.add_collection(LineCollection(paths_m, color=f"C{PHASES.index(phase)}", linewidth=line_width))

    axes.plot(0, 0, "k^", label="server")
    if has_labels:
        for uav_index, scan in enumerate(scans):
            box = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
            axes.annotate(str(uav_index), tuple(scan.route.points_m.mean(0)), ha="center", va="center", bbox=box)
    axes.set_aspect("equal", adjustable="datalim")
    axes.autoscale_view()
    title = "Tracks, and the server ▲"
    if no_fly_m:
        title += "; no-fly in red"
    axes.set(title=title, xlabel="x (m)", ylabel="y (m)")


def _draw_legs(axes: Axes, legs: Legs, line_width: float) -> None:
    """Draw each distinct leg that is flown."""
    segments_m = np.stack([legs.start_m[:, :2], legs.end_m[:, :2]], axis=1)
    for label, colour, is_selected in (("transit", "C4", ~legs.is_scanning), ("scan", "C1", legs.is_scanning)):
        distinct_m = list(np.unique(segments_m[is_selected], axis=0))
        axes.add_collection(LineCollection(distinct_m, color=colour, linewidth=line_width, label=label))


def _draw_round_times(axes: Axes, evaluation: OverlappedEvaluation) -> None:
    ends_s = evaluation.events.upload_end_s.max(1)
    axes.stairs(np.diff(ends_s, prepend=0), np.arange(len(ends_s) + 1) + 0.5, fill=True, color="darkgray")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.set(title="Each round without dropouts", xlabel="round", ylabel="time (s)")


def _draw_time_by_rounds(axes: Axes, evaluation: Evaluation, best_by_rounds: Sequence[Candidate]) -> None:
    for label, candidates, colour in (
        ("the best at this probability", best_by_rounds, "dimgray"),
        ("the planner's own estimate", evaluation.plan.trace, "C4"),
    ):
        if candidates:
            rounds = [candidate.rounds for candidate in candidates]
            times_s = [candidate.total_time_s for candidate in candidates]
            axes.plot(rounds, times_s, ".-", color=colour, label=label)
    axes.plot(
        evaluation.plan.rounds, evaluation.total_time_s, "*", color="C3", markersize=13, label="this plan, as flown"
    )
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set(title="Total time against rounds", xlabel="rounds N", ylabel="N · T_max (s)")
    axes.grid(alpha=0.3)
    axes.legend()


def _draw_phases(axes: Axes, phase_values: Array) -> None:
    """Draw `amounts` [UAV, phase] as one stacked horizontal bar for each UAV."""
    ends = phase_values.cumsum(1)
    starts = ends - phase_values
    for phase_index, phase in enumerate(PHASES):
        bars = []
        for row, (start, end) in enumerate(zip(starts[:, phase_index], ends[:, phase_index], strict=True)):
            top = row - _BAR_HALF_HEIGHT
            bottom = row + _BAR_HALF_HEIGHT
            bars.append([(start, top), (end, top), (end, bottom), (start, bottom)])
        axes.add_collection(PolyCollection(bars, facecolor=f"C{phase_index}", label=phase))
    axes.set(xlim=(0, 1.04 * ends.max()), ylim=(len(phase_values) - 0.5, -0.5), ylabel="UAV")
    axes.yaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))
