"""Reading a run's CSV files, which an editor or a spreadsheet may have saved again."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal, InvalidOperation
from itertools import islice
from pathlib import Path

_TEXT_COLUMNS = frozenset(("modality", "energy_source", "time_source", "node", "kind", "detail"))
_INTEGER_COLUMNS = frozenset(
    (
        *("round", "device", "samples", "trained", "stored", "sensed", "participants", "model_labelled"),
        *("received_bytes", "sent_bytes"),
    )
)
_MAX_INTEGER_DIGITS = 30
_SUGGESTED_FIX = "save it as UTF-8 CSV with its original columns and unformatted numbers"


class TableFormatError(ValueError):
    """A table cannot be parsed, although it may hold all its rows."""


def read_rows(file: Path) -> Iterator[list[str]]:
    """Yield the header and then each non-blank row, with numbers spelled as fedsense writes them.

    Rows are parsed on demand, so damage after the last one that is requested has no effect. A row whose line was cut
    short has fewer cells than the header. The delimiter may be a comma, a tab, or a semicolon with decimal commas.
    """
    # A decoding error must not surface before its row is requested.
    with file.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as stream:
        header_line = next((line for line in iter(stream.readline, "") if "round" in line.lower()), "")
        delimiter = max(",;\t", key=header_line.count)
        stream.seek(0)
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
        rows = (row for row in reader if "".join(row).strip())
        try:
            header = [name.strip().lower() for name in next(rows, [])]
            while header and not header[-1]:
                header.pop()
            if header and "round" not in header:
                raise ValueError("expected a header with the column round")
            yield header
            for row in rows:
                if "".join(row[len(header) :]).strip():
                    raise ValueError(f"the row has {len(row)} cells, but the header has {len(header)}")
                yield [_normalise_cell(column, cell, delimiter) for column, cell in zip(header, row, strict=False)]
        except (csv.Error, ValueError) as error:
            raise TableFormatError(f"{file}, line {reader.line_num}: {error}; {_SUGGESTED_FIX}") from error


def restore_table(file: Path, columns: Sequence[str], round_count: int, rows_per_round: int) -> bytes:
    """Return the first `round_count` rounds of rounds.csv or devices.csv, in the form that fedsense writes.

    Raises ValueError unless every row of those rounds is present and in order.
    """
    expected_count = round_count * rows_per_round

    def check_rows() -> Iterator[dict[str, str]]:
        row_count = 0
        for cells in islice(_read_records(file, columns), expected_count):
            round_index, device_index = divmod(row_count, rows_per_round)
            expected_cells = {"round": str(round_index + 1), "device": str(device_index)}
            if len(cells) < len(columns) or any(cells.get(name, cell) != cell for name, cell in expected_cells.items()):
                break
            row_count += 1
            yield cells
        if row_count < expected_count:
            raise ValueError(
                f"{file} has lost rows since the checkpoint, or is sorted differently: expected {expected_count:,} "
                f"rows in the order of the rounds, but row {row_count + 1:,} is missing or incomplete"
            )

    return _format_table(columns, check_rows())


def check_last_row(file: Path, checkpoint_size_bytes: int) -> None:
    """Raise ValueError if the file is shorter than at the checkpoint by more than its missing final line break."""
    if not 0 < file.stat().st_size < checkpoint_size_bytes - 1:
        return
    with file.open("rb") as stream:
        stream.seek(-1, io.SEEK_END)
        if stream.read() not in b"\r\n":
            raise ValueError(f"{file} may be truncated in its last row; if that row is complete, add a line break")


def restore_events(file: Path, columns: Sequence[str]) -> bytes:
    """Return all rows of events.csv, in the form that fedsense writes."""
    return _format_table(columns, _read_records(file, columns))


def _read_records(file: Path, columns: Sequence[str]) -> Iterator[dict[str, str]]:
    """Yield the cells of each row by column. The header may hold only `columns`, once each and in any order."""
    rows = read_rows(file)
    header = next(rows)
    if len(set(header) & set(columns)) < len(header):
        raise TableFormatError(f"{file} has the columns {header}, but expected {list(columns)}; {_SUGGESTED_FIX}")
    for row in rows:
        yield dict(zip(header, row, strict=False))


def _format_table(columns: Sequence[str], records: Iterable[dict[str, str]]) -> bytes:
    """Serialise cells that were escaped when they were first written."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(map(record.get, columns) for record in records)
    return text.getvalue().encode()


def _normalise_cell(column: str, cell: str, delimiter: str) -> str:
    if column in _TEXT_COLUMNS:
        cell.encode()  # raises UnicodeEncodeError if the file is not UTF-8
        return cell.replace("\r\n", "\n")
    text = cell.strip()
    if not text or (text.isascii() and text.isdigit()):
        return text
    number_text = text.replace(",", ".") if delimiter == ";" else text
    try:
        number = Decimal(number_text)
    except InvalidOperation:
        raise ValueError(f"{column} is {text[:40]!r}, which is not a plain number") from None
    if column not in _INTEGER_COLUMNS:
        return repr(float(number))
    if not math.isfinite(number) or number.adjusted() > _MAX_INTEGER_DIGITS or number != int(number):
        raise ValueError(f"{column} is {text[:40]!r}, which is not an integer")
    return str(int(number))
