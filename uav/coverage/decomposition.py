"""Boustrophedon decomposition of an area: strips, the tracks in them, passes of tracks, and cells of passes.

Points are x + iy, in a frame in which the tracks are parallel to x.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from uav.geometry.intervals import EPSILON_M, Intervals, intersect_scanlines, project_bands
from uav.geometry.paths import Array

_OVERSHOOT_SPACINGS = 0.25  # the shortest footprint extends this far beyond a track's end
_NEGLIGIBLE_AREA_FRACTION = 2e-4  # gets no track of its own
_PATCH_OFFSET_M = 0.5  # between an obstacle and a patch that runs along it
_PATCH_RANGE_SPACINGS = 0.7  # the largest distance between a patch and the point that it covers
_PROBE_FRACTION = 0.25  # of the overshoot: the distance around a probed point that is not probed again

# Indices into `Pass.overlaps_m`
_BELOW = 0
_ABOVE = 1


@dataclass(frozen=True)
class Strips:
    """An area divided into strips of equal width, each with a row of tracks along its centre line.

    Where an obstacle blocks the centre line, off-centre tracks called *patches* cover the ground beside it.

    Attributes:
        edges_m: The edges of the area.
        borders_m: [strip + 1], the y of the strips' borders in ascending order.
        obstacle_edges_m: The edges of the region that no track may enter.
        min_overshoot_m: Half the length of the camera's footprint at the lowest altitude.
    """

    edges_m: Array
    area_m2: float
    borders_m: Array
    obstacle_edges_m: Array
    min_overshoot_m: float

    @property
    def spacing_m(self) -> float:
        return float(self.borders_m[1] - self.borders_m[0])

    @property
    def overshoot_m(self) -> float:
        """The distance beyond the end of a track up to which the camera covers the ground."""
        return max(_OVERSHOOT_SPACINGS * self.spacing_m, self.min_overshoot_m)

    def compute_tracks(self) -> tuple[Intervals, Array]:
        """Return the tracks, whose rows are strip indices, and the y of each track."""
        centres_y_m = (self.borders_m[:-1] + self.borders_m[1:]) / 2
        required = project_bands(self.edges_m, self.borders_m[:-1], self.borders_m[1:])
        # A corner that barely enters a strip gives a very short interval.
        is_tip = required.lengths_m < _OVERSHOOT_SPACINGS * self.spacing_m
        required = required[~is_tip] + self._drop_negligible(required[is_tip], self.spacing_m)
        tracks = required - intersect_scanlines(self.obstacle_edges_m, centres_y_m)
        tracks_y_m = centres_y_m[tracks.row]
        if tracks.lengths_m.sum() > required.lengths_m.sum() - EPSILON_M:
            return tracks, tracks_y_m

        # Patches are computed by half strip, since any line within a half strip covers its whole width.
        half_borders_m = np.linspace(self.borders_m[0], self.borders_m[-1], 2 * len(centres_y_m) + 1)
        uncovered = self._find_uncovered_intervals(tracks, half_borders_m)
        if not len(uncovered):
            return tracks, tracks_y_m
        patches, patches_y_m = self._compute_patches(uncovered, half_borders_m)
        return tracks + patches.replace_rows(patches.row // 2), np.append(tracks_y_m, patches_y_m)

    def _find_uncovered_intervals(self, tracks: Intervals, half_borders_m: Array) -> Intervals:
        """Return the parts of the area that `tracks` do not cover. Their rows are half-strip indices."""
        covered = tracks.extend_ends(self.overshoot_m)
        covered_halves = covered.replace_rows(2 * covered.row) + covered.replace_rows(2 * covered.row + 1)
        uncovered = project_bands(self.edges_m, half_borders_m[:-1], half_borders_m[1:]) - covered_halves
        return self._drop_negligible(uncovered, self.spacing_m / 2)

    def _drop_negligible(self, intervals: Intervals, width_m: float) -> Intervals:
        """Drop the shortest intervals while their total area, at a width of `width_m`, is negligible."""
        order = np.argsort(intervals.lengths_m)
        cumulative_areas_m2 = np.cumsum(intervals.lengths_m[order]) * width_m
        return intervals[order[cumulative_areas_m2 > _NEGLIGIBLE_AREA_FRACTION * self.area_m2]]

    def _compute_patches(self, uncovered: Intervals, half_borders_m: Array) -> tuple[Intervals, Array]:
        """Return patches for the `uncovered` intervals of half strips, where obstacles allow, and the y of each."""
        patches = uncovered[np.arange(0)]
        patches_y_m = np.empty(0)
        candidates = uncovered
        # The strip's border is tried first, since it is farthest from the obstacle that blocks the centre line.
        lines_y_m = half_borders_m[uncovered.row + uncovered.row % 2]
        while True:
            blocked = intersect_scanlines(self.obstacle_edges_m, lines_y_m)
            # Its rows are candidate indices.
            unblocked_intervals = candidates.replace_rows(np.arange(len(candidates))) - blocked
            new_patches = unblocked_intervals.replace_rows(candidates.row[unblocked_intervals.row])
            patches += new_patches
            patches_y_m = np.append(patches_y_m, lines_y_m[unblocked_intervals.row])
            uncovered -= new_patches.extend_ends(self.overshoot_m)
            if not len(uncovered):
                return patches, patches_y_m
            probes_x_m = (uncovered.low_m + uncovered.high_m) / 2
            probes_y_m = half_borders_m[uncovered.row] + self.spacing_m / 4
            indices, lines_y_m = self._find_free_lines(probes_x_m, probes_y_m)
            candidates = uncovered[indices]
            probed = Intervals(uncovered.row, probes_x_m, probes_x_m)
            uncovered -= probed.extend_ends(_PROBE_FRACTION * self.overshoot_m)

    def _find_free_lines(self, x_m: Array, y_m: Array) -> tuple[Array, Array]:
        """Return the indices of the points that are visible from a free y at the same x, and the nearest such y.

        The points lie on the centre lines of half strips. A line outside a half strip still covers the ground beside
        an obstacle.
        """
        visible = Intervals(np.arange(len(x_m)), y_m, y_m).extend_ends(_PATCH_RANGE_SPACINGS * self.spacing_m)
        transposed_edges_m = 1j * self.obstacle_edges_m[:, ::-1].conj()  # swaps x and y
        gaps = visible - intersect_scanlines(transposed_edges_m, x_m)
        offsets_m = np.minimum(_PATCH_OFFSET_M, gaps.lengths_m / 2)
        lines_y_m = np.clip(y_m[gaps.row], gaps.low_m + offsets_m, gaps.high_m - offsets_m)
        order = np.argsort(np.abs(lines_y_m - y_m[gaps.row]))
        indices, nearest = np.unique(gaps.row[order], return_index=True)
        return indices, lines_y_m[order[nearest]]


@dataclass(eq=False)
class Pass:
    """Tracks of one strip that are flown consecutively.

    Attributes:
        points_m: The ends of the tracks, from left to right.
        low_m: The minimum x.
        high_m: The maximum x.
        overlaps_m: For the rows below and above, the length of the overlap in x with each adjacent pass.
    """

    row: int
    points_m: list[complex]
    low_m: float
    high_m: float
    overlaps_m: tuple[dict["Pass", float], dict["Pass", float]] = field(default_factory=lambda: ({}, {}))

    def find_mutual_neighbour(self, side: int) -> "Pass | None":
        """Return the pass on `side` that overlaps this one most, if this one also overlaps that one most."""
        overlaps_m = self.overlaps_m[side]
        if not overlaps_m:
            return None
        neighbour = max(overlaps_m, key=overlaps_m.__getitem__)
        reverse_overlaps_m = neighbour.overlaps_m[1 - side]
        is_mutual = max(reverse_overlaps_m, key=reverse_overlaps_m.__getitem__) is self
        return neighbour if is_mutual else None


Cell = list[Pass]  # on consecutive rows, from the bottom to the top


def group_into_passes(
    tracks: Intervals, tracks_y_m: Array, max_hop_m: float, compute_distance_m: Callable[[complex, complex], float]
) -> list[Pass]:
    """Return the passes, sorted by row and left end. Each track extends the pass with the shortest hop to it.

    Args:
        max_hop_m: A track starts a new pass if every hop to it is longer.
        compute_distance_m: Returns the length of the shortest path between two points.
    """
    order = np.lexsort((tracks.low_m, tracks.row))
    columns = [column[order].tolist() for column in (tracks.row, tracks.low_m, tracks.high_m, tracks_y_m)]
    passes: list[Pass] = []
    open_passes: list[Pass] = []
    for row, low_m, high_m, y_m in zip(*columns, strict=True):
        ends_m = [complex(low_m, y_m), complex(high_m, y_m)]
        open_passes = [
            candidate
            for candidate in open_passes
            if candidate.row == row and low_m - candidate.points_m[-1].real <= max_hop_m
        ]
        last_points_m = [candidate.points_m[-1] for candidate in open_passes]
        # Flying back for the other side of a hole does not count, since no other pass would get there.
        hops_m = [compute_distance_m(last_m, ends_m[0]) - max(last_m.real - low_m, 0) for last_m in last_points_m]
        if hops_m and min(hops_m) <= max_hop_m:
            nearest = open_passes[hops_m.index(min(hops_m))]
            nearest.points_m += ends_m
            nearest.high_m = max(nearest.high_m, high_m)
        else:
            passes.append(Pass(row, ends_m, low_m, high_m))
            open_passes.append(passes[-1])
    return passes


def group_into_cells(passes: list[Pass]) -> list[Cell]:
    """Return the cells, which end where the area splits or merges. `passes` are sorted by row and left end."""
    passes_by_row: dict[int, list[Pass]] = {}
    for row_pass in passes:
        passes_by_row.setdefault(row_pass.row, []).append(row_pass)
    for row, lower_passes in passes_by_row.items():
        _record_overlaps(lower_passes, passes_by_row.get(row + 1, []))

    cells: list[Cell] = []
    cell_by_pass: dict[Pass, Cell] = {}
    for upper in passes:
        lower = upper.find_mutual_neighbour(_BELOW)
        if lower and not _is_branching(lower, _ABOVE) and not _is_branching(upper, _BELOW):
            cell = cell_by_pass[lower]
        else:
            cell = []
            cells.append(cell)
        cell.append(upper)
        cell_by_pass[upper] = cell
    return cells


def _is_branching(row_pass: Pass, side: int) -> bool:
    """Return whether `row_pass` overlaps several passes on `side`, one of which has no mutual neighbour on its row."""
    neighbours = row_pass.overlaps_m[side]
    return len(neighbours) > 1 and not all(neighbour.find_mutual_neighbour(1 - side) for neighbour in neighbours)


def _record_overlaps(lower_passes: list[Pass], upper_passes: list[Pass]) -> None:
    """Fill in `overlaps_m` between the passes of two adjacent rows, both sorted by left end."""
    first_index = 0
    for lower in lower_passes:
        while first_index < len(upper_passes) and upper_passes[first_index].high_m < lower.low_m - EPSILON_M:
            first_index += 1
        for index in range(first_index, len(upper_passes)):
            upper = upper_passes[index]
            if upper.low_m > lower.high_m + EPSILON_M:
                break
            overlap_m = min(lower.high_m, upper.high_m) - max(lower.low_m, upper.low_m)
            lower.overlaps_m[_ABOVE][upper] = overlap_m
            upper.overlaps_m[_BELOW][lower] = overlap_m


def list_traversals_m(cell: Cell) -> list[Array]:
    """Return the four back-and-forth traversals of `cell`, each as the ends of its tracks in flight order.

    Traversals 2k and 2k + 1 are the reverse of each other.
    """
    traversals_m = []
    for first_direction in (1, -1):
        direction = first_direction
        ends_m: list[complex] = []
        for row_pass in cell:
            ends_m += row_pass.points_m[::direction]
            direction = -direction
        traversal_m = np.array(ends_m)
        traversals_m += [traversal_m, traversal_m[::-1]]
    return traversals_m
