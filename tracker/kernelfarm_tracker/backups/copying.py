"""Copies a farm's tables between any two databases. It knows them only from the schema."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from kernelfarm.model.errors import FarmError
from kernelfarm_tracker.store import tables

_ROWS_AT_ONCE = 500


def is_empty(connection: sa.Connection) -> bool:
    """It may have an older schema, or none."""
    present = [table for table in tables.contents() if sa.inspect(connection).has_table(table.name)]
    return not any(connection.scalar(sa.select(1).select_from(table).limit(1)) for table in present)


def copy_tables(source: sa.Connection, target: sa.Connection) -> dict[str, int]:
    """Each must be in a transaction. The copy is read back and compared. Return the counts of rows."""
    counts = {}
    for table in tables.contents():
        counts[table.name] = written = 0
        for rows in _batches(source, table):
            target.execute(table.insert(), [row._asdict() for row in rows])
            counts[table.name] += len(rows)
            written += _checksum(rows)
        if sum(map(_checksum, _batches(target, table))) != written:
            raise FarmError(f"the copy of the table {table.name} differs from the original. Nothing was kept.")
        if target.dialect.name == "postgresql" and (counter := table.autoincrement_column) is not None:
            sequence = sa.func.pg_get_serial_sequence(table.name, counter.name)
            target.execute(sa.select(sa.func.setval(sequence, sa.func.max(counter))))
    return counts


def _batches(connection: sa.Connection, table: sa.Table) -> Iterator[Sequence[sa.Row[Any]]]:
    with connection.execute(sa.select(table).execution_options(yield_per=_ROWS_AT_ONCE)) as result:
        yield from result.partitions()


def _checksum(rows: Sequence[sa.Row[Any]]) -> int:
    """A sum, since the two databases may give rows in different orders."""
    return sum(int.from_bytes(hashlib.sha256(repr(tuple(row)).encode()).digest()) for row in rows)
