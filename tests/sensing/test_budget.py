import math

import numpy as np
import pytest
from torch import nn

import fedsense
from sensing.budget import BudgetPolicy
from sensing.covariance import Isotropic
from sensing.fleet import Fleet
from sensing.measurement import Measurement
from sensing.optimiser import Weights, best_choice
from sensing.policy import RoundState
from sensing.sensor import Sensor
from strategies.errors import BadInputError
from tests.support.run_files import read_summary, read_table

ISOTROPIC_SENSOR = Sensor(Isotropic((1,)), np.zeros((1, 1), np.float32))


def build_fleet(modalities, groups=None, **limits):
    limits = {"resolutions": [1], "max_power_w": 1, "max_samples": 50} | limits
    groups = groups or {"all": {"share": 1, "sensors": list(modalities)}}
    return Fleet(modalities=modalities, groups=groups, **limits)


def simulate_policy(policy, fleet, device_count, round_count, sensitivities=None, scene_count=math.inf):
    """Run a policy without training, on devices whose noise-free gradients have variance 1.

    Args:
        sensitivities: κ/tr(Σ) by modality. The default is 1 for all.

    Returns:
        The choices as [round][device], and each device's energy in joules.
    """
    sensitivities = sensitivities or dict.fromkeys(fleet.modalities, 1.0)
    devices = fleet.build_devices(device_count)
    for device in set(devices):
        for name, modality in device.sensors.items():
            device.sensors[name] = modality.with_sensor(ISOTROPIC_SENSOR)
    stored_samples = np.array([device.initial_samples for device in devices])
    noise_sums = np.zeros(device_count)
    energies_j = np.zeros(device_count)
    measurements = {}
    choices_by_round = []
    for round_number in range(1, round_count + 1):
        state = RoundState(
            devices=devices,
            stored=stored_samples.tolist(),
            modalities=fleet.modalities,
            features=1,
            learning_rate=0.1,
            local_steps=5,
            rng=None,
            round=round_number,
            rounds=round_count,
            classes=10,
            scenes=scene_count,
            spent_j=energies_j.tolist(),
            measurements=measurements,
        )
        choices = policy.choose(state)
        choices_by_round.append(choices)
        for index, (choice, device) in enumerate(zip(choices, devices, strict=True)):
            choice.check_limits(device, device.sensors)
            stored_samples[index] += choice.samples
            energies_j[index] += choice.compute_energy_j(device.sensors)
            if choice.samples:
                sample_noise = choice.compute_variance(device.sensors) * sensitivities[choice.modality]
                noise_sums[index] += choice.samples * sample_noise
            if policy.measures(state) and stored_samples[index] > 1:
                alignment = {name: sensitivities[name] * sensor.noise_figure for name, sensor in device.sensors.items()}
                variance = 1 + noise_sums[index] / stored_samples[index]
                measurements[index] = Measurement(alignment=alignment, sensitivity=1, population_variance=variance)
    return choices_by_round, energies_j


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_respects_the_budget_the_batteries_and_the_deadline(seed):
    rng = np.random.default_rng(seed)

    def draw_log_uniform(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    modalities = {
        name: {
            "noise_figure": draw_log_uniform(0.01, 100),
            "rate_hz": {1: draw_log_uniform(2, 50), 3: draw_log_uniform(0.1, 9)},
        }
        for name in "abc"
    }
    groups = {
        "x": {"share": 1, "sensors": ["a"], "initial_samples": seed % 3},
        "y": {"share": 2, "sensors": ["a", "b", "c"]},
    }
    max_power_w = draw_log_uniform(0.1, 10)
    max_samples = int(draw_log_uniform(1, 200))
    fleet = build_fleet(modalities, groups, resolutions=[1, 3], max_power_w=max_power_w, max_samples=max_samples)
    budget_j = draw_log_uniform(1e-4, 1e4)
    deadline_s = draw_log_uniform(0.5, 20)
    device_count = int(rng.integers(1, 6))
    batteries_j = [budget_j * draw_log_uniform(0.01, 2) for _ in range(device_count)]
    round_count = int(draw_log_uniform(1, 60))

    policy = BudgetPolicy(budget_j, batteries_j, deadline_s)
    choices_by_round, energies_j = simulate_policy(policy, fleet, device_count, round_count)

    assert math.fsum(energies_j) <= budget_j
    assert (energies_j <= batteries_j).all()
    assert any(choice.samples for choice in choices_by_round[0])
    sensing_choices = [choice for choices in choices_by_round for choice in choices if choice.samples]
    for choice in sensing_choices:
        assert choice.samples / fleet.modalities[choice.modality].get_rate_hz(choice.resolution) <= deadline_s


def test_power_minimises_the_loss_model_and_uses_the_whole_budget():
    fleet = build_fleet({"a": {"rate_hz": 10}}, max_power_w=100, max_samples=10_000)
    choices_by_round, energies_j = simulate_policy(BudgetPolicy(200), fleet, device_count=2, round_count=1000)
    power_w = np.geomspace(0.01, 100, 10_000)
    sample_count = 200 * 10 / power_w
    relative_noise = 1 / power_w
    loss = (1 + relative_noise) / sample_count + relative_noise**2 / (2 * 600 * 10)
    assert choices_by_round[20][0].power_w == pytest.approx(power_w[loss.argmin()], rel=0.1)
    assert energies_j.sum() == pytest.approx(200, rel=1e-6)


def test_senses_each_scene_about_once_if_there_are_few():
    fleet = build_fleet({"a": {"rate_hz": 10}}, max_power_w=100)
    choices_by_round, _ = simulate_policy(BudgetPolicy(200), fleet, device_count=2, round_count=1000, scene_count=500)
    assert sum(choice.samples for choices in choices_by_round for choice in choices) == pytest.approx(500, rel=0.1)


def test_energy_beyond_one_battery_goes_to_the_other_devices():
    policy = BudgetPolicy(30, battery_j=[2, 100, 100])
    _, energies_j = simulate_policy(policy, build_fleet({"a": {"rate_hz": 10}}), device_count=3, round_count=50)
    assert energies_j == pytest.approx([2, 14, 14], rel=0.02)


@pytest.mark.parametrize(("alignment", "expected"), [("measured", "high_trace"), ("trace", "low_trace")])
def test_alignment_setting_determines_the_modality(alignment, expected):
    fleet = build_fleet({"low_trace": {"rate_hz": 10}, "high_trace": {"noise_figure": 2, "rate_hz": 10}})
    policy = BudgetPolicy(50, alignment=alignment)
    sensitivities = {"low_trace": 1, "high_trace": 0.1}
    choices_by_round, _ = simulate_policy(policy, fleet, device_count=2, round_count=50, sensitivities=sensitivities)
    assert choices_by_round[1][0].modality == expected


@pytest.mark.parametrize(("high_resolution_rate_hz", "expected"), [(8, 2), (4, 1)])
def test_rate_by_resolution_determines_the_resolution(high_resolution_rate_hz, expected):
    fleet = build_fleet({"a": {"rate_hz": {1: 10, 2: high_resolution_rate_hz}}}, resolutions=[1, 2], max_power_w=100)
    choices_by_round, _ = simulate_policy(BudgetPolicy(50), fleet, device_count=1, round_count=50)
    assert choices_by_round[1][0].resolution == expected
    (device,) = fleet.build_devices(1)
    choice = best_choice(device, before=100, sensitivity=1, features=1, weights=Weights(1, 1000, 0.001))
    assert choice.resolution == expected


@pytest.mark.slow
def test_device_with_a_nearly_empty_battery_senses_nothing():
    run_directory = fedsense.run(
        "policy=budget", "model=mlp", "rounds=8", "policy.energy_j=100", "policy.battery_j={single:0.001}"
    )
    assert {row["samples"] for row in read_table(run_directory, "devices") if int(row["device"]) < 4} == {"0"}
    assert read_summary(run_directory)["accuracy"] > 0.6


class AttentionModel(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.attention = nn.MultiheadAttention(28, 2, batch_first=True)
        self.activation = getattr(nn, activation)()

    def forward(self, images):
        rows = images[:, 0]
        outputs, _ = self.attention(rows, rows, rows, need_weights=False)
        return self.activation(outputs).mean(1)


@pytest.mark.slow
def test_measures_attention_and_rejects_a_model_without_second_derivatives():
    overrides = ("policy=budget", "rounds=2", f"model._target_={__name__}.AttentionModel")
    assert read_summary(fedsense.run(*overrides, "+model.activation=ReLU"))["status"] == "completed"
    with pytest.raises(BadInputError, match=r"model: .*second derivatives"):
        fedsense.run(*overrides, "+model.activation=Hardsigmoid")


@pytest.mark.slow
def test_run_uses_its_budget_and_switches_to_the_sensor_with_the_lowest_alignment():
    run_directory = fedsense.run(
        "scenario=structured_noise", "rounds=60", "policy.energy_j=200", "theory.points=0", "eval_every=0"
    )
    summary = read_summary(run_directory)
    assert 190 < summary["energy_j"] <= 200
    assert summary["accuracy"] > 0.8
    rows = read_table(run_directory, "devices")  # ten per round
    assert rows[0]["modality"] == "smooth"
    assert rows[10 * 12]["modality"] == "grainy"
    assert rows[-1]["samples"] == "0"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "expected_error"),
    [
        ("policy.energy_j=0", "energy_j"),
        ("policy.battery_j=[1,2]", "2 batteries for 10 devices"),
        ("policy.battery_j={typo:1}", "typo"),
        ("policy.battery_j=0", "every battery must be above 0"),
        ("policy.deadline_s=0.01", "too short for any sensor of group single"),
        ("fleet.modalities.m1.rate_hz={1:5}", r"m1.rate_hz needs a rate for each of \[1.0, 2.0, 4.0\]"),
    ],
)
def test_rejects_infeasible_limits(override, expected_error):
    with pytest.raises(BadInputError, match=expected_error):
        fedsense.run("policy=budget", override)
