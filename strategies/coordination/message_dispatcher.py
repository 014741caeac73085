"""Message transport over a Grid: sending requests, polling for replies, and tracking the nodes' connections."""

import math
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from flwr.app import Message, MessageType, RecordDict
from flwr.serverapp import Grid

from strategies.coordination.faults import NodeFailedError
from strategies.coordination.flower_contract import format_client_error
from strategies.errors import RunError
from strategies.protocol.messages import describe_code_mismatch

if TYPE_CHECKING:
    from flwr.proto.node_pb2 import NodeInfo

_CONNECT_TIMEOUT_S = 120.0
_CONNECT_POLL_INTERVAL_S = 0.02
_HEARTBEAT_TIMEOUT_S = 60.0  # Flower's: two heartbeat intervals
_PROBE_TTL_S = 365 * 24 * 3600.0  # must outlast any round; the SuperLink deletes it when the run ends

# The interval between polls for replies is a fraction of the time waited so far, within these bounds.
_POLL_INTERVAL_FRACTION = 0.02
_MIN_POLL_INTERVAL_S = 0.004
_MAX_POLL_INTERVAL_S = 0.5


class ConnectionChanges(NamedTuple):
    """The ids of the nodes whose state changed between two polls."""

    signed_off: set[int]  # stopped cleanly
    reactivated: set[int]  # restarted, or resumed their heartbeat: Flower does not distinguish the two


class ConnectionMonitor:
    """Tracks which nodes are online, and distinguishes a sign-off from a heartbeat timeout."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._listed_nodes: dict[int, NodeInfo] = {}
        self._reply_times_s: dict[int, float] = {}

    def poll_changes(self) -> ConnectionChanges:
        """Read the Grid's node list, and return the changes since the previous call."""
        previous = self._listed_nodes
        self._listed_nodes = {node.node_id: node for node in self._grid.get_nodes()}
        now_s = time.time()  # the SuperLink's clock too, since it starts the ServerApp
        unlisted_ids = previous.keys() - self._listed_nodes.keys()
        signed_off = {node_id for node_id in unlisted_ids if now_s < previous[node_id].online_until}
        for node_id in signed_off:
            self._reply_times_s.pop(node_id, None)
        reactivated = {
            node_id
            for node_id, node in self._listed_nodes.items()
            if node_id not in previous or previous[node_id].last_activated_at != node.last_activated_at
        }
        return ConnectionChanges(signed_off, reactivated)

    def record_reply(self, node_id: int) -> None:
        """Count a reply as a heartbeat. After a link outage it can precede the real one by 50 s of retry delays."""
        self._reply_times_s[node_id] = time.monotonic()

    def get_online_ids(self) -> set[int]:
        """Return the nodes that the latest poll listed, and those that have replied within the heartbeat timeout."""
        oldest_s = time.monotonic() - _HEARTBEAT_TIMEOUT_S
        replied_ids = {node_id for node_id, time_s in self._reply_times_s.items() if time_s > oldest_s}
        return self._listed_nodes.keys() | replied_ids


