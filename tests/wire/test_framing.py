"""Bytes into `feed`: lines, text and frames that are wrong."""

import json

import pytest

from seqlane import Chunk, Limits, Router, ToolCall

from ..support import assert_interrupted, chunk_frame, end_frame, frame, read_all, text

RPC = b'{"jsonrpc":"2.0","id":1,"result":{}}'
DEEP = "[" * 100_000 + "]" * 100_000


def fed(data, piece=None, **limits):
    router = Router("demo", limits=Limits(**limits))
    stream, piece = router.open("s"), piece or len(data)
    others = [
        line for at in range(0, len(data), piece) for line in router.feed(data[at : at + piece])
    ]
    return router, stream, others


def raw_text(seq, content):
    return chunk_frame("s", seq, "@").replace(b"@", content)


@pytest.mark.parametrize("piece", [None, 1])
async def test_banners_boms_and_crlf(piece):
    lines = [
        b"\xef\xbb\xbf" + chunk_frame("s", 1, "a"),
        b"hello\n",
        b" \t\n",
        b'{"level":"info"}\n',
    ]
    lines += [b"\xef\xbb\xbf" + RPC + b"\n", b" " + chunk_frame("s", 2, "b"), end_frame("s", 2)]
    router, stream, others = fed(b"".join(lines).replace(b"\n", b"\r\n"), piece)
    assert await read_all(stream) == (["a", "b"], None)
    assert (others, router.stats.noise_lines) == ([b"hello", b'{"level":"info"}', RPC], 2)


@pytest.mark.parametrize("piece", [None, 1])
@pytest.mark.parametrize(
    ("wire", "expected"),
    [
        ("数据🙂é".encode(), "数据🙂é"),
        ("a\u2028b\u2029c\x85d\ufeff".encode(), "a\u2028b\u2029c\x85d\ufeff"),
        (b"a\xffb\xe6\x95", "a\ufffdb\ufffd"),
        (rb"\ud83d\ude42 \ude42 \ud83d x", "🙂 \ufffd \ufffd x"),
        (rb"password=hunter2 \u001b[0m\u0000", "password=hunter2 \x1b[0m\x00"),
    ],
)
async def test_content_is_exact_but_for_what_is_not_unicode(wire, expected, piece):
    _, stream, _ = fed(raw_text(1, wire) + end_frame("s", 1), piece)
    assert await read_all(stream) == ([expected], None)


@pytest.mark.parametrize("through_wire", [True, False])
@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (["a\ud83d", "\ude42b"], ["a", "🙂b"]),
        (["\ud83d", "", "\ude42\ud83d", "\ude42"], ["", "", "🙂", "🙂"]),
        (["a\ud83d", "b"], ["a", "\ufffdb"]),
        (["\ud83d", "\ud83d", "\ude42"], ["", "\ufffd", "🙂"]),
        (["\ude42a"], ["\ufffda"]),
        (["a\ud83d"], ["a", "\ufffd"]),
    ],
)
async def test_surrogate_halves_meet_after_reordering(sent, expected, backwards, through_wire):
    router = Router()
    stream = router.open("s")
    for seq, content in sorted(enumerate(sent, 1), reverse=backwards):
        if through_wire:
            router.feed(chunk_frame("s", seq, content))
        else:
            router.route_chunk("s", seq, text(content))
    router.route_end("s", len(sent))
    assert await read_all(stream) == (expected, None)


async def test_a_half_waits_for_its_own_type_and_is_not_stood_in_for_after_a_cut():
    data = chunk_frame("s", 1, "a\ud83d") + chunk_frame("s", 2, "r\ud83d", type="reasoning")
    router, stream, _ = fed(data + chunk_frame("s", 3, "\ude42"))
    router.disconnect()
    await assert_interrupted(stream, "disconnected", after=["a", "r", "🙂"])


