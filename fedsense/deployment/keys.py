"""Generates the fleet's certificates and node keys, all on the curve P-384."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_ssh_public_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedsense.deployment.address import Address
from fedsense.processes import LOOPBACK

_VALIDITY_PERIOD = timedelta(days=3653)
_MAX_CLOCK_SKEW = timedelta(days=1)


class ServerCredentials(NamedTuple):
    """File contents, in PEM format."""

    ca_certificate: bytes
    certificate: bytes
    private_key: bytes


class NodeKeyPair(NamedTuple):
    """File contents, in the OpenSSH formats that Flower reads."""

    private: bytes
    public: bytes


def generate_server_credentials(address: Address) -> ServerCredentials:
    """Generate a CA, and a server certificate for `address` and loopback.

    The CA's private key is discarded, so no other certificate can be issued for this fleet.
    """
    ca_key = _generate_private_key()
    server_key = _generate_private_key()
    ca_name = _build_name(f"fedsense authority {token_hex(4)}")

    def issue_certificate(
        subject: x509.Name, key: ec.EllipticCurvePrivateKey, extra_extensions: Sequence[x509.ExtensionType] = ()
    ) -> bytes:
        is_ca = key is ca_key
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=ca_name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - _MAX_CLOCK_SKEW,
            not_valid_after=now + _VALIDITY_PERIOD,
        )
        builder = builder.add_extension(x509.BasicConstraints(is_ca, path_length=0 if is_ca else None), critical=True)
        builder = builder.add_extension(_build_key_usage(is_ca), critical=True)
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),  # Python 3.13 requires both identifiers
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
            *extra_extensions,
        ):
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(ca_key, hashes.SHA384()).public_bytes(Encoding.PEM)

    hosts = dict.fromkeys([address.host, ip_address(LOOPBACK)])  # processes on the server connect through loopback
    alternative_names = [x509.DNSName(host) if isinstance(host, str) else x509.IPAddress(host) for host in hosts]
    server_extensions = [
        x509.SubjectAlternativeName(alternative_names),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
    ]
    return ServerCredentials(
        ca_certificate=issue_certificate(ca_name, ca_key),
        certificate=issue_certificate(_build_name("fedsense server"), server_key, server_extensions),
        private_key=server_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    )


def generate_node_key_pair() -> NodeKeyPair:
    """Generate a key pair as `ssh-keygen -t ecdsa -b 384` does."""
    key = _generate_private_key()
    return NodeKeyPair(
        private=key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()),
        public=key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n",
    )


def read_public_key_as_pem(public_key_file: Path) -> bytes:
    """Read an OpenSSH public key, and return it in PEM format, in which the SuperLink stores it."""
    try:
        key = load_ssh_public_key(public_key_file.read_bytes())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise ValueError(f"{public_key_file} is not a public key such as `ssh-keygen -t ecdsa -b 384` generates")
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def _generate_private_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def _build_name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _build_key_usage(is_ca: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_ca,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
