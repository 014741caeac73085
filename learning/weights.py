"""Converts between a model's state dict and one float32 vector, the form in which it is sent and averaged."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


def flatten_state(model: nn.Module) -> Tensor:
    """Concatenate the parameters and buffers, in state dict order."""
    return torch.cat([tensor.reshape(-1).float() for tensor in model.state_dict().values()])


def unflatten_state(vector: Tensor, template: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Split `vector` into a state dict with the keys, shapes and dtypes of `template`. Integer buffers are rounded."""
    chunks = vector.split([tensor.numel() for tensor in template.values()])
    state = {}
    for (name, tensor), chunk in zip(template.items(), chunks, strict=True):
        values = chunk if tensor.is_floating_point() else chunk.round()
        state[name] = values.view(tensor.shape).to(tensor.dtype)
    return state


def load_state(model: nn.Module, vector: Tensor) -> None:
    model.load_state_dict(unflatten_state(vector, model.state_dict()))


def compute_size_mib(model: nn.Module) -> float:
    """Return the size of the flattened float32 state."""
    value_count = sum(tensor.numel() for tensor in model.state_dict().values())
    return torch.float32.itemsize * value_count / 2**20


def get_trainable_mask(model: nn.Module) -> Tensor:
    """Return a mask of the flattened state that is False for buffers and frozen parameters."""
    tensors = model.state_dict(keep_vars=True).values()
    return torch.cat([torch.full((tensor.numel(),), tensor.requires_grad) for tensor in tensors])
