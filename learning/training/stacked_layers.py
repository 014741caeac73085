"""Layers that run a stack of n copies of one network, each with its own weights and its own batch.

Images have the layout [sample, n · channel, height, width], so that n convolutions are one grouped convolution.
Feature vectors have the layout [n, feature, sample], so that n linear layers are one batched matrix product.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F


@dataclass(frozen=True)
class StackedState:
    """The parameters and buffers of `size` copies of a network."""

    size: int
    tensors: dict[str, Tensor]  # as in the state dict, with a leading axis of `size`
    generators: Sequence[torch.Generator]  # for the dropout of each copy

    @classmethod
    def from_state_dict(
        cls, state: Mapping[str, Tensor], size: int, generators: Sequence[torch.Generator] = ()
    ) -> Self:
        return cls(size, {name: torch.stack([tensor] * size) for name, tensor in state.items()}, generators)

    def get_concatenated(self, name: str) -> Tensor | None:
        """Return the copies of a tensor joined along its first axis, or None if the state has no such tensor."""
        return self.tensors[name].flatten(0, 1) if name in self.tensors else None


# The arguments are the state, the inputs, the layer's name in the state dict, and the original layer.
StackedLayer = Callable[[StackedState, Tensor, str, Any], Tensor]


def find_stacked_layer(layer: nn.Module, input_ndim: int) -> StackedLayer | None:
    """Return the stacked implementation of a convolution, linear or normalisation layer, or None if it has none.

    The type must match exactly, since a subclass may override `forward`.
    """
    layer_type = type(layer)
    if layer_type is nn.Conv2d and layer.padding_mode == "zeros":
        return _apply_conv2d
    if layer_type is nn.Linear and input_ndim == 2:
        return _apply_linear
    if layer_type in (nn.BatchNorm1d, nn.BatchNorm2d) and layer.momentum is not None:
        return _apply_batch_norm
    if layer_type is nn.GroupNorm:
        return _apply_group_norm
    if type(layer) is nn.LayerNorm and input_ndim == 2 and len(layer.normalized_shape) == 1:
        return _apply_layer_norm
    return None


def convert_to_stacked_layout(batches: Tensor) -> Tensor:
    """Rearrange [n, sample, ...] to the layout of images or of feature vectors."""
    if batches.ndim == 3:
        return batches.mT
    return batches.transpose(0, 1).flatten(1, 2)


def flatten_images(stack: StackedState, inputs: Tensor) -> Tensor:
    """Convert images to feature vectors. Feature vectors are returned unchanged."""
    if inputs.ndim != 4:
        return inputs
    return inputs.reshape(len(inputs), stack.size, -1).permute(1, 2, 0)


def apply_dropout(stack: StackedState, inputs: Tensor, probability: float, *, per_channel: bool) -> Tensor:
    """Apply dropout. Each copy has its own generator, so its mask is independent of the other copies in the stack."""
    if not probability:
        return inputs
    mask_shape: tuple[int, ...]
    if inputs.ndim == 4:
        mask_shape = (len(inputs), inputs.shape[1] // stack.size, *inputs.shape[2:])
    else:
        mask_shape = (inputs.shape[2], inputs.shape[1])
    if per_channel:
        mask_shape = (*mask_shape[:2], 1, 1)
    keep_probability = 1 - probability
    masks = [
        inputs.new_empty(mask_shape).bernoulli_(keep_probability, generator=generator) for generator in stack.generators
    ]
    outputs = inputs * convert_to_stacked_layout(torch.stack(masks))
    return outputs / keep_probability if keep_probability else outputs


def _get_weight_and_bias(stack: StackedState, name: str) -> tuple[Any, Any]:
    return stack.get_concatenated(f"{name}.weight"), stack.get_concatenated(f"{name}.bias")


def _apply_conv2d(stack: StackedState, inputs: Tensor, name: str, layer: nn.Conv2d) -> Tensor:
    inputs = inputs.contiguous(memory_format=torch.channels_last)  # much faster for groups of few channels
    weight, bias = _get_weight_and_bias(stack, name)
    return F.conv2d(inputs, weight, bias, layer.stride, layer.padding, layer.dilation, layer.groups * stack.size)


def _apply_linear(stack: StackedState, inputs: Tensor, name: str, layer: nn.Linear) -> Tensor:
    weight = stack.tensors[f"{name}.weight"]
    bias = stack.tensors.get(f"{name}.bias")
    if bias is None:
        return torch.bmm(weight, inputs)
    return torch.baddbmm(bias[:, :, None], weight, inputs)


def _apply_batch_norm(stack: StackedState, inputs: Tensor, name: str, layer: nn.BatchNorm1d | nn.BatchNorm2d) -> Tensor:
    if layer.training and layer.track_running_stats:
        stack.tensors[f"{name}.num_batches_tracked"] += 1
    weight, bias = _get_weight_and_bias(stack, name)
    outputs = F.batch_norm(
        _convert_to_channel_layout(inputs),
        running_mean=stack.get_concatenated(f"{name}.running_mean"),
        running_var=stack.get_concatenated(f"{name}.running_var"),
        weight=weight,
        bias=bias,
        training=layer.training or not layer.track_running_stats,
        momentum=layer.momentum or 0.0,
        eps=layer.eps,
    )
    return _restore_layout(outputs, inputs)


def _apply_group_norm(stack: StackedState, inputs: Tensor, name: str, layer: nn.GroupNorm) -> Tensor:
    return _normalise_groups(stack, inputs, name, layer.num_groups, layer.eps)


def _apply_layer_norm(stack: StackedState, inputs: Tensor, name: str, layer: nn.LayerNorm) -> Tensor:
    return _normalise_groups(stack, inputs, name, 1, layer.eps)


def _normalise_groups(stack: StackedState, inputs: Tensor, name: str, groups_per_copy: int, eps: float) -> Tensor:
    channels = _convert_to_channel_layout(inputs).contiguous()
    weight, bias = _get_weight_and_bias(stack, name)
    outputs = F.group_norm(channels, groups_per_copy * stack.size, weight, bias, eps)
    return _restore_layout(outputs, inputs)


def _convert_to_channel_layout(inputs: Tensor) -> Tensor:
    """Return [sample, n · channel, ...], which torch's normalisation functions take, for either stacked layout."""
    return inputs if inputs.ndim == 4 else inputs.flatten(0, 1).T


def _restore_layout(outputs: Tensor, inputs: Tensor) -> Tensor:
    """Convert `outputs` from the channel layout to the stacked layout of `inputs`."""
    return outputs if inputs.ndim == 4 else outputs.T.reshape(inputs.shape)
