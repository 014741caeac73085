"""The schema of the [sensors.NAME] tables of device.toml, and of their sources."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationInfo, field_validator

from sensing.fleet import Modality
from sensing.types import FrozenModel, PositiveQuantity
from strategies.common.instantiation import Component

TEACHER_RUN_FILES = ("model.safetensors", "config.yaml", "summary.json")  # that a teacher needs of a run directory
_MAX_CAMERA_INDEX_DIGITS = 4
_COMPONENT_ADAPTER: TypeAdapter[Component] = TypeAdapter(Component)


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    """Resolve `path` against the directory of device.toml, which is the validation context."""
    return Path(info.context or "", os.path.expanduser(path))  # noqa: PTH111  (Path's raises for an unknown user)


def _reject_dotted_keys(table: object) -> object:
    """Reject the nested table into which TOML parses an unquoted key such as 0.5."""
    if isinstance(table, dict) and any(isinstance(value, dict) for value in table.values()):
        raise ValueError('a resolution with a decimal point needs quotes as a key, as in "0.5"')
    return table


LocalPath = Annotated[Path, AfterValidator(_resolve_path)]
_SideLengthPx = Annotated[int, Field(ge=1, le=16_384)]
_FrameSizePx = tuple[_SideLengthPx, _SideLengthPx]  # width and height


def check_teacher_run(run_directory: Path) -> None:
    for name in TEACHER_RUN_FILES:
        if not (run_directory / name).is_file():
            raise ValueError(f"the teacher {run_directory} is not the directory of a finished run: it has no {name}")


class DirectorySourceConfig(FrozenModel):
    folder: LocalPath
    settle_s: float = Field(default=1, ge=0, le=60)  # how long a file must stay unchanged before it is ingested

    def check_directory(self) -> None:
        """Raise ValueError or OSError unless the directory exists and can be listed."""
        if not self.folder.is_dir():
            raise ValueError(f"the directory {self.folder} does not exist")
        os.scandir(self.folder).close()  # `find_images` would treat an unreadable directory as empty


class CameraSourceConfig(FrozenModel):
    camera: int | Path | str  # an index, a device or video file, or a URL
    frame_px: Annotated[dict[PositiveQuantity, _FrameSizePx], BeforeValidator(_reject_dotted_keys)]  # by resolution
    teacher: Path | Component  # a run directory, or a user's function or class
    min_confidence: float = Field(default=0, ge=0, le=1)
    warm_up_s: float = Field(default=0.5, ge=0, le=60)  # for a live camera's exposure to settle

    @field_validator("camera", mode="plain")
    @classmethod
    def _parse_camera(cls, value: object, info: ValidationInfo) -> int | Path | str:
        text = str(value)
        if type(value) in (int, str) and text.isdecimal() and len(text) <= _MAX_CAMERA_INDEX_DIGITS:
            return int(text)
        if not (value and isinstance(value, str)):
            raise ValueError(f"a camera's index, a file or a URL is required, but got {value!r}")
        return value if "://" in value else _resolve_path(Path(value), info)

    @field_validator("teacher", mode="plain")
    @classmethod
    def _parse_teacher(cls, value: object, info: ValidationInfo) -> Path | Component:
        if isinstance(value, str):
            return _resolve_path(Path(value), info)
        return _COMPONENT_ADAPTER.validate_python(value)


SourceConfig = DirectorySourceConfig | CameraSourceConfig | Component


class SensorConfig(Modality):
    noise: None = None  # a real sensor's noise is not simulated
    source: SourceConfig

    _validate_rate_keys = field_validator("rate_hz", mode="before")(_reject_dotted_keys)

    @field_validator("source", mode="plain")
    @classmethod
    def _parse_source(cls, value: object, info: ValidationInfo) -> SourceConfig:
        """Select the source type by its key, so that an error is reported once and not for each type."""
        match value:
            case {"_target_": _}:
                return _COMPONENT_ADAPTER.validate_python(value)
            case {"folder": _}:
                return DirectorySourceConfig.model_validate(value, context=info.context)
            case {"camera": _}:
                return CameraSourceConfig.model_validate(value, context=info.context)
        raise ValueError('a table with a folder, a camera or a _target_ is required, such as { folder = "inbox" }')

    @property
    def modality(self) -> Modality:
        return Modality(noise_figure=self.noise_figure, rate_hz=self.rate_hz)

    def get_resolution_tables(self) -> dict[str, Mapping[float, Any]]:
        """Return the tables that need an entry for each resolution, by their key in device.toml."""
        tables: dict[str, Mapping[float, Any]] = {}
        if isinstance(self.rate_hz, dict):
            tables["rate_hz"] = self.rate_hz
        if isinstance(self.source, CameraSourceConfig):
            tables["source.frame_px"] = self.source.frame_px
        return tables
