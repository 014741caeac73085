"""The workload of the baseline frameworks: that of `scenario=digits` or `mnist`, without sensing or a policy."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from learning.data.dataset import Dataset
from learning.mnist import digits, mnist
from learning.partitions import Dirichlet, Iid

DEVICE_COUNT = 10
LOCAL_STEPS = 5
BATCH_SIZE = 16
LEARNING_RATE = 0.15
PARTITIONS = {"iid": Iid(), "dirichlet": Dirichlet(concentration=0.3)}
_EVALUATION_BATCH_SIZE = 250


class DataConfig(NamedTuple):
    mnist_root: str = ""  # if empty, the 5,000 digits are used
    partition: str = "iid"
    seed: int = 0


_DEFAULT_DATA = DataConfig()


@cache
def _load_dataset(mnist_root: str) -> Dataset:
    return mnist(Path(mnist_root)) if mnist_root else digits()


@cache
def _load_partitions(config: DataConfig) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Return each device's inputs and labels."""
    train = _load_dataset(config.mnist_root).train
    rng = np.random.default_rng(config.seed)
    partition_indices = PARTITIONS[config.partition].assign_samples(train.labels, DEVICE_COUNT, rng)
    return [
        (torch.from_numpy(train.get_inputs(indices)), torch.from_numpy(train.labels[indices]))
        for indices in partition_indices
    ]


def draw_round_samples(device: int, config: DataConfig = _DEFAULT_DATA) -> tuple[torch.Tensor, torch.Tensor]:
    """Draw the inputs and labels for all of a device's local steps, from data that stays in memory."""
    inputs, labels = _load_partitions(config)[device]
    indices = torch.randperm(len(labels))[: LOCAL_STEPS * BATCH_SIZE]
    return inputs[indices], labels[indices]


def compute_accuracy(model: torch.nn.Module, config: DataConfig) -> float:
    test = _load_dataset(config.mnist_root).test
    batches = torch.from_numpy(test.get_inputs(slice(None))).split(_EVALUATION_BATCH_SIZE)
    with torch.no_grad():
        logits = torch.cat([model(batch) for batch in batches])
    return float((logits.argmax(1).numpy() == test.labels).mean())


def write_result(
    file: Path, round_ends_s: list[float], model: torch.nn.Module, config: DataConfig = _DEFAULT_DATA
) -> None:
    """Write the timings, and the final accuracy as evidence that the baseline has trained."""
    file.write_text(json.dumps({"round_ends_s": round_ends_s, "accuracy": compute_accuracy(model, config)}))
