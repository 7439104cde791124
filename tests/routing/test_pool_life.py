"""Starting, reloading and closing a pool."""

import asyncio
import itertools
import types

import pytest

from seqlane import Limits, Pool, Resolver, Sidecar, SidecarError, UnknownProviderError

from ..support import (
    REF,
    ask,
    asking,
    assert_interrupted,
    child,
    descriptors,
    has_children,
    interrupted,
    provider_of,
    puppet,
    run_python,
    until,
)
from ..virtual import real_waits
from .pools import DIES_AT_START, HANGS_AT_START, Factory, kill, pid_that_answers, pids, started

NEW_REF = "plugin/demo/new/y"


@pytest.fixture(autouse=True)
def no_child_is_left():
    yield
    assert not has_children()


async def make_async():
    return puppet()


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ({"factory": puppet()}, TypeError),
        ({"factory": make_async}, TypeError),
        ({"size": 0}, ValueError),
        ({"size": -1}, ValueError),
        ({"size": 1.5}, TypeError),
        ({"size": True}, TypeError),
        ({"health_timeout": 0}, ValueError),
        ({"health_timeout": float("nan")}, ValueError),
        ({"health_timeout": "1"}, TypeError),
    ],
)
def test_a_bad_argument_is_named(arguments, kind):
    with pytest.raises(kind, match=next(iter(arguments))):
        Pool(**{"factory": puppet} | arguments)


BAD_SECOND_MEMBERS = pytest.mark.parametrize(
    ("second", "kind", "saying"),
    [
        (DIES_AT_START, SidecarError, "code 7"),
        (lambda: Sidecar("demo", ["./missing"]), SidecarError, "cannot start"),
        (lambda: {}["model"], KeyError, "model"),
        (lambda: None, TypeError, "the factory's result must be Sidecar"),
        (lambda: Sidecar("other", child("puppet", "")), ValueError, "from 'demo' to 'other'"),
    ],
)


@BAD_SECOND_MEMBERS
async def test_if_a_first_start_fails_so_does_the_pools(second, kind, saying):
    pool = Pool(Factory("", second, HANGS_AT_START), size=3)
    with pytest.raises(kind, match=saying):
        await pool.start()
    assert not has_children() and not pool.alive
    with pytest.raises(RuntimeError, match="starts once"):
        await pool.start()


async def test_a_sidecar_that_is_not_new_is_refused_and_left_alone():
    unstarted, closed = puppet(), puppet()
    await closed.aclose()
    async with puppet() as started:
        for each in (started, unstarted, closed):
            with pytest.raises(ValueError, match="must return a new Sidecar"):
                await Pool(lambda each=each: each, size=2).start()
        assert (await ask(started)).text == "hi"


async def test_no_open_fails_during_reloads():
    async def keep_asking():
        while not reloads.done():
            answered.add(await pid_that_answers(pool))

    async with Pool(Factory(), size=2) as pool:
        answered, old = set(), pool.sidecars
        reloads = asyncio.gather(pool.reload(), pool.reload())
        await asyncio.gather(reloads, *(keep_asking() for _ in range(40)))
        assert answered >= {*pids(pool), *(each.pid for each in old)}
        assert ([each.returncode for each in old], pool.restarts) == ([0, 0], 0)


async def test_an_old_member_finishes_its_streams_and_takes_no_more():
    ends_when_asked = """
        def on_catalog(call):
            write(chunk(received[2], 1, "done") + end(received[2], 1) + answer(call, providers=[]))
    """
    async with Pool(Factory(ends_when_asked, "")) as pool:
        [old], stream = pool.sidecars, await provider_of(pool).stream(asking("stall"))
        reload = asyncio.create_task(pool.reload())
        await until(lambda: old not in pool.sidecars)
        busy = [await provider_of(pool).stream(asking("stall")) for _ in range(3)]
        assert (old.router.active, reload.done()) == (1, False)
        await old.catalog()
        await reload
        assert ((await stream.collect()).text, old.returncode) == ("done", 0)
        assert pool.sidecars[0].router.active == len(busy)


async def test_streams_that_outlast_the_drain_are_interrupted():
    async with Pool(Factory()) as pool:
        stream = await provider_of(pool).stream(asking("stall"))
        await pool.reload(drain_timeout=0.01)
        await assert_interrupted(stream, "disconnected", saying="closed")


