"""How long an endpoint may be silent, and what a client is sent meanwhile, on a virtual clock."""

import asyncio
import contextlib
import json

import pytest

from seqlane import Fallback, Limits, ProviderFailedError, StreamInterruptedError, sse

from ..support import complete
from ..virtual import real_waits
from .support import ASK, DONE, HI, REPLIES, ROLE, asked, connected, read, typed, whole

pytestmark = pytest.mark.virtual_time

PING, HEARTBEAT = b": ping\n\n", b": heartbeat\n"
ANSWER = b'{"choices": [{"finish_reason": "stop"}]}'


@contextlib.asynccontextmanager
async def called(body=ASK, dialect="chat", limits=None, **options):
    """A call that has reached its server: the task that reads it, and the server's side."""
    async with connected(dialect, limits=limits or Limits()) as pair:
        with real_waits():
            reading, exchange = await asked(*pair, body, **options)
        yield reading, exchange


async def repeat(exchange, piece, reading, seconds):
    """Sends `piece` every 100 s, for `seconds` or until the reader is done."""
    for _ in range(seconds // 100):
        exchange.write(piece)
        if (await asyncio.wait([reading], timeout=100))[0]:
            return


def now():
    return asyncio.get_running_loop().time()


@pytest.mark.parametrize(
    ("dialect", "ping"), [("chat", PING), ("chat", b"data: \n\n"), ("messages", typed("ping"))]
)
async def test_a_model_that_pings_may_think_far_longer_than_the_idle_timeout(dialect, ping):
    async with called(dialect=dialect) as (reading, exchange):
        exchange.begin()
        await repeat(exchange, ping, reading, 3400)
        exchange.write(*whole(dialect), b"")
        assert (await reading).error is None


async def test_pings_alone_hold_the_idle_timeout_off_for_an_hour_after_the_last_chunk():
    async with called() as (reading, exchange):
        exchange.begin()
        await repeat(exchange, PING, reading, 1000)
        exchange.write(HI)
        began = now()
        await repeat(exchange, PING, reading, 9000)
        assert ((await reading).error.reason, round(now() - began, -1)) == ("idle", 3600)


async def test_pings_do_not_hold_off_the_first_chunk_timeout():
    async with called(first_chunk_timeout=250) as (reading, exchange):
        exchange.begin()
        began = now()
        await repeat(exchange, PING, reading, 1000)
        assert ((await reading).error.reason, round(now() - began, -1)) == ("idle", 250)


@pytest.mark.parametrize(
    ("body", "has_head", "seconds"),
    [(ASK, False, 300), (ASK, True, 300), ({}, False, 600), ({}, True, 600)],
)
async def test_silence_is_allowed_for_longer_if_the_answer_is_not_streamed(body, has_head, seconds):
    async with called(body) as (reading, exchange):
        began = now()
        if has_head:
            exchange.begin()
        reason = (await reading).error.reason
        assert (reason, round(now() - began, -1)) == (
            "idle" if has_head else "open_timeout",
            seconds,
        )


async def test_an_answer_that_is_not_streamed_may_take_eight_minutes():
    async with called({}) as (reading, exchange):
        await asyncio.sleep(480)
        exchange.answer(ANSWER)
        assert (await reading).error is None


async def test_white_space_keeps_an_answer_that_is_not_streamed_alive():
    async with called({}) as (reading, exchange):
        exchange.begin()
        await repeat(exchange, b"\n ", reading, 2000)
        exchange.write(ANSWER, b"")
        assert (await reading).error is None


async def test_a_slow_start_is_a_200_with_heartbeats_and_the_fallback_goes_on_behind_them():
    async with connected() as (main, first), connected() as (spare, second):
        began = now()
        with real_waits():
            responding = asyncio.create_task(sse.respond(Fallback([first, second]).stream(ASK)))
            exchange = await main.request()
        status, headers, body = await responding
        assert (status, headers["content-type"][:17]) == (200, "text/event-stream")
        beats = [(await anext(body), now() - began) for _ in range(3)]
        assert [piece for piece, _ in beats] == [HEARTBEAT] * 3
        assert [round(time - beats[0][1]) for _, time in beats] == [0, 15, 30]
        with real_waits():
            exchange.answer(status=503)
            (await spare.request()).answer(ROLE, HI, DONE)
            assert b"".join([piece async for piece in body]) == ROLE + HI + DONE


async def test_a_failure_after_the_heartbeats_is_an_event_in_the_openings_dialect():
    async with connected("responses") as (server, endpoint):
        with real_waits():
            responding = asyncio.create_task(sse.respond(endpoint.stream(ASK)))
            exchange = await server.request()
        *_, body = await responding
        exchange.answer(b'{"error": {"message": "Too long.", "code": "long"}}', status=400)
        heartbeat, event = [piece async for piece in body]
    data = json.loads(event.removeprefix(b"event: error\ndata: "))
    assert (heartbeat, data["sequence_number"], data["error"]["message"]) == (
        HEARTBEAT,
        0,
        "Too long.",
    )


async def test_closing_a_body_that_only_has_heartbeats_stops_the_model():
    async with connected() as (server, endpoint):
        with real_waits():
            responding = asyncio.create_task(sse.respond(endpoint.stream(ASK)))
            exchange = await server.request()
        await (await responding)[2].aclose()
        await asyncio.wait_for(exchange.closed.wait(), 1)


async def test_the_status_waits_for_an_answer_that_is_not_streamed():
    async with connected() as (server, endpoint):
        with real_waits():
            responding = asyncio.create_task(sse.respond(endpoint.stream({})))
            exchange = await server.request()
        await asyncio.sleep(100)
        exchange.answer(status=503)
        assert (await responding)[0] == 503


async def test_the_status_waits_for_an_awaitable_that_is_no_opening():
    async def slow(error):
        await asyncio.sleep(100)
        if error:
            raise error
        return complete([])

    errors = [ProviderFailedError("no", status=400), StreamInterruptedError(), None]
    assert [(await sse.respond(slow(error)))[0] for error in errors] == [400, 502, 200]


async def test_a_background_job_is_started_once_and_its_id_is_delivered():
    created = REPLIES["responses"][0][0]
    async with connected("responses") as (server, endpoint):
        with real_waits():
            opening = endpoint.stream(ASK | {"background": True}, retries=2)
            reading = asyncio.create_task(read(opening))
            (await server.request()).break_off(created)
        result = await reading
        assert (result.events, result.error.retryable, len(server.connections)) == (
            [created],
            True,
            1,
        )
