"""The evaluation of a plan under the continuous schedule, and its mission clock."""

from functools import cached_property

import numpy as np

from uav.flying.legs import Legs, validate_leg_count
from uav.geometry.paths import Array, ArrayOrFloat
from uav.physics.parameters import UavParameters
from uav.plan import Plan
from uav.problem.constraints import Constraint, evaluate_constraints
from uav.schedules.clock import RoundCost, SampleWindow
from uav.schedules.continuous.flights import build_continuous_flight, end_flight
from uav.schedules.overlapped import OverlappedEvaluation
from uav.schedules.timeline import RoundEvents, RoundWorkload, Timeline

# The Monte Carlo estimate of the mean time simulates about `_TARGET_UAV_ROUND_COUNT` rounds of one UAV in total.
_TARGET_UAV_ROUND_COUNT = 1_000_000
_MIN_SIMULATION_COUNT = 8
_MAX_SIMULATION_COUNT = 400


class ContinuousEvaluation(OverlappedEvaluation):
    """The times and energies of a continuous plan."""

    def __init__(self, fleet: UavParameters, plan: Plan) -> None:
        super().__init__(fleet, plan)
        self._workload = RoundWorkload.from_samples(
            fleet, self.probability, plan.get_column("samples"), plan.get_column("bandwidth_hz")
        )
        self._sweep_s = fleet.compute_scan_time_s(self.track_count, plan.get_column("scan_speed_mps"))
        self._build_timeline(1.5 * (self._sweep_s.max() + plan.rounds * self._workload.capture_s.max()))
        rounds = [self.simulate_round(None)]
        while len(rounds) < plan.rounds:
            rounds.append(self.simulate_round(rounds[-1]))
        self.events = RoundEvents.stack(rounds)

        end_s = rounds[-1].upload_end_s
        return_s, return_j = self.compute_return_cost(end_s)
        flight_energy_j = self.timeline.get_flight_energy_j(fleet.uav_index, end_s) + return_j
        self._set_totals(float((end_s + return_s).max()), flight_energy_j)

    @cached_property
    def mean_time_s(self) -> float:
        """A seeded Monte Carlo estimate over the dropouts, since a round's duration depends on the UAVs' positions."""
        rng = np.random.default_rng(0)
        uav_count = len(self.fleet)
        affordable_count = _TARGET_UAV_ROUND_COUNT / (uav_count * self.plan.rounds)
        simulation_count = int(np.clip(affordable_count, _MIN_SIMULATION_COUNT, _MAX_SIMULATION_COUNT))
        events = None
        for _ in range(self.plan.rounds):
            succeeded = rng.random((simulation_count, uav_count)) < self.probability
            events = self.simulate_round(events, succeeded)
        assert events is not None
        return_s, _return_j = self.timeline.estimate_return_cost(self.fleet.uav_index, events.upload_end_s)
        mission_times_s = (events.upload_end_s + return_s).max(1)
        return min(float(mission_times_s.mean()), self.worst_time_s)

    @cached_property
    def constraints(self) -> list[Constraint]:
        return evaluate_constraints(self.fleet, self.plan, self.energy_j)

    @cached_property
    def legs(self) -> list[Legs]:
        return self._end_flights(self.events.upload_end_s[-1])

    def create_clock(self) -> "ContinuousClock":
        return ContinuousClock(self)

    def simulate_round(
        self,
        previous: RoundEvents | None,
        succeeded: ArrayOrFloat = 1,
        download_scale: ArrayOrFloat = 1,
        upload_scale: ArrayOrFloat = 1,
    ) -> RoundEvents:
        """Call `Timeline.simulate_round` for the fleet, and extend the flights until the round fits in them.

        A UAV whose sensing failed detects this when its training would start, and keeps scanning.
        """
        while True:
            events = self.timeline.simulate_round(
                self.fleet.uav_index, self._workload, previous, succeeded, download_scale, upload_scale
            )
            if events.upload_end_s.max() < self.timeline.horizon_s.min():
                return events
            self._build_timeline(2 * self.timeline.horizon_s.max())

    def compute_return_cost(self, end_s: Array) -> tuple[Array, Array]:
        """Return the duration and energy of each UAV's return to the ground, if its last round ends at `end_s`."""
        flights = self._end_flights(end_s)
        landing_s = np.array([flight.time_s for flight in flights])
        energy_j = np.array(
            [builder.compute_energy_j(legs) for builder, legs in zip(self.trajectory_builders, flights, strict=True)]
        )
        used_energy_j = self.timeline.get_flight_energy_j(self.fleet.uav_index, end_s)
        return np.maximum(landing_s - end_s, 0), energy_j - used_energy_j

    def _build_timeline(self, horizon_s: float) -> None:
        validate_leg_count((horizon_s / self._sweep_s * (2 * self.track_count + 1)).sum())
        builders = self.trajectory_builders
        self._flights = [build_continuous_flight(builder, horizon_s, self.plan.launch_period_s) for builder in builders]
        self.timeline = Timeline(builders, self._flights)

    def _end_flights(self, end_s: Array) -> list[Legs]:
        return list(map(end_flight, self.trajectory_builders, self._flights, end_s))


