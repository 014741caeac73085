"""In-memory classification datasets, with a record of their origin and their encoding."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Floats = NDArray[np.float32]
Encoder = Callable[[Floats], Floats]
Layout = Literal["image", "height_width_channels", "channels_time", "time_channels"]  # the axes of a sample

MAX_MAGNITUDE = 1e30  # of a valid value; well below the float32 maximum
VALIDATION_FRACTION = 1 / 6  # 10,000 of MNIST's 60,000


def are_finite_numbers(values: NDArray[Any]) -> bool:
    """Return whether all `values` are real numbers with a magnitude below `MAX_MAGNITUDE`."""
    return values.dtype.kind in "biuf" and bool((np.abs(values, dtype=np.float64) < MAX_MAGNITUDE).all())


def select_test_samples(labels: Indices, fraction: float) -> NDArray[np.bool_]:
    """Return a mask of `fraction` of each class. It depends only on `labels`, not on the run's seed."""
    rng = np.random.default_rng(0)
    is_test = np.zeros(len(labels), dtype=bool)
    for label in np.unique(labels):
        class_indices = np.flatnonzero(labels == label)
        test_indices = rng.choice(class_indices, round(fraction * len(class_indices)), replace=False)
        is_test[test_indices] = True
    if not is_test.any():
        raise ValueError(f"{len(labels)} samples are too few to reserve {fraction:.0%} of any class for evaluation")
    return is_test


@dataclass(frozen=True)
class LabelledSamples:
    """Noise-free samples and their class ids. A simulated sensor adds noise to them."""

    values: NDArray[np.uint8] | Floats  # [sample, feature], [sample, channel, time] or [sample, channel, height, width]
    labels: Indices
    views: Mapping[str, Floats] = field(default_factory=dict)  # of multi-view data: each modality's encoder inputs

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, mask: NDArray[np.bool_]) -> "LabelledSamples":
        views = {name: view[mask] for name, view in self.views.items()}
        return LabelledSamples(self.values[mask], self.labels[mask], views)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one sample."""
        return self.values.shape[1:]

    def get_inputs(self, indices: Indices | slice) -> Floats:
        """Return a float32 copy of the selected samples. uint8 values are scaled to [0, 1]."""
        divisor = np.float32(255 if self.values.dtype == np.uint8 else 1)
        inputs: Floats = np.divide(self.values[indices], divisor, dtype=np.float32)
        return inputs

    def get_sensor_inputs(self, indices: Indices, view: str | None) -> Floats:
        """Return [sample, feature] for a sensor that observes `view`, or the flattened model inputs for None."""
        if view is None:
            return self.get_inputs(indices).reshape(len(indices), -1)
        return self.views[view][indices]

    def split_train_test(self, test_fraction: float) -> "Dataset":
        """Reserve `test_fraction` of each class for testing. The split does not depend on the run's seed."""
        is_test = select_test_samples(self.labels, test_fraction)
        return Dataset(train=self[~is_test], test=self[is_test])


@dataclass(frozen=True)
class DataDescription:
    """The origin of a dataset, which a run prints and records. The column fields apply to tables only."""

    source: str  # the path of a file or directory, or the name of a bundled dataset
    test_source: str | None = None  # the path of a separate test file
    label_column: str | None = None
    feature_columns: Sequence[str] = ()
    excluded_columns: Mapping[str, str] = field(default_factory=dict)  # the reason, by column name
    dropped_row_count: int = 0  # rows removed because of missing values
    filled_value_count: int = 0  # missing values that were imputed


@dataclass(frozen=True)
class ColumnEncoding:
    """How a column of a table becomes one feature, or a one-hot feature for each category."""

    name: str
    index: int
    fill_value: float | str  # the mean or the most frequent category of the training rows
    categories: tuple[str, ...] | None = None

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)


@dataclass(frozen=True)
class TableEncoding:
    """How a table like the training table becomes rows of features."""

    columns: Sequence[ColumnEncoding]
    column_count: int  # of the training table, with the label and the excluded columns
    has_names: bool  # whether columns are identified by name, and not by index
    fills_missing: bool = False
    missing_markers: Sequence[float | str] = ()
    decimal: Literal["point", "comma"] | None = None


@dataclass(frozen=True)
class ViewEncoding:
    """How the table of one view becomes the input of its encoder."""

    table: TableEncoding
    offset: tuple[float, ...]
    scale: tuple[float, ...]


@dataclass(frozen=True)
class InputEncoding:
    """The steps from the user's samples to model inputs, other than the dataset's offset and scale."""

    table: TableEncoding | None = None
    shape: tuple[int, ...] | None = None  # to which each row is reshaped
    layout: Layout | None = None
    views: Mapping[str, ViewEncoding] = field(default_factory=dict)


@dataclass(frozen=True)
class Dataset:
    """Training and test samples, as every data loader returns them."""

    train: LabelledSamples
    test: LabelledSamples
    class_names: Sequence[str] | None = None
    encoders: Mapping[str, Encoder] = field(default_factory=dict)  # from each view into the model's feature space
    # The samples are (the user's values − offset) / scale. Each holds one number for all values, or one for each
    # index of a sample's first axis (a column or a channel).
    offset: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)
    description: DataDescription | None = None
    encoding: InputEncoding = InputEncoding()

    @property
    def class_count(self) -> int:
        return int(max(self.train.labels.max(), self.test.labels.max())) + 1

    def create_validation_split(self) -> "Dataset":
        """Replace the test samples with `VALIDATION_FRACTION` of the training samples, for tuning."""
        split = self.train.split_train_test(VALIDATION_FRACTION)
        return replace(self, train=split.train, test=split.test)

    def get_evaluation_samples(self) -> LabelledSamples:
        """Return the test samples. With encoders, each sample occurs once for each view, encoded."""
        if not self.encoders:
            return self.test
        features = [encode(self.test.views[name]) for name, encode in self.encoders.items()]
        return LabelledSamples(np.concatenate(features), np.tile(self.test.labels, len(features)))
