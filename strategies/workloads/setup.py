"""The part of a run's config that nodes need to build their workload. This module does not load Ultralytics."""

from contextlib import AbstractContextManager

import torch
from pydantic import BaseModel, Field

from learning.quantisation import WireBits
from learning.training.detector_settings import DetectorSettings
from learning.training.torch_runtime import use_torch_seed
from sensing.fleet import Fleet
from strategies.common.instantiation import Component
from strategies.common.random_streams import RandomStream


class WorkloadSetup(BaseModel, frozen=True, extra="forbid"):
    """The keys that classification and detection have in common."""

    seed: int = Field(ge=0)
    devices: int
    validation: bool
    data: Component
    partition: Component
    model: Component

    def seed_initial_weights(self) -> AbstractContextManager[None]:
        """Return a context in which a new model gets the same initial weights in every process."""
        torch_seed = int(RandomStream.MODEL.create_rng(self.seed).integers(2**63))
        return use_torch_seed(torch_seed, torch.device("cpu"))


class DetectionSetup(WorkloadSetup, frozen=True):
    """The part of a UAV run's config that nodes need."""

    train: DetectorSettings
    fleet: Fleet | None = Field(default=None, exclude_if=lambda fleet: fleet is None)  # the UAVs' cameras, for a policy
    wire_bits: WireBits = 32
