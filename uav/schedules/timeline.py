"""The times and energies of rounds, from the cumulative capacity of radio, camera and computer along a flight."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from uav.flying.legs import Legs, LegType, compute_progress, compute_time_fraction
from uav.flying.trajectory import TrajectoryBuilder
from uav.flying.transfers import sample_link
from uav.geometry.paths import Array, ArrayOrFloat
from uav.physics.parameters import UavParameters

_MAX_COARSE_LINK_SAMPLE_COUNT = 2_000_000
_HORIZON_MARGIN_S = 0.01  # so that a rounding error cannot move a time into the next flight


class RoundWorkload(NamedTuple):
    """The work of each UAV in one round, and its bandwidth for the upload."""

    capture_s: Array  # the time on tracks that yields M new valid images
    compute_s: Array
    bandwidth_hz: Array

    @classmethod
    def from_samples(
        cls, fleet: UavParameters, probability: ArrayOrFloat, samples: Array, bandwidth_hz: Array
    ) -> "RoundWorkload":
        image_count = np.ceil(samples / np.maximum(probability, 1e-9) - 1e-10)
        return cls(image_count * fleet.interval_s, samples * fleet.sample_time_s, bandwidth_hz)


class RoundEvents(NamedTuple):
    """The times of a round's events since the mission's start, with UAVs on the last axis."""

    start_s: Array
    download_end_s: Array
    training_start_s: Array  # the round's images are selected at this time
    training_end_s: Array
    upload_end_s: Array

    @classmethod
    def stack(cls, rounds: Sequence["RoundEvents"]) -> "RoundEvents":
        """Return the events of all `rounds`, with the round on a new first axis."""
        return cls(*np.stack(rounds, 1))


class Timeline:
    """Cumulative totals along any number of flights.

    The flights are concatenated on one time axis, so that a single interpolation serves all of them. Every method
    takes `flight_indices`, which gives for each value the flight that it refers to. Times are relative to the start of
    that flight.

    Attributes:
        horizon_s: By flight, the latest time that the timeline covers.
    """

    def __init__(self, builders: Sequence[TrajectoryBuilder], flights: Sequence[Legs], *, coarse: bool = False) -> None:
        """Tabulate the totals of `flights`, each of which was built by the corresponding element of `builders`.

        Args:
            coarse: Whether to sample the link of very long flights less densely, instead of raising `InfeasibleError`.
        """
        legs = Legs.concatenate(flights)
        flight_index_by_leg = np.repeat(np.arange(len(flights)), [len(flight.leg_type) for flight in flights])

        # The link's totals are tabulated at `_link_times_s`.
        self._radio = builders[0].uav.mission.radio
        link = sample_link(legs, self._radio, _MAX_COARSE_LINK_SAMPLE_COUNT if coarse else math.inf)
        self._link_times_s = np.append(0, link.duration_s.cumsum())
        self._downlink_bits_per_hz = np.append(0, (link.downlink_efficiency * link.duration_s).cumsum())
        self._uplink_bits_per_hz = np.append(0, (link.uplink_efficiency * link.duration_s).cumsum())

        # The other totals are linear along a leg, and are tabulated at `_leg_times_s`. Images and sweeps count by
        # distance, so a ramp adds none.
        def integrate_rates(rates: ArrayOrFloat) -> Array:
            return np.append(0, (rates * legs.duration_s).cumsum())

        cruise_fraction = legs.cruise_s / legs.duration_s
        sweep_s = np.array([builder.scan.length_m / builder.speed_mps for builder in builders])
        powers_w = [builder.compute_leg_power_w(flight) for builder, flight in zip(builders, flights, strict=True)]
        self._leg_times_s = integrate_rates(1.0)
        self._leg_durations_s = legs.duration_s
        self._ramp_fractions = legs.ramp_fraction
        self._powered_s = integrate_rates(legs.leg_type != LegType.REST)
        self._capture_s = integrate_rates(np.where(legs.leg_type == LegType.CAPTURE, cruise_fraction, 0))
        self._sweeps = integrate_rates(np.where(legs.is_scanning, cruise_fraction, 0) / sweep_s[flight_index_by_leg])
        self._flight_energy_j = integrate_rates(np.concatenate(powers_w))
        self._positions_m = np.vstack([legs.start_m[:1], legs.end_m]).T[:2].copy()  # [(x, y), time]

        # The remaining attributes are by flight.
        flight_bounds_s = self._leg_times_s[flight_index_by_leg.searchsorted(np.arange(len(flights) + 1))]
        self._offset_s = flight_bounds_s[:-1]
        self.horizon_s = np.diff(flight_bounds_s) - _HORIZON_MARGIN_S
        self._compute_power_w = np.array([builder.uav.compute_power_w for builder in builders])
        self._transit_speed_mps = np.array([builder.transit_speed_mps for builder in builders])
        self._transit_power_w = np.array(
            [builder.uav.compute_propulsion_w(builder.transit_speed_mps) for builder in builders]
        )
        self._hover_power_w = np.array([builder.uav.compute_propulsion_w(0) for builder in builders])
        self._gate_m = np.array([builder.scan.access.corridor_m[-1] for builder in builders])
        self._gate_to_ground_s = np.array([builder.gate_to_ground.time_s for builder in builders])

    def simulate_round(
        self,
        flight_indices: Array,
        workload: RoundWorkload,
        previous: RoundEvents | None,
        succeeded: ArrayOrFloat = 1,
        download_scale: ArrayOrFloat = 1,
        upload_scale: ArrayOrFloat = 1,
    ) -> RoundEvents:
        """Return the events of the continuous schedule's round after `previous`.

        Training starts when the model has arrived and the images are captured: a complete sweep in the first round,
        and in a later one `workload.capture_s` of new images since the previous start of training.

        Args:
            previous: None for the first round.
            succeeded: The indicator I of (5). A UAV for which it is 0 neither trains nor uploads.
            download_scale: The size of the download as a multiple of the planned transfer.
            upload_scale: The same for the upload.
        """
        leg_times_s = self._leg_times_s
        if previous is None:
            start_s = np.zeros(np.broadcast_shapes(flight_indices.shape, workload.capture_s.shape, np.shape(succeeded)))
            capture_end_s = self._find_end_s(flight_indices, leg_times_s, self._sweeps, start_s, 1 - 1e-7)
        else:
            start_s = np.broadcast_to(previous.upload_end_s.max(-1, keepdims=True), previous.upload_end_s.shape)
            capture_end_s = self._find_end_s(
                flight_indices, leg_times_s, self._capture_s, previous.training_start_s, workload.capture_s
            )
        return self.compute_events(
            flight_indices,
            start_s,
            capture_end_s,
            succeeded * workload.compute_s,
            workload.bandwidth_hz,
            download_scale,
            succeeded * upload_scale,
        )

    def compute_events(
        self,
        flight_indices: Array,
        start_s: Array,
        capture_end_s: Array,
        compute_s: Array,
        bandwidth_hz: Array,
        download_scale: ArrayOrFloat,
        upload_scale: ArrayOrFloat,
    ) -> RoundEvents:
        """Return the events of a round whose images are complete at `capture_end_s`.

        Each time is limited to its flight's `horizon_s`. The scales are as in `simulate_round`.
        """
        transfer_bits = self._radio.transfer_bits
        link_times_s = self._link_times_s
        download_bits_per_hz = download_scale * transfer_bits / self._radio.bandwidth_hz
        download_end_s = self._find_end_s(
            flight_indices, link_times_s, self._downlink_bits_per_hz, start_s, download_bits_per_hz
        )
        training_start_s = np.maximum(download_end_s, capture_end_s)
        training_end_s = self._find_end_s(
            flight_indices, self._leg_times_s, self._powered_s, training_start_s, compute_s
        )
        upload_bits_per_hz = upload_scale * transfer_bits / bandwidth_hz
        upload_end_s = self._find_end_s(
            flight_indices, link_times_s, self._uplink_bits_per_hz, training_end_s, upload_bits_per_hz
        )
        return RoundEvents(start_s, download_end_s, training_start_s, training_end_s, upload_end_s)

    def compute_busy_times_s(self, flight_indices: Array, events: RoundEvents) -> tuple[Array, Array, Array]:
        """Return the durations of the download, the training and the upload, excluding battery swaps."""
        powered = RoundEvents(*(self._get_total(flight_indices, self._powered_s, time_s) for time_s in events))
        return (
            powered.download_end_s - powered.start_s,
            powered.training_end_s - powered.training_start_s,
            powered.upload_end_s - powered.training_end_s,
        )

    def compute_equipment_energy_j(self, flight_indices: Array, events: RoundEvents) -> Array:
        """Return the energy that the radio and the computer use in the round or rounds of `events`."""
        download_s, training_s, upload_s = self.compute_busy_times_s(flight_indices, events)
        radio_j = download_s * self._radio.receive_power_w + upload_s * self._radio.transmit_power_w
        return np.asarray(radio_j + training_s * self._compute_power_w[flight_indices])

    def get_flight_energy_j(self, flight_indices: Array, time_s: ArrayOrFloat) -> Array:
        """Return the energy that propulsion and the camera have used by `time_s`."""
        return self._get_total(flight_indices, self._flight_energy_j, time_s)

    def get_capture_time_s(self, flight_indices: Array, time_s: ArrayOrFloat) -> Array:
        """Return the distance flown on tracks by `time_s`, divided by the scan speed. It is linear along a leg."""
        return self._get_total(flight_indices, self._capture_s, time_s)

    def compute_exact_capture_time_s(self, flight_indices: Array, time_s: ArrayOrFloat) -> Array:
        """Return the result of `get_capture_time_s` at the position that the UAV has, given its speed ramps."""
        return self.get_capture_time_s(flight_indices, self._map_within_legs(flight_indices, time_s, compute_progress))

    def find_capture_end_s(self, flight_indices: Array, capture_s: Array) -> Array:
        """Return the time at which `compute_exact_capture_time_s` reaches `capture_s`."""
        start_s = np.zeros_like(capture_s)
        linear_end_s = self._find_end_s(flight_indices, self._leg_times_s, self._capture_s, start_s, capture_s)
        return self._map_within_legs(flight_indices, linear_end_s, compute_time_fraction)

    def count_complete_sweeps(self, flight_indices: Array, time_s: Array) -> Array:
        return np.asarray(np.floor(self._get_total(flight_indices, self._sweeps, time_s) + 1e-6), int)

    def estimate_return_cost(self, flight_indices: Array, time_s: Array) -> tuple[Array, Array]:
        """Return the duration and energy of a flight from the position at `time_s` to the ground.

        The path to the gate is taken to be straight, so obstacles are ignored.
        """
        axis_time_s = time_s + self._offset_s[flight_indices]
        x_m, y_m = (np.interp(axis_time_s, self._leg_times_s, coordinates_m) for coordinates_m in self._positions_m)
        distance_m = np.hypot(x_m - self._gate_m[flight_indices, 0], y_m - self._gate_m[flight_indices, 1])
        transit_s = distance_m / self._transit_speed_mps[flight_indices]
        landing_s = self._gate_to_ground_s[flight_indices]
        energy_j = transit_s * self._transit_power_w[flight_indices] + landing_s * self._hover_power_w[flight_indices]
        return transit_s + landing_s, energy_j

    def _map_within_legs(
        self, flight_indices: Array, time_s: ArrayOrFloat, map_fraction: Callable[[Array, Array], Array]
    ) -> Array:
        """Move each time within its leg. `map_fraction` takes the elapsed fraction of the leg and its ramp fraction."""
        axis_time_s = time_s + self._offset_s[flight_indices]
        leg_index = self._leg_times_s[1:-1].searchsorted(axis_time_s, side="right")
        duration_s = self._leg_durations_s[leg_index]
        fraction = np.clip((axis_time_s - self._leg_times_s[leg_index]) / duration_s, 0, 1)
        return np.asarray(time_s + (map_fraction(fraction, self._ramp_fractions[leg_index]) - fraction) * duration_s)

    def _get_total(self, flight_indices: Array, totals: Array, time_s: ArrayOrFloat) -> Array:
        """Return the increase of `totals`, tabulated at `_leg_times_s`, from the flight's start to `time_s`."""
        initial_totals = np.interp(self._offset_s, self._leg_times_s, totals)[flight_indices]
        axis_time_s = time_s + self._offset_s[flight_indices]
        return np.asarray(np.interp(axis_time_s, self._leg_times_s, totals) - initial_totals)

    def _find_end_s(
        self, flight_indices: Array, times_s: Array, totals: Array, start_s: Array, increase: ArrayOrFloat
    ) -> Array:
        """Return the time at which `totals`, tabulated at `times_s`, exceeds its value at `start_s` by `increase`."""
        offset_s = self._offset_s[flight_indices]
        target = np.interp(start_s + offset_s, times_s, totals) + increase
        end_s = np.interp(target, totals, times_s) - offset_s
        return np.asarray(np.minimum(np.maximum(end_s, start_s), self.horizon_s[flight_indices]))
