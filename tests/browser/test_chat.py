"""The example chat, under uvicorn and in Chromium. `make test-browser` runs it."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from ..store.server import RedisServer
from ..support import ROOT

if not os.getenv("SEQLANE_BROWSER"):
    pytest.skip("only `make test-browser` runs it", allow_module_level=True)

from playwright.sync_api import expect, sync_playwright

# The example says the prompt back first, and takes minutes over this one.
LONG = " ".join(f"w{n}" for n in range(1500))
PATIENCE_MS = 60_000


@contextlib.contextmanager
def serving(workers=1, **settings):
    """Gives the page's address, and the ids of the workers' processes."""
    command = [sys.executable, "-m", "uvicorn", "--app-dir=docs/examples/chat", "app:app"]
    command += ["--host=127.0.0.1", "--port=0", f"--workers={workers}", "--no-access-log"]
    command += ["--timeout-graceful-shutdown=5", "--timeout-worker-healthcheck=60"]
    env = os.environ | {"REDIS_URL": ""} | settings
    with subprocess.Popen(command, cwd=ROOT, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            while log.count("startup complete") < workers or "running on" not in log:
                log += (line := process.stderr.readline())
                assert line, log
            pids = re.findall(r"Started server process \[(\d+)\]", log)
            yield re.search(r"running on (http://[\d.:]+)", log)[1], [int(pid) for pid in pids]
        finally:
            process.terminate()
        log = process.stderr.read()
        assert "Traceback" not in log, log


@pytest.fixture(scope="module", params=["memory", "redis"])
def url(request):
    with contextlib.ExitStack() as stack:
        options = {}
        if request.param == "redis":
            options = {"workers": 2, "REDIS_URL": stack.enter_context(RedisServer()).url}
        yield stack.enter_context(serving(**options))[0]


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    # It has no business with any host but ours.
    only_loopback = [
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--no-proxy-server",
    ]
    with sync_playwright() as playwright:
        path = shutil.which("chromium")
        with playwright.chromium.launch(executable_path=path, args=only_loopback) as chromium:
            yield chromium


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


def ask(page, url, prompt):
    page.goto(url)
    page.fill("#prompt", prompt)
    page.click("#send")


def reply_at(page, status):
    expect(page.locator("#status")).to_have_text(status)
    return page.text_content("#reply")


def wait_for_more(page):
    """Returns once the page shows words that it did not show before."""
    count = len(page.text_content("#reply").split())
    expect(page.locator("#reply")).to_contain_text(f"w{count + 3} ")


def test_a_reply_survives_a_reload_and_stops_from_a_second_tab(page, url):
    ask(page, url, LONG)
    wait_for_more(page)
    page.reload()
    wait_for_more(page)
    tab = page.context.new_page()
    tab.goto(page.url)
    wait_for_more(tab)
    tab.click("#stop")
    first, second = (
        reply_at(each, "Cut short: the request was cancelled.") for each in (page, tab)
    )
    assert first == second == LONG[: len(first)]
    page.reload()
    assert reply_at(page, "Cut short: the request was cancelled.") == first


def test_a_whole_reply_stays_text_and_is_its_owners_alone(browser, page, url):
    prompt = "<b>bold</b> <img src=x onerror=document.title=1> &amp; data: id:"
    ask(page, url, prompt)
    reply = reply_at(page, "Complete.")
    assert re.fullmatch(rf"{re.escape(prompt)} \n\n([A-Z][a-z ]+\. ?){{3}}", reply)
    assert (page.locator("#reply *").count(), page.title()) == (0, "seqlane chat")
    page.reload()
    assert reply_at(page, "Complete.") == reply
    with browser.new_context() as stranger:
        (other := stranger.new_page()).goto(page.url)
        assert reply_at(other, "The reply is not available.") == ""


def test_the_page_resumes_and_learns_that_its_worker_was_killed(page):
    with RedisServer() as redis, serving(2, REDIS_URL=redis.url) as (url, workers):
        ask(page, url, LONG)
        wait_for_more(page)
        for pid in workers:  # uvicorn starts others.
            os.kill(pid, signal.SIGKILL)
        reply = reply_at(page, "Cut short: the provider is unavailable.")
        assert reply == LONG[: len(reply)]
        page.reload()
        assert reply_at(page, "Cut short: the provider is unavailable.") == reply
