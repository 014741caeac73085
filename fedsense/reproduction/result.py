"""The result of a reproduction target, and the files that it is written to."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from markupsafe import Markup
from matplotlib.figure import Figure

from fedsense.comparing.figure_style import COLUMN_WIDTH_IN, render_pdf
from fedsense.reproduction.claims import Claim, format_cell
from server_app.output.directory import REPORT_FILE
from server_app.reports import page
from server_app.reports.escaping import encode_csv
from server_app.reports.templates import render_template
from strategies.common.filesystem import replace_file

Row = dict[str, object]

_FIGURE_WIDTH_PX = 1200


@dataclass(frozen=True)
class ReproductionResult:
    """Tables and figures are keyed by title. The part of a title before any colon determines the file name."""

    method: str
    data_description: str  # must say if the data is synthetic
    claims: list[Claim]
    tables: dict[str, list[Row]]
    figures: dict[str, Figure] = field(default_factory=dict)


def format_median_and_range(values: Sequence[float], format_spec: str) -> str:
    return f"{median(values):{format_spec}} ({min(values):{format_spec}} to {max(values):{format_spec}})"


def write_result(
    result: ReproductionResult, directory: Path, title: str, scale: str, summary_fields: dict[str, str]
) -> Path:
    """Write claims.csv, each table as CSV, each figure as PNG and PDF, and a page with all of them.

    Args:
        summary_fields: Labels and texts for the top of the page.

    Returns:
        The path of the page.
    """
    claim_rows: list[Row] = [
        {"source": claim.source, "claim": claim.text} | claim.evaluation._asdict() for claim in result.claims
    ]
    provenance: Row = {"scale": scale, "data": result.data_description}
    _write_csv(directory / "claims.csv", [row | provenance for row in claim_rows])

    summary_fields = summary_fields | {"Data": result.data_description, "Method": result.method}
    sections = [
        page.render_table((), summary_fields.items()),
        page.render_heading(f"Claims, at the {scale} scale"),
        _render_rows(claim_rows, wide=False),
        *_write_figures(result.figures, directory),
    ]
    for table_title, rows in result.tables.items():
        _write_csv(directory / f"{_build_file_stem(table_title)}.csv", rows)
        sections += [page.render_heading(table_title), _render_rows(rows, wide=True)]

    report_file = directory / REPORT_FILE
    replace_file(report_file, page.render_document(title, sections))
    return report_file


def _write_figures(figures: Mapping[str, Figure], directory: Path) -> list[Markup]:
    """Write each figure's files, and return the sections of the page that show the figures."""
    sections = []
    for title, figure in figures.items():
        dpi = round(_FIGURE_WIDTH_PX / figure.get_figwidth())
        stem = _build_file_stem(title)
        figure.savefig(directory / f"{stem}.png", dpi=dpi)
        replace_file(directory / f"{stem}.pdf", render_pdf([figure]))
        heading = page.render_heading(title)
        image = page.render_figure(figure, title, dpi)
        sections.append(render_template("<div>{{ heading }}{{ image }}</div>", heading=heading, image=image))
    if all(figure.get_figwidth() <= COLUMN_WIDTH_IN for figure in figures.values()):
        return [page.render_grid(sections)]
    return sections


def _build_file_stem(title: str) -> str:
    return "-".join(re.findall(r"\w+", title.partition(":")[0].lower()))


def _render_rows(rows: list[Row], wide: bool) -> Markup:
    return page.render_table(rows[0], (map(format_cell, row.values()) for row in rows), wide=wide)


def _write_csv(file: Path, rows: list[Row]) -> None:
    replace_file(file, encode_csv([rows[0], *(row.values() for row in rows)]))
