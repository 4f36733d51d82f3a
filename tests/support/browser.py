"""Headless Chromium, which reaches nothing of its own accord."""

import contextlib
import os
import shutil

from playwright.sync_api import sync_playwright

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PHONE = {"width": 375, "height": 740}


@contextlib.contextmanager
def chromium(*flags):
    with sync_playwright() as playwright:
        # Its sandbox can't start under root.
        options = {"executable_path": shutil.which("chromium"), "chromium_sandbox": os.geteuid() != 0}
        with contextlib.closing(playwright.chromium.launch(args=[*_QUIET, *flags], **options)) as browser:
            yield browser


@contextlib.contextmanager
def watched_page(browser, **options):
    """The page has `requested`, every URL that it asked for. A script's error or a breach of policy fails the test."""
    with contextlib.closing(browser.new_context(**options)) as context:
        page, complaints = context.new_page(), []
        page.requested = []
        page.on("request", lambda request: page.requested.append(request.url))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        yield page
    assert [each for each in complaints if not each.startswith("Failed to load resource")] == []


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")
