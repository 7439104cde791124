"""The store's use of Redis: its clients, its connections, its keys and what it stores there."""

import asyncio
import contextlib
import json
from pathlib import Path

import pytest

import seqlane
from seqlane import ProviderFailedError, UnknownReplyError

from ..support import assert_interrupted, interrupted, read_all, run_python, turns, until
from .server import host, needs_redis
from .sources import ANN, EVERY_KIND, USAGE, Live, finished, giving, read, take

pytestmark = needs_redis

# What version 1 of the format wrote for the replies below. It must never be written again.
STORED = json.loads((Path(__file__).parent / "stored-1.json").read_text())
FAILURE = {"reason": "provider", "code": "quota", "status": 429, "retry_after": 2.5}


def load(server):
    for key, value in STORED["keys"].items():
        if isinstance(value, str):
            server.command("SET", key, bytes.fromhex(value))
        else:
            fields = [(name, bytes.fromhex(each)) for name, each in value.items()]
            server.command("HSET", key, *(word for field in fields for word in field))
        server.command("EXPIRE", key, 300)


@pytest.mark.one_loop
async def test_what_version_1_stored_is_still_read(server):
    load(server)
    async with host(server.url) as store:
        async with store.attach("complete", **ANN) as stream:
            assert ([chunk async for chunk in stream], stream.usage) == (EVERY_KIND, USAGE)
        rest, _ = await read(store, "complete", STORED["cursor after 3"])
        assert rest == [chunk.text for chunk in EVERY_KIND[3:]]
        texts, error = await read(store, "failed")
        assert (texts, type(error), str(error)) == (["a"], ProviderFailedError, "no more")
        assert {name: getattr(error, name) for name in FAILURE} == FAILURE
        assert error.public_message == "the provider is busy"
        await assert_interrupted(await store.attach("cancelled", **ANN), "cancelled", ["a"])
        for id in ("given up", "running"):
            await assert_interrupted(await store.attach(id, **ANN), "disconnected", ["a"])


@pytest.mark.one_loop
@pytest.mark.parametrize(
    "damage",
    [
        lambda head: ("HSET", head, "version", "2"),
        lambda head: ("SET", head, "something else"),
        lambda head: ("HSET", head, "ending", "C"),
        lambda head: ("HSET", head, "ending", b"C\x03\x00\x00"),
        lambda head: ("HSET", head, "ending", b"F\x02\x02{}\x00"),
        lambda head: ("SETRANGE", f"{head}:log", 3, b"\x7f"),
        lambda head: ("SETRANGE", f"{head}:log", 4, b"\x02"),
        lambda head: ("SETRANGE", f"{head}:log", 5, b"\xff"),
    ],
)
async def test_a_damaged_reply_raises_and_harms_no_other(server, damage):
    async with host(server.url) as runner, host(server.url) as reader:
        await finished(runner, reader, "a", "b")
        server.command(*damage(server.keys("*")[0]))
        texts, other = [], asyncio.create_task(finished(reader, runner, "c", id="other"))
        with interrupted("bad_frame"):
            async for chunk in await reader.attach("r", **ANN):
                texts.append(chunk.text)
        assert (texts, await other) == (["a", "b"][: len(texts)], (["c"], None))


@pytest.mark.parametrize(
    "options",
    [
        {"protocol": 2, "decode_responses": True},
        {"protocol": 3, "decode_responses": True},
        {"max_connections": 2, "health_check_interval": 1, "socket_timeout": None},
    ],
)
async def test_any_client_gets_news_on_two_connections(server, options):
    async with host(server.url, options) as runner, host(server.url, options) as reader:
        sources = {str(n): Live() for n in range(200)}
        await asyncio.gather(*(runner.start(id, each, **ANN) for id, each in sources.items()))
        streams = await asyncio.gather(*(reader.attach(id, **ANN) for id in sources))
        await until(lambda: len(server.command("PUBSUB", "CHANNELS")) == 2)
        for turn in range(10):
            for source in sources.values():
                source.give(f"é{turn}")
            assert [await take(stream, 1) for stream in streams] == [[f"é{turn}"]] * 200
        assert server.command("INFO", "clients")["connected_clients"] == 1 + 2 * 2
        stats = server.command("INFO", "commandstats")
        assert (stats["cmdstat_subscribe"]["calls"], stats["cmdstat_append"]["calls"]) == (2, 2000)
        assert stats["cmdstat_evalsha"]["calls"] < 500


