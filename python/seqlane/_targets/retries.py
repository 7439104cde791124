"""Tries an open again, for as long as the caller has seen nothing of the reply."""

import asyncio
from collections.abc import Awaitable, Callable

from .._connection.target import Call, Unsent
from .._streams.stream import Stream
from .._values.errors import StreamError
from .backoff import backoff

_FIRST_BACKOFF = 0.05
_LONGEST_BACKOFF = 5.0
# An error with a longer `retry_after` is raised, not waited out.
_LONGEST_RETRY_AFTER = 30.0


async def open_until_ready(
    open_once: Callable[[Call], Awaitable[Stream]], call: Call, retries: int
) -> Stream:
    has_crashed = False
    while True:
        try:
            return await _ready(await open_once(call))
        except Unsent as unsent:
            error, sent = unsent.error, False
        except StreamError as failure:
            error, sent = failure, True
        delay = error.retry_after
        can_retry = error.retryable and (delay or 0) <= _LONGEST_RETRY_AFTER
        # After a crash a request is resent at most once, as it may be the cause.
        if not can_retry or call.attempt > retries or (has_crashed and sent):
            try:
                raise error
            finally:
                del error
        has_crashed |= sent and error.reason == "disconnected"
        if delay is None:
            delay = backoff(call.attempt, _FIRST_BACKOFF, _LONGEST_BACKOFF)
        await asyncio.sleep(delay)
        call = call._replace(attempt=call.attempt + 1)


async def _ready(stream: Stream) -> Stream:
    try:
        await stream.ready()
    except BaseException:
        stream.cancel()
        raise
    return stream
