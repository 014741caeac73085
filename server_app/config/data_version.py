"""Keeps a resumed classification run on the version of data preparation that it began with."""

import json
from contextlib import suppress

from learning.data.dataset import Dataset
from server_app.config.run_config import SensingConfig
from server_app.output.directory import CHECKPOINT_FILE, SUMMARY_FILE

PREPARATION_VERSION = 2

_VERSION_1_TARGETS = {
    "learning.arrays.arrays": "learning.data.preparation_v1.load_arrays",
    "learning.multiview.multiview": "learning.data.preparation_v1.load_multiview",
}
_VERSION_2_KEYS = ("drop", "keep", "missing", "missing_markers", "decimal", "max_classes", "layout", "pixel_range")


def read_preparation_version(config: SensingConfig) -> int:
    """Return the version that the run must use. Version 1 is not recorded in the summary that it wrote."""
    if config.resume is None:
        return PREPARATION_VERSION
    with suppress(FileNotFoundError, json.JSONDecodeError):  # a resume writes a lost summary again
        return int(json.loads((config.resume / SUMMARY_FILE).read_bytes()).get("preparation_version", 1))
    if (config.resume / CHECKPOINT_FILE).exists() and "missing" not in config.data:
        return 1
    return PREPARATION_VERSION


def migrate_data_config(config: SensingConfig, version: int) -> SensingConfig:
    """Return `config` with the loader of `version`, which nodes then build too. config.yaml is not changed."""
    target = _VERSION_1_TARGETS.get(config.data["_target_"])
    if version != 1 or target is None:
        return config
    data = {key: value for key, value in config.data.items() if key not in _VERSION_2_KEYS or value is not None}
    return config.model_copy(update={"data": data | {"_target_": target}})


def check_image_scaling(config: SensingConfig, version: int, dataset: Dataset) -> None:
    """Raise ValueError for a version 1 run on image files that are now scaled by a pixel range."""
    is_image_files = config.data["_target_"] == "learning.image_folders.image_folders"
    if version == 1 and is_image_files and dataset.train.values.dtype.name != "uint8":
        raise ValueError(
            "this run began with its 16-bit images reduced to 8 bits, but they are now scaled by their range; "
            "start a new run, or finish this one with the version of fedsense that began it"
        )
