"""The command line: help, exit statuses, and repeating a run from its config."""

import logging
import signal
import subprocess
import sys
from importlib.metadata import version
from unittest.mock import Mock

import pytest

from fedsense.cli import main
from tests.support.run_files import read_repeatable_outputs, read_summary, read_table

COMMAND = [sys.executable, "-m", "fedsense"]


def run_subprocess(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, check=False)


@pytest.fixture
def run_in_process(monkeypatch, capfd):
    """Return a function like `run_subprocess` that avoids a new process, which takes seconds to import torch."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(logging.root, "handlers", [])  # Hydra sets these two
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["fedsense", *arguments])
        exit_status = 0
        try:
            main()
        except SystemExit as system_exit:
            exit_status = system_exit.code
        return subprocess.CompletedProcess(arguments, exit_status, *capfd.readouterr())

    return run_command


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected_text", "use_subprocess"),
    [
        ("train.learning_rte=0.1", "learning_rte", True),
        ("seed=1,2", "seed=1,2", False),
        ("rounds", "rounds", False),
        ("fleet.max_power_w=-1", "fleet.max_power_w", False),
        ("fleet.groups.dual.sensors=[]", "fleet.groups.dual.sensors", False),
        ("scenario=mnist data.root=nowhere engine=flower", "nowhere", True),
        ("-m seed=0,1 out=/dev/null/sweep", "out: ", False),
        ("search.maximise=accuracy", "needs -m", False),
        ("--config-dir nowhere", "nowhere", False),
    ],
)
def test_bad_input_exits_2_with_a_short_message(tmp_path, run_in_process, arguments, expected_text, use_subprocess):
    run_command = run_subprocess if use_subprocess else run_in_process
    result = run_command("run", *arguments.split())
    assert result.returncode == 2
    assert expected_text in result.stderr
    assert len(result.stderr.splitlines()) < 8
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_divergence_exits_1_without_a_traceback():
    result = run_subprocess("run", "train.learning_rate=1000")
    assert result.returncode == 1
    assert "error: Training diverged" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_a_single_run_and_its_repeats_give_the_same_outputs(tmp_path, run_in_process):
    assert run_in_process("run", "rounds=3", "policy=random", "seed=7", "out=single").returncode == 0
    repeat_arguments = ("run", "--config-dir", "single", "--config-name", "config")
    assert run_in_process(*repeat_arguments, "out=repeat").returncode == 0
    assert run_in_process(*repeat_arguments, "-m", "seed=6,7", "hydra/launcher=basic", "out=sweep").returncode == 0
    expected = read_repeatable_outputs(tmp_path / "single")
    assert read_repeatable_outputs(tmp_path / "repeat") == expected
    assert read_repeatable_outputs(tmp_path / "sweep" / "1") == expected
    assert read_repeatable_outputs(tmp_path / "sweep" / "0") != expected
    assert sorted(path.name for path in tmp_path.iterdir()) == ["repeat", "single", "sweep"]


def test_a_custom_fleet_file_with_bom_and_crlf_is_read(tmp_path, run_in_process):
    fleet = (
        "modalities:\n  kamera_ä: {noise_figure: 1e-1, rate_hz: 5}\ngroups:\n  all: {share: 1, sensors: [kamera_ä]}\n"
    )
    (tmp_path / "custom" / "fleet").mkdir(parents=True)
    file = tmp_path / "custom" / "fleet" / "lab.yaml"
    file.write_text(fleet + "resolutions: [2]\nmax_power_w: 2\nmax_samples: 10\n", encoding="utf-8-sig", newline="\r\n")
    assert (
        run_in_process("run", "--config-dir", "custom", "fleet=lab", "policy=fixed", "rounds=1", "out=out").returncode
        == 0
    )
    rows = read_table(tmp_path / "out", "devices")
    assert {(row["modality"], row["energy_j"]) for row in rows} == {("kamera_ä", "4.0")}


@pytest.mark.slow
def test_a_terminated_run_records_its_status(tmp_path):
    with subprocess.Popen([*COMMAND, "run", "rounds=200", "out=out"], stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if "round 20/" in line)
        process.send_signal(signal.SIGTERM)
        process.communicate()
    assert process.returncode == 1
    assert read_summary(tmp_path / "out")["status"] == "interrupted"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected_text", "unused_packages"),
    [
        ("--help", "Each command has its own --help", {"typer"}),
        ("run --help", "sample_count", {"typer"}),
        ("report -h", "--target", set()),
        ("reproduce --help", "--scale", set()),
        ("fleet run --help", "--wait", set()),
    ],
)
def test_help_loads_neither_torch_nor_hydra(arguments, expected_text, unused_packages):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert expected_text in result.stdout
    assert "fedsense.cli" in imported_modules
    assert not imported_modules & {"torch", "hydra", *unused_packages}


def test_version_is_that_of_the_package(run_in_process):
    result = run_in_process("--version")
    assert (result.returncode, result.stdout) == (0, f"{version('fedsense')}\n")


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("train", "invalid choice"),
        ("report", "DIRECTORY"),
        ("report runs --target high", "--target"),
        ("reproduce figure-9", "there is no target figure-9"),
        ("reproduce --scale full", "name a target"),
        ("reproduce all --out=", "--out is empty"),
    ],
)
def test_a_usage_error_exits_2(run_in_process, arguments, expected_text):
    result = run_in_process(*arguments.split())
    assert result.returncode == 2
    assert expected_text in result.stderr


def test_report_takes_options_between_directories_and_handles_an_interrupt(run_in_process, monkeypatch):
    report_mock = Mock(side_effect=KeyboardInterrupt)
    monkeypatch.setattr("fedsense.comparing.cli.report", report_mock)
    result = run_in_process("report", "first", "--target", "0.9", "second", "--out=figures")
    report_mock.assert_called_once_with("first", "second", out="figures", target=0.9)
    assert result.returncode == "Interrupted."  # Python prints this argument of sys.exit, and exits with status 1
