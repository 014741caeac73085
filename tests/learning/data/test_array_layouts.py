"""The axes and the scaling of arrays. All data is synthetic, except the bundled digits."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from learning.arrays import arrays
from learning.mnist import digits
from learning.preprocessing import Preprocessing

LABELS = np.arange(40) % 2


def make_series(channel_count, step_count):
    walks = np.random.default_rng(0).normal(size=(40, channel_count, step_count)).cumsum(axis=2)
    return (walks + 50) * 10.0 ** (np.arange(channel_count) % 4)[:, None]


def make_images(height, width):
    return gaussian_filter(np.random.default_rng(0).normal(size=(40, height, width)), (0, 2, 2))


def load_array(values, **options):
    np.savez("data.npz", x=values, y=LABELS)
    return arrays("data.npz", **options)


@pytest.mark.parametrize("shape", [(1, 50), (3, 20), (6, 100), (12, 250), (32, 128)])
def test_time_series_are_standardised_by_channel_in_either_axis_order(shape):
    series = make_series(*shape)
    dataset = load_array(series)
    assert dataset.train.shape == shape
    assert len(dataset.offset) == len(dataset.scale) == shape[0]
    np.testing.assert_allclose(dataset.train.values.mean((0, 2)), 0, atol=1e-5)
    np.testing.assert_allclose(dataset.train.values.std((0, 2)), 1, atol=1e-5)
    np.testing.assert_allclose(load_array(series.transpose(0, 2, 1)).test.values, dataset.test.values, atol=1e-6)


@pytest.mark.parametrize("shape", [(8, 8), (6, 10), (24, 32), (62, 47)])
def test_images_without_a_channel_axis_are_images(shape):
    dataset = load_array(make_images(*shape))
    assert dataset.train.shape == (1, *shape)
    assert (dataset.train.values.min(), dataset.train.values.max()) == pytest.approx((0, 1), abs=0.01)


@pytest.mark.parametrize("values", [make_images(32, 128), make_series(20, 20), make_series(9, 16)])
def test_an_ambiguous_layout_requires_the_layout_key(values):
    with pytest.raises(ValueError, match=r"could be images or time series; set data\.layout"):
        load_array(values)
    assert load_array(values, layout="image").train.shape == (1, *values.shape[1:])
    assert load_array(values, layout="time_channels").train.shape == values.shape[:0:-1]


@pytest.mark.slow
def test_16_bit_and_float_digits_keep_their_contrast():
    samples = digits().test[np.arange(1000) % 25 == 0]
    pixels = samples.values[:, 0]
    expected = load_array(pixels).train.get_inputs(slice(None))
    for values, offset, scale in [(pixels.astype(np.uint16) + 30_000, 30_000, 255), (pixels / 51 + 20, 20, 5)]:
        np.savetxt("rows.csv", np.column_stack([LABELS, values.reshape(40, -1)]), delimiter=",")
        for dataset in (load_array(values), arrays("rows.csv", shape=(28, 28))):
            np.testing.assert_allclose(dataset.train.values, expected, atol=1e-6)
            assert (*dataset.offset, *dataset.scale) == pytest.approx((offset, scale))


def test_missing_values_in_an_archive():
    series = make_series(3, 20)
    series[4, 1, 7] = np.nan
    with pytest.raises(ValueError, match=r"sample 4 has.*data\.missing"):
        load_array(series)
    assert load_array(series, missing="drop").description.dropped_row_count == 1
    filled = load_array(series, missing="fill", test="data.npz")
    assert filled.train.values[4, 1, 7] == pytest.approx(0, abs=1e-6)
    assert filled.offset[1] == pytest.approx(np.nanmean(series[:, 1]))


def assert_prediction_inputs_match(values):
    dataset = load_array(values, test="data.npz")
    inputs = Preprocessing.from_dataset(dataset).transform_array(values)
    np.testing.assert_allclose(inputs, dataset.test.values, atol=1e-5)


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_time_series_with_a_unit_axis_are_standardised_by_channel(axis):
    series = make_series(6, 100)
    expected = load_array(series).train.values
    for values in (series, series.transpose(0, 2, 1)):
        np.testing.assert_allclose(load_array(np.expand_dims(values, axis)).train.values, expected, atol=1e-6)
        assert_prediction_inputs_match(np.expand_dims(values, axis))


def test_a_unit_axis_marks_an_image_unless_the_rows_differ_in_scale():
    assert load_array(make_images(32, 128)[:, None]).train.shape == (1, 32, 128)
    series = make_series(9, 16)[:, None]
    with pytest.raises(ValueError, match="could be images or time series"):
        load_array(series)
    assert load_array(series, layout="image").train.shape == (1, 9, 16)
    assert load_array(series, layout="channels_time").train.shape == (9, 16)


def test_correlated_leads_are_a_time_series():
    leads = make_series(1, 200) + np.random.default_rng(1).normal(size=(40, 12, 200))
    assert load_array(leads).train.shape == (12, 200)


def test_channels_with_different_scales_or_offsets_are_not_silently_an_image():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(40, 18, 50))
    scaled_groups = noise * np.repeat([1, 100, 0.01], 6)[:, None]
    offset_channels = make_series(1, 50) + noise + rng.uniform(0, 1000, (18, 1))
    long_channel_axis = make_series(52, 5)
    for values in (scaled_groups, offset_channels, long_channel_axis):
        with pytest.raises(ValueError, match="could be images or time series"):
            load_array(values)


def test_multispectral_images_with_channels_last():
    bands = np.stack([make_images(16, 16) + index / 10 for index in range(13)], axis=1)
    channels_last = bands.transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(load_array(channels_last).train.values, load_array(bands).train.values)
    assert_prediction_inputs_match(channels_last)
    assert load_array(channels_last[:, :8], layout="height_width_channels").train.shape == (13, 8, 16)


def test_image_channels_in_different_units_keep_their_contrast():
    images = make_images(16, 16)
    values = np.stack([300 + images, 3000 + 5000 * images, np.ones_like(images)], axis=3)
    pixels = load_array(values).train.values
    assert np.ptp(pixels, axis=(0, 2, 3)) == pytest.approx([1, 1, 0])
    assert_prediction_inputs_match(values)


def test_8_bit_masks_keep_their_contrast():
    masks = (make_images(16, 16) > 0).astype(np.uint8)
    assert np.unique(load_array(masks).train.get_inputs(slice(None))).tolist() == [0, 0.5]
    assert_prediction_inputs_match(masks)


def test_a_sentinel_in_an_archive():
    series = make_series(3, 20).astype(np.float32)
    series[:4, 1, 7] = -999.9
    with pytest.raises(ValueError, match=r"channel 1 has -999\.9 in"):
        load_array(series)
    assert load_array(series, missing_markers=[-999.9], missing="drop").description.dropped_row_count == 4


def test_an_archive_with_metadata_objects_and_a_row_of_utf_8_labels():
    labels = np.array(["café".encode(), b"tea"])[LABELS]
    np.savez("data.npz", x=make_series(3, 20), y=labels[None], settings=np.array({"rate_hz": 50}))
    assert arrays("data.npz").class_names == ["café", "tea"]
