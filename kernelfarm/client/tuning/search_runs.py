"""Keeps a search's runs together as one study, so that it can be resumed, and shown as a whole."""

import dataclasses
import hashlib
import secrets
from collections.abc import Iterator, Mapping, Sequence

from kernelfarm.client.connection import Connection
from kernelfarm.client.git import Revision
from kernelfarm.client.records_client import RecordsClient
from kernelfarm.client.run import stored_run
from kernelfarm.client.submission import context_of
from kernelfarm.client.tuning.conclusion import conclusion_of
from kernelfarm.client.tuning.result import Tuning
from kernelfarm.model.overview import Context
from kernelfarm.model.result import Result

KIND = "tune"
_SPACE, _PHASE = "tune.space", "tune.phase"
LOCATING, TRYING, CONFIRMING = "locating", "trying", "confirming"
_MOST_RUNS = 10_000


class SearchRuns:
    """Searches with equal `identity` measure the same thing. With `resume` None, only an unfinished one resumes."""

    def __init__(
        self,
        connection: Connection,
        identity: object,
        resume: bool | None,
        revision: Revision,
        labels: Mapping[str, object] | None,
    ) -> None:
        self._connection, self._records = connection, RecordsClient(connection)
        space = {_SPACE: hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}
        self.study = secrets.token_hex(6)
        for latest in self._records.runs(1, own=True, kind=KIND, labels=space) if resume is not False else ():
            is_finished = latest.context.labels.get(_PHASE) == CONFIRMING and latest.finished == latest.total
            if resume or not is_finished or latest.failed or latest.cancelled:
                self.study = latest.context.study or self.study
        self._context = context_of(KIND, revision, {**(labels or {}), **space, _PHASE: TRYING})

    def context(self, phase: str) -> Context:
        return dataclasses.replace(self._context, labels=self._context.labels | {_PHASE: phase}, study=self.study)

    def earlier_results(self) -> Iterator[Result]:
        """Yield the results of the search being resumed, waiting for any jobs that a killed client left running."""
        for each in reversed(self._records.runs(_MOST_RUNS, study=self.study, labels={_PHASE: TRYING})):
            yield from stored_run(self._connection, each.run).wait()

    def conclude(self, tunings: Sequence[Tuning]) -> None:
        for tuning in tunings:
            tuning.study = self.study
        self._records.conclude(self.study, conclusion_of(tunings))
