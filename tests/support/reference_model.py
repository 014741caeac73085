"""An independent implementation of the paper's problem (P1): a plan checker and a brute-force search.

It shares no code with `uav`, so that tests can compare the two.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.integrate import quad

MAX_BRUTE_FORCE_SAMPLES = 150
MAX_BRUTE_FORCE_SCAN_S = 1000
MAX_RANGE_SPEED_MPS = 19  # approximately, for the reference airframe


class RoundGeometry(NamedTuple):
    """The quantities of a round that depend only on the altitude."""

    track_count: int
    outbound_m: float
    return_m: float
    download_s: float
    upload_hz_s: float


class RoundTable(NamedTuple):
    """One UAV's rounds, as [flight, bandwidth, workload]."""

    time_s: np.ndarray  # by (13); infinite where the flight has too few valid images
    energy_j: np.ndarray
    samples: np.ndarray  # [workload]


def compute_half_fov_tangents(camera):
    """Return tan(γ_a/2) and tan(γ_b/2), across and along the track."""
    diagonal_px = math.hypot(camera.pixels_across, camera.pixels_along)
    tangent_per_px = math.tan(math.radians(camera.diagonal_fov_deg) / 2) / diagonal_px
    return tangent_per_px * camera.pixels_across, tangent_per_px * camera.pixels_along


def compute_confidence(mission, uav, speed_mps, altitude_m):
    """Return the polynomial of (5)."""
    coefficients = mission.detection.coefficients
    gsd_cm = 200 * compute_half_fov_tangents(uav.camera)[0] * altitude_m / uav.camera.pixels_across
    return (
        coefficients.constant
        + coefficients.speed * speed_mps
        + coefficients.gsd * gsd_cm
        + coefficients.speed_squared * speed_mps * speed_mps
        + coefficients.speed_gsd * speed_mps * gsd_cm
        + coefficients.gsd_squared * gsd_cm * gsd_cm
    )


def compute_propulsion_power_w(uav, speed_mps):
    """Return (10), in the paper's form."""
    airframe = uav.airframe
    induced_mps = airframe.induced_velocity_mps
    blade_w = airframe.blade_power_w * (1 + 3 * speed_mps**2 / airframe.tip_speed_mps**2)
    induced_factor = np.sqrt(np.sqrt(1 + speed_mps**4 / (4 * induced_mps**4)) - speed_mps**2 / (2 * induced_mps**2))
    return blade_w + airframe.induced_power_w * induced_factor + airframe.drag_kg_per_m * speed_mps**3 / 2


def compute_spectral_efficiency(mission, snr_db, altitude_m, distance_m):
    """Return I/d of (1) or J/d of (8) in bit/s/Hz, by adaptive quadrature."""

    def compute_rate(x_m):
        path_loss = (altitude_m * altitude_m + x_m * x_m) ** (mission.radio.path_loss_exponent / 2)
        return math.log2(1 + 10 ** (snr_db / 10) / path_loss)

    if distance_m == 0:
        return compute_rate(0)
    return quad(compute_rate, 0, distance_m, epsabs=0, epsrel=1e-12, limit=200)[0] / distance_m


def compute_round_geometry(mission, uav, altitude_m):
    radio = mission.radio
    model_bits = radio.model_mib * 8 * 1024**2
    swath_m = 2 * altitude_m * compute_half_fov_tangents(uav.camera)[0]
    track_count = max(1, math.ceil(uav.width_m / swath_m - 1e-6))
    outbound_m = math.hypot(uav.x_m, uav.y_m)
    return_m = math.hypot(abs(uav.x_m) + track_count % 2 * uav.length_m, abs(uav.y_m) + uav.width_m)
    downlink_efficiency = compute_spectral_efficiency(mission, radio.downlink_snr_db, altitude_m, outbound_m)
    uplink_efficiency = compute_spectral_efficiency(mission, radio.uplink_snr_db, altitude_m, return_m)
    download_s = model_bits / (radio.bandwidth_hz * downlink_efficiency)
    return RoundGeometry(track_count, outbound_m, return_m, download_s, model_bits / uplink_efficiency)


def compute_optimality_gap(mission, samples, probability, rounds):
    """Return Φ of (17) for the workloads `samples`, by UAV."""
    constants = mission.convergence
    uav_count = len(mission.uavs)
    eta = constants.learning_rate
    smoothness = constants.smoothness
    variance = sum(uav.convergence.gradient_variance / count for uav, count in zip(mission.uavs, samples, strict=True))
    heterogeneity = sum(uav.convergence.heterogeneity for uav in mission.uavs)
    chi = 1 - (1 - probability) ** uav_count
    round_error = (
        eta / uav_count * (variance + heterogeneity)
        + 4 * smoothness * eta**2 / uav_count * probability ** -(uav_count - 2) * heterogeneity
        + 2 * smoothness * eta**2 / (uav_count * uav_count * chi * probability) * (variance + 2 * heterogeneity)
    )
    contraction = 1 - constants.strong_convexity * eta * (1 - 4 * smoothness * eta)
    return round_error * (1 - contraction**rounds) / (1 - contraction) + contraction**rounds * constants.initial_gap


