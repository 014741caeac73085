"""The task of a launcher's worker: pass a job to the worker's subprocess, and supervise that subprocess."""

import os
import signal
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from typing import BinaryIO

from omegaconf import DictConfig

from fedsense.hydra_compat import patch_submitit_pickling
from fedsense.sweeping.job_queue import POLL_INTERVAL_S, QUEUE_SETTINGS, JobHandle, JobResult, read_json
from strategies.common.filesystem import try_lock

_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")


def run_worker_task(queue_directory: Path, config: DictConfig) -> None:
    """Run the job `config.job_name`, and return when it has a result or has been cancelled."""
    handle = JobHandle(queue_directory / config.job_name)
    if not handle.file.exists():
        return
    handle.start_marker.touch()
    settings = read_json(queue_directory / QUEUE_SETTINGS)
    patch_submitit_pickling(settings["launcher"]["_target_"])  # submitit pickles the return value in this process
    process = _get_job_process(queue_directory)
    if process.poll() is not None:
        _get_job_process.cache_clear()
        process = _get_job_process(queue_directory)
    assert process.stdin
    process.stdin.write(os.fsencode(handle.file) + b"\n")
    try:
        while handle.file.exists() and not handle.read_result() and process.poll() is None:
            time.sleep(POLL_INTERVAL_S)
    finally:  # also reached at a cluster's time limit, after which the launcher may requeue the job
        if not handle.read_result():
            process.terminate()
            process.wait()
    if not handle.read_result():
        handle.write_result(JobResult(1, _describe_exit(process.returncode)))


def _describe_exit(return_code: int) -> str:
    if return_code >= 0:
        return f"the job's process exited with status {return_code}"
    message = f"the job's process was terminated by {signal.Signals(-return_code).name}"
    if return_code == -signal.SIGKILL:
        message += ", possibly for lack of memory"
    return message


@cache
def _get_job_process(queue_directory: Path) -> subprocess.Popen[bytes]:
    """Return this worker's job process, which starts on first use and exits when this process closes its stdin."""
    settings = read_json(queue_directory / QUEUE_SETTINGS)
    environment = os.environ | dict.fromkeys(_THREAD_COUNT_VARIABLES, str(settings["thread_count"]))
    gpu_ids = settings["gpu_ids"]
    if gpu_ids:
        worker_index, _ = _acquire_worker_index(queue_directory)
        environment["CUDA_VISIBLE_DEVICES"] = gpu_ids[worker_index % len(gpu_ids)]
    command = [sys.executable, "-P", "-u", "-m", "fedsense.sweeping.job_process"]
    return subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, env=environment)


@cache
def _acquire_worker_index(queue_directory: Path) -> tuple[int, BinaryIO]:
    """Return the lowest index that no live worker holds, and its lock file, which the cache keeps open."""
    index = 0
    while True:
        lock_file = (queue_directory / f"worker-{index}.lock").open("ab")
        if try_lock(lock_file):
            return index, lock_file
        lock_file.close()
        index += 1
