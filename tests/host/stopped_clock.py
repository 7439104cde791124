"""A virtual clock that only the test moves, so that no real child can be too slow for a timeout."""

import asyncio
import contextlib
import selectors

from ..virtual import block_loop

_STEP = 0.01


@contextlib.asynccontextmanager
async def stopped_clock():
    """For a test that is marked `virtual_time`."""

    def select(timeout):
        return selectors.DefaultSelector.select(clock, 0 if timeout == 0 else None)

    clock = asyncio.get_running_loop().clock
    clock.select = select
    try:
        yield
    finally:
        del clock.select


async def pass_time(seconds):
    """In steps, with the loop's timers running in between."""
    for _ in range(round(seconds / _STEP)):
        block_loop(_STEP)
        await asyncio.sleep(0)
        await asyncio.sleep(0)
