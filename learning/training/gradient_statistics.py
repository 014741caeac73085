"""Estimates gradient statistics from a few of a device's samples, without forming a Jacobian or a Hessian."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from learning.data.dataset import Floats
from learning.vector import Vector
from learning.weights import flatten_state, load_state

SKETCH_SIZE = 1024
_POWER_ITERATION_COUNT = 6


class ProbeResult(NamedTuple):
    """Statistics for a random z ~ N(0, I) in weight space, each sample's gradient g, and J = ∂g/∂u for its input u."""

    vjps: Floats  # Jᵀz as [sample, feature]; the mean of vᵀΣv over its rows v estimates κ = tr(JᵀJΣ), for any Σ
    population_variance: float  # the variance of zᵀg over the samples, which estimates E‖g − ḡ‖²


class BatchDiagnostics(NamedTuple):
    loss: float
    sketches: Floats  # [2, SKETCH_SIZE]: count sketches, which preserve inner products, of each half's mean gradient
    smoothness: float  # the largest curvature of the mean loss


class GradientEstimator:
    """Differentiates a copy of the model in evaluation mode, in which a sample's loss is independent of the others."""

    def __init__(self, model: nn.Module, torch_device: torch.device) -> None:
        self.torch_device = torch_device
        self._model = deepcopy(model).to(torch_device).eval()
        self._parameters = [parameter for parameter in self._model.parameters() if parameter.requires_grad]

    @contextmanager
    def use_weights(self, vector: Vector) -> Iterator[None]:
        """Load the flattened state `vector`, and disable the fused kernels that have no second derivative."""
        load_state(self._model, torch.from_numpy(vector))
        with sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(enabled=False):
            yield

    def check_second_derivatives(self, sample_shape: tuple[int, ...]) -> None:
        """Raise ValueError if the model cannot be differentiated twice."""
        try:
            with self.use_weights(flatten_state(self._model).cpu().numpy()):
                self.probe_gradients(torch.ones(2, *sample_shape), torch.arange(2), np.random.default_rng(0))
        except RuntimeError as error:
            raise ValueError(
                f"gradient statistics, for this policy or for theory.points, need second derivatives: {error}"
            ) from error

    def probe_gradients(self, inputs: Tensor, labels: Tensor, rng: np.random.Generator) -> ProbeResult:
        """Compute the statistics of all samples in one double backward pass. They apply to every sensor."""
        inputs = inputs.to(self.torch_device, copy=True).requires_grad_()
        # The derivative of zᵀ(Σ wᵢgᵢ) with respect to the loss weight wᵢ is the projection zᵀgᵢ.
        loss_weights = torch.ones(len(labels), device=self.torch_device, requires_grad=True)
        total_loss = self._compute_losses(inputs, labels) @ loss_weights
        gradient = self._compute_gradient(total_loss, create_graph=True)
        direction = _draw_direction(gradient, rng)
        vjps, projections = torch.autograd.grad(gradient @ direction, (inputs, loss_weights), materialize_grads=True)
        variance = float(projections.var()) if len(labels) > 1 else 0.0
        return ProbeResult(vjps.flatten(1).cpu().numpy(), variance)

    def compute_diagnostics(
        self, inputs: Tensor, labels: Tensor, sketch_seed: int, with_curvature: bool = True
    ) -> BatchDiagnostics:
        """Compute the loss, the gradient sketches and the curvature of a batch.

        Args:
            sketch_seed: Sketches with equal seeds can be summed across devices. They are exact for models with up to
                `SKETCH_SIZE` weights.
            with_curvature: False skips the curvature, which is most of the cost, and reports it as 0.
        """
        losses = self._compute_losses(inputs.to(self.torch_device), labels)
        gradients = [self._compute_gradient(half.mean(), create_graph=False) for half in losses.chunk(2)]
        rng = np.random.default_rng(sketch_seed)
        sketches = _compute_count_sketches(gradients, rng)
        curvature = self._estimate_max_curvature(losses.mean(), rng) if with_curvature else 0.0
        return BatchDiagnostics(
            loss=float(losses.detach().mean()),
            sketches=sketches[[0, -1]],  # a batch of one sample has only one half
            smoothness=curvature,
        )

    def _estimate_max_curvature(self, loss: Tensor, rng: np.random.Generator) -> float:
        """Estimate the spectral norm of the Hessian by power iteration on Hessian-vector products."""
        gradient = self._compute_gradient(loss, create_graph=True)
        direction = _draw_direction(gradient, rng)
        for _ in range(_POWER_ITERATION_COUNT):
            direction = self._compute_gradient(gradient @ F.normalize(direction, dim=0), create_graph=False)
        return float(direction.norm())

    def _compute_losses(self, inputs: Tensor, labels: Tensor) -> Tensor:
        logits = self._model(inputs.clone())  # the model may modify its input in place
        return F.cross_entropy(logits, labels.to(self.torch_device), reduction="none")

    def _compute_gradient(self, scalar: Tensor, *, create_graph: bool) -> Tensor:
        """Return the gradient of `scalar` with respect to the trainable parameters, as one vector."""
        gradients = torch.autograd.grad(
            scalar, self._parameters, retain_graph=True, create_graph=create_graph, materialize_grads=True
        )
        return torch.cat([gradient.flatten() for gradient in gradients])


def _draw_direction(gradient: Tensor, rng: np.random.Generator) -> Tensor:
    """Draw a standard normal vector with the size, dtype and device of `gradient`."""
    return torch.from_numpy(rng.standard_normal(len(gradient), dtype=np.float32)).to(gradient)


def _compute_count_sketches(gradients: list[Tensor], rng: np.random.Generator) -> Floats:
    """Return [gradient, SKETCH_SIZE], with the same random signs and buckets for all `gradients`."""
    weight_count = len(gradients[0])
    signs = rng.choice([-1, 1], weight_count)
    buckets = rng.permutation(weight_count) % SKETCH_SIZE
    sketches = [np.bincount(buckets, signs * gradient.detach().cpu().numpy(), SKETCH_SIZE) for gradient in gradients]
    return np.array(sketches, dtype=np.float32)
