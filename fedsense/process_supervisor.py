"""Usage: process_supervisor.py GRACE_PERIOD_S COMMAND...

Runs the command until it exits or stdin closes, then terminates every process that it started. Stdin closes however
the parent exits, `kill -9` included. A process group is not sufficient, since Flower starts new sessions.
A process has GRACE_PERIOD_S seconds between SIGTERM and SIGKILL.
"""

import ctypes
import select
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_POLL_INTERVAL_S = 0.1


def main(grace_period_s: float, command: list[str]) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans are reparented to this process
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    while child.poll() is None:
        readable, _, _ = select.select([sys.stdin], [], [], _POLL_INTERVAL_S)
        if readable:  # the parent writes nothing, so this is the end of the file
            break
    _terminate_descendants(grace_period_s)


def _terminate_descendants(grace_period_s: float) -> None:
    stop_signal = signal.SIGTERM
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(stop_signal)
        psutil.wait_procs(descendants, timeout=grace_period_s)
        stop_signal = signal.SIGKILL


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:])
