"""The store's use of Redis: its clients, its connections, its keys, damage to those."""

import asyncio
import re

import pytest

import seqlane
from seqlane import UnknownReplyError

from ..http.conftest import tls  # noqa: F401
from ..support import (
    ROOT,
    assert_interrupted,
    free_port,
    interrupted,
    read_all,
    run_python,
    turns,
    until,
)
from .server import RedisServer, client_for, host, needs_redis
from .sources import ANN, Live, finished, giving, take

pytestmark = needs_redis


@pytest.mark.one_loop
@pytest.mark.parametrize(
    "damage",
    [
        lambda head, log: ("HSET", head, "version", "3"),
        lambda head, log: ("SET", head, "something else"),
        lambda head, log: ("HSET", head, "outcome", "C"),
        lambda head, log: ("HSET", head, "outcome", b"C\x03\x00\x00"),
        lambda head, log: ("HSET", head, "outcome", b"F\x02\x02{}\x00"),
        lambda head, log: ("SETRANGE", log, 3, b"\x7f"),
        lambda head, log: ("SETRANGE", log, 4, b"\x02"),
        lambda head, log: ("SETRANGE", log, 5, b"\xff"),
    ],
)
async def test_a_damaged_reply_raises_and_harms_no_other(server, damage):
    async with host(server.url) as runner, host(server.url) as reader:
        await finished(runner, reader, "a", "b")
        server.command(*damage(*server.heads(), *server.segments()))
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
        {"db": 1, "health_check_interval": 1, "socket_timeout": 0.001},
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
        assert (stats["cmdstat_subscribe"]["calls"], stats["cmdstat_append"]["calls"]) == (2, 1800)
        assert stats["cmdstat_evalsha"]["calls"] < 500


@pytest.mark.one_loop
async def test_a_connection_that_redis_closed_while_idle_fails_no_start(server):
    async with host(server.url) as store:
        assert not await store.cancel("other", **ANN)
        server.command("CLIENT", "KILL", "TYPE", "normal")
        await turns(3)
        assert await finished(store, store, "a") == (["a"], None)


@pytest.mark.one_loop
async def test_keys_are_under_the_prefix_and_go_after_keep(server):
    async with host(server.url, prefix="app", keep=0.3) as store, host(server.url) as stranger:
        await store.start("r", source := Live("a"), **ANN)
        await until(lambda: server.segments())
        with pytest.raises(UnknownReplyError):
            await stranger.attach("r", **ANN)
        async with store.attach("r", **ANN) as stream:
            source.give(None)
            assert await read_all(stream) == (["a"], None)
        await until(lambda: not server.heads() + server.segments())
        assert all(key.endswith(":epoch") for key in server.keys("*"))
        with pytest.raises(UnknownReplyError):
            await store.attach("r", **ANN)
        assert await store.start("r", giving(), **ANN)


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


@pytest.mark.one_loop
async def test_a_store_takes_nothing_from_the_clients_pool(server):
    async with (
        host(server.url, {"max_connections": 1}) as reader,
        client_for(server.url, max_connections=1) as client,
        client.client(),
        seqlane.redis.ReplyStore(client) as runner,
    ):
        assert await finished(runner, reader, "a") == (["a"], None)


@pytest.mark.one_loop
async def test_every_call_is_safe_to_repeat(server, monkeypatch):
    import redis.asyncio

    async def twice(connection, packed, **options):
        """The first answers are lost."""
        if isinstance(packed, bytes):
            await once(connection, packed + b"ECHO repeat\r\n", **options)
            while await connection.read_response() != b"repeat":
                pass
        await once(connection, packed, **options)

    once = redis.asyncio.Connection.send_packed_command
    monkeypatch.setattr(redis.asyncio.Connection, "send_packed_command", twice)
    async with host(server.url) as runner, host(server.url) as reader:
        texts = ["a", "b" * 700_000, "c"]
        assert await finished(runner, reader, *texts, id="done") == (texts, None)
        assert await runner.start("r", Live("a"), conversation="c", **ANN)
        assert await reader.cancel("r", **ANN)
        await assert_interrupted(await reader.attach("r", **ANN), "cancelled", ["a"])
        await reader.delete("r", **ANN)
        assert await reader.start("r", giving(), conversation="c", **ANN)


@pytest.mark.one_loop
async def test_the_manuals_acl_allows_all_that_a_store_does(server, caplog):
    [rule] = re.findall(r"^ACL SETUSER .*(?:\n  .*)*", (ROOT / "docs/store.md").read_text(), re.M)
    server.command(*rule.split())
    login = {"username": "seqlane", "password": "PASSWORD"}
    async with host(server.url, login) as runner, host(server.url, login) as reader:
        await runner.start("r", source := Live("a"), conversation="c", **ANN)
        stream = await reader.attach("r", **ANN)
        await take(stream, 1)
        source.give("b")
        await take(stream, 1)
        source.give("c" * 700_000)
        await take(stream, 1)
        assert await reader.running("c", **ANN) == "r"
        await reader.delete("r", **ANN)
    assert caplog.records == []
    script = (ROOT / "python/seqlane/redis/store.lua").read_text()
    assert {f"+{name.lower()}" for name in re.findall(r"call\('(\w+)'", script)} <= set(
        rule.split()
    )


def test_only_an_asyncio_client_is_taken_and_on_a_cluster_no_hash_tag(server):
    import redis.asyncio

    address = {"host": "127.0.0.1", "port": server.port}
    with pytest.raises(TypeError, match=r"must be a redis\.asyncio\.Redis"):
        seqlane.redis.ReplyStore(redis.Redis(**address))
    with pytest.raises(ValueError, match="prefix"):
        seqlane.redis.ReplyStore(redis.asyncio.RedisCluster(**address), prefix="{app}")


@pytest.mark.one_loop
async def test_a_stores_connections_use_its_clients_tls_and_unix_socket(tls, tmp_path_factory):  # noqa: F811
    port, path = free_port(), tmp_path_factory.mktemp("redis") / "socket"
    files = [f"tls-{name}-file {tls.path}" for name in ("cert", "key", "ca-cert")]
    options = {f"ssl_{name}": tls.path for name in ("certfile", "keyfile", "ca_certs")}
    texts = ["a", "b" * 2_000_000]
    with RedisServer(f"tls-port {port}", f"unixsocket {path}", *files):
        async with (
            host(f"rediss://127.0.0.1:{port}", options) as secure,
            host(f"unix://{path}") as local,
        ):
            assert await finished(secure, local, *texts) == (texts, None)
            assert await finished(local, secure, *texts, id="back") == (texts, None)
