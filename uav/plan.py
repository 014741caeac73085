"""The schema of a plan, the planner interface and the errors that a planner raises.

The field names of `Plan` and `UavPlan` are a stored format: checkpoints and plan.json hold them.
"""

import math
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from uav.geometry.paths import Array
from uav.mission import FrozenModel, Mission, Schedule


class InfeasibleError(ValueError):
    """No plan meets the mission's constraints. The message names one, and the nearest feasible value."""


class ShortfallError(InfeasibleError):
    """A resource, such as energy, is insufficient. `required` is the amount that makes the mission feasible."""

    def __init__(self, message: str, required: float = math.inf) -> None:
        super().__init__(message)
        self.required = required


class UavPlan(FrozenModel):
    """The decision variables of one UAV."""

    altitude_m: PositiveFloat
    scan_speed_mps: PositiveFloat
    samples: PositiveInt  # the workload M: the number of images trained on in a round
    bandwidth_hz: PositiveFloat
    # These two are for the sequential schedule. The first is 0 where the area starts at the server: the UAV hovers.
    broadcast_speed_mps: NonNegativeFloat | None = None
    upload_speed_mps: PositiveFloat | None = None
    transit_altitude_m: PositiveFloat | None = None  # None means `altitude_m`


class Candidate(FrozenModel):
    """The best total time that a planner found for one number of rounds."""

    rounds: int
    total_time_s: float
    iterations_s: list[float] = Field(default_factory=list)  # an iterative planner's T_max after each iteration


class Plan(FrozenModel):
    """A value for every decision variable of (P1). It may violate constraints: `evaluate` checks them."""

    rounds: PositiveInt
    sensing_probability: float = Field(ge=0, le=1)
    uavs: list[UavPlan]
    schedule: Schedule = "sequential"
    launch_period_s: PositiveFloat | None = None  # continuous sorties start this far apart, so that swaps coincide
    trace: list[Candidate] = Field(default_factory=list)
    # [round][UAV], for the accumulate schedule: the valid images that a UAV has stored when its training starts.
    # The last row applies to all later rounds, and the UAV lands once it has captured that many.
    stored_images: list[list[PositiveInt]] | None = Field(default=None, min_length=1)

    @model_validator(mode="after")
    def _validate_stored_images(self) -> Self:
        if (self.schedule == "accumulate") != (self.stored_images is not None):
            raise ValueError("an accumulate plan needs stored_images, and no other plan takes it")
        rows = self.stored_images or []
        if any(len(row) != len(self.uavs) for row in rows):
            raise ValueError(f"each row of stored_images needs a count for each of the {len(self.uavs)} UAVs")
        if rows and (np.diff(rows, axis=0) < 0).any():
            raise ValueError("stored_images must not decrease from one round to the next")
        return self

    @model_validator(mode="after")
    def _validate_speeds(self) -> Self:
        speeds = (speed for uav in self.uavs for speed in (uav.broadcast_speed_mps, uav.upload_speed_mps))
        if self.schedule == "sequential" and None in speeds:
            raise ValueError("a sequential plan needs every UAV's broadcast_speed_mps and upload_speed_mps")
        return self

    @classmethod
    def from_columns(
        cls, rounds: int, probability: float, schedule: Schedule = "sequential", **columns: Array
    ) -> "Plan":
        """Build a plan from `columns`: one array by UAV for each field of `UavPlan`."""
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        uavs = [UavPlan(**dict(zip(columns, row, strict=True))) for row in rows]
        return cls(rounds=rounds, sensing_probability=probability, uavs=uavs, schedule=schedule)

    def get_column(self, name: str) -> Array:
        """Return the `UavPlan` field `name` as an array by UAV."""
        return np.array([getattr(uav, name) for uav in self.uavs])

    def replace_columns(self, **columns: Array) -> "Plan":
        """Return a copy in which `columns`, arrays by UAV, replace those fields of `UavPlan`, without validation."""
        rows = zip(self.uavs, *(column.tolist() for column in columns.values()), strict=True)
        uavs = [uav.model_copy(update=dict(zip(columns, row, strict=True))) for uav, *row in rows]
        return self.model_copy(update={"uavs": uavs})

    def get_stored_images(self, round_index: int) -> Array:
        """Return each UAV's stored images in the round with the zero-based `round_index`. -1 gives the final counts."""
        assert self.stored_images is not None
        return np.array(self.stored_images[min(round_index, len(self.stored_images) - 1)])

    @property
    def image_count(self) -> int:
        """The number of images trained on without dropouts, over all rounds and UAVs."""
        return self.rounds * sum(uav.samples for uav in self.uavs)

    @property
    def transit_altitudes_m(self) -> Array:
        return np.array([uav.transit_altitude_m or uav.altitude_m for uav in self.uavs])


@runtime_checkable
class Planner(Protocol):
    """An object that returns a plan for a mission, or raises `InfeasibleError`."""

    def plan(self, mission: Mission) -> Plan: ...


@dataclass(frozen=True)
class PrecomputedPlanner:
    """A planner that returns an existing plan."""

    stored_plan: Plan

    def plan(self, mission: Mission) -> Plan:
        return self.stored_plan
