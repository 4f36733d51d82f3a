"""The ceilings that probes have measured."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "ceilings",
        *(sa.Column(name, sa.String, primary_key=True) for name in ("backend", "model", "driver", "probe")),
        sa.Column("work", sa.Double, nullable=False),
        sa.Column("billions_per_s", sa.Double, nullable=False),
    )
