"""Sweeps, searches and reports after an input has changed or moved."""

import json
import os
import shutil
from pathlib import Path

import pytest

import fedsense
from fedsense.commands.dispatch import COMMANDS
from fedsense.comparing.comparison import compare_results
from fedsense.comparing.discovery import find_results
from fedsense.comparing.notes import generate_notes
from server_app.inputs.record import Fingerprint, read_fingerprints, write_fingerprints
from strategies.errors import BadInputError
from tests.support.run_files import read_repeatable_outputs, read_summary
from tests.support.small_runs import TABLE_RUN, interrupt_run, read_files, write_table
from tests.support.synthetic_results import write_run

pytestmark = pytest.mark.usefixtures("no_figures")

SEARCH = ("search.maximise=accuracy", "search.trials=2", "train.learning_rate=interval(0.01,0.3)", "out=sweep")


def run_sweep(*overrides):
    return [directory.name for directory in fedsense.sweep("run", *TABLE_RUN, *overrides, "hydra/launcher=basic")]


def get_groups(directory):
    (comparison,) = compare_results(find_results([directory])[0])
    return {group.label: [run.path.name for run in group.completed_runs] for group in comparison.groups}


@pytest.mark.slow
def test_changed_data_run_again_and_are_reported_apart(capsys):
    write_table()
    assert run_sweep("seed=0,1", "out=sweep") == ["0", "1"]
    files_before = read_files("sweep")
    os.utime("table.csv", (0, 0))
    assert run_sweep("seed=0,1", "out=sweep") == ["0", "1"]
    write_table(seed=1)
    assert run_sweep("seed=1,2", "out=sweep") == ["2", "3"]
    assert "table.csv has changed. Jobs that run again in new directories: 1." in capsys.readouterr().out
    assert (
        read_repeatable_outputs(Path("sweep/2"))
        == read_repeatable_outputs(fedsense.run(*TABLE_RUN, "seed=1"))
        != read_repeatable_outputs(Path("sweep/1"))
    )
    write_table("moved.csv")
    assert run_sweep("seed=0,1,2", "out=sweep", "data.root=moved.csv") == ["0", "1", "4"]
    assert files_before.items() <= read_files("sweep").items()
    old_digest, new_digest = (read_fingerprints(Path("sweep", name))["data.root"].digest[:8] for name in "02")
    assert get_groups("sweep") == {
        f"policy=paper data.root@{old_digest}": ["0", "1", "4"],
        f"policy=paper data.root@{new_digest}": ["2", "3"],
    }


@pytest.mark.slow
def test_an_interrupted_job_resumes_only_on_the_same_content(capsys):
    write_table()
    interrupt_run(run_sweep, "out=sweep")
    shutil.move("table.csv", "moved.csv")
    write_table(seed=1)
    assert run_sweep("out=sweep", "checkpoint_s=0") == ["1"]
    assert read_summary(Path("sweep/0"))["status"] == "interrupted"
    assert run_sweep("out=sweep", "checkpoint_s=0", "data.root=moved.csv") == ["0"]
    assert "resumed after round 2" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("out", ["out=sweep", "out=sweep/${seed}"])
def test_a_job_without_results_keeps_its_directory_when_its_data_are_repaired(out):
    with pytest.raises(BadInputError, match=r"the file .* does not exist"):
        run_sweep(out)
    Path("table.csv").write_text("a,b,label\n")
    with pytest.raises(BadInputError):
        run_sweep(out)
    write_table()
    assert run_sweep(out) == ["0"]


def test_a_named_directory_is_not_reused_for_changed_data():
    write_table()
    run_sweep("out=seed${seed}")
    files_before = read_files("seed0")
    write_table(seed=1)
    with pytest.raises(BadInputError, match=r"data\.root=.*table\.csv has changed since the job in .*seed0 began"):
        run_sweep("out=seed${seed}")
    assert read_files("seed0") == files_before


@pytest.mark.slow
def test_a_search_on_changed_data_keeps_the_earlier_record():
    write_table()
    run_sweep(*SEARCH)
    earlier_record = json.loads(Path("sweep/search.json").read_text())
    write_table(seed=1)
    assert set(run_sweep(*SEARCH)) <= {"2", "3"}
    trials = json.loads(Path("sweep/search.json").read_text())["trials"]
    assert [trial["folders"] for trial in trials] == [["2"], ["3"]]
    assert json.loads(Path("sweep/search-1.json").read_text()) == earlier_record
    shutil.move("table.csv", "moved.csv")
    overrides = [line.replace("table.csv", "moved.csv") for line in TABLE_RUN]
    fedsense.sweep("run", *overrides, *SEARCH, "hydra/launcher=basic")
    assert json.loads(Path("sweep/search.json").read_text())["trials"] == trials
    assert not Path("sweep/search-2.json").exists()


def test_a_search_ends_when_its_data_change_between_trials(monkeypatch):
    run = COMMANDS["run"]

    def run_and_overwrite(config):
        run(config)
        write_table(seed=1)

    write_table()
    monkeypatch.setitem(COMMANDS, "run", run_and_overwrite)
    with pytest.raises(BadInputError, match=r"sweep/1 has used another version of data\.root"):
        run_sweep(*SEARCH)


def test_a_plan_is_made_again_for_a_changed_field(monkeypatch):
    monkeypatch.setattr(
        "fedsense.commands.plan.write_and_print_plan", lambda directory, *_: directory.write_file("report.html", b"")
    )
    monkeypatch.setattr("fedsense.commands.plan.plan_mission", lambda *_: None)
    names = []
    for content in ("first", "second", "first"):
        Path("field.geojson").write_text(content)
        (directory,) = fedsense.sweep("plan", "mission.ground.file=field.geojson", "out=sweep", "hydra/launcher=basic")
        names.append(directory.name)
        assert list(read_fingerprints(directory)) == ["mission.ground.file"]
    assert names == ["0", "1", "0"]


def test_groups_with_other_settings_show_that_their_inputs_differ_too():
    for index, (devices, digest) in enumerate([(2, "a" * 32), (3, "b" * 32), (3, None)]):
        directory = write_run(f"runs/{index}", devices=devices, seed=index, modified_s=index + 1)
        if digest:
            write_fingerprints(directory, {"policy._target_": Fingerprint(source="own.Policy", digest=digest)})
    assert get_groups("runs") == {
        "devices=2 policy._target_@aaaaaaaa": ["0"],
        "devices=3 policy._target_@bbbbbbbb": ["1"],
        "devices=3 policy._target_@unknown": ["2"],
    }
    assert "the latest run has policy._target_@unknown" in " ".join(
        generate_notes(compare_results(find_results(["runs"])[0])[0])
    )


def test_runs_with_different_data_preparation_are_not_averaged():
    for version in (1, 2):
        data = {"_target_": "learning.arrays.arrays"}
        write_run(f"runs/{version}", seed=version, data=data, summary={"preparation_version": version})
    assert list(get_groups("runs").values()) == [["1"], ["2"]]
