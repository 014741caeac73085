"""A SuperNode's request handling, between Flower's real node state and SuperLink database."""

import socket
import sys
import threading
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
from flwr.app import Message, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID, Status
from flwr.server.superlink.linkstate.sql_linkstate import SqlLinkState
from flwr.supercore.constant import TaskType
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supercore.inflatable.inflatable_utils import ObjectPushError
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.retry import make_simple_http_retry_invoker
from flwr.supercore.run import Run, RunNotRunningException
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.federation import NoOpFederationManager
from flwr.supernode.nodestate import NodeStateFactory

from fedsense.deployment.request_handler import handle_request
from fedsense.deployment.superlink_launcher import get_deliverable_messages
from fedsense.deployment.supernode_launcher import create_retry_invoker
from fedsense.processes import OFFLINE_VARIABLES
from strategies.protocol.messages import to_record
from tests.support.network_namespace import run_offline

NODE_ID = 7


def assign_message_id(message):
    vars(message.metadata)["_message_id"] = message.object_id
    return message


class NodeFixture:
    """A node that has downloaded one request, and the SuperLink to which it uploads."""

    def __init__(self, link):
        self.link = link
        self.run_id = self.link.create_run("a/b", "1", "hash", {}, "@none/default", None, "user", TaskType.SERVER_APP)
        self.state = NodeStateFactory(ObjectStoreFactory()).state()
        self.state.set_node_id(NODE_ID)
        self.state.store_run(Run.create_empty(self.run_id))
        TaskIdentity.run_id = self.run_id
        TaskIdentity.task_id = 1
        TaskIdentity.node_id = SUPERLINK_NODE_ID
        self.request = self.add_request()

    def add_request(self):
        request = assign_message_id(Message(RecordDict(), NODE_ID, "train"))
        self.link.store_messages([request])
        self.state.store_messages([request])
        assert self.state.create_task(task_type=TaskType.CLIENT_APP, run_id=self.run_id, space_id=None, fab_hash="hash")
        return request

    def store_reply(self, omitted_object_count=0):
        """Store a reply in the node's state, as a ClientApp does, and return its objects by id."""
        content = RecordDict({"arrays": to_record(np.arange(9, dtype=np.float32))})
        reply = assign_message_id(Message(content, reply_to=self.request))
        self.state.store_message_and_object_tree(reply, get_object_tree(reply), self.state.start_session(self.run_id))
        objects = {object_id: nested.deflate() for object_id, nested in get_all_nested_objects(reply).items()}
        for object_id in list(objects)[omitted_object_count:]:
            self.state.object_store.put(object_id, objects[object_id])
        return objects

    def send_reply(self, reply, tree, runtime_s):
        session_id = self.link.start_session(self.run_id)
        return set(self.link.store_message_and_object_tree(reply, tree, session_id)[1]), session_id

    def push_object(self, run_id, session_id, object_id, content):
        if not self.link.store_object(run_id, session_id, object_id, content):
            raise ObjectPushError(object_id, run_id, session_id)

    def run_handler(self, client_app_code="", push_object=None):
        command = [sys.executable, "-I", "-c", client_app_code]
        handle_request(command, self.state, self.state.object_store, self.send_reply, push_object or self.push_object)
        assert self.state.get_tasks(statuses=[Status.PENDING, Status.STARTING, Status.RUNNING]) == []
        assert len(self.state.object_store) == 0
        assert self.state.get_messages(dst_node_id=NODE_ID) == []

    def get_deliverable_replies(self):
        return get_deliverable_messages(self.link, dst_node_id=SUPERLINK_NODE_ID, run_id=self.run_id)

    def read_only_reply(self):
        """Return the serialised root object of the one reply that the ServerApp can pull."""
        (reply,) = self.get_deliverable_replies()
        assert reply.metadata.reply_to_message_id == self.request.metadata.message_id
        return self.link.object_store.get(reply.metadata.message_id)


@pytest.fixture(scope="module")
def link(tmp_path_factory):
    database = tmp_path_factory.mktemp("superlink") / "superlink.db"
    state = SqlLinkState(str(database), NoOpFederationManager(), ObjectStoreFactory().store())
    state.initialize()
    return state


@pytest.fixture
def node(link):
    node = NodeFixture(link)
    yield node
    link.cleanup_run(node.run_id)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("client_app_code", "expected_cause"),
    [
        ("import os; os.kill(os.getpid(), 9)", b"killed by SIGKILL"),
        ("import os; os.kill(os.getpid(), 15)", b"killed by signal 15"),
        ("raise SystemExit(3)", b"exited with code 3"),
        ("", b"exited with code 0"),
    ],
)
def test_a_client_app_that_ends_without_a_reply_yields_an_error_with_the_cause(node, client_app_code, expected_cause):
    node.run_handler(client_app_code)
    assert expected_cause in node.read_only_reply()