def compute_round_energy_j(mission, uav, geometry, scan_speed_mps, phase_s):
    """Return the energy of a round whose broadcast, scan, computation and upload take `phase_s`."""
    broadcast_s, scan_s, compute_s, upload_s = phase_s
    equipment_j = (
        mission.radio.receive_power_w * broadcast_s
        + uav.camera.power_w * scan_s
        + uav.compute.capacitance * uav.compute.cpu_hz**3 * compute_s
        + mission.radio.transmit_power_w * upload_s
    )
    return (
        equipment_j
        + compute_propulsion_power_w(uav, geometry.outbound_m / broadcast_s) * broadcast_s
        + compute_propulsion_power_w(uav, scan_speed_mps) * scan_s
        + compute_propulsion_power_w(uav, 0) * compute_s
        + compute_propulsion_power_w(uav, geometry.return_m / upload_s) * upload_s
    )


def verify_plan(mission, plan):
    """Assert every constraint of (P1), the inequalities without tolerance, and return N·T_max."""
    probability = plan.sensing_probability
    samples = [uav_plan.samples for uav_plan in plan.uavs]
    assert mission.detection.min_probability <= probability <= 1
    assert sum(uav_plan.bandwidth_hz for uav_plan in plan.uavs) <= mission.radio.bandwidth_hz
    assert compute_optimality_gap(mission, samples, probability, plan.rounds) <= mission.convergence.target_gap
    return plan.rounds * max(_verify_uav(mission, plan, uav_index) for uav_index in range(len(mission.uavs)))


def _verify_uav(mission, plan, uav_index):
    """Assert the constraints on one UAV, and return its round time by (13)."""
    assert len(plan.uavs) == len(mission.uavs)
    uav = mission.uavs[uav_index]
    uav_plan = plan.uavs[uav_index]
    flight = mission.flight
    probability = plan.sensing_probability
    altitude_m = uav_plan.altitude_m
    speed_mps = uav_plan.scan_speed_mps
    geometry = compute_round_geometry(mission, uav, altitude_m)
    broadcast_s = geometry.outbound_m / uav_plan.broadcast_speed_mps if geometry.outbound_m else geometry.download_s
    scan_s = (geometry.track_count * uav.length_m + uav.width_m) / speed_mps
    compute_s = uav_plan.samples * uav.compute.cycles_per_sample / uav.compute.cpu_hz
    upload_s = geometry.return_m / uav_plan.upload_speed_mps
    image_count = math.floor(geometry.track_count * uav.length_m / speed_mps / uav.camera.interval_s)
    round_j = compute_round_energy_j(mission, uav, geometry, speed_mps, (broadcast_s, scan_s, compute_s, upload_s))

    assert broadcast_s >= geometry.download_s
    assert upload_s * uav_plan.bandwidth_hz >= geometry.upload_hz_s
    assert flight.min_altitude_m <= altitude_m <= flight.max_altitude_m
    assert flight.min_speed_mps <= speed_mps
    assert max(speed_mps, uav_plan.broadcast_speed_mps, uav_plan.upload_speed_mps) <= flight.max_speed_mps
    assert speed_mps * uav.camera.interval_s <= 2 * altitude_m * compute_half_fov_tangents(uav.camera)[1]
    assert abs(min(compute_confidence(mission, uav, speed_mps, altitude_m), 1) - probability) < 1e-9
    assert uav.compute.min_samples <= uav_plan.samples <= math.floor(image_count * probability)
    assert plan.rounds * round_j <= uav.airframe.energy_budget_j
    return broadcast_s + scan_s + probability * (compute_s + upload_s)


def search_brute_force(mission, probabilities, round_range, split_count=41, altitude_count=500):
    """Return the minimum N·T_max of one or two UAVs, over all workloads and grids of p, N, altitude and bandwidth."""
    if len(mission.uavs) == 2:
        fractions = np.linspace(0, 1, split_count)[1:-1]
        fractions_by_uav = [fractions, 1 - fractions]
    else:
        fractions_by_uav = [np.ones(1)]
    grids = [_build_altitude_grid(mission, uav, altitude_count) for uav in mission.uavs]
    best_s = math.inf
    for probability in probabilities:
        tables = [
            _build_round_table(
                mission, uav, grid, probability, mission.radio.bandwidth_hz * fractions, best_s / round_range[0]
            )
            for uav, grid, fractions in zip(mission.uavs, grids, fractions_by_uav, strict=True)
        ]
        if any(table is None for table in tables):
            continue
        for rounds in round_range:
            best_s = min(best_s, rounds * _find_min_round_s(mission, tables, probability, rounds))
    return best_s


