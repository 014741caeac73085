"""PYTHONPATH=examples fedsense run --config-dir examples/conf model=own"""

import math

from torch import nn


def perceptron(input_shape: tuple[int, ...], classes: int, width: int) -> nn.Module:
    """Build a network with one hidden layer.

    Args:
        input_shape: Shape of one sample. fedsense passes it to any function that has this parameter.
        classes: Number of classes, passed in the same way.
        width: Number of hidden units, from conf/model/own.yaml.
    """
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(input_shape), width),
        nn.GELU(),
        nn.Linear(width, classes),
    )
