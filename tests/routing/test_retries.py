"""`retries` and `first_chunk_timeout`, with a user's client, a sidecar and a pool."""

import asyncio
import dataclasses
import math

import pytest

from seqlane import (
    Chunk,
    Pool,
    ProviderFailedError,
    Resolver,
    SidecarError,
    StreamInterruptedError,
    Usage,
)
from seqlane._routing import choice
from seqlane.testing import FakeClient

from ..support import (
    REF,
    asking,
    assert_interrupted,
    interrupted,
    provider_of,
    puppet,
    report_of,
    until,
)
from .pools import Factory, kill_unnoticed, pids

pytestmark = pytest.mark.one_loop


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    """The waits between attempts, which are noted and skipped."""
    noted, retry_at = [], choice._retry_at  # noqa: SLF001

    def at_once(*arguments):
        now, due = asyncio.get_running_loop().time(), retry_at(*arguments)
        noted.append(round(due - now, 2))
        return due if due == math.inf else now

    monkeypatch.setattr(choice, "_retry_at", at_once)
    return noted


@pytest.fixture
def summaries():
    return []


@pytest.fixture
def fake(summaries):
    return FakeClient("demo", ["fake/x"], on_done=summaries.append)


async def text_from(client, prompt="hi", **options):
    return (await (await provider_of(client).stream(asking(prompt), **options)).collect()).text


@pytest.mark.virtual_time
async def test_each_attempt_has_a_new_id_a_summary_and_a_longer_wait(fake, summaries, delays):
    fake.interrupt("overloaded")
    fake.refuse(SidecarError("later", reason="provider_interrupted"))
    fake.interrupt("overloaded")
    fake.reply("a", "b")
    request = dataclasses.replace(asking(), metadata={"tenant": "t"})
    async with provider_of(fake).stream(request, retries=3) as stream:
        assert (await stream.collect()).text == "ab"
    assert len({each.stream_id for each in fake.opens}) == 4
    assert [(each.attempt, each.error is None, each.metadata) for each in summaries] == [
        (attempt, attempt == 4, {"tenant": "t"}) for attempt in range(1, 5)
    ]
    assert 0 < delays[0] < delays[1] < delays[2]


async def test_the_last_error_is_raised_by_the_open(fake):
    for status in (500, 502, 503):
        fake.interrupt("overloaded", status=status)
    with interrupted("provider") as caught:
        await provider_of(fake).stream(asking(), retries=2)
    assert (caught.value.status, caught.value.__context__) == (503, None)


@pytest.mark.parametrize(
    ("script", "kind"),
    [
        (lambda fake: fake.fail("too long", retry_after=1), ProviderFailedError),
        (lambda fake: fake.decline(), ProviderFailedError),
        (lambda fake: fake.refuse(SidecarError("bad", reason="invalid_params")), SidecarError),
        (lambda fake: fake.refuse(OSError("no route")), OSError),
        (lambda fake: fake.interrupt("quota", retry_after=30.5), StreamInterruptedError),
    ],
)
async def test_what_would_not_pass_soon_is_not_tried_again(script, kind, fake):
    script(fake)
    with pytest.raises(kind):
        await provider_of(fake).stream(asking(), retries=5)
    assert len(fake.opens) == 1


@pytest.mark.parametrize("seconds", [0, 2.5, 30])
@pytest.mark.virtual_time
async def test_the_providers_own_delay_is_kept(seconds, fake, delays):
    fake.interrupt("slow down", retry_after=seconds)
    fake.reply("a")
    assert (await text_from(fake, retries=1), delays) == ("a", [seconds])


@pytest.mark.parametrize(
    "first", [Chunk("text", "a"), Chunk("reasoning", "hm"), Chunk("usage", usage=Usage())]
)
async def test_nothing_is_replayed_after_a_chunk_of_any_type(first, fake):
    fake.interrupt("cut", after=[first])
    stream = await provider_of(fake).stream(asking(), retries=5)
    await assert_interrupted(stream, "provider", after=[first.text])
    assert len(fake.opens) == 1


async def test_an_empty_reply_is_complete(fake):
    fake.reply()
    assert await text_from(fake, retries=1, first_chunk_timeout=30) == ""


