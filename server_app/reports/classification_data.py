"""The summary of a classification run's data, for summary.json, the terminal and the report."""

from dataclasses import asdict, dataclass

import numpy as np
from markupsafe import Markup

from learning.data.dataset import DataDescription, Dataset
from learning.data.tables.columns import format_names
from server_app.reports import page
from strategies.common.instantiation import Component

_MAX_TABLE_ROWS = 100


@dataclass(frozen=True, kw_only=True)
class DataSummary(DataDescription):
    """The `data` entry of summary.json."""

    train_sample_count: int
    evaluation_sample_count: int
    class_sample_counts: dict[str, tuple[int, int]]  # for training and for evaluation, by class name


def summarise_data(dataset: Dataset, class_names: list[str], data_config: Component) -> DataSummary:
    """Count the samples. A user's loader that returns no description is described by its config."""
    description = dataset.description or DataDescription(str(data_config.get("root") or data_config["_target_"]))
    train_counts = np.bincount(dataset.train.labels, minlength=len(class_names)).tolist()
    evaluation_counts = np.bincount(dataset.test.labels, minlength=len(class_names)).tolist()
    return DataSummary(
        **asdict(description),
        train_sample_count=len(dataset.train),
        evaluation_sample_count=len(dataset.test),
        class_sample_counts=dict(zip(class_names, zip(train_counts, evaluation_counts, strict=True), strict=False)),
    )


def format_data_fields(data: DataSummary, evaluated_on: str, input_shape: tuple[int, ...]) -> dict[str, str]:
    """Return the text for each heading that applies, with long lists shortened."""
    excluded_columns = format_names(f"{name} ({reason})" for name, reason in data.excluded_columns.items())
    samples = f"{data.train_sample_count:,} training, {data.evaluation_sample_count:,} {evaluated_on}"
    fields = {
        "Data": data.source,
        "Test data": data.test_source,
        "Label column": data.label_column,
        "Feature columns": format_names(data.feature_columns),
        "Excluded columns": excluded_columns,
        "Classes": format_names(f"{name} ({sum(counts):,})" for name, counts in data.class_sample_counts.items()),
        "Samples": f"{samples}, of shape {list(input_shape)}",
    }
    if data.label_column is not None and not excluded_columns:
        fields["Excluded columns"] = "none"
    if data.dropped_row_count or data.filled_value_count:
        fields["Missing values"] = f"{data.dropped_row_count:,} rows dropped, {data.filled_value_count:,} values filled"
    return {heading: text for heading, text in fields.items() if text}


def render_data_sections(data: DataSummary, evaluated_on: str) -> list[Markup]:
    """Return the report's HTML with the samples of each class and the complete column lists."""
    class_rows = [(name, *counts) for name, counts in data.class_sample_counts.items()]
    sections = [
        page.render_heading("Data"),
        page.render_table(("class", "training samples", f"{evaluated_on} samples"), class_rows[:_MAX_TABLE_ROWS]),
    ]
    if len(class_rows) > _MAX_TABLE_ROWS:
        notice = f"The first {_MAX_TABLE_ROWS} of {len(class_rows):,} classes; summary.json has all."
        sections.append(page.render_paragraph(notice))
    if data.feature_columns:
        names = page.render_paragraph(", ".join(data.feature_columns))
        sections.append(page.render_details(f"Feature columns ({len(data.feature_columns):,})", names))
    if data.excluded_columns:
        table = page.render_table(("column", "reason"), data.excluded_columns.items())
        sections.append(page.render_details(f"Excluded columns ({len(data.excluded_columns):,})", table))
    return sections
