import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fedsense
from fedsense.comparing import figure_style, report, report_writer
from fedsense.comparing.comparison import compare_results
from fedsense.comparing.curve_plots import plot_curves
from fedsense.comparing.discovery import find_results
from fedsense.comparing.figures import build_plots
from fedsense.comparing.labels import build_labels
from fedsense.comparing.notes import generate_notes
from fedsense.comparing.quantities import ACCURACY, ROUND
from fedsense.comparing.settings import extract_settings
from server_app.config.composition import compose_config, resolve_config
from strategies.errors import BadInputError
from tests.support.run_files import read_summary, read_table
from tests.support.synthetic_results import write_run


@pytest.fixture
def run_report(monkeypatch, capsys):
    """Return a function that writes a report without plots, and returns the rows of groups.csv by label and stdout."""
    monkeypatch.setattr(report_writer, "build_plots", lambda _: [])

    def write_and_capture_report(*directories, **options):
        capsys.readouterr()
        directory = report(*directories or ["in"], **options)
        return {row["group"]: row for row in read_table(directory, "groups")}, capsys.readouterr().out

    return write_and_capture_report


@pytest.mark.slow
def test_real_runs_and_plans_are_compared_without_torch(no_figures):
    runs = [
        fedsense.run("rounds=2", "devices=2", "model=mlp", f"seed={seed}", f"out=in/deep/{seed}") for seed in (0, 1)
    ]
    plan = fedsense.plan("schedule=sequential", "out=in/plan")
    Path("in/deep/loop").symlink_to(Path("in").resolve())
    code = "import sys; from fedsense.cli import main; main(); assert 'torch' not in sys.modules"
    command = [sys.executable, "-W", "error::UserWarning", "-c", code, "report", "in", "--out", "out", "in/deep/0"]
    stdout = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    sensing_row, plan_row = read_table(Path("out"), "groups")
    first, second = (read_summary(run)["accuracy"] for run in runs)
    assert (sensing_row["group"], sensing_row["n"], plan_row["group"]) == ("policy=paper", "2", "planner=exact")
    assert float(sensing_row["accuracy_mean"]) == pytest.approx((first + second) / 2)
    assert float(sensing_row["accuracy_sd"]) == pytest.approx(abs(first - second) / 2**0.5)
    assert float(plan_row["total_time_s_mean"]) == json.loads((plan / "plan.json").read_text())["total_time_s"]
    assert f"{50 * (first + second):.2f} ± " in stdout
    comparisons = compare_results(find_results(["in"])[0])
    assert [list(generate_notes(comparison)) for comparison in comparisons] == [[], []]
    pdfs = [file.read_bytes() for file in Path("out").glob("*.pdf")]
    assert len(pdfs) == 6
    for pdf in pdfs:
        assert (b"/FontFile2" in pdf, b"/Type3" in pdf, b"/Subtype /Image" in pdf) == (True, False, False)
        assert b"/MediaBox [ 0 0 244.8 " in pdf
    assert set(re.findall(r'(?:src|href)="(.{5})', Path("out/report.html").read_text())) == {"data:"}


def format_labels(*configs):
    labels, implied = build_labels(list(map(extract_settings, configs)))
    return [" ".join(sections.values()) for sections in labels] + implied


@pytest.mark.slow
@pytest.mark.parametrize(
    "labels",
    [
        {
            "policy=budget policy.energy_j=50": "policy=budget policy.energy_j=50 data=digits",
            "policy=aligned data=mnist data.root=/a/b/c/d": "policy=aligned data=mnist",
        },
        {"fleet=structured": "fleet=structured", "fleet.max_samples=9": "fleet=paper fleet.max_samples=9"},
        {
            "scenario=uav model=yolo11s": "planner=exact model=yolo11s drone=null",
            "scenario=uav planner=random_bandwidth drone=small": "planner=random_bandwidth model=yolo11n drone=small",
        },
    ],
)
def test_labels_name_options_and_omit_derived_keys(labels):
    assert format_labels(*(resolve_config(compose_config(overrides.split())) for overrides in labels)) == list(
        labels.values()
    )


