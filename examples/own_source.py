"""A custom source for a real device: it reads a CSV log to which an instrument appends `x,y,z,label` lines.

Put this file next to device.toml, and name it there:

    source = { _target_ = "own_source.VibrationLog", log = "vibration.csv", window = 4 }
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from client_app.device.source import Instruction, Notebook, Reading


class VibrationLog:
    """Yields each `window` consecutive lines of the log as one sample.

    Args:
        folder: The node's directory. fedsense passes it, and `task`, to any source that has such a parameter.
        log: Path of the log, relative to `folder`.
        window: Number of lines per sample.
    """

    def __init__(self, folder: Path, log: str, window: int) -> None:
        self._log_file = folder / log
        self._window = window

    def sense(self, instruction: Instruction, notebook: Notebook) -> Iterator[Reading]:
        """Yield up to `instruction.samples` new samples. `notebook` stores the file offset between rounds."""
        # A source that controls its instrument would apply instruction.resolution, .rate_hz and .power_w here.
        offset_key = f"place in {self._log_file.name}"
        with self._log_file.open("rb") as file:
            file.seek(int(notebook.marked(offset_key) or 0))
            for _ in range(instruction.samples):
                lines = [file.readline() for _ in range(self._window)]
                if not lines[-1].endswith(b"\n"):  # the instrument has not finished writing this window
                    return
                notebook.mark(offset_key, str(file.tell()))
                try:
                    reading = parse_window(lines)
                except (ValueError, IndexError):
                    notebook.notice(f"{self._log_file.name} has a bad line before byte {file.tell()}")
                else:
                    yield reading


def parse_window(lines: list[bytes]) -> Reading:
    """Return the x, y and z values of all lines as one vector, and the label of the last line."""
    rows = [line.decode("utf-8-sig").split(",") for line in lines]
    values = np.array([row[:3] for row in rows], dtype=np.float32).ravel()
    label = rows[-1][3].strip()
    return values, label
