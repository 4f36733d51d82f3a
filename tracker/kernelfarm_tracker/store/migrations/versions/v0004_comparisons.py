"""Baselines, where each run came from, each job's benchmark for its history, and drained workers."""

import sqlalchemy as sa
from alembic import op

from kernelfarm.v1 import job_pb2
from kernelfarm_tracker.store.tables import name_key

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("runs", sa.Column("kind", sa.String, nullable=False, server_default="run"))
    op.add_column("runs", sa.Column("context", sa.LargeBinary))
    op.add_column("jobs", sa.Column("name", sa.String, nullable=False, server_default="", index=True))
    op.add_column("jobs", sa.Column("family", sa.Integer, nullable=False, server_default="1"))
    op.create_table(
        "baselines",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("baseline", sa.LargeBinary, nullable=False),
    )
    op.create_table("drains", sa.Column("name", sa.String, primary_key=True))
    _name_jobs()


def _name_jobs() -> None:
    connection, jobs = op.get_bind(), sa.table("jobs", *map(sa.column, ("run", "position", "job", "name")))
    for run in connection.scalars(sa.select(jobs.c.run).distinct()).all():
        rows = connection.execute(sa.select(jobs.c.position, jobs.c.job).where(jobs.c.run == run))
        names = [{"at": row.position, "name": name_key(job_pb2.Job.FromString(bytes(row.job)).name)} for row in rows]
        connection.execute(jobs.update().where(jobs.c.run == run, jobs.c.position == sa.bindparam("at")), names)
