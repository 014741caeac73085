"""Converts fields to numbers, text and missing values."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from learning.data.dataset import MAX_MAGNITUDE
from learning.data.dataset_builder import MISSING_MARKERS
from learning.data.tables.records import Records

DecimalMark = Literal["point", "comma"]
Matrix = NDArray[np.float64]  # [column, row]

_PADDING = " \t\n\0\N{NO-BREAK SPACE}"
_POINT_GROUPED = r"^[+-]?[1-9]\d{0,2}(?:[, ']\d{3})+(?:\.\d*)?$"
_COMMA_NUMBER = r"^[+-]?(?:\d*|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d+)?(?:[eE][+-]?\d+)?$"
_DIGITS = r"[+-]?\d(?:[\d.,' ]*\d)?"
_UNIT = r"[\p{L}\p{Sc}%°](?:[\p{L}/°]{1,9}\d?)?"
_QUANTITY = rf"^(?:{_DIGITS} ?{_UNIT}|-?\p{{Sc}} ?{_DIGITS})$"
_UNIT_AFFIX = rf"\p{{Sc}} ?| ?{_UNIT}$"


def parse_cells(
    records: Records, decimal: DecimalMark | None, missing_markers: Sequence[float | str]
) -> tuple[Matrix, dict[int, pl.Series]]:
    """Return all numbers, with NaN for other cells, and the text of each column that holds more than plain numbers."""
    numbers = records.scan(pl.Float64).collect().to_numpy(order="fortran", writable=True).T
    indices = np.flatnonzero(~(np.abs(numbers) < MAX_MAGNITUDE).all(axis=1))
    cells = _read_cells(records, indices.tolist())
    has_commas = decimal == "comma" or cells.str.contains(r"^\W*[\d.' ]*,\d").any()
    if has_commas and len(indices) < len(numbers):  # 1.234 may now be an integer
        indices = np.arange(len(numbers))
        cells = _read_cells(records, indices.tolist())
    texts = {}
    if len(indices):
        shape = (len(indices), len(records))
        digits, has_unit = _remove_units(cells.str.normalize("NFKC").str.replace("−", "-", literal=True), shape)
        values = _parse_with_point(digits).reshape(shape)
        if has_commas:
            values = _resolve_decimal_mark(records, digits, values, decimal)
        is_missing = _find_missing(cells, shape, missing_markers) | (np.abs(values) >= MAX_MAGNITUDE)
        numbers[indices] = np.where(is_missing, np.nan, values)
        cells = cells.set(pl.Series(is_missing.ravel()), None)
        for position in np.flatnonzero(((np.isnan(values) | has_unit) & ~is_missing).any(axis=1)):
            texts[int(indices[position])] = cells.slice(int(position) * len(records), len(records))
    for marker in missing_markers:
        if not isinstance(marker, str):
            numbers[numbers == marker] = np.nan
    return numbers, texts


def _read_cells(records: Records, indices: list[int]) -> pl.Series:
    """Return the cells of these columns concatenated, so that each string operation runs once for a table."""
    if not indices:
        return pl.Series(dtype=pl.String)
    frame = records.scan(pl.String).select(pl.nth(indices)).collect()
    return pl.concat(frame.get_columns(), rechunk=True).fill_null("").str.strip_chars(_PADDING)


def _find_missing(cells: pl.Series, shape: tuple[int, int], markers: Sequence[float | str]) -> NDArray[np.bool_]:
    text_markers = [*MISSING_MARKERS, *(str(marker).lower() for marker in markers)]
    is_marker = cells.str.to_lowercase().is_in(text_markers).to_numpy().reshape(shape)
    has_plus = (cells == "+").to_numpy().reshape(shape).any(axis=1, keepdims=True)
    is_minus_category = has_plus & (cells == "-").to_numpy().reshape(shape)
    return np.asarray(is_marker & ~is_minus_category)


def _remove_units(cells: pl.Series, shape: tuple[int, int]) -> tuple[pl.Series, NDArray[np.bool_]]:
    """Remove the unit in columns whose numbers all have the same one. Also return a [column, 1] mask of those."""
    is_quantity = cells.str.contains(_QUANTITY).to_numpy().reshape(shape)
    has_unit = np.zeros((shape[0], 1), dtype=bool)
    if not is_quantity.any():
        return cells, has_unit
    columns = [cells.slice(position * shape[1], shape[1]) for position in range(shape[0])]
    for position in np.flatnonzero(is_quantity.any(axis=1)):
        column = columns[position]
        units = column.filter(is_quantity[position]).str.extract(_UNIT_AFFIX, 0).str.strip_chars()
        if units.n_unique() == 1 and not column.filter(~is_quantity[position]).str.contains(r"\d").any():
            columns[position] = column.str.replace(_UNIT_AFFIX, "")
            has_unit[position] = True
    return pl.concat(columns), has_unit


def _parse_with_point(cells: pl.Series) -> NDArray[np.float64]:
    is_grouped = cells.str.contains(_POINT_GROUPED)
    if is_grouped.any():
        cells = cells.str.replace_all(r"[, ']", "").zip_with(is_grouped, cells)
    return cells.cast(pl.Float64, strict=False).to_numpy()


def _parse_with_comma(cells: pl.Series) -> NDArray[np.float64]:
    digits = cells.str.replace_many([".", " ", "'", ","], ["", "", "", "."])
    return np.where(cells.str.contains(_COMMA_NUMBER), digits.cast(pl.Float64, strict=False), np.nan)


def _resolve_decimal_mark(records: Records, cells: pl.Series, as_point: Matrix, decimal: DecimalMark | None) -> Matrix:
    """Read a cell that is valid with either mark, such as 1,234, like the rest of its column, or else of its table."""
    if decimal == "point":
        return as_point
    as_comma = _parse_with_comma(cells).reshape(as_point.shape)
    if decimal == "comma":
        return as_comma
    needs_point = (np.isnan(as_comma) & np.isfinite(as_point)).any(axis=1)
    needs_comma = (np.isnan(as_point) & np.isfinite(as_comma)).any(axis=1)
    is_ambiguous = np.isfinite(as_point) & np.isfinite(as_comma) & (as_point != as_comma)
    has_no_evidence = ~needs_point & ~needs_comma
    table_needs_point = needs_point.any()
    table_needs_comma = needs_comma.any() or (records.separator == ";" and not table_needs_point)
    needs_point |= has_no_evidence & table_needs_point
    needs_comma |= has_no_evidence & table_needs_comma
    unresolved = np.flatnonzero(is_ambiguous & (needs_point == needs_comma)[:, None])
    if len(unresolved):
        index = int(unresolved[0])
        raise ValueError(
            f"{records.get_location(index % len(records))}: {cells[index]!r} is {as_point.flat[index]:g} with "
            f"data.decimal=point and {as_comma.flat[index]:g} with data.decimal=comma; set one of them"
        )
    return np.where(np.isnan(as_point) | (is_ambiguous & needs_comma[:, None]), as_comma, as_point)
