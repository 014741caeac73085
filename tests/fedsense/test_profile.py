"""The `fedsense profile` command."""

import json
import subprocess
import sys

import pytest
import yaml

import fedsense
from learning.detection.detector import export_checkpoint, yolo11
from learning.detection.evaluation import DetectorEvaluator
from strategies.errors import BadInputError
from tests.support.learning_curves import write_runs
from tests.support.yolo_datasets import NAMES_YAML, write_dataset

QUICK_OVERRIDES = "train.image_size=64", "timed_images=8", "data.train=8"
ROWS = [
    (speed, gsd, 0.97 - 0.01 * speed - 0.03 * gsd - 0.002 * speed * gsd)
    for speed in (1, 2.5, 4)
    for gsd in (0.5, 1, 1.5)
]
CLEAN_CSV = "speed_mps,gsd_cm,confidence\n" + "".join(
    f"{speed},{gsd},{confidence}\n" for speed, gsd, confidence in ROWS
)


def profile_measurements(tmp_path, text, *overrides):
    (tmp_path / "flights.csv").write_bytes(text.encode())
    directory = fedsense.profile("measurements=flights.csv", *QUICK_OVERRIDES, *overrides)
    return directory, yaml.safe_load((directory / "mission" / "profiled.yaml").read_text())


@pytest.mark.slow
def test_measurements_become_a_mission_that_plans_inside_their_range(tmp_path, monkeypatch):
    monkeypatch.setattr("fedsense.commands.profile_detector.measure_sample_time_s", lambda *_: 0.08)
    directory, mission = profile_measurements(
        tmp_path, CLEAN_CSV, "mission.radio.model_mib=null", "+mission.uavs.0.compute.cycles_per_sample=9e9"
    )
    assert list(mission["detection"]["coefficients"].values()) == pytest.approx(
        [0.97, -0.01, -0.03, 0, -0.002, 0], abs=1e-9
    )
    assert (mission["detection"]["speed_range_mps"], mission["detection"]["gsd_range_cm"]) == ([1, 4], [0.5, 1.5])
    assert mission["compute"]["cycles_per_sample"] == 0.08 * 5e8
    command = [sys.executable, "-m", "fedsense", "plan", "--config-dir", directory, "mission=profiled", "out=plan"]
    subprocess.run([*command, "schedule=sequential"], check=True)
    plan = json.loads((tmp_path / "plan" / "plan.json").read_text())
    assert [uav["scan_speed_mps"] for uav in plan["uavs"]] == pytest.approx([4, 4], abs=0.01)  # at the range's end
    assert max(uav["upload_speed_mps"] for uav in plan["uavs"]) > 4  # the range limits only the scan
    assert plan["uavs"][0]["phase_s"]["compute"] == pytest.approx(0.08 * plan["uavs"][0]["samples"])


@pytest.mark.slow
def test_a_table_from_a_spreadsheet_gives_the_same_fit(tmp_path, monkeypatch):
    monkeypatch.setattr("fedsense.commands.profile_detector.measure_sample_time_s", lambda *_: 0.08)
    rows = "".join(f'{confidence},"a, b", {gsd},{speed}\r\n\r\n' for speed, gsd, confidence in ROWS)
    spreadsheet_csv = f"\ufeffConfidence,note, GSD_cm ,speed_mps\r\n{rows},,,\r\n"
    _, expected_mission = profile_measurements(tmp_path, CLEAN_CSV)
    _, mission = profile_measurements(tmp_path, spreadsheet_csv)
    assert mission["detection"] == expected_mission["detection"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN_CSV.replace(",", ";"), "needs one column named speed_mps"),
        (CLEAN_CSV + "3,1,84\n", "line 11: confidence is '84'"),
        (CLEAN_CSV + "3,,0.8\n", "line 11: gsd_cm is ''"),
        (CLEAN_CSV + "3,1,0,8\n", "line 11: 4 cells"),
        (CLEAN_CSV[:28], "there are 0 at 0 speeds"),
    ],
)
def test_an_invalid_table_is_rejected_with_its_location(tmp_path, text, message):
    with pytest.raises(BadInputError, match=f"measurements: .*{message}"):
        profile_measurements(tmp_path, text)
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_confidence_is_not_measured_on_training_images(tmp_path, monkeypatch):
    measured_names = set()

    def record_images(evaluator, images):
        measured_names.update(image.name for image in images)
        return 0

    monkeypatch.setattr(DetectorEvaluator, "compute_mean_confidence", record_images)
    write_dataset(tmp_path, description="train: images/train\ntest: images/test\n" + NAMES_YAML)
    (tmp_path / "trained.pt").write_bytes(export_checkpoint(yolo11(["vehicle", "tent", "solar panel"], "n"), 64))
    directory = fedsense.profile("model.checkpoint=trained.pt", "data=yolo", "data.root=.", "timed_images=8")
    assert measured_names == set(map(str, tmp_path.glob("images/test/*")))
    assert "is 0 for every flight" in (directory / "report.html").read_text()


@pytest.mark.slow
def test_the_detector_must_be_trained_on_the_classes_of_the_dataset(tmp_path):
    with pytest.raises(BadInputError, match="give a trained detector"):
        fedsense.profile(*QUICK_OVERRIDES)
    (tmp_path / "other.pt").write_bytes(export_checkpoint(yolo11(["tent", "vehicle"], "n"), 64))
    with pytest.raises(BadInputError, match=r"not trained on the classes \['solar panel'\]"):
        fedsense.profile("model.checkpoint=other.pt", *QUICK_OVERRIDES)


@pytest.mark.slow
def test_measurements_and_runs_are_combined_in_the_mission_of_the_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("fedsense.commands.profile_detector.measure_sample_time_s", lambda *_: 0.08)
    write_runs(tmp_path / "sweep", "mission=aerial")
    _, mission = profile_measurements(tmp_path, CLEAN_CSV, "runs=sweep")
    assert mission["flight"]["min_altitude_m"] == 23
    assert mission["detection"]["speed_range_mps"] == [1, 4]
    assert mission["convergence"]["learning_curve"]["rounds_range"] == [4, 12]
