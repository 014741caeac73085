"""Plans with batteries, climbs and transit altitudes, verified by the replay."""

import itertools
import re

import numpy as np
import pytest

from tests.support import reference_model
from tests.support.missions import make_heterogeneous_mission, make_reference_mission, make_uav_values
from uav.evaluation import evaluate
from uav.flying import dynamics
from uav.flying.legs import LegType
from uav.flying.replay import replay
from uav.mission import Autopilot, Mission
from uav.plan import InfeasibleError
from uav.planning import plan_mission

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SCHEDULES = ["sequential", "continuous"]
SERVER_POSITION = "ground.server_latitude_deg=50", "ground.server_longitude_deg=8"
NO_BUDGET = "airframe.energy_budget_j=null"
BATTERY_77_WH = "battery.capacity_wh=77"


def make_battery_mission(seed):
    """Return a mission whose charges last from part of a sweep to many rounds. Odd seeds are on real ground."""
    rng = np.random.default_rng(seed)
    values = make_heterogeneous_mission(seed, 1 + seed % 3).model_dump()
    for uav in values["uavs"][: 1 + seed % 4]:
        uav["battery"] = {
            "capacity_wh": np.exp(rng.uniform(np.log(15), np.log(120))),
            "reserve_share": rng.uniform(0, 0.3),
            "swap_s": rng.uniform(20, 200),
        }
    values["ground"] = {"server_latitude_deg": 50, "server_longitude_deg": 8} if seed % 2 else None
    return Mission.model_validate(values)


def estimate_sortie_propulsion_j(uav, legs):
    """Return the propulsion energy of each sortie, if every leg is flown at its mean speed."""
    step_m = legs.end_m - legs.start_m
    is_landed = legs.leg_type == LegType.REST
    mean_speed_mps = np.hypot(step_m[:, 0], step_m[:, 1]) / legs.duration_s
    level_j = reference_model.compute_propulsion_power_w(uav, mean_speed_mps) * legs.duration_s
    climb_j = uav.airframe.mass_kg * 9.81 * np.maximum(step_m[:, 2], 0)
    energies_j = np.bincount(is_landed.cumsum(), np.where(is_landed, 0, level_j) + climb_j)
    return energies_j[energies_j > 0]


def assert_path_is_valid(legs, pad_m, flight):
    """Assert that `legs` are connected, touch the ground only at `pad_m`, and keep the speed and altitude limits."""
    assert legs.start_m[1:] == pytest.approx(legs.end_m[:-1])
    ground_positions_m = [legs.start_m[0], legs.end_m[-1], *legs.start_m[legs.leg_type == LegType.REST]]
    assert np.allclose(ground_positions_m, [*pad_m, 0])
    velocity_mps = (legs.end_m - legs.start_m) / legs.duration_s[:, None]
    assert np.hypot(velocity_mps[:, 0], velocity_mps[:, 1]).max() <= 10
    assert np.all((velocity_mps[:, 2] >= -1.5) & (velocity_mps[:, 2] <= 2.5))
    altitudes_m = legs.end_m[legs.ground_distance_m > 0, 2]
    assert flight.min_altitude_m <= altitudes_m.min() <= altitudes_m.max() <= flight.max_altitude_m


def assert_sorties_fit_battery(uav, legs, sorties):
    battery = uav.battery
    for propulsion_j, sortie in zip(estimate_sortie_propulsion_j(uav, legs), sorties, strict=True):
        assert 0.995 * propulsion_j < sortie.energy_j < 1.03 * propulsion_j + 5.6 * sortie.duration_s
    if battery.capacity_wh:
        assert max(sortie.energy_j for sortie in sorties) <= 3600 * battery.capacity_wh * (1 - battery.reserve_share)
        for previous, sortie in itertools.pairwise(sorties):
            assert sortie.start_s - previous.start_s - previous.duration_s >= battery.swap_s - 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("seed", range(8))
