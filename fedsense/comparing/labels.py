"""Builds short group labels from the differences between settings.

A label is a sequence of tokens in the syntax of command-line overrides, such as `policy=fixed policy.power_w=0.5`.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from fedsense.comparing.config_options import find_nearest_option, get_config_group
from fedsense.comparing.settings import Settings, find_varying_keys, get_section
from server_app.config.overrides import PATH_KEYS

Label = dict[str, str]  # space-separated tokens by config section

_MAX_KEYS_PER_SECTION = 3  # above this, a label has only the keys that are needed to distinguish the groups
_MAX_TOKENS_PER_LABEL = 3  # above this, tokens that most labels share are omitted
_MAX_VALUE_LENGTH = 40
_LEADING_SECTIONS = ("policy", "planner", "data", "model", "partition")


def build_labels(settings_list: Sequence[Settings]) -> tuple[list[Label], list[str]]:
    """Return a distinct label for each of the distinct settings, and the implied tokens.

    An implied token is omitted from the labels, and applies to every label that has no other value for its key.
    """
    sections = _split_sections(settings_list)
    section_tokens = {
        name: _build_tokens(name, values) for name, values in sections.items() if find_varying_keys(values)
    }
    if sections and not section_tokens:
        name = next(iter(sections))
        section_tokens[name] = _build_tokens(name, sections[name], force_option=True)
    full_labels = [
        [(section, token) for section, tokens in section_tokens.items() for token in tokens[index]]
        for index in range(len(settings_list))
    ]
    implied_tokens = _find_implied_tokens([[token for _, token in label] for label in full_labels])
    return [_shorten_label(label, implied_tokens) for label in full_labels], implied_tokens


def _split_sections(settings_list: Sequence[Settings]) -> dict[str, list[Settings]]:
    """Return, by section in display order, the part of each settings that is in that section."""
    sections = defaultdict[str, list[Settings]](lambda: [{} for _ in settings_list])
    for index, settings in enumerate(settings_list):
        for key, value in settings.items():
            sections[get_section(key)][index][key] = value
    return {name: sections[name] for name in (*_LEADING_SECTIONS, *sections) if name in sections}


def _shorten_label(full_label: list[tuple[str, str]], implied_tokens: list[str]) -> Label:
    """Join the (section, token) pairs by section, without the implied tokens. At least one token remains."""
    explicit_pairs = [(section, token) for section, token in full_label if token not in implied_tokens]
    tokens_by_section = defaultdict[str, list[str]](list)
    for section, token in explicit_pairs or full_label[:1]:
        tokens_by_section[section].append(token)
    return {section: " ".join(tokens) for section, tokens in tokens_by_section.items()}


def _find_implied_tokens(labels: list[list[str]]) -> list[str]:
    """Return the tokens that most labels share. Every label must have the key, so that omitting it is unambiguous."""
    if max(map(len, labels), default=0) <= _MAX_TOKENS_PER_LABEL:
        return []
    token_counts = Counter(token for label in labels for token in label)
    key_counts = Counter(token.partition("=")[0] for token in token_counts.elements() if "=" in token)
    return [
        token
        for token, count in token_counts.items()
        if count > len(labels) / 2 and key_counts[token.partition("=")[0]] == len(labels)
    ]


def _build_tokens(section: str, settings_list: Sequence[Settings], force_option: bool = False) -> list[list[str]]:
    """Return the tokens of one section for each settings.

    They name the keys that vary among the settings with the same option. If the options differ, or with
    `force_option`, they also name the option and its overridden keys.
    """
    options = [find_nearest_option(section, settings) for settings in settings_list]
    settings_by_option = defaultdict[str, list[Settings]](list)
    for settings, option in zip(settings_list, options, strict=True):
        settings_by_option[option.name].append(settings)
    show_option = force_option or len(settings_by_option) > 1
    varying_keys = {name: find_varying_keys(members) for name, members in settings_by_option.items()}
    distinguishing_keys = {
        name: _find_distinguishing_keys(varying_keys[name], members) for name, members in settings_by_option.items()
    }
    all_keys = {key for settings in settings_list for key in settings}
    abbreviations = {
        key: _abbreviate_values([settings.get(key, "null") for settings in settings_list]) for key in all_keys
    }

    token_lists = []
    for settings, option in zip(settings_list, options, strict=True):
        tokens = []
        overridden_keys = []
        if show_option and option.name:
            tokens.append(f"{get_config_group(section)}={option.name}")
            excluded_keys = {*varying_keys[option.name], *PATH_KEYS}
            overridden_keys = [key for key in option.overridden_keys if key not in excluded_keys]
        remaining_count = max(0, _MAX_KEYS_PER_SECTION - len(distinguishing_keys[option.name]))
        shown_keys = distinguishing_keys[option.name] + overridden_keys[:remaining_count]
        for key in shown_keys:
            value = abbreviations[key][settings[key]] if key in settings else "null"
            tokens.append(f"{key}={value}")
        omitted_count = len(varying_keys[option.name]) + len(overridden_keys) - len(shown_keys)
        if omitted_count:
            tokens.append(f"(+{omitted_count} more)")
        token_lists.append(tokens)
    return token_lists


def _find_distinguishing_keys(keys: list[str], settings_list: Sequence[Settings]) -> list[str]:
    """Return `keys` if there are few, or else a greedily chosen subset that distinguishes the same settings."""
    if len(keys) <= _MAX_KEYS_PER_SECTION:
        return keys

    def count_distinct(subset: list[str]) -> int:
        return len({tuple(map(settings.get, subset)) for settings in settings_list})

    required_count = count_distinct(keys)
    selected_keys: list[str] = []
    while count_distinct(selected_keys) < required_count:
        selected_keys.append(max(keys, key=lambda key: count_distinct([*selected_keys, key])))
    return [key for key in keys if key in selected_keys]


def _abbreviate_values(values: list[str]) -> dict[str, str]:
    """Map each absolute path to its shortest unique suffix, and truncate and number any value that is still long."""
    abbreviations = {value: value for value in values}
    paths = {value: PurePath(value).parts for value in abbreviations if value.startswith("/")}
    for depth in range(1, max(map(len, paths.values()), default=0)):
        suffixes = {value: "…/" + "/".join(parts[-depth:]) for value, parts in paths.items() if len(parts) > depth + 1}
        if len(set(suffixes.values())) == len(suffixes):
            abbreviations |= suffixes
            break
    for ordinal, (value, text) in enumerate(abbreviations.items(), 1):
        if len(text) > _MAX_VALUE_LENGTH:
            abbreviations[value] = f"{text[: _MAX_VALUE_LENGTH - 10]}…#{ordinal}"
    return abbreviations
