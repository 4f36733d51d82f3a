"""The client of the Records service: runs, their jobs, studies, baselines and history."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelfarm.client import git
from kernelfarm.client.connection import Connection
from kernelfarm.model.errors import KernelfarmError, UsageError
from kernelfarm.model.file_lists import FileList, FileLists
from kernelfarm.model.job import Job
from kernelfarm.model.overview import RunSummary
from kernelfarm.model.records import Baseline, Excerpt, PastTiming
from kernelfarm.model.run_ids import START_OF_AN_ID, complete_id
from kernelfarm.model.studies import STUDY_NOUNS, Conclusion
from kernelfarm.transport import wire
from kernelfarm.v1 import farm_pb2, records_pb2

_PAGE = 1000


class RecordsClient:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._stub, self._ask = connection, connection.records, connection.ask

    def resolve(self, given: str) -> str:
        """Return a run's full id, given that, its first digits or "last"."""
        if given == "last":
            return self._last().run
        found, latest = self._find(given)
        if latest and latest.run != found:
            noun = STUDY_NOUNS.get(latest.context.kind, "study")
            raise UsageError(f"{found} is a {noun} of several runs. `kfarm report {found}` shows it.")
        return found

    def resolve_for_report(self, given: str) -> tuple[str, bool]:
        """Return the full id of a run or a study, and whether it is a study's. "last" is a study if it ended in one."""
        if given == "last":
            last = self._last()
            return last.context.study or last.run, bool(last.context.study)
        found, latest = self._find(given)
        return found, bool(latest and latest.run != found)

    def summary(self, run_id: str) -> RunSummary:
        return wire.decode(RunSummary, self._ask(self._stub.GetRun, farm_pb2.RunId(run=run_id)))

    def runs(
        self,
        limit: int,
        *,
        own: bool = False,
        kind: str | None = None,
        labels: Mapping[str, object] | None = None,
        study: str | None = None,
        id_prefix: str | None = None,
    ) -> list[RunSummary]:
        found: list[RunSummary] = []
        request = records_pb2.ListRunsRequest(
            own_runs=own, kind=kind, labels=_labels(labels), study=study, id_prefix=id_prefix
        )
        while (wanted := min(limit - len(found), _PAGE)) > 0:
            request.limit, request.before = wanted, found[-1].run if found else ""
            page = self._ask(self._stub.ListRuns, request).runs
            found += [wire.decode(RunSummary, each) for each in page]
            if len(page) < wanted:
                break
        return found

    def jobs(self, run_id: str, positions: Sequence[int] = ()) -> list[Job]:
        stored = self._ask(self._connection.farm.GetJobs, farm_pb2.GetJobsRequest(run=run_id, positions=positions))
        lists = FileLists(wire.decode(FileList, each) for each in stored.file_lists)
        return [lists.unpack(wire.decode(Job, job)) for job in stored.jobs]

    def conclude(self, study: str, conclusion: Conclusion) -> None:
        """The study's caller has its findings already, so a tracker that can't keep them is no error."""
        with contextlib.suppress(KernelfarmError):
            self._ask(self._stub.Conclude, records_pb2.ConcludeRequest(study=study, conclusion=wire.encode(conclusion)))

    def conclusion(self, run_id: str) -> Conclusion:
        return wire.decode(Conclusion, self._ask(self._stub.GetConclusion, farm_pb2.RunId(run=run_id)))

    def excerpt(self, digest: str, head_bytes: int, tail_bytes: int) -> Excerpt:
        request = records_pb2.GetExcerptRequest(digest=digest, head_bytes=head_bytes, tail_bytes=tail_bytes)
        return wire.decode(Excerpt, self._ask(self._stub.GetExcerpt, request))

    def past_timings(
        self, name: str, runs: int, branch: str | None, labels: Mapping[str, object] | None, until: str | None
    ) -> list[PastTiming]:
        request = records_pb2.GetHistoryRequest(
            name=name, runs=runs, branch=branch, labels=_labels(labels), until=until
        )
        return _with_orders([wire.decode(PastTiming, it) for it in self._ask(self._stub.GetHistory, request).timings])

    def baseline(self, name: str) -> Baseline:
        stored = self._ask(self._stub.GetBaseline, records_pb2.BaselineName(name=name))
        return wire.decode(Baseline, stored).unpacked()

    def _last(self) -> RunSummary:
        if not (runs := self.runs(1, own=True)):
            raise UsageError("there is no last run: you have run nothing on this farm.")
        return runs[0]

    def _find(self, given: str) -> tuple[str, RunSummary | None]:
        """Return the id that begins so, with that run or that study's latest. An unknown id is returned as it is."""
        return complete_id(given, self.runs(_PAGE, id_prefix=given) if START_OF_AN_ID.fullmatch(given) else ())


def _with_orders(timings: list[PastTiming]) -> list[PastTiming]:
    """Version 0.1 stored a run's commit without its place. The current folder's checkout may know that."""
    top = git.top_of(Path.cwd()) if any(each.sighting.commit and not each.order for each in timings) else None
    head = top and git.find_commit(top, "HEAD")
    known = git.first_parents(top, head) if top and head else {}
    return [it if it.order else dataclasses.replace(it, order=known.get(it.sighting.commit or "")) for it in timings]


def _labels(labels: Mapping[str, object] | None) -> list[dict[str, str]]:
    return [{"name": name, "value": str(value)} for name, value in (labels or {}).items()]
