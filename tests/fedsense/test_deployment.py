"""`fedsense fleet`: the generated directories, and real fleets in a separate network namespace."""

import json
import os
import signal
import ssl
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from cryptography.hazmat.primitives.serialization import load_ssh_private_key, load_ssh_public_key

import fedsense
from fedsense.cli import main
from fedsense.deployment.state_directory import lock_state_directory
from tests.support.digit_devices import create_digit_device, read_stored_names
from tests.support.fake_grid import read_events
from tests.support.network_namespace import run_offline
from tests.support.run_files import read_model_vector, read_summary, read_table

SPECIAL_CHARACTER_NAME = "a b'\"$(c)%d?#\\é"


@pytest.fixture
def run_fleet(monkeypatch, capsys):
    """Return a function that runs `fedsense fleet` and returns its exit status and error output."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setenv("no_proxy", "")  # so that it is restored after the test

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["fedsense", "fleet", *arguments])
        try:
            main()
        except SystemExit as system_exit:
            return system_exit.code, capsys.readouterr().err
        return 0, ""

    return run_command


def read_files(directory):
    return {file: file.read_bytes() for file in Path(directory).rglob("*") if file.is_file()}


def perform_handshake(node, server, name):
    client_context = ssl.create_default_context(cafile=node / "ca.crt")
    client_context.verify_flags |= ssl.VERIFY_X509_STRICT
    server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_context.load_cert_chain(server / "server.crt", server / "server.key")
    to_server = ssl.MemoryBIO()
    to_client = ssl.MemoryBIO()
    client = client_context.wrap_bio(to_client, to_server, server_hostname=name)
    for side in (client, server_context.wrap_bio(to_server, to_client, server_side=True)):
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()


def test_each_machine_holds_one_private_key_that_only_its_owner_can_read(run_fleet):
    umask = os.umask(0)
    try:
        assert run_fleet("init", "f", "--server", "fleet.example", "--nodes", "3") == (0, "")
    finally:
        os.umask(umask)
    assert not [path for path in (Path("f"), *Path("f").rglob("*")) if path.stat().st_mode & 0o077]
    private = {str(file): content for file, content in read_files("f").items() if b"PRIVATE KEY" in content}
    assert sorted(private) == [*(f"f/node-{index}/node.key" for index in range(3)), "f/server/server.key"]
    assert len(set(private.values())) == 4
    for node in ("node-0", "node-1", "node-2"):
        key = load_ssh_private_key(private[f"f/{node}/node.key"], None)
        assert key.curve.name == "secp384r1"
        assert key.public_key() == load_ssh_public_key(Path(f"f/server/nodes/{node}.pub").read_bytes())


@pytest.mark.parametrize(
    ("argument", "name", "expected_address", "interface"),
    [
        ("Fleet.Example", "fleet.example", "fleet.example:9092", "0.0.0.0"),
        ("192.0.2.7:443", "192.0.2.7", "192.0.2.7:443", "0.0.0.0"),
        ("[2001:db8::7]:8000", "2001:db8::7", "[2001:db8::7]:8000", "::"),
        ("localhost", "localhost", "localhost:9092", "127.0.0.1"),
    ],
)
def test_a_node_trusts_only_its_fleets_server_under_the_configured_name(
    run_fleet, argument, name, expected_address, interface
):
    for directory in ("f", "other"):
        run_fleet("init", directory, "--server", argument, "--nodes", "1")
    node = Path("f/node-0")
    server = Path("f/server")
    config = tomllib.loads((node / "node.toml").read_text())
    assert (config["server"], config["root_certificates"]) == (expected_address, "ca.crt")
    assert tomllib.loads((server / "server.toml").read_text())["interface"] == interface
    perform_handshake(node, server, name)
    for invalid_server in ((server, "else.example"), (Path("other/server"), name)):
        with pytest.raises(ssl.SSLCertVerificationError):
            perform_handshake(node, *invalid_server)


@pytest.mark.parametrize(
    ("server", "nodes", "expected_message"),
    [
        ("a b", "1", "host name"),
        ("a\n", "1", "host name"),
        ("$(id)", "1", "host name"),
        ("192.0.2.300", "1", "host name"),
        ("https://a", "1", "HOST:PORT"),
        ("::1", "1", "brackets"),
        ("0.0.0.0", "1", "no node can connect"),
        ("a:0", "1", "port"),
        ("a:65535", "1", "port"),
        ("a", "0", "--nodes"),
    ],
)
def test_init_refuses_bad_input_and_writes_nothing(run_fleet, server, nodes, expected_message):
    status, error = run_fleet("init", "f", "--server", server, "--nodes", nodes)
    assert (status, expected_message in error, Path("f").exists()) == (2, True, False), error


def test_init_never_overwrites(run_fleet):
    run_fleet("init", "f", "--server", "localhost", "--nodes", "1")
    original_files = read_files("f")
    status, error = run_fleet("init", "f", "--server", "localhost", "--nodes", "2")
    assert (status, "already exists" in error, read_files("f")) == (2, True, original_files)


def test_a_start_script_works_from_a_moved_directory(run_fleet, tmp_path):
    run_fleet("init", "f", "--server", "localhost", "--nodes", "1")
    node = Path("f/node-0").rename(tmp_path / SPECIAL_CHARACTER_NAME)
    (node / "fedsense").symlink_to(Path(sys.executable).with_name("fedsense"))
    with lock_state_directory(node, local_mode=False):  # so that the script fails just before it would start Flower
        result = subprocess.run(
            [node / "start.sh"], env={"PATH": os.defpath}, capture_output=True, text=True, timeout=60
        )
    assert (result.returncode, result.stderr) == (2, f"error: {node} is already running\n")


@pytest.mark.parametrize(
    ("corrupt_fleet", "arguments", "expected_message"),
    [
        (lambda: None, "start f", "neither server.toml nor node.toml"),
        (lambda: None, "run f/node-0", "no server.toml"),
        (lambda: None, "run f rounds=0", "rounds"),
        (lambda: None, "run f rounds=1 --wait 0 devcies=3", "devcies"),
        (lambda: None, "run f -m", "-m"),
        (lambda: Path("f/node-0/node.key").chmod(0o644), "up f", "accessible to other users"),
        (lambda: Path("f/node-0/ca.crt").unlink(), "up f", "ca.crt is missing"),
        (lambda: Path("f/server/nodes/node-0.pub").write_text("x"), "up f", "not a public key"),
    ],
)
def test_bad_directories_and_overrides_are_refused_before_anything_starts(
    run_fleet, monkeypatch, corrupt_fleet, arguments, expected_message
):
    run_fleet("init", "f", "--server", "localhost", "--nodes", "1")
    corrupt_fleet()
    monkeypatch.setattr("fedsense.processes.subprocess", None)
    status, error = run_fleet(*arguments.split())
    assert (status, expected_message in error) == (2, True), error


_API_CALLS_SCRIPT = """
import json, ssl, httpx
ssl_context = ssl.create_default_context(cafile="other/node-0/ca.crt")
headers = {"content-type": "application/protobuf"}
def get_status(url):
    try:
        return httpx.post(url, verify=ssl_context, trust_env=False, headers=headers).status_code
    except httpx.TransportError as error:
        return "not listening" if "refused" in str(error) else "dropped"
