"""Starting points for the search: the best flights and workloads at one sensing probability, judged by mean rates."""

import math
from typing import NamedTuple

import numpy as np

from uav.flying.trajectory import TrajectoryBuilder
from uav.geometry.paths import Array
from uav.physics.parameters import UavParameters
from uav.problem.convergence import ConvergenceBound
from uav.problem.training_floor import compute_min_image_count
from uav.schedules.continuous.mean_link import MeanLink
from uav.solver.flight_envelope import LIMIT_FACTOR, AltitudeBands
from uav.solver.scan_candidates import ScanCandidates

_WORKLOAD_STEP = 0.04  # the relative spacing of the grid of sample counts
_ROUND_TIME_COUNT = 64  # the size of the grid of round durations

# Each altitude band has a flight for the estimated workload, and one for a larger workload. The latter lets the search
# take fewer rounds where that needs a slower flight.
_WORKLOAD_FACTORS = (1, 1.2)
_NOMINAL_COLUMN = 0
_LARGER_COLUMN = 1


class InitialEstimate(NamedTuple):
    """The starting point of a search at one sensing probability."""

    probability: float
    trajectory_builders: list[list[TrajectoryBuilder]]  # by UAV, its candidate flights in order of preference
    rounds: int
    samples: Array
    bandwidth_hz: Array
    time_s: float  # of the whole mission


