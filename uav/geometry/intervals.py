"""Vectorised interval sets on many rows, and the intervals in which horizontal lines or bands meet a polygon.

A polygon is given as `edges_m`, in the format of `uav.geometry.complex_plane.extract_edges_m`. Apart from sorting,
every function runs in time linear in the edge count and in the size of its result.
"""

from dataclasses import dataclass

import numpy as np

from uav.geometry.paths import Array

EPSILON_M = 1e-6  # far above rounding errors, and far below a camera's resolution


@dataclass(frozen=True)
class Intervals:
    """Intervals of x, each on a row. All arrays are indexed by interval."""

    row: Array
    low_m: Array
    high_m: Array

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, selection: Array) -> "Intervals":
        return Intervals(self.row[selection], self.low_m[selection], self.high_m[selection])

    def __add__(self, other: "Intervals") -> "Intervals":
        """Return the concatenation. Overlapping intervals are not merged."""
        return Intervals(
            np.append(self.row, other.row), np.append(self.low_m, other.low_m), np.append(self.high_m, other.high_m)
        )

    def __sub__(self, other: "Intervals") -> "Intervals":
        """Return the set difference on each row, sorted and merged."""
        # One interval of `other` outweighs all intervals of `self` together.
        weights = np.repeat([1, -len(self) - 1], [len(self), len(other)])
        return _merge_weighted(self + other, weights)

    @property
    def lengths_m(self) -> Array:
        return np.asarray(self.high_m - self.low_m)

    def replace_rows(self, row: Array) -> "Intervals":
        return Intervals(row, self.low_m, self.high_m)

    def extend_ends(self, distance_m: float) -> "Intervals":
        return Intervals(self.row, self.low_m - distance_m, self.high_m + distance_m)


def expand_ranges(starts: Array | int, stops: Array) -> tuple[Array, Array]:
    """Concatenate `range(starts[i], stops[i])` over all i, and return each element's i and its value."""
    counts = np.maximum(stops - starts, 0)
    range_index = np.repeat(np.arange(len(counts)), counts)
    offsets = np.cumsum(counts) - counts - starts
    return range_index, np.arange(len(range_index)) - offsets[range_index]


def intersect_scanlines(edges_m: Array, lines_y_m: Array) -> Intervals:
    """Return the intervals in which each line y = `lines_y_m[row]` is inside the polygon."""
    order = np.argsort(lines_y_m)
    sorted_y_m = lines_y_m[order]
    min_y_m, max_y_m = _compute_y_ranges_m(edges_m)
    edge_index, rank = expand_ranges(np.searchsorted(sorted_y_m, min_y_m), np.searchsorted(sorted_y_m, max_y_m))
    starts_m, ends_m = edges_m[edge_index].T
    row = order[rank]
    crossings_x_m = _interpolate_x_m(starts_m, ends_m, lines_y_m[row])
    winding_changes = np.where(ends_m.imag < starts_m.imag, 1, -1)
    return _find_positive_intervals(row, crossings_x_m, winding_changes)


def project_bands(edges_m: Array, bottoms_m: Array, tops_m: Array) -> Intervals:
    """Return the projection onto x of the polygon's part in each horizontal band, sorted and merged.

    Args:
        bottoms_m: The lower y of each band. The bands ascend and do not overlap.
        tops_m: The upper y of each band.
    """
    # An edge along a border belongs to neither band.
    bottoms_m = bottoms_m + EPSILON_M
    tops_m = tops_m - EPSILON_M
    min_y_m, max_y_m = _compute_y_ranges_m(edges_m)
    edge_index, row = expand_ranges(np.searchsorted(tops_m, min_y_m), np.searchsorted(bottoms_m, max_y_m))
    starts_m, ends_m = edges_m[edge_index].T
    start_x_m = _interpolate_x_m(starts_m, ends_m, np.clip(starts_m.imag, bottoms_m[row], tops_m[row]))
    end_x_m = _interpolate_x_m(ends_m, starts_m, np.clip(ends_m.imag, bottoms_m[row], tops_m[row]))
    edge_intervals = Intervals(row, np.minimum(start_x_m, end_x_m), np.maximum(start_x_m, end_x_m))
    # At an x without an edge in the band, the polygon fills the band's whole height or none of it.
    intervals = edge_intervals + intersect_scanlines(edges_m, (bottoms_m + tops_m) / 2)
    return _merge_weighted(intervals, np.ones(len(intervals), int))


def _compute_y_ranges_m(edges_m: Array) -> tuple[Array, Array]:
    start_y_m, end_y_m = edges_m.imag.T
    return np.minimum(start_y_m, end_y_m), np.maximum(start_y_m, end_y_m)


def _interpolate_x_m(starts_m: Array, ends_m: Array, y_m: Array) -> Array:
    """Return the x at which each edge has the given y. A horizontal edge gives the x of its start."""
    steps_m = ends_m - starts_m
    divisors_m = np.where(steps_m.imag, steps_m.imag, 1)
    return np.asarray(starts_m.real + steps_m.real * (y_m - starts_m.imag) / divisors_m)


def _merge_weighted(intervals: Intervals, weights: Array) -> Intervals:
    """Return where the sum of the weights of the overlapping `intervals` is positive."""
    bounds_m = np.append(intervals.low_m, intervals.high_m)
    return _find_positive_intervals(np.tile(intervals.row, 2), bounds_m, np.append(weights, -weights))


def _find_positive_intervals(row: Array, x_m: Array, changes: Array) -> Intervals:
    """Return where the cumulative sum of `changes` along x is positive. The changes on each row sum to 0."""
    # Increments are sorted before decrements at the same x, so that touching intervals are merged.
    order = np.argsort(x_m - np.sign(changes) * EPSILON_M / 10)
    # NumPy uses radix sort for small integer types, which makes this several times as fast as lexsort.
    row_dtype = np.min_scalar_type(row.max(initial=0))
    order = order[np.argsort(row[order].astype(row_dtype), kind="stable")]
    is_positive = np.cumsum(changes[order]) > 0
    transitions = order[np.diff(is_positive, prepend=False)]
    intervals = Intervals(row[transitions[::2]], x_m[transitions[::2]], x_m[transitions[1::2]])
    return intervals[intervals.lengths_m > EPSILON_M]
