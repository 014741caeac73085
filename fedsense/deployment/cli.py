"""The `fedsense fleet` command. Each subcommand imports its heavy dependencies lazily."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from fedsense.commands.typer_app import create_app, run_app
from fedsense.deployment.address import DEFAULT_PORT, Address
from fedsense.processes import build_no_proxy_variable

_app = create_app("Deploy on real machines, over TLS.")


def run_fleet_command(arguments: list[str]) -> None:
    """Parse the arguments that follow `fedsense fleet`, and run the subcommand."""
    os.environ |= build_no_proxy_variable()
    run_app(_app, "fedsense fleet", arguments)


def _parse_directory(text: str) -> Path:
    if not text:
        raise typer.BadParameter("the path is empty")
    return Path(text).absolute()


_Directory = Annotated[Path, typer.Argument(parser=_parse_directory, metavar="DIR")]


@_app.command("init")
def _initialise_fleet(
    directory: _Directory,
    server: Annotated[
        str, typer.Option(metavar="HOST[:PORT]", help=f"Where the nodes connect. The default port is {DEFAULT_PORT}.")
    ],
    node_count: Annotated[int, typer.Option("--nodes", metavar="N", help="Number of nodes.")],
) -> None:
    """Generate the keys, and a directory for each machine."""
    from fedsense.deployment.config import SERVER_DIRECTORY
    from fedsense.deployment.provisioning import create_fleet
    from strategies.errors import convert_input_errors

    with convert_input_errors("--server"):
        address = Address.parse(server)
    create_fleet(directory, address, node_count)
    print(
        f"{directory} contains {SERVER_DIRECTORY}/ for {address}, and a directory for each node.\n"
        "Test it locally with `fedsense fleet up`, or copy each directory to its machine and run its start.sh."
    )


@_app.command("up")
def _start_local_fleet(directory: _Directory) -> None:
    """Start the server and all nodes on this machine's loopback."""
    from fedsense.deployment.local_fleet import run_local_fleet

    with suppress(KeyboardInterrupt):  # the normal way to stop it
        run_local_fleet(directory)


@_app.command("start")
def _start_service(
    directory: _Directory,
    local_mode: Annotated[bool, typer.Option("--rehearsal", help="Run on loopback, from an empty state.")] = False,
) -> None:
    """Start one machine's service, as its start.sh does."""
    from fedsense.deployment.config import NodeConfig, ServerConfig
    from strategies.errors import BadInputError

    with suppress(KeyboardInterrupt):
        if (directory / ServerConfig.file_name).exists():
            from fedsense.deployment.server import run_server

            run_server(directory, local_mode=local_mode)
        elif (directory / NodeConfig.file_name).exists():
            from fedsense.deployment.node import run_node

            run_node(directory, local_mode=local_mode)
        else:
            raise BadInputError(f"{directory} has neither {ServerConfig.file_name} nor {NodeConfig.file_name}")


@_app.command("run")
def _submit_run(
    directory: _Directory,
    overrides: Annotated[list[str] | None, typer.Argument()] = None,
    timeout_s: Annotated[
        float, typer.Option("--wait", metavar="SECONDS", help="Timeout for all nodes to be online.")
    ] = 120,
) -> None:
    """Train on the fleet, from the server's machine. Takes the overrides of `fedsense run`."""
    from fedsense.deployment.config import ServerConfig
    from strategies.errors import BadInputError

    if not timeout_s >= 0:  # also rejects NaN
        raise BadInputError(f"--wait must be 0 or more seconds, but it is {timeout_s}")
    server_config = ServerConfig.from_fleet_directory(directory)
    from fedsense.deployment.submission import run_on_fleet

    run_on_fleet(server_config, overrides or [], timeout_s)
