"""The operator's status page, in Chromium, through `kubereduce ui`."""

import re

import pytest
from playwright.sync_api import expect

from tests.client.commands import Terminal
from tests.support.browser import open_page
from tests.support.waiting import wait_until

JOB = """
import sys

def mapper(offset, line):
    print("reading", line)
    print("on stderr", file=sys.stderr)
    yield int(line), 1
"""


@pytest.mark.browser
def test_a_failure_leads_to_its_log_until_the_pod_goes(namespace, chromium):
    namespace.bucket.write("in/a.txt", "1\n<b>two</b>\n")
    job = namespace.apply(JOB, name="numbers", maxAttempts=1)
    with Terminal("ui", "--no-browser", "-n", namespace.name) as terminal, open_page(chromium) as page:
        terminal.expect("Press Ctrl-C")
        page.goto(re.search(r"http://\S+", terminal.screen)[0])
        page.locator("tr", has_text=namespace.name).get_by_role("link", name="numbers").click()
        expect(page.locator("#heading .badge")).to_have_text("Failed")
        expect(page.locator("#failures")).to_contain_text(f"kubereduce replay numbers map-0 -n {namespace.name} --pdb")
        expect(page.locator(".bar.failed")).to_have_count(1)

        page.get_by_label("stdout of map-0.1.1").click()
        expect(page.locator("pre.log")).to_contain_text("reading <b>two</b>")
        expect(page.locator("pre.log")).not_to_contain_text("on stderr")
        page.get_by_role("link", name="stderr").click()
        expect(page.locator("pre.log")).to_contain_text("on stderr")

        pod = job.status().failures[-1].pod
        namespace.kubectl("delete", "pod", pod)

        def log_is_gone():
            page.reload()
            return f"This log went with its pod, {pod}" in page.locator("#log").inner_text()

        wait_until(log_is_gone, "the page to say that the log is gone")
        expect(page.locator(".failure")).to_contain_text("reading <b>two</b>")
