"""Bilinear grids of heights, and height profiles along straight legs over them.

Values are at the nodes of a regular grid, indexed [row, column]. NaN marks a missing value.
"""

import numpy as np

from uav.geometry.intervals import expand_ranges
from uav.geometry.paths import Array

# From this recursion depth on, `simplify_profile` also bisects intervals with more samples than this.
_BISECTION_DEPTH = 12
_MAX_UNBISECTED_SAMPLES = 64


def interpolate_bilinear(values: Array, columns: Array, rows: Array) -> Array:
    """Return `values` at fractional indices, which are clamped to the grid."""
    row_count, column_count = values.shape
    columns = np.clip(columns, 0, column_count - 1)
    rows = np.clip(rows, 0, row_count - 1)
    left = np.minimum(columns.astype(np.intp), column_count - 2)
    top = np.minimum(rows.astype(np.intp), row_count - 2)
    index = top * column_count + left
    column_fraction = columns - left
    upper = values.take(index)
    upper += column_fraction * (values.take(index + 1) - upper)
    lower = values.take(index + column_count)
    lower += column_fraction * (values.take(index + (column_count + 1)) - lower)
    return np.asarray(upper + (rows - top) * (lower - upper))


def limit_steps(values: Array, max_column_step: float, max_row_step: float) -> Array:
    """Return the lowest grid that is nowhere below `values` and whose adjacent nodes differ by at most these steps.

    Missing values are filled.
    """
    result = np.where(np.isnan(values), -np.inf, values)
    for view, max_step in ((result, max_column_step), (result.T, max_row_step)):
        ramp = max_step * np.arange(view.shape[1])
        for directed in (view, view[:, ::-1]):
            np.maximum(directed, np.maximum.accumulate(directed + ramp, axis=1) - ramp, out=directed)
    return result


def reduce_cell_corners(values: Array) -> Array:
    """Return the maximum of each cell's four nodes, or NaN if one is missing."""
    by_column = np.maximum(values[:, :-1], values[:, 1:])
    return np.asarray(np.maximum(by_column[:-1], by_column[1:]))


def sample_profile(heights_m: Array, columns: Array, rows: Array, is_connected: Array, max_error_m: float) -> Array:
    """Return positions along a polyline between which the grid's surface is linear within `max_error_m`.

    Args:
        heights_m: [row, column].
        columns: [vertex], the polyline's fractional column indices.
        rows: [vertex], likewise.
        is_connected: [vertex - 1], false for a segment that only leads to the next leg and needs no samples.

    Returns:
        Fractional vertex indices in ascending order, with all the integers.
    """
    vertex_index = np.arange(len(columns), dtype=float)
    crossings = [
        _find_crossings(columns, is_connected, heights_m.shape[1]),
        _find_crossings(rows, is_connected, heights_m.shape[0]),
    ]
    positions = np.sort(np.concatenate([vertex_index, *crossings]), kind="stable")
    # Within a cell the profile is a parabola, which is furthest from its chord at the midpoint.
    dense_positions = np.empty(2 * len(positions) - 1)
    dense_positions[::2] = positions
    dense_positions[1::2] = (positions[:-1] + positions[1:]) / 2
    dense_m = interpolate_bilinear(
        heights_m, np.interp(dense_positions, vertex_index, columns), np.interp(dense_positions, vertex_index, rows)
    )
    error_m = np.abs(dense_m[1::2] - (dense_m[:-1:2] + dense_m[2::2]) / 2)
    error_m[~is_connected[np.minimum(positions[:-1].astype(int), len(is_connected) - 1)]] = 0
    part_counts = np.maximum(np.ceil(np.sqrt(error_m / max_error_m)), 1).astype(int)
    interval_index, part_index = expand_ranges(0, part_counts)
    steps = np.diff(positions) / part_counts
    return np.append(positions[interval_index] + part_index * steps[interval_index], positions[-1])


def _find_crossings(coordinates: Array, is_connected: Array, node_count: int) -> Array:
    """Return the fractional vertex indices at which `coordinates` passes an integer from 0 to `node_count` - 1."""
    starts = coordinates[:-1]
    ends = coordinates[1:]
    first = np.maximum(np.floor(np.minimum(starts, ends)) + 1, 0)
    stop = np.minimum(np.ceil(np.maximum(starts, ends)), node_count)
    segment_index, offset = expand_ranges(0, np.where(is_connected, np.maximum(stop - first, 0), 0).astype(int))
    fraction = ((first - starts)[segment_index] + offset) / (ends - starts)[segment_index]
    return np.asarray(segment_index + fraction)


def simplify_profile(positions: Array, heights_m: Array, is_required: Array, tolerance_m: float) -> Array:
    """Return a mask of the samples to keep, so that the lines between them pass all within `tolerance_m` vertically.

    This is the Douglas-Peucker algorithm, with one pass over all open intervals for each recursion depth.
    `positions` ascends, and `is_required` includes the first and the last sample.
    """
    is_selected = is_required.copy()
    active = np.arange(len(positions))
    depth = 0
    while len(active):
        active_positions = positions[active]
        active_m = heights_m[active]
        knots = np.flatnonzero(is_selected[active])
        lengths = np.diff(knots, append=len(active))
        error_m = np.abs(active_m - np.interp(active_positions, active_positions[knots], active_m[knots]))
        error_m[knots] = 0
        max_error_m = np.maximum.reduceat(error_m, knots)
        is_open = max_error_m > tolerance_m
        is_active = np.repeat(is_open, lengths)
        is_split = is_active & (error_m == np.repeat(max_error_m, lengths))
        candidates = np.flatnonzero(is_split)
        is_selected[active[candidates[np.searchsorted(candidates, knots[is_open])]]] = True
        if depth >= _BISECTION_DEPTH:  # periodic terrain would otherwise take one pass for each period
            is_selected[active[(knots + lengths // 2)[is_open & (lengths > _MAX_UNBISECTED_SAMPLES)]]] = True
        is_active[knots[1:][is_open[:-1]]] = True
        active = active[is_active]
        depth += 1
    return is_selected
