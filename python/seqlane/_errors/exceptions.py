"""seqlane's exceptions, and the one table that says what each reason for a failure means."""

import enum
import functools
from typing import Any, NamedTuple

from .._redaction import redact_line
from .._values import Reply
from .._values.checks import check_number, check_str

HTTP_STATUSES = range(100, 600)


class SeqlaneError(Exception):
    """The base of seqlane's errors. `str(error)` is for the operator.

    `stderr` is the redacted tail of the sidecar's stderr. It can hold another user's prompt.
    """

    stderr: str = ""

    @functools.cached_property
    def public_message(self) -> str:
        """For the person who made the request: the provider's words to them, or fixed words."""
        # This runs only for an error that was given none, such as one that user code has raised.
        words = redact_line(str(self).strip()) if _has_public_words(self) else ""
        return words or meaning_of(self).words


class BadRequestError(SeqlaneError, ValueError):
    """A client's body, header, id or cursor is invalid. The message says what, and where."""


class StreamError(SeqlaneError):
    """A stream did not complete.

    `delivered` counts the chunks that the caller got. `partial` is set by `Stream.collect`.
    `code` is the provider's own, `status` an HTTP status and `retry_after` a delay in seconds.
    An endpoint's error may also have its `type`, the `param` that it blames, and its whole `body`.
    """

    type: str = ""
    param: str = ""
    body: dict[str, Any] | None = None
    # The provider blames the request, though its status would say otherwise.
    is_about_request: bool = False

    def __init__(
        self,
        message: str = "",
        *,
        reason: str = "provider",
        stream_id: str = "",
        plugin_id: str = "",
        delivered: int = 0,
        code: str = "",
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.stream_id = stream_id
        self.plugin_id = plugin_id
        self.delivered = delivered
        self.code: str = check_str("code", code)
        self.status = None if status is None else _check_status(status)
        self.retry_after: float | None = (
            None if retry_after is None else check_number("retry_after", retry_after)
        )
        self.partial: Reply | None = None

    @property
    def retryable(self) -> bool:
        """Whether the same request may succeed if it is sent again."""
        return meaning_of(self).is_retryable


class StreamInterruptedError(StreamError):
    """The reply was cut, or never started."""


class ProviderFailedError(StreamError):
    """The provider refused the request or failed it, and would do so again."""


class SidecarError(SeqlaneError):
    """A start, handshake, RPC or framing failure, with the protocol's `reason` if it has one."""

    def __init__(self, message: str, *, reason: str | None = None) -> None:
        super().__init__(message)
        self.reason = reason


class UnknownProviderError(SeqlaneError):
    """No provider has the ref that was asked for."""


class UnknownReplyError(SeqlaneError):
    """No reply is kept under this owner and id, or the cursor is from another one."""


class ProviderConflictError(SeqlaneError):
    """The host and a plugin both offer a ref, and the plugin has no claim to it."""


class Blame(enum.Enum):
    """Whose fault a failure is, which decides what a `Fallback` or a pool does about it."""

    # The request is wrong or unwanted, so no other target would do better.
    REQUEST = enum.auto()
    # This target lacks what the request names. Another may have it, and this one is healthy.
    LACK = enum.auto()
    # The operator's key or account. A client must not take the error to be about its own.
    ACCOUNT = enum.auto()
    # The provider, or the way to it.
    TARGET = enum.auto()


class Meaning(NamedTuple):
    """What one reason for a failure means."""

    error_class: type[SeqlaneError]
    # What a client is told, unless the failure's own words are public.
    words: str
    # The HTTP status that a client gets, unless the provider gave one that fits.
    status: int
    is_retryable: bool
    blame: Blame

    @property
    def counts_against_target(self) -> bool:
        """Whether it is a sign of bad health. What a caller can cause at will is none."""
        return self.blame in (Blame.ACCOUNT, Blame.TARGET)


_FAILED = "the request failed"
_REFUSED = "the provider refused the request"
_CUT = "the reply was interrupted"
_BUSY = "the provider is busy"
_SILENT = "the provider did not answer in time"
_TOO_LARGE = "the request is too large"
_NO_MODEL = "the model was not found"
_NO_REPLY = "the reply was not found"
_NO_OPTION = "the model does not take one of the request's options"
_Interrupted = StreamInterruptedError

# Clients retry every 5xx, so a failure that would only come again has the status 424.
REASONS = {
    "provider_failed": Meaning(ProviderFailedError, _FAILED, 424, False, Blame.TARGET),
    "declined": Meaning(ProviderFailedError, _REFUSED, 424, False, Blame.TARGET),
    "provider_interrupted": Meaning(_Interrupted, _CUT, 502, True, Blame.TARGET),
    "disconnected": Meaning(_Interrupted, "the provider is unavailable", 503, True, Blame.TARGET),
    "busy": Meaning(_Interrupted, _BUSY, 503, True, Blame.TARGET),
    "open_timeout": Meaning(_Interrupted, _SILENT, 504, True, Blame.TARGET),
    "idle": Meaning(_Interrupted, _SILENT, 504, True, Blame.TARGET),
    "gap": Meaning(_Interrupted, _CUT, 502, True, Blame.TARGET),
    "window": Meaning(_Interrupted, _CUT, 502, True, Blame.TARGET),
    "end_conflict": Meaning(_Interrupted, _CUT, 502, True, Blame.TARGET),
    "bad_frame": Meaning(_Interrupted, _CUT, 502, True, Blame.TARGET),
    "overflow": Meaning(_Interrupted, _FAILED, 424, False, Blame.TARGET),
    "cancelled": Meaning(_Interrupted, "the request was cancelled", 424, False, Blame.REQUEST),
    "invalid_params": Meaning(SidecarError, _REFUSED, 400, False, Blame.REQUEST),
    "frame_too_large": Meaning(SidecarError, _TOO_LARGE, 413, False, Blame.REQUEST),
    "unsupported_option": Meaning(SidecarError, _NO_OPTION, 400, False, Blame.LACK),
    "internal": Meaning(SidecarError, _FAILED, 502, False, Blame.TARGET),
    "bad_request": Meaning(BadRequestError, _REFUSED, 400, False, Blame.REQUEST),
    "model_not_found": Meaning(UnknownProviderError, _NO_MODEL, 404, False, Blame.LACK),
    "reply_not_found": Meaning(UnknownReplyError, _NO_REPLY, 404, False, Blame.LACK),
}
_ANY_OTHER = Meaning(SeqlaneError, _FAILED, 424, False, Blame.TARGET)

# A provider's own status says more than its reason: whose fault it is, and which words fit.
_STATUSES = {
    400: (Blame.REQUEST, _REFUSED),
    413: (Blame.REQUEST, _TOO_LARGE),
    422: (Blame.REQUEST, _REFUSED),
    404: (Blame.LACK, "the provider does not have something that the request names"),
    429: (Blame.TARGET, _BUSY),
}
# These name a fault of the operator's account. A 429 does so if no wait will help.
ACCOUNT_STATUSES = (401, 402, 403, 407, 429)
REQUEST_STATUSES = [status for status, (blame, _) in _STATUSES.items() if blame is Blame.REQUEST]


def is_retried(status: int) -> bool:
    """Whether OpenAI's clients send a request again after this status."""
    return status in (408, 409, 429) or status >= 500


def reason_of(error: BaseException) -> str:
    """The key of `error` in `REASONS`, or "" if it has none.

    An exception says only `provider` for a provider's own failure, and its class tells the rest.
    """
    reason = str(getattr(error, "reason", ""))
    if reason in REASONS and isinstance(error, REASONS[reason].error_class):
        return reason
    if isinstance(error, SidecarError):
        return ""
    return next((key for key, row in REASONS.items() if isinstance(error, row.error_class)), "")


def meaning_of(error: BaseException) -> Meaning:
    """The row of `error` in `REASONS`, made more exact by the provider's status."""
    meaning = REASONS.get(reason_of(error), _ANY_OTHER)
    if isinstance(error, StreamError) and error.status is not None:
        blame, words = _STATUSES.get(error.status, (meaning.blame, meaning.words))
        if error.is_about_request:
            blame, words = Blame.REQUEST, words if blame is Blame.REQUEST else _REFUSED
        elif blame is Blame.TARGET and not meaning.is_retryable:
            # A failure that is not known to be another's is treated as the account's.
            blame, words = Blame.ACCOUNT, meaning.words
        return meaning._replace(blame=blame, words=words)
    return meaning


def is_public(error: SeqlaneError) -> bool:
    """Whether `error.public_message` is the failure's own words, and not fixed ones."""
    return error.public_message != meaning_of(error).words


def _has_public_words(error: SeqlaneError) -> bool:
    """Whether the message of an error was written for whoever made the request."""
    if isinstance(error, StreamError):
        # Only seqlane names a plugin, in a message that is for the operator.
        is_on_purpose = error.reason == "provider" and not error.plugin_id
        return is_on_purpose and error.status in (None, *REQUEST_STATUSES)
    return isinstance(error, BadRequestError)


def _check_status(status: object) -> int:
    if isinstance(status, bool) or not isinstance(status, int):
        raise TypeError(f"status must be int, not {type(status).__name__}")
    if status not in HTTP_STATUSES:
        raise ValueError("status must be an HTTP status, from 100 to 599")
    return int(status)
