"""The message exchange of a round. A simulation needs every node's reply; a deployment has a deadline and a quorum."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from strategies.coordination.faults import DivergedUpdateError, NodeError, NodeOfflineError, NodeTimeoutError
from strategies.coordination.message_dispatcher import (
    MessageDispatcher,
    get_reply_content,
    match_replies,
    wait_for_nodes,
)
from strategies.coordination.node_registry import NodeEvent, NodeRegistry
from strategies.errors import DivergedError, RunError

_POLL_INTERVAL_S = 0.5
_TTL_MARGIN_S = 600
_MAX_LISTED_FAULTS = 10

# Builds the content of the request for a node index.
ContentFactory = Callable[[int], RecordDict]
# Accepts the reply of a node index or raises NodeError. It may return the content of a follow-up request instead.
ReplyHandler = Callable[[int, RecordDict], RecordDict | None]
# Rejects the updates that are outliers among those accepted so far, and returns their faults by node index.
OutlierFilter = Callable[[], dict[int, NodeError]]


class RoundCoordinator(ABC):
    """Sends the requests of each round and collects the replies, for the whole run.

    Nodes are indexed from 0 in the order of their devices, and a node keeps its index.

    Args:
        node_ids: By name.
        required_reply_count: The number of valid replies without which a round fails.
    """

    def __init__(
        self,
        grid: Grid,
        dispatcher: MessageDispatcher,
        message_type: str,
        node_names: list[str],
        node_ids: dict[str, int],
        required_reply_count: int,
    ) -> None:
        self.grid = grid
        self.node_names = node_names
        self.faults: dict[int, NodeError] = {}  # of the current round, by node index
        self.contacted_indices: set[int] = set()  # the nodes that were sent a request in the current round
        self._dispatcher = dispatcher
        self._message_type = message_type
        self._node_ids = node_ids
        self._required_reply_count = required_reply_count
        self._server_round = 0
        self._initial_messages: list[Message] = []
        self._ttl_s: float | None = None  # None selects Flower's default

    def begin_round(self, server_round: int, build_content: ContentFactory) -> list[Message]:
        """Return the round's request for each available node, without sending it."""
        self._server_round = server_round
        self.faults = {}
        self.contacted_indices = set()
        available_indices = self._select_available(range(len(self.node_names)))
        self._initial_messages = [self._create_message(index, build_content(index)) for index in available_indices]
        return self._initial_messages

    @abstractmethod
    def exchange(self, messages: Iterable[Message]) -> list[Message]:
        """Send the messages from `begin_round`, and return the replies."""

    @abstractmethod
    def collect_replies(
        self,
        replies: Iterable[Message],
        build_content: ContentFactory,
        handle_reply: ReplyHandler,
        reject_outliers: OutlierFilter,
    ) -> None:
        """Pass `replies` to `handle_reply`, and exchange further messages until the round is complete.

        Raises:
            RunError: If too few nodes give a valid reply.
            DivergedError: If the only reason for that is diverged updates.
        """

    def get_fault_events(self) -> list[NodeEvent]:
        return [
            NodeEvent(self.node_names[index], fault.kind, str(fault)) for index, fault in sorted(self.faults.items())
        ]

    @abstractmethod
    def _select_available(self, node_indices: Iterable[int]) -> list[int]:
        """Return those of `node_indices` that can take a request, and record a fault for each other one."""

    @abstractmethod
    def _require_reply(self, node_id: int, reply: Message | None) -> Message:
        """Return `reply`, or raise the NodeError that explains why the node itself has not replied."""

    def _create_message(self, node_index: int, content: RecordDict) -> Message:
        self.contacted_indices.add(node_index)
        node_id = self._node_ids[self.node_names[node_index]]
        return Message(content, node_id, self._message_type, ttl=self._ttl_s, group_id=str(self._server_round))

    def _process_replies(
        self, messages: list[Message], replies: Iterable[Message], handle_reply: ReplyHandler
    ) -> list[Message]:
        """Handle the reply to each of `messages` or record its node's fault, and return the follow-up requests."""
        node_indices = {self._node_ids.get(name): index for index, name in enumerate(self.node_names)}
        follow_ups = []
        for node_id, reply in match_replies(messages, replies).items():
            node_index = node_indices[node_id]
            self.faults.pop(node_index, None)
            try:
                content = get_reply_content(self._require_reply(node_id, reply))
                follow_up_content = handle_reply(node_index, content)
            except NodeError as fault:
                self.faults[node_index] = fault
                continue
            if follow_up_content is not None:
                follow_ups.append(self._create_message(node_index, follow_up_content))
        return follow_ups

    def _count_valid_replies(self) -> int:
        return len(self.node_names) - len(self.faults)

    def _has_quorum(self) -> bool:
        return self._count_valid_replies() >= self._required_reply_count

    def _create_quorum_error(self) -> RunError:
        lines = [
            f"Round {self._server_round} has valid replies from {self._count_valid_replies()} of "
            f"{len(self.node_names)} nodes, and needs {self._required_reply_count}."
        ]
        lines += [f"{event.node}: {event.detail}" for event in self.get_fault_events()[:_MAX_LISTED_FAULTS]]
        message = "\n".join(lines)
        if all(isinstance(fault, DivergedUpdateError) for fault in self.faults.values()):
            return DivergedError(f"Training diverged. Lower train.learning_rate. {message}")
        return RunError(message)


