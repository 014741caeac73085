"""The report's sections on sensing: learning curves, heat maps of the sensing choices, and totals by device."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl
from markupsafe import Markup

from server_app.output.directory import DEVICES_FILE
from server_app.output.run_directory import RunDirectory
from server_app.reports import page
from server_app.reports.svg_charts import Array, render_heat_map, render_line_chart

_MAX_TABLE_ROWS = 100
# A heat map with more cells than this cannot be resolved on a page.
_MAX_HEAT_MAP_DEVICES = 200
_MAX_HEAT_MAP_ROUNDS = 500
_MAX_LEGEND_ENTRIES = 6  # of a numeric heat map

_CURVES = (  # x column, y column and title
    ("round", "accuracy", "Accuracy on clean samples (%)"),
    ("round", "train_loss", "Training loss on sensed samples"),
    ("round", "energy_j", "Sensing energy so far (J)"),
    ("energy_j", "accuracy", "Accuracy (%) against energy"),
)
_CAMERA_CURVES = (
    ("round", "stored", "Images stored by the fleet"),
    ("round", "energy_j", "Sensing energy so far (J)"),
)
_X_AXIS_TITLES = {"round": "round", "energy_j": "sensing energy (J)"}
_HEAT_MAP_TITLES = {
    "modality": "Modality",
    "resolution": "Resolution",
    "power_w": "Power (W)",
    "samples": "Samples sensed",
}


def render_sensing_sections(directory: RunDirectory, round_count: int) -> list[Markup]:
    """Render the report's sections for a run that has completed `round_count` rounds."""
    devices_table = directory.scan_devices(round_count)
    totals = _compute_device_totals(devices_table)
    device_count = len(totals)
    sections = [
        page.render_heading("Learning and energy"),
        _render_curves(directory.read_rounds().with_columns(pl.col("accuracy") * 100), _CURVES),
        page.render_heading("What each device chose"),
        _render_choice_maps(devices_table, device_count, round_count),
        page.render_heading("Totals by device"),
        page.render_table(totals.columns, totals.head(_MAX_TABLE_ROWS).iter_rows()),
    ]
    if device_count > _MAX_TABLE_ROWS:
        notice = f"The first {_MAX_TABLE_ROWS} of {device_count:,} devices; {DEVICES_FILE} has them all."
        sections.append(page.render_paragraph(notice))
    return sections


def render_camera_sections(directory: RunDirectory, round_count: int) -> list[Markup]:
    """Render the sections on the policy's choices, for a mission that has completed `round_count` rounds."""
    has_sensed = pl.col("sensed") > 0
    devices_table = directory.scan_devices(round_count).with_columns(
        samples=pl.when(has_sensed).then("sensed"), power_w=pl.when(has_sensed).then("power_w")
    )
    round_totals = devices_table.group_by("round").agg(pl.col("stored", "sensing_energy_j").sum()).sort("round")
    rounds_table = round_totals.with_columns(energy_j=pl.col("sensing_energy_j").cum_sum()).collect()
    return [
        page.render_heading("What each camera sensed"),
        _render_curves(rounds_table, _CAMERA_CURVES),
        _render_choice_maps(devices_table, devices_table.select(pl.n_unique("device")).collect().item(), round_count),
    ]


def _compute_device_totals(devices_table: pl.LazyFrame) -> pl.DataFrame:
    totals = devices_table.group_by("device").agg(
        pl.col("modality").drop_nulls().unique().sort().str.join(", ").alias("modalities used"),
        pl.col("samples").sum().alias("samples sensed"),
        pl.col("trained").sum().alias("samples trained on"),
        pl.col("energy_j").sum().round_sig_figs(4).alias("energy (J)"),
    )
    return totals.sort("device").collect(engine="streaming")


def _render_curves(rounds_table: pl.DataFrame, curves: Sequence[tuple[str, str, str]]) -> Markup:
    charts = []
    for x_column, y_column, title in curves:
        finite_rows = rounds_table.filter(pl.col(x_column).is_finite(), pl.col(y_column).is_finite())
        x, y = finite_rows.select(x_column, y_column).to_numpy().T
        x_max = _compute_axis_limit(rounds_table[x_column].to_numpy())
        y_max = 100 if y_column == "accuracy" else _compute_axis_limit(y)
        charts.append(render_line_chart(title, _X_AXIS_TITLES[x_column], x, y, x_max, y_max))
    return page.render_grid(charts)


def _compute_axis_limit(values: Array) -> float:
    """Return the largest finite value plus a margin, or 1 if none is positive."""
    max_value = float(values.max(initial=0, where=np.isfinite(values)))
    return 1.03 * max_value if max_value > 0 else 1


def _render_choice_maps(devices_table: pl.LazyFrame, device_count: int, round_count: int) -> Markup:
    """Render a heat map for each sensing setting. A large run is sampled at evenly spaced devices and rounds."""
    device_step = math.ceil(device_count / _MAX_HEAT_MAP_DEVICES)
    round_step = math.ceil(round_count / _MAX_HEAT_MAP_ROUNDS)
    sampled_rows = devices_table.filter(pl.col("device") % device_step == 0, (pl.col("round") - 1) % round_step == 0)
    table = sampled_rows.collect(engine="streaming").sort("device", "round")
    sampled_device_count = table["device"].n_unique()
    charts = []
    for column, title in _HEAT_MAP_TITLES.items():
        positions, legend_entries = _map_to_colour_scale(table[column])
        positions = positions.reshape(sampled_device_count, -1)
        charts.append(render_heat_map(title, positions, round_count, device_count, legend_entries))
    return page.render_grid(charts)


def _map_to_colour_scale(values: pl.Series) -> tuple[Array, list[tuple[float, str]]]:
    """Return each value's position on a colour scale from 0 to 1, and the legend's positions with their labels.

    The scale is discrete for text and for few distinct numbers. Otherwise it is logarithmic if the numbers are positive
    and span more than a factor of 100, and linear if not.
    """
    levels = values.drop_nulls().unique().sort().to_list()
    if not levels:
        return np.full(len(values), np.nan), [(math.nan, "none: perfect sensing")]
    if values.dtype == pl.String or len(levels) <= _MAX_LEGEND_ENTRIES:
        labels = [level if isinstance(level, str) else f"{level:,.6g}" for level in levels]
        positions = (values.rank("dense").cast(pl.Float64).to_numpy() - 0.5) / len(levels)
        return positions, [((index + 0.5) / len(levels), label) for index, label in enumerate(labels)]

    if 0 < 100 * levels[0] < levels[-1]:
        scaled = values.log().to_numpy()
        legend_values = np.geomspace(levels[0], levels[-1], _MAX_LEGEND_ENTRIES)
    else:
        scaled = values.cast(pl.Float64).to_numpy()
        legend_values = np.linspace(levels[0], levels[-1], _MAX_LEGEND_ENTRIES)
    positions = (scaled - np.nanmin(scaled)) / (np.nanmax(scaled) - np.nanmin(scaled))
    legend_positions = np.linspace(0, 1, _MAX_LEGEND_ENTRIES).tolist()
    labels = [f"{value:,.4g}" for value in legend_values]
    return positions, list(zip(legend_positions, labels, strict=True))
