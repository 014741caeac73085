"""Decides whether the first record of a table is a header."""

import re
from collections.abc import Sequence

import numpy as np

from learning.data.dataset_builder import MISSING_MARKERS
from learning.data.tables.columns import Column, Table
from learning.data.tables.records import Records

LABEL_NAMES = ("label", "labels", "class", "target")

_NUMBER = re.compile(r"[+\-−]?(?:\d[\d.,]*|[.,]\d+)(?:[eE][+-]?\d+)?|[+-]?inf(?:inity)?", re.IGNORECASE)
_MIN_SEQUENCE_LENGTH = 8  # a shorter row of data may be a sequence by chance
_MAX_CATEGORY_COUNT = 20  # with more, the first row may have a unique category by chance


def has_text_header(records: Records) -> bool:
    """Return whether the first record has no numbers, and a name above a number of the second."""
    fields = records.get_fields(0)
    if any(map(_NUMBER.fullmatch, fields)):
        return False
    if len(records) == 1:
        return True
    pairs = zip(fields, records.get_fields(1), strict=False)
    return any(
        field.lower() not in MISSING_MARKERS and _NUMBER.fullmatch(next_row_field) for field, next_row_field in pairs
    )


def has_index_header(records: Records, *, has_label: bool) -> bool:
    """Return whether the first record numbers the columns, as pandas does for unnamed ones."""
    if len(records) < 2:
        return False
    fields = records.get_fields(0)
    if not fields[0]:  # above pandas' row index
        fields = fields[1:]
    if has_label and len(fields) > _MIN_SEQUENCE_LENGTH and _is_range(fields[1:], 0):
        return True
    if has_label:
        fields = fields[:-1]
    starts_at_zero = len(fields) > 1 and _is_range(fields, 0)
    starts_at_one = len(fields) > 2 and _is_range(fields, 1)
    if not (starts_at_zero or starts_at_one):
        return False
    if len(fields) >= _MIN_SEQUENCE_LENGTH or (starts_at_zero and "." in records.texts[1]):
        return True
    raise ValueError(f"{records.get_location(0)}: this may be a header that counts the columns; set data.header")


def is_first_row_header(table: Table) -> bool:
    """Compare the first row with the others, in a table that was parsed without a header.

    Raises:
        ValueError: If the row could be either a header or data.
    """
    names = [column.get_strings()[0] for column in table.columns if _starts_with_name(column)]
    if not names:
        return False
    if any(name.lower() in LABEL_NAMES for name in names) or len(names) >= len(table.columns) / 2:
        return True
    steps = np.diff([column.numbers[0] for column in table.columns if not np.isnan(column.numbers[0])])
    if len(steps) >= _MIN_SEQUENCE_LENGTH and ((steps > 0).all() or (steps < 0).all()):  # such as wavelengths
        return True
    raise ValueError(
        f"{table.get_location(0)}: this may be a header, since no other row has a value like {names[0]!r}; "
        "set data.header to true or false, or remove any lines above the header"
    )


def _is_range(fields: Sequence[str], start: int) -> bool:
    return all(field == str(index) for index, field in enumerate(fields, start))


def _starts_with_name(column: Column) -> bool:
    """Return whether the first cell is unique text, above numbers or repeated categories."""
    if column.text is None or column.is_missing[0] or not np.isnan(column.numbers[0]):
        return False
    first_cell = column.text[0]
    if (column.text.str.to_lowercase().str.strip_suffix(".") == first_cell.lower().removesuffix(".")).sum() > 1:
        return False
    is_above_numbers = np.isfinite(column.numbers).sum() > len(column.text) / 2
    is_above_categories = column.distinct_count <= min(_MAX_CATEGORY_COUNT, len(column.text) / 2)
    return bool(is_above_numbers or is_above_categories or first_cell.lower() in LABEL_NAMES)
