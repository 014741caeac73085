"""Sweeps whose jobs run in other processes."""

import os
from pathlib import Path
from types import SimpleNamespace

import joblib
import psutil
import pytest
from hydra.core.utils import JobReturn, JobStatus

import fedsense
from fedsense.sweeping import capacity
from fedsense.sweeping.job import Job
from fedsense.sweeping.job_queue import JobHandle, JobResult
from fedsense.sweeping.launcher_config import configure_launcher
from fedsense.sweeping.launcher_process import _launch_jobs
from fedsense.sweeping.worker import _acquire_worker_index
from strategies.errors import RunError
from tests.support.network_namespace import run_offline
from tests.support.run_files import read_repeatable_outputs, read_summary

ROOT = Path(__file__).parents[2]
COMPONENTS = "tests.support.sweep_components"
QUICK_PLAN = "planner=fixed_workload", "schedule=sequential"
CLASSIFIER = {"train": {"processor": "auto"}}
DETECTOR = {"train": {"processor": "auto"}, "mission": {}}


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_a_job_matches_a_single_run_and_a_crash_fails_only_that_job(monkeypatch, capfd):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    monkeypatch.setattr(capacity, "_list_gpu_ids", list)
    shared_overrides = "rounds=2", f"objective._target_={COMPONENTS}.build_logging_objective"
    sweep_overrides = (
        *shared_overrides,
        "+objective.mode=normal,crash",
        "policy=paper,random,nonsense",
        "seed=7",
        "out=s",
    )
    Path("disable_crash").touch()
    fedsense.sweep(
        "run", *shared_overrides, "+objective.mode=crash", "policy=random", "seed=7", "out=s", "hydra/launcher=basic"
    )
    for name in ("disable_crash", "processes"):
        Path(name).unlink()
    capfd.readouterr()
    with pytest.raises(RunError, match="3 of 6 jobs failed") as failure:
        fedsense.sweep("run", *sweep_overrides)
    assert failure.value.exit_status == 1
    assert "s/3  +objective.mode=crash policy=paper: the job's process was terminated by SIGKILL" in str(failure.value)
    stdout = capfd.readouterr().out
    assert "Jobs: 2 done, 1 finished before, 3 failed." in stdout
    assert "round 2/2" not in stdout
    assert "round 2/2" in Path("s/1/job.log").read_text()
    assert {line.split()[1] for line in Path("processes").read_text().splitlines()} == {"1"}
    single_run = fedsense.run(*shared_overrides, "policy=random", "seed=7")
    assert (
        read_repeatable_outputs(Path("s/2"))
        == read_repeatable_outputs(single_run)
        != read_repeatable_outputs(Path("s/1"))
    )


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_ctrl_c_leaves_no_process_and_resumable_directories(tmp_path):
    shared_overrides = (
        "rounds=3",
        "devices=3",
        "model=mlp",
        "checkpoint_s=0",
        f"objective._target_={COMPONENTS}.build_logging_objective",
    )
    sweep_overrides = (
        *shared_overrides,
        f"server._target_={COMPONENTS}.HangsInRoundTwo",
        "train.learning_rate=1e9,0.1,0.2",
        "out=s",
    )
    script = f"""
        set -m; touch hang
        fedsense run -m {" ".join(sweep_overrides)} hydra.launcher.n_jobs=1 &
        until test -e hanging; do kill -0 $! || exit 9; sleep 0.1; done
        kill -INT -- -$!; wait $!
    """
    result = run_offline(script, tmp_path, {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ["PYTHONPATH"]])})
    assert (result.status, result.left_running) == (1, []), result.output
    assert "Jobs: 1 failed, 2 not finished. The same command skips" in result.output
    assert "Traceback" not in result.output
    assert (read_summary(Path("s/1"))["status"], read_summary(Path("s/1"))["rounds"]) == ("interrupted", 1)
    first, second = Path("processes").read_text().splitlines()
    assert first == second  # one process for both jobs
    Path("hang").unlink()
    first_row = Path("s/1/rounds.csv").read_text()
    directories = fedsense.sweep("run", *sweep_overrides, "train.learning_rate=0.1,0.2", "hydra/launcher=basic")
    assert Path("s/1/rounds.csv").read_text().startswith(first_row)  # with its wall_s, so not run again
    assert read_repeatable_outputs(directories[0]) == read_repeatable_outputs(
        fedsense.run(*shared_overrides, "train.learning_rate=0.1")
    )
    assert sorted(path.name for path in Path("s").iterdir()) == [".sweep", "0", "1", "2"]


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["submitit_local", "ray"])
def test_a_cluster_launcher_in_its_local_mode_contacts_nothing(tmp_path, launcher):
    script = f"fedsense plan -m {' '.join(QUICK_PLAN)} wire_bits=7,8 hydra/launcher={launcher} out=s"
    result = run_offline(script, tmp_path)
    assert (result.status, result.left_running, result.outbound) == (2, [], 0), result.output
    assert "s/0  wire_bits=7: wire_bits: " in result.output
    assert "Jobs: 1 done, 1 failed." in result.output
    assert '"wire_bits": 8' in Path("s/1/plan.json").read_text()


