"""Turns the body of a streamed chat completion into chunks. No I/O."""

from collections.abc import Iterable, Iterator

from .._core import Chunk
from .._dialects.errors import event_error, excerpt, is_error
from .._dialects.loose import as_object, as_objects, as_text, parse
from .._values import ChunkType
from .._values.errors import ProviderFailedError, StreamError, StreamInterruptedError
from .._wire.protocol import Json
from ._call_deltas import CallAssembler
from ._content import read_encrypted, read_reasoning, read_text
from ._finish_reasons import check_finish_reason, is_cut, is_natural
from ._sse import Event, EventParser
from ._usage import read_usage

_Items = Iterator[str | Chunk]


class ReplyParser:
    """Yields what a provider does, and raises a `StreamError` that is not yet redacted.

    `done` says that the endpoint has ended the reply, so that `finish` may follow at once.
    """

    def __init__(self, limit: int) -> None:
        self.done = False
        self._events = EventParser(limit)
        self._calls = CallAssembler(limit)
        self._has_deltas = False
        self._foreign_event = b""
        self._yielded = 0
        # How many items came before the finish reason. If more follow, it was not the end.
        self._finished_at: int | None = None
        self._counts: Json = {}
        self._finish_reason = ""

    @property
    def seems_no_stream(self) -> bool:
        return not self._has_deltas and self._events.has_stray_text

    def feed(self, piece: bytes) -> _Items:
        return self._with_usage_before_errors(self._read_events(self._events.feed(piece)))

    def finish(self, loss: str = "") -> _Items:
        """End the reply. `loss` says why, if the connection broke."""
        return self._with_usage_before_errors(self._finish(loss))

    def _with_usage_before_errors(self, items: _Items) -> _Items:
        try:
            for item in items:
                self._yielded += 1
                yield item
        except StreamError as error:
            # A failed reply is billed too. But as a first chunk, usage would forbid a retry.
            if self._counts and (self._yielded or not error.retryable):
                yield self._usage()
            raise

    def _finish(self, loss: str) -> _Items:
        if not self.done:
            yield from self._read_events(self._events.finish(), may_be_cut=True)
        if is_error(body := parse(bytes(self._events.stray))):
            raise event_error(body)
        if self.seems_no_stream:
            came = excerpt(bytes(self._events.stray))
            raise ProviderFailedError(f"the endpoint's answer is not an event stream: {came}")
        if self._foreign_event and not self._has_deltas and (self.done or self._finish_reason):
            came = excerpt(self._foreign_event)
            raise ProviderFailedError(f"the endpoint's events are not chat deltas: {came}")
        if not self._is_complete():
            raise StreamInterruptedError(loss or "the endpoint stopped before the reply's end")
        yield from self._calls.finish(cut=is_cut(self._finish_reason))
        if self._counts or self._finish_reason:
            yield self._usage()

    def _is_complete(self) -> bool:
        if not (self.done or self._finished_at == self._yielded):
            return False
        is_explained = is_natural(self._finish_reason) or is_cut(self._finish_reason)
        return is_explained or not self._calls.ends_inside_a_call()

    def _read_events(self, events: Iterable[Event], *, may_be_cut: bool = False) -> _Items:
        for name, data in events:
            event = parse(data)
            if isinstance(event, dict):
                if not self._has_deltas:
                    self._note_dialect(event, data)
                self._note_counts(event)
                yield from self._read_choices(event)
            if name == b"error" or is_error(event):
                raise event_error(event or excerpt(data))
            if self._finish_reason:
                check_finish_reason(self._finish_reason)
            if isinstance(event, dict):
                continue
            if data.strip() == b"[DONE]":
                self.done = True
                return
            if data.strip() and name in (b"", b"message") and not may_be_cut:
                raise ProviderFailedError(f"the endpoint sent an invalid event: {excerpt(data)}")

    def _read_choices(self, event: Json) -> _Items:
        for choice in as_objects(event.get("choices")):
            delta = as_object(choice.get("delta"))
            if len(delta) == 1 and (text := as_text(delta.get("content"))):
                yield text  # Nearly every event is this one.
            else:
                yield from self._read_delta(delta)
            if reason := as_text(choice.get("finish_reason")):
                self._note_finish_reason(reason)
                self._note_counts(choice)  # Where Moonshot puts them.
            if choice.get("error"):
                raise event_error(choice)

    def _read_delta(self, delta: Json) -> _Items:
        reasoning, signature = read_reasoning(delta)
        if reasoning or signature:
            yield Chunk(ChunkType.REASONING, reasoning, signature=signature)
        if text := read_text(delta):
            yield text
        for detail in read_encrypted(delta):
            self._calls.add_encrypted(detail)
        calls = as_objects(delta.get("tool_calls"))
        if not calls and (function := delta.get("function_call")):  # The older form.
            calls = [{"function": function}]
        for call in calls:
            yield from self._calls.add(call)

    def _note_dialect(self, event: Json, data: bytes) -> None:
        """Another API's events would otherwise read as an empty reply."""
        choices = as_objects(event.get("choices"))
        self._has_deltas = any("delta" in choice for choice in choices)
        is_other = event.get("choices") is None and not event.get("usage")
        if is_other or any(choice.get("message") or choice.get("text") for choice in choices):
            self._foreign_event = data

    def _note_finish_reason(self, reason: str) -> None:
        self._finished_at = self._yielded
        # Relays close every reply with a `stop` of their own, which must not hide a cut.
        if not (is_cut(self._finish_reason) and is_natural(reason)):
            self._finish_reason = reason

    def _note_counts(self, holder: Json) -> None:
        if counts := holder.get("usage") or as_object(holder.get("x_groq")).get("usage"):
            # A later report adds to an earlier one, and never blanks it.
            known = self._counts
            self._counts = as_object(counts) | {
                name: as_object(counts).get(name) or count for name, count in known.items()
            }

    def _usage(self) -> Chunk:
        return Chunk(ChunkType.USAGE, usage=read_usage(self._counts, self._finish_reason))
