"""The leader, what replicas agree on, the index of a store of objects, and when each run ended."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "leadership",
        sa.Column("epoch", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("holder", sa.String, nullable=False),
        sa.Column("session", sa.Integer, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
        sa.Column("first_fence", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "facts", sa.Column("name", sa.String, primary_key=True), sa.Column("value", sa.String, nullable=False)
    )
    op.create_table(
        "blobs",
        sa.Column("digest", sa.String, primary_key=True),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("size_bytes", sa.BigInteger, nullable=False),
        sa.Column("used", sa.Double, nullable=False),
    )
    op.add_column("runs", sa.Column("ended", sa.Double, index=True))
    op.execute("UPDATE runs SET ended = submitted WHERE id NOT IN (SELECT run FROM jobs WHERE status IS NULL)")
    if op.get_bind().dialect.name == "postgresql":  # SQLite's integers have 64 bits already
        op.alter_column("runs", "sequence", type_=sa.BigInteger)
        op.execute("ALTER SEQUENCE runs_sequence_seq AS bigint")
