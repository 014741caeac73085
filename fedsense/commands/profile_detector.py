"""Replaces the assumed confidence and training time of a mission by measurements of a detector."""

from copy import deepcopy
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from omegaconf import DictConfig, OmegaConf

from fedsense.commands.profile_config import DetectorProfileConfig
from fedsense.commands.profile_detector_report import DetectorProfile, build_detector_output
from fedsense.commands.profile_measurements import (
    measure_confidence,
    measure_sample_time_s,
    read_measurements,
)
from fedsense.commands.profile_output import ProfileOutput
from learning import weights
from learning.detection.dataset import DetectionDataset
from learning.detection.detector import (
    DetectionModel,
    get_architecture_name,
    get_pixel_range,
    normalise_class_name,
    read_checkpoint,
)
from learning.detection.evaluation import DetectorEvaluator
from server_app.config.composition import validate_config
from strategies.common.instantiation import build_component
from strategies.errors import BadInputError, convert_input_errors
from uav.geometry.paths import Array
from uav.mission import Mission
from uav.mission_config import fill_model_size
from uav.physics.confidence_fit import ConfidenceFit, validate_design
from uav.planning import load_mission

_DEFAULT_IMAGE_SIZE_PX = 640
_GRID_POINT_COUNT = 5  # of speeds, and of GSDs


def load_detector_config(composed: DictConfig) -> DetectorProfileConfig:
    """Return the validated config. `train.image_size` defaults to the size that the checkpoint was trained at."""
    if OmegaConf.select(composed, "train.image_size") is None:
        image_size_px = None
        with convert_input_errors("model.checkpoint"):
            checkpoint_file = OmegaConf.select(composed, "model.checkpoint")
            if checkpoint_file:
                _, image_size_px = read_checkpoint(Path(str(checkpoint_file)).expanduser())
        composed.train.image_size = image_size_px or _DEFAULT_IMAGE_SIZE_PX
    return validate_config(composed, DetectorProfileConfig)


def profile_detector(
    config: DetectorProfileConfig, mission_values: dict[str, Any]
) -> tuple[dict[str, Any], ProfileOutput]:
    """Return a copy of `mission_values` with the measurements, and their output."""
    dataset = build_component("data", config.data, DetectionDataset)
    model = build_component("model", config.model, DetectionModel, classes=dataset.class_names)
    with convert_input_errors("model.checkpoint"):
        dataset = dataset.with_model_range(get_pixel_range(model))
    mission_values = fill_model_size(deepcopy(mission_values), weights.compute_size_mib(model))
    with convert_input_errors("mission"):
        mission = load_mission(mission_values)

    if config.measurements:
        with convert_input_errors("measurements"):
            fit = ConfidenceFit.from_measurements(*read_measurements(config.measurements).T)
        confidence_source = config.measurements.name
    else:
        _check_trained_classes(dataset, Path(config.model["checkpoint"]))
        fit = _fit_measured_confidence(config, mission, dataset, model)
        confidence_source = f"{dataset.description}, through the simulated camera"
    with convert_input_errors("train"):
        sample_time_s = measure_sample_time_s(model, config.train, dataset.train, config.timed_images)
    _apply_measurements(mission_values, fit, cycles_per_sample=round(sample_time_s * mission.compute.cpu_hz))

    timed_workload = f"{get_architecture_name(model)} at {config.train.image_size} px on {dataset.description}"
    profile = DetectorProfile(fit, confidence_source, sample_time_s, timed_workload, mission_values)
    return mission_values, build_detector_output(profile)


def _check_trained_classes(dataset: DetectionDataset, checkpoint_file: Path) -> None:
    """Raise BadInputError unless the checkpoint was trained on every class of `dataset`."""
    with convert_input_errors("model.checkpoint"):
        trained_model, _ = read_checkpoint(checkpoint_file)
    known_names = set(map(normalise_class_name, trained_model.names.values()))
    unknown_names = [name for name in dataset.class_names if normalise_class_name(name) not in known_names]
    if unknown_names:
        raise BadInputError(
            f"model.checkpoint: the model was not trained on the classes {unknown_names} of {dataset.description}. "
            "Name its data with data=yolo data.root=DIRECTORY"
        )


def _fit_measured_confidence(
    config: DetectorProfileConfig, mission: Mission, dataset: DetectionDataset, model: DetectionModel
) -> ConfidenceFit:
    flights = _build_flight_grid(config, mission)
    with convert_input_errors("speeds_mps and gsds_cm"):
        validate_design(*flights.T)
    with convert_input_errors("train"):
        evaluator = DetectorEvaluator(model, config.train)
    with convert_input_errors("data"):
        measurements = measure_confidence(evaluator, dataset, config.images, mission.camera, flights)
    return ConfidenceFit.from_measurements(*measurements.T)


def _build_flight_grid(config: DetectorProfileConfig, mission: Mission) -> Array:
    """Return a row of speed and GSD for each combination. By default they span the mission's flight limits."""
    limits = mission.flight
    extreme_gsds_cm = [
        uav.camera.compute_gsd_cm(altitude_m)
        for uav in mission.uavs
        for altitude_m in (limits.min_altitude_m, limits.max_altitude_m)
    ]
    default_speeds_mps = np.linspace(limits.min_speed_mps, limits.max_speed_mps, _GRID_POINT_COUNT).tolist()
    default_gsds_cm = np.linspace(min(extreme_gsds_cm), max(extreme_gsds_cm), _GRID_POINT_COUNT).tolist()
    return np.array(list(product(config.speeds_mps or default_speeds_mps, config.gsds_cm or default_gsds_cm)))


def _apply_measurements(mission_values: dict[str, Any], fit: ConfidenceFit, cycles_per_sample: int) -> None:
    mission_values["detection"] = mission_values["detection"] | fit.to_detection_values()
    mission_values["compute"] = mission_values["compute"] | {"cycles_per_sample": cycles_per_sample}
    for uav_values in mission_values["uavs"]:  # a per-UAV value would override the measured one
        (uav_values.get("compute") or {}).pop("cycles_per_sample", None)
