"""The streams of one connection.

The core keeps their state. This carries what it reports, from whichever thread caused it, to the
loop that reads the stream, and runs the callbacks there.
"""

import asyncio
import contextvars
import itertools
import logging
import os
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from .._core import CREDIT, SENDER_RUNNING, STRAY_END, Reader, Table
from .._log import log
from .._redaction import Errors
from .._values import Limits, Summary
from .._values.checks import check_callback, check_not_blank, check_type
from .._values.errors import StreamInterruptedError
from .alarm import Alarm
from .callbacks import call_back
from .delivery import Delivery


class Listener(Protocol):
    """Whoever opens a table's streams, unless it is a bare `Router`'s."""

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        """The only loop that it may be used on, if it has one."""

    async def wait_until_free(self, table: "StreamTable", stream_id: str) -> None:
        """Wait for the end of an earlier stream with this id, or raise."""

    def stream_finished(self, delivery: Delivery, sender: int) -> None:
        """`sender` is one of the core's `SENDER_` constants."""

    def credit_earned(self, stream_id: str, limit: int) -> None: ...

    def stray_end(self, stream_id: str) -> None:
        """An end has come for a stream that had already finished, or never was."""

    def disconnected(self) -> None: ...


class StreamTable:
    def __init__(
        self,
        plugin_id: str,
        limits: Limits,
        secrets: Iterable[str],
        on_cancel: Callable[[str], object] | None,
        on_done: Callable[[Summary], object] | None,
    ) -> None:
        check_callback("on_cancel", on_cancel)
        check_callback("on_done", on_done)
        self.errors = Errors(check_type("plugin_id", plugin_id, str), secrets)
        self.limits: Limits = check_type("limits", limits, Limits)
        self.core = Table(limits)
        self.listener: Listener | None = None
        self.wants_summaries = on_done is not None
        self._on_cancel = on_cancel
        self._on_done = on_done
        self._keys = itertools.count()
        self._unfinished: dict[int, Delivery] = {}
        self._alarms: dict[asyncio.AbstractEventLoop, Alarm] = {}

    @property
    def connected(self) -> bool:
        return self.core.loss() is None

    def alarm(self) -> Alarm:
        """The alarm of the running loop."""
        loop = asyncio.get_running_loop()
        if (alarm := self._alarms.get(loop)) is None:
            for other in list(self._alarms.values()):
                if other.loop.is_closed():
                    self._drop_alarm(other)
            alarm = Alarm(self.core, self.limits, self.dispatch, self._drop_alarm)
            self._alarms[loop] = alarm
        return alarm

    def register(
        self,
        stream_id: str | None,
        alarm: Alarm,
        answer_timeout: float | None = None,
        first_chunk_timeout: float | None = None,
        spent: float = 0.0,
    ) -> Delivery:
        """Add a stream that is not yet accepted, to be read on the loop of `alarm`.

        `spent` seconds of both timeouts have passed already.
        """
        if stream_id is None:
            stream_id = "es_" + os.urandom(12).hex()
        else:
            check_not_blank("stream_id", stream_id)
        key = next(self._keys)
        reader = Reader(self.core, key, alarm.scheduler)
        delivery = Delivery(stream_id, reader, alarm, self.errors, self.dispatch)
        if self._on_done or self._on_cancel:
            delivery.context = contextvars.copy_context()
        alarm.start()
        # Listed first, because another thread may finish the stream the moment it exists.
        self._unfinished[key] = delivery
        try:
            if refusal := reader.open(stream_id, answer_timeout, first_chunk_timeout, spent):
                raise self.errors.stream(StreamInterruptedError, *refusal, stream_id)
        except BaseException:
            del self._unfinished[key]
            raise
        alarm.streams += 1
        if first_chunk_timeout is not None:
            alarm.hurry_for(first_chunk_timeout)
            alarm.ring_by(alarm.now() + first_chunk_timeout - spent)
        return delivery

    def find(self, stream_id: str) -> Delivery | None:
        """The unfinished stream with this id."""
        key = self.core.key_of(stream_id)
        return None if key is None else self._unfinished.get(key)

    def feed(self, data: bytes | None) -> list[bytes]:
        """Route the stream frames, and return the other lines. `None` is the end of the input."""
        lines, notices = self.core.feed(data)
        self.dispatch(notices)
        return lines

    def route_end(
        self,
        stream_id: str,
        last_seq: int,
        error: str = "",
        interrupted: bool = False,
        details: tuple[str, int | None, float | None] = ("", None, None),
    ) -> None:
        """`details` are the error's code, status and delay."""
        self.dispatch(self.core.route_end(stream_id, last_seq, error, interrupted, details))

    def disconnect(self, detail: str) -> None:
        self.feed(None)
        self.dispatch(self.core.disconnect(self.errors.redactor.line(detail)))
        if self.listener is not None:
            self.listener.disconnected()

    def dispatch(self, notices: list[tuple[int, Any, Any]] | None) -> None:
        """Act on what a call of the core has returned."""
        if not notices:
            return
        running = asyncio._get_running_loop()  # noqa: SLF001
        for notice in notices:
            kind, key, value = notice
            if kind == STRAY_END:
                if self.listener is not None:
                    self.listener.stray_end(value)
            elif (delivery := self._unfinished.get(key)) is None:
                continue
            elif delivery.alarm.loop is not running:
                self._post(delivery, notice)
            elif kind != CREDIT:
                self._finish(key, kind)
            elif self.listener is not None:
                self.listener.credit_earned(delivery.id, value)

    def _post(self, delivery: Delivery, notice: tuple[int, int, int]) -> None:
        try:
            delivery.alarm.loop.call_soon_threadsafe(self.dispatch, [notice])
        except RuntimeError:  # The loop is closed: nobody is left to tell.
            if notice[0] != CREDIT:
                self._forget(notice[1])

    def _forget(self, key: int) -> Delivery:
        delivery = self._unfinished.pop(key)
        delivery.finished = True
        delivery.alarm.streams -= 1
        return delivery

    def _finish(self, key: int, sender: int) -> None:
        delivery = self._forget(key)
        delivery.reader.wake()
        if delivery.on_finish is not None:
            delivery.on_finish()
        if self.listener is not None:
            self.listener.stream_finished(delivery, sender)
        if delivery.on_start is not None:
            has_failed = delivery.reason() and not delivery.reader.stats()["chunks"]
            delivery.on_start((delivery.open_error or delivery.error()) if has_failed else None)
        if log.isEnabledFor(logging.DEBUG):
            plugin_id = self.errors.plugin_id
            log.debug("stream %r from plugin %r: %s", delivery.id, plugin_id, delivery.describe())
        if (context := delivery.context) is None:
            return
        delivery.context = None
        if self._on_cancel and sender == SENDER_RUNNING and self.connected:
            call_back(context, self._on_cancel, delivery.id)
        if self._on_done and not delivery.moved:
            call_back(context, self._on_done, delivery.summary())

    def _drop_alarm(self, alarm: Alarm) -> None:
        if not alarm.streams and not alarm.timed:
            self._alarms.pop(alarm.loop, None)
            self.core.forget_loop(alarm.scheduler)
