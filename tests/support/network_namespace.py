"""Runs a shell script where only loopback exists, and reports what it left behind. Needs Linux user namespaces."""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
SIOCSIFFLAGS = 0x8914
IFF_UP = 1


def run_offline(script, directory, environment=()):
    """Run `script`, and return its `status`, `output`, the commands `left_running` and the `outbound` attempt count."""
    if subprocess.run(" ".join([*UNSHARE, "true"]), shell=True, capture_output=True, check=False).returncode:
        reason = "Flower's servers are only started in a network namespace, and unshare is not permitted"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    home = directory / "home"
    home.mkdir()
    inherited_environment = {key: value for key, value in os.environ.items() if not key.startswith(("FLWR_", "RAY_"))}
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    with (directory / "output.log").open("w") as log:  # a pipe would stay open for as long as any leftover process
        subprocess.run(
            [*UNSHARE, sys.executable, "-P", __file__, script],
            cwd=directory,
            env=inherited_environment | {"HOME": str(home), "PATH": path} | dict(environment),
            stdout=log,
            stderr=log,
            timeout=400,
            check=True,
        )
    return SimpleNamespace(
        output=(directory / "output.log").read_text(), **json.loads((directory / "end.json").read_text())
    )


def _count_unroutable_packets():
    names, values = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2]]
    return int(values[names.index("OutNoRoutes")])


def _run_as_init_process(script):
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    status = subprocess.run(["bash", "-c", script], check=False).returncode
    processes = psutil.process_iter(["pid", "cmdline", "status"])
    remaining_commands = [
        process.info["cmdline"] for process in processes if process.pid != 1 and process.info["status"] != "zombie"
    ]
    Path("end.json").write_text(
        json.dumps({"status": status, "left_running": remaining_commands, "outbound": _count_unroutable_packets()})
    )


if __name__ == "__main__":
    _run_as_init_process(sys.argv[1])
