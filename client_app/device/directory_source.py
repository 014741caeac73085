"""A source that ingests labelled files from a directory, which it never modifies.

It keeps three types of mark. Their keys are part of the store's format: changing one ingests all files again.

    "seen PATH"          the file's `FileSignature` when it was last read
    "taken NAME SHA256"  exists if this content under this name has been ingested or rejected
    "unreadable PATH"    the file's `FileSignature` when a read error was last reported
"""

import hashlib
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

from client_app.device.sample_store import Sample
from client_app.device.samples import create_sample, load_array
from client_app.device.source import Instruction, Notebook
from client_app.device.source_config import DirectorySourceConfig
from learning.images.image_files import IMAGE_SUFFIX, find_images
from learning.images.pixel_checks import PixelRangeError

MAX_FILE_BYTES = 2**26
_SAMPLE_SUFFIX = re.compile(rf"{IMAGE_SUFFIX.pattern}|\.npy", re.IGNORECASE)
# Names such as x.jpg.part need no pattern, since they lack a sample's suffix.
_TEMPORARY_NAME = re.compile(r"^~|\.(tmp|temp|part|partial)\.\w+$", re.IGNORECASE)


class FileSignature(NamedTuple):
    """Metadata that shows whether a file has changed. A copy can preserve `modified_ns`, but not `changed_ns`."""

    modified_ns: int
    changed_ns: int
    size_bytes: int

    @classmethod
    def from_file(cls, file: Path) -> Self:
        status = file.stat()
        return cls(status.st_mtime_ns, status.st_ctime_ns, status.st_size)

    def __str__(self) -> str:
        return " ".join(map(str, self))


class PendingFile(NamedTuple):
    path: Path
    signature: FileSignature  # when it was listed


class DirectorySource:
    """Yields new files, oldest first. A sample is identified by its relative path together with its content."""

    def __init__(self, config: DirectorySourceConfig, run_id: str) -> None:
        self._directory = config.folder
        self._settle_s = config.settle_s
        self._run_id = run_id

    def sense(self, instruction: Instruction, notebook: Notebook) -> Iterator[Sample]:
        """Yield at most `instruction.samples` samples. The instruction's other fields do not apply."""
        return islice(self._iterate_new_samples(notebook), instruction.samples)

    def _iterate_new_samples(self, notebook: Notebook) -> Iterator[Sample]:
        files = sorted(self._find_pending_files(notebook), key=lambda file: (file.signature.modified_ns, file.path))
        listing_time_s = time.time()
        for file in files:
            # A file server's clock may be ahead, so the round waits no longer than settle_s in total.
            settled_time_s = min(file.signature.changed_ns / 1e9, listing_time_s) + self._settle_s
            time.sleep(max(0, settled_time_s - time.time()))
            name = _decode_path(file.path.relative_to(self._directory))
            data = _read_file(file, name, notebook)
            if data is None:
                continue
            sample = self._ingest_file(file, name, data, notebook)
            if sample is not None:
                yield sample

    def _find_pending_files(self, notebook: Notebook) -> Iterator[PendingFile]:
        """Yield the files that are new, or have changed since they were last read."""
        for path in find_images(self._directory, _SAMPLE_SUFFIX):
            with suppress(OSError):  # deleted since it was listed, or a dangling link
                signature = FileSignature.from_file(path)
                is_seen = notebook.marked(_format_seen_key(path)) in (str(signature), self._format_skip_mark(signature))
                if signature.size_bytes and not is_seen and not _TEMPORARY_NAME.search(path.name):
                    yield PendingFile(path, signature)

    def _ingest_file(self, file: PendingFile, name: str, data: bytes, notebook: Notebook) -> Sample | None:
        """Mark the file as read, and return its sample. Return None if it is a duplicate or invalid."""
        seen_key = _format_seen_key(file.path)
        notebook.mark(seen_key, str(file.signature))
        taken_key = f"taken {name} {hashlib.sha256(data).hexdigest()}"
        if notebook.marked(taken_key) is not None:
            return None
        sample = None
        try:
            if len(data) > MAX_FILE_BYTES:
                raise ValueError(f"{name} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
            sample = self._create_sample(file.path, name, data)
        except PixelRangeError as error:  # another run's pixel range may apply to it
            notebook.mark(seen_key, self._format_skip_mark(file.signature))
            notebook.notice(f"{error}; this run skips it")
            return None
        except ValueError as error:
            notebook.notice(f"{error}; it is skipped until it changes")
        notebook.mark(taken_key, "")
        return sample

    def _format_skip_mark(self, signature: FileSignature) -> str:
        """Return the mark of a file that counts as seen in this run only."""
        return f"{signature} skipped in {self._run_id}"

    def _create_sample(self, path: Path, name: str, data: bytes) -> Sample:
        """Create a sample whose label is the first component of `name`, its relative path."""
        label, separator, _ = name.partition("/")
        if not separator:
            raise ValueError(f"{name} has no class, since it is not in a subdirectory that is named after one")
        value = load_array(data, name) if path.suffix.lower() == ".npy" else data
        return create_sample(value, label, name)


def _read_file(file: PendingFile, name: str, notebook: Notebook) -> bytes | None:
    """Return the file's content, or None if it is deleted, unreadable or still being written."""
    try:
        with file.path.open("rb") as stream:
            data = stream.read(min(file.signature.size_bytes, MAX_FILE_BYTES + 1))
        return data if FileSignature.from_file(file.path) == file.signature else None
    except FileNotFoundError:
        return None
    except OSError as error:  # it may be transient, so the file is reported once and retried in each round
        key = f"unreadable {_decode_path(file.path)}"
        if notebook.marked(key) != str(file.signature):
            notebook.mark(key, str(file.signature))
            notebook.notice(f"{name} cannot be read: {error.strerror}")
        return None


def _format_seen_key(path: Path) -> str:
    return f"seen {_decode_path(path)}"


def _decode_path(path: Path) -> str:
    """Return `path` as valid UTF-8 text, which SQLite requires and a file name need not be."""
    return os.fsencode(path).decode(errors="backslashreplace")
