"""The paper's sequential schedule: in each round a UAV downloads, scans, trains and uploads, one after another.

With climbs, a UAV that returns early hovers until the round ends, and the whole fleet lands together to swap batteries.
"""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uav.flying.legs import Legs, LegType, validate_leg_count
from uav.flying.sequential_round import RoundPosition, build_round_legs
from uav.flying.transfers import compute_transferred_fraction
from uav.geometry.paths import Array, ArrayOrFloat
from uav.physics.parameters import PHASES, UavParameters
from uav.plan import Plan
from uav.problem.constraints import Constraint, ConstraintRow, evaluate_constraints
from uav.schedules.base import Evaluation
from uav.schedules.clock import RoundCost, SampleWindow

_ITEMS_PER_SORTIE = 3  # home, take-off and landing

_BROADCAST, _SCAN, _COMPUTE, _UPLOAD = range(len(PHASES))
_PHASE_BY_LEG_TYPE = np.full(len(LegType), _SCAN)
_PHASE_BY_LEG_TYPE[[LegType.BROADCAST, LegType.COMPUTE, LegType.UPLOAD]] = [_BROADCAST, _COMPUTE, _UPLOAD]


class SequentialEvaluation(Evaluation):
    """The evaluation of a sequential plan. A dropout, a UAV that fails to sense, returns at full speed after its scan.

    Attributes:
        download_s: The time that each UAV's download takes.
        upload_s: The time that each UAV's upload takes.
        dropout_s: The duration of each UAV's round if it drops out.
        dropout_j: The energy of that round.
        rounds_per_sortie: The number of rounds between two landings.
    """

    def __init__(self, fleet: UavParameters, plan: Plan) -> None:
        super().__init__(fleet, plan)
        self._evaluate_level_flight()
        uav_count = len(fleet)
        self._take_off_s = np.zeros(uav_count)
        self._take_off_j = np.zeros(uav_count)
        self._landing_s = np.zeros(uav_count)
        self._landing_j = np.zeros(uav_count)
        self._swap_s = np.zeros(uav_count)
        self._waiting_w = np.zeros(uav_count)
        if fleet.mission.has_climbs:
            self._evaluate_sortie_overheads()
            self._evaluate_round_legs()
        self.dropout_s = self.phase_s[:, :_COMPUTE].sum(1) + self._dropout_return_s
        self.dropout_j = self.phase_j[:, :_COMPUTE].sum(1) + self._dropout_return_j
        self.rounds_per_sortie = self._count_rounds_per_sortie()
        self._evaluate_totals()

    @cached_property
    def mean_time_s(self) -> float:
        """The expected duration, from the exact distribution of the slowest UAV's time, which (13) understates."""
        mean_s = 0.0
        for position, count in self._position_counts.items():
            overhead_s, _ = self._compute_overhead(position)
            success_s = self.phase_s.sum(1) + overhead_s
            dropout_s = self.dropout_s + overhead_s
            times_s = np.sort(np.concatenate([success_s, dropout_s]))[:, None]
            uav_cdf = np.where(success_s <= times_s, self.probability, 0)
            uav_cdf += np.where(dropout_s <= times_s, 1 - self.probability, 0)
            round_cdf = uav_cdf.prod(1)
            mean_s += count * float(times_s[:, 0] @ np.diff(round_cdf, prepend=0))
        return mean_s

    @cached_property
    def constraints(self) -> list[Constraint]:
        max_speed_mps = self.fleet.mission.flight.max_speed_mps
        rows: list[ConstraintRow] = [
            (2, "share of the model received", self.phase_s[:, _BROADCAST] / self.download_s, "≥", 1),
            (9, "share of the model sent", self.phase_s[:, _UPLOAD] / self.upload_s, "≥", 1),
            (18, "broadcast speed (m/s)", self.plan.get_column("broadcast_speed_mps"), "≤", max_speed_mps),
            (18, "upload speed (m/s)", self.plan.get_column("upload_speed_mps"), "≤", max_speed_mps),
        ]
        return evaluate_constraints(self.fleet, self.plan, self.energy_j, rows)

    @cached_property
    def legs(self) -> list[Legs]:
        validate_leg_count(self.plan.rounds * (2 * self.track_count + 8).sum())
        positions = list(map(self.get_round_position, range(self.plan.rounds)))
        flights = []
        for uav_index in range(len(self.fleet)):
            legs_by_position = {position: self._build_legs(uav_index, position) for position in self._position_counts}
            flights.append(Legs.concatenate(legs_by_position[position] for position in positions))
        return flights

    def create_clock(self) -> "SequentialClock":
        return SequentialClock(self)

    def get_round_position(self, round_index: int) -> RoundPosition:
        """Return where the round with the zero-based `round_index` lies in its sortie and in the mission."""
        is_last_in_mission = round_index == self.plan.rounds - 1
        return RoundPosition(
            is_first_in_sortie=round_index % self.rounds_per_sortie == 0,
            is_last_in_sortie=is_last_in_mission or (round_index + 1) % self.rounds_per_sortie == 0,
            is_last_in_mission=is_last_in_mission,
        )

    def compute_round_cost(self, position: RoundPosition, time_s: Array, energy_j: Array) -> RoundCost:
        """Add take-off, landing, battery swap and waiting to the `time_s` and `energy_j` of a round's phases."""
        overhead_s, overhead_j = self._compute_overhead(position)
        time_s = time_s + overhead_s
        waiting_j = 0 if position.is_last_in_sortie else self._waiting_w * (time_s.max() - time_s)
        return RoundCost(time_s, energy_j + overhead_j + waiting_j, self.images_per_sweep.astype(int))

    def _evaluate_level_flight(self) -> None:
        """Set the times and energies of a round by the paper's model: level flight without acceleration."""
        fleet = self.fleet
        plan = self.plan
        broadcast_speed_mps = plan.get_column("broadcast_speed_mps")
        scan_speed_mps = plan.get_column("scan_speed_mps")
        upload_speed_mps = plan.get_column("upload_speed_mps")
        approach_m = fleet.compute_approach_m(self.track_count)
        return_m = fleet.compute_return_m(self.track_count)
        never_arrives = (broadcast_speed_mps == 0) & (approach_m > 0)
        if never_arrives.any():
            raise ValueError(f"UAV {never_arrives.argmax()} has a broadcast speed of 0 and never reaches its area")

        self.download_s = fleet.compute_download_s(plan.transit_altitudes_m, self.track_count)
        upload_hz_s = fleet.compute_upload_hz_s(plan.transit_altitudes_m, self.track_count)
        self.upload_s = upload_hz_s / plan.get_column("bandwidth_hz")

        # A UAV whose area starts at the server hovers during the download.
        broadcast_s = np.divide(approach_m, broadcast_speed_mps, out=self.download_s.copy(), where=approach_m > 0)
        scan_s = fleet.compute_scan_m(self.track_count) / scan_speed_mps
        compute_s = plan.get_column("samples") * fleet.sample_time_s
        self.phase_s = np.column_stack([broadcast_s, scan_s, compute_s, return_m / upload_speed_mps])
        speeds_mps: tuple[ArrayOrFloat, ...] = (approach_m / broadcast_s, scan_speed_mps, 0.0, upload_speed_mps)
        self.phase_j = self.phase_s * np.column_stack(list(map(fleet.compute_phase_power_w, PHASES, speeds_mps)))

        max_speed_mps = fleet.mission.flight.max_speed_mps
        self._dropout_return_s = return_m / max_speed_mps
        self._dropout_return_j = self._dropout_return_s * fleet.compute_propulsion_w(max_speed_mps)

    def _evaluate_sortie_overheads(self) -> None:
        """Set the times and energies of take-off, landing, battery swap, waiting and a dropout's return flight."""
        mission = self.fleet.mission
        # A UAV without a battery limit lands with the others, and waits for the shortest swap.
        min_swap_s = min(uav.battery.swap_s for uav in mission.uavs)
        for uav_index, builder in enumerate(self.trajectory_builders):
            scan_end_m = builder.scan.route.points_m[-1]
            return_flight = builder.build_return_flight(scan_end_m, mission.flight.max_speed_mps, LegType.MOVE)
            self._dropout_return_s[uav_index] = return_flight.time_s
            self._dropout_return_j[uav_index] = builder.compute_energy_j(return_flight)
            self._take_off_s[uav_index] = builder.take_off.time_s
            self._take_off_j[uav_index] = builder.compute_energy_j(builder.take_off)
            self._landing_s[uav_index] = builder.landing.time_s
            self._landing_j[uav_index] = builder.compute_energy_j(builder.landing)
            self._swap_s[uav_index] = builder.battery.swap_s if builder.battery.capacity_wh else min_swap_s
            self._waiting_w[uav_index] = builder.uav.compute_propulsion_w(0)

    def _evaluate_round_legs(self) -> None:
        """Replace the paper's times and energies by those of the legs. A swap within a round counts as scanning."""
        radio = self.fleet.mission.radio
        for uav_index, (builder, legs) in enumerate(zip(self.trajectory_builders, self._round_legs, strict=True)):
            phases = _PHASE_BY_LEG_TYPE[legs.leg_type]
            leg_energy_j = builder.compute_leg_power_w(legs) * legs.duration_s
            self.phase_s[uav_index] = np.bincount(phases, legs.duration_s, len(PHASES))
            self.phase_j[uav_index] = np.bincount(phases, leg_energy_j, len(PHASES))
            bandwidth_hz = self.plan.uavs[uav_index].bandwidth_hz
            received_fraction = compute_transferred_fraction(legs, radio, LegType.BROADCAST, bandwidth_hz)
            sent_fraction = compute_transferred_fraction(legs, radio, LegType.UPLOAD, bandwidth_hz)
            self.download_s[uav_index] = self.phase_s[uav_index, _BROADCAST] / received_fraction
            self.upload_s[uav_index] = self.phase_s[uav_index, _UPLOAD] / sent_fraction

    def _evaluate_totals(self) -> None:
        """Set the times and energies of the whole mission. Rounds with the same position have the same cost."""
        counts = Counter(map(self.get_round_position, range(self.plan.rounds)))
        round_s = self.phase_s.sum(1)
        round_j = self.phase_j.sum(1)
        costs = {position: self.compute_round_cost(position, round_s, round_j) for position in counts}
        self._position_counts = counts
        self._cost_by_position = costs
        self.worst_time_s = sum(count * costs[position].duration_s for position, count in counts.items())
        self.energy_j = np.sum([count * costs[position].energy_j for position, count in counts.items()], 0)

        expected_s = self.phase_s[:, :_COMPUTE].sum(1) + self.probability * self.phase_s[:, _COMPUTE:].sum(1)  # (13)
        self.round_time_s = float(expected_s.max())
        self.total_time_s = sum(
            count * float((expected_s + self._compute_overhead(position)[0]).max())
            for position, count in counts.items()
        )

    @cached_property
    def _round_legs(self) -> list[Legs]:
        """Each UAV's flight through the four phases of a round."""
        return list(
            map(build_round_legs, self.trajectory_builders, self.plan.uavs, self.download_s, self._dropout_return_j)
        )

    def _build_legs(self, uav_index: int, position: RoundPosition) -> Legs:
        """Return one UAV's flight in a round at `position`, with its take-off, landing and waiting."""
        builder = self.trajectory_builders[uav_index]
        cost = self._cost_by_position[position]
        wait_s = cost.duration_s - cost.time_s[uav_index]
        legs = [builder.take_off] if position.is_first_in_sortie else []
        legs.append(self._round_legs[uav_index])
        if position.is_last_in_mission:
            legs += [builder.landing, builder.build_ground_wait(0)]
        elif position.is_last_in_sortie or not self.fleet.mission.has_climbs:  # without climbs, `_swap_s` is 0
            legs += [builder.landing, builder.build_ground_wait(wait_s + self._swap_s[uav_index])]
        else:
            legs.append(Legs.from_position(builder.above_pad_m, wait_s, LegType.MOVE))
        return Legs.concatenate(legs)

    def _compute_overhead(self, position: RoundPosition) -> tuple[Array, Array]:
        """Return the time and energy of the take-off, landing and battery swap in a round at `position`."""
        time_s = np.zeros(len(self.fleet))
        energy_j = np.zeros(len(self.fleet))
        if position.is_first_in_sortie:
            time_s += self._take_off_s
            energy_j += self._take_off_j
        if position.is_last_in_sortie:
            time_s += self._landing_s
            energy_j += self._landing_j
            if not position.is_last_in_mission:
                time_s += self._swap_s
        return time_s, energy_j

    def _count_rounds_per_sortie(self) -> int:
        """Return the most rounds that fit every battery and `ground.max_mission_items`, for any set of dropouts."""
        mission = self.fleet.mission
        outcomes = [(self.phase_s.sum(1), self.phase_j.sum(1)), (self.dropout_s, self.dropout_j)]
        max_round_s = max(time_s.max() for time_s, _ in outcomes)
        round_j = np.max([energy_j + self._waiting_w * (max_round_s - time_s) for time_s, energy_j in outcomes], 0)
        take_off_wait_j = self._waiting_w * (self._take_off_s.max() - self._take_off_s)
        overhead_j = self._take_off_j + self._landing_j + take_off_wait_j
        max_sortie_j = np.array([uav.battery.max_sortie_j for uav in mission.uavs])
        max_rounds = min(((max_sortie_j - overhead_j) / round_j).min(), self.plan.rounds)
        if mission.ground and mission.has_batteries:
            round_item_count = max(legs.count_mission_items() for legs in self._round_legs) + 1  # and the wait
            max_rounds = min(max_rounds, (mission.ground.max_mission_items - _ITEMS_PER_SORTIE) / round_item_count)
        return max(1, math.floor(max_rounds))


