"""A parsed table and its columns."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from learning.data.dataset import Indices

ColumnKey = int | str  # an index from 0, or a name in any letter case

_MAX_LISTED_NAMES = 12


@dataclass(frozen=True, eq=False)
class Column:
    index: int
    header: str | None  # None if the table has no header, or one that only numbers the columns
    name: str  # unique in its table; the index if `header` is None
    numbers: NDArray[np.float64]  # NaN where a cell is missing or is not a number
    text: pl.Series | None  # null where a cell is missing; None if all other cells are plain numbers

    @cached_property
    def tokens(self) -> list[str]:
        """The lower-case tokens of the header: `sampleID` and `sample_id` both give sample, id."""
        spaced_header = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.header or "")
        return re.findall(r"[^\W_]+", spaced_header.lower())

    @cached_property
    def is_missing(self) -> NDArray[np.bool_]:
        return np.isnan(self.numbers) if self.text is None else self.text.is_null().to_numpy()

    @cached_property
    def is_numeric(self) -> bool:
        return self.text is None or bool((np.isnan(self.numbers) == self.is_missing).all())

    @cached_property
    def is_integer(self) -> bool:
        return self.is_numeric and not (np.floor(self.numbers) < self.numbers).any()

    @cached_property
    def distinct_count(self) -> int:
        return self.get_values().drop_nulls().n_unique()

    def get_values(self) -> pl.Series:
        """Return the text if the column has any, else the numbers. Missing cells are null."""
        return pl.Series(self.numbers, nan_to_null=True) if self.text is None else self.text

    def get_strings(self) -> pl.Series:
        """Return the cells as text, with integers written without a fraction."""
        return self.get_values().cast(pl.String).str.strip_suffix(".0") if self.text is None else self.text


@dataclass(frozen=True, eq=False)
class Table:
    file: Path
    columns: list[Column]
    line_numbers: Indices  # by row

    def __len__(self) -> int:
        return len(self.line_numbers)

    @property
    def has_names(self) -> bool:
        return self.columns[0].header is not None

    def get_location(self, row: int | np.integer) -> str:
        return f"{self.file}, line {self.line_numbers[row]}"

    def find_column(self, key: ColumnKey) -> Column | None:
        if isinstance(key, int):
            return self.columns[key] if -len(self.columns) <= key < len(self.columns) else None
        return self._columns_by_name.get(key) or self._columns_by_name.get(normalise_name(key))

    def get_column(self, key: ColumnKey, purpose: str) -> Column:
        """Return the column, or raise ValueError with `purpose`, such as "for data.label"."""
        column = self.find_column(key)
        if column is None:
            names = format_names(column.name for column in self.columns)
            raise ValueError(f"{self.file} has no column {key!r} {purpose}; its columns, from index 0, are {names}")
        return column

    @cached_property
    def _columns_by_name(self) -> dict[str, Column]:
        normalised = {normalise_name(column.name): column for column in reversed(self.columns)}
        return normalised | {column.name: column for column in self.columns}


def normalise_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()


def make_unique_names(headers: Sequence[str | None]) -> list[str]:
    """Name each column by its header, or else by its index. A repeated name gets the index as a suffix."""
    names: dict[str, None] = {}
    for index, header in enumerate(headers):
        name = str(index) if header is None else header or f"Unnamed: {index}"
        while name in names:
            name = f"{name}.{index}"
        names[name] = None
    return list(names)


def format_names(names: Iterable[str]) -> str:
    """Join `names` with commas. Of a long list only both ends are shown."""
    items = list(names)
    if len(items) <= _MAX_LISTED_NAMES:
        return ", ".join(items)
    end_count = _MAX_LISTED_NAMES // 2
    return ", ".join([*items[:end_count], "...", *items[-end_count:]]) + f" ({len(items):,} in all)"
