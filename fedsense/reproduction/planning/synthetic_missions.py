"""The paper's reference mission, and synthetic missions that are derived from it."""

from collections.abc import Mapping
from copy import deepcopy
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import yaml

import conf
from uav.mission import Mission

FIRST_SEED = 100  # of the random missions in the reproduction targets

_GRID_SIZE = 16  # cells along each side of a quadrant
_CELL_SIZE_M = 340
_GRID_OFFSET_M = 70  # from each axis


def load_reference_values() -> dict[str, Any]:
    """Return the contents of conf/mission/paper.yaml."""
    values: dict[str, Any] = yaml.safe_load((Path(conf.__file__).parent / "mission" / "paper.yaml").read_text())
    return values


def override_sections(values: Mapping[str, Any], **sections: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of a mission's `values` in which each of `sections` is merged into the section of its name."""
    return {**values, **{name: {**values[name], **overrides} for name, overrides in sections.items()}}


def generate_random_mission(uav_count: int, seed: int, base_values: dict[str, Any] | None = None) -> Mission:
    """Return a mission with areas whose sides are 120 to 320 m, 3 MHz for each UAV, and non-binding energy budgets.

    The areas fill the cells of a grid in the four quadrants, in the order of their distance to the server.

    Args:
        base_values: The mission's other settings. The default is the reference mission.
    """
    rng = np.random.default_rng([uav_count, seed])
    values = deepcopy(base_values or load_reference_values())
    cells = sorted(product(range(_GRID_SIZE), repeat=2), key=lambda cell: np.hypot(*cell))
    corners_m = [
        (x_sign * (_GRID_OFFSET_M + _CELL_SIZE_M * column), y_sign * (_GRID_OFFSET_M + _CELL_SIZE_M * row))
        for (column, row), y_sign, x_sign in product(cells, (1, -1), (1, -1))
    ]
    values["uavs"] = [
        {"x_m": x_m, "y_m": y_m, "length_m": rng.uniform(120, 320), "width_m": rng.uniform(120, 320)}
        for x_m, y_m in corners_m[:uav_count]
    ]
    values["radio"]["bandwidth_hz"] = 3e6 * uav_count
    values["airframe"]["energy_budget_j"] = 200e6
    values["convergence"]["heterogeneity"] *= 0.84 ** max(uav_count - 8, 0)  # otherwise (17) is infeasible
    return Mission.model_validate(values)
