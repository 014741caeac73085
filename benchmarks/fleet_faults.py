"""Injects one fault into a fleet of real processes on loopback, and prints what follows. Linux only.

`outage` and `kill` affect node-1 of two nodes in round 2 of 3, and exit with 1 if the run mishandles the fault.
`request` sends 400 MiB to the fleet's open port in several ways, and prints the peak memory of its process.
"""

import argparse
import csv
import re
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

import httpx
import psutil
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, sign_message

from fedsense.deployment.address import Address
from fedsense.deployment.keys import generate_node_key_pair
from fedsense.deployment.local_fleet import start_local_fleet
from fedsense.deployment.provisioning import create_fleet
from fedsense.processes import LOOPBACK, build_flower_environment, find_free_port, supervise_process
from strategies.coordination.node_registry import DEFAULT_OUTAGE_TIMEOUT_S

MIB = 2**20
REQUEST_MIB = 400
ARRAY_CHUNK_BYTES = 5 * MIB  # Flower's
TRAINING_RSS_BYTES = 200e6  # a ClientApp has this much only after it has pulled its request and begun to import torch
MAX_KILL_DELAY_S = 15
RUN_OVERRIDES = ["rounds=3", "devices=2", "model=mlp", "policy=oracle", "eval_every=0", "train.local_steps=2"]


class Relay(socketserver.ThreadingTCPServer):
    """A TCP relay that discards all data during an outage. Afterwards it closes the connections that lost some."""

    daemon_threads = True

    def __init__(self, upstream_port: int, outage_s: float) -> None:
        super().__init__((LOOPBACK, 0), RelayHandler)
        self.upstream_port = upstream_port
        self.outage_s = outage_s
        self.outage_end_s = 0.0
        self.drop_next_upload_response = False

    def start_outage(self) -> None:
        self.drop_next_upload_response = False
        self.outage_end_s = time.monotonic() + self.outage_s
        print(f"The link of node-1 is down for {self.outage_s:g} s.", flush=True)

    def is_down(self) -> bool:
        return time.monotonic() < self.outage_end_s


