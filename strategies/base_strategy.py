"""The round that both papers' Strategies share.

1. `configure_train` encodes the global weights, and builds one request for each node with `build_requests`.
2. `exchange_messages` sends the requests and waits for the replies. Flower's own loop does this step itself.
3. A subclass's `aggregate_train` validates the replies with `_collect_reports`, records the reports, and computes the
   next global weights with `_aggregate_updates`.
4. `serialise_round` gives the round's journal entry, and `get_state` the rest of a checkpoint.
"""

import logging
import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from numpy.typing import NDArray
from torch import nn

from learning import weights
from learning.quantisation import WireBits
from learning.server_updates import ServerUpdate
from learning.vector import Vector
from strategies.coordination.client_state_store import ClientStateStore
from strategies.coordination.compression import EncodedUpdate, ServerCompressor
from strategies.coordination.faults import NodeFailedError, sanitise_detail
from strategies.coordination.flower_contract import read_clipping_norm
from strategies.coordination.node_registry import NodeEvent, NodeRegistry
from strategies.coordination.reply_validator import ReplyValidator, UpdateLimits
from strategies.coordination.round_coordinator import DeploymentCoordinator, RoundCoordinator, SimulationCoordinator
from strategies.errors import BadInputError, DivergedError, RunError
from strategies.protocol.messages import Reply, Report, Request, StateDict, from_record, is_resync_request, to_record

logger = logging.getLogger(__name__)

_NOT_MISSED = 0  # in place of a round number, which starts at 1