def test_a_partly_stored_reply_is_replaced_by_an_error(node):
    node.store_reply(omitted_object_count=1)
    node.run_handler("import os; os.kill(os.getpid(), 9)")
    assert b"killed by SIGKILL" in node.read_only_reply()


def test_a_complete_reply_counts_even_if_the_client_app_is_then_killed(node):
    objects = node.store_reply()
    node.run_handler("import os; os.kill(os.getpid(), 9)")
    assert node.read_only_reply() in objects.values()


@pytest.mark.slow
def test_the_children_of_a_killed_client_app_are_killed(node):
    node.run_handler(
        "import os, pathlib, subprocess\n"
        "pathlib.Path('pid').write_text(str(subprocess.Popen(['sleep', '60']).pid))\n"
        "os.kill(os.getpid(), 9)"
    )
    pid = int(Path("pid").read_text())
    children = [process for process in psutil.process_iter() if process.pid == pid]
    _, alive = psutil.wait_procs(children, timeout=2)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_only_the_newest_request_is_run(node):
    node.request = node.add_request()
    node.run_handler("open('starts', 'a').write('x')")
    assert Path("starts").read_text() == "x"
    assert b"exited with code 0" in node.read_only_reply()


def test_an_upload_resumes_after_a_lost_response_and_is_hidden_until_complete(node, monkeypatch):
    def push_first_object_twice(*arguments):
        deliverable_counts.append(len(node.get_deliverable_replies()))
        node.push_object(*arguments)
        if len(deliverable_counts) == 1:
            node.push_object(*arguments)

    monkeypatch.setattr("flwr.supercore.inflatable.inflatable_utils.get_num_workers", lambda _: 1)
    deliverable_counts = []
    objects = node.store_reply()
    node.run_handler(push_object=push_first_object_twice)
    assert deliverable_counts == [0] * len(objects)
    assert node.read_only_reply() in objects.values()
    assert {object_id: node.link.object_store.get(object_id) for object_id in objects} == objects


@pytest.mark.parametrize(
    "error", [ObjectPushError("id", 1, "session"), httpx.HTTPStatusError("413", request=None, response=None)]
)
def test_a_rejected_upload_yields_an_error_reply(node, error):
    def reject_reply(run_id, session_id, object_id, content):
        if object_id in objects:
            raise error
        node.push_object(run_id, session_id, object_id, content)

    objects = node.store_reply()
    node.run_handler(push_object=reject_reply)
    assert b"the upload of its reply failed" in node.read_only_reply()


def test_the_reply_to_a_finished_run_is_discarded(node):
    def reject_run(*_):
        raise RunNotRunningException

    node.store_reply()
    node.run_handler(push_object=reject_run)
    assert node.get_deliverable_replies() == []


@pytest.mark.parametrize(
    ("error", "expected_fatal"),
    [
        (httpx.ConnectTimeout("_ssl.c:1063: The handshake operation timed out"), False),
        (httpx.ConnectError("[Errno 101] Network is unreachable"), False),
        (httpx.ConnectError("[SSL: CERTIFICATE_VERIFY_FAILED] certificate verify failed"), True),
    ],
)
def test_a_tls_error_is_retried_if_an_outage_causes_it(error, expected_fatal):
    assert create_retry_invoker().should_giveup(error) == expected_fatal


def test_a_connection_that_closes_during_the_tls_handshake_is_retried():
    def close_after_client_hello():
        with listener.accept()[0] as connection:
            connection.recv(65536)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=close_after_client_hello).start()
        with pytest.raises(httpx.ConnectError) as raised:
            httpx.get(f"https://127.0.0.1:{listener.getsockname()[1]}", trust_env=False)
    assert make_simple_http_retry_invoker().should_giveup(raised.value)
    assert not create_retry_invoker().should_giveup(raised.value)


SUPERNODE_WITH_FAILING_MAIN_LOOP = """
from flwr.supernode.cli import flower_supernode as entry_point
entry_point.__globals__["start_client_internal"] = lambda **_: print("main loop ended")
entry_point()
"""


@pytest.mark.slow
def test_a_supernode_exits_when_its_main_loop_ends(tmp_path):
    Path("supernode.py").write_text(SUPERNODE_WITH_FAILING_MAIN_LOOP)
    options = "--host=127.0.0.1 --port=9094 --insecure"
    script = f"timeout 100 python -m fedsense.deployment.supernode_launcher supernode.py {options}"
    result = run_offline(script, tmp_path, OFFLINE_VARIABLES)
    assert (result.status, result.outbound) == (0, 0), result.output
    assert "main loop ended" in result.output
