"""A time-stepped simulation of a plan, which verifies its times, transfers, energy and flight limits.

It takes only the plan's legs, as an autopilot would, and computes everything else from the UAV's position at each step.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from uav.flying.legs import Legs, LegType, compute_progress
from uav.geometry.paths import Array, ArrayOrFloat
from uav.mission import Schedule
from uav.physics.parameters import UavParameters
from uav.physics.radio import MIN_PAD_DISTANCE_M, compute_efficiencies
from uav.plan import UavPlan
from uav.schedules.base import Evaluation
from uav.schedules.overlapped import OverlappedEvaluation
from uav.schedules.timeline import RoundEvents

STEP_S = 0.25
MAX_FLIGHT_S = 2_000_000  # of all UAVs together
MAX_RELATIVE_ERROR = 0.01  # of the plan's time and energies against the replay's

_DISCRETISATION_ERROR = 0.002  # relative; a sequential flight is only just long enough for its transfer
_ROUNDING_ERROR = 1e-6  # relative
_MAX_DRIFT_S = 2  # between an event of the replay and the plan's, from rounding alone
_CLIFF_HINT = (
    " above the terrain beside a cliff or a building in ground.elevation_file; raise flight.max_altitude_m, or keep "
    "the fields and routes away from it with a hole or a fence"
)


class SortieLog(NamedTuple):
    """One flight from take-off to landing. The field names are keys in plan.json."""

    start_s: float
    duration_s: float
    energy_j: float


@dataclass(frozen=True)
class ReplayResult:
    time_s: float
    energy_j: Array  # by UAV
    sorties: list[list[SortieLog]]  # by UAV
    relative_error: float  # the largest one of the plan's time and energies
    violations: list[str]


class _FlightLog:
    """One UAV's cumulative totals at each of `times_s`, and the extremes of its flight.

    The totals for the radio and the computer are capacities: what they would achieve if they ran whenever they may.
    That is during their own phase under the sequential schedule, and at any time but a battery swap otherwise.
    """

    def __init__(self, uav: UavParameters, uav_plan: UavPlan, legs: Legs, schedule: Schedule) -> None:
        self.uav = uav
        is_sequential = schedule == "sequential"
        self.times_s, leg_index, position_m, velocity_mps = _sample_motion(legs)
        step_s = np.diff(self.times_s)
        leg_type = legs.leg_type[leg_index]
        is_powered = leg_type != LegType.REST
        is_airborne = legs.is_airborne[leg_index]
        is_scanning = legs.is_scanning[leg_index]

        def integrate_rates(is_active: Array, rates: ArrayOrFloat) -> Array:
            return np.append(0, np.where(is_active, rates * step_s, 0).cumsum())

        may_download = leg_type == LegType.BROADCAST if is_sequential else is_powered
        may_train = leg_type == LegType.COMPUTE if is_sequential else is_powered
        may_upload = leg_type == LegType.UPLOAD if is_sequential else is_powered
        radio = uav.mission.radio
        min_distance_m = np.where(leg_type == LegType.PAD, MIN_PAD_DISTANCE_M, 0)
        squared_distance_m2 = np.maximum((position_m**2).sum(1), min_distance_m**2)
        downlink_efficiency, uplink_efficiency = compute_efficiencies(radio, squared_distance_m2)
        self.download_s = integrate_rates(may_download, 1)
        self.training_s = integrate_rates(may_train, 1)
        self.upload_s = integrate_rates(may_upload, 1)
        self.download_bits = integrate_rates(may_download, downlink_efficiency * radio.bandwidth_hz)
        self.upload_bits = integrate_rates(may_upload, uplink_efficiency * uav_plan.bandwidth_hz)

        # The camera triggers by distance. Unless images accumulate, a leg's count as evenly spread over its duration.
        speed_mps = np.hypot(velocity_mps[:, 0], velocity_mps[:, 1])
        mean_speed_mps = (legs.ground_distance_m / legs.duration_s)[leg_index]
        capture_speed_mps = speed_mps if schedule == "accumulate" else mean_speed_mps
        trigger_distance_m = uav_plan.scan_speed_mps * uav.interval_s
        self.scanned_m = integrate_rates(is_scanning, mean_speed_mps)
        self.image_count = integrate_rates(leg_type == LegType.CAPTURE, capture_speed_mps / trigger_distance_m)

        propulsion_w = uav.compute_propulsion_w(speed_mps) + uav.compute_climb_power_w(velocity_mps[:, 2])
        camera_w = np.where(is_scanning, uav.camera_power_w, 0)
        self.flight_energy_j = integrate_rates(is_airborne, propulsion_w + camera_w)

        surface = uav.areas.accesses[int(uav.uav_index)].surface
        altitude_m = position_m[:, 2] - surface.get_ground_height_m(position_m[:, :2])
        self.max_speed_mps = legs.commanded_speed_mps.max()
        self.max_altitude_m = altitude_m.max()
        self.min_altitude_m = altitude_m[speed_mps > 0].min(initial=np.inf)
        transitions = np.flatnonzero(np.diff(is_airborne, prepend=False, append=False))
        self.sortie_bounds_s = self.times_s[transitions].reshape(-1, 2)  # [sortie, (take-off, landing)]

    def get_total(self, totals: Array, time_s: ArrayOrFloat) -> Array:
        """Interpolate `totals`, which is one of this log's attributes, at `time_s`."""
        return np.asarray(np.interp(time_s, self.times_s, totals))

    def find_end_s(self, totals: Array, start_s: float, increase: float) -> float:
        """Return the time at which `totals` exceeds its value at `start_s` by `increase`, or infinity if never."""
        if increase <= 0:
            return start_s
        target = self.get_total(totals, start_s) + increase
        index = int(totals.searchsorted(target))
        if index == len(totals):
            return math.inf
        return float(np.interp(target, totals[index - 1 : index + 1], self.times_s[index - 1 : index + 1]))

    def find_event_s(self, totals: Array, start_s: float, increase: float, planned_s: float, min_s: float = 0) -> float:
        """Return the result of `find_end_s`, but at least `min_s`.

        A total pauses in a turn or a battery swap. If it reaches its target just there, a rounding error decides on
        which side of the pause the event falls, so the plan's side is used.

        Args:
            planned_s: The plan's time for the event, or NaN.
        """
        event_s = max(self.find_end_s(totals, start_s, increase), min_s)
        if abs(event_s - planned_s) > _MAX_DRIFT_S:
            scale = 1 + math.copysign(MAX_RELATIVE_ERROR, planned_s - event_s)
            alternative_s = max(self.find_end_s(totals, start_s, scale * increase), min_s)
            if abs(alternative_s - planned_s) <= _MAX_DRIFT_S:
                return alternative_s
        return event_s

    def extrapolate_upload_end_s(self, start_s: float, bits: float) -> float:
        """Return the end of an upload that outlasts the flight, if it continues at the rate of the last step."""
        end_s = self.times_s[-1]
        final_rate_bps = (self.upload_bits[-1] - self.get_total(self.upload_bits, end_s - STEP_S)) / STEP_S
        remaining_bits = self.get_total(self.upload_bits, start_s) + bits - self.upload_bits[-1]
        return float(end_s + remaining_bits / final_rate_bps)

    def compute_energies_j(self, bounds_s: Array, events: RoundEvents | None) -> Array:
        """Return the energy that is used in each interval of `bounds_s` [interval, (start, end)].

        Args:
            events: This UAV's events by round, between which the radio and the computer run. With None they run
                throughout their phases.
        """
        radio = self.uav.mission.radio
        download_s = self.get_total(self.download_s, bounds_s)
        training_s = self.get_total(self.training_s, bounds_s)
        upload_s = self.get_total(self.upload_s, bounds_s)
        if events is not None:
            download_s = self._compute_busy_s(self.download_s, download_s, events.start_s, events.download_end_s)
            training_s = self._compute_busy_s(
                self.training_s, training_s, events.training_start_s, events.training_end_s
            )
            upload_s = self._compute_busy_s(self.upload_s, upload_s, events.training_end_s, events.upload_end_s)
        energy_j = self.get_total(self.flight_energy_j, bounds_s)
        energy_j += radio.receive_power_w * download_s
        energy_j += self.uav.compute_power_w * training_s
        energy_j += radio.transmit_power_w * upload_s
        return np.asarray(energy_j[:, 1] - energy_j[:, 0])

    def _compute_busy_s(self, totals_s: Array, available_s: Array, starts_s: Array, ends_s: Array) -> Array:
        """Return how much of `available_s`, which are values of `totals_s`, lies within the given intervals."""
        intervals_s = self.get_total(totals_s, np.column_stack([starts_s, ends_s]))
        busy_at_bounds_s = np.repeat(np.append(0, np.diff(intervals_s).cumsum()), 2)[1:-1]
        return np.asarray(np.interp(available_s, intervals_s.ravel(), busy_at_bounds_s))


