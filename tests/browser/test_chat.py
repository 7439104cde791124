"""The example chat, under uvicorn and in Chromium. `make test-browser` runs it."""

import asyncio
import contextlib
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ..store.apps import CHAT, serving
from ..store.runner import counting, token
from ..store.server import RedisServer, host, wait_until

if not os.getenv("SEQLANE_BROWSER"):
    pytest.skip("only `make test-browser` runs it", allow_module_level=True)

from playwright.sync_api import expect, sync_playwright

LONG = "Count to 1500"
COUNTED = ", ".join(str(n + 1) for n in range(1500))
PATIENCE_MS = 60_000


def serving_chat(**options):
    return serving(CHAT, "app:app", "--timeout-graceful-shutdown=5", **options)


@pytest.fixture(scope="module", params=["memory", "redis"])
def url(request):
    with contextlib.ExitStack() as stack:
        options = {}
        if request.param == "redis":
            options = {"workers": 2, "REDIS_URL": stack.enter_context(RedisServer()).url}
        yield stack.enter_context(serving_chat(**options)).url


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


def ask(page, prompt):
    page.fill("#prompt", prompt)
    page.click("#send")


def last_reply(page):
    return page.locator(".assistant").last


def reply_at(page, status):
    expect(page.locator("#status")).to_have_text(status)
    return last_reply(page).text_content()


def wait_for_more(page):
    """Returns once the page shows numbers that it did not show before."""
    count = len(last_reply(page).text_content().split())
    expect(last_reply(page)).to_contain_text(f" {count + 3},")


def test_a_reload_finds_the_running_reply_and_a_second_tab_stops_it(page, url):
    page.goto(url)
    ask(page, LONG)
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
    assert first == second == COUNTED[: len(first)]
    page.reload()
    assert reply_at(page, "Cut short: the request was cancelled.") == first


def test_a_conversation_has_turns_stays_text_and_is_its_owners_alone(browser, page, url):
    markup = "Count to 2 <b>bold</b> <img src=x onerror=document.title=1> &amp; data: id:"
    turns = [
        markup,
        "1, 2.",
        "And?",
        f"That is message 2 of this chat. Before it you wrote “{markup}”.",
    ]
    page.goto(url)
    for prompt, reply in (turns[:2], turns[2:]):
        ask(page, prompt)
        expect(last_reply(page)).to_have_text(reply)
        assert reply_at(page, "Complete.") == reply
    assert (page.locator("#messages p *").count(), page.title()) == (0, "seqlane chat")
    page.reload()
    expect(page.locator("#messages p")).to_have_text(turns)
    with browser.new_context() as stranger:
        (other := stranger.new_page()).goto(page.url)
        expect(other.locator("#send")).to_be_enabled()
        assert other.locator("#messages p").count() == 0


def test_a_tab_that_sends_during_another_tabs_reply_joins_it(page, url):
    page.goto(url)
    (tab := page.context.new_page()).goto(page.url)
    expect(tab.locator("#send")).to_be_enabled()
    ask(page, LONG)
    wait_for_more(page)
    ask(tab, "Me too")
    wait_for_more(tab)
    expect(tab.locator(".user")).to_have_text([LONG])
    tab.click("#stop")
    reply_at(page, "Cut short: the request was cancelled.")


def test_the_page_resumes_and_learns_that_its_worker_was_killed(page):
    with RedisServer() as redis, serving_chat(workers=2, REDIS_URL=redis.url) as served:
        page.goto(served.url)
        ask(page, LONG)
        wait_for_more(page)
        for pid in served.workers:  # uvicorn starts others.
            os.kill(pid, signal.SIGKILL)
        reply = reply_at(page, "Cut short: the provider is unavailable.")
        assert reply == COUNTED[: len(reply)]
        page.reload()
        assert reply_at(page, "Cut short: the provider is unavailable.") == reply


def test_a_break_after_the_done_chunk_is_not_taken_for_the_end(page, url):
    def break_after_first(route):
        response = route.fetch()
        page.route(f"{url}/replies/*", lambda later: later.abort())
        route.fulfill(response=response)

    page.goto(url)
    page.route(f"{url}/replies/*", break_after_first, times=1)
    ask(page, "Count to 2")
    assert reply_at(page, "Reconnecting…") == "1, 2."
    page.unroute_all()
    assert reply_at(page, "Complete.") == "1, 2."


def test_the_page_reconnects_until_redis_is_back(page):
    async def reply_from_another_host(user):
        async with host(redis.url) as store:
            await store.start("r", lambda: counting("r", 0, 0.05), owner=user, conversation="c")
            await asyncio.to_thread(is_done.wait)

    is_done = threading.Event()
    with (
        RedisServer() as redis,
        serving_chat(REDIS_URL=redis.url) as served,
        ThreadPoolExecutor() as pool,
    ):
        page.goto(f"{served.url}/#c")
        [cookie] = page.context.cookies()
        pool.submit(asyncio.run, reply_from_another_host(cookie["value"]))
        try:
            wait_until(redis.heads)
            page.reload()
            expect(last_reply(page)).to_contain_text("r:3 ")
            redis.kill()
            with page.expect_response(
                lambda response: "/replies/" in response.url, timeout=PATIENCE_MS
            ) as retry:
                expect(page.locator("#status")).to_have_text("Reconnecting…")
            assert retry.value.status == 200
            redis.start()
            expect(last_reply(page)).to_contain_text("r:300 ")
            assert (
                last_reply(page)
                .text_content()
                .startswith("".join(token("r", n) for n in range(300)))
            )
        finally:
            is_done.set()
