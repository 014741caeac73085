"""python examples/own_data.py DIRECTORY

Writes one synthetic dataset in four formats (a CSV table, a NumPy archive, image directories and two views), and trains
on each.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

import fedsense

SAMPLE_COUNT = 200
SIZE_PX = 4

Images = NDArray[np.uint8]
Labels = NDArray[np.int64]


def generate_dataset() -> tuple[Images, Labels]:
    """Return noisy greyscale images and their labels. The diagonal is dark in class 0 and bright in class 1."""
    labels = np.arange(SAMPLE_COUNT) % 2
    noise = np.random.default_rng(0).uniform(0, 128, (SAMPLE_COUNT, SIZE_PX, SIZE_PX))
    is_bright = np.eye(SIZE_PX) == labels[:, None, None]
    images = np.where(is_bright, noise + 127, noise).astype(np.uint8)
    return images, labels


def write_table(file: Path, images: Images, labels: Labels) -> None:
    """Write one row per image, with the label in the last column."""
    file.parent.mkdir(parents=True, exist_ok=True)
    rows = np.column_stack([images.reshape(len(images), -1), labels])
    np.savetxt(file, rows, fmt="%d", delimiter=",")


def write_images(directory: Path, images: Images, labels: Labels) -> None:
    """Write one subdirectory per class."""
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        class_directory = directory / f"class {label}"
        class_directory.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(class_directory / f"{index}.png"), image)


def main(directory: Path) -> None:
    images, labels = generate_dataset()

    table_file = directory / "table.csv"
    write_table(table_file, images, labels)
    fedsense.run("data=arrays", f"data.root={table_file}", "rounds=10")

    archive_file = directory / "archive.npz"
    np.savez(archive_file, x=images, y=labels)
    fedsense.run("data=arrays", f"data.root={archive_file}", "rounds=10")

    image_directory = directory / "images"
    write_images(image_directory, images, labels)
    fedsense.run("data=images", f"data.root={image_directory}", f"data.size_px={SIZE_PX}", "rounds=10")

    view_directory = directory / "views"
    write_table(view_directory / "top.csv", images[:, : SIZE_PX // 2], labels)
    write_table(view_directory / "bottom.csv", images[:, SIZE_PX // 2 :], labels)
    fedsense.run("scenario=multiview", f"data.root={view_directory}", "data.features=2", "rounds=10")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
