"""The interface through which a reproduction target plans missions and runs training."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from fedsense.commands.plan import PlanConfig
from fedsense.comparing.groups import Group
from fedsense.comparing.results import read_result
from fedsense.reproduction.registry import Scale
from fedsense.sweeping.request import SweepRequest
from fedsense.sweeping.runner import open_sweep
from server_app.config.composition import compose_config, validate_config
from server_app.config.overrides import get_override_key, quote_path
from strategies.common.instantiation import build_component
from uav.plan import Planner
from uav.planning import PlanningResult, plan_mission

MISSION_GROUPS = ("mission", "drone")
NO_TRAINING_FLOOR = "++mission.convergence.measured=true"  # plans by the bound (17) alone, as the UAV paper does


class RunVariant(NamedTuple):
    """A run config, and the seeds with which it is run."""

    overrides: str  # separated by spaces, as on a command line
    seeds: Sequence[int]


def get_config_group(override: str) -> str:
    """Return the first component of an override's key."""
    return re.split("[./]", get_override_key(override))[0]


@dataclass(frozen=True)
class ReproductionContext:
    """The scale, output directory and user overrides of one target. The user's overrides take precedence."""

    scale: Scale
    output_directory: Path
    overrides: Sequence[str] = ()

    def select_by_scale[Value](self, *, quick: Value, full: Value) -> Value:
        return quick if self.scale == "quick" else full

    def load_mission_values(self) -> dict[str, Any]:
        """Return the config of the default mission, with the user's overrides."""
        return self._load_plan_config("").mission

    def compute_plan(self, overrides: str) -> PlanningResult:
        """Plan as `fedsense plan` does with the space-separated `overrides`, but write no files."""
        config = self._load_plan_config(overrides)
        planner = build_component("planner", config.planner, Planner)  # type: ignore[type-abstract]
        return plan_mission(config.mission, planner, config.schedule, config.wire_bits)

    def list_run_overrides(self, variant: RunVariant) -> list[str]:
        """Return the variant's overrides followed by the user's, except those for Hydra's launcher."""
        user_overrides = [override for override in self.overrides if get_config_group(override) != "hydra"]
        return [*variant.overrides.split(), *user_overrides]

    def run_variants(self, variants: Mapping[str, RunVariant]) -> dict[str, Group]:
        """Run the variants as one sweep, reusing finished runs. Return each one's runs in the order of its seeds."""
        jobs = [
            [*self.list_run_overrides(variant), f"seed={seed}"]
            for variant in variants.values()
            for seed in variant.seeds
        ]
        launcher_overrides = [override for override in self.overrides if get_config_group(override) == "hydra"]
        output_override = f"out={quote_path(self.output_directory / 'runs')}"
        request = SweepRequest.from_arguments("run", [output_override, *launcher_overrides])
        with open_sweep(request, len(jobs)) as runner:
            run_directories = runner.run_batch(jobs) if jobs else []

        # No directory is None here, since the sweep raises if a job fails.
        runs = (read_result(directory) for directory in run_directories if directory)
        groups = {}
        for label, variant in variants.items():
            variant_runs = list(islice(runs, len(variant.seeds)))
            groups[label] = Group(label_sections={"": label}, runs=variant_runs, duplicate_runs=[])
        return groups

    def _load_plan_config(self, overrides: str) -> PlanConfig:
        user_overrides = [override for override in self.overrides if get_config_group(override) in MISSION_GROUPS]
        return validate_config(compose_config([*overrides.split(), *user_overrides], "plan"), PlanConfig)
