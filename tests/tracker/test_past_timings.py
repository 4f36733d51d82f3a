import threading

from kernelfarm.model.result import Result
from kernelfarm.transport import wire
from kernelfarm_tracker import history_reader
from kernelfarm_tracker.run_filter import RunFilter
from tests.dashboard.hosted import hosted, in_a_loop
from tests.reports import made_up


@in_a_loop
async def test_they_come_oldest_first_and_hold_up_neither_commits_nor_calls(tmp_path, monkeypatch):
    monkeypatch.setattr("kernelfarm_tracker.result_batches.RESULTS_IN_A_READ", 2)
    decoders, from_bytes = set(), wire.from_bytes

    def watched(kind, data):
        if kind is Result:
            decoders.add(threading.current_thread())
        return from_bytes(kind, data)

    async with hosted(tmp_path) as site:
        journal, results = site.engine.journal, [made_up.timed("k", sizes={"n": n}) for n in range(3)]
        for run in "abc":
            await site.store(made_up.report_of(*results, made_up.timed("other")), run)
        monkeypatch.setattr(wire, "from_bytes", watched)
        found = await history_reader.past_timings(journal, RunFilter(benchmark="k"), runs=2)
        assert [(each.sighting.run, each.sizes["n"]) for each in found] == [(run, n) for run in "bc" for n in range(3)]
        assert decoders.isdisjoint(
            [threading.current_thread(), await journal.read(lambda _: threading.current_thread())]
        )
