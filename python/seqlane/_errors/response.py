"""An error as the HTTP answer that OpenAI's and Anthropic's clients expect."""

import math
from http import HTTPStatus

from .._redaction import Redactor
from .._wire.protocol import Json
from ..http._errors import endpoints_words, is_retried
from .classes import (
    SeqlaneError,
    SidecarError,
    StreamError,
    UnknownProviderError,
    UnknownReplyError,
)

# By a retryable `StreamError`'s reason. Any other is a bad gateway.
_INTERRUPTIONS = {
    "busy": HTTPStatus.SERVICE_UNAVAILABLE,
    "declined": HTTPStatus.SERVICE_UNAVAILABLE,
    "disconnected": HTTPStatus.SERVICE_UNAVAILABLE,
    "idle": HTTPStatus.GATEWAY_TIMEOUT,
    "open_timeout": HTTPStatus.GATEWAY_TIMEOUT,
}
# By a `SidecarError`'s reason.
_REFUSED_OPENS = {
    "unsupported_option": HTTPStatus.BAD_REQUEST,
    "invalid_params": HTTPStatus.BAD_REQUEST,
    "frame_too_large": HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    "internal": HTTPStatus.BAD_GATEWAY,
}
# These are about the operator's key or account, and a client would take them to be about its own.
# A 429 that no wait will help is an empty account.
_OPERATORS_STATUSES = (401, 402, 403, 407, 429)
# For a failure that would come again. Clients retry every 5xx.
_FAILED = HTTPStatus.FAILED_DEPENDENCY
# What reading a bad body raises. `json` gives the last for deep nesting.
_INVALID = (ValueError, TypeError, RecursionError)


def error_response(error: Exception) -> tuple[int, dict[str, str], Json]:
    """The status, headers and body for `error`, which is a `SeqlaneError` or a bad request's.

    The message is fit for the person who asked. Only what may succeed again gets a status that
    clients retry.
    """
    status, code = _classify(error)
    headers = {}
    if isinstance(error, StreamError) and error.retryable and error.retry_after is not None:
        headers["Retry-After"] = str(math.ceil(error.retry_after))
    message, param = endpoints_words(_message(error))
    details = {"message": message, "type": _type(status), "param": param, "code": code}
    return int(status), headers, {"type": "error", "error": details}


def _classify(error: Exception) -> tuple[int, str | None]:
    match error:
        case StreamError(status=status, retryable=False) if status in _OPERATORS_STATUSES:
            # A code such as `invalid_api_key` would mislead as much as the status.
            return _FAILED, error.reason
        case StreamError():
            return _stream_status(error), error.code or error.reason
        case SidecarError():
            return _REFUSED_OPENS.get(error.reason or "", _FAILED), error.reason
        case UnknownProviderError():
            return HTTPStatus.NOT_FOUND, "model_not_found"
        case UnknownReplyError():
            return HTTPStatus.NOT_FOUND, "reply_not_found"
    return HTTPStatus.BAD_REQUEST if isinstance(error, _INVALID) else _FAILED, None


def _stream_status(error: StreamError) -> int:
    """The provider's own status, unless it would tell clients the wrong thing about retrying."""
    status = error.status
    if status is not None and status >= 400 and is_retried(status) == error.retryable:
        return status
    return _INTERRUPTIONS.get(error.reason, HTTPStatus.BAD_GATEWAY) if error.retryable else _FAILED


def _message(error: Exception) -> str:
    if isinstance(error, SeqlaneError):
        return error.public_message
    if isinstance(error, _INVALID):
        return Redactor().line(str(error))
    return "the request failed"


def _type(status: int) -> str:
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return "rate_limit_error"
    if is_retried(status):
        return "server_error"
    return "provider_error" if status == _FAILED else "invalid_request_error"
