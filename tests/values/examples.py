"""One of each public value, using only what 0.1.0 had."""

import seqlane
from seqlane import Chunk, Message, Tool, ToolCall


def examples():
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
    return {type(value).__name__: value for value in values}
