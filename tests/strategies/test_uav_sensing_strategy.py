"""The Strategy that calls both the sensing policy and the mission planner."""

import numpy as np
import pytest

import fedsense
from client_app.uav_client import SimulatedUavClient
from learning.detection.dataset import AnnotatedImage
from sensing.policy import Choice
from server_app.tasks.factory import create_task
from strategies.errors import BadInputError
from tests.support.fake_grid import FakeGrid
from tests.support.run_files import TINY_JOINT_RUN, read_summary, read_table

SMALL_DATA = "scenario=uav_sensing", "data.train=12", "data.held_out=4", "train.image_size=64"
# With these weights the policy wants more images than one sweep has.
LOW_ENERGY_WEIGHT = "policy.energy_weight=2e-6", "policy.sensitivity=0.001"


class CameraSwitchingPolicy:
    def choose(self, state):
        modality = "standard" if state.round == 1 else "low_noise"
        return [Choice(modality=modality, resolution=4, power_w=1, samples=5) for _ in state.devices]


class IdlePolicy:
    def choose(self, state):
        return [Choice(samples=0) for _ in state.devices]


@pytest.fixture
def build_strategy(config):
    def build(*overrides, schedule="accumulate"):
        return create_task(config(*SMALL_DATA, f"schedule={schedule}", *overrides), {}, None).strategy

    return build


def count_images(strategy):
    return np.sum([[choice.samples for choice in row] for row in strategy.choices], axis=0)


def test_the_plans_cost_of_flight_changes_the_policys_image_count(build_strategy):
    light = build_strategy(*LOW_ENERGY_WEIGHT)
    heavy = build_strategy(*LOW_ENERGY_WEIGHT, "mission.airframe.blade_power_w=160")
    assert (count_images(heavy) < 0.9 * count_images(light)).all()

    # Sensing stops where the variance term of (29), V/D, falls by less than the weighted energy of one more image.
    evaluation = light.planning_result.evaluation
    uav_plan = evaluation.plan.uavs[0]
    variance_weight = 0.016**2 * np.ceil(uav_plan.samples / 8) * 3000
    sweep_s = (evaluation.track_count[0] * 200 + 200) / uav_plan.scan_speed_mps
    image_energy_j = evaluation.fleet.compute_propulsion_w(uav_plan.scan_speed_mps)[0] * sweep_s
    image_energy_j /= evaluation.valid_images_per_sweep[0]
    assert count_images(light)[0] == pytest.approx((variance_weight / (2e-6 * image_energy_j)) ** 0.5, rel=0.05)


def test_the_policys_camera_and_image_count_change_the_plan(build_strategy):
    def plan_fixed_choice(*settings):
        strategy = build_strategy("policy=fixed", "policy.modality=standard", *settings)
        return strategy.planning_result.mission.uavs[0].camera, strategy.planning_result.evaluation

    full_camera, full = plan_fixed_choice("policy.resolution=4", "policy.samples=1", "policy.power_w=3")
    coarse_camera, coarse = plan_fixed_choice("policy.resolution=1", "policy.samples=1")
    assert (full_camera.pixels_across, full_camera.power_w, coarse_camera.pixels_across) == (4000, 3, 2000)
    assert coarse.plan.uavs[0].altitude_m < 0.7 * full.plan.uavs[0].altitude_m
    assert (full.plan.get_stored_images(-1) == full.valid_images_per_sweep).all()  # the area is covered nevertheless

    _, many = plan_fixed_choice("policy.resolution=4", "policy.samples=60")
    assert many.plan.stored_images == [[60 * number] * 2 for number in range(1, 10)]
    assert (many.landing_s > 2 * full.landing_s).all()


def test_a_modality_is_not_triggered_faster_than_the_aircrafts_camera_allows(build_strategy):
    strategy = build_strategy("policy=fixed", "fleet.modalities.low_noise.rate_hz=0.25", "mission.camera.interval_s=2")
    assert [uav.camera.interval_s for uav in strategy.planning_result.mission.uavs] == [2, 4]


def test_images_that_the_plan_adds_arrive_from_the_first_round(build_strategy):
    plan = build_strategy("policy=fixed", "policy.samples=1").planning_result.evaluation.plan
    assert (plan.get_stored_images(0) >= plan.get_stored_images(-1) / 5).all()


@pytest.mark.slow
@pytest.mark.parametrize("planner", ["exact", "ao", "fixed_flight", "fixed_workload", "random_bandwidth"])
@pytest.mark.parametrize("policy", ["paper", "sample_count", "fixed", "random", "oracle"])
def test_policies_and_planners_compose(build_strategy, policy, planner):
    strategy = build_strategy(f"policy={policy}", f"planner={planner}")
    plan = strategy.planning_result.evaluation.plan
    assert (count_images(strategy) == plan.get_stored_images(-1)).all()
    assert strategy.planning_result.replay.relative_error < 0.01
    assert planner == "fixed_flight" or not strategy.violations


