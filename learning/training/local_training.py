"""Runs one round of local training for all the devices that a process hosts."""

import logging
import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from torch import nn

from learning.data.dataset import Floats, Indices
from learning.objectives import Objective
from learning.training.local_sgd import Batches, SequentialSgd, StackedSgd, check_stacked_matches_sequential
from learning.training.stacked_network import UnstackableError
from learning.training.torch_runtime import get_thread_count, map_in_threads, select_torch_device
from learning.vector import Vector
from learning.weights import flatten_state

logger = logging.getLogger(__name__)

# A CPU is no faster with a stack that exceeds its cache. A GPU is fastest with the largest stack that fits its memory.
_MAX_STACK_SIZE = {"cpu": 16, "cuda": 256}
_MAX_STACK_VALUE_COUNT = {"cpu": 2**24, "cuda": 2**26}
_MIN_DEVICES_PER_THREAD = 4  # with fewer, the fixed cost of a stack exceeds the gain from another core
_ACTIVATIONS_PER_INPUT = 64  # an estimate: LeNet-5 stores about 10, and a small residual network several hundred


class TrainSettings(BaseModel, frozen=True, extra="forbid"):
    """The `train` config of a classification run."""

    learning_rate: float = Field(gt=0, le=1e30, allow_inf_nan=False)  # η
    local_steps: int = Field(ge=1, le=100_000)  # τ
    batch_size: int = Field(ge=1, le=100_000)  # B
    stacked: bool = True  # whether to train many devices in one pass, if the model supports it
    processor: Literal["auto", "cpu", "cuda"] = "auto"


class SampleStore(Protocol):
    """The stored samples of several devices, which are indexed from 0 within the store."""

    @property
    def sample_counts(self) -> Indices: ...

    def read_batches(self, devices: Indices, sample_indices: Indices, /) -> Iterable[Batches]:
        """Return the mini-batches of each step, for `sample_indices` of shape [device, step, sample]."""
        ...


class RoundUpdate(NamedTuple):
    mean_update: Vector  # the devices' Δθ, weighted by their sample counts; 0 with `per_device`
    device_updates: dict[int, Vector]  # the Δθ of each device that trained; empty without `per_device`
    losses: NDArray[np.float64]  # by device
    trained_sample_counts: Indices  # samples passed through the model, by device


class LocalTrainer:
    """Trains devices in stacks if the model supports it, and otherwise one at a time."""

    def __init__(
        self,
        model: nn.Module,
        sample_shape: tuple[int, ...],
        settings: TrainSettings,
        objective: Objective | None = None,
    ) -> None:
        self._settings = settings
        self._torch_device = select_torch_device(settings.processor)
        self._sgd = self._create_sgd(model, sample_shape, objective or Objective())
        self._max_stack_size = self._compute_max_stack_size(model, sample_shape) if self.is_stacked else 1

    @property
    def is_stacked(self) -> bool:
        return isinstance(self._sgd, StackedSgd)

    def train_round(
        self,
        start: Vector,
        store: SampleStore,
        rngs: Sequence[np.random.Generator],
        is_unselected: NDArray[np.bool_] | bool = False,
        per_device: bool = False,
    ) -> RoundUpdate:
        """Take τ SGD steps on each selected device that has samples. With fewer than B, each step uses all of them.

        Args:
            start: The flattened global state.
            rngs: The generator of each device, for its mini-batches and dropout.
            is_unselected: A mask of the devices that do not train in this round.
            per_device: Whether to return each device's update instead of their weighted mean.
        """
        start_tensor = torch.from_numpy(start).to(self._torch_device)
        sample_counts = np.where(is_unselected, 0, store.sample_counts)
        batch_sizes = np.minimum(sample_counts, self._settings.batch_size)
        averaging_weights = torch.from_numpy(sample_counts / max(sample_counts.sum(), 1)).to(start_tensor)

        def train_stack(devices: Indices) -> tuple[Floats, Floats]:
            """Return the updates of `devices`, or their term of the weighted mean, and their losses."""
            sample_indices = [
                self._draw_sample_indices(sample_counts[device], batch_sizes[device], rngs[device])
                for device in devices
            ]
            seeds = [int(rngs[device].integers(2**63)) for device in devices]
            result = self._sgd(start_tensor, store.read_batches(devices, np.array(sample_indices)), seeds)
            updates = result.weights - start_tensor
            if not per_device:
                updates = averaging_weights[devices] @ updates
            return updates.cpu().numpy(), result.losses.cpu().numpy()

        stacks = self._group_into_stacks(batch_sizes)
        # Sequential SGD uses one model and torch's global generator, so it is not thread-safe.
        if self.is_stacked:
            results = map_in_threads(train_stack, stacks, self._torch_device)
        else:
            results = map(train_stack, stacks)

        # The sum is in NumPy: a torch operation here would start OpenMP threads, which then spin on the workers' cores.
        mean_update = np.zeros_like(start)
        device_updates: dict[int, Vector] = {}
        losses = np.zeros(len(sample_counts))
        for devices, (stack_updates, stack_losses) in zip(stacks, results, strict=True):
            if per_device:
                device_updates.update(zip(devices.tolist(), stack_updates, strict=True))
            else:
                mean_update += stack_updates
            losses[devices] = stack_losses
        return RoundUpdate(mean_update, device_updates, losses, self._settings.local_steps * batch_sizes)

    def _create_sgd(
        self, model: nn.Module, sample_shape: tuple[int, ...], objective: Objective
    ) -> StackedSgd | SequentialSgd:
        learning_rate = self._settings.learning_rate
        if self._settings.stacked:
            try:
                check_stacked_matches_sequential(model, sample_shape, objective)
                return StackedSgd(model, sample_shape, learning_rate, objective)
            except UnstackableError as error:
                logger.warning("The model trains one device at a time, which is slower: %s.", error)
        return SequentialSgd(model, learning_rate, self._torch_device, objective)

    def _compute_max_stack_size(self, model: nn.Module, sample_shape: tuple[int, ...]) -> int:
        activation_count = _ACTIVATIONS_PER_INPUT * self._settings.batch_size * math.prod(sample_shape)
        values_per_device = len(flatten_state(model)) + activation_count
        memory_limit = _MAX_STACK_VALUE_COUNT[self._torch_device.type] // values_per_device
        return max(1, min(_MAX_STACK_SIZE[self._torch_device.type], memory_limit))

    def _draw_sample_indices(self, sample_count: int, batch_size: int, rng: np.random.Generator) -> list[Indices]:
        """Draw one device's mini-batch for each step, without replacement within a step."""
        return [rng.choice(sample_count, batch_size, replace=False) for _ in range(self._settings.local_steps)]

    def _group_into_stacks(self, batch_sizes: Indices) -> list[Indices]:
        """Group the devices by batch size, and split each group evenly into stacks. A batch size of 0 is skipped."""
        stacks = []
        for batch_size in np.unique(batch_sizes[batch_sizes > 0]):
            devices = np.flatnonzero(batch_sizes == batch_size)
            stacks += np.array_split(devices, self._compute_stack_count(len(devices)))
        return stacks

    def _compute_stack_count(self, device_count: int) -> int:
        """Return the smallest number of stacks that respects the size limit and is equal for each thread."""
        useful_thread_count = max(1, device_count // _MIN_DEVICES_PER_THREAD)
        thread_count = min(get_thread_count(self._torch_device), useful_thread_count)
        stacks_per_thread = math.ceil(device_count / self._max_stack_size / thread_count)
        return min(device_count, thread_count * stacks_per_thread)
