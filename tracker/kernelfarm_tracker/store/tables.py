"""The current schema. To change it, add a migration and set REVISION to that migration's."""

import hashlib

import sqlalchemy as sa

REVISION = "0007"

metadata = sa.MetaData()


def name_key(name: str) -> str:
    """A benchmark's name is any text of any length, which not every database can index."""
    return hashlib.sha256(name.encode()).hexdigest()[:32]


runs = sa.Table(
    "runs",
    metadata,
    sa.Column("sequence", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("id", sa.String, nullable=False, unique=True),
    sa.Column("title", sa.String, nullable=False),
    sa.Column("submitted", sa.Double, nullable=False),
    sa.Column("attached", sa.Boolean, nullable=False),
    # Tells a repeated submission from a clash of ids.
    sa.Column("fingerprint", sa.String, nullable=False),
    sa.Column("user", sa.String, nullable=False, server_default="", index=True),
    sa.Column("priority", sa.Integer, nullable=False, server_default="0"),
    sa.Column("kind", sa.String, nullable=False, server_default="run"),
    sa.Column("context", sa.LargeBinary),
    sa.Column("ended", sa.Double, index=True),  # null while it has unfinished jobs
    sa.Column("study", sa.String, index=True),  # null for a run that stands alone
)

# What a study had found after that run.
conclusions = sa.Table(
    "conclusions",
    metadata,
    sa.Column("run", sa.String, sa.ForeignKey("runs.id"), primary_key=True),
    sa.Column("headline", sa.String, nullable=False),
    sa.Column("conclusion", sa.LargeBinary, nullable=False),
)

# The names behind the keys in jobs.name, so that people can search them.
benchmarks = sa.Table(
    "benchmarks",
    metadata,
    sa.Column("key", sa.String, primary_key=True),
    sa.Column("name", sa.String, nullable=False),
    sa.Column("folded", sa.String, nullable=False),  # by str.casefold, since SQLite knows the cases of ASCII only
    sa.Column("timed_in", sa.String),  # the last run that added to its history
)

# Binary columns hold the protocol's messages. tests/promises keeps those readable by later releases.
jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("run", sa.String, sa.ForeignKey("runs.id"), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("copy", sa.Integer, primary_key=True),  # above 0 for the copies that "all" makes
    sa.Column("status", sa.String, index=True),  # null until it ends
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("backend", sa.String),
    sa.Column("model", sa.String),
    sa.Column("fence", sa.BigInteger),
    sa.Column("worker", sa.String),
    sa.Column("units", sa.JSON(none_as_null=True)),
    sa.Column("job", sa.LargeBinary, nullable=False),
    sa.Column("result", sa.LargeBinary),  # partial while the job has a lease
    sa.Column("name", sa.String, nullable=False, server_default="", index=True),  # see name_key
    sa.Column("family", sa.Integer, nullable=False, server_default="1"),
)

# The headers that jobs' sources name. A list is kept for as long as any run uses it.
file_lists = sa.Table(
    "file_lists",
    metadata,
    sa.Column("digest", sa.String, primary_key=True),
    sa.Column("file_list", sa.LargeBinary, nullable=False),
)

file_list_uses = sa.Table(
    "file_list_uses",
    metadata,
    sa.Column("run", sa.String, sa.ForeignKey("runs.id"), primary_key=True),
    sa.Column("digest", sa.String, sa.ForeignKey("file_lists.digest"), primary_key=True, index=True),
)

builds = sa.Table(
    "builds",
    metadata,
    sa.Column("key", sa.String, primary_key=True),
    sa.Column("compiler", sa.String, primary_key=True),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("product", sa.LargeBinary, nullable=False),
    sa.Column("binary", sa.String, index=True),  # a digest: evicting that blob deletes the row
)

peak_rates = sa.Table(
    "ceilings",
    metadata,
    *(sa.Column(name, sa.String, primary_key=True) for name in ("backend", "model", "driver", "probe")),
    sa.Column("work", sa.Double, nullable=False),
    sa.Column("billions_per_s", sa.Double, nullable=False),
)

tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("digest", sa.String, primary_key=True),
    sa.Column("token", sa.LargeBinary, nullable=False),
)

quotas = sa.Table(
    "quotas",
    metadata,
    sa.Column("user", sa.String, primary_key=True),
    sa.Column("quota", sa.LargeBinary, nullable=False),
)

baselines = sa.Table(
    "baselines",
    metadata,
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("baseline", sa.LargeBinary, nullable=False),
)

drains = sa.Table("drains", metadata, sa.Column("name", sa.String, primary_key=True))

# The tables below describe a deployment and not the farm's contents, so a backup leaves them out.
_NOT_BACKED_UP = {"not_backed_up": True}

# One row. See replicas/election.py. Replicas of two releases may share this table and the next, so neither can change.
leadership = sa.Table(
    "leadership",
    metadata,
    sa.Column("epoch", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("holder", sa.String, nullable=False),
    sa.Column("session", sa.Integer, nullable=False),
    sa.Column("expires", sa.Double, nullable=False),
    sa.Column("first_fence", sa.BigInteger, nullable=False),
    info=_NOT_BACKED_UP,
)

facts = sa.Table(
    "facts",
    metadata,
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("value", sa.String, nullable=False),
    info=_NOT_BACKED_UP,
)

# The dashboard's cookies. They are here so that nobody is signed out by a restart or a failover.
sign_ins = sa.Table(
    "sign_ins",
    metadata,
    sa.Column("digest", sa.String, primary_key=True),  # of the cookie
    sa.Column("token", sa.String, nullable=False),  # the digest of its secret
    sa.Column("expires", sa.Double, nullable=False),
    info=_NOT_BACKED_UP,
)

# Empty where blobs are plain files in --data.
blobs = sa.Table(
    "blobs",
    metadata,
    sa.Column("digest", sa.String, primary_key=True),
    sa.Column("name", sa.String, nullable=False),
    sa.Column("size_bytes", sa.BigInteger, nullable=False),
    sa.Column("used", sa.Double, nullable=False),
    info=_NOT_BACKED_UP,
)


def contents() -> list[sa.Table]:
    """Return the tables that a backup holds, each after the tables that it refers to."""
    return [table for table in metadata.sorted_tables if table.info != _NOT_BACKED_UP]
