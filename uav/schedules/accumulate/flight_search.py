"""Selects the altitude and the scan speed with which each UAV has its images soonest."""

from typing import NamedTuple

import numpy as np

from uav.flying.sorties import BatteryError
from uav.flying.trajectory import TrajectoryBuilder, compute_max_range_speed_mps
from uav.geometry.paths import Array
from uav.physics.parameters import UavParameters
from uav.plan import InfeasibleError
from uav.problem.infeasibility import find_probability_limits
from uav.schedules.accumulate.flights import build_capture_flight, count_required_captures
from uav.schedules.accumulate.shortfalls import map_over_uavs
from uav.solver.flight_envelope import LIMIT_FACTOR, AltitudeBands
from uav.solver.scan_candidates import ScanCandidates

_SPEED_COUNT = 48  # in each altitude band
_FASTEST_BAND_COUNT = 3  # whose flights are built in full, for each UAV


class ImageDemand(NamedTuple):
    """The valid images that the UAVs must store."""

    min_images: Array  # by UAV
    covers_area: bool  # whether each must also store those of one whole sweep

    def count_images(self, uavs: UavParameters, altitude_m: Array, speed_mps: Array) -> Array:
        """Return the images to store on the given flights, which broadcast with `uavs`."""
        min_images = self.min_images[uavs.uav_index]
        if not self.covers_area:
            return np.asarray(min_images)
        probability = uavs.compute_probability(speed_mps, altitude_m)
        sweep_images = uavs.count_valid_images(uavs.count_tracks(altitude_m), speed_mps, probability)
        return np.asarray(np.maximum(min_images, sweep_images))


class Flight(NamedTuple):
    altitude_m: float
    speed_mps: float
    time_s: float  # until the last landing
    energy_j: float


def list_flights(fleet: UavParameters, demand: ImageDemand) -> list[list[Flight]]:
    """Return a few flights for each UAV, which include about the fastest and the one with the least energy.

    Raises:
        InfeasibleError: Some UAV has no flight that meets (3), (4) and (15), and fits its battery.
    """
    _, max_probabilities = find_probability_limits(fleet)
    min_probability = min(fleet.mission.detection.min_probability / LIMIT_FACTOR, float(max_probabilities.min()))
    interval = (min_probability, 1.0)
    scans = ScanCandidates.from_bands(AltitudeBands.from_fleet(fleet), interval, np.full(len(fleet), np.inf))
    if scans is None:
        raise InfeasibleError(f"the sensing probability (15) cannot be met: no scan reaches {min_probability:g}")

    # These arrays are [band, speed]. The altitude is the band's lowest that is feasible at that speed.
    bands = scans.bands
    speed_mps = np.geomspace(scans.max_speed_mps[:, 0], fleet.mission.scan_speed_range_mps[0], _SPEED_COUNT, axis=1)
    altitude_m = bands.find_min_altitude_m(interval, speed_mps)
    is_feasible = ~np.isnan(altitude_m)
    altitude_m = np.where(is_feasible, altitude_m, bands.low_m)
    time_s = np.where(is_feasible, _estimate_time_s(bands, demand, altitude_m, speed_mps), np.inf)
    power_w = bands.fleet.compute_propulsion_w(speed_mps)
    energy_per_m = np.where(is_feasible, power_w / speed_mps, np.inf)  # the least lets a long track fit a battery

    band_bounds = bands.fleet.uav_index[:, 0].searchsorted(np.arange(len(fleet) + 1))

    def list_uav_flights(uav_index: int) -> list[Flight]:
        rows = slice(*band_bounds[uav_index : uav_index + 2])
        cells = _find_cheapest_cells(time_s[rows], _FASTEST_BAND_COUNT)
        cells += _find_cheapest_cells(time_s[rows] * power_w[rows], 1)
        cells += _find_cheapest_cells(energy_per_m[rows], 1)
        settings = [(float(altitude_m[rows][cell]), float(speed_mps[rows][cell])) for cell in dict.fromkeys(cells)]
        return _build_flights(fleet[uav_index], demand, settings)

    return map_over_uavs(list_uav_flights, range(len(fleet)))


def _estimate_time_s(bands: AltitudeBands, demand: ImageDemand, altitude_m: Array, speed_mps: Array) -> Array:
    """Return about the time until the landing, without battery swaps."""
    uavs = bands.fleet
    track_count = bands.track_count
    probability = np.maximum(uavs.compute_probability(speed_mps, altitude_m), 1e-9)
    capture_count = count_required_captures(demand.count_images(uavs, altitude_m, speed_mps), probability)
    sweep_count = capture_count * speed_mps * uavs.interval_s / uavs.compute_capture_m(track_count)
    sweep_count = np.ceil(sweep_count * track_count - 1e-9) / track_count  # a flight ends with a whole track
    scan_s = sweep_count * uavs.compute_scan_time_s(track_count, speed_mps)
    transit_m = uavs.compute_approach_m(track_count) + uavs.compute_return_m(track_count)
    vertical_s = altitude_m / uavs.descent_mps
    if uavs.mission.has_climbs:
        vertical_s += altitude_m / uavs.climb_mps
    return np.asarray(scan_s + transit_m / compute_max_range_speed_mps(uavs) + vertical_s)


def _find_cheapest_cells(cost: Array, band_count: int) -> list[tuple[int, int]]:
    """Return the (band, speed) index of the lowest finite `cost` in each of the `band_count` cheapest bands."""
    band_cost = cost.min(1)
    band_indices = band_cost.argsort(kind="stable")[:band_count].tolist()
    return [(index, int(cost[index].argmin())) for index in band_indices if np.isfinite(band_cost[index])]


def _build_flights(uav: UavParameters, demand: ImageDemand, settings: list[tuple[float, float]]) -> list[Flight]:
    """Return the flight at each (altitude, speed) that is feasible.

    Raises:
        InfeasibleError: None is. If a battery is too small, this is the error that requires the least capacity.
    """
    flights = []
    errors: list[InfeasibleError] = []
    for altitude_m, speed_mps in settings:
        builder = TrajectoryBuilder(uav, altitude_m, speed_mps, transit_altitude_m=altitude_m)
        image_count = int(demand.count_images(uav, np.array(altitude_m), np.array(speed_mps)))
        try:
            legs = build_capture_flight(builder, image_count)
        except InfeasibleError as error:
            errors.append(error)
        else:
            flights.append(Flight(altitude_m, speed_mps, legs.time_s, builder.compute_energy_j(legs)))
    if not flights:
        battery_errors = [error for error in errors if isinstance(error, BatteryError)]
        raise min(battery_errors, key=lambda error: error.required, default=errors[0])
    return flights
