"""Times a sweep of 5 policies × 2 partitions × 3 seeds on full MNIST against as many runs of a stock Flower app.

Three stock runs are timed at each of two settings, and their mean is scaled to the sweep's number of jobs.
"""

import argparse
import os
import sys
from itertools import cycle
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks.baseline_workload import BATCH_SIZE, DEVICE_COUNT, LOCAL_STEPS, PARTITIONS
from benchmarks.speed import RunResult, run_flower_baseline
from benchmarks.timer import TrainingResult, run_fedsense, run_python
from server_app.output.directory import DEVICES_FILE, MODEL_FILE

POLICIES = ("paper", "oracle", "sample_count", "fixed", "random")
EVALUATION_INTERVAL = 25
BASELINE_FEDERATIONS = {"default resources": "", "one CPU a client": "client-resources-num-cpus=1"}


def time_sweep(temp_directory: Path, mnist_root: Path, round_count: int, seed_count: int) -> tuple[int, float]:
    """Run the sweep, and return its job count and the command's duration in seconds."""
    overrides = [
        "scenario=mnist",
        f"data.root={mnist_root}",
        f"rounds={round_count}",
        f"eval_every={EVALUATION_INTERVAL}",
        "train.processor=cpu",
    ]
    grid = {"policy": POLICIES, "partition": list(PARTITIONS), "seed": [str(seed) for seed in range(seed_count)]}
    sweep_overrides = [f"{key}={','.join(values)}" for key, values in grid.items()]
    sweep_directory = temp_directory / "sweep"
    wall_s = run_python("-m", "fedsense", "run", "-m", *overrides, *sweep_overrides, f"out={sweep_directory}").wall_s

    model_files = sweep_directory.glob(f"*/{MODEL_FILE}")
    job_directories = sorted((file.parent for file in model_files), key=lambda directory: int(directory.name))
    accuracy = fmean(TrainingResult.from_run_directory(directory).accuracy for directory in job_directories)
    trained_count = fmean(map(count_trained_samples, job_directories))
    trained_fraction = trained_count / (round_count * DEVICE_COUNT * LOCAL_STEPS * BATCH_SIZE)
    print(f"fedsense run -m: {len(job_directories)} jobs in {wall_s:.1f} s; mean accuracy {accuracy:.1%}")
    print(f"  a job trains on {trained_fraction:.1%} as many samples as a stock run")

    last_job_overrides = [f"{key}={values[-1]}" for key, values in grid.items()]
    check_standalone_run(job_directories[-1], temp_directory / "standalone", [*overrides, *last_job_overrides])
    return len(job_directories), wall_s


def count_trained_samples(run_directory: Path) -> int:
    return pl.read_csv(run_directory / DEVICES_FILE, columns=["trained"])["trained"].sum()


def check_standalone_run(job_directory: Path, output_directory: Path, overrides: list[str]) -> None:
    """Exit unless a run with `overrides` gives the same model as the sweep's job."""
    os.environ["OMP_NUM_THREADS"] = "1"  # as in the sweep
    run_fedsense(output_directory, *overrides)
    del os.environ["OMP_NUM_THREADS"]
    if (job_directory / MODEL_FILE).read_bytes() != (output_directory / MODEL_FILE).read_bytes():
        sys.exit("The last job, run alone on one thread, gives a different model.")
    print("  the last job, run alone on one thread, gives a byte-identical model", flush=True)


def time_baselines(
    temp_directory: Path, mnist_root: Path, round_count: int, run_count: int
) -> dict[str, list[RunResult]]:
    """Run the Flower baseline `run_count` times with each federation config, interleaved."""
    results: dict[str, list[RunResult]] = {name: [] for name in BASELINE_FEDERATIONS}
    for seed, partition in zip(range(run_count), cycle(PARTITIONS)):
        run_config = (
            f'rounds={round_count} eval-every={EVALUATION_INTERVAL} mnist-root="{mnist_root}" '
            f'partition="{partition}" seed={seed}'
        )
        for index, (name, federation_config) in enumerate(BASELINE_FEDERATIONS.items()):
            result_file = temp_directory / f"baseline-{seed}-{index}.json"
            results[name].append(run_flower_baseline(result_file, federation_config, run_config))
    return results


def print_comparison(baseline_results: dict[str, list[RunResult]], job_count: int, sweep_s: float) -> None:
    for name, runs in baseline_results.items():
        times_s = [process.wall_s for _, process in runs]
        times_text = ", ".join(f"{time_s:.1f}" for time_s in times_s)
        accuracy = fmean(training.accuracy for training, _ in runs)
        total_s = job_count * fmean(times_s)
        print(f"stock Flower, {name}: {times_text} s; mean accuracy {accuracy:.1%}")
        print(f"  scaled to {job_count} runs that is {total_s:.0f} s, so the sweep is {total_s / sweep_s:.1f}× as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the directory that contains MNIST/raw")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--stock-runs", type=int, default=3)
    options = parser.parse_args()
    mnist_root = options.root.resolve()
    os.environ.pop("OMP_NUM_THREADS", None)  # both implementations use their default thread counts
    with TemporaryDirectory() as temp_directory:
        job_count, sweep_s = time_sweep(Path(temp_directory), mnist_root, options.rounds, options.seeds)
        baseline_results = time_baselines(Path(temp_directory), mnist_root, options.rounds, options.stock_runs)
    print_comparison(baseline_results, job_count, sweep_s)


if __name__ == "__main__":
    main()
