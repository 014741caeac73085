"""`fleet run`: submits a run to the fleet whose server is on this machine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from fedsense.deployment.config import ServerConfig
from fedsense.deployment.control_client import stop_runs, wait_for_nodes
from fedsense.engines.flower import SUBMISSION_KEY, submit_run
from fedsense.engines.superlink import FlowerCli, configure_flower_cli
from server_app.config.composition import compose_config
from server_app.config.run_config import load_run_config
from strategies.coordination.round_coordinator import compute_quorum


def run_on_fleet(server_config: ServerConfig, overrides: Sequence[str], node_timeout_s: float) -> Path:
    """Train on the fleet, and return the run directory.

    Args:
        overrides: Hydra overrides, as for `fedsense run`.
        node_timeout_s: How long to wait for all nodes, since a run is planned for those that are online at its start.
            After that, a quorum is sufficient.
    """
    run_config = load_run_config(compose_config(overrides)).model_copy(update={"engine": "flower"})
    quorum_count = compute_quorum(len(server_config.read_node_names()), run_config.quorum)
    wait_for_nodes(server_config, node_timeout_s, min_node_count=quorum_count)
    submission_id = uuid4().hex
    superlink = _connect_to_superlink(server_config, submission_id)
    return submit_run(run_config, superlink, "--run-config", f'{SUBMISSION_KEY}="{submission_id}"')


@contextmanager
def _connect_to_superlink(config: ServerConfig, submission_id: str) -> Iterator[FlowerCli]:
    with configure_flower_cli(config.control_port, config.root_certificates) as flower_cli:
        try:
            yield flower_cli
        finally:
            stop_runs(config, SUBMISSION_KEY, submission_id)  # the SuperLink would continue after this process exits
