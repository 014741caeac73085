"""Ultralytics' own training and validation: the baseline for fedsense's training, and the check of its scores.

Both write cache files into the dataset's directory, so give them a copy from `write_yolo_dataset`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import torch
import yaml
from ultralytics import YOLO
from ultralytics.utils import LOGGER

from learning.detection.dataset import DetectionDataset
from learning.detection.ultralytics_patches import apply_patches
from learning.training.detector_settings import DetectorSettings

apply_patches()
LOGGER.setLevel("ERROR")


def write_yolo_dataset(dataset: DetectionDataset, directory: Path) -> Path:
    """Write a lossless copy of the dataset in the YOLO format, and return the path of its data.yaml."""
    splits = {"train": dataset.train, "val": dataset.val, "test": dataset.test}
    for split, images in splits.items():
        image_directory = directory / "images" / split
        label_directory = directory / "labels" / split
        image_directory.mkdir(parents=True)
        label_directory.mkdir(parents=True)
        for index, image in enumerate(images):
            cv2.imwrite(str(image_directory / f"{index:07}.png"), image.read_pixels())
            np.savetxt(label_directory / f"{index:07}.txt", image.boxes, fmt="%.7g")
    description = {split: f"images/{split}" for split in splits} | {"names": dataset.class_names}
    data_file = directory / "data.yaml"
    data_file.write_text(yaml.safe_dump(description))
    return data_file


def convert_settings(settings: DetectorSettings) -> dict[str, object]:
    """Return the arguments of `YOLO.train` that give the same image size, batch size and augmentation."""
    return {
        "imgsz": settings.image_size,
        "batch": settings.batch_size,
        "nbs": settings.batch_size,  # no gradient accumulation
        **settings.augment.model_dump(),
        "close_mosaic": 0,
        "rect": not settings.augment.mosaic,
    }


def train_detector(
    model_source: str, data_file: Path, torch_device: torch.device, *, use_all_threads: bool, **arguments: object
) -> Path:
    """Run `YOLO.train`, and return the path of its last checkpoint.

    Args:
        model_source: A checkpoint's path, or an architecture such as "yolo11n.yaml".
        data_file: The dataset's data.yaml.
        use_all_threads: Keep torch's thread count. By default Ultralytics uses one thread fewer than there are cores.
        arguments: Further arguments of `YOLO.train`.
    """
    model = YOLO(model_source)
    thread_count = torch.get_num_threads()
    if use_all_threads:
        model.add_callback("on_pretrain_routine_start", lambda _: torch.set_num_threads(thread_count))
    with _restore_torch_settings():
        model.train(**_build_common_arguments(data_file, torch_device), val=False, verbose=False, **arguments)
    return Path(model.trainer.last)


def compute_map50(checkpoint: Path, data_file: Path, torch_device: torch.device, split: str) -> float:
    """Return the mAP50 that `YOLO.val` reports."""
    with _restore_torch_settings():
        metrics = YOLO(checkpoint).val(**_build_common_arguments(data_file, torch_device), split=split)
    return float(metrics.box.map50)


def _build_common_arguments(data_file: Path, torch_device: torch.device) -> dict[str, object]:
    return {
        "data": str(data_file),
        "project": str(data_file.parent / "runs"),
        "device": torch_device.type,
        "plots": False,
    }


@contextmanager
def _restore_torch_settings() -> Iterator[None]:
    """Undo Ultralytics' process-wide changes to the thread count and to deterministic mode."""
    thread_count = torch.get_num_threads()
    is_cudnn_deterministic = torch.backends.cudnn.deterministic
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
        torch.use_deterministic_algorithms(False)
        torch.backends.cudnn.deterministic = is_cudnn_deterministic
