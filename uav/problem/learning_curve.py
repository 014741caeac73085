"""A detector's measured mAP50 as a function of how much a fleet trains.

With T images trained on, D distinct images and N rounds, the effective image count E and the score are

    1/E = 1/T + 1/(images_per_distinct_image · D) + 1/(images_per_round · N),
    mAP50 = max_map50 / (1 + (half_score_images / E)^exponent).

D counts as at most T. So the scarcest of the three amounts limits the score.
The model leaves out overfitting, and the images' quality.
"""

import math
from typing import NamedTuple

import numpy as np

from uav.geometry.paths import Array, ArrayOrFloat
from uav.mission import LearningCurve
from uav.plan import Plan


class TrainingAmounts(NamedTuple):
    """The arguments of a learning curve. The image counts are totals of the fleet."""

    trained_images: ArrayOrFloat
    distinct_images: ArrayOrFloat
    rounds: ArrayOrFloat

    @classmethod
    def from_plan(cls, plan: Plan) -> "TrainingAmounts":
        """Return the expected amounts. Unless images accumulate, UAVs drop out, and every image is new."""
        if plan.schedule == "accumulate":
            stored_count = int(plan.get_stored_images(plan.rounds - 1).sum())
            return cls(plan.image_count, min(stored_count, plan.image_count), plan.rounds)
        trained_count = plan.sensing_probability * plan.image_count
        return cls(trained_count, trained_count, plan.rounds)


def predict_map50(curve: LearningCurve, amounts: TrainingAmounts) -> Array:
    """Return the curve's score. Distinct images above the fitted range count as its upper limit."""
    distinct_images = np.minimum(amounts.distinct_images, amounts.trained_images)
    inverse_count = 1 / amounts.trained_images + _compute_inverse_limit(curve, distinct_images, amounts.rounds)
    return np.asarray(curve.max_map50 / (1 + (curve.half_score_images * inverse_count) ** curve.exponent))


def compute_required_images(curve: LearningCurve, map50: float, distinct_images: float, rounds: int) -> float:
    """Return the images to train on for a score of `map50`, or infinity if no number is enough.

    Args:
        distinct_images: The number available. A smaller result uses only as many as it trains on.
    """
    odds = max(curve.max_map50 / map50 - 1, 0)
    inverse_count = odds ** (1 / curve.exponent) / curve.half_score_images
    inverse_trained = float(inverse_count - _compute_inverse_limit(curve, distinct_images, rounds))
    if inverse_trained <= 0:
        return np.inf
    inverse_round_limit = 1 / (curve.images_per_round * rounds)
    unrepeated_images = (1 + 1 / curve.images_per_distinct_image) / (inverse_count - inverse_round_limit)  # for D = T
    return float(max(1 / inverse_trained, unrepeated_images))


def compute_max_trained_images(curve: LearningCurve) -> float:
    """Return the upper limit of the images trained on.

    Workloads are integers, so a range narrower than one image for each UAV and round is widened to that.
    """
    min_images, max_images = curve.trained_images_range
    return max(max_images, math.ceil(min_images) + curve.uav_count * curve.rounds_range[1])


def _compute_inverse_limit(curve: LearningCurve, distinct_images: ArrayOrFloat, rounds: ArrayOrFloat) -> Array:
    """Return 1/E for an infinite number of images trained on."""
    distinct_images = np.minimum(distinct_images, curve.distinct_images_range[1])
    return np.asarray(1 / (curve.images_per_distinct_image * distinct_images) + 1 / (curve.images_per_round * rounds))
