"""Evaluates the sensing paper's convergence theory for one run, for theory.json and a section of the report."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from markupsafe import Markup

from sensing import theory
from sensing.fleet import Device
from sensing.optimiser import Weights, saturation_threshold
from sensing.theory import Constants, History
from sensing.types import Array
from server_app.convergence_constants import GradientSnapshot, TheorySettings, estimate_constants
from server_app.output.directory import THEORY_FILE
from server_app.output.run_directory import RunDirectory
from server_app.reports import page
from strategies.workloads.classification import ClassificationWorkload

_SYMBOLS = {
    "smoothness": "L",
    "initial_gap": "F₀ − F_inf",
    "loss_range": "Δ_F",
    "batch_variance": "σ²_B",
    "population_variance": "σ²_pop",
    "gradient_bound": "G²",
    "heterogeneity": "Γ²",
    "sensitivity": "β",
}
_SENSOR_HEADER = ("group", "modality", "tr(Σ)", "κ̃", "κ, last measured", "D† by κ̃", "D† by κ")


def write_convergence_report(
    directory: RunDirectory,
    round_count: int,
    workload: ClassificationWorkload,
    snapshots: Sequence[GradientSnapshot],
    settings: TheorySettings,
) -> list[Markup]:
    """Write theory.json for the first `round_count` rounds, and return the report's sections about it.

    If the constants cannot be estimated, no file is written and the sections state the reason.
    """
    snapshots = [snapshot for snapshot in snapshots if snapshot.round_number <= round_count]
    estimates = estimate_constants(snapshots, settings) if snapshots else {}
    if not (estimates and np.isfinite(list(estimates.values())).all() and estimates["smoothness"] > 0):
        reason = "Not computed: a device stored fewer than two samples, or the loss was flat."
        return [page.render_heading("The theory"), page.render_paragraph(reason)]
    history = _read_history(directory, round_count, workload)
    analysis = _analyse_convergence(history, workload, snapshots, estimates, settings)
    directory.write_file(THEORY_FILE, json.dumps(analysis, indent=1, ensure_ascii=False).encode() + b"\n")
    return _render_sections(analysis, settings)


def _read_history(directory: RunDirectory, round_count: int, workload: ClassificationWorkload) -> History:
    """Read each device's sample count, modality and gain (power × resolution) in each round from devices.csv."""
    modality_indices = {name: index for index, name in enumerate(workload.modalities)}
    table = directory.scan_devices(round_count).select(
        "samples",
        pl.col("modality").replace_strict(modality_indices, default=-1, return_dtype=pl.Int64),
        (pl.col("power_w") * pl.col("resolution")).fill_null(0),
    )
    samples, modality, gain = (column.to_numpy().reshape(round_count, -1) for column in table.collect())
    return History(samples, modality, gain, np.array([device.initial_samples for device in workload.devices]))


def _analyse_convergence(
    history: History,
    workload: ClassificationWorkload,
    snapshots: Sequence[GradientSnapshot],
    estimates: dict[str, float],
    settings: TheorySettings,
) -> dict[str, Any]:
    """Return the content of theory.json."""
    devices = workload.devices
    train = workload.setup.train
    constants = Constants(
        **{name: value for name, value in estimates.items() if name != "sensitivity"},
        learning_rate=train.learning_rate,
        local_steps=train.local_steps,
        batch_size=train.batch_size,
    )
    round_count = len(history.samples)
    feature_count = int(np.prod(workload.dataset.train.shape))
    sensitivity = estimates["sensitivity"]
    alignment, min_alignment = _interpolate_alignment(workload, snapshots, round_count)
    min_traces = np.array(
        [min(modality.compute_noise_trace(feature_count) for modality in device.sensors.values()) for device in devices]
    )
    best_gain = [device.max_power_w * max(device.resolutions) for device in devices]
    bound = theory.convergence_bound(history, alignment, constants)
    verdict_by_bound = theory.verdict(history, sensitivity * min_traces, best_gain, constants, settings.target)
    verdict = theory.verdict(history, min_alignment, best_gain, constants, settings.target)
    gradient_norms = [snapshot.gradient_norm for snapshot in snapshots]

    weights = Weights(settings.floor_weight, 0, settings.energy_weight)
    sensors = []
    for device in dict.fromkeys(devices):
        sensors += _analyse_sensors(device, snapshots[-1].alignment[device], sensitivity, feature_count, weights)
    return {
        "constants": estimates,
        "step_times_smoothness": constants.round_step_size * constants.smoothness,
        "theorem_applies": constants.theorem_applies,
        "bound": bound._asdict() | {"total": bound.total},
        "gradient_norm": {
            "rounds": [snapshot.round_number for snapshot in snapshots],
            "values": gradient_norms,
            "mean": float(_interpolate_rounds(gradient_norms, snapshots, round_count).mean()),
        },
        "target": settings.target,
        "verdict_by_bound": verdict_by_bound._asdict(),
        "verdict": verdict._asdict(),
        "sensors": sensors,
        "floors": {
            "sensing": theory.sensing_floor(history, alignment).tolist(),
            "hardware": theory.hardware_floor(history, alignment, best_gain).tolist(),
            "local": theory.local_floor(history, constants).tolist(),
            "drift": theory.drift_floor(history, constants).tolist(),
        },
    }


