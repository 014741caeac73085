"""Flattens a config to dotted keys and string values, without the keys that do not affect a result."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from server_app.config.defaults import drop_empty_defaults

Settings = dict[str, str]  # keys whose value is null are omitted

_IGNORED_KEYS = {"name", "seed", "out", "resume", "checkpoint_s", "eval_every", "theory", "data.download"}
_DEPLOYMENT_KEYS = {"deadline_s", "outage_timeout_s", "quorum"}
_INTERPOLATED_KEYS = {"data.size_px": "train.image_size"}  # the built-in options set each key to its source key


def extract_settings(config: Mapping[str, Any]) -> Settings:
    """Return the settings of a resolved config."""
    ignored_keys = set(_IGNORED_KEYS)
    if config.get("engine") != "deployment":
        ignored_keys |= _DEPLOYMENT_KEYS
    settings = dict(_flatten_config(drop_empty_defaults(config)))
    fleet = config.get("fleet")
    if isinstance(fleet, dict):
        # The order of groups and modalities determines the device indices, and breaks ties.
        for name, node in fleet.items():
            if isinstance(node, dict):
                settings[f"fleet.{name}"] = _format_value(list(node))
    ignored_keys |= {key for key, source in _INTERPOLATED_KEYS.items() if settings.get(key) == settings.get(source)}
    return {key: value for key, value in settings.items() if ignored_keys.isdisjoint((key, get_section(key)))}


def get_section(key: str) -> str:
    """Return the first component of a dotted key."""
    return key.partition(".")[0]


def find_varying_keys(settings_list: Sequence[Settings]) -> list[str]:
    """Return the keys that do not have the same value in all settings, in order of first occurrence."""
    keys = dict.fromkeys(key for settings in settings_list for key in settings)
    return [key for key in keys if len({settings.get(key) for settings in settings_list}) > 1]


def _flatten_config(node: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in node.items():
        key = f"{prefix}{name}"
        if isinstance(value, list) and any(isinstance(element, dict) for element in value):
            yield key, str(len(value))
            yield from _flatten_config(dict(enumerate(value)), f"{key}.")
        elif isinstance(value, dict):
            yield from _flatten_config(value, f"{key}.")
        elif value is not None:
            yield key, _format_value(value)


def _format_value(value: object) -> str:
    """Format `value` in the syntax of a command-line override."""
    if isinstance(value, list):
        return f"[{','.join(map(_format_value, value))}]"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)
