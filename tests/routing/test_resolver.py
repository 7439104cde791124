"""Refs, the catalog, and opening streams on any client."""

import asyncio
import re

import pytest

import seqlane
from seqlane import Descriptor, Limits, Message, Request, Resolver, SidecarError, Tool
from seqlane.testing import FakeClient

from ..support import (
    KEY,
    REF,
    ask,
    asking,
    assert_hides,
    assert_interrupted,
    interrupted,
    provider_of,
    read_all,
    text,
)


class Base:
    def __init__(self, *refs):
        self.refs = refs

    def resolve(self, ref, *, effort=None):
        return ("the host's", ref, effort)

    async def catalog(self):
        return [Descriptor(ref=ref, display_name="the host's") for ref in self.refs]


class SlowClient(FakeClient):
    """Answers when `answer` is set."""

    def __init__(self, **options):
        super().__init__("demo", ["fake/x"], **options)
        self.asked, self.answer = asyncio.Event(), asyncio.Event()
        self.catalogs, self.fetches = [], 0

    async def open(self, params):
        self.asked.set()
        await self.answer.wait()
        return await super().open(params)

    async def catalog(self):
        self.fetches += 1
        self.asked.set()
        await self.answer.wait()
        return [Descriptor(ref=ref) for ref in self.catalogs.pop(0)]


def fake(**options):
    return FakeClient("demo", ["fake/x"], **options)


async def refs_in(resolver):
    return [descriptor.ref for descriptor in await resolver.catalog()]


def test_an_exact_ref_beats_a_prefix_match():
    resolver = Resolver([FakeClient("demo", ["a/x/mini", "a/x", "ab/y", "b/y"])])
    wanted = [" plugin/demo/a/x ", "plugin/demo/a", "plugin/demo/b"]
    found = [resolver.resolve(ref).ref.removeprefix("plugin/demo/") for ref in wanted]
    assert found == ["a/x", "a/x/mini", "b/y"]


@pytest.mark.parametrize("ref", ["plugin/demo/fake/y", "plugin/demo/fak", "plugin/absent/fake/x"])
def test_a_plugin_ref_never_falls_back_and_the_error_lists_what_is_known(ref):
    with pytest.raises(seqlane.UnknownProviderError, match=f"{ref}.*known: {REF}"):
        Resolver([fake()], base=Base(ref)).resolve(ref)


@pytest.mark.parametrize("ref", ["openai/gpt", "plugin/demo", "plugin//x"])
def test_other_refs_belong_to_the_host(ref):
    assert Resolver([fake()], base=Base()).resolve(ref, effort="low") == ("the host's", ref, "low")
    with pytest.raises(seqlane.UnknownProviderError):
        Resolver([fake()]).resolve(ref)


def test_reasoning_policies_come_from_the_descriptor():
    policies = {
        "tool_call_reasoning": "requires_tool_call_reasoning",
        "reasoning_round_trip": "requires_reasoning_round_trip",
        "warn_on_missing_tool_call_reasoning": "warn_on_missing_tool_call_reasoning",
    }
    for field, expected in policies.items():
        client = FakeClient("demo", [Descriptor(ref=REF, **{field: True})])
        provider = Resolver([client]).resolve(REF, effort="high")
        assert [name for name in policies.values() if getattr(provider, name)] == [expected]
    assert provider.warning_identity == f"demo|{REF}|high"


async def test_the_catalog_is_merged_shared_cached_and_resolvable():
    client = SlowClient()
    client.catalogs = [[REF, "plugin/demo/only/listed", "plugin/other/stolen"]]
    resolver = Resolver([client], base=Base("host/a", "plugin/absent/x"))
    impatient, *callers = [asyncio.create_task(refs_in(resolver)) for _ in range(3)]
    await client.asked.wait()
    impatient.cancel()
    client.answer.set()
    expected = ["host/a", REF, "plugin/demo/only/listed"]
    assert [*await asyncio.gather(*callers), await refs_in(resolver)] == [expected] * 3
    assert client.fetches == 1
    client.router.disconnect()
    assert await refs_in(resolver) == ["host/a"]
    assert all(resolver.resolve(ref) for ref in expected)


async def test_a_failed_fetch_is_skipped_and_not_cached():
    client = SlowClient()
    client.answer.set()
    resolver = Resolver([client, FakeClient("other", ["y"])])
    assert await refs_in(resolver) == ["plugin/other/y"]
    client.catalogs = [[REF]]
    assert await refs_in(resolver) == [REF, "plugin/other/y"]


async def test_a_ref_in_both_catalogs_needs_a_claim():
    resolver = Resolver([fake()], base=Base(REF), claims={REF: "another"})
    with pytest.raises(seqlane.ProviderConflictError, match=REF):
        await resolver.catalog()
    with pytest.raises(seqlane.ProviderConflictError):
        resolver.resolve(REF)
    [claimed] = await Resolver([fake()], base=Base(REF), claims={REF: "demo"}).catalog()
    assert claimed.display_name == ""


async def test_a_replaced_client_keeps_its_streams_and_gets_no_new_ones():
    old, new = fake(), fake()
    old.stall(after=["old"])
    new.reply("new")
    resolver = Resolver([old])
    provider = resolver.resolve(REF)
    running = await provider.stream(asking())
    assert resolver.add(new) is old
    assert await read_all(await provider.stream(asking())) == (["new"], None)
    old.router.route_end(running.id, 1)
    assert await read_all(running) == (["old"], None)
    assert (resolver.remove("demo"), resolver.remove("demo")) == (new, None)
    with interrupted("disconnected"):
        await provider.stream(asking())


