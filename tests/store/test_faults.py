"""A real Redis and real processes, which die, freeze and lose what they had."""

import asyncio
import contextlib

import pytest

from seqlane import Limits, UnknownReplyError

from ..support import assert_interrupted, interrupted, read_all, until, waiting
from .runner import running, token
from .server import frozen, host, needs_redis
from .sources import ANN, Live, finished, giving, read, take

pytestmark = [needs_redis, pytest.mark.one_loop]

SHORT = 0.3


async def assert_cut(stream, reason, id="r", start=0):
    """Returns the exact prefix that it had."""
    texts, error = await read_all(stream)
    assert (texts, error.reason) == ([token(id, start + n) for n in range(len(texts))], reason)
    return texts


def logs(server):
    return [server.command("GET", key) for key in server.segments()]


async def test_readers_of_a_killed_runner_get_what_was_written(server):
    async with running(server.url, SHORT) as runner, host(server.url) as store:
        await runner.start("r")
        stream = await store.attach("r", **ANN)
        await stream.ready()
        runner.process.kill()
        texts = await assert_cut(stream, "disconnected")
        assert await assert_cut(await store.attach("r", **ANN), "disconnected") == texts != []
        assert not await store.start("r", giving(), **ANN)
        assert not await store.cancel("r", **ANN)
    assert [key for key in server.keys("*") if server.command("PTTL", key) < 0] == []


@pytest.mark.parametrize("has_expired", [False, True])
async def test_a_runner_that_was_frozen_past_its_lease_is_refused(server, has_expired):
    keep = 0.1 if has_expired else 300
    async with running(server.url, SHORT) as runner, host(server.url, keep=keep) as store:
        await runner.start("r")
        stream = await store.attach("r", **ANN)
        await stream.ready()
        with frozen(runner.process):
            await assert_cut(stream, "disconnected")
            await until(lambda: not (has_expired and server.heads()))
            before = logs(server), server.heads()
        assert await runner.said() == ["end", "r", "disconnected"]
        assert (logs(server), server.heads()) == before


async def test_of_starts_in_three_processes_one_wins(server):
    ids = [f"r{n}" for n in range(100)]
    async with contextlib.AsyncExitStack() as stack:
        runners = [await stack.enter_async_context(running(server.url, 30)) for _ in range(3)]
        for id in ids:
            for runner in runners:
                runner.order(id, pause=60)
        said = [await runner.said() for runner in runners for _ in ids]
    assert sorted(id for _, id, won in said if won == "True") == sorted(ids)
    assert {won for *_, won in said} == {"True", "False"}


@pytest.mark.parametrize("loses_news", [False, True])
async def test_a_cancel_reaches_another_process(server, loses_news):
    async with running(server.url, 30) as runner, host(server.url) as store:
        await runner.start("r", pause=60)
        stream = await store.attach("r", **ANN)
        with frozen(runner.process):
            if loses_news:
                server.command("CLIENT", "KILL", "TYPE", "pubsub")
            cancelling = await waiting(store.cancel("r", **ANN))
            await until(lambda: server.command("HGET", *server.heads(), "stop"))
        assert await cancelling
        assert await runner.said() == ["end", "r", "cancelled"]
        await assert_cut(stream, "cancelled")


def flush(server):
    server.command("FLUSHALL")


def restart(server):
    server.kill()
    server.start()


def lose_logs(server):
    server.command("DEL", *server.segments())


def lose_heads(server):
    server.command("DEL", *server.heads())


def drop_clients(server):
    for kind in ("normal", "pubsub"):
        server.command("CLIENT", "KILL", "TYPE", kind)
    server.command("SCRIPT", "FLUSH")


