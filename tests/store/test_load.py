"""A Redis that is crowded, slow or too small."""

import asyncio

import pytest

from seqlane import Limits, UnknownReplyError

from ..support import assert_interrupted, interrupted, read_all, until, waiting
from .link import SlowLink
from .runner import running
from .server import RedisServer, frozen, host, needs_redis
from .sources import ANN, Live, finished, giving, read, take

pytestmark = [needs_redis, pytest.mark.one_loop]


async def test_a_crowd_that_asks_for_unknown_ids_holds_up_no_renewal(server):
    async def ask(id):
        nonlocal answered
        with pytest.raises(UnknownReplyError):
            await store.attach(id, **ANN)
        answered += 1

    async def save(reply, error):
        answered_before_the_end.append(answered)

    answered, answered_before_the_end = 0, []
    async with host(server.url) as store:
        await store.start("r", source := Live("a"), on_end=save, **ANN)
        crowd = asyncio.gather(*(ask(str(n)) for n in range(3500)))
        await asyncio.sleep(0)
        source.give(None)  # Its seal is a renewal, and is asked for after all of those.
        await crowd
        assert await read(store) == (["a"], None)
    assert answered_before_the_end[0] < 1500


async def test_a_crowd_fails_together_while_redis_hangs(server):
    async with host(server.url) as store:
        await finished(store, store, "a")
        with frozen(server.process):
            # At one failed call after another, these would take ten minutes.
            crowd = [asyncio.create_task(store.running(str(n), **ANN)) for n in range(30_000)]
            await asyncio.sleep(0)
            with interrupted("disconnected"):
                await store.start("last", source := Live(), **ANN)
            errors = await asyncio.gather(*crowd, return_exceptions=True)
        assert {error.reason for error in errors} == {"disconnected"}
        assert source.calls == 0
        assert await finished(store, store, "b", id="last") == (["b"], None)
        assert server.keys("*:gone") == []  # A claim that was never sent is not taken back.


async def test_a_start_that_redis_never_answers_does_not_hold_up_the_close(server):
    limits = Limits(shutdown_timeout=0.05)
    async with host(server.url, health_timeout=3600, limits=limits) as store:
        await finished(store, store, "a")
        with frozen(server.process):
            starting = await waiting(store.start("late", source := Live(), **ANN))
            await store.aclose()
            with interrupted("disconnected"):
                await starting
    assert source.calls == 0


async def test_fast_replies_on_a_slow_link_keep_their_leases_and_outlast_keep(server):
    texts = [f"{n:1000}" for n in range(100)]
    async with (
        SlowLink(server, bytes_a_second=2e6) as link,
        host(link.url, health_timeout=2, keep=1) as runner,
        host(server.url, health_timeout=2, keep=1) as reader,
    ):
        sources = {str(n): Live() for n in range(70)}
        await asyncio.gather(*(runner.start(id, source, **ANN) for id, source in sources.items()))
        streams = [await reader.attach(id, **ANN) for id in sources]
        for source in sources.values():
            source.give(*texts, None)
        *results, is_drained = await asyncio.gather(*map(read_all, streams), runner.drain())
    assert ([error for _, error in results if error], is_drained) == ([], True)
    assert all(got == texts for got, _ in results)


async def test_slow_calls_delay_the_news_of_a_dead_runner_but_do_not_prevent_it(server):
    async with (
        running(server.url, 0.5) as runner,
        SlowLink(server) as link,
        host(link.url) as reader,
    ):
        await runner.start("r", pause=60)
        stream = await reader.attach("r", **ANN)
        await stream.ready()
        link.delay = 0.6
        runner.process.kill()
        await assert_interrupted(
            stream, "disconnected", ["r:0 "], "the process that ran the reply is gone"
        )


async def test_a_reply_that_redis_has_no_room_for_is_given_up(caplog):
    texts = ["x" * 10_000] * 1000
    with RedisServer("maxmemory 8mb", "maxmemory-policy volatile-lru") as server:
        async with host(server.url) as runner, host(server.url) as reader:
            await runner.start("r", source := Live(), **ANN)
            local = await runner.attach("r", **ANN)
            source.give(*texts, None)
            assert await read_all(local) == (texts, None)
            assert not await runner.drain()
            await assert_interrupted(await reader.attach("r", **ANN), "overflow", saying="no room")
        assert server.command("INFO", "stats")["total_net_input_bytes"] < 60e6
    assert "was given up" in caplog.text


async def test_drain_is_false_if_redis_stays_away_for_longer_than_keep(server):
    async with host(server.url, keep=0.1, health_timeout=0.1) as store:
        await store.start("r", source := Live("a"), **ANN)
        server.kill()
        source.give(None)
        assert not await store.drain()


async def test_drain_is_false_if_a_finished_replys_runner_was_taken_for_dead(server, caplog):
    server.command("ACL", "SETUSER", "runner", "on", ">secret", "~*", "&*", "+@all")
    login = {"username": "runner", "password": "secret"}
    async with host(server.url, login, health_timeout=1) as runner, host(server.url) as reader:
        await runner.start("r", source := Live("a"), **ANN)
        remote = await reader.attach("r", **ANN)
        await take(remote, 1)
        server.command("ACL", "SETUSER", "runner", "-@all")
        source.give("b", None)
        assert await read(runner) == (["a", "b"], None)
        await assert_interrupted(remote, "disconnected", [])
        server.command("ACL", "SETUSER", "runner", "+@all")
        assert not await runner.drain()
    assert "was given up" in caplog.text


async def test_drain_is_false_if_a_finished_reply_gave_way_before_it_was_written(server, caplog):
    texts = ["x" * 100_000] * 55
    async with host(server.url, limits=Limits(max_total_bytes=8 << 20)) as store:
        await store.start("r", first := Live(), **ANN)
        await store.start("r", second := Live(), owner="bob")
        streams = [await store.attach("r", owner=owner) for owner in ("ann", "bob")]
        with frozen(server.process):
            first.give(*texts, None)
            assert await read_all(streams[0]) == (texts, None)
            second.give(*texts[:40], None)
            assert await read_all(streams[1]) == (texts[:40], None)
        assert not await store.drain()
        await assert_interrupted(await store.attach("r", **ANN), "overflow", saying="no room")
    assert "was given up" in caplog.text


async def test_a_close_that_leaves_a_reply_unwritten_says_so(server, caplog):
    async with host(server.url, limits=Limits(shutdown_timeout=0.05)) as store:
        await store.start("r", source := Live("a"), **ANN)
        with frozen(server.process):
            source.give("b", None)
            assert await read(store) == (["a", "b"], None)
            await store.aclose()
    assert "was given up" in caplog.text


async def test_a_reader_that_finds_a_reply_just_before_it_expires_has_time_to_fetch(server):
    async with host(server.url) as store:
        await finished(store, store, "a")
        assert await store.drain()
        [head], [segment] = server.heads(), server.segments()
        margin = server.command("PEXPIRETIME", segment) - server.command("PEXPIRETIME", head)
        assert margin >= 2000


async def test_no_command_moves_more_than_a_segment(server):
    async with host(server.url) as runner, host(server.url) as reader:
        await runner.start("r", giving(large := "x" * 20_000_000, *["y" * 1000] * 5000), **ANN)
        assert (await read(reader))[0][0] == large
        segments = server.segments()
        assert max(server.command("STRLEN", key) for key in segments) == 512 << 10
        await reader.delete("r", **ANN)
        await until(lambda: not server.segments())
