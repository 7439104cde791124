"""Which member gets an open: by what it lists, how it has fared, and what the call has tried."""

import asyncio
import dataclasses

import pytest

from seqlane import ProviderFailedError, Resolver, StreamInterruptedError, UnknownProviderError

from ..support import asking, turns, waiting
from .memory_pool import Member, MemoryPool, answer, answers, now

pytestmark = pytest.mark.virtual_time


def busy(retry_after=None):
    return StreamInterruptedError("busy", status=503, retry_after=retry_after)


def refused(status):
    return ProviderFailedError("no", status=status)


def about(seconds):
    return pytest.approx(seconds, abs=0.02)


@pytest.mark.parametrize("error", [busy(), refused(401), RuntimeError("a bug")], ids=repr)
@pytest.mark.parametrize("at_once", [1, 4, 16])
@pytest.mark.parametrize("retries", [0, 1])
async def test_a_member_that_fails_at_once_draws_few_calls(error, at_once, retries):
    broken, others = Member("", error), [Member("ok", thinks=0.04) for _ in range(3)]
    async with MemoryPool(broken, *others) as pool:
        results = await answers(pool.provider(), 100, at_once, retries=retries)
    assert 0 < broken.opens <= 5
    assert results.count("ok") == (100 if retries else 100 - broken.opens)


async def test_it_rests_after_three_failures_and_then_gets_one_open_at_a_time():
    async with MemoryPool(first := Member("a", busy()), Member("b", thinks=0)) as pool:
        provider = pool.provider()
        assert (await answers(provider, 5))[3:] == ["b", "b"] and first.opens == 3
        await asyncio.sleep(4.9)
        assert await answer(provider) == "b"
        await asyncio.sleep(0.2)
        # One more failure is enough for another rest.
        assert (await answers(provider, 10, at_once=10)).count("b") == 9
        assert await answer(provider) == "b"
        first.error = None
        await asyncio.sleep(5.1)
        assert (await answers(provider, 10, at_once=10)).count("a") == 1
        assert (await answers(provider, 10, at_once=10)).count("a") == 5


async def test_after_one_failure_a_burst_does_not_pile_onto_it():
    async with MemoryPool(first := Member("a", busy()), Member("b")) as pool:
        await answer(pool.provider())
        await answers(pool.provider(), 10, at_once=10)
    assert first.opens == 2


async def test_only_failures_in_a_row_count():
    async with MemoryPool(first := Member("a"), second := Member("b")) as pool:
        for first.error in [busy(), busy(), None] * 3:
            await answer(pool.provider())
    assert (first.opens, second.opens) == (9, 0)


@pytest.mark.parametrize(("retry_after", "rest"), [(2, 2), (45, 45), (3600, 60)])
async def test_it_rests_at_once_for_its_retry_after(retry_after, rest):
    async with MemoryPool(first := Member("a", busy(retry_after)), Member("b", thinks=0)) as pool:
        await answer(pool.provider())
        first.error = None
        await asyncio.sleep(rest - 0.1)
        assert await answer(pool.provider()) == "b"
        await asyncio.sleep(0.2)
        assert await answer(pool.provider()) == "a"


async def test_a_resting_member_is_still_tried_when_there_is_no_other():
    async with MemoryPool(only := Member("a", busy(60))) as pool:
        await answers(pool.provider(), 3)
        only.error, began = None, now()
        assert await answers(pool.provider(), 4, at_once=4) == ["a"] * 4
        assert now() - began == about(only.thinks)


@pytest.mark.parametrize("status", [400, 413, 422])
async def test_the_callers_own_fault_is_raised_at_once_and_counts_against_nobody(status):
    async with MemoryPool(Member("a", refused(status)), second := Member("b")) as pool:
        errors = await answers(pool.provider(), 5, retries=3)
    assert ([each.status for each in errors], second.opens) == ([status] * 5, 0)


async def test_nor_does_a_cancel_count():
    async with MemoryPool(Member("a"), Member("b")) as pool:
        for _ in range(5):
            (await pool.provider().stream(asking())).cancel()
            opening = asyncio.create_task(answer(pool.provider(), retries=1))
            await asyncio.sleep(0.5)
            opening.cancel()
            await asyncio.sleep(0.1)
        assert await answer(pool.provider()) == "a"


async def test_a_404_moves_on_and_rests_nobody():
    async with MemoryPool(first := Member("a", refused(404)), Member("b")) as pool:
        assert (await answers(pool.provider(), 5, retries=1), first.opens) == (["b"] * 5, 5)


