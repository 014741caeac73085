"""Runs `run`, `plan` and `profile` through Hydra's command line, with fedsense's directories and exit statuses."""

import os
import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from fedsense.commands.dispatch import COMMANDS
from fedsense.hydra_compat import patch_hydra_command_line
from server_app.config.overrides import split_arguments
from strategies.errors import CONFIG_ERRORS, BadInputError, format_error

# These are not in conf/, so that they also apply when a run's config.yaml is the primary config.
_HYDRA_OVERRIDES = (
    "hydra.mode=RUN",  # regardless of any config file, since sweeps do not use Hydra's multirun mode
    "hydra.run.dir=.",
    "hydra.output_subdir=null",
    "hydra/job_logging=none",
    "hydra.hydra_logging.root.level=WARNING",
    "++hydra.hydra_logging.loggers.hydra.level=INFO",
)


def run_hydra_command(command: str, arguments: list[str]) -> None:
    """Run `command` once, or as a sweep if `arguments` has `-m`."""
    overrides, flags = split_arguments(arguments)
    if {"-m", "--multirun"} & set(flags) and not {"-h", "--help"} & set(flags):
        from fedsense.sweeping.cli import run_sweep_command

        run_sweep_command(command, arguments)
        return
    if any(override.lstrip("+").startswith("hydra.mode=") for override in overrides):
        raise BadInputError("hydra.mode: use -m to run a sweep")
    if any(override.startswith("search.") for override in overrides):
        raise BadInputError("a search is a sweep, so it needs -m")
    sys.argv = [f"fedsense {command}", *_HYDRA_OVERRIDES, *overrides, *flags]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # otherwise Hydra converts every error to exit status 1
    patch_hydra_command_line()
    try:
        hydra.main("pkg://conf", command, version_base="1.3")(lambda config: _run_task(command, config))()
    except CONFIG_ERRORS as error:
        raise BadInputError(format_error(error)) from error


def _run_task(command: str, config: DictConfig) -> None:
    """Run `command`, with an explicit `hydra.run.dir` as the default for `out`."""
    from server_app.config.composition import record_overridden_keys  # loads NumPy, which `--cfg job` does not need

    hydra_config = HydraConfig.get()
    hydra_directory = Path(hydra_config.runtime.output_dir).resolve()
    needs_directory = "out" in config and config.out is None and not config.get("resume")
    if needs_directory and hydra_directory != Path(hydra_config.runtime.cwd).resolve():
        config.out = str(hydra_directory)
    COMMANDS[command](record_overridden_keys(config, hydra_config.overrides.task))
