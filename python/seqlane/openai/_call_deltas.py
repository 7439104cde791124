"""Puts tool calls together from their deltas.

OpenAI gives each call an index, and its id and name once. Other servers give every call index 0
or none, leave out the id, or repeat id and name in each delta, so no one member tells calls apart.
"""

import io
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .._core import Chunk, dumps
from .._dialects.loose import as_object, as_text, parse
from .._values import ChunkType, ToolCall
from .._values.errors import ProviderFailedError
from .._wire.protocol import Json
from ._calls import pack, read_arguments, read_thought_signature

# Charged against the limit for each call, so that it bounds their number too.
_CALL_OVERHEAD = 512


class _Delta(NamedTuple):
    position: int | None
    id: str
    has_type: bool
    name: str
    arguments: str
    thought_signature: str


@dataclass
class _Call:
    given_id: str
    # Set once the call has a name: the given id, or a made one.
    id: str = ""
    name: str = ""
    arguments: io.StringIO = field(default_factory=io.StringIO)
    thought_signature: str = ""

    @property
    def size(self) -> int:
        return self.arguments.tell()

    def is_whole(self) -> bool:
        return parse(self.arguments.getvalue().encode(errors="replace")) is not None

    def is_repeated_by(self, delta: _Delta) -> bool:
        """Some servers close a call by sending all of it again, or an empty object."""
        is_nothing_new = delta.arguments == "{}" or self._holds(delta.arguments)
        return is_nothing_new and self._is_meant_by(delta) and self.is_whole()

    def is_replaced_by(self, delta: _Delta) -> bool:
        """Some servers open a call with an empty object, and then send its arguments."""
        return self._holds("{}") and bool(delta.arguments.strip()) and self._is_meant_by(delta)

    def is_followed_by(self, delta: _Delta) -> bool:
        """Whether `delta`, which is addressed to this call, opens another."""
        has_new_id = bool(delta.id and self.given_id and delta.id != self.given_id)
        if delta.name and self.name and delta.name != self.name:
            is_rest_of_name = delta.position is not None and not (delta.has_type or self.size)
            return has_new_id or not is_rest_of_name
        opens_arguments = delta.arguments.lstrip().startswith("{")
        if has_new_id:  # Some servers make one for each delta.
            return (opens_arguments or not delta.arguments) and bool(delta.name or self.is_whole())
        # The same tool once more, or only its name repeated.
        may_open = opens_arguments or not (delta.arguments or delta.id)
        return bool(delta.name and self.name) and may_open and self.is_whole()

    def _holds(self, arguments: str) -> bool:
        return len(arguments) == self.size and arguments == self.arguments.getvalue()

    def _is_meant_by(self, delta: _Delta) -> bool:
        if delta.id:
            return delta.id == self.given_id and delta.name in ("", self.name)
        return not delta.name


class CallAssembler:
    """Holds at most `limit` characters of one reply's calls."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held = 0
        self._calls: list[_Call] = []
        self._by_position: dict[int, _Call] = {}
        self._by_id: dict[str, _Call] = {}
        self._encrypted: list[Json] = []

    def add(self, item: Json) -> Iterator[Chunk]:
        """Take an item of a delta's `tool_calls`, and yield the chunks that show progress."""
        delta = _read_delta(item)
        call = self._addressed(delta)
        if call is not None and call.is_repeated_by(delta):
            delta = delta._replace(arguments="")
        elif call is not None and call.is_replaced_by(delta):
            call.arguments = io.StringIO()
        elif call is None or call.is_followed_by(delta):
            self._hold(_CALL_OVERHEAD + len(delta.id))
            self._calls.append(call := _Call(delta.id))
        if delta.position is not None:
            self._by_position[delta.position] = call
        name = "" if delta.name == call.name else delta.name
        self._hold(len(name) + len(delta.arguments) + len(delta.thought_signature))
        call.name += name
        call.arguments.write(delta.arguments)
        call.thought_signature = delta.thought_signature or call.thought_signature
        if call.name and not call.id:
            self._identify(call, call.given_id or delta.id)
            yield Chunk(ChunkType.TOOL_CALL_START, tool_call=ToolCall(call.id, call.name))
        if call.name and delta.arguments:
            so_far = ToolCall(call.id, call.name)
            yield Chunk(ChunkType.TOOL_CALL_ARGS_DELTA, tool_call=so_far, arg_chars=call.size)

    def add_encrypted(self, detail: Json) -> None:
        """Keep reasoning that the model needs back with the results of its calls."""
        self._hold(len(dumps(detail)))
        self._encrypted.append(detail)

    def ends_inside_a_call(self) -> bool:
        return any(call.size and not call.is_whole() for call in self._calls)

    def finish(self, *, cut: bool) -> Iterator[Chunk]:
        """Yield the calls. If the reply was `cut`, only those whose arguments are whole."""
        packed = pack(self._encrypted) if self._encrypted else ""
        for call in self._calls:
            if (cut and not call.is_whole()) or not (call.name or call.size):
                continue
            if not call.name:
                raise ProviderFailedError("the endpoint sent a tool call with no name")
            signature, packed = call.thought_signature or packed, ""
            whole = ToolCall(call.id, call.name, call.arguments.getvalue(), signature)
            yield Chunk(ChunkType.TOOL_CALL, tool_call=whole)

    def _addressed(self, delta: _Delta) -> _Call | None:
        if delta.position is not None:
            call = self._by_position.get(delta.position)
        else:
            call = self._calls[-1] if self._calls else None
        if call is None or call.given_id == delta.id:
            return call
        return self._by_id.get(delta.id, call)

    def _identify(self, call: _Call, given_id: str) -> None:
        call.given_id = given_id
        usable = given_id and given_id not in self._by_id
        call.id = given_id if usable else f"call_{secrets.token_hex(12)}"
        self._by_id[call.id] = call

    def _hold(self, size: int) -> None:
        self._held += size
        if self._held > self._limit:
            raise ProviderFailedError(
                f"the reply's tool calls are over the limit of {self._limit} characters"
            )


def _read_delta(item: Json) -> _Delta:
    function, index = as_object(item.get("function")), item.get("index")
    return _Delta(
        position=index if isinstance(index, int) else None,
        id=as_text(item.get("id")).strip(),
        has_type=bool(item.get("type")),
        name=as_text(function.get("name")).strip(),
        arguments=read_arguments(function),
        thought_signature=read_thought_signature(item),
    )
