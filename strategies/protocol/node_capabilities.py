"""The capabilities that a deployed node reports before round 1, and the input schema that a real device receives."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from learning.data.dataset import Dataset
from learning.images.pixel_range import PixelRange
from sensing.fleet import Device, DeviceGroup, Fleet, InitialSamples, MaxSamples, Modality, ModalityName, Resolutions
from sensing.types import FrozenModel, PositiveQuantity

# Keys of a SuperNode's node config.
STATE_KEY = "state"  # the directory of its client state
DEVICE_KEY = "device"  # the path of its device.toml

# Restricted, since node names are written to CSV files and used in file names.
NodeName = Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=100)]


class SensingHardware(FrozenModel):
    """A real device's sensors and limits."""

    sensors: dict[ModalityName, Modality] = Field(min_length=1, max_length=100)
    resolutions: Resolutions
    max_power_w: PositiveQuantity
    max_samples: MaxSamples  # per round

    @model_validator(mode="after")
    def _validate_device(self) -> Self:
        if any(sensor.noise is not None for sensor in self.sensors.values()):
            raise ValueError("a real sensor has only a noise_figure, since its noise is not simulated")
        self.build_device("this device")
        return self

    def build_device(self, name: str) -> Device:
        """Return a Device with this hardware and no samples, in a group called `name`."""
        return build_real_fleet({name: (self, 0)}).build_devices(1)[0]


class NodeCapabilities(FrozenModel):
    """A node's reply to the discovery query. The field names are keys in nodes.json.

    A node with neither `sensing` nor `uav` hosts simulated devices.
    """

    name: NodeName
    sensing: SensingHardware | None = None
    uav: dict[str, Any] | None = None  # the [uav] table of its device.toml, without the node's local settings
    stored: InitialSamples = 0  # the number of samples from earlier runs

    @property
    def is_real(self) -> bool:
        return bool(self.sensing) or self.uav is not None


class InputSchema(FrozenModel):
    """The shape, classes and scaling of the model's inputs, for a real device, which lacks the server's dataset."""

    input_shape: tuple[int, ...]
    class_names: tuple[str, ...]  # in the order of the model's outputs
    offset: tuple[float, ...] = (0.0,)  # `Dataset.offset`
    scale: tuple[float, ...] = (1.0,)  # `Dataset.scale`
    pixel_range: PixelRange | None = None  # of 16-bit or float images; it replaces `offset` and `scale`
    has_8_bit_images: bool = False  # whether the server's samples are 8-bit images

    @property
    def takes_images(self) -> bool:
        return len(self.input_shape) == 3

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        if dataset.encoders:
            raise ValueError("real devices cannot be given the encoders of data with several views")
        return cls(
            input_shape=dataset.train.shape,
            class_names=tuple(dataset.class_names or map(str, range(dataset.class_count))),
            offset=dataset.offset,
            scale=dataset.scale,
            pixel_range=get_pixel_range(dataset),
            has_8_bit_images=dataset.train.values.ndim == 4 and dataset.train.values.dtype == np.uint8,
        )


def get_pixel_range(dataset: Dataset) -> PixelRange | None:
    """Return the range that maps the dataset's images to [0, 1], or None if they are 8-bit or scaled otherwise."""
    pixels = dataset.train.values
    if pixels.ndim != 4 or pixels.dtype == np.uint8 or len(dataset.offset) > 1 or len(dataset.scale) > 1:
        return None
    if pixels.min() < 0 or pixels.max() > 1:
        return None
    return PixelRange(low=dataset.offset[0], high=dataset.offset[0] + dataset.scale[0])


def build_real_fleet(devices: dict[str, tuple[SensingHardware, int]]) -> Fleet:
    """Build a Fleet with one group for each real device. The fleet-wide defaults are those of the first device.

    Args:
        devices: The hardware and the stored sample count of each device, by name.
    """
    groups = {
        name: DeviceGroup(
            share=1,
            sensors=tuple(hardware.sensors),
            modalities={sensor_name: modality.model_dump() for sensor_name, modality in hardware.sensors.items()},
            initial_samples=stored_count,
            **hardware.model_dump(exclude={"sensors"}),
        )
        for name, (hardware, stored_count) in devices.items()
    }
    all_hardware = [hardware for hardware, _ in devices.values()]
    modalities: dict[str, Modality] = {}
    for hardware in reversed(all_hardware):
        modalities.update(hardware.sensors)
    return Fleet(modalities=modalities, groups=groups, **all_hardware[0].model_dump(exclude={"sensors"}))
