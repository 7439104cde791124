"""Every error that is not the caller's own mistake. Messages are redacted before they get here."""

from .reply import Reply


class SeqlaneError(Exception):
    """The base of seqlane's errors."""


class StreamError(SeqlaneError):
    """A stream did not complete.

    `delivered` counts the chunks that the caller got. `partial` is set by `Stream.collect`.
    """

    def __init__(
        self,
        message: str = "",
        *,
        reason: str = "provider",
        stream_id: str = "",
        plugin_id: str = "",
        delivered: int = 0,
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.stream_id = stream_id
        self.plugin_id = plugin_id
        self.delivered = delivered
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


class ProviderConflictError(SeqlaneError):
    """The host and a plugin both offer a ref, and the plugin has no claim to it."""


def stream_error(
    kind: type[StreamError],
    reason: str,
    detail: str,
    plugin_id: str,
    stream_id: str | None,
    delivered: int = 0,
) -> StreamError:
    """Build an error whose message says which stream, of which plugin, it is about."""
    subject = f"stream {stream_id}" if stream_id else "stream"
    origin = f" from plugin {plugin_id}" if plugin_id else ""
    return kind(
        f"{subject}{origin}: {detail}",
        reason=reason,
        stream_id=stream_id or "",
        plugin_id=plugin_id,
        delivered=delivered,
    )
