"""Decodes the weights that a node receives, and encodes the updates that it returns.

With wire_bits below 32, the server sends quantised differences to a reference model, of which each node keeps a copy.
Each device's update is quantised with error feedback: the residual is added to its next update.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from learning.vector import Vector
from strategies.protocol.messages import (
    RESIDUALS_KEY,
    MessageBody,
    Payload,
    Request,
    StateDict,
    build_resync_request,
    compute_checksum,
    from_record,
    to_encoded_record,
    to_record,
    to_state_record,
)

if TYPE_CHECKING:  # it loads torch
    from learning.quantisation import Codec

# Records in `Context.state`. A deployed node stores them on disk under these names.
_METADATA_RECORD_KEY = "wire"  # the run token, and the last round whose updates were encoded
_REFERENCE_RECORD_KEY = "reference"
_RESIDUALS_RECORD_KEY = "residuals"
_PREVIOUS_RESIDUALS_RECORD_KEY = "residuals_before"  # as they were before that round


class ModelUpdates(NamedTuple):
    """The updates of the devices that trained. A client fills in only the field that its wire_bits needs."""

    mean: Vector  # for float32; it may be empty if no device trained
    by_device: dict[int, Vector]  # for a codec, since a quantised mean would depend on which devices share a node


def process_request(
    request: Request,
    payload: Payload,
    run_round: Callable[[Vector], tuple[MessageBody, ModelUpdates]],
    codec: "Codec | None",
    state: RecordDict,
) -> RecordDict:
    """Decode `payload`, run the round on those weights, and return the content of the reply.

    In float32 the reply holds weights, as Flower expects: those received plus the devices' mean update. With a `codec`
    it holds each device's encoded update, or requests the full model if `payload` cannot be decoded.
    """
    if codec is None:
        reply, updates = run_round(payload)
        return reply.pack(to_record(_apply_update(payload, updates.mean)))

    compressor = ClientCompressor(codec, request, state)
    weights = compressor.decode_weights(payload)
    if weights is None:
        return build_resync_request()
    reply, updates = run_round(weights)
    return reply.pack(to_encoded_record(compressor.encode_updates(updates.by_device)))


def _apply_update(weights: Vector, update: Vector) -> Vector:
    if not update.size:
        return weights
    with np.errstate(over="ignore", invalid="ignore"):  # the server reports divergence
        return weights + update


class ClientCompressor:
    """Decodes and encodes the arrays of one request. Everything that outlasts the request is kept in `state`."""

    def __init__(self, codec: "Codec", request: Request, state: RecordDict) -> None:
        self._codec = codec
        self._request = request
        self._state = state
        metadata = state.config_records.get(_METADATA_RECORD_KEY, ConfigRecord())
        if metadata.get("run_token") != request.run_token:
            _reset_state(state, request.run_token, reference=ArrayRecord(), residuals=ArrayRecord())

    def decode_weights(self, payload: Payload) -> Vector | None:
        """Return the server's reference model, or None if this node's copy is too old to reconstruct it."""
        for reference in self._iterate_candidates(payload):
            if compute_checksum(reference) == self._request.checksum:
                self._state[_REFERENCE_RECORD_KEY] = to_record(reference)
                return reference
        return None

    def _iterate_candidates(self, payload: Payload) -> Iterator[Vector]:
        """Yield each reference model that `payload` can represent."""
        if payload.dtype == np.float32:
            yield payload
            return
        difference = self._codec.decode(payload)
        reference_record = self._state.array_records[_REFERENCE_RECORD_KEY]
        if reference_record:
            previous_reference = from_record(reference_record)
            yield previous_reference + difference
            yield previous_reference  # a repeated round
        yield np.float32(0) + difference  # the first round; the sum turns −0 into 0, as the server's does

    def encode_updates(self, updates: Mapping[int, Vector]) -> Payload:
        """Return the encoded `updates`, concatenated in device order, and store each device's new residual."""
        metadata = self._state.config_records[_METADATA_RECORD_KEY]
        if metadata["round"] != self._request.round:  # a repeated round starts from the same residuals again
            metadata["round"] = self._request.round
            self._state[_PREVIOUS_RESIDUALS_RECORD_KEY] = self._state[_RESIDUALS_RECORD_KEY]
        residuals = dict(self._state.array_records[_PREVIOUS_RESIDUALS_RECORD_KEY])
        encoded = np.empty((len(updates), self._codec.size_bytes), dtype=np.uint8)
        with np.errstate(over="ignore", invalid="ignore"):  # the server reports divergence
            for row, device in enumerate(sorted(updates)):
                key = str(device)
                update = updates[device]
                if key in residuals:
                    update = update + residuals[key].numpy()
                encoded[row] = self._codec.encode(update)
                residual = update - self._codec.decode(encoded[row])
                if not np.isfinite(residual).all():  # it would corrupt every later update
                    residual = np.zeros_like(residual)
                residuals[key] = Array(residual)
        self._state[_RESIDUALS_RECORD_KEY] = ArrayRecord(residuals)
        return encoded.ravel()


def get_residuals(state: RecordDict, devices: list[int]) -> StateDict:
    """Return the residuals of `devices` as one array [device, weight]. The result is empty in float32."""
    if _METADATA_RECORD_KEY not in state:
        return {}
    residuals = state.array_records[_RESIDUALS_RECORD_KEY]
    zeros = np.zeros_like(from_record(state.array_records[_REFERENCE_RECORD_KEY]))
    rows = [residuals[key].numpy() if key in residuals else zeros for key in map(str, devices)]
    return {RESIDUALS_KEY: np.stack(rows)}


def restore_residuals(state: RecordDict, client_state: StateDict, devices: list[int], run_token: str) -> None:
    """Replace the residuals and the reference model in `state` with the server's copy, `client_state`."""
    if RESIDUALS_KEY not in client_state:
        return
    residuals = dict(zip(map(str, devices), client_state[RESIDUALS_KEY], strict=True))
    _reset_state(state, run_token, to_record(client_state["reference"]), to_state_record(residuals))


def _reset_state(state: RecordDict, run_token: str, reference: ArrayRecord, residuals: ArrayRecord) -> None:
    state[_METADATA_RECORD_KEY] = ConfigRecord({"run_token": run_token, "round": 0})
    state[_REFERENCE_RECORD_KEY] = reference
    state[_RESIDUALS_RECORD_KEY] = residuals
