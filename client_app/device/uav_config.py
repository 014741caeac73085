"""The schema of the [uav] table of device.toml."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, ValidationError, model_validator

from client_app.device.config import DEVICE_FILE, DeviceConfig
from client_app.device.source_config import DirectorySourceConfig, LocalPath
from strategies.errors import BadInputError, format_error
from strategies.protocol.uav_capabilities import UavCapabilities

_Seconds = Annotated[float, Field(ge=0, le=1e9)]
_CLASS_NAMES_FILES = ("data.yaml", "classes.txt", "labels/classes.txt", "obj.names")


class UavSourceConfig(DirectorySourceConfig):
    # The names of the class IDs in the label files. With None they come from a class names file, or else the server.
    classes: Annotated[list[str], Field(min_length=1)] | None = None
    # The age at which an image without a label file counts as background. With None it never does.
    background_after_s: _Seconds | None = None
    teacher: LocalPath | None = None  # a YOLO11 .pt file, whose predictions replace label files
    min_confidence: float = Field(default=0.25, gt=0, le=1)  # of the teacher's boxes; the default is Ultralytics'

    @model_validator(mode="after")
    def _validate_labelling_keys(self) -> Self:
        label_file_keys = self.model_fields_set & {"classes", "background_after_s"}
        if self.teacher and label_file_keys:
            raise ValueError(f"{min(label_file_keys)} is for label files, which are not read if teacher is set")
        if not self.teacher and "min_confidence" in self.model_fields_set:
            raise ValueError("min_confidence is for a teacher, but teacher is not set")
        return self

    def find_class_names_file(self) -> Path | None:
        candidates = (self.folder / name for name in _CLASS_NAMES_FILES)
        return next((file for file in candidates if file.is_file()), None)


class UavNodeConfig(UavCapabilities):
    source: UavSourceConfig
    wait_s: _Seconds | None = None  # timeout for a round's images; None waits as long as the server's deadline allows

    @classmethod
    def from_device_config(cls, device_config: DeviceConfig) -> Self:
        if device_config.uav is None:
            raise BadInputError(f"The node cannot fly a mission, since its {DEVICE_FILE} has no [uav] table.")
        try:
            return cls.model_validate(device_config.uav, context=device_config.directory)
        except ValidationError as error:
            raise BadInputError(f"{device_config.directory / DEVICE_FILE}: {format_error(error, 'uav')}") from error
