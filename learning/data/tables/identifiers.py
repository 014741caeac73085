"""Finds the columns that identify a row instead of measuring it.

A name alone seldom excludes a numeric column: `id` with fractional values is a d-axis current, and an unordered `time`
is a duration.
"""

import re

import numpy as np
import polars as pl

from learning.data.tables.columns import Column, Table
from learning.data.tables.reader import has_row_index_header

IDENTIFIER = "identifier"
ROW_NAME = "row name"
ROW_NUMBER = "row number"
TIMESTAMP = "timestamp"

_ENTITY = "user|subject|subj|participant|patient|person|volunteer|customer|session|trial|recording|device|serial|file"
_ITEM = "sample|row|record|run|frame|image|instance|observation|obs|case|item|sequence|seq|packet|line|index|experiment"
_NUMBER_SUFFIX = "id|no|nr|num|number|name|code|index|idx"
# Matched against the space-separated tokens of a header.
_IDENTIFIER_NAME = re.compile(
    rf"(.* )?(id( .*)?|(uid|uuid|guid|udi|identifier)( \d+| no| number)?)|idx|name|filename|unnamed 0( \d+)?"
    rf"|({_ENTITY})( ?({_NUMBER_SUFFIX}))?|({_ITEM}|sensor|node|unit|machine|product)( code)? ?({_NUMBER_SUFFIX})"
)
_COUNTER_NAME = re.compile(rf"{_ITEM}|no|nr|n|num|number|cnt|counter|step|window|level 0|")
_SERIAL_NUMBER_NAME = re.compile(".* (no|nr|nbr|num|number)")
_DATE_NAME = re.compile(r"(.* )?(timestamps?|time stamp|datetime|date)( .*)?")
_TIME_NAME = re.compile(
    r"((arrival|creation|start|end|unix|epoch|elapsed|sample|system|gps|utc|local|log|record) ?)?"
    r"(time|ts|t|epoch|elapsed|utc|seconds|millis|micros)( (s|ms|us|ns|sec|secs|seconds|min|h|utc|elapsed))?"
)
_PARTIAL_TIME_NAME = re.compile("time|second|tick|clock")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME_TEXT = (
    rf"(?i)^(?:\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}(?:$|[ T_,])|\d{{1,2}}:\d\d(?:$|\D)|\d{{8}}T\d"
    rf"|(?:\w+,? )?(?:\d{{1,2}}[ -]{_MONTH}[ -]\d|{_MONTH} +\d{{1,2}},? \d))"
)
_FILE_TEXT = r"(?i)\.(?:png|jpe?g|bmp|tiff?|gif|wav|mp[34]|flac|avi|csv|txt|npy|dat|bin|json|mat|h5)$"
_ADDRESS_TEXT = r"^(?:\d{1,3}(?:\.\d{1,3}){3}|[[:xdigit:]]{2}(?::[[:xdigit:]]{2}){5})$"  # IPv4 or MAC
_MIN_DATE_NUMBER = 30_000  # a spreadsheet's day number in 1982; 20240131 and Unix times are larger
_UNIX_TIME_RANGE_S = (9e8, 2.2e9)  # 1998 to 2039
_MIN_MATCH_FRACTION = 0.8
_MIN_COUNTER_LENGTH = 4
_MIN_SHUFFLED_COUNTER_LENGTH = 30
_MIN_BLOCK_LENGTH = 20
_MIN_KEY_LENGTH = 100  # a shorter table may be a parameter sweep, or have distinct measurements by chance
_MIN_SERIAL_NUMBER_COUNT = 30  # fewer distinct values may be those of a setting, such as `gear number`


def find_identifiers(table: Table) -> dict[Column, str]:
    """Return the reason to exclude each identifier or empty column."""
    reasons = {}
    for column in table.columns:
        if column.is_missing.all():
            reason: str | None = "empty"
        elif column.is_numeric:
            reason = _classify_numbers(column)
        else:
            reason = _classify_text(column)
        if reason:
            reasons[column] = reason
    first_column = table.columns[0]
    if TIMESTAMP in reasons.values() and first_column.header is None and _has_blocks(first_column):
        reasons.setdefault(first_column, IDENTIFIER)  # a log that starts each row with its subject or recording
    return reasons


def check_measurement(table: Table, column: Column) -> None:
    """Raise ValueError if the values of a feature column suggest an identifier, but do not prove it."""
    if _is_counter(column):
        evidence = "has a different integer in each row, like a row number"
    elif column.index == 0 and column.header is None and _has_blocks(column) and column.distinct_count > 2:
        evidence = "is constant in long blocks of rows, like a subject number"
    elif column.index == 0 and column.header is None and _starts_with_key(table):
        evidence = "rises in most rows or has few repeated integers, like a timestamp or an id"
    else:
        return
    key = column.name if column.header else column.index
    raise ValueError(
        f"{table.file}: column {column.name} {evidence}; "
        f'set "data.drop=[{key!r}]" if it is one, or "data.keep=[{key!r}]" if it is a measurement'
    )


