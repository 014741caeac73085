"""Readers of the files in a run directory."""

import csv
import json

import torch
from safetensors.torch import load_file

# A UAV run that takes a second a round.
TINY_MISSION = (
    "scenario=uav",
    "schedule=sequential",
    "data.train=12",
    "data.held_out=4",
    "train.image_size=64",
    "planner=fixed_workload",
    "planner.samples=6",
)
TINY_JOINT_RUN = (
    "scenario=uav_sensing",
    "schedule=accumulate",
    *TINY_MISSION[2:5],
    "eval_every=0",
    "mission.compute.min_samples=1",
    "mission.accumulation.rounds=3",
    "mission.accumulation.trained_images=30",
)


def read_table(directory, name):
    with (directory / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_summary(directory):
    return json.loads((directory / "summary.json").read_text())


def read_model_vector(directory):
    return torch.cat([tensor.flatten() for _, tensor in sorted(load_file(directory / "model.safetensors").items())])


def read_repeatable_outputs(directory):
    """Return the outputs that a repeated run must reproduce: both tables without `wall_s`, and the model."""
    rounds = [row | {"wall_s": None} for row in read_table(directory, "rounds")]
    return rounds, read_table(directory, "devices"), (directory / "model.safetensors").read_bytes()
