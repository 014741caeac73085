"""A real device in the working directory, set up as its user would, with one sensor named `s`."""

from pathlib import Path

import cv2
import numpy as np

from client_app.device.config import DeviceConfig
from client_app.device.sensing_client import open_sensors
from sensing.policy import Choice
from strategies.protocol.node_capabilities import InputSchema

VECTOR_SCHEMA = InputSchema(input_shape=(3,), class_names=("a", "b"))
IMAGE_SCHEMA = InputSchema(input_shape=(3, 8, 8), class_names=("a", "b"))
INBOX_SOURCE = '{ folder = "inbox", settle_s = 0 }'


def create_device(source=INBOX_SOURCE, top_level_keys='power_monitor = "off"', rate_hz="{ 1 = 10, 2 = 5 }"):
    """Write device.toml from these TOML fragments, and return its config."""
    Path("inbox").mkdir(exist_ok=True)
    limits = "resolutions = [1, 2]\nmax_power_w = 4\nmax_samples = 1000"
    sensor = f"[sensors.s]\nrate_hz = {rate_hz}\nsource = {source}"
    Path("device.toml").write_text(f"{top_level_keys}\n{limits}\n{sensor}\n")
    return DeviceConfig.from_file(Path("device.toml"))


def sense_round(device, round_number, samples, schema=VECTOR_SCHEMA, run_id="run", first_round=None, **choice_fields):
    """Sense up to `samples` samples, and return the summary of the rounds from `first_round` to this one."""
    choice = Choice(**{"samples": samples, "modality": "s", "resolution": 1, "power_w": 2} | choice_fields)
    with open_sensors(device, schema, run_id) as sensors:
        return sensors.sense_round(round_number, choice, first_round or round_number)


def read_training_data(device, round_number=10_000, schema=VECTOR_SCHEMA, run_id="run", max_earlier_samples=0):
    """Return all the inputs and labels that the device would train on, oldest first."""
    with open_sensors(device, schema, run_id) as sensors:
        samples = sensors.select_training_samples(round_number, max_earlier_samples)
        (sample_count,) = samples.sample_counts
        if not sample_count:
            return np.empty((0, *schema.input_shape)), []
        (batch,) = samples.read_batches(np.array([0]), np.arange(sample_count)[None, None])
    return batch.inputs[0].numpy(), batch.labels[0].tolist()


def read_fill_values(device, **options):
    """Return the first element of each training vector: the scalar that `write_inbox_file` filled it with."""
    inputs, _ = read_training_data(device, **options)
    return inputs[:, 0].tolist()


def write_inbox_file(name, content):
    """Write `content`: raw bytes, an image's pixels, an array, or a scalar with which to fill a vector."""
    file = Path("inbox", name)
    file.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        file.write_bytes(content)
    elif name.endswith(".npy"):
        np.save(file, np.full(3, content) if np.isscalar(content) else content)
    else:
        file.write_bytes(cv2.imencode(file.suffix, content)[1].tobytes())
    return file
