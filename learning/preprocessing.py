"""Converts new samples to the inputs of a trained classifier, with the steps that its run recorded."""

from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel

from learning.data.dataset import Dataset, Floats, InputEncoding, TableEncoding, are_finite_numbers
from learning.data.layout import arrange_axes, reshape_rows
from learning.data.scaling import apply_scaling
from learning.data.tables.columns import Column, Table
from learning.data.tables.encoding import encode_columns
from learning.data.tables.reader import read_table
from learning.multiview import LinearEncoder

PREPROCESSING_FILE = "preprocessing.json"


class Preprocessing(BaseModel, frozen=True):
    """The content of a run's preprocessing.json: the input encoding, the scaling and the class names."""

    format: Literal[1] = 1
    class_names: list[str]  # in the order of the model's outputs
    input_shape: tuple[int, ...]
    offset: tuple[float, ...]  # as in the Dataset
    scale: tuple[float, ...]
    byte_images: bool  # whether the samples are 8-bit images, which are divided by 255 instead
    clip: bool  # whether scaled values are clipped to [0, 1]
    encoding: InputEncoding
    encoder_matrices: dict[str, list[list[float]]] = {}  # of the views that have a linear encoder

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        train_values = dataset.train.values
        is_float_image = train_values.ndim == 4 and train_values.dtype != np.uint8
        return cls(
            class_names=list(dataset.class_names or map(str, range(dataset.class_count))),
            input_shape=dataset.train.shape,
            offset=dataset.offset,
            scale=dataset.scale,
            byte_images=train_values.dtype == np.uint8,
            clip=is_float_image and _is_in_unit_range(train_values) and _is_in_unit_range(dataset.test.values),
            encoding=dataset.encoding,
            encoder_matrices={
                name: encoder.matrix.tolist()
                for name, encoder in dataset.encoders.items()
                if isinstance(encoder, LinearEncoder)
            },
        )

    @classmethod
    def load(cls, run_directory: Path | str) -> Self:
        return cls.model_validate_json(Path(run_directory, PREPROCESSING_FILE).read_bytes())

    def transform_array(self, samples: ArrayLike) -> Floats:
        """Return model inputs for a batch of samples with the units and axes of the training data."""
        values = np.asarray(samples)
        if not are_finite_numbers(values):
            raise ValueError("the samples have values that are not finite numbers")
        if self.byte_images and values.dtype != np.uint8:
            raise ValueError(f"the model was trained on uint8 values, but the samples have dtype {values.dtype}")
        layout = self.encoding.layout
        if layout is None and len(self.input_shape) == 3:
            layout = "image"
        inputs = arrange_axes(reshape_rows(values, self.encoding.shape), layout)
        if inputs.shape[1:] != self.input_shape:
            raise ValueError(f"samples of shape {values.shape[1:]} do not give inputs of shape {self.input_shape}")
        scale = (255,) if self.byte_images else self.scale
        inputs = apply_scaling(inputs, self.offset, scale)
        return inputs.clip(0, 1) if self.clip else inputs

    def transform_table(self, file: Path | str, view: str | None = None, header: bool | None = None) -> Floats:
        """Return model inputs for the rows of a table, which needs no label column.

        Args:
            view: The view that the table holds, for a run on several. Without a linear encoder, the result is the
                input of the view's encoder.
            header: Whether the table has a header. None detects it.
        """
        views = self.encoding.views
        if view is None and self.encoding.table:
            return self.transform_array(_read_features(Path(file), self.encoding.table, header))
        if view is None or view not in views:
            raise ValueError(f"the run has no table for view={view!r}; its views are {list(views)}")
        values = _read_features(Path(file), views[view].table, header)
        features = apply_scaling(values, views[view].offset, views[view].scale)
        if view not in self.encoder_matrices:
            return features
        return LinearEncoder(np.array(self.encoder_matrices[view], np.float32))(features)


def _is_in_unit_range(values: NDArray[Any]) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)


def _read_features(file: Path, encoding: TableEncoding, header: bool | None) -> NDArray[Any]:
    table = read_table(file, header, encoding.decimal, encoding.missing_markers)
    columns = _match_features(table, encoding)
    for column in columns:
        if not encoding.fills_missing and column.is_missing.any():
            raise ValueError(f"{table.get_location(column.is_missing.argmax())}: column {column.name} has no value")
    return encode_columns(table, columns, encoding, np.arange(len(table)))


def _match_features(table: Table, encoding: TableEncoding) -> list[Column]:
    """Find the features by name, else as the only columns, else at their indices in the training table."""
    is_by_name = encoding.has_names and table.has_names
    if not is_by_name and len(table.columns) == len(encoding.columns):
        return table.columns
    if not is_by_name and len(table.columns) != encoding.column_count:
        raise ValueError(
            f"{table.file} has {len(table.columns)} columns; expected the {len(encoding.columns)} features, "
            f"or all {encoding.column_count} columns of the training table"
        )
    return [
        table.get_column(column.name if is_by_name else column.index, "as a feature") for column in encoding.columns
    ]