@pytest.mark.slow
def test_without_a_schedule_the_fastest_is_taken(build_strategy):
    times_s = {
        schedule: build_strategy("planner=ao", schedule=schedule).planning_result.evaluation.worst_time_s
        for schedule in ("null", "accumulate", "sequential")
    }
    assert times_s["null"] == times_s["accumulate"] < times_s["sequential"] / 10


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        (["policy=budget"], "policy: BudgetPolicy revises its choices .* flights are fixed before round 1"),
        (["policy=aligned"], "policy: AlignedPolicy revises its choices"),
        (["policy=oracle", f"policy._target_={__name__}.CameraSwitchingPolicy"], "policy: UAV 0 flies with the mod"),
        (["policy=oracle", f"policy._target_={__name__}.IdlePolicy"], "policy: samples is 0 for UAV 0 in round 1"),
        (["fleet.initial_samples=5"], "fleet: initial_samples must be 0"),
        (["~fleet"], "both a policy and a fleet"),
        (["schedule=sequential", "mission.convergence.target_map50=0.4"], "target_map50 needs schedule=accumulate"),
        (
            ["schedule=sequential", "policy=fixed", "policy.samples=900", "fleet.max_samples=1000"],
            "limited to the valid images of one sequential sweep: samples is 900",
        ),
        (["planner=ao", "schedule=continuous"], "Algorithm 1 plans"),
    ],
)
def test_a_combination_that_cannot_work_is_refused_with_the_reason(build_strategy, overrides, expected_message):
    with pytest.raises(BadInputError, match=expected_message):
        build_strategy(*overrides)


def test_stored_images_keep_the_noise_of_the_choice_that_sensed_them(build_strategy):
    strategy = build_strategy(*LOW_ENERGY_WEIGHT, "fleet.modalities.standard.noise_figure=0.01")
    grey = AnnotatedImage("grey", np.zeros((0, 5), np.float32), lambda: np.full((96, 128, 3), 128, np.uint8))
    strategy.workload.data.train[:] = [grey] * 12
    client = SimulatedUavClient(strategy.workload)

    def read_stored_images(round_number):
        (request,) = strategy.build_requests(round_number, [[0, 1]])
        strategy.replay_round(round_number, f"[[1, 1], {[2**21] * 2}, {[2**21] * 2}]")
        return np.array([image.read_pixels() for image in client.load_stored_images(request, 0)])

    first, _, third = map(read_stored_images, (1, 2, 3))
    choices = [row[0] for row in strategy.choices[:3]]
    assert third.shape == (sum(choice.samples for choice in choices), 48, 64, 3)
    assert (third[: len(first)] == first).all()
    assert choices[0].power_w > 1.5 * choices[2].power_w
    batches = np.split((third - 128.0) / 255, np.cumsum([choice.samples for choice in choices[:-1]]))
    for choice, noise in zip(choices, batches, strict=True):
        assert noise.var() == pytest.approx(0.01 / (choice.power_w * choice.resolution), rel=0.02)
        assert abs(noise.mean()) < 1e-3
        assert abs(np.corrcoef(noise[0].ravel(), noise[1].ravel())[0, 1]) < 0.05


def test_a_camera_can_have_structured_noise(build_strategy):
    strategy = build_strategy("+fleet.modalities.standard.noise={kind:spatial,correlation:0.8}")
    grey = np.full((64, 64, 3), 128, np.uint8)
    noise = strategy.cameras.add_noise(grey, 0, 0, strategy.choices[0][0]) - 128.0
    assert np.corrcoef(noise[:, 1:].ravel(), noise[:, :-1].ravel())[0, 1] == pytest.approx(0.8, abs=0.05)


@pytest.mark.slow
def test_a_run_records_both_papers_columns_and_plots_and_a_deployment_agrees(capsys):
    directory = fedsense.run(*TINY_JOINT_RUN)
    rows = read_table(directory, "devices")
    first_uav = [row for row in rows if row["device"] == "0"]
    assert np.cumsum([int(row["sensed"]) for row in first_uav]).tolist() == [int(row["stored"]) for row in first_uav]
    assert [row["modality"] for row in first_uav] == ["standard", "standard", ""]
    first_row = first_uav[0]
    assert float(first_row["sensing_energy_j"]) == float(first_row["power_w"]) * int(first_row["sensed"])  # at 1 Hz
    assert float(first_row["altitude_m"]) > 0
    summary = read_summary(directory)
    assert summary["sensing_energy_j"] == pytest.approx(sum(float(row["sensing_energy_j"]) for row in rows))
    assert summary["stored_images"] == sum(int(row["sensed"]) for row in rows)
    page = (directory / "report.html").read_text()
    assert "Learning against mission time" in page
    assert "Power (W)" in page
    assert "every UAV completes a sweep" in capsys.readouterr().out

    assert read_table(FakeGrid(2).run_training(*TINY_JOINT_RUN), "devices") == rows


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_a_uav_that_drops_out_stores_nothing_and_repeats_its_choice():
    overrides = "schedule=sequential", "policy=fixed", "planner=fixed_workload", "planner.samples=4", "rounds=3"
    rows = read_table(fedsense.run(*SMALL_DATA, *overrides, "eval_every=0", "seed=10"), "devices")
    (dropout,) = (row for row in rows[:2] if row["trained"] == "0")
    assert (dropout["sensed"], dropout["stored"], dropout["modality"]) == ("0", "0", "")
    retry = rows[2 + int(dropout["device"])]
    assert int(retry["stored"]) == int(retry["sensed"]) > 0
