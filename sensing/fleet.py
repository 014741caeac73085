"""The sensing hardware of a fleet: modalities, device groups and devices."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PrivateAttr, TypeAdapter, ValidationError, field_validator, model_validator

from sensing.sensor import Sensor
from sensing.types import FrozenModel, PositiveQuantity

MAX_SAMPLES_PER_ROUND = 100_000

# Names are written to CSV files, where a leading =, +, - or @ would start a spreadsheet formula.
ModalityName = Annotated[str, Field(pattern=r"^\w[\w .+/-]*$")]
Resolutions = Annotated[tuple[PositiveQuantity, ...], Field(max_length=100)]
MaxSamples = Annotated[int, Field(ge=1, le=MAX_SAMPLES_PER_ROUND)]
InitialSamples = Annotated[int, Field(ge=0, le=1_000_000_000)]

_RATE_ADAPTER: TypeAdapter[float] = TypeAdapter(PositiveQuantity, config={"allow_inf_nan": False})
_RATE_TABLE_ADAPTER = TypeAdapter(dict[PositiveQuantity, PositiveQuantity], config={"allow_inf_nan": False})


class Modality(FrozenModel):
    """A type of sensor.

    Attributes:
        noise_figure: c₁ of eq. (6). For isotropic noise, the variance of each feature at 1 W and resolution 1.
        rate_hz: Samples per second: one rate, or a mapping from resolution to rate.
        noise: Config of a model in `sensing.covariance`, which `noise_figure` multiplies. None is isotropic noise.
    """

    noise_figure: PositiveQuantity = 1.0
    rate_hz: PositiveQuantity | dict[PositiveQuantity, PositiveQuantity]
    noise: dict[str, Any] | None = None

    _sensor: Sensor | None = PrivateAttr(default=None)

    @field_validator("rate_hz", mode="wrap")
    @classmethod
    def _validate_rate(cls, value: object, _handler: object) -> object:
        """Validate against one member of the union, so that a bad rate gives one error instead of one per member."""
        if isinstance(value, Mapping):
            return _RATE_TABLE_ADAPTER.validate_python(value)
        return _RATE_ADAPTER.validate_python(value)

    def with_sensor(self, sensor: Sensor) -> "Modality":
        """Return a copy that simulates its readings with `sensor`."""
        modality = self.model_copy()
        modality._sensor = sensor
        return modality

    def with_max_rate(self, max_rate_hz: float) -> "Modality":
        """Return a copy whose rate is at most `max_rate_hz` at every resolution."""
        if isinstance(self.rate_hz, dict):
            rates_hz = {resolution: min(rate_hz, max_rate_hz) for resolution, rate_hz in self.rate_hz.items()}
            return self.model_copy(update={"rate_hz": rates_hz})
        return self.model_copy(update={"rate_hz": min(self.rate_hz, max_rate_hz)})

    @property
    def sensor(self) -> Sensor:
        if self._sensor is None:
            raise ValueError("the modality has no sensor; call with_sensor() first")
        return self._sensor

    def compute_noise_trace(self, feature_count: int) -> float:
        """Return the total noise power tr(Σ) at 1 W and resolution 1, including the noise figure."""
        if self.noise is None and self._sensor is None:
            return self.noise_figure * feature_count
        return self.noise_figure * self.sensor.trace

    def compute_variance(self, power_w: float, resolution: float) -> float:
        """Return c₁/(p·q), the scale of the noise model in eq. (6). For isotropic noise, each feature's variance."""
        return self.noise_figure / (power_w * resolution)

    def get_rate_hz(self, resolution: float) -> float:
        if not isinstance(self.rate_hz, dict):
            return self.rate_hz
        if resolution not in self.rate_hz:
            raise ValueError(f"rate_hz has the resolutions {list(self.rate_hz)}, but not {resolution:g}")
        return self.rate_hz[resolution]

    def compute_energy_j(self, power_w: float, samples: int, resolution: float) -> float:
        """Return the sensing energy p·D̄/r of eq. (7), which excludes computing and transmission."""
        return power_w * samples / self.get_rate_hz(resolution)


def find_least_noisy_modality(modalities: Mapping[str, Modality], feature_count: int) -> str:
    """Return the name of the modality with the lowest tr(Σ)."""
    return min(modalities, key=lambda name: modalities[name].compute_noise_trace(feature_count))


