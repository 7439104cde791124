"""A virtual clock that only the test moves, so that no real child can be too slow for a timeout."""

import asyncio
import contextlib
import selectors

from ..virtual import block_loop, real_waits

_STEP = 0.01


@contextlib.asynccontextmanager
async def stopped_clock(client):
    """Enters a sidecar or a pool, in a test that is marked `virtual_time`.

    The clock runs again while it closes, since a system without pidfds polls for a child's exit.
    """

    def select(timeout):
        return selectors.DefaultSelector.select(clock, 0 if timeout == 0 else None)

    clock = asyncio.get_running_loop().clock
    clock.select = select
    with real_waits():
        async with client:
            try:
                yield client
            finally:
                del clock.select


async def pass_time(seconds):
    """In steps, with the loop's timers running in between."""
    for _ in range(round(seconds / _STEP)):
        block_loop(_STEP)
        await asyncio.sleep(0)
        await asyncio.sleep(0)
