"""The ServerApp's wait for Ray in a simulation."""

import sys
from types import SimpleNamespace

import pytest
from flwr.app import Context, RecordDict
from flwr.superlink.grid import InMemoryGrid

from server_app import app
from strategies.errors import RunError


def start_simulation(monkeypatch, ray_states):
    """Run the ServerApp while `ray.is_initialized()` returns `ray_states` in turn.

    Returns:
        For each import of `start_run`, the states that had not been read by then.
    """
    unread_states = []

    class FakeStartupModule:
        @property
        def start_run(self):
            unread_states.append(list(ray_states))
            return lambda *_: None

    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(is_initialized=lambda: ray_states.pop(0)))
    monkeypatch.setitem(sys.modules, "server_app.startup", FakeStartupModule())
    app.main(object.__new__(InMemoryGrid), Context(1, 0, {}, RecordDict(), {"overrides": ""}))
    return unread_states


def test_a_simulation_imports_the_server_only_after_ray_has_started(monkeypatch):
    assert start_simulation(monkeypatch, [False, False, True]) == [[]]


def test_the_run_fails_if_ray_does_not_start_within_the_timeout(monkeypatch):
    monkeypatch.setattr(app, "_RAY_START_TIMEOUT_S", -1)
    with pytest.raises(RunError, match="Ray did not start"):
        start_simulation(monkeypatch, [False])
