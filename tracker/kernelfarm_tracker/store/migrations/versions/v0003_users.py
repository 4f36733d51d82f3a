"""Tokens, quotas, whose each run is, and which binary each build has."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("runs", sa.Column("user", sa.String, nullable=False, server_default="", index=True))
    op.add_column("runs", sa.Column("priority", sa.Integer, nullable=False, server_default="0"))
    op.add_column("builds", sa.Column("binary", sa.String, index=True))
    op.create_table(
        "tokens",
        sa.Column("digest", sa.String, primary_key=True),
        sa.Column("token", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "quotas",
        sa.Column("user", sa.String, primary_key=True),
        sa.Column("quota", sa.LargeBinary, nullable=False),
    )
