"""The faults and warnings of a deployed run's nodes: on the terminal, in events.csv and in the report."""

import polars as pl
from markupsafe import Markup

from server_app.output.directory import EVENTS_FILE
from server_app.output.run_directory import RunDirectory
from server_app.output.run_tables import restore_events
from server_app.reports import page
from strategies.coordination.node_registry import NodeEvent

_MAX_TABLE_ROWS = 100
_COLUMNS = ("round", *NodeEvent._fields)


class EventLog:
    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self._file = directory.path / EVENTS_FILE
        self._previous_events: list[NodeEvent] = []

    def append_events(self, round_number: int, events: list[NodeEvent]) -> None:
        """Append `events` to the file, and print those that the previous round did not have."""
        for event in events:
            if event not in self._previous_events:
                print(f"round {round_number}: {event.node}: {event.kind.replace('_', ' ')}: {event.detail}", flush=True)
        self._previous_events = events
        if events:
            self._directory.append_events(_COLUMNS, [(round_number, *event) for event in events])

    def read_normalised(self) -> bytes | None:
        """Return events.csv in the form to which rows are appended, or None if there is no such file."""
        return restore_events(self._file, _COLUMNS) if self._file.exists() else None

    def build_report_sections(self) -> list[Markup]:
        """Return a table with one row for each distinct event, or no section if there are no events."""
        if not self._file.exists():
            return []
        events = pl.read_csv(self._file, infer_schema=False, glob=False)
        round_column = pl.col("round").cast(pl.Int64)
        distinct_events = events.group_by(*NodeEvent._fields, maintain_order=True).agg(
            round_column.min().alias("first round"), round_column.max().alias("last"), pl.len().alias("times")
        )
        sections = [
            page.render_heading("Node events"),
            page.render_table(distinct_events.columns, distinct_events.head(_MAX_TABLE_ROWS).iter_rows()),
        ]
        if len(distinct_events) > _MAX_TABLE_ROWS:
            text = f"The first {_MAX_TABLE_ROWS} of {len(distinct_events):,}; {EVENTS_FILE} has them all."
            sections.append(page.render_paragraph(text))
        return sections