def test_every_sortie_lands_above_its_reserve_and_keeps_the_limits(seed, schedule):
    mission = make_battery_mission(seed)
    result = plan_mission(mission, None, schedule, 8)
    evaluation = result.evaluation
    assert evaluation.broken == []
    assert result.replay.violations == []
    assert result.replay.time_s == pytest.approx(evaluation.worst_time_s, rel=0.004)
    assert result.replay.energy_j == pytest.approx(evaluation.energy_j, rel=0.004)
    pads_m = evaluation.fleet.areas.pads_m
    for uav, legs, sorties, pad_m in zip(mission.uavs, evaluation.legs, result.replay.sorties, pads_m, strict=True):
        assert_path_is_valid(legs, pad_m, mission.flight)
        assert_sorties_fit_battery(uav, legs, sorties)


@pytest.mark.parametrize("capacity_wh", range(45, 88, 6))
def test_dropouts_never_make_a_sequential_sortie_use_its_reserve(capacity_wh):
    overrides = "airframe.energy_budget_j=1e9", f"battery.capacity_wh={capacity_wh}", "uavs.0.width_m=90"
    mission = make_reference_mission(*overrides)
    evaluation = plan_mission(mission, None, "sequential").evaluation
    for succeeded in map(np.array, itertools.product([True, False], repeat=2)):
        clock = evaluation.create_clock()
        costs = [clock.advance_round(succeeded, 1, succeeded.astype(int)) for _ in range(evaluation.rounds_per_sortie)]
        assert sum(cost.energy_j for cost in costs).max() <= mission.battery.usable_j
    assert (evaluation.rounds_per_sortie + 1.3) * evaluation.phase_j.sum(1).max() > mission.battery.usable_j


def test_a_sequential_mission_is_the_sum_of_its_rounds_take_offs_landings_and_swaps():
    evaluation = plan_mission(make_reference_mission(BATTERY_77_WH), None, "sequential").evaluation
    uav_plan = evaluation.plan.uavs[0]
    assert evaluation.rounds_per_sortie == 3  # about 63 kJ each, of 213 kJ
    vertical_s = dynamics.compute_takeoff_time_s(uav_plan.altitude_m, Autopilot())
    vertical_s += dynamics.compute_landing_time_s(uav_plan.altitude_m, Autopilot())
    rounds_s = 40 * evaluation.phase_s.sum(1).max()
    assert evaluation.worst_time_s == pytest.approx(rounds_s + 14 * vertical_s + 13 * 120, rel=1e-4)
    climbs_j = 14 * (vertical_s * 168.49 + uav_plan.altitude_m * 2.04 * 9.81)
    assert evaluation.energy_j == pytest.approx(40 * evaluation.phase_j.sum(1) + climbs_j, rel=1e-3)
    track_count = evaluation.track_count[0]
    turns_s = evaluation.phase_s[0, 1] - (200 * track_count + 200) / uav_plan.scan_speed_mps
    assert 0.2 < turns_s / (2 * track_count + 1) < 5


@pytest.mark.slow
def test_swaps_of_a_continuous_fleet_coincide():
    uavs = [
        make_uav_values(70, 70, 200, 200, battery={"capacity_wh": 35}),
        make_uav_values(-70, 70, 200, 200, battery={"capacity_wh": 45}),
    ]
    result = plan_mission(make_reference_mission("convergence.measured=true", uavs=uavs), None, "continuous", 8)
    first_launches_s, second_launches_s = ([sortie.start_s for sortie in sorties] for sorties in result.replay.sorties)
    assert first_launches_s == pytest.approx(second_launches_s)
    unsynchronised = evaluate(result.mission, result.evaluation.plan.model_copy(update={"launch_period_s": None}))
    assert unsynchronised.worst_time_s > 1.03 * result.evaluation.worst_time_s


@pytest.mark.slow
@pytest.mark.parametrize("schedule", [*SCHEDULES, None])
def test_the_error_for_a_battery_too_small_for_one_track_names_the_minimum_capacity(schedule):
    def plan_with_capacity(capacity_wh):
        uavs = [make_uav_values(70, 70, 200, 60)]
        mission = make_reference_mission(f"battery.capacity_wh={capacity_wh}", NO_BUDGET, uavs=uavs)
        return plan_mission(mission, None, schedule, 8)

    with pytest.raises(InfeasibleError, match="too small for one track") as error_info:
        plan_with_capacity(2)
    required_wh = float(re.search(r"capacity_wh of ([\d.]+), but has 2$", str(error_info.value))[1])
    assert plan_with_capacity(required_wh).replay.violations == []
    with pytest.raises(InfeasibleError, match="too small for one track"):
        plan_with_capacity(0.98 * required_wh)


