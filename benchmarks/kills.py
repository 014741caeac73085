"""Sends `kill -9` to a run at random moments, resumes it, and compares each result with an uninterrupted run."""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tests.support.run_files import read_repeatable_outputs, read_summary

RUN_COMMAND = (sys.executable, "-m", "fedsense", "run")
DEFAULT_OVERRIDES = [
    "rounds=20",
    "eval_every=10",
    "policy=budget",
    "policy.energy_j=50",
    "server=fedadam",
    "wire_bits=8",
]


def build_run_command(output_directory: Path, overrides: list[str]) -> list[str]:
    return [*RUN_COMMAND, *overrides, "checkpoint_s=0", f"out={output_directory}"]


def count_recorded_rounds(run_directory: Path) -> int:
    """Return the number of complete rows in rounds.csv, or −1 if not even its header has been written."""
    rounds_file = run_directory / "rounds.csv"
    line_count = rounds_file.read_text().count("\n") if rounds_file.exists() else 0
    return line_count - 1


def run_and_kill(output_directory: Path, overrides: list[str], kill_after_rounds: float, round_s: float) -> None:
    """Start a run, and kill it after `kill_after_rounds` rounds, whose fractional part is timed with `round_s`."""
    with subprocess.Popen(build_run_command(output_directory, overrides), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and count_recorded_rounds(output_directory) < int(kill_after_rounds):
            time.sleep(0.002)
        time.sleep(kill_after_rounds % 1 * round_s)
        process.kill()


def count_mismatches(temp_directory: Path, kill_count: int, overrides: list[str]) -> int:
    """Kill and resume `kill_count` runs, and count those whose outputs differ from the reference run's."""
    reference_directory = temp_directory / "reference"
    subprocess.run(build_run_command(reference_directory, overrides), stdout=subprocess.DEVNULL, check=True)
    expected_outputs = read_repeatable_outputs(reference_directory)
    summary = read_summary(reference_directory)
    round_s = summary["wall_s"] / summary["rounds"]

    mismatch_count = 0
    for index, fraction in enumerate(np.random.default_rng(0).random(kill_count)):
        run_directory = temp_directory / str(index)
        run_and_kill(run_directory, overrides, fraction * (summary["rounds"] + 1), round_s)
        recorded_count = max(count_recorded_rounds(run_directory), 0)
        subprocess.run([*RUN_COMMAND, f"resume={run_directory}"], stdout=subprocess.DEVNULL, check=True)
        verdict = "identical"
        if read_repeatable_outputs(run_directory) != expected_outputs:
            verdict = "DIFFERENT"
            mismatch_count += 1
        print(f"killed at {fraction:.0%}, with {recorded_count} rounds recorded: {verdict}", flush=True)
    return mismatch_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", default=DEFAULT_OVERRIDES, help="as for `fedsense run`")
    parser.add_argument("--kills", type=int, default=20)
    options = parser.parse_args()
    with TemporaryDirectory() as temp_directory:
        mismatch_count = count_mismatches(Path(temp_directory), options.kills, options.overrides)
    if mismatch_count:
        sys.exit(f"{mismatch_count} of {options.kills} differ")


if __name__ == "__main__":
    main()
