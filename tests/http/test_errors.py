"""An endpoint's failures as errors, and errors as a gateway's answers."""

import json
import re

import pytest

from seqlane import (
    ProviderFailedError,
    SidecarError,
    StreamInterruptedError,
    UnknownProviderError,
    UnknownReplyError,
)
from seqlane._errors import ErrorFactory, error_response
from seqlane._errors.endpoint import event_failure, http_failure

from ..support import KEY

NOW = 1_000_000_000  # 2001-09-09 01:46:40 UTC


def http_error(*answer):
    return ErrorFactory("").stream_error(http_failure(*answer), None)


def event_error(event):
    return ErrorFactory("").stream_error(event_failure(event), None)


@pytest.mark.parametrize(
    ("statuses", "retryable"),
    [((408, 409, 429, 500, 502, 503, 529), True), ((301, 400, 401, 403, 404, 413, 422), False)],
)
def test_the_status_decides_the_class(statuses, retryable):
    for status in statuses:
        for error in (http_error(status, {}, b"", NOW), event_error({"error": {"code": status}})):
            assert error.retryable == retryable
        assert http_error(status, {}, b"", NOW).status == status


@pytest.mark.parametrize(
    ("body", "code", "saying"),
    [
        ({"error": {"message": "long", "type": "invalid", "code": "overflow"}}, "overflow", "long"),
        ({"error": {"message": "long", "type": "exceeds", "code": 400}}, "exceeds", "long"),
        ([{"error": {"message": "long", "status": "INVALID", "code": 400}}], "INVALID", "long"),
        ({"object": "error", "message": {"detail": "x"}, "code": 3051}, "3051", '{"detail": "x"}'),
        ({"error": {"message": "Provider", "metadata": {"raw": "why"}}}, "", "Provider: why"),
        ({"error": "long", "error_type": "validation"}, "validation", "long"),
        ({"detail": "Not Found"}, "", "Not Found"),
        ({"unheard": "of"}, "", '{"unheard": "of"}'),
    ],
)
def test_the_message_and_code_are_found_in_any_shape(body, code, saying):
    error = http_error(400, {}, json.dumps(body).encode(), NOW)
    assert (error.code, error.public_message) == (code, saying)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "1", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Sun, 09 Sep 2001 01:47:00 GMT"}, 20),
        ({"retry-after": "Sun Sep  9 01:47:00 2001"}, 20),
        ({"retry-after": "Sun, 09 Sep 2001 01:00:00 GMT"}, 0),
        *(({"retry-after": odd}, None) for odd in ("soon", "-1", "nan", "inf", "")),
    ],
)
def test_the_delay_is_read_in_each_form(headers, seconds):
    assert http_error(429, headers, b"", NOW).retry_after == seconds


@pytest.mark.parametrize(
    ("details", "retryable"),
    [
        ({"type": "overloaded_error", "message": "x"}, True),
        ({"type": "server_error", "code": None, "message": "x"}, True),
        ({"code": "rate_limit_exceeded", "message": "x"}, True),
        ({"code": "503", "message": "x"}, True),
        ("Model is overloaded", True),
        ({"code": "context_length_exceeded", "message": "x"}, False),
        ({"type": "server_error", "status_code": 400, "message": "x"}, False),
    ],
)
def test_an_error_event_interrupts_only_if_it_may_pass(details, retryable):
    assert event_error({"error": details}).retryable == retryable


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (StreamInterruptedError("x", status=429), 429),
        (StreamInterruptedError("x", status=200), 502),
        (StreamInterruptedError("x", status=400), 502),
        (StreamInterruptedError("x", reason="disconnected"), 503),
        (StreamInterruptedError("x", reason="idle"), 504),
        (StreamInterruptedError("x", reason="overflow"), 424),
        (ProviderFailedError("x", status=400), 400),
        (ProviderFailedError("x", status=302), 424),
        (ProviderFailedError("x", status=500), 424),
        (ProviderFailedError("x"), 424),
        (SidecarError("x", reason="unsupported_option"), 400),
        (SidecarError("x", reason="frame_too_large"), 413),
        (SidecarError("x", reason="provider_failed"), 424),
        *((ProviderFailedError("x", status=status), 424) for status in (401, 402, 403, 429)),
        (UnknownProviderError("x"), 404),
        (UnknownReplyError("x"), 404),
        (ValueError("x"), 400),
    ],
)
def test_only_what_may_succeed_again_gets_a_status_that_clients_retry(error, status):
    got, headers, _ = error_response(error)
    assert (got, headers) == (status, {})


def test_the_answer_has_the_code_and_the_delay():
    error = StreamInterruptedError("slow down", code="tpm", status=429, retry_after=1.2)
    details = {
        "message": "the provider is busy",
        "type": "rate_limit_error",
        "param": None,
        "code": "tpm",
    }
    assert error_response(error) == (429, {"Retry-After": "2"}, {"type": "error", "error": details})


@pytest.mark.parametrize(
    ("error", "secret"),
    [
        (StreamInterruptedError("my diagnosis", status=500), "diagnosis"),
        (ValueError(f"bad {KEY}"), KEY),
        (KeyError("my diagnosis"), "diagnosis"),
    ],
)
def test_the_answer_holds_nothing_that_is_for_the_operator(error, secret):
    assert secret not in repr(error_response(error))


@pytest.mark.parametrize(
    ("status", "advice", "code", "retryable"),
    [
        (429, "", "insufficient_quota", False),
        (429, "", "rate_limit_exceeded", True),
        (503, "false", "", False),
        (424, "true", "", True),
    ],
)
def test_an_endpoint_can_overrule_its_status(status, advice, code, retryable):
    body = json.dumps({"error": {"code": code}}).encode()
    assert http_error(status, {"x-should-retry": advice}, body, NOW).retryable == retryable


@pytest.mark.parametrize(
    ("status", "message", "code"),
    [
        (401, "Bad key", "invalid_api_key"),
        (429, "No quota", "insufficient_quota"),
        (400, "API key not valid. Please pass a valid API key.", "INVALID_ARGUMENT"),
        (400, "Your credit balance is too low", "invalid_request_error"),
    ],
)
def test_nothing_is_said_of_the_operators_key_or_account(status, message, code):
    body = json.dumps({"error": {"message": message, "code": code, "param": "key"}}).encode()
    error = http_error(status, {}, body, NOW)
    got, _, answer = error_response(error)
    assert (got, re.search("key|quota|credit", json.dumps(answer))) == (424, None)
    assert f"answered {status}: {message}" in str(error)


@pytest.mark.parametrize(
    ("page", "words"),
    [(b"<html><title>Too large</title>at db-7</html>", "Too large"), (b"<p>db-7", ""), (b"", "")],
)
def test_a_caller_gets_only_the_title_of_a_proxys_page(page, words):
    error = http_error(413, {"location": "http://db-7"}, page, NOW)
    assert error.public_message == (words or "the request is too large")


def test_an_error_event_for_a_prompt_that_is_too_long_is_the_callers():
    details = {"code": "context_length_exceeded", "message": "Too long.", "param": "input"}
    status, _, answer = error_response(event_error({"type": "error", **details}))
    assert (status, answer["error"]) == (400, details | {"type": "invalid_request_error"})
