import re
import shutil
from functools import partial

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from learning.detection.dataset import sort_by_aspect_ratio
from learning.detection.yolo_data import yolo
from tests.support.yolo_datasets import NAMES_YAML, SPLITS_YAML, snapshot_files, write_dataset

SPLITS = ("train", "val", "test")


@pytest.fixture
def root(tmp_path):
    """Write a dataset whose path has a component `images` and glob characters, neither of which may affect loading."""
    return write_dataset(tmp_path / "images" / "my [data]")


def read_pixels_and_boxes(dataset):
    return [(image.read_pixels(), image.boxes) for split in SPLITS for image in getattr(dataset, split)]


def write_description(root, text):
    (root / "data.yaml").write_text(text)


def rewrite_files(files, transform):
    for file in files:
        file.write_bytes(transform(file.read_text()).encode())


def list_label_files(root):
    return list(root.glob("labels/*/*.txt"))


def convert_to_roboflow(root, extra_yaml="roboflow:\n  version: 1\n"):
    for split, directory_name in zip(SPLITS, ("train", "valid", "test"), strict=True):
        (root / directory_name).mkdir()
        for subdirectory in ("images", "labels"):
            (root / subdirectory / split).rename(root / directory_name / subdirectory)
    splits_yaml = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    write_description(root, f"{splits_yaml}\nnc: 3\nnames: ['vehicle', 'tent', 'solar panel']\n{extra_yaml}")


def convert_to_list_files(root, prefix="./", separator="/"):
    for split in SPLITS:
        lines = (f"{prefix}images/{split}/{file.name}\n" for file in (root / "images" / split).iterdir())
        (root / f"{split}.txt").write_text("".join(lines).replace("/", separator))
    write_description(root, f"train: train.txt\nval: val.txt\ntest: test.txt\n{NAMES_YAML}")


def convert_to_cvat(root):
    convert_to_list_files(root, prefix="data/")
    write_description(root, f"Train: train.txt\nValidation: val.txt\nTest: test.txt\npath: .\n{NAMES_YAML}")
    rewrite_files(list_label_files(root), lambda text: text.replace("\n", " 12\n"))  # a track ID


def convert_to_darknet(root):
    for split in SPLITS:
        directory = (root / "images" / split).rename(root / f"obj_{split}_data")
        lines = (f"data/{directory.name}/{file.name}\n" for file in directory.iterdir())
        (root / f"{split}.txt").write_text("".join(lines))
        shutil.copytree(root / "labels" / split, directory, dirs_exist_ok=True)
    (root / "data.yaml").unlink()
    (root / "obj.names").write_text("vehicle\ntent\nsolar panel\n\n")
    split_lines = "train = data/train.txt\nvalid = data/val.txt\ntest = data/test.txt\n"
    (root / "obj.data").write_text(f"classes = 3\n{split_lines}names = data/obj.names\nbackup = backup/\n")


def rename_val_directories(root):
    for subdirectory in ("images", "labels"):
        (root / subdirectory / "val").rename(root / subdirectory / "valid")


def capitalise_extensions(root):
    for file in [*root.glob("images/*/*"), *list_label_files(root)]:
        file.rename(file.with_suffix(file.suffix.upper()))


