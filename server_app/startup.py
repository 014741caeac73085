"""The start of a run on the server: from Flower's run config and Grid to the training loop."""

import json
from pathlib import Path

from flwr.app import ConfigRecord, Context
from flwr.serverapp import Grid

from server_app.config.composition import compose_config
from server_app.config.overrides import split_overrides
from server_app.config.run_config import COMPOSED_KEY, RunConfig, load_run_config, parse_run_config
from server_app.deployment import prepare_deployment
from server_app.output.directory import STARTUP_ERROR_FILE
from server_app.training_loop import TrainingLoop
from strategies.coordination.flower_contract import is_deployment_grid
from strategies.errors import RunError, convert_input_errors
from strategies.protocol.fingerprint import CLIENT_PACKAGES, compute_fingerprint, get_code_fingerprint


def start_run(grid: Grid, context: Context) -> None:
    """Run the training that `context.run_config` describes, and store its run directory in `context.state`."""
    config = _read_run_config(context)
    if is_deployment_grid(grid):
        try:
            training_loop = TrainingLoop(*prepare_deployment(config, grid))
        except RunError as error:
            # Only the server can check a config against its nodes. A waiting `fedsense fleet run` has created this
            # file, and prints the error from it without a traceback.
            if not (config.out and (config.out / STARTUP_ERROR_FILE).exists()):
                raise
            (config.out / STARTUP_ERROR_FILE).write_text(json.dumps([error.exit_status, str(error)]), encoding="utf-8")
            return
    else:
        training_loop = TrainingLoop(config)
    run_directory = training_loop.run(grid)
    context.state["run"] = ConfigRecord({"folder": str(run_directory)})


def get_project_directory() -> Path:
    """Return the base directory of relative paths under `flwr run`: the SuperLink's working directory.

    Flower does not pass on the directory in which `flwr run` was called, and its SuperLink outlives the call.

    Raises:
        ValueError: If that directory does not hold this project's code.
    """
    directory = Path.cwd()
    if compute_fingerprint([directory / package for package in CLIENT_PACKAGES]) != get_code_fingerprint():
        raise ValueError(
            f"use an absolute path, since the SuperLink's working directory is {directory}, which is not this project"
        )
    return directory


def _read_run_config(context: Context) -> RunConfig:
    """Return the config that the `fedsense` command has composed, or compose one from the `overrides` of `flwr run`."""
    if COMPOSED_KEY in context.run_config:
        return parse_run_config(json.loads(str(context.run_config[COMPOSED_KEY])))
    with convert_input_errors("overrides"):
        overrides = split_overrides(str(context.run_config["overrides"]))
    config = load_run_config(compose_config(overrides), get_project_directory)
    return config.model_copy(update={"engine": "flower"})
