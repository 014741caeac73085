"""SP-2 of Algorithm 1: speeds and altitudes by successive convex approximation."""

import warnings
from typing import Any

import cvxpy as cp
import numpy as np

from uav.physics.parameters import UavParameters
from uav.problem.convergence import ConvergenceBound
from uav.solver.ao_blocks import Iterate

_PROXIMAL_WEIGHT = 0.01  # ρ; the paper gives neither this nor the trust region
_INITIAL_TRUST_RADIUS = 0.25  # a fraction of the current speed and altitude, halved after each rejected step
_MAX_STEPS = 60


class SensingProblem:
    """The convex problem (SP-2.1), compiled once: each step only sets its parameters.

    Its variables are the changes of speed and altitude, as [(speed, altitude), UAV].
    """

    def __init__(self, fleet: UavParameters) -> None:
        uav_count = len(fleet)
        self._fleet = fleet
        self._change = cp.Variable((2, uav_count))
        self._probability = cp.Variable()
        round_s = cp.Variable()
        self._time_gradient = cp.Parameter((2, uav_count))
        self._confidence_gradient = cp.Parameter((2, uav_count))
        self._min_change = cp.Parameter((2, uav_count))
        self._max_change = cp.Parameter((2, uav_count))
        self._time_s = cp.Parameter(uav_count)
        self._confidence = cp.Parameter(uav_count)
        self._gapless_slack_mps = cp.Parameter(uav_count)
        self._min_probability = cp.Parameter()

        def linearise(value: cp.Parameter, gradient: cp.Parameter) -> Any:
            return value + cp.sum(cp.multiply(gradient, self._change), axis=0)

        gapless_mps_per_m = fleet.compute_gapless_speed_mps(1.0)
        constraints = [
            linearise(self._time_s, self._time_gradient) <= round_s,  # (23)
            linearise(self._confidence, self._confidence_gradient) == self._probability,  # (24)
            self._probability >= self._min_probability,  # (20) and (24)
            self._probability <= 1,
            self._change[0] - cp.multiply(gapless_mps_per_m, self._change[1]) <= self._gapless_slack_mps,  # (4)
            self._change >= self._min_change,  # (3) and the trust region
            self._change <= self._max_change,
        ]
        objective = cp.Minimize(round_s + _PROXIMAL_WEIGHT / 2 * cp.sum_squares(self._change))
        self._problem = cp.Problem(objective, constraints)

    def optimise_flight(self, iterate: Iterate, min_probability: float, tolerance: float) -> Iterate:
        """Take steps from `iterate` until the predicted relative decrease of T_max is below `tolerance`."""
        bound = ConvergenceBound(self._fleet, min_probability)
        variance = bound.compute_variance(iterate.samples)
        min_probability = max(min_probability, bound.compute_min_probability(variance, iterate.rounds))
        # (20) is stricter than (17), which the iterate is known to meet.
        min_probability = min(min_probability, iterate.probability)
        trust_radius = _INITIAL_TRUST_RADIUS
        for _ in range(_MAX_STEPS):
            self._set_parameters(iterate, min_probability, trust_radius)
            candidate, predicted_s = self._solve_step(iterate, min_probability)
            if not predicted_s < iterate.round_s * (1 - tolerance):
                break
            if candidate is not None and candidate.round_s < iterate.round_s:
                iterate = candidate
            else:
                trust_radius /= 2
        return iterate

    def _set_parameters(self, iterate: Iterate, min_probability: float, trust_radius: float) -> None:
        """Linearise the problem at `iterate`."""
        fleet = self._fleet
        flight = np.stack([iterate.speed_mps, iterate.altitude_m])
        min_speed_mps, max_speed_mps = fleet.mission.scan_speed_range_mps
        min_flight = np.stack(np.broadcast_arrays(min_speed_mps, fleet.min_altitude_m))
        max_flight = np.stack(np.broadcast_arrays(max_speed_mps, fleet.max_altitude_m))
        on_tracks_s = iterate.scan_s - fleet.width_m / iterate.speed_mps
        scan_gradient = -np.stack([iterate.scan_s, on_tracks_s]) / flight  # (21)
        confidence = fleet.compute_probability(*flight)
        confidence_gradient = np.stack(fleet.compute_confidence_gradient(*flight))  # (22)

        self._time_s.value = iterate.broadcast_s + iterate.scan_s + confidence * iterate.after_scan_s
        self._time_gradient.value = scan_gradient + confidence_gradient * iterate.after_scan_s
        self._confidence.value = confidence
        self._confidence_gradient.value = confidence_gradient
        self._gapless_slack_mps.value = fleet.compute_gapless_speed_mps(iterate.altitude_m) - iterate.speed_mps
        self._min_change.value = np.maximum(min_flight - flight, -trust_radius * flight)
        self._max_change.value = np.minimum(max_flight - flight, trust_radius * flight)
        self._min_probability.value = min_probability

    def _solve_step(self, iterate: Iterate, min_probability: float) -> tuple[Iterate | None, float]:
        """Return the next iterate, or None, and the T_max that the linearisation predicts. A failure predicts inf."""
        try:
            # The solver warns of inaccurate solutions, but each step is checked against the true model.
            with warnings.catch_warnings(action="ignore"):
                self._problem.solve(solver=cp.CLARABEL)
        except cp.SolverError:
            return None, np.inf
        if self._change.value is None or self._probability.value is None:
            return None, np.inf

        change = np.asarray(self._change.value)
        predicted_s = (self._time_s.value + (change * self._time_gradient.value).sum(0)).max()
        probability = float(np.clip(np.asarray(self._probability.value), min_probability, 1))
        speed_mps = iterate.speed_mps + change[0]
        altitude_m = iterate.altitude_m + change[1]
        # (24) meets (15) only to first order, so the flight is projected.
        return iterate.project_flight(probability, speed_mps, altitude_m), predicted_s
