import subprocess
import sys

import numpy as np
import pytest
import torch

from learning import weights
from learning.data.dataset import LabelledSamples
from learning.models import lenet5
from learning.training.evaluation import Evaluator
from learning.training.local_sgd import Batches
from learning.training.local_training import LocalTrainer, TrainSettings
from tests.support import networks

SHAPE = (1, 28, 28)
STACKABLE = [lenet5, networks.Functional, networks.Residual, networks.build_mlp, networks.build_dropout_network]
UNSTACKABLE = [
    networks.DataDependentBranch,
    networks.ChannelSoftmax,
    networks.BatchSizeDependent,
    networks.build_hooked_network,
    networks.build_tied_weight_network,
    networks.FrozenFeatures,
    networks.AliasedTensor,
    networks.StochasticDepth,
]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
pytestmark = pytest.mark.usefixtures("two_threads")


class MemoryStore:
    """A SampleStore of random samples, which records the indices that each device reads."""

    def __init__(self, sample_counts):
        generator = torch.Generator().manual_seed(1)
        self.sample_counts = np.array(sample_counts)
        self.inputs = torch.rand(len(sample_counts), max(sample_counts), *SHAPE, generator=generator)
        self.labels = torch.randint(10, (len(sample_counts), max(sample_counts)), generator=generator)
        self.indices_by_device = {}

    def read_batches(self, devices, sample_indices):
        self.indices_by_device |= dict(zip(devices.tolist(), sample_indices, strict=True))
        for indices in sample_indices.swapaxes(0, 1):
            yield Batches(self.inputs[devices[:, None], indices], self.labels[devices[:, None], indices])


def make_settings(**overrides):
    defaults = {"learning_rate": 0.02, "local_steps": 3, "batch_size": 8, "processor": "cpu"}
    return TrainSettings(**defaults | overrides)


def train_one_round(build_model, store, **overrides):
    """Return whether training was stacked, and its result."""
    torch.manual_seed(0)
    model = build_model()
    trainer = LocalTrainer(model, SHAPE, make_settings(**overrides))
    rngs = [np.random.default_rng(device) for device in range(len(store.sample_counts))]
    return trainer.is_stacked, trainer.train_round(weights.flatten_state(model).numpy(), store, rngs)


@pytest.mark.slow
@pytest.mark.parametrize("processor", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("build_model", STACKABLE)
def test_stacked_training_matches_sequential_training(build_model, processor):
    if processor == "cuda" and build_model is networks.build_dropout_network:
        pytest.skip("CUDA's fused dropout draws different masks")
    store = MemoryStore([30, 5, 8, 9, 20, 5, 12, 40, 8, 17, 11, 3, 25])
    is_stacked, stacked = train_one_round(build_model, store, processor=processor)
    is_reference_stacked, sequential = train_one_round(build_model, store, processor=processor, stacked=False)
    assert is_stacked
    assert not is_reference_stacked
    assert np.abs(sequential.mean_update).max() > 1e-3
    np.testing.assert_allclose(stacked.mean_update, sequential.mean_update, atol=2e-6, rtol=1e-4)
    np.testing.assert_allclose(stacked.losses, sequential.losses, rtol=1e-5)


@pytest.mark.parametrize("build_model", UNSTACKABLE)
def test_unstackable_model_trains_sequentially_with_a_warning(build_model, caplog):
    is_stacked, result = train_one_round(build_model, MemoryStore([9, 12]))
    assert not is_stacked
    assert "one device at a time" in caplog.text
    assert np.abs(result.mean_update).max() > 1e-3


@pytest.mark.slow
def test_stacking_a_network_starts_no_process():
    script = """
import psutil, torch
from learning.training.stacked_network import StackedNetwork
StackedNetwork(torch.nn.Sequential(torch.nn.Linear(2, 2)), (2,), training=True)
assert not psutil.Process().children()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_batches_are_drawn_without_replacement_and_limited_to_the_sample_count():
    store = MemoryStore([3, 9])
    _, result = train_one_round(lenet5, store)
    assert result.trained_sample_counts.tolist() == [9, 24]
    assert [sorted(batch) for batch in store.indices_by_device[0]] == [[0, 1, 2]] * 3
    assert [len(set(batch)) for batch in store.indices_by_device[1]] == [8] * 3
    assert set(store.indices_by_device[1].ravel()) == set(range(9))


def test_integer_buffers_stay_integers():
    model = networks.Residual()
    _, result = train_one_round(networks.Residual, MemoryStore([9, 12, 10]))
    vector = weights.flatten_state(model) + torch.from_numpy(result.mean_update)
    state = weights.unflatten_state(vector, model.state_dict())
    assert state["stem.1.num_batches_tracked"].dtype == torch.int64
    assert state["stem.1.num_batches_tracked"] == 3


@pytest.mark.parametrize("build_model", [*STACKABLE, networks.build_tied_weight_network, networks.AliasedTensor])
def test_evaluation_matches_the_unstacked_model(build_model):
    torch.manual_seed(0)
    model = build_model()
    pixels = np.random.default_rng(0).integers(256, size=(437, *SHAPE), dtype=np.uint8)
    pixels[::2, :, :14] = 0
    labels = model.eval()(torch.from_numpy(pixels) / 255).argmax(1).numpy()
    labels[::5] += 1
    evaluator = Evaluator(build_model(), LabelledSamples(pixels, labels), make_settings())
    assert evaluator.is_stacked == (build_model in STACKABLE)
    assert evaluator.compute_accuracy(weights.flatten_state(model).numpy()) == (437 - 88) / 437


def test_evaluation_of_a_stochastic_model_is_deterministic():
    model = networks.EvaluationDropout()
    rng = np.random.default_rng(0)
    samples = LabelledSamples(rng.integers(256, size=(2000, *SHAPE), dtype=np.uint8), rng.integers(10, size=2000))
    evaluator = Evaluator(model, samples, make_settings())
    assert len({evaluator.compute_accuracy(weights.flatten_state(model).numpy()) for _ in range(4)}) == 1


def test_lenet5_parameter_count():
    assert len(weights.flatten_state(lenet5())) == 44_426
