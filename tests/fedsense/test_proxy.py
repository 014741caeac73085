"""The reverse proxy authenticates a request before it reads the body, and limits the body's size."""

import asyncio
import http.client
import ssl
from base64 import b64encode
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, sign_message

from fedsense.deployment.address import Address
from fedsense.deployment.config import ServerConfig
from fedsense.deployment.control_client import create_ssl_context
from fedsense.deployment.provisioning import create_fleet
from fedsense.deployment.proxy import MAX_BODY_BYTES, ReverseProxy, bind_socket, start_proxy

MIB = 2**20
REGISTERED_KEY = ec.derive_private_key(1, ec.SECP384R1())
OTHER_KEY = ec.derive_private_key(2, ec.SECP384R1())


def create_headers(claimed_key=REGISTERED_KEY, signing_key=REGISTERED_KEY, age_s=0, **replacements):
    timestamp = (datetime.now(UTC) - timedelta(seconds=age_s)).isoformat()
    headers = {
        "flwr-public-key": b64encode(public_key_to_bytes(claimed_key.public_key())).decode(),
        "flwr-signature": b64encode(sign_message(signing_key, timestamp.encode())).decode(),
        "flwr-timestamp": timestamp,
    }
    return headers | {f"flwr-{name}": value for name, value in replacements.items()}


def post_to_proxy(headers, size_mib, is_chunked, call="push-object", chunk_delay_s=0):
    """Return the status, the MiB that the proxy has read, and the sizes of the bodies that it has forwarded."""
    read_mib = 0
    forwarded_sizes = []

    async def generate_body():
        nonlocal read_mib
        for _ in range(size_mib):
            await asyncio.sleep(chunk_delay_s)
            read_mib += 1
            yield bytes(MIB)

    def record_request(request):
        forwarded_sizes.append(len(request.content))
        return httpx.Response(200)

    async def post_request():
        superlink = httpx.AsyncClient(base_url="https://localhost", transport=httpx.MockTransport(record_request))
        proxy = ReverseProxy(superlink, [public_key_to_bytes(REGISTERED_KEY.public_key())])
        length = {} if is_chunked else {"content-length": str(size_mib * MIB)}
        async with httpx.AsyncClient(base_url="https://localhost", transport=httpx.ASGITransport(proxy)) as client:
            return await client.post(f"/v1/fleet/{call}", content=generate_body(), headers=headers | length)

    return asyncio.run(post_request()).status_code, read_mib, forwarded_sizes


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize(
    "header_options",
    [
        None,
        {"claimed_key": OTHER_KEY, "signing_key": OTHER_KEY},
        {"signing_key": OTHER_KEY},
        {"age_s": 400},
        {"age_s": -60},
        {"signature": "not base64"},
        {"signature": ""},
        {"timestamp": "yesterday"},
        {"timestamp": "2027-01-01T00:00:00"},
    ],
)
def test_an_unauthenticated_request_is_refused_before_its_body_is_read(header_options, is_chunked):
    headers = {} if header_options is None else create_headers(**header_options)
    assert post_to_proxy(headers, 400, is_chunked) == (401, 0, [])


def test_the_activation_of_an_unregistered_node_gets_the_superlinks_status():
    assert post_to_proxy(create_headers(OTHER_KEY, OTHER_KEY), 400, False, call="activate-node") == (412, 0, [])


@pytest.mark.parametrize(("is_chunked", "expected_read_mib"), [(False, 0), (True, 65)])
def test_an_oversized_body_is_refused_as_soon_as_its_size_is_known(is_chunked, expected_read_mib):
    assert post_to_proxy(create_headers(), 400, is_chunked) == (413, expected_read_mib, [])


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_body_at_the_limit_is_forwarded(is_chunked):
    assert post_to_proxy(create_headers(), 64, is_chunked) == (200, 64, [MAX_BODY_BYTES])


def test_a_stalled_body_times_out_with_a_status_that_nodes_retry(monkeypatch):
    monkeypatch.setattr("fedsense.deployment.proxy._READ_TIMEOUT_S", 0.01)
    assert post_to_proxy(create_headers(), 1, False, chunk_delay_s=5) == (503, 0, [])


def test_the_listening_proxy_refuses_oversized_headers_and_does_not_wait_for_a_body():
    create_fleet(Path("fleet").absolute(), Address.parse("127.0.0.1"), 1)
    server_config = ServerConfig.from_fleet_directory(Path("fleet"))

    def get_status(headers):
        connection = http.client.HTTPSConnection(
            *listener.getsockname(), context=create_ssl_context(server_config), timeout=20
        )
        with closing(connection), suppress(ConnectionError, ssl.SSLEOFError):
            connection.request("POST", "/v1/fleet/push-object", headers=headers)
            return connection.getresponse().status
        return None

    with bind_socket("127.0.0.1", 0) as listener, start_proxy(server_config, listener):
        assert get_status({"content-length": str(400 * MIB)}) == 401
        assert get_status({"padding": "x" * 4 * MIB}) in (400, None)