@pytest.mark.one_loop
async def test_a_store_holds_its_connections_while_the_app_takes_all_others(server):
    import redis.asyncio

    async def take_all():
        taken = []
        with contextlib.suppress(redis.ConnectionError):
            while True:
                taken.append(await app.enter_async_context(client.client()))
        return len(taken)

    client = redis.asyncio.from_url(server.url, max_connections=5)
    async with client, contextlib.AsyncExitStack() as app, host(server.url) as reader:
        async with seqlane.redis.ReplyStore(client) as runner:
            await runner.start("r", source := Live("a"), **ANN)
            await until(lambda: len(server.command("PUBSUB", "CHANNELS")) == 2)
            assert await take_all() == 3
            source.give("b", None)
            assert await read(reader) == (["a", "b"], None)
            assert await finished(runner, reader, "c", id="next") == (["c"], None)
        assert await take_all() == 2


@pytest.mark.one_loop
async def test_a_connection_that_redis_closed_while_idle_fails_no_start(server):
    async with host(server.url) as store:
        assert not await store.cancel("r", **ANN)
        server.command("CLIENT", "KILL", "TYPE", "normal")
        await turns(3)
        assert await finished(store, store, "a") == (["a"], None)


@pytest.mark.one_loop
async def test_every_call_is_safe_to_repeat(server, monkeypatch):
    import redis.asyncio

    async def twice(client, *words, **options):
        await once(client, *words, **options)
        return await once(client, *words, **options)

    once = redis.asyncio.Redis.execute_command
    monkeypatch.setattr(redis.asyncio.Redis, "execute_command", twice)
    async with host(server.url) as runner, host(server.url) as reader:
        assert await finished(runner, reader, "a", "b", id="done") == (["a", "b"], None)
        assert await runner.start("r", Live("a"), **ANN)
        assert await reader.cancel("r", **ANN)
        await assert_interrupted(await reader.attach("r", **ANN), "cancelled", ["a"])


@pytest.mark.one_loop
async def test_keys_are_under_the_prefix_and_go_after_keep(server):
    async with host(server.url, prefix="app", keep=0.3) as store, host(server.url) as stranger:
        await store.start("r", source := Live("a"), **ANN)
        await until(lambda: len(server.keys("app:*")) == 2)
        with pytest.raises(UnknownReplyError):
            await stranger.attach("r", **ANN)
        async with store.attach("r", **ANN) as stream:
            source.give(None)
            assert await read_all(stream) == (["a"], None)
        await until(lambda: not server.keys("*"))
        with pytest.raises(UnknownReplyError):
            await store.attach("r", **ANN)
        assert await store.start("r", giving(), **ANN)


def test_only_an_asyncio_client_of_one_primary_with_two_connections_is_taken(server):
    import redis.asyncio

    address = {"host": "127.0.0.1", "port": server.port}
    with pytest.raises(TypeError, match="Cluster"):
        seqlane.redis.ReplyStore(redis.asyncio.RedisCluster(**address))
    with pytest.raises(TypeError, match=r"must be a redis\.asyncio\.Redis"):
        seqlane.redis.ReplyStore(redis.Redis(**address))
    with pytest.raises(ValueError, match="max_connections must be 2 or more"):
        seqlane.redis.ReplyStore(redis.asyncio.Redis(**address, max_connections=1))


WITHOUT_HIREDIS = """
import asyncio, sys
sys.modules["hiredis"] = None
import redis.asyncio, seqlane.redis

async def main(url):
    async with redis.asyncio.from_url(url, protocol=2) as client, asyncio.timeout(20):
        async with seqlane.redis.ReplyStore(client) as store:
            await store.cancel("r", owner="ann")
            while not await client.pubsub_channels():
                await asyncio.sleep(0.01)
            print((await client.info("commandstats"))["cmdstat_subscribe"]["calls"])

asyncio.run(main({!r}))
"""


def test_a_store_subscribes_on_resp2_without_hiredis(server):
    assert run_python(WITHOUT_HIREDIS.format(server.url)).stdout == "1\n"
