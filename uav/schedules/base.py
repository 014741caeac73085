"""The base class of the evaluations of all schedules."""

from abc import ABC, abstractmethod
from functools import cached_property

from uav.flying.legs import Legs
from uav.flying.trajectory import TrajectoryBuilder, create_trajectory_builders
from uav.geometry.paths import Array
from uav.physics.parameters import UavParameters
from uav.plan import Plan
from uav.problem.constraints import Constraint
from uav.schedules.clock import Clock


class Evaluation(ABC):
    """The times, energy and constraints of a plan. Arrays are by UAV, unless noted otherwise."""

    phase_s: Array  # [UAV, phase in `PHASES`] of a round without dropouts; the mean, where rounds differ
    phase_j: Array  # the energy of the same phases
    round_time_s: float  # T_max of (13) for a sequential plan, and otherwise the mean round time
    total_time_s: float  # sequential: N·T_max plus take-offs, landings and swaps; otherwise `worst_time_s`
    worst_time_s: float  # the mission's duration without dropouts
    energy_j: Array  # of all rounds, without dropouts

    def __init__(self, fleet: UavParameters, plan: Plan) -> None:
        self.fleet = fleet
        self.plan = plan
        altitude_m = plan.get_column("altitude_m")
        speed_mps = plan.get_column("scan_speed_mps")
        self.track_count = fleet.count_tracks(altitude_m)
        self.probability = fleet.compute_probability(speed_mps, altitude_m)
        self.images_per_sweep = fleet.count_images(self.track_count, speed_mps)

    @property
    @abstractmethod
    def mean_time_s(self) -> float:
        """The mission's expected duration."""

    @property
    @abstractmethod
    def constraints(self) -> list[Constraint]:
        """Every constraint of (P1), with its value and limit."""

    @property
    @abstractmethod
    def legs(self) -> list[Legs]:
        """Each UAV's whole flight without dropouts."""

    @abstractmethod
    def create_clock(self) -> Clock:
        """Return a clock at the start of the mission."""

    def serialise_uav(self, uav_index: int) -> dict[str, float | None]:
        """Return the keys that only this schedule adds to a UAV's entry in plan.json."""
        return {}

    @property
    def participation(self) -> Array:
        """The probability that each UAV trains in a round."""
        return self.probability

    @property
    def valid_images_per_sweep(self) -> Array:
        speed_mps = self.plan.get_column("scan_speed_mps")
        return self.fleet.count_valid_images(self.track_count, speed_mps, self.probability).astype(int)

    @property
    def broken(self) -> list[Constraint]:
        """The violated constraints."""
        return [constraint for constraint in self.constraints if constraint.is_violated]

    @cached_property
    def trajectory_builders(self) -> list[TrajectoryBuilder]:
        return create_trajectory_builders(self.fleet, self.plan)
