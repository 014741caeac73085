"""Simulated UAV missions that train a detector."""

import html
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from flwr.app import ConfigRecord
from safetensors.torch import load_file

import client_app.app
import fedsense
from client_app.uav_client import SimulatedUavClient
from fedsense.engines.local import LocalGrid
from learning import weights
from learning.detection.training import DetectorTrainer, DetectorUpdate
from server_app.tasks.detection import DetectionTask
from strategies.coordination.message_dispatcher import MessageDispatcher
from strategies.errors import BadInputError, DivergedError
from strategies.protocol.messages import from_record, to_record
from tests.support.network_namespace import run_offline
from tests.support.run_files import TINY_MISSION, read_model_vector, read_repeatable_outputs, read_summary, read_table
from tests.support.yolo_datasets import NAMES_YAML, SPLITS_YAML, snapshot_files, write_dataset

ULTRALYTICS_CHECK = """
import json, sys, ultralytics.data.utils
from ultralytics import YOLO
ultralytics.data.utils.check_font = lambda font: None  # it would download one
model = YOLO(sys.argv[1])
boxes = model.predict(sys.argv[2] + "/images/test/test000.png", conf=0.05)[0].boxes
score = model.val(data=sys.argv[2] + "/data.yaml", split="test", plots=False, project=sys.argv[2]).box.map50
with open("checked.json", "w") as file:
    json.dump([score, len(boxes), model.names, model.overrides["imgsz"]], file)
"""


@pytest.mark.slow
def test_a_detector_learns_and_ultralytics_agrees_with_its_score_and_profile(tmp_path):
    names = NAMES_YAML.replace("tent", "<b>$\\x$")
    root = write_dataset(tmp_path / "$\\y$ <i>", 240, 40, size_px=128, height_px=96, description=SPLITS_YAML + names)
    initial_files = snapshot_files(root)
    data = "data=yolo", f"data.root='{root}'"
    directory = fedsense.run(
        "scenario=uav", "schedule=sequential", *data, "rounds=7", "eval_every=0", "train.image_size=96"
    )
    summary = read_summary(directory)
    rounds = read_table(directory, "rounds")
    devices = read_table(directory, "devices")
    plan = json.loads((directory / "plan.json").read_text())
    assert summary["map50"] == float(rounds[-1]["map50"]) > 0.2
    expected = {"status": "completed", "evaluated_on": "test", "synthetic": False, "planned_rounds": 40}
    assert {key: summary[key] for key in expected} == expected

    assert {int(row["trained"]) for row in devices} == {0, plan["uavs"][0]["samples"]}
    assert {int(row["samples"]) for row in devices} == {plan["uavs"][0]["images"]}
    times_s = np.array([float(row["time_s"]) for row in devices]).reshape(7, 2)
    assert [float(row["mission_time_s"]) for row in rounds] == pytest.approx(times_s.max(1).cumsum())
    assert summary["mission_time_s"] == float(rounds[-1]["mission_time_s"])
    assert summary["energy_j"] == pytest.approx(sum(float(row["energy_j"]) for row in devices))

    page = (directory / "report.html").read_text()
    assert page.count('src="data:image/png') == 2
    assert "9.9 MiB, but the clock charges the mission's 217.6 MiB" in html.unescape(page)
    assert "<b>" not in page
    assert "<i>" not in page

    grid = "speeds_mps=[1,30,200]", "gsds_cm=[0.8,4,12]", "images=16", "timed_images=8"
    profile = fedsense.profile(f"model.checkpoint={directory / 'model.pt'}", *data, *grid)
    confidences = [float(row["confidence"]) for row in read_table(profile, "measurements")]
    assert confidences[0] > 1.5 * max(confidences[2], confidences[6]) > 0
    assert "image_size: 96" in (profile / "config.yaml").read_text()
    assert snapshot_files(root) == initial_files

    (tmp_path / "check.py").write_text(ULTRALYTICS_CHECK)
    root.rename("set")
    result = run_offline(f"python check.py {directory}/model.pt {tmp_path}/set", tmp_path, {"YOLO_OFFLINE": "true"})
    assert result.status == 0, result.output
    score, box_count, names, size_px = json.loads((tmp_path / "checked.json").read_text())
    assert score == pytest.approx(summary["map50"], abs=0.002)
    assert box_count > 0
    assert (names["1"], size_px) == ("<b>$\\x$", 96)


@pytest.mark.slow
def test_the_seed_determines_a_run_and_its_config_repeats_it(request):
    first = fedsense.run(*TINY_MISSION, "rounds=2", "seed=4")
    request.getfixturevalue("no_figures")
    other_seed_run = fedsense.run(*TINY_MISSION, "rounds=2", "seed=5")
    repeat_command = [
        sys.executable,
        "-m",
        "fedsense",
        "run",
        "--config-dir",
        first,
        "--config-name",
        "config",
        "out=again",
    ]
    subprocess.run(repeat_command, check=True)
    assert read_repeatable_outputs(first) == read_repeatable_outputs(first.parents[1] / "again")
    assert not torch.equal(read_model_vector(first), read_model_vector(other_seed_run))
    assert read_summary(first)["synthetic"]
    assert "on synthetic scenes" in (first / "report.html").read_text()


