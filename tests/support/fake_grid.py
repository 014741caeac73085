"""A deployed fleet in the test process: the real ServerApp and ClientApp, with fault injection."""

import math
from pathlib import Path
from unittest.mock import DEFAULT, Mock, patch

from flwr.app import RecordDict
from flwr.proto.node_pb2 import NodeInfo
from flwr.supernode.runtime import run_clientapp

import client_app.app
from fedsense.engines.local import LocalGrid
from server_app.config.composition import compose_config
from server_app.config.run_config import load_run_config
from server_app.deployment import prepare_deployment
from server_app.training_loop import TrainingLoop
from tests.support.run_files import read_table

# What Flower's ClientApp process uses for I/O and for its lifecycle.
_MOCKED_RUNTIME_NAMES = (
    "HeartbeatSender",
    "RuntimeHttpClient",
    "event",
    "flwr_exit",
    "get_load_client_app_fn",
    "get_project_dir",
    "install_from_fab",
    "log",
    "pull_task_input",
    "push_message",
    "register_signal_handlers",
)


def create_error_reply(message, error):
    """Return the reply that Flower's ClientApp process builds when the app raises `error` for `message`."""
    with patch.multiple(run_clientapp, **dict.fromkeys(_MOCKED_RUNTIME_NAMES, DEFAULT)) as mocks:
        mocks["pull_task_input"].return_value = (message, Mock(), Mock(), Mock())
        load_client_app = mocks["get_load_client_app_fn"].return_value
        load_client_app.return_value = Mock(side_effect=error)
        run_clientapp.run_clientapp("unused", "token", insecure=True, runtime_dependency_install=False)
    _, reply, _ = mocks["push_message"].call_args.args
    return reply


def _inject_no_fault(node_name, round_number, message, handle):
    return handle()


class FakeGrid(LocalGrid):
    """A deployment's Grid with the nodes node-0, node-1 and so on.

    Each node uses the directory with its name, and is a real device if that holds a device.toml.

    Args:
        inject_fault: Called as `inject_fault(node_name, round_number, message, handle)` for each train message, where
            `handle()` runs the ClientApp. It returns the reply. If that is None, the node sends nothing and answers no
            probe until it restarts.

    Attributes:
        offline: The names of the nodes that have signed off.
        activation_times: The `last_activated_at` of a node, by name. Changing it restarts the node.
        blocked_activations: By name, the activation time at which a node left a message unanswered.
        message_log: Every request and reply, except those of probes.
        on_poll: Called whenever the server reads the node list.
    """

    def __init__(self, node_count=3, inject_fault=_inject_no_fault):
        super().__init__(self._handle_message, node_count)
        self.names = {node_id: f"node-{index}" for index, node_id in enumerate(self._contexts)}
        self.inject_fault = inject_fault
        self.offline = set()
        self.activation_times = {}
        self.blocked_activations = {}
        self.message_log = []
        self.on_poll = lambda: None

    def run_training(self, *overrides):
        """Run a deployed training on these nodes, and return its run directory."""
        config = load_run_config(compose_config(overrides))
        return TrainingLoop(*prepare_deployment(config, self)).run(self)

    def deliver_replies(self, replies_by_request_id):
        """Make replies available to the server that their nodes had withheld."""
        self._replies |= replies_by_request_id

    def get_nodes(self):
        self.on_poll()
        return [
            NodeInfo(
                node_id=node_id, name=name, last_activated_at=self.activation_times.get(name, ""), online_until=math.inf
            )
            for node_id, name in self.names.items()
            if name not in self.offline
        ]

    def pull_messages(self, message_ids):
        return super().pull_messages([message_id for message_id in message_ids if self._replies.get(message_id)])

    def _handle_message(self, message, context):
        name = self.names[context.node_id]
        _reset_context(context, Path(name).absolute())

        def handle():
            try:
                return client_app.app.app(message, context)
            except Exception as error:  # as a SuperNode does
                return create_error_reply(message, error)

        activation_time = self.activation_times.get(name, "")
        is_probe = not message.content
        if is_probe:
            return None if self.blocked_activations.get(name) == activation_time else handle()
        group_id = message.metadata.group_id  # the round number; empty in node discovery
        reply = self.inject_fault(name, int(group_id), message, handle) if group_id else handle()
        self.message_log.append(message)
        if reply:
            self.message_log.append(reply)
            self.blocked_activations.pop(name, None)
        else:
            self.blocked_activations[name] = activation_time
        return reply


def _reset_context(context, node_directory):
    """Give `context` a deployed node's config, and clear its state, which such a node keeps on disk."""
    state_directory = node_directory / "state"
    state_directory.mkdir(parents=True, exist_ok=True)
    context.state = RecordDict()
    context.node_config = {"state": str(state_directory)}
    device_file = node_directory / "device.toml"
    if device_file.exists():
        context.node_config["device"] = str(device_file)


def read_events(run_directory):
    """Return the rows of events.csv as tuples (round, node, kind, detail), or none if there is no such file."""
    if not (run_directory / "events.csv").exists():
        return []
    return [tuple(row.values()) for row in read_table(run_directory, "events")]
