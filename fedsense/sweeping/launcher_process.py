"""The subprocess that passes each batch in a queue to a Hydra launcher, until the sweep ends.

Usage: python -m fedsense.sweeping.launcher_process QUEUE_DIRECTORY
"""

import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.experimental.callback import Callback
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext

from fedsense.hydra_compat import patch_submitit_pickling
from fedsense.sweeping.job_queue import POLL_INTERVAL_S, QUEUE_SETTINGS, JobHandle, JobResult, get_batch_file, read_json
from fedsense.sweeping.worker import run_worker_task

_HYDRA_OVERRIDES = ["hydra.sweep.dir=.", "hydra.sweep.subdir=.", "hydra.output_subdir=null", "hydra/job_logging=none"]
_MAX_ERROR_LENGTH = 500


def main(queue_directory: Path) -> None:
    settings = read_json(queue_directory / QUEUE_SETTINGS)
    patch_submitit_pickling(settings["launcher"]["_target_"])
    launcher = _create_launcher(queue_directory, settings["launcher"])
    launch_jobs = partial(_launch_jobs, launcher, queue_directory)
    batch_index = 0
    while (queue_directory / QUEUE_SETTINGS).exists():
        batch_file = get_batch_file(queue_directory, batch_index)
        if not batch_file.exists():
            time.sleep(POLL_INTERVAL_S)
            continue
        job_names = read_json(batch_file)["job_names"]
        batch_index += 1
        if settings["concurrent_launch_count"]:
            with ThreadPoolExecutor(settings["concurrent_launch_count"]) as executor:
                list(executor.map(launch_jobs, [[name] for name in job_names]))
        else:
            launch_jobs(job_names)


def _create_launcher(queue_directory: Path, launcher_config: dict[str, object]) -> Launcher:
    """Return a launcher whose task config holds only a job's name, since the sweep has already composed each job."""
    hydra.initialize(None, "fedsense", version_base="1.3")
    config = hydra.compose(overrides=_HYDRA_OVERRIDES, return_hydra_config=True)
    config.hydra.launcher = None  # otherwise the next line is validated against the default launcher's schema
    config.hydra.launcher = launcher_config
    no_op_callbacks: Any = Callback()  # has the methods of Hydra's private list of callbacks
    context = HydraContext(GlobalHydra.instance().config_loader(), no_op_callbacks)
    return Plugins.instance().instantiate_launcher(context, partial(run_worker_task, queue_directory), config)


def _launch_jobs(launcher: Launcher, queue_directory: Path, job_names: list[str]) -> None:
    """Run the jobs, and write a failure result for each that ends without a result."""
    error_message = "no worker started the job"
    try:
        for job_return in launcher.launch([[f"+job_name={name}"] for name in job_names], 0):
            error_message = _describe_worker_error(job_return) or error_message
    except Exception as error:
        traceback.print_exc()
        error_message = f"the launcher failed: {type(error).__name__}: {str(error).strip()[:_MAX_ERROR_LENGTH]}"
    for name in job_names:
        handle = JobHandle(queue_directory / name)
        if not handle.read_result():
            handle.write_result(JobResult(1, error_message))


def _describe_worker_error(job_return: JobReturn) -> str | None:
    try:
        _ = job_return.return_value  # re-raises the task's exception
    except Exception as error:
        return f"the worker failed: {error!r}"
    return None


if __name__ == "__main__":
    main(Path(sys.argv[1]))
