"""A stream as the server-sent events of a chat completion."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

from .._core import ChatWriter, Chunk, dumps
from .._errors import ProviderFailedError
from .._events import event_stream
from .._stream import Stream
from .._values import ChunkType, ToolCall
from .._values.checks import check_type
from .._values.loose import as_object, as_objects
from .._wire.protocol import Json
from ._calls import write_call
from ._completion import head, read_event, write_finish_reason, write_usage
from ._content import signed_detail


def events(
    stream: Stream, *, model: str, include_usage: bool = False, heartbeat: float | None = 15.0
) -> AsyncGenerator[bytes, None]:
    """The stream as server-sent events, with a comment after each `heartbeat` seconds of silence.

    A failure becomes an error event. Closing the result cancels the stream, started or not.
    """
    writer = _CompletionWriter(check_type("stream", stream, Stream), model, include_usage)
    return event_stream(stream, stream.__aiter__(), heartbeat, writer.write, writer.end)


@dataclass
class _BegunCall:
    """What the client has had of a call."""

    index: int
    name: str
    pieces: list[str] = field(default_factory=list)
    size: int = 0


class _CompletionWriter:
    """Writes one reply's events. The core writes those of text and reasoning, which most are."""

    def __init__(self, stream: Stream, model: str, include_usage: bool) -> None:
        self._stream = stream
        self._include_usage = include_usage
        self._plain = ChatWriter()
        self._members = head(stream.id, "chat.completion.chunk", model)
        self._has_begun = False
        self._begun_calls: dict[str, _BegunCall] = {}
        self._custom_indexes: dict[str, int] = {}
        self._calls = self._signatures = 0
        self._endpoint_sends_details = False
        self._endpoints_usage: Json = {}

    def write(self, first: Chunk) -> bytes:
        """The events of `first`, and of the chunks that are ready after it."""
        if not self._has_begun:
            self._begin(read_event(first)[0] if first.type is ChunkType.EVENT else {})
        self._plain.write_ready(first, self._stream, self._write_other)
        return self._plain.take()

    def end(self) -> bytes:
        if not self._has_begun:
            self._begin({})
        usage = self._stream.usage
        reason = write_finish_reason(
            usage.finish_reason if usage else "", has_calls=self._calls > 0
        )
        # Clients would run a call that was begun and never finished.
        self._delta({}, "length" if self._begun_calls and reason == "tool_calls" else reason)
        if self._include_usage and (counts := write_usage(usage, self._endpoints_usage)):
            self._event(choices=[], usage=counts)
        self._plain.write_event(b"[DONE]")
        return self._plain.take()

    def _begin(self, members: Json) -> None:
        self._has_begun = True
        self._keep(members)
        self._delta({"role": "assistant", "content": ""})

    def _keep(self, members: Json) -> Json:
        """Keeps the members that every event repeats, such as a fingerprint. Returns the others."""
        self._members |= {name: each for name, each in members.items() if isinstance(each, str)}
        self._plain.set_members(dumps(self._members))
        return {name: each for name, each in members.items() if not isinstance(each, str)}

    def _write_other(self, chunk: Chunk) -> None:
        if chunk.type is ChunkType.EVENT:
            self._pass_on(*read_event(chunk))
        if chunk.signature and not self._endpoint_sends_details:
            # Clients join the strings of items that share an index, so each gets its own.
            detail = {"index": self._signatures} | signed_detail("", chunk.signature)
            self._delta({"reasoning_details": [detail]})
            self._signatures += 1
        if call := chunk.tool_call:
            if call.id not in self._begun_calls:
                self._begin_call(call)
            if chunk.type is ChunkType.TOOL_CALL:
                self._end_call(call)
            elif call.arguments:
                self._add_arguments(call, chunk.arg_chars)

    def _pass_on(self, members: Json, choices: list[Json]) -> None:
        self._endpoints_usage |= as_object(members.pop("usage", None))
        if members and (once := self._keep(members)):
            self._event(**once, choices=[{"index": 0, "delta": {}, "finish_reason": None}])
        for choice in choices:
            delta = as_object(choice.get("delta"))
            self._endpoint_sends_details |= bool(delta.get("reasoning_details"))
            for call in as_objects(delta.get("tool_calls")):
                key = str(call.get("index", call.get("id")))
                call["index"] = self._custom_indexes.setdefault(key, self._calls)
                self._calls = max(self._calls, call["index"] + 1)
            self._event(choices=[choice | {"index": 0, "delta": delta, "finish_reason": None}])

    def _begin_call(self, call: ToolCall) -> None:
        self._begun_calls[call.id] = _BegunCall(self._calls, call.name)
        function = {"name": call.name, "arguments": ""}
        self._call_delta(self._calls, id=call.id, type="function", function=function)
        self._calls += 1

    def _add_arguments(self, call: ToolCall, size_so_far: int) -> None:
        begun = self._begun_calls[call.id]
        if begun.size + len(call.arguments) == size_so_far:  # Then they are the next piece.
            begun.pieces.append(call.arguments)
            begun.size = size_so_far
            self._call_delta(begun.index, function={"arguments": call.arguments})

    def _end_call(self, call: ToolCall) -> None:
        begun, whole, rest = self._begun_calls.pop(call.id), write_call(call), {}
        for key, sent in ("name", begun.name), ("arguments", "".join(begun.pieces)):
            if not whole["function"][key].startswith(sent):
                raise ProviderFailedError("a tool call did not end as it began")
            if unsent := whole["function"][key][len(sent) :]:
                rest[key] = unsent
        signed = {"extra_content": whole["extra_content"]} if call.thought_signature else {}
        if rest or signed:
            self._call_delta(begun.index, function=rest, **signed)

    def _call_delta(self, index: int, **members: object) -> None:
        self._delta({"tool_calls": [{"index": index, **members}]})

    def _delta(self, delta: Json, finish_reason: str | None = None) -> None:
        self._event(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _event(self, /, **members: object) -> None:
        self._plain.write_event(dumps(self._members | members))
