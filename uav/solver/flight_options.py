"""The options of each UAV for a sequential round at one sensing probability, with their times and energies."""

from dataclasses import dataclass, fields

import numpy as np

from uav.geometry.paths import Array, ArrayOrFloat
from uav.physics.parameters import UavParameters
from uav.solver.flight_envelope import LIMIT_FACTOR
from uav.solver.lookup_tables import LookupTables


@dataclass(frozen=True)
class FlightOptions:
    """Flights with their workloads. Each fixes a round except for its upload. All arrays have the same shape."""

    uav_index: Array
    altitude_m: Array
    speed_mps: Array  # of the scan
    samples: Array
    cruise_limit_mps: Array
    broadcast_s: Array
    return_m: Array
    upload_hz_s: Array
    pre_upload_s: Array  # (13) without the upload
    pre_upload_j: Array  # without turns and climbs; 0 unless `with_energy`

    @classmethod
    def from_flights(
        cls,
        fleet: UavParameters,
        probability: ArrayOrFloat,
        flight: tuple[Array, Array, Array],
        samples: Array,
        cruise_limit_mps: ArrayOrFloat,
        lookup: LookupTables | None = None,
        *,
        with_energy: bool = True,
    ) -> "FlightOptions":
        """Compute the times and energies of flights. The arrays, including those of `fleet`, are broadcast together.

        Args:
            fleet: The UAVs' constants.
            probability: The sensing probability.
            flight: The track count, altitude and speed of each scan.
            samples: The workloads.
            cruise_limit_mps: The maximum speed of the outbound flight.
            lookup: Tables from which to interpolate the transfers. None computes them from the model.
            with_energy: Whether to compute `pre_upload_j`.
        """
        track_count, altitude_m, speed_mps = flight
        approach_m = fleet.compute_approach_m(track_count)
        if lookup is None:
            download_s = fleet.compute_download_s(altitude_m, track_count)
            upload_hz_s = fleet.compute_upload_hz_s(altitude_m, track_count)
        else:
            download_s, upload_hz_s = lookup.interpolate_transfers(fleet.uav_index, track_count, altitude_m)
        broadcast_s = np.maximum(download_s, approach_m / cruise_limit_mps) / LIMIT_FACTOR
        scan_s = fleet.compute_scan_time_s(track_count, speed_mps)
        compute_s = samples * fleet.sample_time_s
        pre_upload_s = broadcast_s + scan_s + probability * compute_s
        pre_upload_j: ArrayOrFloat = 0.0
        if with_energy:
            pre_upload_j = (
                broadcast_s * fleet.compute_phase_power_w("broadcast", approach_m / broadcast_s)
                + fleet.compute_scan_m(track_count) / speed_mps * fleet.compute_phase_power_w("scan", speed_mps)
                + compute_s * fleet.compute_phase_power_w("compute", 0.0)
            )
        columns = np.broadcast_arrays(
            fleet.uav_index,
            altitude_m,
            speed_mps,
            samples,
            cruise_limit_mps,
            broadcast_s,
            fleet.compute_return_m(track_count),
            upload_hz_s / LIMIT_FACTOR,
            pre_upload_s,
            pre_upload_j,
        )
        return cls(*columns)

    def __getitem__(self, index: Array | tuple[Array, ...]) -> "FlightOptions":
        return FlightOptions(*(getattr(self, field.name)[index] for field in fields(self)))

    def group_by_uav(self, mask: Array, uav_count: int) -> "FlightOptions | None":
        """Return the options in `mask` as [UAV, option], or None if some UAV has none.

        The options must be sorted by UAV. A short row is padded by repeating its last option.
        """
        selected = mask.nonzero()
        counts = np.bincount(self.uav_index[selected], minlength=uav_count)
        if not counts.all():
            return None
        row_starts = np.cumsum(counts) - counts
        index = row_starts[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)
        return self[tuple(axis[index] for axis in selected)]

    def compute_upload_window_s(
        self, lookup: LookupTables, max_speed_mps: float, max_round_j: Array | None
    ) -> tuple[Array, ArrayOrFloat]:
        """Return the minimum and maximum duration of the return flight, or NaN where none is feasible.

        The limits are `max_speed_mps` and, unless it is None, the energy `max_round_j` of the whole round.
        """
        if max_round_j is None:
            return self.return_m / max_speed_mps, np.inf
        with np.errstate(divide="ignore"):
            metres_per_j = self.return_m / (max_round_j - self.pre_upload_j)
            slowest_mps, fastest_mps = lookup.interpolate_upload_speeds_mps(self.uav_index, metres_per_j)
            return self.return_m / fastest_mps, self.return_m / slowest_mps
