"""Validation of a round's replies: which reports are recorded, and which updates are aggregated."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median_low
from typing import Any

import numpy as np
from flwr.app import RecordDict
from numpy.typing import NDArray

from learning.vector import Vector
from strategies.coordination.client_state_store import ClientStateStore
from strategies.coordination.compression import ServerCompressor
from strategies.coordination.faults import DivergedUpdateError, InvalidReplyError, NodeError
from strategies.errors import format_error
from strategies.protocol.messages import Payload, Reply, Request

# Assumed limits on the norm of an update, as multiples of the round's median and of the norm of the global weights.
_MAX_NORM_OVER_MEDIAN = 20
_MAX_NORM_OVER_WEIGHTS = 1000

_CLIPPING_TOLERANCE = 1.001  # Flower accumulates a norm in float32


@dataclass(frozen=True)
class UpdateLimits[RequestT: Request, ReplyT: Reply[Any]]:
    """The additional checks of a deployed node's reply.

    A simulation cannot continue without a node, so it checks only the mean update, which is cheaper.
    """

    validate_reports: Callable[[RequestT, ReplyT], None]  # raises InvalidReplyError
    max_loss: float
    trainable_mask: NDArray[np.bool_]

    def compute_norm(self, vector: Vector) -> float:
        """Return the L2 norm without buffers, which have other scales, or NaN if any value is not finite."""
        if not np.isfinite(vector).all():
            return math.nan
        with np.errstate(over="ignore"):
            return float(np.linalg.norm(vector[self.trainable_mask]))


class ReplyValidator[RequestT: Request, ReplyT: Reply[Any]]:
    """Validates the replies of one round, and holds the valid ones by node index.

    Args:
        global_weights: The weights with which the round started.
        limits: None in a simulation.
        clipping_norm: The L2 norm to which nodes must have clipped their updates, if any.
    """

    def __init__(
        self,
        reply_type: type[ReplyT],
        compressor: ServerCompressor,
        client_states: ClientStateStore,
        global_weights: Vector,
        limits: UpdateLimits[RequestT, ReplyT] | None,
        clipping_norm: float | None,
    ) -> None:
        self.replies: dict[int, ReplyT] = {}  # with valid reports, even if the update is rejected
        self.updates: dict[int, Payload] = {}  # valid for aggregation
        self._reply_type = reply_type
        self._compressor = compressor
        self._client_states = client_states
        self._global_weights = global_weights
        self._limits = limits
        self._clipping_norm = clipping_norm
        self._update_norms: dict[int, float] = {}  # the largest of each node

    def add_reply(self, node_index: int, devices: list[int], request: RequestT, content: RecordDict) -> None:
        """Add a node's reply to `replies` and its update to `updates`. Raise InvalidReplyError if either is invalid."""
        try:
            reply, payload = self._reply_type.unpack(content)
            self._validate_reports(devices, request, reply)
            self._client_states.read_reply(content, devices, request.round)
        except (EOFError, KeyError, TypeError, ValueError) as error:
            raise InvalidReplyError(f"the reply cannot be read: {format_error(error)}") from error
        self.replies[node_index] = reply

        sender_count = sum(report.trained > 0 for report in reply.reports)
        self._compressor.validate_payload(payload, sender_count)
        if sender_count:
            payload = self._compressor.extract_update(payload, self._global_weights)
            self._validate_clipping(payload)
            self._validate_update(node_index, reply, payload)
        self.updates[node_index] = payload

    def reject_outliers(self) -> dict[int, NodeError]:
        """Remove the updates that would dominate the model, and return their faults by node index.

        Such an update's norm exceeds that of the global weights, and is far above the round's median or that norm.
        """
        if not (self._limits and self._update_norms):
            return {}
        weights_norm = max(self._limits.compute_norm(self._global_weights), 1)
        median_norm = median_low(self._update_norms.values())
        max_norm = min(max(weights_norm, _MAX_NORM_OVER_MEDIAN * median_norm), _MAX_NORM_OVER_WEIGHTS * weights_norm)
        outlier_indices = [node_index for node_index, norm in self._update_norms.items() if norm > max_norm]
        for node_index in outlier_indices:
            self.updates.pop(node_index, None)
        return {node_index: DivergedUpdateError() for node_index in outlier_indices}

    def _validate_reports(self, devices: list[int], request: RequestT, reply: ReplyT) -> None:
        reported_devices = [report.device for report in reply.reports]
        if reported_devices != devices:
            raise InvalidReplyError(f"the node reports on the devices {reported_devices}, but hosts {devices}")
        if self._limits:
            self._limits.validate_reports(request, reply)

    def _validate_clipping(self, update: Vector) -> None:
        """Reject an update above the clipping norm, since Flower's client-side wrappers assume that there is none."""
        if self._clipping_norm is None:
            return
        # The node added its clipped update to the global weights, which rounded it.
        rounding_error = np.finfo(np.float32).eps * np.linalg.norm(self._global_weights)
        with np.errstate(over="ignore"):
            update_norm = np.linalg.norm(update)
        if update_norm > _CLIPPING_TOLERANCE * self._clipping_norm + rounding_error:
            raise InvalidReplyError(
                f"the update has L2 norm {update_norm:.4g}, above clipping_norm={self._clipping_norm:.4g}. Client-side "
                "clipping needs Flower's fixedclipping_mod or adaptiveclipping_mod as the ClientApp's first mod"
            )

    def _validate_update(self, node_index: int, reply: ReplyT, payload: Payload) -> None:
        """Reject an update that is not finite or whose loss is too large, and record the norm of any other."""
        if not self._limits:
            return
        norms = [self._limits.compute_norm(update) for update in self._compressor.decode_updates(payload)]
        has_valid_losses = all(abs(report.train_loss) < self._limits.max_loss for report in reply.reports)
        if not (has_valid_losses and np.isfinite(norms).all()):
            raise DivergedUpdateError
        self._update_norms[node_index] = max(norms)
