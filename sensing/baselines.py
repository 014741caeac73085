"""Baseline policies, which do no optimisation."""

from pydantic import PositiveFloat, PositiveInt

from sensing.fleet import Device, find_least_noisy_modality
from sensing.policy import Choice, RoundState
from sensing.types import FrozenModel


class OraclePolicy(FrozenModel):
    """Senses `max_samples` noise-free samples on every device, at no energy cost."""

    def choose(self, state: RoundState) -> list[Choice]:
        return [Choice(samples=device.max_samples) for device in state.devices]


class FixedPolicy(FrozenModel):
    """Makes the same choice in every round.

    An unset field defaults to the device's least noisy modality, or to its maximum resolution, power or sample count.
    """

    modality: str | None = None
    resolution: PositiveFloat | None = None
    power_w: PositiveFloat | None = None
    samples: PositiveInt | None = None

    def choose(self, state: RoundState) -> list[Choice]:
        return [self._choose_for_device(device, state.features) for device in state.devices]

    def _choose_for_device(self, device: Device, feature_count: int) -> Choice:
        choice = Choice(
            modality=self.modality or find_least_noisy_modality(device.sensors, feature_count),
            resolution=self.resolution or max(device.resolutions),
            power_w=self.power_w or device.max_power_w,
            samples=self.samples or device.max_samples,
        )
        choice.check_limits(device, device.sensors)
        return choice


class RandomPolicy(FrozenModel):
    """Draws modality, resolution, power and sample count uniformly within each device's limits, in every round."""

    def choose(self, state: RoundState) -> list[Choice]:
        draws_by_device = state.rng.random((len(state.devices), 4)).tolist()
        choices = []
        for device, draws in zip(state.devices, draws_by_device, strict=True):
            modality_draw, resolution_draw, power_draw, samples_draw = draws  # each in [0, 1)
            choice = Choice(
                modality=list(device.sensors)[int(modality_draw * len(device.sensors))],
                resolution=device.resolutions[int(resolution_draw * len(device.resolutions))],
                power_w=(1 - power_draw) * device.max_power_w,
                samples=1 + int(samples_draw * device.max_samples),
            )
            choices.append(choice)
        return choices
