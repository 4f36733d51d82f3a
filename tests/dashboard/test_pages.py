import asyncio
import csv
import html
import os
import re
import signal
from dataclasses import replace

import psutil

from kernelfarm.model.device import DeviceState
from kernelfarm.model.job import Waiver
from kernelfarm.model.overview import Missing
from kernelfarm.model.result import Result
from kernelfarm.transport import wire
from kernelfarm_tracker.dashboard import renderer
from kernelfarm_tracker.dashboard.snapshot_cache import SnapshotCache
from kernelfarm_tracker.result_batches import RESULTS_IN_A_READ
from kernelfarm_tracker.scheduler import events, views
from kernelfarm_tracker.store.rows import RunRecord
from tests.dashboard.hosted import hosted, in_a_loop
from tests.reports import made_up
from tests.support import jobs
from tests.support.simulation import Simulation


def render_workers():
    children = (each for each in psutil.process_iter(["ppid", "cmdline"]) if each.info["ppid"] == os.getpid())
    return [each for each in children if "kernelfarm_tracker.dashboard.render_worker" in (each.info["cmdline"] or ())]


def runs_in(page):
    return re.findall(r'<a (?:class="point" )?href="/runs/(\w+)"', page.text)


@in_a_loop
async def test_a_gates_row_agrees_with_its_verdict(tmp_path):
    accepted = made_up.compared("k", 2.0, versus={"waiver": Waiver.ACCEPTED})
    unresolved = made_up.compared("k", 1.0, 0.9, versus={"most_slowdown": 0.25})
    async with hosted(tmp_path) as site:
        for run, results, missing, chips in [
            ("gone", [made_up.compared("k", 1.0)], (Missing("g", "g"),), ["1 missing", "1 same"]),
            ("meant", [accepted, made_up.timed("n")], (Missing("g", "g", accepted=True),), ["1 accepted", "1 new"]),
            ("open", [unresolved], (), ["1 unresolved"]),
        ]:
            await site.store(made_up.report_of(*results, missing=missing, **made_up.PAIRED), run)
            assert re.findall(r'class="chip \w+">(\d[^<]+)', (await site.ask(f"/runs?id={run}")).text) == chips


@in_a_loop
async def test_runs_are_paged_and_filtered(tmp_path):
    async with hosted(tmp_path) as site:
        for at in range(60):
            context = {"branch": f"b{at % 2}", "labels": {"third": str(at % 3)}}
            await site.store(made_up.report_of(made_up.timed(f"k{at % 20}"), **context), f"r{at}")
        await site.store(made_up.report_of(made_up.compared("k", 2.0), made_up.failed(), **made_up.PAIRED), "paired")
        found, path = [], "/runs?branch=b1&user="
        while path:
            found += runs_in(page := await site.ask(path))
            path = html.unescape("".join(re.findall(r'href="([^"]+)" rel="next"', page.text)))
        assert found == [f"r{at}" for at in range(59, 0, -2)]
        assert runs_in(await site.ask("/runs?benchmark=k7&label=third%3D0&user=ci")) == ["r27"]
        for query, wanted in {
            "benchmark=k1": [41, 21, 1],
            "benchmark=K19": [59, 39, 19],
            "id=r5&label=IRD%3D2": [59, 56, 53, 50, 5],
        }.items():
            assert runs_in(await site.ask(f"/runs?{query}")) == [f"r{at}" for at in wanted]
        page = await site.ask("/runs?kind=regress")
        assert (runs_in(page), ">1 slower<" in page.text, ">1 failed<" in page.text) == (["paired"], True, True)
        for path, status, complaint in [
            ("/runs?user=%00", 400, "null character"),
            ("/devices?page=x", 400, "Page is a number"),
            ("/runs/absent", 404, "There is no run"),
            ("/runs/412", 404, "at least four digits"),
            ("/runs/r1/report.pdf", 404, "no such page"),
        ]:
            page = await site.ask(path)
            assert (page.status, complaint in page.text) == (status, True)


@in_a_loop
async def test_the_first_digits_of_an_id_are_enough_if_they_are_one_runs(tmp_path):
    async with hosted(tmp_path) as site:
        for run in ("abcd01", "abcd02"):
            await site.store(made_up.report_of(made_up.timed()), run)
        answers = [await site.ask(f"/runs/{each}") for each in ("ABCD02", "abcd", "abce")]
        assert [each.status for each in answers] == [200, 400, 404]
        assert "abcd02, abcd01" in answers[1].text


@in_a_loop
async def test_what_users_and_workers_say_stays_text(tmp_path):
    text = made_up.MARKUP[0]
    async with hosted(tmp_path) as site:
        report = made_up.full_of(text)
        await site.store(replace(report, summary=replace(report.summary, title=text, user=text)))
        offer = jobs.offer("u", name=text, labels={text: text}, state=DeviceState.WITHDRAWN, problem=text)
        site.engine.apply(events.WorkerJoined(replace(jobs.server(text, offer), problems={text: text})))
        waiting = replace(jobs.job("nowhere", wait_for_device_s=100), name=text)
        site.engine.submit(RunRecord("open", text, 0, False, "", text), [waiting])
        await site.engine.journal.durable()
        for path in ("/", "/devices", "/workers", "/queue", "/runs", "/runs/r", "/runs/open", "/history"):
            page = (await site.ask(path, params={"q": text, "benchmark": text})).text
            assert ("&lt;script&gt;" in page, "<img" in page) == (True, False), path
        assert "1 device withdrawn" in (await site.ask("/")).text