class MessageDispatcher:
    """Sends messages, and tracks the pending ones: those to which a node can still reply.

    A heartbeat timeout leaves a node's messages pending, since a SuperNode delivers its reply after a link outage.
    Whether it has lost them, as in a restart, is detected with a probe: an empty query. A SuperNode handles its
    messages one at a time and in order, so if the probe's reply arrives first, the earlier messages will get none.

    Args:
        detect_disconnects: Whether to stop waiting for offline nodes, which only a deployment's Grid reports.
    """

    def __init__(self, grid: Grid, *, detect_disconnects: bool = False) -> None:
        self._grid = grid
        self._detect_disconnects = detect_disconnects
        self._connections = ConnectionMonitor(grid)
        self._pending: dict[str, int] = {}  # node id by message id
        self._probes: dict[str, set[str]] = {}  # by probe id: the ids of the messages that precede it on its node
        self._offline_since_s: dict[int, float] = {}  # monotonic, by id of an offline node with a pending message
        self._replies: dict[str, Message] = {}  # pulled and not yet returned, by the id of the request

    @property
    def busy_node_ids(self) -> set[int]:
        """The nodes with a pending message."""
        return set(self._pending.values())

    def exchange(self, messages: Iterable[Message], deadline_s: float = math.inf) -> list[Message]:
        """Send `messages`, and return their replies as `receive_replies` does.

        This replaces `Grid.send_and_receive`, whose fixed 0.1 s pause is longer than a round of a small model.
        """
        requests = list(messages)
        self.send_messages(requests)
        return self.receive_replies(requests, deadline_s)

    def send_messages(self, messages: list[Message]) -> None:
        accepted_ids = set(self._grid.push_messages(messages))
        for message in messages:
            if message.metadata.message_id in accepted_ids:
                self._pending[message.metadata.message_id] = message.metadata.dst_node_id

    def receive_replies(self, messages: Iterable[Message], deadline_s: float) -> list[Message]:
        """Return the replies to `messages` once none is pending on an online node, or at `deadline_s` (monotonic)."""
        started_s = time.monotonic()
        message_ids = [message.metadata.message_id for message in messages]
        while True:
            self.pull_replies()
            online_ids = self.poll_online_ids() if self._detect_disconnects else self.busy_node_ids
            if not any(self._pending.get(message_id) in online_ids for message_id in message_ids):
                break
            if time.monotonic() >= deadline_s:
                self.pull_replies()  # those that arrived while the node list was read
                break
            poll_interval_s = _POLL_INTERVAL_FRACTION * (time.monotonic() - started_s)
            time.sleep(min(max(poll_interval_s, _MIN_POLL_INTERVAL_S), _MAX_POLL_INTERVAL_S))
        return [self._replies.pop(message_id) for message_id in message_ids if message_id in self._replies]

    def pull_replies(self) -> None:
        """Buffer the replies that have arrived, and drop the pending messages that a probe shows to be lost."""
        self._probes = {probe_id: ids for probe_id, ids in self._probes.items() if ids & self._pending.keys()}
        if not self._pending:
            return
        lost_ids: set[str] = set()
        for reply in self._grid.pull_messages([*self._pending, *self._probes]):
            request_id = reply.metadata.reply_to_message_id
            lost_ids |= self._probes.pop(request_id, set())
            if request_id in self._pending:
                self._connections.record_reply(self._pending.pop(request_id))
                self._replies[request_id] = reply
        for message_id in lost_ids:
            self._pending.pop(message_id, None)

    def discard_replies(self) -> None:
        self._replies.clear()

    def is_pending(self, message: Message) -> bool:
        return message.metadata.message_id in self._pending

    def poll_online_ids(self) -> set[int]:
        """Return the ids of the online nodes, after updating the pending messages for any change of connection."""
        changes = self._connections.poll_changes()
        self._pending = {
            message_id: node_id for message_id, node_id in self._pending.items() if node_id not in changes.signed_off
        }
        for node_id in changes.reactivated & self.busy_node_ids:
            self._send_probe(node_id)
        online_ids = self._connections.get_online_ids()
        now_s = time.monotonic()
        self._offline_since_s = {
            node_id: self._offline_since_s.get(node_id, now_s) for node_id in self.busy_node_ids - online_ids
        }
        return online_ids

    def get_outage_duration_s(self, message: Message) -> float:
        """Return how long the recipient of a pending `message` has been offline, or 0 if it is online."""
        now_s = time.monotonic()
        return now_s - self._offline_since_s.get(message.metadata.dst_node_id, now_s)

    def probe_busy_nodes(self) -> None:
        """Send a probe after each pending message that has none yet."""
        unprobed_ids = set(self._pending).difference(*self._probes.values())
        for node_id in {self._pending[message_id] for message_id in unprobed_ids}:
            self._send_probe(node_id)

    def _send_probe(self, node_id: int) -> None:
        """Send a query without a code fingerprint, to which the ClientApp replies without accessing the device."""
        probe = Message(RecordDict(), node_id, MessageType.QUERY, ttl=_PROBE_TTL_S)
        preceding_ids = {message_id for message_id, recipient_id in self._pending.items() if recipient_id == node_id}
        for probe_id in filter(None, self._grid.push_messages([probe])):
            self._probes[probe_id] = preceding_ids


def wait_for_nodes(grid: Grid) -> list[int]:
    """Return the sorted node ids once two consecutive polls give the same non-empty list.

    A simulation adds its nodes after the server has started.
    """
    deadline_s = time.monotonic() + _CONNECT_TIMEOUT_S
    node_ids = sorted(grid.get_node_ids())
    while time.monotonic() < deadline_s:
        time.sleep(_CONNECT_POLL_INTERVAL_S)
        previous_ids = node_ids
        node_ids = sorted(grid.get_node_ids())
        if node_ids and node_ids == previous_ids:
            return node_ids
    raise RunError(f"No node connected within {_CONNECT_TIMEOUT_S:.0f} s.")


def match_replies(messages: Iterable[Message], replies: Iterable[Message]) -> dict[int, Message | None]:
    """Return the reply to each message, or None, by the id of the message's recipient.

    They are matched by message id, since the SuperLink sends error replies under its own node id.
    """
    replies_by_request_id = {reply.metadata.reply_to_message_id: reply for reply in replies}
    return {
        message.metadata.dst_node_id: replies_by_request_id.get(message.metadata.message_id) for message in messages
    }


def get_reply_content(reply: Message) -> RecordDict:
    """Return the content of `reply`. Raise NodeFailedError if it is an error, or its sender runs different code."""
    if reply.has_error():
        raise NodeFailedError(format_client_error(reply.error))
    client_code = describe_code_mismatch(reply.content)
    if client_code:
        raise NodeFailedError(
            f"Refused a client that runs other code than this server: {client_code}. A SuperLink that `flwr run` "
            "started earlier in that directory is the usual cause. Stop that flower-superlink process and run again, "
            "or use `fedsense run engine=flower`, which starts its own."
        )
    return reply.content
