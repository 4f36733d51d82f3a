"""PostgreSQL's choice of the leader: one row, which holds an epoch and a lease by the database's own clock.

The epoch is the row's key. Every write of the leader's first locks that key, a takeover changes it, and a renewal
doesn't. So a renewal never waits for a long commit, and no write can end after the takeover that follows it.
"""

import contextlib
import logging
from typing import NamedTuple

import psycopg
import sqlalchemy as sa

from kernelfarm_tracker.store.database import alone
from kernelfarm_tracker.store.tables import leadership

log = logging.getLogger(__name__)

# Callers take up to 10 s to give up on a frozen leader, so a shorter lease would gain little but false alarms.
LEASE_S = 8.0
# More tasks than one term will ever hand out, and there is room for a hundred million terms.
_FENCES_PER_TERM = 1 << 36

_NOW = "extract(epoch FROM clock_timestamp())::float8"
# A leader that has exited, or has been killed, has lost its session, so nobody need wait for its lease.
_VACANT = f"(expires < {_NOW} OR NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = session))"
_EPOCH = sa.select(leadership.c.epoch)
_LOOK = sa.text(f"SELECT epoch, holder, {_VACANT} AS vacant FROM leadership")
_TAKE_OVER = sa.text(f"""
    UPDATE leadership
    SET epoch = epoch + 1, holder = :holder, session = pg_backend_pid(), expires = {_NOW} + {LEASE_S},
        first_fence = greatest(first_fence + {_FENCES_PER_TERM}, ({_NOW} * 1e6)::bigint)
    WHERE epoch = :epoch AND {_VACANT}
    RETURNING epoch, first_fence""")
_END_WRITERS = sa.text(f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks
    WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND relation = 'leadership'::regclass AND mode IN ('RowShareLock', 'RowExclusiveLock') AND granted
        AND pid <> pg_backend_pid() AND cardinality(pg_blocking_pids(pid)) = 0
        AND EXISTS (SELECT FROM leadership WHERE epoch = :epoch AND {_VACANT})""")
_RENEW = sa.text(f"UPDATE leadership SET expires = {_NOW} + {LEASE_S} WHERE epoch = :epoch")


class Term(NamedTuple):
    epoch: int
    # Above those of every earlier term, whatever the hosts' clocks say.
    first_fence: int


class Election:
    """It takes a connection for its own. Closing that gives up the lead. Every call blocks."""

    def __init__(self, connection: sa.Connection, holder: str) -> None:
        self._connection, self._holder = connection, holder
        # Who led at the last look.
        self.leader = ""
        with connection.begin():
            is_new = connection.scalar(_EPOCH) is None
        # A replica that is starting may hold that lock for a while.
        with alone(connection) if is_new else contextlib.nullcontext():
            if is_new and connection.scalar(_EPOCH) is None:
                connection.execute(leadership.insert().values(epoch=0, holder="", session=0, expires=0, first_fence=0))
        # No transaction is ever left open here, even by a process that freezes.
        connection.execution_options(isolation_level="AUTOCOMMIT")
        connection.exec_driver_sql("SET lock_timeout = '500ms'")

    def try_to_lead(self) -> Term | None:
        epoch, self.leader, vacant = self._connection.execute(_LOOK).one()
        if not vacant:
            return None
        try:
            won = self._connection.execute(_TAKE_OVER, {"epoch": epoch, "holder": self._holder}).first()
        except sa.exc.OperationalError as error:
            if not isinstance(error.orig, psycopg.errors.LockNotAvailable):
                raise
            if self._connection.execute(_END_WRITERS, {"epoch": epoch}).all():
                log.warning("ended a transaction that the last leader, %s, had left open", self.leader)
            return None
        return Term(*won) if won else None

    def renew(self, term: Term) -> bool:
        """Return False if another has taken over."""
        return self._connection.execute(_RENEW, {"epoch": term.epoch}).rowcount == 1
