"""The interface of a source of real samples, and the loop that reads from one."""

import re
import sys
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from numpy.typing import ArrayLike

from client_app.device.sample_store import BatchWriter, Sample
from client_app.device.samples import create_sample
from strategies.errors import RunError

Reading = tuple[ArrayLike | bytes, str | int] | Sample  # an array or an image file's bytes, and its class name

_MAX_ERROR_LENGTH = 200
_MAX_WARNING_COUNT = 5
_MAX_WARNING_LENGTH = 200
_QUOTED_DATA = re.compile(r"""(?<!\w)b?['"\[{].*""", re.DOTALL)  # from the first string, list or array to the end


@dataclass(frozen=True)
class Instruction:
    """The sensing parameters of one round. They are within the device's limits."""

    samples: int  # the maximum count
    modality: str
    resolution: float
    power_w: float
    rate_hz: float  # as device.toml declares it for this resolution


@dataclass(frozen=True)
class Notebook:
    """A source's persistent key-value store, and its channel for warnings.

    A source is rebuilt in each round, so it keeps its position in marks, which are committed with the round's samples.
    """

    marked: Callable[[str], str | None]  # gets a mark
    mark: Callable[[str, str], None]  # sets one; call it before `yield`, since a full store stops the iteration there
    notice: Callable[[str], None]  # sends a line to the server's log


@runtime_checkable
class Source(Protocol):
    def sense(self, instruction: Instruction, notebook: Notebook) -> Iterable[Reading]:
        """Apply `instruction`, and return the available samples. If it raises, no sample or mark is stored."""
        ...


def add_import_path(directory: Path) -> None:
    """Append `directory` to `sys.path`, where a user's module cannot shadow a library."""
    if str(directory) not in sys.path:
        sys.path.append(str(directory))


def create_notebook(batch: BatchWriter) -> Notebook:
    return Notebook(batch.get_mark, batch.set_mark, lambda text: batch.warnings.append(str(text)))


def read_source(config_key: str, source: Source, instruction: Instruction, batch: BatchWriter) -> None:
    """Validate the readings of `source`, and add them to `batch` until the store is full.

    Args:
        config_key: The source's key in device.toml, for error messages.
    """
    with _convert_source_errors(config_key):
        readings = source.sense(instruction, create_notebook(batch))
        try:
            for count, reading in enumerate(readings, 1):
                if count > instruction.samples:
                    raise RunError(
                        f"{config_key} returned more than the {instruction.samples} samples requested; none was stored"
                    )
                _add_reading(config_key, reading, batch)
                if batch.is_store_full() and not isinstance(readings, Sized):  # all of a list is already sensed
                    break
        finally:
            if isinstance(readings, Generator):
                readings.close()


def _add_reading(config_key: str, reading: Reading, batch: BatchWriter) -> None:
    is_pair = isinstance(reading, tuple | list) and len(reading) == 2
    if not (isinstance(reading, Sample) or is_pair):
        raise RunError(f"{config_key} must return pairs of a sample and its label, not a {type(reading).__name__}")
    try:
        batch.add_sample(reading if isinstance(reading, Sample) else create_sample(*reading))
    except ValueError as error:  # only a warning: after a rollback the source would yield the same reading again
        batch.warnings.append(f"{config_key}: {error}; it was not stored")


@contextmanager
def _convert_source_errors(config_key: str) -> Iterator[None]:
    """Convert a source's exception into a RunError with its file and line.

    The message is sent to the server, so any data that it quotes is removed.
    """
    try:
        yield
    except RunError:
        raise
    except (Exception, SystemExit) as error:
        message = str(error)
        if not isinstance(error, OSError | ImportError):  # these quote only paths and module names
            message = _QUOTED_DATA.sub("…", message)
        summary = f"{type(error).__name__}: {message}".splitlines()[0][:_MAX_ERROR_LENGTH]
        frame = traceback.extract_tb(error.__traceback__)[-1]
        location = f"{Path(frame.filename).name}, line {frame.lineno}"
        raise RunError(f"{config_key} failed, so this round stored no samples: {summary} ({location})") from error


def truncate_warnings(warnings: list[str]) -> list[str]:
    """Return the first few `warnings` as single lines of limited length, and a count of the others."""
    truncated = [" ".join(warning.split())[:_MAX_WARNING_LENGTH] for warning in warnings[:_MAX_WARNING_COUNT]]
    omitted_count = len(warnings) - len(truncated)
    if omitted_count:
        truncated.append(f"and {omitted_count} more such notices")
    return truncated
