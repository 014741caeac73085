"""Detects numbers that loggers write for a missing value."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_NINES = (999, 999.9, 9999, 9999.9, 99999)
_SENTINEL_VALUES = np.float32([-200, -99.9, -32768, 32767, 65535, *_NINES, *(-value for value in _NINES)])
_MIN_DISTINCT_COUNT = 11  # fewer values may be category codes
_MIN_MAGNITUDE_RATIO = 4  # of a sentinel to the nearest other value


def check_sentinel(values: NDArray[Any], source_name: str) -> None:
    """Raise ValueError, naming `source_name`, if a conventional sentinel repeats far from all other `values`."""
    for extreme in (np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)):
        if np.float32(extreme) not in _SENTINEL_VALUES:
            continue
        distinct_values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        is_other = distinct_values != extreme
        sentinel_count = counts[~is_other].sum()
        if sentinel_count < 2 or len(distinct_values) < _MIN_DISTINCT_COUNT:
            continue
        if (distinct_values[is_other] / extreme).max() < 1 / _MIN_MAGNITUDE_RATIO:
            raise ValueError(
                f"{source_name} has {extreme:g} in {sentinel_count:,} cells, far from its other values; set "
                f'"data.missing_markers=[{extreme:g}]" if that marks a missing value, or "data.missing_markers=[]" '
                "if it is a measurement"
            )
