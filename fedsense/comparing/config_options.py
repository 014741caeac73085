"""Infers which option of a config group a run used, since its config.yaml holds only the resolved values."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

import yaml

from fedsense.comparing.settings import Settings, extract_settings

# Sections without a `_target_`: the config group that sets each, and the name to show if no option matches.
_CONFIG_GROUPS = {"fleet": "fleet", "mission": "drone"}
_FALLBACK_NAMES = {"fleet": "own", "mission": "null"}


class OptionMatch(NamedTuple):
    name: str  # empty if the section is not set by a config group
    overridden_keys: list[str]  # keys whose values differ from the option's


def get_config_group(section: str) -> str:
    """Return the name of the config group that sets `section`."""
    return _CONFIG_GROUPS.get(section, section)


def find_nearest_option(section: str, settings: Settings) -> OptionMatch:
    """Return the built-in option that differs from `settings`, which holds one section, in the fewest keys."""
    target_key = f"{section}._target_"
    target = settings.get(target_key)
    if not target and section not in _CONFIG_GROUPS:
        return OptionMatch("", [])
    options = _load_options(section)
    matches = []
    for name, defaults in options.items():
        if defaults.get(target_key) != target:
            continue
        differing_keys = [key for key in defaults if settings.get(key) != defaults[key]]
        if target:
            differing_keys += [key for key in settings if key not in defaults]
        elif 2 * len(differing_keys) >= len(defaults):
            continue  # without a `_target_`, most values must match
        overridden_keys = [key for key in differing_keys if "${" not in defaults.get(key, "")]
        matches.append(OptionMatch(name, overridden_keys))
    if matches:
        return min(matches, key=lambda match: len(match.overridden_keys))
    if not target:
        return OptionMatch(_FALLBACK_NAMES[section], [])
    short_name = target.rpartition(".")[2]
    return OptionMatch(target if short_name in options else short_name, [])


@cache
def _load_options(section: str) -> dict[str, Settings]:
    """Return the settings of each built-in option, including those that it inherits through `defaults`."""
    directory = files("conf") / get_config_group(section)
    if not directory.is_dir():
        return {}
    nodes = {
        file.name.removesuffix(".yaml"): yaml.load(file.read_bytes(), yaml.CSafeLoader) for file in directory.iterdir()
    }

    def resolve_option(name: str) -> Settings:
        node = dict(nodes[name])
        settings: Settings = {}
        for base_name in node.pop("defaults", ()):
            if base_name != "_self_":
                settings |= resolve_option(base_name)
        return settings | extract_settings({section: node})

    return {name: resolve_option(name) for name in sorted(nodes)}
