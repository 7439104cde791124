"""Other chunks, and `collect()`.

The host's CPU for chunks that are not plain prose, and its CPU and memory for a whole reply.
"""

import json
import sys
import time
import zlib

import pytest

from . import hosts, texts
from .harness import column, contenders, interleaved, scaled
from .memory import Growth
from .sidecars import frames
from .workloads import compact, stream_ids

HOSTS = contenders(seqlane=hosts.ours, msgspec=hosts.msgspec_for_any_chunk)
[STREAM_ID] = stream_ids(1)
CALL = {"id": "call_1", "name": "write_file", "arguments": ""}
TOKEN_KINDS = ["prompt", "completion", "total", "cacheHit", "cacheMiss", "reasoning"]


def pieces(count, size, emoji=True):
    text = texts.short_words(emoji)
    starts = (n * size % (len(text) - size) for n in range(scaled(count)))
    return [text[start : start + size] for start in starts]


def argument_deltas():
    for n in range(scaled(30_000)):
        chunk = {"type": "tool_call_args_delta", "toolCall": CALL, "argChars": n + 1}
        yield chunk, n + 1 + len(CALL["name"])


def usages():
    for n in range(scaled(20_000)):
        yield {"type": "usage", "usage": {f"{kind}Tokens": n for kind in TOKEN_KINDS}}, n


def tool_calls():
    for piece in pieces(250, 64_000):
        arguments = json.dumps({"content": piece}, ensure_ascii=False)
        yield {"type": "tool_call", "toolCall": CALL | {"arguments": arguments}}, len(arguments)


def prose():
    for piece in pieces(50_000, 256):
        yield {"type": "text", "text": piece}, len(piece)


async def weigh(stream, kind):
    """Read some fields of each chunk. The total is that of the weights yielded above."""
    total = 0
    async for chunk in stream:
        if kind == "delta":
            total += chunk.arg_chars + len(chunk.tool_call.name)
        elif kind == "usage":
            total += chunk.usage.total_tokens
        else:
            total += len(chunk.tool_call.arguments if kind == "call" else chunk.text)
    return total


def replaying(path, chunks, **unknown_fields):
    """The command of a sidecar that sends these chunks."""
    with path.open("wb") as file:
        for seq, chunk in enumerate(chunks, 1):
            params = {"streamId": STREAM_ID, "seq": seq, "chunk": chunk}
            frame = {"jsonrpc": "2.0", "method": frames.CHUNK, "params": params, **unknown_fields}
            file.write(compact(frame).encode() + b"\n")
        file.write(frames.end(STREAM_ID.encode(), len(chunks)))
    return hosts.canned("file", path, 1)


async def cpu_a_chunk(host, sidecar, kind, count, total):
    async with host(sidecar) as open_streams:
        began = time.process_time()
        assert await weigh(*await open_streams([STREAM_ID]), kind) == total
        return (time.process_time() - began) * 1e6 / count


async def collecting(host, sidecar, checksum):
    """Milliseconds of CPU, and the peak's growth in bytes."""
    async with host(sidecar) as open_streams:
        growth, began = Growth(), time.process_time()
        [stream] = await open_streams([STREAM_ID])
        reply = await stream.collect()
        figures = (time.process_time() - began) * 1e3, growth.peak()
    assert zlib.crc32(reply.text.encode()) == checksum
    return figures


# kind: (title, chunks with their weights, fields that no host knows, floor)
CHUNKS = {
    "delta": ("Tool-call argument deltas", argument_deltas, {}, 0.7),
    "usage": ("Usage", usages, {}, 0.9),
    "call": ("Tool calls of 64 KB", tool_calls, {}, 1.5),
    "unknown": ("256 B of text and an unknown field", prose, {"trace": "on"}, 1.5),
}
# name: (title, chunks, characters in each, the most memory as a multiple of the reply's UTF-8)
REPLIES = {
    "ascii": ("40 MB of ASCII in 4 KiB chunks", 10_000, 4096, 1.3),
    # One emoji makes the whole `str` four bytes to the character.
    "emoji": ("32 MB with emoji in 256 B chunks", 125_000, 256, 4.6),
}


@pytest.mark.parametrize("kind", CHUNKS)
def test_cpu_for_a_chunk(benchmark, report, tmp_path, kind):
    title, make_chunks, unknown_fields, floor = CHUNKS[kind]
    chunks, weights = zip(*make_chunks(), strict=True)
    sidecar = replaying(tmp_path / "frames", chunks, **unknown_fields)
    arguments = sidecar, kind, len(chunks), sum(weights)
    jobs = {name: (cpu_a_chunk, host, *arguments) for name, host in HOSTS.items()}
    report.costs(title, interleaved(benchmark, jobs), "µs/chunk", floor)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", REPLIES)
def test_collect(benchmark, report, tmp_path, name):
    title, count, size, most_memory = REPLIES[name]
    parts = pieces(count, size, emoji=name == "emoji")
    sidecar = replaying(tmp_path / "frames", [{"type": "text", "text": part} for part in parts])
    utf8 = "".join(parts).encode()
    jobs = {each: (collecting, host, sidecar, zlib.crc32(utf8)) for each, host in HOSTS.items()}
    results = interleaved(benchmark, jobs)
    report.costs(f"`collect()`, {title}", column(results, 0), "ms")
    peak = max(column(results, 1)["seqlane"]) / len(utf8)
    case = f"`collect()`, {title}: peak memory over size"
    report.figure(case, peak, "times", at_most=most_memory)
