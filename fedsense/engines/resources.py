"""Chooses the number of nodes in a simulation, and divides the cores and GPUs among them."""

import json
import math
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_DEFAULT_CORES_PER_NODE = 2  # as in Flower
_CONNECT_TIMEOUT_S = 5
_QUERY_TIMEOUT_S = 120
_RAY_UNITS_PER_RESOURCE = 10_000  # Ray's resources are fixed-point numbers

# Runs in a subprocess, since this process may be a job of another Ray instance.
_CLUSTER_QUERY_SCRIPT = """
import json, ray
ray.init(logging_level="ERROR")
print(json.dumps([[int(node["Resources"].get(name, 0)) for name in ("CPU", "GPU")] for node in ray.nodes()]))
"""


class MachineResources(NamedTuple):
    core_count: int
    gpu_count: int


class ResourceAllocation(NamedTuple):
    node_count: int
    cores_per_node: int
    gpus_per_node: float

    def format_federation_config(self) -> str:
        """Return the allocation as a value for `flwr run --federation-config`."""
        return (
            f"num-supernodes={self.node_count} client-resources-num-cpus={self.cores_per_node} "
            f"client-resources-num-gpus={self.gpus_per_node}"
        )


def allocate_resources(
    machines: Sequence[MachineResources], device_count: int, node_count: int | None, use_gpu: bool
) -> ResourceAllocation:
    """Return the largest equal allocation with which all nodes, up to one per core, run concurrently.

    Flower's default, two nodes with two cores and no GPU, underuses a cluster and cannot be scheduled on one core.

    Args:
        device_count: The number of simulated devices, which is the upper bound on the number of nodes.
        node_count: If None, there is one node per GPU if `use_gpu`, and otherwise one per two cores.
    """
    usable_machines = [machine for machine in machines if machine.core_count and (machine.gpu_count or not use_gpu)]
    if not usable_machines:
        requirement = "a core and a GPU" if use_gpu else "a core"
        raise ValueError(f"the cluster has no machine with {requirement}")
    node_count = min(node_count or _count_default_nodes(usable_machines, use_gpu), device_count)
    concurrency = min(node_count, sum(machine.core_count for machine in usable_machines))

    def can_schedule(cores_per_node: int, gpus_per_node: float) -> bool:
        return sum(_count_slots(machine, cores_per_node, gpus_per_node) for machine in usable_machines) >= concurrency

    gpus_per_node = 0.0
    if use_gpu:
        # A node cannot span two GPUs, so it gets 1, 1/2, 1/3 and so on, rounded down to Ray's precision.
        units_per_node = (_RAY_UNITS_PER_RESOURCE // divisor for divisor in range(1, concurrency + 1))
        gpu_fractions = (units / _RAY_UNITS_PER_RESOURCE for units in units_per_node)
        gpus_per_node = next(fraction for fraction in gpu_fractions if can_schedule(1, fraction))
    max_core_count = max(machine.core_count for machine in usable_machines)
    cores_per_node = next(count for count in range(max_core_count, 0, -1) if can_schedule(count, gpus_per_node))
    return ResourceAllocation(node_count, cores_per_node, gpus_per_node)


def _count_default_nodes(machines: Sequence[MachineResources], use_gpu: bool) -> int:
    if use_gpu:
        return sum(min(machine.core_count, machine.gpu_count) for machine in machines)
    return sum(max(1, machine.core_count // _DEFAULT_CORES_PER_NODE) for machine in machines)


def _count_slots(machine: MachineResources, cores_per_node: int, gpus_per_node: float) -> int:
    """Return the number of nodes that can run on `machine` concurrently."""
    slot_count = machine.core_count // cores_per_node
    if gpus_per_node:
        return min(slot_count, math.floor(machine.gpu_count / gpus_per_node))
    return slot_count


def query_cluster_resources(address: str, environment: Mapping[str, str]) -> list[MachineResources]:
    """Return the resources of each machine of the Ray cluster at `address`. Raise ValueError if it cannot be joined.

    Args:
        environment: For the subprocess that joins the cluster. Its RAY_ADDRESS must be `address`.
    """
    host, _, port = address.rpartition(":")
    try:  # Ray itself would retry for minutes
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_S).close()
    except OSError as error:
        raise ValueError(f"no Ray cluster responds at {address} ({error})") from error

    command = [sys.executable, "-P", "-c", _CLUSTER_QUERY_SCRIPT]
    error_prefix = f"cannot join {address}, of which this machine must be a part"
    try:
        process = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=_QUERY_TIMEOUT_S, check=True
        )
    except subprocess.CalledProcessError as error:
        last_line = error.stderr.strip().rpartition("\n")[2]
        raise ValueError(f"{error_prefix}: {last_line}") from error
    except subprocess.TimeoutExpired as error:
        raise ValueError(f"{error_prefix}: timed out after {_QUERY_TIMEOUT_S} s") from error
    return [MachineResources(*counts) for counts in json.loads(process.stdout.splitlines()[-1])]
