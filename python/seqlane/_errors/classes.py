"""Every error that is not the caller's own mistake. `_redaction.Errors` builds and redacts them."""

import functools
from collections.abc import Callable

from .._values.checks import check_number, check_str
from .._values.reply import Reply

HTTP_STATUSES = range(100, 600)
# The request itself is at fault, so the provider's words are meant for whoever made it.
CALLER_STATUSES = (400, 413, 422)

# Redaction is a layer above this one, and installs its rule when `seqlane` is imported.
_public_rule: Callable[["SeqlaneError"], str]


def set_public_rule(rule: Callable[["SeqlaneError"], str]) -> None:
    global _public_rule
    _public_rule = rule


class SeqlaneError(Exception):
    """The base of seqlane's errors. `str(error)` is for the operator.

    `stderr` is the redacted tail of the sidecar's stderr. It can hold another user's prompt.
    """

    stderr: str = ""

    @functools.cached_property
    def public_message(self) -> str:
        """For the person who made the request: the provider's words to them, or fixed words."""
        return _public_rule(self)


class StreamError(SeqlaneError):
    """A stream did not complete.

    `delivered` counts the chunks that the caller got. `partial` is set by `Stream.collect`.
    `code` is the provider's own, `status` an HTTP status and `retry_after` a delay in seconds.
    """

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
        return False


class StreamInterruptedError(StreamError):
    """The reply was cut, or never started."""

    @property
    def retryable(self) -> bool:
        return self.reason not in ("cancelled", "overflow")


class ProviderFailedError(StreamError):
    """The provider said no."""


class SidecarError(SeqlaneError):
    """A start, handshake, RPC or framing failure, with the protocol's `reason` if it has one."""

    def __init__(self, message: str, *, reason: str | None = None) -> None:
        super().__init__(message)
        self.reason = reason


class UnknownProviderError(SeqlaneError):
    """No provider has this ref."""


class UnknownReplyError(SeqlaneError):
    """No reply is kept under this owner and id, or the cursor is from another one."""


class ProviderConflictError(SeqlaneError):
    """The host and a plugin both offer a ref, and the plugin has no claim to it."""


def _check_status(status: object) -> int:
    if isinstance(status, bool) or not isinstance(status, int):
        raise TypeError(f"status must be int, not {type(status).__name__}")
    if status not in HTTP_STATUSES:
        raise ValueError("status must be an HTTP status, from 100 to 599")
    return int(status)
