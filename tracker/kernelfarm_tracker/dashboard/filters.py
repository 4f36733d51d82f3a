"""The filters that people type into the dashboard's forms."""

import functools
from collections.abc import Mapping

from aiohttp import web

from kernelfarm.model.errors import UsageError
from kernelfarm_tracker.journal import Journal
from kernelfarm_tracker.run_filter import RunFilter
from kernelfarm_tracker.store.store import Store


def filled_in(request: web.Request) -> dict[str, str]:
    if any("\0" in value for value in request.query.values()):  # PostgreSQL would refuse it
        raise UsageError("a filter can't contain a null character.")
    return {name: value.strip() for name, value in request.query.items() if value.strip()}


async def filter_of(journal: Journal, query: Mapping[str, str]) -> RunFilter:
    """Text that some run has exactly means only that, so main isn't maintenance too. Other text may be any part."""
    name, _, value = query.get("label", "").partition("=")
    labels = {name.strip(): value.strip()} if "label" in query else {}
    exactly = {
        "user": RunFilter(user=query.get("user")),
        "benchmark": RunFilter(benchmark=query.get("benchmark")),
        "branch": RunFilter(branch=query.get("branch")),
        "labels": RunFilter(labels=labels),
    }
    loose = [
        field
        for field, exact in exactly.items()
        if exact != RunFilter() and not await journal.read(functools.partial(Store.find_runs, limit=1, wanted=exact))
    ]
    return RunFilter(
        user=query.get("user"),
        benchmark=query.get("benchmark"),
        branch=query.get("branch"),
        labels=labels,
        kinds=[query["kind"]] if "kind" in query else (),
        id_prefix=query.get("id", "").lower(),
        commit_prefix=query.get("commit", "").lower().removesuffix("+"),  # pages mark a dirty checkout so
        before=query.get("before"),
        loose=frozenset(loose),
    )