@dataclass
class SequentialClock:
    """The `Clock` of a sequential plan, in which every round trains on new images."""

    evaluation: SequentialEvaluation
    completed_rounds: int = 0

    def get_sample_window(self, received: Array) -> SampleWindow:
        samples = self.evaluation.plan.get_column("samples")
        return SampleWindow(self.completed_rounds * samples, samples, np.zeros_like(samples))

    def advance_round(self, succeeded: Array, received: Array, sent: Array) -> RoundCost:
        """Advance by one round. A transfer that is larger than planned ends in a hover, at its flight's mean rate."""
        evaluation = self.evaluation
        fleet = evaluation.fleet
        time_s = np.where(succeeded, evaluation.phase_s.sum(1), evaluation.dropout_s)
        energy_j = np.where(succeeded, evaluation.phase_j.sum(1), evaluation.dropout_j)
        for phase, model_fraction, planned_s in (
            ("broadcast", received, evaluation.download_s),
            ("upload", sent, evaluation.upload_s),
        ):
            hover_s = np.maximum(model_fraction / fleet.mission.radio.wire_share - 1, 0) * planned_s
            time_s += hover_s
            energy_j += hover_s * fleet.compute_phase_power_w(phase, 0.0)
        position = evaluation.get_round_position(self.completed_rounds)
        self.completed_rounds += 1
        return evaluation.compute_round_cost(position, time_s, energy_j)
