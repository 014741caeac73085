"""Authentication of a node's request from its headers. The SuperLink checks them only after buffering the body."""

import logging
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from flwr.common.constant import SYSTEM_TIME_TOLERANCE, TIMESTAMP_HEADER, TIMESTAMP_TOLERANCE
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from flwr.supercore.primitives.asymmetric import bytes_to_public_key, verify_signature
from starlette.exceptions import HTTPException

logger = logging.getLogger(__name__)

_ACTIVATION_PATH = "/v1/fleet/activate-node"


class NodeAuthenticator:
    """Verifies Flower's signed timestamp against the fleet's public keys, which are in PEM format."""

    def __init__(self, public_keys: Iterable[bytes]) -> None:
        self._keys_by_header = {b64encode(pem).decode(): bytes_to_public_key(pem) for pem in public_keys}

    def verify_headers(self, headers: Mapping[str, str], path: str) -> None:
        """Raise HTTP 401 unless `headers` hold a registered key's valid and recent signature.

        An unregistered key gets the SuperLink's 412 if `path` is an activation, so that the node exits with code 305.
        """
        try:
            public_key = self._keys_by_header.get(headers[FLEET_HTTP_PUBLIC_KEY_HEADER])
            signature = b64decode(headers[FLEET_HTTP_SIGNATURE_HEADER], validate=True)
            timestamp = headers[TIMESTAMP_HEADER]
            age_s = (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()
        except (KeyError, ValueError, TypeError) as error:
            raise HTTPException(401, "The authentication headers are missing or malformed.") from error
        if public_key is None:
            logger.warning("Refused a node whose public key is not in the server's node_keys directory.")
            raise HTTPException(412 if path == _ACTIVATION_PATH else 401, "The public key is not registered.")
        if not verify_signature(public_key, timestamp.encode(), signature):
            raise HTTPException(401, "The signature is invalid.")
        if not -SYSTEM_TIME_TOLERANCE < age_s < TIMESTAMP_TOLERANCE + SYSTEM_TIME_TOLERANCE:
            logger.warning("Refused a node whose clock differs from the server's by %+.0f s.", -age_s)
            raise HTTPException(401, "The timestamp is outside the allowed window.")
