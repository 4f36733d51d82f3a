import asyncio
import logging
import ssl
import time

import aiohttp
import pytest

from kernelfarm.model.errors import FarmError, UsageError
from kernelfarm_tracker.access import certificates
from kernelfarm_tracker.dashboard.cookies import LIFETIME_S
from kernelfarm_tracker.dashboard.sign_in import COOKIE
from kernelfarm_tracker.dashboard.site import serve_dashboard
from tests.dashboard.hosted import hosted, in_a_loop
from tests.reports import made_up

PAGES = ["/", "/devices", "/workers", "/queue", "/runs", "/runs/r", "/runs/r/report.csv", "/baselines", "/history"]


async def sign_in(site, secret, headers=(), **form):
    return await site.ask("/sign-in", "POST", headers=headers, data={"token": secret, **form})


def cookie_of(answer):
    return {"Cookie": f"{COOKIE}={answer.cookies[COOKIE].value}"}


@in_a_loop
async def test_every_page_needs_a_users_or_an_admins_token(tmp_path):
    async with hosted(tmp_path, tokens=True) as site:
        await site.store(made_up.report_of(made_up.timed("confidential")))
        expected = {None: 401, "kfarm_wrong": 401}
        for role, status in {"user": 200, "admin": 200, "device": 403, "builder": 403}.items():
            expected[(await site.token(role))[1]] = status
        for secret, status in expected.items():
            answers = [await site.ask(path, token=secret) for path in PAGES]
            assert {each.status for each in answers} == {status}
            assert any("confidential" in each.text for each in answers) == (status == 200)
            assert all("default-src 'none'" in each.headers["Content-Security-Policy"] for each in answers)
            signed = await sign_in(site, secret or "")
            assert (signed.status, bool(signed.cookies)) == ((303, True) if status == 200 else (status, False))
            assert not secret or secret not in signed.text + str(signed.headers)
        assert (await site.ask(f"/runs?token={(await site.token())[1]}")).status == 401


@in_a_loop
async def test_a_cookie_ends_with_its_token_or_its_sign_in(tmp_path, monkeypatch):
    async with hosted(tmp_path, tokens=True) as site:

        async def statuses():
            return [(await site.ask("/runs", headers=each)).status for each in cookies]

        tokens = [await site.token(lifetime_s=lifetime_s) for lifetime_s in (None, None, 1000, None)]
        cookies = [cookie_of(await sign_in(site, secret)) for _, secret in tokens]
        assert await statuses() == [200] * 4
        await site.keyring.revoke(tokens[0][0])
        await site.ask("/sign-out", "POST", headers=cookies[1])
        assert await statuses() == [401, 401, 200, 200]
        now = time.time()
        monkeypatch.setattr(time, "time", lambda: now + 1001)
        assert await statuses() == [401, 401, 401, 200]
        monkeypatch.setattr(time, "time", lambda: now + LIFETIME_S + 1)
        assert await statuses() == [401] * 4


@in_a_loop
async def test_the_form_serves_only_this_site(tmp_path):
    async with hosted(tmp_path, tokens=True) as site:
        _, secret = await site.token()
        for wanted in ("/runs?user=ci", "//elsewhere.invalid", "/\\elsewhere.invalid", "/\t/x", "https://x.invalid"):
            answer = await sign_in(site, secret, next=wanted)
            assert answer.headers["Location"] == (wanted if wanted.startswith("/runs") else "/")
        for headers in ({"Origin": "https://elsewhere.invalid"}, {"Sec-Fetch-Site": "same-site"}):
            assert (await sign_in(site, secret, headers)).status == 403
        behind_a_proxy = await sign_in(site, secret, {"Origin": "https://farm.invalid", "Host": "farm.invalid"})
        assert [bool(each.cookies[COOKIE]["secure"]) for each in (answer, behind_a_proxy)] == [False, True]
        assert (await site.ask("/runs/r", "DELETE", token=secret)).status == 405


@in_a_loop
async def test_a_malformed_request_puts_no_token_in_the_log(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    async with hosted(tmp_path, tokens=True) as site:
        _, secret = await site.token()
        reader, writer = await asyncio.open_connection("127.0.0.1", site.port)
        writer.write(f"GET / HTTP/1.1\r\nHost: localhost\r\nAuthorization Bearer {secret}\r\n\r\n".encode())
        assert b" 400 " in await reader.readline()
        writer.close()
        for kind in ("multipart/form-data", "application/x-www-form-urlencoded; charset=none"):
            answer = await site.ask("/sign-in", "POST", headers={"Content-Type": kind}, data=b"token=\xff")
            assert answer.status == 400
    assert "dashboard on http://127.0.0.1:" in caplog.text
    assert secret not in caplog.text
    assert "Traceback" not in caplog.text


@in_a_loop
async def test_with_no_tokens_it_keeps_to_loopback(tmp_path):
    async with hosted(tmp_path) as site:
        hosts = {"localhost:8": 200, "127.0.0.1": 200, "[::1]:8": 200, "rebound.invalid": 421, "a@localhost": 400}
        assert {host: (await site.ask("/", headers={"Host": host})).status for host in hosts} == hosts
        with pytest.raises(UsageError, match="only on loopback"):
            await serve_dashboard(site.engine, None, None, "0.0.0.0:0")
        with pytest.raises(FarmError, match="--dashboard can't listen on"):
            await serve_dashboard(site.engine, None, None, f"127.0.0.1:{site.port}")


@in_a_loop
async def test_a_renewed_certificate_is_taken_up(tmp_path):
    identities, trusts = [], []
    for folder in (tmp_path / "old", tmp_path / "new"):
        identities.append(certificates.own_identity(folder, ["127.0.0.1"], certificates.own_authority(folder)))
        trusts.append(ssl.create_default_context(cafile=folder / certificates.CA))
    async with hosted(tmp_path, identity=lambda: identities[0]) as site:
        assert (await site.ask("/", ssl=trusts[0])).status == 200
        with pytest.raises(aiohttp.ClientConnectorCertificateError):
            await site.ask("/", ssl=trusts[1])
        del identities[0]
        assert (await site.ask("/", ssl=trusts[1])).status == 200
