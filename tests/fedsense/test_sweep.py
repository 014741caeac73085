"""Tests which jobs a sweep or a search runs, and in which directories. A fast formula replaces training."""

import fcntl
import json
import math
from pathlib import Path

import optuna
import pytest

import fedsense
from fedsense.commands.dispatch import COMMANDS
from fedsense.hydra_compat import create_config_loader
from fedsense.sweeping.composer import ConfigComposer
from fedsense.sweeping.job_records import compute_identity
from fedsense.sweeping.request import SweepRequest
from server_app.config.composition import compose_config, resolve_config
from server_app.output.directory import OutputConfig, OutputDirectory
from strategies.errors import BadInputError, RunError


@pytest.fixture
def run_configs(monkeypatch):
    """The configs of the executed jobs. Accuracy peaks at a learning rate of 0.01, and one above 1 fails."""
    configs = []

    def write_fake_run(config):
        configs.append(config)
        directory = OutputDirectory.create(OutputConfig(name="run", out=config.out))
        rate = config.train.learning_rate
        if rate > 1:
            raise FloatingPointError("too fast")
        accuracy = 1 - abs(math.log10(rate) + 2) / 10 + config.seed / 100
        directory.write_file("summary.json", json.dumps({"status": "completed", "accuracy": accuracy}).encode())

    monkeypatch.setitem(COMMANDS, "run", write_fake_run)
    return configs


def run_sweep(line, command="run"):
    return [directory.name for directory in fedsense.sweep(command, *line.split(), "hydra/launcher=basic")]


@pytest.mark.slow
def test_a_repeat_runs_only_what_is_new_whatever_its_order(run_configs):
    assert run_sweep("seed=0,1 fraction=1 out=s") == ["0", "1"]
    Path("s/0").rename("s/first")
    Path("s/2").mkdir()  # not a job directory
    assert run_sweep("out=s fraction=1.0 seed=2,1,0,3,3") == ["0", "1", "first", "3", "3"]
    assert [config.seed for config in run_configs] == [0, 1, 2, 3]
    assert run_sweep("seed=0 rounds=5 out=s") == ["4"]


@pytest.mark.slow
def test_a_changed_file_or_order_of_devices_is_another_job(run_configs):
    Path("custom/server").mkdir(parents=True)
    for rate, name in ((1, "0"), (2, "1"), (1, "0")):
        Path("custom/server/custom.yaml").write_text(f"rate: {rate}")
        assert run_sweep("--config-dir custom server=custom out=s") == [name]
    assert compute_identity("run", {"fleet": {"a": 1, "b": 2}}) != compute_identity("run", {"fleet": {"b": 2, "a": 1}})


@pytest.mark.slow
def test_jobs_that_share_their_groups_get_the_same_configs_as_single_runs():
    Path("custom/extra").mkdir(parents=True)
    Path("custom/extra/some.yaml").write_text("twice: [1, '${seed}']")
    searchpath = f"hydra.searchpath=[file://{Path('custom').resolve()}]"
    composer = ConfigComposer(SweepRequest.from_arguments("run", [searchpath]))
    for line in (
        "policy.power_w=0.5 policy=fixed seed=3 +extra=some",
        "policy=fixed +extra=some",
        "policy=fixed policy={power_w:0.2} ~train.stacked +train.more=1 +extra=some",
        "train.local_steps=2 train={local_steps:3} fraction=0.5 name=at${fraction}",
        "scenario=uav planner=ao mission.uavs.0.x_m=80 drone=small",
        "seed=0",
    ):
        assert composer.compose_job(line.split(), 0) == resolve_config(compose_config([searchpath, *line.split()]))
    Path("custom/extra/named.yaml").write_text("after: ${hydra:job.override_dirname}")
    for seed in (1, 2):
        assert composer.compose_job(["+extra=named", f"seed={seed}"], 0)["extra"] == {
            "after": f"+extra=named,seed={seed}"
        }
    with pytest.raises(BadInputError, match="sede"):
        composer.compose_job(["sede=1"], 0)


def test_failures_are_reported_and_retried(run_configs):
    for _ in range(2):
        with pytest.raises(RunError, match=r"1 of 2 jobs failed:\n  s/0  train.learning_rate=2: .*too fast"):
            run_sweep("train.learning_rate=2,0.1 out=s")
    assert [config.train.learning_rate for config in run_configs] == [2, 0.1, 2]


@pytest.mark.slow
def test_without_out_a_sweep_is_new_and_prints_how_to_continue(run_configs, capsys):
    run_sweep("seed=0")
    run_sweep("seed=0")
    out_override = next(word for word in capsys.readouterr().out.split() if word.startswith("out="))
    run_sweep(f"seed=0 {out_override}")
    assert len(run_configs) == len(list(Path("runs").iterdir())) == 2