async def test_an_open_carries_the_request_the_effort_and_the_first_seq():
    client = fake()
    client.reply()
    turns = [Message("system", "s"), Message("user", images=["data:,"]), Message("assistant", "a")]
    request = Request(turns, tools=[Tool("ls", "", {})], temperature=0.25, max_tokens=9)
    stream = await asyncio.create_task(
        Resolver([client]).resolve(REF, effort="high").stream(request)
    )
    assert re.match("es_", stream.id)
    assert client.opens == [
        seqlane.OpenParams(
            stream_id=stream.id,
            provider_ref=REF,
            model="x",
            effort="high",
            request=request,
            seq_base=1,
        )
    ]


async def test_an_accepted_open_returns_a_stream_that_has_already_failed():
    client = fake()
    client.crash(after=["a"])
    stream = await asyncio.wait_for(provider_of(client).stream(asking()), 5)
    await assert_interrupted(stream, "disconnected", after=["a"], saying="demo")


async def test_a_dead_client_resolves_and_its_opens_fail_with_nothing_sent():
    client = fake()
    client.router.disconnect("gone")
    with interrupted("disconnected", "gone"):
        await ask(client)
    assert client.opens == []


async def test_a_declined_open_is_a_failure():
    summaries = []
    client = fake(on_done=summaries.append)
    client.decline()
    with pytest.raises(seqlane.ProviderFailedError, match="declined") as caught:
        await ask(client)
    assert (caught.value.reason, summaries[0].error) == ("declined", caught.value)
    assert (len(client.cancels), client.router.active, client.router.stats.failed) == (1, 0, 1)


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ("provider_interrupted", seqlane.StreamInterruptedError),
        ("provider_failed", seqlane.ProviderFailedError),
        ("invalid_params", SidecarError),
        (None, SidecarError),
    ],
)
async def test_open_errors_are_mapped_by_reason_and_redacted(reason, kind):
    client = fake(secrets=["opaque-and-unlabelled"])
    error = SidecarError("refused opaque-and-unlabelled", reason=reason)
    error.__cause__ = OSError(KEY)
    client.refuse(error)
    with pytest.raises(kind, match="refused") as caught:
        await ask(client)
    assert caught.value.reason == (reason if kind is SidecarError else "provider")
    for secret in (KEY, "opaque-and-unlabelled"):
        assert_hides(caught.value, secret)


async def test_any_other_open_error_passes_through():
    client, error = fake(), OSError("the transport is stuck")
    client.refuse(error)
    with pytest.raises(OSError) as caught:
        await ask(client)
    assert (caught.value, client.router.active) == (error, 0)


async def test_an_abandoned_open_is_cancelled():
    client = SlowClient()
    opening = asyncio.create_task(provider_of(client).stream(asking(), stream_id="s"))
    await client.asked.wait()
    opening.cancel()
    await asyncio.wait([opening])
    assert (client.cancels, client.router.active) == (["s"], 0)


@pytest.mark.virtual_time
async def test_an_open_that_hangs_ends_with_its_timeout_or_its_connection():
    client = SlowClient(limits=Limits(open_timeout=0.01))
    with interrupted("open_timeout", "open_timeout=0.01"):
        await ask(client)
    assert len(client.cancels) == 1

    client = SlowClient()
    opening = asyncio.create_task(ask(client))
    await client.asked.wait()
    client.router.disconnect()
    with interrupted("disconnected"):
        await opening


@pytest.mark.virtual_time
async def test_idle_time_starts_when_the_open_is_accepted():
    client = SlowClient(limits=Limits(idle_timeout=0.05))
    client.stall(after=["a"])
    opening = asyncio.create_task(provider_of(client).stream(asking()))
    await client.asked.wait()
    await assert_interrupted(client.router.open(), "idle")
    assert client.router.active == 1
    client.answer.set()
    await assert_interrupted(await opening, "idle", after=["a"])


async def test_leaving_the_context_cancels_even_inside_a_cancelled_task():
    async def read():
        async with provider_of(client).stream(asking(), stream_id="s") as stream:
            async for _ in stream:
                asyncio.current_task().cancel()

    client = fake()
    client.stall(after=[text("a")])
    await asyncio.wait([asyncio.create_task(read())])
    assert client.cancels == ["s"]


@pytest.mark.virtual_time
async def test_the_fake_client_plays_shuffles_gaps_and_failures():
    client, words = fake(limits=Limits(gap_timeout=0.01)), [str(each) for each in range(1000)]
    client.reply(*words, shuffle=1)
    client.reply("a", "b", "c", order=[3, 1, 1])
    client.interrupt("cut", after=["a"])
    client.fail("no", after=["a"])
    shuffled, gapped, cut, failed = [await provider_of(client).stream(asking()) for _ in range(4)]
    assert await read_all(shuffled) == (words, None)
    assert shuffled.stats.reordered > 900
    await assert_interrupted(gapped, "gap", after=["a"])
    await assert_interrupted(cut, "provider", after=["a"], saying="cut")
    assert type((await read_all(failed))[1]) is seqlane.ProviderFailedError
    with pytest.raises(RuntimeError, match="no script"):
        await ask(client)