@pytest.mark.slow
def test_a_round_without_participants_costs_time_and_leaves_the_model_unchanged(monkeypatch):
    initial_run = fedsense.run(*TINY_MISSION, "rounds=1")
    monkeypatch.setattr("client_app.uav_client.draw_sensing_success", lambda *_: False)
    directory = fedsense.run(*TINY_MISSION, "rounds=2", f"model.checkpoint={initial_run / 'model.pt'}")
    assert load_file(directory / "model.safetensors").keys() == load_file(initial_run / "model.safetensors").keys()
    assert torch.equal(read_model_vector(directory), read_model_vector(initial_run))
    assert [(row["participants"], row["train_loss"]) for row in read_table(directory, "rounds")] == [("0", "")] * 2
    assert 2 * 340 < read_summary(directory)["mission_time_s"] < 2 * 360
    assert read_summary(directory)["energy_j"] > 4 * 50_000


@pytest.mark.slow
@pytest.mark.parametrize("node_count", [1, 2])
def test_participants_are_weighted_by_their_sample_counts(config, monkeypatch, node_count):
    def return_image_count(trainer, initial_weights, images, progress, rng):
        return DetectorUpdate(np.full_like(initial_weights, len(images)), loss=len(images))

    monkeypatch.setattr(DetectorTrainer, "train_epoch", return_image_count)
    task = DetectionTask(config(*TINY_MISSION, "rounds=12", "seed=1"))
    strategy = task.strategy
    grid = LocalGrid(client_app.app.app, node_count)
    strategy.assignments = [
        assignment.model_copy(update={"samples": sample_count, "probability": 0.6})
        for assignment, sample_count in zip(strategy.assignments, (1, 3), strict=True)
    ]
    zero_weights = to_record(np.zeros_like(weights.flatten_state(task.model).numpy()))
    aggregates = {}  # the first weight and the loss, by the UAVs' numbers of trained images
    for round_number in range(1, 13):
        messages = strategy.configure_train(round_number, zero_weights, ConfigRecord(), grid)
        arrays, metrics = strategy.aggregate_train(round_number, MessageDispatcher(grid).exchange(messages))
        trained_counts = tuple(report.trained for report in strategy.reports)
        aggregates[trained_counts] = (from_record(arrays)[0], metrics.get("train_loss"))
    assert aggregates == {(0, 0): (0, None), (1, 0): (1, 1), (0, 3): (3, 3), (1, 3): (2.5, 2.5)}


def test_a_uav_cycles_through_its_partition_and_altitude_blurs_its_images(config):
    def capture_three_rounds(setting):
        task = DetectionTask(config(*TINY_MISSION[:5], "planner=fixed_flight", f"planner.setting={setting}"))
        assignment = task.strategy.assignments[1].model_copy(update={"samples": 4})
        client = SimulatedUavClient(task.strategy.workload)
        images = []
        for first_index in (0, 4, 8):
            images += client.capture_images(1, assignment, first_index + np.arange(4))
        return task.strategy.workload, images

    def measure_sharpness(image):
        return np.abs(np.diff(image.read_pixels().astype(int), 2, axis=1)).mean()

    workload, low_images = capture_three_rounds("slow_low")
    _, high_images = capture_three_rounds("slow_high")
    expected_names = sorted(workload.data.train[index].name for index in workload.partition_indices[1])
    assert sorted(image.name for image in low_images[:6]) == expected_names
    assert sorted(image.name for image in low_images[6:]) == expected_names
    assert measure_sharpness(high_images[0]) < 0.5 * measure_sharpness(low_images[0])


def test_the_clock_charges_the_real_size_where_the_mission_has_none(config):
    task = DetectionTask(config(*TINY_MISSION, "mission.radio.model_mib=null"))
    assert task.summary.charged_mib == task.summary.model_mib == pytest.approx(9.94, abs=0.01)
    assert task.format_summary_fields()["Model"] == f"{task.summary.model}, 9.9 MiB"
    assert task.strategy.planning_result.evaluation.phase_s[0, 0] < 5


@pytest.mark.slow
def test_a_diverged_detector_stops_the_run(tmp_path):
    with pytest.raises(DivergedError):
        fedsense.run(*TINY_MISSION, "rounds=4", "train.learning_rate=1e25", "wire_bits=8", "out=out")
    assert read_summary(tmp_path / "out")["status"] == "diverged"
    assert read_model_vector(tmp_path / "out").isfinite().all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("data=scenes", "this data is for UAV missions.*scenario=uav"),
        ("schedule=continuous", "schedule: this key is for UAV missions"),
        ("scenario=uav schedule=fast", "schedule: .*'fast'"),
        ("planner=ao", "this planner is for UAV missions"),
        ("scenario=uav policy=fixed", "takes both a policy and a fleet"),
        ("scenario=uav data=digits", "data: .* not a DetectionDataset"),
        ("scenario=uav devices=3", "devices is 3, but the mission has 2 UAVs"),
        ("scenario=uav_aerial", "data.root"),
        ("scenario=uav_aerial data.root=nowhere", "data: there is no .*nowhere"),
        ("scenario=uav train.image_size=100", "train.image_size: .*multiple of 32"),
        ("scenario=uav data.train=4 model.checkpoint=yolo11n.pt", "model: there is no checkpoint"),
        ("scenario=uav data.train=4 mission.airframe.energy_budget_j=1e6", r"mission: the energy budget \(11\)"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(tmp_path, overrides, message):
    with pytest.raises(BadInputError, match=message):
        fedsense.run(*overrides.split())
    assert not list(tmp_path.iterdir())