def test_labels_are_short_and_distinct():
    baseline = dict.fromkeys("abcd", 1)
    labels = format_labels(baseline, *(baseline | {key: 2} for key in baseline))
    assert labels == ["a=1", "a=2", "b=2", "c=2", "d=2", "a=1", "b=1", "c=1", "d=1"]
    assert format_labels(*({"data": {"root": f"/home/me/{site}/data"}} for site in "ab")) == [
        "data.root=…/a/data",
        "data.root=…/b/data",
    ]
    assert format_labels(*({"mission": dict.fromkeys("abcde", n)} for n in (1, 2)))[1] == "mission.a=2 (+4 more)"
    assert (
        format_labels({"model": {"_target_": "one.Net"}}, {"model": {"_target_": "two.Net"}})[0]
        == "model._target_=one.Net"
    )
    assert len(set(format_labels(*({"train": {"text": "x" * 99 + end}} for end in "ab")))) == 2


def test_a_key_of_an_option_that_no_run_sets_is_labelled_null():
    labels = format_labels(*({"data": {"_target_": f"learning.{name}"}} for name in ("arrays.arrays", "mnist.digits")))
    assert "data.rescale=null" in labels[0].split()


def test_only_seeds_are_averaged(run_report):
    write_run("in/0", [0.6], seed=0, name="a", checkpoint_s=1, eval_every=5, fraction=1)
    write_run("in/1", [0.7], seed=1, name="b", resume="/x", deadline_s=9, fraction=1.0, planner={"seed": 1})
    write_run("in/2", [0.1], seed=2, fraction=0.5)
    write_run("in/3", [0.2], seed=3, fraction=1, summary={"evaluated_on": "validation"})
    write_run("in/4", [0.3], seed=4, fraction=1, summary={"code": "bbbb"})
    groups, stdout = run_report()
    assert {label: (row["seeds"], row["accuracy_sd"][:5]) for label, row in groups.items()} == {
        "fraction=1 validation=false code=aaaa": ("0 1", "0.070"),
        "fraction=1 validation=false code=bbbb": ("4", ""),
        "fraction=0.5 validation=false": ("2", ""),
        "fraction=1 validation=true": ("3", ""),
    }
    for note in ("2 versions of the code", "some on validation data", "not all over the same seeds"):
        assert note in stdout


def test_a_seed_counts_once_unless_it_has_two_names(run_report):
    write_run("in/best", [0.9], modified_s=1)
    write_run("in/latest", [0.5], modified_s=2)
    write_run("in/interrupted", [0.7], modified_s=3, summary={"status": "interrupted"})
    groups, stdout = run_report()
    assert [(row["n"], row["accuracy_mean"]) for row in groups.values()] == [("1", "0.5")]
    assert "Excluded: 2 more" in stdout
    assert "1 ended with another result than the run that counts (in/best)" in stdout
    write_run("in/other", [0.8], name="edited")
    assert list(run_report()[0]) == ["policy=Policy name=run", "policy=Policy name=edited"]


def test_runs_below_the_target_make_the_cost_a_lower_bound(run_report):
    scores = {1: [(0.8, 0.7, 0.9), (0.1, 0.2, 0.9)], 2: [(0.9, 0.9, 0.9), (0.1, 0.1, 0.1)], 3: [(0.1, 0.1, 0.1)]}
    for devices, seeds in scores.items():
        for seed, run_scores in enumerate(seeds):
            write_run(f"in/{devices}-{seed}", run_scores, devices=devices, seed=seed)
    write_run("in/diverged", [0.1, 0.1], devices=2, seed=2, summary={"status": "diverged"})
    write_run("in/running", [0.9], devices=3, seed=1, summary={"status": "running"})
    groups, stdout = run_report(target=0.8)
    columns = "n", "reached", "tried", "energy_j_to_target_mean", "energy_j_to_target_above"
    assert [tuple(map(row.get, columns)) for row in groups.values()] == [
        ("2", "2", "2", "20.0", ""),
        ("2", "1", "3", "", "20.0"),
        ("1", "0", "1", "", ""),
    ]
    for line in (r"2 of 2 +20.00 ± 14.14", r"1 of 3 +> 20.00", r"0 of 1 +not reached", r"2 \+1 diverged"):
        assert re.search(line, stdout)
    groups, stdout = run_report()
    assert groups["devices=1"]["target"] == "0.85"  # 95% of 0.9 is 0.855
    assert "To reach 85% test accuracy (95% of the best" in stdout


