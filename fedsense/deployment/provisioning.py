"""`fleet init`: creates a directory for each machine. Its files refer to no path outside it, so it is relocatable."""

import os
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import tomli_w

from fedsense.deployment.address import Address
from fedsense.deployment.config import SERVER_DIRECTORY, START_SCRIPT, NodeConfig, ServerConfig
from fedsense.deployment.keys import generate_node_key_pair, generate_server_credentials
from strategies.errors import BadInputError, convert_input_errors

MAX_NODE_COUNT = 1000

_START_SCRIPT_CONTENT = b"""\
#!/bin/sh
# Starts this machine's part of the fleet, with ./fedsense if you have linked one here, or else the one on PATH.
set -eu
CDPATH='' cd -- "$(dirname -- "$0")"
if [ -L fedsense ]; then
    exec ./fedsense fleet start . "$@"
fi
exec fedsense fleet start . "$@"
"""
_SYSTEMD_UNIT = b"""\
# A user unit whose instance is the path of a machine's directory. In that directory:
#   ln -s "$(command -v fedsense)" fedsense
#   install -D -m 644 -t ~/.config/systemd/user fedsense@.service
#   systemctl --user enable --now "$(systemd-escape --template fedsense@.service --path "$PWD")"
#   loginctl enable-linger
[Unit]
Description=fedsense in %f
StartLimitIntervalSec=0

[Service]
WorkingDirectory=%f
ExecStart=/bin/sh ./start.sh
Restart=always
RestartSec=5
KillMode=mixed
UMask=0077
NoNewPrivileges=yes

[Install]
WantedBy=default.target
"""


def create_fleet(fleet_directory: Path, address: Address, node_count: int) -> None:
    """Create `fleet_directory`, with subdirectories for a server at `address` and for `node_count` nodes."""
    if not 1 <= node_count <= MAX_NODE_COUNT:
        raise BadInputError(f"--nodes must be from 1 to {MAX_NODE_COUNT}, but it is {node_count}")
    if os.path.lexists(fleet_directory):
        raise BadInputError(f"{fleet_directory} already exists; choose another directory")
    with convert_input_errors():
        fleet_directory.mkdir(mode=0o700, parents=True)
        try:
            _write_machine_directories(fleet_directory, address, node_count)
        except BaseException:
            shutil.rmtree(fleet_directory)  # an incomplete directory would make the next attempt fail
            raise


def _write_machine_directories(fleet_directory: Path, address: Address, node_count: int) -> None:
    credentials = generate_server_credentials(address)
    key_pairs = {f"node-{index}": generate_node_key_pair() for index in range(node_count)}
    common_files = {
        "ca.crt": credentials.ca_certificate,
        START_SCRIPT: _START_SCRIPT_CONTENT,
        "fedsense@.service": _SYSTEMD_UNIT,
    }
    common_config = {"format": 1, "root_certificates": "ca.crt"}

    server_config = common_config | {
        "private_key": "server.key",
        "certificate": "server.crt",
        "node_keys": "nodes",
        "interface": address.bind_address,
        "port": address.port,
        "control_port": address.port + 1,
    }
    server_files = {
        ServerConfig.file_name: tomli_w.dumps(server_config).encode(),
        "server.key": credentials.private_key,
        "server.crt": credentials.certificate,
    }
    public_key_files = {f"{name}.pub": key_pair.public for name, key_pair in key_pairs.items()}
    _write_private_directory(fleet_directory / SERVER_DIRECTORY, common_files | server_files)
    _write_private_directory(fleet_directory / SERVER_DIRECTORY / "nodes", public_key_files)

    node_config = common_config | {"private_key": "node.key", "server": str(address)}
    for name, key_pair in key_pairs.items():
        node_files = {NodeConfig.file_name: tomli_w.dumps(node_config).encode(), "node.key": key_pair.private}
        _write_private_directory(fleet_directory / name, common_files | node_files)


def _write_private_directory(directory: Path, contents_by_name: Mapping[str, bytes]) -> None:
    """Create `directory` and its files, with owner-only permissions from the moment of creation."""
    directory.mkdir(mode=0o700)
    for name, content in contents_by_name.items():
        mode = 0o700 if name == START_SCRIPT else 0o600
        with open(directory / name, "xb", opener=partial(os.open, mode=mode)) as file:
            file.write(content)