async def test_a_resolver_sees_the_new_catalog_and_restarts_use_the_new_factory():
    async with Pool(Factory()) as pool:
        resolver, new = Resolver([pool]), Factory(f"REF = {NEW_REF!r}")
        assert [each.ref for each in await resolver.catalog()] == [REF]
        await pool.reload(new)
        assert resolver.resolve(NEW_REF).ref == NEW_REF
        with pytest.raises(UnknownProviderError):
            resolver.resolve(REF)
        assert [each.ref for each in await resolver.catalog()] == [NEW_REF]
        await kill(pool.sidecars[0])
        await until(lambda: pool.restarts)
        assert pool.sidecars == (new.made[1],)


@pytest.mark.one_loop
@BAD_SECOND_MEMBERS
async def test_a_reload_that_fails_changes_nothing(second, kind, saying):
    old, new = Factory(), Factory(f"REF = {NEW_REF!r}", second)
    async with Pool(old, size=2) as pool:
        with pytest.raises(kind, match=saying):
            await pool.reload(new)
        assert (pool.sidecars, pool.providers[0].ref) == (tuple(old.made), REF)
        assert not any(each.alive for each in new.made)
        await kill(pool.sidecars[0])
        await until(lambda: pool.restarts)
        assert old.made[2] in pool.sidecars


async def test_a_reload_mends_a_pool_whose_members_cannot_start():
    old = Factory("", HANGS_AT_START)
    async with Pool(old) as pool:
        await kill(pool.sidecars[0])
        call = asyncio.create_task(pid_that_answers(pool))
        await until(lambda: len(old.made) == 2)
        await pool.reload(Factory())
        assert ([await call], old.made[1].returncode) == (pids(pool), -9)


async def test_only_a_running_pool_can_be_reloaded():
    pool = Pool(Factory())
    with pytest.raises(RuntimeError, match="not been started"):
        await pool.reload()
    async with pool:
        with pytest.raises(TypeError, match="factory"):
            await pool.reload(puppet())
        with pytest.raises(ValueError, match="drain_timeout"):
            await pool.reload(drain_timeout=-1)
    assert await pool.drain()
    with pytest.raises(RuntimeError, match="was closed"):
        await pool.reload()


@pytest.mark.parametrize("reloading", [False, True])
async def test_closing_ends_a_start_that_is_under_way(reloading):
    factory = Factory(*["", ""] * reloading, "", HANGS_AT_START)
    pool = Pool(factory, size=2)
    starting = asyncio.create_task((await pool.start()).reload() if reloading else pool.start())
    await until(lambda: len(factory.made) == 2 + 2 * reloading and factory.made[-2].alive)
    await asyncio.gather(pool.aclose(), pool.aclose())
    assert not has_children()
    with pytest.raises(RuntimeError, match="was closed"):
        await starting


@pytest.mark.virtual_time
async def test_a_reload_lets_a_reply_of_minutes_finish(tmp_path):
    ends_when_told = f"""
        def on_open(call):
            write(accept(call))
            write(chunk(call, 1, "whole"))
            while not os.path.exists({str(tmp_path / "go")!r}):
                time.sleep(0.01)
            write(end(call, 1))
    """
    factory = Factory(ends_when_told, "", limits=Limits(idle_timeout=900))
    async with started(Pool(factory, health_timeout=None)) as pool:
        with real_waits():
            [old], stream = pool.sidecars, await provider_of(pool).stream(asking())
            reload = asyncio.create_task(pool.reload())
            await until(lambda: old not in pool.sidecars)
        await asyncio.sleep(500)
        (tmp_path / "go").touch()
        with real_waits():
            assert (await stream.collect()).text == "whole"
            await reload


async def test_closing_ends_a_reload_that_is_draining():
    async with Pool(Factory()) as pool:
        [old], stream = pool.sidecars, await provider_of(pool).stream(asking("stall"))
        reload = asyncio.create_task(pool.reload())
        await until(lambda: old not in pool.sidecars)
    assert not has_children()
    await reload
    await assert_interrupted(stream, "disconnected")


@types.coroutine
def cancelled_at(coroutine, first, again):
    """Runs `coroutine`, and cancels it at its `first` suspension; if `again`, at each later one."""
    resume, value = coroutine.send, None
    for step in itertools.count():
        try:
            awaited = resume(value)
        except StopIteration:
            return
        if step == first or (again and step > first):
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        try:
            resume, value = coroutine.send, (yield awaited)
        except BaseException as error:
            resume, value = coroutine.throw, error