@pytest.mark.slow
def test_the_directory_of_another_job_or_sweep_is_rejected(run_configs):
    assert run_sweep("seed=0,1 out=seed${seed}") == run_sweep("seed=0,1 out=seed${seed}") == ["seed0", "seed1"]
    assert run_sweep("seed=5 out=job${hydra:job.num}") == ["job0"]
    with pytest.raises(BadInputError, match="seed1 belongs to a job with another config"):
        run_sweep("seed=1,2 rounds=5 out=seed${seed}")
    assert [config.seed for config in run_configs] == [0, 1, 5, 2]
    with pytest.raises(BadInputError, match="already contains config"):
        run_sweep("seed=0,1 out=seed0")
    run_sweep("out=s")
    with pytest.raises(BadInputError, match="contains a sweep"):
        fedsense.run("out=s")
    with Path("s/.sweep").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(BadInputError, match="still running"):
            run_sweep("out=s")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("seed=0,1 sed=1", "sed: there is no such key"),
        ("seed=0,1 out=", "out: the path is empty"),
        ("seed=range(200) rounds=range(200)", "40,000 jobs"),
        ("seed=0,1 rounds", "rounds is neither"),
        ("fraction=interval(0,1)", "needs a search"),
        ("hydra.sweep.dir=s", "set by out"),
        ("seed=0,1 search.maximise=accuracy", "needs a key to vary"),
        ("rounds=1,2 search.trials=3", "either search.minimise"),
        ("rounds=1,2 search.maximise=accuracy search.trails=3", "search.trails: there is no such key"),
        ("fraction=tag(log,interval(0,1)) search.maximise=accuracy", "fraction: "),
    ],
)
def test_bad_input_is_reported_and_creates_no_files(line, message):
    with pytest.raises(BadInputError, match=message):
        run_sweep(line)
    assert not list(Path().iterdir())


def test_a_missing_launcher_says_what_to_install(monkeypatch):
    monkeypatch.setattr(type(create_config_loader(None)), "get_group_options", lambda *_: ["basic", "joblib"])
    with pytest.raises(BadInputError, match="pip install hydra-ray-launcher"):
        fedsense.sweep("plan", "hydra/launcher=ray")


@pytest.mark.slow
def test_a_search_tolerates_failures_and_resumes(run_configs, capsys, monkeypatch):
    line = "train.learning_rate=tag(log,interval(1e-8,1e3)) search.maximise=accuracy search.batch=2 out=s"
    run_sweep(f"{line} search.trials=3")
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    monkeypatch.setattr(optuna, "create_study", lambda **_: study)
    with pytest.raises(RunError, match="too fast"):
        run_sweep(f"{line} search.trials=12")
    saved = json.loads(Path("s/search.json").read_text())
    values = [trial["value"] for trial in saved["trials"]]
    finished = [config.train.learning_rate for config in run_configs if config.train.learning_rate <= 1]
    assert len(finished) == len(set(finished)) == 12 - values.count(None)
    assert saved["best"]["value"] == max(filter(None, values))
    assert study.best_trial.number == saved["best"]["trial"]
    assert [trial.value == math.inf for trial in study.trials] == [value is None for value in values]
    assert saved["best"]["overrides"][0] in capsys.readouterr().out.rpartition("Best values")[2]
    assert all(config.validation for config in run_configs)


@pytest.mark.slow
def test_a_search_averages_seeds_and_samples_within_its_space(run_configs):
    line = "rounds=range(2,9,3) policy=fixed,random devices=int(interval(2,4)) seed=0,2 validation=false out=s"
    best = run_sweep(f"{line} train.learning_rate=0.01 search.minimise=accuracy search.trials=2")
    assert best == ["0", "1"]
    assert json.loads(Path("s/search.json").read_text())["best"]["value"] == pytest.approx(1.01)
    assert all(
        config.rounds in (2, 5, 8) and config.devices in (2, 3, 4) and not config.validation for config in run_configs
    )
    Path("s/search.json").unlink()
    with pytest.raises(BadInputError, match="no metric acuracy; it has accuracy"):
        run_sweep(f"{line} train.learning_rate=0.01 search.minimise=acuracy search.trials=1")


def test_a_plan_that_violates_a_constraint_is_never_the_best(monkeypatch):
    def write_fake_plan(config):
        directory = OutputDirectory.create(OutputConfig(name="plan", out=config.out))
        plan_values = {"total_time_s": config.wire_bits, "broken": ["energy"] if config.wire_bits == 8 else []}
        directory.write_file("plan.json", json.dumps(plan_values).encode())
        directory.write_file("report.html", b"")

    monkeypatch.setitem(COMMANDS, "plan", write_fake_plan)
    (best,) = run_sweep("wire_bits=8,32 search.minimise=total_time_s search.trials=5 out=s", "plan")
    assert len(list(Path("s").glob("*/plan.json"))) == 2
    assert json.loads(Path("s", best, "plan.json").read_text())["total_time_s"] == 32


@pytest.mark.slow
def test_a_config_file_may_choose_the_launcher():
    Path("custom.yaml").write_text("defaults: [plan, {override hydra/launcher: submitit_slurm}, _self_]")
    for arguments, launcher in ((["--config-dir", ".", "--config-name", "custom"], "Slurm"), ([], "Joblib")):
        composer = ConfigComposer(SweepRequest.from_arguments("plan", arguments))
        composer.compose_job([], 0)
        assert composer.resolve_launcher_config(Path())["_target_"].endswith(f".{launcher}Launcher")


@pytest.mark.slow
def test_another_search_does_not_overwrite_the_first(run_configs):
    search = "search.maximise=accuracy out=s train.learning_rate=interval(0.001,{}) search.trials={}"
    run_sweep(search.format(0.1, 2))
    record = Path("s/search.json").read_bytes()
    for other, message in (((0.2, 2), "another search"), ((0.1, 1), "2 trials already")):
        with pytest.raises(BadInputError, match=message):
            run_sweep(search.format(*other))
    assert Path("s/search.json").read_bytes() == record
