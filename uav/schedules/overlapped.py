"""The base class of the schedules in which a UAV communicates and trains while it flies: continuous and accumulate."""

import numpy as np

from uav.geometry.paths import Array
from uav.schedules.base import Evaluation
from uav.schedules.timeline import RoundEvents, Timeline


class OverlappedEvaluation(Evaluation):
    """An evaluation whose rounds are simulated along flights that do not depend on them.

    Attributes:
        events: [round, UAV], the times of the rounds without dropouts.
        timeline: One flight for each UAV. It is replaced by a longer one when a round would outlast it.
    """

    events: RoundEvents
    timeline: Timeline

    def _set_totals(self, duration_s: float, flight_energy_j: Array) -> None:
        """Set the times and energies from `events`, the mission's duration and the energy of each whole flight."""
        self.worst_time_s = duration_s
        self.total_time_s = duration_s
        self.round_time_s = duration_s / self.plan.rounds
        equipment_energy_j = self.timeline.compute_equipment_energy_j(self.fleet.uav_index, self.events)
        self.energy_j = flight_energy_j + equipment_energy_j.sum(0)
        self.phase_s, self.phase_j = self._compute_mean_phases(flight_energy_j)

    def _compute_mean_phases(self, flight_energy_j: Array) -> tuple[Array, Array]:
        """Return [UAV, phase] durations and energies of the mean round.

        The UAV may fly during any phase. So the scan phase has the duration of the wait for new images, and the energy
        of the whole flight.
        """
        radio = self.fleet.mission.radio
        busy_times_s = self.timeline.compute_busy_times_s(self.fleet.uav_index, self.events)
        download_s, training_s, upload_s = (time_s.mean(0) for time_s in busy_times_s)
        wait_s = (self.events.training_start_s - self.events.download_end_s).mean(0)
        energies_j = [
            download_s * radio.receive_power_w,
            flight_energy_j / self.plan.rounds,
            training_s * self.fleet.compute_power_w,
            upload_s * radio.transmit_power_w,
        ]
        return np.column_stack([download_s, wait_s, training_s, upload_s]), np.column_stack(energies_j)
