"""Requests, errors and summaries through a user's own client, `FakeClient` included."""

import asyncio
import contextvars
import sys
import weakref

import pytest

import seqlane
from seqlane import (
    Chunk,
    ChunkError,
    Limits,
    Message,
    Request,
    Resolver,
    Sidecar,
    SidecarError,
    Tool,
)
from seqlane.testing import FakeClient

from ..support import (
    CHILDREN,
    KEY,
    REF,
    ask,
    asking,
    assert_hides,
    child,
    interrupted,
    no_collector,
    provider_of,
    puppet,
    read_all,
    report_of,
    set_constant,
    turns,
)
from .stopped_clock import pass_time, stopped_clock
from .wrapper import Wrapper

HI = [Message("user", "hi")]


def with_options():
    return [Request(HI, options={"seed": 1}), Request(HI, tools=[Tool("t", "", {}, strict=True)])]


def fake(plugin_id="demo", **options):
    return FakeClient(plugin_id, ["fake/x"], **options)


async def assert_options_refused(client):
    for request, name in zip(with_options(), ["seed", "strict"], strict=True):
        with pytest.raises(SidecarError, match=name) as caught:
            await provider_of(client).stream(request)
        assert (caught.value.reason, client.router.active) == ("unsupported_option", 0)


async def test_a_client_gets_options_only_if_it_says_that_it_takes_them():
    inner = fake()
    await assert_options_refused(Wrapper(inner))
    for request in with_options():
        inner.reply()
        await provider_of(inner).stream(request)
    assert [params.request for params in inner.opens] == with_options()


async def test_a_wrapper_cannot_make_an_old_sidecar_drop_options():
    async with puppet() as sidecar:
        wrapper = Wrapper(sidecar)
        wrapper.accepts_options = True
        for client in (sidecar, wrapper):
            await assert_options_refused(client)
        assert (sidecar.accepts_options, await report_of(sidecar)) == (False, [])


@pytest.mark.one_loop
async def test_options_and_metadata_pass_through_a_wrapper_to_a_sidecar_that_takes_them():
    asked = Request([Message("user", "request")], options={"seed": 1}, metadata={"tenant": "t"})
    async with Sidecar("demo", [sys.executable, CHILDREN / "served.py"]) as sidecar:
        wrapper = Wrapper(sidecar)
        wrapper.accepts_options = sidecar.accepts_options
        reply = await (await provider_of(wrapper).stream(asked)).collect()
    assert repr(asked) in reply.text


async def test_a_wrapper_cannot_mix_two_replies_with_one_id():
    script = """
        def on_open(call):
            if prompt(call) == "new":
                old = next(each for each in received if verb(each) == "open")
                write(chunk(old, 1, "OLD") + end(old, 1))
            echo(call)
    """
    async with puppet(script) as sidecar:
        provider = provider_of(Wrapper(sidecar))
        (await provider.stream(asking("stall"), stream_id="s")).cancel()
        stream = await provider.stream(asking("new"), stream_id="s")
        assert await read_all(stream) == (["new"], None)


async def test_a_seq_base_that_the_router_would_not_honour_is_refused():
    params = seqlane.OpenParams(stream_id="s", provider_ref=REF, request=asking(), seq_base=5)
    async with puppet() as sidecar, sidecar.router.open("s"):
        with pytest.raises(ValueError, match="seq_base must be 1"):
            await sidecar.open(params)
        assert await report_of(sidecar) == []


@pytest.mark.parametrize("is_pooled", [False, True])
async def test_a_subclass_of_sidecar_takes_the_same_path_alone_and_in_a_pool(is_pooled):
    class Subclass(seqlane.Sidecar):
        async def open(self, params):
            raise AssertionError("a provider's open goes straight to the connection")

    def make():
        return Subclass("demo", child("puppet", ""))

    async with seqlane.Pool(make) if is_pooled else make() as client:
        assert (await ask(client)).text == "hi"


@pytest.mark.virtual_time
async def test_a_sidecar_that_stays_busy_is_busy_through_a_wrapper_too():
    done, script = [], "def on_open(call): write(refusal(call, -32099, 'busy'))"
    sidecar = puppet(script, limits=Limits(open_timeout=0.3), on_done=done.append)
    async with stopped_clock(sidecar):
        asked = asyncio.create_task(ask(Wrapper(sidecar)))
        while "open" not in await report_of(sidecar):
            pass
        await pass_time(0.5)
        with interrupted("busy", "too busy"):
            await asked
    assert [summary.error.reason for summary in done] == ["busy"]


