"""The schema of a run's summary.json."""

from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Literal

from pydantic import BaseModel, Field

from strategies.protocol.fingerprint import get_code_fingerprint

FORMAT = 1  # the format version of run directories

Status = Literal["running", "completed", "diverged", "failed", "interrupted"]


def _get_package_versions() -> dict[str, str]:
    versions = {}
    for package in ("fedsense", "flwr", "hydra-core", "numpy", "torch", "torchvision", "ultralytics-opencv-headless"):
        with suppress(PackageNotFoundError):  # Flower runs an app bundle without installing it
            versions[package] = version(package)
    return versions


class Summary(BaseModel, extra="allow"):
    """The fields that all runs have. Those of a subclass are preserved when the file is read as this class."""

    format: int = FORMAT
    status: Status = "running"
    error: str | None = None
    rounds: int = 0
    evaluated_on: Literal["test", "validation"]
    energy_j: float = 0.0
    received_bytes: int = 0
    sent_bytes: int = 0
    wall_s: float = 0.0
    engine: str
    code: str = Field(default_factory=get_code_fingerprint)
    versions: dict[str, str] = Field(default_factory=_get_package_versions)
