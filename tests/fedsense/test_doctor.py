import datetime
import re
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedsense.doctor import cli, connectivity, device_checks, host_checks, torch_checks
from fedsense.doctor.check_result import CheckResult
from fedsense.doctor.cli import main
from fedsense.doctor.probes import probe_torch

ROOT = Path(__file__).parents[2]
INSTALLER = ROOT / "deploy" / "install-jetson.sh"
ORIN = "NVIDIA Jetson AGX Orin Developer Kit\0"


def format_release(l4t):
    return f"# R{l4t} (release), REVISION: 2.0, GCID: 1, BOARD: generic, EABI: aarch64\n# KERNEL_VARIANT: oot\n"


def create_certificate(name, issuer=None, validity_days=(-1, 1)):
    """Return a certificate for `name`, or a CA if `issuer` is None. `validity_days` is relative to now."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    start, end = (datetime.datetime.now(datetime.UTC) + datetime.timedelta(day) for day in validity_days)
    signer = issuer or SimpleNamespace(key=key, subject=subject)
    extension = x509.SubjectAlternativeName([x509.DNSName(name)]) if issuer else x509.BasicConstraints(True, None)
    builder = x509.CertificateBuilder(signer.subject, subject, key.public_key(), 1, start, end)
    pem = builder.add_extension(extension, False).sign(signer.key, hashes.SHA256()).public_bytes(PEM)
    return SimpleNamespace(key=key, subject=subject, pem=pem)


PEM = serialization.Encoding.PEM
CA = create_certificate("fleet")


def create_tls_handler(identity):
    key = identity.key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    Path("server.pem").write_bytes(identity.pem + key)
    ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ssl_context.load_cert_chain("server.pem")
    return lambda connection: ssl_context.wrap_socket(connection, server_side=True).close()


def create_node_directory(port, host="localhost"):
    directory = Path("node")
    directory.mkdir()
    (directory / "ca.crt").write_bytes(CA.pem)
    (directory / "node.toml").write_text(f'server = "{host}:{port}"\nroot_certificates = "ca.crt"\n')
    return directory


def run_connection_check(port, host="localhost"):
    result = connectivity.check_connection(connectivity.read_server_endpoint(create_node_directory(port, host)))
    assert bool(result.suggested_fix) == (result.status == "FAILED")
    return f"{result.status} {result.detail}"


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0), backlog=0) as server_socket:
        yield server_socket


@pytest.fixture
def serve_once(listener):
    """Return a function that serves one connection with `handler` and returns the port."""

    def start_server(handler):
        def accept_connection():
            with suppress(OSError), listener.accept()[0] as connection:
                handler(connection)

        threading.Thread(target=accept_connection, daemon=True).start()
        return listener.getsockname()[1]

    return start_server


@pytest.fixture
def shadow_module(monkeypatch, tmp_path):
    """Return a function that shadows an installed module in the probes' processes."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return lambda name, source: (tmp_path / f"{name}.py").write_text(source)


@pytest.mark.parametrize(
    ("identity", "host", "expected_status", "expected_text"),
    [
        (create_certificate("localhost", CA), "localhost", "ok", "valid until"),
        (
            create_certificate("localhost", create_certificate("other fleet")),
            "localhost",
            "FAILED",
            "not trusted by node/ca.crt",
        ),
        (create_certificate("elsewhere", CA), "localhost", "FAILED", "another host name"),
        (create_certificate("localhost", CA), "127.0.0.1", "FAILED", "another host name"),
        (create_certificate("localhost", CA, validity_days=(1, 2)), "localhost", "FAILED", "not yet valid"),
        (create_certificate("localhost", CA, validity_days=(-2, -1)), "localhost", "FAILED", "has expired"),
    ],
)
def test_connection_distinguishes_certificate_errors(serve_once, identity, host, expected_status, expected_text):
    output = run_connection_check(serve_once(create_tls_handler(identity)), host)
    assert output.startswith(expected_status)
    assert expected_text in output


@pytest.mark.parametrize(
    ("reply", "expected_text"),
    [(b"HTTP/1.1 400 Bad Request\r\n\r\n", "does not use TLS"), (b"", "closed the connection")],
)
def test_connection_to_a_server_without_tls(serve_once, reply, expected_text):
    assert expected_text in run_connection_check(
        serve_once(lambda connection: (connection.recv(4096), connection.sendall(reply)))
    )


def test_connection_to_a_closed_port():
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        assert "port is closed" in run_connection_check(bound_socket.getsockname()[1])


def test_connection_to_an_unresponsive_server(listener, monkeypatch):
    monkeypatch.setattr(connectivity, "TIMEOUT_S", 0.2)
    assert "handshake timed out" in run_connection_check(listener.getsockname()[1], "127.0.0.1")