@in_a_loop
async def test_a_large_farm_has_small_pages_and_one_look_for_all(tmp_path, monkeypatch):
    async with hosted(tmp_path) as site:
        sick = jobs.server("lab-249", jobs.offer("u", state=DeviceState.WITHDRAWN, problem="its self-test failed"))
        farm = Simulation(
            jobs.builder(), sick, *(jobs.server(f"lab-{at:03}", jobs.offer(f"u{at}")) for at in range(249))
        )
        farm.submit(*[jobs.job()] * 3000)
        farm.build_all()
        site.engine.scheduler = farm.scheduler
        looks, pending = [], views.pending
        monkeypatch.setattr(views, "pending", lambda *given, **named: looks.append(1) or pending(*given, **named))
        queues = await asyncio.gather(*(site.ask("/queue") for _ in range(20)))
        assert len(looks) < 10
        assert "Left out: 2,900 more jobs" in queues[0].text
        assert [queues[0].text.count(f">{stage}</span>") for stage in ("running", "queued")] == [50, 50]
        first, last, sick = [(await site.ask(f"/devices?{each}")).text for each in ("", "page=9", "state=withdrawn")]
        assert [re.findall(r"lab-\d+", each)[0] for each in (first, last, sick)] == ["lab-249", "lab-199", "lab-249"]
        assert [each.count("<tr data-key") for each in (first, last, sick)] == [100, 50, 1]
        assert "its self-test failed" in sick


@in_a_loop
async def test_a_costly_look_is_kept_for_longer():
    now, costs = 0.0, iter([0.001, 0.1, 0.001])

    async def look():
        nonlocal now
        now += (cost := next(costs))
        return cost

    shared, seen = SnapshotCache(look, lambda: now), []
    for pause in (0, 0.9, 0.2, 4.9, 0.2):
        now += pause
        seen.append(await shared.get())
    assert seen == [0.001, 0.001, 0.1, 0.1, 0.001]


@in_a_loop
async def test_a_report_is_made_elsewhere_and_holds_nothing_up(tmp_path, monkeypatch):
    number, decoded, from_bytes = 2 * RESULTS_IN_A_READ + 1, set(), wire.from_bytes
    async with hosted(tmp_path) as site:
        await site.store(made_up.report_of(*(made_up.timed(sizes={"n": at}) for at in range(number))))
        monkeypatch.setattr(wire, "from_bytes", lambda kind, data: decoded.add(kind) or from_bytes(kind, data))
        table = await site.ask("/runs/r/report.csv")
        assert [int(row["size_n"]) for row in csv.DictReader(table.text.splitlines())] == list(range(number))
        assert table.headers["Content-Disposition"] == 'attachment; filename="r.csv"'

        (worker,) = render_workers()
        worker.send_signal(signal.SIGSTOP)
        monkeypatch.setattr(renderer, "MOST_WAITING", 1)
        asked = [asyncio.create_task(site.ask("/runs/r")) for _ in range(2)]
        (refused,), (stuck,) = await asyncio.wait(asked, return_when=asyncio.FIRST_COMPLETED)
        assert (refused.result().status, "Too many reports" in refused.result().text) == (503, True)
        await site.store(made_up.report_of(made_up.timed()), "meanwhile")
        assert (runs_in(await site.ask("/runs")), stuck.done()) == (["meanwhile", "r"], False)
        worker.kill()
        assert (await stuck).status == 503

        monkeypatch.setattr(renderer, "IDLE_S", 0.0)
        assert f"{number} jobs passed" in (await site.ask("/runs/r")).text
        async with asyncio.timeout(60):
            while render_workers():
                await asyncio.sleep(0.02)
    assert Result not in decoded


@in_a_loop
async def test_history_marks_a_step_and_links_its_runs(tmp_path):
    async with hosted(tmp_path) as site:
        for at, seconds in enumerate([1e-3] * 4 + [2e-3] * 4):
            await site.store(made_up.report_of(made_up.timed("k", seconds), branch="main"), f"r{at}", submitted=at)
        await site.store(made_up.report_of(made_up.timed("k"), kind="tune", branch="main"), "experiment")
        page = await site.ask("/history?name=k&branch=main")
        assert (runs_in(page), "+100.0%" in page.text) == ([f"r{at}" for at in range(8)], True)
        assert runs_in(await site.ask("/runs/r2")) == ["r0", "r1", "r2"]
        assert "No timing of" in (await site.ask("/history?name=k&branch=other")).text
    assert render_workers() == []