print(json.dumps([get_status(url) for url in (
    "http://127.0.0.1:9092/v1/fleet/pull-messages",
    "https://127.0.0.1:9092/v1/fleet/pull-messages",
    "https://127.0.0.1:9092/v1/control/list-nodes",
    "https://127.0.0.1:9093/v1/control/list-nodes",
)]))
"""


@pytest.mark.slow
def test_a_fleet_trains_over_tls_rejects_unregistered_nodes_and_exits_with_fleet_up(run_fleet, tmp_path):
    run_fleet("init", SPECIAL_CHARACTER_NAME, "--server", "fleet.example", "--nodes", "2")
    run_fleet("init", "other", "--server", "127.0.0.1", "--nodes", "1")
    Path("other/node-0/ca.crt").write_bytes(
        Path(SPECIAL_CHARACTER_NAME, "server/ca.crt").read_bytes()
    )  # only its key is unregistered
    script = """
        fedsense fleet up "$FLEET" & up=$!
        fedsense fleet run "$FLEET" rounds=1 out=out & run=$!
        until test -e out; do kill -0 $run || exit; sleep 0.2; done
        other/node-0/start.sh > unregistered.log 2>&1 & unregistered=$!
        python -c "$CALLS" > calls.json
        for _ in $(seq 300); do grep -qE 'Code: 305|SuperNode ID' unregistered.log && break; sleep 0.2; done
        kill $unregistered; wait $unregistered && wait $run || exit
        kill -KILL $up
        has_processes() { grep -qsE '(flwr|flower-|fedsense|python)[^)]*[)] [^Z]' /proc/{[2-9],[1-9][0-9]*}/stat; }
        for _ in $(seq 100); do has_processes || break; sleep 0.2; done
    """
    result = run_offline(
        script, tmp_path, {"FLEET": SPECIAL_CHARACTER_NAME, "CALLS": _API_CALLS_SCRIPT, "OMP_NUM_THREADS": "1"}
    )
    assert (result.status, result.left_running, result.outbound) == (0, [], 0), result.output

    deployed = tmp_path / "out"
    local = fedsense.run("rounds=1")
    assert read_summary(deployed)["status"] == "completed"
    assert read_table(deployed, "devices") == read_table(local, "devices")
    torch.testing.assert_close(read_model_vector(deployed), read_model_vector(local), atol=1e-6, rtol=0)
    for node in ("node-0", "node-1"):
        assert "Sending: train message" in Path(SPECIAL_CHARACTER_NAME, node, "rehearsal.log").read_text()

    unregistered_log = Path("unregistered.log").read_text()
    assert "Code: 305" in unregistered_log
    assert "SuperNode ID" not in unregistered_log
    assert (
        "public key is not in the server's node_keys"
        in Path(SPECIAL_CHARACTER_NAME, "server/rehearsal.log").read_text()
    )
    # Without TLS; without a signature; a Control API call on the public port; the same on the control port.
    assert json.loads(Path("calls.json").read_text()) == ["dropped", 401, 403, 200]


_STALLING_SOURCE = """
import time
from client_app.device.directory_source import DirectorySource
from client_app.device.source_config import DirectorySourceConfig

