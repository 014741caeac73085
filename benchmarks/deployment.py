"""Measures costs on a fleet that runs on loopback, with TLS, node keys and the database enabled. Linux only.

`wire` sends YOLO11x to a node and back, alternately as fedsense's flat array and as a stock ArrayRecord. This file is
also the Flower app for that, so it imports torch lazily. `node OVERRIDES` monitors the nodes of a run.
"""

import argparse
import re
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import tomli_w
from flwr.app import Array, ArrayRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

server_app = ServerApp()
client_app = ClientApp()


@client_app.train()
def increment_arrays(message: Message, context: Context) -> Message:
    """Change every array, as training would, since Flower does not send an object that the receiver already has."""
    arrays = message.content.array_records["arrays"]
    incremented = ArrayRecord({name: Array(np.asarray(array.numpy() + 1)) for name, array in arrays.items()})
    return Message(RecordDict({"arrays": incremented}), reply_to=message)


@server_app.main()
def time_round_trips(grid: Grid, context: Context) -> None:
    import torch

    from learning import weights
    from learning.detection.detector import yolo11
    from strategies.coordination.message_dispatcher import MessageDispatcher, wait_for_nodes
    from strategies.protocol.messages import from_record, to_record

    model = yolo11([str(class_id) for class_id in range(80)], "x")
    state_dict = model.state_dict()
    (node_id,) = wait_for_nodes(grid)
    print(f"YOLO11x: {len(state_dict)} tensors, {weights.compute_size_mib(model):.0f} MiB", flush=True)
    formats = {
        "flat": (
            lambda: to_record(weights.flatten_state(model).numpy()),
            lambda record: weights.unflatten_state(torch.from_numpy(from_record(record)), state_dict),
        ),
        "stock": (lambda: ArrayRecord(state_dict), ArrayRecord.to_torch_state_dict),
    }
    times_s = defaultdict(list)
    for _ in range(int(context.run_config["repeats"])):
        for format_name, (pack_weights, unpack_weights) in formats.items():
            # Many untrained tensors are equal, and Flower would send those once.
            sent = {name: tensor.normal_() for name, tensor in state_dict.items() if tensor.is_floating_point()}
            start_s = time.perf_counter()
            request = Message(RecordDict({"arrays": pack_weights()}), node_id, "train")
            (reply,) = MessageDispatcher(grid).exchange([request])
            if reply.has_error():
                elapsed_s = time.perf_counter() - start_s
                raise RuntimeError(f"{format_name} failed after {elapsed_s:.0f} s: {reply.error.reason}")
            received = unpack_weights(reply.content.array_records["arrays"])
            times_s[format_name].append(time.perf_counter() - start_s)
            assert all(torch.equal(received[name], tensor + 1) for name, tensor in sent.items())
            print(f"{format_name}: {times_s[format_name][-1]:.1f} s", flush=True)
    print(f"stock / flat, medians: {statistics.median(times_s['stock']) / statistics.median(times_s['flat']):.1f}")


@contextmanager
def start_temporary_fleet(node_count: int) -> Iterator[Path]:
    """Create and start a fleet on loopback, and yield its directory."""
    from fedsense.deployment.address import Address
    from fedsense.deployment.local_fleet import start_local_fleet
    from fedsense.deployment.provisioning import create_fleet
    from fedsense.processes import LOOPBACK

    with TemporaryDirectory() as temp_directory:
        fleet_directory = Path(temp_directory, "fleet")
        create_fleet(fleet_directory, Address.parse(LOOPBACK), node_count)
        with start_local_fleet(fleet_directory):
            yield fleet_directory


def measure_transfers(repeat_count: int) -> None:
    from fedsense.deployment.config import ServerConfig
    from fedsense.engines.superlink import configure_flower_cli

    components = {"serverapp": "echo:server_app", "clientapp": "echo:client_app"}
    app = {"publisher": "fedsense", "components": components, "config": {"repeats": repeat_count}}
    pyproject = {"project": {"name": "echo", "version": "1.0.0"}, "tool": {"flwr": {"app": app}}}
    with start_temporary_fleet(1) as fleet_directory:
        server = ServerConfig.from_fleet_directory(fleet_directory)
        with configure_flower_cli(server.control_port, server.root_certificates) as flower_cli:
            app_directory = flower_cli.directory / "echo"
            app_directory.mkdir()
            shutil.copy(__file__, app_directory / "echo.py")
            (app_directory / "pyproject.toml").write_text(tomli_w.dumps(pyproject))
            flower_cli.run_command("run", str(app_directory), "--stream")


def measure_nodes(node_count: int, overrides: list[str]) -> None:
    """Print the lifetime of each ClientApp process, and an upper bound on a node's memory: its processes' peaks."""
    from benchmarks.timer import run_python

    with start_temporary_fleet(node_count) as fleet_directory, ThreadPoolExecutor() as pool:
        run_directory = fleet_directory / "run"
        arguments = ("-m", "fedsense", "fleet", "run", fleet_directory, f"out={run_directory}", *overrides)
        run = pool.submit(run_python, *arguments)
        supervisors = [child for child in psutil.Process().children() if Path(child.cwd()).name.startswith("node-")]
        peak_gb = 0.0
        observation_times_by_pid = defaultdict(list)
        while not run.done():
            for supervisor in supervisors:
                with suppress(psutil.Error, OSError):  # a process exited while it was being read
                    processes = supervisor.children(recursive=True)
                    peak_gb = max(peak_gb, sum(map(_read_peak_memory_gb, processes)))
                    for process in filter(_is_client_app, processes):
                        observation_times_by_pid[process.pid].append(time.perf_counter())
            time.sleep(0.2)
        run.result()
        print((run_directory / "rounds.csv").read_text())
    lifetimes_s = sorted(round(times_s[-1] - times_s[0], 1) for times_s in observation_times_by_pid.values())
    print(f"ClientApp processes, one per node and round: {lifetimes_s} s. A node's peak memory: {peak_gb:.2f} GB")


def _is_client_app(process: psutil.Process) -> bool:
    """Return whether `process` is a running ClientApp, and not a child that one has just forked."""
    parent_name = psutil.Process(process.ppid()).name()
    is_top_level = process.name() == "flwr-clientapp" and parent_name != "flwr-clientapp"
    return is_top_level and process.status() != psutil.STATUS_ZOMBIE


def _read_peak_memory_gb(process: psutil.Process) -> float:
    """Return the peak resident memory of `process`, or 0 for a zombie."""
    match = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
    return int(match[1]) * 1024 / 1e9 if match else 0.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("wire").add_argument("--repeats", type=int, default=3)
    node_parser = actions.add_parser("node")
    node_parser.add_argument("--nodes", type=int, default=2)
    node_parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    if options.action == "wire":
        measure_transfers(options.repeats)
    else:
        measure_nodes(options.nodes, options.overrides)


if __name__ == "__main__":
    main()
