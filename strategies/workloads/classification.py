"""The data, model and fleet of a sensing run, which the server and every node build identically from one setup."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np
from pydantic import Field
from torch import nn

from learning.data.dataset import Dataset, Indices
from learning.models import check_model
from learning.objectives import Objective, check_objective
from learning.partitions import Partition
from learning.quantisation import WireBits
from learning.training.local_training import TrainSettings
from sensing.fleet import Device, Fleet, Modality
from strategies.common.instantiation import Component, build_component
from strategies.common.random_streams import RandomStream
from strategies.errors import convert_input_errors
from strategies.workloads.sensors import Signal, attach_sensors
from strategies.workloads.setup import WorkloadSetup

MAX_DEVICES = 100_000
VIEW_TEMPLATE_NAME = "each_view"  # a modality with this name expands to one modality per view of the data

_EXAMPLE_COUNT = 64  # the number of training samples with which a Sensor is built


class ClassificationSetup(WorkloadSetup, frozen=True):
    """The part of a sensing run's config that nodes need."""

    devices: int = Field(ge=1, le=MAX_DEVICES)
    fleet: Fleet
    train: TrainSettings
    wire_bits: WireBits = 32
    objective: Component = Field(default={"_target_": "learning.objectives.Objective"})


@dataclass(frozen=True)
class ClassificationWorkload:
    setup: ClassificationSetup
    dataset: Dataset
    partition_indices: list[Indices]  # by device: the indices of its training samples, in sensing order
    modalities: dict[str, Modality]
    devices: list[Device]
    model: nn.Module  # with the initial weights; shared, so copy it before changing it
    objective: Objective

    @cached_property
    def usable_modalities(self) -> dict[Device, Mapping[str, Modality]]:
        """Each device's sensors and the fleet's other modalities, which a baseline policy may assign to it."""
        return {device: {**self.modalities, **device.sensors} for device in dict.fromkeys(self.devices)}


@lru_cache(maxsize=1)
def load_classification_workload(setup_json: str, run_token: str) -> ClassificationWorkload:
    """Build the workload of a ClassificationSetup, once in each process.

    Args:
        run_token: Part of the cache key, so that a later run reads its files again.
    """
    setup = ClassificationSetup.model_validate_json(setup_json)
    dataset = build_component("data", setup.data, Dataset)
    if setup.validation:
        with convert_input_errors("validation"):
            dataset = dataset.create_validation_split()

    partition = build_component("partition", setup.partition, Partition)  # type: ignore[type-abstract]
    partition_rng = RandomStream.PARTITION.create_rng(setup.seed)
    with convert_input_errors("partition"):
        partition_indices = partition.assign_samples(dataset.train.labels, setup.devices, partition_rng)

    with setup.seed_initial_weights():
        model = build_model(setup, dataset.train.shape, dataset.class_count)
        with convert_input_errors("model"):
            check_model(model, dataset)

    modalities, devices = build_fleet(setup.fleet, dataset, setup.devices)
    objective = build_component("objective", setup.objective, Objective)
    with convert_input_errors("objective"):
        check_objective(objective, model, dataset.class_count)
    return ClassificationWorkload(setup, dataset, partition_indices, modalities, devices, model, objective)


def build_model(setup: ClassificationSetup, input_shape: tuple[int, ...], class_count: int) -> nn.Module:
    return build_component("model", setup.model, nn.Module, input_shape=input_shape, classes=class_count)


def build_fleet(fleet: Fleet, dataset: Dataset, device_count: int) -> tuple[dict[str, Modality], list[Device]]:
    """Return the fleet's modalities and devices, with sensors that read `dataset` or its view of the same name."""
    with convert_input_errors("fleet"):
        fleet = _resolve_views(fleet, list(dataset.encoders))
    example_indices = np.linspace(0, len(dataset.train) - 1, _EXAMPLE_COUNT).astype(np.int64)

    @cache
    def load_signal(view: str | None) -> Signal:
        examples = dataset.train.get_sensor_inputs(example_indices, view)
        if view is None:
            return Signal(dataset.train.shape, examples)
        return Signal(examples.shape[1:], examples, view, dataset.encoders[view])

    return attach_sensors(fleet, device_count, lambda name: load_signal(name if dataset.encoders else None))


def _resolve_views(fleet: Fleet, views: list[str]) -> Fleet:
    """Expand an `each_view` modality, and check that every modality names one of `views`, if there are any."""
    if VIEW_TEMPLATE_NAME in fleet.modalities:
        fleet = _expand_view_template(fleet, views)
    unknown_names = [name for name in fleet.modalities if name not in views]
    if views and unknown_names:
        raise ValueError(f"the modalities {unknown_names} are not among the data's views {views}; try fleet=views")
    return fleet


def _expand_view_template(fleet: Fleet, views: list[str]) -> Fleet:
    if not views:
        raise ValueError(f"{VIEW_TEMPLATE_NAME} needs data with views, as data=multiview has")
    values = fleet.model_dump()
    template = values["modalities"].pop(VIEW_TEMPLATE_NAME)
    values["modalities"] = dict.fromkeys(views, template) | values["modalities"]
    for group in values["groups"].values():
        sensor_names: list[str] = []
        for name in group["sensors"]:
            sensor_names += views if name == VIEW_TEMPLATE_NAME else [name]
        group["sensors"] = sensor_names
    return Fleet.model_validate(values)
