"""A least-squares fit of the confidence polynomial of (5) to measurements."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from uav.geometry.paths import Array
from uav.mission import Coefficients

_TERM_COUNT = len(Coefficients.model_fields)
_MAX_CORNER_NOISE = 10  # the fit's standard error at a corner of the range, relative to that of one measurement


@dataclass(frozen=True)
class ConfidenceFit:
    """A quadratic in speed (m/s) and GSD (cm/px), valid within the bounding box of its measurements."""

    speed_mps: Array
    gsd_cm: Array
    confidence: Array
    coefficients: Array  # in the order of `Coefficients`

    @classmethod
    def from_measurements(cls, speed_mps: Array, gsd_cm: Array, confidence: Array) -> "ConfidenceFit":
        """Fit the polynomial. Raises ValueError if the measurements do not determine it."""
        validate_design(speed_mps, gsd_cm)
        design = _build_design_matrix(speed_mps, gsd_cm)
        scales = np.abs(design).max(0)
        coefficients = np.linalg.lstsq(design / scales, confidence)[0] / scales
        return cls(speed_mps, gsd_cm, confidence, coefficients)

    def predict_confidence(self, speed_mps: Array, gsd_cm: Array) -> Array:
        return np.asarray(_build_design_matrix(speed_mps, gsd_cm) @ self.coefficients)

    @property
    def residuals(self) -> Array:
        """The predicted minus the measured confidence."""
        return np.asarray(self.predict_confidence(self.speed_mps, self.gsd_cm) - self.confidence)

    @property
    def rms_error(self) -> float:
        return float(np.sqrt(np.mean(self.residuals**2)))

    def to_detection_values(self) -> dict[str, Any]:
        """Return a mission's `detection` section, except `min_probability`, which is a requirement of the user."""
        return {
            "coefficients": dict(zip(Coefficients.model_fields, self.coefficients.tolist(), strict=True)),
            "speed_range_mps": _compute_range(self.speed_mps),
            "gsd_range_cm": _compute_range(self.gsd_cm),
            "rms_error": self.rms_error,
        }


def validate_design(speed_mps: Array, gsd_cm: Array) -> None:
    """Raise ValueError unless measurements at these points determine the polynomial over their whole range."""
    speed_count = len(np.unique(speed_mps))
    gsd_count = len(np.unique(gsd_cm))
    if min(speed_count, gsd_count) < 3 or len(speed_mps) <= _TERM_COUNT:
        raise ValueError(
            f"the polynomial and its error need {_TERM_COUNT + 1} measurements at 3 speeds and 3 GSDs or more, "
            f"but there are {len(speed_mps)} at {speed_count} speeds and {gsd_count} GSDs"
        )
    design = _build_design_matrix(_normalise_range(speed_mps), _normalise_range(gsd_cm))
    corner_design = _build_design_matrix(*np.array(list(product((-1, 1), repeat=2))).T)
    normal_matrix = design.T @ design + 1e-9 * np.eye(_TERM_COUNT)
    corner_variances = (corner_design * np.linalg.solve(normal_matrix, corner_design.T).T).sum(1)
    if np.linalg.matrix_rank(design) < _TERM_COUNT or corner_variances.max() > _MAX_CORNER_NOISE**2:
        corners = list(product(_compute_range(speed_mps), _compute_range(gsd_cm)))
        speed, gsd = corners[corner_variances.argmax()]
        raise ValueError(
            "speed and GSD are too strongly correlated to be fitted separately; "
            f"measure near {speed:g} m/s and {gsd:g} cm/px, "
            "and inside the range as well as on its edges"
        )


def _build_design_matrix(speed: Array, gsd: Array) -> Array:
    """Return the polynomial's terms along a last axis, in the order of `Coefficients`."""
    return np.stack([np.ones_like(speed), speed, gsd, speed**2, speed * gsd, gsd**2], axis=-1, dtype=float)


def _normalise_range(values: Array) -> Array:
    """Map `values` linearly to [-1, 1]."""
    return np.asarray(2 * (values - values.min()) / np.ptp(values) - 1)


def _compute_range(values: Array) -> list[float]:
    return [float(values.min()), float(values.max())]
