"""The evaluation of a plan under the accumulate schedule, and its mission clock."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uav.flying.legs import Legs
from uav.geometry.paths import Array, ArrayOrFloat
from uav.physics.parameters import UavParameters
from uav.plan import Plan
from uav.problem.constraints import Constraint, evaluate_constraints
from uav.schedules.accumulate.batteries import BatteryUse, compute_battery_use
from uav.schedules.accumulate.flights import (
    IMAGE_TOLERANCE,
    append_pad_stay,
    build_capture_flight,
    count_required_captures,
)
from uav.schedules.accumulate.shortfalls import map_over_uavs
from uav.schedules.clock import RoundCost, SampleWindow
from uav.schedules.overlapped import OverlappedEvaluation
from uav.schedules.timeline import RoundEvents, Timeline


class AccumulateEvaluation(OverlappedEvaluation):
    """The times and energies of an accumulate plan. The mission ends with the last upload or the last landing.

    Attributes:
        landing_s: The time at which each UAV ends its last sortie.
    """

    def __init__(self, fleet: UavParameters, plan: Plan) -> None:
        super().__init__(fleet, plan)
        self._compute_s = plan.get_column("samples") * fleet.sample_time_s
        self._bandwidth_hz = plan.get_column("bandwidth_hz")
        final_images = plan.get_stored_images(-1).tolist()
        self._flights = map_over_uavs(
            lambda index: build_capture_flight(self.trajectory_builders[index], final_images[index]), range(len(fleet))
        )
        self.landing_s = np.array([flight.time_s for flight in self._flights])
        self._build_timeline(2 * (self.landing_s.max() + plan.rounds * self._compute_s.max()))

        rounds = []
        start_s = 0.0
        for round_index in range(plan.rounds):
            rounds.append(self.simulate_round(round_index, start_s))
            start_s = float(rounds[-1].upload_end_s.max())
        self.events = RoundEvents.stack(rounds)
        flight_energy_j = self.timeline.get_flight_energy_j(fleet.uav_index, self.landing_s)
        self._set_totals(max(start_s, float(self.landing_s.max())), flight_energy_j)

    @property
    def mean_time_s(self) -> float:
        return self.worst_time_s

    @property
    def participation(self) -> Array:
        return np.ones(len(self.fleet))

    @cached_property
    def constraints(self) -> list[Constraint]:
        return evaluate_constraints(self.fleet, self.plan, self.energy_j)

    @cached_property
    def legs(self) -> list[Legs]:
        return self._extend_flights(self.worst_time_s)

    @cached_property
    def battery_use(self) -> list[BatteryUse]:
        return compute_battery_use(self.fleet, self._flights, self.timeline, self.events)

    @cached_property
    def sweep_count(self) -> Array:
        """The sweeps that each UAV flies, by the distance over which its camera runs."""
        capture_s = self.timeline.get_capture_time_s(self.fleet.uav_index, self.landing_s)
        capture_m = capture_s * self.plan.get_column("scan_speed_mps")
        return np.asarray(capture_m / self.fleet.compute_capture_m(self.track_count))

    def serialise_uav(self, uav_index: int) -> dict[str, float | None]:
        values: dict[str, float | None] = {
            "sweeps": float(self.sweep_count[uav_index]),
            "landing_s": float(self.landing_s[uav_index]),
        }
        if self.fleet.mission.uavs[uav_index].battery.capacity_wh:
            values["batteries"] = self.battery_use[uav_index].battery_count
            values["reserve_time_s"] = self.battery_use[uav_index].reserve_time_s
        return values

    def create_clock(self) -> "AccumulateClock":
        return AccumulateClock(self)

    def count_captured_images(self, time_s: ArrayOrFloat) -> Array:
        """Return the images, valid or not, that each UAV has captured by `time_s`."""
        capture_s = self.timeline.compute_exact_capture_time_s(self.fleet.uav_index, time_s)
        return np.asarray(np.floor(capture_s / self.fleet.interval_s + 2 * IMAGE_TOLERANCE), int)

    def simulate_round(
        self,
        round_index: int,
        start_s: float,
        succeeded: ArrayOrFloat = 1,
        download_scale: ArrayOrFloat = 1,
        upload_scale: ArrayOrFloat = 1,
    ) -> RoundEvents:
        """Return the events of a round. A UAV trains once it has the model, and the plan's images for that round.

        Args:
            succeeded: 0 for a UAV that neither trains nor uploads, such as one whose node has failed.
            download_scale: The size of the download as a multiple of the planned transfer.
            upload_scale: The same for the upload.
        """
        fleet = self.fleet
        capture_count = count_required_captures(self.plan.get_stored_images(round_index), self.probability)
        capture_s = (capture_count - IMAGE_TOLERANCE) * fleet.interval_s
        while True:
            events = self.timeline.compute_events(
                fleet.uav_index,
                np.full(len(fleet), start_s),
                self.timeline.find_capture_end_s(fleet.uav_index, capture_s),
                succeeded * self._compute_s,
                self._bandwidth_hz,
                download_scale,
                succeeded * upload_scale,
            )
            if events.upload_end_s.max() < self.timeline.horizon_s.min():
                return events
            self._build_timeline(4 * self.timeline.horizon_s.max())

    def _build_timeline(self, horizon_s: float) -> None:
        self.timeline = Timeline(self.trajectory_builders, self._extend_flights(horizon_s))

    def _extend_flights(self, end_s: float) -> list[Legs]:
        return [append_pad_stay(flight, end_s - flight.time_s) for flight in self._flights]


@dataclass
class AccumulateClock:
    """The `Clock` of an accumulate plan."""

    evaluation: AccumulateEvaluation
    completed_rounds: int = 0
    time_s: float = 0.0

    def get_sample_window(self, received: Array) -> SampleWindow:
        """Return the stored images. Their number is the plan's, since training waits until they are captured."""
        stored_images = self.evaluation.plan.get_stored_images(self.completed_rounds)
        return SampleWindow(np.zeros_like(stored_images), stored_images, np.zeros_like(stored_images))

    def advance_round(self, succeeded: Array, received: Array, sent: Array) -> RoundCost:
        evaluation = self.evaluation
        uav_indices = evaluation.fleet.uav_index
        wire_share = evaluation.fleet.mission.radio.wire_share
        start_s = self.time_s
        events = evaluation.simulate_round(
            self.completed_rounds, start_s, succeeded, received / wire_share, sent / wire_share
        )
        self.completed_rounds += 1
        end_s = events.upload_end_s
        if self.completed_rounds == evaluation.plan.rounds:
            end_s = np.maximum(end_s, evaluation.landing_s)
        self.time_s = float(end_s.max())

        timeline = evaluation.timeline
        bounds_s = np.array([[start_s], [self.time_s]])
        start_energy_j, end_energy_j = timeline.get_flight_energy_j(uav_indices, bounds_s)
        start_count, end_count = evaluation.count_captured_images(bounds_s)
        energy_j = end_energy_j - start_energy_j + timeline.compute_equipment_energy_j(uav_indices, events)
        return RoundCost(end_s - start_s, energy_j, end_count - start_count)
