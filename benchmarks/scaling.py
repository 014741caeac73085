"""Measures how time and memory grow with the number of devices and of rounds."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timer import run_fedsense


def measure_device_scaling(temp_directory: Path, overrides: list[str]) -> None:
    round_ms = {}
    for device_count in (100, 1000):
        output_directory = temp_directory / str(device_count)
        training, process = run_fedsense(output_directory, f"devices={device_count}", "eval_every=0", *overrides)
        round_ms[device_count] = training.compute_mean_round_ms(2, 99)
        print(
            f"{device_count} devices, 100 rounds: {round_ms[device_count]:.0f} ms per round, "
            f"{process.wall_s:.1f} s in total, {process.peak_memory_gb:.2f} GB peak memory"
        )
    print(f"A round of 1,000 devices takes {round_ms[1000] / round_ms[100]:.1f} times as long as one of 100")


def measure_round_scaling(temp_directory: Path, overrides: list[str]) -> None:
    training, _ = run_fedsense(temp_directory / "long", "rounds=1010", "eval_every=0", *overrides)
    # One round is too short to time, so each figure is the mean of the 17 rounds around it.
    early_ms = training.compute_mean_round_ms(2, 18)
    late_ms = training.compute_mean_round_ms(992, 1008)
    print(f"10 devices: round 10 takes {early_ms:.1f} ms and round 1,000 takes {late_ms:.1f} ms")
    print(f"Round 1,000 takes {late_ms / early_ms:.2f} times as long as round 10")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="as for `fedsense run`")
    overrides = parser.parse_args().overrides
    with TemporaryDirectory() as temp_directory:
        measure_device_scaling(Path(temp_directory), overrides)
        measure_round_scaling(Path(temp_directory), overrides)


if __name__ == "__main__":
    main()
