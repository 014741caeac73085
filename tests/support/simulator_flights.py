"""Flights that were measured in ArduCopter's simulator. tests/fixtures/simulator/README.md describes the data."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uav.flying import dynamics
from uav.geometry.paths import Array
from uav.mission import Autopilot

DATA_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "simulator"


@dataclass(frozen=True)
class SimulatorFlight:
    """The arrays are by leg, from the take-off to the landing."""

    name: str
    split: str
    autopilot: Autopilot
    steps_m: Array
    speed_mps: Array
    hover_s: Array  # at the end of the leg
    measured_s: Array

    def predict_times_s(self, calibration=dynamics.CALIBRATION):
        is_in_path = self.steps_m.any(axis=1)
        is_in_path[[0, -1]] = False
        starts_path = np.roll(~is_in_path | (self.hover_s > 0), 1)
        times_s = np.array([dynamics.compute_hover_time_s(hover_s) for hover_s in self.hover_s])
        times_s[is_in_path] += dynamics.compute_leg_times_s(
            self.steps_m[is_in_path], self.speed_mps[is_in_path], self.autopilot, starts_path[is_in_path], calibration
        )
        times_s[0] = dynamics.compute_takeoff_time_s(self.steps_m[0, 2], self.autopilot, calibration)
        times_s[-1] = dynamics.compute_landing_time_s(-self.steps_m[-1, 2], self.autopilot, calibration)
        return times_s


def load_simulator_flights():
    all_legs = np.genfromtxt(DATA_DIRECTORY / "legs.csv", delimiter=",", names=True)
    flights = []
    for row in csv.DictReader((DATA_DIRECTORY / "flights.csv").read_text().splitlines()):
        legs = all_legs[all_legs["flight"] == int(row["flight"])]
        ends_m = np.column_stack([legs["x_m"], legs["y_m"], legs["z_m"]])
        flight = SimulatorFlight(
            name=row["name"],
            split=row["split"],
            autopilot=Autopilot(climb_mps=row["climb_mps"], descent_mps=row["descent_mps"]),
            steps_m=np.diff(ends_m, axis=0, prepend=0),
            speed_mps=legs["speed_mps"],
            hover_s=legs["hover_s"],
            measured_s=np.diff(legs["reached_s"], prepend=0),
        )
        flights.append(flight)
    return flights