@pytest.mark.one_loop
@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize("case", ["start", "failing start", "reload", "aclose"])
async def test_a_cancellation_at_any_await_leaves_no_child_or_task(case, again):
    async def act(pool, step):
        await cancelled_at(getattr(pool, case.split()[-1])(), step, again)

    before = descriptors(), asyncio.all_tasks()
    for step in itertools.count():
        factory = Factory("", DIES_AT_START if case == "failing start" else "")
        pool = Pool(factory, size=2)
        if case in ("reload", "aclose"):
            await pool.start()
        await asyncio.wait([task := asyncio.create_task(act(pool, step))])
        if case == "reload":
            running = [each.pid for each in factory.made if each.pid and each.returncode is None]
            assert len(running) == 2 and running == pids(pool)
            assert await pid_that_answers(pool) in running
        if case == "reload" or (case == "start" and not task.cancelled()):
            await pool.aclose()
        assert not has_children()
        await until(lambda: asyncio.all_tasks() == before[1])
        assert descriptors() == before[0]
        if not task.cancelled():
            break
    assert step > 0
    assert (task.exception() is not None) == (case == "failing start")


def test_a_pool_whose_loop_has_ended_says_so_and_can_be_closed():
    async def use():
        with interrupted("disconnected", "event loop that is closed"):
            await ask(pool)
        with pytest.raises(SidecarError, match="event loop that is closed"):
            await pool.catalog()
        with pytest.raises(RuntimeError, match="event loop that is closed"):
            await pool.reload()
        with pytest.raises(RuntimeError, match="starts once"):
            await pool.__aenter__()
        assert await pool.drain()
        await pool.aclose()

    pool = asyncio.run(Pool(Factory(), size=2).start())
    assert not pool.alive
    asyncio.run(use())


@pytest.mark.one_loop
@pytest.mark.parametrize("method", [Pool.catalog, Pool.drain, Pool.reload, Pool.aclose])
async def test_another_loop_is_refused_and_changes_nothing(method):
    async with Pool(Factory()) as pool:
        before = pids(pool)
        with pytest.raises(RuntimeError, match="another event loop"):
            await asyncio.to_thread(asyncio.run, method(pool))
        assert [await pid_that_answers(pool)] == before


def test_a_forked_process_is_refused_and_leaves_the_parents_members_alone():
    source = """
        import asyncio, os, warnings
        import pytest
        from seqlane import Limits, Pool, Resolver
        from tests.routing.pools import Factory, pid_that_answers, pids

        async def in_child(pool):
            assert not pool.alive and await Resolver([pool]).catalog() == []
            for method in (pool.catalog, pool.drain, pool.reload, pool.__aenter__):
                with pytest.raises(RuntimeError, match="parent process"):
                    await method()
            await pool.aclose()

        warnings.filterwarnings("ignore", ".*fork")
        with asyncio.Runner() as runner:
            before = pids(pool := runner.run(Pool(Factory()).start()))
            if not (pid := os.fork()):
                try:
                    asyncio.run(in_child(pool))
                    os._exit(0)
                finally:
                    os._exit(1)
            assert os.waitpid(pid, 0)[1] == 0
            assert [runner.run(pid_that_answers(pool))] == before
            runner.run(pool.aclose())
    """
    result = run_python(source)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("client", ["puppet()", "Pool(puppet)"])
def test_an_open_on_a_forked_copy_of_the_loop_is_refused(client):
    source = f"""
        import asyncio, os, warnings
        from seqlane import Pool
        from tests.support import ask, interrupted, puppet

        warnings.filterwarnings("ignore", ".*fork")
        with asyncio.Runner() as runner:
            client = runner.run({client}.start())
            if not (pid := os.fork()):
                try:
                    with interrupted("disconnected", "process"):
                        runner.run(asyncio.wait_for(ask(client), 5))
                    os._exit(0)
                finally:
                    os._exit(1)
            assert os.waitpid(pid, 0)[1] == 0
            assert runner.run(ask(client)).text == "hi"
            runner.run(client.aclose())
    """
    result = run_python(source)
    assert (result.returncode, result.stderr) == (0, "")
