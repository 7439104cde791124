"""Small hosts that speak raw frames to a `Session`, in the test's own event loop."""

import asyncio
import contextlib
import itertools
import json
import time

from seqlane import Limits
from seqlane.serve import Server
from seqlane.serve._session import Session

from ..children.strict import check_message, verb
from ..transport.memory import memory_pair

EXTENSIONS = ["options", "metadata", "errors", "credit", "events", "runs"]
# These hosts read each chunk from a frame of its own.
OURS = {"extensions": EXTENSIONS[:-1], "maxFrameBytes": 8 << 20}
OPEN = "extension/provider/stream/open"
CANCEL = "extension/provider/stream/cancel"
CATALOG = "extension/provider/catalog"


def line(method, params, **fields):
    message = {"jsonrpc": "2.0", **fields, "method": method, "params": params}
    return json.dumps(message).encode() + b"\n"


def hello(*capabilities):
    version = {"protocolVersion": "2", "protocolId": "reasonix.extension.v2"}
    return version | {"manifest": {"capabilities": ["providers", *capabilities]}}


def opening(stream_id="s", prompt="hi", request=(), **fields):
    messages = [{"role": "user", "content": prompt}]
    request = {"messages": messages, "tools": [], "maxTokens": 0} | dict(request)
    params = {"streamId": stream_id, "providerRef": "plugin/p/x", "request": request, "seqBase": 1}
    return params | fields


class Host:
    """Offers seqlane's extensions, and keeps all that it reads."""

    capabilities = ("seqlane/1",)

    def __init__(self, transport):
        self.transport = transport
        self.writes = []
        self.messages = []
        self.methods = {}
        self._ids = itertools.count(1)
        self._answers = {}
        self._streams = {}
        self._unfinished = b""
        self._changed = asyncio.Event()
        transport.start(self)

    def wrote(self, data):
        """Sees each of the sidecar's writes as it is made."""
        self.writes.append(data)

    def received(self, data):
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        for message in map(json.loads, lines):
            self.messages.append(message)
            if "streamId" in message.get("params", ()):
                params = message["params"]
                self._streams.setdefault(params["streamId"], []).append(params)
            elif "id" in message:
                self._answers[message["id"]] = message
        self._changed.set()

    def drained(self):
        pass

    def lost(self, cause):
        pass

    async def until(self, condition):
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    def notify(self, method, **params):
        self.transport.send(line(method, params))

    def grant(self, limit, stream_id="s"):
        self.notify("seqlane/credit", streamId=stream_id, limit=limit)

    def request(self, method, params):
        self.methods[call_id := next(self._ids)] = method
        self.transport.send(line(method, params, id=call_id))
        return call_id

    async def answer(self, call_id):
        await self.until(lambda: call_id in self._answers)
        message = self._answers[call_id]
        return message["result"] if "result" in message else message["error"]

    async def call(self, method, **params):
        return await self.answer(self.request(method, params))

    async def open(self, *arguments, **fields):
        return await self.call(OPEN, **opening(*arguments, **fields))

    async def settle(self):
        """Let the sidecar do all that it can without the host."""
        for _ in range(10):
            await self.call(CATALOG)

    def frames(self, stream_id="s"):
        return self._streams.get(stream_id, [])

    def text(self, stream_id="s"):
        chunks = [each["chunk"] for each in self.frames(stream_id) if "chunk" in each]
        return "".join(chunk.get("text", "") for chunk in chunks)

    async def end(self, stream_id="s"):
        """The end's optional fields, once the numbering has been checked."""
        await self.until(lambda: any("lastSeq" in each for each in self.frames(stream_id)[-1:]))
        *chunks, end = self.frames(stream_id)
        assert sorted({each["seq"] for each in chunks}) == list(range(1, end["lastSeq"] + 1))
        return {key: value for key, value in end.items() if key not in ("streamId", "lastSeq")}


class GoHost(Host):
    """Offers nothing, refuses unknown fields, and fails once 256 notifications are queued."""

    capabilities = ()
    QUEUE_FRAMES = 256
    FRAMES_A_SECOND = 4500

    def __init__(self, transport):
        super().__init__(transport)
        self.deepest_queue = 0
        self._queued = 0
        self._last_write = time.monotonic()

    def wrote(self, data):
        # Timed as they are written, so that a slow test machine cannot bunch frames up.
        super().wrote(data)
        now = time.monotonic()
        worked_off = (now - self._last_write) * self.FRAMES_A_SECOND
        self._queued, self._last_write = max(self._queued - worked_off, 0), now
        for frame in data.splitlines():
            self.deepest_queue = max(self.deepest_queue, self._queued + 1)
            self._queued += 1 + len(frame) // 4096

    def check(self):
        assert self.deepest_queue <= self.QUEUE_FRAMES
        for message in self.messages:
            check_message(message, 2, verb({"method": self.methods.get(message.get("id"), "")}))


@contextlib.asynccontextmanager
async def hosting(handler, kind=Host, *, announcing=OURS, limits=None, pushes=False, **descriptor):
    """A host that has shaken hands with a session that serves `handler`."""
    server = Server("p", "1", limits=limits or Limits())
    (server.push_provider if pushes else server.provider)("x", **descriptor)(handler)
    near, far = memory_pair()
    host, send = kind(near), far.send
    far.send = lambda data: (host.wrote(data), send(data))
    host.session = Session(server.service, far)
    host.running = asyncio.create_task(host.session.run())
    try:
        host.hello = await host.call("extension/initialize", **hello(*host.capabilities))
        host.notify("extension/initialized", **{"seqlane": announcing} if kind is Host else {})
        yield host
    finally:
        near.abort()
        await host.running
        await host.session.aclose()
    if kind is GoHost:
        host.check()


def yielding(*items):
    """A provider that yields `items`, and raises any that is an exception."""

    async def reply(call):
        for item in items:
            if isinstance(item, BaseException):
                raise item
            yield item

    return reply


class Endless:
    """A provider that never waits, and counts what it has yielded."""

    def __init__(self, text="x" * 1000):
        self.text = text
        self.yielded = {}
        self.closed = []

    async def __call__(self, call):
        try:
            for self.yielded[call.stream_id] in itertools.count(1):
                yield self.text
        finally:
            self.closed.append(call.stream_id)
