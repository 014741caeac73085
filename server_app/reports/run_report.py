"""The report.html of a run, and its summary on the terminal."""

from learning.quantisation import WireBits
from learning.vector import Vector
from server_app.output.directory import REPORT_FILE
from server_app.output.event_log import EventLog
from server_app.output.run_directory import RunDirectory
from server_app.reports import page
from server_app.reports.terminal import print_summary
from server_app.tasks.base import Task


def write_run_report(directory: RunDirectory, task: Task, global_weights: Vector, wire_bits: WireBits) -> None:
    """Write the report of the rounds so far, whatever the run's status, and print its summary fields."""
    summary = task.summary
    summary_fields = {
        "Status": f"{summary.status} after round {summary.rounds}, in {summary.wall_s:.1f} s",
        **task.format_summary_fields(),
        "Wire": (
            f"{wire_bits} bits, {task.strategy.compressor.size_ratio:.1%} of float32; the devices received "
            f"{summary.received_bytes / 2**20:,.1f} MiB and sent {summary.sent_bytes / 2**20:,.1f} MiB"
        ),
    }
    table_fields = {"Experiment": task.description} | summary_fields
    if summary.error:
        table_fields["Cause"] = summary.error

    sections = [page.render_table((), table_fields.items())]
    if summary.rounds:
        sections += task.build_report_sections(directory, global_weights)
    sections += EventLog(directory).build_report_sections()
    directory.write_file(REPORT_FILE, page.render_document(f"fedsense run {directory.path.name}", sections, directory))
    print_summary(summary_fields | {"Report": str(directory.path / REPORT_FILE)})
