"""Times fedsense against pfl-research and a stock Flower app: ten devices, LeNet-5, five steps of 16, 100 rounds."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.baseline_workload import DEVICE_COUNT
from benchmarks.timer import REPOSITORY_ROOT, ProcessResult, TrainingResult, run_fedsense, run_python
from fedsense.engines.superlink import start_simulation_superlink

ROUND_COUNT = 100
TIMED_ROUNDS = (11, ROUND_COUNT - 1)  # after start-up, and before fedsense's only evaluation
OVERRIDES = ("eval_every=0", "train.processor=cpu")

RunResult = tuple[TrainingResult, ProcessResult]


def run_flower_app(app_directory: Path, *options: str) -> ProcessResult:
    """Time `flwr run` with the SuperLink already running, as it is for all but a user's first `flwr run`."""
    with start_simulation_superlink() as flower_cli:
        flwr_script = Path(sys.executable).with_name("flwr")
        return run_python(flwr_script, "run", app_directory, "--stream", *options, environment=flower_cli.environment)


def run_fedsense_with_flwr(output_directory: Path, *options: str) -> RunResult:
    run_config = f'overrides="{" ".join(OVERRIDES)} out={output_directory}"'
    process_result = run_flower_app(REPOSITORY_ROOT, "-c", run_config, *options)
    return TrainingResult.from_run_directory(output_directory), process_result


def run_flower_baseline(
    result_file: Path, federation_config: str = "", run_config: str = f"rounds={ROUND_COUNT}"
) -> RunResult:
    process_result = run_flower_app(
        REPOSITORY_ROOT / "benchmarks" / "flower_baseline",
        *("-c", f'{run_config} result-file="{result_file}"'),
        *("--federation-config", f"num-supernodes={DEVICE_COUNT} {federation_config}"),
    )
    return TrainingResult.from_baseline_file(result_file), process_result


def run_pfl_baseline(result_file: Path) -> RunResult:
    process_result = run_python("-m", "benchmarks.pfl_fedavg", ROUND_COUNT, result_file)
    return TrainingResult.from_baseline_file(result_file), process_result


# Each takes the path of its output.
IMPLEMENTATIONS: dict[str, Callable[[Path], RunResult]] = {
    "fedsense run": lambda path: run_fedsense(path, *OVERRIDES),
    "pfl-research": run_pfl_baseline,
    "fedsense under flwr run": run_fedsense_with_flwr,
    "fedsense under flwr run, ten nodes": lambda path: run_fedsense_with_flwr(
        path, "--federation-config", "num-supernodes=10"
    ),
    "stock Flower": run_flower_baseline,
    "stock Flower, one CPU a client": lambda path: run_flower_baseline(path, "client-resources-num-cpus=1"),
}


def run_implementations(repeat_count: int) -> dict[str, list[RunResult]]:
    """Run the implementations interleaved, so that a change in the machine's load affects them all."""
    results: dict[str, list[RunResult]] = {name: [] for name in IMPLEMENTATIONS}
    for repeat in range(1, repeat_count + 1):
        for name, run_implementation in IMPLEMENTATIONS.items():
            print(f"{repeat}/{repeat_count} {name}", file=sys.stderr, flush=True)
            with TemporaryDirectory() as temp_directory:
                results[name].append(run_implementation(Path(temp_directory, "out")))
    return results


def print_results(results: dict[str, list[RunResult]]) -> None:
    round_ms = {}
    process_s = {}
    print("| | ms per round | range | process (s) | final accuracy |\n| --- | --- | --- | --- | --- |")
    for name, runs in results.items():
        times_ms = [training.compute_mean_round_ms(*TIMED_ROUNDS) for training, _ in runs]
        round_ms[name] = median(times_ms)
        process_s[name] = median(process.wall_s for _, process in runs)
        accuracy = median(training.accuracy for training, _ in runs)
        range_text = f"{min(times_ms):.0f}–{max(times_ms):.0f}"
        print(f"| {name} | {round_ms[name]:.1f} | {range_text} | {process_s[name]:.1f} | {accuracy:.1%} |")
    print()
    for scope, times, name, baseline in (
        ("round", round_ms, "fedsense run", "pfl-research"),
        ("round", round_ms, "fedsense run", "stock Flower"),
        ("round", round_ms, "fedsense under flwr run", "stock Flower"),
        ("process", process_s, "fedsense run", "pfl-research"),
        ("process", process_s, "fedsense run", "stock Flower"),
    ):
        print(f"{scope}: {name} is {times[baseline] / times[name]:.1f}× as fast as {baseline}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    print_results(run_implementations(parser.parse_args().repeats))


if __name__ == "__main__":
    main()
