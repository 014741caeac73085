"""The service on a node's machine: runs a SuperNode, and restarts it whenever it exits."""

import os
import sys
import time
from pathlib import Path

import tomli_w

from client_app.device.config import DEVICE_FILE, DeviceConfig
from fedsense.deployment.address import Address
from fedsense.deployment.config import STOP_GRACE_PERIOD_S, NodeConfig
from fedsense.deployment.state_directory import lock_state_directory
from fedsense.processes import LOOPBACK, build_flower_environment, find_free_port, get_script_path, supervise_process
from strategies.protocol.node_capabilities import DEVICE_KEY, STATE_KEY

_RESTART_DELAY_S = 5.0
_FLOWER_CONFIG_FILE = "node-config.toml"  # a file, since the inline form of --node-config cannot quote every path


def run_node(node_directory: Path, local_mode: bool) -> None:
    """Run the node until it is interrupted.

    The SuperNode is restarted even after an authentication failure, since the SuperLink rejects a killed node in the
    same way until it has missed two heartbeats.

    Args:
        local_mode: Connect to the server's port on loopback, and start from an empty state.
    """
    config = NodeConfig.from_directory(node_directory)
    server_address = f"{LOOPBACK}:{Address.parse(config.server).port}" if local_mode else config.server
    device_file = node_directory / DEVICE_FILE
    is_real_device = os.path.lexists(device_file)
    if is_real_device:
        DeviceConfig.from_file(device_file)  # validates it before the SuperNode starts

    with lock_state_directory(node_directory, local_mode) as state_directory:
        flower_config = {STATE_KEY: str(state_directory)}
        if is_real_device:
            flower_config[DEVICE_KEY] = str(device_file)
        (state_directory / _FLOWER_CONFIG_FILE).write_bytes(tomli_w.dumps(flower_config).encode())
        environment = build_flower_environment(state_directory)
        while True:
            command = _build_supernode_command(config, server_address)
            with supervise_process(
                command, state_directory, environment, grace_period_s=STOP_GRACE_PERIOD_S
            ) as supernode:
                supernode.wait()
            print(
                f"The SuperNode has exited, and restarts in {_RESTART_DELAY_S:g} s. Code 305 is normal for a minute "
                "after a crash. If it persists, check that the server has this node's key and that the clocks agree.",
                flush=True,
            )
            time.sleep(_RESTART_DELAY_S)


def _build_supernode_command(config: NodeConfig, server_address: str) -> list[str]:
    return [
        *(sys.executable, "-P", "-m", "fedsense.deployment.supernode_launcher"),
        get_script_path("flower-supernode"),
        f"--superlink={server_address}",
        f"--root-certificates={config.root_certificates}",
        f"--auth-supernode-private-key={config.private_key}",
        f"--node-config={_FLOWER_CONFIG_FILE}",
        f"--host={LOOPBACK}",
        f"--port={find_free_port()}",  # for its ClientApp; a fixed port would allow only one node per machine
    ]
