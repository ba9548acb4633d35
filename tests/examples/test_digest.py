"""The one command of examples/digest. That folder has the application's own tests."""

import re
import signal
from pathlib import Path

import httpx

from tests.support import python_path, until

ROOT = Path(__file__).parent.parent.parent


def start(project):
    process = project.python("-m", "examples.digest", "--port", "0", PYTHONPATH=python_path(ROOT))
    until(lambda: "Dashboard:" in process.output() or process.poll() is not None)
    return process, *re.findall(r"http://\S+", process.output())


def test_it_shows_digests_and_a_report_and_a_restart_sends_none_again(project):
    process, _, mailbox, dashboard = start(project)
    page = until(lambda: "Digests of" in (text := httpx.get(mailbox).text) and text)
    assert (page.count("Your digest for"), "3 done" in page) == (3, True)
    link = re.findall(r'href="(http[^"]+)"', page)[0]
    assert "You are unsubscribed" in httpx.post(f"{link}/unsubscribe").text
    assert httpx.get(dashboard, follow_redirects=True).status_code == 200
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert "Traceback" not in process.output()

    _, _, mailbox, _ = start(project)
    assert "Nothing has arrived" in httpx.get(mailbox).text
