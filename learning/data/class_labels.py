"""Distinguishes numeric class labels from a regression target."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_PLAIN_CLASS_COUNT = 20  # this many repeated integers are classes without further evidence

_MAX_FEATURE_COUNT = 256
_MIN_TREND_CORRELATION = 0.7
_MIN_TREND_T_STATISTIC = 5.5  # rare by chance, even over that many features


def check_class_labels(
    labels: NDArray[Any],
    features: Iterable[NDArray[Any]],
    source_name: str,
    max_classes: int | None,
    *,
    is_declared: bool,
) -> None:
    """Raise ValueError, with a message that starts with `source_name`, if the numeric `labels` are a regression target.

    Args:
        max_classes: Replaces the test of `is_regression_target` with a limit on the number of classes.
    """
    suggested_fix = "Only classification is supported: set data.label to a column of classes, or bin the values"
    is_fractional = labels != np.round(labels)
    if is_fractional.any():
        raise ValueError(
            f"{source_name} has {labels[is_fractional.argmax()]:g}, so it is a regression target. {suggested_fix}"
        )
    class_count = len(np.unique(labels))
    if max_classes is not None and class_count > max_classes:
        raise ValueError(f"{source_name} has {class_count:,} classes, but data.max_classes is {max_classes:,}")
    if max_classes is None and is_regression_target(labels, features, is_declared=is_declared):
        raise ValueError(
            f"{source_name} has {class_count:,} distinct values from {labels.min():g} to {labels.max():g} in "
            f"{len(labels):,} samples, and looks like a regression target. {suggested_fix}. "
            f"If they are classes, set data.max_classes={class_count}"
        )


def is_regression_target(labels: NDArray[Any], features: Iterable[NDArray[Any]], *, is_declared: bool) -> bool:
    """Return whether integer `labels` are a measured quantity instead of class ids.

    Class ids are few, or equally frequent, or in an order that is unrelated to the features.

    Args:
        features: Arrays with a value for each label. They are only read for many classes of unequal frequency.
        is_declared: Whether the source presents the labels as classes, as a column named `class` does.
    """
    values, class_ids, counts = np.unique(labels, return_inverse=True, return_counts=True)
    singleton_fraction = (counts == 1).mean()
    density = len(values) / (float(values[-1]) - float(values[0]) + 1)
    is_enumeration = values[0] in (0, 1) and density >= 0.8
    if len(values) <= MAX_PLAIN_CLASS_COUNT:
        return bool(len(values) > 10 and singleton_fraction > 0.25 and not is_enumeration)
    if counts.min() >= 3 and counts.max() <= 1.2 * counts.min() + 1:
        return False
    is_uniform = counts.var() <= 2 * counts.mean() and singleton_fraction <= 0.1  # Poisson counts have var = mean
    if is_enumeration and is_uniform and is_declared:
        return False
    is_code_set = singleton_fraction <= 0.1 and (is_uniform or is_declared or density < 0.3)
    if not is_enumeration and not is_code_set:
        return True
    return any(_has_trend(class_ids, counts, feature) for feature in islice(features, _MAX_FEATURE_COUNT))


def _has_trend(class_ids: NDArray[np.intp], counts: NDArray[np.intp], feature: NDArray[Any]) -> bool:
    """Return whether the mean of `feature` by class rises or falls with the class id (Spearman's correlation)."""
    is_finite = np.isfinite(feature)
    if not is_finite.any():
        return False
    imputed_feature = np.where(is_finite, feature, feature[is_finite].mean())
    means = np.bincount(class_ids, imputed_feature) / counts
    _, ranks = np.unique(means.astype(np.float32), return_inverse=True)
    if not ranks.any():
        return False
    correlation = abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1])
    is_significant = correlation**2 * (len(ranks) - 2) > _MIN_TREND_T_STATISTIC**2 * (1 - correlation**2)
    return bool(correlation > _MIN_TREND_CORRELATION and is_significant)
