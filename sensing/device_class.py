"""Device classes: the sets of identical devices for which `BudgetPolicy` makes one choice."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from sensing.energy_allocation import Allocation, SensorSetting
from sensing.fleet import Device
from sensing.policy import Choice, RoundState
from sensing.types import MIN_QUANTITY

# One capacity for every device, a list by device, a mapping by group name, or None for no limit.
BatteryCapacities = float | list[float] | dict[str, float] | None

_USABLE_ENERGY_FRACTION = 1 - 1e-9  # so that no order of summing the energies exceeds a limit through rounding
_MIN_CALIBRATION_SAMPLES = 4


class DeviceClass:
    """Devices with the same hardware and battery capacity, which all sense in the same way."""

    def __init__(self, device_indices: list[int], device: Device, battery_j: float, deadline_s: float | None) -> None:
        self.device_indices = device_indices
        self.device = device
        self._battery_j = battery_j
        self._deadline_s = deadline_s
        # The sum of 1/(p·q) over one device's stored samples, by modality.
        self.inverse_gain_sums: dict[str, float] = defaultdict(float)
        # The part of the latest plan that is yet to be sensed. None until the first measurement.
        self.remaining_allocation: Allocation | None = None

    def compute_remaining_battery_j(self, state: RoundState) -> float:
        return compute_remaining_energy_j(self._battery_j, state.spent_j[self.device_indices[0]])

    def compute_noise_traces(self, feature_count: int) -> dict[str, float]:
        """Return tr(Σ) by modality."""
        return {name: modality.compute_noise_trace(feature_count) for name, modality in self.device.sensors.items()}

    def list_settings(self, noise_by_modality: Mapping[str, float]) -> list[SensorSetting]:
        """Return the settings that yield a sample within the deadline, the least noisy first.

        Args:
            noise_by_modality: Relative noise x at 1 W and resolution 1.
        """
        deadline_s = self._deadline_s or math.inf
        settings = []
        for name, modality in self.device.sensors.items():
            for resolution in self.device.resolutions:
                rate_hz = modality.get_rate_hz(resolution)
                samples_within_deadline = rate_hz * deadline_s * (1 + 1e-12)  # an integer product must not round down
                max_samples = int(min(self.device.max_samples, samples_within_deadline))
                if max_samples:
                    noise_at_1_w = noise_by_modality[name] / resolution
                    settings.append(SensorSetting(name, resolution, rate_hz, max_samples, noise_at_1_w))
        if not settings:
            raise ValueError(f"deadline_s is {deadline_s:g}, too short for any sensor of group {self.device.group}")
        return sorted(settings, key=lambda setting: setting.noise_at_1_w)

    def allocate_calibration_round(self, feature_count: int, energy_j: float) -> Allocation:
        """Return the allocation of `energy_j` per device for a round before the first measurement.

        It uses the setting with the lowest tr(Σ) at a given energy per sample, at the highest power that still yields a
        few samples.
        """
        settings = self.list_settings(self.compute_noise_traces(feature_count))
        setting = min(settings, key=lambda setting: setting.noise_at_1_w / setting.rate_hz)
        samples_at_max_power = int(energy_j * setting.rate_hz / self.device.max_power_w)
        samples = min(setting.max_samples, max(_MIN_CALIBRATION_SAMPLES, samples_at_max_power))
        power_w = min(self.device.max_power_w, energy_j * setting.rate_hz / samples)
        return Allocation(setting, samples, power_w)

    def commit_allocation(self, allocation: Allocation) -> Choice:
        """Add this round's allocation to `inverse_gain_sums`, and return it as a `Choice`."""
        if not allocation.samples:
            return Choice(samples=0)
        setting, samples, power_w = allocation
        self.inverse_gain_sums[setting.modality] += samples / (power_w * setting.resolution)
        return Choice(modality=setting.modality, resolution=setting.resolution, power_w=power_w, samples=samples)


def build_device_classes(
    devices: Sequence[Device], battery_j: BatteryCapacities, deadline_s: float | None
) -> list[DeviceClass]:
    """Group the devices by hardware and battery capacity."""
    capacities_j = _list_battery_capacities_j(devices, battery_j)
    for capacity_j in capacities_j:
        if math.isnan(capacity_j) or capacity_j < MIN_QUANTITY:
            raise ValueError(f"battery_j has {capacity_j:g}, but every battery must be above 0")
    indices_by_class = defaultdict(list)
    for index, (device, capacity_j) in enumerate(zip(devices, capacities_j, strict=True)):
        indices_by_class[device, capacity_j].append(index)
    return [
        DeviceClass(indices, device, capacity_j, deadline_s)
        for (device, capacity_j), indices in indices_by_class.items()
    ]


def compute_remaining_energy_j(limit_j: float, used_j: float) -> float:
    """Return the energy that may still be used.

    The result is always positive. Once the limit is used up, it is too small to be worth sensing with, or to exceed the
    limit.
    """
    return max(limit_j * _USABLE_ENERGY_FRACTION - used_j, 1e-15 * limit_j)


def _list_battery_capacities_j(devices: Sequence[Device], battery_j: BatteryCapacities) -> list[float]:
    if battery_j is None:
        return [math.inf] * len(devices)
    if isinstance(battery_j, list):
        if len(battery_j) != len(devices):
            raise ValueError(f"battery_j lists {len(battery_j)} batteries for {len(devices)} devices")
        return battery_j
    if isinstance(battery_j, dict):
        unknown_groups = set(battery_j) - {device.group for device in devices}
        if unknown_groups:
            raise ValueError(f"battery_j names {sorted(unknown_groups)}, but no device is in such a group")
        return [battery_j.get(device.group, math.inf) for device in devices]
    return [battery_j] * len(devices)
