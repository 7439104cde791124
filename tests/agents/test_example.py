"""The agent example under uvicorn. Each worker has a port of its own, so a test can choose one."""

import asyncio
import contextlib
import re

import pytest

from ..store.apps import serving
from ..store.server import RedisServer, needs_redis
from ..support import ROOT
from .support import DIALECTS, data_of, request_body, written_failure

aiohttp = pytest.importorskip("aiohttp")
for package in ("ag_ui", "fastapi", "pydantic_ai", "uvicorn"):
    pytest.importorskip(package)
pytestmark = [pytest.mark.one_loop, pytest.mark.parametrize("dialect", DIALECTS)]

API = {"vercel": "/api/chat", "ag-ui": "/api/ag-ui"}


def worker(**settings):
    return serving(ROOT / "docs/examples/agent", "app:app", PYDANTIC_AI_NO_BANNER="1", **settings)


@pytest.fixture(scope="module")
def alone():
    with worker() as served:
        yield served


@pytest.fixture(scope="module")
def workers():
    with RedisServer() as redis, contextlib.ExitStack() as stack:
        yield [stack.enter_context(worker(REDIS_URL=redis.url)) for _ in range(2)]


def visit(served, user):
    return aiohttp.ClientSession(served.url, cookies={"session": user})


def text_of(body):
    events = [each for each in data_of(body) if each != "[DONE]"]
    return "".join(
        e["delta"] for e in events if e["type"].lower().startswith("text") and "delta" in e
    )


async def status_of(request):
    async with request as response:
        await response.read()
        return response.status


async def saved_texts(http, dialect):
    messages = await (await http.get(f"{API[dialect]}/c")).json()
    return [each.get("content") or each["parts"][0]["text"] for each in messages]


async def test_it_answers_with_its_tool_and_saves_without_redis(alone, dialect):
    async with visit(alone, "ann") as http:
        response = await http.post(API[dialect], json=request_body(dialect, "Count to 3"))
        body = await response.read()
        assert (text_of(body), b'"1, 2, 3"' in body) == ("I counted 1, 2, 3.", True)
        assert ("x-vercel-ai-ui-message-stream" in response.headers) == (dialect == "vercel")
        assert await saved_texts(http, dialect) == ["Count to 3", "I counted 1, 2, 3."]
        assert await status_of(http.get(f"{API[dialect]}/c/stream")) == 204
        assert await status_of(http.post(API[dialect], json={})) == 400


@needs_redis
async def test_a_reply_survives_a_reload_onto_another_worker_and_stops_there(workers, dialect):
    ask, url = request_body(dialect, "Count to 9999"), f"{API[dialect]}/c/stream"
    async with visit(workers[0], "ann") as page, page.post(API[dialect], json=ask) as response:
        before = await response.content.readuntil(b" counted")

    async with visit(workers[1], "ann") as page, visit(workers[1], "bob") as stranger:
        assert await saved_texts(page, dialect) == ["Count to 9999"]
        resumed = await page.get(url)
        assert ("x-vercel-ai-ui-message-stream" in resumed.headers) == (dialect == "vercel")
        body = await resumed.content.readuntil(b'" 5,"')
        assert body.startswith(before)
        assert await status_of(page.post(API[dialect], json=ask)) == 409
        assert (await status_of(stranger.get(url)), await saved_texts(stranger, dialect)) == (
            204,
            [],
        )

        assert await status_of(page.delete(url)) == 204
        body += await resumed.content.read()
        cancel = written_failure(dialect, "the request was cancelled", "cancelled")
        assert data_of(body)[-1] == cancel
        assert text_of(body).startswith("I counted 1, 2, 3, 4, 5,")
        assert await saved_texts(page, dialect) == ["Count to 9999", text_of(body)]

        # The whole answer would take the model a quarter of an hour.
        line = await asyncio.to_thread(workers[0].process.stderr.readline)
        words = int(re.search(r"The model stopped after (\d+) words", line)[1])
        assert len(text_of(body).split()) <= words < 9999

        response = await page.post(API[dialect], json=request_body(dialect, "Count to 1"))
        assert text_of(await response.read()) == "I counted 1."
