"""Makes reports on the client, from a tracker's records or from a saved file."""

from collections.abc import Sequence
from pathlib import Path

from kernelfarm.client.connection import Connection
from kernelfarm.client.records_client import RecordsClient
from kernelfarm.client.result_lists import failing_verdicts
from kernelfarm.model.command import Printed
from kernelfarm.model.job import Job
from kernelfarm.model.overview import Pending, RunSummary
from kernelfarm.model.records import PastTiming
from kernelfarm.model.result import Result
from kernelfarm.reports import gathering
from kernelfarm.reports.formats import Format, format_named
from kernelfarm.reports.report import HISTORY_RUNS, Report
from kernelfarm.transport import wire
from kernelfarm.v1 import farm_pb2


class RemoteRecords:
    """The gathering.Records of a tracker, over gRPC."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._client = connection, RecordsClient(connection)
        self.summary, self.conclusion, self.excerpt = (
            self._client.summary,
            self._client.conclusion,
            self._client.excerpt,
        )

    def runs_of(self, study: str) -> list[RunSummary]:
        return self._client.runs(gathering.MOST_RUNS_IN_A_STUDY, study=study)

    def results(self, run: str) -> list[Result]:
        request = farm_pb2.WatchRequest(run=run)
        updates = self._connection.call(lambda: list(self._connection.farm.Watch(request)))
        return [wire.decode(Result, each) for update in updates for each in update.results]

    def jobs(self, run: str, positions: Sequence[int]) -> list[Job]:
        return self._client.jobs(run, positions)

    def past_timings(self, name: str, until: str) -> list[PastTiming]:
        return self._client.past_timings(name, HISTORY_RUNS, None, None, until)

    def printed(self, run: str) -> list[Printed]:
        """Only a client that follows a command gets its output before its end."""
        return []


def render_saved_run(path: Path, names: Sequence[str], fail_on: str) -> dict[str, str]:
    """Return the report in each of the formats, from what `--json` printed. It needs no farm, and has no history."""
    from kernelfarm.client.saved_runs import read_saved_run

    report = Report(*read_saved_run(path), failing=failing_verdicts(fail_on))
    return {each.name: each.render(report) for each in map(format_named, names)}


def render_run(
    connection: Connection,
    summary: RunSummary,
    results: Sequence[Result],
    pending: Sequence[Pending],
    names: Sequence[str],
    fail_on: str,
) -> dict[str, str]:
    """Return the report in each of the formats, reading the tracker's records only once."""
    formats, report = list(map(format_named, names)), Report(summary, results, pending, failing_verdicts(fail_on))
    return _render(RemoteRecords(connection), report, formats)


def render_study(connection: Connection, study: str, names: Sequence[str]) -> dict[str, str]:
    formats, records = list(map(format_named, names)), RemoteRecords(connection)
    return _render(records, gathering.study_report(records, study), formats)


def _render(records: RemoteRecords, report: Report, formats: Sequence[Format]) -> dict[str, str]:
    gathering.add_details(records, report, formats)
    return {each.name: each.render(report) for each in formats}
