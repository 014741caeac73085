"""A policy that is configured with an energy budget instead of the cost weights of (29).

`sensing.energy_allocation` states the loss model that it minimises.
"""

import math
from collections.abc import Sequence
from statistics import fmean, geometric_mean
from typing import Literal

from pydantic import validate_call

from sensing.device_class import BatteryCapacities, DeviceClass, build_device_classes, compute_remaining_energy_j
from sensing.energy_allocation import Allocation, AllocationProblem, DeviceClassState
from sensing.measurement import Measurement, is_measurement_round, pool_measurements
from sensing.policy import Choice, RoundState
from sensing.types import PositiveQuantity

# Even a small budget is spread over this fraction of the rounds, so that measurements can correct the plan. The noise
# level is measurable at once, but which of several covariances is harmless shows only as the model learns.
_SENSING_FRACTION = 1 / 25
_SENSING_FRACTION_WITH_SEVERAL_COVARIANCES = 1 / 4

# A device whose calibration samples would be this much noisier than the fleet's best waits for the first plan.
_MAX_CALIBRATION_NOISE_RATIO = 10

# Lower limit of the noise-free gradient variance, as a fraction of the measured one. Below it, the difference between
# the measured variance and the sensing noise is mostly estimation error.
_MIN_CLEAN_VARIANCE_FRACTION = 0.1


