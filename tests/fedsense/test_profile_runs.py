"""`fedsense profile runs=DIRECTORY`, on fabricated run directories."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from matplotlib.figure import Figure

import fedsense
from fedsense.commands.profile_runs import read_runs
from server_app.inputs.record import Fingerprint, write_fingerprints
from strategies.errors import BadInputError
from tests.support.learning_curves import CURVE, SETTINGS, write_run, write_runs
from tests.support.run_files import read_table

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format_1"
CUSTOM_OVERRIDES = "mission=aerial", "mission.radio.model_mib=null", "wire_bits=8", "train.image_size=64"
NO_TORCH_MAIN = "import sys; from fedsense.cli import main; main(); assert 'torch' not in sys.modules"


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Return the path for the runs. Figures are not rendered in this process, to save time."""
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)
    return tmp_path / "sweep"


def profile_mission(*overrides):
    return yaml.safe_load((fedsense.profile("runs=sweep", *overrides) / "mission" / "profiled.yaml").read_text())


def run_without_torch(*arguments):
    command = [sys.executable, "-c", NO_TORCH_MAIN, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def find_command(output, label):
    """Return the arguments of the command that `output` gives after `label`."""
    return next(shlex.split(line.removeprefix(label))[1:] for line in output.splitlines() if line.startswith(label))


@pytest.mark.slow
def test_the_printed_commands_use_the_curve_and_the_settings_of_the_runs(tmp_path, sweep):
    write_runs(sweep, *CUSTOM_OVERRIDES)
    output = run_without_torch("profile", "runs=sweep", "out=my profile")
    run_without_torch(*find_command(output, "Plan with:"), "out=plan")
    plan = json.loads((tmp_path / "plan" / "plan.json").read_text())
    [score] = [row["value"] for row in plan["constraints"] if row["name"] == "predicted mAP50"]
    assert (plan["schedule"], plan["wire_bits"], plan["broken"]) == ("accumulate", 8, [])
    assert score == pytest.approx(0.56, abs=0.005)

    config = yaml.safe_load(run_without_torch(*find_command(output, "Run with:"), "--cfg", "job"))
    run_config = yaml.safe_load((sweep / "0" / "config.yaml").read_text())
    for key in ("data", "partition", "model", "train", "server", "wire_bits"):
        assert config[key] == run_config[key]
    assert config["mission"]["convergence"]["target_map50"] == 0.56


def test_the_mission_is_that_of_the_runs_with_the_fitted_curve(sweep):
    write_runs(sweep, *CUSTOM_OVERRIDES)
    mission = profile_mission("mission.battery.capacity_wh=70")
    assert mission["flight"]["min_altitude_m"] == 23
    assert mission["battery"]["capacity_wh"] == 70
    assert mission["radio"]["model_mib"] == 9.9
    assert mission["schedule"] == "accumulate"
    assert set(mission["accumulation"].values()) == {None}
    curve = mission["convergence"]["learning_curve"]
    assert curve["half_score_images"] == pytest.approx(CURVE.half_score_images, rel=0.05)


@pytest.mark.slow
def test_a_named_mission_replaces_that_of_the_runs(sweep):
    write_runs(sweep, *CUSTOM_OVERRIDES)
    assert profile_mission("mission=paper")["flight"]["min_altitude_m"] == 8
    with pytest.raises(BadInputError, match="the mission has 1 UAVs, but the runs have 2"):
        profile_mission("mission.uavs=[{x_m: 70, y_m: 70, length_m: 200, width_m: 200}]")


@pytest.mark.slow
def test_runs_with_different_batteries_need_a_choice(sweep):
    write_runs(sweep)
    write_run(sweep / "battery", SETTINGS[0], "mission.battery.capacity_wh=70")
    with pytest.raises(BadInputError, match=r"differ in mission.battery.capacity_wh \(null, 70\); set these keys"):
        profile_mission()
    assert profile_mission("mission.battery.capacity_wh=90")["battery"]["capacity_wh"] == 90


def test_unfinished_runs_are_skipped_and_counted(sweep, capsys):
    write_runs(sweep)
    write_run(sweep / "<b>interrupted", SETTINGS[0], status="interrupted", evaluated_on="test")
    (sweep / "failed").mkdir()
    (sweep / "failed" / "job.json").write_text("{}")
    directory = fedsense.profile("runs=sweep")
    assert "8 at 8 settings, and 2 skipped" in capsys.readouterr().out
    assert "&lt;b&gt;interrupted" in (directory / "report.html").read_text()
    columns = "trained_images", "distinct_images", "rounds"
    points = [tuple(int(row[column]) for column in columns) for row in read_table(directory, "learning_curve")]
    assert points == list(SETTINGS)


@pytest.mark.parametrize(
    ("overrides", "summary_values", "expected"),
    [
        ((), {}, [600, 1000, 1200]),
        ((), {"sensors": "real"}, [600, 1000, 2000]),
        (("schedule=sequential",), {}, [600, 1200, 1200]),
        (("schedule=sequential",), {"sensors": "real"}, [600, 4000, 8000]),
        (("schedule=sequential",), {"dataset": {}}, [600, 1200, 1200]),
    ],
)
def test_distinct_images_are_limited_by_training_and_the_dataset(sweep, overrides, summary_values, expected):
    write_runs(sweep, *overrides, settings=[(600, 800, 4), (4000, 1000, 4), (8000, 2000, 4)], **summary_values)
    assert read_runs(sweep).observations.distinct_images.tolist() == expected


def test_runs_of_several_schedules_leave_the_schedule_open(sweep):
    write_runs(sweep)
    write_run(sweep / "sequential", SETTINGS[0], "schedule=sequential")
    assert read_runs(sweep).schedule is None


def test_runs_of_format_1_give_a_mission_with_the_keys_for_a_target(sweep):
    for workload in (6, 9, 12, 18, 24, 36):
        directory = shutil.copytree(FORMAT_1 / "uav_sweep" / "0", sweep / str(workload))
        summary = json.loads((directory / "summary.json").read_text())
        summary |= {"evaluated_on": "validation", "map50": workload / (workload + 20)}
        (directory / "summary.json").write_text(json.dumps(summary))
        devices = (directory / "devices.csv").read_text()
        (directory / "devices.csv").write_text(devices.replace(",234,6,", f",234,{workload},"))
    mission = profile_mission()
    curve = mission["convergence"]["learning_curve"]
    assert curve["trained_images_range"] == [30, 180]  # five of the six uploads succeeded
    assert curve["distinct_images_range"] == [12, 12]
    assert mission["schedule"] == "sequential"
    assert mission["convergence"]["target_map50"] is None
    assert mission["accumulation"]["rounds"] is None


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("validation=false", "1 of the 9 finished runs were scored on test data.*validation=true"),
        ("train.learning_rate=0.1", r"differ in train.learning_rate \(0.016, 0.1\)"),
        ("partition=site", "differ in partition._target_"),
        ("mission.camera.exposure_s=0.01", "differ in mission.camera.exposure_s"),
        ("mission.uavs=[{x_m: 70, y_m: 70, length_m: 200, width_m: 200}]", r"differ in devices \(2, 1\)"),
    ],
)
def test_a_run_that_is_not_comparable_is_rejected(sweep, override, message):
    write_runs(sweep)
    write_run(sweep / "other", SETTINGS[0], override)
    with pytest.raises(ValueError, match=message):
        read_runs(sweep)


