"""A run on real ground whose checkpoint has the mission and the plan as commit 1cb4d1f stored them."""

import json
from pathlib import Path

import numpy as np
import pytest

import fedsense
from learning.detection.training import DetectorTrainer, DetectorUpdate
from server_app.tasks.detection import DetectionTask
from tests.support.run_files import TINY_MISSION, read_summary, read_table
from tests.support.small_runs import interrupt_run, read_files

pytestmark = pytest.mark.usefixtures("no_figures")

OVERRIDES = (*TINY_MISSION[:5], "schedule=continuous", "wire_bits=8", "eval_every=0", "rounds=5", "checkpoint_s=0")


@pytest.mark.slow
def test_the_run_resumes_with_its_stored_plan_and_keeps_its_files(monkeypatch, capsys):
    initial_state = json.loads((Path(__file__).parents[1] / "fixtures/format_1/ground_decided.json").read_text())
    monkeypatch.setattr(
        DetectorTrainer, "train_epoch", lambda _, start, *__: DetectorUpdate(np.zeros_like(start), loss=1)
    )
    with monkeypatch.context() as patch:
        patch.setattr(DetectionTask, "get_initial_state", lambda _: initial_state)
        interrupt_run(fedsense.run, *OVERRIDES, "out=run", round_count=2)
    Path("run/flights").mkdir()
    Path("run/flights/uav-0-sortie-01.plan").write_text("stored sortie")
    Path("run/plan.json").write_text(json.dumps({"format": 1}))
    stored_files = read_files("run/flights")

    interrupt_run(fedsense.run, "resume=run", round_count=4)
    directory = fedsense.run("resume=run")

    last_rows = read_table(directory, "devices")[-2:]
    assert [float(row["altitude_m"]) for row in last_rows] == [8, 8]
    assert read_summary(directory)["rounds"] == 5
    assert not any("altitude" in text or "speed" in text for text in read_summary(directory)["broken"])
    assert read_files("run/flights") == stored_files
    assert json.loads(Path("run/plan.json").read_text()) == {"format": 1}
    assert "Do not fly them" in capsys.readouterr().out