def replay(evaluation: Evaluation) -> ReplayResult:
    """Simulate the plan of `evaluation` without dropouts, and compare the result with it.

    Raises:
        ValueError: If the UAVs together fly longer than `MAX_FLIGHT_S`.
    """
    fleet = evaluation.fleet
    total_flight_s = evaluation.worst_time_s * len(fleet)
    if total_flight_s > MAX_FLIGHT_S:
        raise ValueError(f"the UAVs fly {total_flight_s:,.0f} s in total; the limit of a replay is {MAX_FLIGHT_S:,} s")
    is_sequential = evaluation.plan.schedule == "sequential"
    logs = [
        _FlightLog(fleet[uav_index], uav_plan, evaluation.legs[uav_index], evaluation.plan.schedule)
        for uav_index, uav_plan in enumerate(evaluation.plan.uavs)
    ]
    events, delay_s, violations = _simulate_rounds(evaluation, logs)

    end_s = np.array([legs.time_s for legs in evaluation.legs])
    if evaluation.plan.schedule == "accumulate":  # its flights do not depend on the rounds
        end_s = np.array([log.sortie_bounds_s[-1, 1] for log in logs])
        end_s = np.maximum(end_s, delay_s + events.upload_end_s[-1])
    elif isinstance(evaluation, OverlappedEvaluation) and not violations:  # a late upload delays the landing by as much
        end_s += delay_s + events.upload_end_s[-1] - evaluation.events.upload_end_s[-1]
    time_s = max(0.0, *end_s)

    energy_j = np.zeros(len(fleet))
    sorties = []
    for uav_index, log in enumerate(logs):
        uav_events = None if is_sequential else RoundEvents(*(times_s[:, uav_index] for times_s in events))
        sortie_energies_j = log.compute_energies_j(log.sortie_bounds_s, uav_events)
        pad_bounds_s = np.array([[log.sortie_bounds_s[-1, 1], log.times_s[-1]]])
        energy_j[uav_index] = sortie_energies_j.sum() + log.compute_energies_j(pad_bounds_s, uav_events).sum()
        rows = zip(log.sortie_bounds_s.tolist(), sortie_energies_j.tolist(), strict=True)
        sorties.append([SortieLog(start_s, end_s - start_s, sortie_j) for (start_s, end_s), sortie_j in rows])
        violations += [f"UAV {uav_index} {message}" for message in _find_limit_violations(log, sortie_energies_j)]

    time_error = abs(time_s / evaluation.worst_time_s - 1)
    energy_error = np.abs(energy_j / evaluation.energy_j - 1).max()
    relative_error = float(max(time_error, energy_error))
    if relative_error > MAX_RELATIVE_ERROR:
        violations.append(f"the time or energy differs from the plan's by {relative_error:.1%}")
    return ReplayResult(time_s, energy_j, sorties, relative_error, violations)


