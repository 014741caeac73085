"""Evaluates the accuracy of the global model on noise-free samples."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn

from learning.data.dataset import LabelledSamples
from learning.training.local_training import TrainSettings
from learning.training.stacked_layers import StackedState
from learning.training.stacked_network import StackedNetwork, UnstackableError
from learning.training.torch_runtime import map_in_threads, select_torch_device, use_torch_seed
from learning.vector import Vector
from learning.weights import flatten_state, load_state

_STACK_SIZE = 8
_BATCH_SIZE = 25 * _STACK_SIZE
_MAX_STACKED_VALUE_COUNT = 500_000  # of the model's state


class Evaluator:
    """Computes a classifier's accuracy on a fixed set of samples.

    A small network has too few channels to fill a CPU's vector registers. It is evaluated as a stack of identical
    copies, which is twice as fast.
    """

    def __init__(self, model: nn.Module, samples: LabelledSamples, settings: TrainSettings) -> None:
        self._torch_device = select_torch_device(settings.processor)
        self._model = deepcopy(model).to(self._torch_device)
        self._model.eval()
        self._samples = samples
        self._stacked_network: StackedNetwork | None = None
        is_small = len(flatten_state(model)) <= _MAX_STACKED_VALUE_COUNT
        if settings.stacked and is_small and self._torch_device.type == "cpu":
            self._stacked_network = self._build_stacked_network()

    @property
    def is_stacked(self) -> bool:
        return self._stacked_network is not None

    def compute_accuracy(self, vector: Vector) -> float:
        """Return the fraction of correct predictions with the flattened state `vector`."""
        load_state(self._model, torch.from_numpy(vector))
        forward = self._model if self._stacked_network is None else self._create_forward(self._stacked_network)

        def count_correct(batch: slice) -> int:
            inputs = torch.from_numpy(self._samples.get_inputs(batch)).to(self._torch_device)
            with torch.no_grad():
                predictions = forward(inputs).argmax(1).cpu().numpy()
            return int((predictions == self._samples.labels[batch]).sum())

        batches = [slice(start, start + _BATCH_SIZE) for start in range(0, len(self._samples), _BATCH_SIZE)]
        with use_torch_seed(0, self._torch_device):  # an unstackable model may be stochastic in evaluation mode
            if self.is_stacked:
                correct_count = sum(map_in_threads(count_correct, batches, self._torch_device))
            else:
                correct_count = sum(map(count_correct, batches))
        return correct_count / len(self._samples)

    def _build_stacked_network(self) -> StackedNetwork | None:
        """Return the stacked network, or None if there is none or its logits differ from the model's."""
        try:
            network = StackedNetwork(self._model, self._samples.shape, training=False)
        except UnstackableError:
            return None
        with torch.no_grad(), use_torch_seed(0, self._torch_device):
            inputs = torch.rand(2 * _STACK_SIZE, *self._samples.shape)
            stacked_logits = self._create_forward(network)(inputs.clone())
            expected_logits = self._model(inputs)
        return network if torch.allclose(stacked_logits, expected_logits, rtol=1e-3, atol=1e-5) else None

    def _create_forward(self, network: StackedNetwork) -> Callable[[Tensor], Tensor]:
        """Return a forward function that divides a batch among copies of the model's current state."""
        stack = StackedState.from_state_dict(self._model.state_dict(), _STACK_SIZE)

        def forward(inputs: Tensor) -> Tensor:
            if len(inputs) % _STACK_SIZE:
                return torch.as_tensor(self._model(inputs))
            logits = network(stack, inputs.unflatten(0, (_STACK_SIZE, -1)))
            return logits.mT.flatten(0, 1)

        return forward
