"""The measurements of a profile: a detector's confidence in flight, and its training time on this machine."""

import math
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from rich.progress import track

from fedsense.commands.profile_config import COLUMN_LIMITS
from learning import weights
from learning.data.text_files import read_columns
from learning.detection.dataset import AnnotatedImage, DetectionDataset
from learning.detection.detector import DetectionModel
from learning.detection.evaluation import DetectorEvaluator
from learning.detection.training import DetectorTrainer
from learning.training.detector_settings import DetectorSettings
from uav.geometry.paths import Array
from uav.mission import Camera
from uav.physics.camera import CameraView


def read_measurements(file: Path) -> Array:
    """Read a CSV file into an array of [measurement, column], with the columns of COLUMN_LIMITS."""
    rows = []
    for line_number, cells in read_columns(file, list(COLUMN_LIMITS)):
        location = f"{file}, line {line_number}"
        rows.append([_parse_cell(cell, column, location) for cell, column in zip(cells, COLUMN_LIMITS, strict=True)])
    return np.array(rows).reshape(-1, len(COLUMN_LIMITS))


def _parse_cell(cell: str, column: str, location: str) -> float:
    try:
        value = float(cell)
    except ValueError:
        value = math.nan
    max_value = COLUMN_LIMITS[column]
    if not 0 <= value <= max_value:
        raise ValueError(f"{location}: {column} is {cell!r}, but must be a number from 0 to {max_value:g}")
    return value


def measure_confidence(
    evaluator: DetectorEvaluator, dataset: DetectionDataset, image_count: int, camera: Camera, flights: Array
) -> Array:
    """Measure the mean confidence on evenly spaced held-out images, as `camera` would take them in each flight.

    Args:
        flights: One row of speed (m/s) and GSD (cm/px) for each measurement.

    Returns:
        An array in the layout of `read_measurements`.
    """
    evaluation_images = dataset.val or dataset.test or dataset.with_validation().val  # no run trains on these
    labelled_images = [image for image in evaluation_images if len(image.boxes)]
    indices = np.unique(np.linspace(0, len(labelled_images) - 1, image_count).astype(int))
    images = [labelled_images[index] for index in indices]
    confidences = []
    for speed_mps, gsd_cm in track(flights.tolist(), "Measuring confidence", transient=True):
        view = CameraView.from_flight(camera, speed_mps, gsd_cm)
        degrade_image = partial(view.degrade_image, source_gsd_cm=dataset.gsd_cm)
        confidences.append(evaluator.compute_mean_confidence([image.with_transform(degrade_image) for image in images]))
    return np.column_stack([flights, confidences])


def measure_sample_time_s(
    model: DetectionModel, settings: DetectorSettings, images: Sequence[AnnotatedImage], image_count: int
) -> float:
    """Return the training time per image, including reading and augmentation, over a round of `image_count` images."""
    trainer = DetectorTrainer(model, settings)
    initial_weights = weights.flatten_state(model).numpy()

    def measure_round_s(sample_count: int) -> float:
        start_s = time.perf_counter()
        samples = [images[index % len(images)] for index in range(sample_count)]
        trainer.train_epoch(initial_weights, samples, (0, 1), np.random.default_rng(0))
        return time.perf_counter() - start_s

    measure_round_s(settings.batch_size)  # warm-up
    return measure_round_s(image_count) / image_count