@dataclass(frozen=True, eq=False)
class Device:
    """One device's hardware. The devices of a group share one instance, and instances compare by identity."""

    group: str
    sensors: Mapping[str, Modality]
    resolutions: tuple[float, ...]
    max_power_w: float
    max_samples: int  # per round
    initial_samples: int  # stored before the first round
    overhead_power_w: float = 0.0  # drawn while it senses, beside the sensor's power: a UAV's propulsion


class DeviceGroup(FrozenModel):
    """Config of devices with the same hardware. A limit that is None defaults to the fleet's."""

    share: float = Field(ge=0, le=1e9)  # size relative to the other groups
    sensors: tuple[str, ...]
    modalities: dict[str, dict[str, Any]] = Field(default_factory=dict)  # overrides of the fleet's modality fields
    resolutions: Resolutions | None = None
    max_power_w: PositiveQuantity | None = None
    max_samples: MaxSamples | None = None
    initial_samples: InitialSamples | None = None

    @field_validator("sensors")
    @classmethod
    def _require_sensor(cls, sensors: tuple[str, ...]) -> tuple[str, ...]:
        if not sensors:
            raise ValueError("the sensor suite is empty; a device needs at least one modality")
        return sensors


class Fleet(FrozenModel):
    """Config of a fleet: its modalities, the groups of devices that carry them, and the default limits."""

    modalities: dict[ModalityName, Modality]
    groups: dict[str, DeviceGroup]
    resolutions: Resolutions
    max_power_w: PositiveQuantity
    max_samples: MaxSamples
    initial_samples: InitialSamples = 0

    @model_validator(mode="after")
    def _validate_groups(self) -> Self:
        if not any(group.share for group in self.groups.values()):
            raise ValueError("groups needs at least one group with a share above 0")
        for name in self.groups:
            self._validate_group(name)
        return self

    def build_devices(self, count: int) -> list[Device]:
        """Return `count` devices, ordered by group. Group sizes are rounded by the largest remainder method."""
        shares = np.array([group.share for group in self.groups.values()])
        sizes, remainders = np.divmod(shares * count, shares.sum())
        unassigned_count = count - int(sizes.sum())
        sizes[np.argsort(-remainders, kind="stable")[:unassigned_count]] += 1
        devices = []
        for name, size in zip(self.groups, sizes, strict=True):
            devices += [self._build_device(name)] * int(size)
        return devices

    def _validate_group(self, name: str) -> None:
        group = self.groups[name]
        undefined = [sensor for sensor in group.sensors if sensor not in self.modalities]
        if undefined:
            raise ValueError(f"groups.{name}.sensors names {undefined}, but modalities has {list(self.modalities)}")
        unused = [sensor for sensor in group.modalities if sensor not in group.sensors]
        if unused:
            raise ValueError(f"groups.{name}.modalities names {unused}, but groups.{name}.sensors does not")
        device = self._build_device(name)
        if not device.resolutions:
            raise ValueError(f"resolutions is empty for groups.{name}")
        for sensor, modality in device.sensors.items():
            if isinstance(modality.rate_hz, dict) and set(device.resolutions) - set(modality.rate_hz):
                raise ValueError(f"modalities.{sensor}.rate_hz needs a rate for each of {list(device.resolutions)}")

    def _build_modality(self, group_name: str, modality_name: str) -> Modality:
        """Return the fleet's modality with the group's overrides applied."""
        overrides = self.groups[group_name].modalities.get(modality_name, {})
        try:
            return Modality.model_validate(self.modalities[modality_name].model_dump() | overrides)
        except ValidationError as error:
            first_error = error.errors()[0]
            key = f"groups.{group_name}.modalities.{modality_name}.{first_error['loc'][0]}"
            raise ValueError(f"{key}: {first_error['msg']}") from error

    def _build_device(self, group_name: str) -> Device:
        group = self.groups[group_name]
        return Device(
            group=group_name,
            sensors={name: self._build_modality(group_name, name) for name in group.sensors},
            resolutions=self.resolutions if group.resolutions is None else group.resolutions,
            max_power_w=group.max_power_w or self.max_power_w,
            max_samples=group.max_samples or self.max_samples,
            initial_samples=self.initial_samples if group.initial_samples is None else group.initial_samples,
        )
