"""`Fallback`, mostly over providers."""

import asyncio
import dataclasses
import socket

import pytest

from seqlane import Fallback, Pool, Resolver, StreamError, StreamInterruptedError
from seqlane.testing import FakeClient

from ..support import asking, assert_interrupted, counted, interrupted, provider_of, until
from .memory_pool import Member, MemoryPool, answer, answers, now
from .pools import Factory


class Model(FakeClient):
    def __init__(self, name, **options):
        super().__init__(name, ["x"], **options)
        self.provider = Resolver([self]).resolve(f"plugin/{name}/x")


def chain(names="ab", on_done=None, **options):
    models = [Model(name, on_done=on_done) for name in names]
    return Fallback([each.provider for each in models], **options), *models


@pytest.mark.virtual_time
@pytest.mark.parametrize(
    ("script", "seconds"),
    [
        (lambda model: model.interrupt("slow down", status=429, retry_after=20), 0),
        (lambda model: model.fail("bad key", status=401), 0),
        (lambda model: model.fail("no such model", status=404), 0),
        (lambda model: model.refuse(OSError("no route")), 0),
        (lambda model: model.decline(), 0),
        (lambda model: model.crash(), 0),
        (lambda model: model.stall(), 7),
    ],
)
async def test_the_next_target_answers_with_no_sleep(script, seconds):
    summaries = []
    fallback, first, second = chain(on_done=summaries.append)
    script(first)
    second.reply("b")
    began = now()
    async with fallback.stream(asking(), first_chunk_timeout=7) as stream:
        assert ((await stream.collect()).text, stream.ref) == ("b", "plugin/b/x")
    assert now() - began == pytest.approx(seconds, abs=0.02)
    assert [(each.ref, each.attempt, each.error is None) for each in summaries] == [
        ("plugin/a/x", 1, False),
        ("plugin/b/x", 2, True),
    ]


@pytest.mark.virtual_time
@pytest.mark.parametrize("status", [400, 413, 422])
async def test_the_callers_own_fault_is_raised_at_once(status):
    fallback, first, second = chain()
    first.fail("too long", status=status)
    assert ((await answer(fallback, retries=3)).status, second.opens) == (status, [])


@pytest.mark.virtual_time
async def test_nothing_moves_after_a_first_chunk():
    fallback, first, second = chain()
    first.interrupt("cut", after=["a"])
    await assert_interrupted(await fallback.stream(asking(), retries=3), "provider", after=["a"])
    assert second.opens == []


@pytest.mark.virtual_time
@pytest.mark.parametrize(("statuses", "raised"), [((401, 503, 403), 503), ((401, 402, 403), 401)])
async def test_if_all_fail_it_raises_a_retryable_error_or_else_the_first(statuses, raised):
    fallback, *models = chain("abc")
    for model, status in zip(models, statuses, strict=True):
        (model.interrupt if status == 503 else model.fail)("no", status=status)
    assert (await answer(fallback)).status == raised
    assert [len(each.opens) for each in models] == [1, 1, 1]


@pytest.mark.virtual_time
async def test_retries_are_further_attempts_at_the_targets_that_are_worth_one():
    fallback, first, second = chain()
    first.fail("bad key", status=401)
    for _ in range(2):
        second.interrupt("slow down", retry_after=2)
    second.reply("b")
    began = now()
    assert (await answer(fallback, retries=2), len(first.opens)) == ("b", 1)
    assert now() - began == pytest.approx(4, abs=0.05)


@pytest.mark.virtual_time
@pytest.mark.parametrize(("options", "cooldown"), [({}, 5), ({"cooldown": 40}, 40)])
async def test_a_target_that_keeps_failing_goes_last_for_the_cooldown(options, cooldown):
    fallback, first, second = chain(**options)
    for _ in range(3):
        first.fail("bad key", status=401)
    first.reply("a")
    for _ in range(6):
        second.reply("b")
    assert (await answers(fallback, 5), len(first.opens)) == (["b"] * 5, 3)
    await asyncio.sleep(cooldown - 0.1)
    assert await answer(fallback) == "b"
    await asyncio.sleep(0.2)
    assert await answer(fallback) == "a"


