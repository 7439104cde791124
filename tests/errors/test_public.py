"""What `public_message` shows, for errors made here and for those that crossed the wire."""

import pickle
import sys

import pytest

from seqlane import ProviderFailedError, Resolver, Router, SeqlaneError, Sidecar, SidecarError

from ..support import CHILDREN, KEY, ask, end_frame, read_all

FAILED = "the request failed"
INTERRUPTED = "the reply was interrupted"

# What a `serve` generator does, and what its caller's user may read.
THROWN = {
    "seqlane.ProviderFailedError('Blocked: see our policy')": "Blocked: see our policy",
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
    # Errors of a provider that the generator has called in its turn.
    "passed_on('OSError: db-7')": FAILED,
    "passed_on('OSError: db-7', interrupted=True)": INTERRUPTED,
    "passed_on('not that')": "not that",
    "passed_on('too long', status=400)": "too long",
}
PASSED_ON = """(lambda text, interrupted=False, status=None: seqlane._errors.Errors("").stream(
    seqlane.StreamInterruptedError if interrupted else seqlane.ProviderFailedError, "provider",
    f"the provider said: {text}", "inner", status=status, said=text))"""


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


async def public_message_of(words):
    router = Router()
    stream = router.open("s")
    router.feed(end_frame("s", 0, error=words))
    return (await read_all(stream))[1].public_message


@pytest.mark.parametrize(
    "words",
    [
        "ConnectionError: db-7:5432 refused",
        "httpx.ConnectTimeout",
        "socket.gaierror: db-7",
        "reply.<locals>.Boom: db-7",
        "QuotaExceeded: org-Acme",
        'File "/srv/a.py", line 1',
        "no answer from the endpoint: Cannot connect to host db-7:443",
        "lost the connection to the endpoint: db-7",
        "the endpoint reported: org-Acme is over quota",
        "stream es_1 from plugin inner: disconnected; stderr: a prompt",
    ],
)
async def test_a_released_sidecars_exceptions_are_told_by_their_form(words):
    assert await public_message_of(words) == FAILED
    assert ProviderFailedError(words).public_message == FAILED


@pytest.mark.parametrize("words", ["Sorry: no", "options.seed: too big", "see /v1/models", "模型"])
async def test_other_words_are_shown_as_they_are(words):
    assert await public_message_of(words) == words


def test_an_error_made_by_user_code_shows_no_key():
    assert ProviderFailedError(f"bad {KEY}").public_message == "bad [REDACTED]"
    assert SidecarError("cannot start: /opt/run").public_message == FAILED


async def test_a_mistyped_model_shows_no_ref_and_no_secret():
    command = [sys.executable, CHILDREN / "served.py"]
    async with Sidecar("demo", command, secrets=["zebra-quilt"]) as sidecar:
        with pytest.raises(SeqlaneError, match=r"\[REDACTED\].*known: plugin/demo") as caught:
            Resolver([sidecar]).resolve("plugin/demo/zebra-quilt")
    assert caught.value.public_message == "the model was not found"
