"""One of each public value and error for each release, using only what that release had."""

from dataclasses import replace

import seqlane
from seqlane import Chunk, Message, Tool, ToolCall


def of_0_1_0():
    call = ToolCall("c1", "ls", "{}", "sig")
    usage = seqlane.Usage(prompt_tokens=1, total_tokens=3, finish_reason="stop")
    reply = seqlane.Reply(text="é", reasoning="r", signature="s", tool_calls=(call,), usage=usage)
    request = seqlane.Request(
        [Message("user", "hi", images=["data:,"]), reply.to_message()],
        tools=[Tool("ls", "lists", {"type": "object"})],
        temperature=0.5,
        max_tokens=9,
        response_format="json_object",
    )
    stats = seqlane.StreamStats(
        chunks=1,
        bytes=2,
        repeats=3,
        reordered=4,
        peak_backlog_bytes=5,
        first_chunk_seconds=None,
        duration_seconds=6.0,
    )
    values = [
        reply,
        seqlane.OpenParams(stream_id="s", provider_ref="plugin/a/b", request=request),
        seqlane.Descriptor(ref="plugin/a/b", efforts=["low"], vision=True),
        seqlane.Limits(window=7, shutdown_timeout=2.0),
        seqlane.Summary(stream_id="s", error=None, usage=usage, stats=stats),
        seqlane.RouterStats(
            opened=1,
            completed=2,
            failed=3,
            interrupted=4,
            evicted=5,
            repeats=6,
            unknown_streams=7,
            bad_frames=8,
            noise_lines=9,
            backlog_bytes=10,
        ),
        seqlane.ChunkType.TEXT,
        seqlane.ChunkError("provider_failed", "no"),
        Chunk("tool_call", tool_call=call),
    ]
    cut = seqlane.StreamInterruptedError(
        "cut", reason="gap", stream_id="s", plugin_id="a", delivered=2
    )
    cut.partial = reply
    errors = [
        cut,
        seqlane.ProviderFailedError("no", reason="declined"),
        seqlane.SidecarError("refused", reason="internal"),
        seqlane.UnknownProviderError("unknown"),
        seqlane.ProviderConflictError("both"),
    ]
    return {type(each).__name__: each for each in values + errors}


def of_0_2_0():
    before = of_0_1_0()
    request = replace(
        before["OpenParams"].request,
        tools=[Tool("ls", "lists", {"type": "object"}, strict=True)],
        options={"stop": ["x"]},
        metadata={"tenant": "t"},
    )
    failed = seqlane.ProviderFailedError("no", code="quota", status=429, retry_after=2.0)
    changed = [
        replace(before["OpenParams"], request=request),
        replace(before["Limits"], read_ahead_bytes=8),
        replace(before["RouterStats"], suspect_frames=11),
        replace(before["Summary"], plugin_id="a", ref="plugin/a/b", metadata={"a": "b"}, attempt=2),
        failed,
    ]
    return before | {type(each).__name__: each for each in changed}


def of_0_3_0():
    before = of_0_2_0()
    usage = seqlane.Usage(
        prompt_tokens=1,
        completion_tokens=2,
        total_tokens=3,
        cache_hit_tokens=4,
        cache_miss_tokens=5,
        reasoning_tokens=6,
        finish_reason="length",
    )
    event = Chunk("event", '{"a":1}', name="ping")
    reply = replace(before["Reply"], usage=usage, events=(event,))
    request = replace(
        before["OpenParams"].request,
        messages=[Message("user", "hi", layout='{"form":1}')],
        tools=[Tool("ls", "lists", {"type": "object"}, strict=True, layout='{"form":2}')],
        layout='{"form":3}',
    )
    cut = seqlane.StreamInterruptedError("cut", reason="gap", delivered=2, retry_after=1.0)
    cut.partial = reply
    changed = [
        usage,
        event,
        reply,
        replace(before["OpenParams"], request=request),
        replace(before["Summary"], usage=usage),
        cut,
        seqlane.UnknownReplyError("unknown"),
    ]
    return before | {type(each).__name__: each for each in changed}


def of_0_4_0():
    before = of_0_3_0()
    usage = replace(before["Usage"], cache_write_tokens=2)
    reply = replace(before["Reply"], usage=usage, signed_blocks=((1, "s"),))
    refused = seqlane.ProviderFailedError("no", code="too_long", status=403)
    refused.type, refused.param, refused.body = "invalid_request_error", "input", {"more": [1]}
    refused.is_about_request, refused.public_message = True, "Too long"
    refused.partial = seqlane.Reply(text="half", finish_reason="length")
    changed = [
        usage,
        reply,
        replace(before["Summary"], usage=usage, model="m", headers={"x-request-id": "r"}),
        refused,
        seqlane.BadRequestError("bad"),
    ]
    return before | {type(each).__name__: each for each in changed}


RELEASES = {"0.1.0": of_0_1_0, "0.2.0": of_0_2_0, "0.3.0": of_0_3_0, "0.4.0": of_0_4_0}
