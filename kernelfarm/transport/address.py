"""Where a tracker is, and how to be let in."""

import ipaddress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from kernelfarm.model.errors import UsageError

DEFAULT_PORT = 7420
# A tracker's own CA signs nothing but that tracker's certificate, which always has this name too. So a client
# that has pinned the CA checks for this one, and can come by any address or tunnel.
OWN_CA_NAME, OWN_SERVER_NAME = "kernelfarm tracker's own CA", "kernelfarm-tracker"


@dataclass(frozen=True, slots=True)
class Address:
    endpoint: str  # as gRPC spells it
    tls: bool = False
    local: bool = True
    token: str | None = field(default=None, repr=False)
    # The only CAs to trust, in PEM. None means the public ones.
    ca: str | None = field(default=None, repr=False)

    @staticmethod
    def parse(url: str) -> "Address":
        scheme, _, rest = url.strip().rpartition("://")
        if scheme not in ("", "grpc", "grpcs") or "," in url:
            raise UsageError(f"'{url}' is not a tracker's URL. Write grpcs://HOST:PORT or grpc://HOST:PORT.")
        host, port = split_host_and_port(rest.rstrip("/"))
        return Address(join_host_and_port(host, port), tls=scheme != "grpc", local=is_loopback(host))

    def __str__(self) -> str:
        if self.endpoint.startswith("unix:"):
            return "its own tracker" if self.token else "the private farm"
        return f"{'grpcs' if self.tls else 'grpc'}://{self.endpoint}"


def split_host_and_port(text: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.netloc == text and parts.username is None:
            return parts.hostname, DEFAULT_PORT if parts.port is None else parts.port
    except ValueError:
        pass
    raise UsageError(f"'{text}' is not an address. Write HOST:PORT, such as 127.0.0.1:{DEFAULT_PORT}.")


def join_host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
