"""Times one UAV's round against `YOLO.train(epochs=1)`, interleaved, with the same images, size and augmentation."""

import argparse
import shutil
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import yaml
from flwr.app import ConfigRecord

import client_app.app
from client_app.uav_client import SimulatedUavClient
from fedsense.engines.local import LocalGrid
from learning import weights
from learning.detection import ultralytics_baseline
from learning.detection.detector import export_checkpoint
from learning.training.torch_runtime import select_torch_device
from server_app.config.composition import compose_config
from server_app.config.run_config import load_run_config
from server_app.tasks.detection import DetectionTask
from strategies.coordination.message_dispatcher import MessageDispatcher
from strategies.protocol.messages import to_record

RoundFunction = Callable[[], object]


def prepare_fedsense_round(task: DetectionTask) -> RoundFunction:
    """Return a round from the server's request to its new weights, in which only UAV 0 senses successfully."""
    strategy = task.strategy
    strategy.assignments = [
        assignment.model_copy(update={"probability": 1.0 if uav_index == 0 else 0.0})
        for uav_index, assignment in enumerate(strategy.assignments)
    ]
    grid = LocalGrid(client_app.app.app)
    arrays = to_record(weights.flatten_state(task.model).numpy())

    def run_round() -> object:
        requests = strategy.configure_train(1, arrays, ConfigRecord(), grid)
        return strategy.aggregate_train(1, MessageDispatcher(grid).exchange(requests))

    return run_round


def prepare_ultralytics_rounds(task: DetectionTask, directory: Path) -> dict[str, RoundFunction]:
    """Write the round's image lists and weights to the dataset's `directory`, and return the baselines by name.

    By default Ultralytics pads images to squares, and it always validates at the end. The trimmed variants pad as
    fedsense does, and validate on one image.
    """
    workload = task.strategy.workload
    settings = workload.setup.train
    assignment = task.strategy.assignments[0]
    images = SimulatedUavClient(workload).capture_images(0, assignment, np.arange(assignment.samples))
    image_lists = {"round": images, "one": images[:1], "val": workload.data.with_validation().val}
    for name, listed_images in image_lists.items():
        (directory / f"{name}.txt").write_text("\n".join(image.name for image in listed_images))
    for name in ("one", "val"):
        description = {"train": "round.txt", "val": f"{name}.txt", "names": workload.data.class_names}
        (directory / f"{name}.yaml").write_text(yaml.safe_dump(description))
    checkpoint_file = directory / "start.pt"
    checkpoint_file.write_bytes(export_checkpoint(task.model, settings.image_size))

    train_epoch = partial(
        ultralytics_baseline.train_detector,
        str(checkpoint_file),
        torch_device=select_torch_device(settings.processor),
        epochs=1,
        **ultralytics_baseline.convert_settings(settings),
    )
    return {
        "`YOLO.train`": partial(train_epoch, directory / "val.yaml", use_all_threads=False, rect=False),
        "trimmed": partial(train_epoch, directory / "one.yaml", use_all_threads=False),
        "trimmed, on all cores": partial(train_epoch, directory / "one.yaml", use_all_threads=True),
    }


def time_rounds(rounds: dict[str, RoundFunction], repeat_count: int) -> dict[str, list[float]]:
    """Return the durations in seconds of each function, after one warm-up call."""
    for run_round in rounds.values():
        run_round()
    times_s: dict[str, list[float]] = {name: [] for name in rounds}
    for _ in range(repeat_count):
        for name, run_round in rounds.items():
            start_s = time.perf_counter()
            run_round()
            times_s[name].append(time.perf_counter() - start_s)
    return times_s


def print_table(times_by_client: dict[str, list[float]]) -> None:
    print("| client | median (s) | range (s) | relative to fedsense |\n| --- | --- | --- | --- |")
    fedsense_s = statistics.median(times_by_client["fedsense"])
    for name, times_s in times_by_client.items():
        median_s = statistics.median(times_s)
        print(f"| {name} | {median_s:.2f} | {min(times_s):.2f} to {max(times_s):.2f} | {median_s / fedsense_s:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a directory with a data.yaml")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("overrides", nargs="*", help="as for `fedsense run`")
    options = parser.parse_args()
    with TemporaryDirectory() as temp_directory:
        directory = shutil.copytree(options.root, Path(temp_directory, "data"), copy_function=shutil.copyfile)
        overrides = ["scenario=uav_aerial", "schedule=sequential", f"data.root={directory / 'data.yaml'}"]
        task = DetectionTask(load_run_config(compose_config([*overrides, *options.overrides])))
        rounds = {"fedsense": prepare_fedsense_round(task)} | prepare_ultralytics_rounds(task, directory)
        times_s = time_rounds(rounds, options.repeats)
    print(f"{task.strategy.assignments[0].samples} images, {torch.get_num_threads()} threads")
    print_table(times_s)


if __name__ == "__main__":
    main()
