"""Datasets of 16-bit and float images."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import fedsense
from learning.detection.yolo_data import yolo
from learning.image_folders import image_folders
from learning.images.image_files import convert_to_8_bit, decode_raw_image
from learning.images.pixel_range import PixelRange
from learning.mnist import digits
from tests.support.run_files import read_summary
from tests.support.thermal_images import (
    CAR_PIXEL,
    VAN_PIXEL,
    convert_to_celsius,
    make_thermal_image,
    write_thermal_dataset,
)

THERMAL_RANGE = PixelRange(low=7690, high=7900)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
@pytest.mark.parametrize("suffix", [".png", ".tiff", ".gif", ".webp"])
def test_8_bit_images_decode_as_in_ultralytics(mode, suffix):
    colours = np.random.default_rng(0).integers(256, size=(21, 30, 3), dtype=np.uint8)
    file = Path(f"image{suffix}")
    Image.fromarray(colours).convert(mode).save(file)
    pixels = convert_to_8_bit(decode_raw_image(file.read_bytes(), "image"), None, "image")
    np.testing.assert_array_equal(pixels, cv2.imread(file), strict=True)


@pytest.mark.parametrize(
    ("convert", "suffix"),
    [
        (np.copy, ".png"),
        (np.copy, ".pgm"),
        (lambda counts: np.dstack([counts] * 3), ".png"),
        (lambda counts: counts.astype(np.int16) - 7800, ".tif"),
        (lambda counts: counts.astype(np.int32), ".tif"),
        (convert_to_celsius, ".tif"),
    ],
)
def test_background_car_and_van_have_distinct_8_bit_values(convert, suffix):
    dataset = yolo(write_thermal_dataset("thermal", convert, suffix))
    for image in (dataset.train[1], dataset.val[1]):
        pixels = image.read_pixels()
        assert (pixels.dtype, pixels.shape) == (np.uint8, (48, 64, 3))
        assert (pixels[40:].min(), pixels[40:].max()) == (0, 47)  # 39 / 210 of 255
        assert pixels[CAR_PIXEL].tolist() == [194] * 3  # 160 / 210 of 255
        assert pixels[VAN_PIXEL].tolist() == [255] * 3


def test_hot_pixel_and_no_data_values_do_not_reduce_the_contrast():
    def add_defects(counts):
        values = counts.astype(np.float32)
        values[0, 0] = 60000
        values[44:, :20] = np.nan
        values[44:, 40:] = -9999
        return values

    pixels = yolo(write_thermal_dataset("thermal", add_defects, ".tif")).train[0].read_pixels()[..., 0]
    assert [pixels[index] for index in [(45, 0), (45, 50), CAR_PIXEL, VAN_PIXEL, (0, 0)]] == [0, 0, 181, 230, 255]


def write_hot_image(file):
    counts = make_thermal_image(0)
    counts[:4, :4] = 9000
    cv2.imwrite(file, counts)


def test_validation_images_do_not_affect_the_range():
    root = write_thermal_dataset("thermal")
    write_hot_image(root / "val/images/0.png")
    assert yolo(root).pixel_range == THERMAL_RANGE
    unsplit_root = write_thermal_dataset("unsplit", split_sizes=[("train", 6)])
    write_hot_image(unsplit_root / "train/images/5.png")
    dataset = yolo(unsplit_root).with_validation()
    assert dataset.pixel_range == THERMAL_RANGE
    assert dataset.train[0].read_pixels()[VAN_PIXEL][0] == 255


@pytest.mark.parametrize(
    ("file", "pixels", "message"),
    [
        ("train/images/3.tif", np.zeros((48, 64), np.uint8), "3.tif has uint8 pixels, but .*0.tif has uint16"),
        ("train/images/0.tif", np.zeros((48, 64), np.uint8), "1.tif has uint16 pixels, but .*0.tif has uint8"),
        ("val/images/3.tif", np.full((48, 64), 7800, np.float32), "3.tif has float32 pixels"),
        (
            "val/images/3.tif",
            np.full((48, 64), 30000, np.uint16),
            "3.tif: .* outside .* 7690 to 7900.*data.pixel_range",
        ),
    ],
)
def test_image_on_another_scale_is_rejected(file, pixels, message):
    root = write_thermal_dataset("thermal", suffix=".tif")
    cv2.imwrite(root / file, pixels)

    def read_all_images():
        dataset = yolo(root)
        return [image.read_pixels() for image in dataset.train + dataset.val]

    with pytest.raises(ValueError, match=message):
        read_all_images()


def test_range_precedence_is_config_then_model_then_images():
    root = write_thermal_dataset("thermal")
    model_range = PixelRange(low=7500, high=8010)
    assert yolo(root).with_model_range(model_range).val[0].read_pixels()[CAR_PIXEL][0] == 175
    assert yolo(root, pixel_range=(7800, 8055)).with_model_range(model_range).pixel_range.low == 7800
    for distant_range in (PixelRange(low=10, high=40), PixelRange(low=0, high=65535)):
        with pytest.raises(ValueError, match=r"no contrast .* 7690 to 7900"):
            yolo(root).with_model_range(distant_range)
    with pytest.raises(ValueError, match="increasing order"):
        yolo(root, pixel_range=(8000, 7000))


def test_explicit_range_may_clip_most_pixels_but_not_all():
    root = write_thermal_dataset("thermal")
    assert yolo(root, pixel_range=(7875, 7900)).val[0].read_pixels()[VAN_PIXEL][0] == 255
    cv2.imwrite(root / "val/images/0.png", np.full((48, 64), 7000, np.uint16))
    assert yolo(root, pixel_range=(7800, 7900)).val[0].read_pixels().max() == 0
    with pytest.raises(ValueError, match="no training image has a value in pixel_range, 10 to 40"):
        yolo(root, pixel_range=(10, 40))


def write_digits(root, convert, suffix):
    samples = digits().train
    for index in range(0, len(samples), 8):
        file = Path(root, str(samples.labels[index]), f"{index}{suffix}")
        file.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(file, convert(samples.values[index, 0]))
    return Path(root)


def convert_to_counts(pixels):
    return pixels.astype(np.uint16) * 2 + 7000


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_16_bit_and_float_digits_match_the_8_bit_accuracy_within_one_point():
    roots = [
        write_digits("bytes", np.copy, ".png"),
        write_digits("counts", convert_to_counts, ".png"),
        write_digits("celsius", lambda pixels: convert_to_celsius(convert_to_counts(pixels)), ".tif"),
    ]
    overrides = ("data=images", "data.size_px=28", "model=mlp", "devices=2", "rounds=30", "eval_every=0")
    byte_accuracy, *accuracies = (
        read_summary(fedsense.run(*overrides, f"data.root={root}"))["accuracy"] for root in roots
    )
    assert byte_accuracy > 0.6
    assert accuracies == pytest.approx([byte_accuracy] * 2, abs=0.01)


def test_classification_range_depends_only_on_training_images():
    def write_images(hot_index):
        for index in range(10):
            file = Path("set", "ab"[index // 5], f"{index}.png")
            file.parent.mkdir(parents=True, exist_ok=True)
            if index == hot_index:
                write_hot_image(file)
            else:
                cv2.imwrite(file, make_thermal_image(index))

    scales = []
    for hot_index in range(5):
        write_images(hot_index)
        dataset = image_folders(Path("set"), size_px=8)
        assert (dataset.offset, dataset.train.shape) == ((7690,), (1, 8, 8))
        scales += dataset.scale
    assert sorted(scales) == [210, 1310, 1310, 1310, 1310]  # one image of five is held out
