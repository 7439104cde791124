"""Binary frames between a real host and sidecar, and against peers written from the docs."""

import json
import shlex
import struct
import sys
import zlib

import pytest

from seqlane import Message, Request, Sidecar, Tool, ToolCall

from ..host.peer import accept, connected, end
from ..serve.hosts import OPEN, OURS, Host, hosting, opening, yielding
from ..support import ask, assert_interrupted, provider_of

WITH_RUNS = OURS | {"extensions": [*OURS["extensions"], "runs"]}
ECHO = """if True:
    import ast, seqlane
    server = seqlane.serve.Server("demo", "1")
    @server.provider("fake/x")
    async def reply(call):
        if call.request.max_tokens:
            for text in ast.literal_eval(call.request.messages[0].content):
                yield text
        else:
            yield ascii(call.request)
    server.run()
"""


def echo(**options):
    return Sidecar("demo", [sys.executable, "-c", ECHO], **options)


def binary_frame(text, index):
    head = struct.pack("<2sIII", b"\0\xff", len(text), len(index), zlib.crc32(text + index))
    return head + struct.pack("<I", zlib.crc32(head)) + text + index


def run(call, seq, *texts):
    encoded = [text.encode() for text in texts]
    head = struct.pack("<QQHH", call["params"]["streamNumber"], seq, 0, len(texts))
    return binary_frame(
        b"".join(encoded), head + struct.pack(f"<{len(texts)}I", *map(len, encoded))
    )


async def test_any_text_arrives_chunk_for_chunk():
    texts = [
        "",
        "a",
        'say "hi"\\\n\0',
        "ÿ漢🙂",
        "x" * 40_000,
        "é" * 2_000_000,
        "\ud83d",
        "\ude42",
        "z",
    ]
    async with echo() as sidecar:
        request = Request([Message("user", ascii(texts).replace("\\xe9", "é"))], max_tokens=1)
        async with provider_of(sidecar).stream(request) as stream:
            assert [chunk.text async for chunk in stream] == [*texts[:-3], "", "🙂", "z"]


async def test_a_request_with_long_strings_everywhere_arrives_as_it_was():
    long, half = 'a "quoted"\n漢🙂 ' * 2000, "\ud83d" * 600
    call = ToolCall("id", "name", long)
    request = Request(
        [
            Message("user", long, images=["i" * 600, "j" * 20_000]),
            Message("assistant", half, tool_calls=[call]),
        ],
        tools=[Tool("name", long, {long: [0, 5], "plain": "p" * 20_000})],
        response_format="f" * 600,
        options={"stop": [long]},
        metadata={"note": long},
    )
    async with echo() as sidecar:
        reply = await (await provider_of(sidecar).stream(request)).collect()
    assert reply.text == ascii(request)


async def test_on_frame_shows_binary_frames_as_redacted_text():
    lines, prompt = [], ascii(["Hi\n", "zebra-quilt"]) + " " * 600
    async with echo(on_frame=lines.append, secrets=["zebra-quilt"]) as sidecar:
        await ask(sidecar, prompt)
    [request] = [line for line in lines if "stream/open" in line]
    assert '"content":[0,623]' in request and "with the text" in request
    shown = " ".join(line for line in lines if line.startswith("< run of stream 0 from seq"))
    assert r'"Hi\n"' in shown and '"[REDACTED]"' in shown and "zebra" not in "".join(lines)


async def test_a_host_reads_runs_that_are_laid_out_as_documented_in_any_order():
    def reply(call):
        return (
            accept(call) + run(call, 3, "c", "é") + run(call, 1, "a", "b", "repeat") + end(call, 4)
        )

    async with connected(WITH_RUNS, open=reply) as peer:
        assert await peer.ask() == "abcé"


async def test_a_damaged_frame_interrupts_the_connection_after_the_text_before_it():
    def reply(call):
        return accept(call) + run(call, 1, "good") + run(call, 2, "text").replace(b"text", b"tExt")

    async with connected(WITH_RUNS, open=reply) as peer:
        await assert_interrupted(
            await peer.open(), "disconnected", ["good"], "damaged binary frame"
        )


async def test_a_sidecar_refuses_a_range_outside_the_frame_and_leaves_after_a_damaged_one():
    def request(call_id, content):
        message = {
            "jsonrpc": "2.0",
            "id": call_id,
            "method": OPEN,
            "params": opening(prompt=content),
        }
        return binary_frame("é".encode(), json.dumps(message).encode())

    async with hosting(yielding(), Host, announcing=WITH_RUNS) as host:
        for call_id, content in enumerate([[0, 1], [0, 3], [2, 0], [0], ["a", "b"]], 100):
            host.transport.send(request(call_id, content))
            assert (await host.answer(call_id))["data"]["reason"] == "invalid_params"
        host.transport.send(request(200, [0, 2]).replace(b"user", b"usex"))
        await host.running


async def test_a_wrapper_between_host_and_sidecar_still_sees_the_output(tmp_path):
    copy = tmp_path / "output"
    command = f"{shlex.join([sys.executable, '-c', ECHO])} | tee {copy}"
    async with Sidecar("demo", ["sh", "-c", command]) as sidecar:
        assert (await ask(sidecar, "['seen', ' by tee']")).text == "seen by tee"
    assert b"seen" in copy.read_bytes()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is offered the socket")
async def test_what_a_wrapper_prints_beside_a_running_sidecar_harms_no_reply():
    noise = "(while printf 'noise '; do sleep 0.001; done) &"
    command = f"{noise} exec {shlex.join([sys.executable, '-c', ECHO])}"
    texts = ["x" * 100_000] * 40
    async with Sidecar("demo", ["sh", "-c", command]) as sidecar:
        assert (await ask(sidecar, ascii(texts))).text == "".join(texts)
