import numpy as np
import pytest
from scipy import stats

from sensing.random_noise import generate_sensing_noise, generate_splitmix64


def generate_noise(key, sample_indices, variance=1.0, feature_count=784):
    variances = np.full(len(sample_indices), variance, np.float32)
    return generate_sensing_noise(np.array([key], np.uint64), np.asarray(sample_indices), variances, feature_count)


def test_splitmix64_gives_the_published_sequence_from_any_position():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423, 4593380528125082431]
    outputs = generate_splitmix64(np.array([1234567], np.uint64), starts=np.array([0, 2], np.uint64), count=2)
    assert outputs.ravel().tolist() == published


@pytest.mark.parametrize("feature_count", [7, 784])
def test_noise_is_gaussian_with_the_given_variance(feature_count):
    noise = generate_noise(1, range(400_000 // feature_count), variance=0.3, feature_count=feature_count)
    assert noise.shape[1] == feature_count
    assert stats.kstest(noise.ravel(), stats.norm(scale=0.3**0.5).cdf).pvalue > 0.01
    assert noise.var() == pytest.approx(0.3, rel=0.01)


def test_features_samples_and_devices_are_uncorrelated():
    first_device_noise = generate_noise(1, range(20_001), feature_count=10)
    second_device_noise = generate_noise(2, range(20_000), feature_count=10)
    columns = np.hstack([first_device_noise[:-1], first_device_noise[1:], second_device_noise])
    for values in (columns, columns**2):
        assert np.abs(np.corrcoef(values.T) - np.eye(30)).max() < 0.035


def test_noise_of_a_sample_is_independent_of_its_batch():
    assert np.array_equal(generate_noise(5, [3, 10**9, 8])[1], generate_noise(5, [10**9])[0])


def test_zero_variance_gives_zero_noise():
    assert not generate_noise(5, range(100), variance=0).any()
