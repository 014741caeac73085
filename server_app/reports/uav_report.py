"""The sections of a UAV run's report: learning curves, totals by UAV, the plan, and sample detections."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl
from markupsafe import Markup
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from learning.detection.dataset import AnnotatedImage, DetectionDataset
from learning.detection.evaluation import DetectorEvaluator, get_ground_truth
from server_app.output.run_directory import RunDirectory
from server_app.reports import page
from server_app.reports.escaping import escape_figure_text
from server_app.reports.templates import render_template
from uav.planning import PlanningResult
from uav.summary import tables

_MAX_MARKER_COUNT = 25  # a curve with more points has no markers
_MAX_SAMPLE_IMAGES = 6
_IMAGES_PER_ROW = 3
_MIN_SHOWN_CONFIDENCE = 0.25  # the default of Ultralytics' predict

# The columns of a detection, after its box (x1, y1, x2, y2).
_CONFIDENCE_COLUMN = 4
_CLASS_COLUMN = 5

_CAPTION_TEMPLATE = """\
<p>Dotted white: labels. Solid: detections with a confidence of {{ min_confidence }} or more.
{{ legend or "There are none." }}</p>
"""


def render_mission_sections(
    directory: RunDirectory, round_count: int, planning_result: PlanningResult, data_title: str
) -> list[Markup]:
    """Render the report's sections for a mission that has completed `round_count` rounds."""
    totals = _compute_uav_totals(directory.scan_devices(round_count))
    figure = _draw_mission_figure(directory.read_rounds(), planning_result, data_title)
    return [
        page.render_heading("Learning against mission time"),
        page.render_figure(figure, "mAP50, loss and energy against mission time, and who took part in each round"),
        page.render_heading("What each UAV did"),
        page.render_table(totals.columns, totals.iter_rows()),
        page.render_heading("The plan"),
        page.render_table((), tables.build_summary_fields(planning_result).items()),
        page.render_table(*tables.build_uav_table(planning_result.evaluation)),
    ]


def _compute_uav_totals(devices_table: pl.LazyFrame) -> pl.DataFrame:
    totals = devices_table.group_by("device").agg(
        (pl.col("trained") > 0).sum().alias("rounds survived"),
        pl.col("samples").sum().alias("images taken"),
        pl.col("trained").sum().alias("images trained on"),
        (pl.col("energy_j").sum() / 1e6).round_sig_figs(4).alias("energy (MJ)"),
        (pl.col("received_bytes").sum() / 2**20).round(1).alias("received (MiB)"),
        (pl.col("sent_bytes").sum() / 2**20).round(1).alias("sent (MiB)"),
    )
    return totals.sort("device").rename({"device": "UAV"}).collect(engine="streaming")


def _draw_mission_figure(rounds_table: pl.DataFrame, planning_result: PlanningResult, data_title: str) -> Figure:
    rounds_table = rounds_table.with_columns(minutes=pl.col("mission_time_s") / 60, energy_mj=pl.col("energy_j") / 1e6)
    figure = Figure(figsize=(10, 6.2))
    figure.subplots_adjust(left=0.08, right=0.96, bottom=0.09, top=0.94, wspace=0.22, hspace=0.42)
    *curve_axes, participant_axes = figure.subplots(2, 2).flat
    titles = {
        "map50": f"mAP50 on {data_title}",
        "train_loss": "Training loss",
        "energy_mj": "Fleet's energy so far (MJ)",
    }
    for axes, (column, title) in zip(curve_axes, titles.items(), strict=True):
        points = rounds_table.drop_nulls(column)
        marker = "o" if len(points) <= _MAX_MARKER_COUNT else ""
        axes.plot(points["minutes"], points[column], marker=marker, markersize=3)
        axes.set_title(escape_figure_text(title))
        axes.set(xlabel="mission time (min)", xlim=(0, 1.03 * rounds_table["minutes"][-1]))
        axes.set_ylim(0, 1 if column == "map50" else None)
        axes.grid(alpha=0.3)
    _draw_participants(participant_axes, rounds_table["participants"], planning_result.evaluation.participation.sum())
    return figure


def _draw_participants(axes: Axes, participant_counts: pl.Series, expected_count: float) -> None:
    axes.stairs(participant_counts, np.arange(len(participant_counts) + 1) + 0.5, fill=True, alpha=0.6)
    axes.axhline(expected_count, color="black", linestyle="--", linewidth=1)
    axes.set(title=f"UAVs that took part (expected: {expected_count:.2f})", xlabel="round")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def render_detection_sections(
    evaluator: DetectorEvaluator, images: Sequence[AnnotatedImage], dataset: DetectionDataset
) -> list[Markup]:
    """Render the detections in a few of `images`. They are evenly spaced, so that the selection is unbiased."""
    sample_count = min(_MAX_SAMPLE_IMAGES, len(images))
    row_count = math.ceil(sample_count / _IMAGES_PER_ROW)
    figure = Figure(figsize=(10, 3.1 * row_count), layout="constrained")
    shown_class_ids: set[int] = set()
    for index in range(sample_count):
        image = images[(2 * index + 1) * len(images) // (2 * sample_count)]  # the centre of an equal interval
        axes = figure.add_subplot(row_count, _IMAGES_PER_ROW, index + 1)
        shown_class_ids.update(_draw_detections(axes, evaluator, image))
    legend = page.render_legend(
        (_get_class_colour(class_id), dataset.class_names[class_id]) for class_id in sorted(shown_class_ids)
    )
    return [
        page.render_heading(f"Sample detections on {dataset.description}"),
        render_template(_CAPTION_TEMPLATE, min_confidence=_MIN_SHOWN_CONFIDENCE, legend=legend),
        page.render_figure(figure, "Held-out images with their labels and the detections"),
    ]


def _draw_detections(axes: Axes, evaluator: DetectorEvaluator, image: AnnotatedImage) -> list[int]:
    """Draw `image` with its labels and detections, and return the class of each detection."""
    [(batch, [detections])] = evaluator.detect_objects([image])
    detections = detections[detections[:, _CONFIDENCE_COLUMN] >= _MIN_SHOWN_CONFIDENCE]
    class_ids: list[int] = detections[:, _CLASS_COLUMN].int().tolist()
    colours = [_get_class_colour(class_id) for class_id in class_ids]
    height, width = batch["img"].shape[2:]
    axes.imshow(batch["img"][0].permute(1, 2, 0).numpy(), extent=(0, width, height, 0))
    axes.add_collection(_build_box_patches(get_ground_truth(batch, 0), ["white"], line_width=0.7, line_style=":"))
    axes.add_collection(_build_box_patches(detections, colours, line_width=1.2, line_style="-"))
    axes.set(xlim=(0, width), ylim=(height, 0))  # otherwise a box that crosses the edge would shrink the image
    axes.set_axis_off()
    return class_ids


def _get_class_colour(class_id: int) -> str:
    return to_hex(colormaps["tab10"](class_id % 10))


def _build_box_patches(boxes: Tensor, colours: list[str], line_width: float, line_style: str) -> PatchCollection:
    rectangles = [Rectangle((x1, y1), x2 - x1, y2 - y1) for x1, y1, x2, y2 in boxes[:, :4].tolist()]
    return PatchCollection(
        rectangles, facecolors="none", edgecolors=colours, linewidths=line_width, linestyles=line_style
    )
