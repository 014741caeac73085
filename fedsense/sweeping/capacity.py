"""Chooses the number of concurrent jobs, and their threads and GPUs.

The choice does not depend on the number of jobs, because the thread count affects a job's floating-point results.
"""

import os
from collections.abc import Sequence
from ctypes.util import find_library
from dataclasses import dataclass
from typing import Any

import joblib
import psutil

from fedsense.sweeping.job import Job
from strategies.errors import BadInputError

_JOB_MEMORY_BYTES = 2**30 * 3 // 2  # an assumed value, for a job without a detector


@dataclass(frozen=True)
class Capacity:
    worker_count: int  # 0 if a cluster's scheduler determines it
    thread_count: int  # per job
    gpu_ids: Sequence[str] = ()  # local GPUs, which are assigned to the workers round-robin

    def __str__(self) -> str:
        text = f"Threads per job: {self.thread_count}."
        if self.worker_count:
            text = f"Parallel jobs: {self.worker_count}. {text}"
        if self.gpu_ids:
            text += f" GPUs: {len(self.gpu_ids)}."
        return text


def compute_local_capacity(
    jobs: Sequence[Job], worker_count: int | None = None, thread_count: int | None = None
) -> Capacity:
    """Return the capacity of this machine for `jobs`.

    Args:
        worker_count: The user's value. The default depends on the cores, the GPUs and the available memory.
        thread_count: The user's value. The default is OMP_NUM_THREADS, or else depends on the cores and the jobs.
    """
    core_count = joblib.cpu_count()  # respects the CPU affinity and a container's quota
    thread_count = thread_count or read_omp_thread_count()
    gpu_ids = _list_gpu_ids() if any(_may_use_gpu(job.config) for job in jobs) else []
    if worker_count:
        return Capacity(worker_count, thread_count or max(1, core_count // worker_count), gpu_ids)

    # A job with a detector or with its own Ray instance needs several GiB and can use every core.
    has_large_job = any(_has_detector(job.config) or job.config.get("engine") == "flower" for job in jobs)
    if gpu_ids:
        max_worker_count = len(gpu_ids)
    elif has_large_job:
        max_worker_count = 1
    else:
        max_worker_count = psutil.virtual_memory().available // _JOB_MEMORY_BYTES
    worker_count = max(1, min(max_worker_count, core_count // (thread_count or 1)))
    default_thread_count = core_count // worker_count if has_large_job else 1
    return Capacity(worker_count, thread_count or default_thread_count, gpu_ids)


def read_omp_thread_count() -> int | None:
    """Return OMP_NUM_THREADS, or None if it is unset or empty."""
    text = os.environ.get("OMP_NUM_THREADS")
    if not text:
        return None
    if not text.isdecimal() or int(text) == 0:
        raise BadInputError(f"OMP_NUM_THREADS is {text!r}, but a sweep needs a positive integer")
    return int(text)


def _has_detector(config: dict[str, Any]) -> bool:
    return "train" in config and "mission" in config


def _may_use_gpu(config: dict[str, Any]) -> bool:
    train_config = config.get("train")
    return isinstance(train_config, dict) and train_config.get("processor") != "cpu"


def _list_gpu_ids() -> list[str]:
    if not find_library("cuda"):  # avoids importing torch, which takes seconds
        return []
    import torch

    gpu_count = torch.cuda.device_count()
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices:
        return visible_devices.split(",")[:gpu_count]
    return [str(index) for index in range(gpu_count)]