def _classify_text(column: Column) -> str | None:
    name = " ".join(column.tokens)
    values = column.get_strings().drop_nulls()
    if has_row_index_header(column) and column.distinct_count == len(values):
        return ROW_NAME
    if _DATE_NAME.fullmatch(name) or _matches_mostly(values, _TIME_TEXT):
        return TIMESTAMP
    if _matches_mostly(values, _FILE_TEXT):
        return "file name"
    if _IDENTIFIER_NAME.fullmatch(name) or _matches_mostly(values, _ADDRESS_TEXT):
        return IDENTIFIER
    return None


def _classify_numbers(column: Column) -> str | None:
    name = " ".join(column.tokens)
    if _is_timestamp(column, name):
        return TIMESTAMP
    if not column.is_integer or np.nanmin(column.numbers) < -1:  # -1 may stand for an unknown id
        return None
    if _IDENTIFIER_NAME.fullmatch(name):
        return IDENTIFIER
    is_unnamed_first = column.index == 0 and not column.header
    has_counter_name = bool(column.header) and bool(_COUNTER_NAME.fullmatch(name))
    if _SERIAL_NUMBER_NAME.fullmatch(name) and column.distinct_count >= _MIN_SERIAL_NUMBER_COUNT:
        has_counter_name = True
    if has_row_index_header(column) and (column.distinct_count > len(column.numbers) / 2 or _is_ordered(column)):
        return ROW_NUMBER
    if has_counter_name and _is_ordered(column):
        return ROW_NUMBER
    if _is_counter(column) and (is_unnamed_first or has_counter_name or column.numbers.min() in (0, 1)):
        return ROW_NUMBER
    return None


def _is_timestamp(column: Column, name: str) -> bool:
    if _DATE_NAME.fullmatch(name):
        return "date" not in column.tokens or _is_ordered(column) or _get_median(column) > _MIN_DATE_NUMBER
    is_temperature = column.tokens[:1] == ["t"] and "T" in str(column.header)
    if _TIME_NAME.fullmatch(name) and not is_temperature:
        return _is_ordered(column) or _get_median(column) > _UNIX_TIME_RANGE_S[0]
    if _PARTIAL_TIME_NAME.search(name) and _has_steady_step(column):
        return True
    if column.header is not None and "time" not in column.tokens and column.tokens[-1:] != ["at"]:
        return False
    if not np.nanmax(column.numbers) > _UNIX_TIME_RANGE_S[0]:
        return False
    median = _get_median(column)
    is_in_seconds = _UNIX_TIME_RANGE_S[0] < median < _UNIX_TIME_RANGE_S[1]
    is_in_finer_unit = median > 1000 * _UNIX_TIME_RANGE_S[0]
    return (is_in_seconds or is_in_finer_unit) and (column.header is not None or _is_ordered(column))


def _get_median(column: Column) -> float:
    return float(np.nanmedian(column.numbers))


def _matches_mostly(values: pl.Series, pattern: str) -> bool:
    return values.str.contains(pattern).sum() >= _MIN_MATCH_FRACTION * len(values)


def _is_ordered(column: Column) -> bool:
    """Return whether most changes between rows have one direction. A clock may restart with each recording."""
    steps = np.diff(column.numbers[~column.is_missing])
    change_count = np.count_nonzero(steps)
    dominant_count = max(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0))
    return bool(change_count >= _MIN_COUNTER_LENGTH - 1 and dominant_count >= _MIN_MATCH_FRACTION * change_count)


def _has_steady_step(column: Column) -> bool:
    """Return whether most increases between rows are within 50% of their median, and few values decrease."""
    steps = np.diff(column.numbers[~column.is_missing])
    increases = steps[steps > 0]
    if not len(increases) or not _is_ordered(column):
        return False
    return bool((np.abs(increases / np.median(increases) - 1) <= 0.5).mean() >= _MIN_MATCH_FRACTION)


def _starts_with_key(table: Table) -> bool:
    """Return whether the first column rises in most rows, or is the only one of mostly distinct integers."""
    column = table.columns[0]
    if len(table) < _MIN_KEY_LENGTH:
        return False
    if (np.diff(column.numbers) > 0).mean() >= _MIN_MATCH_FRACTION:
        return True
    if not column.is_integer or column.distinct_count < _MIN_MATCH_FRACTION * len(table):
        return False
    return not any(other.is_integer and other.distinct_count > len(table) / 2 for other in table.columns[1:])


def _is_counter(column: Column) -> bool:
    """Return whether the column numbers the rows, which may since have been shuffled or filtered."""
    row_count = len(column.numbers)
    if not column.is_integer or not row_count - 1 <= np.ptp(column.numbers) <= 2 * row_count:
        return False
    if row_count >= _MIN_SHUFFLED_COUNTER_LENGTH:
        return column.distinct_count == row_count
    return row_count >= _MIN_COUNTER_LENGTH and bool((np.diff(column.numbers) == 1).all())


def _has_blocks(column: Column) -> bool:
    """Return whether each integer fills about one long block of consecutive rows."""
    if not column.is_integer:
        return False
    block_count = np.count_nonzero(np.diff(column.numbers)) + 1
    return bool(1 < block_count <= min(3 * column.distinct_count, len(column.numbers) / _MIN_BLOCK_LENGTH))
