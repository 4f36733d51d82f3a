"""Opens the database, and brings its schema up to date."""

from pathlib import Path
from typing import Any

import sqlalchemy as sa

from kernelfarm.model.errors import FarmError
from kernelfarm_tracker.store.tables import REVISION, metadata

MIGRATIONS = Path(__file__).with_name("migrations")
# Alembic's own record.
_VERSION = sa.Table("alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True))


def open_sqlite(path: Path) -> sa.Connection:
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
        with connection.begin():
            _migrate(connection, str(path))
    except sa.exc.DBAPIError as error:
        raise FarmError(f"{path} can't be opened: {error.orig}.") from None
    return connection


def _migrate(connection: sa.Connection, name: str) -> None:
    """Alembic is loaded only to change an old store, since it would slow every start of a private farm."""
    if not sa.inspect(connection).has_table(_VERSION.name):
        metadata.create_all(connection, checkfirst=False)
        _VERSION.create(connection)
        connection.execute(_VERSION.insert().values(version_num=REVISION))
        return
    found = connection.scalar(sa.select(_VERSION)) or ""
    if found == REVISION:
        return
    if found > REVISION:
        raise FarmError(f"{name} has format {found}, and this release reads up to {REVISION}. Upgrade kernelfarm.")
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, REVISION)
