"""The interface of a sensing policy: it receives a `RoundState` and returns a `Choice` for each device."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self, runtime_checkable

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from sensing.fleet import Device, Modality
from sensing.measurement import Measurement
from sensing.types import FrozenModel


class Choice(FrozenModel):
    """How one device senses in one round. The field names are keys in journal.jsonl and columns of devices.csv.

    With `modality=None` the samples are noise-free and cost no energy. With `samples=0` the device still trains on its
    stored samples.
    """

    samples: NonNegativeInt
    modality: str | None = None
    resolution: PositiveFloat | None = None
    power_w: NonNegativeFloat = 0.0

    @model_validator(mode="after")
    def _require_sensor_settings(self) -> Self:
        if self.modality is not None and not (self.resolution and self.power_w):
            raise ValueError(f"modality {self.modality} needs a resolution and a power above 0")
        return self

    def check_limits(self, device: Device, modalities: Mapping[str, Modality]) -> None:
        """Raise ValueError if the choice exceeds a limit of `device`, or uses a modality outside `modalities`."""
        if self.modality is not None and self.modality not in modalities:
            raise ValueError(f"modality is {self.modality}, but group {device.group} has sensors={list(modalities)}")
        if self.resolution is not None and self.resolution not in device.resolutions:
            raise ValueError(
                f"resolution is {self.resolution}, but group {device.group} has resolutions={list(device.resolutions)}"
            )
        if self.power_w > device.max_power_w:
            raise ValueError(
                f"power_w is {self.power_w}, but group {device.group} has max_power_w={device.max_power_w}"
            )
        if self.samples > device.max_samples:
            raise ValueError(
                f"samples is {self.samples}, but group {device.group} has max_samples={device.max_samples}"
            )

    def check_real_device(self, device: Device) -> None:
        """Raise ValueError unless a real device can carry out the choice, which needs one of its own sensors."""
        if self.samples and self.modality is None:
            raise ValueError(f"modality is None, but {device.group} is a real device, which cannot sense without noise")
        self.check_limits(device, device.sensors)

    def compute_variance(self, modalities: Mapping[str, Modality]) -> float:
        """Return c₁/(p·q) of eq. (6), or 0 for noise-free samples."""
        if self.modality is None or self.resolution is None:
            return 0.0
        return modalities[self.modality].compute_variance(self.power_w, self.resolution)

    def compute_energy_j(self, modalities: Mapping[str, Modality]) -> float:
        """Return the sensing energy of eq. (7), or 0 for noise-free samples."""
        if self.modality is None or self.resolution is None:
            return 0.0
        return modalities[self.modality].compute_energy_j(self.power_w, self.samples, self.resolution)


@dataclass(frozen=True)
class RoundState:
    """The state of the fleet and of the training at the start of a round."""

    devices: Sequence[Device]
    stored: Sequence[int]  # number of stored samples D_{n,t−1}, by device
    modalities: Mapping[str, Modality]  # all of the fleet's
    features: int  # number of features in a sample, d_u
    learning_rate: float  # η
    local_steps: int  # τ
    rng: np.random.Generator  # depends only on the run's seed and the round number
    round: int = 1  # counted from 1
    rounds: int | None = None  # total number of rounds T, if known
    classes: int = 2  # number of classes of the learning task
    scenes: float = math.inf  # number of distinct scenes that the whole fleet can sense
    spent_j: Sequence[float] = ()  # sensing energy used so far, by device
    measurements: Mapping[int, Measurement] = field(default_factory=dict)  # the latest, by device index


@runtime_checkable
class Policy(Protocol):
    def choose(self, state: RoundState) -> list[Choice]:
        """Return one choice per device. Raise ValueError if the policy's settings are invalid for the fleet."""
        ...


@runtime_checkable
class MeasuringPolicy(Policy, Protocol):
    def measures(self, state: RoundState) -> bool:
        """Return whether the devices should report a `Measurement` in this round, after they have sensed."""
        ...


def request_choices(policy: Policy, state: RoundState) -> list[Choice]:
    """Call `policy`, and raise ValueError unless it returns one choice for each device."""
    choices = policy.choose(state)
    if len(choices) != len(state.devices):
        raise ValueError(f"choose() returned {len(choices)} choices; expected {len(state.devices)}, one per device")
    return list(choices)
