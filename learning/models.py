"""The built-in classifiers, and the check that any classifier must pass."""

import math
from collections import OrderedDict
from itertools import pairwise
from typing import cast

import torch
from pydantic import PositiveInt, validate_call
from torch import nn

from learning.data.dataset import Dataset


@validate_call
def lenet5(input_shape: tuple[int, ...] = (1, 28, 28), classes: int = 10, standardise: bool = True) -> nn.Module:
    """Build LeNet-5 with ReLU, max pooling and Glorot initialisation.

    Args:
        standardise: Whether to scale each image to mean 0 and variance 1. Without it, a few very noisy samples can
            make plain SGD diverge.
    """
    if not _is_lenet_input(input_shape):
        raise ValueError(
            f"LeNet-5 needs images of 16 pixels or more, but a sample has shape {input_shape}; try model=mlp"
        )
    channel_count, height, width = input_shape
    feature_count = 16 * (height // 4 - 3) * (width // 4 - 3)
    # Pooling before ReLU is the same function as after it, on a quarter of the values.
    layers = OrderedDict[str, nn.Module](
        standardise=nn.GroupNorm(1, channel_count, affine=False) if standardise else nn.Identity(),
        conv1=nn.Conv2d(channel_count, 6, 5),
        pool1=nn.MaxPool2d(2),
        relu1=nn.ReLU(),
        conv2=nn.Conv2d(6, 16, 5),
        pool2=nn.MaxPool2d(2),
        relu2=nn.ReLU(),
        flatten=nn.Flatten(),
        dense1=nn.Linear(feature_count, 120),
        relu3=nn.ReLU(),
        dense2=nn.Linear(120, 84),
        relu4=nn.ReLU(),
        dense3=nn.Linear(84, classes),
    )
    for layer in layers.values():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(cast(torch.Tensor, layer.bias))
    return nn.Sequential(layers)


@validate_call
def mlp(input_shape: tuple[int, ...], classes: int, hidden: tuple[PositiveInt, ...] = (128,)) -> nn.Module:
    """Build dense layers of the `hidden` widths with ReLU. An empty `hidden` gives logistic regression."""
    layers: list[nn.Module] = [nn.Flatten()]
    for input_width, output_width in pairwise((math.prod(input_shape), *hidden, classes)):
        layers += [nn.Linear(input_width, output_width), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


@validate_call
def conv1d(input_shape: tuple[int, ...], classes: int, width: PositiveInt = 32) -> nn.Module:
    """Build two convolutions over time with `width` channels each, global average pooling and a dense layer."""
    if len(input_shape) != 2:
        raise ValueError(f"conv1d needs samples of shape (channels, time), but a sample has shape {input_shape}")
    return nn.Sequential(
        nn.Conv1d(input_shape[0], width, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv1d(width, width, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
        nn.Linear(width, classes),
    )


@validate_call
def auto(input_shape: tuple[int, ...], classes: int, standardise: bool = True) -> nn.Module:
    """Build LeNet-5 for images that are large enough, and an MLP for any other samples."""
    if _is_lenet_input(input_shape):
        return lenet5(input_shape, classes, standardise)
    return mlp(input_shape, classes)


def _is_lenet_input(input_shape: tuple[int, ...]) -> bool:
    return len(input_shape) == 3 and min(input_shape[1:]) >= 16


def check_model(model: nn.Module, dataset: Dataset, batch_size: int = 2, *, training: bool = False) -> None:
    """Raise ValueError unless `model` is trainable and returns a logit for each class.

    This runs a forward pass in the mode that `training` selects, which also initialises lazy layers.
    """
    input_shape = [batch_size, *dataset.train.shape]
    model.train(training)
    mode = "training" if training else "evaluation"
    try:
        with torch.no_grad():
            logits = model(torch.zeros(input_shape))
    except (RuntimeError, ValueError) as error:
        raise ValueError(
            f"in {mode} mode the model fails on a batch of {batch_size}, of shape {input_shape}: {error}"
        ) from error
    requirement = f"in {mode} mode the model must return logits of shape {[batch_size, dataset.class_count]}"
    if not isinstance(logits, torch.Tensor):
        raise ValueError(f"{requirement}, but it returns a {type(logits).__name__}")
    if logits.ndim != 2 or logits.shape[1] < dataset.class_count:
        raise ValueError(f"{requirement}, but it returns {list(logits.shape)}")
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise ValueError("the model has no weights to train")
    if not all(isinstance(value, torch.Tensor) for value in model.state_dict().values()):
        raise ValueError("the model's state dict must contain only tensors")
