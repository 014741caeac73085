"""Loads a classification dataset of image files, with one directory for each class."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, validate_call

from learning.data.dataset import DataDescription, Dataset, LabelledSamples
from learning.data.dataset_builder import MAX_VALUE_COUNT, build_labelled_dataset, check_samples_differ
from learning.images.image_files import find_images
from learning.images.image_reader import ImageReader

_TRAIN_DIRECTORY_NAMES = ("train", "training")
_TEST_DIRECTORY_NAMES = ("test", "testing", "val", "valid", "validation", "eval")  # in order of precedence


@validate_call
def image_folders(
    root: Path, size_px: Annotated[int, Field(ge=1, le=1024)] = 32, pixel_range: tuple[float, float] | None = None
) -> Dataset:
    """Load images as squares of `size_px`.

    Args:
        root: Contains the class directories, either directly or inside `train` and optionally `test` or `val`.
        pixel_range: The values of 16-bit or float images that become 0 and 1. None finds them in the training images.
    """
    if not root.is_dir():
        raise FileNotFoundError(f"the directory {root} does not exist")
    files, index_dataset = _split_files(root, size_px)
    train_files = [files[int(index)] for index in index_dataset.train.values.ravel()]
    test_files = [files[int(index)] for index in index_dataset.test.values.ravel()]
    reader = ImageReader.from_training_files(train_files, pixel_range)
    train_images = reader.read_planes(train_files, size_px)
    test_images = reader.read_planes(test_files, size_px)
    check_samples_differ(train_images)
    if _is_greyscale(train_images) and _is_greyscale(test_images):  # devices then sense one channel, not three
        train_images = train_images[:, :1].copy()
        test_images = test_images[:, :1].copy()
    dataset = replace(
        index_dataset,
        train=LabelledSamples(train_images, index_dataset.train.labels),
        test=LabelledSamples(test_images, index_dataset.test.labels),
        description=DataDescription(str(root)),
    )
    if reader.pixel_range is None:
        return dataset
    return replace(dataset, offset=(reader.pixel_range.low,), scale=(reader.pixel_range.span,))


def _is_greyscale(images: NDArray[Any]) -> bool:
    return bool((images == images[:, :1]).all())


def _split_files(root: Path, size_px: int) -> tuple[list[Path], Dataset]:
    """Return all files, and a dataset of their indices. The split comes first, since the pixel range depends on it."""
    files: list[Path] = []
    splits = []
    for directory in _find_split_directories(root):
        split_files = _list_files(directory, size_px)
        indices = len(files) + np.arange(len(split_files))
        labels = [_get_top_level_name(file, directory) for file in split_files]
        splits.append((indices[:, None], labels))
        files += split_files
    return files, build_labelled_dataset(splits)


def _find_split_directories(root: Path) -> list[Path]:
    """Return the training directory, and the test directory if there is one.

    A `train` directory without images in subdirectories is a class, and `root` is then the training directory.
    """
    names = {_get_top_level_name(file, root) for file in find_images(root)}
    directories = {name.lower(): root / name for name in names}
    train_directory = next((directories[name] for name in _TRAIN_DIRECTORY_NAMES if name in directories), None)
    if train_directory is None or all(file.parent == train_directory for file in find_images(train_directory)):
        return [root]
    unexpected_names = sorted(set(directories) - {train_directory.name.lower(), *_TEST_DIRECTORY_NAMES})
    if unexpected_names:
        raise ValueError(
            f"{root} contains {unexpected_names} beside {train_directory.name}; "
            f"a test directory must be named {' or '.join(_TEST_DIRECTORY_NAMES)}"
        )
    test_directories = [directories[name] for name in _TEST_DIRECTORY_NAMES if name in directories]
    return [train_directory, *test_directories[:1]]


def _get_top_level_name(file: Path, directory: Path) -> str:
    """Return the name of the entry of `directory` that contains `file`, or that is `file`."""
    return file.parts[len(directory.parts)]


def _list_files(directory: Path, size_px: int) -> list[Path]:
    files = sorted(find_images(directory))
    if not files:
        raise ValueError(f"{directory} has no images")
    for file in files:
        if file.parent == directory:
            raise ValueError(f"{file} has no class; each image must be in a directory that is named after its class")
    if len(files) * 3 * size_px**2 > MAX_VALUE_COUNT:
        raise ValueError(f"{len(files):,} images of {size_px} px exceed the limit of {MAX_VALUE_COUNT:,} values")
    return files
