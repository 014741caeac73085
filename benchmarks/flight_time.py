"""Fits the constants of `uav.flying.dynamics` to simulator flights, and prints the error on every flight."""

import numpy as np
from scipy.optimize import least_squares

from tests.support.simulator_flights import SimulatorFlight, load_simulator_flights
from uav.flying.dynamics import CALIBRATION, Calibration
from uav.geometry.paths import Array

OUTLIER_S = 0.3  # larger residuals count linearly, so that the few legs with a change of speed do not dominate


def fit_constants(flights: list[SimulatorFlight], initial: Calibration, names: list[str]) -> Calibration:
    """Return `initial` with the values of the constants in `names` that best predict the duration of each leg."""

    def build_calibration(values: Array) -> Calibration:
        return initial._replace(**dict(zip(names, values.tolist(), strict=True)))

    def compute_residuals_s(values: Array) -> Array:
        calibration = build_calibration(values)
        return np.concatenate([flight.predict_times_s(calibration) - flight.measured_s for flight in flights])

    solution = least_squares(
        compute_residuals_s, np.ones(len(names)), bounds=(0, np.inf), loss="huber", f_scale=OUTLIER_S
    )
    return build_calibration(solution.x.round(2))


def main() -> None:
    flights = load_simulator_flights()
    # The eight flights stop only after the take-off and before the landing, so `stop_delay_s` has a flight of its own.
    names = [name for name in Calibration._fields if name != "stop_delay_s"]
    fitted = fit_constants([flight for flight in flights if flight.split == "fit"], Calibration(stop_delay_s=0), names)
    fitted = fit_constants([flight for flight in flights if flight.split == "stop-fit"], fitted, ["stop_delay_s"])
    print("fitted:", fitted)
    print("in use:", CALIBRATION)
    print(f"{'flight':<20}{'split':<10}{'flown (s)':>10}{'model (s)':>11}{'error':>8}{'RMS by leg (s)':>16}")
    for flight in flights:
        predicted_s = flight.predict_times_s()
        error = predicted_s.sum() / flight.measured_s.sum() - 1
        rms_s = np.sqrt(np.mean((predicted_s - flight.measured_s) ** 2))
        totals = f"{flight.measured_s.sum():>10.1f}{predicted_s.sum():>11.1f}"
        print(f"{flight.name:<20}{flight.split:<10}{totals}{error:>+8.2%}{rms_s:>16.2f}")


if __name__ == "__main__":
    main()