def test_connection_whose_packets_are_dropped(listener, monkeypatch):
    monkeypatch.setattr(connectivity, "TIMEOUT_S", 0.2)
    with socket.create_connection(listener.getsockname()):  # fills the backlog, so Linux ignores the next one
        assert "connecting timed out" in run_connection_check(listener.getsockname()[1], "127.0.0.1")


@pytest.mark.parametrize(("delay_s", "expected_text"), [(0, "name is unknown"), (2, "not resolved within")])
def test_connection_to_an_unknown_name(monkeypatch, delay_s, expected_text):
    def fail_resolution(*_, **__):
        threading.Event().wait(delay_s)
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", fail_resolution)
    monkeypatch.setattr(connectivity, "TIMEOUT_S", 0.2)
    assert expected_text in run_connection_check(8000, "server.invalid")


@pytest.mark.parametrize(
    ("node_toml", "arguments", "expected_text"),
    [
        ("", ["missing"], "missing/node.toml does not exist"),
        ("server = ", ["."], "node.toml: Invalid value"),
        ("server = 8000", ["."], "host:port"),
        ('server = "localhost:70000"', ["."], "node.toml: the port must be"),
        ('server = "[::1]:1"', ["."], "root_certificates must name a file"),
        ('server = "localhost:1"\nroot_certificates = "ca.crt"', ["."], "ca.crt: No such file"),
        ('server = "localhost:1"\nroot_certificates = "node.toml"', ["."], "no PEM certificate"),
        ("", ["--camera", "missing.mp4"], "--camera missing.mp4"),
        ("", ["--fast"], "unrecognized arguments"),
    ],
)
def test_bad_input(capsys, node_toml, arguments, expected_text):
    Path("node.toml").write_text(node_toml)
    assert main(arguments) == 2
    assert expected_text in capsys.readouterr().err


def test_exit_status_follows_the_connection_check_and_ignores_warnings(serve_once, monkeypatch, capsys):
    monkeypatch.setattr(cli, "check_torch", lambda is_jetson: [])
    monkeypatch.setattr(cli, "check_camera", lambda camera: [])
    monkeypatch.setattr(host_checks.shutil, "disk_usage", lambda _: SimpleNamespace(free=2e9))
    assert main([str(create_node_directory(serve_once(create_tls_handler(create_certificate("localhost", CA)))))]) == 0
    assert "warning  disk" in capsys.readouterr().out
    monkeypatch.setattr(connectivity, "TIMEOUT_S", 0.1)
    assert main(["node"]) == 1  # the server answers only once


def test_device_toml_sources_are_checked(monkeypatch, capsys):
    for check in ("check_torch", "check_camera"):
        monkeypatch.setattr(cli, check, lambda *_, **__: [])
    monkeypatch.setattr(cli, "check_connection", lambda _: CheckResult("link", "skipped", ""))
    directory = create_node_directory(8000)
    (directory / "camera.py").write_text("def label(frame): return 'a'")
    (directory / "device.toml").write_text(
        'max_power_w = 1\nmax_samples = 5\npower_monitor = "off"\n'
        '[sensors.tray]\nrate_hz = 1\nsource = { folder = "inbox" }\n'
        "[sensors.eye]\nrate_hz = 1\n"
        'source = { camera = "gone.avi", frame_px = { 1 = [8, 8] }, teacher = { _target_ = "camera.label" } }'
    )
    assert main(["node"]) == 1
    output = capsys.readouterr().out
    assert re.search(r"FAILED   device       sensors\.tray\.source: the directory .* does not exist", output)
    (directory / "inbox").mkdir()
    assert main(["node"]) == 1
    output = capsys.readouterr().out
    assert "ok       device       sensors tray, eye; 0 samples stored; energy modelled" in output
    assert "gone.avi: OSError: OpenCV cannot open the video source" in output
    assert not (directory / "data").exists()


def test_the_doctor_needs_only_the_standard_library():
    directory = create_node_directory(8000).absolute()
    script = (
        f"from fedsense.doctor.cli import Path, read_server_endpoint as read; print(read(Path('{directory}')).port)"
    )
    process = subprocess.run([sys.executable, "-S", "-c", script], cwd=ROOT, capture_output=True)
    assert process.stdout == b"8000\n", process.stderr


def test_import_failures_are_reported_without_opening_a_socket(shadow_module, monkeypatch, capsys):
    shadow_module("torch", "print('noise', end=''); raise OSError('libcudss.so.0: cannot open shared object file')")
    shadow_module("cv2", "import os; os.kill(os.getpid(), 9)")
    monkeypatch.setattr(socket, "socket", lambda *_: pytest.fail("opened a socket"))
    assert main([]) == 1
    output = capsys.readouterr().out
    assert "torch        cannot be imported: OSError: libcudss.so.0" in output
    assert "OpenCV       cannot be imported: crashed (Killed)" in output
    assert "skipped  link" in output


