"""Runs a probe in a subprocess, since a bad build or driver can crash or hang instead of raising an exception."""

import json
import signal
import subprocess
import sys
from contextlib import suppress

from fedsense.doctor import probes


def run_probe(name: str, *arguments: str, timeout_s: float) -> dict[str, str]:
    """Run a probe of `probes.py`, and return the results of the steps that it completed.

    The key `error` is always present. It holds the probe's exception or, without one, how its process ended.
    """
    process = subprocess.Popen(
        [sys.executable, probes.__file__, name, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    try:
        output, _ = process.communicate(timeout=timeout_s)
        exit_description = _describe_exit(process.returncode)
    except subprocess.TimeoutExpired as error:
        output = error.output or b""
        exit_description = f"timed out after {timeout_s:g} s"
    finally:
        process.kill()
        with suppress(subprocess.TimeoutExpired):  # a process that is blocked in a driver survives SIGKILL
            process.communicate(timeout=1)

    results = {"error": exit_description}
    for line in output.decode(errors="replace").splitlines():
        if probes.RESULT_PREFIX in line:
            key, value = json.loads(line.partition(probes.RESULT_PREFIX)[2])
            results[key] = value
    return results


def _describe_exit(exit_code: int) -> str:
    if exit_code < 0:
        return f"crashed ({signal.strsignal(-exit_code)})"
    return f"exited with status {exit_code}"
