"""Factories of synthetic missions for the planning tests."""

import numpy as np
from omegaconf import OmegaConf

from fedsense.reproduction.planning.synthetic_missions import load_reference_values
from uav.mission import Mission
from uav.planning import plan_mission


def make_reference_mission(*overrides, **sections):
    """Return the reference mission with whole `sections` replaced, and `overrides` such as "radio.model_mib=10"."""
    values = OmegaConf.create(load_reference_values() | sections)
    values.merge_with_dotlist(list(overrides))
    return Mission.model_validate(OmegaConf.to_container(values))


def plan_sequential(mission, planner=None):
    return plan_mission(mission, planner, "sequential")


def make_uav_values(x_m, y_m, length_m, width_m, **sections):
    """Return an entry of a mission's `uavs`, with a rectangular area."""
    return {"x_m": x_m, "y_m": y_m, "length_m": length_m, "width_m": width_m, **sections}


def make_heterogeneous_mission(seed, uav_count, max_side_m=260):
    """Return a mission with random areas, cameras and computers, a model of 5 to 220 MiB and a large energy budget."""
    rng = np.random.default_rng([seed, uav_count])

    def draw_log_uniform(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    uavs = [
        make_uav_values(
            (-1) ** index * (draw_log_uniform(5, 150) + 500 * (index // 4)),
            (-1) ** (index // 2) * draw_log_uniform(5, 150),
            draw_log_uniform(60, max_side_m),
            draw_log_uniform(40, max_side_m),
            camera={"diagonal_fov_deg": draw_log_uniform(70, 95), "interval_s": draw_log_uniform(1, 2)},
            compute={"cycles_per_sample": draw_log_uniform(1e7, 6e8)},
            airframe={"blade_power_w": draw_log_uniform(50, 160)},
            convergence={"gradient_variance": draw_log_uniform(0.3, 1.5)},
        )
        for index in range(uav_count)
    ]
    return make_reference_mission(
        f"radio.model_mib={draw_log_uniform(5, 220)}",
        f"radio.bandwidth_hz={uav_count * draw_log_uniform(1e6, 5e6)}",
        f"detection.min_probability={rng.uniform(0.7, 0.86)}",
        f"convergence.target_gap={draw_log_uniform(0.6, 1.2)}",
        f"compute.min_samples={rng.integers(1, 15)}",
        "airframe.energy_budget_j=1e9",
        uavs=uavs,
    )


def make_nonsmooth_mission(seed):
    """Return a mission whose total time is far from smooth in the sensing probability.

    It has two very different cameras, a random confidence polynomial and small workloads.
    """
    rng = np.random.default_rng(seed)
    values = make_heterogeneous_mission(seed, 2).model_dump()
    for uav in values["uavs"]:
        uav["camera"] |= {"diagonal_fov_deg": rng.uniform(40, 110), "pixels_across": int(rng.choice([1920, 8000]))}
    coefficients = values["detection"]["coefficients"]
    coefficients |= {term: value * rng.uniform(0.1, 2) for term, value in coefficients.items() if term != "constant"}
    values["detection"]["min_probability"] = rng.uniform(0.55, 0.8)
    values["flight"] |= {"min_speed_mps": rng.choice([0.5, 2]), "max_speed_mps": rng.choice([8, 15, 30])}
    return Mission.model_validate(values)


def replace_settings(mission, section, **values):
    """Return a copy of `mission` with `values` in one `section`, without validation."""
    return mission.model_copy(update={section: getattr(mission, section).model_copy(update=values)})


def replace_energy_budgets(mission, budgets_j):
    """Return a copy of `mission` with `budgets_j`: one budget for each UAV, or one value for all."""
    values = mission.model_dump()
    for uav, budget_j in zip(values["uavs"], np.broadcast_to(budgets_j, len(mission.uavs)), strict=True):
        uav["airframe"]["energy_budget_j"] = float(budget_j)
    return Mission.model_validate(values)