def test_unfinished_and_corrupt_directories_are_listed(run_report):
    write_run("in/0", [0.1, 0.2, 0.3, 0.4])
    write_run("in/1", [None, 0.4, None, 0.8], seed=1)
    with (write_run("in/2", [0.5], devices=2, summary={"status": "running"}) / "rounds.csv").open("a") as file:
        file.write("2,2,20,1.0,0.")
    write_run("in/3", [], devices=3, summary={"status": "failed", "error": "out of memory"})
    write_run("in/4", seed=4, summary={"rounds": 3})
    (write_run("in/5", seed=5) / "summary.json").write_text("{")
    Path("in/6").mkdir()
    Path("in/6/job.json").touch()
    _, stdout = run_report(out="out")
    curves = [(row["round"], row["n"], float(row["accuracy_mean"])) for row in read_table(Path("out"), "curves")]
    assert curves == [("2", "2", pytest.approx(0.3)), ("4", "2", pytest.approx(0.6)), ("1", "1", 0.5)]
    assert [row["in_mean"] for row in read_table(Path("out"), "runs")] == ["True", "True", "False", "False"]
    for text in ("1 running (in/2)", "1 failed (in/3)", "in/4: rounds.csv", "in/5: ", "in/6: ", "different rounds"):
        assert text in stdout
        assert text.rstrip(": ").partition(":")[0] in Path("out/report.html").read_text()
    with figure_style.use_publication_style():
        assert all(plot.pages for plot in build_plots(compare_results(find_results(["in"])[0])[0]))


def test_missions_are_compared_by_map50_and_mission_time(run_report):
    for seed in (1, 2):
        directory = write_run(f"in/{seed}", seed=seed, mission={}, summary={"synthetic": True})
        rows = f"1,{60 * seed},5,1,0.2\n2,{120 * seed},9,1,0.4\n"
        (directory / "rounds.csv").write_text("round,mission_time_s,energy_j,train_loss,map50\n" + rows)
    groups, stdout = run_report(target=0.3)
    assert [row["mission_time_s_to_target_mean"] for row in groups.values()] == ["180.0"]
    assert "3.000 ± 1.414" in stdout
    assert "synthetic" in stdout


@pytest.mark.parametrize(("devices", "fractions", "sizes"), [(5, 2, [5, 5]), (9, 1, [5, 4])])
def test_many_groups_are_drawn_in_panels_of_distinct_lines(devices, fractions, sizes):
    for index in range(devices * fractions):
        write_run(f"in/{index}", [index / 20, 0.9], devices=index % devices, fraction=index // devices)
    with figure_style.use_publication_style():
        panels = [
            figure.axes[0]
            for figure in plot_curves(compare_results(find_results(["in"])[0])[0].groups, ROUND, ACCURACY)
        ]
    assert [len({line.get_color() for line in axes.lines}) for axes in panels] == sizes
    starts = sorted(line.get_ydata()[0] for axes in panels for line in axes.lines)
    assert starts == pytest.approx([5 * index for index in range(sum(sizes))])
    assert len({axes.get_ylim() for axes in panels}) == 1


def test_bad_input_is_rejected_and_nothing_is_overwritten(run_report):
    write_run("in")
    write_run("newer/0", summary={"format": 2, "status": "paused"})
    Path("existing").mkdir()
    Path("existing/runs.csv").write_text("existing")
    for directories, options, message in (
        (["in", "newer"], {}, "of format 2, and this fedsense reads format 1"),
        (["in", "absent"], {}, "the directory 'absent' does not exist"),
        (["in", "existing"], {}, "existing contains no run or plan"),
        (["in"], {"target": 90}, "such as 0.9"),
        (["in"], {"out": "existing"}, "already contains runs.csv"),
        (["in"], {"out": "in"}, "already contains config.yaml"),
    ):
        with pytest.raises(BadInputError, match=message):
            report(*directories, **options)
    assert [file.read_text() for file in Path("existing").iterdir()] == ["existing"]
    assert not Path("runs").exists()
    assert report("in") != report("in")


def test_the_order_of_a_fleet_and_a_pinned_seed_are_settings(run_report):
    for seed, names in enumerate(("ab", "ba")):
        write_run(Path(f"order/{seed}"), seed=seed, fleet={"groups": {name: {"share": 1} for name in names}})
    Path("order/loop").symlink_to("loop")
    assert set(run_report("order")[0]) == {"fleet.groups=[a,b]", "fleet.groups=[b,a]"}
    for seed in range(3):
        write_run(Path(f"pinned/{seed}"), seed=seed, partition={"seed": 0})
        write_run(Path(f"derived/{seed}"), seed=seed, partition={"seed": seed})
    assert [[row["n"] for row in run_report(name)[0].values()] for name in ("pinned", "derived")] == [["3"], ["3"]]
