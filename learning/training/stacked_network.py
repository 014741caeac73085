"""Traces a network with torch.fx, and replaces each operation with one that runs a stack of copies."""

import operator
import pickle
import random
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F

from learning.training.stacked_layers import (
    StackedState,
    apply_dropout,
    convert_to_stacked_layout,
    find_stacked_layer,
    flatten_images,
)
from learning.training.torch_compat import has_hooks

# Computes the value of a graph node from the values of the earlier nodes.
NodeFunction = Callable[[StackedState, dict[fx.Node, Any]], Tensor]

# An operation is a module class, a function or a method name. Elementwise and pooling operations need no replacement.
_ELEMENTWISE_OPERATIONS = {
    *(nn.Identity, nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Hardswish, nn.Tanh, nn.Sigmoid),
    *(F.relu, F.relu6, F.leaky_relu, F.elu, F.gelu, F.silu, F.hardswish, torch.relu, torch.tanh, torch.sigmoid),
    *("relu", "tanh", "sigmoid", "contiguous", torch.add, operator.add, operator.sub, operator.mul, operator.truediv),
}
_POOLING_OPERATIONS = {
    *(nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d),
    *(F.max_pool2d, F.avg_pool2d, F.adaptive_avg_pool2d),
}
_LOG_SOFTMAX_OPERATIONS = {nn.LogSoftmax, F.log_softmax}
_DROPOUT_OPERATIONS = {nn.Dropout, F.dropout}
_CHANNEL_DROPOUT_OPERATIONS = {nn.Dropout2d, F.dropout2d}
_RESHAPE_OPERATIONS = {nn.Flatten, torch.flatten, torch.reshape, "flatten", "view", "reshape"}
_EXAMPLE_BATCH_SIZE = 3


class UnstackableError(Exception):
    """The network cannot run as a stack. The message gives the reason."""


