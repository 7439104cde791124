"""What an endpoint says of a failure, as a `Failure`. Nothing here is redacted yet."""

import dataclasses
import datetime
import email.utils
import json
import math
import re
from collections.abc import Mapping
from typing import Any

from .._core import finish_kind
from .._errors import (
    HTTP_STATUSES,
    REQUEST_STATUSES,
    is_retried,
)
from .._values import Failure
from .._wire.protocol import Json
from ._loose import as_object, as_objects, as_text, parse

# More than a message will show, so that the redactor sees the whole of a key at the cut.
MAX_BODY_BYTES = 64 << 10

_CODE_KEYS = ("code", "error_code", "type", "status", "error_type")
_PASSING_CODE = re.compile(
    "overload|rate.?limit|too.?many|capacity|unavailable|time.?out|exhausted|server.?error"
    "|internal|api_error",
    re.IGNORECASE,
)
_PASSING_MESSAGE = re.compile("overloaded|rate.limit|over.capacity", re.IGNORECASE)
# These come with 429, but no wait will help.
_LASTING_CODE = re.compile("insufficient.?(quota|balance|credit)|billing", re.IGNORECASE)
# An error event has no status, so these stand for 400.
_CALLERS_CODE = re.compile("context_length_exceeded|invalid_prompt|request_too_large")
# Anthropic, Gemini and xAI send these with 400, which would blame the caller and end a fallback.
_ACCOUNT_FAULTS = {
    401: re.compile("API key (not valid|expired)|Incorrect API key", re.IGNORECASE),
    402: re.compile("Your credit balance|You have reached your [a-z ]*usage limits", re.IGNORECASE),
}
_TITLE = re.compile(r"<title>([^<]*)", re.IGNORECASE)


def http_failure(status: int, headers: Mapping[str, str], body: bytes, now: float) -> Failure:
    """The failure of an answer that is no success. `headers` have their names in lower case."""
    details = _details(parse(body))
    said = _message(details) or _plain_words(status, headers, body)
    advice = {"true": True, "false": False}.get(headers.get("x-should-retry", "").lower())
    may_pass = is_retried(status) and not _is_lasting(details) if advice is None else advice
    lead = f"the endpoint answered {status}"
    if status == 400:
        status = next((own for own, words in _ACCOUNT_FAULTS.items() if words.match(said)), status)
    failure = _failure(lead, said, details, status if status in HTTP_STATUSES else None, may_pass)
    return dataclasses.replace(failure, retry_after=_retry_after(headers, now))


def event_failure(event: Any) -> Failure:
    """The failure that an endpoint reports after its status has said success."""
    details = _details(event)
    said = _message(details) or json.dumps(details or event, ensure_ascii=False)
    statuses = (str(details.get(key)) for key in ("status_code", "status", "code"))
    status = next((int(each) for each in statuses if re.fullmatch("[45][0-9][0-9]", each)), None)
    if status is not None:
        may_pass = is_retried(status)
    elif _CALLERS_CODE.search(_labels(details)):
        may_pass, status = False, 400
    else:
        may_pass = bool(_PASSING_CODE.search(_labels(details)) or _PASSING_MESSAGE.search(said))
    may_pass = may_pass and not _is_lasting(details)
    return _failure("the endpoint reported", said, details, status, may_pass)


def body_failure(fault: str, sent: bytes, max_bytes: int) -> Failure:
    """The failure for a fault that the core has found in a body, in which `sent` stood."""
    match fault:
        case "cut":
            return Failure("provider_interrupted", "the endpoint stopped before the reply's end")
        case "error":
            return event_failure(parse(sent) or excerpt(sent))
        case "bad_finish":
            reason = excerpt(sent)
            message = f"the endpoint ended the reply with finish_reason {reason}"
            failure = Failure.of_provider(message, is_interruption=finish_kind(reason) != "failed")
            return dataclasses.replace(failure, code=reason)
        case "too_large":
            what = f"an event or an answer over the limit of {max_bytes} bytes"
            message = f"the endpoint sent {what} (twice Limits.max_frame_bytes)"
        case "foreign":
            message = f"the endpoint's events are another API's: {excerpt(sent)}"
        case _:
            message = f"the endpoint sent what is not a JSON object: {excerpt(sent)}"
    return Failure("provider_failed", message)