async def test_unknown_types_fields_nulls_and_depth_are_tolerated():
    unknown = {"type": "image", "text": 7, "error": {}}
    data = chunk_frame("s", 1, "a", future="@", usage=None).replace(b'"@"', DEEP.encode())
    data += frame("chunk", streamId="s", seq=2, chunk=unknown, generation=2**64 - 1)
    data += raw_text(3, b'overridden","text":"b') + end_frame("s", 3, error=None, huge=10**400)
    first, second, third = [chunk async for chunk in fed(data)[1]]
    assert (first, third) == (text("a"), text("b"))
    assert (second.type, json.loads(second.raw)) == ("unknown", unknown)


@pytest.mark.parametrize(
    "bad",
    [
        *(chunk_frame("s", seq) for seq in (0, -1, 2.0, "2", None, True, 2**63, 10**400)),
        *(end_frame("s", last_seq) for last_seq in (-1, 1.0, None, 2**63)),
        end_frame("s", 1, interrupted="yes"),
        end_frame("s", 1, error={"message": "private"}),
        *(frame("chunk", streamId="s", seq=2, chunk=each) for each in (None, [], "private", {})),
        *(chunk_frame("s", 2, content) for content in (5, ["private"], [104, 105])),
        chunk_frame("s", 2, type="usage"),
        chunk_frame("s", 2, type="usage", usage={"totalTokens": -1}),
        chunk_frame("s", 2, type="error"),
        chunk_frame("s", 2, error={"code": "provider_failed", "message": "private"}),
        chunk_frame("s", 2, type="tool_call", toolCall={"id": " ", "name": "private"}),
        chunk_frame("s", 2).replace(b'"2.0"', b'"1.0"'),
        raw_text(2, b"private\t"),
        raw_text(2, rb"private\x"),
        chunk_frame("s", 2, "private")[:-6] + b"\n",
        chunk_frame("s", 2).replace(b'"chunk":', b'\xff"chunk":'),
        chunk_frame("s", 2)[:-1] + b"private\n",
    ],
    ids=lambda line: repr(line[62:][-50:]),
)
async def test_an_invalid_frame_interrupts_only_the_stream_that_it_names(bad):
    router, stream, _ = fed(chunk_frame("s", 1, "a"))
    bystander = router.open("b")
    assert router.feed(bad + chunk_frame("b", 1, "fine") + end_frame("b", 1)) == []
    assert "private" not in str(await assert_interrupted(stream, "bad_frame", after=["a"]))
    assert (await read_all(bystander), router.stats.bad_frames) == ((["fine"], None), 1)


@pytest.mark.parametrize("name", ["\x01", "\x7f", "\u200b", " t "])
async def test_a_tool_call_that_python_accepts_is_valid_on_the_wire(name):
    call = {"id": name, "name": name, "arguments": "{}"}
    _, stream, _ = fed(chunk_frame("s", 1, type="tool_call", toolCall=call) + end_frame("s", 1))
    assert [chunk.tool_call async for chunk in stream] == [ToolCall(**call)]


@pytest.mark.parametrize("blank", ["", "\x1c\x1f", "\x85\xa0", "\u2028\u3000"])
async def test_a_tool_call_that_python_refuses_is_a_bad_frame(blank):
    with pytest.raises(ValueError, match="name"):
        ToolCall("c", blank)
    data = chunk_frame("s", 1, type="tool_call", toolCall={"id": "c", "name": blank})
    await assert_interrupted(fed(data)[1], "bad_frame")


async def test_the_largest_seqs_are_valid_and_out_of_reach():
    await assert_interrupted(fed(chunk_frame("s", 2**63 - 1))[1], "window")
    await assert_interrupted(fed(end_frame("s", 2**63 - 1), gap_timeout=0.01)[1], "gap")


async def test_a_broken_frame_that_names_no_stream_is_returned_and_leaves_a_gap():
    data = b"\xff" + chunk_frame("s", 1) + frame("chunk", seq=1) + end_frame("s", 1)
    router, stream, others = fed(data, gap_timeout=0.01)
    assert len(others) == router.stats.noise_lines == 2
    await assert_interrupted(stream, "gap")


