"""An error as the HTTP answer that OpenAI's and Anthropic's clients expect."""

import math
import re
from typing import Any

from .._log import log
from .._redaction import redact_line
from .exceptions import (
    BadRequestError,
    Blame,
    SeqlaneError,
    StreamError,
    is_public,
    is_retried,
    meaning_of,
    reason_of,
)

# What an app's own reading of a bad body raises. `json` gives the last for deep nesting.
_INVALID_INPUT = (ValueError, TypeError, RecursionError)
# A client can cause these at will, and an operator has nothing to mend.
_UNLOGGED_REASONS = ("cancelled", "reply_not_found")
# A name or a number that a client can branch on. Some servers put a sentence or a host's name in
# its place. A dot is allowed only as in Alibaba's `Throttling.RateQuota`.
_LABEL = r"-?\d+|[A-Za-z][\w-]*(\.[A-Z][\w-]*)*"


def error_response(error: Exception) -> tuple[int, dict[str, str], dict[str, Any]]:
    """The status, headers and body for `error`, which is a `SeqlaneError` or a bad request's.

    The message is fit for the person who asked. If it has to be fixed words, the real error is
    logged as a warning. Only what may succeed again gets a status that clients retry.
    """
    if isinstance(error, _INVALID_INPUT) and not isinstance(error, SeqlaneError):
        error = BadRequestError(str(error))
    meaning, headers = meaning_of(error), {}
    has_public_words = isinstance(error, SeqlaneError) and is_public(error)
    if not has_public_words and reason_of(error) not in _UNLOGGED_REASONS:
        _log_hidden(error)

    status = _status(error)
    details = {
        "message": getattr(error, "public_message", "") if has_public_words else meaning.words,
        "type": _type(status),
        "param": None,
        "code": _code(error),
    }
    if isinstance(error, StreamError) and meaning.blame is not Blame.ACCOUNT:
        kind, code = (
            each if has_public_words or re.fullmatch(_LABEL, each) else ""
            for each in (error.type, error.code)
        )
        details |= {"type": kind or details["type"], "code": code or error.reason}
    if isinstance(error, StreamError) and has_public_words:
        details = (error.body or {}) | details | {"param": error.param or None}
    if isinstance(error, StreamError) and error.retryable and error.retry_after is not None:
        headers["Retry-After"] = str(math.ceil(error.retry_after))
    return status, headers, {"type": "error", "error": details}


def _status(error: Exception) -> int:
    """The provider's own status, unless it would tell clients the wrong thing."""
    meaning = meaning_of(error)
    if isinstance(error, StreamError) and meaning.blame is not Blame.ACCOUNT:
        status = error.status or 0
        fits = error.is_about_request or is_retried(status) == error.retryable
        if status >= 400 and fits:
            return status
    return meaning.status


def _code(error: Exception) -> str | None:
    if not isinstance(error, SeqlaneError) or isinstance(error, BadRequestError):
        return None
    return getattr(error, "reason", reason_of(error)) or None


def _type(status: int) -> str:
    if status == 429:
        return "rate_limit_error"
    if is_retried(status):
        return "server_error"
    return "provider_error" if status == 424 else "invalid_request_error"


def _log_hidden(error: Exception) -> None:
    """Log what a client is not told. An error's `stderr` is left out, as it can hold a prompt."""
    text, stream_id = f"{type(error).__name__}: {error}", getattr(error, "stream_id", "")
    if stream_id not in text:
        text = f"stream {stream_id}: {text}"
    log.warning("a client was given fixed words for %s", redact_line(text))
