"""The schema of device.toml, which makes a node a real device. Importing it loads no torch."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from client_app.device.sample_store import STORE_FILE, UAV_IMAGE_KIND, DeviceStore
from client_app.device.source_config import LocalPath, SensorConfig
from sensing.fleet import MaxSamples, ModalityName, Resolutions
from sensing.types import FrozenModel, PositiveQuantity
from strategies.errors import BadInputError, format_error
from strategies.protocol.node_capabilities import NodeCapabilities, NodeName, SensingHardware

DEVICE_FILE = "device.toml"
_PRIVATE_UAV_KEYS = ("source", "wait_s")  # of [uav]; they are not sent to the server


class DeviceConfig(FrozenModel):
    """The contents of device.toml. The field names are its keys."""

    format: Literal[1] = 1
    name: NodeName | None = None
    data: LocalPath = Field(default=Path("data"), validate_default=True)  # the directory of the store
    store_limit_mib: PositiveQuantity = 1024
    resolutions: Annotated[Resolutions, Field(min_length=1)] = (1.0,)
    max_power_w: PositiveQuantity | None = None
    max_samples: MaxSamples | None = None  # per round
    power_monitor: str = Field(default="auto", min_length=1)  # or "off", or the name of a rail
    sensors: dict[ModalityName, SensorConfig] = Field(default_factory=dict)
    uav: dict[str, Any] | None = None  # `UavNodeConfig` validates it when a UAV run starts

    _directory: Path = PrivateAttr(default=Path())

    @classmethod
    def from_file(cls, file: Path) -> Self:
        """Read and validate `file`. Raise a BadInputError that names it and each invalid key."""
        directory = file.absolute().parent
        try:
            config = cls.model_validate(tomllib.loads(file.read_text(encoding="utf-8-sig")), context=directory)
        except UnicodeDecodeError as error:
            raise BadInputError(f"{file} is not in UTF-8, as TOML must be; save it in that encoding") from error
        except (ValueError, OSError) as error:
            raise BadInputError("\n".join(f"{file}: {line}" for line in format_error(error).splitlines())) from error
        config._directory = directory
        return config

    @model_validator(mode="after")
    def _validate_required_keys(self) -> Self:
        if not self.sensors and self.uav is None:
            raise ValueError("a [sensors.NAME] or a [uav] table is required; a node without this file is simulated")
        for key in ("max_power_w", "max_samples"):
            if self.sensors and getattr(self, key) is None:
                raise ValueError(f"{key}: a value is required, above the first [table]")
        for name, sensor in self.sensors.items():
            for key, table in sensor.get_resolution_tables().items():
                for resolution in self.resolutions:
                    if resolution not in table:
                        raise ValueError(f"sensors.{name}.{key}: resolution {resolution:g} needs an entry")
        return self

    @property
    def directory(self) -> Path:
        """The directory that contains device.toml."""
        return self._directory

    @property
    def hardware(self) -> SensingHardware | None:
        """The sensors and limits, or None for a UAV without [sensors.NAME] tables."""
        if not self.sensors:
            return None
        limits = self.model_dump(include={"resolutions", "max_power_w", "max_samples"})
        return SensingHardware(sensors={name: sensor.modality for name, sensor in self.sensors.items()}, **limits)

    def open_store(self) -> DeviceStore:
        return DeviceStore(self.data, self.store_limit_mib)

    def get_capabilities(self, default_name: str) -> NodeCapabilities:
        """Return what the node reports to the server before a run. It includes no local path."""
        uav = None
        if self.uav is not None:
            uav = {key: value for key, value in self.uav.items() if key not in _PRIVATE_UAV_KEYS}
        stored_count = self.count_sensor_samples()
        return NodeCapabilities(name=self.name or default_name, sensing=self.hardware, uav=uav, stored=stored_count)

    def count_sensor_samples(self) -> int:
        """Count the stored samples other than a UAV's images, without creating the store."""
        if not (self.data / STORE_FILE).exists():
            return 0
        with self.open_store() as store:
            return sum(count for kind, count in store.count_kinds().items() if kind != UAV_IMAGE_KIND)
