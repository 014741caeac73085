"""Interpolation tables of the expensive physical functions, which a search evaluates at thousands of points."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from uav.geometry.paths import Array
from uav.physics.parameters import UavParameters
from uav.solver.flight_envelope import AltitudeBands

_CELL_COUNT = 1024
_MAX_TRACK_COUNT = 2**40

# A transfer is computed at a few Chebyshev nodes in log altitude, and resampled to a uniform grid by this matrix.
_DEGREE = 16
_NODES = chebyshev.chebpts2(_DEGREE + 1)
_NODES_TO_GRID = chebyshev.chebvander(np.linspace(-1, 1, _CELL_COUNT + 1), _DEGREE) @ np.linalg.inv(
    chebyshev.chebvander(_NODES, _DEGREE)
)


class LookupTables:
    """Tables with a relative error of about 1e-6, built on first use. Final plans are recomputed from the model."""

    def __init__(self, fleet: UavParameters) -> None:
        flight = fleet.mission.flight
        self._fleet = fleet
        self._min_altitude_m = flight.min_altitude_m
        self._log_altitude_range = max(np.log(flight.max_altitude_m / flight.min_altitude_m), 1e-9)

    def interpolate_transfers(self, uav_index: Array, track_count: Array, altitude_m: Array) -> tuple[Array, Array]:
        """Return `compute_download_s` and `compute_upload_hz_s` of the fleet, for track counts of `AltitudeBands`."""
        keys, (download_table, upload_table) = self._transfer_tables
        position = np.log(altitude_m / self._min_altitude_m) * (_CELL_COUNT / self._log_altitude_range)
        position = np.clip(position, 0, _CELL_COUNT - 1e-6)
        cell = position.astype(np.intp)
        position -= cell  # now the fraction within the cell
        index = cell + keys.searchsorted(self._compute_key(uav_index, track_count)) * (_CELL_COUNT + 1)

        def interpolate(table: Array) -> Array:
            lower = table[index]
            return np.asarray(lower + position * (table[index + 1] - lower))

        return interpolate(download_table), interpolate(upload_table)

    def interpolate_upload_speeds_mps(self, uav_index: Array, metres_per_j: Array) -> tuple[Array, Array]:
        """Return the minimum and maximum upload speed with a range of `metres_per_j`, or NaN if none has."""
        max_metres_per_j, slow_branch, fast_branch = self._range_tables
        fraction = metres_per_j / max_metres_per_j[uav_index]
        position = np.where((fraction >= 0) & (fraction <= 1), 2 * uav_index + fraction, np.nan)
        return np.interp(position, *slow_branch), np.interp(position, *fast_branch)

    @cached_property
    def min_power_w(self) -> Array:
        """Each UAV's lowest propulsion power at any speed."""
        return np.asarray(self._fleet[:, None].compute_propulsion_w(self._speed_grid_mps).min(1))

    @cached_property
    def max_range_speed_mps(self) -> float:
        """The lowest maximum-range speed in the fleet. Below it, no UAV saves energy by slowing down."""
        speed_mps = self._speed_grid_mps
        metres_per_j = speed_mps / self._fleet[:, None].compute_propulsion_w(speed_mps)
        return float(speed_mps[metres_per_j.argmax(1)].min())

    def _compute_key(self, uav_index: Array, track_count: Array) -> Array:
        """Return the key of a row in the transfer tables."""
        if self._fleet.areas.are_rectangles:  # the outbound and return paths depend only on the parity
            track_count = 2 - track_count % 2
        return np.asarray(uav_index * _MAX_TRACK_COUNT + track_count)

    @cached_property
    def _transfer_tables(self) -> tuple[Array, Array]:
        """The sorted keys, and the download and upload tables: each is [key, altitude], flattened."""
        if self._fleet.areas.are_rectangles:
            keys = self._compute_key(self._fleet.uav_index[:, None], np.array([1, 2])).ravel()
        else:
            bands = AltitudeBands.from_fleet(self._fleet)
            keys = self._compute_key(bands.fleet.uav_index, bands.track_count).ravel()
        uav_index, track_count = np.divmod(keys.astype(np.int64)[:, None], _MAX_TRACK_COUNT)
        uavs = self._fleet[uav_index]
        altitude_m = self._min_altitude_m * np.exp(self._log_altitude_range * (_NODES + 1) / 2)
        download_s = uavs.compute_download_s(altitude_m, track_count)
        upload_hz_s = uavs.compute_upload_hz_s(altitude_m, track_count)
        return keys, np.exp(np.log(np.stack([download_s, upload_hz_s])) @ _NODES_TO_GRID.T).reshape(2, -1)

    @cached_property
    def _speed_grid_mps(self) -> Array:
        return self._fleet.mission.flight.max_speed_mps * np.linspace(0, 1, 2 * _CELL_COUNT) ** 2

    @cached_property
    def _range_tables(self) -> tuple[Array, Array, Array]:
        """Each UAV's maximum range in m/J while it uploads, and the speeds below and above that of the maximum.

        Each of the two branches is [(fraction of the maximum range, speed), point]. The fractions of UAV k are offset
        by 2k, so that one call of `np.interp` serves the whole fleet.
        """
        speed_mps = self._speed_grid_mps
        metres_per_j = speed_mps / self._fleet[:, None].compute_phase_power_w("upload", speed_mps)
        max_metres_per_j = metres_per_j.max(1)
        slow_branch: list[Any] = []
        fast_branch: list[Any] = []
        for uav_index, peak in enumerate(metres_per_j.argmax(1)):
            positions = 2 * uav_index + metres_per_j[uav_index] / max_metres_per_j[uav_index]
            slow_branch.append([positions[: peak + 1], speed_mps[: peak + 1]])
            fast_branch.append([[2 * uav_index], speed_mps[-1:]])  # the speed limit caps the fast branch
            fast_branch.append([positions[peak:][::-1], speed_mps[peak:][::-1]])
        return max_metres_per_j, np.hstack(slow_branch), np.hstack(fast_branch)
