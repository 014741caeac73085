"""Reads users' text files and simple CSV files, with errors that name the file and the line."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

MAX_BYTES = 2**28


def read_text(file: Path) -> str:
    """Read a UTF-8 file of up to `MAX_BYTES`, without its byte order mark."""
    if file.stat().st_size > MAX_BYTES:
        raise ValueError(f"{file} is larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{file} is not UTF-8 text; save it as UTF-8") from error


def read_numbered_lines(file: Path) -> Iterator[tuple[int, str]]:
    """Return each non-blank line, stripped of spaces and tabs, with its line number from 1."""
    lines = read_text(file).split("\n")
    return ((line_number, line.strip(" \t")) for line_number, line in enumerate(lines, 1) if line.strip())


def read_columns(file: Path, columns: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells in `columns` of each row of a CSV file. Headers match in any letter case."""
    reader = csv.reader(io.StringIO(read_text(file)), skipinitialspace=True, strict=True)
    rows = ([cell.strip() for cell in row] for row in reader if "".join(row).strip())
    try:
        header = [name.lower() for name in next(rows, [])]
        for column in columns:
            if header.count(column.lower()) != 1:
                raise ValueError(f"{file} needs one column named {column}; its comma-separated header is {header}")
        column_indices = [header.index(column.lower()) for column in columns]
        for row in rows:
            if len(row) != len(header):
                raise ValueError(f"{file}, line {reader.line_num}: {len(row)} cells, but the header has {len(header)}")
            yield reader.line_num, [row[index] for index in column_indices]
    except csv.Error as error:
        raise ValueError(f"{file}, line {reader.line_num}: {error}") from error