@pytest.mark.virtual_time
async def test_a_resting_target_is_still_tried_last():
    fallback, first, second = chain()
    first.interrupt("slow down", retry_after=60)
    first.reply("a")
    second.reply("b")
    second.fail("bad key", status=401)
    assert await answers(fallback, 2) == ["b", "a"]


@pytest.mark.virtual_time
async def test_a_pool_gets_one_try_before_the_next_target_and_is_passed_over_while_it_is_down():
    members, summaries = [Member("a", RuntimeError("a bug")) for _ in range(2)], []
    spare = Model("spare", on_done=summaries.append)
    async with MemoryPool(*members) as pool:
        fallback = Fallback([pool.provider(), spare.provider])
        spare.reply("spare")
        assert (await answer(fallback), [each.opens for each in members]) == ("spare", [1, 0])
    spare.reply("spare")
    assert (await answer(fallback), [each.attempt for each in summaries]) == ("spare", [2, 1])


@pytest.mark.virtual_time
async def test_after_its_rest_a_target_gets_one_open_at_a_time_until_one_succeeds():
    first = Member("a", StreamInterruptedError(retry_after=2))
    async with MemoryPool(first) as preferred, MemoryPool(Member("b")) as other:
        fallback = Fallback([preferred.provider(), other.provider()])
        assert await answer(fallback) == "b"
        first.error = None
        await asyncio.sleep(2)
        assert (await answers(fallback, 10, at_once=10)).count("a") == 1
        assert await answers(fallback, 10, at_once=10) == ["a"] * 10


@pytest.mark.virtual_time
async def test_cancelling_the_open_cancels_its_attempt_and_tries_no_other():
    fallback, first, second = chain()
    first.stall()
    opening = asyncio.create_task(answer(fallback))
    await until(lambda: first.opens)
    opening.cancel()
    await asyncio.wait([opening])
    assert (len(first.cancels), second.opens) == (1, [])


@pytest.mark.one_loop
async def test_a_request_that_crashes_sidecars_is_resent_at_most_once_across_targets():
    factory = Factory()
    async with factory() as first, Pool(factory) as second, factory() as third:
        fallback = Fallback(map(provider_of, [first, second, third]))
        with interrupted("disconnected", "code 3"):
            await fallback.stream(asking("crash"), retries=5)
        assert third.alive
    assert [each.returncode for each in factory.made].count(3) == 2


@pytest.mark.one_loop
async def test_a_closed_endpoint_is_no_crash():
    http, summaries = pytest.importorskip("seqlane.http"), []
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{refusing.getsockname()[1]}/chat/completions"
        closed = [http.Endpoint(url) for _ in range(2)]
        await asyncio.gather(*(each.aclose() for each in closed))
        async with http.Endpoint(url, on_done=summaries.append) as last:
            with pytest.raises(StreamError):
                await Fallback([*closed, last]).stream({"stream": True})
    assert [each.attempt for each in summaries] == [3]


@pytest.mark.virtual_time
async def test_each_target_gets_its_own_model_and_effort_and_the_requests_metadata():
    first, second = Model("a"), FakeClient("b", ["y"])
    first.decline()
    second.reply()
    fallback = Fallback([first.provider, Resolver([second]).resolve("plugin/b/y", effort="low")])
    await fallback.stream(request := dataclasses.replace(asking(), metadata={"tenant": "t"}))
    asked = [(each.model, each.effort, each.request) for each in first.opens + second.opens]
    assert asked == [("x", "", request), ("y", "low", request)]


@pytest.mark.parametrize(
    ("call", "kind", "saying"),
    [
        (lambda one: Fallback([]), ValueError, "targets must not be empty"),
        (lambda one: Fallback(one), TypeError, "targets"),
        (lambda one: Fallback([one, "plugin/b/x"]), TypeError, "a Provider or an Endpoint"),
        (lambda one: Fallback([one], cooldown=-1), ValueError, "cooldown"),
        (lambda one: Fallback([one]).stream({}), TypeError, "request"),
        (lambda one: Fallback([one]).stream(asking(), retries=-1), ValueError, "retries"),
        (lambda one: Fallback([one]).stream(asking(), headers={}), TypeError, "headers"),
    ],
)
def test_a_bad_argument_is_named(call, kind, saying):
    with pytest.raises(kind, match=saying):
        call(Model("a").provider)


