"""A small synthetic YOLO dataset on disk, in the layout that Ultralytics documents."""

import cv2

from learning.detection.scenes import scenes

NAMES_YAML = "names:\n  0: vehicle\n  1: tent\n  2: solar panel\n"
SPLITS_YAML = "train: images/train\nval: images/val\ntest: images/test\n"


def write_dataset(root, train=4, held_out=2, size_px=64, height_px=48, description=SPLITS_YAML + NAMES_YAML):
    """Write a dataset under `root` and return `root`.

    Args:
        train: Number of training images.
        held_out: Number of images in each of the val and test splits.
        size_px: Image width.
        height_px: Image height. It differs from the width so that tests detect swapped axes.
        description: Content of data.yaml.
    """
    dataset = scenes(train, held_out, size_px)
    for split in ("train", "val", "test"):
        image_directory = root / "images" / split
        label_directory = root / "labels" / split
        image_directory.mkdir(parents=True)
        label_directory.mkdir(parents=True)
        for index, image in enumerate(getattr(dataset, split)):
            stem = f"{split}{index:03}"
            pixels = cv2.resize(image.read_pixels(), (size_px, height_px))
            cv2.imwrite(str(image_directory / f"{stem}.png"), pixels)
            lines = [f"{class_id:.0f} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for class_id, x, y, w, h in image.boxes]
            (label_directory / f"{stem}.txt").write_text("".join(lines))
    (root / "data.yaml").write_text(description)
    return root


def snapshot_files(root):
    """Return the modification time and content of every path under `root`. A directory's content is None."""
    snapshot = {}
    for path in root.rglob("*"):
        content = path.read_bytes() if path.is_file() else None
        snapshot[path] = (path.stat().st_mtime_ns, content)
    return snapshot