def test_runs_on_a_dataset_that_has_changed_are_rejected(sweep):
    write_runs(sweep, "data=yolo", "data.root=.", "+data.train=500", settings=SETTINGS[:2])
    for name in "01":
        write_fingerprints(sweep / name, {"data.root": Fingerprint(source=".", digest=name * 16)})
    with pytest.raises(BadInputError, match=r"the content of their input files \(data.root@00000000, "):
        profile_mission()


@pytest.mark.slow
def test_a_directory_without_enough_detector_runs_is_rejected(sweep):
    with pytest.raises(BadInputError, match=r"^runs: the directory .* does not exist"):
        profile_mission()
    sweep.mkdir()
    with pytest.raises(BadInputError, match=r"^runs: .* contains no run"):
        profile_mission()
    write_run(sweep / "running", SETTINGS[0], status="running")
    with pytest.raises(BadInputError, match=r"no finished detector run.*its status is running"):
        profile_mission()
    write_runs(sweep, settings=SETTINGS[:5])
    with pytest.raises(BadInputError, match=r"at least 6 finished runs.*Skipped runs: 1"):
        profile_mission()
    shutil.copytree(FORMAT_1 / "finished", sweep / "sensing")
    with pytest.raises(BadInputError, match="is a sensing run"):
        profile_mission()
    assert not sweep.with_name("runs").exists()


def test_a_table_from_a_spreadsheet_gives_the_same_amounts(sweep):
    write_runs(sweep, settings=[(960, 400, 4)])
    file = sweep / "0" / "devices.csv"
    header, *rows = file.read_text().replace(",", ";").splitlines()
    file.write_text("\r\n".join(["\ufeff" + header.title(), *(f"{row},00" for row in reversed(rows))]))
    assert [column.item() for column in read_runs(sweep).observations.amounts] == [960, 400, 4]


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("4,1,120,200\n", "", "one row for each of 4 rounds and 2 UAVs"),
        ("4,1,120,200\n", "4,0,120,200\n", "one row for each of 4 rounds and 2 UAVs"),
        ("4,1,120,200\n", "4,1,,200\n", "trained is '' in round 4"),
        ("trained", "images", "needs each of the columns"),
        ("stored", "images", "lacks the column stored"),
    ],
)
def test_a_damaged_table_is_rejected(sweep, old_text, new_text, message):
    write_runs(sweep, settings=[(960, 400, 4)])
    file = sweep / "0" / "devices.csv"
    file.write_text(file.read_text().replace(old_text, new_text))
    with pytest.raises(ValueError, match=f"devices.csv.*{message}"):
        read_runs(sweep)
