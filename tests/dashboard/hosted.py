"""The dashboard on a real engine and store in the test's own process, which can fill them with anything."""

import asyncio
import contextlib
import functools
from dataclasses import replace
from types import SimpleNamespace

import aiohttp

from kernelfarm.model.access import TokenRole
from kernelfarm.model.job import Pairing
from kernelfarm.model.limits import Limits
from kernelfarm_tracker.access.keyring import Keyring, new_token
from kernelfarm_tracker.baselines import Baselines
from kernelfarm_tracker.blob_store import BlobStore
from kernelfarm_tracker.dashboard.site import serve_dashboard
from kernelfarm_tracker.engine import Engine
from kernelfarm_tracker.journal import Journal
from kernelfarm_tracker.run_filter import HISTORY_KINDS
from kernelfarm_tracker.scheduler.saved_state import JobRecord
from kernelfarm_tracker.store.database import open_sqlite
from kernelfarm_tracker.store.rows import RunRecord
from kernelfarm_tracker.store.store import Store
from tests.support import jobs
from tests.support.deployment import free_port


def in_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    return run


class Hosted:
    def __init__(self, engine, keyring, port, client):
        self.engine, self.keyring, self.port, self.client = engine, keyring, port, client

    async def ask(self, path, method="GET", token=None, headers=(), **options):
        headers = dict(headers) | ({"Authorization": f"Bearer {token}"} if token else {})
        async with self.client.request(method, path, headers=headers, allow_redirects=False, **options) as answer:
            text = await answer.text()
            return SimpleNamespace(status=answer.status, headers=answer.headers, cookies=answer.cookies, text=text)

    async def token(self, role="user", lifetime_s=None):
        token, secret = new_token(TokenRole(role), "ci", lifetime_s)
        await self.keyring.add(token, secret)
        return token.id, secret

    async def store(self, report, run="r", submitted=0.0):
        summary, changes = report.summary, self.engine.journal.changes
        changes.runs.append(RunRecord(run, summary.title, submitted, False, "", summary.user, 0, summary.context))
        for at, result in enumerate(report.results, 1):
            job = replace(jobs.job(), name=result.name, pairing=result.versus and Pairing(jobs.job(defines={"A": 1})))
            if result.timing and summary.context.kind in HISTORY_KINDS:
                changes.timed[result.name] = run
            changes.put_job(JobRecord(f"{run}-{at}", run, job, result=result), is_new=True)
        await self.engine.journal.durable()


@contextlib.asynccontextmanager
async def hosted(folder, tokens=False, identity=None):
    journal = Journal(lambda: Store(open_sqlite(folder / "tracker.sqlite")))
    committing = asyncio.create_task(journal.run())
    engine = Engine(journal, BlobStore(folder / "blobs", Limits.of()), 0, None)
    await engine.restore(1)
    keyring, port = Keyring(journal, {}) if tokens else None, free_port()
    baselines = await Baselines.load(journal, engine.blobs)
    serving = asyncio.create_task(serve_dashboard(engine, keyring, baselines, f"127.0.0.1:{port}", identity))
    try:
        while not (serving.done() or await _listens(port)):
            await asyncio.sleep(0.02)
        url = f"http{'s' * bool(identity)}://127.0.0.1:{port}"
        async with aiohttp.ClientSession(url, cookie_jar=aiohttp.DummyCookieJar()) as client:
            yield Hosted(engine, keyring, port, client)
    finally:
        serving.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await serving
        journal.close()
        await committing


async def _listens(port):
    with contextlib.suppress(OSError):
        (await asyncio.open_connection("127.0.0.1", port))[1].close()
        return True
    return False