async def test_so_does_an_option_that_a_member_cannot_take():
    request = dataclasses.replace(asking(), options={"seed": 1})
    async with MemoryPool(first := Member("a"), Member("b")) as pool:
        first.connection.takes_options = False
        for _ in range(5):
            assert (await (await pool.provider().stream(request, retries=1)).collect()).text == "b"
        assert await answer(pool.provider()) == "a"


async def test_a_failure_after_the_first_chunk_is_neither_retried_nor_counted():
    class Cut(Member):
        async def reply(self, call):
            yield "a"
            raise busy(60)

    async with MemoryPool(Cut("a"), second := Member("b")) as pool:
        errors = await answers(pool.provider(), 5, retries=3)
    assert ([each.partial.text for each in errors], second.opens) == (["a"] * 5, 0)


@pytest.mark.parametrize("at_once", [1, 40])
async def test_a_retry_goes_to_a_member_that_the_call_has_not_tried(at_once):
    async with MemoryPool(Member("a", busy()), Member("b", busy()), Member("c")) as pool:
        assert await answers(pool.provider(), 40, at_once, retries=2) == ["c"] * 40


@pytest.mark.parametrize("error", [busy(), busy(3), busy(60), refused(401)], ids=repr)
async def test_and_at_once_whatever_the_error(error):
    async with MemoryPool(Member("a", error), Member("b", thinks=0)) as pool:
        began = now()
        assert await answers(pool.provider(), 10, at_once=10, retries=1) == ["b"] * 10
        assert now() == began


async def test_once_all_are_tried_it_waits_for_the_first_retryable_one_to_be_due():
    members = Member("a", busy(9)), Member("b", refused(401)), Member("c", busy(3), thinks=0)
    async with MemoryPool(*members) as pool:
        began, call = now(), asyncio.create_task(answer(pool.provider(), retries=9))
        await asyncio.sleep(1)
        members[2].error = None
        assert (await call, now() - began) == ("c", about(3))
    assert [each.opens for each in members] == [1, 1, 2]


async def test_with_no_retryable_error_it_stops_when_all_are_tried():
    members = Member("a", refused(401)), Member("b", refused(403))
    async with MemoryPool(*members) as pool:
        assert (await answer(pool.provider(), retries=9)).status == 401
    assert [each.opens for each in members] == [1, 1]


async def test_closing_ends_the_wait_for_a_retry_after():
    async with MemoryPool(Member("a", busy(25))) as pool:
        call = await waiting(answer(pool.provider(), retries=5))
        await asyncio.sleep(1)
        began = now()
    assert ((await call).reason, now()) == ("disconnected", began)


async def test_an_open_goes_only_to_a_member_that_lists_its_ref():
    async with MemoryPool(Member("old"), Member("old")) as pool:
        await pool.add(Member("new", models=["fake/x", "added"]))
        assert await answers(pool.provider("added"), 20, at_once=5) == ["new"] * 20


async def test_a_pool_offers_what_its_live_members_offer_or_what_they_last_did():
    async def models():
        return sorted(each.model for each in await resolver.catalog())

    async with MemoryPool(stable := Member("stable")) as pool:
        resolver = Resolver([pool])
        canary = await pool.add(Member("canary", models=["trial"]))
        trial = pool.provider("trial")
        assert (await models(), await answer(pool.provider())) == (["trial", "x"], "stable")
        canary.transport.abort()
        await canary.connection.wait_gone()
        assert (await models(), await answer(pool.provider())) == (["x"], "stable")
        assert "no member that is up offers plugin/demo/trial" in str(await answer(trial))
        with pytest.raises(UnknownProviderError):
            pool.provider("trial")
        stable.transport.abort()
        await stable.connection.wait_gone()
        assert await models() == ["x"]


@pytest.mark.parametrize("head_start", range(4))
async def test_opens_that_cross_a_members_leaving_move_at_no_cost(head_start):
    summaries = []
    async with MemoryPool(leaving := Member("a"), Member("b"), on_done=summaries.append) as pool:
        held = await pool.provider().stream(asking())
        calls = asyncio.create_task(answers(pool.provider(), 10, at_once=10))
        await turns(head_start)
        leaving.session.drain()
        assert set(await calls) <= {"a", "b"} and (await held.collect()).text == "a"
    assert [(each.attempt, each.error) for each in summaries] == [(1, None)] * 11


async def test_a_member_that_is_only_thinking_answers_its_probes_and_stays():
    async with MemoryPool(member := Member("late", thinks=200)) as pool:
        member.connection.fail_if_silent_for(30)
        assert await answer(pool.provider()) == "late"
