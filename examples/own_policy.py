"""PYTHONPATH=examples fedsense run --config-dir examples/conf policy=own"""

from dataclasses import dataclass

from sensing.fleet import Device
from sensing.policy import Choice, RoundState


@dataclass
class FillUp:
    """Senses with each device's first sensor, at maximum resolution and power, until it stores `target` samples."""

    target: int

    def choose(self, state: RoundState) -> list[Choice]:
        """Return one choice per device."""
        return [
            self._choose_for_device(device, stored_samples)
            for device, stored_samples in zip(state.devices, state.stored, strict=True)
        ]

    def _choose_for_device(self, device: Device, stored_samples: int) -> Choice:
        missing_samples = max(0, self.target - stored_samples)
        return Choice(
            modality=next(iter(device.sensors)),
            resolution=max(device.resolutions),
            power_w=device.max_power_w,
            samples=min(missing_samples, device.max_samples),
        )
