"""The rules of a link, with no NATS: any packet may be lost or repeated."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ..seeded import SEEDED

pytest.importorskip("nats")
from seqlane.nats._flow import Flag, Flow, Packet

LINK = b"a-link-of-12"
WINDOW, MAX_PAYLOAD = 64, 50

steps = st.one_of(
    st.binary(min_size=1, max_size=150),
    st.tuples(st.sampled_from(["there", "back"]), st.sampled_from([1, 1, 1, 1, 0, 2])),
)


class Pair:
    def __init__(self):
        self.sender, self.receiver = Flow(LINK), Flow(LINK)
        self.given = self.got = b""
        self.is_cut = self.lost_data = False

    def carry(self, way, copies=1):
        source, target = (self.sender, self.receiver)[:: 1 if way == "there" else -1]
        message = source.next_packet(WINDOW, MAX_PAYLOAD)
        assert len(message) <= MAX_PAYLOAD
        packet = Packet.decode(message)
        self.lost_data |= bool(packet.data and not copies)
        for _ in range(copies):
            if not self.is_cut and target.could_be_next(packet):
                self.is_cut = not target.take(packet)
                self.got += b"" if self.is_cut else packet.data


@SEEDED
@given(st.lists(steps, max_size=60))
def test_bytes_arrive_exactly_or_the_loss_is_noticed(steps):
    pair = Pair()
    for step in steps:
        if isinstance(step, bytes):
            pair.given += step
            pair.sender.write(step)
        else:
            pair.carry(*step)
        assert pair.sender.written + pair.sender.unsent == len(pair.given)
        assert pair.sender.written <= len(pair.got) + WINDOW
    # One ping is enough to get things moving, whatever was lost.
    pair.sender.signal(Flag.PING)
    while not pair.is_cut and (pair.sender.has_packet or pair.receiver.has_packet):
        pair.carry("there" if pair.sender.has_packet else "back")
    assert pair.is_cut == pair.lost_data
    assert pair.given.startswith(pair.got) if pair.is_cut else pair.got == pair.given


def test_only_the_last_packet_of_a_close_says_so():
    pair = Pair()
    pair.carry("back")
    pair.sender.write(b"x" * 40)
    pair.sender.close()
    packets = []
    while pair.sender.has_packet:
        packets.append(Packet.decode(pair.sender.next_packet(WINDOW, MAX_PAYLOAD)))
    assert [each.flags for each in packets] == [0, 0, Flag.CLOSE]
    assert b"".join(each.data for each in packets) == b"x" * 40


@pytest.mark.parametrize(
    "change", [{"link_id": b"another-link"}, {"offset": 1 << 40}, {"received": 1}]
)
def test_a_packet_that_the_peer_cannot_have_sent_is_not_taken_for_a_loss(change):
    packet = Packet(LINK, 0, 0, 0, WINDOW, b"data")
    assert Flow(LINK).could_be_next(packet)
    assert not Flow(LINK).could_be_next(packet._replace(**change))
