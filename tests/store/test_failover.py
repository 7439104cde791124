"""Primaries that restart, are replaced, or hand their slots to others."""

import asyncio

import pytest

from seqlane import UnknownReplyError

from ..support import free_port, interrupted, read_all, until, waiting
from .link import SlowLink
from .runner import running, token
from .server import (
    LOOPBACK,
    Cluster,
    RedisServer,
    SentinelSet,
    frozen,
    host,
    needs_redis,
    wait_until,
)
from .sources import ANN, Live, finished, giving, read, take

pytestmark = [needs_redis, pytest.mark.one_loop]

CHAT = {"conversation": "chat", **ANN}
OWNERS = [f"user{n}" for n in range(100)]


def subscribers(server):
    return len(server.command("PUBSUB", "CHANNELS", "*:host:*"))


def flush(server):
    server.command("FLUSHALL")


def restart(server):
    server.kill()
    server.start()


@pytest.mark.parametrize("fault", [flush, restart])
async def test_nothing_counts_as_absent_until_runners_could_write_it_again(server, fault):
    async with running(server.url, 30) as runner, host(server.url) as store:
        await finished(store, store, "a", id="earlier")
        server.command("SAVE")  # After a restart, Redis has its old epoch, and not the reply.
        await runner.start("r", pause=60, conversation="chat")
        with frozen(runner.process):
            fault(server)
            asked = asyncio.gather(
                store.attach("r", **ANN),
                store.start("r", never := Live(), **CHAT),
                store.running("chat", **ANN),
                store.start("second", never, **CHAT),
                return_exceptions=True,
            )
            claims = server.calls(
                "hexists"
            )  # Each claim looks for its run among those that are gone.
            await until(lambda: server.calls("hexists") >= claims + 2)
        stream, is_started, id, second = await asked
        assert await take(stream, 1) == [token("r", 0)]
        assert (is_started, id, second.status, never.calls) == (False, "r", 409, 0)


async def test_a_new_store_does_not_wait_for_runners(server):
    async with host(server.url) as store:
        with pytest.raises(UnknownReplyError):
            await store.attach("r", **ANN)
        assert server.calls("evalsha") == 1


async def test_a_dead_runners_conversation_is_free_once_that_is_known(server):
    async with running(server.url, 0.3) as runner, host(server.url) as store:
        for id in ("read", "unread"):
            await runner.start(id, pause=60, conversation=id)
        stream = await store.attach("read", **ANN)
        runner.process.kill()
        assert (await read_all(stream))[1].reason == "disconnected"
        assert await store.start("next", giving(), conversation="read", **ANN)
        while await store.running("unread", **ANN):
            await asyncio.sleep(0.05)
        assert (await read(store, "unread"))[1].reason == "disconnected"


async def test_a_reply_that_returns_to_find_its_conversation_taken_ends(server):
    async with running(server.url, 30) as runner:
        await runner.start("old", pause=60, conversation="chat")
        async with host(server.url) as store:
            with frozen(runner.process):
                flush(server)
                assert await store.start("new", Live(), **CHAT)
            assert await runner.said() == ["end", "old", "disconnected"]
            assert await store.running("chat", **ANN) == "new"


async def test_every_connection_follows_a_planned_failover_before_the_old_primary_knows():
    with SentinelSet() as servers:
        async with host(servers.url) as runner, host(servers.url) as reader:
            await runner.start("r", source := Live("a"), **ANN)
            stream = await reader.attach("r", **ANN)
            servers.fail_over()
            await until(lambda: subscribers(servers.replica) == 2)
            assert servers.primary.command("ROLE")[0] == b"master"
            source.give("b", None)
            assert await read_all(stream) == (["a", "b"], None)
        async with host(servers.replica.url) as direct:
            assert await read(direct) == (["a", "b"], None)


async def test_every_connection_follows_an_address_that_moves(server):
    with RedisServer() as promoted:
        async with (
            SlowLink(server) as address,
            host(address.url) as runner,
            host(address.url) as reader,
        ):
            await runner.start("r", source := Live("a"), **ANN)
            await finished(reader, reader, "x", id="earlier")
            address.server = promoted
            promoted.command("CONFIG", "SET", "repl-diskless-sync-delay", 100)
            server.command("REPLICAOF", LOOPBACK, promoted.port)  # It will not catch up in time.
            source.give("b", None)
            assert await runner.drain()
            assert await read(reader) == (["a", "b"], None)
            await until(lambda: (subscribers(server), subscribers(promoted)) == (0, 2))


