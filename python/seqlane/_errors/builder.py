"""The one place where an error is built and redacted."""

import copy
import sys
from collections.abc import Callable, Iterable
from typing import Self, TypeVar

from .._core import StreamSnapshot
from .._redaction import Redactor
from .classes import (
    HTTP_STATUSES,
    ProviderFailedError,
    SeqlaneError,
    SidecarError,
    StreamError,
    StreamInterruptedError,
)
from .public import fixed_words, is_for_caller

_MAX_CODE_CHARS = 256
# The protocol's reasons for refusing an open that become a `StreamError`.
_STREAM_ERRORS: dict[str | None, type[StreamError]] = {
    "provider_interrupted": StreamInterruptedError,
    "provider_failed": ProviderFailedError,
}
# The host's own decisions, which nothing on stderr explains.
_HOSTS_REASONS = ("cancelled", "busy", "overflow")

_E = TypeVar("_E", bound=SeqlaneError)
_S = TypeVar("_S", bound=StreamError)


class Errors:
    """Builds one plugin's errors from raw text.

    The owner of a child process sets `read_stderr`, which gives the redacted tail.
    """

    def __init__(self, plugin_id: str, secrets: Iterable[str] = (), source: str = "") -> None:
        self.plugin_id = plugin_id
        self._source = source
        self.redactor = Redactor(secrets)
        self.read_stderr: Callable[[], str] = str

    @property
    def source(self) -> str:
        """Whose streams these are, for a message."""
        return self._source or (self.plugin_id and f"plugin {self.plugin_id}")

    def for_plugin(self, plugin_id: str) -> Self:
        """The same secrets, under another name."""
        renamed = copy.copy(self)
        renamed.plugin_id = plugin_id
        return renamed

    def about(self, fault: str) -> str:
        """A sentence whose subject is the plugin's sidecar; not yet redacted."""
        return f"sidecar {self.plugin_id} {fault}"

    def stream(
        self,
        kind: type[_S],
        reason: str,
        detail: str,
        stream_id: str | None,
        *,
        delivered: int = 0,
        code: str = "",
        status: int | None = None,
        retry_after: float | None = None,
        said: str = "",
    ) -> _S:
        """An error that names its stream and plugin. A peer's impossible number is left out.

        `said` is the provider's own words, which become `public_message` if they are meant for it.
        """
        subject = f"stream {self._printable(stream_id)}" if stream_id else "stream"
        origin = f" from {self.source}" if self.source else ""
        is_delay = retry_after is not None and 0 <= retry_after <= sys.float_info.max
        error = kind(
            f"{subject}{origin}: {self.redactor.line(detail)}",
            reason=reason,
            stream_id=stream_id or "",
            plugin_id=self.plugin_id,
            delivered=delivered,
            code=self._code(code),
            status=status if status is not None and status in HTTP_STATUSES else None,
            retry_after=retry_after if is_delay else None,
        )
        words = said and self.redactor.line(said.strip())
        is_public = is_for_caller(words, error.status)
        error.public_message = words if is_public else fixed_words(error)
        # Redacting the tail is dear, so an error that explains itself goes without.
        if not is_public and error.status is None and reason not in _HOSTS_REASONS:
            error.stderr = self.read_stderr()
        return error

    def outcome(self, snapshot: StreamSnapshot) -> StreamError:
        """The error of a stream that has failed or was interrupted."""
        said, code, status, retry_after = snapshot.said
        reason, detail = snapshot.interruption or ("provider", f"the provider failed: {said}")
        return self.stream(
            StreamInterruptedError if snapshot.interruption else ProviderFailedError,
            reason,
            detail,
            snapshot.id,
            delivered=snapshot.delivered,
            code=code,
            status=status,
            retry_after=retry_after,
            said=said,
        )

    def declined(self, stream_id: str) -> ProviderFailedError:
        detail = "the provider declined the request"
        return self.stream(ProviderFailedError, "declined", detail, stream_id)

    def failed_call(self, fault: str, reason: str | None = None, output: str = "") -> SidecarError:
        return self.sidecar(self.about(fault), reason=reason, output=output)

    def refused_open(self, stream_id: str, fault: str, reason: str | None) -> SeqlaneError:
        if kind := _STREAM_ERRORS.get(reason):
            return self.stream(kind, "provider", self.about(fault), stream_id)
        return self.failed_call(fault, reason)

    def raised_by_client(self, stream_id: str, error: SeqlaneError) -> SeqlaneError:
        """A host's own client may have quoted a secret, in the message or in a cause."""
        if (kind := _STREAM_ERRORS.get(getattr(error, "reason", None))) is None:
            return self.redact(error)
        given = error if isinstance(error, StreamError) else StreamError()
        return self.stream(
            kind,
            "provider",
            str(error),
            stream_id,
            code=given.code,
            status=given.status,
            retry_after=given.retry_after,
            said=str(given),
        )

    def disconnected(self, why: str, stream_id: str | None) -> StreamInterruptedError:
        detail = f"disconnected: {why}"
        return self.stream(StreamInterruptedError, "disconnected", detail, stream_id)

    def sidecar(self, message: str, *, reason: str | None = None, output: str = "") -> SidecarError:
        """`output` is what a sidecar printed before its handshake, and is redacted already."""
        error = SidecarError(
            self.redactor.line(message) + output, reason=reason and self._code(reason)
        )
        error.stderr = self.read_stderr()
        return error

    def redact(self, error: _E) -> _E:
        """Redact an error that a user's code made, in place, and drop those chained to it."""
        error.args = (self.redactor.line(str(error)),)
        if "public_message" in vars(error):
            error.public_message = self.redactor.line(error.public_message)
        error.__cause__ = error.__context__ = None
        if isinstance(error, StreamError):
            error.code = self._code(error.code)
        if notes := getattr(error, "__notes__", None):
            error.__notes__ = [self.redactor.line(str(note)) for note in notes]
        return error

    def _printable(self, stream_id: str) -> str:
        """An id may come from a request. Redacting each would slow a mass failure down."""
        return stream_id if stream_id.isprintable() else self.redactor.line(stream_id)

    def _code(self, code: str) -> str:
        return code and self.redactor.line(code)[:_MAX_CODE_CHARS]
