"""The virtual clock that other tests rely on."""

import asyncio
import time

import pytest

from .virtual import block_loop, real_waits

pytestmark = pytest.mark.virtual_time


async def test_the_clock_moves_only_to_the_next_timer_or_by_a_block():
    loop = asyncio.get_running_loop()
    began, fired = loop.time(), []
    for delay in (3600, 0.5, 7):
        loop.call_later(delay, lambda: fired.append(loop.time() - began))
    time.sleep(0.001)
    await asyncio.sleep(1)
    block_loop(10)
    await asyncio.sleep(4000)
    assert fired == [0.5, 11, 3600]


async def test_a_real_wait_is_not_jumped_over():
    with real_waits():
        await asyncio.wait_for(asyncio.to_thread(time.sleep, 0.01), 60)
