"""The directory in which a machine stores Flower's files between starts."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from strategies.common.filesystem import try_lock
from strategies.errors import BadInputError, convert_input_errors


@contextmanager
def lock_state_directory(machine_directory: Path, local_mode: bool) -> Iterator[Path]:
    """Lock `machine_directory`, and yield its state directory. Raise BadInputError if it is already locked.

    Args:
        local_mode: Use a separate state directory, which is emptied first, as `--rehearsal` does.
    """
    descriptor = os.open(machine_directory, os.O_RDONLY)
    try:
        if not try_lock(descriptor):
            raise BadInputError(f"{machine_directory} is already running")
        state_directory = machine_directory / ("rehearsal" if local_mode else "state")
        with convert_input_errors():
            if local_mode and state_directory.exists():
                shutil.rmtree(state_directory)
            state_directory.mkdir(mode=0o700, exist_ok=True)
        yield state_directory
    finally:
        os.close(descriptor)
