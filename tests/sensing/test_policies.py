from collections import Counter

import numpy as np
import pytest

from sensing.baselines import FixedPolicy, OraclePolicy, RandomPolicy
from sensing.optimiser import Weights, best_choice
from sensing.paper import PaperPolicy, SampleCountPolicy
from sensing.policy import RoundState

POLICY_SETTINGS = {
    "floor_weight": 2,
    "variance_weight": 3,
    "energy_weight": 0.01,
    "sensitivity": 0.1,
    "population_variance": 7e3,
}


@pytest.fixture
def build_state(config):
    """Return a function that builds a `RoundState` of the paper's fleet from each device's stored sample count."""
    fleet = config().fleet

    def build_state(stored):
        return RoundState(
            devices=fleet.build_devices(len(stored)),
            stored=stored,
            modalities=fleet.modalities,
            features=784,
            learning_rate=0.1,
            local_steps=5,
            rng=np.random.default_rng(0),
        )

    return build_state


def test_paper_policy_minimises_equation_29_for_each_device(build_state):
    state = build_state([0, 40, 300, 330, 40, 290, 5000, 40, 330, 5000])
    weights = Weights(floor=2, variance=3 * 0.1**2 * 5 * 7e3, energy=0.01)
    expected = [
        best_choice(device, stored, sensitivity=0.1, features=784, weights=weights)
        for device, stored in zip(state.devices, state.stored, strict=True)
    ]
    assert PaperPolicy(**POLICY_SETTINGS).choose(state) == expected
    assert len(set(expected)) > 5


def test_sample_count_policy_minimises_equation_29_with_m3_at_maximum_power(build_state):
    state = build_state([0, 100, 250, 280, 290, 300, 310, 320, 400, 5000])
    choices = SampleCountPolicy(**POLICY_SETTINGS).choose(state)
    samples = np.arange(1, 51)
    alignment = 0.1 * 0.2 * 784
    for choice, stored in zip(choices, state.stored, strict=True):
        costs = 2 * alignment * samples / (stored + samples) ** 2 / 4 + 1050 / (stored + samples) + 0.01 * samples
        assert (choice.modality, choice.resolution, choice.power_w) == ("m3", 4, 1)
        assert choice.samples == samples[costs.argmin()]
    assert len({choice.samples for choice in choices}) > 3


def test_oracle_policy_has_no_noise_and_uses_no_energy(build_state):
    state = build_state([0] * 10)
    (choice,) = set(OraclePolicy().choose(state))
    assert choice.samples == 50
    assert choice.compute_variance(state.modalities) == 0
    assert choice.compute_energy_j(state.modalities) == 0


def test_fixed_policy_defaults_to_the_least_noisy_sensor(build_state):
    state = build_state([0] * 10)
    choices = FixedPolicy().choose(state)
    assert [choice.modality for choice in choices] == ["m1"] * 4 + ["m2"] * 3 + ["m3"] * 3
    assert sum(choice.compute_energy_j(state.modalities) for choice in choices) == 175


def test_fixed_policy_uses_its_settings(build_state):
    state = build_state([0] * 10)
    (choice,) = set(FixedPolicy(modality="m1", resolution=2, power_w=0.25, samples=8).choose(state))
    assert choice.compute_variance(state.modalities) == 2
    assert choice.compute_energy_j(state.modalities) == 0.1


def test_random_policy_is_uniform_within_the_device_limits(build_state):
    state = build_state([0] * 10_000)
    choices = RandomPolicy().choose(state)
    assert all(choice.modality in device.sensors for choice, device in zip(choices, state.devices, strict=True))

    three_sensor_choices = choices[7000:]
    modality_counts = Counter(choice.modality for choice in three_sensor_choices)
    resolution_counts = Counter(choice.resolution for choice in three_sensor_choices)
    assert list(modality_counts.values()) == pytest.approx([1000] * 3, rel=0.1)
    assert list(resolution_counts.values()) == pytest.approx([1000] * 3, rel=0.1)

    assert {choice.samples for choice in choices} == set(range(1, 51))
    quantiles = [0, 0.25, 0.5, 1]
    assert np.quantile([choice.power_w for choice in choices], quantiles) == pytest.approx(quantiles, abs=0.02)
