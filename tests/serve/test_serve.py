"""`seqlane.serve`, under our own host and under a strict one."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time
import zlib

import pytest

import seqlane
from seqlane import Chunk, Message, Request, Resolver, Sidecar, Tool, ToolCall

from ..children.strict import check_message, verb
from ..support import CHILDREN, KEY, REF, ask, asking, assert_hides, provider_of, read_all

SERVED = [sys.executable, str(CHILDREN / "served.py")]


def served(**options):
    return Sidecar("demo", SERVED, env={"PYTHONUNBUFFERED": "", "MY_KEY": "plainwords"}, **options)


class StrictHost:
    def __init__(self, child):
        self.child = child

    def send(self, method, **fields):
        self.child.stdin.write(
            json.dumps({"jsonrpc": "2.0", "method": method} | fields).encode() + b"\n"
        )
        self.child.stdin.flush()

    def receive(self, answering=None):
        line = self.child.stdout.readline()
        assert len(line) <= 8 << 20
        check_message(message := json.loads(line), 1, answering)
        return message

    def call(self, method, **params):
        """The result or the error's reason, after any frames of streams."""
        self.send(f"extension/{method}", id=1, params=params)
        while "id" not in (message := self.receive(method.rpartition("/")[2])):
            pass
        return message.get("result") or message["error"]["data"]["reason"]

    def initialize(self, version):
        return self.call(
            "initialize", protocolVersion=version, protocolId=f"reasonix.extension.v{version}"
        )

    def open(self, prompt, stream_id="s", ref="plugin/served/fake/x", seq_base=1):
        request = {"messages": [{"role": "user", "content": prompt}], "tools": [], "maxTokens": 0}
        params = {
            "streamId": stream_id,
            "providerRef": ref,
            "request": request,
            "seqBase": seq_base,
        }
        return self.call("provider/stream/open", **params)

    def rest_of_stream(self):
        frames = [self.receive()]
        while verb(frames[-1]) != "end":
            frames.append(self.receive())
        return [frame["params"] for frame in frames]


@contextlib.contextmanager
def strict_host(version="2"):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(SERVED, env=os.environ | {"PYTHONUNBUFFERED": ""}, **pipes) as child:
        host = StrictHost(child)
        assert host.call("provider/catalog") == "protocol_error"
        assert [host.initialize(each) for each in ("3", "2.0")] == [
            "unsupported_version",
            "protocol_error",
        ]
        assert host.initialize(version)["protocolVersion"] == version
        host.send("extension/initialized", params={})
        yield host
        child.stdin.close()
        child.stdout.read()
    assert child.returncode == 0


@pytest.mark.parametrize("version", ["1", "2"])
def test_frames_pass_a_strict_host_and_stray_output_stays_off_the_wire(version):
    with strict_host(version) as host:
        [descriptor] = host.call("provider/catalog")["providers"]
        assert (descriptor["model"], descriptor["contextWindow"]) == ("x", 8192)
        assert host.open("rich", seq_base=5) == {"accepted": True}
        *chunks, end = host.rest_of_stream()
        assert ([each["seq"] for each in chunks], end) == (
            [5, 6, 7, 8],
            {"streamId": "s", "lastSeq": 8},
        )
        assert host.call("shutdown", timeoutMillis=5000) == {"accepted": True}
        assert host.child.stderr.read() == b"printed before run()\na stray print\na stray child\n"


def test_bad_requests_are_refused_with_the_protocols_reasons():
    with strict_host() as host:
        assert host.initialize("2") == "protocol_error"
        assert host.call("other") == "unknown_method"
        assert host.call("provider/stream/open", streamId="s") == "invalid_params"
        assert host.open("hi", ref="plugin/served/absent") == "provider_failed"
        assert host.call("provider/stream/cancel", streamId="s") == {"cancelled": False}
        assert [host.open("slow open") for _ in range(2)] == [{"accepted": True}, "protocol_error"]


