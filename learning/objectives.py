"""Loss functions for local training."""

from collections.abc import Mapping

import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn
from torch.nn import functional as F


class Objective:
    """Cross-entropy, and the base class of other losses.

    `__call__` handles one device. Stacked training applies it to many with `torch.vmap`.
    """

    def __call__(
        self, logits: Tensor, labels: Tensor, weights: Mapping[str, Tensor], start: Mapping[str, Tensor]
    ) -> Tensor:
        """Return the scalar loss of a mini-batch.

        Args:
            weights: The current trainable parameters, by name.
            start: The state dict that the server sent for this round.
        """
        return F.cross_entropy(logits, labels)


class FedProx(Objective, BaseModel, frozen=True, extra="forbid"):
    """Cross-entropy plus the proximal term μ/2 · ‖weights − start‖² (Li et al., 2020)."""

    mu: float = Field(ge=0, allow_inf_nan=False)

    def __call__(
        self, logits: Tensor, labels: Tensor, weights: Mapping[str, Tensor], start: Mapping[str, Tensor]
    ) -> Tensor:
        squared_distance = sum((weight - start[name]).square().sum() for name, weight in weights.items())
        return super().__call__(logits, labels, weights, start) + self.mu / 2 * squared_distance


def check_objective(objective: Objective, model: nn.Module, class_count: int) -> None:
    """Raise ValueError unless `objective` returns a scalar tensor for a batch."""
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    logits = torch.zeros(2, class_count)
    labels = torch.zeros(2, dtype=torch.long)
    loss = objective(logits, labels, weights, model.state_dict())
    if not isinstance(loss, Tensor) or loss.ndim != 0:
        raise ValueError("the objective must return one number for a batch, as a scalar tensor")