async def test_a_plain_client_works_on_one_primary_in_cluster_mode(caplog):
    with RedisServer("cluster-enabled yes", f"cluster-port {free_port()}") as server:
        server.command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: b"state:ok" in server.command("CLUSTER", "INFO"))
        async with host(server.url) as runner, host(server.url) as reader:
            await assert_each_owner_is_served(runner, reader)
    assert caplog.records == []


async def test_a_plain_client_on_several_primaries_is_told_what_it_needs(shared_cluster, caplog):
    async with host(shared_cluster.nodes[0].url, prefix="plain", health_timeout=3600) as store:
        starts = [store.start("r", giving(), owner=owner) for owner in OWNERS]
        results = await asyncio.gather(*starts, return_exceptions=True)
    errors = [str(result) for result in results if result is not True]
    assert errors
    assert all("needs a RedisCluster client" in error for error in errors)
    assert "needs a RedisCluster client" in caplog.text


async def assert_each_owner_is_served(runner, reader):
    starts = [runner.start("r", giving(owner), owner=owner, conversation="c") for owner in OWNERS]
    assert all(await asyncio.gather(*starts))
    streams = await asyncio.gather(*(reader.attach("r", owner=owner) for owner in OWNERS))
    assert [await read_all(stream) for stream in streams] == [([owner], None) for owner in OWNERS]


async def test_owners_are_spread_over_a_clusters_primaries(shared_cluster):
    async with (
        host(shared_cluster.url, prefix="spread") as runner,
        host(shared_cluster.url, prefix="spread") as reader,
    ):
        await assert_each_owner_is_served(runner, reader)
    assert [len(node.keys("spread:*:epoch")) for node in shared_cluster.nodes] == [5, 6, 5]


async def test_a_slots_migration_only_delays_a_reply(caplog):
    with Cluster() as cluster:
        async with (
            host(cluster.url, health_timeout=0.3) as runner,
            host(cluster.url, health_timeout=0.3) as reader,
        ):
            await runner.start("r", source := Live("a"), **CHAT)
            stream = await reader.attach("r", **ANN)
            assert await take(stream, 1) == ["a"]
            [head] = [key for node in cluster.nodes for key in node.heads()]
            with cluster.migrating(cluster.slot_of(head)):
                source.give("b")
                starting = await waiting(reader.start("next", giving("c"), **ANN))
                await assert_another_slot_is_served(runner, reader)
                await asyncio.sleep(2)  # This is longer than a lease and its grace.
            source.give(None)
            assert await read_all(stream) == (["b"], None)
            assert (await starting, await read(runner, "next")) == (True, (["c"], None))
    assert caplog.records == []


async def assert_another_slot_is_served(runner, reader):
    await runner.start("r", giving("x"), owner="bob")
    assert await read_all(await reader.attach("r", owner="bob")) == (["x"], None)


async def test_replies_go_on_when_a_clusters_primary_dies():
    with Cluster(replicas=1) as cluster:
        async with host(cluster.url) as runner, host(cluster.url) as reader:
            sources = {owner: Live("a") for owner in OWNERS[:30]}
            for owner, source in sources.items():
                await runner.start("r", source, owner=owner)
            streams = [await reader.attach("r", owner=owner) for owner in sources]
            assert cluster.nodes[0].heads()
            cluster.nodes[0].kill()
            for source in sources.values():
                source.give("b", None)
            assert [await read_all(stream) for stream in streams] == [(["a", "b"], None)] * 30
            assert await runner.drain()


@pytest.mark.parametrize("scheme", ["redis", "sentinel", "cluster"])
async def test_a_start_fails_if_no_server_can_be_reached(server, scheme):
    from redis.asyncio.retry import Retry
    from redis.backoff import NoBackoff

    server.kill()
    async with host(
        f"{scheme}://{LOOPBACK}:{server.port}", {"retry": Retry(NoBackoff(), 0)}
    ) as store:
        with interrupted("disconnected", "Redis gave no answer"):
            await store.start("r", giving(), **ANN)
