"""Chooses the label column of a table."""

import re
from collections.abc import Sequence

import numpy as np

from learning.data.class_labels import MAX_PLAIN_CLASS_COUNT, is_regression_target
from learning.data.tables.columns import Column, Table, format_names
from learning.data.tables.header import LABEL_NAMES

# These tokens never choose between two columns of classes. They only confirm that a single one is the label.
_CLASS_TOKEN = re.compile(
    "labels?|class|target|action|activity|anomaly|category|condition|diagnosis|digit|exercise|failure|fault|gesture"
    "|kind|letter|occupancy|posture|quality|species|state|status|variety"
)
_TARGET_TOKENS = frozenset({"target", "outcome", "output", "response", "price", "rul"})
_MAX_NARROW_COLUMN_COUNT = 100  # a wider table without names has its numeric label near one end


def find_named_labels(columns: Sequence[Column]) -> list[Column]:
    """Return the columns named like `label`, else like `class_id`, else a `y` that is not a coordinate."""
    exact_matches = [column for column in columns if " ".join(column.tokens) in LABEL_NAMES]
    if exact_matches:
        return exact_matches
    label_tokens = {*LABEL_NAMES, "id", "name"}
    compound_matches = [
        column for column in columns if label_tokens >= set(column.tokens) and set(column.tokens) & set(LABEL_NAMES)
    ]
    if compound_matches or any({"x", "z"}.intersection(column.tokens) for column in columns):
        return compound_matches
    return [column for column in columns if column.tokens == ["y"]]


def has_class_name(column: Column) -> bool:
    return any(map(_CLASS_TOKEN.fullmatch, column.tokens))


def find_label_candidates(columns: Sequence[Column]) -> list[Column]:
    """Return the columns whose values could be classes."""
    candidates = []
    for column in columns:
        if column.is_numeric and not column.is_integer:
            continue
        if not 2 <= column.distinct_count <= len(column.numbers) / 2:
            continue
        if column.is_numeric and not _could_be_class_ids(column, columns):
            continue
        if column.is_numeric or np.isfinite(column.numbers).mean() < 0.5 or column.distinct_count <= 10:
            candidates.append(column)
    return candidates


def choose_label(table: Table, columns: Sequence[Column], *, has_pixels: bool = False) -> Column:
    """Return the only one of `columns` that could be the label, or the last if none could.

    Args:
        columns: The columns of `table`, without identifiers.
        has_pixels: Whether the features are one block of columns, so that the label is at either end.

    Raises:
        ValueError: If several columns could be the label.
    """
    is_wide_matrix = not table.has_names and len(columns) > _MAX_NARROW_COLUMN_COUNT
    end_count = 1 if has_pixels else 2
    end_columns = {*columns[:end_count], *columns[-end_count:]}
    candidates = find_label_candidates(columns)
    if has_pixels or is_wide_matrix:
        candidates = [column for column in candidates if column in end_columns or not column.is_numeric]
    if not candidates:
        return columns[-1]
    if len(candidates) == 1 and not has_pixels:
        candidates += _find_regression_targets(candidates[0], columns)
    if len(candidates) > 1:
        raise ValueError(
            f"{table.file}: no column is named {' or '.join(LABEL_NAMES)}, and several could be the label: "
            f"{format_names(column.name for column in candidates)}. Set data.label to a name or an index from 0"
        )
    return candidates[0]


def _could_be_class_ids(column: Column, columns: Sequence[Column]) -> bool:
    has_many_values = column.distinct_count > MAX_PLAIN_CLASS_COUNT
    if has_many_values and column not in (columns[0], columns[-1]) and not has_class_name(column):
        return False
    is_present = ~column.is_missing
    _, counts = np.unique(column.numbers[is_present], return_counts=True)
    max_singleton_fraction = 0.1 if has_many_values else 0.5
    if (counts == 1).mean() > max_singleton_fraction:
        return False
    features = (other.numbers[is_present] for other in columns if other is not column)
    return not is_regression_target(column.numbers[is_present], features, is_declared=has_class_name(column))


def _find_regression_targets(candidate: Column, columns: Sequence[Column]) -> list[Column]:
    """Return the columns that may be the intended target, of which `candidate` would only be a categorical feature."""
    numeric_columns = [column for column in columns if column is not candidate and column.is_numeric]
    named_targets = [column for column in numeric_columns if _TARGET_TOKENS.intersection(column.tokens)]
    is_last = candidate is columns[-1]
    if named_targets and not (is_last and has_class_name(candidate)):
        return named_targets
    if is_last or has_class_name(candidate) or not numeric_columns:
        return []
    if candidate.is_numeric and (candidate is not columns[0] or np.nanmin(candidate.numbers) > 1):
        return numeric_columns[-1:]  # class ids that are not last come first, and start at 0 or 1
    if _ends_with_similar_names(numeric_columns):
        return []
    has_floats = not all(column.is_integer for column in numeric_columns)
    is_integer_among_floats = has_floats and numeric_columns[-1].is_integer
    if candidate.header is None and not is_integer_among_floats:
        return []
    return numeric_columns[-1:]


def _ends_with_similar_names(columns: Sequence[Column]) -> bool:
    """Return whether the last two names differ only in a number or an axis, as `f8` and `f9` or `ay` and `az` do."""
    stems = [re.sub(r"\d+|[xyz]", "#", column.header.lower()) for column in columns[-2:] if column.header]
    return len(stems) == 2 and stems[0] == stems[1] and "#" in stems[0]
