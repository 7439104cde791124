"""A receiver that notes what it hears."""

import asyncio


class Recorder:
    def __init__(self, transport):
        self.data = bytearray()
        self.drains = 0
        self.causes = []
        self._heard = asyncio.Event()
        transport.start(self)

    def received(self, data):
        assert not self.causes
        self.data += data
        self._heard.set()

    def drained(self):
        self.drains += 1
        self._heard.set()

    def lost(self, cause):
        self.causes.append(cause)
        self._heard.set()

    async def until(self, condition):
        while not condition():
            self._heard.clear()
            await self._heard.wait()

    async def cause(self):
        await self.until(lambda: self.causes)
        await asyncio.sleep(0)
        [cause] = self.causes
        return cause