class SimulationCoordinator(RoundCoordinator):
    """Uses up to `max_node_count` of the Grid's nodes, and requires a valid reply from each without a deadline."""

    def __init__(self, grid: Grid, message_type: str, max_node_count: int) -> None:
        node_ids = {f"node {node_id}": node_id for node_id in wait_for_nodes(grid)[:max_node_count]}
        super().__init__(grid, MessageDispatcher(grid), message_type, list(node_ids), node_ids, len(node_ids))

    def exchange(self, messages: Iterable[Message]) -> list[Message]:
        return self._dispatcher.exchange(messages)

    def collect_replies(
        self,
        replies: Iterable[Message],
        build_content: ContentFactory,
        handle_reply: ReplyHandler,
        reject_outliers: OutlierFilter,
    ) -> None:
        follow_ups = self._process_replies(self._initial_messages, replies, handle_reply)
        while follow_ups:
            follow_ups = self._process_replies(follow_ups, self.exchange(follow_ups), handle_reply)
        if not self._has_quorum():
            raise self._create_quorum_error()

    def _select_available(self, node_indices: Iterable[int]) -> list[int]:
        return list(node_indices)

    def _require_reply(self, node_id: int, reply: Message | None) -> Message:
        if reply is None:
            raise NodeTimeoutError("no reply")
        return reply