class ContinuousClock:
    """The `Clock` of a continuous plan."""

    def __init__(self, evaluation: ContinuousEvaluation) -> None:
        fleet = evaluation.fleet
        self._evaluation = evaluation
        self._wire_share = fleet.mission.radio.wire_share
        self._samples = evaluation.plan.get_column("samples")
        self._window_size = np.maximum(evaluation.valid_images_per_sweep, 1)
        self._previous_events: RoundEvents | None = None
        self._previous_window = SampleWindow(*np.full((3, len(fleet)), -1))  # matches no sweep
        self._completed_round_count = 0

    def get_sample_window(self, received: Array) -> SampleWindow:
        """Return the latest complete sweep. Rounds that sample the same sweep take consecutive images from it."""
        evaluation = self._evaluation
        events = evaluation.simulate_round(self._previous_events, download_scale=received / self._wire_share)
        sweep_count = evaluation.timeline.count_complete_sweeps(evaluation.fleet.uav_index, events.training_start_s)
        first_image = (sweep_count - 1) * self._window_size
        next_offset = (self._previous_window.offset + self._samples) % self._window_size
        offset = np.where(first_image == self._previous_window.first, next_offset, 0)
        return SampleWindow(first_image, self._window_size, offset)

    def advance_round(self, succeeded: Array, received: Array, sent: Array) -> RoundCost:
        evaluation = self._evaluation
        uav_indices = evaluation.fleet.uav_index
        self._previous_window = self.get_sample_window(received)
        events = evaluation.simulate_round(
            self._previous_events, succeeded, received / self._wire_share, sent / self._wire_share
        )
        self._previous_events = events
        self._completed_round_count += 1

        if self._completed_round_count == evaluation.plan.rounds:
            end_s = events.upload_end_s
            return_s, return_j = evaluation.compute_return_cost(end_s)
        else:  # every UAV keeps flying until the slowest has uploaded
            end_s = np.full_like(events.upload_end_s, events.upload_end_s.max())
            return_s = return_j = np.zeros_like(end_s)

        timeline = evaluation.timeline
        bounds_s = np.stack([events.start_s, end_s])
        start_energy_j, end_energy_j = timeline.get_flight_energy_j(uav_indices, bounds_s)
        equipment_energy_j = timeline.compute_equipment_energy_j(uav_indices, events)
        start_count, end_count = timeline.get_capture_time_s(uav_indices, bounds_s) // evaluation.fleet.interval_s
        return RoundCost(
            events.upload_end_s - events.start_s + return_s,
            end_energy_j - start_energy_j + equipment_energy_j + return_j,
            (end_count - start_count).astype(int),
        )
