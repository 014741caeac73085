"""Diagnosis of infeasible missions: the constraint that cannot be met, and the nearest feasible setting."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from uav.geometry.areas import Areas
from uav.geometry.paths import Array
from uav.mission import MAX_ROUNDS, Mission
from uav.physics.parameters import UavParameters
from uav.physics.radio import describe_range_excess
from uav.plan import InfeasibleError, ShortfallError
from uav.problem.convergence import ConvergenceBound
from uav.solver.flight_envelope import LIMIT_FACTOR, compute_max_scan_speed_mps, compute_probability_limits

_MAX_WAIVED_RANGE_MULTIPLE = 6  # the range limit is waived only for areas that start within this many radio ranges


class BudgetError(ShortfallError):
    """The energy budget (11) is too low."""


def round_to_three_digits(value: float, direction: Callable[[float], int]) -> float:
    """Round to three significant digits with `direction`: `math.floor` or `math.ceil`, whichever stays feasible."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 2) if value > 0 else 1
    return float(f"{direction(value / unit) * unit:.3g}")


def round_up_requirement(required: float) -> float:
    """Return the value that an error message names for the amount `required`: slightly more, with three digits."""
    return round_to_three_digits(required * 1.0001, math.ceil)


def find_probability_limits(fleet: UavParameters) -> tuple[Array, Array]:
    """Return each UAV's minimum and maximum sensing probability.

    Raises:
        InfeasibleError: Some UAV has no flight that meets (4) and reaches `detection.min_probability`.
    """
    _validate_coverage(fleet)
    mission = fleet.mission
    required = mission.detection.min_probability
    uav_minima, uav_maxima = compute_probability_limits(fleet)
    max_probability = float(uav_maxima.min())
    limiting_uav = uav_maxima.argmin()
    if max_probability == 0:
        raise InfeasibleError(f"the sensing probability (5) is 0 for every flight of UAV {limiting_uav}")
    if max_probability < required:
        floor = f" at or above the floor of {mission.flight.min_altitude_m:g} m" if mission.ground else ""
        raise InfeasibleError(
            f"the sensing probability (15) cannot be met: no flight of UAV {limiting_uav}{floor} is that reliable. "
            f"detection.min_probability must be at most {round_to_three_digits(max_probability, math.floor)}, "
            f"but is {required:g}"
        )
    return uav_minima, uav_maxima


def find_common_probability_range(fleet: UavParameters) -> tuple[float, float]:
    """Return the minimum and maximum sensing probability that every UAV can fly with and that (15) allows.

    Raises:
        InfeasibleError: There is no such probability.
    """
    uav_minima, uav_maxima = find_probability_limits(fleet)
    max_probability = float(uav_maxima.min())
    if uav_minima.max() > max_probability:
        raise InfeasibleError(
            f"the equal sensing probability (15) cannot be met: UAV {uav_minima.argmax()} always has at least "
            f"{uav_minima.max():.3f} and UAV {uav_maxima.argmin()} at most {max_probability:.3f}. "
            "Widen the limits under flight"
        )
    min_probability = float(max(fleet.mission.detection.min_probability, uav_minima.max()))
    if max_probability - min_probability < 1e-8:
        return max_probability, max_probability
    if max_probability < 1:  # (5) clips the confidence, so a probability of 1 needs no margin
        max_probability *= LIMIT_FACTOR
    return min_probability / LIMIT_FACTOR, max_probability


def build_workload_or_convergence_error(
    fleet: UavParameters, max_samples_by_probability: Mapping[float, Array]
) -> InfeasibleError:
    """Return the error for a mission in which no plan meets both (6) and (17).

    Args:
        fleet: The UAVs' constants.
        max_samples_by_probability: Each UAV's largest workload, at some sensing probabilities.
    """
    if not max_samples_by_probability:
        return InfeasibleError(
            "the workload (6) cannot be met: some UAV takes no valid image in a round. It needs a longer area, "
            "or a lower camera.interval_s or flight.min_speed_mps"
        )
    bound_and_variance_by_gap = {}
    for probability, samples in max_samples_by_probability.items():
        if (samples >= fleet.min_samples).all():
            bound = ConvergenceBound(fleet, probability)
            variance = bound.compute_variance(samples)
            gap = min(bound.compute_gap(variance, rounds) for rounds in (1, MAX_ROUNDS))
            bound_and_variance_by_gap[gap] = bound, variance
    if bound_and_variance_by_gap:
        min_gap = min(bound_and_variance_by_gap)
        return _build_convergence_error(*bound_and_variance_by_gap[min_gap], min_gap)

    max_samples = max(max_samples_by_probability.values(), key=lambda samples: (samples / fleet.min_samples).min())
    uav = (max_samples / fleet.min_samples).argmin()
    return InfeasibleError(
        f"the workload (6) cannot be met: UAV {uav} takes at most {max_samples[uav]:.0f} valid images in a round. "
        f"compute.min_samples must not exceed that, but is {fleet.min_samples[uav]}"
    )


