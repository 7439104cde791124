"""Each side with its own kind, and with a strict peer that knows no extension, as Go's are.

A puppet dies of any field that it does not know, and `GoHost` checks all that it has read.
"""

import asyncio
import dataclasses
import os
import sys

import pytest

from seqlane import Limits, Pool, Sidecar, SidecarError, Tool
from seqlane._transport import ChildTransport

from ..children.flood import plan, text_of
from ..serve.hosts import CANCEL, OPEN, GoHost, hello, opening
from ..support import CHILDREN, ask, asking, interrupted, provider_of, puppet, report_of

pytestmark = pytest.mark.one_loop

FLOW_CONTROL = Limits(read_ahead_bytes=4096)
WITH_METADATA = dataclasses.replace(asking("x" * 20_000), metadata={"tenant": "t"})
OPTIONS = [{"options": {"seed": 1}}, {"tools": [Tool("f", "", {}, strict=True)]}]


@pytest.mark.parametrize("version", [1, 2])
async def test_a_strict_sidecar_sees_nothing_new_whatever_the_host_uses(version):
    summaries = []
    options = {"limits": FLOW_CONTROL, "protocol_version": version, "on_done": summaries.append}
    async with Pool(lambda: puppet(**options)) as pool:
        [sidecar], provider = pool.sidecars, provider_of(pool)
        async with provider.stream(WITH_METADATA, retries=1, first_chunk_timeout=30) as stream:
            assert (await stream.collect()).text == "x" * 20_000
        for fields, name in zip(OPTIONS, ["seed", "strict"], strict=True):
            with pytest.raises(SidecarError, match=name) as caught:
                await provider.stream(dataclasses.replace(asking(), **fields), retries=1)
            assert caught.value.reason == "unsupported_option"
        async with provider.stream(asking("stall")):
            assert not await pool.drain(0)
        assert await report_of(sidecar) == ["open", "open", "cancel"]
    assert (sidecar.returncode, summaries[0].metadata) == (0, {"tenant": "t"})


async def test_a_sidecar_with_a_queue_of_256_frames_is_never_made_to_fill_it():
    """The Go SDK goes silent for good when its output backs up, so the host must keep reading."""
    script = """
        import queue
        frames = queue.Queue(256)
        def pump():
            while True:
                write(frames.get())
        def on_open(call):
            write(accept(call))
            for seq in range(1, 2001):
                frames.put(chunk(call, seq, "x" * 1000), timeout=10)
            frames.put(end(call, 2000), timeout=10)
        spawn(pump)
    """
    async with puppet(script, limits=FLOW_CONTROL) as sidecar:
        unread = await provider_of(sidecar).stream(asking())
        assert len((await ask(sidecar)).text) == len((await unread.collect()).text) == 2_000_000


async def test_new_with_new_carries_options_metadata_and_error_details():
    argv = [sys.executable, CHILDREN / "served.py"]
    request = dataclasses.replace(asking("request"), metadata={"tenant": "t"})
    request = dataclasses.replace(request, **OPTIONS[0], **OPTIONS[1])
    raising = "throw(seqlane.StreamInterruptedError('no', code='c', status=429, retry_after=2))"
    async with Sidecar("demo", argv, limits=FLOW_CONTROL) as sidecar:
        async with provider_of(sidecar).stream(request) as stream:
            assert (await stream.collect()).text == repr(("x", "", request))
        with interrupted("provider") as caught:
            await ask(sidecar, raising)
    error = caught.value
    assert (error.code, error.status, error.retry_after) == ("c", 429, 2)


class GoHostOfAChild(GoHost):
    def __init__(self, log):
        """The child notes its writes in `log`, as a reader's times would depend on the load."""
        timed = f"""
import runpy, time
from seqlane._transport import StdioTransport
log, send = open({str(log)!r}, "w", buffering=1), StdioTransport.send
def timed_send(self, data):
    print(time.monotonic(), len(data), file=log)
    send(self, data)
StdioTransport.send = timed_send
from seqlane.serve._session import Session
init = Session.__init__  # With no pipe of its own, it writes everything through the transport.
Session.__init__ = lambda self, service, transport, lost, pipe: init(self, service, transport, lost)
runpy.run_path({str(CHILDREN / "flood.py")!r}, run_name="__main__")
"""
        env = os.environ | {"REASONIX_PLUGIN_NAME": "p"}
        argv = [sys.executable, "-c", timed]
        self.gone, self.output, self._log = asyncio.Event(), b"", log
        super().__init__(ChildTransport(argv, env, None, shutdown_timeout=5, on_stderr=print))

    def received(self, data):
        self.output += data
        super().received(data)

    def lost(self, cause):
        self.gone.set()

    def replay_queue(self):
        offset = queued = last = 0
        for now, count in map(str.split, self._log.read_text().splitlines()):
            data = self.output[offset : (offset := offset + int(count))]
            queued, last = max(queued - (float(now) - last) * self.FRAMES_A_SECOND, 0), float(now)
            queued += data.count(b"\n") + len(data) // 4096
            self.deepest_queue = max(self.deepest_queue, queued)
        assert offset == len(self.output)


async def test_a_serve_child_keeps_a_strict_host_within_its_queue(tmp_path):
    plans = {"tokens": plan(1000, 4), "deltas": plan(600, kind="tool_call_args_delta")}
    plans |= {"cut": plan(1, then="interrupt"), "endless": plan(10**9)}
    plans |= {f"short{n}": plan(3, 4) for n in range(300)}
    host = GoHostOfAChild(tmp_path / "writes")
    try:
        await host.call("extension/initialize", **hello())
        host.notify("extension/initialized")
        for stream_id, prompt in plans.items():
            host.request(OPEN, opening(stream_id, prompt, providerRef="plugin/p/fake/x"))
        assert (await host.end("tokens"), host.text("tokens")) == ({}, text_of(1000, 4))
        assert await host.end("cut") == {"error": "planned", "interrupted": True}
        await host.call(CANCEL, streamId="endless")
        for stream_id in plans:
            await host.end(stream_id)
        assert len(host.frames("deltas")) == 601
        await host.call("extension/shutdown", timeoutMillis=1000)
    finally:
        host.transport.close()
        await host.gone.wait()
    host.replay_queue()
    host.check()
    assert host.transport.returncode == 0
