"""Partitions of the training samples among devices."""

from abc import ABC, abstractmethod

import numpy as np
from pydantic import BaseModel, Field, PositiveInt

from learning.data.dataset import Indices


class Partition(BaseModel, ABC, frozen=True, extra="forbid"):
    def assign_samples(self, labels: Indices, device_count: int, rng: np.random.Generator) -> list[Indices]:
        """Return the sample indices of each device, at least one, in the random order in which it will sense them."""
        if device_count > len(labels):
            raise ValueError(f"devices is {device_count}, but the data has only {len(labels)} training samples")
        return [rng.permutation(indices) for indices in self._split_indices(labels, device_count, rng)]

    @abstractmethod
    def _split_indices(self, labels: Indices, device_count: int, rng: np.random.Generator) -> list[Indices]:
        """Return the sample indices of each device, in any order."""


class Iid(Partition, frozen=True):
    """Gives each device a random subset of equal size."""

    def _split_indices(self, labels: Indices, device_count: int, rng: np.random.Generator) -> list[Indices]:
        return np.array_split(rng.permutation(len(labels)), device_count)


class Dirichlet(Partition, frozen=True):
    """Divides each class in proportions drawn from Dir(concentration). A lower concentration gives more skew."""

    concentration: float = Field(gt=0, allow_inf_nan=False)

    def _split_indices(self, labels: Indices, device_count: int, rng: np.random.Generator) -> list[Indices]:
        device_by_sample = np.empty(len(labels), dtype=np.int64)
        for label in np.unique(labels):
            class_indices = np.flatnonzero(labels == label)
            proportions = rng.dirichlet(np.full(device_count, self.concentration))
            device_by_sample[class_indices] = rng.choice(device_count, len(class_indices), p=proportions)

        # Each empty device takes a sample that is not the first of another. Rejection sampling might not terminate.
        nonempty_devices, first_indices = np.unique(device_by_sample, return_index=True)
        empty_devices = np.setdiff1d(np.arange(device_count), nonempty_devices)
        movable_indices = np.delete(np.arange(len(labels)), first_indices)
        moved_indices = rng.choice(movable_indices, len(empty_devices), replace=False)
        device_by_sample[moved_indices] = empty_devices

        boundaries = np.cumsum(np.bincount(device_by_sample))[:-1]
        return np.split(np.argsort(device_by_sample, kind="stable"), boundaries)


class Shards(Partition, frozen=True):
    """Sorts the samples by label, splits them into equal shards, and assigns the shards at random."""

    shards_per_device: PositiveInt

    def _split_indices(self, labels: Indices, device_count: int, rng: np.random.Generator) -> list[Indices]:
        shard_count = device_count * self.shards_per_device
        if shard_count > len(labels):
            raise ValueError(
                f"devices × shards_per_device is {shard_count}, more than the {len(labels)} training samples"
            )
        shuffled_indices = rng.permutation(len(labels))
        sorted_indices = shuffled_indices[np.argsort(labels[shuffled_indices], kind="stable")]
        shards = np.array_split(sorted_indices, shard_count)
        shard_ids_by_device = rng.permutation(shard_count).reshape(device_count, -1)
        return [np.concatenate([shards[shard_id] for shard_id in shard_ids]) for shard_ids in shard_ids_by_device]
