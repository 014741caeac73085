"""What a detection run records about its data, and how its pixel range is stored with the model."""

from pathlib import Path

import pytest
from ultralytics import YOLO

import fedsense
from learning.detection.detector import export_checkpoint, yolo11
from learning.images.pixel_range import PixelRange
from server_app.tasks.detection import DetectionTask
from strategies.errors import BadInputError
from tests.support.run_files import read_summary
from tests.support.thermal_images import CAR_PIXEL, LABELS, write_thermal_dataset

RUN_OVERRIDES = (
    "scenario=uav_aerial",
    "data.root=night-survey",
    "schedule=sequential",
    "train.image_size=64",
    "planner=fixed_workload",
    "planner.samples=2",
    "rounds=1",
)


@pytest.fixture(autouse=True)
def root():
    return write_thermal_dataset("night-survey")


def write_checkpoint(low, high):
    Path("start.pt").write_bytes(export_checkpoint(yolo11(["car", "van"], "n"), 64, PixelRange(low=low, high=high)))


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_run_prints_and_records_its_dataset(root, capsys):
    (root / "train/labels/0.txt").write_text(f"{LABELS}0 0.5 0.2 0.03 0\n0 0.9 0.1 1.08 0.2 0.98 0.38 0.8 0.28\n")
    run_directory = fedsense.run(*RUN_OVERRIDES)
    assert read_summary(run_directory)["dataset"] == {
        "file": str(root.resolve() / "data.yaml"),
        "class_names": ["car", "van"],
        "image_counts": {"train": 8, "val": 4, "test": 0},
        "box_counts": {"train": 17, "val": 8, "test": 0},
        "pixel_range": {"low": 7690, "high": 7900},
        "pixel_range_source": "training images",
        "adjustments": {"boxes dropped for zero width or height": 1, "boxes clipped to the image": 1},
    }
    assert YOLO(run_directory / "model.pt").model.pixel_range == {"low": 7690, "high": 7900}
    expected_texts = [
        "yolo11n on night-survey,",
        "night-survey/data.yaml",
        "car, van",
        "train has 8 images with 17 boxes; val has 4 images with 8 boxes",
        "7690 to 7900, from training images",
        "boxes dropped for zero width or height: 1; boxes clipped to the image: 1",
    ]
    for text in (capsys.readouterr().out, (run_directory / "report.html").read_text()):
        assert [expected for expected in expected_texts if expected not in text] == []


def test_run_uses_the_range_of_its_checkpoint(config):
    write_checkpoint(7500, 8010)
    task = DetectionTask(config(*RUN_OVERRIDES, "model.checkpoint=start.pt"))
    assert task.summary.dataset.pixel_range_source == "model.checkpoint"
    assert task.strategy.workload.evaluation_images[0].read_pixels()[CAR_PIXEL][0] == 175


def test_profile_rejects_a_checkpoint_in_other_units():
    write_checkpoint(10, 40)
    with pytest.raises(BadInputError, match=r"model.checkpoint: the model's pixel range, 10 to 40"):
        fedsense.profile("data=yolo", "data.root=night-survey", "model.checkpoint=start.pt")


def test_run_resumes_only_with_the_range_that_it_began_with(config):
    initial_state = DetectionTask(config(*RUN_OVERRIDES)).get_initial_state()
    assert DetectionTask(config(*RUN_OVERRIDES), initial_state).get_initial_state() == initial_state
    del initial_state["pixel_range"]  # as in a checkpoint from before ranges were recorded
    with pytest.raises(BadInputError, match=r"resume: the run began with the upper 8 bits .* 7690 to 7900"):
        DetectionTask(config(*RUN_OVERRIDES), initial_state)
