"""The cookies of the browsers that are signed in. The store has only their digests, and those of their tokens."""

import secrets
import time
from typing import Self

from kernelfarm_tracker.access.keyring import digest_of
from kernelfarm_tracker.journal import Journal
from kernelfarm_tracker.store.rows import SignInRecord
from kernelfarm_tracker.store.store import Store

LIFETIME_S = 7 * 24 * 3600
MOST_FOR_A_TOKEN = 64


class Cookies:
    def __init__(self, journal: Journal, by_digest: dict[str, SignInRecord]) -> None:
        self._journal, self._by_digest = journal, by_digest

    @classmethod
    async def load(cls, journal: Journal) -> Self:
        return cls(journal, await journal.read(Store.sign_ins))

    def token_of(self, cookie: str) -> str | None:
        """Return the digest of the secret that it stands for."""
        held = self._by_digest.get(digest_of(cookie))
        return held.token if held and held.expires > time.time() else None

    async def issue(self, token: str) -> str:
        now, cookie = time.time(), secrets.token_urlsafe(32)
        own = sorted((held.expires, each) for each, held in self._by_digest.items() if held.token == token)
        expired = (each for each, held in self._by_digest.items() if held.expires <= now)
        for each in {*expired, *(each for _, each in own[: 1 - MOST_FOR_A_TOKEN])}:
            self._forget(each)
        record = SignInRecord(token, now + LIFETIME_S)
        self._by_digest[digest_of(cookie)] = self._journal.changes.sign_ins[digest_of(cookie)] = record
        await self._journal.durable()
        return cookie

    async def end(self, cookie: str) -> None:
        if digest_of(cookie) in self._by_digest:
            self._forget(digest_of(cookie))
            await self._journal.durable()

    def _forget(self, digest: str) -> None:
        del self._by_digest[digest]
        self._journal.changes.sign_ins[digest] = None
