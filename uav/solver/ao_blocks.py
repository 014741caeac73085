"""The subproblems of Algorithm 1 that are solved directly: SP-1, SP-3 and SP-4."""

from dataclasses import dataclass, replace

import numpy as np

from uav.geometry.paths import Array
from uav.physics.parameters import UavParameters
from uav.plan import Plan
from uav.problem.convergence import ConvergenceBound
from uav.solver.flight_envelope import LIMIT_FACTOR, find_nearest_flight


@dataclass(frozen=True)
class Iterate:
    """The variables of (P1) for one number of rounds. Arrays are by UAV."""

    fleet: UavParameters
    rounds: int
    probability: float
    altitude_m: Array
    speed_mps: Array
    samples: Array
    broadcast_s: Array
    upload_s: Array
    bandwidth_hz: Array
    has_integer_tracks: bool = False  # if false, scans are timed with a fractional track count, as in SP-2

    @classmethod
    def from_flight(
        cls, fleet: UavParameters, rounds: int, probability: float, altitude_m: Array, speed_mps: Array
    ) -> "Iterate":
        """Return an initial iterate, which trains on every valid image and has optimal links."""
        samples = fleet.count_valid_images(fleet.count_tracks(altitude_m), speed_mps, probability * LIMIT_FACTOR)
        unset = np.zeros(len(fleet))
        return cls(fleet, rounds, probability, altitude_m, speed_mps, samples, unset, unset, unset).solve_links()

    @property
    def scan_s(self) -> Array:
        fleet = self.fleet
        if self.has_integer_tracks:
            scan_m = fleet.compute_scan_m(fleet.count_tracks(self.altitude_m))
        else:
            scan_m = fleet.compute_rectangle_scan_m(fleet.compute_fractional_tracks(self.altitude_m))
        return np.asarray(scan_m / self.speed_mps)

    @property
    def after_scan_s(self) -> Array:
        """The time of training and upload, which a UAV spends only if it sensed successfully."""
        return np.asarray(self.samples * self.fleet.sample_time_s + self.upload_s)

    @property
    def round_s(self) -> float:
        """T_max of (13)."""
        return float((self.broadcast_s + self.scan_s + self.probability * self.after_scan_s).max())

    def project_flight(self, probability: float, speed_mps: Array, altitude_m: Array) -> "Iterate | None":
        """Return a copy with the flight nearest to the given one that meets (15), or None if there is none."""
        flight = find_nearest_flight(self.fleet, probability, speed_mps, altitude_m)
        if flight is None:
            return None
        speed_mps, altitude_m = flight
        return replace(self, probability=probability, speed_mps=speed_mps, altitude_m=altitude_m)

    def solve_links(self) -> "Iterate":
        """Solve SP-1 by (19), and SP-4 as published, which gives every UAV the same upload time."""
        fleet = self.fleet
        max_speed_mps = fleet.mission.flight.max_speed_mps
        available_hz = fleet.mission.radio.bandwidth_hz * LIMIT_FACTOR
        track_count = fleet.count_tracks(self.altitude_m)
        download_s = fleet.compute_download_s(self.altitude_m, track_count)
        broadcast_s = np.maximum(download_s, fleet.compute_approach_m(track_count) / max_speed_mps)
        upload_hz_s = fleet.compute_upload_hz_s(self.altitude_m, track_count)
        upload_s = max(upload_hz_s.sum() / available_hz, fleet.compute_return_m(track_count).max() / max_speed_mps)
        return replace(
            self,
            broadcast_s=broadcast_s / LIMIT_FACTOR,
            upload_s=np.full(len(fleet), upload_s / LIMIT_FACTOR),
            bandwidth_hz=upload_hz_s / upload_s,
        )

    def solve_workloads(self) -> "Iterate | None":
        """Solve SP-3 by bisection for the lowest feasible threshold of (26). None if (6) and (17) allow no workload."""
        fleet = self.fleet
        bound = ConvergenceBound(fleet, self.probability)
        max_variance = bound.compute_max_variance(self.rounds) * LIMIT_FACTOR
        track_count = fleet.count_tracks(self.altitude_m)
        max_samples = fleet.count_valid_images(track_count, self.speed_mps, self.probability * LIMIT_FACTOR)
        fixed_s = self.broadcast_s + self.scan_s + self.probability * self.upload_s
        sample_s = np.maximum(self.probability * fleet.sample_time_s, 1e-6)

        def compute_workloads(round_s: float) -> Array:
            return np.asarray(np.minimum(max_samples, np.floor((round_s - fixed_s) / sample_s + 1e-3)))  # (25)

        def is_feasible(round_s: float) -> bool:
            samples = compute_workloads(round_s)
            return bool((samples >= fleet.min_samples).all() and bound.compute_variance(samples) <= max_variance)

        if not is_feasible(np.inf):
            return None
        # Bisecting T down to one threshold gives the same result as sorting the thresholds, without storing them.
        low_s = fixed_s.max()
        high_s = (fixed_s + sample_s * max_samples).max()
        while high_s - low_s > max(1e-4 * sample_s.min(), 1e-14 * high_s):
            middle_s = (low_s + high_s) / 2
            if is_feasible(middle_s):
                high_s = middle_s
            else:
                low_s = middle_s
        return replace(self, samples=compute_workloads(high_s))

    def to_plan(self) -> Plan:
        track_count = self.fleet.count_tracks(self.altitude_m)
        return Plan.from_columns(
            self.rounds,
            self.probability,
            altitude_m=self.altitude_m,
            scan_speed_mps=self.speed_mps,
            samples=self.samples,
            bandwidth_hz=self.bandwidth_hz,
            broadcast_speed_mps=self.fleet.compute_approach_m(track_count) / self.broadcast_s,
            upload_speed_mps=self.fleet.compute_return_m(track_count) / self.upload_s,
        )
