"""Loads the unscaled samples of a training file and an optional test file, each a table or an archive."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from learning.data.archives import apply_missing_policy, read_archive
from learning.data.dataset import DataDescription, TableEncoding
from learning.data.dataset_builder import RawSamples, find_training_indices
from learning.data.tables.columns import Table
from learning.data.tables.encoding import encode_columns, fit_encoding
from learning.data.tables.options import TableOptions
from learning.data.tables.samples import describe_tables, get_labels, match_columns, select_rows
from learning.data.tables.selection import ColumnSelection

ColumnSelector = Callable[[Table], ColumnSelection]


@dataclass(frozen=True)
class Source:
    """Unscaled samples as they were read from the user's files."""

    splits: list[RawSamples]  # the training samples, and the test samples if there are any
    description: DataDescription
    table_encoding: TableEncoding | None = None


def is_archive(file: Path) -> bool:
    return file.suffix.lower() == ".npz"


def load_source(root: Path, test: Path | None, options: TableOptions, select_columns: ColumnSelector) -> Source:
    """Load `root` and `test`. A test table takes the columns and the encoding of a training table."""
    files = [root] if test is None else [root, test]
    for file in files:
        if file.is_dir() or not file.exists():
            raise FileNotFoundError(f"the file {file} does not exist; expected a .npz, .csv or .tsv file")
    if any(map(is_archive, files)):
        sources = [_load_file(file, options, select_columns) for file in files]
    else:
        sources = [_load_tables(files, options, select_columns, is_split=test is not None)]
    splits = [split for source in sources for split in source.splits]
    if len(splits) > 2:
        raise ValueError(f"test samples are given twice; {root} or {test} contains both training and test samples")
    description = replace(
        sources[0].description,
        test_source=None if test is None else str(test),
        dropped_row_count=sum(source.description.dropped_row_count for source in sources),
        filled_value_count=sum(source.description.filled_value_count for source in sources),
    )
    return Source(splits, description, sources[0].table_encoding)


def _load_file(file: Path, options: TableOptions, select_columns: ColumnSelector) -> Source:
    """Load an archive, or a table whose counterpart is an archive."""
    if is_archive(file):
        return _load_archive(file, options)
    return _load_tables([file], options, select_columns, is_split=True)


def _load_tables(files: list[Path], options: TableOptions, select_columns: ColumnSelector, *, is_split: bool) -> Source:
    """Load tables with the encoding of the first. Unless `is_split`, some of its rows will become test samples."""
    training_selection = select_columns(options.read_table(files[0]))
    test_selections = [match_columns(training_selection, options.read_table(file)) for file in files[1:]]
    selections = [training_selection, *test_selections]
    row_sets = [select_rows(selection, options.missing) for selection in selections]
    label_sets = list(map(get_labels, selections, row_sets))
    training_rows = row_sets[0] if is_split else row_sets[0][find_training_indices(label_sets[0])]
    encoding = fit_encoding(training_selection.table, training_selection.features, training_rows, options)
    splits: list[RawSamples] = [
        (encode_columns(selection.table, selection.features, encoding, rows), labels)
        for selection, rows, labels in zip(selections, row_sets, label_sets, strict=True)
    ]
    return Source(splits, describe_tables(selections, row_sets), encoding)


def _load_archive(file: Path, options: TableOptions) -> Source:
    stored_splits = read_archive(file)
    markers = list(options.missing_markers or ())
    splits = [apply_missing_policy(file, split, options.missing, markers) for split in stored_splits]
    dropped_row_count = _count_samples(stored_splits) - _count_samples(splits)
    filled_value_count = 0
    if options.missing == "fill":
        filled_value_count = sum(int(np.isnan(values).sum()) for values, _ in splits)
    description = DataDescription(str(file), dropped_row_count=dropped_row_count, filled_value_count=filled_value_count)
    return Source(splits, description)


def _count_samples(splits: list[RawSamples]) -> int:
    return sum(len(labels) for _, labels in splits)
