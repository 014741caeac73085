"""The reverse proxy on the server's only public port. It forwards only the nodes' Fleet API calls to the SuperLink.

A SuperLink serves all its APIs on one port and does not authenticate run submissions. Exposed to a network, it
would let anyone on it register keys, and run code on the server and on every node.
"""

import asyncio
import re
import socket
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from threading import Thread

import httpx
import uvicorn
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from fedsense.deployment.authentication import NodeAuthenticator
from fedsense.deployment.config import ServerConfig
from fedsense.deployment.control_client import create_ssl_context, get_control_url
from fedsense.processes import LOOPBACK
from strategies.errors import convert_input_errors

_FLEET_API_PATH = re.compile(r"/v1/fleet/[a-z-]+")
_PER_HOP_HEADERS = {"connection", "content-encoding", "content-length", "date", "host", "server", "transfer-encoding"}
_KEEPALIVE_S = 2.0  # less than the SuperLink's 5 s, so no call is sent on a connection that it is closing
_SHUTDOWN_TIMEOUT_S = 1
_READ_TIMEOUT_S = 120.0  # between two chunks of a body; after a link outage, the node never closes its connection
MAX_BODY_BYTES = 64 * 2**20  # Flower sends arrays of any size in requests of 5 MiB
_MAX_HEADER_BYTES = 64 * 2**10


class ReverseProxy:
    """An ASGI app that reads a request's body only if its headers are signed with one of `public_keys`."""

    def __init__(self, superlink: httpx.AsyncClient, public_keys: Iterable[bytes]) -> None:
        self._superlink = superlink
        self._authenticator = NodeAuthenticator(public_keys)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._handle_request(Request(scope, receive))
        await response(scope, receive, send)

    async def _handle_request(self, request: Request) -> Response:
        path = request.scope["path"]
        try:
            if request.method != "POST" or not _FLEET_API_PATH.fullmatch(path):
                raise HTTPException(403, "This port is for nodes. Submit runs on the server's machine.")
            self._authenticator.verify_headers(request.headers, path)
        except HTTPException as error:
            return PlainTextResponse(error.detail, error.status_code, {"connection": "close"})
        try:
            body = await _read_body(request)
            headers = _select_forwarded_headers(request.headers)
            response = await self._superlink.post(path, content=body, headers=headers)
        except HTTPException as error:
            # The connection stays open, and uvicorn discards the rest: on a reset the node would retry for ever.
            return PlainTextResponse(error.detail, error.status_code)
        except TimeoutError:
            return PlainTextResponse("Timeout while reading the request body.", 503, {"connection": "close"})
        except (httpx.TransportError, ClientDisconnect):
            return PlainTextResponse("The SuperLink is unavailable.", 503)  # a node retries on 503
        return Response(response.content, response.status_code, _select_forwarded_headers(response.headers))


async def _read_body(request: Request) -> bytes:
    """Return the body, or raise HTTP 413 as soon as its declared or received size exceeds `MAX_BODY_BYTES`."""
    _check_body_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    async with asyncio.timeout(_READ_TIMEOUT_S) as timeout:
        async for chunk in request.stream():
            _check_body_size(len(body) + len(chunk))
            body += chunk
            timeout.reschedule(asyncio.get_running_loop().time() + _READ_TIMEOUT_S)
    return bytes(body)


def _check_body_size(size_bytes: int) -> None:
    if size_bytes > MAX_BODY_BYTES:
        raise HTTPException(413, f"The request body exceeds the limit of {MAX_BODY_BYTES // 2**20} MiB.")


def _select_forwarded_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _PER_HOP_HEADERS}


def bind_socket(interface: str, port: int) -> socket.socket:
    """Return a socket that listens on `interface` and `port`. Raise BadInputError if it cannot be bound."""
    family = socket.AF_INET6 if ":" in interface else socket.AF_INET
    with convert_input_errors(f"port {port}"):
        listener = socket.create_server((interface, port), family=family, dualstack_ipv6=interface == "::")
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets this only on sockets that it creates
    return listener


def require_free_port(port: int) -> None:
    """Raise BadInputError if `port` is in use on loopback."""
    bind_socket(LOOPBACK, port).close()


@contextmanager
def start_proxy(server_config: ServerConfig, listener: socket.socket) -> Iterator[Thread]:
    """Serve the proxy over TLS on `listener` for the duration of the block, and yield its thread."""
    limits = httpx.Limits(max_connections=None, keepalive_expiry=_KEEPALIVE_S)
    superlink = httpx.AsyncClient(
        base_url=get_control_url(server_config),
        verify=create_ssl_context(server_config),
        limits=limits,
        timeout=None,
        trust_env=False,
    )
    uvicorn_config = uvicorn.Config(
        ReverseProxy(superlink, server_config.read_node_names()),
        ssl_certfile=server_config.certificate,
        ssl_keyfile=server_config.private_key,
        http="h11",  # the default, httptools, buffers headers of any size
        h11_max_incomplete_event_size=_MAX_HEADER_BYTES,
        lifespan="off",
        ws="none",
        log_level="warning",
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
    )
    http_server = uvicorn.Server(uvicorn_config)
    # In the main thread, uvicorn would replace this process's signal handlers.
    thread = Thread(target=http_server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        http_server.should_exit = True
        thread.join()
