"""Optional config keys, whose default is null or an empty list.

Such a key at its default means the same as its absence, so a version that adds one still recognises earlier configs.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import yaml


@cache
def get_empty_defaults() -> dict[str, object]:
    """Return the shipped default of each optional key, by dotted key."""
    defaults: dict[str, object] = {}
    for entry in files("conf").iterdir():
        config_files = entry.iterdir() if entry.is_dir() else [entry]
        for file in config_files:
            if not file.name.endswith(".yaml"):
                continue
            text = file.read_text(encoding="utf-8")
            if not text.startswith("# @package"):  # scenarios and presets only override the keys of other files
                prefix = f"{entry.name}." if entry.is_dir() else ""
                defaults.update(_list_empty_values(yaml.load(text, yaml.CSafeLoader), prefix))
    return defaults


def drop_empty_defaults(
    values: Mapping[Any, Any], keys: Collection[str] | None = None, prefix: str = ""
) -> dict[str, Any]:
    """Return a copy of a config without the optional keys that are at their default, or sections of only those.

    Args:
        keys: The dotted keys that may be dropped. None allows all.
    """
    defaults = get_empty_defaults()
    remaining = {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        is_default = key in defaults and value == defaults[key]
        if isinstance(value, dict):
            section = drop_empty_defaults(value, keys, f"{key}.")
            if section or not value:
                remaining[name] = section
        elif not is_default or (keys is not None and key not in keys):
            remaining[name] = value
    return remaining


def find_absent_keys(values: Mapping[str, Any]) -> frozenset[str]:
    """Return the optional keys that are missing from a top-level section that `values` has."""
    absent_keys = set()
    for key in get_empty_defaults():
        *section_names, name = key.split(".")
        if section_names and section_names[0] not in values:
            continue
        section: object = values
        for section_name in section_names:
            section = section.get(section_name, {}) if isinstance(section, dict) else None
        if isinstance(section, dict) and name not in section:
            absent_keys.add(key)
    return frozenset(absent_keys)


def _list_empty_values(node: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, object]]:
    for name, value in node.items():
        if isinstance(value, dict):
            yield from _list_empty_values(value, f"{prefix}{name}.")
        elif value in (None, []):
            yield f"{prefix}{name}", value
