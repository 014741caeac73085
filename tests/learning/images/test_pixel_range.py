import numpy as np
import pytest

from learning.images.pixel_range import BYTE_RANGE, UNIT_RANGE, PixelRange, find_pixel_range


def make_images(dtype=np.uint16):
    """Return 20 images with a background of 7690 to 7729, and an object of 7900 in the first."""
    images = np.random.default_rng(0).integers(7690, 7730, (20, 1, 32, 32)).astype(dtype)
    images[0, 0, 4:10, 4:10] = 7900
    return images


@pytest.mark.parametrize("dtype", [np.uint16, np.int16, np.int64, np.float32, np.float64])
def test_range_of_clean_images_is_their_minimum_and_maximum(dtype):
    assert find_pixel_range(make_images(dtype)) == PixelRange(low=7690, high=7900)


@pytest.mark.parametrize("value", [65535, 40000, 12000])
def test_hot_pixel_adds_only_a_margin(value):
    images = make_images()
    images[:, 0, 20, 20] = value
    assert find_pixel_range(images) == PixelRange(low=7690, high=7900 + 210 / 8)


@pytest.mark.parametrize(
    ("fill_value", "expected_low"),
    [(np.nan, 7690), (-np.inf, 7690), (-3.4e38, 7690), (-9999, 7690 - 210 / 8), (0, 7690 - 210 / 8)],
)
def test_no_data_region_does_not_widen_the_range(fill_value, expected_low):
    images = make_images(np.float32)
    images[:, :, 12:] = fill_value
    images[5] = fill_value
    pixel_range = find_pixel_range(images)
    assert pixel_range == PixelRange(low=expected_low, high=7900)
    assert (pixel_range.normalise(images)[:, :, 12:] == 0).all()


@pytest.mark.parametrize(("side_px", "value"), [(2, 12000), (1, 8500)])
def test_small_hot_target_is_not_clipped_beside_a_hot_pixel(side_px, value):
    images = make_images()
    images[:, 0, 30, 30] = 61000
    images[7, 0, 15 : 15 + side_px, 15 : 15 + side_px] = value
    assert find_pixel_range(images) == PixelRange(low=7690, high=value + (value - 7690) / 8)


def test_binary_images_keep_both_values():
    images = np.zeros((4, 1, 8, 8), np.uint16)
    images[:, :, 3] = 1000
    assert find_pixel_range(images) == PixelRange(low=0, high=1000)


def test_8_bit_values_scale_equally_in_any_dtype():
    images = np.random.default_rng(0).integers(3, 250, (20, 3, 8, 8))
    expected = np.divide(images, 255, dtype=np.float32)
    assert find_pixel_range(images) == BYTE_RANGE
    assert find_pixel_range(expected) == UNIT_RANGE
    assert np.array_equal(BYTE_RANGE.normalise(images), expected)


def test_large_offset_keeps_small_differences():
    images = make_images(np.float64) + 1e12
    expected = (make_images(np.float64) - 7690) / 210
    assert np.allclose(find_pixel_range(images).normalise(images), expected)


@pytest.mark.parametrize("value", [np.nan, 5.0])
def test_constant_images_are_rejected(value):
    with pytest.raises(ValueError, match="two different finite pixel values"):
        find_pixel_range(np.full((3, 1, 4, 4), value))