def test_a_camera_that_hangs_times_out_and_is_opened_only_if_specified(shadow_module, monkeypatch):
    shadow_module("cv2", "import time\n__version__ = '5'\ndef VideoCapture(index): open('opened', 'w'); time.sleep(60)")
    assert [result.status for result in device_checks.check_camera(None)] == ["ok", "skipped"]
    assert not Path("opened").exists()
    monkeypatch.setattr(device_checks, "CAMERA_TIMEOUT_S", 1.0)
    opencv_result, frame_result = device_checks.check_camera("0")
    assert (opencv_result.status, frame_result.status) == ("ok", "FAILED")
    assert "timed out after 1 s" in frame_result.detail


def test_a_frame_is_read_from_a_video():
    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 5, (64, 48))
    video.write(np.zeros((48, 64, 3), np.uint8))
    video.release()
    _, frame = device_checks.check_camera(device_checks.parse_camera("clip.avi"))
    assert (frame.status, frame.detail) == ("ok", f"{Path.cwd()}/clip.avi returned a frame of 64x48")


def test_the_installed_torch_passes_and_a_wrong_convolution_does_not(monkeypatch):
    torch_result, _, torchvision_result = torch_checks.evaluate_torch_probe(dict(probe_torch()), is_jetson=False)
    assert (torch_result.status, torchvision_result.status) == ("ok", "ok")
    monkeypatch.setattr("torch.nn.functional.conv2d", lambda image, _: image[..., :2, :2])
    with pytest.raises(ArithmeticError, match="162"):
        dict(probe_torch())


@pytest.mark.parametrize(
    ("changes", "is_jetson", "expected_statuses"),
    [
        ({}, True, "ok ok ok"),
        ({"cuda": "", "gpu": ""}, False, "ok skipped ok"),
        ({"cuda": "", "gpu": ""}, True, "FAILED skipped ok"),
        ({"gpu": ""}, True, "ok FAILED ok"),
        ({"warning_text": "no kernels for this GPU"}, True, "ok warning ok"),
        ({"torch_device": None, "torchvision": None}, True, "ok FAILED skipped"),
        ({"torchvision": None}, False, "ok ok FAILED"),
    ],
)
def test_torch_results_depend_on_the_completed_probe_steps(changes, is_jetson, expected_statuses):
    valid_results = {
        "torch": "2",
        "cuda": "13.2",
        "gpu": "Orin",
        "warning_text": "",
        "torch_device": "cuda",
        "torchvision": "0",
    }
    probe_results = {key: value for key, value in (valid_results | changes).items() if value is not None}
    results = list(torch_checks.evaluate_torch_probe(probe_results | {"error": "RuntimeError"}, is_jetson))
    assert " ".join(result.status for result in results) == expected_statuses
    assert all(result.suggested_fix for result in results if result.status in ("warning", "FAILED"))


@pytest.mark.parametrize(
    ("model", "text", "expected_status", "expected_text"),
    [
        (ORIN, format_release(39), "ok", "Orin Developer Kit, Jetson Linux 39.2.0 (JetPack 7)"),
        (None, format_release(36), "warning", "JetPack 6"),
        (ORIN, None, "warning", "names no release"),
        ("Raspberry Pi 5\0", None, "skipped", "not a Jetson"),
    ],
)
def test_jetson_detection(monkeypatch, model, text, expected_status, expected_text):
    for name, content in {"MODEL_FILE": model, "RELEASE_FILE": text}.items():
        monkeypatch.setattr(host_checks, name, Path(name))
        if content:
            Path(name).write_text(content)
    result = host_checks.check_jetson(host_checks.detect_jetson())
    assert result.status == expected_status
    assert expected_text in result.detail


def test_an_unsupported_python_and_a_full_disk_fail(monkeypatch):
    monkeypatch.setattr(host_checks.shutil, "disk_usage", lambda _: SimpleNamespace(free=0.9e9))
    assert host_checks.check_disk(Path()).status == "FAILED"
    statuses = [host_checks.check_python((3, minor, 0)).status for minor in (11, 12, 14, 15)]
    assert statuses == ["FAILED", "ok", "ok", "FAILED"]


@pytest.mark.parametrize(
    ("l4t", "expected_text"),
    [(None, "no Jetson"), (36, "JetPack 6 or older"), (39, "is Python 3.10.12, and fedsense needs")],
)
def test_installer_refuses_before_it_changes_anything(l4t, expected_text):
    if l4t:
        Path("release").write_text(format_release(l4t))
    Path("python").write_text('#!/bin/sh\n[ "$1" = --version ] && echo Python 3.10.12\n')
    Path("python").chmod(0o755)
    options = ["--release-file", "release", "--python", "./python", "--venv", "venv"]
    result = subprocess.run([INSTALLER, *options], capture_output=True, text=True, timeout=20)
    assert result.returncode == 2
    assert expected_text in result.stderr
    assert not Path("venv").exists()
