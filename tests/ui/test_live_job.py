"""Chromium watches real jobs, run by `kubereduce run --ui`."""

import re
import shlex
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.client.commands import Terminal, kubereduce
from tests.support.browser import open_page

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"

EVENTFUL = """
import os, sys, time
from pathlib import Path

def is_first_time(ctx, name):
    marker = Path(ctx.params["gates"], name)
    return not marker.exists() and not marker.touch()

def wait_for(ctx, name):
    while not Path(ctx.params["gates"], name).exists():
        time.sleep(0.05)

def mapper(offset, line, ctx):
    line = line.strip()
    ctx.counter("<b>lines</b>").add()
    if line.startswith("<") and is_first_time(ctx, "failed"):
        print("about to read", line)
        print("a warning", file=sys.stderr)
        raise ValueError(f"cannot read {line}")
    if line == "die" and is_first_time(ctx, "died"):
        os.abort()
    if line == "stall" and is_first_time(ctx, "stalled"):
        wait_for(ctx, "never")
    for n in range(2000):
        yield ("hot" if n else line), os.urandom(20)

def partitioner(key, reducers):
    return 2 if key == "hot" else len(key) % reducers

def reducer(key, values, ctx):
    if key == "hot":
        ctx.counter("waiting").add(7)
        wait_for(ctx, "finish")
    yield key, sum(1 for _ in values)
"""


FAILING = """
import os, time

def mapper(offset, line, ctx):
    while not os.path.exists(ctx.params["gates"] + "/watching"):
        time.sleep(0.05)
    yield int(line), 1
"""


@pytest.fixture
def page(chromium):
    with open_page(chromium, permissions=["clipboard-read", "clipboard-write"]) as page:
        yield page


@contextmanager
def running(folder, code, lines, *settings):
    """Gives the page's URL. Each line is a map task. On a terminal, the page outlasts the job."""
    (folder / "job.py").write_text(code)
    (folder / "in.txt").write_text("".join(f"{line:99}\n" for line in lines))
    flags = [f"--set={setting}" for setting in ("input.splitSize=100", f"params.gates={folder}", *settings)]
    with Terminal("run", folder / "job.py", "-i", folder / "in.txt", "-o", folder / "out", "--ui", *flags) as terminal:
        terminal.expect("The status page is at ")
        terminal.expect("/\r\n")
        with ThreadPoolExecutor(1) as reader:
            reader.submit(terminal.wait)  # a terminal that nobody reads would stop the job
            try:
                yield re.search(r"http://127\.0\.0\.1:\d+/", terminal.screen)[0]
            finally:
                terminal.process.send_signal(signal.SIGINT)


def fits_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_live_job_with_a_failure_a_retry_and_a_backup(page, tmp_path):
    lines = [MARKUP, "a", "bb", "cccc", "die", "stall"]
    with running(tmp_path, EVENTFUL, lines, "reducers=5", "map.workers=2", "reduce.workers=2") as url:
        page.goto(url)
        page.evaluate("window.neverReloaded = true")
        expect(page.locator("#stage-map")).to_contain_text("6 / 6")
        expect(page.locator("#stage-reduce")).to_contain_text("4 / 5")
        expect(page.locator(".bar.failed", has_text="map-0.1.1: failed (UserError)")).to_be_visible()
        expect(page.locator(".bar.retry", has_text="map-0.1.2, retry: succeeded")).to_be_visible()
        expect(page.locator(".bar.backup", has_text="map-5.1.2, backup: succeeded")).to_be_visible()
        expect(page.locator(".bar.cancelled", has_text="map-5.1.1")).to_be_visible()
        expect(page.locator("#partitions figcaption")).to_contain_text(
            re.compile(r"skewed\s+reduce-2\s+is the largest")
        )
        waiting = page.locator("#counters tr", has_text="waiting").locator("td")
        expect(waiting).to_have_text(["0", "+7"])
        expect(page.locator("#counters tr", has_text="<b>lines</b>").locator("td").first).to_have_text("6")

        # What the reader opens and types survives the refreshes.
        failure = page.locator("#failures details", has_text="UserError")
        if failure.get_attribute("open") is None:
            failure.locator("summary").click()
        page.get_by_label("Task name").fill("map-0")
        (tmp_path / "finish").touch()
        expect(page.locator("#heading .badge")).to_have_text("Succeeded")
        expect(waiting).to_have_text(["7"])
        expect(page.locator("#feed")).to_be_hidden()
        expect(page.get_by_label("Task name")).to_be_focused()
        expect(failure.locator("pre").first).to_be_visible()
        assert page.evaluate("window.neverReloaded")

        expect(failure).to_contain_text(f"ValueError: cannot read {MARKUP}")
        expect(failure).to_contain_text("in.txt at offset 0")
        expect(page.locator("main img, main script, main b")).to_have_count(0)
        page.set_viewport_size({"width": 360, "height": 700})
        assert fits_sideways(page)

        page.keyboard.press("Enter")
        expect(page.locator(".attempts .badge")).to_have_text(["failed", "succeeded"])
        assert fits_sideways(page)
        page.get_by_label("stdout of map-0.1.1").click()
        expect(page.locator("pre.log")).to_have_text(f"about to read {MARKUP}")
        expect(page.locator("main img, main script")).to_have_count(0)
        page.get_by_role("link", name="stderr").click()
        expect(page.locator("pre.log")).to_contain_text("a warning")
        expect(page.locator("pre.log")).not_to_contain_text("about to read")


def test_a_failed_job_leads_with_its_cause_and_a_command_that_repeats_it(page, tmp_path):
    with running(tmp_path, FAILING, ["1", "two"], "maxAttempts=1") as url:
        page.goto(url)
        (tmp_path / "watching").touch()
        expect(page.locator("#heading .badge")).to_have_text("Failed")
        expect(page.locator(".card").first).to_contain_text("yield int(line), 1")
        page.get_by_role("button", name="Copy").click()
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        _, *arguments = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert arguments[-3:] == ["--task", "map-1", "--pdb"]
    assert "in.txt" in kubereduce(*arguments[:-1], expect=1).stderr
