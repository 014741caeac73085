"""The learning curve and its fit, on synthetic scores."""

from itertools import product

import numpy as np
import pytest

from tests.support.learning_curves import CURVE, SETTINGS
from uav.mission import LearningCurve
from uav.problem.learning_curve import TrainingAmounts, compute_required_images, predict_map50
from uav.problem.learning_curve_fit import LearningCurveFit, Observations

UNSEEN_AMOUNTS = TrainingAmounts(*np.array(list(product((1400, 2700, 7000), (150, 300), (6, 10)))).T)


def make_observations(settings=SETTINGS, curve=CURVE, noise=0.0):
    amounts = np.array(settings, dtype=float)
    scores = predict_map50(curve, TrainingAmounts(*amounts.T))
    scores = np.clip(scores + np.random.default_rng(0).normal(0, noise, len(scores)), 0, 1)
    return Observations(*amounts.T, scores, np.unique(amounts, axis=0, return_inverse=True)[1])


def fit_curve(observations):
    return LearningCurveFit.from_observations(observations, 2)


def test_the_score_follows_the_formula():
    effective_images = 1 / (1 / 3000 + 1 / (150 * 200) + 1 / (6000 * 5))
    expected = 0.7 / (1 + (2000 / effective_images) ** 1.6)
    assert predict_map50(CURVE, TrainingAmounts(3000, 200, 5)) == pytest.approx(expected)


def test_distinct_images_count_only_within_the_range_and_the_images_trained_on():
    assert predict_map50(CURVE, TrainingAmounts(3000, 2000, 5)) == predict_map50(CURVE, TrainingAmounts(3000, 400, 5))
    assert predict_map50(CURVE, TrainingAmounts(300, 400, 5)) == predict_map50(CURVE, TrainingAmounts(300, 300, 5))


@pytest.mark.parametrize("trained_images", [150, 300, 5000])
def test_the_required_images_invert_the_score(trained_images):
    curve = CURVE.model_copy(update={"images_per_distinct_image": 3})
    map50 = float(predict_map50(curve, TrainingAmounts(trained_images, 300, 5)))
    assert compute_required_images(curve, map50, 300, 5) == pytest.approx(trained_images)


@pytest.mark.parametrize("map50", [0.69, 0.7, 0.9])
def test_no_image_count_reaches_a_score_above_the_limit(map50):
    assert compute_required_images(CURVE, map50, 100, 4) == np.inf


def test_exact_scores_give_the_curve_that_made_them():
    curve = fit_curve(make_observations()).curve
    for name, expected in CURVE.model_dump(exclude={"rms_error"}).items():
        assert getattr(curve, name) == pytest.approx(expected, rel=0.05)
    assert curve.rms_error < 0.005
    assert fit_curve(make_observations()).curve == curve


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"max_map50": 0.99, "half_score_images": 1200, "exponent": 4},  # saturates near 1
        {"max_map50": 0.99, "half_score_images": 200, "exponent": 3},  # is near 1 for every run
        {"max_map50": 0.9, "half_score_images": 3500, "exponent": 3.5},  # is near 0 for the shortest runs
        {"half_score_images": 900, "images_per_distinct_image": 15, "images_per_round": 800},
    ],
)
def test_noisy_scores_predict_unseen_settings(parameters):
    true_curve = CURVE.model_copy(update=parameters)
    curve = fit_curve(make_observations(curve=true_curve, noise=0.025)).curve
    errors = predict_map50(curve, UNSEEN_AMOUNTS) - predict_map50(true_curve, UNSEEN_AMOUNTS)
    assert np.sqrt(np.mean(errors**2)) < 0.04
    assert LearningCurve.model_validate(curve.model_dump()) == curve


def test_a_factor_that_does_not_vary_has_a_range_of_one_value():
    settings = [(trained_images, 200, 8) for trained_images in (960, 1600, 2400, 4000, 6400, 9600)]
    curve = fit_curve(make_observations(settings, noise=0.02)).curve
    assert (curve.distinct_images_range, curve.rounds_range) == ((200, 200), (8, 8))
    amounts = TrainingAmounts(3000, 200, 8)
    assert predict_map50(curve, amounts) == pytest.approx(predict_map50(CURVE, amounts), abs=0.03)


def test_a_cross_validated_score_does_not_depend_on_the_seeds_of_its_setting():
    observations = make_observations(SETTINGS * 2)
    is_changed = observations.setting_index == 3
    fit = fit_curve(observations)
    changed_fit = fit_curve(observations._replace(map50=observations.map50 - 0.2 * is_changed))
    np.testing.assert_array_equal(changed_fit.cross_validated_map50[is_changed], fit.cross_validated_map50[is_changed])
    assert changed_fit.curve.rms_error > 0.2 * np.sqrt(is_changed.mean())


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        (make_observations(SETTINGS[:5]), "the run count is 5 "),
        (make_observations(SETTINGS[:3] * 3), "the setting count is 3"),
        (make_observations(curve=CURVE.model_copy(update={"max_map50": 0.01})), "add runs that train on more images"),
        (make_observations(list(product((1000, 9000), (100, 400), (4, 12)))), "add a run with about 3,000"),
    ],
)
def test_scores_that_do_not_determine_a_curve_are_rejected(observations, message):
    with pytest.raises(ValueError, match=message):
        fit_curve(observations)
