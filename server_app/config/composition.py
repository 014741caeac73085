"""Composes a config from Hydra overrides, resolves its paths and validates it."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import hydra
from omegaconf import DictConfig, OmegaConf, open_dict
from pydantic import BaseModel

from sensing.covariance import ARRAY_KEYS
from server_app.config.overrides import PATH_KEYS, get_override_key, quote_path_override
from strategies.errors import convert_input_errors

# The key under which the config of a resumed run, or of a profile of runs, lists the keys that the command overrode.
OVERRIDDEN_KEYS_KEY = "typed"
NOISE_FILE_KEY = re.compile(rf"fleet\..*\.noise\.({'|'.join(ARRAY_KEYS)})")


class PathEntry(NamedTuple):
    """The location of a path in a config. The path itself is `section[name]`."""

    key: str  # dotted, from the root of the config
    section: dict[Any, Any]
    name: str


def compose_config(overrides: Sequence[str], command: str = "run") -> DictConfig:
    """Compose conf/COMMAND.yaml with `overrides`, as the command line does."""
    with convert_input_errors(), hydra.initialize_config_module("conf", version_base="1.3"):
        composed = hydra.compose(command, [quote_path_override(override) for override in overrides])
        return record_overridden_keys(composed, overrides)


def record_overridden_keys(composed: DictConfig, overrides: Sequence[str]) -> DictConfig:
    """Add the keys of `overrides` to a config that has `resume` or `runs`.

    Both take values from a stored config, so they must distinguish explicit values from defaults.
    """
    if composed.get("resume") or composed.get("runs"):
        with open_dict(composed):
            composed[OVERRIDDEN_KEYS_KEY] = [get_override_key(override) for override in overrides]
    return composed


def validate_config[Config: BaseModel](composed: DictConfig, config_type: type[Config]) -> Config:
    """Resolve `composed` and parse it as `config_type`. Raise BadInputError if it is invalid."""
    values = resolve_config(composed)
    with convert_input_errors():
        return config_type.model_validate(values)


def resolve_config(composed: DictConfig, get_base_directory: Callable[[], Path] = Path.cwd) -> dict[str, Any]:
    """Return plain values, with interpolations resolved and with absolute paths, which other processes can use.

    Args:
        get_base_directory: Returns the base of relative paths. It is called only if there are any.
    """
    with convert_input_errors():
        values = cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True, throw_on_missing=True))
    for key, section, name in list(find_paths(values)):
        with convert_input_errors(key):
            if section[name] == "":
                raise ValueError("the path is empty")
            path = Path(str(section[name])).expanduser()
            if not path.is_absolute():
                path = get_base_directory() / path
            section[name] = str(path.resolve())
    return values


def find_paths(section: dict[Any, Any], prefix: str = "") -> Iterator[PathEntry]:
    """Yield the location of each path in a config, recursively."""
    for name, value in section.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict):
            yield from find_paths(value, f"{key}.")
        elif (key in PATH_KEYS and value is not None) or (NOISE_FILE_KEY.fullmatch(key) and isinstance(value, str)):
            yield PathEntry(key, section, name)


def find_input_paths(values: dict[str, Any]) -> list[PathEntry]:
    """Return the entries of `find_paths` that name a file or directory to read."""
    return [entry for entry in find_paths(values) if entry.key not in ("out", "resume")]
