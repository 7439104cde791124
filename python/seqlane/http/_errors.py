"""What an endpoint says of a failure, as a `StreamError`. Nothing here is redacted yet."""

import datetime
import email.utils
import json
import math
import re
from collections.abc import Mapping
from typing import Any

from .._core import finish_kind
from .._errors.classes import (
    CALLER_STATUSES,
    HTTP_STATUSES,
    ProviderFailedError,
    StreamError,
    StreamInterruptedError,
)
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
_PARAM = r"[\w.\[\]-]{1,200}"
_PREAMBLE = re.compile(rf"the endpoint (?:answered \d+|reported)(?: about (?P<param>{_PARAM}))?: ")


def is_retried(status: int) -> bool:
    """Whether OpenAI's clients send a request again after this status."""
    return status in (408, 409, 429) or status >= 500


def http_error(status: int, headers: Mapping[str, str], body: bytes, now: float) -> StreamError:
    """The error for an answer that is no success. `headers` have their names in lower case."""
    details = _details(parse(body))
    said = _message(details) or _plain_words(status, headers, body)
    advice = {"true": True, "false": False}.get(headers.get("x-should-retry", "").lower())
    may_pass = is_retried(status) and not _is_lasting(details) if advice is None else advice
    message = f"the endpoint answered {status}{_about(details)}: {said}".removesuffix(": ")
    if status == 400:
        status = next((own for own, words in _ACCOUNT_FAULTS.items() if words.match(said)), status)
    return (StreamInterruptedError if may_pass else ProviderFailedError)(
        message,
        code=_code(details),
        status=status if status in HTTP_STATUSES else None,
        retry_after=_retry_after(headers, now),
    )


def event_error(event: Any) -> StreamError:
    """The error for one that came after the status had said success."""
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
    kind = StreamInterruptedError if may_pass and not _is_lasting(details) else ProviderFailedError
    message = f"the endpoint reported{_about(details)}: {said}"
    return kind(message, code=_code(details), status=status)


def fault_error(fault: str, sent: bytes, max_bytes: int) -> StreamError:
    """The error for a fault that the core has found in a body, in which `sent` stood."""
    match fault:
        case "cut":
            return StreamInterruptedError("the endpoint stopped before the reply's end")
        case "error":
            return event_error(parse(sent) or excerpt(sent))
        case "bad_finish":
            reason = excerpt(sent)
            is_failed = finish_kind(reason) == "failed"
            kind = ProviderFailedError if is_failed else StreamInterruptedError
            return kind(f"the endpoint ended the reply with finish_reason {reason}", code=reason)
        case "too_large":
            what = f"an event or an answer over the limit of {max_bytes} bytes"
            return ProviderFailedError(f"the endpoint sent {what} (twice Limits.max_frame_bytes)")
        case "foreign":
            return ProviderFailedError(f"the endpoint's events are another API's: {excerpt(sent)}")
    return ProviderFailedError(f"the endpoint sent what is not a JSON object: {excerpt(sent)}")


def stray_error(body: bytes, *, has_begun: bool) -> StreamError:
    """The error for a page or a document that stands where events should."""
    body, _, _ = body.partition(b"\ndata:")
    if _message(_details(document := parse(body))):
        return event_error(document)
    if has_begun:
        return StreamInterruptedError(f"the endpoint's events were broken off by: {excerpt(body)}")
    return ProviderFailedError(f"the endpoint's answer is not an event stream: {excerpt(body)}")


def endpoints_words(message: str) -> tuple[str, str | None]:
    """What the endpoint itself said in one of these messages, and the member that it blamed.

    Only an error's text crosses a sidecar's wire or a store, so both travel in that.
    """
    preamble = _PREAMBLE.match(message)
    return (message[preamble.end() :], preamble["param"]) if preamble else (message, None)


def excerpt(body: bytes) -> str:
    return " ".join(body[:MAX_BODY_BYTES].decode(errors="replace").split())


def _plain_words(status: int, headers: Mapping[str, str], body: bytes) -> str:
    """What an answer says that has no message in JSON."""
    text = excerpt(body)
    if status not in CALLER_STATUSES:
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


def _about(details: Json) -> str:
    param = as_text(details.get("param"))
    return f" about {param}" if re.fullmatch(_PARAM, param) else ""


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
