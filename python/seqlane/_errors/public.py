"""What an error says to the person who made the request: the provider's words, or fixed ones.

The wire has one text for an error, and no flag. So a text that is for the operator begins with an
exception's name, as Python prints one, and a text with no such name was written on purpose.
"""

import re

from .._redaction import Redactor
from .classes import (
    CALLER_STATUSES,
    SeqlaneError,
    SidecarError,
    StreamError,
    UnknownProviderError,
    UnknownReplyError,
)

_OPERATORS_TEXT = re.compile(
    r"""(?: \w*(?:Error|Exception|Warning|Exit|Interrupt|Iteration)
          | (?:[A-Z]++[a-z0-9]++){2,}+                           # QuotaExceeded
          | (?:[\w<>]++\.)++(?:_?[A-Z]\w*+|\w*error)             # httpx.Timeout, socket.gaierror
        )(?::|\\n|\Z)
      | Traceback\ \( | File\ "
      | stream(?:\ \S+)?\ from\ plugin\ \S+: | stream\ es_\w++:  # one of ours, passed on
      | (?:no\ answer\ from\ |lost\ the\ connection\ to\ )?the\ endpoint\b  # the bridge's
    """,
    re.VERBOSE,
)

_FAILED = "the request failed"
_REFUSED = "the provider refused the request"
_TOO_LARGE = "the request is too large"
_BUSY = "the provider is busy"
_UNAVAILABLE = "the provider is unavailable"
_SILENT = "the provider did not answer in time"
_UNKNOWN_MODEL = "the model was not found"
_BY_STATUS = {400: _REFUSED, 404: _UNKNOWN_MODEL, 413: _TOO_LARGE, 422: _REFUSED, 429: _BUSY}
_BY_REASON = {
    "busy": _BUSY,
    "cancelled": "the request was cancelled",
    "declined": _REFUSED,
    "disconnected": _UNAVAILABLE,
    "frame_too_large": _TOO_LARGE,
    "idle": _SILENT,
    "invalid_params": _REFUSED,
    "open_timeout": _SILENT,
    "unsupported_option": "the model does not take one of the request's options",
}

_redactor = Redactor()


def is_for_caller(words: str, status: int | None) -> bool:
    """Whether a provider's redacted `words` are meant for the person who made the request."""
    if status is not None:
        return bool(words) and status in CALLER_STATUSES
    return bool(words) and not _OPERATORS_TEXT.match(words)


def for_operator(text: str, name: str = "Exception") -> str:
    """`text`, in a form that the other end of the wire will not show to its caller."""
    return f"{name}: {text}" if is_for_caller(text, None) else text


def fixed_words(error: SeqlaneError) -> str:
    """What can be said of `error` without quoting anything."""
    match error:
        case StreamError():
            otherwise = "the reply was interrupted" if error.retryable else _FAILED
            return _BY_STATUS.get(error.status or 0) or _BY_REASON.get(error.reason, otherwise)
        case SidecarError():
            return _BY_REASON.get(error.reason or "", _FAILED)
        case UnknownProviderError():
            return _UNKNOWN_MODEL
        case UnknownReplyError():
            return "the reply was not found"
    return _FAILED


def public_message(error: SeqlaneError) -> str:
    """For an error that was given none. If user code raised it, its message is the provider's."""
    if isinstance(error, StreamError) and error.reason == "provider":
        words = _redactor.line(str(error).strip())
        if is_for_caller(words, error.status):
            return words
    return fixed_words(error)
