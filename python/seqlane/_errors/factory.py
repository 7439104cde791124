"""The one place where a failure becomes an exception, and is redacted."""

import contextlib
import copy
import dataclasses
import sys
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar, cast

from .._core import dumps, loads
from .._redaction import Redactor
from .._values import Failure
from .exceptions import (
    HTTP_STATUSES,
    REASONS,
    REQUEST_STATUSES,
    SeqlaneError,
    SidecarError,
    StreamError,
    meaning_of,
)

_MAX_LABEL_CHARS = 256
# The reasons under which a provider reports its own failure, and how an operator is told of each.
_PROVIDER_REASONS = {
    "provider_failed": "the provider failed",
    "provider_interrupted": "interrupted by the provider",
}
# The host's own decisions, which nothing on a sidecar's stderr explains.
_HOST_REASONS = ("cancelled", "busy", "overflow")

_E = TypeVar("_E", bound=SeqlaneError)


class ErrorFactory:
    """Makes the exceptions of one plugin, endpoint or store, with its `secrets` masked.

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
        """A factory with the same secrets, under another plugin's name."""
        renamed = copy.copy(self)
        renamed.plugin_id = plugin_id
        return renamed

    def about(self, fault: str) -> str:
        """A sentence whose subject is the plugin's sidecar. It is not yet redacted."""
        return f"sidecar {self.plugin_id} {fault}"

    def stream_error(
        self, failure: Failure, stream_id: str | None, delivered: int = 0
    ) -> StreamError:
        """The exception of a stream, which it names. A peer's impossible number is left out."""
        failure = self.redact_failure(failure)
        lead, words, delay = (
            _PROVIDER_REASONS.get(failure.reason),
            failure.message,
            failure.retry_after,
        )
        status = failure.status if failure.status in HTTP_STATUSES else None
        is_public = status in REQUEST_STATUSES if failure.is_public is None else failure.is_public
        if lead and is_public and status:
            lead = f"the provider answered {status}"
        subject = f"stream {self._printable(stream_id)}" if stream_id else "stream"
        origin = f" from {self.source}" if self.source else ""
        error = cast(type[StreamError], REASONS[failure.reason].error_class)(
            ": ".join(filter(None, [subject + origin, lead, words])),
            reason="provider" if lead else failure.reason,
            stream_id=stream_id or "",
            plugin_id=self.plugin_id,
            delivered=delivered,
            code=failure.code,
            status=status,
            retry_after=delay if delay is not None and 0 <= delay <= sys.float_info.max else None,
        )
        error.type, error.param, error.body = failure.type, failure.param, json_object(failure.body)
        if is_public and status and status >= 400 and not error.retryable:
            error.is_about_request = True
        error.public_message = (is_public and words.strip()) or meaning_of(error).words
        # Redacting the tail is slow, so an error that explains itself goes without.
        if not (is_public and words) and status is None and failure.reason not in _HOST_REASONS:
            error.stderr = self.read_stderr()
        return error

    def disconnected(self, why: str, stream_id: str | None) -> StreamError:
        return self.stream_error(Failure("disconnected", f"disconnected: {why}"), stream_id)

    def sidecar_error(self, message: str, *, reason: str = "", output: str = "") -> SidecarError:
        """`output` is what a sidecar printed before its handshake, and is redacted already."""
        error = SidecarError(
            self.redactor.line(message) + output, reason=self._label(reason) or None
        )
        error.stderr = self.read_stderr()
        return error

    def failed_call(self, failure: Failure, output: str = "") -> SidecarError:
        """The exception of a call that the sidecar refused, or did not answer."""
        return self.sidecar_error(self.about(failure.message), reason=failure.reason, output=output)

    def refused_open(self, failure: Failure, stream_id: str) -> SeqlaneError:
        """The exception of an open that the sidecar refused."""
        if failure.reason not in _PROVIDER_REASONS:
            return self.failed_call(failure)
        return self.stream_error(Failure(failure.reason, self.about(failure.message)), stream_id)

    def raised_by_client(self, error: SeqlaneError, stream_id: str) -> SeqlaneError:
        """The exception of an open in which a user's `Client` raised `error`."""
        if (reason := getattr(error, "reason", None)) not in _PROVIDER_REASONS:
            return self.redact(error)
        given = error if isinstance(error, StreamError) else StreamError()
        failure = Failure(
            str(reason),
            str(error),
            code=given.code,
            status=given.status,
            retry_after=given.retry_after,
        )
        return self.stream_error(failure, stream_id)

    def redact(self, error: _E) -> _E:
        """Redact an error that a user's code made, in place, and drop those chained to it."""
        error.args = (self.redactor.line(str(error)),)
        if "public_message" in vars(error):
            error.public_message = self.redactor.line(error.public_message)
        error.__cause__ = error.__context__ = None
        if isinstance(error, StreamError):
            error.code = self._label(error.code)
        if notes := getattr(error, "__notes__", None):
            error.__notes__ = [self.redactor.line(str(note)) for note in notes]
        return error

    def redact_failure(self, failure: Failure) -> Failure:
        """A copy with every text redacted, and cut to a bounded length."""
        return dataclasses.replace(
            failure,
            message=self.redactor.line(failure.message),
            code=self._label(failure.code),
            type=self._label(failure.type),
            param=self._label(failure.param),
            body=failure.body and self.redactor.text(failure.body),
        )

    def _printable(self, stream_id: str) -> str:
        """An id may come from a request. Redacting each would slow a mass failure down."""
        return stream_id if stream_id.isprintable() else self.redactor.line(stream_id)

    def _label(self, label: str) -> str:
        return label and self.redactor.line(label)[:_MAX_LABEL_CHARS]


def json_object(text: str) -> dict[str, Any] | None:
    """The JSON object in `text`, if a peer has sent one and redaction has left it whole."""
    with contextlib.suppress(ValueError, RecursionError):
        if text and isinstance(value := loads(text.encode()), dict):
            dumps([[value]])  # It must not be too deep to go inside a response.
            return value
    return None
