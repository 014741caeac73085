from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from examples.own_server import Momentum
from learning.server_updates import FedAdam, ServerUpdate

FORMAT_1_CHECKPOINT = Path(__file__).parents[1] / "fixtures/format_1/interrupted/checkpoint.safetensors"
UPDATE = np.float32([0.5, -2, 0])


def build_fedadam(optimiser_type=FedAdam):
    return optimiser_type(learning_rate=0.1, beta_1=0.5, beta_2=0.75, tau=1)


def test_format_1_checkpoint_restores_the_fedadam_moments():
    arrays = load_file(FORMAT_1_CHECKPOINT)
    state = {key.removeprefix("server/"): array for key, array in arrays.items() if key.startswith("server/")}
    assert state["_mean"].any()
    optimiser = build_fedadam()
    optimiser.restore(state)

    update = np.full_like(state["_mean"], 0.001)
    first_moment = 0.5 * state["_mean"] + 0.5 * update
    second_moment = 0.75 * state["_square"] + 0.25 * update**2
    expected = state["_rate"] * first_moment / (np.sqrt(second_moment) + state["_tau"])
    np.testing.assert_allclose(optimiser.step(update), expected, rtol=1e-5)


def test_fedadam_state_has_the_format_1_keys():
    optimiser = build_fedadam()
    optimiser.step(UPDATE)
    state = {key: array.tolist() for key, array in optimiser.state().items()}
    assert state == {"_rate": 0.1, "_tau": 1, "_mean": [0.25, -1, 0], "_square": [0.8125, 1.75, 0.75]}


def test_custom_server_update_is_stored_under_its_attribute_names():
    original = Momentum(0.5)
    original.step(UPDATE)
    assert set(original.state()) == {"momentum", "velocity"}
    restored = Momentum(0.5)
    restored.restore(original.state())
    np.testing.assert_array_equal(restored.step(UPDATE), 1.5 * UPDATE)


@pytest.mark.parametrize("name", ["_mean", "_square", "_rate"])
def test_custom_attribute_with_the_name_of_a_fedadam_key_is_restored(name):
    original = ServerUpdate()
    setattr(original, name, torch.ones(2))
    restored = ServerUpdate()
    restored.restore(original.state())
    assert torch.equal(getattr(restored, name), torch.ones(2))


def test_fedadam_subclass_restores_its_attributes_and_warns_of_containers(caplog):
    class RecordingFedAdam(FedAdam):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.step_count = 0
            self.history = []

    original = build_fedadam(RecordingFedAdam)
    original.step(UPDATE)
    original.step_count = 1
    restored = build_fedadam(RecordingFedAdam)
    restored.restore(original.state())
    assert restored.step_count == 1
    np.testing.assert_array_equal(restored.step(UPDATE), original.step(UPDATE))
    assert "does not contain the server update's history" in caplog.text
