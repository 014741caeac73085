"""The physics of a round, eqs. (1) to (11), vectorised over UAVs. Every planner and both evaluations use it.

In the formulas h is the altitude, v the speed and n the number of tracks. An area has the length L and the width W.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from uav.geometry.areas import Areas
from uav.geometry.paths import Array, ArrayOrFloat
from uav.geometry.scans import Scan
from uav.mission import Mission, Uav
from uav.physics.radio import compute_mean_efficiency, compute_path_efficiency

TRACK_TOLERANCE = 1e-6  # the best altitudes lie exactly on the steps of the track count
PHASES = ("broadcast", "scan", "compute", "upload")
NO_BUDGET_J = 1e18  # represents a null `airframe.energy_budget_j`

_GRAVITY_MPS2 = 9.81
_TRACK_COUNT_BITS = 40  # of a key that packs a UAV index and a track count
_TRIGGER_DISTANCE_ERROR = 0.03  # ArduCopter's simulator takes images up to 2% further apart than commanded


@dataclass(frozen=True)
class UavParameters:
    """The constants of a fleet as arrays by UAV, and the equations that use them.

    Indexing an instance indexes every array: `fleet[:, None]` broadcasts against arguments of shape [UAV, option].
    """

    mission: Mission
    areas: Areas
    uav_index: Array
    length_m: Array
    width_m: Array
    corner_m: Array  # d_b of a rectangle: the distance from the server to its near corner
    even_return_m: Array  # d_up of a rectangle after an even number of tracks
    odd_return_m: Array  # and after an odd number
    swath_per_m: Array  # image width per metre of altitude, 2·tan(γ_a/2), less the side overlap
    image_length_per_m: Array  # image length per metre of altitude, 2·tan(γ_b/2), less the front overlap
    gsd_per_m: Array  # cm/px per metre of altitude
    min_altitude_m: Array  # by (3) and the fitted range
    max_altitude_m: Array
    interval_s: Array
    camera_power_w: Array
    sample_time_s: Array  # ξ/f
    compute_power_w: Array  # κ·f³
    min_samples: Array
    energy_budget_j: Array
    blade_power_w: Array
    induced_power_w: Array
    tip_speed_mps: Array
    induced_velocity_mps: Array
    drag_kg_per_m: Array
    mass_kg: Array
    climb_mps: Array
    descent_mps: Array
    gradient_variance: Array
    heterogeneity: Array

    @classmethod
    def from_mission(cls, mission: Mission) -> "UavParameters":
        rows = [_collect_constants(mission, uav) for uav in mission.uavs]
        columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        return cls(mission, Areas.from_mission(mission), np.arange(len(rows)), **columns)

    def __len__(self) -> int:
        return len(self.uav_index)

    def __getitem__(self, index: Any) -> "UavParameters":
        return replace(self, **{field.name: getattr(self, field.name)[index] for field in fields(self)[2:]})

    def compute_fractional_tracks(self, altitude_m: ArrayOrFloat) -> Array:
        """Return W / (2h·tan(γ_a/2)): the number of tracks before rounding, as SP-2 uses it."""
        return np.asarray(self.width_m / (self.swath_per_m * altitude_m))

    def count_tracks(self, altitude_m: ArrayOrFloat) -> Array:
        """Return n = ⌈W / (2h·tan(γ_a/2))⌉, as floats and at least 1."""
        return np.asarray(np.maximum(np.ceil(self.compute_fractional_tracks(altitude_m) - TRACK_TOLERANCE), 1))

    def compute_min_altitude_m(self, track_count: ArrayOrFloat) -> Array:
        """Return the lowest altitude from which `track_count` tracks cover the area, clipped to the allowed range."""
        altitude_m = self.width_m / (self.swath_per_m * track_count) * (1 + 1e-12)
        return np.asarray(np.clip(altitude_m, self.min_altitude_m, self.max_altitude_m))

    def compute_rectangle_scan_m(self, track_count: ArrayOrFloat) -> Array:
        """Return the paper's L_scan = n·L + W, which is also defined for a fractional `track_count`."""
        return np.asarray(track_count * self.length_m + self.width_m)

    def compute_scan_m(self, track_count: ArrayOrFloat) -> Array:
        """Return the length of one sweep, including the legs between tracks."""
        if self.areas.are_rectangles:
            return self.compute_rectangle_scan_m(track_count)
        return self._get_scan_values(track_count, "length_m")

    def compute_scan_time_s(self, track_count: ArrayOrFloat, speed_mps: ArrayOrFloat) -> Array:
        """Return the duration of one sweep: L_scan/v. With an autopilot it adds acceleration, corners and slopes."""
        if self.mission.has_climbs:
            return self._apply_per_scan(track_count, Scan.estimate_time_s, speed_mps)
        return np.asarray(self.compute_scan_m(track_count) / speed_mps)

    def compute_capture_m(self, track_count: ArrayOrFloat) -> Array:
        """Return the distance in one sweep over which the camera runs: n·L for a rectangle."""
        if self.areas.are_rectangles:
            return np.asarray(track_count * self.length_m)
        return self._get_scan_values(track_count, "capture_m")

    def compute_approach_m(self, track_count: ArrayOrFloat) -> Array:
        """Return d_b, the horizontal distance flown from the pad to the start of the sweep."""
        if self.areas.are_rectangles:
            return self.corner_m
        return self._get_scan_values(track_count, "approach_m")

    def compute_return_m(self, track_count: ArrayOrFloat) -> Array:
        """Return d_up, the horizontal distance flown from the end of the sweep to the pad."""
        if self.areas.are_rectangles:
            return np.where(track_count % 2 == 1, self.odd_return_m, self.even_return_m)
        return self._get_scan_values(track_count, "return_m")

    def compute_gapless_speed_mps(self, altitude_m: ArrayOrFloat) -> Array:
        """Return the highest speed that leaves no gaps between images, by (4): image length / image interval."""
        return np.asarray(self.image_length_per_m / self.interval_s * altitude_m)

    def count_images(self, track_count: ArrayOrFloat, speed_mps: ArrayOrFloat) -> Array:
        """Return the number of images in one sweep: ⌊capture distance / (v × image interval)⌋."""
        return np.asarray(np.floor(self.compute_capture_m(track_count) / (speed_mps * self.interval_s) + 1e-10))

    def count_valid_images(
        self, track_count: ArrayOrFloat, speed_mps: ArrayOrFloat, probability: ArrayOrFloat
    ) -> Array:
        """Return N_max of (6): ⌊images in one sweep × sensing probability⌋."""
        return np.asarray(np.floor(self.count_images(track_count, speed_mps) * probability + 1e-10))

    def compute_confidence(self, speed_mps: ArrayOrFloat, altitude_m: ArrayOrFloat) -> Array:
        """Return the detection confidence: a quadratic in speed (m/s) and GSD (cm/px), not clipped to [0, 1].

        It leaves out lighting, weather and the content of the scene.
        """
        coefficients = self.mission.detection.coefficients
        gsd_cm = self.gsd_per_m * altitude_m
        at_zero_speed = coefficients.constant + gsd_cm * (coefficients.gsd + coefficients.gsd_squared * gsd_cm)
        speed_factor = coefficients.speed + coefficients.speed_gsd * gsd_cm + coefficients.speed_squared * speed_mps
        return np.asarray(at_zero_speed + speed_mps * speed_factor)

    def compute_confidence_gradient(self, speed_mps: ArrayOrFloat, altitude_m: ArrayOrFloat) -> tuple[Array, Array]:
        """Return the partial derivatives of the confidence by speed (per m/s) and by altitude (per m)."""
        coefficients = self.mission.detection.coefficients
        gsd_cm = self.gsd_per_m * altitude_m
        by_speed = coefficients.speed + coefficients.speed_gsd * gsd_cm + 2 * coefficients.speed_squared * speed_mps
        by_gsd = coefficients.gsd + 2 * coefficients.gsd_squared * gsd_cm + coefficients.speed_gsd * speed_mps
        return by_speed, self.gsd_per_m * by_gsd

    def compute_probability(self, speed_mps: ArrayOrFloat, altitude_m: ArrayOrFloat) -> Array:
        """Return the sensing probability (5): the confidence, clipped to [0, 1]."""
        return np.asarray(np.clip(self.compute_confidence(speed_mps, altitude_m), 0, 1))

    def compute_download_s(self, altitude_m: ArrayOrFloat, track_count: ArrayOrFloat) -> Array:
        """Return the download time of the model on the outbound flight, by (1) and (2): bits / (B·I/d_b).

        The broadcast uses the whole bandwidth B. Protocol overhead and retransmissions are left out.
        """
        radio = self.mission.radio
        efficiency = self._compute_efficiency(radio.downlink_snr_db, altitude_m, track_count, outbound=True)
        return radio.transfer_bits / (radio.bandwidth_hz * efficiency)

    def compute_upload_hz_s(self, altitude_m: ArrayOrFloat, track_count: ArrayOrFloat) -> Array:
        """Return the bandwidth × time of an upload on the return flight, by (8) and (9): bits / (J/d_up).

        Protocol overhead and retransmissions are left out.
        """
        radio = self.mission.radio
        efficiency = self._compute_efficiency(radio.uplink_snr_db, altitude_m, track_count, outbound=False)
        return radio.transfer_bits / efficiency

    def compute_propulsion_w(self, speed_mps: ArrayOrFloat) -> Array:
        """Return the propulsion power (10) in level flight. It leaves out wind, climbs, turns and acceleration.

        P = P₀·(1 + 3v²/U²) + Pᵢ·(√(1 + v⁴/(4v₀⁴)) − v²/(2v₀²))^½ + ½·X·v³
        """
        ratio = speed_mps**2 / (2 * self.induced_velocity_mps**2)
        # √(1 + r²) − r = 1/(√(1 + r²) + r), and the second form avoids cancellation.
        induced_w = self.induced_power_w / np.sqrt(np.sqrt(1 + ratio**2) + ratio)
        blade_w = self.blade_power_w * (1 + 3 * speed_mps**2 / self.tip_speed_mps**2)
        parasite_w = self.drag_kg_per_m / 2 * speed_mps**3
        return np.asarray(blade_w + induced_w + parasite_w)

    def compute_climb_power_w(self, climb_mps: ArrayOrFloat) -> Array:
        """Return the power that a climb adds to (10): m·g × climb rate. A descent recovers no energy."""
        return np.asarray(self.mass_kg * _GRAVITY_MPS2 * np.maximum(climb_mps, 0))

    def compute_phase_power_w(self, phase: str, speed_mps: ArrayOrFloat) -> Array:
        """Return the propulsion power plus the power of the equipment that runs in `phase`, one of `PHASES`."""
        radio = self.mission.radio
        equipment_w = (radio.receive_power_w, self.camera_power_w, self.compute_power_w, radio.transmit_power_w)
        return np.asarray(self.compute_propulsion_w(speed_mps) + equipment_w[PHASES.index(phase)])

    def _compute_efficiency(
        self, snr_db: float, altitude_m: ArrayOrFloat, track_count: ArrayOrFloat, *, outbound: bool
    ) -> Array:
        """Return the mean spectral efficiency, in bit/s/Hz, on the outbound or the return path."""
        exponent = self.mission.radio.path_loss_exponent
        if self.areas.are_rectangles:
            distance_m = self.corner_m if outbound else self.compute_return_m(track_count)
            return compute_mean_efficiency(snr_db, exponent, altitude_m, distance_m)

        def compute_scan_efficiency(scan: Scan, altitudes_m: Array) -> Array:
            path_m = scan.outbound_path_m if outbound else scan.return_path_m
            return compute_path_efficiency(snr_db, exponent, altitudes_m, path_m)

        return self._apply_per_scan(track_count, compute_scan_efficiency, altitude_m)

    def _get_scan_values(self, track_count: ArrayOrFloat, attribute: str) -> Array:
        """Return an attribute of the `Scan` of each UAV and track count."""
        pairs = np.broadcast(self.uav_index, np.asarray(track_count, np.int64))
        return np.reshape([getattr(self.areas.get_scan(uav, count), attribute) for uav, count in pairs], pairs.shape)

    def _apply_per_scan(
        self, track_count: ArrayOrFloat, function: Callable[[Scan, Array], ArrayOrFloat], arguments: ArrayOrFloat
    ) -> Array:
        """Group `arguments` by UAV and track count, and call `function` once for each group, with its `Scan`.

        The result has the broadcast shape of the UAV indices, `track_count` and `arguments`.
        """
        keys = self.uav_index << _TRACK_COUNT_BITS | np.asarray(track_count, np.int64)
        all_keys, arguments = np.broadcast_arrays(keys, arguments)
        order = all_keys.argsort(axis=None, kind="stable")
        unique_keys = np.unique(keys)
        group_ends = all_keys.ravel()[order].searchsorted(unique_keys, side="right")
        values = arguments.ravel()[order].astype(float)
        for key, start, end in zip(unique_keys.tolist(), np.append(0, group_ends), group_ends, strict=False):
            scan = self.areas.get_scan(*divmod(key, 1 << _TRACK_COUNT_BITS))
            values[start:end] = function(scan, values[start:end])
        result = np.empty(all_keys.size)
        result[order] = values
        return result.reshape(all_keys.shape)


