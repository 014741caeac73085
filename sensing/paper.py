"""The policies that minimise (29): the paper's, a variant with measured alignment, and the sample-count baseline."""

from dataclasses import replace
from functools import cache

from pydantic import NonNegativeFloat, PositiveFloat

from sensing.fleet import Device, find_least_noisy_modality
from sensing.measurement import Measurement, is_measurement_round, pool_measurements
from sensing.optimiser import Weights, best_choice
from sensing.policy import Choice, RoundState
from sensing.types import FrozenModel


class PaperPolicy(FrozenModel):
    """Chooses modality, resolution, power and sample count jointly, as in section IV."""

    floor_weight: PositiveFloat  # ω_L; at 0 the optimal power would be 0 W, where the noise is infinite
    variance_weight: NonNegativeFloat  # ω_C
    energy_weight: NonNegativeFloat  # ω_E
    sensitivity: PositiveFloat  # β
    population_variance: NonNegativeFloat  # σ²_pop

    def choose(self, state: RoundState) -> list[Choice]:
        measurements = pool_measurements(state.devices, state.measurements)

        @cache  # devices with the same hardware and sample count get the same choice
        def choose_cached(device: Device, stored_samples: int) -> Choice:
            return self._choose_for_device(device, stored_samples, state, measurements.get(device))

        return [choose_cached(device, stored) for device, stored in zip(state.devices, state.stored, strict=True)]

    def _compute_weights(self, state: RoundState, population_variance: float) -> Weights:
        update_variance = state.learning_rate**2 * state.local_steps * population_variance
        return Weights(self.floor_weight, self.variance_weight * update_variance, self.energy_weight)

    def _choose_for_device(
        self, device: Device, stored_samples: int, state: RoundState, measurement: Measurement | None
    ) -> Choice:
        if measurement is None:
            weights = self._compute_weights(state, self.population_variance)
            return best_choice(device, stored_samples, self.sensitivity, state.features, weights)
        sensitivities = {
            name: measurement.alignment[name] / modality.compute_noise_trace(state.features)
            for name, modality in device.sensors.items()
        }
        weights = self._compute_weights(state, measurement.population_variance)
        return best_choice(device, stored_samples, sensitivities, state.features, weights)


class AlignedPolicy(PaperPolicy):
    """Applies Proposition 1: once reported, the measured κ and σ²_pop replace β·tr(Σ) and the configured σ²_pop."""

    def measures(self, state: RoundState) -> bool:
        return is_measurement_round(state.round)


class SampleCountPolicy(PaperPolicy):
    """Chooses only the sample count, at the maximum resolution and power.

    As in section V, every device uses the fleet's least noisy modality, even a device that does not carry it.
    """

    def _choose_for_device(
        self, device: Device, stored_samples: int, state: RoundState, measurement: Measurement | None
    ) -> Choice:
        name = find_least_noisy_modality(state.modalities, state.features)
        fixed_device = replace(device, sensors={name: state.modalities[name]}, resolutions=(max(device.resolutions),))
        weights = self._compute_weights(state, self.population_variance)
        return best_choice(fixed_device, stored_samples, self.sensitivity, state.features, weights, full_power=True)
