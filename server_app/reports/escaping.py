"""Escapes users' text for terminals, figures and CSV files, so that it is displayed and never interpreted."""

import csv
import io
import re
from collections.abc import Iterable

# Control characters except line feed, bidirectional overrides, and the surrogates of a file name that is not UTF-8.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def escape_control_characters(text: object) -> str:
    """Replace the characters that a terminal would execute, or a page would hide, by backslash escapes."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], str(text))


def escape_single_line(text: object) -> str:
    """Escape control characters, including line feeds."""
    return escape_control_characters(text).replace("\n", r"\n")


def escape_figure_text(text: str) -> str:
    """Escape control characters and dollar signs, which delimit Matplotlib's mathtext."""
    return escape_control_characters(text).replace("$", r"\$")


def escape_csv_cell(cell: object) -> object:
    """Escape control characters in a string, and prefix an apostrophe if a spreadsheet would run it as a formula."""
    if not isinstance(cell, str):
        return cell
    text = escape_control_characters(cell)
    return f"'{text}" if cell.lstrip().startswith(_FORMULA_PREFIXES) else text


def encode_csv(rows: Iterable[Iterable[object]]) -> bytes:
    """Return `rows` as UTF-8 CSV, with every cell escaped."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(escape_csv_cell, row) for row in rows)
    return buffer.getvalue().encode()
