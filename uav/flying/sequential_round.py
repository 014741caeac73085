"""The legs of one UAV's round under the sequential schedule."""

from typing import NamedTuple

import numpy as np

from uav.flying.dynamics import SPEED_REDUCTION_HOLD_S
from uav.flying.legs import Legs, LegType
from uav.flying.sorties import compute_scan_costs, split_into_sorties
from uav.flying.trajectory import TrajectoryBuilder
from uav.geometry.paths import Array
from uav.plan import UavPlan

_MIN_SPEED_MPS = 0.5  # assumed: an autopilot may not hold a lower speed


class RoundPosition(NamedTuple):
    """The position of a round within its sortie and the mission."""

    is_first_in_sortie: bool
    is_last_in_sortie: bool
    is_last_in_mission: bool


def build_round_legs(builder: TrajectoryBuilder, uav_plan: UavPlan, download_s: float, dropout_return_j: float) -> Legs:
    """Return the legs of a round, which starts and ends above the pad.

    If the round does not fit in one sortie, its scan is interrupted for battery swaps.

    Args:
        download_s: The duration of the download in a hover above the pad, for a UAV that has no flight out.
        dropout_return_j: The energy of the return flight after failed sensing, for which the battery must suffice too.
    """
    route_m = builder.scan.route.points_m
    if builder.scan.approach_m and uav_plan.broadcast_speed_mps:
        broadcast = build_broadcast_flight(builder, uav_plan.broadcast_speed_mps)
    else:
        hover = builder.build_hover(builder.above_pad_m, download_s, LegType.BROADCAST)
        descent = builder.build_outbound_flight(route_m[0], builder.transit_speed_mps, LegType.MOVE)
        broadcast = Legs.concatenate([hover, descent])
    compute_s = uav_plan.samples * float(builder.uav.sample_time_s)
    compute = builder.build_hover(builder.get_position_m(route_m[-1], builder.altitude_m), compute_s, LegType.COMPUTE)
    assert uav_plan.upload_speed_mps
    upload = build_upload_flight(builder, uav_plan.upload_speed_mps)

    point_indices = np.arange(len(route_m))
    spans = [slice(None)]
    if builder.battery.capacity_wh:
        before_scan_j = builder.compute_energy_j(broadcast)
        after_scan_j = max(builder.compute_energy_j(compute) + builder.compute_energy_j(upload), dropout_return_j)
        spans = _split_scan(builder, point_indices, before_scan_j, after_scan_j)
    manoeuvres = [broadcast, builder.build_sweep(point_indices[spans[0]])]
    for span in spans[1:]:
        manoeuvres.append(builder.build_flight_to_ground(span.start))
        manoeuvres.append(builder.build_ground_wait(builder.battery.swap_s))
        manoeuvres.append(builder.build_flight_from_ground(span.start))
        manoeuvres.append(builder.build_sweep(point_indices[span]))
    manoeuvres[-1] = _end_at_rest(builder, manoeuvres[-1])
    return Legs.concatenate([*manoeuvres, compute, upload])


def build_broadcast_flight(builder: TrajectoryBuilder, speed_mps: float) -> Legs:
    """Return the flight out, during which the model is downloaded."""
    scan = builder.scan
    flight = builder.build_outbound_flight(scan.route.points_m[0], max(speed_mps, _MIN_SPEED_MPS), LegType.BROADCAST)
    if scan.autopilot and (flight.commanded_speed_mps[-1:] > builder.speed_mps).any():
        flight.duration_s[-1] += SPEED_REDUCTION_HOLD_S
    return Legs.concatenate([_build_wait_above_pad(builder, scan.approach_m, speed_mps, LegType.BROADCAST), flight])


def build_upload_flight(builder: TrajectoryBuilder, speed_mps: float) -> Legs:
    """Return the return flight, during which the update is uploaded."""
    scan = builder.scan
    flight = builder.build_return_flight(scan.route.points_m[-1], max(speed_mps, _MIN_SPEED_MPS), LegType.UPLOAD)
    wait = _build_wait_above_pad(builder, scan.return_m, speed_mps, LegType.UPLOAD)
    if scan.autopilot and not wait.time_s:  # every round ends at rest, whatever the next one's speed
        wait = builder.build_hover(builder.above_pad_m, SPEED_REDUCTION_HOLD_S, LegType.UPLOAD)
    return Legs.concatenate([flight, wait])


def _split_scan(
    builder: TrajectoryBuilder, point_indices: Array, before_scan_j: float, after_scan_j: float
) -> list[slice]:
    """Return the span of `point_indices` for each sortie of a round.

    Args:
        before_scan_j: The energy from the end of the take-off to the start of the scan.
        after_scan_j: The energy from the end of the scan to the start of the landing.
    """
    costs = compute_scan_costs(builder, point_indices)
    sweep = builder.build_sweep(point_indices)
    braking_j = builder.compute_energy_j(_end_at_rest(builder, sweep)) - builder.compute_energy_j(sweep)
    costs.energy_j.outbound[0] = builder.compute_energy_j(builder.take_off) + before_scan_j
    costs.energy_j.inbound[-1] = after_scan_j + braking_j + builder.compute_energy_j(builder.landing)
    return list(split_into_sorties(builder, costs))


def _end_at_rest(builder: TrajectoryBuilder, sweep: Legs) -> Legs:
    """Return `sweep` with a last leg that stops for the compute hover, and does not turn into the next sweep."""
    path = Legs.from_segments(sweep.to_segments(), builder.speed_mps, sweep.leg_type, builder.scan.autopilot)
    return sweep._replace(duration_s=np.append(sweep.duration_s[:-1], path.duration_s[-1:]))


def _build_wait_above_pad(builder: TrajectoryBuilder, distance_m: float, speed_mps: float, leg_type: LegType) -> Legs:
    """Return the hover that takes the extra time of a flight below the minimum speed, where the link is best."""
    return builder.build_hover(builder.above_pad_m, distance_m / speed_mps - distance_m / _MIN_SPEED_MPS, leg_type)
