"""Calls to the SuperLink's Control API, which listens only on the server's loopback.

It uses Flower's private client, since the `flwr` CLI needs a process for each key and does not list keys.
"""

import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import httpx
from flwr.proto.control_pb2 import (
    ListNodesRequest,
    ListRunsRequest,
    RegisterNodeRequest,
    StopRunRequest,
    UnregisterNodeRequest,
)
from flwr.supercore.control import ControlHttpClient

from fedsense.deployment.config import ServerConfig
from fedsense.processes import LOOPBACK
from strategies.errors import RunError, convert_input_errors

_POLL_INTERVAL_S = 0.3
_WAIT_MESSAGE_DELAY_S = 10.0  # a fleet normally takes almost this long to start


class ServerUnreachableError(RunError):
    """A call to the Control API failed."""


def get_control_url(config: ServerConfig) -> str:
    """Return the base URL of the SuperLink."""
    return f"https://{LOOPBACK}:{config.control_port}"


def create_ssl_context(config: ServerConfig) -> ssl.SSLContext:
    """Return a client context that trusts only the fleet's CA."""
    with convert_input_errors("root_certificates"):
        return ssl.create_default_context(cafile=config.root_certificates)


def register_nodes(config: ServerConfig) -> None:
    """Synchronise the SuperLink's nodes with `config.node_keys`: register new keys, and unregister deleted ones."""
    names_by_key = config.read_node_names()
    with _open_client(config) as client:
        nodes_by_key = {node.public_key: node for node in client.ListNodes(ListNodesRequest()).nodes_info}
        for key in names_by_key.keys() - nodes_by_key.keys():
            client.RegisterNode(RegisterNodeRequest(public_key=key, name=names_by_key[key]))
        for key in nodes_by_key.keys() - names_by_key.keys():
            if nodes_by_key[key].status != "unregistered":
                client.UnregisterNode(UnregisterNodeRequest(node_id=nodes_by_key[key].node_id))


def wait_for_nodes(
    config: ServerConfig,
    timeout_s: float,
    check_processes: Callable[[], None] = lambda: None,
    min_node_count: int | None = None,
) -> None:
    """Wait until every node is online, for at most `timeout_s`.

    Args:
        check_processes: Called after each unsuccessful poll. It may raise an exception to end the wait.
        min_node_count: RunError is raised if fewer nodes are online at the timeout. If None, all are required.
    """
    names_by_key = config.read_node_names()
    node_count = len(names_by_key)
    start_time_s = time.monotonic()
    has_printed_wait_message = False
    while True:
        try:
            offline_names = _list_offline_nodes(config, names_by_key)
            online_count = node_count - len(offline_names)
            reason = f"these nodes are not online: {', '.join(offline_names)}"
        except ServerUnreachableError as error:
            online_count = 0
            reason = str(error)
        if online_count == node_count:
            return
        check_processes()

        elapsed_s = time.monotonic() - start_time_s
        if elapsed_s >= timeout_s:
            if online_count < (min_node_count or node_count):
                raise RunError(f"After {timeout_s:g} s, {reason}.")
            print(f"Continuing with {online_count} of {node_count} nodes, since {reason}.", flush=True)
            return
        if elapsed_s > _WAIT_MESSAGE_DELAY_S and not has_printed_wait_message:
            print(f"Waiting up to {timeout_s:g} s, since {reason}.", flush=True)
            has_printed_wait_message = True
        time.sleep(_POLL_INTERVAL_S)


def stop_runs(config: ServerConfig, key: str, value: str) -> None:
    """Stop the unfinished runs that were submitted with `key` set to `value` in their run config."""
    with suppress(RunError), _open_client(config) as client:  # a server that is down has no runs to stop
        for run_id, run in client.ListRuns(ListRunsRequest()).run_dict.items():
            if run.status.status != "finished" and run.override_config[key].string == value:
                client.StopRun(StopRunRequest(run_id=run_id))


def _list_offline_nodes(config: ServerConfig, names_by_key: dict[bytes, str]) -> list[str]:
    with _open_client(config) as client:
        nodes = client.ListNodes(ListNodesRequest()).nodes_info
    online_keys = {node.public_key for node in nodes if node.status == "online"}
    return [name for key, name in names_by_key.items() if key not in online_keys]


@contextmanager
def _open_client(config: ServerConfig) -> Iterator[ControlHttpClient]:
    url = get_control_url(config)
    try:
        with ControlHttpClient(url, verify=create_ssl_context(config)) as client:
            yield client
    except httpx.HTTPError as error:
        raise ServerUnreachableError(f"this fleet's server does not respond at {url} ({error})") from error
