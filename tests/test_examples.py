"""Runs each example with the command in the first line of its docstring."""

import ast
import json
import runpy
import shlex
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import fedsense
from learning.training import local_training
from tests.support.run_files import read_model_vector, read_summary, read_table

REPOSITORY = Path(__file__).parents[1]
EXAMPLES = REPOSITORY / "examples"


def run_example(name, monkeypatch, *extra_overrides):
    """Run the example's `PYTHONPATH=… fedsense COMMAND --config-dir … OVERRIDE`, and return its output directory."""
    command_line = ast.get_docstring(ast.parse((EXAMPLES / f"{name}.py").read_text()))
    assignment, _, command, _, config_directory, override = shlex.split(command_line)
    monkeypatch.syspath_prepend(REPOSITORY / assignment.removeprefix("PYTHONPATH="))
    search_path = f"hydra.searchpath=[file://{REPOSITORY / config_directory}]"
    return getattr(fedsense, command)(search_path, override, *extra_overrides)


@pytest.fixture(scope="module")
def default_model_vector(tmp_path_factory):
    return read_model_vector(fedsense.run("rounds=3", f"out={tmp_path_factory.mktemp('default')}"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["own_model", "own_policy", "own_sensor", "own_objective", "own_server"])
def test_custom_component_changes_the_model_and_keeps_vectorised_training(
    name, monkeypatch, caplog, default_model_vector
):
    run_directory = run_example(name, monkeypatch, "rounds=3")
    assert read_summary(run_directory)["status"] == "completed"
    assert not torch.equal(read_model_vector(run_directory), default_model_vector)
    fallback_messages = [record.message for record in caplog.records if record.name == local_training.logger.name]
    assert fallback_messages == []
    if name == "own_model":  # Linear(784, 64) and Linear(64, 10), at indices 1 and 3 of the Sequential
        shapes = {key: tuple(tensor.shape) for key, tensor in load_file(run_directory / "model.safetensors").items()}
        assert shapes == {"1.weight": (64, 784), "1.bias": (64,), "3.weight": (10, 64), "3.bias": (10,)}
    if name == "own_policy":
        first_device_rows = read_table(run_directory, "devices")[::10]
        assert [row["samples"] for row in first_device_rows] == ["50", "30", "0"]


@pytest.mark.slow
def test_custom_planner_stays_below_its_ceiling(monkeypatch):
    plan = json.loads((run_example("own_planner", monkeypatch) / "plan.json").read_text())
    assert max(uav["altitude_m"] for uav in plan["uavs"]) <= 21
    assert not plan["broken"]


@pytest.mark.slow
def test_custom_data_trains_in_all_four_formats(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["own_data.py", "data"])
    runpy.run_path(EXAMPLES / "own_data.py", run_name="__main__")
    accuracies = [read_summary(run_directory)["accuracy"] for run_directory in (tmp_path / "runs").iterdir()]
    assert len(accuracies) == 4
    assert min(accuracies) > 0.9


def test_theory_example_prints_the_sensing_floor(capsys):
    runpy.run_path(EXAMPLES / "theory.py")
    assert "at the end: 0.015" in capsys.readouterr().out  # κ/(p·q·D) = 30/(2 × 1,000)