def test_text_too_large_for_a_frame_is_split():
    with strict_host() as host:
        host.open("large")
        chunks = [params["chunk"] for params in host.rest_of_stream()[:-1]]
    assert "".join(chunk["text"] for chunk in chunks) == "\0🙂" * 3_000_000
    assert [chunk.get("signature") for chunk in chunks] == [None] * (len(chunks) - 1) + ["s"]


def test_a_full_pipe_slows_the_generator_and_a_cancel_still_gets_through():
    with strict_host() as host:
        host.open("endless")
        time.sleep(0.3)  # Time in which an unslowed generator would yield thousands of chunks.
        assert host.call("provider/stream/cancel", streamId="s") == {"cancelled": True}
        end = host.rest_of_stream()[-1]
        assert (end["interrupted"], end["lastSeq"] < 500) == (True, True)


@pytest.mark.parametrize("prompt", ["slow open", "endless"])
async def test_a_cancel_closes_the_generator(prompt):
    async with served() as sidecar:
        async with provider_of(sidecar).stream(asking(prompt)):
            await sidecar.catalog()
        while prompt not in json.loads((await ask(sidecar, "notes")).text)["closed"]:
            await asyncio.sleep(0)
    assert sidecar.returncode == 0


@pytest.mark.one_loop
async def test_a_thousand_cancels_take_no_more_round_trips_than_one():
    async with served() as sidecar:
        opens = (provider_of(sidecar).stream(asking("slow open")) for _ in range(1000))
        streams = await asyncio.gather(*opens)
        await sidecar.catalog()
        for stream in streams:
            stream.cancel()
        for _ in range(3):
            notes = json.loads((await ask(sidecar, "notes")).text)
    assert notes["closed"].count("slow open") == 1000


@pytest.mark.one_loop
async def test_a_tool_call_that_the_generator_could_make_reaches_the_host():
    async with served() as sidecar:
        for call in (ToolCall("\x01", "t"), ToolCall("c", "\x7f"), ToolCall("\u200b", " t ")):
            reply = await ask(sidecar, f"Chunk('tool_call', tool_call={call!r})")
            assert list(reply.tool_calls) == [call]


async def test_the_generator_gets_the_request_as_it_was_sent():
    turn = Message("assistant", tool_calls=[ToolCall("c", "f")], images=["data:,"])
    tools = [Tool("f", "", {"default": None})]
    request = Request(
        [turn, Message("user", "request")], tools=tools, response_format="json_object"
    )
    async with served(protocol_version=1) as sidecar:
        stream = await Resolver([sidecar]).resolve(REF, effort="low").stream(request)
        assert (await stream.collect()).text == repr(("x", "low", request))


@pytest.mark.parametrize(
    ("expression", "retryable", "saying"),
    [
        (
            f"throw(OSError('denied {KEY} plainwords'))",
            False,
            "OSError: denied [REDACTED] [REDACTED]",
        ),
        ("throw(seqlane.ProviderFailedError(''))", False, "ProviderFailedError"),
        ("throw(seqlane.StreamInterruptedError('upstream cut'))", True, "upstream cut"),
        ("throw(asyncio.CancelledError())", True, "interrupted"),
        ("Chunk('error', error=seqlane.ChunkError('provider_interrupted', 'cut'))", True, "cut"),
        ("b'bytes'", False, "yields str or Chunk, not bytes"),
        (
            "Chunk('tool_call', tool_call=ToolCall('c', 'f', 'x' * 9_000_000))",
            False,
            "does not fit",
        ),
    ],
)
@pytest.mark.one_loop
async def test_what_goes_wrong_in_a_generator_ends_its_stream_alone(expression, retryable, saying):
    async with served() as sidecar:
        texts, error = await read_all(await provider_of(sidecar).stream(asking(expression)))
        assert (texts, error.reason, error.retryable) == (["a"], "provider", retryable)
        assert saying in str(error)
        assert_hides(error, KEY)
        assert (await ask(sidecar, "'b'")).text == "ab"


