"""The records that the store keeps, and their rows."""

import contextlib
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernelfarm.model.file_lists import FileList, FileLists
from kernelfarm.model.job import Job
from kernelfarm.model.overview import Context
from kernelfarm.model.records import Baseline
from kernelfarm.model.result import Result, job_position
from kernelfarm.model.tasks import Product
from kernelfarm.model.validation import DIGEST
from kernelfarm.transport import wire
from kernelfarm_tracker.scheduler.saved_state import Binding, JobRecord, LeaseRecord, Owner
from kernelfarm_tracker.store.tables import name_key


class BlobRecord(NamedTuple):
    digest: str
    # The name of the blob's object in the object store.
    name: str
    size_bytes: int
    used: float


class SignInRecord(NamedTuple):
    # The digest of the token's secret.
    token: str
    expires: float


@dataclass(frozen=True)
class RunRecord:
    id: str
    title: str
    submitted: float
    attached: bool
    fingerprint: str
    user: str = ""
    priority: int = 0
    context: Context = Context()


class SubmittedJobs(NamedTuple):
    """A run's, as they are stored."""

    jobs: list[bytes]
    file_lists: list[bytes]

    def decoded(self) -> list[Job]:
        lists = file_lists_of(self.file_lists)
        return [lists.unpack(wire.from_bytes(Job, each)) for each in self.jobs]


def run_of(row: Any) -> RunRecord:
    context = wire.from_bytes(Context, row.context) if row.context else Context()
    return RunRecord(row.id, row.title, row.submitted, row.attached, row.fingerprint, row.user, row.priority, context)


def run_row(run: RunRecord) -> dict[str, object]:
    context = run.context
    return {**vars(run), "kind": context.kind, "study": context.study or None, "context": wire.to_bytes(context)}


def benchmark_row(name: str) -> dict[str, object]:
    shown = name.replace("\0", "")  # PostgreSQL would refuse it
    return {"key": name_key(name), "name": shown, "folded": shown.casefold()}


def baseline_row(baseline: Baseline) -> dict[str, object]:
    return {"name": baseline.summary.name, "baseline": wire.to_bytes(baseline.packed())}


def build_row(key: str, product: Product) -> dict[str, object]:
    described = {"product": wire.to_bytes(product), "binary": product.artifacts[0].digest}
    return {"key": key, "compiler": product.compiler, "created": time.time(), **described}


def readable_products(rows: Sequence[Any]) -> Iterator[Product]:
    """A damaged entry is a miss, and the next build replaces it."""
    for row in rows:
        with contextlib.suppress(wire.WireError, TypeError):
            product = wire.from_bytes(Product, row.product)
            digests = product.blobs
            if product.artifacts and all(map(DIGEST.fullmatch, digests)) and row.binary in (None, digests[0]):
                yield product


def new_job_row(record: JobRecord, lists: FileLists) -> dict[str, object]:
    """The job's headers go in `lists`."""
    job = wire.to_bytes(lists.pack(record.job))
    return {**_key_of(record), **_state_of(record), "job": job, "name": name_key(record.job.name)}


def file_lists_of(stored: Iterable[bytes]) -> FileLists:
    return FileLists(wire.from_bytes(FileList, each) for each in stored)


def changed_job_row(record: JobRecord) -> dict[str, object]:
    """The key's parameters get a prefix, since an UPDATE uses the columns' own names for the values to set."""
    return {**_key_of(record, "its_"), **_state_of(record)}


def _key_of(record: JobRecord, prefix: str = "") -> dict[str, object]:
    position, copy = (*job_position(record.id), 0)[:2]
    return {f"{prefix}run": record.run, f"{prefix}position": position, f"{prefix}copy": copy}


def _state_of(record: JobRecord) -> dict[str, object]:
    lease, binding = record.lease, record.binding
    # A finished result is encoded again for its run's watchers.
    finished = wire.encode_once(record.result) if record.result else None
    result = wire.encode(lease.partial_result) if lease else finished
    return {
        "status": record.result.status.value if record.result else None,
        "attempts": record.attempts,
        "family": record.family,
        "backend": binding.backend if binding else None,
        "model": binding.model if binding else None,
        "fence": lease.fence if lease else None,
        "worker": lease.worker if lease else None,
        "units": lease.units if lease else None,
        "result": None if result is None else result.SerializeToString(),
    }


def job_of(row: Any, lists: FileLists) -> JobRecord:
    lease = None
    if row.fence is not None:
        lease = LeaseRecord(row.fence, row.worker, tuple(row.units), wire.from_bytes(Result, row.result))
    return JobRecord(
        f"{row.run}-{row.position}" + (f".{row.copy}" if row.copy else ""),
        row.run,
        lists.unpack(wire.from_bytes(Job, row.job)),
        Binding(row.backend, row.model) if row.backend else None,
        row.attempts,
        lease,
        owner=Owner(row.user, row.priority),
        family=row.family,
    )