@pytest.mark.parametrize("fault", [flush, restart, lose_logs, lose_heads, drop_clients])
async def test_what_redis_lost_of_a_running_reply_is_written_again(server, fault):
    async with host(server.url) as runner, host(server.url) as reader:
        await runner.start("r", source := Live("a"), **ANN)
        stream = await reader.attach("r", **ANN)
        assert await take(stream, 1) == ["a"]
        server.command("SAVE" if fault is restart else "PING")
        source.give("b")
        assert await take(stream, 1) == ["b"]
        fault(server)
        source.give("c", None)
        assert await read_all(stream) == (["c"], None)
        assert await read(reader) == (["a", "b", "c"], None)
    assert [key for key in server.keys("*") if server.command("PTTL", key) < 0] == []


async def test_while_redis_is_away_local_readers_go_on_and_starts_fail(server):
    async with host(server.url) as runner, host(server.url, health_timeout=SHORT) as reader:
        await runner.start("r", source := Live("a"), **ANN)
        local, remote = [await store.attach("r", **ANN) for store in (runner, reader)]
        await remote.ready()
        server.kill()
        with interrupted("disconnected", "Redis") as caught:
            await runner.start("s", never := Live(), **ANN)
        assert (caught.value.retryable, never.calls) == (True, 0)
        assert "127.0.0.1" not in caught.value.public_message
        source.give("b", None)
        assert await read_all(local) == (["a", "b"], None)
        await assert_interrupted(remote, "disconnected", ["a"], "Redis is away")
        assert not await runner.drain(0.05)
        server.start()
        assert await runner.drain()
        assert await read(reader, after=remote.cursor) == (["b"], None)


async def test_time_when_redis_was_frozen_does_not_count_against_a_lease(server):
    async with running(server.url, 2) as runner, host(server.url) as store:
        await runner.start("r")
        stream = await store.attach("r", **ANN)
        with frozen(server.process), interrupted("disconnected"):
            await store.start("s", giving("lost"), **ANN)
        # Redis carries out that claim as it thaws, and the store takes it back.
        assert await finished(store, store, "new", id="s") == (["new"], None)
        await take(stream, 300)
        assert await store.cancel("r", **ANN)
        await assert_cut(stream, "cancelled", start=300)


async def test_if_two_runs_meet_the_one_in_redis_goes_on(server):
    source = Live("new")
    async with running(server.url, 30) as runner, host(server.url) as store:
        await runner.start("r")
        stream = await store.attach("r", **ANN)
        with frozen(runner.process):
            flush(server)
            with pytest.raises(UnknownReplyError):
                await store.attach("r", **ANN)
            assert await store.start("r", source, **ANN)
        assert await runner.said() == ["end", "r", "disconnected"]
        await assert_cut(stream, "disconnected")
        source.give(None)
        assert await read(store) == (["new"], None)


async def test_history_that_nobody_writes_again_raises(server):
    async with running(server.url, 30) as runner, host(server.url, health_timeout=SHORT) as store:
        await runner.start("r")
        stream = await store.attach("r", **ANN)
        await stream.ready()
        runner.process.kill()
        await runner.process.wait()
        flush(server)
        await assert_cut(stream, "disconnected")


@pytest.mark.parametrize("fault", [flush, lose_heads])
async def test_a_finished_reply_that_redis_lost_is_unknown(server, fault):
    async with host(server.url) as runner, host(server.url) as reader:
        await finished(runner, reader, "a")
        fault(server)
        with pytest.raises(UnknownReplyError):
            await reader.attach("r", **ANN)


async def test_a_finished_reply_whose_chunks_redis_lost_raises_and_is_then_unknown(server):
    async with host(server.url) as runner, host(server.url) as reader:
        await finished(runner, reader, "a")
        lose_logs(server)
        await assert_interrupted(await reader.attach("r", **ANN), "disconnected", saying="lost")
        with pytest.raises(UnknownReplyError):
            await reader.attach("r", **ANN)


async def test_a_runner_that_missed_a_delete_does_not_write_again(server):
    async with running(server.url, SHORT) as runner, host(server.url) as store:
        await runner.start("r")
        with frozen(runner.process):
            drop_clients(server)
            await store.delete("r", **ANN)
        assert await runner.said() == ["end", "r", "cancelled"]
        await until(lambda: {key.split(":")[-1] for key in server.keys("*")} == {"gone", "epoch"})


