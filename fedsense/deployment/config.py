"""The schemas of server.toml and node.toml. A path in either is relative to the machine's directory."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, IPvAnyAddress, ValidationInfo

from fedsense.deployment.address import Address
from fedsense.deployment.keys import read_public_key_as_pem
from strategies.errors import BadInputError, convert_input_errors

SERVER_DIRECTORY = "server"
START_SCRIPT = "start.sh"
STOP_GRACE_PERIOD_S = 5.0  # for a node to deactivate itself, and for the server to close its database


def _resolve_readable_path(path: Path, info: ValidationInfo) -> Path:
    resolved_path = Path(info.context or "", path)
    if not os.access(resolved_path, os.R_OK):
        raise ValueError(f"{resolved_path} is missing or cannot be read")
    return resolved_path


def _require_owner_only(path: Path) -> Path:
    if path.stat().st_mode & 0o077:  # for example after a copy that did not preserve the permissions
        raise ValueError(f"{path} is accessible to other users; restrict it with chmod 600")
    return path


def _normalise_address(text: str) -> str:
    return str(Address.parse(text))


ReadablePath = Annotated[Path, AfterValidator(_resolve_readable_path)]
Port = Annotated[int, Field(ge=1, le=65535)]


class _MachineConfig(BaseModel, frozen=True, extra="forbid"):
    file_name: ClassVar[str]

    format: Literal[1]
    root_certificates: ReadablePath
    private_key: Annotated[ReadablePath, AfterValidator(_require_owner_only)]

    @classmethod
    def from_directory(cls, machine_directory: Path) -> Self:
        """Read and validate the config file in `machine_directory`."""
        config_file = machine_directory / cls.file_name
        with convert_input_errors(str(config_file)):
            values = tomllib.loads(config_file.read_text(encoding="utf-8"))
            return cls.model_validate(values, context=machine_directory)


class NodeConfig(_MachineConfig, frozen=True):
    file_name = "node.toml"

    server: Annotated[str, AfterValidator(_normalise_address)]


class ServerConfig(_MachineConfig, frozen=True):
    file_name = "server.toml"

    certificate: ReadablePath
    node_keys: ReadablePath
    interface: IPvAnyAddress
    port: Port
    control_port: Port

    @classmethod
    def from_fleet_directory(cls, directory: Path) -> Self:
        """Read the server's config. `directory` may be the fleet's or the server's."""
        for candidate in (directory, directory / SERVER_DIRECTORY):
            if (candidate / cls.file_name).exists():
                return cls.from_directory(candidate)
        raise BadInputError(f"{directory} is neither a fleet's directory nor its server's: it has no {cls.file_name}")

    def read_node_names(self) -> dict[bytes, str]:
        """Return the name of each node in `node_keys`, by its public key in PEM format."""
        with convert_input_errors("node_keys"):
            names = {read_public_key_as_pem(file): file.stem for file in sorted(self.node_keys.glob("*.pub"))}
            if not names:
                raise ValueError(f"{self.node_keys} contains no .pub file")
        return names
