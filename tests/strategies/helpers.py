"""Workloads and helper functions for the tests of the Strategies."""

import numpy as np
from flwr.app import ConfigRecord
from torch import nn

from learning import weights
from learning.data.dataset import Dataset, LabelledSamples
from strategies.protocol.messages import to_record
from tests.support.fake_grid import read_events
from tests.support.run_files import read_table

# A workload whose rounds can be computed by hand.
TWO_SAMPLE_WORKLOAD = (
    f"data._target_={__name__}.create_two_sample_dataset",
    f"model._target_={__name__}.create_two_weight_model",
    "devices=2",
    "train.learning_rate=1",
    "train.local_steps=2",
)

# A fast run with one device on each node of a default FakeGrid.
THREE_DEVICE_RUN = (
    "model=mlp",
    "model.hidden=[4]",
    "devices=3",
    "train.local_steps=2",
    "train.stacked=false",
    "eval_every=0",
)


def create_two_sample_dataset():
    """Return a dataset with one white pixel for each of two classes."""
    samples = LabelledSamples(np.full((2, 1, 1, 1), 255, dtype=np.uint8), np.array([0, 1]))
    return Dataset(samples, samples)


def create_two_weight_model():
    model = nn.Sequential(nn.Flatten(), nn.Linear(1, 2, bias=False))
    nn.init.zeros_(model[1].weight)
    return model


def get_initial_arrays(strategy):
    return to_record(weights.flatten_state(strategy.model).numpy())


def collect_replies(strategy, grid, round_number, arrays):
    """Send the requests of one round as Flower's loop does, and return the replies."""
    return grid.send_and_receive(strategy.configure_train(round_number, arrays, ConfigRecord(), grid))


def run_round(strategy, grid, round_number, arrays):
    """Run one round that starts from `arrays`, and return the new global arrays."""
    new_arrays, _ = strategy.aggregate_train(round_number, collect_replies(strategy, grid, round_number, arrays))
    return new_arrays


def read_device_column(run_directory, column, device):
    """Return the integer values of one device in a column of devices.csv, by round."""
    return [int(row[column]) for row in read_table(run_directory, "devices") if row["device"] == str(device)]


def read_event_keys(run_directory):
    """Return the round, node and kind of each row of events.csv."""
    return [event[:3] for event in read_events(run_directory)]
