"""The server's side of model compression: encoding the broadcast, decoding updates, and counting the bytes of both."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from flwr.app import ArrayRecord
from torch import nn

from learning import weights
from learning.quantisation import WireBits, create_codec
from learning.vector import Vector
from strategies.coordination.faults import InvalidReplyError
from strategies.errors import BadInputError
from strategies.protocol.messages import Payload, compute_checksum, to_encoded_record, to_record

MAX_RESIDUALS_MIB = 4096  # a round needs about four times as much memory


class EncodedUpdate(NamedTuple):
    """Updates in the form in which they were transmitted."""

    devices: list[int]  # those that contributed to `payload`
    payload: Payload


class ServerCompressor:
    """Encodes and decodes the payloads of a run.

    With `bits=32`, weights are sent unchanged. With fewer bits, the server and every node keep the same reference
    model, and a broadcast is the quantised difference from it. The reference starts at zero, and the rounding error of
    one broadcast is part of the next one's difference.
    """

    def __init__(self, model: nn.Module, bits: WireBits, device_count: int) -> None:
        self.bits = bits
        self._codec = create_codec(model, bits)  # None in float32
        self.model_mib = weights.compute_size_mib(model)
        if self._codec and device_count * self.model_mib > MAX_RESIDUALS_MIB:
            raise BadInputError(
                f"wire_bits: each of the {device_count:,} devices would keep a residual of {self.model_mib:.3g} MiB, "
                f"and the limit is {MAX_RESIDUALS_MIB:,} MiB in all. Use fewer devices, or wire_bits=32"
            )
        self.value_count = len(weights.flatten_state(model))
        self.reference = np.zeros(self._codec.value_count if self._codec else 0, dtype=np.float32)
        self.previous_reference = self.reference  # before the current round's broadcast
        self.checksum: int | None = None  # of `reference`; None in float32
        self._server_round = 0
        # By device, in the current round. Devices that share a node are counted as if each had its own.
        self.received_bytes = np.zeros(device_count, dtype=np.int64)
        self.sent_bytes = np.zeros(device_count, dtype=np.int64)

    @property
    def is_quantised(self) -> bool:
        return self._codec is not None

    @property
    def size_ratio(self) -> float:
        """The size of a broadcast or an update, divided by the size of the model in float32."""
        return self._codec.size_bytes / 2**20 / self.model_mib if self._codec else 1.0

    def encode_broadcast(self, server_round: int, global_weights: Vector) -> ArrayRecord | None:
        """Advance the reference model towards `global_weights`, and return the encoded change, or None in float32.

        A second call with the same `server_round` replaces the first.
        """
        if not self._codec:
            self.received_bytes[:] = global_weights.nbytes
            return None
        self.received_bytes[:] = self._codec.size_bytes
        if server_round != self._server_round:
            self._server_round = server_round
            self.previous_reference = self.reference
        encoded = self._codec.encode(global_weights - self.previous_reference)
        self.reference = self.previous_reference + self._codec.decode(encoded)
        self.checksum = compute_checksum(self.reference)
        return to_encoded_record(encoded)

    def encode_full_model(self, devices: list[int]) -> ArrayRecord:
        """Return the reference model in float32, and add its size to the bytes that `devices` have received."""
        self.received_bytes[devices] += self.reference.nbytes
        return to_record(self.reference)

    def clear_received_bytes(self, devices: list[int]) -> None:
        """Record that the current round's broadcast was not sent to `devices`."""
        self.received_bytes[devices] = 0

    def validate_payload(self, payload: Payload, sender_count: int) -> None:
        """Raise InvalidReplyError unless `payload` has the dtype and shape of a node with `sender_count` updates."""
        if self._codec:
            expected_dtype = "uint8"
            expected_shape = (sender_count * self._codec.size_bytes,)
        elif sender_count:
            expected_dtype = "float32"
            expected_shape = (self.value_count,)
        else:
            return  # the payload is not used
        if str(payload.dtype) != expected_dtype or payload.shape != expected_shape:
            raise InvalidReplyError(
                f"the update is {payload.dtype} of shape {payload.shape}, "
                f"and should be {expected_dtype} of shape {expected_shape}"
            )

    def extract_update(self, payload: Payload, global_weights: Vector) -> Payload:
        """Return the update in a reply's `payload`. In float32 it holds weights, so `global_weights` is subtracted."""
        if self._codec:
            return payload
        with np.errstate(over="ignore", invalid="ignore"):  # the caller detects divergence
            return payload - global_weights

    def decode_updates(self, payload: Payload) -> Iterable[Vector]:
        """Return the updates of one node: its mean update in float32, or else one for each device that trained."""
        if self._codec:
            return map(self._codec.decode, payload.reshape(-1, self._codec.size_bytes))
        return [payload]

    def split_updates(self, node_updates: Iterable[EncodedUpdate]) -> list[EncodedUpdate]:
        """Split each node's payload into single updates, and record the bytes that each device has sent."""
        updates: list[EncodedUpdate] = []
        for devices, payload in node_updates:
            if self._codec:
                rows = payload.reshape(-1, self._codec.size_bytes)
                updates += [EncodedUpdate([device], row) for device, row in zip(devices, rows, strict=True)]
            elif devices:
                updates.append(EncodedUpdate(devices, payload))
        self.sent_bytes[:] = 0
        for devices, payload in updates:
            self.sent_bytes[devices] = payload.nbytes
        return updates

    def iterate_weighted_updates(
        self, updates: Sequence[EncodedUpdate], sample_counts: Sequence[int]
    ) -> Iterator[Vector]:
        """Yield the terms of the mean update, in which each device is weighted by its entry in `sample_counts`."""
        total_count = sum(sample_counts)
        for devices, payload in updates:
            fraction = np.float32(sum(sample_counts[device] for device in devices) / total_count)
            yield fraction * (self._codec.decode(payload) if self._codec else payload)

    def get_byte_totals(self) -> dict[str, int]:
        """Return the bytes that all devices have received and sent in the current round."""
        return {"received_bytes": int(self.received_bytes.sum()), "sent_bytes": int(self.sent_bytes.sum())}
