"""What a pool of processes offers, and who serves, while its members fail, leave and change."""

import asyncio
import os
import signal
import sys

import pytest

from seqlane import Pool, Resolver, Sidecar

from ..support import REF, asking, interrupted, provider_of, turns, until
from .memory_pool import answers
from .pools import HANGS_AT_START, Factory, kill, pids

pytestmark = pytest.mark.one_loop

LISTED = "plugin/demo/only/listed"
LISTS_MORE = f"on_catalog = lambda call: write(answer(call, providers=[dict(ref={LISTED!r})]))\n"

SERVED = """
import asyncio, os, seqlane

server = seqlane.serve.Server("demo", "1", limits=seqlane.Limits(shutdown_timeout=600))

@server.provider("fake/x")
async def reply(call):
    if os.environ["FAULT"] == "busy":
        raise seqlane.StreamInterruptedError("busy", retry_after=30)
    if os.environ["FAULT"] == "bad key":
        raise seqlane.ProviderFailedError("bad key", status=401)
    yield str(os.getpid())
    if call.request.messages[0].content == "stall":
        await asyncio.Event().wait()

server.run()
"""


def served(fault="", **options):
    argv = [sys.executable, "-c", SERVED]
    return lambda: Sidecar("demo", argv, env={"FAULT": fault}, **options)


async def refs(source):
    return [each.ref for each in await source.catalog()]


async def test_with_one_retry_a_broken_member_fails_no_call():
    async with Pool(Factory(served("bad key"), served()), size=4) as pool:
        results = await answers(provider_of(pool), 100, at_once=8, retries=1)
        assert set(results) == {str(pid) for pid in pids(pool)[1:]}


async def test_opens_pass_a_member_that_has_had_sigterm_at_no_cost():
    summaries = []
    async with Pool(served(on_done=summaries.append), size=2) as pool:
        provider, [leaving, staying] = provider_of(pool), pool.sidecars
        held = [await provider.stream(asking("stall")) for _ in range(2)]
        os.kill(leaving.pid, signal.SIGTERM)
        while leaving.connection.available:
            await answers(provider, 10, at_once=10)
        assert await answers(provider, 10, at_once=10) == [str(staying.pid)] * 10
        assert {(each.attempt, each.error) for each in summaries} == {(1, None)}
        for stream in held:
            stream.cancel()


async def test_the_catalog_stays_while_the_only_member_restarts():
    factory = Factory(LISTS_MORE, HANGS_AT_START)
    async with Pool(factory) as pool:
        resolver = Resolver([pool])
        assert await refs(resolver) == [LISTED]
        await kill(pool.sidecars[0])
        await until(lambda: len(factory.made) == 2)
        assert await refs(resolver) == await refs(pool) == [LISTED]
        assert resolver.resolve(LISTED).ref == LISTED


async def test_a_ref_that_is_only_listed_is_served_across_a_restart():
    async with Pool(Factory(LISTS_MORE)) as pool:
        await (resolver := Resolver([pool])).catalog()
        await kill(pool.sidecars[0])
        assert await answers(resolver.resolve(LISTED), 1) == [str(pids(pool)[0])]


@pytest.mark.parametrize("frozen", [0, 1])
async def test_the_catalog_does_not_depend_on_a_frozen_member(frozen):
    async with Pool(Factory(LISTS_MORE), size=2, health_timeout=None) as pool:
        resolver, sidecar = Resolver([pool]), pool.sidecars[frozen]
        os.kill(sidecar.pid, signal.SIGSTOP)
        listed = await refs(resolver)
        os.kill(sidecar.pid, signal.SIGCONT)
        assert LISTED in listed and all(resolver.resolve(ref) for ref in listed)


async def test_a_catalog_that_is_asked_for_across_a_reload_has_no_stale_refs():
    new_ref = "plugin/demo/new/y"
    answers_late = "def on_catalog(call): global asked; asked = call\n"
    answers_late += "def on_cancel(call): write(answer(asked, providers=[dict(ref=REF)]))"
    async with Pool(Factory(answers_late), health_timeout=None) as pool:
        resolver, stream = Resolver([pool]), await provider_of(pool).stream(asking("stall"))
        [old], listing = pool.sidecars, asyncio.create_task(refs(resolver))
        reload = asyncio.create_task(pool.reload(Factory(f"REF = {new_ref!r}")))
        await until(lambda: old not in pool.sidecars)
        stream.cancel()
        assert REF not in await listing
        await reload
        assert await refs(resolver) == [new_ref]


@pytest.mark.parametrize("make", [lambda sidecar: sidecar(), Pool])
async def test_closing_ends_an_open_that_waits_out_a_retry_after(make):
    summaries = []
    async with make(served("busy", on_done=summaries.append)) as client:
        opening = asyncio.create_task(provider_of(client).stream(asking(), retries=99))
        await until(lambda: summaries)
    await turns(20)
    with interrupted("disconnected", "closed"):
        opening.result()
    assert len(summaries) == 1
