"""The replies that every worker makes, so that the contenders differ only in how they send them."""

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple, Self

from .. import texts

STEP_SECONDS = 0.02


class Plan(NamedTuple):
    """A reply of `pieces` slices of a text in `texts.TEXTS`, of about `piece_bytes` each.

    With `merged`, the reader wants the text and not its pieces. With `groups`, the reply is paced
    at a piece for each step of an `Engine` that has that many groups.
    """

    text: str
    piece_bytes: int
    pieces: int
    merged: bool = False
    groups: int = 0

    @classmethod
    def of_size(cls, size: int, text: str, piece_bytes: int, *, merged: bool = False) -> Self:
        """The plan for about `size` bytes of UTF-8."""
        mean_piece_bytes = _characters(text, piece_bytes) * _bytes_per_character(text)
        return cls(text, piece_bytes, max(round(size / mean_piece_bytes), 1), merged)


# Both conversions are cached, as they are no part of what a real call costs.
@functools.cache
def to_prompt(plan: Plan) -> str:
    return f"{plan.text} {plan.piece_bytes} {plan.pieces} {plan.merged:d} {plan.groups}"


@functools.cache
def from_prompt(prompt: str) -> Plan:
    text, piece_bytes, pieces, merged, groups = prompt.split()
    return Plan(text, int(piece_bytes), int(pieces), merged == "1", int(groups))


@functools.cache
def _block(text: str) -> str:
    return texts.TEXTS[text](texts.BLOCK_BYTES).decode()


@functools.cache
def _bytes_per_character(text: str) -> float:
    return len(_block(text).encode()) / len(_block(text))


def _characters(text: str, piece_bytes: int) -> int:
    return max(round(piece_bytes / _bytes_per_character(text)), 1)


@functools.cache
def _source(text: str, piece_bytes: int) -> tuple[str, int]:
    """The string that pieces are cut from, and their length. It is longer than any one piece."""
    block, width = _block(text), _characters(text, piece_bytes)
    return block * (width // len(block) + 1), width


def whole_text(plan: Plan) -> str:
    """What a reader must get."""
    source, width = _source(plan.text, plan.piece_bytes)
    cycle, length = source[: len(source) // width * width], plan.pieces * width
    return (cycle * (length // len(cycle) + 1))[:length]


@functools.cache
def tokens_of(plan: Plan) -> list[str]:
    """The pieces of a paced reply."""
    text, (_, width) = whole_text(plan), _source(plan.text, plan.piece_bytes)
    return [text[start : start + width] for start in range(0, len(text), width)]


def generate(plan: Plan) -> AsyncIterator[str]:
    return _paced(plan) if plan.groups else _unpaced(plan)


async def _unpaced(plan: Plan) -> AsyncIterator[str]:
    """Makes each piece anew, as a tokenizer does. A reused `str` would keep its UTF-8 cached."""
    source, width = _source(plan.text, plan.piece_bytes)
    starts = range(0, len(source) - width + 1, width)
    for done in range(0, plan.pieces, len(starts)):
        for start in starts[: plan.pieces - done]:
            yield source[start : start + width]


class Engine:
    """Steps every stream once in `STEP_SECONDS`, as a model server does.

    The streams are in groups, whose steps are spread evenly over that time. A group is a dict with
    an entry for each stream. `step` makes a token for each entry, and removes those that are done.
    """

    def __init__(self, groups: int, step: Callable[[dict[Any, Any]], None]) -> None:
        self._groups: list[dict[Any, Any]] = [{} for _ in range(groups)]
        self._step, self._joined, self._turn, self._due = step, 0, 0, 0.0
        self.is_running = False

    def next_group(self) -> dict[Any, Any]:
        """The group for a new stream."""
        self._joined += 1
        return self._groups[self._joined % len(self._groups)]

    def start(self) -> None:
        """Makes the engine step until no group has a stream."""
        if not self.is_running:
            self.is_running, self._due = True, time.monotonic()
            self._schedule()

    def _schedule(self) -> None:
        now = time.monotonic()
        self._due = max(self._due + STEP_SECONDS / len(self._groups), now)
        asyncio.get_running_loop().call_later(self._due - now, self._tick)

    def _tick(self) -> None:
        self.is_running = any(self._groups)
        if not self.is_running:
            return
        self._turn += 1
        if group := self._groups[self._turn % len(self._groups)]:
            self._step(group)
        self._schedule()


def _wake_generators(group: dict[asyncio.Future[str], str]) -> None:
    for future, token in group.items():
        future.set_result(token)
    group.clear()


@functools.cache
def _engine_for_generators(groups: int) -> Engine:
    return Engine(groups, _wake_generators)


async def _paced(plan: Plan) -> AsyncIterator[str]:
    engine, create_future = (
        _engine_for_generators(plan.groups),
        asyncio.get_running_loop().create_future,
    )
    group = engine.next_group()
    for token in tokens_of(plan):
        group[future := create_future()] = token
        if not engine.is_running:
            engine.start()
        yield await future
