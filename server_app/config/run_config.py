"""The schema of a training run's config, for sensing runs and UAV missions, and its checks on resume."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from omegaconf import DictConfig
from pydantic import Field, field_validator, model_validator

from server_app.config.composition import OVERRIDDEN_KEYS_KEY, find_input_paths, resolve_config
from server_app.config.defaults import drop_empty_defaults
from server_app.convergence_constants import TheorySettings
from server_app.output.directory import CONFIG_FILE, FINGERPRINTS_FILE, NODES_FILE, OutputConfig, OutputDirectory
from strategies.common.instantiation import Component, get_target_name
from strategies.errors import BadInputError, convert_input_errors
from strategies.workloads.classification import ClassificationSetup
from strategies.workloads.setup import DetectionSetup
from uav.mission import Schedule
from uav.mission_config import count_uavs

MAX_ROUNDS = 100_000
MAX_DEVICE_ROUNDS = 20_000_000  # the rows of devices.csv

# The run-config key under which an engine passes the ServerApp a config that it has already composed, as JSON.
COMPOSED_KEY = "composed"

KEYS_CHANGEABLE_ON_RESUME = {
    "resume",
    "out",
    "engine",
    "checkpoint_s",
    "deadline_s",
    "outage_timeout_s",
    "quorum",
    "nodes",
    "ray_address",
}
_KEYS_SET_BY_NODES = {"devices", "fleet", "mission"}  # real nodes report these, regardless of the command
_DEFAULT_NAME = "digits"  # set by the default scenario, regardless of the data
_MAX_SUFFIX_LENGTH = 50  # characters of up to 4 bytes, in a file name of at most 255
_DEFAULT_OBJECTIVE = ClassificationSetup.model_fields["objective"].default

Rounds = Annotated[int, Field(ge=1, le=MAX_ROUNDS)]


class _BaseRunConfig(OutputConfig, frozen=True):
    """The keys that every training run has. conf/run.yaml describes them."""

    engine: Literal["local", "flower"]
    nodes: int | None = Field(default=None, ge=1, le=10_000)
    ray_address: str | None = None
    resume: Path | None = None
    checkpoint_s: float = Field(default=10, ge=0, allow_inf_nan=False)
    deadline_s: float = Field(default=3600, gt=0, le=1e7)
    outage_timeout_s: float | None = Field(default=None, ge=0, le=1e7)
    quorum: float = Field(default=0.5, gt=0, le=1)
    eval_every: int = Field(ge=0)
    devices: int
    rounds: Rounds | None
    schedule: Schedule | None = None
    server: Component = Field(default={"_target_": "learning.server_updates.ServerUpdate"})

    @property
    def resume_directory(self) -> Path | None:
        return self.resume

    @field_validator("ray_address")
    @classmethod
    def _validate_ray_address(cls, address: str | None) -> str | None:
        if address is None:
            return None
        match = re.fullmatch(r"[^/\s]+:(?P<port>\d{1,5})", address)
        if not match or int(match["port"]) >= 2**16:
            raise ValueError(f"expected the HOST:PORT of a Ray cluster's head, but got {address!r}")
        return address

    @model_validator(mode="after")
    def _validate_row_count(self) -> Self:
        row_count = self.devices * (self.rounds or 1)
        if row_count > MAX_DEVICE_ROUNDS:
            raise ValueError(f"devices × rounds is {row_count:,}; the limit is {MAX_DEVICE_ROUNDS:,}")
        return self


class SensingConfig(ClassificationSetup, _BaseRunConfig, frozen=True):
    """The config of a classification run with a sensing policy."""

    rounds: Rounds
    policy: Component
    fraction: float = Field(default=1.0, gt=0, le=1)
    theory: TheorySettings = TheorySettings()

    @property
    def directory_suffix(self) -> str:
        return re.sub(r"[^\w.-]+", "_", get_run_title(self.name, self.data))[:_MAX_SUFFIX_LENGTH]

    @field_validator("schedule", mode="before")
    @classmethod
    def _reject_schedule(cls, schedule: object) -> None:
        if schedule is not None:
            raise ValueError("this key is for UAV missions, such as scenario=uav, and this is a sensing run")


class UavConfig(DetectionSetup, _BaseRunConfig, frozen=True):
    """The config of a UAV mission that trains a detector. If `rounds` is None, the plan determines it."""

    fraction: float = Field(default=1.0, ge=1, le=1)  # the sensing probability determines the participants
    planner: Component
    policy: Component | None = Field(default=None, exclude_if=lambda policy: policy is None)
    mission: dict[str, Any]  # not expanded, so that the UAVs in config.yaml still inherit the mission's values

    @model_validator(mode="before")
    @classmethod
    def _set_device_count(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Set `devices` to the mission's number of UAVs, and remove the keys that only sensing runs use."""
        with convert_input_errors("mission"):
            uav_count = count_uavs(values["mission"] if isinstance(values["mission"], dict) else {})
        if values.get("devices") not in (None, uav_count):
            raise ValueError(f"devices is {values['devices']}, but the mission has {uav_count} UAVs; omit devices")
        # Every composed config has these two keys, so they are accepted at their defaults.
        objective = values.get("objective") or _DEFAULT_OBJECTIVE
        theory = values.get("theory") or {}
        if objective != _DEFAULT_OBJECTIVE or (isinstance(theory, dict) and theory.get("points")):
            raise ValueError("objective and theory are for sensing runs, not for missions")
        uav_values = {key: value for key, value in values.items() if key not in ("objective", "theory")}
        return uav_values | {"devices": uav_count}

    @model_validator(mode="after")
    def _require_policy_with_fleet(self) -> Self:
        if (self.policy is None) != (self.fleet is None):
            raise ValueError("a mission takes both a policy and a fleet, as scenario=uav_sensing has, or neither")
        return self