@pytest.mark.parametrize("method", ["cancel", "delete"])
async def test_a_stop_that_redis_lost_before_the_runner_heard_still_stops_it(server, method):
    async with running(server.url, 60) as runner, host(server.url) as store:
        await runner.start("r", pause=3600)
        with frozen(runner.process):
            server.command("CLIENT", "KILL", "TYPE", "pubsub")
            stopping = asyncio.create_task(getattr(store, method)("r", **ANN))
            [head] = server.heads()
            await until(lambda: server.command("HEXISTS", head, "stop"))
            server.command("HDEL", head, "stop")  # A replica that lagged would lack it.
            await until(lambda: server.command("HEXISTS", head, "stop"))
        await stopping
        assert await runner.said() == ["end", "r", "cancelled"]


async def test_a_delete_whose_reply_redis_lost_still_reaches_a_frozen_runner(server):
    async with running(server.url, 60) as runner, host(server.url) as store:
        await runner.start("r", pause=3600)
        with frozen(runner.process):
            server.command("CLIENT", "KILL", "TYPE", "pubsub")
            deleting = asyncio.create_task(store.delete("r", **ANN))
            [head] = server.heads()
            await until(lambda: server.command("HEXISTS", head, "stop"))
            server.command("FLUSHALL")
            await deleting
        assert await runner.said() == ["end", "r", "cancelled"]
        assert server.heads() == []


async def test_what_another_host_deleted_is_gone_even_without_news(server, caplog):
    server.command("ACL", "SETUSER", "default", "-subscribe")
    async with (
        host(server.url, health_timeout=2) as runner,
        host(server.url, health_timeout=2) as other,
    ):

        async def delete_unheard(id):
            await runner.start(id, Live("old"), **ANN)
            await other.delete(id, **ANN)

        await delete_unheard("started")
        assert await finished(runner, other, "new", id="started") == (["new"], None)

        await delete_unheard("read")
        await other.start("read", giving("new"), **ANN)
        assert await read(runner, "read") == (["new"], None)

        await delete_unheard("cancelled")
        await other.start("cancelled", Live(), **ANN)
        assert await runner.cancel("cancelled", **ANN)
        await assert_interrupted(await other.attach("cancelled", **ANN), "cancelled", [])
    assert "Redis sends no news" in caplog.text


async def test_a_full_redis_refuses_starts_and_later_gets_what_it_missed(server):
    async with host(server.url) as runner, host(server.url) as reader:
        await runner.start("r", source := Live(), **ANN)
        stream = await reader.attach("r", **ANN)
        server.command("CONFIG", "SET", "maxmemory", "1")
        source.give("a", None)
        with interrupted("disconnected", "maxmemory"):
            await reader.start("s", source, **ANN)
        server.command("CONFIG", "SET", "maxmemory", "0")
        assert await read_all(stream) == (["a"], None)


@pytest.mark.parametrize("setting", ["maxmemory", "min-replicas-to-write"])
async def test_a_remote_reader_gives_up_on_a_redis_that_refuses_writes(server, setting):
    async with host(server.url, health_timeout=SHORT) as reader:
        async with running(server.url, SHORT) as runner:
            await runner.start("r")
            stream = await reader.attach("r", **ANN)
            await stream.ready()
            server.command("CONFIG", "SET", setting, "1")
        await assert_cut(stream, "disconnected")


async def test_closing_gives_up_on_a_redis_that_is_away(server):
    tasks = asyncio.all_tasks()
    async with host(server.url, limits=Limits(shutdown_timeout=0.05)) as store:
        await store.start("r", Live("a"), **ANN)
        stream = await store.attach("r", **ANN)
        with frozen(server.process):
            asking = await waiting(store.cancel("other", **ANN))
            await store.aclose()
        with interrupted("disconnected"):
            await asking
        await assert_interrupted(stream, "disconnected", ["a"])
    assert asyncio.all_tasks() == tasks
