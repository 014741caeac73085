"""Selection of a run's task. This is where the server branches between real and simulated devices."""

from collections.abc import Mapping
from typing import Any

from server_app.config.run_config import RunConfig, UavConfig
from server_app.tasks.base import Task
from server_app.tasks.classification import ClassificationTask, RealClassificationTask
from strategies.coordination.node_registry import NodeRegistry


def create_task(config: RunConfig, initial_state: Mapping[str, Any], registry: NodeRegistry | None) -> Task:
    """Build the task for `config`, and with it the Strategy.

    Args:
        initial_state: The result of `Task.get_initial_state` from a checkpoint, or empty for a new run.
        registry: The nodes of a deployed run, or None in a simulation.
    """
    has_real_devices = registry is not None and registry.has_real_devices
    task: Task
    if isinstance(config, UavConfig) and config.policy:
        from server_app.tasks.uav_sensing import UavSensingTask  # loads Ultralytics

        task = UavSensingTask(config, initial_state, registry)
    elif isinstance(config, UavConfig):
        from server_app.tasks.detection import DetectionTask, RealDetectionTask  # loads Ultralytics

        detection_type = RealDetectionTask if has_real_devices else DetectionTask
        task = detection_type(config, initial_state, registry)
    else:
        classification_type = RealClassificationTask if has_real_devices else ClassificationTask
        task = classification_type(config, registry)
    task.summary.engine = "deployment" if registry else config.engine
    return task
