"""Reads samples and labels from a .npz file."""

import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from learning.data.dataset import MAX_MAGNITUDE
from learning.data.dataset_builder import MAX_VALUE_COUNT, MISSING_MARKERS, MissingPolicy, RawSamples

_ARRAY_NAME = re.compile("[xy](_train|_test|_val)?", re.IGNORECASE)  # others are not loaded, and may hold objects
_MAX_UNCOMPRESSED_BYTES = 4 * MAX_VALUE_COUNT
_VALID_SUFFIX_SETS = ([""], ["_train"], ["_train", "_test"], ["", "_test"])  # of the names of the x and y arrays


def read_archive(file: Path) -> list[RawSamples]:
    """Return the training samples, and the test samples if the file has any."""
    arrays, stored_names = _load_arrays(file)
    if "x_test" not in arrays:
        new_names = {"x_val": "x_test", "y_val": "y_test"}
        arrays = {new_names.get(name, name): array for name, array in arrays.items()}
    suffixes = [suffix for suffix in ("", "_train", "_test") if {f"x{suffix}", f"y{suffix}"} <= arrays.keys()]
    lacks_test_labels = "x_test" in arrays and "_test" not in suffixes
    if lacks_test_labels or suffixes not in _VALID_SUFFIX_SETS:
        raise ValueError(f"{file} contains {stored_names}, but needs x and y, or x_train, y_train, x_test and y_test")
    return [_pair_labels(file, arrays[f"x{suffix}"], arrays[f"y{suffix}"]) for suffix in suffixes]


def apply_missing_policy(
    file: Path, samples: RawSamples, missing: MissingPolicy | None, markers: list[float | str]
) -> RawSamples:
    """Apply the `missing` policy. With "fill", the missing values of the remaining samples are NaN."""
    values, labels = samples
    label_markers = {*MISSING_MARKERS, *(str(marker).lower() for marker in markers)}
    lacks_label = np.array([label.lower() in label_markers for label in labels])
    numeric_markers = [marker for marker in markers if not isinstance(marker, str)]
    marker_dtype = np.result_type(values.dtype, np.float32)  # -999.9 differs between float32 and float64
    is_missing = np.isin(values, np.array(numeric_markers, marker_dtype))
    if values.dtype.kind == "f":
        is_missing |= ~(np.abs(values) < np.float32(MAX_MAGNITUDE))
    is_incomplete = lacks_label | is_missing.reshape(len(values), -1).any(axis=1)
    if not is_incomplete.any():
        return samples
    if missing is None:
        raise ValueError(
            f"{file}: sample {is_incomplete.argmax()} has a missing label or a missing or non-finite value; "
            f"{is_incomplete.sum():,} of {len(values):,} samples have one. Set data.missing to drop or fill"
        )
    indices = np.flatnonzero(~lacks_label if missing == "fill" else ~is_incomplete)
    if not len(indices):
        raise ValueError(f"{file}: no sample remains with data.missing={missing}")
    if missing == "fill":
        values = np.where(is_missing, np.nan, values)
    return values[indices], [labels[index] for index in indices]


def _load_arrays(file: Path) -> tuple[dict[str, NDArray[Any]], list[str]]:
    """Return the x and y arrays by lower-case name, and the names of all arrays in the file."""
    try:
        with zipfile.ZipFile(file) as zip_file:
            if sum(member.file_size for member in zip_file.infolist()) > _MAX_UNCOMPRESSED_BYTES:
                raise MemoryError
        with np.load(file) as archive:
            arrays = {name.lower(): archive[name] for name in archive.files if _ARRAY_NAME.fullmatch(name)}
            return arrays, archive.files
    except MemoryError as error:
        raise ValueError(f"{file} unpacks to more than the limit of {_MAX_UNCOMPRESSED_BYTES >> 30} GiB") from error
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{file} is damaged, or contains Python objects, which are never loaded") from error


def _pair_labels(file: Path, values: NDArray[Any], labels: NDArray[Any]) -> RawSamples:
    """Return `values` with one text label for each sample. `labels` may be a vector, a row, a column or one-hot."""
    if not values.ndim or values.dtype.kind not in "biuf":
        raise ValueError(f"{file}: x must be an array of real numbers, but has dtype {values.dtype}")
    if labels.dtype.kind == "S":
        labels = np.strings.decode(labels, "utf-8")
    if _is_one_hot(labels):
        labels = labels.argmax(1)
    if labels.shape not in ((len(values),), (len(values), 1), (1, len(values))) or not values.size:
        raise ValueError(f"{file}: x has shape {values.shape} and y {labels.shape}, but each sample needs one label")
    return values, [label.strip() for label in labels.ravel().astype(str).tolist()]


def _is_one_hot(labels: NDArray[Any]) -> bool:
    is_matrix = labels.ndim == 2 and min(labels.shape) > 1
    return bool(is_matrix and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all())
