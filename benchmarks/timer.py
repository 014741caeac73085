"""Runs a Python command, and measures its time, its memory and its rounds."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

import polars as pl

REPOSITORY_ROOT = Path(__file__).parents[1]


class ProcessResult(NamedTuple):
    wall_s: float
    peak_memory_gb: float
    output: str


class TrainingResult(NamedTuple):
    round_ends_s: list[float]
    accuracy: float  # after the last round

    @classmethod
    def from_run_directory(cls, run_directory: Path) -> Self:
        table = pl.read_csv(run_directory / "rounds.csv", schema_overrides={"accuracy": pl.Float64})
        return cls(table["wall_s"].to_list(), table["accuracy"][-1])

    @classmethod
    def from_baseline_file(cls, result_file: Path) -> Self:
        return cls(**json.loads(result_file.read_text()))

    def compute_mean_round_ms(self, first_round: int, last_round: int) -> float:
        """Return the mean duration of these rounds. Rounds count from 1, and `first_round` must be at least 2."""
        duration_s = self.round_ends_s[last_round - 1] - self.round_ends_s[first_round - 2]
        return 1000 * duration_s / (last_round - first_round + 1)


def run_python(*arguments: object, environment: Mapping[str, str] | None = None) -> ProcessResult:
    """Run Python in the repository root. If it fails, exit with its output."""
    start_s = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(
        command, cwd=REPOSITORY_ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{output}")
    bytes_per_rss_unit = 1 if sys.platform == "darwin" else 1024
    return ProcessResult(time.perf_counter() - start_s, usage.ru_maxrss * bytes_per_rss_unit / 1e9, output)


def run_fedsense(output_directory: Path, *overrides: str) -> tuple[TrainingResult, ProcessResult]:
    process_result = run_python("-m", "fedsense", "run", f"out={output_directory}", *overrides)
    return TrainingResult.from_run_directory(output_directory), process_result
