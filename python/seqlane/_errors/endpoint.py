"""What an HTTP endpoint says of a failure, as a `Failure`. Nothing here is redacted yet.

The tables give a failure the status that fits it, and `exceptions` says whose fault a status is.
"""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Any

from .._core import finish_kind
from .._values import Failure
from .._values.loose import as_json, as_object, as_objects, as_text, parse
from .exceptions import ACCOUNT_STATUSES, REQUEST_STATUSES, is_retried

# Codes that decide whatever status comes with them. The first pattern that one matches counts.
_SPECIFIC_CODES = {
    # These are about the operator's key, account or region.
    "invalid_api_key|api_key_(invalid|expired)|authentication_error|unauthenticated": 401,
    "(invalid|mismatched)_(organization|project)": 401,
    "insufficient.?(quota|balance|credit)|billing|credit_balance|spend_limit": 402,
    "budget_exceeded": 402,
    "organization_(on_hold|restricted|deactivated)|account_deactivated|access_terminated": 403,
    "cmek_key|blocked_api_access|failed_precondition|unsupported_country|data_residency": 403,
    "permission_(error|denied)": 403,
    # This target lacks something that another may have.
    "(model|previous_response|deployment).?not.?found|model_decommissioned": 404,
    # The request is at fault.
    "context_length_exceeded|invalid_prompt|request_too_large|string_above_max_length": 400,
    "(cyber|bio|content)_policy|policy.?violation|content_filter|moderation_blocked": 400,
    "(invalid|base64|unsupported|empty|download)_image|image_(too|parse|file)": 400,
    # The endpoint is at fault.
    "rate_limit_exceeded|slow_down": 429,
}
# Anthropic, Gemini and xAI send these with 400 and no code of their own. They are matched only at
# a message's start, as the rest may quote the request.
_ACCOUNT_WORDS = {
    "API key (not valid|expired)|Incorrect API key|Please pass a valid API key": 401,
    "Your credit balance|You have reached your [a-z ]*usage limits": 402,
    "(This|Your) organization has been disabled|User location is not supported": 403,
}
# Codes for a whole class of errors, which decide only if no status came.
_GENERAL_CODES = {
    "rate.?limit|too.?many|exhausted": 429,
    "overload|capacity|unavailable": 503,
    "time.?out": 504,
    "server.?error|internal|api_error": 502,
    "not.?found": 404,
    "invalid.?request|invalid_argument|bad.?request|validation": 400,
}
# These decide for an event that has no status and no code that is known.
_GENERAL_WORDS = {"rate.limit": 429, "overloaded|over.capacity": 503}
# The status of an event that nothing here knows, which makes it the account's failure.
_UNKNOWN_STATUS = 424

_ENDPOINT = "the endpoint"
_BODY_FAILURES = {
    "too_large": "sent an event or an answer over eight times Limits.max_frame_bytes",
    "foreign": "sent events that are another API's: ",
    "invalid": "sent what is not a JSON object: ",
}


def failure_for_status(status: int) -> Failure:
    """The failure that an endpoint's status alone amounts to. A client gets fixed words for it."""
    return http_failure(status, {}, b"", 0)


def http_failure(
    status: int, headers: Mapping[str, str], body: bytes, now: float, has_own_key: bool = False
) -> Failure:
    """The failure of a response that its head rules out. `headers` have lower-case names."""
    if (encoding := headers.get("content-encoding", "").lower()) not in ("", "identity"):
        if status < 300:
            message = f"the endpoint's answer is encoded as {encoding}, which was not asked for"
            return Failure("provider_failed", message)
        body = b""
    details = _details(parse(body))
    said, text = _message(details), _excerpt(body)
    # A proxy's page names its hosts, so a client may see only its title.
    is_page = text.startswith("<") or (not details and re.search("(?i)<(html|body)", text))
    title = "".join(re.findall(r"(?i)<title>([^<]*)", text)[:1]) if is_page else text
    failure = _failure(status, details, said or title, has_own_key)
    if not failure.is_public:
        location = headers.get("location") if is_page or not text else None
        message = f"the endpoint answered {status}: {said or location or text}"
        failure = dataclasses.replace(failure, message=message.removesuffix(": "))
    advice = {"true": "provider_interrupted", "false": "provider_failed"}
    reason = advice.get(headers.get("x-should-retry", "").lower(), failure.reason)
    return dataclasses.replace(failure, reason=reason, retry_after=_retry_after(headers, now))


def body_failure(
    name: str, sent: bytes, has_events: bool, has_own_key: bool = False, who: str = _ENDPOINT
) -> Failure:
    """The failure that the core has found in a body and named. `sent` is what it found it in."""
    if name == "cut":
        return Failure("provider_interrupted", f"{who} stopped before the reply's end")
    if name == "error":
        return event_failure(parse(sent) or _excerpt(sent), has_own_key, who)
    if name == "bad_finish":
        reason = _excerpt(sent)
        message = f"{who} ended the reply with finish_reason {reason}"
        failure = Failure.of_provider(message, is_interruption=finish_kind(reason) != "failed")
        return dataclasses.replace(failure, code=reason)
    if name == "stray":  # A page or a document stands where events should.
        sent, _, _ = sent.partition(b"\ndata:")
        if _message(_details(document := parse(sent))):
            return event_failure(document, has_own_key, who)
        what = "events were broken off by" if has_events else "answer is not an event stream"
        return Failure.of_provider(f"{who}'s {what}: {_excerpt(sent)}", is_interruption=has_events)
    return Failure("provider_failed", f"{who} {_BODY_FAILURES[name]}{_excerpt(sent)}")


