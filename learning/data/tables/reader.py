"""Reads a text table into typed columns."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from learning.data.tables.cells import DecimalMark, parse_cells
from learning.data.tables.columns import Column, Table, make_unique_names
from learning.data.tables.header import has_index_header, has_text_header, is_first_row_header
from learning.data.tables.records import Records, read_records

ROW_INDEX_HEADERS = ("", "unnamed: 0", "id", "index")

_SUMMARY_ROW_NAMES = ("total", "totals", "grand total", "sum", "average", "mean")


def read_table(
    file: Path,
    header: bool | None = None,
    decimal: DecimalMark | None = None,
    missing_markers: Sequence[float | str] = (),
    *,
    has_label: bool = True,
) -> Table:
    """Read `file`.

    Args:
        header: Whether the first record is a header. None detects it.
        decimal: The decimal mark. None detects it.
        missing_markers: Values that mean "missing", in addition to the usual ones.
        has_label: Whether a column holds labels, whose header need not be in sequence with numbered ones.
    """
    records = read_records(file)

    def parse_records(data: Records, headers: Sequence[str] | None) -> Table:
        return _build_table(data, headers, decimal, missing_markers)

    if header is None and has_index_header(records, has_label=has_label):
        headers = _read_headers(records)
        is_numbered = all(text.isdigit() for text in headers)
        return parse_records(records.skip(1), None if is_numbered else headers)
    if header is None and has_text_header(records):
        header = True
    if not header:
        _check_field_counts(records, int(records.field_counts[0]))
        table = parse_records(records, None)
        if header is False or not is_first_row_header(table):
            return table
    return parse_records(records.skip(1), _read_headers(records))


def read_numbers(file: Path) -> NDArray[np.float64]:
    """Read an array of any shape from a .npy file, or a matrix from a table without labels."""
    if file.suffix.lower() == ".npy":
        try:
            return np.asarray(np.load(file), dtype=np.float64)
        except (ValueError, EOFError, TypeError) as error:
            raise ValueError(f"{file} is not a .npy file of numbers") from error
    table = read_table(file, has_label=False)
    columns = table.columns
    if len(columns) > 1 and has_row_index_header(columns[0]):
        columns = columns[1:]
    values = np.column_stack([column.numbers for column in columns])
    invalid_cells = np.argwhere(np.isnan(values))
    if len(invalid_cells):
        row, position = invalid_cells[0]
        raise ValueError(f"{table.get_location(row)}: column {columns[position].name} has no finite number")
    return values


def has_row_index_header(column: Column) -> bool:
    return column.index == 0 and column.header is not None and column.header.lower() in ROW_INDEX_HEADERS


def _read_headers(records: Records) -> list[str]:
    """Return the fields of the first record. R omits the one above its row names, which becomes an empty string."""
    if len(records) == 1:
        raise ValueError(f"{records.get_location(0)}: there are no rows below this header")
    headers = records.get_fields(0)
    data = records.skip(1)
    header_field_count = int(records.field_counts[0])
    has_extra_field = (data.field_counts == header_field_count + 1).all()
    if has_extra_field and data.used_field_counts.max() > len(headers):
        first_fields = data.texts.str.extract(f'^("[^"]*"|[^{records.separator}]*)')
        if first_fields.is_unique().all() and first_fields.str.contains(r'^(?:".*"|\d+|.*\p{L}.*)$').all():
            return ["", *headers]
    _check_field_counts(records, header_field_count)
    return headers


def _check_field_counts(records: Records, expected_count: int) -> None:
    """Reject short and long records. Their trailing empty fields may differ, as they do in spreadsheet exports."""
    min_count = min(expected_count, int(records.used_field_counts.max()))
    max_count = max(expected_count, int(np.median(records.field_counts)))
    is_invalid = (records.field_counts < min_count) | (records.field_counts > max_count)
    is_invalid |= records.used_field_counts > expected_count
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise ValueError(
            f"{records.get_location(index)}: {records.field_counts[index]} fields separated by {records.separator!r}, "
            f"but line {records.line_numbers[0]} has {expected_count}. "
            "The file must contain one table and no other lines"
        )


def _build_table(
    records: Records, headers: Sequence[str] | None, decimal: DecimalMark | None, markers: Sequence[float | str]
) -> Table:
    numbers, texts = parse_cells(records, decimal, markers)
    column_count = max(len(numbers), len(headers or ()))
    padded_headers: list[str | None] = [None] * column_count
    if headers is not None:
        padded_headers = [*headers, *[""] * (column_count - len(headers))]
    empty_column = np.full(len(records), np.nan)
    columns = []
    for index, name in enumerate(make_unique_names(padded_headers)):
        values = numbers[index] if index < len(numbers) else empty_column
        columns.append(Column(index, padded_headers[index], name, values, texts.get(index)))
    table = Table(records.file, columns, records.line_numbers)
    _check_last_row(table)
    return table


def _check_last_row(table: Table) -> None:
    for column in table.columns:
        if column.text is None or column.text[-1] is None:
            continue
        last_cell = column.text[-1]
        if last_cell.lower().rstrip(":") in _SUMMARY_ROW_NAMES and (column.text == last_cell).sum() == 1:
            raise ValueError(f"{table.get_location(len(table) - 1)}: {last_cell!r} marks a summary row; remove it")
