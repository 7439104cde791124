"""Server-sent events, however they are written and split."""

import pytest

from seqlane import ProviderFailedError
from seqlane.openai._sse import EventParser

BODY = (
    "\ufeffdata: é\n\n"
    ": a comment\n\n"
    "data:no space\n\n\n"
    "id: 7\nretry: 10\nevent: error\ndata: first\n: between\ndata:  second\n\n"
    "event: unused\n\n"
    "data: a\u2028b\x0bc\x85d\n\n"
    "data: last"
)
EVENTS = [
    (b"", "é\n".encode()),
    (b"", b"no space\n"),
    (b"error", b"first\n second\n"),
    (b"", "a\u2028b\x0bc\x85d\n".encode()),
    (b"", b"last\n"),
]


def events_of(pieces):
    parser = EventParser(1000)
    events = [event for piece in pieces for event in parser.feed(piece)] + parser.finish()
    assert not parser.stray
    return events


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("last_line_ends", [0, 1, 2])
def test_any_line_end_and_any_split_give_the_same_events(line_end, last_line_ends):
    body = (BODY + "\n" * last_line_ends).replace("\n", line_end).encode()
    assert events_of(bytes([byte]) for byte in body) == EVENTS
    for cut in range(1, len(body)):
        assert events_of([body[:cut], body[cut:]]) == EVENTS


def test_an_event_ended_by_cr_does_not_wait_for_the_next_byte():
    assert EventParser(1000).feed(b"data: a\r\r") == [(b"", b"a\n")]


@pytest.mark.parametrize("piece", [b"x" * 100, b"data: xxxx\n" * 10, b"<p>a page</p>\n\n" * 10])
def test_an_endless_line_event_or_page_is_refused_at_the_limit(piece):
    parser = EventParser(1000)
    with pytest.raises(ProviderFailedError, match="limit of 1000 bytes"):
        for _ in range(21):
            parser.feed(piece)


def test_the_limit_is_not_on_the_length_of_the_stream():
    assert len(events_of([b": ping\n\ndata: a\n\n"] * 2000)) == 2000
