"""The output for a profile's learning curve: its points, the runs' scenario, the report sections and the summary."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from omegaconf import OmegaConf

from fedsense.commands.profile_output import PROFILE_OPTION, ProfileOutput
from fedsense.commands.profile_runs import RunSet
from server_app.output.directory import CURVE_POINTS_FILE, PROFILED_SCENARIO_FILE
from server_app.reports import page
from server_app.reports.escaping import encode_csv
from uav.mission import LearningCurve
from uav.problem.learning_curve import TrainingAmounts, predict_map50
from uav.problem.learning_curve_fit import LearningCurveFit

_CURVE_POINT_COUNT = 100
_SUGGESTED_SCORE_FRACTION = 0.9  # of the highest predicted score
_SCENARIO_GROUPS = ("data", "partition", "model", "train", "server", "fleet", "policy")
_PARAMETER_NAMES = ("max_map50", "half_score_images", "exponent", "images_per_distinct_image", "images_per_round")
_FORMULA = (
    "With T images trained on, D distinct images and N rounds, mAP50 = max_map50 / (1 + (half_score_images / E)"
    "^exponent), where 1/E = 1/T + 1/(images_per_distinct_image · D) + 1/(images_per_round · N)."
)


def build_curve_output(run_set: RunSet, fit: LearningCurveFit) -> ProfileOutput:
    """Return the files, summary and report sections of a learning curve."""
    columns = _build_point_columns(run_set, fit)
    rows = list(zip(*columns.values(), strict=True))
    description = "The scores over images trained on, and the measured against the predicted scores"
    sections = [
        page.render_heading("Learning curve"),
        page.render_figure(_draw_curve_figure(fit), description),
        page.render_paragraph(_FORMULA),
        page.render_table(
            ("parameter", "value"), ((name, f"{getattr(fit.curve, name):.4g}") for name in _PARAMETER_NAMES)
        ),
        page.render_table(columns, ([_format_cell(cell) for cell in row] for row in rows), wide=True),
    ]
    if run_set.skip_reasons:
        sections.append(page.render_table(("skipped run", "reason"), run_set.skip_reasons.items()))
    return ProfileOutput(
        files={
            CURVE_POINTS_FILE: encode_csv([list(columns), *rows]),
            PROFILED_SCENARIO_FILE: _format_scenario(run_set.config).encode(),
        },
        mission_comments=[f"convergence.learning_curve is fitted to {len(rows)} runs on {run_set.data_description!a}."],
        summary_fields=_build_summary_fields(run_set, fit),
        report_sections=sections,
        overrides_by_command=_build_overrides(run_set, fit.curve),
    )


def _build_point_columns(run_set: RunSet, fit: LearningCurveFit) -> dict[str, list[Any]]:
    observations = fit.observations
    return {
        "run": [str(result.path).removeprefix(f"{run_set.directory}/") for result in run_set.results],
        "seed": [result.seed for result in run_set.results],
        "trained_images": observations.trained_images.astype(int).tolist(),
        "distinct_images": observations.distinct_images.astype(int).tolist(),
        "rounds": observations.rounds.astype(int).tolist(),
        "map50": observations.map50.tolist(),
        "fitted_map50": fit.fitted_map50.tolist(),
        "cross_validated_map50": fit.cross_validated_map50.tolist(),
    }


def _format_cell(cell: object) -> str:
    return f"{cell:.3f}" if isinstance(cell, float) else str(cell)


def _format_scenario(run_config: dict[str, Any]) -> str:
    """Return a scenario with the settings under which the curve was measured, and with the profiled mission."""
    sections = {group: run_config[group] for group in _SCENARIO_GROUPS if group in run_config}
    defaults = [
        "uav",
        "_self_",
        {"override /mission": PROFILE_OPTION},
        *({f"override /{group}": None} for group in sections),
    ]
    values = {"defaults": defaults, "name": PROFILE_OPTION, "wire_bits": run_config.get("wire_bits", 32)}
    header = "# @package _global_\n# The settings of the runs to which the mission's learning curve is fitted.\n"
    return header + OmegaConf.to_yaml(values | sections)


def _build_overrides(run_set: RunSet, curve: LearningCurve) -> dict[str, list[str]]:
    """Return the overrides of `fedsense plan` and `fedsense run` for a target that the curve reaches."""
    target_map50 = max(math.floor(100 * _SUGGESTED_SCORE_FRACTION * _predict_max_map50(curve)) / 100, 0.01)
    target_override = f"mission.convergence.target_map50={target_map50}"
    plan_overrides = [f"mission={PROFILE_OPTION}", target_override]
    if run_set.config.get("wire_bits", 32) != 32:
        plan_overrides.append(f"wire_bits={run_set.config['wire_bits']}")
    return {"plan": plan_overrides, "run": [f"scenario={PROFILE_OPTION}", target_override]}


def _predict_max_map50(curve: LearningCurve) -> float:
    amounts = TrainingAmounts(curve.trained_images_range[1], curve.distinct_images_range[1], curve.rounds_range[1])
    return float(predict_map50(curve, amounts))


def _build_summary_fields(run_set: RunSet, fit: LearningCurveFit) -> dict[str, str]:
    curve = fit.curve
    scores = fit.observations.map50
    setting_count = len(np.unique(fit.observations.setting_index))
    max_error = np.abs(fit.cross_validated_map50 - scores).max()
    return {
        "Runs": f"{len(scores)} at {setting_count} settings, and {len(run_set.skip_reasons)} skipped",
        "Validation mAP50": f"{scores.min():.3f} to {scores.max():.3f} on {run_set.data_description}",
        "Error of the curve": f"{curve.rms_error:.3f} RMS, {max_error:.3f} at most, for settings left out of the fit",
        "Range of the curve": (
            f"images trained on {_format_range(curve.trained_images_range)}, "
            f"distinct images {_format_range(curve.distinct_images_range)}, "
            f"rounds {_format_range(curve.rounds_range)}, UAVs {curve.uav_count}"
        ),
        "Highest prediction": f"{_predict_max_map50(curve):.3f}",
    }


def _format_range(limits: tuple[float, float]) -> str:
    return " to ".join(f"{limit:,.0f}" for limit in dict.fromkeys(limits))


def _draw_curve_figure(fit: LearningCurveFit) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    curve_axes, parity_axes = figure.subplots(1, 2, width_ratios=(5, 4))
    _draw_scores(curve_axes, fit)

    scores = fit.observations.map50
    parity_axes.scatter(scores, fit.fitted_map50, s=18, label="fitted to all runs")
    parity_axes.scatter(scores, fit.cross_validated_map50, s=24, marker="x", label="with its setting left out")
    parity_axes.axline((scores.mean(), scores.mean()), slope=1, color="black", linewidth=0.8)
    parity_axes.set(title="Goodness of fit", xlabel="measured mAP50", ylabel="predicted mAP50")
    for axes in (curve_axes, parity_axes):
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    return figure


def _draw_scores(axes: Axes, fit: LearningCurveFit) -> None:
    """Draw the scores over images trained on, and the curve at both ends of its other two ranges."""
    curve = fit.curve
    trained_images = np.geomspace(*curve.trained_images_range, _CURVE_POINT_COUNT)
    limits = dict.fromkeys(zip(curve.distinct_images_range, curve.rounds_range, strict=True))
    for (distinct_images, rounds), line_style in zip(reversed(limits), ("-", "--"), strict=False):
        predicted_map50 = predict_map50(curve, TrainingAmounts(trained_images, distinct_images, rounds))
        label = f"{distinct_images:,.0f} distinct images, {rounds:,.0f} rounds"
        axes.plot(trained_images, predicted_map50, line_style, color="black", linewidth=1, label=label)
    axes.scatter(fit.observations.trained_images, fit.observations.map50, s=18, label="runs", zorder=3)
    axes.set(title="Score by amount of training", xlabel="images trained on", ylabel="validation mAP50", xscale="log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