class RelayHandler(socketserver.BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        relay = self.server
        request_bytes = 0
        with suppress(OSError), socket.create_connection((LOOPBACK, relay.upstream_port)) as upstream:
            while True:
                source = select.select([self.request, upstream], [], [])[0][0]
                data = source.recv(MIB)
                if source is upstream and relay.drop_next_upload_response and request_bytes >= ARRAY_CHUNK_BYTES:
                    relay.start_outage()
                if relay.is_down():
                    time.sleep(max(relay.outage_end_s - time.monotonic(), 0))
                    return
                if not data:
                    return
                if source is upstream:
                    request_bytes = 0
                    self.request.sendall(data)
                else:
                    request_bytes += len(data)
                    upstream.sendall(data)


class LocalFleet:
    """A running fleet whose last node connects through a relay."""

    def __init__(self, directory: Path, port: int, relay: Relay) -> None:
        self.directory = directory
        self.port = port
        self.relay = relay
        self._run: subprocess.Popen[bytes] | None = None

    @contextmanager
    def run_training(self, *overrides: str) -> Iterator[None]:
        """Start a run, and wait for its end after the block."""
        command = [sys.executable, "-m", "fedsense", "fleet", "run", ".", "out=run", *RUN_OVERRIDES, *overrides]
        with supervise_process(command, self.directory, build_flower_environment(self.directory)) as self._run:
            yield
            self._run.wait()

    def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self._run.poll() is not None and not condition():
                sys.exit("The run ended before the awaited condition held.")
            time.sleep(0.02)

    def wait_for_log(self, node: str, pattern: str) -> None:
        log = self.directory / node / "rehearsal.log"
        self.wait_until(lambda: re.search(pattern, log.read_text(), re.DOTALL))

    def get_start_process(self, machine: str) -> psutil.Process:
        """Return the `fedsense fleet start` process of `machine`. The server's owns the open port."""
        (supervisor,) = (child for child in psutil.Process().children() if Path(child.cwd()).name == machine)
        return supervisor.children()[0]

    def find_client_app(self, node: str) -> psutil.Process | None:
        for process in self.get_start_process(node).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if process.name() == "flwr-clientapp" and process.status() != psutil.STATUS_ZOMBIE:
                    return process
        return None

    def read_table(self, name: str) -> list[dict[str, str]]:
        path = self.directory / "run" / f"{name}.csv"
        return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []

    def check_participation(self, expected: list[bool]) -> None:
        """Print the events, and exit with 1 unless node-1's update counts in the `expected` rounds."""
        for event in self.read_table("events"):
            print(", ".join(event.values()))
        samples = [int(row["trained"]) for row in self.read_table("devices") if row["device"] == "1"]
        print(f"Samples in the counted update of device 1, by round: {samples}")
        names = re.findall(r"node-\d", str(self.read_table("events")))
        if [count > 0 for count in samples] != expected or len(names) != expected.count(False):
            sys.exit(f"Expected an update, or else one event, by round: {expected}")


@contextmanager
def start_fleet(node_count: int, outage_s: float = 0) -> Iterator[LocalFleet]:
    port = find_free_port()
    with TemporaryDirectory() as temp_directory, Relay(port, outage_s) as relay:
        directory = Path(temp_directory, "fleet")
        create_fleet(directory, Address.parse(f"{LOOPBACK}:{port}"), node_count)
        node_config = directory / f"node-{node_count - 1}" / "node.toml"
        node_config.write_text(node_config.read_text().replace(f":{port}", f":{relay.server_address[1]}"))
        Thread(target=relay.serve_forever, daemon=True).start()
        with start_local_fleet(directory):
            yield LocalFleet(directory, port, relay)
        relay.shutdown()


def measure_outage(phase: str, outage_s: float) -> None:
    overrides = ["model.hidden=[6000]"] if phase == "upload" else []  # 19 MB: four requests
    with start_fleet(2, outage_s) as fleet:
        if outage_s > DEFAULT_OUTAGE_TIMEOUT_S:
            overrides = [*overrides, f"outage_timeout_s={outage_s}"]
        with fleet.run_training(f"deadline_s={outage_s + 300}", *overrides):
            if phase == "discovery":
                fleet.wait_for_log("node-1", "Receiving: query")
            elif phase == "idle":
                fleet.wait_for_log("node-1", r"ROUND 1\].*Sent successfully")
            else:
                fleet.wait_for_log("node-1", r"ROUND 2\].*Received successfully")
            if phase == "upload":
                fleet.relay.drop_next_upload_response = True
                fleet.wait_until(fleet.relay.is_down)
            else:
                fleet.relay.start_outage()
        print("End of each round, in s:", [round(float(row["wall_s"])) for row in fleet.read_table("rounds")])
        fleet.check_participation([True, True, True])


def measure_kill(phase: str) -> None:
    with start_fleet(2) as fleet:
        with fleet.run_training("deadline_s=120"):
            fleet.wait_for_log("node-1", r"ROUND 2\].*Received successfully")
            fleet.wait_until(lambda: fleet.find_client_app("node-1"))
            client_app = fleet.find_client_app("node-1")
            if phase == "training":
                fleet.wait_until(lambda: client_app.memory_info().rss > TRAINING_RSS_BYTES)
            client_app.suspend()  # until node-0 has replied, so that the delay does not include its training
            fleet.wait_for_log("node-0", r"ROUND 2\].*Sent successfully")
            client_app.kill()
            killed_s = time.monotonic()
            fleet.wait_until(lambda: len(fleet.read_table("rounds")) >= 2)
            delay_s = time.monotonic() - killed_s
        print(f"Round 2 ended {delay_s:.1f} s after the kill.")
        fleet.check_participation([True, False, True])
        if delay_s > MAX_KILL_DELAY_S:
            sys.exit(f"Expected at most {MAX_KILL_DELAY_S} s.")


def create_auth_headers(claimed_key: bytes, signing_key: bytes) -> dict[str, str]:
    """Return Flower's authentication headers. Both arguments are private keys in OpenSSH format."""
    timestamp = datetime.now(UTC).isoformat()
    public_key = public_key_to_bytes(load_ssh_private_key(claimed_key, None).public_key())
    signature = sign_message(load_ssh_private_key(signing_key, None), timestamp.encode())
    return {
        "flwr-public-key": b64encode(public_key).decode(),
        "flwr-signature": b64encode(signature).decode(),
        "flwr-timestamp": timestamp,
    }


def read_peak_memory_mb(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


def measure_requests() -> None:
    with start_fleet(1) as fleet:
        process = fleet.get_start_process("server")
        registered_key = (fleet.directory / "node-0/node.key").read_bytes()
        other_key = generate_node_key_pair().private
        credentials = {
            "no key": dict,
            "unregistered key": lambda: create_auth_headers(other_key, other_key),
            "forged signature": lambda: create_auth_headers(registered_key, other_key),
            "registered key": lambda: create_auth_headers(registered_key, registered_key),
        }
        framings = {"content-length": {"content-length": str(REQUEST_MIB * MIB)}, "chunked": {}}
        tls_context = ssl.create_default_context(cafile=fleet.directory / "node-0/ca.crt")
        url = f"https://{LOOPBACK}:{fleet.port}/v1/fleet/push-object"
        print(f"Peak memory before any request: {read_peak_memory_mb(process):.0f} MB")
        for credential, create_headers in credentials.items():
            for framing, framing_headers in framings.items():
                headers = {"content-type": "application/protobuf"} | create_headers() | framing_headers
                body = (bytes(MIB) for _ in range(REQUEST_MIB))
                try:
                    response = httpx.post(
                        url, content=body, headers=headers, verify=tls_context, trust_env=False, timeout=300
                    )
                    outcome = f"HTTP {response.status_code}"
                except httpx.TransportError:
                    outcome = "connection closed"
                print(f"{credential}, {framing}: {outcome}; peak {read_peak_memory_mb(process):.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    faults = parser.add_subparsers(dest="fault", required=True)
    outage_parser = faults.add_parser("outage", help="drop all traffic of a node")
    outage_parser.add_argument("--during", choices=["training", "upload", "idle", "discovery"], default="training")
    outage_parser.add_argument("--seconds", type=float, default=75)
    kill_parser = faults.add_parser("kill", help="send SIGKILL to a ClientApp process")
    kill_parser.add_argument("--during", choices=["training", "startup"], default="training")
    faults.add_parser("request", help="send oversized requests to the open port")
    options = parser.parse_args()
    if options.fault == "outage":
        measure_outage(options.during, options.seconds)
    elif options.fault == "kill":
        measure_kill(options.during)
    else:
        measure_requests()


if __name__ == "__main__":
    main()
