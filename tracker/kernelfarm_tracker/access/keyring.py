"""The tokens. Only their digests are kept: a secret has 256 random bits, so no slower hash is needed."""

import asyncio
import contextlib
import dataclasses
import hashlib
import re
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass

from grpc import StatusCode

from kernelfarm.model.access import Token, TokenRole
from kernelfarm_tracker.journal import Journal
from kernelfarm_tracker.refusal import RefusalError

_PREFIX = "kfarm_"
_EXPIRY_CHECK_S = 0.5


@dataclass(slots=True, eq=False)
class Caller:
    token: Token
    # On a private farm: its group of workers, unless that is the tracker's own.
    group: str = ""
    # Set once its token has expired or been revoked.
    cut_off: bool = False

    @property
    def is_admin(self) -> bool:
        return self.token.role == TokenRole.ADMIN


def new_token(role: TokenRole, name: str = "", lifetime_s: float | None = None) -> tuple[Token, str]:
    """Return a token and its secret, which begins with its id so that a leaked one can be revoked."""
    token_id, now = secrets.token_hex(4), time.time()
    token = Token(token_id, role, name or f"{role}-{token_id}", now, lifetime_s and now + lifetime_s)
    return token, f"{_PREFIX}{token_id}_{secrets.token_hex(32)}"


def id_of(secret: str) -> str:
    """Return the id inside a secret, or derive one if the secret came from elsewhere."""
    found = re.fullmatch(f"{_PREFIX}([0-9a-f]{{8}})_\\w+", secret)
    return found[1] if found else digest_of(secret)[:8]


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def token_ended_error(token: Token) -> RefusalError:
    ended = "been revoked" if token.revoked else "expired"
    return RefusalError(StatusCode.UNAUTHENTICATED, f"the token {token.id} has {ended}. Ask an admin for a new one.")


class Keyring:
    def __init__(self, journal: Journal, by_digest: dict[str, Token]) -> None:
        self._journal, self._by_digest = journal, by_digest
        self._lent: dict[str, Token] = {}
        self._revoked_now: dict[str, Token] = {}
        self._calls: dict[Caller, asyncio.Task[object]] = {}

    @property
    def tokens(self) -> list[Token]:
        return sorted(self._by_digest.values(), key=lambda token: token.created)

    def identify(self, secret: str) -> Token:
        if not secret:
            problem = "it needs a token. Run the `kfarm login` line from `kfarm token create`, or set KFARM_TOKEN."
            raise RefusalError(StatusCode.UNAUTHENTICATED, problem)
        return self.with_digest(digest_of(secret))

    def with_digest(self, digest: str) -> Token:
        if (token := self._by_digest.get(digest) or self._lent.get(digest)) is None:
            raise RefusalError(StatusCode.UNAUTHENTICATED, "that token is not one of this tracker's. Copy it again.")
        if not token.is_live(time.time()):
            raise token_ended_error(token)
        return token

    async def add(self, token: Token, secret: str) -> None:
        self._by_digest[digest_of(secret)] = self._journal.changes.tokens[digest_of(secret)] = token
        await self._journal.durable()

    def accept(self, token: Token, secret: str) -> None:
        """Accept a token from --keys. It is stored only once revoked, so deleting its file also ends it."""
        stored = self._by_digest.get(digest := digest_of(secret))
        if stored and not stored.revoked:  # the token was made before the farm had --keys
            self._journal.changes.tokens[digest] = None
        if not (stored and stored.revoked):
            self._by_digest[digest] = token

    def lend(self, role: TokenRole) -> str:
        """Return the secret of a token that is never listed, and lasts as long as this process."""
        token, secret = new_token(role, f"own-{role}")
        # The id is the same at each start, so that the worker is recognised as the one from before the restart.
        self._lent[digest_of(secret)] = dataclasses.replace(token, id=token.name)
        return secret

    async def revoke(self, token_id: str) -> Token:
        digest = next((digest for digest, token in self._by_digest.items() if token.id == token_id), None)
        if digest is None:
            # The message doesn't quote the id, in case the caller passed a secret by mistake.
            raise RefusalError(StatusCode.NOT_FOUND, "there is no token with that id. `kfarm token list` shows them.")
        revoked = dataclasses.replace(self._by_digest[digest], revoked=True)
        self._by_digest[digest] = self._journal.changes.tokens[digest] = revoked
        self._revoked_now[token_id] = revoked
        self._end_dead_calls(sparing=asyncio.current_task())
        await self._journal.durable()
        return revoked

    @contextlib.contextmanager
    def calling(self, caller: Caller) -> Iterator[None]:
        """Within this context, the expiry or revocation of the caller's token cancels the current task."""
        if not self._is_live(caller):  # the token may have ended since it was checked
            raise token_ended_error(caller.token)
        if task := asyncio.current_task():
            self._calls[caller] = task
        try:
            yield
        finally:
            self._calls.pop(caller, None)

    async def watch_expiry(self) -> None:
        while True:
            await asyncio.sleep(_EXPIRY_CHECK_S)
            self._end_dead_calls()

    def _is_live(self, caller: Caller) -> bool:
        caller.token = self._revoked_now.get(caller.token.id, caller.token)
        return caller.token.is_live(time.time())

    def _end_dead_calls(self, sparing: object = None) -> None:
        for caller, task in self._calls.items():
            if not (self._is_live(caller) or caller.cut_off or task is sparing):
                caller.cut_off = True
                task.cancel()
