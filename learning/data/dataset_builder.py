"""Builds a Dataset from values and text labels, whichever file format they came from."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from learning.data.dataset import Dataset, Indices, LabelledSamples, select_test_samples

TEST_FRACTION = 0.2
MAX_VALUE_COUNT = 2**31
_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
MISSING_MARKERS = ("", "-", "?", "na", "n/a", "nan", "null", *_SPREADSHEET_ERRORS)  # in lower case

MissingPolicy = Literal["drop", "fill"]
RawSamples = tuple[NDArray[Any], list[str]]  # unscaled values, and the label of each sample as text


def build_labelled_dataset(splits: Sequence[RawSamples]) -> Dataset:
    """Build a dataset with class ids and class names.

    Args:
        splits: The training samples, and optionally the test samples. Without them, `TEST_FRACTION` of each class
            becomes the test set.
    """
    train_values, train_labels = splits[0]
    shapes = [values.shape[1:] for values, _ in splits]
    if len(set(shapes)) > 1:
        raise ValueError(f"training samples have shape {shapes[0]}, but test samples {shapes[1]}")
    check_samples_differ(train_values)
    class_ids, class_names = encode_labels([label for _, labels in splits for label in labels])
    train = LabelledSamples(train_values, class_ids[: len(train_labels)])
    if len(splits) == 1:
        return replace(train.split_train_test(TEST_FRACTION), class_names=class_names)
    test_values, _ = splits[1]
    test = LabelledSamples(test_values, class_ids[len(train_labels) :])
    test_only_ids = np.setdiff1d(test.labels, train.labels)
    if len(test_only_ids):
        raise ValueError(f"the class {class_names[test_only_ids[0]]!r} is among the test samples only")
    return Dataset(train, test, class_names)


def check_samples_differ(values: NDArray[Any]) -> None:
    if (values == values[0]).all():
        raise ValueError("all the samples are the same")


def encode_labels(labels: Sequence[str]) -> tuple[Indices, list[str]]:
    """Return the class id of each label, and the sorted class names. If all labels are numbers, they sort as such."""
    distinct_labels = list(dict.fromkeys(labels))
    numbers = parse_numeric_labels(distinct_labels)
    if numbers is None:
        distinct_ids, class_names = _encode_text_labels(distinct_labels)
    else:
        distinct_ids, class_names = _encode_numeric_labels(distinct_labels, numbers)
    if not 2 <= len(class_names) <= len(labels) / 2:
        raise ValueError(
            f"{len(labels):,} samples have {len(class_names):,} different labels. Is data.label the right column?"
        )
    id_by_label = dict(zip(distinct_labels, distinct_ids.tolist(), strict=True))
    return np.fromiter(map(id_by_label.__getitem__, labels), np.int64, len(labels)), class_names


def find_training_indices(labels: Sequence[str]) -> Indices:
    """Return the indices of the training samples that `build_labelled_dataset` selects from a single split."""
    class_ids, _ = encode_labels(labels)
    return np.flatnonzero(~select_test_samples(class_ids, TEST_FRACTION))


def parse_numeric_labels(labels: Sequence[str]) -> NDArray[np.float64] | None:
    """Return `labels` as numbers, or None if any of them is text."""
    try:
        return np.array(labels, dtype=np.float64)
    except ValueError:
        return None


def _encode_text_labels(labels: Sequence[str]) -> tuple[Indices, list[str]]:
    normalised_labels = [unicodedata.normalize("NFKC", label) for label in labels]
    unique_labels, class_ids = np.unique(normalised_labels, return_inverse=True)
    class_names = unique_labels.tolist()
    first_spellings: dict[str, str] = {}
    for name in class_names:
        first_spelling = first_spellings.setdefault(name.casefold().rstrip("."), name)
        if first_spelling != name:
            raise ValueError(f"the labels {first_spelling!r} and {name!r} look like one class")
    return class_ids, class_names


def _encode_numeric_labels(labels: Sequence[str], numbers: NDArray[np.float64]) -> tuple[Indices, list[str]]:
    is_invalid = ~np.isfinite(numbers) | (numbers != np.round(numbers))
    if is_invalid.any():
        invalid_label = labels[int(is_invalid.argmax())]
        raise ValueError(f"the numeric label {invalid_label} is not an integer. Is data.label the right column?")
    unique_numbers, class_ids = np.unique(numbers, return_inverse=True)
    return class_ids, [f"{number:.0f}" for number in unique_numbers]
