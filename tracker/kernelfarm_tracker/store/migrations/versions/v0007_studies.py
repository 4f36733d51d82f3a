"""Studies and their conclusions, benchmarks' names, and the dashboard's sign-ins."""

import sqlalchemy as sa
from alembic import op

from kernelfarm.v1 import farm_pb2, job_pb2, result_pb2

revision = "0007"
down_revision = "0006"

_runs = sa.table("runs", *map(sa.column, ("sequence", "id", "kind", "study")), sa.column("context", sa.LargeBinary))
_jobs = sa.table("jobs", *map(sa.column, ("run", "position", "copy", "name", "status", "job", "result")))
_RESULTS_IN_A_READ = 100


def upgrade() -> None:
    op.add_column("runs", sa.Column("study", sa.String))
    op.create_index("ix_runs_study", "runs", ["study"])
    op.create_table(
        "conclusions",
        sa.Column("run", sa.String, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("headline", sa.String, nullable=False),
        sa.Column("conclusion", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "sign_ins",
        sa.Column("digest", sa.String, primary_key=True),
        sa.Column("token", sa.String, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
    )
    benchmarks = op.create_table(
        "benchmarks",
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("folded", sa.String, nullable=False),
        sa.Column("timed_in", sa.String),
    )
    connection = op.get_bind()
    _join_searches(connection)
    keys = connection.scalars(sa.select(_jobs.c.name).distinct()).all()
    op.bulk_insert(benchmarks, [_benchmark_row(connection, key) for key in keys])


def _join_searches(connection: sa.Connection) -> None:
    """A search's runs had its id only in a label."""
    for run in connection.execute(sa.select(_runs.c.id, _runs.c.context).where(_runs.c.kind == "tune")).all():
        context = farm_pb2.Context.FromString(run.context or b"")
        context.study = next((each.value for each in context.labels if each.name == "tune.search"), "")
        if context.study.isascii() and context.study.isalnum():
            changed = {"study": context.study, "context": context.SerializeToString()}
            connection.execute(_runs.update().where(_runs.c.id == run.id).values(changed))


def _benchmark_row(connection: sa.Connection, key: str) -> dict[str, str | None]:
    job = connection.scalar(sa.select(_jobs.c.job).where(_jobs.c.name == key).limit(1))
    name = job_pb2.Job.FromString(bytes(job)).name.replace("\0", "")
    return {"key": key, "name": name, "folded": name.casefold(), "timed_in": _last_timed_in(connection, key)}


def _last_timed_in(connection: sa.Connection, key: str) -> str | None:
    passed = _jobs.c.name == key, _jobs.c.status == "ok"
    in_history = _runs.c.kind.in_(("run", "baseline", "regress")), _runs.c.id.in_(sa.select(_jobs.c.run).where(*passed))
    for run in connection.scalars(sa.select(_runs.c.id).where(*in_history).order_by(_runs.c.sequence.desc())).all():
        query = sa.select(_jobs.c.result).where(_jobs.c.run == run, *passed)
        with connection.execute(query.execution_options(yield_per=_RESULTS_IN_A_READ)) as rows:
            if any(result_pb2.Result.FromString(bytes(row.result or b"")).HasField("timing") for row in rows):
                return str(run)
    return None
