"""Turns the events of a streamed chat completion into what a provider yields. It does no I/O."""

from collections.abc import Iterator
from dataclasses import replace

from .._core import Chunk, ContentReader, dumps, finish_kind
from .._errors import ProviderFailedError, StreamInterruptedError
from .._values import ChunkType, ToolCall, Usage
from .._values.loose import as_object, as_objects, as_text, parse
from .._wire.protocol import Json
from ._content import THOUGHT_PARTS, add_detail, is_encrypted, pack, read_refusal, read_text

# The kinds of finish reason that say that the model was stopped before it had finished.
CUTS = ("length", "content_filter")

# The members of an event, a choice and a delta that typed chunks stand for.
_OF_EVENT = {*ContentReader.ENVELOPE, "choices"}
_OF_CHOICE = {"index", "delta", "message", "finish_reason"}
_OF_DELTA = {"role", "channel", "content", "refusal", "reasoning", "reasoning_content"}
_OF_DELTA |= {"tool_calls", "function_call"}
# Without these a reply is not whole, so they are passed on to every host.
_OUTPUTS = ("content", "images", "audio", "tool_calls")


class DeltaReader:
    """Reads one reply, and holds at most about `limit` bytes of it.

    The core makes the typed chunks. What has no typed place goes on as an `event` chunk, in the
    shape of the event that it came in. Unless the reply is `for_a_client` of this dialect, that is
    only what the model made, and a refusal is text.
    """

    def __init__(self, limit: int, *, for_a_client: bool) -> None:
        self._limit = limit
        self._for_a_client = for_a_client
        self._content = ContentReader(for_a_client)
        self._details: list[Json] = []
        self._details_size = self._text_chars = 0
        self._has_calls = False
        self._members: Json = {}
        self._finish_reason = ""

    def read(self, events: list[Chunk]) -> Iterator[str | Chunk]:
        for item in self._content.read(events):
            if isinstance(item, bytes):
                yield from self._read_leftovers(as_object(parse(item)))
                continue
            if isinstance(item, str):
                self._text_chars += len(item)
            else:
                self._has_calls |= item.type is ChunkType.TOOL_CALL_START
            yield item
        if self._content.held_bytes + self._details_size > self._limit:
            raise ProviderFailedError(
                f"the endpoint's tool calls and reasoning blocks are over {self._limit} bytes"
            )

    def finish(self, usage: Usage | None) -> Iterator[str | Chunk]:
        """Yields the last chunks of a reply that the endpoint has ended."""
        yield from self._content.finish_text()
        calls = self._finish_calls()
        signed = sum(bool(detail.get("signature")) for detail in self._details)
        encrypted = [*filter(is_encrypted, self._details)]
        # A message has one signature, so that must hold the blocks if it cannot stand for them.
        if encrypted and calls and not (signed or calls[0].thought_signature):
            calls[0] = replace(calls[0], thought_signature=pack(encrypted))
        elif encrypted or signed > 1:
            yield Chunk(ChunkType.REASONING, signature=pack(self._details))
        for call in calls:
            yield Chunk(ChunkType.TOOL_CALL, tool_call=call)
        if usage or self._finish_reason:
            yield Chunk(ChunkType.USAGE, usage=usage or Usage(finish_reason=self._finish_reason))

    def _finish_calls(self) -> list[ToolCall]:
        """The reply's calls. If it was cut, they are only those whose arguments are whole."""
        kind, begun = finish_kind(self._finish_reason), self._content.finish_calls()
        if kind == "unknown" and any(call.arguments and not is_whole for call, is_whole in begun):
            raise StreamInterruptedError("the endpoint stopped inside a tool call")
        calls = [call for call, is_whole in begun if is_whole or kind not in CUTS]
        if not all(call.name for call in calls):
            raise ProviderFailedError("the endpoint sent a tool call with no name")
        return calls

    def _read_leftovers(self, event: Json) -> Iterator[Chunk]:
        """Yields what has no typed place. It goes ahead of the event's typed chunks, so that
        `events` knows to write no signature of its own."""
        members = _others(event, _OF_EVENT).items()
        news = {name: value for name, value in members if value != self._members.get(name)}
        self._members |= news
        if news and self._for_a_client:
            yield _passed_on(news | {"choices": []})
        for choice in as_objects(event.get("choices")):
            delta = self._delta_of(choice)
            reason = as_text(choice.get("finish_reason"))
            # Relays close every reply with a `stop` of their own, which must not hide a cut.
            if reason and finish_kind(self._finish_reason) not in CUTS:
                self._finish_reason = reason
            for detail in as_objects(delta.get("reasoning_details")):
                self._details_size += sum(len(as_text(value)) for value in detail.values()) + 1
                add_detail(self._details, detail)
            if untyped := self._untyped(choice, delta):
                yield _passed_on({"choices": [untyped]})

    def _delta_of(self, choice: Json) -> Json:
        if choice.get("index") not in (0, "0", None):
            raise ProviderFailedError("the endpoint sent more than one choice")
        delta, message = choice.get("delta") or {}, as_object(choice.get("message"))
        # Some servers close with the whole message again. Any other message would be lost.
        is_unseen = len(read_text(message) + read_refusal(message)) not in (0, self._text_chars)
        is_unseen |= bool(message.get("tool_calls")) and not self._has_calls
        if not isinstance(delta, dict) or (is_unseen and choice.get("delta") is None):
            raise ProviderFailedError("the endpoint sent a choice that is not a chat delta")
        return delta

    def _untyped(self, choice: Json, delta: Json) -> Json:
        rest = _others(delta, _OF_DELTA)
        if custom := [call for call in as_objects(delta.get("tool_calls")) if call.get("custom")]:
            rest["tool_calls"] = custom
        if parts := [part for part in as_objects(delta.get("content")) if not _is_typed(part)]:
            rest["content"] = parts
        if not self._for_a_client:
            rest, choice = {name: rest[name] for name in _OUTPUTS if name in rest}, {}
        elif refusal := read_refusal(delta):
            rest["refusal"] = refusal
            self._text_chars += len(refusal)
        return _others(choice, _OF_CHOICE) | ({"delta": rest} if rest else {})


def _is_typed(part: Json) -> bool:
    return "text" in part or "refusal" in part or part.get("type") in THOUGHT_PARTS


def _others(holder: Json, typed: set[str]) -> Json:
    return {name: value for name, value in holder.items() if name not in typed and value}


def _passed_on(event: Json) -> Chunk:
    return Chunk(ChunkType.EVENT, dumps(event).decode(), name="chat.completion.chunk")
