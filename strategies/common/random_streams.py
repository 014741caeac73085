"""Independent random streams that derive from the run's seed."""

from enum import IntEnum

import numpy as np


class RandomStream(IntEnum):
    """The purpose of a generator. The values enter the seeds, so changing one changes the results."""

    PARTITION = 0
    MODEL = 1
    POLICY = 2  # keyed by round
    NOISE = 3
    TRAINING = 4  # keyed by device and round
    SUCCESS = 5  # keyed by UAV and round
    IMAGE_ORDER = 6  # keyed by UAV and pass through its partition
    MEASUREMENT = 7  # keyed by device and round
    PARTICIPATION = 8  # keyed by round
    EPOCH_ORDER = 9  # keyed by UAV and round

    def create_rng(self, seed: int, *keys: int) -> np.random.Generator:
        """Return a generator that depends only on this stream, `seed` and `keys`."""
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(self.value, *keys)))
