import numpy as np
import pytest
from torch import nn
from torchvision.ops import Conv2dNormActivation

from learning import weights
from learning.detection.detector import yolo11
from learning.quantisation import Codec
from uav.planning import WIRE_SHARE_BY_BITS


def build_mixed_model():
    """Return a model with 24 weights in 2 channels, 2 biases, 9 + 24 normalisation values, 12 weights in 3 channels."""
    return nn.Sequential(nn.Conv2d(3, 2, 2), nn.BatchNorm2d(2), nn.LayerNorm((3, 4)), nn.Linear(4, 3, bias=False))


def encode_and_decode(bits, values, model=None):
    codec = Codec(model or nn.Linear(3, len(values) // 3, bias=False), bits)
    return codec.decode(codec.encode(np.float32(values)))


def test_8_bit_quantisation_matches_precomputed_values():
    decoded = encode_and_decode(8, [127, -3.4, 0.6, 0.001, 0.0254, -0.0001001, 0, 0, 0])
    assert decoded == pytest.approx([127, -3, 1, 0.001, 0.0254, -0.0002, 0, 0, 0], rel=1e-6)


@pytest.mark.parametrize(("bits", "max_relative_error"), [(8, 1 / 254), (16, 2**-11)])
def test_only_weights_are_quantised_and_the_error_is_at_most_half_a_step(bits, max_relative_error):
    model = build_mixed_model()
    values = np.random.default_rng(0).normal(size=len(weights.flatten_state(model))).astype(np.float32)
    assert Codec(model, bits).encode(values).nbytes == 36 * bits // 8 + 4 * (35 + 5)
    errors = np.abs(encode_and_decode(bits, values, model) - values)
    assert not errors[24:59].any()
    for span, channel_count in ((slice(24), 2), (slice(59, None), 3)):
        max_errors = errors[span].reshape(channel_count, -1).max(1)
        max_magnitudes = np.abs(values[span]).reshape(channel_count, -1).max(1)
        assert np.all((max_errors > 0) & (max_errors <= max_relative_error * max_magnitudes))


def test_convolution_inside_a_block_with_normalisation_is_quantised():
    block = Conv2dNormActivation(3, 4, kernel_size=3)
    assert Codec(block, 8).size_bytes == Codec(nn.Sequential(*block), 8).size_bytes == 108 + 4 * (17 + 4)


def test_16_bit_quantisation_neither_overflows_nor_underflows():
    values = [1e30, -7e4 * 1e20, 1e22, 1e-12, -3e-15, 1e-20, 1, 1e-8, 0]
    assert encode_and_decode(16, values) == pytest.approx(values, rel=2**-10, abs=0)


@pytest.mark.parametrize("bits", [8, 16])
def test_subnormal_values_remain_subnormal(bits):
    assert np.abs(encode_and_decode(bits, [1e-45, -1e-43, 0])).max() < 1e-42


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("non_finite_value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("index", [5, 25, 70])
def test_non_finite_value_remains_non_finite(bits, non_finite_value, index):
    values = np.ones(71)
    values[index] = non_finite_value
    assert not np.isfinite(encode_and_decode(bits, values, build_mixed_model())[index])


@pytest.mark.slow
def test_default_compression_ratios_of_the_planner_match_yolo11x():
    model = yolo11(["person", "car", "bicycle"], "x")
    for bits in (16, 8):
        compression_ratio = Codec(model, bits).size_bytes / 2**20 / weights.compute_size_mib(model)
        assert compression_ratio == pytest.approx(WIRE_SHARE_BY_BITS[bits], abs=1e-4)
