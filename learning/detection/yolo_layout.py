"""Reads a YOLO dataset's description file: a data.yaml, or the obj.data of Darknet and CVAT."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from learning.data.text_files import read_numbered_lines, read_text
from learning.detection.yolo_paths import SplitPathResolver, locate_file

MAX_CLASSES = 10_000

_YAML_SUFFIXES = (".yaml", ".yml")
_DARKNET_SUFFIX = ".data"
_DESCRIPTION_SUFFIXES = (*_YAML_SUFFIXES, _DARKNET_SUFFIX)
_SPLIT_KEYS = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test",)}
_NULL_STRINGS = ("", "~", "null", "Null", "NULL", "None")


@dataclass(frozen=True)
class YoloLayout:
    """The class names and image files that a description file specifies."""

    description_file: Path
    class_names: list[str]
    images: dict[str, list[Path]]  # sorted, by split; empty for a missing split
    with_keypoints: bool


def read_layout(root: Path) -> YoloLayout:
    """Read a description file. Nothing in it is executed or fetched, so a `download` key has no effect.

    Args:
        root: A data.yaml or obj.data, or the directory that holds it.
    """
    file = _find_description_file(root)
    fields = _read_darknet_fields(file) if file.suffix.lower() == _DARKNET_SUFFIX else _read_yaml_fields(file)
    try:
        entries = {split: _get_split_entries(fields, keys) for split, keys in _SPLIT_KEYS.items()}
        if not entries["train"]:
            raise ValueError("the file names no train split")
        resolver = SplitPathResolver.from_description(
            directory=file.parent,
            path_field=str(fields.get("path", ".")),
            train_entry=entries["train"][0],
            is_roboflow="roboflow" in fields,
        )
        images = {split: resolver.list_images(split, entries[split]) for split in entries}
        return YoloLayout(file, _parse_class_names(fields), images, with_keypoints="kpt_shape" in fields)
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from error


def read_class_names(file: Path) -> list[str]:
    """Read class names from a data.yaml, or from a text file with one name per line."""
    is_yaml = file.suffix.lower() in _YAML_SUFFIXES
    fields = _read_yaml_fields(file) if is_yaml else {"names": _read_lines(file)}
    try:
        return _parse_class_names(fields)
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from error


def _find_description_file(root: Path) -> Path:
    if root.is_file():
        if root.suffix.lower() not in _DESCRIPTION_SUFFIXES:
            raise ValueError(
                f"{root} is not a data.yaml, an obj.data or a directory that contains one; unpack an archive"
            )
        return root
    if not root.is_dir():
        raise FileNotFoundError(f"there is no {root}; set data.root to a data.yaml or to its directory")
    candidates = sorted(
        file
        for file in root.iterdir()
        if file.suffix.lower() in _DESCRIPTION_SUFFIXES and not file.name.startswith(".")
    )
    candidates = [file for file in candidates if file.stem.lower() == "data"] or candidates
    if len(candidates) != 1:
        names = ", ".join(file.name for file in candidates) or "no data.yaml or obj.data"
        raise ValueError(f"{root} contains {names}; set data.root to the file that describes the dataset")
    return candidates[0]


def _read_lines(file: Path) -> list[str]:
    return [line for _, line in read_numbered_lines(file)]


def _read_yaml_fields(file: Path) -> dict[str, Any]:
    """Return the non-null fields, by lower-case key."""
    try:
        # BaseLoader reads every scalar as a string, which preserves class names such as "no" and "007".
        fields = yaml.load(read_text(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{file} is not valid YAML: {error}") from error
    if not isinstance(fields, dict):
        raise ValueError(f"{file} must have the keys train and names")
    return {key.lower(): value for key, value in fields.items() if value not in _NULL_STRINGS}


def _read_darknet_fields(file: Path) -> dict[str, Any]:
    """Return the `key = value` lines of an obj.data as the equivalent fields of a data.yaml."""
    fields: dict[str, Any] = {}
    for line in _read_lines(file):
        key, _, value = line.partition("=")
        fields[key.strip().lower()] = value.strip()
    names_entry = fields.get("names", "obj.names")
    names_file = locate_file([file.parent], names_entry)
    if names_file is None:
        raise ValueError(f"{file}: the file of class names, {names_entry}, does not exist")
    return fields | {"names": _read_lines(names_file), "nc": fields.get("classes")}


def _parse_class_names(fields: dict[str, Any]) -> list[str]:
    class_count = _parse_class_count(fields.get("nc"))
    names = fields.get("names")
    if names is None and class_count is not None:
        return [f"class_{class_id}" for class_id in range(class_count)]
    if isinstance(names, dict):
        expected_keys = [str(class_id) for class_id in range(len(names))]
        if set(names) != set(expected_keys):
            raise ValueError(f"names must be numbered from 0 without gaps, not {', '.join(names)}")
        names = [names[key] for key in expected_keys]
    if not isinstance(names, list) or not 0 < len(names) <= MAX_CLASSES or not _are_all_strings(names):
        raise ValueError(f"names must be a list, or a map from numbers, of 1 to {MAX_CLASSES:,} class names")
    if class_count is not None and class_count != len(names):
        raise ValueError(f"the file counts {class_count} classes but names {len(names)}")
    return names


def _parse_class_count(value: object) -> int | None:
    if value is None:
        return None
    if not (isinstance(value, str) and value.isdecimal() and 0 < int(value) <= MAX_CLASSES):
        raise ValueError(f"the number of classes must be from 1 to {MAX_CLASSES:,}")
    return int(value)


def _get_split_entries(fields: dict[str, Any], split_keys: Sequence[str]) -> list[str]:
    """Return the directories and list files of one split, under any of its synonymous keys."""
    present_keys = [key for key in split_keys if key in fields]
    if not present_keys:
        return []
    value = fields[present_keys[0]]
    entries = value if isinstance(value, list) else [value]
    if not _are_all_strings(entries):
        raise ValueError(f"{present_keys[0]} must be a directory, a list file, or a list of those")
    if any(fields[key] != value for key in present_keys):
        raise ValueError(f"{' and '.join(present_keys)} name different images; keep one")
    return entries


def _are_all_strings(values: Sequence[object]) -> bool:
    return all(isinstance(value, str) for value in values)
