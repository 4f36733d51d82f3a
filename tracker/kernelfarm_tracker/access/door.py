"""How the tracker listens, and how the first admin gets in."""

import dataclasses
import ipaddress
import logging
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import grpc

from kernelfarm.model.access import Token, TokenRole
from kernelfarm.model.errors import FarmError, UsageError
from kernelfarm.transport.address import Address, join_host_and_port, split_host_and_port
from kernelfarm.transport.logins import ADMIN_TOKEN, Contact, login_line, read_ca
from kernelfarm.transport.private_files import write_private
from kernelfarm_tracker.access.keyring import Keyring, new_token

if TYPE_CHECKING:
    from kernelfarm_tracker.access.certificates import Identity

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
    keys: Path | None = None
    reset_ca: bool = False

    @property
    def is_private(self) -> bool:
        return self.endpoint.startswith("unix:")


class Trust(NamedTuple):
    """CAs, in words. A tracker that has none says what it has instead."""

    # Those that may have signed this tracker's certificate, and those that its login lines name.
    signers: frozenset[str]
    named: frozenset[str]


class Entrance:
    """The port and the keys, which pass from one gRPC server to the next as a replica's role changes."""

    def __init__(self, door: Door, data: Path, *, replicated: bool = False) -> None:
        self._door, self._data, self._replicated = door, data, replicated
        self._server: grpc.aio.Server | None = None
        self._announced, self._reset_admin = False, door.reset_admin
        self._host, self._port = ("", 0) if door.is_private else split_host_and_port(door.endpoint)
        self._public, self._local = (
            (socket.gethostname(), "localhost") if _is_every_address(self._host) else (self._host, self._host)
        )
        self._given = self._read_given_tokens()
        # Returns today's certificate and key. None without TLS.
        self.identity: Callable[[], Identity] | None = None
        self._ca = read_ca(door.ca) if door.ca else None
        instead = "a public CA" if door.tls else "--no-tls" if door.tokens else "--insecure"
        self.trust = Trust(frozenset([instead]), frozenset([instead]))
        if door.tls:
            self._take_up_tls()

    @property
    def given_token_ids(self) -> list[str]:
        return sorted(token.id for token in self._given.values())

    async def open(self, server: grpc.aio.Server) -> None:
        """Stop the last server, and bind the port to this one."""
        await self.close()
        endpoint = self._door.endpoint if self._door.is_private else join_host_and_port(self._host, self._port)
        try:
            if self.identity:
                self._port = server.add_secure_port(endpoint, _renewing_credentials(self.identity))
            else:
                self._port = server.add_insecure_port(endpoint)
        except RuntimeError:
            raise FarmError(f"the tracker can't listen on {endpoint}. Is that port in use?") from None
        self._server = server
        if self._door.tokens and not self._announced:
            self._contact().save(self._data)

    async def close(self) -> None:
        if server := self._server:
            await server.stop(None)
            self._server = None

    def announce(self) -> None:
        if not self._announced:
            log.info("listening on %s", self._door.endpoint if self._door.is_private else self._url(self._host))
        self._announced = True

    async def let_admin_in(self, keyring: Keyring) -> None:
        for secret, token in self._given.items():
            keyring.accept(token, secret)
        admins = [token for token in keyring.tokens if token.role == TokenRole.ADMIN]
        if admins and not self._reset_admin:
            return
        for token in admins:
            if token.name == TokenRole.ADMIN and token.is_live(time.time()):
                await keyring.revoke(token.id)
        data, (token, secret) = self._data, new_token(TokenRole.ADMIN, TokenRole.ADMIN.value)
        write_private(data / ADMIN_TOKEN, f"{secret}\n".encode())  # first, so that a crash can't lose it
        await keyring.add(token, secret)
        self._reset_admin = False
        log.info("the admin's token is in %s. `kfarm token create --data %s` makes others", data / ADMIN_TOKEN, data)
        if sys.stdout.isatty():  # and never into a log
            line = login_line(dataclasses.replace(Address.parse(self._contact().url), token=secret, ca=self._ca))
            print(f"\nTo use this farm as its admin, paste this on any machine:\n\n{line}\n", flush=True)

    def _url(self, host: str) -> str:
        return str(Address(join_host_and_port(host, self._port), self._door.tls))

    def _contact(self) -> Contact:
        door = self._door
        advertised = door.advertised or self._url(self._public)
        # An operator's certificate is valid only under its own name.
        local = advertised if door.certificate else self._url(self._local)
        if self._replicated and door.tls and door.advertised and Address.parse(advertised).tls:
            local = f"{local},{advertised}"  # this replica may not be the one that leads
        given = any(token.role == TokenRole.ADMIN for token in self._given.values())
        token_file = str(door.keys.absolute() / ADMIN_TOKEN) if door.keys and given else None
        return Contact(advertised, local, self._ca, self._port, token_file)

    def _read_given_tokens(self) -> dict[str, Token]:
        if not (keys := self._door.keys):
            return {}
        from kernelfarm_tracker.access.key_folder import read_tokens

        given = read_tokens(keys)
        if self._reset_admin and any(token.role == TokenRole.ADMIN for token in given.values()):
            raise UsageError(f"--reset-admin can't change {keys / ADMIN_TOKEN}. Replace that file instead.")
        return given

    def _take_up_tls(self) -> None:
        from kernelfarm_tracker.access import certificates  # a private farm has no use for cryptography

        door = self._door
        if door.certificate and door.key:
            self.identity = certificates.RenewableIdentity(door.certificate, door.key)
            if self._ca:
                self.trust = Trust(named := certificates.fingerprints(self._ca), named)
            return
        authority = (
            certificates.read_authority(door.keys, "`kfarm keys` makes both.")
            if door.keys
            else certificates.own_authority(self._data)
        )
        endpoints = Address.parse(door.advertised).endpoints if door.advertised else ()
        hosts = [self._public, self._local, *(split_host_and_port(each)[0] for each in endpoints)]
        identity = certificates.own_identity(self._data, [*hosts, "localhost", "127.0.0.1", "::1"], authority)
        self.identity, self._ca = lambda: identity, read_ca((door.keys or self._data) / certificates.CA)
        self.trust = Trust(frozenset([certificates.fingerprint(authority[0])]), certificates.fingerprints(self._ca))


def _renewing_credentials(identity: "Callable[[], Identity]") -> grpc.ServerCredentials:
    in_use = identity()

    def renewed() -> Any:
        """gRPC asks before each handshake. None means no change."""
        nonlocal in_use
        earlier, in_use = in_use, identity()
        return None if in_use is earlier else grpc.ssl_server_certificate_configuration([in_use])

    return grpc.dynamic_ssl_server_credentials(grpc.ssl_server_certificate_configuration([in_use]), renewed)


def _is_every_address(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return False
