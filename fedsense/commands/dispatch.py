"""Maps `run`, `plan` and `profile` to functions that take a composed config and return the output directory.

The imports are lazy, so that `plan` does not load torch.
"""

from pathlib import Path

from omegaconf import DictConfig


def execute_run(composed: DictConfig) -> Path:
    from fedsense.engines import run_on_engine
    from server_app.config.run_config import load_run_config

    return run_on_engine(load_run_config(composed))


def execute_plan(composed: DictConfig) -> Path:
    from fedsense.commands.plan import PlanConfig, write_plan
    from server_app.config.composition import validate_config

    return write_plan(validate_config(composed, PlanConfig))


def execute_profile(composed: DictConfig) -> Path:
    from fedsense.commands.profile import run_profile

    return run_profile(composed)


COMMANDS = {"run": execute_run, "plan": execute_plan, "profile": execute_profile}
