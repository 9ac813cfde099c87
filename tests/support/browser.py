"""The system's Chromium, driven by Playwright."""

from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Page, expect, sync_playwright

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def open_page(chromium: str, **options) -> Iterator[Page]:
    """Fails if a script throws, opens a dialog or breaks the Content Security Policy."""
    expect.set_options(timeout=60_000)
    problems = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=OFFLINE) as browser:
        page = browser.new_page(**options)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: "Security Policy" in message.text and problems.append(message.text))
        yield page
    assert not problems