def event_failure(event: Any, has_own_key: bool = False, who: str = _ENDPOINT) -> Failure:
    """The failure that an endpoint reports after its status has said success."""
    details = _details(event)
    said = _message(details) or as_json(details or event)
    statuses = (str(details.get(key)) for key in ("status_code", "status", "code"))
    status = next((int(each) for each in statuses if re.fullmatch("[45][0-9][0-9]", each)), None)
    failure = _failure(status, details, said, has_own_key)
    message = said if failure.is_public else f"{who} reported: {said}"
    return dataclasses.replace(failure, message=message)


def _failure(given: int | None, details: dict[str, Any], said: str, has_own_key: bool) -> Failure:
    """The failure of the error object `details`, which came with the status `given`, if any."""
    codes = _codes(details)
    status = _look_up(_SPECIFIC_CODES, codes)
    if status is None and given in (None, 400):
        status = _look_up({f"^({words})": own for words, own in _ACCOUNT_WORDS.items()}, [said])
    status = status or given or _look_up(_GENERAL_CODES, codes) or _look_up(_GENERAL_WORDS, [said])
    status = status or _UNKNOWN_STATUS
    may_pass, is_public = is_retried(status), status in REQUEST_STATUSES
    # Of the other statuses, a redirect and a proxy's refusal are not about the key.
    is_about_key = not (may_pass or is_public or status < 400 or status in (404, 407))
    if has_own_key and is_about_key:
        status, is_public = given if given and 400 <= given < 500 else 400, True
    elif given and _says_the_same(given, status):
        status = given
    kind = as_text(details.get("type"))
    # An event that is its own error object has the event's type.
    body = {key: value for key, value in details.items() if (key, value) != ("type", "error")}
    number = details.get("code")
    return Failure(
        "provider_interrupted" if may_pass else "provider_failed",
        said,
        # A word is preferred, as a number mostly repeats the status.
        code=next(iter(codes), str(number) if isinstance(number, int) else ""),
        type="" if kind == "error" else kind,
        status=status,
        param=as_text(details.get("param")),
        body=as_json(body) if body else "",
        is_public=is_public,
    )


def _says_the_same(given: int, fitting: int) -> bool:
    """Whether the endpoint's own status can stay, in place of the one that fits its code."""
    if fitting in REQUEST_STATUSES:
        return 400 <= given < 500 and not is_retried(given)
    return is_retried(given) if is_retried(fitting) else {given, fitting} <= {*ACCOUNT_STATUSES}


def _look_up(table: dict[str, int], texts: list[str]) -> int | None:
    """The status for the first of `texts` in which a pattern of `table` is found."""
    found = (own for text in texts for key, own in table.items() if re.search(f"(?i){key}", text))
    return next(found, None)


def _codes(details: dict[str, Any]) -> list[str]:
    """Each word that an error object has for its kind of error, the most specific first."""
    more = details.get("details")
    # Anthropic has one object there, and Google a list.
    inner = [as_object(more).get("error_code"), *(each.get("reason") for each in as_objects(more))]
    own = [details.get(key) for key in ("code", "error_code", "type", "status", "error_type")]
    return [*filter(None, map(as_text, [*own[:2], *inner, *own[2:]]))]


def _excerpt(body: bytes) -> str:
    return " ".join(body.decode("utf-8-sig", "replace").split())


def _details(body: Any) -> dict[str, Any]:
    """The object that has the message: the body's `error`, or else the body itself."""
    # Gemini puts its error in a list, and others put it in a member or a choice.
    body = body[0] if isinstance(body, list) and body else body
    if isinstance(body, str):
        return {"message": body}
    outer = as_object(body)
    holders = [outer, outer.get("x_groq"), outer.get("response"), *as_objects(outer.get("choices"))]
    outer = next((each for each in map(as_object, holders) if each.get("error")), outer)
    error = outer.get("error")
    return as_object(error) or ({"message": error} | outer if isinstance(error, str) else outer)


def _message(details: dict[str, Any]) -> str:
    message = details.get("message") or details.get("detail") or ""
    text = message if isinstance(message, str) else as_json(message)
    # OpenRouter's own message is only "Provider returned error".
    cause = as_text(as_object(details.get("metadata")).get("raw"))
    return f"{text}: {cause}" if cause else text


def _retry_after(headers: Mapping[str, str], now: float) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) / per_second
        except ValueError:
            continue
        if 0 <= seconds < math.inf:
            return seconds
    import email.utils  # It is slow to import, and few servers send a date.

    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    try:
        return date and max(email.utils.mktime_tz(date) - now, 0)
    except (ValueError, OverflowError):
        return None