def _interpolate_rounds(values: Sequence[float], snapshots: Sequence[GradientSnapshot], round_count: int) -> Array:
    """Interpolate one value for each snapshot linearly to every round."""
    measured_rounds = [snapshot.round_number for snapshot in snapshots]
    return np.asarray(np.interp(np.arange(round_count) + 1, measured_rounds, values))


def _interpolate_alignment(
    workload: ClassificationWorkload, snapshots: Sequence[GradientSnapshot], round_count: int
) -> tuple[Array, Array]:
    """Return κ as [round, device, modality], and its minimum over each device's sensors as [round, device]."""
    curves: dict[Device, dict[str, Array]] = {}
    for device in dict.fromkeys(workload.devices):  # identical devices share their measurements
        curves[device] = {}
        for name in workload.modalities:
            measured = [snapshot.alignment[device][name] for snapshot in snapshots]
            curves[device][name] = _interpolate_rounds(measured, snapshots, round_count)
    alignment = np.array([list(curves[device].values()) for device in workload.devices])
    min_alignment = np.array(
        [np.min([curves[device][name] for name in device.sensors], axis=0) for device in workload.devices]
    )
    return alignment.transpose(2, 0, 1), min_alignment.T


def _analyse_sensors(
    device: Device, alignment: Mapping[str, float], sensitivity: float, feature_count: int, weights: Weights
) -> list[dict[str, Any]]:
    """Return each sensor's saturation threshold D†, from the bound κ̃ = β tr(Σ) and from the measured `alignment` κ.

    A threshold is None where it is infinite, which is when energy has no cost.
    """
    max_resolution = float(max(device.resolutions))
    rows = []
    for name, modality in device.sensors.items():
        trace = modality.compute_noise_trace(feature_count)
        kappas = np.array([sensitivity * trace, alignment[name]])
        rate_hz = np.array(modality.get_rate_hz(max_resolution))
        thresholds = saturation_threshold(kappas, rate_hz, np.array(max_resolution), device.max_power_w, weights)
        threshold_by_bound, threshold = (value if np.isfinite(value) else None for value in thresholds.tolist())
        kappa_bound, kappa = kappas.tolist()
        rows.append(
            {
                "group": device.group,
                "modality": name,
                "trace": float(trace),
                "kappa_bound": kappa_bound,
                "kappa": kappa,
                "threshold_by_bound": threshold_by_bound,
                "threshold": threshold,
            }
        )
    return rows


def _render_sections(analysis: Mapping[str, Any], settings: TheorySettings) -> list[Markup]:
    from server_app.reports.convergence_figure import draw_convergence_figure  # loads Matplotlib

    figure_description = "The three floors, and the bound beside the measured gradient norm"
    sensor_rows = (map(_format_sensor_cell, sensor.values()) for sensor in analysis["sensors"])
    constant_rows = []
    for name, value in analysis["constants"].items():
        source = "estimated" if getattr(settings, name) is None else "given"
        constant_rows.append((_SYMBOLS[name], name, f"{value:.3g}", source))
    return [
        page.render_heading("The theory beside the run"),
        page.render_table((), _build_summary_fields(analysis).items()),
        page.render_figure(draw_convergence_figure(analysis), figure_description),
        page.render_table(_SENSOR_HEADER, sensor_rows),
        page.render_table(("symbol", "key", "value", "source"), constant_rows),
    ]


def _format_sensor_cell(value: str | float | None) -> str:
    if value is None:
        return "–"
    return value if isinstance(value, str) else f"{value:,.4g}"


def _build_summary_fields(analysis: Mapping[str, Any]) -> dict[str, str]:
    if analysis["theorem_applies"]:
        applicability = "so it applies"
    else:
        applicability = "above 1, so the theorem does not apply to this run"
    step_condition = f"ητL is {analysis['step_times_smoothness']:.3g}, {applicability}"
    return {
        "Mean ‖∇F‖², measured": f"{analysis['gradient_norm']['mean']:,.4g}",
        "Theorem 1's bound on it": f"{analysis['bound']['total']:,.4g}; {step_condition}",
        "Theorem 2, with κ̃": _describe_verdict(analysis["verdict_by_bound"], analysis["target"]),
        "Theorem 2, with measured κ": _describe_verdict(analysis["verdict"], analysis["target"]),
    }


def _describe_verdict(verdict: Mapping[str, Any], target: float) -> str:
    conclusion = "is not ruled out" if verdict["attainable"] else "cannot be certified"
    return f"ε = {target:g} {conclusion}; (28) needs more than {verdict['least_target']:,.4g}"
