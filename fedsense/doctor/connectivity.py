"""Checks the connection to the server in a node's node.toml: DNS, TCP and the TLS handshake.

It does not use the node's key, so it does not affect a running node.
"""

import socket
import ssl
import sys
import time
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from threading import Thread

from fedsense.doctor.check_result import CheckResult

TIMEOUT_S = 5.0  # for each step

# OpenSSL's X509_V_ERR_ codes
_CERT_NOT_YET_VALID = 9
_CERT_HAS_EXPIRED = 10
_HOSTNAME_MISMATCH = 62
_IP_ADDRESS_MISMATCH = 64

_PLAINTEXT_REPLY_REASONS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")
_SET_CLOCK_COMMANDS = "`sudo timedatectl set-ntp true`, or without a time server `sudo date -s`"


@dataclass(frozen=True)
class ServerEndpoint:
    """The server's address, and a TLS context that trusts only `root_certificates`."""

    host: str
    port: int
    root_certificates: Path
    ssl_context: ssl.SSLContext


class _ConnectivityError(Exception):
    def __init__(self, message: str, suggested_fix: str) -> None:
        super().__init__(message)
        self.suggested_fix = suggested_fix


def read_server_endpoint(node_directory: Path) -> ServerEndpoint:
    """Read the server's address and root certificates from node.toml. Raise ValueError if they are invalid."""
    if sys.version_info[:2] < (3, 12):  # noqa: UP036
        raise ValueError("reading a node directory needs Python 3.12; run the other checks without one")
    # Imported here, so that the other checks run on an older Python.
    import tomllib

    from fedsense.deployment.address import Address

    config_file = node_directory / "node.toml"
    if not config_file.is_file():
        raise ValueError(f"{config_file} does not exist; pass a node directory created by `fedsense fleet init`")
    try:
        config = tomllib.loads(config_file.read_text(encoding="utf-8"))
        if not isinstance(config.get("server"), str):
            raise ValueError('server must be "host:port"')
        address = Address.parse(config["server"])
        if not isinstance(config.get("root_certificates"), str):
            raise ValueError('root_certificates must name a file, such as "ca.crt"')
        root_certificates = node_directory / config["root_certificates"]
        ssl_context = _create_ssl_context(root_certificates)
    except ValueError as error:
        raise ValueError(f"{config_file}: {error}") from error
    return ServerEndpoint(str(address.host), address.port, root_certificates, ssl_context)


def check_connection(endpoint: ServerEndpoint) -> CheckResult:
    """Resolve the server's name, connect to it and perform a TLS handshake."""
    label = f"{endpoint.host} port {endpoint.port}"
    try:
        ip_addresses = _resolve_host(endpoint)
        with _open_connection(ip_addresses, endpoint.port) as connection:
            session_description = _perform_handshake(connection, endpoint)
    except _ConnectivityError as error:
        return CheckResult("link", "FAILED", f"{label}: {error}", error.suggested_fix)
    return CheckResult("link", "ok", f"{label}: {session_description}")


def _create_ssl_context(root_certificates: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # as in a SuperNode, so that both accept the same certificates
    try:
        context.load_verify_locations(root_certificates)
    except OSError as error:
        reason = "the file contains no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise ValueError(f"root_certificates: {root_certificates}: {reason}") from error
    return context


def _resolve_host(endpoint: ServerEndpoint) -> list[str]:
    ip_addresses: Future[list[str]] = Future()

    def query_resolver() -> None:
        try:
            records = socket.getaddrinfo(endpoint.host, endpoint.port, type=socket.SOCK_STREAM)
            ip_addresses.set_result([str(socket_address[0]) for *_, socket_address in records])
        except OSError as error:
            ip_addresses.set_exception(error)

    Thread(target=query_resolver, daemon=True).start()  # getaddrinfo has no timeout parameter
    fix = "Check `server` in node.toml and this machine's DNS, or add the name to /etc/hosts."
    try:
        return ip_addresses.result(TIMEOUT_S)
    except TimeoutError:
        raise _ConnectivityError(f"the name was not resolved within {TIMEOUT_S:g} s", fix) from None
    except OSError as error:
        raise _ConnectivityError(f"the name is unknown ({error.strerror})", fix) from error


def _open_connection(ip_addresses: list[str], port: int) -> socket.socket:
    errors: list[OSError] = []
    for ip_address in ip_addresses:
        try:
            return socket.create_connection((ip_address, port), TIMEOUT_S)
        except OSError as error:
            errors.append(error)
    if any(isinstance(error, ConnectionRefusedError) for error in errors):
        fix = "Start the server. If it runs, check its port, and that it listens on more than loopback."
        raise _ConnectivityError("the port is closed", fix)
    fix = "Check that the server's machine is on, this machine's network, and any firewall between them."
    if any(isinstance(error, TimeoutError) for error in errors):
        raise _ConnectivityError(f"connecting timed out after {TIMEOUT_S:g} s", fix)
    raise _ConnectivityError(f"the host is unreachable ({errors[0].strerror})", fix)


def _perform_handshake(connection: socket.socket, endpoint: ServerEndpoint) -> str:
    """Return a description of the TLS version and the certificate's expiry."""
    fix = "Check that this port is the SuperLink's, and that it was started with its certificates, not --insecure."
    try:
        with endpoint.ssl_context.wrap_socket(connection, server_hostname=endpoint.host) as tls_socket:
            certificate = tls_socket.getpeercert() or {}
            return f"{tls_socket.version()}, certificate valid until {certificate['notAfter']}"
    except ssl.SSLCertVerificationError as error:
        raise _convert_certificate_error(error, endpoint) from error
    except TimeoutError:
        message = f"the port is open, but the TLS handshake timed out after {TIMEOUT_S:g} s"
        raise _ConnectivityError(message, f"The server may be unresponsive. {fix}") from None
    except (ssl.SSLEOFError, ConnectionError) as error:
        message = "the server closed the connection during the handshake; it may not use TLS"
        raise _ConnectivityError(message, fix) from error
    except OSError as error:
        reason = getattr(error, "reason", None) or error.strerror
        if reason in _PLAINTEXT_REPLY_REASONS:
            raise _ConnectivityError("the server does not use TLS", fix) from error
        raise _ConnectivityError(f"the TLS handshake failed ({reason})", fix) from error


def _convert_certificate_error(error: ssl.SSLCertVerificationError, endpoint: ServerEndpoint) -> _ConnectivityError:
    now = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
    if error.verify_code == _CERT_NOT_YET_VALID:
        return _ConnectivityError(
            f"the certificate is not yet valid at the system time, {now}",
            f"Set the clock: {_SET_CLOCK_COMMANDS}. A board without a battery starts in 1970.",
        )
    if error.verify_code == _CERT_HAS_EXPIRED:
        return _ConnectivityError(
            f"the certificate has expired at the system time, {now}",
            f"If that time is wrong: {_SET_CLOCK_COMMANDS}. "
            "Otherwise create new certificates with `fedsense fleet init`.",
        )
    if error.verify_code in (_HOSTNAME_MISMATCH, _IP_ADDRESS_MISMATCH):
        return _ConnectivityError(
            "the certificate is this fleet's, but for another host name",
            "Set `server` in node.toml to the name or address that was passed to `fedsense fleet init`.",
        )
    return _ConnectivityError(
        f"the certificate is not trusted by {endpoint.root_certificates} ({error.verify_message})",
        "The server's and this node's directories must come from the same `fedsense fleet init`.",
    )
