"""Puts tool calls together from their deltas.

OpenAI gives each call an index, and its id and name once. Other servers give every call index 0
or none, leave out the id, or repeat id and name in each delta, so no one member tells calls apart.
"""

import re
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .._core import Chunk
from .._errors import ProviderFailedError
from .._values import ChunkType, ToolCall
from .._wire.protocol import Json
from ..http._loose import as_object, as_text, parse
from ._calls import read_arguments, read_thought_signature

# Charged for each call, so that a limit on their size bounds their number too.
_CALL_OVERHEAD = 512
_JSON_MARKS = re.compile(r'\\.?|["{}\[\]]', re.DOTALL)


class _Delta(NamedTuple):
    position: int | None
    id: str
    has_type: bool
    name: str
    arguments: str
    thought_signature: str


class _Nesting:
    """Follows the brackets of a JSON text as it grows, and looks at no piece twice."""

    def __init__(self) -> None:
        self._seen = self._depth = 0
        self._has_opened = self._in_string = self._is_escaped = False

    def is_closed(self, pieces: list[str]) -> bool:
        text = "".join(["\\" * self._is_escaped, *pieces[self._seen :]])
        self._seen, mark = len(pieces), ""
        for mark in _JSON_MARKS.findall(text):
            if mark == '"':
                self._in_string = not self._in_string
            elif mark in "{}[]" and not self._in_string:
                self._depth += 1 if mark in "{[" else -1
                self._has_opened = True
        self._is_escaped = mark == "\\"
        return self._has_opened and not (self._depth or self._in_string)


@dataclass
class _Call:
    given_id: str
    # Set once the call has a name: the given id, or a made one.
    id: str = ""
    name: str = ""
    thought_signature: str = ""
    # Of the arguments.
    pieces: list[str] = field(default_factory=list)
    size: int = 0
    pieces_taken: int = 0
    nesting: _Nesting = field(default_factory=_Nesting)

    def add(self, piece: str) -> None:
        if self._ends_in_half_a_pair():
            start = self.pieces[-1]
            units = (start + piece).encode("utf-16-le", "surrogatepass")
            joined = units.decode("utf-16-le", "surrogatepass")
            self.pieces[-1], piece = joined[: len(start)], joined[len(start) :]
        if piece:
            self.pieces.append(piece)
            self.size += len(piece)

    def take_news(self) -> str:
        """The arguments that have come since the last time, once they are sure to stay."""
        if self.pieces == ["{}"] or self._ends_in_half_a_pair():
            return ""
        news, self.pieces_taken = self.pieces[self.pieces_taken :], len(self.pieces)
        return "".join(news)

    def is_whole(self) -> bool:
        return parse("".join(self.pieces).encode(errors="replace")) is not None

    def is_repeated_by(self, delta: _Delta) -> bool:
        """Some servers close a call by sending all of it again, or an empty object."""
        is_same = len(delta.arguments) == self.size and delta.arguments == "".join(self.pieces)
        return (is_same or delta.arguments == "{}") and self._is_meant_by(delta) and self._closed()

    def is_replaced_by(self, delta: _Delta) -> bool:
        """Some servers open a call with an empty object, and then send its arguments."""
        return self.pieces == ["{}"] and bool(delta.arguments.strip()) and self._is_meant_by(delta)

    def is_followed_by(self, delta: _Delta) -> bool:
        """Whether `delta`, which is addressed to this call, opens another."""
        has_new_id = bool(delta.id and self.given_id and delta.id != self.given_id)
        if delta.name and self.name and delta.name != self.name:
            is_rest_of_name = delta.position is not None and not (delta.has_type or self.size)
            return has_new_id or not is_rest_of_name
        opens_arguments = delta.arguments.lstrip().startswith("{")
        if has_new_id:  # Some servers make one for each delta.
            return (opens_arguments or not delta.arguments) and bool(delta.name or self._closed())
        # The same tool once more, or only its name repeated.
        may_open = opens_arguments or not (delta.arguments or delta.id)
        return bool(delta.name and self.name) and may_open and self._closed()

    def _closed(self) -> bool:
        return self.nesting.is_closed(self.pieces)

    def _ends_in_half_a_pair(self) -> bool:
        return bool(self.pieces) and "\ud800" <= self.pieces[-1][-1] <= "\udbff"

    def _is_meant_by(self, delta: _Delta) -> bool:
        if delta.id:
            return delta.id == self.given_id and delta.name in ("", self.name)
        return not delta.name


class CallAssembler:
    """One reply's calls. `hold` is told of each size that it keeps, and may raise."""

    def __init__(self, hold: Callable[[int], None], *, shows_arguments: bool) -> None:
        self._hold = hold
        self._shows_arguments = shows_arguments
        self._calls: list[_Call] = []
        self._by_position: dict[int, _Call] = {}
        self._by_id: dict[str, _Call] = {}

    @property
    def is_empty(self) -> bool:
        return not self._calls

    def add(self, item: Json) -> Iterator[Chunk]:
        """Take an item of a delta's `tool_calls`, and yield the chunks that show progress."""
        delta = _read_delta(item)
        call = self._addressed(delta)
        if call is not None and call.is_repeated_by(delta):
            delta = delta._replace(arguments="")
        elif call is not None and call.is_replaced_by(delta):
            call.pieces, call.size, call.nesting = [], 0, _Nesting()
        elif call is None or call.is_followed_by(delta):
            self._hold(_CALL_OVERHEAD + len(delta.id))
            self._calls.append(call := _Call(delta.id))
        if delta.position is not None:
            self._by_position[delta.position] = call
        name = "" if delta.name == call.name else delta.name
        self._hold(len(name) + len(delta.arguments) + len(delta.thought_signature))
        call.name += name
        call.add(delta.arguments)
        call.thought_signature = delta.thought_signature or call.thought_signature
        if call.name and not call.id:
            self._identify(call, call.given_id or delta.id)
            yield Chunk(ChunkType.TOOL_CALL_START, tool_call=ToolCall(call.id, call.name))
        news = call.take_news() if call.name and self._shows_arguments else ""
        if call.name and (news or delta.arguments):
            so_far = ToolCall(call.id, call.name, news)
            yield Chunk(ChunkType.TOOL_CALL_ARGS_DELTA, tool_call=so_far, arg_chars=call.size)

    def ends_inside_a_call(self) -> bool:
        return any(call.size and not call.is_whole() for call in self._calls)

    def finish(self, *, cut: bool) -> Iterator[ToolCall]:
        """If the reply was `cut`, only the calls whose arguments are whole."""
        for call in self._calls:
            if (cut and not call.is_whole()) or not (call.name or call.size):
                continue
            if not call.name:
                raise ProviderFailedError("the endpoint sent a tool call with no name")
            yield ToolCall(call.id, call.name, "".join(call.pieces), call.thought_signature)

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
