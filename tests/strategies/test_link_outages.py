"""Deployed rounds and node discovery during which a node's link is down."""

import itertools
from collections import Counter
from pathlib import Path

import pytest
from flwr.app import Error, Message

from tests.strategies.helpers import THREE_DEVICE_RUN, read_device_column, read_event_keys
from tests.support.fake_grid import FakeGrid, read_events
from tests.support.run_files import read_repeatable_outputs

OVERRIDES = *THREE_DEVICE_RUN, "rounds=3", "policy=oracle", "deadline_s=20"
OUTAGE_POLL_COUNT = 12

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture(autouse=True)
def _shorten_polls(monkeypatch):
    monkeypatch.setattr("strategies.coordination.round_coordinator._POLL_INTERVAL_S", 0.005)
    monkeypatch.setattr("strategies.coordination.node_registry._POLL_INTERVAL_S", 0.005)


class OutageGrid(FakeGrid):
    """node-1's link goes down when it receives the message of `outage_round`; 0 is node discovery.

    As on a SuperLink, the node leaves the list only after its `online_until`, and returns with a new
    `last_activated_at`. The link stays down for `poll_count` calls of `get_nodes`, or until `restore_link`.
    """

    def __init__(self, outage_round, poll_count=OUTAGE_POLL_COUNT, restarts=False, resumes_heartbeat=True, **options):
        super().__init__(**options)
        self.outage_round = outage_round
        self.remaining_poll_count = poll_count
        self.restarts = restarts
        self.resumes_heartbeat = resumes_heartbeat
        self.is_link_down = False
        self.activation_count = 0
        self.request_counts = Counter()  # of node-1, by round
        self.delayed_replies = {}

    def restore_link(self):
        self.is_link_down = False
        self.activation_count += 1
        if self.resumes_heartbeat:
            self.offline.discard("node-1")
        if not self.restarts:
            self.deliver_replies(self.delayed_replies)

    def get_nodes(self):
        if self.is_link_down:
            self.remaining_poll_count -= 1
            if self.remaining_poll_count == 0:
                self.restore_link()
        nodes = super().get_nodes()
        for node in nodes:
            if node.name == "node-1":
                node.online_until = 0
                node.last_activated_at = str(self.activation_count)
        return nodes

    def _handle_message(self, message, context):
        if self.names[context.node_id] != "node-1":
            return super()._handle_message(message, context)
        reply = super()._handle_message(message, context)
        if message.content:
            round_number = int(message.metadata.group_id or 0)
            self.request_counts[round_number] += 1
            if round_number == self.outage_round and not self.activation_count:
                self.is_link_down = True
                self.offline.add("node-1")
        if self.is_link_down:
            self.delayed_replies[message.metadata.message_id] = reply
            return None
        return reply


def read_sample_counts(run_directory, device=1):
    return read_device_column(run_directory, "samples", device)


@pytest.mark.slow
@pytest.mark.parametrize(("outage_round", "wire_bits"), [(0, 32), (1, 32), (2, 8)])
def test_an_outage_within_the_deadline_does_not_change_the_result(outage_round, wire_bits):
    overrides = *OVERRIDES, f"wire_bits={wire_bits}"
    grid = OutageGrid(outage_round)
    run_directory = grid.run_training(*overrides)
    assert grid.activation_count == 1
    assert read_events(run_directory) == []
    assert grid.request_counts == {0: 1, 1: 1, 2: 1, 3: 1}
    assert read_repeatable_outputs(run_directory) == read_repeatable_outputs(FakeGrid().run_training(*overrides))


def test_a_node_whose_reply_precedes_its_heartbeat_stays_in_the_run():
    run_directory = OutageGrid(1, resumes_heartbeat=False).run_training(*OVERRIDES)
    assert read_events(run_directory) == []
    assert read_sample_counts(run_directory) == [50, 50, 50]


def test_node_discovery_waits_for_the_heartbeat_of_a_node_that_has_replied():
    def resume_heartbeat_late():
        if grid.activation_count and next(poll_counter) == OUTAGE_POLL_COUNT:
            grid.offline.clear()

    poll_counter = itertools.count()
    grid = OutageGrid(0, resumes_heartbeat=False)
    grid.on_poll = resume_heartbeat_late
    assert read_events(grid.run_training(*OVERRIDES)) == []