@pytest.mark.parametrize(
    ("config", "threads", "gpus", "memory_gib", "n_jobs", "expected"),
    [
        (CLASSIFIER, None, [], 64, -1, (8, 1)),
        (CLASSIFIER, "3", [], 64, -1, (2, 3)),
        (CLASSIFIER, None, [], 5, -1, (3, 1)),
        (CLASSIFIER, None, [], 64, 2, (2, 4)),
        (CLASSIFIER, None, ["0", "1"], 64, -1, (2, 1)),
        ({"train": {"processor": "cpu"}}, None, ["0", "1"], 64, -1, (8, 1)),
        (DETECTOR, None, [], 64, -1, (1, 8)),
        (DETECTOR, None, ["4", "5"], 64, -1, (2, 4)),
    ],
)
def test_jobs_times_threads_fit_the_machine(monkeypatch, config, threads, gpus, memory_gib, n_jobs, expected):
    memory = psutil.virtual_memory()._replace(available=memory_gib * 2**30)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(capacity, "_list_gpu_ids", lambda: gpus)
    monkeypatch.setenv("OMP_NUM_THREADS", threads or "")
    settings = configure_launcher({"_target_": "JoblibLauncher", "n_jobs": n_jobs}, [Job("run", config, Path())])
    assert (settings.launcher_config["n_jobs"], settings.capacity.thread_count) == expected


def test_a_sweep_respects_the_cpu_affinity():
    cpu_affinity = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpu_affinity)})
    try:
        assert capacity.compute_local_capacity([Job("plan", {}, Path())]).worker_count == 1
    finally:
        os.sched_setaffinity(0, cpu_affinity)


def test_a_new_worker_reuses_the_index_of_one_that_has_exited(tmp_path):
    workers = [_acquire_worker_index.__wrapped__(tmp_path) for _ in range(3)]
    workers[1][1].close()
    workers.append(_acquire_worker_index.__wrapped__(tmp_path))
    assert [index for index, _ in workers] == [0, 1, 2, 1]
    for _, lock in workers:
        lock.close()


@pytest.mark.parametrize(
    ("status", "return_value", "message"),
    [
        (JobStatus.COMPLETED, None, "no worker started the job"),
        (JobStatus.FAILED, OSError("disk full"), "the worker failed: OSError('disk full')"),
    ],
)
def test_a_job_that_ends_without_a_result_fails(tmp_path, status, return_value, message):
    job_return = JobReturn(status=status)
    job_return.return_value = return_value
    _launch_jobs(SimpleNamespace(launch=lambda *_: [job_return]), tmp_path, ["job-0"])
    assert JobHandle(tmp_path / "job-0").read_result() == JobResult(1, message)
