"""The height of each leg above the terrain, and the checks of it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from uav.audit.geodesy import POSITION_TOLERANCE_M, Array
from uav.audit.legs import Legs
from uav.audit.requirements import Requirements
from uav.audit.violations import Violation, ViolationType

if TYPE_CHECKING:  # rasterio is loaded only with an elevation file
    from uav.audit.elevation import ElevationModel

HEIGHT_TOLERANCE_M = 0.05
MIN_SCAN_HEIGHT_RATIO = 0.9
MAX_SCAN_HEIGHT_RATIO = 1.1
_MAX_FOLLOWED_SLOPE = 1.5  # in any direction, which holds if it is at most 1/√2 of that along each raster axis
_MAX_SEGMENT_LENGTH_M = 200  # over which a straight leg is straight in the raster too


@dataclass(frozen=True)
class Heights:
    """By leg, above the terrain. NaN where the elevation file has no value under the leg."""

    min_m: Array
    max_m: Array
    max_scan_m: Array  # like `max_m`, but beside a cliff measured from a surface of limited slope

    @classmethod
    def from_flat_ground(cls, legs: Legs) -> "Heights":
        max_m = np.maximum(legs.start_m[:, 2], legs.end_m[:, 2])
        return cls(np.minimum(legs.start_m[:, 2], legs.end_m[:, 2]), max_m, max_m)

    @classmethod
    def from_terrain(
        cls, legs: Legs, model: "ElevationModel", pad_elevations_m: Array, scan_heights_m: Array
    ) -> "Heights":
        """Sample the terrain under each leg. `pad_elevations_m` and `scan_heights_m` are by UAV."""
        rows, pixels, altitudes_m = _sample_legs(legs, model)
        uav_indices = legs.uav_index[rows]
        altitudes_m += pad_elevations_m[uav_indices]
        heights_m = altitudes_m - model.get_elevations_m(pixels)
        first_samples = rows.searchsorted(np.arange(len(legs)))
        min_m = np.minimum.reduceat(heights_m, first_samples)
        max_m = np.maximum.reduceat(heights_m, first_samples)
        is_high = legs.is_capturing[rows] & (heights_m > MAX_SCAN_HEIGHT_RATIO * scan_heights_m[uav_indices])
        if is_high.any():
            envelope_m = model.get_envelope_m(pixels[is_high], _MAX_FOLLOWED_SLOPE / math.sqrt(2))
            heights_m[is_high] = altitudes_m[is_high] - envelope_m
        return cls(min_m, max_m, np.maximum.reduceat(heights_m, first_samples))


def check_heights(legs: Legs, heights: Heights, requirements: Requirements, pads_m: Array) -> Iterator[Violation]:
    """Check the floor, the ceiling and the height of the scans. A climb or descent above the pad has no floor."""
    yield from legs.report_excess(
        ViolationType.MISSING_ELEVATION,
        np.isnan(heights.min_m),
        lambda _: f"{requirements.elevation_file} has no elevation under the leg or at its pad",
    )
    is_above_pad = np.linalg.norm(legs.end_m[:, :2] - pads_m[legs.uav_index], axis=1) <= POSITION_TOLERANCE_M
    is_pad_column = is_above_pad & legs.is_vertical & (legs.start_m[:, 2] != legs.end_m[:, 2])
    floor_m = np.where(is_pad_column, 0, requirements.min_height_m)
    yield from legs.report_excess(
        ViolationType.FLOOR,
        floor_m - HEIGHT_TOLERANCE_M - heights.min_m,
        lambda row: f"the leg is {heights.min_m[row]:.2f} m above the terrain; the floor is {floor_m[row]:g} m",
    )
    ceiling_m = requirements.max_height_m
    yield from legs.report_excess(
        ViolationType.CEILING,
        heights.max_m - ceiling_m - HEIGHT_TOLERANCE_M,
        lambda row: f"the leg is {heights.max_m[row]:.2f} m above the terrain; the ceiling is {ceiling_m:g} m",
    )
    planned_m = np.array([uav.scan_height_m for uav in requirements.uavs])[legs.uav_index]
    too_low_m = MIN_SCAN_HEIGHT_RATIO * planned_m - heights.min_m
    too_high_m = heights.max_scan_m - MAX_SCAN_HEIGHT_RATIO * planned_m
    yield from legs.report_excess(
        ViolationType.SCAN_HEIGHT,
        np.where(legs.is_capturing, np.maximum(too_low_m, too_high_m) - HEIGHT_TOLERANCE_M, 0),
        lambda row: (
            f"the track is {heights.min_m[row]:.2f} to {heights.max_m[row]:.2f} m above the terrain; expected "
            f"{MIN_SCAN_HEIGHT_RATIO:.0%} to {MAX_SCAN_HEIGHT_RATIO:.0%} of {planned_m[row]:.2f} m"
        ),
    )


def _sample_legs(legs: Legs, model: "ElevationModel") -> tuple[Array, Array, Array]:
    """Return the leg row (ascending), the pixel coordinates and the altitude of samples along the legs.

    The interpolated terrain has a kink where a leg crosses a row or column of pixel centres, and is a parabola between.
    So the samples are the ends of each segment, those crossings, and points at most a quarter of a pixel apart.
    """
    segment_counts = (legs.horizontal_length_m // _MAX_SEGMENT_LENGTH_M).astype(int) + 1
    rows, positions = _enumerate_repeats(segment_counts)
    step_m = ((legs.end_m - legs.start_m) / segment_counts[:, None])[rows]
    start_m = legs.start_m[rows] + positions[:, None] * step_m
    # A position outside the raster's CRS becomes one outside the raster.
    start_pixels = np.nan_to_num(model.convert_to_pixels(start_m), nan=-1)
    step_pixels = np.nan_to_num(model.convert_to_pixels(start_m + step_m) - start_pixels)

    interval_counts = (4 * np.abs(step_pixels).max(axis=1)).astype(int) + 1
    uniform_segments, positions = _enumerate_repeats(interval_counts + 1)
    segment_groups = [uniform_segments]
    fraction_groups = [positions / interval_counts[uniform_segments]]
    for starts, steps in zip(start_pixels.T, step_pixels.T, strict=True):
        first_lines = np.floor(np.minimum(starts, starts + steps)) + 1
        crossing_counts = np.maximum(np.ceil(np.maximum(starts, starts + steps)) - first_lines, 0).astype(int)
        crossing_segments, positions = _enumerate_repeats(crossing_counts)
        segment_groups.append(crossing_segments)
        fraction_groups.append(((first_lines - starts)[crossing_segments] + positions) / steps[crossing_segments])
    order = np.argsort(np.concatenate(segment_groups), kind="stable")
    segments = np.concatenate(segment_groups)[order]
    fractions = np.concatenate(fraction_groups)[order]
    pixels = start_pixels[segments] + fractions[:, None] * step_pixels[segments]
    return rows[segments], pixels, start_m[segments, 2] + fractions * step_m[segments, 2]


def _enumerate_repeats(counts: Array) -> tuple[Array, Array]:
    """Return each index of `counts` repeated that many times, and beside it the numbers from 0 to that count - 1."""
    indices = np.repeat(np.arange(len(counts)), counts)
    return indices, np.arange(len(indices)) - (np.cumsum(counts) - counts)[indices]
