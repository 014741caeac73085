"""The gradient statistics that devices measure on their stored samples, and their pooling over the fleet."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from pydantic import BaseModel

from sensing.fleet import Device

_MIN_STATISTIC = 1e-30  # avoids division by zero: if all of a network's units are dead, every statistic is 0


class Measurement(BaseModel, frozen=True, extra="forbid", ser_json_inf_nan="constants"):
    """One device's gradient statistics. It contains no sample. The field names are keys in journal.jsonl."""

    alignment: dict[str, float]  # κ = tr(GΣ) of (14), by modality
    sensitivity: float  # tr(G)/d_u, which equals κ/tr(Σ) for isotropic noise
    population_variance: float  # σ²_pop


def is_measurement_round(round_number: int) -> bool:
    """Return whether the round number is a power of two. The loss surface changes fastest in the first rounds."""
    return round_number.bit_count() == 1


def pool_measurements(devices: Sequence[Device], measurements: Mapping[int, Measurement]) -> dict[Device, Measurement]:
    """Return one measurement for each device group that has reported any.

    The magnitude of a device's statistics depends on its few hardest samples, but the ratios between its modalities
    hardly do. So the ratios are pooled within each group, and the magnitude over the whole fleet.

    Args:
        measurements: By index into `devices`.
    """
    if not measurements:
        return {}
    sensitivity = max(fmean(measurement.sensitivity for measurement in measurements.values()), _MIN_STATISTIC)
    variance = max(fmean(measurement.population_variance for measurement in measurements.values()), _MIN_STATISTIC)

    measurements_by_group: dict[Device, list[Measurement]] = defaultdict(list)
    for index, measurement in measurements.items():
        measurements_by_group[devices[index]].append(measurement)
    return {
        device: Measurement(
            alignment=_pool_alignment(group_measurements, sensitivity),
            sensitivity=sensitivity,
            population_variance=variance,
        )
        for device, group_measurements in measurements_by_group.items()
    }


def _pool_alignment(measurements: Sequence[Measurement], fleet_sensitivity: float) -> dict[str, float]:
    """Return one group's κ by modality, rescaled from the group's sensitivity to the fleet's."""
    scale = fleet_sensitivity / max(sum(measurement.sensitivity for measurement in measurements), _MIN_STATISTIC)
    return {
        name: max(scale * sum(measurement.alignment[name] for measurement in measurements), _MIN_STATISTIC)
        for name in measurements[0].alignment
    }