def _collect_constants(mission: Mission, uav: Uav) -> dict[str, float]:
    """Return one UAV's value for each array of `UavParameters`."""
    camera = uav.camera
    compute = uav.compute
    min_altitude_m, max_altitude_m = mission.compute_altitude_range_m(camera)
    far_x_m, far_y_m = uav.far_corner_m
    trigger_margin = 1 - _TRIGGER_DISTANCE_ERROR if mission.ground else 1
    image_length_per_m = camera.pixel_per_m * camera.pixels_along
    vertical_limits = mission.get_autopilot(uav) or uav.airframe
    return {
        "length_m": uav.length_m,
        "width_m": uav.width_m,
        "corner_m": math.hypot(uav.x_m, uav.y_m),
        "even_return_m": math.hypot(uav.x_m, far_y_m),
        "odd_return_m": math.hypot(far_x_m, far_y_m),
        "swath_per_m": camera.pixel_per_m * camera.pixels_across * (1 - mission.flight.side_overlap),
        "image_length_per_m": image_length_per_m * (1 - mission.flight.front_overlap) * trigger_margin,
        "gsd_per_m": camera.compute_gsd_cm(1),
        "min_altitude_m": min_altitude_m,
        "max_altitude_m": max_altitude_m,
        "interval_s": camera.interval_s,
        "camera_power_w": camera.power_w,
        "sample_time_s": compute.cycles_per_sample / compute.cpu_hz,
        "compute_power_w": compute.capacitance * compute.cpu_hz**3,
        "min_samples": max(compute.min_samples, 1),
        **vars(uav.airframe),
        "climb_mps": vertical_limits.climb_mps,
        "descent_mps": vertical_limits.descent_mps,
        "energy_budget_j": uav.airframe.energy_budget_j or NO_BUDGET_J,
        **vars(uav.convergence),
    }
