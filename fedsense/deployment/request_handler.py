"""A SuperNode's handling of one downloaded request: run the ClientApp process, then upload its reply or an error.

Flower's SuperExec does not wait for the processes that it starts, so one that is killed yields no reply at all.
"""

import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from logging import ERROR, INFO

import httpx
from flwr.app import Error, Message
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode, Status, SubStatus
from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore import log
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.inflatable.inflatable_utils import ObjectPushError, push_object_contents_from_iterable
from flwr.supercore.object_store import ObjectStore
from flwr.supercore.run import RunNotRunningException
from flwr.supernode.nodestate import NodeState
from flwr.supernode.start_client_internal import _insert_message

# (reply, its objects, ClientApp runtime in seconds) -> (ids of the objects to upload, upload session id)
SendMessage = Callable[[Message, ObjectTree, float], tuple[set[str], str]]
PushObject = Callable[[int, str, str, bytes], None]  # (run id, upload session id, object id, content)


def handle_request(
    command: Sequence[str], state: NodeState, object_store: ObjectStore, send: SendMessage, push_object: PushObject
) -> None:
    """Answer the newest request in `state`, and clear it. Flower passes the arguments after `command` by name.

    Args:
        command: The ClientApp's command line, without `--token`.
    """
    requests = state.get_messages(dst_node_id=state.get_node_id())
    task_ids = [task.task_id for task in state.get_tasks(statuses=[Status.PENDING], order_by="pending_at")]
    try:
        if requests and task_ids:  # else the request expired during its download
            _cancel_messages(state, requests[:-1])  # left by a run that ended during their download
            exit_code = _run_client_app(command, state, task_ids[-1])
            reply = _find_complete_reply(state, requests[-1])
            if reply is None:
                reply = _store_error_reply(state, requests[-1], _describe_exit(exit_code))
            _deliver_reply(state, requests[-1], reply, partial(_upload_reply, object_store, send, push_object))
    except RunNotRunningException:
        log(INFO, "The run has ended, so its reply is discarded.")
    finally:
        _cancel_messages(state, [*requests, *state.get_messages(dst_node_id=SUPERLINK_NODE_ID)])
        for task_id in task_ids:
            state.finish_task(task_id, SubStatus.FAILED, "")  # no effect on one that its ClientApp has finished


def _run_client_app(command: Sequence[str], state: NodeState, task_id: int) -> int:
    """Run the ClientApp process for the task, and return its exit code, which is negative for a signal."""
    while True:
        process = subprocess.Popen([*command, f"--token={state.claim_task(task_id)}"], process_group=0)
        exit_code = process.wait()
        if exit_code < 0:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # its children, which may hold the camera or the device's lock
            return exit_code
        # A process that takes over 30 s to start finds its token expired and the task pending. Flower then retries.
        if not state.get_tasks(task_ids=[task_id], statuses=[Status.PENDING]):
            return exit_code


def _describe_exit(exit_code: int) -> str:
    if exit_code == -signal.SIGKILL:
        return "the ClientApp process was killed by SIGKILL, as happens when the node runs out of memory"
    if exit_code < 0:
        return f"the ClientApp process was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"the ClientApp process exited with code {exit_code} before replying; see the node's log"


def _find_complete_reply(state: NodeState, request: Message) -> Message | None:
    """Return the reply to `request`, unless the ClientApp ended before it had stored all of its objects."""
    request_ids = [request.metadata.message_id]
    for reply in state.get_messages(dst_node_id=SUPERLINK_NODE_ID, reply_to_message_ids=request_ids):
        tree = state.object_store.get_object_tree(reply.metadata.message_id)
        if all(state.object_store.get(subtree.object_id) for subtree in iterate_object_tree(tree)):
            return reply
    return None


def _store_error_reply(state: NodeState, request: Message, reason: str) -> Message:
    log(ERROR, "Request %s failed: %s", request.metadata.message_id, reason)
    reply = Message(Error(ErrorCode.UNKNOWN, reason), reply_to=request)
    _insert_message(reply, request, state, state.object_store)
    return reply


def _deliver_reply(
    state: NodeState, request: Message, reply: Message, upload: Callable[[Message, float], None]
) -> None:
    """Upload `reply`, or an error reply with the cause if the server rejects it."""
    log(INFO, "Sending: %s message (ID: %s)", reply.metadata.message_type, reply.metadata.message_id)
    runtime_s = 0.0 if reply.has_error() else state.get_message_processing_duration(request.metadata.message_id)
    try:
        upload(reply, runtime_s)
    except (httpx.HTTPError, ObjectPushError) as error:
        upload(_store_error_reply(state, request, f"the upload of its reply failed: {error}"), 0.0)
    else:
        log(INFO, "Sent successfully")


def _upload_reply(
    object_store: ObjectStore, send: SendMessage, push_object: PushObject, reply: Message, runtime_s: float
) -> None:
    """Upload `reply`, in a new session after each rejected object, for as long as the sessions make progress.

    If a link outage drops the response to an object, Flower sends it again and the SuperLink rejects the duplicate.
    """
    tree = object_store.get_object_tree(reply.metadata.message_id)
    missing_ids, session_id = send(reply, tree, runtime_s)
    while True:
        contents = [(object_id, object_store.get(object_id) or b"") for object_id in missing_ids]
        try:
            push_object_contents_from_iterable(contents, partial(push_object, reply.metadata.run_id, session_id))
            return
        except ObjectPushError:
            missing_ids, session_id = send(reply, tree, 0.0)
            if len(missing_ids) >= len(contents):
                raise


def _cancel_messages(state: NodeState, messages: Sequence[Message]) -> None:
    state.cancel_messages(message_ids=[message.metadata.message_id for message in messages])
