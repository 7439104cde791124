"""Workers and hosts in the test's own loop, each with a NATS client of its own."""

import asyncio
import contextlib
import re

import pytest

import seqlane
from seqlane.serve import Server

from ..support import asking, provider_of, until
from ..virtual import VirtualLoop, block_loop, real_waits
from .broker import SERVER

nats = pytest.importorskip("nats")
if SERVER is None:
    pytest.skip("nats-server is not installed", allow_module_level=True)


def pieces(count, size):
    return [f"{index:é>{size}}" for index in range(count)]


class Worker:
    """A worker whose reply is chosen by the prompt.

    The prompts are `who`, `hold`, `pieces COUNT SIZE` and `fail TEXT`, and any other is echoed.
    `hold` and `later COUNT SIZE` wait for `release`.
    """

    def __init__(self, nc, label, models, plugin_id="demo", version="1", **options):
        self.nc, self.label = nc, label
        self.server = Server(plugin_id, version, **options)
        for model in models:
            self.server.provider(model)(self._reply)
        self.release = asyncio.Event()
        self.opens = self.running = self.yielded = 0

    async def _reply(self, call):
        self.opens += 1
        self.running += 1
        try:
            match (prompt := call.request.messages[-1].content).split(" ", 2):
                case ["who"]:
                    yield self.label
                case ["hold"]:
                    yield self.label
                    await self.release.wait()
                    yield "released"
                case ["pieces" | "later" as kind, count, size]:
                    if kind == "later":
                        await self.release.wait()
                    for piece in pieces(int(count), int(size)):
                        self.yielded += 1
                        yield piece
                case ["fail", text]:
                    raise seqlane.ProviderFailedError(text, code="no", status=400)
                case _:
                    yield prompt
        finally:
            self.running -= 1

    async def stop(self):
        self.task.cancel()
        await asyncio.wait([self.task])
        assert self.task.cancelled() or self.task.result() is None


class Cluster(contextlib.AsyncExitStack):
    """Makes clients, workers and hosts on one broker, and closes them all at its exit."""

    def __init__(self, broker):
        super().__init__()
        self.broker = broker
        # What nats-py has reported.
        self.errors = []
        self.clients = []
        if isinstance(asyncio.get_running_loop(), VirtualLoop):
            self.enter_context(real_waits())

    async def pass_time(self, seconds, is_broker_up=True):
        """Advance a virtual clock, and let the packets of each tick get their answers."""
        for _ in range(int(seconds * 4)):
            block_loop(0.25)
            await asyncio.sleep(0.001)
            for nc in self.clients * 3 * is_broker_up:
                if nc.is_connected:
                    await nc.flush()

    async def client(self, servers=None, **options):
        async def note(error):
            self.errors.append(error)

        options |= {"error_cb": note, "reconnect_time_wait": 0.05, "max_reconnect_attempts": -1}
        nc = await nats.connect(servers or self.broker.url, **options)
        self.clients.append(nc)
        self.push_async_callback(nc.close)
        return nc

    async def worker(self, label="a", nc=None, serving=None, models=("fake/x",), **options):
        worker = Worker(nc or await self.client(), label, models, **options)
        services = self._services()
        serve = seqlane.nats.serve(worker.server, worker.nc, **serving or {})
        worker.task = asyncio.create_task(serve)
        self.push_async_callback(worker.stop)
        await until(lambda: self._services() - services or worker.task.done())
        return worker

    async def remote(self, nc=None, plugin_id="demo", workers=0, **options):
        """Start a `Remote`, and wait for that many `workers`: `start` waits for only one."""
        remote = seqlane.nats.Remote(nc or await self.client(), plugin_id, **options)
        await self.enter_async_context(remote)
        await until(lambda: remote.workers >= workers)
        return remote

    def _services(self):
        """The workers' services, by id, as one may leave while another comes."""
        return {
            each for each in self.broker.subjects() if re.fullmatch(r"\$SRV\.STATS\..+\..+", each)
        }


class Tap:
    """Stands between a client and the network. It loses each message for which `drops` is true."""

    def __init__(self, nc):
        self.messages = []
        self.dropped = 0
        self.drops = lambda payload: False
        self._publish, nc.publish = nc.publish, self._pass_on

    def drop_one(self, containing):
        def drops(payload):
            if containing in payload:
                self.drops = lambda payload: False
            return containing in payload

        self.drops = drops

    async def _pass_on(self, subject, payload=b"", **options):
        if self.drops(payload):
            self.dropped += 1
        else:
            self.messages.append((subject, payload))
            await self._publish(subject, payload, **options)


async def open_on(remote, prompt, **options):
    return await provider_of(remote).stream(asking(prompt), **options)


async def held(remote):
    """A stream that stays open, and the label of its worker."""
    stream = await open_on(remote, "hold")
    return stream, (await anext(stream)).text
