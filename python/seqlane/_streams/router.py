"""Carries the core's events from whichever thread caused them to the loop that reads the stream."""

import asyncio
import itertools
import logging
import os
from collections.abc import Callable, Iterable
from typing import TypeVar

from .. import _core
from .._core import FINISHED_EARLY, READABLE
from .._log import log
from .._redaction import Redactor
from .._values.checks import check_callback, check_not_blank, check_type
from .._values.errors import StreamInterruptedError, stream_error
from .._values.limits import DEFAULT_LIMITS, Limits
from .._values.stats import RouterStats, Summary
from .delivery import Delivery
from .stream import Stream
from .timers import Alarm

_T = TypeVar("_T")


class Router(_core.ChunkRouter):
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
        check_callback("on_cancel", on_cancel)
        check_callback("on_done", on_done)
        self._plugin_id: str = check_type("plugin_id", plugin_id, str)
        self._limits: Limits = check_type("limits", limits, Limits)
        self._redactor = Redactor(secrets)
        self._on_cancel = on_cancel
        self._on_done = on_done
        self._core = _core.Router(limits)
        self._attach(self._core)
        self._keys = itertools.count()
        self._unfinished: dict[int, Delivery] = {}
        self._alarms: dict[asyncio.AbstractEventLoop, Alarm] = {}
        # For a transport of our own: read what is waiting, and hear of every finished stream.
        self._catch_up: Callable[[], None] | None = None
        self._on_finish: Callable[[str, bool], None] | None = None

    @property
    def plugin_id(self) -> str:
        return self._plugin_id

    @property
    def limits(self) -> Limits:
        return self._limits

    @property
    def active(self) -> int:
        """The number of unfinished streams."""
        return self._core.active()

    @property
    def connected(self) -> bool:
        """False after `disconnect`, and after a frame over `Limits.max_frame_bytes`."""
        return self._core.loss() is None

    @property
    def stats(self) -> RouterStats:
        return RouterStats(**self._core.stats())

    def open(self, stream_id: str | None = None) -> Stream:
        """Register a stream. Do so before asking for the reply, so that early chunks count."""
        delivery = self._register(stream_id)
        delivery.reader.start_idle()
        return Stream(delivery)

    def route_end(
        self, stream_id: str, last_seq: int, *, error: str = "", interrupted: bool = False
    ) -> None:
        """Route a stream's end. `last_seq` is 0 if it had no chunks."""
        self._dispatch(self._core.route_end(stream_id, last_seq, error, interrupted))

    def feed(self, data: bytes | bytearray | memoryview) -> list[bytes]:
        """Route the chunk and end frames in NDJSON split anywhere; return the other lines.

        Calls must come in the order of the bytes, so from one caller at a time.
        """
        lines, events = self._core.feed(_to_bytes(data))
        self._dispatch(events)
        return lines

    def feed_frame(self, message: bytes | bytearray | memoryview | str) -> bool:
        """Route one whole frame; return whether it was a chunk or an end."""
        routed, events = self._core.feed_frame(
            message.encode(errors="backslashreplace")
            if isinstance(message, str)
            else _to_bytes(message)
        )
        self._dispatch(events)
        return routed

    def disconnect(self, detail: str = "") -> None:
        """Interrupt every unfinished stream and refuse later opens. Backlogs stay readable."""
        self._disconnect(self._redactor.line(detail))

    def _disconnect(self, redacted_detail: str) -> None:
        self._feed_eof()
        self._dispatch(self._core.disconnect(redacted_detail))

    def _feed_eof(self) -> list[bytes]:
        lines, events = self._core.feed_eof()
        self._dispatch(events)
        return lines

    def _register(self, stream_id: str | None) -> Delivery:
        """Open a stream whose idle timer has not started."""
        if stream_id is None:
            stream_id = "es_" + os.urandom(12).hex()
        check_not_blank("stream_id", stream_id)
        key, delivery = next(self._keys), Delivery(self, stream_id)
        # Listed first, because another thread may finish the stream the moment it exists.
        self._unfinished[key] = delivery
        try:
            opened = self._core.open(key, stream_id)
            if isinstance(opened, tuple):
                raise stream_error(StreamInterruptedError, *opened, self._plugin_id, stream_id)
        except BaseException:
            del self._unfinished[key]
            raise
        delivery.reader = opened
        if delivery.loop not in self._alarms:
            self._alarms[delivery.loop] = Alarm(self._limits, self._expire)
        self._alarms[delivery.loop].streams += 1
        return delivery

    def _expire(self, stall: float) -> float | None:
        if self._core.excuse(stall) and self._catch_up:
            self._catch_up()
        until_next, events = self._core.expire()
        self._dispatch(events)
        return until_next

    def _dispatch(self, events: list[tuple[int, int]] | None) -> None:
        if events:
            self._dispatch_from(asyncio._get_running_loop(), events)

    def _dispatch_from(
        self, running: asyncio.AbstractEventLoop | None, events: list[tuple[int, int]]
    ) -> None:
        for key, event in events:
            if (delivery := self._unfinished.get(key)) is None:
                continue
            if delivery.loop is not running:
                self._post(delivery, key, event)
                continue
            if (waiter := delivery.waiter) is not None and not waiter.done():
                waiter.set_result(None)
            if event != READABLE:
                self._finish(delivery, event == FINISHED_EARLY, key)

    def _post(self, delivery: Delivery, key: int, event: int) -> None:
        try:
            delivery.loop.call_soon_threadsafe(self._dispatch, [(key, event)])
        except RuntimeError:  # The loop is closed: nobody is left to tell.
            if event != READABLE:
                self._forget(delivery, key)

    def _finish(self, delivery: Delivery, owes_cancel: bool, key: int) -> None:
        self._forget(delivery, key)
        if delivery.on_finish:
            delivery.on_finish()
        if log.isEnabledFor(logging.DEBUG):
            log.debug(
                "stream %r from plugin %r: %s", delivery.id, self._plugin_id, delivery.verdict()
            )
        owes_cancel = owes_cancel and self.connected
        if self._on_finish:
            self._on_finish(delivery.id, owes_cancel)
        if owes_cancel and self._on_cancel:
            _call_back(self._on_cancel, delivery.id)
        if self._on_done:
            _call_back(self._on_done, delivery.summary())

    def _forget(self, delivery: Delivery, key: int) -> None:
        del self._unfinished[key]
        delivery.finished = True
        alarm = self._alarms[delivery.loop]
        alarm.streams -= 1
        if not alarm.streams:
            self._alarms.pop(delivery.loop).cancel()


def _to_bytes(data: bytes | bytearray | memoryview) -> bytes:
    return data if type(data) is bytes else memoryview(data).tobytes()


def _call_back(callback: Callable[[_T], object], argument: _T) -> None:
    """A host's faulty callback must not keep the other streams of a read from being served."""
    try:
        callback(argument)
    except Exception as error:
        context = {"message": "a seqlane callback raised", "exception": error}
        asyncio.get_running_loop().call_exception_handler(context)