class ContinuousEstimator:
    """Estimates continuous plans from mean rates, without simulating a flight."""

    def __init__(self, fleet: UavParameters) -> None:
        self._fleet = fleet
        self._bands = AltitudeBands.from_fleet(fleet)
        self._link = MeanLink(fleet)

    def estimate_min_round_s(self) -> float:
        """Return the duration of a round's transfers alone, at the lowest altitude and with the whole bandwidth."""
        download_s, upload_hz_s = self._link.estimate_transfers(self._fleet, self._fleet.min_altitude_m)
        return float((download_s + upload_hz_s / self._fleet.mission.radio.bandwidth_hz).max())

    def estimate_plan(self, probability: float, flight_count: int) -> InitialEstimate | None:
        """Return an estimate with candidate flights, or None if no plan meets (6) and (17) at `probability`.

        Args:
            flight_count: The maximum number of flights for each UAV. A mission with batteries gets one more.
        """
        fleet = self._fleet
        scans = ScanCandidates.from_bands(self._bands, (probability, probability), np.full(len(fleet), np.inf))
        if scans is None:
            return None
        bands = scans.bands
        uav_index_by_band = bands.fleet.uav_index[:, 0]
        sample_grid = scans.build_workloads(_WORKLOAD_STEP)
        speed_grid_mps, _altitude_grid_m = scans.find_fastest_scans(sample_grid)
        max_samples = np.zeros(len(fleet))
        np.maximum.at(max_samples, uav_index_by_band, np.where(speed_grid_mps > 0, sample_grid, 0).max(1))
        if (max_samples < fleet.min_samples).any():
            return None

        sweep_s, capture_fraction = compute_sweep_timing(bands.fleet, bands.track_count, scans.max_speed_mps)
        fastest_bands = _rank_bands(uav_index_by_band, sweep_s[:, 0], 1)[0]
        estimate = self.estimate_workloads(
            probability,
            bands.low_m[fastest_bands, 0],
            sweep_s[fastest_bands, 0],
            capture_fraction[fastest_bands, 0],
            fleet.min_samples,
            max_samples,
        )
        if estimate is None:
            return None
        return estimate._replace(trajectory_builders=self._select_flights(scans, estimate, max_samples, flight_count))

    def estimate_workloads(
        self,
        probability: float,
        altitude_m: Array,
        sweep_s: Array,
        capture_fraction: Array,
        min_samples: Array,
        max_samples: Array,
    ) -> InitialEstimate | None:
        """Return the fastest rounds, samples and bandwidths for given flights, or None if none meet (17).

        For each round duration on a grid, every UAV takes the most samples that fit, and the plan takes the fewest
        rounds. The arrays are by UAV; `sweep_s` and `capture_fraction` are from `compute_sweep_timing`. The result has
        no `trajectory_builders`.
        """
        fleet = self._fleet
        total_bandwidth_hz = fleet.mission.radio.bandwidth_hz * LIMIT_FACTOR
        download_s, upload_hz_s = self._link.estimate_transfers(fleet, altitude_m)
        transfers_s = download_s + upload_hz_s.sum() / total_bandwidth_hz
        image_interval_s = self._estimate_image_interval_s(fleet, probability, capture_fraction)

        def compute_round_s(samples: Array) -> Array:
            busy_s = transfers_s + samples * fleet.sample_time_s
            return np.asarray(np.maximum(samples * image_interval_s, busy_s).max(-1))

        round_grid_s = np.geomspace(compute_round_s(min_samples), compute_round_s(max_samples), _ROUND_TIME_COUNT)
        round_grid_s = round_grid_s[:, None] * (1 + 1e-9)
        capturable_samples = round_grid_s / image_interval_s
        trainable_samples = (round_grid_s - transfers_s) / np.maximum(fleet.sample_time_s, 1e-12)
        samples = np.clip(np.floor(np.minimum(capturable_samples, trainable_samples)), min_samples, max_samples)

        bound = ConvergenceBound(fleet, probability)
        min_image_count = compute_min_image_count(fleet.mission, probability)
        rounds = np.array([_find_min_rounds(bound, row, min_image_count) for row in samples])
        first_capture_s = np.maximum(sweep_s, samples * image_interval_s)
        first_round_s = first_capture_s + transfers_s - download_s + samples * fleet.sample_time_s
        mission_times_s = np.maximum(first_round_s, transfers_s).max(1) + (rounds - 1) * compute_round_s(samples)
        best_index = mission_times_s.argmin()
        if np.isinf(mission_times_s[best_index]):
            return None

        best_samples = samples[best_index]
        max_upload_s = compute_round_s(best_samples) - download_s - best_samples * fleet.sample_time_s
        required_hz = upload_hz_s / max_upload_s
        return InitialEstimate(
            probability=probability,
            trajectory_builders=[],
            rounds=int(rounds[best_index]),
            samples=best_samples,
            bandwidth_hz=required_hz * total_bandwidth_hz / required_hz.sum(),
            time_s=float(mission_times_s[best_index]),
        )

    def _select_flights(
        self, scans: ScanCandidates, estimate: InitialEstimate, max_samples: Array, flight_count: int
    ) -> list[list[TrajectoryBuilder]]:
        """Return each UAV's distinct candidate flights for the workloads of `estimate`, in order of preference."""
        fleet = self._fleet
        uavs = scans.bands.fleet
        uav_index_by_band = uavs.uav_index[:, 0]

        # These arrays are [band, workload factor]. The speed is NaN where a band cannot yield the samples.
        samples = np.minimum(np.ceil(estimate.samples[:, None] * _WORKLOAD_FACTORS), max_samples[:, None])
        samples = samples[uav_index_by_band]
        speed_mps, altitude_m = scans.find_fastest_scans(samples)
        speed_mps = np.where(speed_mps > 0, speed_mps, np.nan)
        altitude_m = np.fmax(altitude_m, scans.bands.low_m)
        sweep_s, capture_fraction = compute_sweep_timing(uavs, scans.bands.track_count, speed_mps)
        download_s, upload_hz_s = self._link.estimate_transfers(uavs, altitude_m)
        upload_s = upload_hz_s / estimate.bandwidth_hz[uav_index_by_band, None]
        busy_s = download_s + samples * uavs.sample_time_s + upload_s
        capture_s = samples * self._estimate_image_interval_s(uavs, estimate.probability, capture_fraction)
        mission_time_s = sweep_s + (estimate.rounds - 1) * np.maximum(busy_s, capture_s) + busy_s
        power_w = uavs.compute_propulsion_w(speed_mps)

        def find_cheapest(cost: Array, column: int) -> tuple[Array, int]:
            return _rank_bands(uav_index_by_band, cost[:, column], 1)[0], column

        # A selection is a band for each UAV, and a column.
        fastest_bands, second_bands, third_bands = _rank_bands(uav_index_by_band, mission_time_s[:, _NOMINAL_COLUMN], 3)
        selections = [
            (fastest_bands, _NOMINAL_COLUMN),
            find_cheapest(power_w * mission_time_s, _NOMINAL_COLUMN),  # for the energy budget
        ]
        if fleet.mission.has_batteries:
            selections.append(find_cheapest(power_w / speed_mps, _NOMINAL_COLUMN))  # for one track in a sortie
            flight_count += 1
        selections.append((second_bands, _NOMINAL_COLUMN))
        selections.append(find_cheapest(mission_time_s, _LARGER_COLUMN))
        selections.append((third_bands, _NOMINAL_COLUMN))

        flights = np.array([[altitude_m[selection], speed_mps[selection]] for selection in selections[:flight_count]])
        flights_by_uav = flights.transpose(2, 0, 1).tolist()  # [UAV, flight, (altitude, speed)]
        return [
            _create_distinct_builders(fleet[uav_index], uav_flights)
            for uav_index, uav_flights in zip(fleet.uav_index, flights_by_uav, strict=True)
        ]

    def _estimate_image_interval_s(self, uavs: UavParameters, probability: float, capture_fraction: Array) -> Array:
        """Return the mean time from one valid image to the next."""
        return np.asarray(uavs.interval_s / (probability * capture_fraction * self._link.scan_fraction[uavs.uav_index]))