@pytest.mark.virtual_time
async def test_the_timeout_is_each_attempts_and_cancels_it(fake):
    for _ in range(2):
        fake.stall()
    with interrupted("idle", "first_chunk_timeout=0.02"):
        await text_from(fake, retries=1, first_chunk_timeout=0.02)
    assert fake.cancels == [each.stream_id for each in fake.opens] and len(fake.opens) == 2


@pytest.mark.virtual_time
async def test_the_timeout_ends_at_the_first_chunk(fake):
    fake.stall(after=["a"])
    fake.stall()
    stream = await provider_of(fake).stream(asking(), stream_id="s", first_chunk_timeout=0.01)
    with interrupted("idle"):
        await text_from(fake, first_chunk_timeout=0.05)
    fake.router.route_end("s", 1)
    assert (await stream.collect()).text == "a"


async def test_the_timeout_covers_a_client_whose_open_never_returns(fake):
    fake.open = lambda params: asyncio.Event().wait()
    with interrupted("idle"):
        await text_from(fake, first_chunk_timeout=0.02)


@pytest.mark.parametrize("prompt", ["stall", "ignore"])
async def test_the_timeout_covers_a_sidecars_answer_too(prompt):
    async with Factory()() as sidecar:
        with interrupted("idle"):
            await text_from(sidecar, prompt, retries=1, first_chunk_timeout=0.05)
        assert sorted(await report_of(sidecar)) == ["cancel", "cancel", "open", "open"]


async def test_cancelling_the_wait_for_a_chunk_cancels_the_stream(fake):
    fake.stall()
    opening = asyncio.create_task(provider_of(fake).stream(asking(), retries=1))
    await until(lambda: fake.opens)
    opening.cancel()
    await asyncio.wait([opening])
    assert opening.cancelled() and fake.cancels == [each.stream_id for each in fake.opens]


async def test_a_retry_finds_the_client_that_has_replaced_a_lost_one(fake):
    new = FakeClient("demo", ["fake/x"])
    fake.stall()
    new.reply("a")
    resolver = Resolver([fake])
    opening = asyncio.create_task(resolver.resolve(REF).stream(asking(), retries=1))
    await until(lambda: fake.opens)
    resolver.add(new)
    fake.router.disconnect()
    assert (await (await opening).collect()).text == "a"


@pytest.mark.parametrize(
    "fault",
    [
        "def on_open(call): write(accept(call) + end(call, 0, interrupted=True))",
        "def on_open(call): os._exit(3)",
    ],
)
async def test_a_retry_goes_to_another_member_even_a_busier_one(fault, summaries):
    factory = Factory("", fault, on_done=summaries.append)
    async with Pool(factory, size=2) as pool, provider_of(pool).stream(asking("stall")):
        assert int(await text_from(pool, retries=1)) == factory.made[0].pid
        assert [each.attempt for each in summaries] == [1, 2]


@pytest.mark.parametrize("size", [1, 3])
async def test_after_a_crash_a_request_is_resent_at_most_once(size):
    factory = Factory()
    async with Pool(factory, size=size) as pool:
        with interrupted("disconnected", "code 3"):
            await text_from(pool, "crash", retries=9)
    assert [each.returncode for each in factory.made].count(3) == 2


async def test_an_open_that_never_left_is_no_crash_of_the_requests_making():
    factory = Factory("", "def on_open(call): os._exit(3)", "")
    async with Pool(factory) as pool:
        kill_unnoticed(pool.sidecars[0])
        assert [int(await text_from(pool, retries=1))] == pids(pool)


async def test_a_lone_sidecar_that_has_crashed_uses_up_the_retries(delays):
    async with puppet("def on_open(call): os._exit(3)") as sidecar:
        with interrupted("disconnected", "code 3"):
            await text_from(sidecar, retries=3)
    assert len(delays) == 4


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"stream_id": "s", "retries": 1}, ValueError),
        ({"retries": -1}, ValueError),
        ({"retries": 1.5}, TypeError),
        ({"retries": None}, TypeError),
        ({"retries": True}, TypeError),
        ({"first_chunk_timeout": 0}, ValueError),
        ({"first_chunk_timeout": float("nan")}, ValueError),
        ({"first_chunk_timeout": "1"}, TypeError),
    ],
)
def test_a_bad_argument_is_named(options, kind, fake):
    with pytest.raises(kind, match=next(iter(options))):
        provider_of(fake).stream(asking(), **options)