def _sample_motion(legs: Legs) -> tuple[Array, Array, Array, Array]:
    """Divide a flight into steps of at most `STEP_S`, none of which spans two legs.

    Return the times of the steps' bounds, and for each step its leg's index, its position and its velocity.
    """
    leg_bounds_s = np.append(0, legs.duration_s.cumsum())
    times_s = np.union1d(np.arange(0, leg_bounds_s[-1], STEP_S), leg_bounds_s)
    leg_index = np.minimum(leg_bounds_s.searchsorted(times_s[:-1], side="right") - 1, len(legs.leg_type) - 1)
    elapsed_s = np.stack([times_s[:-1], times_s[1:]]) - leg_bounds_s[leg_index]  # [(start, end), step]
    progress = compute_progress(np.clip(elapsed_s / legs.duration_s[leg_index], 0, 1), legs.ramp_fraction[leg_index])
    displacement_m = (legs.end_m - legs.start_m)[leg_index]
    position_m = legs.start_m[leg_index] + displacement_m * progress.mean(0)[:, None]
    velocity_mps = displacement_m * ((progress[1] - progress[0]) / np.diff(times_s))[:, None]
    return times_s, leg_index, position_m, velocity_mps


def _simulate_rounds(evaluation: Evaluation, logs: list[_FlightLog]) -> tuple[RoundEvents, float, list[str]]:
    """Return the events as [round, UAV], a delay to add to them, and a violation if a flight ends before its rounds.

    A continuous round's duration depends on where the UAVs are when it starts, so a rounding error can grow from round
    to round. A round that ends over `_MAX_DRIFT_S` from the plan's is therefore simulated again from the plan's
    previous round, and the drift that it had inherited is added to the delay. A systematic error accumulates there.
    """
    event_table_s = np.zeros((len(RoundEvents._fields), evaluation.plan.rounds, len(logs)))
    if isinstance(evaluation, OverlappedEvaluation):
        planned_table_s = np.stack(evaluation.events)
    else:
        planned_table_s = np.full_like(event_table_s, np.nan)  # so that no drift exceeds the limit
    simulate_round = partial(_simulate_round, evaluation, logs, evaluation.fleet.compute_scan_m(evaluation.track_count))

    delay_s = 0.0
    previous = RoundEvents(*np.zeros_like(event_table_s[:, 0]))
    for round_index in range(evaluation.plan.rounds):
        planned = RoundEvents(*planned_table_s[:, round_index])
        events = simulate_round(round_index, previous, planned)
        drift_s = events.upload_end_s.max() - planned.upload_end_s.max()
        if round_index > 0 and abs(drift_s) > _MAX_DRIFT_S:
            planned_previous = RoundEvents(*planned_table_s[:, round_index - 1])
            delay_s += previous.upload_end_s.max() - planned_previous.upload_end_s.max()
            events = simulate_round(round_index, planned_previous, planned)
        is_incomplete = np.isinf(events.upload_end_s)
        if is_incomplete.any():
            violation = f"UAV {is_incomplete.argmax()} has not completed round {round_index + 1} when its flight ends"
            return RoundEvents(*event_table_s), delay_s, [violation]
        event_table_s[:, round_index] = events
        previous = events
    return RoundEvents(*event_table_s), delay_s, []


