"""How the tracker listens, and how the first admin gets in."""

import dataclasses
import ipaddress
import logging
import socket
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import grpc

from kernelfarm.model.access import TokenRole
from kernelfarm.model.errors import FarmError
from kernelfarm.transport.address import Address, join_host_and_port, split_host_and_port
from kernelfarm.transport.logins import ADMIN_TOKEN, Contact, login_line, read_ca
from kernelfarm.transport.private_files import write_private
from kernelfarm_tracker.access.keyring import Keyring, new_token

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Door:
    # HOST:PORT, or a Unix socket.
    endpoint: str
    tls: bool = False
    tokens: bool = False
    # The operator's own, in place of those that the tracker makes.
    certificate: Path | None = None
    key: Path | None = None
    ca: str | None = None
    advertised: str | None = None
    reset_admin: bool = False

    def open(self, server: grpc.aio.Server, data: Path) -> Contact:
        """Bind the port."""
        if self.endpoint.startswith("unix:"):
            server.add_insecure_port(self.endpoint)
            return Contact(self.endpoint, self.endpoint, None, 0)
        host = split_host_and_port(self.endpoint)[0]
        public, local = (socket.gethostname(), "localhost") if _is_every_address(host) else (host, host)
        credentials, ca = self._credentials(data, [public, local]) if self.tls else (None, self.ca and read_ca(self.ca))
        try:
            port = (
                server.add_secure_port(self.endpoint, credentials)
                if credentials
                else server.add_insecure_port(self.endpoint)
            )
        except RuntimeError:
            raise FarmError(f"the tracker can't listen on {self.endpoint}. Is that port in use?") from None

        def url(name: str) -> str:
            return str(Address(join_host_and_port(name, port), self.tls))

        advertised = self.advertised or url(public)
        # An operator's certificate is valid only under its own name.
        return Contact(advertised, advertised if self.certificate else url(local), ca or None, port)

    def announce(self, contact: Contact) -> None:
        host = self.endpoint.rpartition(":")[0]
        scheme, port = "grpcs" if self.tls else "grpc", contact.port
        log.info("listening on %s", f"{scheme}://{host}:{port}" if port else self.endpoint)

    async def let_admin_in(self, keyring: Keyring, contact: Contact, data: Path) -> None:
        admins = [token for token in keyring.tokens if token.role == TokenRole.ADMIN]
        contact.save(data)
        if admins and not self.reset_admin:
            return
        for token in admins:
            if token.name == TokenRole.ADMIN and token.is_live(time.time()):
                await keyring.revoke(token.id)
        token, secret = new_token(TokenRole.ADMIN, TokenRole.ADMIN.value)
        write_private(data / ADMIN_TOKEN, f"{secret}\n".encode())  # first, so that a crash can't lose it
        await keyring.add(token, secret)
        log.info("the admin's token is in %s. `kfarm token create --data %s` makes others", data / ADMIN_TOKEN, data)
        if sys.stdout.isatty():  # and never into a log
            line = login_line(dataclasses.replace(Address.parse(contact.url), token=secret, ca=contact.ca))
            print(f"\nTo use this farm as its admin, paste this on any machine:\n\n{line}\n", flush=True)

    def _credentials(self, data: Path, hosts: list[str]) -> tuple[grpc.ServerCredentials, str | None]:
        from kernelfarm_tracker.access import certificates  # a private farm has no use for cryptography

        if self.certificate and self.key:
            identity, ca = certificates.given_identity(self.certificate, self.key), self.ca
        else:
            hosts += [split_host_and_port(Address.parse(self.advertised).endpoint)[0]] if self.advertised else []
            identity = certificates.own_identity(data, [*hosts, "localhost", "127.0.0.1", "::1"])
            ca = str(data / certificates.CA)
        return grpc.ssl_server_credentials([identity]), ca and read_ca(ca)


def _is_every_address(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return False
