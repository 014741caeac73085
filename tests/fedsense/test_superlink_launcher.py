"""The launcher's changes to Flower's SuperLink take effect in the program that it runs."""

import subprocess
import sys
from pathlib import Path

import pytest

PRINTS_FLOWERS_SETTINGS = """
import sys
from flwr.server.superlink.linkstate import LinkState
from flwr.server.superlink.linkstate.sql_linkstate import SqlLinkState
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.superlink.federation import NoOpFederationManager

state = SqlLinkState(sys.argv[1], NoOpFederationManager(), ObjectStoreFactory().store())
state.initialize()
state.start_session(1)
print(*state.query("PRAGMA busy_timeout")[0].values())
print(*state.query("SELECT round(julianday(expires_at) - julianday()) FROM object_push_sessions")[0].values())
print(super(LinkState, state).get_messages.__name__)  # which LinkState.get_messages calls
"""


@pytest.mark.slow
def test_the_launcher_sets_the_busy_timeout_the_upload_ttl_and_the_reply_filter():
    Path("program.py").write_text(PRINTS_FLOWERS_SETTINGS)
    command = [sys.executable, "-m", "fedsense.deployment.superlink_launcher", "program.py", "superlink.db"]
    busy_timeout_ms, upload_ttl_days, filter_name = subprocess.check_output(command, text=True).split()[-3:]
    assert (busy_timeout_ms, upload_ttl_days, filter_name) == ("120000", "365.0", "get_deliverable_messages")
