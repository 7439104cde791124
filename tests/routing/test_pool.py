"""A pool's opens: where they go, and what they do when members are lost."""

import asyncio
import logging
import os
import signal
import weakref

import pytest

from seqlane import Limits, Pool, Resolver, Sidecar, SidecarError
from seqlane._routing import pool as pool_module

from ..support import (
    KEY,
    REF,
    ask,
    asking,
    assert_interrupted,
    child,
    interrupted,
    no_collector,
    provider_of,
    puppet,
    report_of,
    until,
    waiting,
)
from ..virtual import block_loop, real_waits
from .pools import (
    DIES_AT_START,
    HANGS_AT_START,
    Factory,
    kill,
    kill_unnoticed,
    pid_that_answers,
    pids,
    started,
)

pytestmark = pytest.mark.one_loop


@pytest.fixture
def long_backoff(monkeypatch):
    """After the first restart, the next is too far off to wait for."""
    monkeypatch.setattr(pool_module, "_FIRST_BACKOFF", 20)


def warnings_in(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]


async def test_it_looks_like_a_sidecar():
    factory = Factory()
    pool = Pool(factory, size=2)
    assert (pool.plugin_id, pool.alive, pool.providers, pool.sidecars) == ("demo", False, (), ())
    resolver = Resolver([pool])
    async with pool:
        assert (pool.alive, pool.restarts, pool.sidecars) == (True, 0, tuple(factory.made))
        assert repr(pool) == "<Pool demo up=2/2>"
        for listed in (pool.providers, await pool.catalog(), await resolver.catalog()):
            assert [each.ref for each in listed] == [REF]
    assert (pool.alive, pool.sidecars) == (False, ())
    assert [each.returncode for each in factory.made] == [0, 0]
    with interrupted("disconnected", "the pool was closed") as caught:
        await ask(pool)
    assert caught.value.retry_after is None
    with pytest.raises(SidecarError, match="the pool was closed"):
        await pool.catalog()


async def test_an_open_goes_to_the_member_with_the_least_unfinished_work():
    async with Pool(Factory(), size=3) as pool:
        opens = [provider_of(pool).stream(asking("stall")) for _ in range(6)]
        streams = await asyncio.gather(*opens)
        assert [each.router.active for each in pool.sidecars] == [2, 2, 2]
        streams[1].cancel()
        await report_of(pool.sidecars[1])
        assert [await pid_that_answers(pool) for _ in range(3)] == [pids(pool)[1]] * 3


async def test_a_crash_costs_only_the_streams_of_that_member():
    async with Pool(Factory(), size=2) as pool:
        first, second = pool.sidecars
        lost, kept = [await provider_of(pool).stream(asking("stall")) for _ in range(2)]
        await kill(first)
        await assert_interrupted(lost, "disconnected", saying="signal 9")
        await until(lambda: pool.restarts == 1)
        assert len(pool.sidecars) == 2 and second in pool.sidecars
        assert second.router.active == 1
        kept.cancel()


@pytest.mark.parametrize("size", [1, 2])
async def test_an_open_that_was_never_written_moves_and_is_one_attempt(size):
    summaries = []
    async with Pool(Factory(on_done=summaries.append), size=size) as pool:
        kill_unnoticed(dead := pool.sidecars[0])
        assert await pid_that_answers(pool) != dead.pid
    assert [(each.attempt, each.error) for each in summaries] == [(1, None)]


async def test_opens_that_were_queued_move_and_those_that_were_sent_do_not():
    async with Pool(Factory("on_open = hang", "")) as pool:
        [first] = pool.sidecars
        calls = [asyncio.create_task(pid_that_answers(pool)) for _ in range(60)]
        await until(lambda: first.router.active == 60)
        await kill(first)
        results = await asyncio.gather(*calls, return_exceptions=True)
        sent = results.index(pids(pool)[0])
        assert 0 < sent <= 24
        assert {each.reason for each in results[:sent]} == {"disconnected"}
        assert results[sent:] == pids(pool) * (60 - sent)


async def test_an_unanswered_open_counts_as_sent():
    async with Pool(Factory(), size=2) as pool:
        first, second = pool.sidecars
        call = asyncio.create_task(ask(pool, "ignore"))
        await until(lambda: first.router.active)
        await kill(first)
        with interrupted("disconnected"):
            await call
        assert await report_of(second) == []


async def test_with_no_member_up_an_open_waits_for_starts_that_are_due_soon():
    factory = Factory("", DIES_AT_START, DIES_AT_START, "")
    async with Pool(factory) as pool:
        await kill(pool.sidecars[0])
        assert not pool.alive
        assert await pid_that_answers(pool) == factory.made[3].pid
        assert pool.restarts == 1