def convert_to_windows(root):
    convert_to_list_files(root, prefix="C:/Users/me/set/", separator="\\")
    text_files = [*root.glob("*.*"), *list_label_files(root)]
    rewrite_files(text_files, lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n"))


def convert_alternate_boxes_to_polygons(root):
    def convert_text(text):
        lines = text.splitlines()
        for index in range(0, len(lines), 2):
            class_id, x, y, width, height = map(float, lines[index].split())
            triangle = [x - width / 2, y, x, y - height / 2, x + width / 2, y + height / 2]
            lines[index] = " ".join(map(str, [class_id, *triangle]))
        return "\n".join(lines)

    rewrite_files(list_label_files(root), convert_text)


def add_keypoints(root):
    rewrite_files(list_label_files(root), lambda text: text.replace("\n", " 0.1 0.9 0.9 0.1\n"))
    write_description(root, SPLITS_YAML + NAMES_YAML + "kpt_shape: [2, 2]\n")


def duplicate_label_lines(root):
    rewrite_files(list_label_files(root), lambda text: text * 2)


def add_unrelated_files(root):
    for name in ("._train000.png", ".DS_Store", "Thumbs.db"):
        (root / "images" / "train" / name).write_bytes(b"\0")
    (root / "labels" / "train" / "classes.txt").write_text("vehicle\n")
    thumbnail_directory = root / "images/train/@eaDir/train000.png"
    thumbnail_directory.mkdir(parents=True)
    shutil.copy(root / "images/train/train000.png", thumbnail_directory / "THUMB.png")
    (root / "args.yaml").write_text("epochs: 3\n")


EQUIVALENT_DESCRIPTIONS = {
    "key valid": SPLITS_YAML.replace("val:", "valid:") + NAMES_YAML,
    "unordered names": SPLITS_YAML + "names: {2: solar panel, '0': vehicle, 1: tent}",
    "lists of directories": re.sub(r": (.*)", r": [\1]", SPLITS_YAML) + NAMES_YAML,
    "path from another machine": "path: /content/set\n" + SPLITS_YAML + NAMES_YAML,
    "path relative to the parent directory": "path: 'my [data]'\n" + SPLITS_YAML + NAMES_YAML,
    "splits from another machine": SPLITS_YAML.replace(": ", ": /content/set/") + NAMES_YAML,
    "download script": SPLITS_YAML + NAMES_YAML + "download: open('executed', 'w')\n",
}

# Each converts the standard layout to one that users' tools produce.
LAYOUT_CONVERTERS = {
    "Roboflow": convert_to_roboflow,
    "Roboflow without its key": partial(convert_to_roboflow, extra_yaml=""),
    "list files": convert_to_list_files,
    "CVAT": convert_to_cvat,
    "CVAT for Darknet": convert_to_darknet,
    "directory valid": rename_val_directories,
    "upper-case extensions": capitalise_extensions,
    "BOM, CRLF and backslashes": convert_to_windows,
    "polygons and boxes": convert_alternate_boxes_to_polygons,
    "keypoints": add_keypoints,
    "duplicate lines": duplicate_label_lines,
    "unrelated files": add_unrelated_files,
    **{name: partial(write_description, text=text) for name, text in EQUIVALENT_DESCRIPTIONS.items()},
}


@pytest.mark.slow
@pytest.mark.parametrize("convert_layout", LAYOUT_CONVERTERS.values(), ids=LAYOUT_CONVERTERS)
def test_layout_variant_loads_like_the_standard_layout_and_is_not_modified(root, tmp_path, convert_layout):
    expected = read_pixels_and_boxes(yolo(root / "data.yaml"))
    convert_layout(root)
    snapshot = snapshot_files(tmp_path)
    dataset = yolo(root)
    assert dataset.class_names == ["vehicle", "tent", "solar panel"]
    assert [len(getattr(dataset, split)) for split in SPLITS] == [4, 2, 2]
    actual = read_pixels_and_boxes(dataset)
    for (pixels, boxes), (expected_pixels, expected_boxes) in zip(actual, expected, strict=True):
        assert np.array_equal(pixels, expected_pixels)
        np.testing.assert_allclose(boxes, expected_boxes, atol=2e-5)
    assert snapshot_files(tmp_path) == snapshot


def test_image_with_a_missing_or_empty_label_file_is_background(root):
    (root / "labels/train/train000.txt").unlink()
    (root / "labels/train/train001.txt").write_text("\n")
    assert [len(image.boxes) > 0 for image in yolo(root).train] == [False, False, True, True]


def test_applies_exif_rotation(root):
    original = yolo(root).train[0]
    upright_pixels = original.read_pixels()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # rotate clockwise for display
    rotated = Image.fromarray(np.rot90(upright_pixels[..., ::-1]))
    rotated.save(root / "images/train/train000.JPG", exif=exif, quality=100, subsampling=0)
    (root / "images/train/train000.png").unlink()
    loaded = yolo(root).train[0]
    assert np.abs(loaded.read_pixels().astype(int) - upright_pixels).mean() < 1.5
    assert np.array_equal(loaded.boxes, original.boxes)


def test_expands_greyscale_to_three_channels(root):
    original = yolo(root).train[1]
    grey_pixels = cv2.cvtColor(original.read_pixels(), cv2.COLOR_BGR2GRAY)
    Image.fromarray(grey_pixels).save(original.name)
    assert np.array_equal(yolo(root).train[1].read_pixels(), np.dstack([grey_pixels] * 3))


def test_class_names_are_not_parsed_as_yaml_values(root):
    write_description(root, SPLITS_YAML + "names: [no, 007, null]")
    assert yolo(root).class_names == ["no", "007", "null"]


@pytest.mark.parametrize(
    ("line", "expected_error"),
    [
        ("0 0.5 0.5 0.1", "4 values"),
        ("0 0.5 0.5 0.1 0.1 0.93", "6 values"),
        ("3 0.5 0.5 0.1 0.1", "class 3"),
        ("-1 0.5 0.5 0.1 0.1", "class -1"),
        ("0.5 0.5 0.5 0.1 0.1", "class 0.5"),
        ("tent 0.5 0.5 0.1 0.1", "tent"),
        ("0 0,5 0,5 0,1 0,1", "0,5"),
        ("0 320 200 40 30", "not pixels"),
        ("0 nan 0.5 0.1 0.1", "nan is outside"),
        ("0 0.5 0.5 -0.1 0.1", "must not be negative"),
    ],
)
def test_invalid_label_error_names_the_file_and_line(root, line, expected_error):
    (root / "labels/val/val001.txt").write_text(f"0 0.5 0.5 0.1 0.1\n\n{line}\n")
    with pytest.raises(ValueError, match=f"val001.txt, line 3: .*{expected_error}"):
        yolo(root)


@pytest.mark.parametrize(
    ("description", "expected_error"),
    [
        (NAMES_YAML, "no train split"),
        (SPLITS_YAML, "names must be"),
        (SPLITS_YAML + NAMES_YAML + "nc: 2", "counts 2 classes but names 3"),
        (SPLITS_YAML + "names: {1: a, 2: b, 3: c}", "from 0 without gaps"),
        (SPLITS_YAML.replace("images/val", "gone/images") + NAMES_YAML, "val is gone/images, which is not in"),
        (SPLITS_YAML + NAMES_YAML + "valid: images/test", "val and valid name different images"),
        (
            SPLITS_YAML.replace("images/test", "/mnt/other/images/test") + NAMES_YAML,
            "test is /mnt/other/images/test, which is not",
        ),
        (SPLITS_YAML.replace("images/val", "../vaild/images") + NAMES_YAML, "val is ../vaild/images, which is not"),
        (
            "train: [images/train, ../site_b/images/train]\n" + NAMES_YAML,
            "train is ../site_b/images/train, which is not",
        ),
        ("train: [", "not valid YAML"),
        ("- a", "must have the keys"),
    ],
)
def test_invalid_description_error_names_the_file_and_the_problem(root, description, expected_error):
    write_description(root, description)
    with pytest.raises(ValueError, match=f"data.yaml.*{expected_error}"):
        yolo(root)


def test_rejects_a_damaged_image(root):
    file = root / "images/train/train002.png"
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(ValueError, match=r"train002\.png is damaged"):
        sort_by_aspect_ratio(yolo(root).train)


def test_rejects_a_list_file_with_a_missing_image(root):
    convert_to_list_files(root)
    (root / "images/train/train002.png").unlink()
    with pytest.raises(ValueError, match=r"train.txt, line \d: there is no image .*train002"):
        yolo(root)


def test_rejects_a_train_split_without_labels(root):
    shutil.rmtree(root / "labels")
    with pytest.raises(ValueError, match="no image of train has a label"):
        yolo(root)


def test_rejects_a_path_that_matches_two_directories(root):
    convert_to_roboflow(root, extra_yaml="")
    shutil.copytree(root / "train", root.parent / "train")
    with pytest.raises(ValueError, match="train may mean"):
        yolo(root)


def test_existing_path_in_a_roboflow_description_is_used_unchanged(root):
    convert_to_roboflow(root)
    shutil.copytree(root / "train", root.parent / "other" / "test")
    rewrite_files([root / "data.yaml"], lambda text: text.replace("../test", "../other/test"))
    assert len(yolo(root).test) == 4


def test_validation_split_taken_from_train_must_have_labels(root):
    write_description(root, "train: images/train\n" + NAMES_YAML)
    (root / "labels/train/train003.txt").unlink()
    with pytest.raises(ValueError, match="Name a val split"):
        yolo(root).with_validation()


def test_split_that_roboflow_lists_but_omits_is_empty(root):
    convert_to_roboflow(root)
    shutil.rmtree(root / "test")
    dataset = yolo(root)
    assert len(dataset.val) == 2
    assert dataset.test == []


@pytest.mark.parametrize(
    ("splits", "expected_sizes"),
    [("train: images\nval: images/val", (6, 2)), ("train: images/train\nval: images/train", (3, 1))],
)
def test_train_and_val_splits_do_not_overlap(root, splits, expected_sizes):
    write_description(root, f"{splits}\n{NAMES_YAML}")
    dataset = yolo(root).with_validation()
    assert (len(dataset.train), len(dataset.val)) == expected_sizes
    assert not {image.name for image in dataset.train} & {image.name for image in dataset.val}


@pytest.mark.parametrize(
    ("line", "expected_boxes", "expected_adjustment"),
    [
        ("0 0.5 0.2 0.03 0.0", [], "dropped for zero width or height"),
        ("0 0.5 0.2 0 0.1", [], "dropped for zero width or height"),
        ("0 0.1 0.2 0.3 0.2 0.6 0.2", [], "dropped for zero width or height"),
        ("0 1.2 0.5 0.1 0.1", [], "dropped for lying outside the image"),
        ("0 1.1 0.5 0.2 0.1", [], "dropped for lying outside the image"),
        ("1 0.5 0.5 0.1 0.1", [], "dropped as duplicates"),
        ("0 0.9 0.1 1.08 0.2 0.98 0.38 0.8 0.28", [[0, 0.9, 0.24, 0.2, 0.28]], "clipped to the image"),
        ("0 -0.05 0.9 0.3 0.4", [[0, 0.05, 0.85, 0.1, 0.3]], "clipped to the image"),
    ],
)
def test_drops_empty_boxes_and_clips_boxes_to_the_image(root, line, expected_boxes, expected_adjustment):
    (root / "labels/train/train000.txt").write_text(f"1 0.5 0.5 0.1 0.1\n{line}\n")
    dataset = yolo(root)
    np.testing.assert_allclose(dataset.train[0].boxes, [[1, 0.5, 0.5, 0.1, 0.1], *expected_boxes], atol=1e-6)
    assert dataset.adjustments == {f"boxes {expected_adjustment}": 1}


def test_title_is_the_description_files_name_unless_that_is_generic(root):
    assert yolo(root).title == root.name
    assert yolo((root / "data.yaml").rename(root / "VisDrone.yaml")).title == "VisDrone"
