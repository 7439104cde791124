"""The public face of a stream table, for a host with a transport of its own."""

import dataclasses
from collections.abc import Callable, Iterable

from .._core import NativeRouter
from .._errors import ErrorFactory
from .._stream import Stream
from .._values import Failure, Limits, RouterStats, Summary
from .._values.checks import check_str, check_type
from .._values.limits import DEFAULT_LIMITS
from .table import StreamTable


class Router(NativeRouter):
    """Turns one connection's frames into streams.

    Call `open` on the loop that will read the stream. The routing methods may be called from any
    thread. The callbacks run on the stream's loop: `on_cancel(stream_id)` when the sidecar should
    be told to stop, and `on_done(summary)` once, when the stream stops accepting frames.
    """

    def __init__(
        self,
        plugin_id: str = "",
        *,
        limits: Limits = DEFAULT_LIMITS,
        secrets: Iterable[str] = (),
        on_cancel: Callable[[str], object] | None = None,
        on_done: Callable[[Summary], object] | None = None,
    ) -> None:
        errors = ErrorFactory(check_str("plugin_id", plugin_id), secrets)
        # For seqlane's own use, and no part of the public interface.
        self.table = StreamTable(limits, errors, on_done, on_cancel)
        self._attach(self.table)

    @property
    def plugin_id(self) -> str:
        return self.table.errors.plugin_id

    @property
    def limits(self) -> Limits:
        return self.table.limits

    @property
    def active(self) -> int:
        """The number of unfinished streams."""
        return self.table.active

    @property
    def connected(self) -> bool:
        """False after `disconnect`, and after a frame over `Limits.max_frame_bytes`."""
        return self.table.loss is None

    @property
    def stats(self) -> RouterStats:
        return RouterStats(**self.table.stats)

    def open(self, stream_id: str | None = None) -> Stream:
        """Register a stream. Do so before asking for the reply, so that early chunks count.

        Frames are told apart by their id alone, so one whose last stream got no end is refused.
        """
        return self.table.register(stream_id, None, self.table.listener(None))

    def route_end(
        self, stream_id: str, last_seq: int, *, error: str = "", interrupted: bool = False
    ) -> None:
        """Route a stream's end. `last_seq` is 0 if it had no chunks.

        `error` is taken as safe to show to whoever made the request.
        """
        failure = None
        if check_str("error", error) or check_type("interrupted", interrupted, bool):
            failure = Failure.of_provider(error, is_interruption=interrupted)
            failure = dataclasses.replace(failure, is_public=True)
        self.table.route_end(stream_id, last_seq, failure)

    def feed(self, data: bytes | bytearray | memoryview) -> list[bytes]:
        """Route the chunk and end frames in NDJSON split anywhere; return the other lines.

        Calls must come in the order of the bytes, so from one caller at a time.
        """
        return self.table.feed(_to_bytes(data))

    def feed_frame(self, message: bytes | bytearray | memoryview | str) -> bool:
        """Route one whole frame; return whether it was a chunk or an end."""
        if isinstance(message, str):
            message = message.encode(errors="backslashreplace")
        return self.table.feed_frame(_to_bytes(message))

    def disconnect(self, detail: str = "") -> None:
        """Interrupt every unfinished stream and refuse later opens. Backlogs stay readable."""
        self.table.disconnect(detail)


def _to_bytes(data: bytes | bytearray | memoryview) -> bytes:
    return data if type(data) is bytes else memoryview(data).tobytes()
