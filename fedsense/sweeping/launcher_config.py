"""Configures each Hydra launcher so that it stays within the available capacity."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fedsense.sweeping.capacity import Capacity, compute_local_capacity, read_omp_thread_count
from fedsense.sweeping.job import Job
from strategies.errors import BadInputError

LOCAL_RAY_ADDRESS = "local"  # makes `ray.init` start a new instance
_AUTOMATIC_N_JOBS = -1


@dataclass(frozen=True)
class LaunchSettings:
    launcher_config: dict[str, Any]  # Hydra's `hydra.launcher` node
    capacity: Capacity
    # If positive, each job is launched separately, this many at a time. Given a batch, submitit starts all of its
    # jobs at once and abandons them when one is lost.
    concurrent_launch_count: int = 0
    ray_address: str | None = None


def is_basic_launcher(config: dict[str, Any]) -> bool:
    """Return whether `config` is Hydra's sequential launcher, whose jobs run in the command's process."""
    return _get_launcher_class(config) == "BasicLauncher"


def configure_launcher(config: dict[str, Any], jobs: Sequence[Job]) -> LaunchSettings:
    """Return the settings with which the launcher in `config` runs `jobs`."""
    match _get_launcher_class(config):
        case "JoblibLauncher":
            return _configure_joblib(config, jobs)
        case "LocalLauncher":
            capacity = compute_local_capacity(jobs, thread_count=config["cpus_per_task"])
            return LaunchSettings(config, capacity, concurrent_launch_count=capacity.worker_count)
        case "SlurmLauncher":
            capacity = _compute_cluster_capacity(config["cpus_per_task"])
            config = config | {"cpus_per_task": capacity.thread_count}
            return LaunchSettings(config, capacity, concurrent_launch_count=config["array_parallelism"])
        case "RayLauncher":
            return _configure_ray(config, jobs)
    return LaunchSettings(config, _compute_cluster_capacity())


def _configure_joblib(config: dict[str, Any], jobs: Sequence[Job]) -> LaunchSettings:
    worker_count = config["n_jobs"]
    if worker_count == _AUTOMATIC_N_JOBS:
        worker_count = None
    elif worker_count < 1:
        raise BadInputError(f"hydra.launcher.n_jobs: expected at least 1, but got {worker_count}")
    capacity = compute_local_capacity(jobs, worker_count)
    return LaunchSettings(config | {"n_jobs": capacity.worker_count, "batch_size": 1}, capacity)


def _configure_ray(config: dict[str, Any], jobs: Sequence[Job]) -> LaunchSettings:
    init_options = config["ray"]["init"]
    remote_options = config["ray"]["remote"]
    thread_count = int(remote_options.get("num_cpus", 0)) or None
    address = init_options["address"] or os.environ.get("RAY_ADDRESS") or LOCAL_RAY_ADDRESS
    init_defaults: dict[str, Any]
    if address == LOCAL_RAY_ADDRESS:
        capacity = compute_local_capacity(jobs, thread_count=thread_count)
        init_defaults = {"num_cpus": capacity.worker_count * capacity.thread_count, "include_dashboard": False}
    else:
        capacity = _compute_cluster_capacity(thread_count)
        init_defaults = {"object_store_memory": None}  # an existing cluster rejects the plugin's default
    ray_config = {"init": init_defaults | init_options, "remote": {"num_cpus": capacity.thread_count} | remote_options}
    return LaunchSettings(config | {"ray": ray_config}, capacity, ray_address=address)


def _compute_cluster_capacity(thread_count: int | None = None) -> Capacity:
    return Capacity(worker_count=0, thread_count=thread_count or read_omp_thread_count() or 1)


def _get_launcher_class(config: dict[str, Any]) -> str:
    return str(config["_target_"]).rpartition(".")[2]
