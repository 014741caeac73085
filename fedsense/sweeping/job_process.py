"""Runs a job. As a program, it reads the path of a queued job from each line of stdin, and runs the jobs in order."""

import faulthandler
import gc
import os
import shutil
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from fedsense.commands.dispatch import COMMANDS
from fedsense.sweeping.job_queue import JOB_LOG, JobHandle, JobResult, read_json
from server_app.config.composition import OVERRIDDEN_KEYS_KEY, find_input_paths
from server_app.output.directory import ROUNDS_FILE, RUN_FILES, STOP_FILE
from strategies.common.filesystem import try_lock
from strategies.common.gc_tuning import raise_gc_threshold
from strategies.errors import RunError


def run_job(command: str, config: dict[str, Any], directory: Path) -> JobResult:
    """Run or resume a job in this process, and convert any error to a `JobResult`."""
    try:
        with (directory / JOB_LOG).open("ab") as lock_file:
            if not try_lock(lock_file):
                raise RunError(f"another sweep is still running the job in {directory}")
            COMMANDS[command](OmegaConf.create(_prepare_job(config, directory)))
    except RunError as error:
        return JobResult(error.exit_status, str(error))
    except KeyboardInterrupt:
        if not (directory / STOP_FILE).exists():
            raise
        return JobResult(1, f"the job was stopped by the file {STOP_FILE} in its directory")
    except (Exception, SystemExit) as error:  # a user's component can raise anything
        traceback.print_exc()
        return JobResult(1, f"{type(error).__name__}: {error}")
    return JobResult()


def _prepare_job(config: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Return the config that resumes a started run. Otherwise delete any partial output and return `config`."""
    if config.get("resume"):
        return config
    if (directory / ROUNDS_FILE).exists():
        # The inputs may have moved, so their paths override those in the stored config.
        input_keys = [key for key, _, _ in find_input_paths(config)]
        return config | {"resume": str(directory), OVERRIDDEN_KEYS_KEY: input_keys}
    for name in RUN_FILES:
        path = directory / name
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
    return config


def _handle_sigterm(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second signal would interrupt the closing of the run directory
    raise KeyboardInterrupt


def _run_jobs_from_stdin() -> None:
    signal.signal(signal.SIGTERM, _handle_sigterm)
    faulthandler.enable()
    raise_gc_threshold()
    job_paths = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # otherwise input() or breakpoint() in a job would block on the pipe
    for line in job_paths:
        handle = JobHandle(Path(line.removesuffix("\n")))
        job = read_json(handle.file)
        directory = Path(job["directory"])
        with (directory / JOB_LOG).open("ab") as log_file:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(log_file.fileno(), stream.fileno())
        result = run_job(job["command"], job["config"], directory)
        if result.exit_status:
            print(f"error: {result.error_message}")
        handle.write_result(result)
        gc.collect()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _run_jobs_from_stdin()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
