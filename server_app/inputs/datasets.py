"""The files that each data loader reads, as a manifest that is independent of the dataset's location."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from server_app.inputs.digests import hash_file
from server_app.output.directory import FINGERPRINTS_FILE, JOB_FILE, REPORT_FILE, ROUNDS_FILE, SWEEP_MARKER
from uav.geospatial.readers.files import find_sidecar_files

SITE_LOADER = "uav.geospatial.site.read_site"
_OUTPUT_MARKERS = frozenset((FINGERPRINTS_FILE, JOB_FILE, REPORT_FILE, ROUNDS_FILE, SWEEP_MARKER))


def build_manifest(path: Path, loader_target: str | None = None) -> object:
    """Return the digests of what is read from `path`. Raise OSError or ValueError if it cannot be read.

    Args:
        loader_target: The `_target_` of the data loader, if `path` is its `root`; or SITE_LOADER.
    """
    if loader_target in _MANIFEST_BUILDERS:
        return _MANIFEST_BUILDERS[loader_target](path)
    if path.is_dir():
        return _hash_files(path, _walk_input_files(path))
    if not path.is_file():  # hashing would consume a pipe
        raise FileNotFoundError(f"{path} is not a regular file")
    return hash_file(path)


def _hash_files(directory: Path, files: Iterable[Path]) -> dict[str, str]:
    """Return the digest of each file by its path relative to `directory`."""
    prefix = f"{directory}{os.sep}"
    return {str(file).removeprefix(prefix): hash_file(file) for file in files}


def _walk_input_files(root: Path) -> Iterator[Path]:
    """Yield the files under `root`, except hidden files, bytecode and the output directories of fedsense."""
    visited_directories = set[Path]()
    for directory_name, subdirectory_names, file_names in os.walk(root, followlinks=True):
        directory = Path(directory_name)
        is_output = directory != root and not _OUTPUT_MARKERS.isdisjoint(file_names)
        if is_output or directory.resolve() in visited_directories:
            subdirectory_names.clear()
            continue
        visited_directories.add(directory.resolve())
        subdirectory_names[:] = sorted(name for name in subdirectory_names if not name.startswith((".", "__pycache__")))
        files = (directory / name for name in file_names if not name.startswith("."))
        yield from filter(Path.is_file, files)


def _build_mnist_manifest(dataset_name: str, root: Path) -> object:
    """Return the same manifest for compressed and uncompressed files. `root` may also hold other datasets."""
    directory = root / dataset_name / "raw"
    files = {file.stem: file for file in (*directory.glob("t*-ubyte.gz"), *directory.glob("t*-ubyte"))}
    if len(files) < 4:
        raise FileNotFoundError(f"{directory} lacks files of {dataset_name}")
    return {name: hash_file(file, decompress=file.suffix == ".gz") for name, file in files.items()}


def _build_image_manifest(root: Path) -> object:
    from learning.images.image_files import find_images  # loads OpenCV

    return _hash_files(root, find_images(root))


def _build_multiview_manifest(root: Path) -> object:
    files = (file for file in root.iterdir() if not file.name.startswith("."))
    return _hash_files(root, (file for file in files if file.suffix.lower() in (".csv", ".tsv")))


def _build_yolo_manifest(root: Path) -> object:
    """Cover the classes and each split's images and labels, but not the paths in the description file."""
    from learning.detection.yolo_labels import find_label_file  # loads Ultralytics
    from learning.detection.yolo_layout import read_layout

    with _suppress_warnings("learning.detection"):  # the loader logs them
        layout = read_layout(root)
    splits = {}
    for split, images in layout.images.items():
        # File names and directories determine the sites of partition=site.
        parent_length = len(os.path.commonpath({image.parent for image in images})) if images else 0
        splits[split] = [
            (str(image)[parent_length:], hash_file(image), hash_file(label) if label else None)
            for image, label in zip(images, map(find_label_file, images), strict=True)
        ]
    return {"classes": layout.class_names, "with_keypoints": layout.with_keypoints, "splits": splits}


def _build_site_manifest(path: Path) -> object:
    """Cover a site file and its sidecar files, such as a shapefile's CRS."""
    digest = build_manifest(path)
    sidecar_digests = {suffix: hash_file(file) for suffix, file in find_sidecar_files(path).items()}
    return [digest, sidecar_digests] if sidecar_digests else digest


@contextmanager
def _suppress_warnings(logger_name: str) -> Iterator[None]:
    logger = logging.getLogger(logger_name)
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(previous_level)


_MANIFEST_BUILDERS: dict[str | None, Callable[[Path], object]] = {
    "learning.detection.yolo_data.yolo": _build_yolo_manifest,
    "learning.image_folders.image_folders": _build_image_manifest,
    "learning.mnist.fashion_mnist": partial(_build_mnist_manifest, "FashionMNIST"),
    "learning.mnist.mnist": partial(_build_mnist_manifest, "MNIST"),
    "learning.multiview.multiview": _build_multiview_manifest,
    SITE_LOADER: _build_site_manifest,
}