def stray_failure(body: bytes, *, has_begun: bool) -> Failure:
    """The failure for a page or a document that stands where events should."""
    body, _, _ = body.partition(b"\ndata:")
    if _message(_details(document := parse(body))):
        return event_failure(document)
    what = "events were broken off by" if has_begun else "answer is not an event stream"
    return Failure.of_provider(f"the endpoint's {what}: {excerpt(body)}", is_interruption=has_begun)


def _failure(lead: str, said: str, details: Json, status: int | None, may_pass: bool) -> Failure:
    """A failure in the endpoint's own words, which are public if the request was at fault."""
    is_public, kind = status in REQUEST_STATUSES and bool(said), as_text(details.get("type"))
    # An event that is its own error object has the event's type.
    body = {key: value for key, value in details.items() if (key, value) != ("type", "error")}
    return Failure(
        "provider_interrupted" if may_pass else "provider_failed",
        said if is_public else f"{lead}: {said}".removesuffix(": "),
        code=_code(details),
        type="" if kind == "error" else kind,
        status=status,
        param=as_text(details.get("param")),
        body=json.dumps(body) if body else "",
        is_public=is_public,
    )


def excerpt(body: bytes) -> str:
    return " ".join(body[:MAX_BODY_BYTES].decode(errors="replace").split())


def _plain_words(status: int, headers: Mapping[str, str], body: bytes) -> str:
    """What an answer says that has no message in JSON."""
    text = excerpt(body)
    if status not in REQUEST_STATUSES:
        return text or headers.get("location", "")
    # These words go to the caller, and a proxy's page names its hosts.
    return "".join(_TITLE.findall(text)[:1]) if text.startswith("<") else text


def _unwrapped(body: Any) -> Any:
    """Gemini puts its error in a list, and others in a member or a choice."""
    if isinstance(body, list):
        return body[0] if body else body
    outer = as_object(body)
    holders = [outer, outer.get("x_groq"), outer.get("response"), *as_objects(outer.get("choices"))]
    return next((each for each in holders if as_object(each).get("error")), body)


def _details(body: Any) -> Json:
    """The object that has the message: the body's `error`, or else the body itself."""
    body = _unwrapped(body)
    if isinstance(body, str):
        return {"message": body}
    outer = as_object(body)
    error = outer.get("error")
    return as_object(error) or ({"message": error} | outer if isinstance(error, str) else outer)


def _message(details: Json) -> str:
    message = details.get("message") or details.get("detail") or ""
    text = message if isinstance(message, str) else json.dumps(message, ensure_ascii=False)
    # OpenRouter's own message is only "Provider returned error".
    cause = as_text(as_object(details.get("metadata")).get("raw"))
    return f"{text}: {cause}" if cause else text


def _labels(details: Json) -> str:
    return " ".join(as_text(details.get(key)) for key in _CODE_KEYS)


def _is_lasting(details: Json) -> bool:
    return bool(_LASTING_CODE.search(_labels(details)))


def _code(details: Json) -> str:
    """A word if there is one, as a number mostly repeats the status."""
    words = (as_text(details.get(key)) for key in _CODE_KEYS)
    number = details.get("code")
    return next(filter(None, words), str(number) if isinstance(number, int) else "")


def _retry_after(headers: Mapping[str, str], now: float) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) / per_second
        except ValueError:
            continue
        if 0 <= seconds < math.inf:
            return seconds
    try:
        date = email.utils.parsedate_to_datetime(headers.get("retry-after", ""))
    except (ValueError, OverflowError):
        return None
    return max(date.replace(tzinfo=date.tzinfo or datetime.UTC).timestamp() - now, 0)
