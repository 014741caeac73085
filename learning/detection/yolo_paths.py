"""Resolves the paths in a YOLO dataset's description and list files, which were often written on another machine."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from learning.data.text_files import read_numbered_lines
from learning.images.image_files import find_images

logger = logging.getLogger(__name__)

MAX_IMAGES = 1_000_000  # per split

# Roboflow writes these entries for directories next to the description file, and lists all three even if one is absent.
_ROBOFLOW_ENTRY = re.compile(r"\.\./(train|valid|test)/images/?")
_DIRECTORY_SYNONYMS = {"val": "valid", "valid": "val"}
_CVAT_PREFIX = Path("data")


@dataclass(frozen=True)
class SplitPathResolver:
    """Finds the images that a split's entries refer to. An entry is the path of a directory or of a list file.

    Attributes:
        base_directory: The directory that entries are relative to.
        stale_prefix: The leading part of the entries that does not exist on this machine, or an empty path. A dataset
            is moved as a whole, so it is the same for every split.
        is_roboflow: Whether the description file has Roboflow's key.
    """

    base_directory: Path
    stale_prefix: Path
    is_roboflow: bool

    @classmethod
    def from_description(
        cls, directory: Path, path_field: str, train_entry: str, is_roboflow: bool
    ) -> "SplitPathResolver":
        """Return the resolver with the shortest stale prefix that finds `train_entry`.

        Args:
            directory: The directory of the description file.
            path_field: The value of its key `path`.
            train_entry: The first entry of its train split.
        """
        dataset_path = _parse_path(path_field)
        base_directories = (directory / dataset_path, directory.parent / dataset_path, directory)
        train_parts = _parse_path(train_entry).parts
        for prefix_length in range(len(train_parts)):
            stale_prefix = Path(*train_parts[:prefix_length])
            for base_directory in base_directories:
                resolver = cls(base_directory, stale_prefix, is_roboflow)
                if not resolver._find_candidate_paths(train_entry):
                    continue
                if stale_prefix not in (Path(), _CVAT_PREFIX):
                    logger.warning(
                        "%s does not exist, so %s is used for %s.", train_entry, base_directory, stale_prefix
                    )
                return resolver
        return cls(directory, Path(), is_roboflow)

    def list_images(self, split: str, entries: Sequence[str]) -> list[Path]:
        """Return the image files of a split, sorted and without duplicates."""
        images: set[Path] = set()
        for entry in entries:
            path = self._resolve_entry(split, entry)
            if path is None:
                logger.warning("There is no %s, so the dataset has no %s split.", entry, split)
                continue
            entry_images = set(self._read_list_file(path) if path.is_file() else find_images(path))
            if not entry_images and split == "train":
                raise ValueError(f"{path} has no images")
            images |= entry_images
        if len(images) > MAX_IMAGES:
            raise ValueError(f"{split} has {len(images):,} images; the limit is {MAX_IMAGES:,}")
        return sorted(images)

    def _resolve_entry(self, split: str, entry: str) -> Path | None:
        """Return the entry's path, or None for an evaluation split that Roboflow lists but did not export."""
        candidates = self._find_candidate_paths(entry)
        is_roboflow_entry = _ROBOFLOW_ENTRY.fullmatch(entry) is not None
        if not candidates:
            if is_roboflow_entry and split != "train":
                return None
            raise ValueError(f"{split} is {entry}, which is not in {self.base_directory}")
        if is_roboflow_entry and len(candidates) > 1 and not candidates[0].samefile(candidates[1]):
            raise ValueError(f"{split} may mean {candidates[0]} or {candidates[1]}; give the full path")
        return candidates[0]

    def _find_candidate_paths(self, entry: str) -> list[Path]:
        """Return the existing paths that `entry` may refer to, the most likely first."""
        entry_path = _parse_path(entry)
        paths = []
        if not (self.is_roboflow and _ROBOFLOW_ENTRY.fullmatch(entry)):
            paths.append(entry_path)
        for prefix in dict.fromkeys([Path(".."), self.stale_prefix]):
            if prefix.parts and entry_path.is_relative_to(prefix):
                paths.append(entry_path.relative_to(prefix))
        candidates = list(_find_existing_paths([self.base_directory], paths))
        if candidates:
            return candidates
        synonym_paths = [Path(*(_DIRECTORY_SYNONYMS.get(part, part) for part in path.parts)) for path in paths]
        return list(_find_existing_paths([self.base_directory], synonym_paths))

    def _read_list_file(self, file: Path) -> Iterator[Path]:
        for line_number, line in read_numbered_lines(file):
            image = locate_file([file.parent, self.base_directory], line)
            if image is None:
                raise ValueError(f"{file}, line {line_number}: there is no image {line}")
            yield image


def locate_file(base_directories: Sequence[Path], entry: str) -> Path | None:
    """Return the file that `entry` names in one of the directories, removing as few leading components as necessary.

    An entry of more than two components is never reduced to its file name alone, which would be too ambiguous.
    """
    parts = _parse_path(entry).parts
    suffix_count = len(parts) if len(parts) <= 2 else len(parts) - 1
    suffixes = [Path(*parts[start:]) for start in range(suffix_count)]
    return next((path for path in _find_existing_paths(base_directories, suffixes) if path.is_file()), None)


def _find_existing_paths(base_directories: Sequence[Path], relative_paths: Sequence[Path]) -> Iterator[Path]:
    for relative_path in relative_paths:
        for base_directory in base_directories:
            path = Path(os.path.normpath(base_directory / relative_path))
            if path.exists():
                yield path


def _parse_path(text: str) -> Path:
    """Parse a POSIX or Windows path, and expand `~`."""
    return Path(os.path.expanduser(text.replace("\\", "/")))  # noqa: PTH111  (Path's method raises for an unknown user)
