"""Turns the events of a streamed chat completion into what a provider yields. No I/O."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from .._core import Chunk, PlainReader, dumps, finish_kind
from .._errors import ProviderFailedError, StreamInterruptedError
from .._values import ChunkType, Usage
from .._wire.protocol import Json
from ..http._loose import as_object, as_objects, as_text, parse
from ._call_deltas import CallAssembler
from ._content import (
    THOUGHT_PARTS,
    add_detail,
    is_encrypted,
    pack,
    read_reasoning,
    read_refusal,
    read_text,
)

_Items = Iterator[str | Chunk]

CUTS = ("length", "content_filter")

# The members of an event, a choice and a delta that typed chunks stand for.
_OF_EVENT = {*PlainReader.ENVELOPE, "choices"}
_OF_CHOICE = {"index", "delta", "message", "finish_reason"}
_OF_DELTA = {"role", "channel", "content", "refusal", "reasoning", "reasoning_content"}
_OF_DELTA |= {"tool_calls", "function_call"}
# Without these a reply is not whole, so they are passed on to every host.
_OUTPUTS = ("content", "images", "audio", "tool_calls")


class DeltaReader:
    """Reads one reply, and holds at most `limit` characters of it.

    What has no typed place goes on as an `event` chunk, in the shape of the event that it came in.
    Unless the reply is `for_a_client` of this dialect, that is only what the model made, and a
    refusal is text.
    """

    def __init__(self, limit: int, *, for_a_client: bool) -> None:
        self._limit, self._held = limit, 0
        self._for_a_client = for_a_client
        self._calls = CallAssembler(self._hold, shows_arguments=for_a_client)
        self._details: list[Json] = []
        self._members: Json = {}
        self._plain = PlainReader()
        self._text_chars = 0
        self._finish_reason = ""

    def read(self, events: list[Chunk]) -> Iterable[str | Chunk]:
        items, are_plain = self._plain.read(events)
        return items if are_plain else self._read_rest(items)

    def finish(self, usage: Usage | None) -> _Items:
        """For a reply that the endpoint has ended."""
        kind = finish_kind(self._finish_reason)
        if kind == "unknown" and self._calls.ends_inside_a_call():
            raise StreamInterruptedError("the endpoint stopped inside a tool call")
        calls = [*self._calls.finish(cut=kind in CUTS)]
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

    def _read_rest(self, items: list[str | Chunk | bytes]) -> _Items:
        for item in items:
            yield from self._read_event(item) if isinstance(item, bytes) else (item,)

    def _read_event(self, data: bytes) -> _Items:
        event = as_object(parse(data))
        news = {
            name: value
            for name, value in _others(event, _OF_EVENT).items()
            if value != self._members.get(name)
        }
        self._members |= news
        if news and self._for_a_client:
            yield _passed_on(news | {"choices": []})
        for choice in as_objects(event.get("choices")):
            yield from self._read_choice(choice)

    def _read_choice(self, choice: Json) -> _Items:
        delta = self._delta_of(choice)
        reason = as_text(choice.get("finish_reason"))
        # Relays close every reply with a `stop` of their own, which must not hide a cut.
        if reason and finish_kind(self._finish_reason) not in CUTS:
            self._finish_reason = reason
        calls = as_objects(delta.get("tool_calls"))
        if not calls and (function := delta.get("function_call")):  # The older form.
            calls = [{"function": function}]
        # Ahead of the typed chunks, so that `events` knows to write no signature of its own.
        if untyped := self._untyped(choice, delta, calls):
            yield _passed_on({"choices": [untyped]})
        reasoning, signature = read_reasoning(delta)
        if reasoning or signature:
            yield Chunk(ChunkType.REASONING, reasoning, signature=signature)
        text, refusal = read_text(delta), read_refusal(delta)
        self._text_chars += len(text) + len(refusal)
        if text := text if self._for_a_client else text + refusal:
            yield text
        for detail in as_objects(delta.get("reasoning_details")):
            self._hold(sum(len(as_text(value)) for value in detail.values()) + 1)
            add_detail(self._details, detail)
        for call in calls:
            if not call.get("custom"):
                yield from self._calls.add(call)

    def _delta_of(self, choice: Json) -> Json:
        if choice.get("index") not in (0, "0", None):
            raise ProviderFailedError("the endpoint sent more than one choice")
        delta, message = choice.get("delta") or {}, as_object(choice.get("message"))
        # Some servers close with the whole message again. Any other would be lost.
        text_chars = self._text_chars + self._plain.text_chars
        is_unseen = len(read_text(message) + read_refusal(message)) not in (0, text_chars)
        is_unseen |= bool(message.get("tool_calls")) and self._calls.is_empty
        if not isinstance(delta, dict) or (is_unseen and choice.get("delta") is None):
            raise ProviderFailedError("the endpoint sent a choice that is not a chat delta")
        return delta

    def _untyped(self, choice: Json, delta: Json, calls: list[Json]) -> Json:
        rest = _others(delta, _OF_DELTA)
        if custom := [call for call in calls if call.get("custom")]:
            rest["tool_calls"] = custom
        if parts := [part for part in as_objects(delta.get("content")) if not _is_typed(part)]:
            rest["content"] = parts
        if refusal := read_refusal(delta):
            rest["refusal"] = refusal
        if not self._for_a_client:
            rest, choice = {name: rest[name] for name in _OUTPUTS if name in rest}, {}
        return _others(choice, _OF_CHOICE) | ({"delta": rest} if rest else {})

    def _hold(self, size: int) -> None:
        self._held += size
        if self._held > self._limit:
            raise ProviderFailedError(
                f"the endpoint's tool calls and reasoning blocks are over {self._limit} characters"
            )


def _is_typed(part: Json) -> bool:
    return "text" in part or "refusal" in part or part.get("type") in THOUGHT_PARTS


def _others(holder: Json, typed: set[str]) -> Json:
    return {name: value for name, value in holder.items() if name not in typed and value}


def _passed_on(event: Json) -> Chunk:
    return Chunk(ChunkType.EVENT, dumps(event).decode(), name="chat.completion.chunk")
