"""The workers' Python environments, as `kfarm devices` and `kfarm doctor` show them."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelfarm.model.overview import WorkerStatus

_MOST_NAMED = 4


def describe_environments(workers: Iterable["WorkerStatus"]) -> list[dict[str, Any]]:
    """Return each distinct environment once, with the names of the workers that have it."""
    found: dict[object, dict[str, Any]] = {}
    for worker in workers:
        for each in worker.environments:
            names = found.setdefault((each.name, str(each)), {**dataclasses.asdict(each), "workers": []})["workers"]
            names += [] if worker.name in names else [worker.name]
    return list(found.values())


def print_environments(environments: Sequence[dict[str, Any]]) -> None:
    from kernelfarm.cli.terminal import console, table, text

    rows = table("environment", "Python", "packages", "workers")
    for each in environments:
        packages = ", ".join(f"{name} {version}" for name, version in each["packages"].items())
        more = len(each["workers"]) - _MOST_NAMED
        workers = ", ".join(each["workers"][:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
        rows.add_row(*map(text, (each["name"], each["python"], packages, workers)))
    if environments:
        console().print("", rows)