class DeploymentCoordinator(RoundCoordinator):
    """Uses up to `max_node_count` of the registry's nodes, and tolerates faults as long as a round has its quorum.

    A round ends once it has its quorum and no pending request, or at its deadline. A request whose node is offline is
    awaited for `outage_timeout_s`, or until the deadline if the round lacks its quorum. In that case nodes that
    reconnect get the request too.
    """

    def __init__(self, grid: Grid, message_type: str, max_node_count: int, registry: NodeRegistry) -> None:
        node_names = [node.name for node in registry.nodes[:max_node_count]]
        dispatcher = MessageDispatcher(grid, detect_disconnects=True)
        quorum_count = compute_quorum(len(node_names), registry.quorum)
        super().__init__(grid, dispatcher, message_type, node_names, registry.node_ids, quorum_count)
        self._registry = registry
        # A late reply must still be delivered, since it shows that its node is available again.
        self._ttl_s = 2 * registry.deadline_s + _TTL_MARGIN_S
        self._deadline_s = math.inf  # of the current round, monotonic
        self._online_ids: set[int] = set()  # as of the replies that are being processed
        self._has_exchanged = False  # stays False in Flower's loop, which sends the messages itself

    def begin_round(self, server_round: int, build_content: ContentFactory) -> list[Message]:
        messages = super().begin_round(server_round, build_content)
        self._dispatcher.discard_replies()  # late replies to earlier rounds
        self._dispatcher.probe_busy_nodes()
        self._deadline_s = time.monotonic() + self._registry.deadline_s
        return messages

    def exchange(self, messages: Iterable[Message]) -> list[Message]:
        self._has_exchanged = True
        return self._dispatcher.exchange(messages, self._deadline_s)

    def collect_replies(
        self,
        replies: Iterable[Message],
        build_content: ContentFactory,
        handle_reply: ReplyHandler,
        reject_outliers: OutlierFilter,
    ) -> None:
        messages = self._initial_messages
        printed_statuses: set[str] = set()
        while True:
            self._online_ids = self._dispatcher.poll_online_ids()
            requests = self._process_replies(messages, replies, handle_reply)
            pending = [message for message in messages if self._dispatcher.is_pending(message)]
            if not requests:
                is_expired = time.monotonic() >= self._deadline_s
                if is_expired or all(map(self._has_outage_expired, pending)):
                    self.faults |= reject_outliers()
                    if self._has_quorum():
                        return
                if is_expired or not self._can_reach_quorum():
                    raise self._create_quorum_error()
                status = self._describe_wait(pending)
                if status not in printed_statuses:
                    print(status, flush=True)
                    printed_statuses.add(status)
                time.sleep(_POLL_INTERVAL_S)
                if not self._has_quorum():
                    requests = self._create_retries(pending, build_content)
            self._dispatcher.send_messages(requests)
            messages = pending + requests
            replies = self._dispatcher.receive_replies(messages, self._deadline_s)

    def _select_available(self, node_indices: Iterable[int]) -> list[int]:
        """Return the nodes that are online and idle. With queued requests a slow node would lag further each round."""
        with suppress(RunError):  # two new nodes with the same name must not end the run
            self._registry.register_new_nodes(self.grid)
        self._dispatcher.pull_replies()
        online_ids = self._dispatcher.poll_online_ids()
        busy_ids = self._dispatcher.busy_node_ids
        available_indices = []
        for index in node_indices:
            node_id = self._node_ids.get(self.node_names[index])
            if node_id not in online_ids:
                self.faults[index] = NodeOfflineError("the node is offline")
            elif node_id in busy_ids:
                self.faults[index] = NodeTimeoutError("the node is still busy with an earlier round")
            else:
                available_indices.append(index)
        return available_indices

    def _require_reply(self, node_id: int, reply: Message | None) -> Message:
        is_online = node_id in self._online_ids
        if reply is None and node_id in self._dispatcher.busy_node_ids:
            if is_online:
                raise NodeTimeoutError(f"no reply within deadline_s={self._registry.deadline_s:g}")
            raise NodeOfflineError("heartbeat timeout, and no reply before the round ended")
        if reply is None or (reply.has_error() and not is_online):
            raise NodeOfflineError("the node stopped or restarted before replying")
        return reply

    def _create_retries(self, pending: list[Message], build_content: ContentFactory) -> list[Message]:
        """Return a request for each absent node that has become available."""
        node_indices = self._select_available(self._get_absent_indices(pending))
        if node_indices and not self._has_exchanged:
            raise RunError(
                "The round lacks its quorum. In Flower's loop a node that reconnects is not asked again, since its "
                "reply would bypass any wrapper of this Strategy."
            )
        return [self._create_message(index, build_content(index)) for index in node_indices]

    def _has_outage_expired(self, message: Message) -> bool:
        return self._dispatcher.get_outage_duration_s(message) > self._registry.outage_timeout_s

    def _can_reach_quorum(self) -> bool:
        return self._count_valid_replies() + len(self._get_absent_indices([])) >= self._required_reply_count

    def _get_absent_indices(self, pending: list[Message]) -> list[int]:
        """Return the indices of the offline and late nodes, except the recipients of `pending`."""
        pending_node_ids = {message.metadata.dst_node_id for message in pending}
        return [
            index
            for index, fault in self.faults.items()
            if isinstance(fault, NodeOfflineError | NodeTimeoutError)
            and self._node_ids.get(self.node_names[index]) not in pending_node_ids
        ]

    def _describe_wait(self, pending: list[Message]) -> str:
        if not pending:
            return f"Round {self._server_round} lacks its quorum, and waits for nodes until its deadline."
        pending_node_ids = {message.metadata.dst_node_id for message in pending}
        names = ", ".join(name for name, node_id in self._node_ids.items() if node_id in pending_node_ids)
        return f"Round {self._server_round}: no heartbeat from {names}. Waiting for the link to return."


def compute_quorum(node_count: int, fraction: float) -> int:
    """Return the smallest number of nodes that is at least 1 and at least `fraction` of `node_count`."""
    return max(1, math.ceil(round(fraction * node_count, 9)))  # rounded, since 0.28 * 25 is 7.000000000000001
