"""Prints summaries and tables. Values are escaped, and never parsed as Rich markup."""

from collections.abc import Iterable, Mapping, Sequence

from rich.box import Box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from server_app.reports.escaping import escape_single_line

_LABEL_WIDTH = 21
_UNLIMITED_WIDTH = 1_000_000
# The third of a Box's eight lines is the rule under the header. This one is ASCII, and has a gap between columns.
_HEADER_RULE_BOX = Box("    \n    \n -  \n    \n    \n    \n    \n    \n", ascii=True)


def print_summary(fields: Mapping[str, str]) -> None:
    """Print one line for each label and its value."""
    lines = (f"{label + ':':<{_LABEL_WIDTH}}{escape_single_line(value)}" for label, value in fields.items())
    print("\n".join(lines), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table at its full width, so that no cell is truncated or wrapped. Headings may contain line feeds."""
    table = Table(box=_HEADER_RULE_BOX, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
    for index, heading in enumerate(header):
        table.add_column(Text(heading), justify="left" if index == 0 else "right")
    for row in rows:
        table.add_row(*(Text(escape_single_line(cell)) for cell in row))
    console = Console(width=_UNLIMITED_WIDTH, force_terminal=False, force_jupyter=False)
    console.print(table)
    console.print()
