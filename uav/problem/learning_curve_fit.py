"""Fits a `LearningCurve` to the final scores of runs, by bounded least squares.

Six to ten noisy scores do not determine five parameters, so weak Gaussian priors regularise the fit.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from uav.geometry.paths import Array
from uav.mission import LearningCurve
from uav.problem.learning_curve import TrainingAmounts, predict_map50

MIN_RUN_COUNT = 6
MIN_SETTING_COUNT = 4

_MAX_FOLD_COUNT = 20  # with more settings than this, each fold leaves out several
_MIN_BEST_MAP50 = 0.05
_MAX_UNMEASURED_RATIO = 5  # of consecutive counts of images trained on
_MAX_UNMEASURED_FRACTION = 0.75  # of their whole range, on a logarithmic scale
_SCORE_NOISE = 0.025  # the assumed standard deviation of mAP50 between seeds, which weighs scores against priors
_MIN_PENALTY = 1e-6  # keeps `images_per_distinct_image` and `images_per_round` finite


class _Parameters(NamedTuple):
    """The variables of the optimiser, scaled by the geometric means of the amounts so that all are near 1."""

    max_map50: float
    log_half_score_images: float
    log_exponent: float
    distinct_penalty: float  # the term of 1/E for distinct images, relative to that for images trained on
    round_penalty: float  # likewise for rounds


_LOWER_BOUNDS = _Parameters(0.01, -7, math.log(0.3), 0, 0)
_UPPER_BOUNDS = _Parameters(1, 7, math.log(8), 100, 100)
_PRIOR_DEVIATIONS = _Parameters(0.3, 3, 0.6, 2, 2)  # assumed
_PRIOR_EXPONENT = 1.5  # assumed
_PRIOR_MAX_RATIO = 1.15  # of `max_map50` to the best score; assumed
_INITIAL_OFFSETS = (_Parameters(0, 0, 0, 0.1, 0.1), _Parameters(0, -2, 0.5, 1, 1), _Parameters(0.3, 1, -0.5, 0.1, 0.1))


class Observations(NamedTuple):
    """The amounts and final scores of runs, as arrays by run. The image counts are the fleet's."""

    trained_images: Array
    distinct_images: Array
    rounds: Array
    map50: Array
    setting_index: NDArray[np.int64]  # equal for runs that differ only in their seed

    @property
    def amounts(self) -> TrainingAmounts:
        return TrainingAmounts(self.trained_images, self.distinct_images, self.rounds)

    def select_runs(self, mask: NDArray[np.bool_]) -> "Observations":
        return Observations._make(column[mask] for column in self)


@dataclass(frozen=True)
class LearningCurveFit:
    curve: LearningCurve
    observations: Observations
    cross_validated_map50: Array  # each run's score, as predicted by a fit without the runs of its setting

    @classmethod
    def from_observations(cls, observations: Observations, uav_count: int) -> Self:
        """Fit and cross-validate the curve. Raise ValueError if `observations` cannot determine it."""
        _validate_observations(observations)
        curve = _fit_curve(observations, uav_count)
        _, setting_ranks = np.unique(observations.setting_index, return_inverse=True)
        fold_index = setting_ranks % _MAX_FOLD_COUNT
        cross_validated_map50 = np.empty(len(fold_index))
        for fold in np.unique(fold_index):
            is_in_fold = fold_index == fold
            fold_curve = _fit_curve(observations.select_runs(~is_in_fold), uav_count)
            cross_validated_map50[is_in_fold] = predict_map50(fold_curve, observations.select_runs(is_in_fold).amounts)
        rms_error = float(np.sqrt(np.mean((cross_validated_map50 - observations.map50) ** 2)))
        return cls(curve.model_copy(update={"rms_error": rms_error}), observations, cross_validated_map50)

    @property
    def fitted_map50(self) -> Array:
        return predict_map50(self.curve, self.observations.amounts)


