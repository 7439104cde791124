"""What each release has stored in Redis opens whole. These files must never be written again."""

import base64
import json
import zlib
from pathlib import Path

import pytest

from seqlane import Chunk, ProviderFailedError, UnknownReplyError, Usage

from ..support import assert_interrupted, read_all
from .server import host, needs_redis
from .sources import ANN, EVERY_KIND, USAGE, finished, giving, read

pytestmark = [needs_redis, pytest.mark.one_loop]

LARGE = [*(f"{n % 10}é" * 100 for n in range(4000)), "x" * 700_000, "end"]
FAILURE = {"reason": "provider", "code": "quota", "status": 429, "retry_after": 2.5}


def unpacked(value):
    return zlib.decompress(base64.b64decode(value))


def load(server, name, decode=unpacked):
    stored = json.loads(Path(__file__).with_name(name).read_text())
    for key, value in stored["keys"].items():
        if isinstance(value, str):
            server.command("SET", key, decode(value))
        else:
            server.command(
                "HSET", key, *(word for field in value for word in (field, decode(value[field])))
            )
        server.command("EXPIRE", key, 300)
    return stored


@pytest.fixture(params=["0.3.0", "0.4.0"])
def cursors(request, server):
    """For each stored reply, its cursors by the number of chunks before them."""
    return load(server, f"stored-{request.param}.json")["cursors"]


async def test_stored_replies_open_whole_and_by_their_cursors(server, cursors):
    async with host(server.url) as store:
        async with store.attach("complete", **ANN) as stream:
            assert ([chunk async for chunk in stream], stream.usage) == (EVERY_KIND, USAGE)
            assert stream.cursor == cursors["complete"]["end"]
        replies = {"complete": [chunk.text for chunk in EVERY_KIND], "empty": [], "large": LARGE}
        for id, texts in replies.items():
            assert await read(store, id) == (texts, None)
            for count, cursor in cursors[id].items():
                assert await read(store, id, cursor) == (
                    [] if count == "end" else texts[int(count) :],
                    None,
                )


async def test_stored_failures_keep_their_details(server, cursors):
    async with host(server.url) as store:
        for id, after, rest in [
            ("failed", None, ["a"]),
            ("failed", cursors["failed"]["1"], []),
            ("failed at once", None, []),
        ]:
            texts, error = await read(store, id, after)
            assert (texts, type(error), str(error)) == (rest, ProviderFailedError, "no more")
            assert {name: getattr(error, name) for name in FAILURE} == FAILURE
            assert error.public_message in ("the provider is busy", "the request failed")
        await assert_interrupted(await store.attach("cancelled", **ANN), "cancelled", ["a"])


async def test_stored_replies_keep_their_ids_until_they_are_deleted(server, cursors):
    async with host(server.url) as store:
        started = [id for id in cursors if await store.start(id, giving("new"), **ANN)]
        assert (started, await read(store, "failed at once")) == (
            ["failed at once"],
            (["new"], None),
        )
        for id in cursors:
            assert not await store.cancel(id, **ANN)
            await store.delete(id, **ANN)
            with pytest.raises(UnknownReplyError):
                await store.attach(id, **ANN)
        assert {key.rpartition(":")[2] for key in server.keys("*")} == {"gone", "epoch"}
        assert await finished(store, store, "new", id="large") == (["new"], None)


async def test_a_reply_whose_runner_died_under_format_1_is_disconnected(server):
    stored = load(server, "stored-1.json", bytes.fromhex)
    async with host(server.url) as store:
        for id in ("given up", "running"):
            await assert_interrupted(await store.attach(id, **ANN), "disconnected", ["a"])
        rest, _ = await read(store, "complete", stored["cursor after 3"])
        assert rest == [chunk.text for chunk in EVERY_KIND[3:]]


async def test_format_2_keeps_a_dialect_all_counts_and_outcomes_that_no_runner_wrote(server):
    load(server, "stored-0.4.0.json")
    async with host(server.url) as store:
        async with store.attach("chat", **ANN) as stream:
            reply = await stream.collect()
        assert (stream.dialect, reply.text, reply.finish_reason, reply.usage) == (
            "chat",
            "hi",
            "length",
            None,
        )
        async with store.attach("cached", **ANN) as stream:
            usage = Usage(prompt_tokens=9, cache_miss_tokens=7, cache_write_tokens=5)
            assert ([chunk async for chunk in stream], stream.usage) == (
                [Chunk("usage", usage=usage)],
                usage,
            )
        await assert_interrupted(
            await store.attach("abandoned", **ANN), "disconnected", ["abandoned:0 "]
        )
        assert (await read_all(await store.attach("cancelled early", **ANN)))[
            1
        ].reason == "cancelled"