@pytest.mark.usefixtures("long_backoff")
async def test_otherwise_it_fails_with_the_delay_and_the_last_cause():
    async with Pool(Factory("", DIES_AT_START)) as pool:
        await kill(pool.sidecars[0])
        with interrupted("disconnected", "code 7$") as caught:
            await ask(pool)
        error = caught.value
        assert 1 < error.retry_after <= 20 and error.retryable and error.plugin_id == "demo"
        assert error.stderr == "private words\n"
        assert [each.ref for each in await Resolver([pool]).catalog()] == [REF]


@pytest.mark.parametrize(
    ("limits", "options", "reason"),
    [
        (Limits(open_timeout=0.05), {}, "open_timeout"),
        (Limits(), {"first_chunk_timeout": 0.05}, "idle"),
    ],
)
async def test_the_wait_for_a_member_is_bounded(limits, options, reason):
    async with Pool(Factory("", HANGS_AT_START, limits=limits)) as pool:
        await kill(pool.sidecars[0])
        with interrupted(reason, "no member within .*=0.05 s"):
            await provider_of(pool).stream(asking(), **options)


@pytest.mark.parametrize("stop", [Pool.aclose, Pool.drain])
async def test_stopping_the_pool_ends_the_wait_for_a_member(stop):
    factory = Factory("", HANGS_AT_START)
    async with Pool(factory) as pool:
        await kill(pool.sidecars[0])
        call = asyncio.create_task(ask(pool))
        await until(lambda: len(factory.made) == 2)
        await stop(pool)
        with interrupted("disconnected", "the pool (was closed|is draining)"):
            await call


async def test_drain_waits_for_every_member_and_replaces_none():
    factory = Factory()
    async with Pool(factory, size=2) as pool:
        streams = [await provider_of(pool).stream(asking("stall")) for _ in range(2)]
        assert not await pool.drain(0.01)
        with interrupted("disconnected", "draining"):
            await ask(pool)
        draining = asyncio.create_task(pool.drain())
        await kill(pool.sidecars[0])
        await report_of(pool.sidecars[0])
        assert not draining.done()
        streams[1].cancel()
        assert await draining
    assert len(factory.made) == 2


def test_restarts_come_at_once_and_then_back_off_with_jitter():
    assert pool_module.restart_delay(1) == 0
    for failures, longest in [(2, 0.1), (3, 0.2), (10, 25.6), (11, 30), (10**6, 30)]:
        delays = {pool_module.restart_delay(failures) for _ in range(20)}
        assert len(delays) > 1 and longest / 2 < min(delays) <= max(delays) <= longest


@pytest.mark.parametrize(("healthy_seconds", "counts"), [(0, "11"), (60, "12")])
async def test_a_healthy_spell_resets_the_backoff(healthy_seconds, counts, monkeypatch, caplog):
    monkeypatch.setattr(pool_module, "_HEALTHY_SECONDS", healthy_seconds)
    async with Pool(Factory()) as pool:
        for _ in range(2):
            await kill(pool.sidecars[0])
            await ask(pool)
    for message, count in zip(warnings_in(caplog), counts, strict=True):
        assert "signal 9" in message and f"failure {count} in a row" in message


async def test_a_crash_loop_is_outlasted_and_does_not_flood_the_log(monkeypatch, caplog):
    monkeypatch.setattr(pool_module, "_LONGEST_BACKOFF", 0.001)
    caplog.set_level(logging.DEBUG, "seqlane")
    factory = Factory("", DIES_AT_START, *[lambda: {}["model"]] * 97, "")
    async with Pool(factory) as pool:
        await kill(pool.sidecars[0])
        assert await pid_that_answers(pool) == factory.made[-1].pid
    killed, died, *others = warnings_in(caplog)
    assert ("signal 9" in killed, "code 7" in died, len(others)) == (True, True, 5)
    assert "private words" not in caplog.text


def refuse():
    raise RuntimeError(f"no model for {KEY}")


@pytest.mark.usefixtures("long_backoff")
@pytest.mark.parametrize(
    ("make", "saying"),
    [
        (refuse, "RuntimeError: no model for [REDACTED]"),
        (lambda: None, "must be Sidecar"),
        (lambda: Sidecar("other", child("puppet", "")), "from 'demo' to 'other'"),
        (lambda: Sidecar("demo", ["./missing"]), "cannot start"),
        (None, "must return a new Sidecar"),
    ],
)
async def test_a_bad_factory_at_a_restart_is_named_and_harms_no_member(make, saying, caplog):
    factory = Factory("", "", make or (lambda: factory.made[1]))
    async with Pool(factory, size=2) as pool:
        await kill(factory.made[0])
        await until(lambda: len(warnings_in(caplog)) == 2)
        assert saying in warnings_in(caplog)[1] and KEY not in caplog.text
        assert await pid_that_answers(pool) == factory.made[1].pid


