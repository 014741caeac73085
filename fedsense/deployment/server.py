"""The service on the server's machine: a SuperLink on loopback, behind the reverse proxy."""

import sys
import time
from pathlib import Path

from fedsense.deployment.config import STOP_GRACE_PERIOD_S, ServerConfig
from fedsense.deployment.control_client import register_nodes
from fedsense.deployment.proxy import bind_socket, require_free_port, start_proxy
from fedsense.deployment.state_directory import lock_state_directory
from fedsense.processes import LOOPBACK, build_flower_environment, get_script_path, supervise_process, wait_for_port
from strategies.errors import RunError


def run_server(server_directory: Path, local_mode: bool) -> None:
    """Run the server until it is interrupted. Raise RunError if the SuperLink or the proxy exits.

    Args:
        local_mode: Listen only on loopback, and start from an empty database.
    """
    config = ServerConfig.from_directory(server_directory)
    node_count = len(config.read_node_names())
    interface = LOOPBACK if local_mode else str(config.interface)
    with (
        lock_state_directory(server_directory, local_mode) as state_directory,
        bind_socket(interface, config.port) as listener,
    ):
        require_free_port(config.control_port)  # otherwise wait_for_port could connect to another program
        command = _build_superlink_command(config)
        environment = build_flower_environment(state_directory)
        with supervise_process(command, state_directory, environment, grace_period_s=STOP_GRACE_PERIOD_S) as superlink:
            if not wait_for_port(config.control_port, superlink):
                raise RunError("The SuperLink did not start; its log above has the cause.")
            register_nodes(config)  # before the proxy starts, so that no node connects while it is unregistered
            with start_proxy(config, listener) as proxy_thread:
                print(f"Open to {node_count} nodes on {interface}, port {config.port}.", flush=True)
                while superlink.poll() is None and proxy_thread.is_alive():
                    time.sleep(0.2)
    raise RunError("The server has exited; its log above has the cause.")


def _build_superlink_command(config: ServerConfig) -> list[str]:
    return [
        *(sys.executable, "-P", "-m", "fedsense.deployment.superlink_launcher"),
        get_script_path("flower-superlink"),
        f"--host={LOOPBACK}",
        f"--port={config.control_port}",
        f"--ssl-ca-certfile={config.root_certificates}",
        f"--ssl-certfile={config.certificate}",
        f"--ssl-keyfile={config.private_key}",
        "--enable-supernode-auth",
        "--database=superlink.db",  # relative, since Flower puts it in a URL, which special characters would break
    ]