class BudgetPolicy:
    """Plans modality, resolution, power and sample count over the whole run, and replans after each measurement.

    Args:
        energy_j: Sensing energy of the whole fleet over the whole run.
        battery_j: Sensing energy of one device: one value for all, a list by device, or a mapping by group.
        deadline_s: Maximum sensing time in one round.
        alignment: "measured" uses the measured κ of each modality. "trace" treats all noise as isotropic.
    """

    @validate_call
    def __init__(
        self,
        energy_j: PositiveQuantity,
        battery_j: BatteryCapacities = None,
        deadline_s: PositiveQuantity | None = None,
        alignment: Literal["measured", "trace"] = "measured",
    ) -> None:
        self._energy_j = energy_j
        self._battery_j = battery_j
        self._deadline_s = deadline_s
        self._uses_measured_alignment = alignment == "measured"
        self._device_classes: list[DeviceClass] = []
        self._sensitivity_ratios: list[float] = []  # tr(G)/(d_u·σ²_pop) at each measurement
        self._plan_measurements: dict[int, Measurement] = {}  # those on which the current plan is based

    def measures(self, state: RoundState) -> bool:
        allocations = [device_class.remaining_allocation for device_class in self._device_classes]
        is_sensing = any(allocation is None or allocation.samples for allocation in allocations)
        return is_sensing and (is_measurement_round(state.round) or not self._plan_measurements)

    def choose(self, state: RoundState) -> list[Choice]:
        if state.rounds is None:
            raise ValueError("BudgetPolicy needs the total number of rounds, but state.rounds is None")
        if state.round == 1:
            self._device_classes = build_device_classes(state.devices, self._battery_j, self._deadline_s)
            self._plan_measurements = {}
            self._sensitivity_ratios = []

        remaining_energy_j = compute_remaining_energy_j(self._energy_j, math.fsum(state.spent_j))
        if state.measurements != self._plan_measurements:
            self._plan_measurements = dict(state.measurements)
            self._update_plan(state, state.rounds, remaining_energy_j)

        allocations = [
            self._allocate_round(device_class, state, state.rounds, remaining_energy_j)
            for device_class in self._device_classes
        ]
        if not self._plan_measurements:
            allocations = _skip_noisy_calibrations(allocations)

        choices: dict[int, Choice] = {}
        for device_class, allocation in zip(self._device_classes, allocations, strict=True):
            choice = device_class.commit_allocation(allocation)
            choices |= dict.fromkeys(device_class.device_indices, choice)
        return [choices[index] for index in range(len(state.devices))]

    def _allocate_round(
        self, device_class: DeviceClass, state: RoundState, total_rounds: int, remaining_energy_j: float
    ) -> Allocation:
        """Take this round's samples from the class's plan, or allocate a calibration round if there is no plan yet."""
        last_sensing_round = math.ceil(total_rounds * self._get_sensing_fraction(device_class))
        sensing_rounds = max(1, last_sensing_round - state.round + 1)
        remaining = device_class.remaining_allocation
        if remaining is None:
            energy_j = min(remaining_energy_j / len(state.devices), device_class.compute_remaining_battery_j(state))
            min_rounds = min(2, total_rounds - state.round + 1)  # leaves energy for the plan, if a round follows
            return device_class.allocate_calibration_round(state.features, energy_j / max(sensing_rounds, min_rounds))
        samples = min(remaining.setting.max_samples, math.ceil(remaining.samples / sensing_rounds))
        device_class.remaining_allocation = remaining._replace(samples=remaining.samples - samples)
        return remaining._replace(samples=samples)

    def _get_sensing_fraction(self, device_class: DeviceClass) -> float:
        if self._uses_measured_alignment:
            distinct_sensors = {modality.sensor for modality in device_class.device.sensors.values()}
            if len(distinct_sensors) > 1:
                return _SENSING_FRACTION_WITH_SEVERAL_COVARIANCES
        return _SENSING_FRACTION

    def _update_plan(self, state: RoundState, total_rounds: int, remaining_energy_j: float) -> None:
        """Set each device class's `remaining_allocation` from the latest measurements."""
        pooled = pool_measurements(state.devices, state.measurements)
        fleet_measurement = next(iter(pooled.values()))  # sensitivity and variance are the same in all of them

        alignments = []  # κ by modality, for each class
        noise_sums = []  # the sum of κ/(p·q) over a device's stored samples, for each class
        for device_class in self._device_classes:
            if self._uses_measured_alignment and device_class.device in pooled:
                alignment = pooled[device_class.device].alignment
            else:
                traces = device_class.compute_noise_traces(state.features)
                alignment = {name: fleet_measurement.sensitivity * trace for name, trace in traces.items()}
            alignments.append(alignment)
            noise_sums.append(sum(total * alignment[name] for name, total in device_class.inverse_gain_sums.items()))

        clean_variance = self._update_clean_variance(state, fleet_measurement, noise_sums)
        class_states = [
            DeviceClassState(
                device_count=len(device_class.device_indices),
                settings=device_class.list_settings(
                    {name: kappa / clean_variance for name, kappa in alignment.items()}
                ),
                max_power_w=device_class.device.max_power_w,
                remaining_battery_j=device_class.compute_remaining_battery_j(state),
                stored_samples=state.stored[device_class.device_indices[0]],
                stored_noise=noise_sum / clean_variance,
            )
            for device_class, alignment, noise_sum in zip(self._device_classes, alignments, noise_sums, strict=True)
        ]
        problem = AllocationProblem(
            device_count=len(state.devices),
            remaining_rounds=total_rounds - state.round + 1,
            label_count=state.classes,
            scene_count=state.scenes,
        )
        allocations = problem.solve(class_states, remaining_energy_j)
        for device_class, allocation in zip(self._device_classes, allocations, strict=True):
            device_class.remaining_allocation = allocation

    def _update_clean_variance(self, state: RoundState, measurement: Measurement, noise_sums: Sequence[float]) -> float:
        """Add a measurement to the estimate of σ²_pop for noise-free samples, and return the estimate."""
        # The devices measure on noisy samples, so the variance that they report includes the sensing noise.
        noise_variance = fmean(
            noise_sum / state.stored[device_class.device_indices[0]]
            for device_class, noise_sum in zip(self._device_classes, noise_sums, strict=True)
            for index in device_class.device_indices
            if index in state.measurements
        )
        measured_variance = measurement.population_variance
        clean_variance = max(measured_variance - noise_variance, _MIN_CLEAN_VARIANCE_FRACTION * measured_variance)
        # The variance shrinks once the model fits the stored samples. The mean over the run is more stable.
        self._sensitivity_ratios.append(measurement.sensitivity / clean_variance)
        return measurement.sensitivity / geometric_mean(self._sensitivity_ratios)


def _skip_noisy_calibrations(allocations: Sequence[Allocation]) -> list[Allocation]:
    max_noise = _MAX_CALIBRATION_NOISE_RATIO * min(allocation.relative_noise for allocation in allocations)
    return [
        allocation if allocation.relative_noise <= max_noise else allocation._replace(samples=0)
        for allocation in allocations
    ]
