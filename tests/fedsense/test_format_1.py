"""Run directories and sweeps that commit 1cb4d1f wrote, which have neither fingerprints nor checksums."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

import fedsense
from fedsense.commands.dispatch import COMMANDS
from fedsense.comparing.comparison import compare_results
from fedsense.comparing.discovery import find_results
from server_app.config.defaults import get_empty_defaults
from strategies.errors import BadInputError
from tests.support.run_files import TINY_MISSION, read_model_vector, read_summary, read_table
from tests.support.small_runs import read_files

pytestmark = pytest.mark.usefixtures("no_figures")

COMMAND = "data=arrays data.root=table.csv model=mlp model.hidden=[32] devices=2 rounds=4 checkpoint_s=0".split()  # noqa: SIM905
RUN_OPTIONS = ("wire_bits=8", "server=fedadam")


def compute_released_identity(values):
    """Return the identity that commit 1cb4d1f gave a job."""
    normalised_values = json.loads(
        json.dumps(values), parse_float=lambda text: float(text) if float(text) % 1 else int(float(text))
    )
    return hashlib.sha256(
        json.dumps(["run", normalised_values, json.dumps(normalised_values["fleet"])], sort_keys=True).encode()
    ).hexdigest()[:24]


@pytest.fixture(autouse=True)
def _copy_fixtures(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format_1", tmp_path, dirs_exist_ok=True)
    for file in (*tmp_path.rglob("*.yaml"), *tmp_path.rglob("*.json")):
        file.write_text(file.read_text().replace("/DATA", str(tmp_path)))
    values = json.loads(Path("sweep_config.json").read_text())
    for seed in range(3):
        file = Path(f"sweep/{seed}/job.json")
        record = json.loads(file.read_text()) | {"identity": compute_released_identity(values | {"seed": seed})}
        file.write_text(json.dumps(record))


def run_sweep(*overrides):
    directories = fedsense.sweep("run", *COMMAND, "out=sweep", *overrides, "hydra/launcher=basic")
    return [directory.name for directory in directories]


def edit_table():
    """Rename class 0, which swaps the order of the classes."""
    text = Path("table.csv").read_text()
    Path("table.csv").write_text(text.replace(",0\n", ",2\n"))


def test_a_run_resumes_after_its_original_command_and_ends_as_it_would_have(capsys):
    rounds_file = Path("interrupted/rounds.csv")
    initial_rows = read_table(rounds_file.parent, "rounds")[:2]
    rounds_file.write_bytes(rounds_file.read_bytes().replace(b"\n", b"\r\n"))
    directory = fedsense.run(*COMMAND, *RUN_OPTIONS, "resume=interrupted")
    assert "resumed after round 2" in capsys.readouterr().out
    assert read_table(directory, "rounds")[:2] == initial_rows
    assert read_table(directory, "devices") == read_table(Path("finished"), "devices")
    assert (read_model_vector(directory) - read_model_vector(Path("finished"))).abs().max() < 1e-3
    files_before = read_files("finished")
    fedsense.run(*COMMAND, *RUN_OPTIONS, "resume=finished")
    assert read_files("finished") == files_before


def test_changed_data_and_a_zeroed_checkpoint_are_still_noticed():
    edit_table()
    with pytest.raises(BadInputError, match="the data have changed"):
        fedsense.run("resume=interrupted")
    file = Path("interrupted/checkpoint.safetensors")
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(BadInputError, match=r"is damaged .*delete checkpoint"):
        fedsense.run("resume=interrupted")


@pytest.mark.slow
def test_a_half_finished_sweep_goes_on_and_detects_later_changes(capsys):
    assert run_sweep("seed=0,1,2") == ["0", "1", "2"]
    stdout = capsys.readouterr().out
    assert "2 done, 1 finished before" in stdout
    assert "resumed after round 2" in stdout
    (comparison,) = compare_results(find_results(["sweep"])[0])
    assert [run.seed for group in comparison.groups for run in group.completed_runs] == [0, 1, 2]
    assert comparison.groups[0].label.endswith(f"code={read_summary(Path('sweep/0'))['code'][:8]}")
    assert all(set(group.label_sections) <= {"policy", "preparation_version", "code"} for group in comparison.groups)
    edit_table()
    assert run_sweep("seed=0") == ["3"]


def test_optional_keys_of_later_versions_change_no_identity(monkeypatch):
    monkeypatch.setitem(get_empty_defaults(), "data.added_list", [])
    monkeypatch.setitem(get_empty_defaults(), "train.added", None)
    monkeypatch.setitem(COMMANDS, "run", lambda config: None)
    for _ in ("as released", "after its record is updated"):
        assert run_sweep("+data.added_list=[]", "+train.added=null") == ["0"]
    assert run_sweep() == ["0"]
    assert run_sweep("+data.added_list=[a]") == ["3"]


@pytest.mark.slow
def test_finished_plans_and_missions_are_recognised(monkeypatch):
    for command in ("plan", "run"):
        monkeypatch.setitem(COMMANDS, command, lambda config: pytest.fail("a finished job ran again"))
    Path("plan_sweep/0/report.html").touch()
    Path("uav_sweep/.sweep").touch()
    (plan,) = fedsense.sweep("plan", "schedule=sequential", "out=plan_sweep", "hydra/launcher=basic")
    (run,) = fedsense.sweep("run", *TINY_MISSION, "rounds=3", "checkpoint_s=0", "out=uav_sweep", "hydra/launcher=basic")
    assert (plan.name, run.name) == ("0", "0")