@pytest.mark.parametrize(
    ("right", "wrong", "saying"),
    [
        (b"extension/provider/", b"", "the method of a chunk"),
        (b'{"jsonrpc"', b'{"id":1,"jsonrpc"', "notification"),
        (b'"text":', b'"content":', 'its text in "text"'),
        (b'"text",', b'"Text",', "the chunk types"),
        (b'"lastSeq"', b'"Error":"no","lastSeq"', "the keys of an end"),
    ],
)
async def test_a_suspect_frame_ends_the_stream_that_it_names(right, wrong, saying):
    rest = (chunk_frame("s", 2, "b") + end_frame("s", 2)).replace(right, wrong, 1)
    router, stream, _ = fed(chunk_frame("s", 1, "a") + rest)
    texts, error = await read_all(stream)
    assert (texts, error.reason) == (["a", "b"] if b"Error" in wrong else ["a"], "bad_frame")
    assert saying in str(error)
    assert (router.stats.suspect_frames, router.stats.bad_frames) == (1, 1)


async def test_a_suspect_frame_that_names_no_stream_is_only_counted():
    slip = chunk_frame("s", 1, "a").replace(b"streamId", b"stream_id")
    router, stream, _ = fed(slip + end_frame("s", 0))
    assert await read_all(stream) == ([], None)
    assert (router.stats.suspect_frames, router.stats.noise_lines) == (1, 1)


async def test_a_change_of_layout_within_a_read_loses_nothing():
    usual = [chunk_frame("s", seq, str(seq)) for seq in range(1, 6)]
    usual[1] = json.dumps(json.loads(usual[1]), sort_keys=True).encode() + b"\n"
    usual[3] = chunk_frame("s", 4, "4", index=0)
    router, stream, _ = fed(b"".join(usual) + end_frame("s", 5))
    assert (await read_all(stream), router.stats.suspect_frames) == ((list("12345"), None), 0)


@pytest.mark.parametrize("piece", [None, 7])
async def test_the_frame_limit_is_per_line_and_includes_the_lf(piece):
    fits, over = chunk_frame("s", 1, "x" * 100), chunk_frame("s", 2, "x" * 101)
    data = fits * 3 + RPC + b"\n" + over + RPC + b"\n"
    router, stream, others = fed(data, piece, max_frame_bytes=len(fits))
    saying = f"{len(over)} bytes exceeds Limits.max_frame_bytes={len(fits)}"
    await assert_interrupted(stream, "disconnected", ["x" * 100], saying)
    assert (others, router.connected) == ([RPC], False)


async def test_an_endless_line_is_refused_as_soon_as_it_is_too_long():
    router, stream, _ = fed(b"x" * ((8 << 20) - 1), 4096)
    assert router.connected
    router.feed(b"x")
    await assert_interrupted(stream, "disconnected", saying="max_frame_bytes=8388608")


async def test_a_frame_of_megabytes_arrives_whole_from_small_reads():
    content = "é" + "x" * 7_000_000
    _, stream, _ = fed(chunk_frame("s", 1, content) + end_frame("s", 1), 64)
    assert await read_all(stream) == ([content], None)


async def test_disconnect_routes_a_whole_last_frame_but_not_half_of_one():
    for cut, reason in [(1, None), (3, "disconnected")]:
        router, stream, _ = fed(chunk_frame("s", 1, "a") + end_frame("s", 1)[:-cut])
        router.disconnect()
        texts, error = await read_all(stream)
        assert (texts, error and error.reason) == (["a"], reason)


async def test_feed_frame_takes_whole_messages_of_any_layout_and_type():
    router = Router(limits=Limits(max_frame_bytes=400))
    stream = router.open("s")
    pretty = json.dumps(json.loads(chunk_frame("s", 2, "b", type="reasoning")), indent=2)
    messages = [chunk_frame("s", 1, "a")[:-1], pretty, memoryview(chunk_frame("s", 3, "c"))]
    assert [router.feed_frame(each) for each in [*messages, RPC, b""]] == [True] * 3 + [False] * 2
    assert await anext(stream.batches()) == [text("a"), Chunk("reasoning", "b"), text("c")]
    assert router.feed(bytearray(RPC + b"\n")) == [RPC]
    assert not router.feed_frame(chunk_frame("s", 4, "x" * 400))
    await assert_interrupted(stream, "disconnected", saying="max_frame_bytes")
