"""Building errors, and what they may show to whom."""

import http
import math
import pickle

import pytest

from seqlane import ProviderFailedError, Router, SeqlaneError, SidecarError, StreamError, redact
from seqlane._redaction import Errors, Redactor, Tail

from ..support import KEY, assert_hides, end_frame, read_all
from .test_redaction import CASES

# `ProviderFailedError("no", stream_id="s")`, as version 0.1.0 pickled it.
OLD_PICKLE = (
    b"cseqlane\nProviderFailedError\np0\n(Vno\np1\ntp2\nRp3\n(dp4\nVreason\np5\nVprovi"
    b"der\np6\nsVstream_id\np7\nVs\np8\nsVplugin_id\np9\nV\np10\nsVdelivered\np11\nI0\nsV"
    b"partial\np12\nNsb."
)


def test_a_stream_error_is_redacted_in_every_part_and_survives_a_pickle():
    error = Errors("demo", ["given-directly"]).stream(
        ProviderFailedError,
        "provider",
        f"bad\n{KEY}",
        "s",
        code="given-directly",
        status=429,
        retry_after=1.5,
        output="; stderr: a private prompt",
    )
    copy = pickle.loads(pickle.dumps(error))
    assert copy.public_message == r"stream s from plugin demo: bad\n[REDACTED]"
    assert str(copy) == f"{copy.public_message}; stderr: a private prompt"
    assert (copy.code, copy.status, copy.retry_after) == ("[REDACTED]", 429, 1.5)
    assert_hides(error, KEY)


def test_an_old_pickle_loads_with_defaults():
    error = pickle.loads(OLD_PICKLE)
    assert (error.stream_id, error.public_message) == ("s", "no")
    assert (error.code, error.status, error.retry_after) == ("", None, None)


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
    error = Errors("").stream(StreamError, "provider", "no", None, status=7, retry_after=math.inf)
    assert (str(error), error.status, error.retry_after) == ("stream: no", None, None)


def test_a_users_error_is_redacted_in_place():
    error = ProviderFailedError(f"bad {KEY}", code=KEY)
    error.__cause__ = error.__context__ = ValueError(KEY)
    error.add_note(f"sent {KEY}")
    assert Errors("demo").redact(error) is error
    assert str(error) == "bad [REDACTED]"
    assert_hides(error, KEY)


@pytest.mark.parametrize(
    ("message", "public"),
    [
        (f"bad key {KEY}", "bad key [REDACTED]"),
        ("exited with code 1; stdout: private; stderr: private", "exited with code 1"),
        ("the tool failed\nSTDERR: private", "the tool failed"),
        ('failed: {"stderr": "private"}', "failed"),
        ('boom\nTraceback (most recent call last):\n  File "a.py"\nKeyError: private', "boom"),
        ('boom:\n  File "/srv/a.py", line 3, in f\n    ask("private")', "boom"),
        ("Traceback (most recent call last): private", "the request failed"),
        ("panic: nil map\n\ngoroutine 1 [running]:\nmain.f(private)", "panic: nil map"),
        ("TypeError: no\n    at private (/srv/a.js:3:9)", "TypeError: no"),
        ("cannot start: No such file: /opt/bin/run", "cannot start: No such file: [path]"),
        ("No such file: '/home/ann/My Models/a b.gguf'", "No such file: '[path]'"),
        ("/home/ann/My Plugins/x.json: name is missing", "[path]: name is missing"),
        ("open /secret: denied (see ~/logs/a, ../b).", "open [path]: denied (see [path], [path])."),
        ("cannot load\n/srv/model", r"cannot load\n[path]"),
        ("in /srv/a.go:12 and internal/llm/client.go:40", "in [path]:12 and [path]:40"),
        (r"cannot read C:\Users\ann\key or file:///etc/a", "cannot read [path] or [path]"),
        ("dial unix:///run/app/model.sock failed", "dial [path] failed"),
        ("path=/数据/模型 is gone", "path=[path] is gone"),
        ("loading\rstderr: private", "loading"),
        ("the tool failed\n--- stderr ---\nprivate", "the tool failed"),
        ("exit 1, stderr was: private", "exit 1"),
        ('failed: {"stack":"Error: private"}', "failed"),
        ("no\r\n   at Chat.Ask(String private) in C:\\a.cs:line 3", "no"),
        ("no\n\tat a.Chat.ask(Unknown Source)\nCaused by: private", "no"),
        ("no\n\tfrom /srv/a.rb:3:in `private'", "no"),
        ("no<br> &nbsp; &nbsp;at private (/srv/a.js:3:9)", "no"),
        ("no: File &quot;/srv/a.py&quot;, line 3, in private", "no"),
        ("[Errno 2] No such file: 'ann/notes'", "[Errno 2] No such file: '[path]'"),
        ("cannot open users/ann.csv", "cannot open [path]"),
        ("无法打开/home/ann/x", "无法打开[path]"),
        ("[error]/srv/ann and **/home/o'brien/x**", "[error][path] and **[path]**"),
        (r"open \/data\/ann failed", "open [path] failed"),
        (r"C:\Program Files (x86)\ann or \\file-srv\ann", "[path] or [path]"),
        (r"$HOME/ann or %APPDATA%\ann", "[path] or [path]"),
        ("file://localhost/ann or http+unix://%2Fann.sock/v1", "[path] or [path]"),
    ],
)
@pytest.mark.parametrize("kind", [SeqlaneError, SidecarError])
def test_a_public_message_has_no_key_output_traceback_or_path(kind, message, public):
    assert kind(message).public_message == public
    assert Errors("demo").redact(kind(message)).public_message == public


@pytest.mark.parametrize(
    "message",
    [
        "no provider 'plugin/demo/x'; known: plugin/demo/fake/x, plugin/demo/models/a.gguf",
        "The model `meta-llama/Llama-3.3-70B` does not exist and/or is private",
        "Limit 30000 tokens/min, used 3 / 4. See https://example.com/docs/limits.json?a=/b",
        "Invalid URL (POST /v1/chat/completions)",
        "image/png is not supported in messages[0]/content; unexpected </think> at 12/05/2026",
        "Invalid schema: $ref '#/definitions/a' is unknown",
        "[Errno 111] Connect call failed ('127.0.0.1', 80); 输入/输出 costs $5/M",
        r"Invalid value:\n  at least one message is needed (see the stack's docs)",
        "context length is 8192 tokens, at most: 4096",
    ],
)
def test_an_ordinary_message_stays_readable(message):
    assert StreamError(message).public_message == message


@pytest.mark.parametrize("unit", ["/", "a/", "'/", "\n at ", "/a ", "a.", 'File "', "\\", "\n"])
def test_a_hostile_message_is_made_public(unit):
    error = StreamError(unit * (16_000 // len(unit)) + " stderr: private")
    assert "private" not in error.public_message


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
    error = Errors("demo").stream(ProviderFailedError, "provider", "no", "a\nERROR \x07b")
    assert str(error) == "stream a\\nERROR \\x07b from plugin demo: no"
    assert error.stream_id == "a\nERROR \x07b"


@pytest.mark.parametrize("status", [0, 99, 600, 65535])
async def test_an_end_with_an_impossible_status_has_none(status):
    router = Router()
    stream = router.open("s")
    router.feed(end_frame("s", 0, error="no", status=status))
    assert (await read_all(stream))[1].status is None
