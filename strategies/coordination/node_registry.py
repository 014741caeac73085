"""Discovery of a deployment's nodes, and the registry of those that take part in a run."""

import re
import time
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from flwr.app import ConfigRecord, Message, MessageType
from flwr.serverapp import Grid

from strategies.coordination.faults import EventKind, InvalidReplyError, NodeError, NodeTimeoutError
from strategies.coordination.message_dispatcher import MessageDispatcher, get_reply_content, match_replies
from strategies.errors import RunError, format_error
from strategies.protocol.messages import DISCOVERY_KEY, build_fingerprint_content
from strategies.protocol.node_capabilities import NodeCapabilities

DEFAULT_OUTAGE_TIMEOUT_S = 120.0  # assumed; it starts when Flower reports the node offline

_DISCOVERY_TIMEOUT_S = 120.0
_POLL_INTERVAL_S = 0.5
_MAX_NAME_LENGTH = 100

NodeActivation = tuple[int, str]  # a node's id and its `last_activated_at`, which changes when it restarts


class NodeEvent(NamedTuple):
    """A fault or a warning of one node. The field names are columns of events.csv."""

    node: str
    kind: EventKind
    detail: str


@dataclass
class NodeRegistry:
    """The nodes of a deployed run, and the limits that apply to its rounds."""

    nodes: list[NodeCapabilities]  # in the order of their devices
    node_ids: dict[str, int]  # by name; a resumed run has none for a node that has been offline since its start
    run_id: str  # unchanged on resume, so that a device can detect a repeated round
    deadline_s: float  # the timeout of a round
    quorum: float  # the fraction of the nodes from which a round needs a valid reply
    queried_activations: set[NodeActivation] = field(default_factory=set)
    outage_timeout_s: float = DEFAULT_OUTAGE_TIMEOUT_S  # how long a round with a quorum waits for an offline node

    @property
    def has_real_devices(self) -> bool:
        return self.nodes[0].is_real

    def register_new_nodes(self, grid: Grid) -> None:
        """Add the missing ids of the run's nodes that have come online. Each is queried once per activation."""
        missing_names = {node.name for node in self.nodes} - self.node_ids.keys()
        if not missing_names:
            return
        discovered, _ = discover_nodes(grid, self.queried_activations, self.node_ids.values())
        for node_id, node in discovered.items():
            if node.name in missing_names:
                self.node_ids[node.name] = node_id


def discover_nodes(
    grid: Grid,
    queried_activations: set[NodeActivation],
    registered_ids: Container[int] = (),
    outage_timeout_s: float = 0,
) -> tuple[dict[int, NodeCapabilities], list[NodeEvent]]:
    """Query the online nodes for their capabilities.

    Args:
        queried_activations: Activations that are not queried again. Those of the online nodes are added to it.
        registered_ids: Nodes that are not queried.
        outage_timeout_s: Added to the timeout of 120 s if the heartbeat of a queried node times out.

    Returns:
        The capabilities by node id, in natural name order, and an event for each node without a valid reply.

    Raises:
        RunError: If two nodes report the same name.
    """
    names: dict[int, str] = {}
    for node in grid.get_nodes():
        activation = (node.node_id, node.last_activated_at)
        if activation not in queried_activations and node.node_id not in registered_ids:
            names[node.node_id] = _sanitise_name(node.name or str(node.node_id))
        queried_activations.add(activation)

    replies = _query_nodes(grid, names, outage_timeout_s)
    capabilities: dict[int, NodeCapabilities] = {}
    events = []
    for node_id, name in names.items():
        try:
            capabilities[node_id] = _read_capabilities(replies.get(node_id))
        except NodeError as fault:
            events.append(NodeEvent(name, fault.kind, str(fault)))

    name_counts = Counter(node.name for node in capabilities.values())
    duplicate_names = [name for name, count in name_counts.items() if count > 1]
    if duplicate_names:
        raise RunError(f"Duplicate node name {min(duplicate_names)}. Set a unique `name` in each device.toml.")
    return dict(sorted(capabilities.items(), key=lambda item: _get_natural_sort_key(item[1].name))), events


def _query_nodes(grid: Grid, names: dict[int, str], outage_timeout_s: float) -> dict[int, Message]:
    """Return the replies by node id. A node that loses the query in a restart gets it again."""
    dispatcher = MessageDispatcher(grid, detect_disconnects=True)
    started_s = time.monotonic()
    timeout_s = _DISCOVERY_TIMEOUT_S
    extended_timeout_s = timeout_s + outage_timeout_s
    queries: dict[int, Message] = {}
    replies: dict[int, Message] = {}
    while True:
        online_ids = dispatcher.poll_online_ids()
        awaited_ids = (names.keys() - replies.keys()) & (online_ids | dispatcher.busy_node_ids)
        if awaited_ids - online_ids and timeout_s < extended_timeout_s:
            timeout_s = extended_timeout_s
            offline_names = ", ".join(sorted(names[node_id] for node_id in awaited_ids - online_ids))
            print(f"Node discovery: no heartbeat from {offline_names}. Waiting up to {timeout_s:g} s.", flush=True)
        # After an outage a reply can precede the heartbeat, without which the next round would skip the node.
        ids_without_heartbeat = online_ids - {node.node_id for node in grid.get_nodes()}
        if not (awaited_ids or ids_without_heartbeat) or time.monotonic() >= started_s + timeout_s:
            return replies
        if queries:
            time.sleep(_POLL_INTERVAL_S)
        new_queries = {
            node_id: _build_query(node_id, names[node_id], extended_timeout_s)
            for node_id in awaited_ids - dispatcher.busy_node_ids
        }
        dispatcher.send_messages(list(new_queries.values()))
        queries |= new_queries
        received = dispatcher.receive_replies(queries.values(), started_s + timeout_s)
        replies |= {node_id: reply for node_id, reply in match_replies(queries.values(), received).items() if reply}


def _build_query(node_id: int, name: str, ttl_s: float) -> Message:
    content = build_fingerprint_content()
    content[DISCOVERY_KEY] = ConfigRecord({"name": name})
    return Message(content, node_id, MessageType.QUERY, ttl=ttl_s)


def _read_capabilities(reply: Message | None) -> NodeCapabilities:
    if reply is None:
        raise NodeTimeoutError("the node did not report its capabilities before node discovery ended")
    content = get_reply_content(reply)
    try:
        return NodeCapabilities.model_validate_json(str(content.config_records[DISCOVERY_KEY]["json"]))
    except (KeyError, ValueError) as error:
        raise InvalidReplyError(f"the node's capabilities cannot be read: {format_error(error)}") from error


def _sanitise_name(name: str) -> str:
    """Convert a node's name on the SuperLink, which comes from a file name and is arbitrary, to a valid NodeName."""
    return re.sub(r"^\W|[^\w.-]", "_", name)[:_MAX_NAME_LENGTH]


def _get_natural_sort_key(name: str) -> list[str]:
    """Return a key that sorts node-2 before node-10."""
    return [token.zfill(_MAX_NAME_LENGTH) if token.isdecimal() else token for token in re.split(r"(\d+)", name)]
