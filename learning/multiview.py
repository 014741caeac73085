"""Loads multi-view data (Remark 2): each modality has its own features, and a frozen encoder into a shared space."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt, validate_call

from learning.data.dataset import (
    Dataset,
    Encoder,
    Floats,
    InputEncoding,
    LabelledSamples,
    ViewEncoding,
    select_test_samples,
)
from learning.data.dataset_builder import TEST_FRACTION, MissingPolicy
from learning.data.scaling import apply_scaling, fit_standardisation, get_one_hot_mask
from learning.data.tables.cells import DecimalMark
from learning.data.tables.columns import ColumnKey
from learning.data.tables.encoding import encode_columns, fit_encoding
from learning.data.tables.options import TableOptions
from learning.data.tables.selection import ColumnSelection
from learning.data.tables.views import align_views, describe_views, read_views, select_view_columns

_RIDGE = 0.1  # relative to a standardised column's variance; limits the gain in directions with little signal


@dataclass(frozen=True, eq=False)
class LinearEncoder:
    """Maps the features of one view into the shared space."""

    matrix: Floats  # [view feature, shared feature]

    def __call__(self, values: Floats) -> Floats:
        return np.asarray(values @ self.matrix)


@validate_call
def multiview(
    root: Path,
    features: Annotated[int, Field(ge=1, le=10_000)] = 16,
    calibration: Annotated[float, Field(gt=0, lt=1)] = 0.25,
    label: ColumnKey | None = None,
    header: bool | None = None,
    encoders: Mapping[str, Encoder] | None = None,
    drop: list[ColumnKey] | None = None,
    keep: list[ColumnKey] | None = None,
    missing: MissingPolicy | None = None,
    missing_markers: list[float | str] | None = None,
    decimal: DecimalMark | None = None,
    max_classes: PositiveInt | None = None,
) -> Dataset:
    """Load each table in the directory `root` as a view, with standardised columns. Row i is the same sample in all.

    conf/data/arrays.yaml describes the table options.

    Args:
        features: The dimension of the shared space, for fitted encoders.
        calibration: The fraction of the training rows that the encoders are fitted to. No device senses these rows.
        encoders: The encoder of each view. None fits linear ones.
    """
    options = TableOptions(
        label=label,
        header=header,
        drop=drop,
        keep=keep,
        missing=missing,
        missing_markers=missing_markers,
        decimal=decimal,
        max_classes=max_classes,
    )
    selections = select_view_columns(read_views(root, options), options)
    return encode_views(standardise_views(root, selections, options), features, calibration, encoders)


def standardise_views(root: Path, selections: Mapping[str, ColumnSelection], options: TableOptions) -> Dataset:
    """Return the split dataset of standardised views, without encoders."""
    rows, labels, class_names = align_views(list(selections.values()), options.missing)
    is_test = select_test_samples(labels, TEST_FRACTION)
    views = {}
    encodings = {}
    for name, selection in selections.items():
        encoding = fit_encoding(selection.table, selection.features, rows[~is_test], options)
        values = encode_columns(selection.table, selection.features, encoding, rows)
        offset, scale = fit_standardisation(values[~is_test], get_one_hot_mask(encoding))
        views[name] = apply_scaling(values, offset, scale)
        encodings[name] = ViewEncoding(encoding, offset, scale)
    samples = LabelledSamples(next(iter(views.values())), labels, views)
    return Dataset(
        samples[~is_test],
        samples[is_test],
        class_names,
        description=describe_views(root, selections, rows),
        encoding=InputEncoding(views=encodings),
    )


def encode_views(
    dataset: Dataset, feature_count: int, calibration_fraction: float, encoders: Mapping[str, Encoder] | None
) -> Dataset:
    """Attach `encoders`, or fit them to `calibration_fraction` of the training samples, which are then removed.

    The `values` of the samples become those of the first view, encoded.
    """
    train = dataset.train
    if encoders is None:
        calibration_split = train.split_train_test(calibration_fraction)
        train = calibration_split.train
        encoders = fit_encoders(calibration_split.test.views, feature_count)
    _check_encoders(encoders, train.views)
    first_view, encode = next(iter(encoders.items()))

    def encode_samples(samples: LabelledSamples) -> LabelledSamples:
        return replace(samples, values=np.asarray(encode(samples.views[first_view]), np.float32))

    return replace(dataset, train=encode_samples(train), test=encode_samples(dataset.test), encoders=encoders)


def fit_encoders(views: Mapping[str, Floats], feature_count: int) -> dict[str, Encoder]:
    """Fit linear encoders by generalised canonical correlation analysis, without labels.

    The shared coordinates are those that all views predict best, and have variance 1. Each encoder is the ridge
    regression from its view to them.
    """
    row_count = len(next(iter(views.values())))
    max_feature_count = min(row_count - 1, sum(view.shape[1] for view in views.values()))
    if feature_count > max_feature_count:
        raise ValueError(
            f"features is {feature_count}, but these views and {row_count} calibration rows allow at most "
            f"{max_feature_count}"
        )
    bases = []
    ridge_inverses = {}
    for name, view in views.items():
        centred_view = (view - view.mean(0)).astype(np.float64)
        left_vectors, singular_values, right_vectors = np.linalg.svd(centred_view, full_matrices=False)
        regularised_squares = singular_values**2 + _RIDGE * row_count
        bases.append(left_vectors * singular_values / np.sqrt(regularised_squares))
        ridge_inverses[name] = right_vectors.T * (singular_values / regularised_squares) @ left_vectors.T
    shared_basis = np.linalg.svd(np.hstack(bases), full_matrices=False).U
    coordinates = shared_basis[:, :feature_count] * np.sqrt(row_count)
    # The sign of a singular vector depends on the machine, so make each coordinate's largest entry positive.
    largest_entries = coordinates[np.abs(coordinates).argmax(0), np.arange(feature_count)]
    coordinates *= np.sign(largest_entries)
    return {name: LinearEncoder((inverse @ coordinates).astype(np.float32)) for name, inverse in ridge_inverses.items()}


def _check_encoders(encoders: Mapping[str, Encoder], views: Mapping[str, Floats]) -> None:
    """Raise ValueError unless each view has an encoder, and all encoders return rows of the same length."""
    if set(encoders) != set(views):
        raise ValueError(f"encoders has {sorted(encoders)}, but the views are {sorted(views)}")
    shapes = {name: np.shape(encode(views[name][:2])) for name, encode in encoders.items()}
    if len(set(shapes.values())) > 1 or any(len(shape) != 2 or shape[0] != 2 for shape in shapes.values()):
        raise ValueError(f"the encoders must return rows of equal length, but for two rows their shapes are {shapes}")
