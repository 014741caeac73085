"""The optimisers for a detector's local training: SGD, AdamW and Muon.

An optimiser is created anew in every round, so a UAV keeps no optimiser state and can miss any round.
"""

import math
from collections import defaultdict
from typing import cast

import torch
from torch import Tensor, nn

from learning.training.detector_settings import DetectorSettings

_MOMENTUM = 0.9
_ADAM_BETA_2 = 0.99
_MAX_GRADIENT_NORM = 10.0  # as in Ultralytics
_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # K. Jordan's, for five steps
_ADAM_UPDATE_RMS = 0.2  # typical value; Muon's update is scaled to it, so that both can use one learning rate


class LocalOptimiser:
    """The optimiser that `settings.optimiser` names, with gradient clipping.

    "muon" applies Muon to each ungrouped convolution that precedes a batch norm, and AdamW to the other parameters.

    Args:
        dtype: Precision of Muon's orthogonalisation.
    """

    def __init__(self, model: nn.Module, settings: DetectorSettings, dtype: torch.dtype) -> None:
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]

        muon_weights = _find_muon_weights(model) if settings.optimiser == "muon" else []
        weights_by_shape = defaultdict(list)
        for weight in muon_weights:
            weights_by_shape[weight.shape].append(weight)
        self._muon_optimisers = [
            _BatchedMuon(weights, settings.weight_decay, dtype) for weights in weights_by_shape.values()
        ]

        muon_weight_set = set(muon_weights)
        other_parameters = [parameter for parameter in self._parameters if parameter not in muon_weight_set]
        self._torch_optimiser = _build_torch_optimiser(other_parameters, settings)

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Update the parameters and clear their gradients."""
        nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM, foreach=True)
        for group in self._torch_optimiser.param_groups:
            group["lr"] = learning_rate
        self._torch_optimiser.step()
        for muon in self._muon_optimisers:
            muon.step(learning_rate)
        for parameter in self._parameters:
            parameter.grad = None


class _BatchedMuon:
    """Muon for all convolution weights of one shape at once, since most are too small to saturate the hardware."""

    def __init__(self, weights: list[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        self._weights = weights
        self._weight_decay = weight_decay
        self._dtype = dtype
        output_channels, *filter_shape = weights[0].shape
        self._momentum = weights[0].new_zeros(len(weights), output_channels, math.prod(filter_shape))

    def step(self, learning_rate: float) -> None:
        gradients = torch.stack([_view_channels_last(cast(Tensor, weight.grad)) for weight in self._weights]).flatten(2)
        torch.add(gradients, self._momentum, alpha=_MOMENTUM, out=self._momentum)
        nesterov_directions = gradients.add_(self._momentum, alpha=_MOMENTUM)
        updates = orthogonalise_matrices(nesterov_directions.to(self._dtype))
        step_size = learning_rate * _ADAM_UPDATE_RMS * math.sqrt(max(updates.shape[1:]))
        for weight, update in zip(self._weights, updates, strict=True):
            weight_view = _view_channels_last(weight)
            weight_view.mul_(1 - learning_rate * self._weight_decay)
            weight_view.add_(update.reshape(weight_view.shape), alpha=-step_size)


def orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Return matrices [matrix, row, column] with the same singular vectors, and singular values near 1.

    This Newton–Schulz iteration keeps the input's dtype. Those of torch and Ultralytics always use bfloat16, which is
    very slow on a CPU that has to emulate it.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise_matrices(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


def _find_muon_weights(model: nn.Module) -> list[Tensor]:
    convolutions = [block.conv for block in model.modules() if hasattr(block, "conv") and hasattr(block, "bn")]
    return [layer.weight for layer in convolutions if isinstance(layer, nn.Conv2d) and layer.groups == 1]


def _build_torch_optimiser(parameters: list[nn.Parameter], settings: DetectorSettings) -> torch.optim.Optimizer:
    """Return SGD or AdamW. Biases and batch-norm parameters get no weight decay."""
    groups = [
        {"params": [weight for weight in parameters if weight.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [vector for vector in parameters if vector.ndim == 1], "weight_decay": 0.0},
    ]
    if settings.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=_MOMENTUM, nesterov=True)
    return torch.optim.AdamW(groups, betas=(_MOMENTUM, _ADAM_BETA_2), fused=True)


def _view_channels_last(weight: Tensor) -> Tensor:
    """Return a view whose axes are in the order of a channels-last tensor's memory, so that reshaping needs no copy."""
    return weight.permute(0, 2, 3, 1)
