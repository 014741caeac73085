"""The server's copy of the client state: each device's sensing history and quantisation residual, but no samples."""

from typing import Any

import numpy as np
from flwr.app import RecordDict
from numpy.typing import NDArray

from learning.vector import Vector
from strategies.coordination.faults import InvalidReplyError
from strategies.protocol.messages import (
    BODY_KEY,
    CLIENT_STATE_KEY,
    RESIDUALS_KEY,
    STATE_REQUEST_KEY,
    StateDict,
    StateRequest,
    from_state_record,
    read_histories,
    to_state_record,
    write_histories,
)

# The arrays of a sensing history, by their names in messages and checkpoints.
_HISTORY_DTYPES = {"ledger.totals": np.int64, "ledger.sensors": np.int16, "ledger.variances": np.float32}
_NEVER_REPORTED = -1  # fills the history of a device from which there is no reply yet


class ClientStateStore:
    """Collects the client state for a checkpoint, and returns it to the nodes when the run resumes.

    Args:
        value_count: The length of a residual.
        sync_every_round: Whether every request and reply carries the histories. The server's copy is then
            authoritative, so a simulated device stores exactly the samples of the recorded rounds, even if its node
            has failed in between.
    """

    def __init__(self, device_count: int, value_count: int, run_token: str, *, sync_every_round: bool) -> None:
        self._device_count = device_count
        self._value_count = value_count
        self._run_token = run_token
        self._sync_every_round = sync_every_round
        self._is_collecting = False
        self._histories: StateDict = {}  # each array is indexed by [device, round]
        self._residuals: dict[int, Vector] = {}  # by device, from the current round's replies
        self._pending_restores: dict[int, Vector | None] = {}  # by device that has yet to get its state: its residual

    def begin_round(self, *, collect_state: bool) -> None:
        """Start a round. With `collect_state`, its requests ask for the complete client state."""
        self._is_collecting = collect_state
        self._residuals = {}

    def write_request(self, content: RecordDict, devices: list[int], reference: Vector) -> None:
        """Add to a node's request which state it must return, and any state that it must restore.

        Args:
            reference: The reference model before this round's broadcast, which is restored with the residuals.
        """
        sends_state = self._sync_every_round or devices[0] in self._pending_restores
        if sends_state or self._is_collecting:
            state_request = StateRequest(
                devices=devices,
                run_token=self._run_token,
                return_histories=self._is_collecting or self._sync_every_round,
                return_residuals=self._is_collecting,
            )
            content.config_records[BODY_KEY][STATE_REQUEST_KEY] = state_request.model_dump_json()
        if sends_state:
            write_histories(content, {name: rows[devices] for name, rows in self._histories.items()})
            restored = (self._pending_restores.get(device) for device in devices)
            residuals = [residual for residual in restored if residual is not None]
            if residuals:
                state = {RESIDUALS_KEY: np.stack(residuals), "reference": reference}
                content[CLIENT_STATE_KEY] = to_state_record(state)

    def read_reply(self, content: RecordDict, devices: list[int], server_round: int) -> None:
        """Store the client state in a node's reply. Raise InvalidReplyError if it is malformed."""
        state = read_histories(content) or {}
        if CLIENT_STATE_KEY in content:
            state |= from_state_record(content.array_records[CLIENT_STATE_KEY])
        self._validate_state(state, len(devices), server_round)
        if RESIDUALS_KEY in state:
            self._residuals.update(zip(devices, state.pop(RESIDUALS_KEY), strict=True))
        for name, rows in state.items():
            self._extend_history(name, rows)
            self._histories[name][devices] = rows
        for device in devices:
            self._pending_restores.pop(device, None)

    def get_state(self) -> StateDict:
        """Return the arrays for a checkpoint. An absent device has its last reported history and a zero residual."""
        residuals = {device: residual for device, residual in self._pending_restores.items() if residual is not None}
        residuals |= self._residuals
        if not residuals:
            return dict(self._histories)
        zeros = np.zeros(self._value_count, dtype=np.float32)
        rows = [residuals.get(device, zeros) for device in range(self._device_count)]
        return self._histories | {RESIDUALS_KEY: np.stack(rows)}

    def restore_state(self, state: StateDict) -> None:
        """Load the arrays from `get_state`. Each device gets its state with every request until it replies."""
        self._histories = {name: rows.copy() for name, rows in state.items() if name in _HISTORY_DTYPES}
        if RESIDUALS_KEY in state:
            self._pending_restores = dict(enumerate(state[RESIDUALS_KEY]))
        else:
            self._pending_restores = dict.fromkeys(range(self._device_count))

    def _validate_state(self, state: StateDict, row_count: int, server_round: int) -> None:
        expected_layouts: dict[str, tuple[np.dtype[Any], tuple[int, int]]] = {
            name: (np.dtype(dtype), (row_count, server_round + 1)) for name, dtype in _HISTORY_DTYPES.items()
        }
        expected_layouts[RESIDUALS_KEY] = (np.dtype(np.float32), (row_count, self._value_count))
        if any(expected_layouts.get(name) != (rows.dtype, rows.shape) for name, rows in state.items()):
            raise InvalidReplyError("the client state for the checkpoint has the wrong shape")

    def _extend_history(self, name: str, new_rows: NDArray[Any]) -> None:
        """Give the array `name` the column count of `new_rows`. Repeating its last column adds no samples."""
        column_count = new_rows.shape[1]
        history = self._histories.get(name)
        if history is None:
            self._histories[name] = np.full((self._device_count, column_count), _NEVER_REPORTED, dtype=new_rows.dtype)
        elif column_count != history.shape[1]:
            self._histories[name] = np.pad(history, ((0, 0), (0, column_count - history.shape[1])), mode="edge")
