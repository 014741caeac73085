"""`fleet up`: runs every machine's start script on this machine's loopback."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from fedsense.deployment.config import SERVER_DIRECTORY, START_SCRIPT, NodeConfig, ServerConfig
from fedsense.deployment.control_client import wait_for_nodes
from fedsense.deployment.proxy import require_free_port
from fedsense.processes import ProcessSupervisor, build_flower_environment, supervise_process
from strategies.errors import RunError, convert_input_errors

_LOG_FILE = "rehearsal.log"
_LOG_TAIL_LINE_COUNT = 15
_START_TIMEOUT_S = 300.0


def run_local_fleet(fleet_directory: Path) -> None:
    """Run the fleet until it is interrupted. Raise RunError if a machine's process exits."""
    with start_local_fleet(fleet_directory) as check_processes:
        print(
            f"The fleet is up, on loopback. Each machine's directory has its {_LOG_FILE}. Ctrl-C stops it.", flush=True
        )
        while True:
            check_processes()
            time.sleep(0.2)


@contextmanager
def start_local_fleet(fleet_directory: Path) -> Iterator[Callable[[], None]]:
    """Run the fleet for the duration of the block, which is entered once all nodes are online.

    Yields:
        A function that raises RunError if a machine's process has exited.
    """
    server_directory = fleet_directory / SERVER_DIRECTORY
    server_config = ServerConfig.from_directory(server_directory)
    node_directories = [fleet_directory / name for name in server_config.read_node_names().values()]
    for node_directory in node_directories:
        NodeConfig.from_directory(node_directory)  # validates it before any process starts
    for port in (server_config.port, server_config.control_port):
        require_free_port(port)  # so that the logs of a fleet that is already running are not overwritten

    command = ["/bin/sh", START_SCRIPT, "--rehearsal"]
    with ExitStack() as stack:
        supervisors = {}
        for directory in (server_directory, *node_directories):
            with convert_input_errors():
                log = stack.enter_context((directory / _LOG_FILE).open("wb"))
            environment = build_flower_environment(directory)
            supervisors[directory] = stack.enter_context(supervise_process(command, directory, environment, log))
        check_processes = partial(_require_running, supervisors)
        wait_for_nodes(server_config, _START_TIMEOUT_S, check_processes)
        yield check_processes


def _require_running(supervisors: dict[Path, ProcessSupervisor]) -> None:
    for directory, supervisor in supervisors.items():
        if supervisor.poll() is not None:
            log_file = directory / _LOG_FILE
            last_lines = log_file.read_text(errors="replace").splitlines()[-_LOG_TAIL_LINE_COUNT:]
            raise RunError("\n".join([f"{directory.name} has exited. The end of {log_file}:", *last_lines]))
