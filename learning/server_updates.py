"""Server optimisers, which turn the devices' mean update into a step of the global weights."""

import logging
from collections import deque
from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, validate_call

from learning.vector import Vector

__all__ = ["FedAdam", "ServerUpdate", "Vector"]  # users' subclasses import Vector from here

logger = logging.getLogger(__name__)

DecayRate = Annotated[float, Field(ge=0, lt=1)]
PositiveFiniteFloat = Annotated[float, Field(gt=0, allow_inf_nan=False)]

_TENSOR_SUFFIX = ".tensor"  # marks the checkpoint keys that are restored as torch tensors


class ServerUpdate:
    """FedAvg, eq. (4), and the base class of other server optimisers.

    It receives only the trainable weights. Buffers always take the weighted mean of the devices' values.
    """

    # The checkpoint key of each attribute that is not stored under its own name.
    _SERIALISED_NAMES: ClassVar[Mapping[str, str]] = {}

    def step(self, update: Vector) -> Vector:
        """Return the vector to add to the weights. It is called once for each round in which a device trained."""
        return update

    def state(self) -> dict[str, NDArray[Any]]:
        """Return the attributes that are numbers, arrays or tensors, for a checkpoint.

        To store attributes of other types, override both this method and `restore`.
        """
        state = {}
        for attribute, value in vars(self).items():
            key = self._SERIALISED_NAMES.get(attribute, attribute)
            if isinstance(value, torch.Tensor):
                state[key + _TENSOR_SUFFIX] = value.detach().cpu().numpy()
            elif isinstance(value, np.ndarray | Real) and np.asarray(value).dtype.kind in "biuf":
                state[key] = np.asarray(value)
        return state

    def restore(self, state: dict[str, NDArray[Any]]) -> None:
        """Set the attributes from the result of `state`, and warn of containers, which a checkpoint omits."""
        attributes_by_key = {key: attribute for attribute, key in self._SERIALISED_NAMES.items()}
        for key, array in state.items():
            name = key.removesuffix(_TENSOR_SUFFIX)
            setattr(self, attributes_by_key.get(name, name), _deserialise_value(key, array))
        containers = [name for name, value in vars(self).items() if isinstance(value, list | dict | set | deque)]
        if containers and type(self).restore is ServerUpdate.restore:
            logger.warning("The checkpoint does not contain the server update's %s.", ", ".join(containers))


def _deserialise_value(key: str, array: NDArray[Any]) -> Any:
    if key.endswith(_TENSOR_SUFFIX):
        return torch.tensor(array)
    return array if array.ndim else array.item()


class FedAdam(ServerUpdate):
    """Reddi et al., 2021, Algorithm 2, which has no bias correction.

    Args:
        beta_1: Decay rate of the first moment.
        beta_2: Decay rate of the second moment.
        tau: Added to the root of the second moment, which starts at `tau` squared.
    """

    # These keys are part of checkpoint format 1.
    _SERIALISED_NAMES: ClassVar[Mapping[str, str]] = {
        "_learning_rate": "_rate",
        "_tau": "_tau",
        "_first_moment": "_mean",
        "_second_moment": "_square",
    }

    @validate_call
    def __init__(
        self, learning_rate: PositiveFiniteFloat, beta_1: DecayRate, beta_2: DecayRate, tau: PositiveFiniteFloat
    ) -> None:
        self._learning_rate = learning_rate
        self._betas = (beta_1, beta_2)
        self._tau = tau
        self._first_moment: Vector = np.zeros(1, dtype=np.float32)
        self._second_moment: Vector = np.full(1, tau**2, dtype=np.float32)

    def step(self, update: Vector) -> Vector:
        beta_1, beta_2 = self._betas
        self._first_moment = beta_1 * self._first_moment + (1 - beta_1) * update
        self._second_moment = beta_2 * self._second_moment + (1 - beta_2) * update**2
        denominator = np.sqrt(self._second_moment) + self._tau
        return np.asarray(self._learning_rate * self._first_moment / denominator, dtype=np.float32)
