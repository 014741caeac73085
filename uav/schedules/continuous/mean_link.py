"""An estimate of each UAV's transfers, from its mean spectral efficiency over the scan and the battery swaps."""

import numpy as np

from uav.flying.trajectory import compute_max_range_speed_mps
from uav.geometry.paths import Array
from uav.physics.parameters import UavParameters
from uav.physics.radio import compute_efficiencies, compute_mean_efficiency

# An area is sampled at `_POINT_COUNT` points along a sweep of about `_TRACK_COUNT` tracks.
_POINT_COUNT = 48
_TRACK_COUNT = 5
_MIN_SCAN_FRACTION = 0.05


class MeanLink:
    """The link averaged over a battery cycle: the scan, the transits, the climb and descent, and the swap.

    The transits matter because over a distant area the link is so weak that they may carry most of the model.

    Attributes:
        scan_fraction: By UAV, the fraction of the time that it spends scanning.
    """

    def __init__(self, fleet: UavParameters) -> None:
        min_track_counts = fleet.count_tracks(fleet.max_altitude_m)
        max_track_counts = fleet.count_tracks(fleet.min_altitude_m)
        track_counts = np.clip(_TRACK_COUNT, min_track_counts, max_track_counts)
        self._squared_distances_m2 = np.array(
            [_sample_squared_distances_m2(fleet, uav_index, int(count)) for uav_index, count in enumerate(track_counts)]
        )
        self._transit_m = np.sqrt(self._squared_distances_m2).mean(1)
        usable_j, swap_s = np.array([(uav.battery.usable_j, uav.battery.swap_s) for uav in fleet.mission.uavs]).T
        cycle_s = usable_j / fleet.compute_propulsion_w(fleet.induced_velocity_mps) + swap_s
        self._transit_fraction = np.minimum(2 * self._transit_m / compute_max_range_speed_mps(fleet) / cycle_s, 1)
        self._vertical_fraction_per_m = (1 / fleet.climb_mps + 1 / fleet.descent_mps) / cycle_s
        self.scan_fraction = np.maximum(1 - self._transit_fraction - swap_s / cycle_s, _MIN_SCAN_FRACTION)

    def estimate_transfers(self, uavs: UavParameters, altitude_m: Array) -> tuple[Array, Array]:
        """Return the duration of the download in s, and the upload's bandwidth × duration in Hz·s.

        Args:
            uavs: The fleet or a selection of its rows, which broadcasts with `altitude_m`.
        """
        radio = uavs.mission.radio
        uav_index = uavs.uav_index
        scan_distances_m2 = self._squared_distances_m2[uav_index] + altitude_m[..., None] ** 2
        scan_downlink, scan_uplink = compute_efficiencies(radio, scan_distances_m2)
        downlink = self.scan_fraction[uav_index] * scan_downlink.mean(-1)
        uplink = self.scan_fraction[uav_index] * scan_uplink.mean(-1)
        if uavs.mission.has_batteries:
            vertical_downlink, vertical_uplink = compute_efficiencies(radio, altitude_m**2 / 4)  # at half the altitude
            vertical_fraction = self._vertical_fraction_per_m[uav_index] * altitude_m
            transit_m = self._transit_m[uav_index]
            for efficiency, snr_db, vertical_efficiency in (
                (downlink, radio.downlink_snr_db, vertical_downlink),
                (uplink, radio.uplink_snr_db, vertical_uplink),
            ):
                transit_efficiency = compute_mean_efficiency(snr_db, radio.path_loss_exponent, altitude_m, transit_m)
                efficiency += self._transit_fraction[uav_index] * transit_efficiency
                efficiency += vertical_fraction * vertical_efficiency
        return radio.transfer_bits / (radio.bandwidth_hz * downlink), radio.transfer_bits / uplink


def _sample_squared_distances_m2(fleet: UavParameters, uav_index: int, track_count: int) -> Array:
    """Return the squared horizontal distances to the server of evenly spaced points along a sweep."""
    route = fleet.areas.get_scan(uav_index, track_count).route
    waypoint_offsets_m = np.append(0, route.lengths_m.cumsum())
    sample_offsets_m = (np.arange(_POINT_COUNT) + 0.5) / _POINT_COUNT * waypoint_offsets_m[-1]
    x_m, y_m = (np.interp(sample_offsets_m, waypoint_offsets_m, coordinates_m) for coordinates_m in route.points_m.T)
    return np.asarray(x_m**2 + y_m**2)
