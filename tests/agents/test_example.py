"""The agent example under uvicorn. Each worker has a port of its own, so a test can choose one."""

import asyncio
import contextlib
import re

import pytest

from ..sdk.support import cut, playing
from ..store.apps import serving
from ..store.server import RedisServer, needs_redis
from ..support import ROOT
from .support import DIALECTS, data_of, request_body, written_failure

aiohttp = pytest.importorskip("aiohttp")
for package in ("ag_ui", "fastapi", "openai", "pydantic_ai", "uvicorn"):
    pytest.importorskip(package)
pytestmark = [pytest.mark.one_loop, pytest.mark.parametrize("dialect", DIALECTS)]

API = {"vercel": "/api/chat", "ag-ui": "/api/ag-ui"}


def worker(**settings):
    settings.setdefault("MODEL", "")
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


async def saved(http, dialect):
    """The text or the tool's result of each message that has one, and any mark of its outcome."""
    found = []
    for message in await (await http.get(f"{API[dialect]}/c")).json():
        part = message.get("parts", [message])[0]
        found += filter(None, map(part.get, ("content", "text", "output")))
        found += filter(None, [message.get("metadata", {}).get("outcome")])
    return found


async def test_it_answers_with_its_tool_and_saves_without_redis(alone, dialect):
    async with visit(alone, "ann") as http:
        response = await http.post(API[dialect], json=request_body(dialect, "Count to 3"))
        body = await response.read()
        assert (text_of(body), b'"1, 2, 3"' in body) == ("I counted 1, 2, 3.", True)
        assert ("x-vercel-ai-ui-message-stream" in response.headers) == (dialect == "vercel")
        assert await saved(http, dialect) == ["Count to 3", "1, 2, 3", "I counted 1, 2, 3."]
        assert await status_of(http.get(f"{API[dialect]}/c/stream")) == 204
        assert await status_of(http.post(API[dialect], json={})) == 400


async def test_a_real_models_cut_reply_fails_and_is_saved_as_failed(dialect):
    async with playing(cut) as model:
        settings = {"MODEL": "m", "OPENAI_BASE_URL": model.base_url, "OPENAI_API_KEY": "dummy"}
        with worker(**settings, no_proxy="127.0.0.1") as served:
            async with visit(served, "ann") as http:
                response = await http.post(API[dialect], json=request_body(dialect, "Hi"))
                assert data_of(await response.read())[-1] == written_failure(dialect)
                assert await saved(http, dialect) == ["Hi", "Hello", "failed"]


@needs_redis
async def test_a_reply_survives_a_reload_onto_another_worker_and_stops_there(workers, dialect):
    ask, url = request_body(dialect, "Count to 9999"), f"{API[dialect]}/c/stream"
    async with visit(workers[0], "ann") as page, page.post(API[dialect], json=ask) as response:
        before = await response.content.readuntil(b" counted")

    async with visit(workers[1], "ann") as page, visit(workers[1], "bob") as stranger:
        assert await saved(page, dialect) == ["Count to 9999"]
        resumed = await page.get(url)
        assert ("x-vercel-ai-ui-message-stream" in resumed.headers) == (dialect == "vercel")
        body = await resumed.content.readuntil(b'" 5,"')
        assert body.startswith(before)
        assert await status_of(page.post(API[dialect], json=ask)) == 409
        assert (await status_of(stranger.get(url)), await saved(stranger, dialect)) == (
            204,
            [],
        )

        assert await status_of(page.delete(url)) == 204
        body += await resumed.content.read()
        cancel = written_failure(dialect, "the request was cancelled", "cancelled")
        assert data_of(body)[-1] == cancel
        assert text_of(body).startswith("I counted 1, 2, 3, 4, 5,")
        asked, _, answer, outcome = await saved(page, dialect)
        assert (asked, outcome) == ("Count to 9999", "stopped")
        assert answer.startswith(text_of(body))

        # The whole answer would take the model a quarter of an hour.
        lines = (each for each in workers[0].process.stderr if "The model stopped" in each)
        line = await asyncio.to_thread(next, lines)
        words = int(re.search(r"The model stopped after (\d+) words", line)[1])
        assert len(text_of(body).split()) <= words < 9999

        response = await page.post(API[dialect], json=request_body(dialect, "Count to 1"))
        assert text_of(await response.read()) == "I counted 1."