class BaseStrategy[RequestT: Request, ReplyT: Reply[Any]](Strategy):
    """Distributes the devices over the available nodes, and aggregates their updates.

    Subclasses build the requests, validate the reports and weight the updates.

    Args:
        run_token: Unique to this instance. Nodes use it to tell this run's state from an earlier run's.
        model: With the initial weights.
        server_update: The server's optimiser. None applies the mean update, as FedAvg does.
        roster: The nodes of a deployed run, which continues after a node's fault. None in a simulation, which does not.
    """

    message_type: str
    reply_type: type[ReplyT]
    max_loss = math.inf  # a training loss from this value on counts as divergence
    divergence_advice = "Lower train.learning_rate"

    # Set by `configure_train`.
    coordinator: RoundCoordinator
    _validator: ReplyValidator[RequestT, ReplyT]

    def __init__(
        self,
        device_count: int,
        run_token: str,
        model: nn.Module,
        wire_bits: WireBits,
        server_update: ServerUpdate | None,
        roster: NodeRegistry | None = None,
    ) -> None:
        self.model = model
        self.roster = roster
        self.compressor = ServerCompressor(model, wire_bits, device_count)
        self._device_count = device_count
        self._run_token = run_token
        self._server_update = server_update or ServerUpdate()
        self._client_states = ClientStateStore(
            device_count, self.compressor.value_count, run_token, sync_every_round=roster is not None
        )
        self._is_client_state_requested = False
        self._devices_by_node: list[list[int]] = []
        # By device: the first round of its current absence, or _NOT_MISSED.
        self._first_missed_rounds = np.full(device_count, _NOT_MISSED, dtype=np.int64)

        # The current round.
        self._global_weights: Vector = np.empty(0, dtype=np.float32)
        self._broadcast = ArrayRecord()
        self._train_config = ConfigRecord()
        self._requests: list[RequestT] = []  # by node index
        self._resync_indices: set[int] = set()  # the nodes that get the full model
        self._awaits_aggregation = False

    # Step 1: the requests.

    def request_client_state(self) -> None:
        """Ask the nodes to return their client state with the next round's replies, so that `get_state` is valid."""
        self._is_client_state_requested = True

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Return the round's request for each available node.

        Args:
            arrays: The global weights, as one flat float32 array.
            config: Entries to add to every request, such as those of Flower's wrappers.
        """
        clipping_norm = self._read_clipping_norm(config)
        self._global_weights = self._read_global_weights(arrays)
        self._train_config = config
        self._awaits_aggregation = True
        if not self._devices_by_node or self.coordinator.grid is not grid:
            self._assign_devices(grid)

        self._broadcast = self.compressor.encode_broadcast(server_round, self._global_weights) or arrays
        requests = self.build_requests(server_round, self._devices_by_node)
        self._requests = [
            self._add_shared_fields(request, devices)
            for request, devices in zip(requests, self._devices_by_node, strict=True)
        ]
        self._resync_indices = set()
        self._client_states.begin_round(collect_state=self._is_client_state_requested)
        self._is_client_state_requested = False
        self._validator = self._create_validator(clipping_norm)
        return self.coordinator.begin_round(server_round, self._build_message_content)

    @abstractmethod
    def build_requests(self, server_round: int, devices_by_node: list[list[int]]) -> list[RequestT]:
        """Decide what every device does in this round, and return one request for each node."""

    def _read_clipping_norm(self, config: ConfigRecord) -> float | None:
        clipping_norm = read_clipping_norm(config)
        if clipping_norm is not None and self.compressor.is_quantised:
            raise BadInputError(
                f"wire_bits={self.compressor.bits}: replies hold encoded updates, which Flower's mods cannot clip. "
                "Client-side clipping needs wire_bits=32"
            )
        return clipping_norm

    def _read_global_weights(self, arrays: ArrayRecord) -> Vector:
        value_count = self.compressor.value_count
        layout = {name: (array.dtype, tuple(array.shape)) for name, array in arrays.items()}
        if layout != {"flat": ("float32", (value_count,))}:
            raise BadInputError(
                f"arrays: expected one float32 array named flat with {value_count:,} values. Build it with "
                "strategies.protocol.messages.to_record(learning.weights.flatten_state(strategy.model).numpy())"
            )
        return from_record(arrays)

    def _assign_devices(self, grid: Grid) -> None:
        """Create the coordinator for `grid`, and give each of its nodes a contiguous block of devices."""
        if self.roster:
            self.coordinator = DeploymentCoordinator(grid, self.message_type, self._device_count, self.roster)
        else:
            self.coordinator = SimulationCoordinator(grid, self.message_type, self._device_count)
        blocks = np.array_split(np.arange(self._device_count), len(self.coordinator.node_names))
        self._devices_by_node = [block.tolist() for block in blocks]

    def _add_shared_fields(self, request: RequestT, devices: list[int]) -> RequestT:
        absent_devices = [device for device in devices if self._first_missed_rounds[device] != _NOT_MISSED]
        return request.model_copy(
            update={
                "checksum": self.compressor.checksum,
                "missed": {device: int(self._first_missed_rounds[device]) for device in absent_devices},
                "run_id": self.roster.run_id if self.roster else "",
            }
        )

    def _create_validator(self, clipping_norm: float | None) -> ReplyValidator[RequestT, ReplyT]:
        limits = UpdateLimits(self._validate_reports, self.max_loss, self._trainable_mask) if self.roster else None
        return ReplyValidator(
            self.reply_type, self.compressor, self._client_states, self._global_weights, limits, clipping_norm
        )

    def _build_message_content(self, node_index: int) -> RecordDict:
        """Pack a node's request with the broadcast, or with the full model if the node must resync."""
        devices = self._devices_by_node[node_index]
        if self.compressor.is_quantised and self._requests[node_index].missed:
            # A node that was absent gets the full model at once, since a second exchange might miss the deadline.
            self.compressor.clear_received_bytes(devices)
            self._resync_indices.add(node_index)
        arrays = self._broadcast
        if node_index in self._resync_indices:
            arrays = self.compressor.encode_full_model(devices)
            self._requests[node_index] = self._update_request_for_resync(self._requests[node_index])
        content = self._requests[node_index].pack(arrays, self._train_config)
        self._client_states.write_request(content, devices, self.compressor.previous_reference)
        return content

    def _update_request_for_resync(self, request: RequestT) -> RequestT:
        """Return `request` as it applies to a node that must first receive the full model."""
        return request

    # Step 2: the exchange.

    def exchange_messages(self, messages: Iterable[Message]) -> list[Message]:
        """Send the messages from `configure_train`, and return the replies that arrive before the round's deadline."""
        return self.coordinator.exchange(messages)

    # Step 3: validation and aggregation.

    def _collect_reports(self, server_round: int, replies: Iterable[Message]) -> dict[int, Any]:
        """Validate `replies`, and return the report of each device that has a valid one.

        A device whose update is rejected is reported as not having trained. Resyncs and retries are exchanged here,
        since Flower's own loop has only one exchange per round.
        """
        self._awaits_aggregation = False
        validator = self._validator
        self.coordinator.collect_replies(
            replies, self._build_message_content, self._handle_reply, validator.reject_outliers
        )
        for node_index, devices in enumerate(self._devices_by_node):
            if node_index in validator.replies:
                self._first_missed_rounds[devices] = _NOT_MISSED
            elif self._first_missed_rounds[devices[0]] == _NOT_MISSED:
                self._first_missed_rounds[devices] = server_round
            else:  # a resumed run may have regrouped the devices
                self._first_missed_rounds[devices] = self._first_missed_rounds[devices[0]]
            if node_index not in self.coordinator.contacted_indices:
                self.compressor.clear_received_bytes(devices)
        return {
            report.device: report if node_index in validator.updates else report.copy_without_training()
            for node_index, reply in validator.replies.items()
            for report in reply.reports
        }

    def _handle_reply(self, node_index: int, content: RecordDict) -> RecordDict | None:
        """Validate a node's reply, or return the content of a second request if the node asks for a resync."""
        if not is_resync_request(content):
            devices = self._devices_by_node[node_index]
            self._validator.add_reply(node_index, devices, self._requests[node_index], content)
            return None
        if node_index in self._resync_indices:
            raise NodeFailedError("the full model that the node received does not match the server's checksum")
        logger.warning("%s has a stale reference model; sending it in full.", self.coordinator.node_names[node_index])
        self._resync_indices.add(node_index)
        return self._build_message_content(node_index)

    @abstractmethod
    def _validate_reports(self, request: RequestT, reply: ReplyT) -> None:
        """Raise InvalidReplyError if a deployed node reports values that are impossible for `request`."""

    def _aggregate_updates(
        self, server_round: int, reports: Sequence[Report], sample_counts: Sequence[int]
    ) -> tuple[ArrayRecord, MetricRecord]:
        """Return the next global weights and the round's metrics. Without any update the weights are unchanged.

        Args:
            sample_counts: The weight of each device in the mean; 0 for a device without a valid update.

        Raises:
            DivergedError: If the mean loss reaches `max_loss`, or the new weights are not finite.
        """
        node_updates = []
        for node_index in sorted(self._validator.updates):  # so that the sum does not depend on the order of arrival
            senders = [device for device in self._devices_by_node[node_index] if sample_counts[device]]
            node_updates.append(EncodedUpdate(senders, self._validator.updates.pop(node_index)))
        updates = self.compressor.split_updates(node_updates)
        metrics = MetricRecord({**self.compressor.get_byte_totals()})
        total_count = sum(sample_counts)
        if not total_count:
            return to_record(self._global_weights), metrics

        loss = sum(sample_counts[report.device] * report.train_loss for report in reports) / total_count
        metrics["train_loss"] = loss
        with np.errstate(over="ignore", invalid="ignore"):  # divergence is detected below
            mean_update = np.zeros_like(self._global_weights)
            for term in self.compressor.iterate_weighted_updates(updates, sample_counts):
                mean_update += term
            self._apply_server_update(mean_update)
            new_weights = self._global_weights + mean_update
        if not (loss < self.max_loss and np.isfinite(new_weights).all()):
            raise DivergedError(
                f"Training diverged in round {server_round}, where the loss was {loss:.3g}. {self.divergence_advice}."
            )
        return to_record(new_weights), metrics

    def _apply_server_update(self, mean_update: Vector) -> None:
        """Replace the trainable values of `mean_update` by the server optimiser's step. Buffers keep the mean."""
        if type(self._server_update) is ServerUpdate:  # the identity, for which the copies would be wasted
            return
        step = self._server_update.step(mean_update[self._trainable_mask])
        if np.shape(step) != (self._trainable_mask.sum(),):
            raise RunError(f"server.step returned shape {np.shape(step)}; expected ({self._trainable_mask.sum()},).")
        mean_update[self._trainable_mask] = step

    @cached_property
    def _trainable_mask(self) -> NDArray[np.bool_]:
        return weights.get_trainable_mask(self.model).numpy()

    # Step 4: the record and the checkpoint.

    def get_events(self) -> list[NodeEvent]:
        """Return the current round's faults and node warnings. A simulation has none, since a fault ends it."""
        if not self.roster:
            return []
        events = self.coordinator.get_fault_events()
        for node_index, reply in sorted(self._validator.replies.items()):
            node_name = self.coordinator.node_names[node_index]
            events += [NodeEvent(node_name, "notice", sanitise_detail(warning)) for warning in reply.notices]
        return events

    @abstractmethod
    def serialise_round(self) -> str:
        """Return the journal entry of the latest round: one line, from which `replay_round` rebuilds its effects."""

    @abstractmethod
    def replay_round(self, server_round: int, journal_entry: str) -> None:
        """Repeat the effects of a recorded round on this Strategy, without nodes or weights, to resume a run."""

    def get_state(self) -> StateDict:
        """Return the state that `replay_round` cannot rebuild, by its keys in a checkpoint.

        That is the client histories and residuals, the server optimiser's state and the reference model. It is valid
        only after a round that followed `request_client_state`.
        """
        states: dict[str, StateDict] = {
            "nodes": self._client_states.get_state() | {"missed": self._first_missed_rounds},
            "server": self._server_update.state(),
            "wire": {"reference": self.compressor.reference},
        }
        return {f"{prefix}/{name}": values for prefix, state in states.items() for name, values in state.items()}

    def restore_state(self, state: StateDict) -> None:
        """Load the arrays from `get_state`."""
        states: defaultdict[str, StateDict] = defaultdict(dict)
        for key, values in state.items():
            prefix, _, name = key.partition("/")
            states[prefix][name] = values
        self._client_states.restore_state(states["nodes"])
        self._first_missed_rounds[:] = states["nodes"].get("missed", _NOT_MISSED)
        self.compressor.reference = states["wire"]["reference"]
        self._server_update.restore(states["server"])

    # Flower's federated evaluation, which is not used.

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Return no messages: devices store only what they sensed, so the server evaluates, on clean data.

        Flower's loop calls this after every round, so it also raises RunError if a wrapper skipped `aggregate_train`.
        """
        if self._awaits_aggregation:
            raise RunError(
                f"Round {server_round} was not aggregated, so its samples and energy are not recorded. Flower's "
                "privacy wrappers skip a round if any reply is an error or none arrives; Flower's log has the errors."
            )
        return []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        return None
