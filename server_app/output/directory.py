"""The names of the output files, and the creation of an output directory that no other run, plan or profile uses."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, Self, cast

from omegaconf import OmegaConf
from pydantic import BaseModel, Field

from strategies.common.filesystem import replace_file
from strategies.errors import convert_input_errors

CONFIG_FILE = "config.yaml"
FINGERPRINTS_FILE = "fingerprints.json"
REPORT_FILE = "report.html"

# Training runs
ROUNDS_FILE = "rounds.csv"
DEVICES_FILE = "devices.csv"
SUMMARY_FILE = "summary.json"
MODEL_FILE = "model.safetensors"
DETECTOR_FILE = "model.pt"
THEORY_FILE = "theory.json"
PREPROCESSING_FILE = "preprocessing.json"  # of a classification run
CHECKPOINT_FILE = "checkpoint.safetensors"  # removed when the run is complete
JOURNAL_FILE = "journal.jsonl"  # removed when the run is complete
STOP_FILE = "stop"  # if it exists, the run ends after its current round

# Deployed runs
EVENTS_FILE = "events.csv"  # only if there were node events
NODES_FILE = "nodes.json"  # only with real devices
STARTUP_ERROR_FILE = "refusal.json"  # why a submitted run did not start; removed once the submitter has read it

# Plans
PLAN_FILE = "plan.json"
FLIGHTS_DIRECTORY = "flights"
PILOT_PAGE_FILE = "pilot.html"  # of a mission on real ground

# Profiles
MEASUREMENTS_FILE = "measurements.csv"
PROFILED_MISSION_FILE = "mission/profiled.yaml"
PROFILED_SCENARIO_FILE = "scenario/profiled.yaml"  # with a learning curve
CURVE_POINTS_FILE = "learning_curve.csv"

# Sweeps
SWEEP_MARKER = ".sweep"  # in the sweep's directory
JOB_FILE = "job.json"  # in each job's directory

# A directory that contains any of these is in use.
RUN_FILES = (
    CONFIG_FILE,
    ROUNDS_FILE,
    DEVICES_FILE,
    SUMMARY_FILE,
    MODEL_FILE,
    DETECTOR_FILE,
    THEORY_FILE,
    PLAN_FILE,
    REPORT_FILE,
    MEASUREMENTS_FILE,
    PROFILED_MISSION_FILE,
    PROFILED_SCENARIO_FILE,
    CURVE_POINTS_FILE,
    FLIGHTS_DIRECTORY,
    PILOT_PAGE_FILE,
    CHECKPOINT_FILE,
    JOURNAL_FILE,
    EVENTS_FILE,
    NODES_FILE,
    FINGERPRINTS_FILE,
    PREPROCESSING_FILE,
)


class OutputConfig(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """The config keys that determine the output directory."""

    name: str = Field(pattern=r"^\w[\w.-]*$", max_length=100)
    out: Path | None

    @property
    def resume_directory(self) -> Path | None:
        """The existing directory of a run that is to be resumed."""
        return None

    @property
    def directory_suffix(self) -> str:
        """The text after the timestamp in the name of a new directory."""
        return self.name


def prepare_output_directory(config: OutputConfig) -> Path:
    """Return the directory of a resumed run. Otherwise create `out`, or without it a new directory under ./runs."""
    if config.resume_directory:
        return config.resume_directory
    with convert_input_errors("out"):
        if config.out is None:
            return create_timestamped_directory(config.directory_suffix)
        return ensure_unused_directory(config.out)


def ensure_unused_directory(path: Path) -> Path:
    """Create `path` if it is missing. Raise FileExistsError if it holds the files of a run or a sweep."""
    existing_names = [name for name in RUN_FILES if (path / name).exists()]
    if existing_names:
        raise FileExistsError(f"{path} already contains {', '.join(existing_names)}; choose another directory")
    if (path / SWEEP_MARKER).exists():
        raise FileExistsError(f"{path} contains a sweep; resume it with -m, or choose another directory")
    path.mkdir(parents=True, exist_ok=True)
    return path


def create_timestamped_directory(name: str) -> Path:
    """Create ./runs/TIMESTAMP-NAME, with the suffix -2, -3 and so on if it exists."""
    parent = Path.cwd() / "runs"
    parent.mkdir(exist_ok=True)
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{name}"
    path = parent / stem
    suffixes = count(2)
    while True:
        with suppress(FileExistsError):
            path.mkdir()
            return path
        path = parent / f"{stem}-{next(suffixes)}"


@dataclass(frozen=True)
class OutputDirectory:
    """The directory of one run, plan or profile."""

    path: Path

    @classmethod
    def create(cls, config: OutputConfig) -> Self:
        """Create the directory and its config.yaml. Raise BadInputError if it is in use."""
        directory = cls(prepare_output_directory(config))
        # `out` is cleared, so that a run that is repeated from this file gets a new directory.
        text = OmegaConf.to_yaml(config.model_dump(mode="json") | {"out": None})
        # Of two runs that race for one directory, only one can create this file.
        with convert_input_errors("out"), (directory.path / CONFIG_FILE).open("x", encoding="utf-8") as file:
            file.write(text)
        return directory

    def read_config(self) -> dict[str, Any]:
        return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.load(self.path / CONFIG_FILE)))

    def write_file(self, name: str, content: bytes, *, durable: bool = False) -> None:
        """Create or replace a file atomically, and optionally sync it to the disk."""
        replace_file(self.path / name, content, durable=durable)
