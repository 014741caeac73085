"""Starts subprocesses that never outlive this process, and builds the offline environment for Flower's programs."""

import os
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

OFFLINE_VARIABLES = {
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_TELEMETRY_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # restricts Ray to loopback, on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
}
LOOPBACK = "127.0.0.1"
_SUPERVISOR_SCRIPT = Path(__file__).with_name("process_supervisor.py")
_START_TIMEOUT_S = 60.0

ProcessSupervisor = subprocess.Popen[bytes]


@contextmanager
def supervise_process(
    command: Sequence[str],
    working_directory: Path,
    environment: Mapping[str, str],
    log: BinaryIO | None = None,
    grace_period_s: float = 0.5,
) -> Iterator[ProcessSupervisor]:
    """Run `command`, and terminate it and its descendants when the block or this process exits.

    Args:
        log: Receives the command's stdout and stderr. If None, they are inherited.
        grace_period_s: The time between SIGTERM and SIGKILL.

    Yields:
        The supervisor's process, which exits when the command does.
    """
    supervisor = subprocess.Popen(
        [sys.executable, "-P", str(_SUPERVISOR_SCRIPT), str(grace_period_s), *command],
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        cwd=working_directory,
        env=environment,
        start_new_session=True,
    )
    try:
        yield supervisor
    finally:
        supervisor.communicate()  # closes its stdin and waits for it to exit


def build_flower_environment(flower_home: Path) -> dict[str, str]:
    """Return the environment for a Flower program: this installation and import path, with outbound calls off."""
    path_variables = {
        "FLWR_HOME": str(flower_home),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),  # for a user's `_target_`
    }
    return dict(os.environ) | OFFLINE_VARIABLES | build_no_proxy_variable() | path_variables | {"PYTHONUNBUFFERED": "1"}


def build_no_proxy_variable() -> dict[str, str]:
    """Return the `no_proxy` environment variable, with loopback added to the user's hosts."""
    user_hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    return {"no_proxy": f"{LOOPBACK},{user_hosts}" if user_hosts else LOOPBACK}


def get_script_path(name: str) -> str:
    """Return the path of a console script of this Python installation."""
    return str(Path(sysconfig.get_path("scripts"), name))


def find_free_port() -> int:
    """Return a TCP port that is currently unused on loopback."""
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for_port(port: int, supervisor: ProcessSupervisor) -> bool:
    """Return True once `port` accepts connections on loopback, or False on a timeout or if `supervisor` exits."""
    deadline_s = time.monotonic() + _START_TIMEOUT_S
    while supervisor.poll() is None and time.monotonic() < deadline_s:
        with suppress(OSError), socket.create_connection((LOOPBACK, port), timeout=1):
            return True
        time.sleep(0.05)
    return False
