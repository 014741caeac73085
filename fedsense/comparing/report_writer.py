"""Writes a report's HTML page, CSV files and PDF figures, and prints its summary."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from markupsafe import Markup

from fedsense.comparing import tables
from fedsense.comparing.comparison import Comparison, compare_results
from fedsense.comparing.csv_export import render_csv_files
from fedsense.comparing.discovery import find_results
from fedsense.comparing.figure_style import render_pdf, use_publication_style
from fedsense.comparing.figures import Plot, build_plots
from fedsense.comparing.notes import generate_notes
from server_app.output.directory import REPORT_FILE, OutputConfig, OutputDirectory, prepare_output_directory
from server_app.reports import page
from server_app.reports.escaping import escape_single_line
from server_app.reports.templates import render_template
from server_app.reports.terminal import print_summary, print_table
from strategies.errors import BadInputError, convert_input_errors

_DPI = 220
_MAX_PRINTED_ROWS = 40
_FINAL_TABLE_CAPTION = "mean ± sample standard deviation over n seeds"
_TARGET_TABLE_CAPTION = (
    "By the first evaluation at or above the target. A seed that missed the target counts with its total cost, "
    "and > marks the mean as a lower bound."
)


def write_report(roots: Iterable[str | Path], out: str | Path | None, target: float | None) -> Path:
    """Compare the results under `roots`, and return the output directory. See `fedsense.comparing.report`."""
    if target is not None and not 0 < target <= 1:
        raise BadInputError(f"target: expected a score above 0 and at most 1, such as 0.9 for 90%, but got {target:g}")
    if out == "":
        raise BadInputError("out: the path is empty")
    results, read_errors = find_results(roots)
    comparisons = compare_results(results, target)
    files = render_csv_files(comparisons)
    html_sections: list[Markup] = []
    if read_errors:
        html_sections += [
            page.render_heading("Excluded directories"),
            page.render_table(("directory", "reason"), read_errors.items()),
        ]
    with use_publication_style():
        for comparison in comparisons:
            plots = [plot for plot in build_plots(comparison) if plot.pages]
            files |= {plot.file_name: render_pdf(plot.pages) for plot in plots}
            html_sections += _render_html_sections(comparison, plots)
    output_directory = _write_files(files | {REPORT_FILE: page.render_document("fedsense report", html_sections)}, out)
    for comparison in comparisons:
        _print_comparison(comparison)
    for directory, message in read_errors.items():
        print_summary({"Left out": f"{directory}: {message}"})
    print_summary({"Beside the page": ", ".join(files), "Report": str(output_directory / REPORT_FILE)})
    return output_directory


def _write_files(files: dict[str, bytes], out: str | Path | None) -> Path:
    """Write all files and return their directory, or write none if any of them exists."""
    requested_path = None if out is None else Path(out).expanduser().resolve()
    directory = OutputDirectory(prepare_output_directory(OutputConfig(name="report", out=requested_path)))
    with convert_input_errors("out"):
        existing_names = [name for name in files if (directory.path / name).exists()]
        if existing_names:
            raise FileExistsError(
                f"{directory.path} already contains {', '.join(existing_names)}; choose another directory"
            )
        for name, content in files.items():
            directory.write_file(name, content)
    return directory.path


def _format_title(comparison: Comparison) -> str:
    group_count = len(comparison.groups)
    noun = "groups" if group_count > 1 else "group"
    return f"{comparison.result_type.title}: {len(comparison.runs):,} in {group_count:,} {noun}"


def _render_table(table: tables.Table) -> Markup:
    return page.render_table(table.header, table.rows, wide=True)


def _render_html_sections(comparison: Comparison, plots: Sequence[Plot]) -> Iterator[Markup]:
    yield page.render_heading(_format_title(comparison))
    notes = list(generate_notes(comparison))
    if notes:
        yield render_template("<ul>{% for note in notes %}<li>{{ note }}</li>{% endfor %}</ul>", notes=notes)
    yield page.render_paragraph(f"Final values: {_FINAL_TABLE_CAPTION}.")
    yield _render_table(tables.build_final_table(comparison))
    if comparison.target:
        yield page.render_heading(f"To reach {comparison.format_target()}", level=3)
        yield page.render_paragraph(f"The target is {comparison.describe_target_source()}. {_TARGET_TABLE_CAPTION}")
        yield _render_table(tables.build_target_table(comparison))
    for plot in plots:
        alt_text = plot.file_name.removesuffix(".pdf")
        yield page.render_heading(plot.file_name, level=3)
        yield page.render_paragraph(plot.caption)
        yield page.render_grid(page.render_figure(figure, alt_text, _DPI) for figure in plot.pages)
    yield page.render_details("Every directory", _render_table(tables.build_runs_table(comparison)))
    if len(comparison.groups) > 1:
        yield page.render_details(
            "Settings that differ", _render_table(tables.build_varying_settings_table(comparison))
        )
    yield page.render_details("Shared settings", _render_table(tables.build_common_settings_table(comparison)))


def _print_comparison(comparison: Comparison) -> None:
    _print_truncated_table(f"{_format_title(comparison)}; {_FINAL_TABLE_CAPTION}", tables.build_final_table(comparison))
    if comparison.target:
        title = f"To reach {comparison.format_target()} ({comparison.describe_target_source()})"
        _print_truncated_table(title, tables.build_target_table(comparison))
    for note in generate_notes(comparison):
        print(f"Note: {escape_single_line(note)}")


def _print_truncated_table(title: str, table: tables.Table) -> None:
    if len(table.rows) > _MAX_PRINTED_ROWS:
        title += f"; the first {_MAX_PRINTED_ROWS} groups"
    print(title)
    print_table(table.header, table.rows[:_MAX_PRINTED_ROWS])
