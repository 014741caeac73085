"""Federated learning where data must first be sensed, at a cost."""

from pathlib import Path

# All other imports are lazy, since `fedsense --help` and `python3 -m fedsense.doctor` load this module too.


def run(*overrides: str) -> Path:
    """Run one experiment, as `fedsense run` does with these Hydra overrides, and return its run directory."""
    return _execute_command("run", overrides)


def plan(*overrides: str) -> Path:
    """Plan one mission, as `fedsense plan` does with these Hydra overrides, and return its output directory."""
    return _execute_command("plan", overrides)


def profile(*overrides: str) -> Path:
    """Measure a detector or fit a learning curve, as `fedsense profile` does, and return the output directory."""
    return _execute_command("profile", overrides)


def sweep(command: str, *overrides: str) -> list[Path]:
    """Run a sweep, as `fedsense COMMAND -m` does, and return the job directories in the sweep's order.

    A search returns the directories of its best trial. If a job fails, RunError is raised after the others have ended.
    """
    from fedsense.sweeping.cli import run_sweep_command

    return run_sweep_command(command, overrides)


def _execute_command(command: str, overrides: tuple[str, ...]) -> Path:
    from fedsense.commands.dispatch import COMMANDS
    from server_app.config.composition import compose_config

    return COMMANDS[command](compose_config(overrides, command))
