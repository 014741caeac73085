"""Builds the simulated sensors of a fleet's modalities, for classification and for the cameras of UAVs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from learning.data.tables.reader import read_numbers
from sensing.covariance import ARRAY_KEYS, NOISE_TYPES, Floats, Isotropic, Noise, Shape
from sensing.fleet import Device, Fleet, Modality
from sensing.sensor import Sensor
from strategies.common.instantiation import build_component
from strategies.common.random_streams import RandomStream
from strategies.errors import convert_input_errors


class Signal(NamedTuple):
    """The raw signal that a sensor reads. The last three fields are those of `Sensor`."""

    shape: Shape
    examples: Floats
    view: str | None = None
    encode: Callable[[Floats], Floats] = np.asarray


def attach_sensors(
    fleet: Fleet, device_count: int, get_signal: Callable[[str], Signal]
) -> tuple[dict[str, Modality], list[Device]]:
    """Return the fleet's modalities and devices, with a simulated Sensor attached to every modality.

    Modalities with the same noise and view share one Sensor, so that their devices sense in one batch.

    Args:
        get_signal: Returns the signal of the modality with the given name.
    """
    sensors: dict[tuple[str, str | None], Sensor] = {}

    def attach_to_modalities(config_key: str, modalities: Mapping[str, Modality]) -> dict[str, Modality]:
        attached = {}
        for name, modality in modalities.items():
            signal = get_signal(name)
            sensor_key = (repr(modality.noise), signal.view)
            if sensor_key not in sensors:
                sensors[sensor_key] = _build_sensor(f"{config_key}.{name}.noise", modality.noise, signal)
            attached[name] = modality.with_sensor(sensors[sensor_key])
        return attached

    @cache
    def attach_to_device(device: Device) -> Device:
        return replace(device, sensors=attach_to_modalities(f"fleet.groups.{device.group}.modalities", device.sensors))

    fleet_modalities = attach_to_modalities("fleet.modalities", fleet.modalities)
    return fleet_modalities, [attach_to_device(device) for device in fleet.build_devices(device_count)]


def draw_noise_keys(seed: int, device_count: int) -> NDArray[np.uint64]:
    """Return the key of each device for `Sensor.read_samples`."""
    return RandomStream.NOISE.create_rng(seed).integers(2**64, size=device_count, dtype=np.uint64)


def _build_sensor(config_key: str, noise_config: dict[str, Any] | None, signal: Signal) -> Sensor:
    with convert_input_errors(config_key):
        noise = (
            Isotropic(signal.shape) if noise_config is None else _build_noise(config_key, noise_config, signal.shape)
        )
        sensor = Sensor(noise, signal.examples, signal.view, signal.encode)
        if not 0 < sensor.trace < math.inf:
            raise ValueError(f"tr(Σ) is {sensor.trace:g}, but must be above 0; policy=oracle senses without noise")
    return sensor


def _build_noise(config_key: str, noise_config: dict[str, Any], shape: tuple[int, ...]) -> Noise:
    node = dict(noise_config)
    if "_target_" not in node:
        noise_type = NOISE_TYPES.get(str(node.pop("kind", None)))
        if noise_type is None:
            raise ValueError(f"expected a _target_, or a kind from {', '.join(NOISE_TYPES)}")
        node["_target_"] = f"{noise_type.__module__}.{noise_type.__name__}"
    arrays = {}  # these bypass Hydra, which is slow on large arrays
    for name in ARRAY_KEYS:
        if name in node:
            value = node.pop(name)
            arrays[name] = read_numbers(Path(value)) if isinstance(value, str) else value
    return build_component(config_key, node, Noise, arrays, shape=shape)  # type: ignore[type-abstract]
