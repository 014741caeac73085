"""Loads a user's dataset in the YOLO format. Nothing is written to its directory."""

import logging
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import Field, validate_call

from learning.detection.dataset import DEFAULT_GSD_CM, AnnotatedImage, DetectionDataset, has_labels
from learning.detection.yolo_labels import find_label_file, read_boxes
from learning.detection.yolo_layout import YoloLayout, read_layout
from learning.images.image_reader import ImageReader

logger = logging.getLogger(__name__)

_GENERIC_FILE_STEMS = ("data", "dataset", "config", "obj")


@validate_call
def yolo(
    root: Path,
    gsd_cm: Annotated[float, Field(gt=0, le=1e6)] = DEFAULT_GSD_CM,
    pixel_range: tuple[float, float] | None = None,
) -> DetectionDataset:
    """Load a dataset's labels. 8-bit images are read only when they are needed.

    Args:
        root: A data.yaml or obj.data, or the directory that holds it.
        gsd_cm: Ground sample distance of the images.
        pixel_range: The values of 16-bit or float images that become 0 and 255. None finds them in the training images.
    """
    layout = read_layout(root)
    adjustments = Counter[str]()
    files_by_split = _remove_split_overlap(layout.images, adjustments)
    reader = ImageReader.from_training_files(files_by_split["train"], pixel_range)
    splits = {split: _load_split(layout, split, files, reader, adjustments) for split, files in files_by_split.items()}
    return DetectionDataset(
        title=_get_title(layout.description_file),
        class_names=layout.class_names,
        train=splits["train"],
        val=splits["val"],
        test=splits["test"],
        gsd_cm=gsd_cm,
        description_file=layout.description_file,
        adjustments=dict(adjustments),
        reader=reader,
    )


def _get_title(description_file: Path) -> str:
    """Return the dataset's name: that of its description file, or that of the directory if the file's is generic."""
    if description_file.stem.lower() in _GENERIC_FILE_STEMS:
        return description_file.absolute().parent.name
    return description_file.stem


def _remove_split_overlap(files_by_split: dict[str, list[Path]], adjustments: Counter[str]) -> dict[str, list[Path]]:
    """Return splits in which no image is used for both training and evaluation, and update `adjustments`.

    A shared image is removed from `train`, unless none would remain. That happens in datasets that list their training
    images as `val` for lack of others, and then the evaluation split is emptied.
    """
    files_by_split = dict(files_by_split)
    real_paths = {file: file.resolve() for files in files_by_split.values() for file in files}
    for split in ("test", "val"):
        evaluation_paths = {real_paths[file] for file in files_by_split[split]}
        train_files = [file for file in files_by_split["train"] if real_paths[file] not in evaluation_paths]
        overlap_count = len(files_by_split["train"]) - len(train_files)
        if not train_files:
            logger.warning("The %s split holds all the training images, so it is not used.", split)
            adjustments[f"images dropped from {split} for including all of train"] = len(files_by_split[split])
            files_by_split[split] = []
        elif overlap_count:
            logger.warning("%d images of %s are excluded from training.", overlap_count, split)
            adjustments[f"images dropped from train for being in {split}"] = overlap_count
            files_by_split["train"] = train_files
    return files_by_split


def _load_split(
    layout: YoloLayout, split: str, image_files: list[Path], reader: ImageReader, adjustments: Counter[str]
) -> list[AnnotatedImage]:
    """Read the labels of one split, and update `adjustments`."""
    images = []
    unlabelled_files = []
    split_adjustments = Counter[str]()
    for image_file in image_files:
        label_file = find_label_file(image_file)
        if label_file is None:
            unlabelled_files.append(image_file)
        boxes, box_adjustments = read_boxes(label_file, len(layout.class_names), layout.with_keypoints)
        images.append(AnnotatedImage(str(image_file), boxes, partial(reader.read_8_bit, image_file)))
        split_adjustments.update(box_adjustments)
    adjustments.update(split_adjustments)

    if images and not has_labels(images):
        if split_adjustments:
            raise ValueError(f"no box of {split} has an area inside its image")
        if split != "test":
            raise ValueError(
                f"no image of {split} has a label; that of {image_files[0]} belongs under labels/ or beside it"
            )
        logger.warning("The test split has no labels, so it is not used.")  # competitions withhold them
        adjustments["images dropped from test for having no labels"] = len(images)
        return []
    if unlabelled_files:
        logger.warning(
            "%d images of %s have no label file and count as background, such as %s",
            len(unlabelled_files),
            split,
            unlabelled_files[0],
        )
        adjustments["images without a label file used as background"] += len(unlabelled_files)
    return images