@pytest.mark.parametrize("how", ["cancelled", "raises"])
async def test_a_task_whose_open_failed_is_freed_without_the_collector(how):
    class Failing(Wrapper):
        async def open(self, params):
            if how == "raises":
                raise KeyError
            asyncio.current_task().cancel()
            await asyncio.Event().wait()

    with no_collector():
        task = asyncio.create_task(ask(Failing(fake())))
        await asyncio.wait([task])
        assert task.cancelled() or type(task.exception()) is KeyError
        task = weakref.ref(task)
        await turns(2)
        assert task() is None


async def test_a_failed_open_names_the_client_whose_router_has_no_name():
    client = fake()
    client.router = seqlane.Router()
    client.decline(), client.refuse(SidecarError("no", reason="provider_failed"))
    for _ in range(2):
        with pytest.raises(seqlane.ProviderFailedError, match="from plugin demo"):
            await ask(client)


async def test_no_open_is_sent_for_a_stream_that_timed_out_inside_a_wrapper():
    class Late(Wrapper):
        async def open(self, params):
            await done.wait()
            return await self.inner.open(params)

    done = asyncio.Event()
    async with puppet(limits=Limits(open_timeout=0.02), on_done=lambda _: done.set()) as sidecar:
        with interrupted("open_timeout"):
            await ask(Late(sidecar), "stall")
        assert await report_of(sidecar) == []


@pytest.mark.parametrize(
    ("script", "kind"),
    [("fail", seqlane.ProviderFailedError), ("interrupt", seqlane.StreamInterruptedError)],
)
async def test_the_fake_client_scripts_an_errors_details(script, kind):
    done = []
    client = fake(on_done=done.append)
    getattr(client, script)("slow down", after=["a"], code=f"bad {KEY}", status=429, retry_after=2)
    _, raised = await read_all(await provider_of(client).stream(asking()))
    for error in (raised, done[0].error):
        assert (type(error), error.status, error.retry_after) == (kind, 429, 2)
        assert error.code == "bad [REDACTED]"


async def test_an_error_chunks_code_is_the_errors():
    client = fake()
    client.reply("a", Chunk("error", error=ChunkError(code="context_length", message="too long")))
    texts, error = await read_all(await provider_of(client).stream(asking()))
    assert (texts, error.code, error.status) == (["a"], "context_length", None)


@pytest.mark.parametrize("kind", [seqlane.ProviderFailedError, seqlane.StreamInterruptedError])
async def test_the_details_of_an_error_that_a_clients_open_raises_are_kept(kind):
    client = fake()
    client.refuse(kind(f"no {KEY}", code="quota", status=429, retry_after=2))
    with pytest.raises(kind) as caught:
        await ask(client)
    assert (caught.value.code, caught.value.status, caught.value.retry_after) == ("quota", 429, 2)
    assert_hides(caught.value, KEY)


async def test_every_outcome_is_labelled_and_told_in_its_openers_context():
    async def ask_as(name):
        tenant.set(name)
        request = Request(HI, metadata={"tenant": name})
        await read_all(await provider_of(client).stream(request))

    def on_done(summary):
        told.append((tenant.get(), summary.metadata, summary.plugin_id, summary.ref))

    told, tenant = [], contextvars.ContextVar("tenant")
    client = fake(on_done=on_done, limits=Limits(idle_timeout=0.01))
    client.reply("a"), client.decline(), client.refuse(KeyError()), client.stall(), client.stall()
    await asyncio.gather(*map(ask_as, "abcde"), return_exceptions=True)
    assert told == [(name, {"tenant": name}, "demo", REF) for name in "abcde"]


@pytest.mark.parametrize("fault", ["hangs", "ignores a cancel", "cancels itself"])
async def test_a_catalog_that_never_comes_is_left_out_and_asked_for_again(fault, monkeypatch):
    async def catalog():
        del stuck.catalog
        if fault == "cancels itself":
            raise asyncio.CancelledError
        try:
            await release.wait()
        finally:
            if fault == "ignores a cancel":
                await release.wait()

    set_constant(monkeypatch, "CATALOG_TIMEOUT", 0.02)
    release, stuck = asyncio.Event(), fake("stuck")
    stuck.catalog, resolver = catalog, Resolver([stuck, fake()])
    try:
        assert [each.ref for each in await resolver.catalog()] == [REF]
        assert [each.ref for each in await resolver.catalog()] == ["plugin/stuck/fake/x", REF]
    finally:
        release.set()
    await turns(2)


async def test_a_clients_error_keeps_its_details_when_its_reason_is_the_protocols():
    client = FakeClient("demo", ["fake/x"])
    details = {"code": "rate_limit", "status": 429, "retry_after": 2}
    client.refuse(seqlane.StreamInterruptedError("slow", reason="provider_interrupted", **details))
    with interrupted("provider") as caught:
        await ask(client)
    assert {name: getattr(caught.value, name) for name in details} == details
