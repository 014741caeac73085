"""The local engine: runs the ServerApp and one node in this process."""

from collections.abc import Iterable
from pathlib import Path
from uuid import uuid4

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid
from flwr.supercore.run import Run  # private, as is TaskIdentity, so pyproject.toml pins Flower's minor version
from flwr.supercore.task_identity import TaskIdentity

import client_app.app
import server_app.app
from server_app.config.run_config import COMPOSED_KEY, RunConfig

_RUN_ID = 1
_TASK_ID = 1
_SERVER_NODE_ID = 1


class LocalGrid(Grid):
    """A Grid that calls the ClientApp synchronously, so its exceptions propagate with their traceback."""

    def __init__(self, app: ClientApp, node_count: int = 1) -> None:
        # A Message cannot be created until these are set.
        TaskIdentity.run_id = _RUN_ID
        TaskIdentity.task_id = _TASK_ID
        TaskIdentity.node_id = _SERVER_NODE_ID
        self._app = app
        self._run = Run.create_empty(_RUN_ID)
        node_ids = range(_SERVER_NODE_ID + 1, _SERVER_NODE_ID + 1 + node_count)
        self._contexts = {node_id: Context(_RUN_ID, node_id, {}, RecordDict(), {}) for node_id in node_ids}
        self._replies: dict[str, Message] = {}

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        message_ids = []
        for message in messages:
            message_id = uuid4().hex
            vars(message.metadata)["_message_id"] = message_id  # as Flower's in-memory Grid does
            self._replies[message_id] = self._app(message, self._contexts[message.metadata.dst_node_id])
            message_ids.append(message_id)
        return message_ids

    def pull_messages(
        self, reply_to_message_ids: Iterable[str] | None = None, *, message_ids: Iterable[str] | None = None
    ) -> list[Message]:
        requested_ids = message_ids if reply_to_message_ids is None else reply_to_message_ids
        if requested_ids is None:
            requested_ids = self._replies
        return [self._replies.pop(message_id) for message_id in list(requested_ids)]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))


def run_locally(config: RunConfig) -> Path:
    """Train in this process, and return the run directory."""
    context = Context(_RUN_ID, _SERVER_NODE_ID, {}, RecordDict(), {COMPOSED_KEY: config.model_dump_json()})
    server_app.app.app(LocalGrid(client_app.app.app), context)
    return Path(str(context.state.config_records["run"]["folder"]))
