"""Atomic writes and locks for files that several processes use."""

import fcntl
import os
from pathlib import Path
from typing import IO, Any


def replace_file(file: Path, content: bytes, *, durable: bool = False) -> None:
    """Write `content` atomically, so that a reader sees either the old file or the complete new one.

    Args:
        durable: Whether to sync the content to disk first, so that the guarantee also holds after a power failure.
    """
    temp_file = file.with_name(f".{file.name}.partial")
    try:
        with temp_file.open("wb") as stream:
            stream.write(content)
            stream.flush()
            if durable:
                os.fsync(stream.fileno())
        temp_file.replace(file)
    finally:
        temp_file.unlink(missing_ok=True)


def try_lock(file: IO[Any] | int) -> bool:
    """Lock `file` exclusively without blocking, and return False if another process holds the lock.

    The lock is released when the file is closed or the process exits.
    """
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