def test_a_node_misses_only_the_rounds_of_an_outage_that_exceeds_the_deadline():
    def restore_link_in_round_2(name, round_number, message, handle):
        if (name, round_number) == ("node-2", 2):
            grid.restore_link()
        return handle()

    grid = OutageGrid(1, poll_count=-1, inject_fault=restore_link_in_round_2)
    run_directory = grid.run_training(*OVERRIDES, "deadline_s=0.05")
    assert read_events(run_directory) == [
        ("1", "node-1", "dead", "heartbeat timeout, and no reply before the round ended"),
        ("2", "node-1", "dead", "the node is offline"),
    ]
    assert read_sample_counts(run_directory) == [0, 0, 50]


def test_a_node_that_never_returns_delays_one_round_by_the_outage_timeout_and_not_by_the_deadline():
    grid = OutageGrid(1, poll_count=2000)  # its update would count if the round waited that long
    run_directory = grid.run_training(*OVERRIDES, "deadline_s=3600", "outage_timeout_s=0.02")
    assert read_event_keys(run_directory) == [(str(round_number), "node-1", "dead") for round_number in (1, 2, 3)]


def test_a_round_without_its_quorum_waits_past_the_outage_timeout():
    run_directory = OutageGrid(1).run_training(*OVERRIDES, "quorum=1", "outage_timeout_s=0")
    assert read_sample_counts(run_directory) == [50, 50, 50]


def test_a_restart_after_a_heartbeat_timeout_ends_the_wait():
    run_directory = OutageGrid(2, restarts=True).run_training(*OVERRIDES)
    assert read_events(run_directory) == [("2", "node-1", "dead", "the node stopped or restarted before replying")]
    assert read_sample_counts(run_directory) == [50, 0, 50]


def test_a_node_that_restarts_during_node_discovery_is_queried_again():
    grid = OutageGrid(0, restarts=True)
    run_directory = grid.run_training(*OVERRIDES)
    assert grid.request_counts[0] == 2
    assert read_events(run_directory) == []


def test_an_outage_extends_node_discovery_up_to_the_deadline(monkeypatch):
    monkeypatch.setattr("strategies.coordination.node_registry._DISCOVERY_TIMEOUT_S", 0.02)
    grid = OutageGrid(0, poll_count=40)
    assert read_events(grid.run_training(*OVERRIDES)) == []
    assert grid.request_counts[3] == 1
    run_directory = OutageGrid(0, poll_count=-1).run_training(*OVERRIDES, "deadline_s=0.1")
    assert [event[1:3] for event in read_events(run_directory)] == [("node-1", "late")]


@pytest.mark.slow
def test_a_node_that_reconnects_completes_the_quorum_during_the_outage_of_another(monkeypatch):
    def stop_node_0_after_round_1(name, round_number, message, handle):
        if (name, round_number) == ("node-2", 1):
            grid.offline.add("node-0")
        if (name, round_number) == ("node-2", 2):
            grid.offline.discard("node-0")
        return handle()

    # Otherwise the reply of node-1 in round 1 would count as a heartbeat.
    monkeypatch.setattr("strategies.coordination.message_dispatcher._HEARTBEAT_TIMEOUT_S", 0)
    grid = OutageGrid(2, poll_count=-1, inject_fault=stop_node_0_after_round_1)
    run_directory = grid.run_training(*OVERRIDES, "rounds=2", "deadline_s=2")
    assert read_event_keys(run_directory) == [("2", "node-1", "dead")]
    assert read_sample_counts(run_directory, device=0) == [50, 50]


def test_a_node_that_loses_a_request_without_a_restart_is_not_late_for_the_rest_of_the_run():
    def lose_first_request(name, round_number, message, handle):
        grid.blocked_activations.clear()  # the node is idle, and answers probes
        return None if (name, round_number) == ("node-1", 1) else handle()

    grid = FakeGrid(inject_fault=lose_first_request)
    run_directory = grid.run_training(*OVERRIDES, "deadline_s=0.05")
    assert read_event_keys(run_directory) == [("1", "node-1", "late"), ("2", "node-1", "late")]
    assert read_sample_counts(run_directory) == [0, 0, 50]


def test_a_node_takes_part_in_the_round_after_its_client_app_was_killed():
    def kill_in_round_2(name, round_number, message, handle):
        reply = handle()
        if (name, round_number) == ("node-1", 2):
            Path("node-1/state").rename("lost-state")
            return Message(Error(0, "killed by SIGKILL"), reply_to=message)
        return reply

    run_directory = FakeGrid(inject_fault=kill_in_round_2).run_training(*OVERRIDES, "wire_bits=8")
    assert read_events(run_directory) == [("2", "node-1", "failed", "killed by SIGKILL")]
    assert read_sample_counts(run_directory) == [50, 0, 50]
