"""Synthetic thermal images: a noisy background, a car and a van."""

from pathlib import Path

import cv2
import numpy as np

CAR_PIXEL = (10, 16)  # row and column
VAN_PIXEL = (28, 46)
LABELS = "0 0.25 0.21875 0.25 0.1875\n1 0.71875 0.59375 0.3125 0.25\n"


def make_thermal_image(seed):
    """Return uint16 counts: a background of 7690 to 7729, a car of 7850 and a van of 7900."""
    counts = np.random.default_rng(seed).integers(7690, 7730, (48, 64)).astype(np.uint16)
    counts[6:15, 8:24] = 7850
    counts[22:34, 36:56] = 7900
    return counts


def convert_to_celsius(counts):
    return (counts * 0.04 - 273.15).astype(np.float32)


def write_thermal_dataset(root, convert=np.copy, suffix=".png", split_sizes=(("train", 8), ("val", 4))):
    root = Path(root)
    for split, image_count in split_sizes:
        (root / split / "images").mkdir(parents=True)
        (root / split / "labels").mkdir()
        for index in range(image_count):
            cv2.imwrite(root / split / "images" / f"{index}{suffix}", convert(make_thermal_image(index)))
            (root / split / "labels" / f"{index}.txt").write_text(LABELS)
    splits = "".join(f"{split}: {split}/images\n" for split, _ in split_sizes)
    (root / "data.yaml").write_text(f"{splits}names: [car, van]\n")
    return root
