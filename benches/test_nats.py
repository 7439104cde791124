"""NATS: a worker and a host, with nats-server between them on loopback."""

import statistics
import subprocess
import time
import zlib

import pytest

import seqlane
from tests.nats.broker import SERVER, Broker

from . import texts
from .harness import ROOT, command, in_turn, installed, once, scaled
from .memory import MB
from .sidecars.frames import PLUGIN_ID, REF

pytestmark = pytest.mark.skipif(
    not (SERVER and installed("nats")), reason="needs nats-server and nats-py"
)

REPLY_BYTES, CHUNK_BYTES = scaled(40 * MB), 256
REQUEST_BYTES = scaled(8 * MB)
PLAIN, TUNED = "a message a chunk", "a message a chunk, from a template"


def asking(prompt):
    return seqlane.Request([seqlane.Message("user", prompt)])


async def reply_speed(open_stream, reply):
    began = time.perf_counter()
    received = [piece async for piece in (await open_stream()).text()]
    seconds = time.perf_counter() - began
    assert "".join(received).encode() == reply
    return len(reply) / MB / seconds


async def request_milliseconds(provider, prompt):
    began = time.perf_counter()
    reply = await (await provider.stream(asking(prompt))).collect()
    seconds = time.perf_counter() - began
    assert reply.text == str(zlib.crc32(prompt.encode()))
    return seconds * 1000


async def measure(url):
    import nats

    router, reply = seqlane.Router(), texts.english(REPLY_BYTES)

    async def feed(message):
        router.feed_frame(message.data)

    async def open_plainly(subject):
        stream = router.open()
        await nc.publish(subject, stream.id.encode(), reply=inbox.subject)
        return stream

    async with await nats.connect(url) as nc, seqlane.nats.Remote(nc, PLUGIN_ID) as remote:
        inbox = await nc.subscribe(nc.new_inbox(), cb=feed)
        provider = seqlane.Resolver([remote]).resolve(REF)
        jobs = {
            "seqlane": (reply_speed, lambda: provider.stream(asking("")), reply),
            PLAIN: (reply_speed, lambda: open_plainly("plain.dumps"), reply),
            TUNED: (reply_speed, lambda: open_plainly("plain.template"), reply),
            "request": (request_milliseconds, provider, texts.english(REQUEST_BYTES).decode()),
        }
        return await in_turn(jobs, rounds=3)


def test_across_nats(benchmark, report):
    with Broker() as broker:
        argv = command("sidecars.nats_worker", broker.url, REPLY_BYTES, CHUNK_BYTES)
        with subprocess.Popen(argv, cwd=ROOT) as worker:
            try:
                results = once(benchmark, measure, broker.url)
            finally:
                worker.kill()
    for baseline in (PLAIN, TUNED):
        pair = {name: results[name] for name in ("seqlane", baseline)}
        report.speeds("A 40 MB reply in 256-byte chunks", pair, "MB/s", floor=5)
    report.figure("An 8 MB request and its answer", statistics.median(results["request"]), "ms")
