"""The division of one field among several UAVs by straight cuts, so that their flight times are about equal.

Cuts are compared by estimated times, since building the routes would be too expensive.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely
from shapely import MultiPolygon, Polygon

from uav.coverage.direction_search import estimate_best_time_s
from uav.coverage.speed_profile import SpeedProfile
from uav.geometry.complex_plane import extract_edges_m, to_complex, to_pairs
from uav.geometry.intervals import intersect_scanlines
from uav.geometry.paths import Array
from uav.geospatial.polygons import extract_polygons

_ANGLE_COUNT = 12
_SCANLINE_COUNT = 200  # for measuring the distribution of area across a cut
_ACCEPTABLE_IMBALANCE = 0.02
# These count the parts of all cut trees together, so that more UAVs get fewer trees.
_SCREENING_BUDGET = 72
_BALANCING_BUDGET = 9
_MAX_BALANCING_STEPS = 8
_INITIAL_GAIN = 1.3
_GAIN_DECREASE = 0.6
_GAIN_INCREASE = 1.25
_MAX_LOG_STEP = 0.5
# Of a UAV's initial weight. Where transit dominates, balancing would leave the farthest UAV too little ground to scan.
_MIN_RELATIVE_WEIGHT = 0.4


@dataclass(frozen=True)
class CutTree:
    """Parallel cuts along `direction_deg`, with a child for each slab between them. A leaf is one part."""

    direction_deg: float = 0.0
    children: tuple["CutTree", ...] = ()

    @classmethod
    def from_strips(cls, direction_deg: float, strip_count: int) -> "CutTree":
        return cls(direction_deg, (cls(),) * strip_count)

    @property
    def leaf_count(self) -> int:
        if not self.children:
            return 1
        return sum(child.leaf_count for child in self.children)

    def cut_area(self, area: Polygon | MultiPolygon, weights: Array) -> list[Polygon | MultiPolygon]:
        """Return a part for each leaf, with sizes about proportional to `weights`."""
        if not self.children:
            return [area]
        split_indices = np.cumsum([child.leaf_count for child in self.children[:-1]], dtype=int)
        weight_groups = np.split(weights, split_indices)
        slabs = _cut_into_slabs(area, self.direction_deg, weight_groups)
        parts = []
        for child, slab, child_weights in zip(self.children, slabs, weight_groups, strict=True):
            parts += child.cut_area(slab, child_weights)
        return parts


@dataclass(frozen=True)
class FieldSplit:
    """A field and its division into one part for each UAV.

    Attributes:
        weights: The relative size of each part.
        min_fractions: The fraction of the field below which `rebalance` shrinks no part.
    """

    field: Polygon | MultiPolygon
    cuts: CutTree
    weights: Array
    min_fractions: Array | float = 0

    @cached_property
    def parts(self) -> list[Polygon | MultiPolygon]:
        return self.cuts.cut_area(self.field, self.weights)

    def rebalance(self, times_s: Array, gains: Array | float) -> "FieldSplit":
        """Return the split after moving ground from parts that take more than the mean time to the others."""
        log_steps = np.clip(gains * np.log(times_s.mean() / times_s), -_MAX_LOG_STEP, _MAX_LOG_STEP)
        weights = self.weights * np.exp(log_steps)
        return replace(self, weights=np.maximum(weights, self.min_fractions * weights.sum()))


class _TimedSplit(NamedTuple):
    split: FieldSplit
    times_s: Array  # estimated, by part


def split_field(
    field: Polygon | MultiPolygon, profiles: Sequence[SpeedProfile], *, use_radial_strips: bool = False
) -> FieldSplit:
    """Return a split with a part for each of `profiles`.

    Args:
        use_radial_strips: Cut along the direction from the server to the field, so that each part has near and far
            ground. Otherwise several cut trees are compared.
    """
    uav_count = len(profiles)
    if uav_count == 1:
        return FieldSplit(field, CutTree(), np.ones(1))
    weights = np.array([profile.coverage_rates_m2_per_s.max() for profile in profiles], dtype=float)
    if use_radial_strips:
        radial_deg = float(np.angle(complex(*field.centroid.coords[0]), deg=True))
        trees = [CutTree.from_strips(radial_deg, uav_count)]
    else:
        trees = _list_cut_trees(field, weights, _SCREENING_BUDGET // uav_count)
    min_fractions = _MIN_RELATIVE_WEIGHT * weights / weights.sum()
    splits = [FieldSplit(field, tree, weights, min_fractions) for tree in trees]
    splits.sort(key=lambda split: _estimate_times_s(split, profiles).mean())
    best_splits = splits[: max(_BALANCING_BUDGET // uav_count, 2)]
    balanced = [_balance_by_estimates(split, profiles) for split in best_splits]
    return min(balanced, key=lambda candidate: candidate.times_s.mean() + candidate.times_s.max()).split


def _estimate_times_s(split: FieldSplit, profiles: Sequence[SpeedProfile]) -> Array:
    return np.array([estimate_best_time_s(part, profile) for part, profile in zip(split.parts, profiles, strict=True)])


def _balance_by_estimates(split: FieldSplit, profiles: Sequence[SpeedProfile]) -> _TimedSplit:
    """Move ground repeatedly from slow UAVs to fast ones, and return the best of the splits."""
    candidates = []
    gains = np.full(len(profiles), _INITIAL_GAIN)
    previous_slack_s = np.zeros(len(profiles))
    for _ in range(_MAX_BALANCING_STEPS):
        times_s = _estimate_times_s(split, profiles)
        candidates.append(_TimedSplit(split, times_s))
        if _compute_imbalance(times_s) <= _ACCEPTABLE_IMBALANCE / 3:
            break
        slack_s = times_s.mean() - times_s
        # Times have discontinuities and plateaus, so a UAV's gain grows until its slack changes sign, and then shrinks.
        gains[slack_s * previous_slack_s < 0] *= _GAIN_DECREASE
        gains[slack_s * previous_slack_s > 0] *= _GAIN_INCREASE
        split = split.rebalance(times_s, gains)
        previous_slack_s = slack_s
    return min(candidates, key=lambda candidate: _compute_cost_s(candidate.times_s))


def _compute_imbalance(times_s: Array) -> float:
    """Return the range of `times_s` relative to their maximum."""
    return float(np.ptp(times_s) / times_s.max())


def _compute_cost_s(times_s: Array) -> float:
    """Return the longest time, with a penalty for an imbalance above _ACCEPTABLE_IMBALANCE."""
    excess_imbalance = max(_compute_imbalance(times_s) - _ACCEPTABLE_IMBALANCE, 0)
    return float(times_s.max() * (1 + 3 * excess_imbalance))


def _list_cut_trees(field: Polygon | MultiPolygon, weights: Array, target_count: int) -> list[CutTree]:
    """Return about `target_count` trees: a recursive bisection, and grids along, across and oblique to the field."""
    corners_m = to_complex(shapely.get_coordinates(field.minimum_rotated_rectangle))
    axis_deg = float(np.angle(corners_m[1] - corners_m[0], deg=True))
    max_band_count = (len(weights) + 1) // 2
    band_counts = np.unique(np.geomspace(1, max_band_count, 6).round().astype(int)).tolist()
    angle_count = 2 * np.clip(target_count // (2 * len(band_counts)), 1, _ANGLE_COUNT // 2)
    trees = [_build_bisection_tree(field, weights, axis_deg)]
    for angle_deg in (axis_deg + np.arange(angle_count) * 180 / angle_count).tolist():
        for band_count in band_counts:
            weight_groups = np.array_split(weights, band_count)
            bands = tuple(CutTree.from_strips(angle_deg + 90, len(group)) for group in weight_groups)
            trees.append(CutTree(angle_deg, bands))
    return trees


def _build_bisection_tree(area: Polygon | MultiPolygon, weights: Array, axis_deg: float) -> CutTree:
    """Bisect recursively in the direction that gives the most compact halves, so that few parts span a concavity."""
    if len(weights) == 1:
        return CutTree()
    weight_groups = np.array_split(weights, 2)
    angles_deg = (axis_deg + np.arange(_ANGLE_COUNT) * 180 / _ANGLE_COUNT).tolist()
    halves_by_angle = {angle_deg: _cut_into_slabs(area, angle_deg, weight_groups) for angle_deg in angles_deg}
    best_deg = min(
        angles_deg, key=lambda angle_deg: sum(half.convex_hull.length for half in halves_by_angle[angle_deg])
    )
    children = tuple(
        _build_bisection_tree(half, group, axis_deg)
        for half, group in zip(halves_by_angle[best_deg], weight_groups, strict=True)
    )
    return CutTree(best_deg, children)


def _cut_into_slabs(
    area: Polygon | MultiPolygon, direction_deg: float, weight_groups: list[Array]
) -> list[Polygon | MultiPolygon]:
    """Cut `area` along `direction_deg` into a slab for each group, with a size proportional to the group's sum."""
    if len(weight_groups) == 1:
        return [area]
    rotation = np.exp(1j * np.radians(direction_deg))  # from a frame in which the cuts are parallel to x
    edges_m = extract_edges_m(area) / rotation

    # With a sample at each polygon's minimum and maximum y, no slab can lie entirely in a gap between polygons.
    polygons_y_m = [(extract_edges_m(polygon) / rotation).imag for polygon in shapely.get_parts(area)]
    extremes_y_m = np.array([(y_m.min(), y_m.max()) for y_m in polygons_y_m])
    samples_y_m = np.union1d(np.linspace(extremes_y_m.min(), extremes_y_m.max(), _SCANLINE_COUNT), extremes_y_m)
    chords = intersect_scanlines(edges_m, (samples_y_m[:-1] + samples_y_m[1:]) / 2)
    slice_areas_m2 = np.bincount(chords.row, chords.lengths_m, len(samples_y_m) - 1) * np.diff(samples_y_m)
    cumulative_areas_m2 = np.append(0, np.cumsum(slice_areas_m2))
    cumulative_weights = np.cumsum([group.sum() for group in weight_groups])
    target_areas_m2 = cumulative_weights[:-1] / cumulative_weights[-1] * cumulative_areas_m2[-1]
    cuts_y_m = np.interp(target_areas_m2, cumulative_areas_m2, samples_y_m)

    borders_y_m = np.array([samples_y_m[0] - 1, *cuts_y_m, samples_y_m[-1] + 1])
    left_m = edges_m.real.min() - 1 + 1j * borders_y_m
    right_m = edges_m.real.max() + 1 + 1j * borders_y_m
    rectangles_m = np.column_stack([left_m[:-1], right_m[:-1], right_m[1:], left_m[1:]]) * rotation
    return [extract_polygons(area & Polygon(corners_m)) for corners_m in to_pairs(rectangles_m)]