def test_the_error_names_the_budget_if_the_battery_suffices_for_one_schedule():
    uavs = [make_uav_values(70, 70, 200, 200)]
    mission = make_reference_mission("battery.capacity_wh=7", "airframe.energy_budget_j=1e5", uavs=uavs)
    with pytest.raises(InfeasibleError, match="energy budget"):
        plan_mission(mission, wire_bits=8)


def test_a_uav_without_a_battery_limit_lands_with_the_rest_of_the_fleet():
    uavs = [
        make_uav_values(-70, 70, 100, 100, battery={"capacity_wh": 90, "swap_s": 10}),
        make_uav_values(400, 1, 500, 200),
    ]
    result = plan_mission(make_reference_mission(*SERVER_POSITION, NO_BUDGET, uavs=uavs), None, "sequential")
    assert len(result.replay.sorties[0]) == len(result.replay.sorties[1]) > 1


def test_a_hover_replaces_a_flight_below_the_minimum_speed():
    result = plan_mission(make_reference_mission(*SERVER_POSITION, "uavs.0.x_m=1", "uavs.0.y_m=0"), None, "sequential")
    speeds_mps = result.evaluation.legs[0].commanded_speed_mps
    assert result.evaluation.plan.uavs[0].broadcast_speed_mps < 0.45
    assert speeds_mps[speeds_mps > 0].min() == pytest.approx(0.5)
    assert result.replay.violations == []
    assert result.replay.time_s == pytest.approx(result.evaluation.worst_time_s)


def test_climbs_and_swaps_count_against_the_energy_budget():
    def plan_with_budget(budget_j):
        mission = make_reference_mission("battery.capacity_wh=15", f"airframe.energy_budget_j={budget_j}")
        return plan_mission(mission, None, "sequential").evaluation

    with pytest.raises(InfeasibleError, match="energy budget") as error_info:
        plan_with_budget(2.5e6)  # enough without them
    required_j = 1e6 * float(re.search(r"needs ([\d.]+) MJ", str(error_info.value))[1])
    assert plan_with_budget(required_j).broken == []


@pytest.mark.parametrize(
    ("overrides", "plan_changes", "expected_message"),
    [
        ((), {"broadcast_speed_mps": 1.6}, "UAV 0 has not completed round"),
        ((), {"bandwidth_hz": 2.9e6}, "UAV 0 has not completed round"),
        ((), {"upload_speed_mps": 31, "bandwidth_hz": 3e7}, "UAV 0 flies at 31.0 m/s"),
        ((), {"altitude_m": 7}, "UAV 0 flies as low as 7.0 m"),
        ((BATTERY_77_WH,), {"transit_altitude_m": 120}, "UAV 0 climbs to 120.0 m"),
    ],
)
def test_the_replay_reports_the_violations_of_a_plan(overrides, plan_changes, expected_message):
    mission = make_reference_mission(*overrides)
    plan = plan_mission(mission, None, "sequential").evaluation.plan
    invalid_plan = plan.model_copy(update={"uavs": [plan.uavs[0].model_copy(update=plan_changes), plan.uavs[1]]})
    violations = replay(evaluate(mission, invalid_plan)).violations
    assert any(violation.startswith(expected_message) for violation in violations)


def test_the_replay_reports_a_sortie_that_uses_the_reserve():
    evaluation = plan_mission(make_reference_mission(BATTERY_77_WH), None, "sequential").evaluation
    assert evaluation.legs  # cached now, so they stay those for 77 Wh
    evaluation.fleet = evaluate(make_reference_mission("battery.capacity_wh=60"), evaluation.plan).fleet
    assert "UAV 0 uses its battery reserve" in replay(evaluation).violations[0]


def test_the_replay_agrees_where_an_event_falls_at_the_start_of_a_pause():
    overrides = *SERVER_POSITION, NO_BUDGET, "battery.capacity_wh=25", "convergence.measured=true"
    uavs = [make_uav_values(20, 20, 130, 70), make_uav_values(-40, 20, 70, 130)]
    result = plan_mission(make_reference_mission(*overrides, uavs=uavs), None, "continuous", 8)
    assert result.replay.violations == []
    assert result.replay.time_s == pytest.approx(result.evaluation.worst_time_s, rel=1e-3)
