"""The drone presets in conf/drone, checked against their published data."""

from importlib.resources import files

import numpy as np
import pytest
import yaml

from server_app.config.composition import compose_config, resolve_config
from uav.mission import Mission


def load_preset(name):
    return yaml.safe_load((files("conf") / "drone" / f"{name}.yaml").read_bytes())


def compute_endurance_min(drone, speed_mps, mass_kg):
    """Return the flight time on a full battery, by (10) in the paper's form, with the rotors scaled to `mass_kg`."""
    airframe = drone["airframe"]
    mass_ratio = mass_kg / airframe["mass_kg"]
    squared_tip_ratio = speed_mps**2 / (mass_ratio * airframe["tip_speed_mps"] ** 2)
    squared_induced_ratio = speed_mps**2 / (mass_ratio * airframe["induced_velocity_mps"] ** 2)
    blade_w = airframe["blade_power_w"] * (1 + 3 * squared_tip_ratio)
    induced_factor = np.sqrt(np.sqrt(1 + squared_induced_ratio**2 / 4) - squared_induced_ratio / 2)
    induced_w = airframe["induced_power_w"] * induced_factor
    power_w = mass_ratio**1.5 * (blade_w + induced_w) + airframe["drag_kg_per_m"] * speed_mps**3 / 2
    return 60 * drone["battery"]["capacity_wh"] / power_w


@pytest.mark.parametrize(
    ("name", "speed_mps", "mass_kg", "published_min"),
    [
        ("small", 0, 0.915, 38),
        ("small", 9, 0.915, 45),
        ("large", 8, 6.47, 55),
        ("astro", 0, 6.448, 26.4),
        ("astro", 7, 6.978, 27.2),
        ("astro", 15, 6.978, 25.8),
    ],
)
def test_presets_fly_for_the_published_times(name, speed_mps, mass_kg, published_min):
    assert compute_endurance_min(load_preset(name), speed_mps, mass_kg) == pytest.approx(published_min, rel=0.01)


@pytest.mark.parametrize(("payload_kg", "published_min"), [(1.5, 23.8), (2, 20.6)])
def test_astro_predicts_hover_times_outside_its_fit(payload_kg, published_min):
    endurance_min = compute_endurance_min(load_preset("astro"), 0, 5.478 + payload_kg)
    assert endurance_min == pytest.approx(published_min, rel=0.03)


@pytest.mark.parametrize("speed_mps", [4.75, 9.5, 12])
def test_astro_reaches_its_reserve_near_the_published_mapping_flight_time(speed_mps):
    """Freefly gives 25 to 29 min for a typical mapping flight, and advises planning for under 23 min."""
    drone = load_preset("astro")
    usable_fraction = 1 - drone["battery"]["reserve_share"]
    assert 22 < usable_fraction * compute_endurance_min(drone, speed_mps, drone["airframe"]["mass_kg"]) < 29


@pytest.mark.parametrize(
    ("name", "propeller_inches", "induced_power_factor"),
    [("small", 9.4, 1.49), ("large", 21, 1.49), ("astro", 21, 1.18)],
)
def test_rotors_obey_momentum_theory(name, propeller_inches, induced_power_factor):
    airframe = load_preset(name)["airframe"]
    weight_n = 9.81 * airframe["mass_kg"]
    disc_area_m2 = 4 * np.pi * (0.0254 * propeller_inches / 2) ** 2
    assert 2 * 1.225 * disc_area_m2 * airframe["induced_velocity_mps"] ** 2 == pytest.approx(weight_n, rel=0.01)
    ideal_power_w = weight_n * airframe["induced_velocity_mps"]
    assert airframe["induced_power_w"] / ideal_power_w == pytest.approx(induced_power_factor, rel=0.01)


@pytest.mark.parametrize(
    ("name", "capacity_wh", "pixels_across"), [("small", 77, 5280), ("large", 526.4, 8192), ("astro", 315.4, 9504)]
)
def test_preset_is_merged_over_the_mission(name, capacity_wh, pixels_across):
    uav = Mission.model_validate(resolve_config(compose_config([f"drone={name}"], "plan"))["mission"]).uavs[0]
    assert (uav.battery.capacity_wh, uav.camera.pixels_across) == (capacity_wh, pixels_across)
    assert (uav.airframe.energy_budget_j, uav.camera.power_w) == (None, 0.5)
