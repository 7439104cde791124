"""The memory and the work that a sidecar, or a burst of requests, costs its host."""

import asyncio
import contextlib
import sys
import tracemalloc
import weakref

import pytest

from seqlane import Message, ProviderFailedError, Request, StreamError
from seqlane._redaction import Redactor

from ..support import (
    ask,
    asking,
    counted,
    no_collector,
    provider_of,
    puppet,
    report_of,
    tracing_memory,
    until,
)

MB = 1_000_000


def large_request():
    return Request([Message("user", "x" * MB), Message("user", "stall")])


async def test_opens_that_wait_to_be_sent_hold_no_copy_of_their_request():
    async with puppet() as sidecar:
        provider, request = provider_of(sidecar), large_request()
        with tracing_memory() as held:
            opens = [asyncio.create_task(provider.stream(request)) for _ in range(100)]
            await asyncio.sleep(0)
            copies = held() // MB
        for opening in opens:
            opening.cancel()
        await asyncio.wait(opens)
    assert copies <= 4


@pytest.mark.one_loop
@pytest.mark.parametrize("padding", [0, MB], ids=["large request", "large answer too"])
async def test_declined_opens_leave_nothing_large_to_the_collector(padding):
    script = f"def on_open(call): write(answer(call, accepted=False, padding='x' * {padding}))"
    async with puppet(script) as sidecar:
        with no_collector(), tracing_memory() as held:
            for _ in range(10):
                try:
                    await provider_of(sidecar).stream(large_request())
                except ProviderFailedError as error:
                    assert error.reason == "declined"
            await report_of(sidecar)
            assert held() < 2 * MB


@pytest.mark.parametrize(
    "failure",
    [
        "write(accept(call) + end(call, 0, error=PAGE))",
        "write(refusal(call, -32000, PAGE))",
        "print(PAGE, file=sys.stderr, flush=True); os._exit(1)",
    ],
    ids=["end", "refusal", "crash"],
)
async def test_streams_that_fail_together_are_redacted_once(failure, monkeypatch):
    script = f"PAGE = '<html>Bad gateway ' * 200\ndef on_open(call): {failure}"
    async with puppet(script) as sidecar:
        redactions = counted(monkeypatch, Redactor, "_spans")
        errors = await asyncio.gather(*(ask(sidecar) for _ in range(200)), return_exceptions=True)
    assert all("Bad gateway" in f"{error} {error.stderr}" for error in errors)
    assert 1 <= len(redactions) <= 6


async def test_python_does_not_walk_through_a_nested_line_of_noise():
    script = """
        def on_open(call):
            write(b'{"log":' + b"[" * 100_000 + b"]" * 100_000 + b"}\\n")
            echo(call)
    """
    events = []
    async with puppet(script) as sidecar:
        sys.setprofile(lambda frame, event, argument: events.append(event))
        try:
            await ask(sidecar)
        finally:
            sys.setprofile(None)
        assert sidecar.router.stats.noise_lines == 1
    assert events.count("call") + events.count("c_call") < 20_000


@pytest.mark.one_loop
@pytest.mark.parametrize(
    "reply",
    [
        "answer(call, accepted=False, padding=PADDING)",
        "answer(call, accepted=PADDING)",
        "refusal(call, -32000, 'no', reason='provider_failed', retryable=True, padding=PADDING)",
        "refusal(call, PADDING, PADDING, reason='provider_failed', retryable=True)",
    ],
)
async def test_no_objects_are_built_of_an_answers_padding(reply):
    async with puppet(f"PADDING = [[]] * 100_000\ndef on_open(call): write({reply})") as sidecar:
        with tracing_memory():
            with pytest.raises(ProviderFailedError):
                await ask(sidecar)
            _, peak = tracemalloc.get_traced_memory()
    assert peak < 2 * MB


@pytest.mark.parametrize("prompt", ["hi", "stall", "crash"])
async def test_a_connection_that_is_over_does_not_wait_for_the_collector(prompt):
    script = "def on_open(call): os._exit(1) if prompt(call) == 'crash' else echo(call)"
    with no_collector():
        async with puppet(script) as sidecar:
            with contextlib.suppress(StreamError):
                await provider_of(sidecar).stream(asking(prompt))
            table = weakref.ref(sidecar.router.table)
        del sidecar
        await until(lambda: table() is None)
