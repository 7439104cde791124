"""Recordings of the real Go SDK, replayed through `Sidecar` by a child that checks our half."""

import contextlib
import itertools

import pytest

import seqlane
from seqlane import Chunk, Message, Request, Resolver, Sidecar, Tool, ToolCall

from ..support import REF, ROOT, asking, assert_hides, assert_interrupted, child, read_all, text


def recorded(name, version=2, plugin_id="demo"):
    path = ROOT / "tests" / "data" / "transcripts" / f"{name}.jsonl"
    return Sidecar(plugin_id, child("replay", path, version), protocol_version=version)


@contextlib.asynccontextmanager
async def replay(name, ref=REF, effort=None, version=2):
    """Gives the resolver, and a function that opens a stream with the recording's next id."""
    ids = (f"es_{number:024}" for number in itertools.count(1))
    async with recorded(name, version, ref.split("/")[1]) as sidecar:
        resolver = Resolver([sidecar])
        provider = resolver.resolve(ref, effort=effort)
        yield resolver, lambda request: provider.stream(request, stream_id=next(ids))
    assert (sidecar.returncode, sidecar.stderr_tail) == (0, "")


async def test_all_chunk_types():
    earlier_call = ToolCall("call_0", "bash", "{}", "ts-0")
    reasoning = {"reasoning_content": "because", "reasoning_signature": "rs"}
    messages = [
        Message("system", "sys"),
        Message("user", "look", images=["data:image/png;base64,AA=="]),
        Message("assistant", "prev", tool_calls=[earlier_call], **reasoning),
        Message("tool", "ok", tool_call_id="call_0", name="bash"),
        Message("user", "all"),
    ]
    tools = [Tool("bash", "run", {"type": "object"})]
    request = Request(
        messages, tools=tools, temperature=0.5, max_tokens=128, response_format="json_object"
    )
    async with replay("all_chunk_types", effort="high") as (resolver, open_stream):
        full, bare = await resolver.catalog()
        chunks = [chunk async for chunk in await open_stream(request)]

    assert bare == seqlane.Descriptor(ref="plugin/demo/fake/bare")
    assert (full.display_name, full.efforts) == ("Scripted <demo>", ("low", "high"))
    assert (full.output_per_million, full.warn_on_missing_tool_call_reasoning) == (2, True)
    counts = {"prompt": 11, "completion": 7, "total": 18, "cache_miss": 11, "reasoning": 2}
    counts = {f"{name}_tokens": count for name, count in counts.items()}
    assert chunks == [
        Chunk("reasoning", "thinking"),
        Chunk("reasoning", signature="sig-123"),
        text("Listing files."),
        text(""),
        Chunk("tool_call_start", tool_call=ToolCall("call_1", "bash")),
        Chunk("tool_call_args_delta", tool_call=ToolCall("call_1", "bash"), arg_chars=7),
        Chunk("tool_call", tool_call=ToolCall("call_1", "bash", '{"cmd":"ls"}', "ts-1")),
        Chunk("usage", usage=seqlane.Usage(finish_reason="tool_calls", **counts)),
        Chunk("done"),
    ]


async def test_v1_handshake_catalog_and_stream():
    ref = "plugin/full-sidecar/fake/echo"
    async with replay("v1_handshake_catalog_stream", ref, version=1) as (resolver, open_stream):
        assert [each.ref for each in await resolver.catalog()] == [ref]
        reply = await (await open_stream(asking("hi"))).collect()
    assert (reply.text, reply.finish_reason) == ("fake-hello fake-world", "stop")
    assert reply.tool_calls == (ToolCall("call-1", "lookup", '{"query":"reasonix"}'),)


UNICODE = [
    "héllo 世界 مرحبا e\u0301",
    "🙂 👩\u200d💻",
    '<b class="x">a & b</b> it\'s',
    "lf\n cr\r tab\t bs\\ slash/",
    "nul\0 b\b f\f esc\x1b del\x7f",
    "ls\u2028 ps\u2029 nel\x85 bom\ufeff",
    "bad\ufffd\ufffd",
    "split\ufffd\ufffd",
    "\ufffd\ufffd",
    "real\ufffd",
    "",
]


@pytest.mark.parametrize(
    ("name", "prompt", "texts"),
    [
        ("empty_stream", "none", []),
        ("unicode", "unicode", UNICODE),
        ("unsupported_host_requests", "ui", ["ui failed: true, read failed: true"]),
    ],
)
async def test_complete_replies(name, prompt, texts):
    async with replay(name) as (_, open_stream):
        assert await read_all(await open_stream(asking(prompt))) == (texts, None)


@pytest.mark.parametrize(
    ("name", "prompt", "saying"),
    [
        ("error_chunk", "errorchunk", "provider rejected api_key="),
        ("failing_stream_invalid_chunk", "invalid", "produced an invalid chunk"),
    ],
)
async def test_failed_replies(name, prompt, saying):
    async with replay(name) as (_, open_stream):
        with pytest.raises(seqlane.ProviderFailedError, match=saying) as caught:
            await (await open_stream(asking(prompt))).collect()
    assert caught.value.partial.text == "partial"
    assert_hides(caught.value, "FAKE0000")


async def test_cancel_mid_stream():
    async with replay("cancel_mid_stream") as (_, open_stream):
        async with open_stream(asking("count 100 40")) as stream:
            ticks = [(await anext(stream)).text for _ in range(3)]
        assert ticks == ["tick 1 ", "tick 2 ", "tick 3 "]
        await assert_interrupted(stream, "cancelled")


async def test_crash_mid_stream():
    async with replay("crash_mid_stream") as (_, open_stream):
        stream = await open_stream(asking("crash"))
        await assert_interrupted(stream, "disconnected", ["partial"], "sidecar demo exited")


async def test_open_refused():
    async with replay("open_refused") as (_, open_stream):
        with pytest.raises(seqlane.ProviderFailedError, match="provider stream failed"):
            await open_stream(asking("refuse"))


async def test_a_strict_sidecars_refusal_passes_through():
    async with replay("strict_unknown_field") as (_, open_stream):
        for _ in range(2):
            with pytest.raises(seqlane.SidecarError, match="registered method schema") as caught:
                await open_stream(asking("count 1"))
            assert caught.value.reason == "invalid_params"


@pytest.mark.parametrize(
    ("name", "version", "reason"),
    [
        ("v1_sidecar_rejects_v2_fields", 2, "invalid_params"),
        ("v2_sidecar_rejects_v1_host", 1, "unsupported_version"),
    ],
)
async def test_the_wrong_version_fails_the_start_with_no_fallback(name, version, reason):
    sidecar = recorded(name, version)
    with pytest.raises(seqlane.SidecarError) as caught:
        await sidecar.start()
    assert (caught.value.reason, sidecar.alive) == (reason, False)
