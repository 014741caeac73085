import ipaddress
import os
import runpy
import socket
from pathlib import Path

import pytest

STARTUP_DIRECTORY = Path(__file__).parent / "startup"


def pytest_configure():
    """Set the thread count and start-up script for this process and its children, before torch is imported."""
    os.environ["OMP_NUM_THREADS"] = "1"  # the workers share the cores; see the fixture `two_threads`
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP_DIRECTORY), os.environ.get("PYTHONPATH")]))
    runpy.run_path(STARTUP_DIRECTORY / "sitecustomize.py")


@pytest.fixture(autouse=True)
def _block_external_network(monkeypatch):
    """Fail a test that resolves or connects to another host. `run_offline` guards subprocesses."""
    connect = socket.socket.connect
    getaddrinfo = socket.getaddrinfo

    def require_loopback(host):
        if host in (None, "localhost"):
            return
        is_ip_address = host[:1] in "0123456789:"
        if not (is_ip_address and ipaddress.ip_address(host).is_loopback):
            pytest.fail(f"tried to reach {host}")

    def connect_to_loopback(self, address):
        if isinstance(address, tuple):
            require_loopback(address[0])
        return connect(self, address)

    def resolve_loopback_address(host, *arguments, **options):
        require_loopback(host)
        return getaddrinfo(host, *arguments, **options)

    monkeypatch.setattr(socket.socket, "connect", connect_to_loopback)
    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_address)


@pytest.fixture(autouse=True)
def _use_temp_working_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def config():
    """Return a function that composes and validates a run config from overrides."""
    from server_app.config.composition import compose_config
    from server_app.config.run_config import load_run_config

    return lambda *overrides: load_run_config(compose_config(overrides))


@pytest.fixture
def two_threads(monkeypatch):
    """Give torch two threads instead of one, in this process and its children."""
    import torch

    previous_thread_count = torch.get_num_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(previous_thread_count)


@pytest.fixture
def no_figures(monkeypatch):
    """Skip the figures of run reports, to save time in tests that do not read them."""
    for task_class in (
        "server_app.tasks.classification.ClassificationTask",
        "server_app.tasks.detection.DetectionTask",
    ):
        monkeypatch.setattr(f"{task_class}.build_report_sections", lambda *_: [])
