"""An event loop on a virtual clock, for tests that are marked `virtual_time`.

The clock stands still while anything can run, and then jumps to the next timer. So a test takes
no time to wait, and its timers fire in the same order on any machine.
"""

import asyncio
import contextlib
import selectors
import time


class _Clock(selectors.DefaultSelector):
    """A selector that keeps the time. Where a loop would wait in it, the time jumps ahead."""

    now = 1000.0
    jumps = True

    def select(self, timeout=None):
        if self.jumps and timeout is not None:
            ready = super().select(0)
            if not ready:
                self.now += timeout
            return ready
        began = time.monotonic()
        try:
            return super().select(timeout)
        finally:
            self.now += time.monotonic() - began


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.clock = _Clock()
        super().__init__(self.clock)

    def time(self):
        return self.clock.now

    async def shutdown_default_executor(self, *timeout):
        with real_waits():
            await super().shutdown_default_executor(*timeout)


new_event_loop = VirtualLoop


def block_loop(seconds):
    """Moves the clock on while nothing runs, as `time.sleep` would on a real loop."""
    asyncio.get_running_loop().clock.now += seconds


@contextlib.contextmanager
def real_waits():
    """Makes the clock follow real time, while the test waits for another process or thread."""
    clock = asyncio.get_running_loop().clock
    before, clock.jumps = clock.jumps, False
    try:
        yield
    finally:
        clock.jumps = before
