"""A fixed-step simulation of a continuous plan over rectangular areas. It shares no code with uav/."""

import math
from typing import NamedTuple

import numpy as np

from tests.support import reference_model

STEP_S = 0.02
HORIZON_S = 12_000


class _Flight(NamedTuple):
    """The arrays are by time step."""

    download_bits: np.ndarray  # cumulative, like the next two
    upload_bits: np.ndarray
    image_count: np.ndarray
    server_distance_m: np.ndarray  # horizontal
    first_sweep_end_step: int
    transit_speed_mps: float


def simulate_continuous_plan(mission, plan):
    """Return the duration of the mission and the energy of each UAV, without dropouts."""
    flights = [_simulate_flight(mission, uav, uav_plan) for uav, uav_plan in zip(mission.uavs, plan.uavs, strict=True)]
    end_steps, energies_j = _simulate_rounds(mission, plan, flights)
    landing_times_s = []
    for index, (uav, flight) in enumerate(zip(mission.uavs, flights, strict=True)):
        end_s = end_steps[index] * STEP_S
        outbound_s = math.hypot(uav.x_m, uav.y_m) / flight.transit_speed_mps
        return_s = flight.server_distance_m[end_steps[index]] / flight.transit_speed_mps
        transit_w = reference_model.compute_propulsion_power_w(uav, flight.transit_speed_mps)
        scan_w = reference_model.compute_propulsion_power_w(uav, plan.uavs[index].scan_speed_mps) + uav.camera.power_w
        landing_times_s.append(end_s + return_s)
        energies_j[index] += (outbound_s + return_s) * transit_w + (end_s - outbound_s) * scan_w
    return max(landing_times_s), energies_j


def _build_route_m(uav, track_count):
    """Return the x and y of one sweep's waypoints, mirrored into the first quadrant. Every second leg is a track."""
    near_x_m = abs(uav.x_m)
    near_y_m = abs(uav.y_m)
    points_m = [(near_x_m, near_y_m)]
    for track_index in range(track_count):
        y_m = near_y_m + (track_index + 0.5) * uav.width_m / track_count
        end_x_m = near_x_m + uav.length_m if track_index % 2 == 0 else near_x_m
        points_m += [(points_m[-1][0], y_m), (end_x_m, y_m)]
    points_m.append((points_m[-1][0], near_y_m + uav.width_m))
    return np.transpose(points_m)


def _simulate_flight(mission, uav, uav_plan):
    radio = mission.radio
    track_count, outbound_m, *_ = reference_model.compute_round_geometry(mission, uav, uav_plan.altitude_m)
    x_m, y_m = _build_route_m(uav, track_count)
    waypoint_offsets_m = np.append(0, np.hypot(np.diff(x_m), np.diff(y_m)).cumsum())
    sweep_m = waypoint_offsets_m[-1]
    speeds_mps = np.linspace(0.1, mission.flight.max_speed_mps, 300)
    metres_per_joule = speeds_mps / reference_model.compute_propulsion_power_w(uav, speeds_mps)
    transit_speed_mps = max(speeds_mps[metres_per_joule.argmax()], uav_plan.scan_speed_mps)

    times_s = np.arange(0, HORIZON_S, STEP_S)
    scanned_m = (times_s - outbound_m / transit_speed_mps) * uav_plan.scan_speed_mps  # negative on the flight out
    offset_m = sweep_m - np.abs(scanned_m % (2 * sweep_m) - sweep_m)
    distance_m = np.hypot(np.interp(offset_m, waypoint_offsets_m, x_m), np.interp(offset_m, waypoint_offsets_m, y_m))
    distance_m = np.where(scanned_m < 0, times_s * transit_speed_mps, distance_m)
    gain = np.hypot(distance_m, uav_plan.altitude_m) ** -radio.path_loss_exponent
    download_bps = radio.bandwidth_hz * np.log2(1 + 10 ** (radio.downlink_snr_db / 10) * gain)
    upload_bps = uav_plan.bandwidth_hz * np.log2(1 + 10 ** (radio.uplink_snr_db / 10) * gain)
    is_on_track = (scanned_m > 0) & (waypoint_offsets_m.searchsorted(offset_m) % 2 == 0)
    return _Flight(
        download_bits=download_bps.cumsum() * STEP_S,
        upload_bits=upload_bps.cumsum() * STEP_S,
        image_count=is_on_track.cumsum() * STEP_S / uav.camera.interval_s,
        server_distance_m=distance_m,
        first_sweep_end_step=(scanned_m >= sweep_m).argmax(),
        transit_speed_mps=transit_speed_mps,
    )


def _simulate_rounds(mission, plan, flights):
    """Return for each UAV the step at which its last upload ends, and the energy of its radio and computer."""
    radio = mission.radio
    bits = radio.model_mib * 2**23 * radio.wire_share
    training_start_steps = np.zeros(len(flights), int)
    upload_end_steps = np.zeros(len(flights), int)
    energies_j = np.zeros(len(flights))
    for round_index in range(plan.rounds):
        start_step = upload_end_steps.max()
        for index, flight in enumerate(flights):
            compute = mission.uavs[index].compute
            samples = plan.uavs[index].samples
            download_end_step = flight.download_bits.searchsorted(flight.download_bits[start_step] + bits)
            capture_end_step = flight.first_sweep_end_step
            if round_index > 0:
                previous_count = flight.image_count[training_start_steps[index]]
                required_count = previous_count + math.ceil(samples / plan.sensing_probability)
                capture_end_step = flight.image_count.searchsorted(required_count)
            training_start_steps[index] = max(download_end_step, capture_end_step)
            training_step_count = round(samples * compute.cycles_per_sample / compute.cpu_hz / STEP_S)
            training_end_step = training_start_steps[index] + training_step_count
            upload_end_steps[index] = flight.upload_bits.searchsorted(flight.upload_bits[training_end_step] + bits)
            energies_j[index] += STEP_S * (download_end_step - start_step) * radio.receive_power_w
            energies_j[index] += STEP_S * training_step_count * compute.capacitance * compute.cpu_hz**3
            energies_j[index] += STEP_S * (upload_end_steps[index] - training_end_step) * radio.transmit_power_w
    return upload_end_steps, energies_j
