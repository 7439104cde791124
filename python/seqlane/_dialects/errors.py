"""What an endpoint says of a failure, as a `StreamError`. Nothing here is redacted yet."""

import datetime
import email.utils
import json
import math
import re
from collections.abc import Mapping
from typing import Any

from .._values.errors import HTTP_STATUSES, ProviderFailedError, StreamError, StreamInterruptedError
from .._wire.protocol import Json
from .loose import as_object, as_text, parse

# More than a message will show, so that the redactor sees the whole of a key at the cut.
MAX_BODY_BYTES = 64 << 10

_CODE_KEYS = ("code", "error_code", "type", "status", "error_type")
_PASSING_CODE = re.compile(
    "overload|rate.?limit|too.?many|capacity|unavailable|time.?out|exhausted|server.?error"
    "|internal|api_error",
    re.IGNORECASE,
)
_PASSING_MESSAGE = re.compile("overloaded|rate.limit|over.capacity", re.IGNORECASE)


def is_retried(status: int) -> bool:
    """Whether OpenAI's clients send a request again after this status."""
    return status in (408, 409, 429) or status >= 500


def is_error(body: Any) -> bool:
    body = as_object(_unwrapped(body))
    if body.get("error"):
        return True
    if body.get("choices"):
        return False
    has_code = body.get("code") or body.get("error_code")
    is_labelled = "error" in (body.get("object"), body.get("type"))
    return bool(is_labelled or body.get("detail") or (has_code and body.get("message")))


def http_error(status: int, headers: Mapping[str, str], body: bytes, now: float) -> StreamError:
    """The error for an answer that is no success. `headers` must ignore case."""
    details = _details(parse(body))
    said = _message(details) or excerpt(body) or headers.get("location", "")
    kind = StreamInterruptedError if is_retried(status) else ProviderFailedError
    return kind(
        f"the endpoint answered {status}: {said}".removesuffix(": "),
        code=_code(details),
        status=status if status in HTTP_STATUSES else None,
        retry_after=_retry_after(headers, now),
    )


def event_error(event: Any) -> StreamError:
    """The error for one that came after the status had said success."""
    details = _details(event)
    said = _message(details) or json.dumps(event, ensure_ascii=False)
    statuses = (str(details.get(key)) for key in ("status_code", "status", "code"))
    status = next((int(each) for each in statuses if re.fullmatch("[45][0-9][0-9]", each)), None)
    if status is None:
        labels = " ".join(as_text(details.get(key)) for key in _CODE_KEYS)
        passing = bool(_PASSING_CODE.search(labels) or _PASSING_MESSAGE.search(said))
    else:
        passing = is_retried(status)
    kind = StreamInterruptedError if passing else ProviderFailedError
    return kind(f"the endpoint reported: {said}", code=_code(details), status=status)


def excerpt(body: bytes) -> str:
    return " ".join(body[:MAX_BODY_BYTES].decode(errors="replace").split())


def _unwrapped(body: Any) -> Any:
    """Gemini puts its error in a list, and Groq in a member of its own."""
    if isinstance(body, dict) and "x_groq" in body and as_object(body["x_groq"]).get("error"):
        return body["x_groq"]
    return body[0] if isinstance(body, list) and body else body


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
