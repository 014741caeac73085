"""Vectorised estimates of flight times for many directions and track counts, without building the routes.

The lengths are exact for a convex area. They omit the detours around holes and the order of cells.
"""

import numpy as np
from shapely import MultiPolygon, Polygon

from uav.coverage.speed_profile import SpeedProfile, compute_track_count
from uav.geometry.complex_plane import extract_edges_m, to_complex
from uav.geometry.intervals import Intervals, expand_ranges, project_bands
from uav.geometry.paths import Array

_SPACING_COUNT = 24
# Relative to the widest swath, or to the square root of the area if that is smaller. The second tolerance is used if
# the first leaves more than _MAX_EDGE_COUNT edges.
_SIMPLIFICATION_TOLERANCES = (0.01, 0.1)
_MAX_EDGE_COUNT = 500
_EXTRA_CELL_SPACINGS = 1.5  # the length that one more cell adds to a row, for its turns and the return from it
_BATCH_SIZE = 200_000  # edges and rows; bounds the memory


class TimeEstimator:
    """Estimates the time in which one UAV flies from the server, sweeps `area` and returns.

    Attributes:
        spacings_m: The track spacings that can be optimal, in ascending order.
    """

    def __init__(self, area: Polygon | MultiPolygon, profile: SpeedProfile) -> None:
        self._profile = profile
        self._is_multipart = isinstance(area, MultiPolygon) and len(area.geoms) > 1
        for relative_tolerance in _SIMPLIFICATION_TOLERANCES:
            tolerance_m = relative_tolerance * min(profile.swaths_m[-1], area.area**0.5)
            self._edges_m = extract_edges_m(area.simplify(tolerance_m))
            if len(self._edges_m) <= _MAX_EDGE_COUNT:
                break
        terrain = profile.surface.terrain
        self._gradients = to_complex(terrain.sample_gradients(area)) if terrain else np.zeros(1)
        self._hull_m = extract_edges_m(area.convex_hull)[:, 0]

        spacings_m = np.geomspace(profile.swaths_m[0], profile.swaths_m[-1], _SPACING_COUNT)
        speeds_mps = profile.interpolate_speed_mps(spacings_m)
        # A sweep is at least area / spacing long, and longer by at most about the perimeter.
        min_lengths_m = area.area / spacings_m
        upper_bound_s = np.min((min_lengths_m + area.length) / speeds_mps)
        self.spacings_m = spacings_m[min_lengths_m / speeds_mps <= upper_bound_s]

    def find_side_directions_deg(self, count: int) -> Array:
        """Return up to `count` distinct directions of the longest sides of the area and of its convex hull."""
        sides_m = np.append(np.diff(self._edges_m), self._hull_m - np.roll(self._hull_m, 1))
        directions_deg = np.angle(sides_m[np.argsort(-np.abs(sides_m))], deg=True) % 180
        _, first_indices = np.unique(directions_deg.round(6) % 180, return_index=True)
        return np.asarray(directions_deg[np.sort(first_indices)[:count]])

    def estimate_times(self, directions_deg: Array, spacings_m: Array) -> tuple[Array, Array]:
        """Return the track counts and the times in seconds, both as [direction, spacing]."""
        direction_count = len(directions_deg)
        rotations = np.exp(-1j * np.radians(directions_deg))  # from the ground frame to the track frame
        hull_y_m = (np.imag(self._hull_m * rotation) for rotation in rotations)
        min_y_m, max_y_m = np.array([(y_m.min(), y_m.max()) for y_m in hull_y_m]).T
        widths_m = max_y_m - min_y_m
        track_counts = compute_track_count(widths_m[:, None], spacings_m)

        # Many spacings give the same count in a small field, so each (count, direction) is estimated only once.
        keys = track_counts * direction_count + np.arange(direction_count)[:, None]
        unique_keys, inverse_indices = np.unique(keys, return_inverse=True)
        unique_counts, direction_indices = np.divmod(unique_keys, direction_count)
        total_size = (unique_counts + len(self._edges_m)).sum()
        batch_count = min(len(unique_keys), 1 + total_size // _BATCH_SIZE)
        times_s = []
        for batch in np.array_split(np.arange(len(unique_keys)), batch_count):
            indices = direction_indices[batch]
            times_s.append(
                self._estimate_batch_s(rotations[indices], min_y_m[indices], widths_m[indices], unique_counts[batch])
            )
        return track_counts, np.concatenate(times_s)[inverse_indices]

    def _estimate_batch_s(self, rotations: Array, min_y_m: Array, widths_m: Array, track_counts: Array) -> Array:
        """Return the time of each sweep. All arguments are indexed by sweep."""
        spacings_m = widths_m / track_counts
        speeds_mps = self._profile.interpolate_speed_mps(spacings_m)
        first_rows = np.cumsum(track_counts) - track_counts
        sweep_by_row, row_in_sweep = expand_ranges(0, track_counts)

        # A rotated copy of the area for each sweep is scaled and stacked along y, so that each strip is one unit high.
        rotated_edges_m = self._edges_m[..., None] * rotations
        stacked_edges = rotated_edges_m.real + 1j * ((rotated_edges_m.imag - min_y_m) / spacings_m + first_rows)
        rows = np.arange(len(sweep_by_row))
        tracks = project_bands(stacked_edges.transpose(0, 2, 1).reshape(-1, 2), rows, rows + 1)
        sweep_by_track = sweep_by_row[tracks.row]
        is_row_start = np.diff(tracks.row, prepend=-1) > 0

        row_lengths_m = self._sum_row_lengths_m(tracks, is_row_start, sweep_by_track, spacings_m)
        turn_counts = np.bincount(sweep_by_track, minlength=len(track_counts))
        row_times_s = row_lengths_m * self._compute_seconds_per_m(rotations, speeds_mps)
        row_times_s += turn_counts * self._profile.compute_turn_delay_s(spacings_m)

        # The arrays from here on have an entry for each row that has a track.
        rows = tracks.row[is_row_start]
        sweeps = sweep_by_track[is_row_start]
        y_m = min_y_m[sweeps] + (row_in_sweep[rows] + 0.5) * spacings_m[sweeps]
        is_row_end = np.roll(is_row_start, -1)
        row_ends_m = np.array([tracks.low_m[is_row_start], tracks.high_m[is_row_end]]) + 1j * y_m
        times_s = []
        for parity in (0, 1):  # of the rows that are flown from left to right
            entries_m, exits_m = np.where(rows % 2 == parity, row_ends_m, row_ends_m[::-1])
            hops_m, transits_m = _sum_connection_lengths_m(entries_m, exits_m, sweeps, len(track_counts))
            hops_m += self._profile.compute_penalty_m(row_lengths_m, hops_m)
            times_s.append(row_times_s + hops_m / speeds_mps + transits_m / self._profile.transit_speed_mps)
        return np.asarray(np.min(times_s, axis=0))

    def _sum_row_lengths_m(
        self, tracks: Intervals, is_row_start: Array, sweep_by_track: Array, spacings_m: Array
    ) -> Array:
        """Return each sweep's total length of tracks and of the gaps between the tracks of a row."""
        sweep_count = len(spacings_m)
        gaps_m = np.where(is_row_start, 0, tracks.low_m - np.roll(tracks.high_m, 1))
        # A narrow gap is crossed, and a wide one starts another cell.
        gap_costs_m = np.minimum(gaps_m, _EXTRA_CELL_SPACINGS * spacings_m[sweep_by_track])
        crossings_m = np.zeros(sweep_count)
        if self._is_multipart:  # a concavity can be bypassed, but the gap between two parts must be crossed once
            np.maximum.at(crossings_m, sweep_by_track, gaps_m - gap_costs_m)
        return np.asarray(np.bincount(sweep_by_track, tracks.lengths_m + gap_costs_m, sweep_count) + crossings_m)

    def _compute_seconds_per_m(self, rotations: Array, speeds_mps: Array) -> Array:
        """Return the mean time for a metre of track, which the rates of climb and descent lengthen on a slope."""
        slopes = np.abs((self._gradients[:, None] * rotations).real)
        uphill_s = np.maximum(1 / speeds_mps, slopes / self._profile.autopilot.climb_mps)
        downhill_s = np.maximum(1 / speeds_mps, slopes / self._profile.autopilot.descent_mps)
        return np.asarray((uphill_s + downhill_s).mean(0) / 2)


def _sum_connection_lengths_m(
    entries_m: Array, exits_m: Array, sweep_by_row: Array, sweep_count: int
) -> tuple[Array, Array]:
    """Return each sweep's total length of hops between rows, and of the flights from and to the server.

    Args:
        entries_m: The point x + iy at which each row is entered.
        exits_m: The point at which each row is left.
    """
    is_first_row = np.diff(sweep_by_row, prepend=-1) > 0
    is_last_row = np.roll(is_first_row, -1)
    hops_m = np.where(is_first_row, 0, np.abs(entries_m - np.roll(exits_m, 1)))
    transits_m = np.where(is_first_row, np.abs(entries_m), 0) + np.where(is_last_row, np.abs(exits_m), 0)
    return np.bincount(sweep_by_row, hops_m, sweep_count), np.bincount(sweep_by_row, transits_m, sweep_count)