class StackedNetwork:
    """Runs n copies of `model` in one pass, in training or in evaluation mode.

    Raises:
        UnstackableError: If `model` has an operation without a stacked implementation, or cannot be traced.
    """

    def __init__(self, model: nn.Module, sample_shape: tuple[int, ...], *, training: bool) -> None:
        model = deepcopy(model).cpu()
        model.train(training)
        _check_traceable(model)
        self._interpreter = _trace_model(model, sample_shape, training=training)
        self._example_values = self._interpreter.env
        self._input_node, *nodes, output_node = self._interpreter.graph.nodes
        self._logits_node = output_node.args[0]
        tensor_nodes = [node for node in nodes if isinstance(self._example_values[node], Tensor)]
        self._node_functions = {node: self._convert_node(node) for node in tensor_nodes}
        if any(self._example_values[node].ndim not in (2, 4) for node in (self._input_node, *tensor_nodes)):
            raise UnstackableError("the model has activations that are neither images nor feature vectors")

    def __call__(self, stack: StackedState, batches: Tensor) -> Tensor:
        """Return logits [n, class, sample] for `batches` [n, sample, ...]."""
        # Nodes that are not tensors, such as sizes, keep their example values.
        values = self._example_values | {self._input_node: convert_to_stacked_layout(batches)}
        for node, compute_value in self._node_functions.items():
            values[node] = compute_value(stack, values)
        logits: Tensor = values[self._logits_node]
        return logits

    def _convert_node(self, node: fx.Node) -> NodeFunction:
        """Return the stacked implementation of `node`, or raise UnstackableError."""
        if node.op == "call_module":
            layer = self._interpreter.fetch_attr(str(node.target))
            operation: object = type(layer)
            function = self._convert_layer(node, layer) or self._convert_operation(node, operation, vars(layer))
        else:
            operation = node.target
            function = self._convert_operation(node, operation, dict(node.kwargs))
        if function is None:
            raise UnstackableError(f"{getattr(operation, '__name__', operation)} has no stacked implementation")
        return function

    def _convert_layer(self, node: fx.Node, layer: nn.Module) -> NodeFunction | None:
        """Convert a convolution, linear or normalisation layer."""
        input_node = self._find_tensor_input(node)
        if input_node is None:
            return None
        stacked_layer = find_stacked_layer(layer, self._example_values[input_node].ndim)
        if stacked_layer is None:
            return None
        return lambda stack, values: stacked_layer(stack, values[input_node], str(node.target), layer)

    def _convert_operation(self, node: fx.Node, operation: object, options: dict[str, Any]) -> NodeFunction | None:
        """Convert an operation without parameters. `options` are its keyword arguments or its module's attributes."""
        input_node = self._find_tensor_input(node)
        if input_node is None:
            return None
        example_output = self._example_values[node]
        example_input = self._example_values[input_node]
        is_image = example_output.ndim == 4

        if operation in _RESHAPE_OPERATIONS and example_output.shape == (_EXAMPLE_BATCH_SIZE, example_input[0].numel()):
            return lambda stack, values: flatten_images(stack, values[input_node])
        if operation in _LOG_SOFTMAX_OPERATIONS and example_output.ndim == 2 and options.get("dim") in (1, -1):
            return lambda _, values: values[input_node].log_softmax(1)
        per_channel = operation in _CHANNEL_DROPOUT_OPERATIONS
        if operation in _DROPOUT_OPERATIONS or (per_channel and is_image):
            probability = options["p"] if options["training"] else 0.0
            return lambda stack, values: apply_dropout(stack, values[input_node], probability, per_channel=per_channel)
        if operation in _ELEMENTWISE_OPERATIONS and self._has_equal_shapes(node):
            return self._wrap_original_operation(node)
        if operation in _POOLING_OPERATIONS and is_image:
            return self._wrap_original_operation(node)
        return None

    def _find_tensor_input(self, node: fx.Node) -> fx.Node | None:
        """Return the first input of `node`, if it has one and that is a tensor."""
        input_nodes = node.all_input_nodes
        if input_nodes and isinstance(self._example_values[input_nodes[0]], Tensor):
            return input_nodes[0]
        return None

    def _has_equal_shapes(self, node: fx.Node) -> bool:
        """Return whether all inputs of `node` are tensors with the shape of its output, so that none is broadcast."""
        output_shape = self._example_values[node].shape
        inputs = [self._example_values[input_node] for input_node in node.all_input_nodes]
        return all(getattr(value, "shape", None) == output_shape for value in inputs)

    def _wrap_original_operation(self, node: fx.Node) -> NodeFunction:
        call_target = getattr(self._interpreter, node.op)

        def compute_value(_: StackedState, values: dict[fx.Node, Any]) -> Tensor:
            output: Tensor = call_target(node.target, *fx.map_arg((node.args, node.kwargs), values.__getitem__))
            return output

        return compute_value


def _check_traceable(model: nn.Module) -> None:
    """Raise UnstackableError for features of `model` that tracing would ignore without an error."""
    if any(map(has_hooks, model.modules())):
        raise UnstackableError("the model has hooks")
    tensor_names = {name for name, _ in (*model.named_parameters(), *model.named_buffers())}
    if set(model.state_dict()) != tensor_names:
        raise UnstackableError("the model has shared weights or non-persistent buffers")


def _trace_model(model: nn.Module, sample_shape: tuple[int, ...], *, training: bool) -> fx.Interpreter:
    """Trace `model`, and return an interpreter whose `env` has the value of each node for an example batch."""
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            initial_rng_state = _serialise_rng_state()
            interpreter = fx.Interpreter(fx.symbolic_trace(model))
            traced_rng_state = _serialise_rng_state()
            # `Interpreter.run` creates a progress bar, whose helper process warns of leaks if this process is killed.
            interpreter.args_iter = iter([torch.zeros(_EXAMPLE_BATCH_SIZE, *sample_shape)])
            for node in interpreter.graph.nodes:
                interpreter.env[node] = interpreter.run_node(node)
            final_rng_state = _serialise_rng_state()
    except Exception as error:  # a forward pass with data-dependent control flow can raise any type
        raise UnstackableError(f"the model's forward pass cannot be traced ({error})") from error
    is_random_in_tracing = traced_rng_state != initial_rng_state
    is_random_in_evaluation = not training and final_rng_state != traced_rng_state
    if is_random_in_tracing or is_random_in_evaluation:
        raise UnstackableError("the model draws random numbers other than for dropout in training")
    return interpreter


def _serialise_rng_state() -> bytes:
    """Return the states of the global generators of Python, NumPy and torch."""
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))  # noqa: NPY002
