"""A filter of runs, as SQL."""

from collections.abc import Iterator

import sqlalchemy as sa

from kernelfarm_tracker.run_filter import RunFilter
from kernelfarm_tracker.store.tables import benchmarks, jobs, name_key, runs

Condition = sa.ColumnElement[bool]


def conditions_of(wanted: RunFilter) -> Iterator[Condition]:
    if (user := wanted.user) is not None:
        yield runs.c.user.icontains(user, autoescape=True) if "user" in wanted.loose else runs.c.user == user
    if wanted.kinds:
        yield runs.c.kind.in_(wanted.kinds)
    if (name := wanted.benchmark) is not None:
        keys = sa.select(benchmarks.c.key).where(has_part(name))
        is_named = jobs.c.name.in_(keys) if "benchmark" in wanted.loose else jobs.c.name == name_key(name)
        yield runs.c.id.in_(sa.select(jobs.c.run).where(is_named))
    if wanted.study:
        yield runs.c.study == wanted.study
    if wanted.id_prefix:
        yield _begins(runs.c.id, wanted.id_prefix) | _begins(runs.c.study, wanted.id_prefix)
    if wanted.before:
        yield runs.c.sequence < _sequence_of(wanted.before)
    if wanted.until:
        yield runs.c.sequence <= _sequence_of(wanted.until)
    if wanted.folds_studies:
        later = runs.alias()
        yield ~sa.exists().where(later.c.study == runs.c.study, later.c.sequence > runs.c.sequence)


def has_part(part: str) -> Condition:
    """Whether a benchmark's name contains that text, in any case."""
    return benchmarks.c.folded.contains(part.casefold(), autoescape=True)


def _begins(column: sa.Column[str], prefix: str) -> Condition:
    """The range lets both databases use the column's index, which LIKE alone doesn't."""
    return column.between(prefix, prefix + "z" * 64) & column.startswith(prefix, autoescape=True)


def _sequence_of(run: str) -> sa.ScalarSelect[int]:
    return sa.select(runs.c.sequence).where(runs.c.id == run).correlate(None).scalar_subquery()
