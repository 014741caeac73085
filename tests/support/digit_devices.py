"""Node directories whose real devices ingest MNIST digits from an inbox directory."""

import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

import cv2

from learning.mnist import digits

_INBOX_SOURCE = '{ folder = "inbox", settle_s = 0 }'


@cache
def _load_digits():
    return digits().train


def create_digit_device(
    directory, first_index, count, max_samples=20, max_power_w=1, sensor="inbox", source=_INBOX_SOURCE, name=None
):
    """Write device.toml and `count` digits, and return the result of `write_digits`."""
    lines = [f'name = "{name}"'] if name else []
    lines += [f"max_power_w = {max_power_w}", f"max_samples = {max_samples}", 'power_monitor = "off"']
    lines += [f"[sensors.{sensor}]", "noise_figure = 0.01", "rate_hz = 10", f"source = {source}"]
    Path(directory).mkdir(exist_ok=True)
    Path(directory, "device.toml").write_text("\n".join(lines) + "\n")
    return write_digits(directory, first_index, count)


def write_digits(directory, first_index, count):
    """Write `count` digits to the node's inbox, and return their pixels by file name."""
    dataset = _load_digits()
    pixels_by_name = {}
    for index in range(first_index, first_index + count):
        dataset_index = index * 401 % len(dataset)  # the dataset is sorted by label
        name = f"{dataset.labels[dataset_index]}/{index}.png"
        pixels_by_name[name] = dataset.values[dataset_index, 0]
        file = Path(directory, "inbox", name)
        file.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(file), pixels_by_name[name])
    return pixels_by_name


def read_stored_names(directory):
    with closing(sqlite3.connect(Path(directory, "data", "samples.sqlite"))) as connection:
        return sorted(name for (name,) in connection.execute("SELECT name FROM samples"))
