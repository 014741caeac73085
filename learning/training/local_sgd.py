"""Local SGD from the global weights, eq. (3), in a sequential and a stacked implementation with the same result."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from learning.objectives import Objective
from learning.training.stacked_layers import StackedState
from learning.training.stacked_network import StackedNetwork, UnstackableError
from learning.training.torch_compat import add_scaled_inplace
from learning.training.torch_runtime import use_torch_seed
from learning.weights import flatten_state, load_state, unflatten_state

_COMPARISON_ATTEMPT_COUNT = 3  # rounding can flip a ReLU or a maximum, so a single mismatch is inconclusive


class Batches(NamedTuple):
    """The mini-batches of several devices for one step."""

    inputs: Tensor  # [device, sample, ...]
    labels: Tensor  # [device, sample]


class SgdResult(NamedTuple):
    weights: Tensor  # [device, value of the flattened state]
    losses: Tensor  # [device], the mean over the steps


class SequentialSgd:
    """Trains any model, one device at a time."""

    def __init__(
        self, model: nn.Module, learning_rate: float, torch_device: torch.device, objective: Objective
    ) -> None:
        self._model = deepcopy(model).to(torch_device)
        self._model.train()
        self._parameters = {
            name: parameter for name, parameter in self._model.named_parameters() if parameter.requires_grad
        }
        self._learning_rate = learning_rate
        self._objective = objective

    def __call__(self, start: Tensor, steps: Iterable[Batches], seeds: Sequence[int]) -> SgdResult:
        """Train one device. The arguments are those of `StackedSgd.__call__`, with a single seed."""
        (seed,) = seeds
        load_state(self._model, start)
        start_state = unflatten_state(start, self._model.state_dict())
        losses = []
        with use_torch_seed(seed, start.device):
            for inputs, labels in steps:
                logits = self._model(inputs[0].to(start.device))
                loss = self._objective(logits, labels[0].to(start.device), self._parameters, start_state)
                _apply_sgd_step(loss, self._parameters, self._learning_rate)
                losses.append(loss.detach())
        return SgdResult(flatten_state(self._model)[None], torch.stack(losses).mean()[None])


class StackedSgd:
    """Trains several devices in one pass. It has no mutable state, so it is thread-safe."""

    def __init__(
        self, model: nn.Module, sample_shape: tuple[int, ...], learning_rate: float, objective: Objective
    ) -> None:
        self._network = StackedNetwork(model, sample_shape, training=True)
        self._state_template = model.state_dict()
        self._trainable_names = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
        self._learning_rate = learning_rate
        self._objective = objective

    def __call__(self, start: Tensor, steps: Iterable[Batches], seeds: Sequence[int]) -> SgdResult:
        """Train one copy of the model for each seed.

        Args:
            start: The flattened global state, on the torch device that trains.
            steps: The mini-batches of each SGD step.
            seeds: The dropout seed of each device.
        """
        generators = [torch.Generator(start.device).manual_seed(seed) for seed in seeds]
        start_state = unflatten_state(start, self._state_template)
        stack = StackedState.from_state_dict(start_state, len(seeds), generators)
        parameters = {name: stack.tensors[name].requires_grad_() for name in self._trainable_names}
        step_losses = []
        for inputs, labels in steps:
            logits = self._network(stack, inputs.to(start.device))
            losses = self._compute_losses(logits, labels.to(start.device), parameters, start_state)
            _apply_sgd_step(losses.sum(), parameters, self._learning_rate)  # each copy affects only its own loss
            step_losses.append(losses.detach())
        flat_tensors = [tensor.detach().reshape(stack.size, -1).float() for tensor in stack.tensors.values()]
        return SgdResult(torch.cat(flat_tensors, dim=1), torch.stack(step_losses).mean(0))

    def _compute_losses(
        self, logits: Tensor, labels: Tensor, parameters: Mapping[str, Tensor], start_state: Mapping[str, Tensor]
    ) -> Tensor:
        """Return the loss of each device, from `logits` of shape [device, class, sample]."""
        if type(self._objective) is Objective:  # the same result, without the overhead of vmap
            return F.cross_entropy(logits, labels, reduction="none").mean(1)
        vectorised_objective = torch.vmap(self._objective.__call__, in_dims=(0, 0, 0, None))
        losses: Tensor = vectorised_objective(logits.mT, labels, parameters, start_state)
        return losses


def check_stacked_matches_sequential(model: nn.Module, sample_shape: tuple[int, ...], objective: Objective) -> None:
    """Raise UnstackableError unless both implementations give the same update on random data.

    Tracing alone does not detect, for example, `no_grad` blocks or aliased tensors.
    """
    data_seeds = range(_COMPARISON_ATTEMPT_COUNT)
    if not any(_compare_updates(model, sample_shape, objective, data_seed) for data_seed in data_seeds):
        raise UnstackableError("the stacked model gives different updates")


def _compare_updates(model: nn.Module, sample_shape: tuple[int, ...], objective: Objective, data_seed: int) -> bool:
    """Return whether the second device of a stack gets the sequential update, to within 1% for each tensor."""
    learning_rate = 0.01
    device_seeds = (1, 2)
    generator = torch.Generator().manual_seed(data_seed)
    inputs = torch.rand(3, len(device_seeds), 4, *sample_shape, generator=generator)  # [step, device, sample, ...]
    labels = torch.randint(2, inputs.shape[:3], generator=generator)
    start = flatten_state(model)
    try:
        stacked_sgd = StackedSgd(model, sample_shape, learning_rate, objective)
        stacked_result = stacked_sgd(start, map(Batches, inputs.clone(), labels), device_seeds)
    except RuntimeError as error:
        raise UnstackableError(f"the stacked model fails ({error})") from error
    sequential_sgd = SequentialSgd(model, learning_rate, start.device, objective)
    sequential_result = sequential_sgd(start, map(Batches, inputs[:, 1:], labels[:, 1:]), device_seeds[1:])

    expected_weights = sequential_result.weights[0]
    template = model.state_dict()
    errors = unflatten_state(stacked_result.weights[1] - expected_weights, template)
    updates = unflatten_state(expected_weights - start, template)
    return all(errors[name].abs().max() <= 0.01 * updates[name].abs().max() + 1e-6 for name in template)


def _apply_sgd_step(loss: Tensor, parameters: Mapping[str, Tensor], learning_rate: float) -> None:
    tensors = list(parameters.values())
    gradients = torch.autograd.grad(loss, tensors, materialize_grads=True)
    with torch.no_grad():
        add_scaled_inplace(tensors, gradients, -learning_rate)
