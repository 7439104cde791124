"""How much is read from a pipe at once."""

from seqlane._transport.sizes import ReadSize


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
