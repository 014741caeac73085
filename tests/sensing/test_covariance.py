import numpy as np
import pytest
import torch
from torch import nn

from client_app.gradient_measurement import measure_gradients
from learning.multiview import LinearEncoder
from learning.training.gradient_statistics import GradientEstimator
from sensing.covariance import Diagonal, Estimated, Full, Isotropic, LowRank, Spatial
from sensing.fleet import Modality
from sensing.sensor import Sensor
from server_app.training_loop import TrainingLoop
from strategies.errors import BadInputError

SHAPE = (2, 2, 3)
FEATURE_COUNT = 12
RNG = np.random.default_rng(0)
VARIANCES = RNG.uniform(0.1, 2, FEATURE_COUNT)
FACTORS = RNG.normal(size=(FEATURE_COUNT, 2))
SINGULAR_MATRIX = np.cov(RNG.normal(size=(FEATURE_COUNT, 8)))
# Three scenes, each read seven times.
READINGS = RNG.normal(size=(3, 1, FEATURE_COUNT)) * 50 + RNG.normal(size=(3, 7, FEATURE_COUNT)) @ SINGULAR_MATRIX
ZERO_SIGNAL = np.zeros((1, FEATURE_COUNT), dtype=np.float32)


def build_spatial_covariance(correlation):
    covariance = np.zeros((FEATURE_COUNT, FEATURE_COUNT))
    for row, (channel, y, x) in enumerate(np.ndindex(SHAPE)):
        for column, (other_channel, other_y, other_x) in enumerate(np.ndindex(SHAPE)):
            if channel == other_channel:
                covariance[row, column] = correlation ** ((y - other_y) ** 2 + (x - other_x) ** 2)
    return covariance


# Each noise model with its expected covariance.
NOISE_CASES = {
    "isotropic": (Isotropic(SHAPE), np.eye(FEATURE_COUNT)),
    "diagonal": (Diagonal(SHAPE, VARIANCES.reshape(SHAPE)), np.diag(VARIANCES)),
    "low rank": (LowRank(SHAPE, FACTORS, 0.3), FACTORS @ FACTORS.T + 0.3 * np.eye(FEATURE_COUNT)),
    "smooth": (Spatial(SHAPE, 0.8), build_spatial_covariance(0.8)),
    "grainy": (Spatial(SHAPE, -0.8), build_spatial_covariance(-0.8)),
    "full": (Full(SHAPE, SINGULAR_MATRIX), SINGULAR_MATRIX),
    "estimated": (
        Estimated(SHAPE, READINGS, power_w=0.5, resolution=4),
        0.5 * 4 * np.mean([np.cov(scene.T) for scene in READINGS], axis=0),
    ),
}


def estimate_covariance(sensor, sample_count=40_000, variance=0.25):
    """Return the sample covariance of the sensor's readings, divided by `variance`."""
    keys = np.full(sample_count, 7, np.uint64)
    variances = np.full(sample_count, variance, np.float32)
    readings = sensor.read_samples(ZERO_SIGNAL.repeat(sample_count, 0), keys, np.arange(sample_count), variances)
    return np.cov(readings.T) / variance


@pytest.mark.parametrize(("noise", "expected"), NOISE_CASES.values(), ids=NOISE_CASES)
def test_sampled_noise_has_the_specified_covariance(noise, expected):
    sensor = Sensor(noise, ZERO_SIGNAL)
    np.testing.assert_allclose(estimate_covariance(sensor), expected, atol=0.03 * expected.max())
    assert sensor.trace == pytest.approx(expected.trace(), rel=1e-5)


def test_encoder_transforms_the_raw_covariance():
    noise, raw_covariance = NOISE_CASES["low rank"]
    encoder = LinearEncoder(np.random.default_rng(1).normal(size=(FEATURE_COUNT, 3)).astype(np.float32))
    sensor = Sensor(noise, ZERO_SIGNAL, "view", encoder)
    expected = encoder.matrix.T @ raw_covariance @ encoder.matrix
    np.testing.assert_allclose(estimate_covariance(sensor), expected, atol=0.03 * expected.max())
    assert sensor.trace == pytest.approx(expected.trace(), rel=0.08)


