"""Usage: superlink_launcher.py FLOWER_SUPERLINK_SCRIPT OPTIONS...

Runs Flower's SuperLink with a longer database timeout, and with uploads that survive a link outage.
"""

import runpy
import sqlite3
import sys
from typing import Any

from flwr.app import Message
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.supercore.corestate import sql_corestate
from flwr.supercore.corestate.sql_corestate import SqlCoreState
from flwr.supercore.state.schema.corestate_models import ObjectPushSession, ObjectPushSessionRoot
from sqlalchemy import Pool, event, select

_BUSY_TIMEOUT_S = 120
_UPLOAD_TTL_S = 365 * 24 * 3600  # the SuperLink deletes an abandoned upload when its run ends

_get_all_messages = SqlCoreState.get_messages


def set_busy_timeout(connection: sqlite3.Connection, *_: object) -> None:
    """Replace Flower's 5 s, after which a request fails and ends the run. Storing a large model can take longer."""
    connection.execute(f"PRAGMA busy_timeout = {1000 * _BUSY_TIMEOUT_S}").close()


def get_deliverable_messages(state: SqlCoreState, *, dst_node_id: int, **filters: Any) -> list[Message]:
    """Return the messages for `dst_node_id`, without the replies whose upload is incomplete.

    `Grid.pull_messages` blocks on such a reply until its upload resumes or expires, whatever the round's deadline.
    """
    messages = _get_all_messages(state, dst_node_id=dst_node_id, **filters)
    if dst_node_id != SUPERLINK_NODE_ID or not messages:
        return messages
    query = select(ObjectPushSessionRoot.root_object_id).join(ObjectPushSession)
    with state.session() as session:
        incomplete_ids = set(session.scalars(query.where(ObjectPushSession.pending_count > 0)))
    return [message for message in messages if message.metadata.message_id not in incomplete_ids]


def main() -> None:
    event.listen(Pool, "checkout", set_busy_timeout)  # later than "connect", at which Flower sets its own timeout
    vars(sql_corestate)["OBJECT_PUSH_SESSION_TTL_SECONDS"] = _UPLOAD_TTL_S  # Flower's 180 s would lose the reply
    SqlCoreState.get_messages = get_deliverable_messages  # type: ignore[method-assign, assignment]
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
