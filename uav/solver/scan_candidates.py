"""For every track count and workload, the fastest scan that captures enough valid images."""

from dataclasses import dataclass

import numpy as np

from uav.geometry.paths import Array, ArrayOrFloat
from uav.solver.flight_envelope import LIMIT_FACTOR, AltitudeBands, ProbabilityInterval
from uav.solver.flight_options import FlightOptions
from uav.solver.lookup_tables import LookupTables

MIN_WORKLOAD_STEP = 0.002  # the relative spacing of the finest workload grid
_MAX_TABLE_SIZE = 60_000  # bands × workloads; the workload step grows until a table fits


def build_workload_grid(min_samples: float, max_samples: float, step: float) -> Array:
    """Return workloads from `min_samples` to `max_samples`: every integer up to 1/`step`, then relative steps."""
    sparse_start = min(max(min_samples, np.floor(1 / step)), max_samples)
    exponents = np.arange(np.log(max_samples / sparse_start) / np.log1p(step))
    sparse = np.round(sparse_start * (1 + step) ** exponents)
    return np.concatenate([np.arange(min_samples, sparse_start), sparse, [max_samples]])


@dataclass(frozen=True)
class ScanCandidates:
    """The altitude bands that can be scanned within a time limit, at a sensing probability in `interval`.

    Over a proper interval, each option combines the best values of both ends, so it bounds every real option.
    """

    bands: AltitudeBands
    interval: ProbabilityInterval
    max_round_s: Array  # by UAV
    corner_speed_mps: Array  # [band, corner]: see `AltitudeBands.find_corners`
    corner_altitude_m: Array
    max_speed_mps: Array  # [band, 1]: the highest feasible scan speed

    @classmethod
    def from_bands(
        cls, bands: AltitudeBands, interval: ProbabilityInterval, max_round_s: Array
    ) -> "ScanCandidates | None":
        """Select the bands that can be scanned within `max_round_s`, by UAV. Returns None if some UAV has none."""
        fleet = bands.fleet
        corner_speed_mps, corner_altitude_m = bands.find_corners(interval)
        speed_limit_mps = np.full_like(bands.low_m, fleet.mission.scan_speed_range_mps[1])
        is_limit_infeasible = np.isnan(bands.find_min_altitude_m(interval, speed_limit_mps))
        max_speed_mps = np.where(is_limit_infeasible, corner_speed_mps.max(1)[:, None], speed_limit_mps)
        required_speed_mps = fleet.compute_scan_m(bands.track_count) / max_round_s[fleet.uav_index]
        rows, _ = (max_speed_mps > required_speed_mps).nonzero()
        if not np.bincount(fleet.uav_index[rows, 0], minlength=len(max_round_s)).all():
            return None
        return cls(
            bands[rows], interval, max_round_s, corner_speed_mps[rows], corner_altitude_m[rows], max_speed_mps[rows]
        )

    def build_options(
        self, lookup: LookupTables, samples: Array, cruise_limits_mps: Array, *, with_energy: bool
    ) -> FlightOptions | None:
        """Return the feasible options as [UAV, option], or None if some UAV has none.

        Args:
            lookup: The tables of the transfers.
            samples: The workloads as [band, workload].
            cruise_limits_mps: Speed limits, each of which is combined with every workload.
            with_energy: Whether to compute the options' energy.
        """
        bands = self.bands
        fleet = bands.fleet
        limit_mps = np.repeat(cruise_limits_mps, samples.shape[1])
        samples = np.tile(samples, len(cruise_limits_mps))
        speed_mps, altitude_m = self.find_fastest_scans(samples, limit_mps)
        flight = bands.track_count, np.fmax(altitude_m, bands.low_m), np.where(speed_mps > 0, speed_mps, np.nan)
        options = FlightOptions.from_flights(
            fleet, self.interval[0], flight, samples, limit_mps, lookup, with_energy=with_energy
        )
        is_feasible = (options.pre_upload_s < self.max_round_s[fleet.uav_index]) & (samples >= fleet.min_samples)
        return options.group_by_uav(is_feasible, len(self.max_round_s))

    def find_fastest_scans(self, samples: Array, cruise_limit_mps: ArrayOrFloat = np.inf) -> tuple[Array, Array]:
        """Return the speed and altitude of the fastest scan for each of the workloads `samples` [band, workload].

        The speed is 0 where no scan captures that many valid images.
        """
        bands = self.bands
        fleet = bands.fleet
        max_probability = self.interval[1]
        rounding_margin = 1 + 1e-12 if max_probability < 1 else 1.0
        image_count = np.ceil(samples * (rounding_margin / max_probability))
        capture_limit_mps = fleet.compute_capture_m(bands.track_count) / fleet.interval_s * LIMIT_FACTOR / image_count
        limit_mps = np.minimum(np.minimum(capture_limit_mps, cruise_limit_mps), fleet.mission.scan_speed_range_mps[1])

        # The fastest feasible speed within the limit is the limit itself or a corner below it.
        altitude_m = bands.find_min_altitude_m(self.interval, limit_mps)
        speed_mps = np.where(np.isnan(altitude_m), 0, limit_mps)
        for corner in np.flatnonzero(self.corner_speed_mps.any(0)):
            corner_mps = self.corner_speed_mps[:, corner, None]
            is_faster = (corner_mps <= limit_mps) & (corner_mps > speed_mps)
            np.copyto(speed_mps, corner_mps, where=is_faster)
            np.copyto(altitude_m, self.corner_altitude_m[:, corner, None], where=is_faster)
        return speed_mps, altitude_m

    def build_workloads(self, step: float) -> Array:
        """Return the workloads to try, as [band, workload].

        A row holds a shared grid with a relative spacing of at least `step`, the UAV's `min_samples`, and the largest
        workload of the band's fastest scan.
        """
        fleet = self.bands.fleet
        track_count = self.bands.track_count
        band_count = len(track_count)
        max_probability = self.interval[1]
        required_speed_mps = fleet.compute_scan_m(track_count) / self.max_round_s[fleet.uav_index]
        min_speed_mps = np.maximum(required_speed_mps, fleet.mission.scan_speed_range_mps[0])
        min_samples = fleet.min_samples.min()
        max_samples = max(fleet.count_valid_images(track_count, min_speed_mps, max_probability).max(), min_samples)

        grid = build_workload_grid(min_samples, max_samples, step)
        while len(grid) * band_count > _MAX_TABLE_SIZE and step < 0.5:
            step *= 1.5
            grid = build_workload_grid(min_samples, max_samples, step)
        at_max_speed = np.maximum(fleet.count_valid_images(track_count, self.max_speed_mps, max_probability), 1)
        return np.hstack([np.broadcast_to(grid, (band_count, len(grid))), fleet.min_samples, at_max_speed])