def test_the_sidecar_redacts_for_itself():
    with strict_host() as host:
        host.open(f"throw(ValueError('{KEY}'))")
        assert host.rest_of_stream()[-1]["error"] == "ValueError: [REDACTED]"
        host.call("shutdown", timeoutMillis=5000)
        assert host.child.stderr.read().endswith(b"ValueError: [REDACTED]\n\n")


def test_mistakes_in_registering_are_named():
    async def returns(call):
        return "text"

    server = seqlane.serve.Server("demo", "1.0")
    with pytest.raises(TypeError, match="yield"):
        server.provider("a")(returns)
    with pytest.raises(TypeError, match="context_windw"):
        server.provider("a", context_windw=1)
    server.provider("a")(print)
    with pytest.raises(ValueError, match="already"):
        server.provider("a")(print)


def test_with_nothing_on_stdin_it_exits_quietly():
    result = subprocess.run(SERVED, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    assert (result.returncode, b"Traceback" in result.stderr) == (0, False)


async def test_an_errors_details_reach_our_own_host():
    raising = "throw(seqlane.StreamInterruptedError('busy', code='c', status=529, retry_after=2))"
    async with served() as sidecar:
        _, error = await read_all(await provider_of(sidecar).stream(asking(raising)))
    assert (error.retryable, error.code, error.status, error.retry_after) == (True, "c", 529, 2)


@pytest.mark.one_loop
async def test_the_demo_shuffles_a_long_reply_and_ends_one_that_is_cancelled():
    command = [sys.executable, "-m", "seqlane.demo", "--reply-bytes=1000000"]
    async with Sidecar("demo", command) as sidecar:
        (await provider_of(sidecar).stream(asking())).cancel()
        checksum = int((await ask(sidecar, "checksum")).text)
        stream = await provider_of(sidecar).stream(asking())
        text = (await stream.collect()).text
    assert (zlib.crc32(text.encode()), sidecar.returncode) == (checksum, 0)
    assert min(stream.stats.reordered, stream.stats.repeats) > 0


@pytest.mark.one_loop
async def test_the_demo_keeps_to_its_credit():
    command = [sys.executable, "-m", "seqlane.demo", "--reply-bytes=300000"]
    limits = seqlane.Limits(read_ahead_bytes=8 << 10, max_stream_bytes=64 << 10)
    async with Sidecar("demo", command, limits=limits) as sidecar:
        stream = await provider_of(sidecar).stream(asking())
        checksum = int((await ask(sidecar, "checksum")).text)
        text = "".join([chunk.text async for chunk in stream])
    assert zlib.crc32(text.encode()) == checksum


BLOCKING = """
import ctypes, os, sys, seqlane

server = seqlane.serve.Server("demo", "1")

@server.provider("fake/x")
async def reply(call):
    go_on = os.open(sys.argv[1], os.O_RDWR)
    for burst in (1, 3, 50):
        for _ in range(burst):
            yield "token"
        # Blocks the loop, and keeps the GIL, until the host has read the whole burst.
        ctypes.PyDLL(None).read(go_on, ctypes.create_string_buffer(1), 1)

server.run()
"""


async def test_a_generator_that_blocks_still_streams_its_tokens(tmp_path):
    os.mkfifo(fifo := tmp_path / "go_on")
    async with Sidecar("demo", [sys.executable, "-c", BLOCKING, fifo]) as sidecar:
        stream = await provider_of(sidecar).stream(asking())
        for burst in (1, 3, 50):
            assert [(await anext(stream)).text for _ in range(burst)] == ["token"] * burst
            fifo.write_text(".")
        assert [chunk async for chunk in stream] == []


async def test_an_event_reaches_a_host_that_has_agreed():
    event = 'Chunk("event", "two\\nlines", name="délta")'
    async with served() as sidecar:
        assert (await ask(sidecar, event)).events == (Chunk("event", "two\nlines", name="délta"),)
