"""What `public_message` shows, for errors made here and for those that crossed the wire."""

import logging
import pickle
import sys

import pytest

from seqlane import (
    BadRequestError,
    ProviderFailedError,
    Resolver,
    Router,
    SeqlaneError,
    Sidecar,
    SidecarError,
    StreamInterruptedError,
    UnknownReplyError,
    error_response,
)
from seqlane.testing import FakeClient

from ..support import CHILDREN, KEY, ask, chunk_frame, end_frame, read_all

FAILED = "the request failed"
REFUSED = "the provider refused the request"
INTERRUPTED = "the reply was interrupted"

# What a `serve` generator does, and what its caller's user may read.
THROWN = {
    "seqlane.ProviderFailedError('Blocked: see our policy')": "Blocked: see our policy",
    "seqlane.ProviderFailedError('DeepSeek: too long')": "DeepSeek: too long",
    "seqlane.ProviderFailedError('ValueError: no')": "ValueError: no",
    "seqlane.StreamInterruptedError('try again soon')": "try again soon",
    "seqlane.ProviderFailedError('ValueError: too long', status=400)": "ValueError: too long",
    "seqlane.ProviderFailedError('too large', status=413)": "too large",
    "seqlane.ProviderFailedError('no such tool', status=422)": "no such tool",
    "seqlane.ProviderFailedError()": FAILED,
    "seqlane.ProviderFailedError('bad key of org-Acme', status=401)": FAILED,
    "seqlane.StreamInterruptedError('org-Acme is over quota', status=429)": "the provider is busy",
    "seqlane.StreamInterruptedError('db-7 is down', status=503)": INTERRUPTED,
    "ConnectionError('db-7:5432 refused')": FAILED,
    "type('Boom', (Exception,), {})('db-7')": FAILED,
    "SyntaxError('db-7', ('a.py', 1, 1, 'x'))": FAILED,
    "ExceptionGroup('', [KeyError('db-7')])": FAILED,
    # ErrorFactory of a provider that the generator has called in its turn.
    "passed_on('failed', 'db-7 is down')": FAILED,
    "passed_on('interrupted', 'db-7 is down')": INTERRUPTED,
    "passed_on('failed', 'db-7 is down', status=400, is_public=False)": REFUSED,
    "passed_on('failed', 'not that', is_public=True)": "not that",
    "passed_on('failed', 'too long', status=400)": "too long",
    "passed_on('failed', 'not your key', status=401, is_public=True)": "not your key",
}
PASSED_ON = """(lambda kind, text, **details: seqlane._errors.ErrorFactory("").stream_error(
    seqlane._values.Failure(f"provider_{kind}", text, **details), "inner"))"""


async def test_what_is_meant_for_the_caller_survives_the_wire_and_a_pickle():
    shown = {}
    async with Sidecar("demo", [sys.executable, CHILDREN / "served.py"]) as sidecar:
        for thrown in THROWN:
            with pytest.raises(SeqlaneError) as caught:
                await ask(sidecar, f"throw({thrown.replace('passed_on', PASSED_ON)})")
            assert ("db-7" in str(caught.value)) == ("db-7" in thrown)
            shown[thrown] = pickle.loads(pickle.dumps(caught.value)).public_message
    assert shown == THROWN


async def test_an_unexpected_exception_has_its_traceback_in_stderr():
    async with Sidecar("demo", [sys.executable, CHILDREN / "served.py"]) as sidecar:
        with pytest.raises(ProviderFailedError, match="ZeroDivisionError") as caught:
            await ask(sidecar, "1/0")
    assert "Traceback" in pickle.loads(pickle.dumps(caught.value)).stderr


async def error_after(frame):
    router = Router()
    stream = router.open("s")
    router.feed(frame)
    return (await read_all(stream))[1]


@pytest.mark.parametrize(
    "words", ["dial tcp 10.0.3.7:8000: connection refused", "OSError: db-7", "Sorry: no", "模型"]
)
async def test_a_plain_sidecars_words_are_for_the_operator(words):
    in_chunk = chunk_frame(
        "s", 1, type="error", error={"code": "provider_failed", "message": words}
    )
    for frame in (end_frame("s", 0, error=words), in_chunk):
        error = await error_after(frame)
        assert words in str(error)
        assert error_response(error)[2]["error"]["message"] == error.public_message == FAILED


@pytest.mark.parametrize(
    ("details", "shown"),
    [
        ({"public": True}, "words"),
        ({"public": "yes"}, FAILED),
        ({"status": 400}, "words"),
        ({"status": 400, "public": False}, REFUSED),
        ({"status": 500}, FAILED),
    ],
)
async def test_an_end_says_whether_its_words_are_public(details, shown):
    assert (await error_after(end_frame("s", 0, error="words", **details))).public_message == shown


async def test_words_that_a_host_routes_on_purpose_are_public():
    client = FakeClient("demo", ["fake/x"])
    stream = client.router.open("s")
    client.router.route_end("s", 0, error="QuotaExceeded: buy more")
    assert (await read_all(stream))[1].public_message == "QuotaExceeded: buy more"
    client.fail("QuotaExceeded: buy more")
    with pytest.raises(ProviderFailedError) as caught:
        await ask(client)
    assert caught.value.public_message == "QuotaExceeded: buy more"


async def test_the_whole_record_crosses_a_sidecars_wire():
    details = "status=400, code='c', type='t', param='messages[0]', body='{\"inner\": [1]}'"
    async with Sidecar("demo", [sys.executable, CHILDREN / "served.py"]) as sidecar:
        with pytest.raises(ProviderFailedError) as caught:
            await ask(sidecar, f"throw({PASSED_ON}('failed', 'too long', {details}))")
    answer = {"inner": [1], "message": "too long", "type": "t", "param": "messages[0]", "code": "c"}
    assert error_response(caught.value) == (400, {}, {"type": "error", "error": answer})


async def test_what_a_client_is_not_told_is_logged_without_stderr(caplog):
    async with Sidecar("demo", [sys.executable, CHILDREN / "served.py"]) as sidecar:
        with pytest.raises(ProviderFailedError) as caught:
            await ask(sidecar, f"throw(OSError('db-7 refused {KEY}'))")
    assert "Traceback" in caught.value.stderr
    error_response(caught.value)
    [record] = caplog.records
    assert record.levelno == logging.WARNING
    assert f"stream {caught.value.stream_id} " in record.message
    assert record.message.endswith("OSError: db-7 refused [REDACTED]")


@pytest.mark.parametrize(
    "error",
    [
        StreamInterruptedError("cancelled by the host", reason="cancelled"),
        UnknownReplyError("no such reply"),
        BadRequestError("id is too long"),
        ProviderFailedError("said on purpose"),
    ],
    ids=repr,
)
def test_what_an_operator_cannot_mend_is_not_logged(error, caplog):
    error_response(error)
    assert caplog.records == []


def test_an_error_made_by_user_code_shows_no_key():
    assert ProviderFailedError(f"bad {KEY}").public_message == "bad [REDACTED]"
    assert SidecarError("cannot start: /opt/run").public_message == FAILED


async def test_a_mistyped_model_shows_no_ref_and_no_secret():
    command = [sys.executable, CHILDREN / "served.py"]
    async with Sidecar("demo", command, secrets=["zebra-quilt"]) as sidecar:
        with pytest.raises(SeqlaneError, match=r"\[REDACTED\].*known: plugin/demo") as caught:
            Resolver([sidecar]).resolve("plugin/demo/zebra-quilt")
    assert caught.value.public_message == "the model was not found"
