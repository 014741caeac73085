"""Parses the address at which the nodes connect to the server."""

import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Self

from fedsense.processes import LOOPBACK

DEFAULT_PORT = 9092
_MAX_PORT = 65534  # the Control API uses the next port
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[0-9a-f.]*:[0-9a-f:.]+)\]|(?P<host>[^:]+))(?::(?P<port>[0-9]{1,5}))?")
_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_HOST_NAME = re.compile(rf"(?=.{{1,253}}$)(?:{_LABEL}\.)*(?![0-9]+$){_LABEL}")


@dataclass(frozen=True)
class Address:
    host: IPv4Address | IPv6Address | str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse HOST or HOST:PORT, with an IPv6 address in brackets. Raise ValueError if it is invalid."""
        match = _HOST_AND_PORT.fullmatch(text.lower())
        if not match:
            raise ValueError(f"{text!r} is not HOST or HOST:PORT. An IPv6 address goes in brackets")
        host = match["ipv6"] or match["host"]
        port = int(match["port"] or DEFAULT_PORT)
        with suppress(ValueError):
            host = ip_address(host)
        if isinstance(host, str) and not _HOST_NAME.fullmatch(host):
            raise ValueError(f"{host!r} is neither an IP address nor a host name of letters, digits, hyphens and dots")
        if not isinstance(host, str) and host.is_unspecified:
            raise ValueError(f"no node can connect to {host}; pass the server's name or address")
        if not 1 <= port <= _MAX_PORT:
            raise ValueError(f"the port must be from 1 to {_MAX_PORT}, but it is {port}")
        return cls(host, port)

    @property
    def bind_address(self) -> str:
        """The IP address on which the server must listen to be reachable at this address."""
        if isinstance(self.host, str):
            return LOOPBACK if self.host == "localhost" else "0.0.0.0"
        if self.host.is_loopback:
            return str(self.host)
        return "::" if self.host.version == 6 else "0.0.0.0"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if isinstance(self.host, IPv6Address) else f"{self.host}:{self.port}"
