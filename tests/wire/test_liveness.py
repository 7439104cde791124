"""Noticing a peer that has gone silent, or has stopped reading."""

from seqlane._wire.liveness import Silence, WriteStall


def probes(silence, seconds, has_work=True):
    times = []
    for now in seconds:
        silence.measure(now, has_work)
        if silence.take_probe(now):
            times.append(now)
    return times


def test_probes_double_their_interval_and_start_again_after_any_frame():
    silence = Silence()
    assert probes(silence, range(40)) == [2, 6, 14, 30]
    silence.heard = True
    assert probes(silence, range(40, 50)) == [42, 46]


def test_silence_counts_only_while_there_is_work():
    silence = Silence()
    assert probes(silence, range(100), has_work=False) == []
    assert [silence.measure(now, True) for now in (500, 501)] == [0, 1]


def test_a_short_timeout_brings_the_first_probe_forward():
    silence = Silence()
    silence.probe_within(1)
    assert probes(silence, range(8)) == [1, 3, 7]


def test_a_write_stalls_only_while_no_byte_is_taken():
    stall = WriteStall()
    ticks = [(0, 9, 0), (5, 9, 0), (6, 8, 1), (9, 500, 1)]
    assert [stall.measure(*tick) for tick in ticks] == [0, 5, 0, 3]


def test_time_with_nothing_to_write_is_no_stall():
    stall = WriteStall()
    ticks = [(0, 0, 7), (100, 0, 7), (200, 9, 7), (201, 9, 7)]
    assert [stall.measure(*tick) for tick in ticks] == [0, 0, 0, 1]
