"""The entry point of `fedsense COMMAND -m` and `fedsense.sweep`."""

from collections.abc import Sequence
from pathlib import Path

from fedsense.sweeping.request import SweepRequest, expand_grid
from fedsense.sweeping.runner import open_sweep


def run_sweep_command(command: str, arguments: Sequence[str]) -> list[Path]:
    """Run a grid and return its job directories, or run a search and return those of its best trial.

    Args:
        command: "run", "plan" or "profile".
        arguments: The command-line arguments that follow `command`.
    """
    request = SweepRequest.from_arguments(command, arguments)
    if request.search_settings:
        from fedsense.sweeping.search import run_search  # a lazy import, because it loads Optuna

        return run_search(request)
    batch = expand_grid(request.overrides)
    with open_sweep(request, len(batch)) as runner:
        directories = runner.run_batch(batch)
    return [directory for directory in directories if directory]
