"""Opens the database, and brings its schema up to date."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from kernelfarm.model.errors import FarmError
from kernelfarm_tracker.store.tables import REVISION, metadata

MIGRATIONS = Path(__file__).with_name("migrations")
# Alembic's own record.
_VERSION = sa.Table("alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True))
# The key of an advisory lock, in PostgreSQL.
_SETTING_UP = int.from_bytes(b"kfarm")


def is_outage(error: sa.exc.DBAPIError) -> bool:
    """Whether waiting may mend it: a lost connection, a full disk, or a primary that has become read-only."""
    return isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError | sa.exc.InternalError)


def cause_of(error: sa.exc.DBAPIError) -> str:
    """Return the error's first line only, since later lines may quote a row."""
    return str(error.orig).partition("\n")[0].rstrip(".")


def identity_of(connection: sa.Connection) -> str:
    """Return what tells a database from a copy of it. A PostgreSQL standby has its primary's, so failovers keep it."""
    if connection.dialect.name != "postgresql":
        return f"sqlite {Path(connection.engine.url.database or '').resolve()}"
    query = "SELECT system_identifier, oid FROM pg_control_system(), pg_database WHERE datname = current_database()"
    cluster, database = connection.exec_driver_sql(query).one()
    return f"postgresql {cluster} {database}"


@contextlib.contextmanager
def setup_transaction(connection: sa.Connection) -> Iterator[None]:
    """A transaction for setting the database up. Replicas that start together run theirs one at a time."""
    with connection.begin():
        if connection.dialect.name == "postgresql":
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_SETTING_UP)))
        yield


def open_sqlite(path: Path, *, migrating: bool = True) -> sa.Connection:
    engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), poolclass=sa.NullPool)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # The driver's own transactions leave out DDL, so a migration could stop half way.
        connection.isolation_level = None
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
            connection.execute(f"PRAGMA {pragma}")

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        driver: Any = connection.connection.driver_connection
        driver.execute("BEGIN")

    try:
        connection = engine.connect()
        if migrating:
            with connection.begin():
                migrate(connection, str(path))
    except sa.exc.DBAPIError as error:
        raise FarmError(f"{path} can't be opened: {error.orig}.") from None
    return connection


def revision_of(connection: sa.Connection) -> str | None:
    """Return None for a database that no tracker has used."""
    return (connection.scalar(sa.select(_VERSION)) or "") if sa.inspect(connection).has_table(_VERSION.name) else None


def migrate(connection: sa.Connection, name: str, *, unless_it_has: str | None = None) -> None:
    """Create or upgrade the schema. Alembic is imported only to upgrade, since it would slow every start."""
    if (found := revision_of(connection)) is None:
        metadata.create_all(connection, checkfirst=False)
        _VERSION.create(connection)
        connection.execute(_VERSION.insert().values(version_num=REVISION))
        return
    if found == REVISION:
        return
    if found > REVISION:
        raise FarmError(f"{name} has schema {found}, and this release reads up to {REVISION}. Upgrade kernelfarm.")
    if unless_it_has and sa.inspect(connection).has_table(unless_it_has):
        return
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, REVISION)
