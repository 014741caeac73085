"""The Flower mods around the ClientApp's handlers, from the outermost to the innermost."""

import fcntl
import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import safetensors.numpy
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from client_app.compression import get_residuals, restore_residuals
from client_app.sensing_history import HISTORY_RECORD_KEY
from strategies.common.filesystem import replace_file, try_lock
from strategies.common.gc_tuning import raise_gc_threshold, restore_gc_threshold
from strategies.protocol.messages import (
    BODY_KEY,
    CLIENT_STATE_KEY,
    STATE_REQUEST_KEY,
    StateRequest,
    build_fingerprint_content,
    describe_code_mismatch,
    from_state_record,
    is_resync_request,
    read_histories,
    to_state_record,
    write_histories,
)
from strategies.protocol.node_capabilities import DEVICE_KEY, STATE_KEY

_MAX_STATE_FILES = 2  # one for each of the most recent runs
_HISTORY_PREFIX = f"{HISTORY_RECORD_KEY}."  # of the history's arrays in messages and checkpoints


def tune_gc_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Run the garbage collector rarely during a process's first message, whose handler may import torch."""
    raise_gc_threshold()
    reply = call_next(message, context)
    restore_gc_threshold()
    return reply


def check_fingerprint_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Reply with only this node's code fingerprint if the server's differs, so that the server can report both."""
    if describe_code_mismatch(message.content):
        return Message(build_fingerprint_content(), reply_to=message)
    return call_next(message, context)


def lock_round_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Allow one round at a time on a real device, by killing the process of an earlier round.

    Flower leaves that process running when its run is stopped. It would keep the camera open, or ingest the images
    that are meant for this run. Killing it loses no stored sample.
    """
    if not {DEVICE_KEY, STATE_KEY} <= context.node_config.keys():
        return call_next(message, context)
    with Path(str(context.node_config[STATE_KEY]), "round.lock").open("a+") as lock_file:
        if not try_lock(lock_file):
            lock_file.seek(0)
            with suppress(ValueError, ProcessLookupError):  # the owner has not yet written its PID, or has exited
                os.kill(int(lock_file.read()), signal.SIGKILL)
            fcntl.flock(lock_file, fcntl.LOCK_EX)
        lock_file.truncate(0)
        print(os.getpid(), file=lock_file, flush=True)
        try:
            return call_next(message, context)
        finally:
            lock_file.truncate(0)


def persist_state_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Keep a deployed node's `Context.state` on its disk.

    Flower's copy is lost on a restart, and sometimes when it is large. If the file is lost too, no sample is: the
    server then sends the sensing histories and the full model.
    """
    if STATE_KEY not in context.node_config:
        return call_next(message, context)
    state_directory = Path(str(context.node_config[STATE_KEY]))
    state_file = state_directory / f"run-{context.run_id}.safetensors"
    context.state = _read_state(state_file) if state_file.exists() else RecordDict()
    try:
        reply = call_next(message, context)
        if context.state:
            replace_file(state_file, _serialise_state(context.state), durable=True)
    finally:
        context.state = RecordDict()
    _delete_old_state_files(state_directory)
    return reply


def _serialise_state(state: RecordDict) -> bytes:
    records = state.array_records
    arrays = {f"{name}/{key}": array.numpy() for name, record in records.items() for key, array in record.items()}
    array_keys = {name: list(record) for name, record in records.items()}
    configs = {name: dict(record) for name, record in state.config_records.items()}
    return safetensors.numpy.save(arrays, {"arrays": json.dumps(array_keys), "configs": json.dumps(configs)})


def _read_state(state_file: Path) -> RecordDict:
    state = RecordDict()
    with safetensors.safe_open(state_file, "numpy") as reader:
        metadata = reader.metadata()
        for name, values in json.loads(metadata["configs"]).items():
            state[name] = ConfigRecord(values)
        for name, keys in json.loads(metadata["arrays"]).items():
            state[name] = ArrayRecord({key: Array(reader.get_tensor(f"{name}/{key}")) for key in keys})
    return state


def _delete_old_state_files(state_directory: Path) -> None:
    newest_first = sorted(state_directory.glob("run-*.safetensors"), key=lambda file: -file.stat().st_mtime_ns)
    for file in newest_first[_MAX_STATE_FILES:]:
        file.unlink(missing_ok=True)


def sync_state_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Return the client state to the server for a checkpoint, and restore it from there when a run resumes.

    The state consists of the devices' sensing histories and quantisation residuals. It never includes a sample.
    """
    request_json = message.content.config_records[BODY_KEY].get(STATE_REQUEST_KEY)
    if request_json is None:
        return call_next(message, context)
    request = StateRequest.model_validate_json(str(request_json))
    _restore_state(request, message.content, context.state)
    reply = call_next(message, context)
    if not is_resync_request(reply.content):
        _attach_state(request, reply.content, context.state)
    return reply


def _restore_state(request: StateRequest, content: RecordDict, state: RecordDict) -> None:
    """Replace the histories and residuals in `state` with those that the request's `content` carries."""
    if CLIENT_STATE_KEY in content:
        client_state = from_state_record(content.array_records[CLIENT_STATE_KEY])
        restore_residuals(state, client_state, request.devices, request.run_token)
    histories = read_histories(content)
    if histories is not None:
        state.pop(HISTORY_RECORD_KEY, None)  # it may have rounds that the server has not recorded
    if histories:
        arrays = {name.removeprefix(_HISTORY_PREFIX): array for name, array in histories.items()}
        state[HISTORY_RECORD_KEY] = to_state_record(arrays)


def _attach_state(request: StateRequest, content: RecordDict, state: RecordDict) -> None:
    """Add the requested histories and residuals from `state` to the reply's `content`."""
    if request.return_histories and HISTORY_RECORD_KEY in state:
        arrays = from_state_record(state.array_records[HISTORY_RECORD_KEY])
        write_histories(content, {_HISTORY_PREFIX + name: array for name, array in arrays.items()})
    if request.return_residuals:
        residuals = get_residuals(state, request.devices)
        if residuals:
            content[CLIENT_STATE_KEY] = to_state_record(residuals)
