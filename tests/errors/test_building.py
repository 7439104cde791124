"""Building errors, and what they may show to whom."""

import http
import json
import math
import pickle

import pytest

from seqlane import ProviderFailedError, Router, StreamError, redact
from seqlane._errors import ErrorFactory
from seqlane._redaction import Redactor, Tail
from seqlane._values import Failure

from ..redaction.test_redaction import CASES
from ..support import KEY, assert_hides, end_frame, read_all

# `ProviderFailedError("no", stream_id="s")`, as version 0.1.0 pickled it.
OLD_PICKLE = (
    b"cseqlane\nProviderFailedError\np0\n(Vno\np1\ntp2\nRp3\n(dp4\nVreason\np5\nVprovi"
    b"der\np6\nsVstream_id\np7\nVs\np8\nsVplugin_id\np9\nV\np10\nsVdelivered\np11\nI0\nsV"
    b"partial\np12\nNsb."
)


def test_a_stream_error_is_redacted_in_every_part_and_survives_a_pickle():
    body = json.dumps({"note": f"sent {KEY}", "inner": {"password": "hunter2-zebra"}})
    labels = dict.fromkeys(["code", "type", "param"], "given-directly")
    failure = Failure(
        "provider_failed", f"bad\n{KEY}", status=400, retry_after=1.5, body=body, **labels
    )
    error = ErrorFactory("demo", ["given-directly"]).stream_error(failure, "s")
    copy = pickle.loads(pickle.dumps(error))
    assert str(copy) == r"stream s from plugin demo: the provider answered 400: bad\n[REDACTED]"
    assert copy.public_message == r"bad\n[REDACTED]"
    assert {copy.code, copy.type, copy.param} == {"[REDACTED]"}
    assert (copy.status, copy.retry_after) == (400, 1.5)
    assert copy.body == {"note": "sent [REDACTED]", "inner": {"password": "[REDACTED]"}}
    assert_hides(error, KEY)


def test_an_old_pickle_loads_with_defaults():
    error = pickle.loads(OLD_PICKLE)
    assert (error.stream_id, error.public_message) == ("s", "no")
    assert (error.code, error.status, error.retry_after, error.stderr) == ("", None, None, "")


@pytest.mark.parametrize(
    ("keyword", "value", "raised"),
    [
        ("code", 5, TypeError),
        ("status", "429", TypeError),
        ("status", True, TypeError),
        ("status", 42, ValueError),
        ("retry_after", "1", TypeError),
        ("retry_after", -1, ValueError),
        ("retry_after", math.nan, ValueError),
    ],
)
def test_a_callers_wrong_detail_is_refused(keyword, value, raised):
    with pytest.raises(raised, match=keyword):
        StreamError(**{keyword: value})


def test_a_status_is_stored_as_a_plain_int():
    assert repr(StreamError(status=http.HTTPStatus.TOO_MANY_REQUESTS).status) == "429"


def test_a_peers_impossible_detail_is_left_out():
    error = ErrorFactory("").stream_error(
        Failure("gap", "no", status=7, retry_after=math.inf), None
    )
    assert (str(error), error.status, error.retry_after) == ("stream: no", None, None)


def test_a_users_error_is_redacted_in_place():
    error = ProviderFailedError(f"bad {KEY}", code=KEY)
    error.__cause__ = error.__context__ = ValueError(KEY)
    error.add_note(f"sent {KEY}")
    assert ErrorFactory("demo").redact(error) is error
    assert str(error) == "bad [REDACTED]"
    assert_hides(error, KEY)


def test_redacting_a_message_again_changes_nothing():
    redactor = Redactor()
    lines = [redactor.line(text) for text in [*(case["text"] for case in CASES), "x " * 20_000]]
    assert [line for line in lines if redactor.line(line) != line] == []


def test_equal_messages_and_an_unchanged_tail_are_redacted_once():
    redactor, page = Redactor(), f"<p>{KEY}</p>" * 100
    assert redactor.line(page) is redactor.line("".join(page))
    tail = Tail(redactor)
    tail.add(page.encode())
    assert tail.text() is tail.text()
    tail.add(b"more")
    assert tail.text() == redact(page) + "more"


@pytest.mark.parametrize(
    ("field", "filler", "cut"),
    [("code", "c ", 256), ("error", "c ", 16 << 10), ("error", "\x1b[38;2;9;9;9mc ", 32 << 10)],
    ids=["code", "message", "coloured message"],
)
async def test_no_cut_shows_the_start_of_a_secret(field, filler, cut):
    secret = "zebra-quilt-mango-lantern-otter"
    words = (filler * ((cut - 25) // len(filler))).ljust(cut - 25) + secret
    router = Router(secrets=[secret])
    stream = router.open("s")
    router.feed(end_frame("s", 0, **{"error": "no", field: words}))
    _, error = await read_all(stream)
    assert "c c" in f"{error} {error.code}" and "zebra" not in f"{error} {error.code}"


def test_a_stream_id_cannot_forge_a_line():
    error = ErrorFactory("demo").stream_error(Failure("gap", "no"), "a\nERROR \x07b")
    assert str(error) == "stream a\\nERROR \\x07b from plugin demo: no"
    assert error.stream_id == "a\nERROR \x07b"


@pytest.mark.parametrize("status", [0, 99, 600, 65535])
async def test_an_end_with_an_impossible_status_has_none(status):
    router = Router()
    stream = router.open("s")
    router.feed(end_frame("s", 0, error="no", status=status))
    assert (await read_all(stream))[1].status is None
