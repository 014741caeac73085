"""Times every feature through each of its interfaces, on a typical input and on one ten times as large."""

import argparse
import io
import json
import shutil
import sys
import time
from contextlib import nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import fedsense
from benchmarks.speed import run_flower_app
from benchmarks.timer import REPOSITORY_ROOT, run_python
from benchmarks.timing_features import FEATURES, INITIAL_OUTPUT, SHORT_MISSION, Feature
from fedsense.comparing import report
from fedsense.deployment.local_fleet import start_local_fleet
from server_app.output.directory import SUMMARY_FILE

PYTHON_FUNCTIONS = {
    "run": fedsense.run,
    "plan": fedsense.plan,
    "profile": fedsense.profile,
    "run -m": partial(fedsense.sweep, "run"),
    "plan -m": partial(fedsense.sweep, "plan"),
    "report": lambda directory, out_option: report(directory, out=out_option.removeprefix("--out=")),
}


def time_command_line(command: str, arguments: list[str]) -> float:
    fleet = start_local_fleet(Path(arguments[0])) if command == "fleet run" else nullcontext()
    with fleet:
        return run_python("-m", "fedsense", *command.split(), *arguments).wall_s


def time_python_call(command: str, arguments: list[str]) -> float | None:
    """Time the call in this process, which has already imported the libraries."""
    if command not in PYTHON_FUNCTIONS:
        return None
    start_s = time.perf_counter()
    PYTHON_FUNCTIONS[command](*arguments)
    return time.perf_counter() - start_s


def time_flwr_run(command: str, arguments: list[str]) -> float | None:
    if command != "run":
        return None
    result = run_flower_app(REPOSITORY_ROOT, "-c", f'overrides="{" ".join(arguments)}"')
    output_directory = arguments[-1].partition("=")[2]  # the last argument is out=DIRECTORY or resume=DIRECTORY
    summary_file = Path(output_directory, SUMMARY_FILE)
    # The exit status of `flwr run` is 0 even after a failure.
    if not summary_file.exists() or json.loads(summary_file.read_bytes())["status"] != "completed":
        sys.exit(f"flwr run failed:\n{result.output}")
    return result.wall_s


# Each returns the duration in seconds, or None if the interface does not have the command.
INTERFACES = {"command line": time_command_line, "Python": time_python_call, "flwr run": time_flwr_run}


def time_feature(feature: Feature, scale: int, interfaces: list[str]) -> dict[str, float | None]:
    """Return the duration in seconds for each of `interfaces`."""
    times_s = {}
    with TemporaryDirectory() as temp_directory:
        arguments = feature.prepare_arguments(Path(temp_directory), scale)
        initial_output = Path(temp_directory, INITIAL_OUTPUT)
        for index, interface in enumerate(interfaces):
            output_directory = Path(temp_directory, str(index))
            if initial_output.exists():
                shutil.copytree(initial_output, output_directory)
            output_arguments = [argument.format(out=output_directory) for argument in feature.output_argument.split()]
            times_s[interface] = INTERFACES[interface](feature.command, [*arguments, *output_arguments])
    return times_s


def warm_up_imports() -> None:
    """Run one round of each workload, so that the timings of Python calls exclude imports."""
    with TemporaryDirectory() as temp_directory, redirect_stdout(io.StringIO()):
        fedsense.run("rounds=1", f"out={temp_directory}/sensing")
        fedsense.run(*SHORT_MISSION, "rounds=1", "planner.samples=2", "data.held_out=2", f"out={temp_directory}/uav")


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    options = parser.parse_args()

    warm_up_imports()
    header = ["feature", "typical input", *options.interfaces]
    print_row(header)
    print_row(["---"] * len(header))
    for name in options.features:
        feature = FEATURES[name]
        scales = (1, 10) if feature.input_size else (1,)
        with redirect_stdout(io.StringIO()):
            times_by_scale = [time_feature(feature, scale, options.interfaces) for scale in scales]
        cells = [
            " → ".join(f"{times_s[interface]:.1f}" for times_s in times_by_scale if times_s[interface] is not None)
            for interface in options.interfaces
        ]
        print_row([name, feature.input_size, *cells])


if __name__ == "__main__":
    main()
