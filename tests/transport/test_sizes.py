"""How much is read from a pipe at once."""

import pytest

from seqlane import Limits
from seqlane._transport.sizes import ReadSize

from ..support import ask, puppet


def sizes_after(reads):
    """The size in KiB after each read, which is its interval and the part of it that was filled."""
    size, now, seen = ReadSize(may_grow=True), 1.0, []
    for interval, filled in reads:
        now += interval
        size.note(int(filled * size.bytes), now)
        seen.append(size.bytes >> 10)
    return seen


def test_reads_grow_to_a_limit_while_they_are_full_and_quickly_used():
    assert sizes_after([(0.0001, 1)] * 4) == [120, 240, 480, 480]


def test_reads_that_are_not_full_do_not_grow():
    assert sizes_after([(0.0001, 0.9)] * 3) == [120] * 3


def test_reads_shrink_once_they_outlast_a_turn():
    reads = [(0.0001, 1)] * 3 + [(0.0008, 1)] + [(0.002, 1)] * 3
    assert sizes_after(reads)[2:] == [480, 480, 240, 120, 120]


@pytest.mark.one_loop
@pytest.mark.parametrize(
    ("limits", "may_grow"),
    [
        (Limits(), True),
        (Limits(max_stream_bytes=400 << 10), False),
        (Limits(max_total_bytes=400 << 10), False),
        (Limits(max_queued_chunks=2048), False),
    ],
)
async def test_reads_grow_only_where_the_limits_have_room_for_them(limits, may_grow, monkeypatch):
    script = "def on_open(call): write(accept(call) + b' ' * 4_000_000 + b'\\n' + end(call, 0))"
    reads, note = [], ReadSize.note

    def note_as_quick(size, count, now):
        note(size, size.bytes, 0.0)
        reads.append(size.bytes)

    monkeypatch.setattr(ReadSize, "note", note_as_quick)
    async with puppet(script, limits=limits) as sidecar:
        await ask(sidecar)
    assert (max(reads) > 120 << 10) == may_grow