@pytest.mark.slow
def test_measured_alignment_and_variance_match_explicit_jacobians():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Tanh(), nn.Flatten(), nn.Linear(6, 3))
    inputs = torch.randn(6, *SHAPE)
    labels = torch.arange(6) % 3

    def compute_loss(weights, sample, label):
        return nn.functional.cross_entropy(torch.func.functional_call(model, weights, sample[None]), label[None])

    def compute_gradient(sample, label):
        gradients = torch.func.grad(compute_loss)(dict(model.named_parameters()), sample, label)
        return torch.cat([gradient.flatten() for gradient in gradients.values()])

    pairs = list(zip(inputs, labels, strict=True))
    jacobians = [torch.func.jacrev(compute_gradient)(*pair).flatten(1).detach().numpy() for pair in pairs]
    sensitivity_matrix = np.mean([jacobian.T @ jacobian for jacobian in jacobians], axis=0)  # G
    modalities = {
        name: Modality(noise_figure=2, rate_hz=1).with_sensor(Sensor(noise, ZERO_SIGNAL))
        for name, (noise, _) in NOISE_CASES.items()
    }
    estimator = GradientEstimator(model, torch.device("cpu"))
    rng = np.random.default_rng(0)
    measurements = [measure_gradients(estimator, inputs, labels, modalities, rng)[0] for _ in range(800)]

    for name, (_, covariance) in NOISE_CASES.items():
        mean_alignment = np.mean([measurement.alignment[name] for measurement in measurements])
        assert mean_alignment == pytest.approx(np.trace(sensitivity_matrix @ (2 * covariance)), rel=0.08), name
    mean_variance = np.mean([measurement.population_variance for measurement in measurements])
    expected_variance = torch.stack([compute_gradient(*pair) for pair in pairs]).var(0).sum().item()
    assert mean_variance == pytest.approx(expected_variance, rel=0.08)


@pytest.fixture
def data_overrides(tmp_path):
    """Write a dataset with three features, and return the overrides that select it."""
    np.savez(tmp_path / "data.npz", x=np.random.default_rng(2).normal(size=(40, 3)), y=np.arange(40) % 2)
    return "data=arrays", "data.root=data.npz"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "expected_error"),
    [
        ("{kind:full,matrix:[[1,2,0],[2,1,0],[0,0,1]]}", "not positive semidefinite: it has the eigenvalue -1"),
        ("{kind:full,matrix:[[1,0.5,0],[0,1,0],[0,0,1]]}", "not symmetric"),
        ("{kind:full,matrix:[[1,0],[0,1]]}", r"shape \(2, 2\), but a sample has 3 features"),
        ("{kind:full,matrix:[[1,0],[0]]}", "rows of one length"),
        ("{kind:full,matrix:gone.csv}", "gone.csv"),
        ("{kind:diagonal,variances:[1,-1,1]}", "not positive semidefinite"),
        ("{kind:diagonal,variances:[1,1]}", r"variances has shape \(2,\)"),
        ("{kind:diagonal,variances:[0,0,0]}", "must be above 0"),
        ("{kind:low_rank,factors:[[1,1,1]]}", "a row for each of 3 features"),
        ("{kind:spatial,correlation:1.5}", "not positive semidefinite"),
        ("{kind:spatial}", "correlation"),
        ("{kind:estimated,readings:[[1,2,3]],power_w:1,resolution:1}", "two or more repeats"),
        ("{kind:pink}", "a kind from"),
    ],
)
def test_invalid_covariance_error_names_its_config_key(config, data_overrides, noise, expected_error):
    with pytest.raises(BadInputError, match=f"^fleet.modalities.m2.noise: .*{expected_error}"):
        TrainingLoop(config(*data_overrides, f"+fleet.modalities.m2.noise={noise}"))


def test_rejects_scalar_readings():
    with pytest.raises(ValueError, match="two or more repeats"):
        Estimated((1,), readings=5, power_w=1, resolution=1)


def test_group_overrides_a_modality_with_a_file_of_readings(config, data_overrides, tmp_path):
    (tmp_path / "readings.csv").write_text("\ufeff0,1,2\r\n5.0,1,7\r\n\r\n5.0,3,7\r\n", encoding="utf-8")
    modality = "{noise_figure:3,noise:{kind:estimated,readings:readings.csv,power_w:1,resolution:2}}"
    run_config = config(*data_overrides, f"+fleet.groups.dual.modalities.m1={modality}")
    devices = TrainingLoop(run_config).task.strategy.workload.devices
    traces = [devices[index].sensors["m1"].compute_noise_trace(3) for index in (0, 4, 7)]  # one device per group
    assert traces == pytest.approx([3, 3 * 2 * 2, 3])
    assert run_config.fleet.groups["dual"].modalities["m1"]["noise"]["readings"] == str(tmp_path / "readings.csv")