def compute_sweep_timing(uavs: UavParameters, track_count: Array, speed_mps: Array) -> tuple[Array, Array]:
    """Return the duration of a sweep, and its number of images as a fraction of one in each `camera.interval_s`."""
    sweep_s = uavs.compute_scan_time_s(track_count, speed_mps)
    scan_m = uavs.compute_scan_m(track_count)
    cruise_fraction = scan_m / speed_mps / sweep_s
    return sweep_s, uavs.compute_capture_m(track_count) / scan_m * cruise_fraction


def _create_distinct_builders(uav: UavParameters, flights: list[list[float]]) -> list[TrajectoryBuilder]:
    """Return a builder for each distinct (altitude, speed) in `flights` whose speed is not NaN."""
    return [
        TrajectoryBuilder(uav, altitude_m, speed_mps, transit_altitude_m=altitude_m)
        for altitude_m, speed_mps in dict.fromkeys(map(tuple, flights))
        if speed_mps > 0
    ]


def _find_min_rounds(bound: ConvergenceBound, samples: Array, min_image_count: int) -> float:
    """Return the fewest rounds in which `samples` meet (17) and total `min_image_count`, or infinity if none do."""
    converging_rounds = bound.compute_round_range(bound.compute_variance(samples) / LIMIT_FACTOR)
    rounds = max(converging_rounds.start, math.ceil(min_image_count / samples.sum()))
    return rounds if rounds in converging_rounds else math.inf


def _rank_bands(uav_index_by_band: Array, cost: Array, rank_count: int) -> Array:
    """Return [rank, UAV], the indices of each UAV's bands by ascending `cost`, with NaN last.

    A UAV with fewer than `rank_count` bands repeats its last one.
    """
    band_counts = np.bincount(uav_index_by_band)
    first_positions = band_counts.cumsum() - band_counts
    positions = first_positions + np.minimum(np.arange(rank_count)[:, None], band_counts - 1)
    return np.asarray(np.lexsort((cost, uav_index_by_band))[positions])
