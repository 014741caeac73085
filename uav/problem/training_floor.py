"""The minimum number of images that a plan trains on, unless the convergence constants are measured.

With assumed constants the bound (17) accepts half the images for one more round, which costs a real detector accuracy.
"""

import math

import numpy as np

from uav.geometry.paths import Array
from uav.mission import MAX_ROUNDS, Mission, TrainingFloor
from uav.physics.parameters import UavParameters
from uav.plan import InfeasibleError, Plan

_BISECTION_STEPS = 50


def lacks_training_floor(mission: Mission) -> bool:
    """Return whether `mission` needs a `training_floor` and has none yet."""
    return not mission.convergence.measured and mission.training_floor is None


def raise_training_floor(mission: Mission, plan: Plan) -> Mission:
    """Return a copy of `mission` whose `training_floor` is at least the training in `plan`."""
    previous = mission.training_floor or TrainingFloor()
    floor = TrainingFloor(
        image_count=max(previous.image_count, plan.image_count),
        expected_image_count=max(previous.expected_image_count, plan.image_count * plan.sensing_probability),
    )
    return mission.model_copy(update={"training_floor": floor})


def compute_min_image_count(mission: Mission, probability: float) -> int:
    """Return the minimum `Plan.image_count` at the sensing `probability`. A lower one loses more images to dropouts."""
    floor = mission.training_floor
    if floor is None or mission.convergence.measured:
        return 0
    return max(floor.image_count, round(floor.expected_image_count / probability))


def add_rounds(mission: Mission, plan: Plan, samples: Array | None = None) -> Plan:
    """Return `plan` with enough rounds to reach the floor with the workloads `samples`, by default its own."""
    min_image_count = compute_min_image_count(mission, plan.sensing_probability)
    images_per_round = (plan.get_column("samples") if samples is None else samples).sum()
    rounds = math.ceil(min_image_count / images_per_round)
    if rounds <= plan.rounds:
        return plan
    if rounds > MAX_ROUNDS:
        raise InfeasibleError(
            f"training on the sequential plan's {min_image_count:,} images needs {rounds:,} rounds; the limit is "
            f"{MAX_ROUNDS:,}. Use larger workloads, or set convergence.measured=true if the constants are measured"
        )
    return plan.model_copy(update={"rounds": rounds})


def add_images(fleet: UavParameters, plan: Plan) -> Plan:
    """Return `plan` with its workloads scaled up to reach the floor, and with more rounds where (6) limits them."""
    min_image_count = compute_min_image_count(fleet.mission, plan.sensing_probability)
    if plan.image_count >= min_image_count:
        return plan
    samples = plan.get_column("samples")
    track_count = fleet.count_tracks(plan.get_column("altitude_m"))
    valid_images = fleet.count_valid_images(track_count, plan.get_column("scan_speed_mps"), plan.sensing_probability)
    max_samples = np.maximum(samples, valid_images)
    plan = add_rounds(fleet.mission, plan, max_samples)

    def scale_workloads(factor: float) -> Array:
        return np.asarray(np.minimum(np.ceil(factor * samples), max_samples), dtype=int)

    low_factor = 1.0
    high_factor = float((max_samples / samples).max()) + 1
    for _ in range(_BISECTION_STEPS):
        factor = (low_factor + high_factor) / 2
        if plan.rounds * scale_workloads(factor).sum() >= min_image_count:
            high_factor = factor
        else:
            low_factor = factor
    return plan.replace_columns(samples=scale_workloads(high_factor))
