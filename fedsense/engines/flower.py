"""The flower engine: submits a run with `flwr run` to a temporary SuperLink."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.metadata import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import tomli_w
import torch

from fedsense.engines.resources import MachineResources, allocate_resources, query_cluster_resources
from fedsense.engines.superlink import FlowerCli, build_ray_environment, start_simulation_superlink
from learning.training import torch_runtime as processor
from server_app.config.run_config import COMPOSED_KEY, RunConfig
from server_app.output.directory import (
    REPORT_FILE,
    STARTUP_ERROR_FILE,
    STOP_FILE,
    SUMMARY_FILE,
    prepare_output_directory,
)
from server_app.output.run_directory import RunDirectory
from server_app.training_loop import TrainingLoop
from strategies.errors import BadInputError, DivergedError, RunError, convert_input_errors
from strategies.protocol.fingerprint import CLIENT_PACKAGES, find_package_directory

SUBMISSION_KEY = "submission"  # the run config key that identifies a run on a shared SuperLink
_STOP_TIMEOUT_S = 30.0
_PROJECT_FIELDS = {"name": "Name", "version": "Version", "description": "Summary", "license": "License-Expression"}


def run_on_flower(config: RunConfig) -> Path:
    """Train in a Flower simulation, and return the run directory."""
    TrainingLoop(config)  # validates the input before any process starts
    federation_config = _build_federation_config(config)
    return submit_run(config, start_simulation_superlink(config.ray_address), "--federation-config", federation_config)


def submit_run(config: RunConfig, superlink: AbstractContextManager[FlowerCli], *options: str) -> Path:
    """Submit a run, stream its log until it ends, and return its directory. Raise RunError unless it completes.

    Args:
        superlink: Provides the CLI for a SuperLink that shares this file system.
        options: Additional arguments for `flwr run`.
    """
    with superlink as flower_cli, _reserve_run_directory(config) as run_directory:
        app_directory = flower_cli.directory / "app"
        _stage_app(app_directory, config.model_copy(update={"out": run_directory.path}))
        try:
            flower_cli.run_command("run", str(app_directory), "--stream", *options)
        except KeyboardInterrupt:
            _stop_run(run_directory)
            raise
    run_directory.record_final_status("failed")  # no effect if the server has recorded a final status
    _raise_unless_completed(run_directory)
    return run_directory.path


def _raise_unless_completed(run_directory: RunDirectory) -> None:
    """Check the run's summary, since `flwr run` exits with 0 whatever the run's status."""
    if not (run_directory.path / SUMMARY_FILE).exists():
        raise RunError("The run did not start; Flower's log above has the cause.")
    summary = run_directory.read_summary()
    if summary.status == "interrupted":
        raise RunError(f"The run was stopped after round {summary.rounds}, on the server's side.")
    if summary.status != "completed":
        error_type = DivergedError if summary.status == "diverged" else RunError
        raise error_type(summary.error or "The run ended early; Flower's log above has the cause.")


@contextmanager
def _reserve_run_directory(config: RunConfig) -> Iterator[RunDirectory]:
    """Yield the run directory. On exit, raise the server's startup error, if any, and remove a new, empty directory."""
    is_new = not (config.resume or (config.out and config.out.exists()))
    run_directory = RunDirectory(prepare_output_directory(config))
    error_file = run_directory.path / STARTUP_ERROR_FILE
    with convert_input_errors("out"):
        error_file.write_bytes(b"")  # the server writes its startup error only if this file exists
    try:
        yield run_directory
        error_json = error_file.read_bytes()
    finally:
        error_file.unlink(missing_ok=True)
        if is_new and not any(run_directory.path.iterdir()):
            run_directory.path.rmdir()
    if error_json:
        exit_status, message = json.loads(error_json)
        error_type = BadInputError if exit_status == BadInputError.exit_status else RunError
        raise error_type(message)


def _stop_run(run_directory: RunDirectory) -> None:
    """Ask the server to save and stop, and wait for its report. It gets no signals, as Flower runs it in a thread."""
    deadline_s = time.monotonic() + _STOP_TIMEOUT_S
    stop_file = run_directory.path / STOP_FILE
    summary_file = run_directory.path / SUMMARY_FILE
    report_file = run_directory.path / REPORT_FILE
    stop_file.touch()
    try:
        while summary_file.exists() and not report_file.exists() and time.monotonic() < deadline_s:
            time.sleep(0.1)
    finally:
        stop_file.unlink()
        run_directory.record_final_status("interrupted")


def _stage_app(app_directory: Path, config: RunConfig) -> None:
    """Write a Flower app that contains the packages and `config`.

    An installation has no pyproject.toml, and a checkout may contain files that do not belong in a bundle.
    """
    ignored_files = shutil.ignore_patterns("__pycache__", ".*")
    for package in (*CLIENT_PACKAGES, "server_app"):
        shutil.copytree(find_package_directory(package), app_directory / package, ignore=ignored_files)
    flower_app = {
        "publisher": "fedsense",
        "components": {"serverapp": "server_app.app:app", "clientapp": "client_app.app:app"},
        "config": {COMPOSED_KEY: config.model_dump_json(), SUBMISSION_KEY: ""},
    }
    project = {key: metadata("fedsense")[field] for key, field in _PROJECT_FIELDS.items()}
    pyproject = {"project": project, "tool": {"flwr": {"app": flower_app}}}
    (app_directory / "pyproject.toml").write_bytes(tomli_w.dumps(pyproject).encode())


def _build_federation_config(config: RunConfig) -> str:
    if config.ray_address:
        with convert_input_errors("ray_address"), TemporaryDirectory() as home:
            environment = build_ray_environment(Path(home), config.ray_address)
            machines = query_cluster_resources(config.ray_address, environment)
            use_gpu = config.train.processor != "cpu" and any(machine.gpu_count for machine in machines)
            return allocate_resources(machines, config.devices, config.nodes, use_gpu).format_federation_config()

    use_gpu = processor.select_torch_device(config.train.processor).type == "cuda"
    core_count = torch.get_num_threads()  # a sweep limits each job to a subset of the cores
    gpu_count = torch.cuda.device_count() if use_gpu else 0
    allocation = allocate_resources([MachineResources(core_count, gpu_count)], config.devices, config.nodes, use_gpu)
    return f"{allocation.format_federation_config()} init-args-num-cpus={core_count}"
