"""The config of `fedsense profile`, which conf/profile.yaml describes."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from learning.training.detector_settings import DetectorSettings
from server_app.output.directory import OutputConfig
from strategies.common.instantiation import Component

COLUMN_LIMITS = {"speed_mps": 1e3, "gsd_cm": 1e4, "confidence": 1}  # the maximum of each column of measurements.csv

Speeds = Annotated[list[Annotated[float, Field(ge=0, le=COLUMN_LIMITS["speed_mps"])]], Field(max_length=100)]
Gsds = Annotated[list[Annotated[float, Field(gt=0, le=COLUMN_LIMITS["gsd_cm"])]], Field(max_length=100)]


class ProfileConfig(OutputConfig, frozen=True):
    """The keys of every profile."""

    runs: Path | None = None
    mission: dict[str, Any]


class DetectorProfileConfig(ProfileConfig, frozen=True):
    """The keys of a profile that measures a detector."""

    measurements: Path | None
    speeds_mps: Speeds | None
    gsds_cm: Gsds | None
    images: int = Field(ge=1, le=100_000)
    timed_images: int = Field(ge=1, le=100_000)
    data: Component
    model: Component
    train: DetectorSettings