def _validate_observations(observations: Observations) -> None:
    run_count = len(observations.map50)
    setting_count = len(np.unique(observations.setting_index))
    if run_count < MIN_RUN_COUNT or setting_count < MIN_SETTING_COUNT:
        raise ValueError(
            f"a learning curve needs at least {MIN_RUN_COUNT} finished runs at {MIN_SETTING_COUNT} different settings "
            f"of images trained on, distinct images and rounds, but the run count is {run_count} and the setting "
            f"count is {setting_count}"
        )
    best_map50 = observations.map50.max()
    if best_map50 < _MIN_BEST_MAP50:
        raise ValueError(
            f"the best validation mAP50 is {best_map50:.3f}, but a learning curve needs at least {_MIN_BEST_MAP50}; "
            "add runs that train on more images"
        )

    # Cross-validation does not reveal the error between two clusters of runs, since no run is there.
    counts = np.sort(observations.trained_images)
    ratios = counts[1:] / counts[:-1]
    if ratios.max() > max(_MAX_UNMEASURED_RATIO, (counts[-1] / counts[0]) ** _MAX_UNMEASURED_FRACTION):
        lower_count = counts[ratios.argmax()]
        upper_count = counts[ratios.argmax() + 1]
        raise ValueError(
            f"no run trains on between {lower_count:,.0f} and {upper_count:,.0f} images, so the curve is undetermined "
            f"there; add a run with about {math.sqrt(lower_count * upper_count):,.0f}"
        )


def _fit_curve(observations: Observations, uav_count: int) -> LearningCurve:
    """Return the best fit of several starts, with an `rms_error` of 0."""
    template = _build_template(observations, uav_count)
    prior_max_map50 = np.clip(_PRIOR_MAX_RATIO * observations.map50.max(), _LOWER_BOUNDS.max_map50, 1)
    prior_means = np.array(_Parameters(prior_max_map50, 0, math.log(_PRIOR_EXPONENT), 0, 0))

    def compute_residuals(values: Array) -> Array:
        predicted_map50 = predict_map50(_apply_parameters(template, _Parameters(*values)), observations.amounts)
        score_residuals = (predicted_map50 - observations.map50) / _SCORE_NOISE
        return np.concatenate([score_residuals, (values - prior_means) / _PRIOR_DEVIATIONS])

    starts = np.clip(prior_means + _INITIAL_OFFSETS, _LOWER_BOUNDS, _UPPER_BOUNDS)
    results = [least_squares(compute_residuals, start, bounds=(_LOWER_BOUNDS, _UPPER_BOUNDS)) for start in starts]
    best = min(results, key=lambda result: result.cost)
    return _apply_parameters(template, _Parameters(*best.x.tolist()))


def _build_template(observations: Observations, uav_count: int) -> LearningCurve:
    """Return the curve that has the ranges of `observations`, and the scales of `_Parameters` as its parameters."""
    trained_images, distinct_images, rounds = (float(np.exp(np.log(column).mean())) for column in observations.amounts)
    return LearningCurve(
        max_map50=1,
        half_score_images=trained_images,
        exponent=1,
        images_per_distinct_image=trained_images / distinct_images,
        images_per_round=trained_images / rounds,
        rms_error=0,
        uav_count=uav_count,
        trained_images_range=_compute_range(observations.trained_images),
        distinct_images_range=_compute_range(observations.distinct_images),
        rounds_range=_compute_range(observations.rounds),
    )


def _compute_range(values: Array) -> tuple[float, float]:
    return float(values.min()), float(values.max())


def _apply_parameters(template: LearningCurve, parameters: _Parameters) -> LearningCurve:
    distinct_penalty = max(parameters.distinct_penalty, _MIN_PENALTY)
    round_penalty = max(parameters.round_penalty, _MIN_PENALTY)
    return template.model_copy(
        update={
            "max_map50": parameters.max_map50,
            "half_score_images": template.half_score_images * math.exp(parameters.log_half_score_images),
            "exponent": math.exp(parameters.log_exponent),
            "images_per_distinct_image": template.images_per_distinct_image / distinct_penalty,
            "images_per_round": template.images_per_round / round_penalty,
        }
    )