RunConfig = SensingConfig | UavConfig


def load_run_config(composed: DictConfig, get_base_directory: Callable[[], Path] = Path.cwd) -> RunConfig:
    """Return the validated config of a new run, or the stored config of the run that `resume` names.

    Args:
        get_base_directory: Returns the base of relative paths.
    """
    values = resolve_config(composed, get_base_directory)
    if not values.get("resume"):
        return parse_run_config(values)
    with convert_input_errors("resume"):
        return _load_resumed_config(values)


def parse_run_config(values: Mapping[str, Any]) -> RunConfig:
    """Validate resolved values: as a UavConfig if they have a mission, and as a SensingConfig otherwise."""
    sensing_keys = [key for key in ("policy", "fleet") if key in values]
    uav_keys = [key for key, value in values.items() if key in ("planner", "mission") or _is_detection_component(value)]
    if sensing_keys and uav_keys and not {"planner", "mission"} <= values.keys():
        raise BadInputError(
            f"this {uav_keys[0]} is for UAV missions, and {sensing_keys[0]} is for sensing runs. "
            "A mission needs scenario=uav, uav_aerial or uav_paper, or with a policy scenario=uav_sensing"
        )
    config_type = UavConfig if "mission" in values else SensingConfig
    with convert_input_errors():
        return config_type.model_validate(values)


def get_run_title(name: str, data_config: Component) -> str:
    """Return a classification run's title: the name of its data, preceded by `name` unless that is the default.

    The config's `name` is not changed, since it is part of a sweep job's identity.
    """
    is_user_data = data_config.get("root") and not data_config["_target_"].startswith("learning.mnist.")
    data_name = Path(str(data_config["root"])).name if is_user_data else get_target_name(data_config)
    if name in (_DEFAULT_NAME, data_name):
        return data_name
    return name if data_name == _DEFAULT_NAME else f"{name} on {data_name}"


def _is_detection_component(value: object) -> bool:
    return isinstance(value, dict) and str(value.get("_target_")).startswith("learning.detection.")


def _load_resumed_config(command_values: dict[str, Any]) -> RunConfig:
    """Return the run's stored config, with the command's overrides of KEYS_CHANGEABLE_ON_RESUME.

    A command with any other override must be the one that started the run, apart from the paths of moved inputs.
    """
    directory = OutputDirectory(Path(command_values["resume"]))
    overridden_keys = set(command_values.pop(OVERRIDDEN_KEYS_KEY, ())) | {"resume"}
    if command_values["out"] not in (None, str(directory.path)):
        raise ValueError("a run resumes in its original directory, so out cannot name another")
    stored_values = directory.read_config() if (directory.path / CONFIG_FILE).exists() else {}
    if "engine" not in stored_values:
        raise ValueError(f"{directory.path} has no {CONFIG_FILE} of a training run")

    fixed_keys = overridden_keys - KEYS_CHANGEABLE_ON_RESUME
    if fixed_keys and (directory.path / FINGERPRINTS_FILE).exists():
        fixed_keys -= _update_input_paths(stored_values, command_values)
    changes = {key: command_values[key] for key in overridden_keys & KEYS_CHANGEABLE_ON_RESUME}
    config = parse_run_config(stored_values | changes)
    if fixed_keys:
        has_real_nodes = (directory.path / NODES_FILE).exists()
        _check_same_config(config, parse_run_config(command_values), has_real_nodes)
    return config


def _update_input_paths(stored_values: dict[str, Any], command_values: dict[str, Any]) -> set[str]:
    """Copy the command's input paths into `stored_values`, and return their keys. Fingerprints verify the content."""
    command_paths = {key: section[name] for key, section, name in find_input_paths(command_values)}
    updated_keys = set()
    for key, section, name in find_input_paths(stored_values):
        if key in command_paths:
            section[name] = command_paths[key]
            updated_keys.add(key)
    return updated_keys


def _check_same_config(stored_config: RunConfig, command_config: RunConfig, has_real_nodes: bool) -> None:
    """Raise ValueError if the configs differ in a key that cannot change on resume."""
    ignored_keys = set(KEYS_CHANGEABLE_ON_RESUME)
    if has_real_nodes:
        ignored_keys |= _KEYS_SET_BY_NODES
    expected = drop_empty_defaults(stored_config.model_dump(exclude=ignored_keys))
    actual = drop_empty_defaults(command_config.model_dump(exclude=ignored_keys))
    differing_keys = [key for key in expected | actual if expected.get(key) != actual.get(key)]
    if differing_keys:
        raise ValueError(
            f"the run and this command, with its defaults, differ in {', '.join(differing_keys)}; pass only resume="
        )