@pytest.mark.virtual_time
@pytest.mark.parametrize("error", [RuntimeError("a bug"), StreamInterruptedError(retry_after=60)])
async def test_one_broken_member_does_not_rest_its_whole_pool(error):
    members = Member("", error), Member("a", thinks=0)
    async with MemoryPool(*members) as preferred, MemoryPool(Member("spare", thinks=0)) as other:
        fallback = Fallback([preferred.provider(), other.provider()])
        await answers(fallback, 3)
        for _ in range(3):
            assert (await answers(fallback, 10)).count("spare") <= 1
            await asyncio.sleep(6)


@pytest.mark.virtual_time
async def test_a_pool_rests_once_each_of_its_members_has_failed():
    members = [Member("", StreamInterruptedError(retry_after=60)) for _ in range(3)]
    async with MemoryPool(*members) as preferred, MemoryPool(Member("spare")) as other:
        fallback = Fallback([preferred.provider(), other.provider()])
        assert await answers(fallback, 10) == ["spare"] * 10
    assert [each.opens for each in members] == [1, 1, 1]


@pytest.mark.virtual_time
async def test_a_slow_open_from_before_a_rest_does_not_prolong_it():
    first = Member("a", thinks=100)
    async with MemoryPool(first) as preferred, MemoryPool(Member("b", thinks=0)) as other:
        fallback = Fallback([preferred.provider(), other.provider()])
        slow = asyncio.create_task(answer(fallback))
        await until(lambda: first.opens)
        first.error, first.thinks = StreamInterruptedError(retry_after=2), 0
        assert await answer(fallback) == "b"
        first.error = None
        await asyncio.sleep(2.1)
        assert (await answer(fallback), await slow) == ("a", "a")


@pytest.mark.virtual_time
async def test_a_cancelled_probe_leaves_room_for_the_next():
    fallback, first, second = chain()
    first.interrupt("slow down", retry_after=2)
    first.stall()
    first.reply("a")
    for _ in range(2):
        second.reply("b")
    await answer(fallback)
    await asyncio.sleep(2.1)
    probe = asyncio.create_task(answer(fallback))
    await until(lambda: len(first.opens) == 2)
    assert await answer(fallback) == "b"
    probe.cancel()
    await asyncio.wait([probe])
    assert await answer(fallback) == "a"


@pytest.mark.virtual_time
async def test_a_target_that_was_never_sent_the_request_uses_up_no_resend():
    crashing, strict, last = map(Model, "abc")
    crashing.crash()
    strict.accepts_options = False
    last.reply("c")
    fallback = Fallback([each.provider for each in (crashing, strict, last)])
    stream = await fallback.stream(dataclasses.replace(asking(), options={"seed": 1}))
    assert ((await stream.collect()).text, strict.opens) == ("c", [])


@pytest.mark.virtual_time
@pytest.mark.parametrize("error", [ValueError("not JSON"), TypeError("a bug")], ids=repr)
async def test_a_clients_own_exception_of_any_type_moves_on(error):
    fallback, first, second = chain()
    first.refuse(error)
    second.reply("b")
    assert await answer(fallback) == "b"


@pytest.mark.one_loop
async def test_a_bad_body_is_raised_at_once_and_asks_no_other_endpoint(monkeypatch):
    http = pytest.importorskip("seqlane.http")
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{refusing.getsockname()[1]}/chat/completions"
        async with http.Endpoint(url) as first, http.Endpoint(url) as second:
            opens = counted(monkeypatch, second._target, "open")  # noqa: SLF001
            with pytest.raises(ValueError, match="object"):
                await Fallback([first, second]).stream(b"[]")
    assert opens == []


@pytest.mark.virtual_time
async def test_a_target_that_its_owner_closes_has_not_crashed():
    _, limited, last = chain()
    limited.interrupt("slow down", status=429)
    last.reply("b")
    async with MemoryPool(member := Member("a", thinks=100)) as pool:
        fallback = Fallback([pool.provider(), limited.provider, last.provider])
        call = asyncio.create_task(answer(fallback))
        await until(lambda: member.opens)
    assert await call == "b"