@pytest.mark.virtual_time
async def test_a_member_that_is_silent_when_asked_is_replaced(caplog):
    async with started(Pool(Factory())) as pool:
        with real_waits():
            stream = await provider_of(pool).stream(asking("stall"))
        os.kill((stopped := pool.sidecars[0]).pid, signal.SIGSTOP)
        await asyncio.sleep(29)
        assert stopped.alive
        await until(lambda: not stopped.alive)
        with real_waits():
            await assert_interrupted(stream, "disconnected", saying="health_timeout=30")
            assert await pid_that_answers(pool) != stopped.pid
    assert "health_timeout" in warnings_in(caplog)[0]


@pytest.mark.virtual_time
async def test_a_wedged_member_is_replaced_though_its_callers_give_up_first(caplog):
    async with started(Pool(Factory())) as pool:
        [wedged] = pool.sidecars
        # Stopped, so that it cannot show life by reading the open late.
        os.kill(wedged.pid, signal.SIGSTOP)
        os.waitpid(wedged.pid, os.WUNTRACED)
        with interrupted("idle"):
            await provider_of(pool).stream(asking(), first_chunk_timeout=1)
        await until(lambda: not wedged.alive)
        with real_waits():
            assert await pid_that_answers(pool) != wedged.pid
    assert "health_timeout" in warnings_in(caplog)[0]


@pytest.mark.virtual_time
async def test_a_member_with_no_work_is_left_alone():
    async with started(Pool(puppet)) as pool:
        await asyncio.sleep(100)
        with real_waits():
            assert await report_of(pool.sidecars[0]) == []


@pytest.mark.virtual_time
async def test_without_a_health_timeout_a_member_may_block_its_loop():
    async with started(Pool(Factory(), health_timeout=None)) as pool:
        [member] = pool.sidecars
        os.kill(member.pid, signal.SIGSTOP)
        call = asyncio.create_task(pid_that_answers(pool))
        await asyncio.sleep(100)
        os.kill(member.pid, signal.SIGCONT)
        with real_waits():
            assert await call == member.pid and "catalog" not in await report_of(member)


@pytest.mark.virtual_time
@pytest.mark.parametrize(
    ("limits", "options", "reason"),
    [
        (Limits(open_timeout=100, start_timeout=600), {}, "open_timeout"),
        (Limits(start_timeout=600), {"first_chunk_timeout": 100}, "idle"),
    ],
)
async def test_the_wait_for_a_member_comes_off_the_timeout(limits, options, reason, tmp_path):
    starts_when_told = f"while not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.01)"
    factory, loop = Factory("", starts_when_told, limits=limits), asyncio.get_running_loop()
    async with started(Pool(factory, health_timeout=None)) as pool:
        with real_waits():
            await kill(pool.sidecars[0])
        began, opening = loop.time(), provider_of(pool).stream(asking("ignore"), **options)
        call = await waiting(opening)
        await asyncio.sleep(50)
        (tmp_path / "go").touch()
        with real_waits():
            await until(lambda: pool.alive)
        with interrupted(reason, "timeout=100"):
            await call
        assert loop.time() - began == pytest.approx(100, abs=1)


@pytest.mark.virtual_time
async def test_a_blocked_loop_does_not_use_up_the_wait_for_a_member():
    async with started(Pool(Factory())) as pool:
        with real_waits():
            await kill(pool.sidecars[0])
            call = await waiting(pid_that_answers(pool))
            block_loop(600)
            assert [await call] == pids(pool)


async def test_a_replaced_member_is_let_go_without_the_collector():
    with no_collector():
        async with Pool(puppet) as pool:
            connection = weakref.ref(pool.sidecars[0].connection)
            await kill(pool.sidecars[0])
            assert (await ask(pool)).text == "hi"
            await until(lambda: connection() is None)


async def test_opens_move_from_a_member_that_is_leaving():
    leaves = """
        def on_open(call):
            write(b'{"jsonrpc":"2.0","method":"seqlane/leaving","params":{}}\\n')
            os._exit(0)
    """
    summaries = []
    async with Pool(factory := Factory(leaves, "", on_done=summaries.append), size=2) as pool:
        assert await pid_that_answers(pool) == factory.made[1].pid
    assert [(each.attempt, each.error) for each in summaries] == [(1, None)]
