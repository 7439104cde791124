"""Tries an open again, for as long as the caller has seen nothing of the reply."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable

from .._streams.stream import Stream
from .._values.errors import StreamError
from .backoff import backoff
from .opener import Attempt

_FIRST_BACKOFF = 0.05
_LONGEST_BACKOFF = 5.0
# A caller would rather hear of a longer delay than wait for it.
_LONGEST_RETRY_AFTER = 30.0


async def open_until_ready(
    open_once: Callable[[Attempt], Awaitable[Stream]], attempt: Attempt, retries: int
) -> Stream:
    crashes = 0
    while True:
        try:
            return await _ready(await open_once(attempt))
        except StreamError as error:
            crashes += attempt.sent and error.reason == "disconnected"
            delay = error.retry_after
            # A request that two sidecars have died of is probably the cause.
            gives_up = attempt.number > retries or crashes > 1
            if gives_up or not error.retryable or (delay or 0) > _LONGEST_RETRY_AFTER:
                raise
        if delay is None:
            delay = backoff(attempt.number, _FIRST_BACKOFF, _LONGEST_BACKOFF)
        await asyncio.sleep(delay)
        attempt = dataclasses.replace(attempt, number=attempt.number + 1, sent=False)


async def _ready(stream: Stream) -> Stream:
    try:
        await stream.ready()
    except BaseException:
        stream.cancel()
        raise
    return stream
