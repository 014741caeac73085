"""Hyperparameter search with Optuna.

It needs no database: the sampler is seeded, so a repeated search samples the same trials and skips the finished jobs.
"""

import math
import os
import shlex
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from statistics import fmean
from typing import Self

import optuna
from hydra.core.override_parser.overrides_parser import OverridesParser
from pydantic import BaseModel, Field, model_validator

from fedsense.sweeping.job import read_job_metrics
from fedsense.sweeping.job_queue import read_json
from fedsense.sweeping.request import MAX_JOB_COUNT, SweepRequest, expand_grid
from fedsense.sweeping.runner import SweepRunner, open_sweep
from fedsense.sweeping.search_file import SearchFile, TrialRecord
from fedsense.sweeping.search_space import split_search_space
from server_app.output.directory import PLAN_FILE
from server_app.reports.terminal import print_summary
from strategies.errors import BadInputError, RunError, convert_input_errors


class SearchSettings(BaseModel, frozen=True, extra="forbid"):
    """The `search.*` config keys."""

    minimise: str | None = None
    maximise: str | None = None
    trials: int = Field(default=20, ge=1, le=MAX_JOB_COUNT)
    batch: int = Field(default=4, ge=1)  # trials sampled together; a default per core count would change the samples
    seed: int = Field(default=0, ge=0, lt=2**32)

    @model_validator(mode="after")
    def _require_one_objective(self) -> Self:
        if bool(self.minimise) == bool(self.maximise):
            raise ValueError("set either search.minimise=NAME or search.maximise=NAME")
        return self

    @property
    def metric(self) -> str:
        return str(self.minimise or self.maximise)

    def compute_loss(self, value: float | None) -> float:
        """Return the value to minimise. It is infinite for a failed trial, which Optuna would otherwise ignore."""
        if value is None:
            return math.inf
        return value if self.minimise else -value


def run_search(request: SweepRequest) -> list[Path]:
    """Run the search, and return the job directories of the best trial, one per seed."""
    with convert_input_errors("search"):
        settings = SearchSettings.model_validate(request.search_settings)
    distributions, fixed_overrides = split_search_space(request.overrides)
    if request.command == "run" and all(override.key_or_group != "validation" for override in request.overrides):
        fixed_overrides += OverridesParser.create().parse_overrides(["validation=true"])
    overrides_per_seed = expand_grid(fixed_overrides)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=settings.seed, constant_liar=True))
    records: list[TrialRecord] = []
    best = None
    with open_sweep(request, settings.trials * len(overrides_per_seed)) as runner:
        directory = runner.acquire_directory()
        override_lines = [str(override.input_line) for override in request.overrides]
        search_file = SearchFile(directory, settings.model_dump(), override_lines)
        while len(records) < settings.trials:
            batch_size = min(settings.batch, settings.trials - len(records))
            trials = [study.ask(distributions) for _ in range(batch_size)]
            for record in _run_trials(runner, trials, overrides_per_seed, settings.metric):
                study.tell(record["trial"], settings.compute_loss(record["value"]))
                records.append(record)
            valid_records = [record for record in records if record["value"] is not None]
            best = min(valid_records, key=lambda record: settings.compute_loss(record["value"]), default=None)
            search_file.write_trials(records, best)
        if best:
            _print_best_trial(best, settings.metric, search_file.path)
    if not best:
        raise RunError(f"Every trial's plan violates a constraint; the trials are in {search_file.path}")
    return [(directory / name).resolve() for name in best["folders"]]


def _run_trials(
    runner: SweepRunner, trials: Sequence[optuna.Trial], overrides_per_seed: list[list[str]], metric: str
) -> Iterator[TrialRecord]:
    """Run every trial with every seed, in one batch, and yield the record of each trial."""
    overrides_per_trial = [[f"{key}={value}" for key, value in trial.params.items()] for trial in trials]
    batch = [[*sampled, *fixed] for sampled in overrides_per_trial for fixed in overrides_per_seed]
    directories_per_trial = batched(runner.run_batch(batch), len(overrides_per_seed))
    for trial, overrides, directories in zip(trials, overrides_per_trial, directories_per_trial, strict=True):
        succeeded = [directory for directory in directories if directory]
        value = None
        if len(succeeded) == len(directories) and not any(map(_violates_constraints, succeeded)):
            value = fmean(_read_metric(directory, metric) for directory in succeeded)
        relative_paths = [os.path.relpath(directory, runner.acquire_directory()) for directory in succeeded]
        yield TrialRecord(trial=trial.number, overrides=overrides, value=value, folders=relative_paths)


def _violates_constraints(directory: Path) -> bool:
    return (directory / PLAN_FILE).exists() and bool(read_json(directory / PLAN_FILE)["broken"])


def _read_metric(directory: Path, name: str) -> float:
    metrics = read_job_metrics(directory)
    if name not in metrics:
        raise BadInputError(f"search: {directory} has no metric {name}; it has {', '.join(metrics)}")
    return metrics[name]


def _print_best_trial(best: TrialRecord, metric: str, search_path: Path) -> None:
    description = f"{best['trial']}, with {metric} {best['value']:.6g}"
    if len(best["folders"]) > 1:
        description += f", the mean of {len(best['folders'])} seeds"
    print_summary(
        {
            "Best trial": description,
            "Best values": shlex.join(best["overrides"]),
            "Directories": " ".join(os.path.relpath(search_path.parent / name) for name in best["folders"]),
            "All trials": os.path.relpath(search_path),
        }
    )
