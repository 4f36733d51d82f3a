import base64
import hashlib
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from playwright.sync_api import expect

from kernelfarm.reports.formats import FORMATS
from tests.support.browser import PHONE, chromium, overflows, watched_page
from tests.support.deployment import http_get
from tests.support.kernels import QUICK, WIDE, sleeper, write_waiter
from tests.support.processes import kfarm

expect.set_options(timeout=60_000)


@pytest.mark.needs("chromium", "cc")
def test_a_user_signs_in_and_watches_a_real_farm(cluster, tmp_path, open_path):
    cluster.secure = True
    tracker = cluster.tracker("--dashboard", "127.0.0.1:0")
    url = cluster.wait_for_log(tracker, r"dashboard on (https://\S+)\n")[1]
    cluster.builder("--name", "build-1", wait=False)
    cluster.cpu_server("lab-1", "--label", "rack=3")
    issued = cluster.admin.create_token("user", "ci")
    farm = cluster.connect(issued.secret)
    farm.baselines.save("main", sleeper(500), **QUICK)
    regression = farm.submit_regress(sleeper(10_000), "main", labels={"pull": "7"}, **WIDE)
    regression.wait()

    key = x509.load_pem_x509_certificate((cluster.data / "tracker.pem").read_bytes()).public_key()
    pin = base64.b64encode(hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest())
    with chromium(f"--ignore-certificate-errors-spki-list={pin.decode()}") as browser, watched_page(browser) as page:
        page.goto(f"{url}/runs")
        for secret, answer in (("kfarm_wrong", "not one of this tracker's"), (issued.secret, "1 slower")):
            page.fill("[name=token]", secret)
            page.keyboard.press("Enter")
            expect(page.locator("main")).to_contain_text(answer)
        (cookie,) = page.context.cookies()
        assert (cookie["httpOnly"], cookie["secure"], cookie["sameSite"]) == (True, True, "Lax")

        page.click("tr:has-text('pull=7') a")
        expect(page.locator("h1")).to_have_text("1 slower of 1 job")
        for each in FORMATS.values():
            with page.expect_download() as download:
                page.click(f".downloads a:text-is('{each.title}')")
            assert Path(download.value.path()).read_bytes().decode() == regression.report(each.name)

        page.set_viewport_size(PHONE)
        for link, words in [
            ("nav >> text=Overview", "Good"),
            ("nav >> text=Devices", "rack=3"),
            ("nav >> text=Workers", "build-1"),
            ("nav >> text=Baselines", "main"),
            ("main a:text-is('sleeper')", "sleeper n=4"),
            ("nav >> text=Queue", "Nothing is waiting"),
        ]:
            page.click(link)
            expect(page.locator("main")).to_contain_text(words)
            assert not overflows(page)

        page.evaluate("window.loadedOnce = true")
        farm.submit(write_waiter(tmp_path, open_path / "gate"), **QUICK)
        expect(page.locator("#jobs")).to_contain_text("lab-1/cpu:0")
        (open_path / "gate").touch()
        expect(page.locator("main")).to_contain_text("Nothing is waiting")
        assert page.evaluate("window.loadedOnce")

        cluster.admin.revoke(issued.token.id)
        expect(page.get_by_role("alert")).to_contain_text("has been revoked")
        assert all(each.startswith(url) for each in page.requested)
    assert issued.secret not in f"{page.requested}{cookie}{tracker.log.read_text()}"


def test_an_insecure_trackers_dashboard_is_plain_and_open(cluster):
    tracker = cluster.tracker("--dashboard", "127.0.0.1:0")
    status, text = http_get(cluster.wait_for_log(tracker, r"dashboard on (http://\S+)\n")[1])
    assert (status, "Nothing has run here yet" in text) == (200, True)


@pytest.mark.parametrize(("endpoint", "complaint"), [("8080", "takes HOST:PORT"), ("0.0.0.0:0", "only on loopback")])
def test_a_bad_address_stops_the_tracker_at_once(tmp_path, endpoint, complaint):
    done = kfarm("tracker", "--insecure", "--listen=127.0.0.1:0", "--data", tmp_path / "data", "--dashboard", endpoint)
    assert (done.returncode, complaint in done.stderr, (tmp_path / "data").exists()) == (2, True, False)
