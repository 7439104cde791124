"""Errors: what each reason for a failure means, and how a `Failure` becomes an exception."""

from .causes import cause_of, describe, exception_for, failure_of
from .endpoint import failure_for_status
from .exceptions import (
    HTTP_STATUSES,
    REASONS,
    REQUEST_STATUSES,
    BadRequestError,
    Blame,
    ProviderConflictError,
    ProviderFailedError,
    SeqlaneError,
    SidecarError,
    StreamError,
    StreamInterruptedError,
    UnknownProviderError,
    UnknownReplyError,
    is_retried,
    meaning_of,
    reason_of,
)
from .factory import ErrorFactory, json_object
from .response import error_response

__all__ = [
    "HTTP_STATUSES",
    "REASONS",
    "REQUEST_STATUSES",
    "BadRequestError",
    "Blame",
    "ErrorFactory",
    "ProviderConflictError",
    "ProviderFailedError",
    "SeqlaneError",
    "SidecarError",
    "StreamError",
    "StreamInterruptedError",
    "UnknownProviderError",
    "UnknownReplyError",
    "cause_of",
    "describe",
    "error_response",
    "exception_for",
    "failure_for_status",
    "failure_of",
    "is_retried",
    "json_object",
    "meaning_of",
    "reason_of",
]
