"""The output for a profile's detector: measurements.csv, the report sections and the summary."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from fedsense.commands.profile_config import COLUMN_LIMITS
from fedsense.commands.profile_output import ProfileOutput
from server_app.output.directory import MEASUREMENTS_FILE
from server_app.reports import page
from strategies.errors import format_error
from uav.physics.confidence_fit import ConfidenceFit
from uav.planning import plan_mission

_SURFACE_POINT_COUNT = 60  # along each axis of the plotted polynomial


@dataclass(frozen=True)
class DetectorProfile:
    fit: ConfidenceFit
    confidence_source: str
    sample_time_s: float  # training time per image
    timed_workload: str  # the model, image size and data of `sample_time_s`
    mission_values: dict[str, Any]  # including the fit and the training time


def build_detector_output(profile: DetectorProfile) -> ProfileOutput:
    """Return the file, summary and report sections of a detector's measurements."""
    fit = profile.fit
    measurements = pl.DataFrame(dict(zip(COLUMN_LIMITS, (fit.speed_mps, fit.gsd_cm, fit.confidence), strict=True)))
    description = "The fitted confidence over speed and GSD, and the measurements against the fit"
    coefficients = fit.to_detection_values()["coefficients"]
    coefficient_rows = ((term, f"{value:.6g}") for term, value in coefficients.items())
    return ProfileOutput(
        files={MEASUREMENTS_FILE: measurements.write_csv().encode()},
        mission_comments=[
            f"detection is fitted to {profile.confidence_source!a}.",
            f"compute.cycles_per_sample is timed with {profile.timed_workload!a}.",
        ],
        summary_fields=_build_summary_fields(profile),
        report_sections=[
            page.render_figure(_draw_fit_figure(fit), description),
            page.render_table(("term", "coefficient"), coefficient_rows),
        ],
    )


def _build_summary_fields(profile: DetectorProfile) -> dict[str, str]:
    fit = profile.fit
    speed_range = f"{fit.speed_mps.min():.4g} to {fit.speed_mps.max():.4g} m/s"
    gsd_range = f"{fit.gsd_cm.min():.4g} to {fit.gsd_cm.max():.4g} cm/px"
    sample_time_ms = 1000 * profile.sample_time_s
    cycles = profile.mission_values["compute"]["cycles_per_sample"]
    return {
        "Confidence": f"{fit.confidence.min():.3f} to {fit.confidence.max():.3f}, from {profile.confidence_source}",
        "Error of the fit": f"{fit.rms_error:.4f} RMS, {np.abs(fit.residuals).max():.4f} at most",
        "Valid range": f"{speed_range} and {gsd_range}, from {len(fit.residuals)} measurements",
        "Training": f"{sample_time_ms:,.1f} ms or {cycles:.3g} cycles an image, for {profile.timed_workload}",
        "The mission": _describe_plan(profile.mission_values),
    }


def _describe_plan(mission_values: dict[str, Any]) -> str:
    """Plan the profiled mission, and return its duration or the reason why it is infeasible."""
    try:
        evaluation = plan_mission(mission_values).evaluation
    except ValueError as error:
        return f"cannot be planned: {format_error(error)}"
    return f"{evaluation.plan.rounds} rounds in {evaluation.total_time_s:,.0f} s"


def _draw_fit_figure(fit: ConfidenceFit) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    surface_axes, parity_axes = figure.subplots(1, 2, width_ratios=(5, 4))

    speed_mps, gsd_cm = np.meshgrid(
        np.linspace(fit.speed_mps.min(), fit.speed_mps.max(), _SURFACE_POINT_COUNT),
        np.linspace(fit.gsd_cm.min(), fit.gsd_cm.max(), _SURFACE_POINT_COUNT),
    )
    predicted = fit.predict_confidence(speed_mps, gsd_cm)
    norm = Normalize(min(predicted.min(), fit.confidence.min()), max(predicted.max(), fit.confidence.max()))
    mesh = surface_axes.pcolormesh(speed_mps, gsd_cm, predicted, norm=norm, shading="gouraud")
    figure.colorbar(mesh, label="confidence")
    surface_axes.scatter(fit.speed_mps, fit.gsd_cm, c=fit.confidence, norm=norm, edgecolors="white", clip_on=False)
    surface_axes.set(title="The polynomial, with the measurements as dots", xlabel="speed (m/s)", ylabel="GSD (cm/px)")

    mean_confidence = fit.confidence.mean()
    parity_axes.scatter(fit.confidence, fit.confidence + fit.residuals, s=14)
    parity_axes.axline((mean_confidence, mean_confidence), slope=1, color="black", linewidth=0.8)
    parity_axes.set(title="Goodness of fit", xlabel="measured confidence", ylabel="fitted confidence")
    parity_axes.grid(alpha=0.3)
    return figure
