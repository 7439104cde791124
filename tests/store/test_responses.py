"""A kept reply as a browser's `EventSource` meets it."""

import asyncio
import itertools
import re

import pytest

from seqlane import ProviderFailedError

from ..support import waiting
from .server import host, needs_redis
from .sources import ANN, Live, finished

pytest.importorskip("starlette")
pytestmark = pytest.mark.one_loop


async def get(store, id="r", after=None):
    """The status, and each event's name and id."""
    from seqlane.starlette import EventResponse

    sent = asyncio.Queue()
    await EventResponse(store.attach(id, after=after, **ANN))({}, asyncio.Event().wait, sent.put)
    start, *rest = (sent.get_nowait() for _ in range(sent.qsize()))
    body = b"".join(message["body"] for message in rest).decode()
    names, ids = (re.findall(rf"^{field}: (.*)", body, re.M) for field in ("event", "id"))
    return start["status"], list(itertools.zip_longest(names, ids))


@pytest.mark.parametrize("last", ["c", ProviderFailedError("no")])
async def test_each_events_id_resumes_after_it_until_204(stores, last):
    async with stores() as (runner, reader):
        await finished(runner, reader, "a" * 100_000, "b", last)
        status, events = await get(reader)
        assert status == 200
        assert [name for name, _ in events] == ["text", "text", "text" if last == "c" else "error"]
        resumed = [await get(reader, after=id) for _, id in events]
        assert resumed == [(200, events[1:]), (200, events[2:]), (204, [])]


async def test_no_chunks_id_is_past_a_failure_that_is_still_to_come(stores):
    async with stores() as (runner, reader):
        await finished(runner, reader, "a", "b", ProviderFailedError("no"))
        _, events = await get(reader)
        # A reader has this from a host that gave the reply up, and takes it to one that has more.
        assert await get(reader, after=f"{events[0][1]}-end") == (200, events[1:])


async def test_what_cannot_be_read_gets_its_status(stores):
    async with stores() as (runner, reader):
        await finished(runner, reader, ProviderFailedError("no", status=400))
        asked = [("r", None), ("other", None), ("r", "nonsense"), ("x" * 257, None)]
        assert [(await get(reader, *each))[0] for each in asked] == [400, 404, 400, 400]


async def test_an_empty_complete_reply_gets_204(stores):
    async with stores() as (runner, reader):
        await runner.start("r", source := Live(), **ANN)
        waiting_for_the_end = await waiting(get(reader))
        source.give(None)
        assert (await waiting_for_the_end, await get(reader)) == ((204, []), (204, []))


@needs_redis
async def test_a_resume_while_redis_is_away_gets_200_with_an_error_and_no_id(server):
    async with host(server.url) as runner, host(server.url) as reader:
        await finished(runner, reader, "a", "b")
        _, [(_, cursor), _] = await get(reader)
        server.kill()
        assert await get(reader, after=cursor) == (200, [("error", None)])
        assert (await get(reader))[0] == 503