def build_budget_error(fleet: UavParameters, required_j: float) -> BudgetError:
    """Return the error for a mission that is feasible once every energy budget is at least `required_j`."""
    affected_uavs = np.flatnonzero(fleet.energy_budget_j < required_j)
    subject = "a UAV" if len(affected_uavs) == len(fleet) else f"UAV {', '.join(map(str, affected_uavs))}"
    required = _format_energy(round_up_requirement(required_j))
    available = _format_energy(float(fleet.energy_budget_j.min()))
    return BudgetError(
        f"the energy budget (11) cannot be met: {subject} needs {required}, "
        f"but has {available} (airframe.energy_budget_j)",
        required_j,
    )


def describe_range_violation(mission: Mission) -> str | None:
    """Return an error message if an area extends beyond the radio's range, and otherwise None."""
    distances_m = Areas.from_mission(mission).max_distance_m
    excess = describe_range_excess(mission.radio, distances_m.max())
    if excess is None:
        return None
    return f"the area of UAV {distances_m.argmax()} {excess}"


def is_range_limit_waived(mission: Mission) -> bool:
    """Return whether the areas may extend beyond the radio's range.

    The paper's model has no range limit, and its UAVs transmit only on their outbound and return flights.
    """
    if mission.has_climbs or mission.radio.range_m or mission.schedule not in (None, "sequential"):
        return False
    max_start_distance_m = max(math.hypot(uav.x_m, uav.y_m) for uav in mission.uavs)
    return describe_range_excess(mission.radio, max_start_distance_m / _MAX_WAIVED_RANGE_MULTIPLE) is None


def _validate_coverage(fleet: UavParameters) -> None:
    """Raise InfeasibleError if a UAV violates (4) even at its lowest speed and highest altitude."""
    mission = fleet.mission
    min_speed_mps = mission.scan_speed_range_mps[0]
    max_speeds_mps = compute_max_scan_speed_mps(fleet, fleet.max_altitude_m)
    if max_speeds_mps.min() < min_speed_mps:
        key = "flight.min_speed_mps" if min_speed_mps == mission.flight.min_speed_mps else "detection.speed_range_mps.0"
        feasible_mps = round_to_three_digits(max_speeds_mps.min(), math.floor)
        raise InfeasibleError(
            f"coverage (4) cannot be met: at any altitude UAV {max_speeds_mps.argmin()} leaves gaps between images. "
            f"{key} must be at most {feasible_mps}, but is {min_speed_mps:g}"
        )


def _build_convergence_error(bound: ConvergenceBound, variance: float, min_gap: float) -> InfeasibleError:
    """Return the error for a target below `min_gap`, the lowest gap of any plan, which has `bound` and `variance`."""
    uav_count = len(bound.fleet)
    target_gap = bound.fleet.mission.convergence.target_gap
    terms = bound.compute_error_terms()
    other_terms = terms.variance_factor * variance + terms.heterogeneity
    asymptotic_gap = bound.compute_gap(variance, np.inf)
    if uav_count > 2 and asymptotic_gap * other_terms / (other_terms + terms.dropout) < target_gap < asymptotic_gap:
        cause = f"the bound's term in p^-(K-2) is too large for {uav_count} UAVs, even at p = {bound.probability:.3f}"
    else:
        cause = f"no number of rounds up to {MAX_ROUNDS:,} is enough"
    feasible_gap = round_to_three_digits(min_gap * 1.001, math.ceil)
    return InfeasibleError(
        f"convergence (17) cannot be met: {cause}. "
        f"convergence.target_gap must be at least {feasible_gap}, but is {target_gap:g}"
    )


def _format_energy(energy_j: float) -> str:
    if energy_j >= 1e5:
        return f"{round(energy_j / 1e6, 6)} MJ"
    if energy_j >= 1e2:
        return f"{round(energy_j / 1e3, 6)} kJ"
    return f"{round(energy_j, 6)} J"
