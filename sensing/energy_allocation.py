"""Allocation of a fixed sensing energy over the devices and the remaining rounds of a run.

The relative noise of a sample is x = κ/(p·q·σ²_pop): the gradient variance that its sensing noise causes, divided by
the gradient variance of noise-free samples. It is dimensionless. A fleet that stores N samples with mean relative noise
x is modelled to have the excess loss

    1/min(N, S) + x/N + x²/(2·N₀),

where S is the number of distinct scenes. The first two terms are the paper's, from (17) and (16). On their own they
favour ever more, ever noisier samples. The third is the bias of training on noisy inputs and testing on clean ones,
which the paper's assumption 4 omits. Data heterogeneity and the energy of computing and transmission are not modelled.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sensing.optimiser import find_first_minimum
from sensing.types import Array

# N₀ per class. With N₀ samples the optimal relative noise is x = 1; the optimum scales with the cube root of N₀.
_BALANCE_SAMPLES_PER_CLASS = 600

_SAMPLE_GRID_SIZE = 200
_ENERGY_GRID_SIZE = 48
_MIN_ENERGY_FRACTION = 1e-3  # lower end of the energy grid, as a fraction of an equal split
_MAX_RELATIVE_LOSS = 1e6  # keeps the linear program within the solver's numerical range

# An empty store counts as this many samples, so that its loss is finite, and lower than that of a few very noisy ones.
_EMPTY_STORE_SAMPLES = 1 / 4


class SensorSetting(NamedTuple):
    """One modality at one resolution."""

    modality: str
    resolution: float
    rate_hz: float
    max_samples: int  # per round, within the device's limit and the deadline
    noise_at_1_w: float  # x at a sensing power of 1 W


class Allocation(NamedTuple):
    """The number of samples that one device senses, with their sensor setting and power."""

    setting: SensorSetting
    samples: int
    power_w: float

    @property
    def relative_noise(self) -> float:
        return self.setting.noise_at_1_w / self.power_w


@dataclass(frozen=True)
class DeviceClassState:
    """The state of devices with the same hardware, battery and sensing history. Values are per device."""

    device_count: int
    settings: Sequence[SensorSetting]  # the earlier setting wins a tie
    max_power_w: float
    remaining_battery_j: float
    stored_samples: int
    stored_noise: float  # the sum of x over the stored samples


@dataclass(frozen=True)
class AllocationProblem:
    """Minimises the excess loss in the module docstring, subject to the energy budget and the batteries."""

    device_count: int
    remaining_rounds: int
    label_count: int  # classes of the learning task
    scene_count: float  # S

    def solve(self, states: Sequence[DeviceClassState], energy_j: float) -> list[Allocation]:
        """Return each device class's allocation for the rest of the run. The fleet's total is at most `energy_j`."""
        device_counts = np.array([state.device_count for state in states])
        max_energies_j = np.array([min(state.remaining_battery_j, energy_j / state.device_count) for state in states])
        if device_counts @ max_energies_j <= energy_j:
            energies_j = max_energies_j
        else:
            energies_j = self._split_energy(states, max_energies_j, energy_j)
        total_j = max(device_counts @ energies_j, 1e-300)
        energies_j = energies_j * min(1, energy_j / total_j)  # the solver may exceed the budget by its tolerance

        allocations = []
        for state, device_energy_j in zip(states, energies_j.tolist(), strict=True):
            _, allocation = self._find_best_allocation(state, device_energy_j)
            allocations.append(allocation)
        return allocations

    def _split_energy(self, states: Sequence[DeviceClassState], max_energies_j: Array, energy_j: float) -> Array:
        """Return the energy per device of each class, in joules.

        This is the convex part of the problem: a linear program over each class's minimum loss at a grid of energies.
        """
        import cvxpy as cp  # takes a second to import

        equal_split_j = energy_j / self.device_count
        fleet_fractions = np.array([state.device_count for state in states]) / self.device_count

        # [class, grid point], in multiples of `equal_split_j`
        grid_ends = max_energies_j / equal_split_j
        grid_starts = _MIN_ENERGY_FRACTION * np.minimum(grid_ends, 1)
        energy_grid = np.geomspace(grid_starts, grid_ends, _ENERGY_GRID_SIZE, axis=1)

        losses = np.empty(energy_grid.shape)
        for (class_index, point_index), relative_energy in np.ndenumerate(energy_grid):
            loss, _ = self._find_best_allocation(states[class_index], equal_split_j * relative_energy)
            losses[class_index, point_index] = loss
        losses = np.minimum(losses / losses[:, -1].max(), _MAX_RELATIVE_LOSS)

        mixture = cp.Variable(energy_grid.shape, nonneg=True)
        mean_energy = fleet_fractions @ cp.sum(cp.multiply(mixture, energy_grid), axis=1)
        mean_loss = fleet_fractions @ cp.sum(cp.multiply(mixture, losses), axis=1)
        constraints = [cp.sum(mixture, axis=1) == 1, mean_energy <= 1]
        cp.Problem(cp.Minimize(mean_loss), constraints).solve(solver=cp.SCIPY)
        energies_j = equal_split_j * (mixture.value * energy_grid).sum(1)
        return np.asarray(np.minimum(energies_j, max_energies_j))

    def _find_best_allocation(self, state: DeviceClassState, energy_j: float) -> tuple[float, Allocation]:
        """Return the minimum loss of a device that has `energy_j`, and the allocation that attains it.

        This is the non-convex part: a grid search over settings and sample counts. The power follows from (7).
        """
        rate_hz = np.array([[setting.rate_hz] for setting in state.settings], dtype=np.float64)
        max_samples = np.array([[setting.max_samples] for setting in state.settings], dtype=np.float64)
        noise_at_1_w = np.array([[setting.noise_at_1_w] for setting in state.settings], dtype=np.float64)

        # [setting, sample count]
        samples = np.round((max_samples * self.remaining_rounds) ** np.linspace(0, 1, _SAMPLE_GRID_SIZE))
        power_w = np.minimum(state.max_power_w, energy_j * rate_hz / samples)
        mean_noise = (state.stored_noise + samples * noise_at_1_w / power_w) / (state.stored_samples + samples)
        # A sample that is sensed late contributes to fewer rounds.
        mean_delay_fraction = (samples / max_samples - 1).clip(0) / (2 * self.remaining_rounds)
        losses = self._compute_loss(state.stored_samples + samples * (1 - mean_delay_fraction), mean_noise)

        best = find_first_minimum(losses)
        allocation = Allocation(state.settings[best[0]], int(samples[best]), float(power_w[best]))

        idle_samples = max(state.stored_samples, _EMPTY_STORE_SAMPLES)
        idle_loss = float(self._compute_loss(idle_samples, state.stored_noise / idle_samples))
        if idle_loss < losses[best]:
            return idle_loss, allocation._replace(samples=0)
        return float(losses[best]), allocation

    def _compute_loss(self, samples_per_device: Array | float, mean_noise: Array | float) -> Array:
        """Return the excess loss if every device of the fleet stored these samples."""
        fleet_samples = self.device_count * samples_per_device
        bias = mean_noise**2 / (2 * _BALANCE_SAMPLES_PER_CLASS * self.label_count)
        return np.asarray(1 / np.minimum(fleet_samples, self.scene_count) + mean_noise / fleet_samples + bias)