def _simulate_round(
    evaluation: Evaluation,
    logs: list[_FlightLog],
    sweep_m: Array,
    round_index: int,
    previous: RoundEvents,
    planned: RoundEvents,
) -> RoundEvents:
    """Return each UAV's events in the round after `previous`. Those that its flight does not reach are infinite."""
    fleet = evaluation.fleet
    is_sequential = evaluation.plan.schedule == "sequential"
    required_fraction = 1 - _DISCRETISATION_ERROR if is_sequential else 1
    bits = fleet.mission.radio.transfer_bits * required_fraction
    start_s = previous.upload_end_s.max()
    rows = []
    for uav_index, (log, uav_plan) in enumerate(zip(logs, evaluation.plan.uavs, strict=True)):
        download_end_s = log.find_event_s(log.download_bits, start_s, bits, planned.download_end_s[uav_index])
        if evaluation.plan.schedule == "accumulate":
            stored_count = evaluation.plan.get_stored_images(round_index)[uav_index]
            image_count = math.ceil(stored_count / evaluation.probability[uav_index] - 1e-10) - _ROUNDING_ERROR
            training_start_s = max(download_end_s, log.find_end_s(log.image_count, 0, image_count))
        elif is_sequential or round_index == 0:
            required_m = (round_index + 1 - _ROUNDING_ERROR) * sweep_m[uav_index]
            training_start_s = max(download_end_s, log.find_end_s(log.scanned_m, 0, required_m))
        else:
            training_start_s = log.find_event_s(
                log.image_count,
                start_s=previous.training_start_s[uav_index],
                increase=math.ceil(uav_plan.samples / evaluation.probability[uav_index] - 1e-10),
                planned_s=planned.training_start_s[uav_index],
                min_s=download_end_s,
            )
        compute_s = uav_plan.samples * fleet.sample_time_s[uav_index] * required_fraction
        training_end_s = log.find_event_s(
            log.training_s, training_start_s, compute_s, planned.training_end_s[uav_index]
        )
        upload_end_s = log.find_event_s(log.upload_bits, training_end_s, bits, planned.upload_end_s[uav_index])
        if not is_sequential and math.isinf(upload_end_s) and math.isfinite(training_end_s):
            upload_end_s = log.extrapolate_upload_end_s(training_end_s, bits)  # it may end just after the flight
        rows.append((start_s, download_end_s, training_start_s, training_end_s, upload_end_s))
    return RoundEvents(*np.transpose(rows))


def _find_limit_violations(log: _FlightLog, sortie_energies_j: Array) -> list[str]:
    """Return a message, to follow the UAV's name, for each limit that its flight exceeds."""
    uav = log.uav
    flight = uav.mission.flight
    usable_j = uav.mission.uavs[int(uav.uav_index)].battery.usable_j
    cliff_hint = _CLIFF_HINT if uav.areas.terrain else ""
    ratios_to_limit = {
        f"uses its battery reserve in sortie {sortie_energies_j.argmax() + 1}": sortie_energies_j.max() / usable_j,
        f"flies at {log.max_speed_mps:.1f} m/s": log.max_speed_mps / flight.max_speed_mps,
        f"climbs to {log.max_altitude_m:.1f} m{cliff_hint}": log.max_altitude_m / flight.max_altitude_m,
        f"flies as low as {log.min_altitude_m:.1f} m": flight.min_altitude_m / log.min_altitude_m,
    }
    return [message for message, ratio in ratios_to_limit.items() if ratio > 1 + _ROUNDING_ERROR]
