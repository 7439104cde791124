"""The one place where an error is built and redacted."""

import copy
import sys
from collections.abc import Iterable
from typing import Self, TypeVar

from .._values.errors import (
    HTTP_STATUSES,
    SeqlaneError,
    SidecarError,
    StreamError,
    StreamInterruptedError,
)
from .redactor import Redactor

_MAX_CODE_CHARS = 256

_E = TypeVar("_E", bound=SeqlaneError)
_S = TypeVar("_S", bound=StreamError)


class Errors:
    """Builds one plugin's errors from raw text. Only `output` must be redacted already."""

    def __init__(self, plugin_id: str, secrets: Iterable[str] = ()) -> None:
        self.plugin_id = plugin_id
        self.redactor = Redactor(secrets)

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
        output: str = "",
    ) -> _S:
        """An error that names its stream and plugin. A peer's impossible number is left out."""
        subject = f"stream {self._printable(stream_id)}" if stream_id else "stream"
        origin = f" from plugin {self.plugin_id}" if self.plugin_id else ""
        is_delay = retry_after is not None and 0 <= retry_after <= sys.float_info.max
        return kind(
            f"{subject}{origin}: {self.redactor.line(detail)}{output}",
            reason=reason,
            stream_id=stream_id or "",
            plugin_id=self.plugin_id,
            delivered=delivered,
            code=self._code(code),
            status=status if status is not None and status in HTTP_STATUSES else None,
            retry_after=retry_after if is_delay else None,
        )

    def disconnected(self, why: str, stream_id: str | None) -> StreamInterruptedError:
        detail = f"disconnected: {why}"
        return self.stream(StreamInterruptedError, "disconnected", detail, stream_id)

    def sidecar(self, message: str, *, reason: str | None = None, output: str = "") -> SidecarError:
        return SidecarError(
            self.redactor.line(message) + output, reason=reason and self._code(reason)
        )

    def redact(self, error: _E) -> _E:
        """Redact an error that a user's code made, in place, and drop those chained to it."""
        error.args = (self.redactor.line(str(error)),)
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