class Stalling:
    def __init__(self, folder):
        self.directory = folder

    def sense(self, instruction, notebook):
        source = DirectorySource(DirectorySourceConfig(folder=self.directory / "inbox", settle_s=0), run_id="run")
        for index, sample in enumerate(source.sense(instruction, notebook)):
            yield sample
            if index == 4 and (self.directory / "stall_next").exists():
                (self.directory / "stall_next").rename(self.directory / "stalled")
                time.sleep(600)
        fleet = self.directory.parent
        while (fleet / "node-1/stalled").exists() and (fleet / "out/events.csv").exists():
            time.sleep(0.2)  # so that the run lasts until that node is back
        if self.directory.name == "node-1" and not (self.directory / "stall_scheduled").exists():
            (self.directory / "stall_scheduled").touch()
            (self.directory / "stall_next").touch()
"""


@pytest.mark.slow
def test_a_real_device_that_is_killed_while_sensing_rejoins_with_every_sample_once(run_fleet, tmp_path):
    run_fleet("init", "f", "--server", "localhost", "--nodes", "2")
    delivered = {}
    for index, node in enumerate(("f/node-0", "f/node-1")):
        delivered[node] = create_digit_device(
            node, 100 * index, 18, max_samples=10, source='{ _target_ = "own.Stalling" }'
        )
        Path(node, "own.py").write_text(_STALLING_SOURCE)
    script = """
        f/server/start.sh > server.log 2>&1 &
        f/node-0/start.sh > node-0.log 2>&1 &
        f/node-1/start.sh > node-1.log 2>&1 & pid=$!
        fedsense fleet run f policy=oracle out=refused; test $? = 2 || exit
        fedsense fleet run f rounds=4 model=mlp policy=fixed train.stacked=false out=f/out & run=$!
        until test -e f/node-1/stalled; do kill -0 $run || exit; sleep 0.2; done
        kill -KILL $(python -c "import psutil; print(*(p.pid for p in psutil.Process($pid).children(True)))") $pid
        f/node-1/start.sh > restart.log 2>&1 &
        until grep -qs 'SuperNode ID' restart.log && test -e f/out/events.csv; do kill -0 $run || exit; sleep 0.2; done
        rm f/node-1/stalled; wait $run
    """
    result = run_offline(script, tmp_path, {"OMP_NUM_THREADS": "1"})
    assert (result.status, result.outbound) == (0, 0), result.output
    assert "error: policy: modality is None, but node-0 is a real device" in result.output
    assert "Traceback" not in result.output
    assert not Path("refused").exists()

    assert next(event for event in read_events(Path("f/out")) if event[2] != "notice")[:3] == ("2", "node-1", "dead")
    sensed = [int(row["samples"]) for row in read_table(Path("f/out"), "devices") if row["device"] == "1"]
    assert (sensed[:2], sum(sensed)) == ([10, 0], 18)
    assert {node: read_stored_names(node) for node in delivered} == {
        node: sorted(names) for node, names in delivered.items()
    }