def _find_min_round_s(mission, tables, probability, rounds):
    """Return the minimum T_max in `tables` that meets the energy budgets (11) and convergence (17)."""
    times_s = [  # for each UAV, [bandwidth, workload]
        np.where(table.energy_j * rounds <= uav.airframe.energy_budget_j, table.time_s, np.inf).min(0)
        for uav, table in zip(mission.uavs, tables, strict=True)
    ]
    round_s = times_s[0] if len(times_s) == 1 else np.maximum(times_s[0][:, :, None], times_s[1][:, None, :])
    workloads = np.ix_(*(table.samples for table in tables))
    converges = compute_optimality_gap(mission, workloads, probability, rounds) <= mission.convergence.target_gap
    return round_s[:, converges].min(initial=np.inf)


def _build_altitude_grid(mission, uav, altitude_count):
    """Return altitudes, including those at which the track count changes, and their `RoundGeometry` as arrays."""
    flight = mission.flight
    steps_m = uav.width_m / (2 * compute_half_fov_tangents(uav.camera)[0] * np.arange(1, 60))
    altitudes_m = np.concatenate([np.geomspace(flight.min_altitude_m, flight.max_altitude_m, altitude_count), steps_m])
    altitudes_m = altitudes_m[(altitudes_m >= flight.min_altitude_m) & (altitudes_m <= flight.max_altitude_m)]
    geometries = np.array([compute_round_geometry(mission, uav, altitude_m) for altitude_m in altitudes_m])
    return altitudes_m, RoundGeometry(*geometries.T)


def _solve_speed_mps(mission, uav, altitudes_m, probability):
    """Return the speeds with the sensing `probability`, by bisection. Confidence must decrease with speed."""
    low_mps = np.zeros_like(altitudes_m)
    high_mps = np.full_like(altitudes_m, 100.0)
    for _ in range(50):
        middle_mps = (low_mps + high_mps) / 2
        is_reliable = compute_confidence(mission, uav, middle_mps, altitudes_m) >= probability
        low_mps = np.where(is_reliable, middle_mps, low_mps)
        high_mps = np.where(is_reliable, high_mps, middle_mps)
    return low_mps


def _build_round_table(mission, uav, grid, probability, bandwidths_hz, max_round_s):
    """Return the `RoundTable` of the flights that can scan within `max_round_s`, or None if it is empty."""
    flight = mission.flight
    altitudes_m, geometry = grid
    speed_mps = _solve_speed_mps(mission, uav, altitudes_m, probability)
    gapless_mps = 2 * altitudes_m * compute_half_fov_tangents(uav.camera)[1] / uav.camera.interval_s
    scan_m = geometry.track_count * uav.length_m + uav.width_m
    is_feasible = (speed_mps >= flight.min_speed_mps) & (speed_mps <= np.minimum(flight.max_speed_mps, gapless_mps))
    is_feasible &= scan_m < speed_mps * min(max_round_s, MAX_BRUTE_FORCE_SCAN_S)
    if not is_feasible.any():
        return None

    speed_mps = speed_mps[is_feasible, None, None]
    scan_s = scan_m[is_feasible, None, None] / speed_mps
    geometry = RoundGeometry(*(values[is_feasible, None, None] for values in geometry))
    image_count = np.floor(geometry.track_count * uav.length_m / speed_mps / uav.camera.interval_s)
    valid_images = np.floor(image_count * probability)
    samples = np.arange(uav.compute.min_samples, min(valid_images.max(), MAX_BRUTE_FORCE_SAMPLES) + 1)
    if not len(samples):
        return None

    compute_s = samples * uav.compute.cycles_per_sample / uav.compute.cpu_hz
    times_s = []
    energies_j = []
    for cruise_mps in (flight.max_speed_mps, min(flight.max_speed_mps, MAX_RANGE_SPEED_MPS)):
        broadcast_s = np.maximum(geometry.download_s, geometry.outbound_m / cruise_mps)
        upload_s = np.maximum(geometry.upload_hz_s / bandwidths_hz[:, None], geometry.return_m / cruise_mps)
        round_s = broadcast_s + scan_s + probability * (compute_s + upload_s)
        times_s.append(np.where(samples <= valid_images, round_s, np.inf))
        phase_s = (broadcast_s, scan_s, compute_s, upload_s)
        energies_j.append(compute_round_energy_j(mission, uav, geometry, speed_mps, phase_s))
    return RoundTable(np.concatenate(times_s), np.concatenate(energies_j), samples)
