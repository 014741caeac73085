"""Configures the `flwr` CLI, and starts a temporary SuperLink for a simulation, which makes no outbound calls."""

import os
import site
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import tomli_w

from fedsense.processes import (
    LOOPBACK,
    build_flower_environment,
    find_free_port,
    get_script_path,
    supervise_process,
    wait_for_port,
)
from strategies.errors import RunError

_RAY_CLUSTER_VARIABLE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # "0" restricts Ray to loopback


@dataclass(frozen=True)
class FlowerCli:
    """A temporary directory and an environment in which `flwr` connects to one SuperLink."""

    directory: Path
    environment: dict[str, str]

    def run_command(self, *arguments: str) -> None:
        """Run `flwr` with `arguments`, and ignore its exit status."""
        subprocess.run([get_script_path("flwr"), *arguments], env=self.environment, cwd=self.directory, check=False)


@contextmanager
def configure_flower_cli(port: int, root_certificates: Path | None = None) -> Iterator[FlowerCli]:
    """Yield a CLI for the SuperLink on `port` of loopback. It uses TLS unless `root_certificates` is None."""
    tls_settings = {"root-certificates": str(root_certificates)} if root_certificates else {"insecure": True}
    connections = {"default": "own", "own": {"address": f"{LOOPBACK}:{port}", **tls_settings}}
    with TemporaryDirectory(prefix="fedsense-") as temp_directory:
        flower_home = Path(temp_directory, ".flwr")
        flower_home.mkdir()
        (flower_home / "config.toml").write_bytes(tomli_w.dumps({"superlink": connections}).encode())
        yield FlowerCli(Path(temp_directory), build_flower_environment(flower_home))


@contextmanager
def start_simulation_superlink(ray_address: str | None = None) -> Iterator[FlowerCli]:
    """Run a SuperLink for the duration of the block, and yield a CLI for it.

    Args:
        ray_address: The Ray cluster that its runs join. If None, each run starts a local Ray.
    """
    port = find_free_port()
    program = get_script_path("flower-superlink")
    command = [program, "--insecure", "--simulation", "--host", LOOPBACK, "--port", str(port)]
    with configure_flower_cli(port) as flower_cli:
        log_file = flower_cli.directory / "superlink.log"
        environment = build_ray_environment(flower_cli.directory, ray_address)
        # Ray's workers import from the working directory first, so it must contain no modules.
        with (
            log_file.open("wb") as log,
            supervise_process(command, flower_cli.directory, environment, log) as supervisor,
        ):
            if not wait_for_port(port, supervisor):
                raise RunError(f"The SuperLink did not start:\n{log_file.read_text(errors='replace')}")
            yield flower_cli


def build_ray_environment(home: Path, ray_address: str | None) -> dict[str, str]:
    """Return the environment for a process that starts Ray, or joins the cluster at `ray_address`.

    Args:
        home: A temporary directory, which becomes HOME. A Ray config file is written to it.
    """
    import matplotlib  # imported here, since a local run does not need it

    # Whatever its settings, Ray probes cloud metadata addresses unless this file is in the home directory.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    user_directories = {
        "MPLCONFIGDIR": matplotlib.get_cachedir(),
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": str(Path.home() / ".cache"),
    }
    environment = user_directories | build_flower_environment(home / ".flwr")
    if ray_address and _RAY_CLUSTER_VARIABLE not in os.environ:  # the cluster's other machines must reach this one
        del environment[_RAY_CLUSTER_VARIABLE]
    return environment | {"HOME": str(home), "RAY_ADDRESS": ray_address or "local"}
