"""The samples that a simulated device stores, as its client passes them to training."""

import numpy as np
import pytest
from flwr.app import RecordDict

from client_app.sensing_history import SensingHistory
from client_app.simulated_sensing_client import SimulatedSensingClient
from learning import weights
from learning.training.local_training import LocalTrainer
from sensing.policy import Choice
from strategies.protocol.sensing_messages import TrainRequest
from strategies.workloads.classification import ClassificationSetup, load_classification_workload


@pytest.fixture
def run_rounds(config, monkeypatch):
    """Return a function that runs rounds of choices, and returns the workload and the last round's sample store."""
    stores = []
    train_round = LocalTrainer.train_round

    def record_store(trainer, initial_weights, store, *arguments, **options):
        stores.append(store)
        return train_round(trainer, initial_weights, store, *arguments, **options)

    def run_choices(choices_by_round, *overrides):
        setup_json = config(*overrides).model_dump_json(include=set(ClassificationSetup.model_fields))
        workload = load_classification_workload(setup_json, "")
        initial_weights = weights.flatten_state(workload.model).numpy()
        state = RecordDict()
        for round_number, choices in enumerate(choices_by_round, 1):
            client = SimulatedSensingClient(workload)  # a new one in each round, as on another of Ray's workers
            request = TrainRequest(setup_json="", run_token="", round=round_number, choices=choices)
            client.run_round(request, initial_weights, state)
        return workload, stores[-1]

    monkeypatch.setattr(LocalTrainer, "train_round", record_store)
    return run_choices


def read_samples(store, row, sample_indices):
    (batches,) = store.read_batches(np.array([row]), np.array([[sample_indices]]))
    return batches.inputs[0].numpy(), batches.labels[0].numpy()


def create_choice(modality, resolution, power_w, samples):
    return Choice(modality=modality, resolution=resolution, power_w=power_w, samples=samples)


def test_samples_of_each_round_have_the_variance_of_equation_6(run_rounds):
    choices = [
        create_choice("m1", 2, 0.25, 50),
        create_choice("m2", 4, 1, 40),
        Choice(samples=5),
        create_choice("m3", 1, 0.5, 50),
    ]
    workload, store = run_rounds([{9: choice} for choice in choices], "fleet.initial_samples=3")
    inputs, labels = read_samples(store, 0, range(148))
    clean_indices = workload.partition_indices[9][:148]
    noise = inputs - workload.dataset.train.values[clean_indices] / np.float32(255)

    expected = np.repeat([0, 1 / (0.25 * 2), 0.5 / 4, 0, 0.2 / 0.5], [3, 50, 40, 5, 50])
    np.testing.assert_allclose(noise.var(axis=(1, 2, 3)), expected, rtol=0.2)  # per sample, to check round boundaries
    np.testing.assert_allclose([noise[3:53].var(), noise[53:93].var(), noise[98:].var()], [2, 0.125, 0.4], rtol=0.02)
    assert inputs.min() < -1  # not clipped
    assert np.array_equal(labels, workload.dataset.train.labels[clean_indices])


@pytest.mark.slow
def test_sample_has_the_same_noise_in_later_rounds_and_on_any_node(run_rounds):
    first_choice = create_choice("m1", 1, 1, 20)
    second_round = {3: create_choice("m1", 4, 1, 7), 4: create_choice("m2", 4, 1, 7)}
    _, single_device_store = run_rounds([{4: first_choice}])
    _, two_device_store = run_rounds([{3: first_choice, 4: first_choice}, second_round])
    expected, _ = read_samples(single_device_store, 0, [2, 19])
    actual, _ = read_samples(two_device_store, 1, [25, 19, 2])
    assert np.array_equal(actual[[2, 1]], expected)


def test_noise_differs_by_device_and_seed(run_rounds):
    choice = create_choice("m1", 1, 1, 1)
    noises = []
    for seed in (0, 1):
        workload, store = run_rounds([{0: choice, 1: choice}], f"seed={seed}")
        for device in (0, 1):
            inputs, _ = read_samples(store, device, [0])
            noises.append(inputs - workload.dataset.train.get_inputs(workload.partition_indices[device][:1]))
    assert np.abs(np.corrcoef(np.reshape(noises, (4, -1))) - np.eye(4)).max() < 0.15


def test_exhausted_partition_repeats_with_new_noise(run_rounds):
    _, store = run_rounds([{0: create_choice("m1", 4, 1, 50)}], "devices=400")
    inputs, labels = read_samples(store, 0, range(50))
    assert np.array_equal(labels[:40], labels[10:])
    assert (inputs[:40] - inputs[10:]).var() == pytest.approx(2 * 0.25, rel=0.03)


def test_repeated_round_is_stored_once():
    sensor_indices = np.zeros(1, np.int16)
    history = SensingHistory.from_initial_samples(np.array([2]), sensor_indices)
    for round_number in (1, 2, 2):
        history = history.add_round(round_number, np.array([10]), sensor_indices, np.array([0.5], np.float32))
    assert history.cumulative_counts.tolist() == [[2, 12, 22]]
