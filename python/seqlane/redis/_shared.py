"""Shares a keeper's replies: makes the calls that the core's relay asks for, and tells it all."""

import asyncio
import contextlib
from collections.abc import Callable
from contextvars import Context
from typing import Any

from .._core import Found, ParsedCursor, RedisSync, Scheduler
from .._errors import ErrorFactory, StreamError
from .._log import log
from .._router.waits import Deadline, resolve
from .._store.local import CLOSED, LocalStore, unknown
from .._store.producer import OnEnd, Producer
from .._stream import Stream
from .._values import Failure, Limits
from ._script_client import ScriptClient, is_cancelled

# Chunks wait this long for others to join their call.
_BATCH_SECONDS = 0.03
_RETRY_SECONDS = 0.1
# A Redis that hangs holds up the end of a reply for no longer.
_SEAL_SECONDS = 1.0


class SharedStore(LocalStore):
    """A reply is on its shelf while it runs here or is read here. Redis answers for the others."""

    def __init__(
        self,
        server: ScriptClient,
        keep: float,
        limits: Limits,
        errors: ErrorFactory,
        health_timeout: float,
    ) -> None:
        # `keep` runs from when Redis has the end. Until then, this bounds the wait for Redis.
        super().__init__(max(keep, health_timeout), limits, errors)
        self._shortest_timeout = min(self._shortest_timeout, health_timeout / 2, keep)
        self._server = server
        self._relay = RedisSync(self._shelf, health_timeout)
        self._questions: dict[int, asyncio.Future[Any]] = {}
        self._failure = ""
        self._pause: asyncio.Future[None] = self.loop.create_future()
        self._links = [
            self.loop.create_task(work(), context=Context()) for work in (self._call, self._listen)
        ]

    async def start(
        self, name: str, reply_id: str, source: Callable[[], object], on_end: OnEnd | None
    ) -> bool:
        await self._catch_up(name)
        try:
            return await super().start(name, reply_id, source, on_end)
        except StreamError as error:
            # A start that is only repeated needs no room here.
            if error.reason == "busy" and await self._is_taken(name):
                return False
            raise

    async def attach(self, name: str, after: ParsedCursor | None) -> Stream:
        await self._catch_up(name)
        if self._shelf.find(name):
            return await super().attach(name, after)
        found = await self._find(name)
        self._check_open()
        if found is None:
            raise unknown()
        stream = self._reader(lambda stream: self._relay.attach(name, found, stream, after))
        self._watch()
        self._act()
        return stream

    async def cancel(self, name: str) -> bool:
        was_running = await super().cancel(name)  # It does not wait for Redis.
        await self._catch_up(name)
        if self._shelf.find(name):
            return was_running
        found = await self._find(name)
        return found is not None and await self._answer(self._relay.cancel(name, found.run))

    async def delete(self, name: str) -> None:
        if here := self._shelf.find(name):
            await super().delete(name)
            await self._answer(self._relay.delete(name, here[1]))
        # If Redis had lost the one that ran here, it can have another.
        if found := await self._find(name):
            await self._answer(self._relay.delete(name, found.run))

    def tick(self, scheduler: Scheduler, now: float) -> None:
        super().tick(scheduler, now)
        self._relay.tick()
        self._act()

    def _claim(self, key: int, name: str, run_id: str) -> asyncio.Future[bool]:
        return self._answer(self._relay.claim(key, name, run_id))

    async def _seal(self, run_id: str) -> None:
        if self._relay.is_away:
            return
        answer = self._answer(self._relay.seal(run_id))
        deadline = Deadline(_SEAL_SECONDS, lambda: resolve(answer, False))
        try:
            with contextlib.suppress(StreamError):
                await answer
        finally:
            deadline.cancel()

    async def _free_name(self, run: Producer, run_id: str) -> None:
        if self._relay.end_early(run.key, *run.ending()):
            await self._seal(run_id)

    def _is_written(self) -> bool:
        return self._relay.is_written

    async def _close(self) -> None:
        await super()._close()
        self._relay.close(CLOSED)
        # One cancel may not be enough: see `is_cancelled`.
        while running := [link for link in self._links if link.cancel()]:
            await asyncio.wait(running, timeout=_RETRY_SECONDS)
        self._failure = CLOSED
        for ticket in list(self._questions):
            self._settle(ticket, "disconnected")
        self._changed.fire()

    async def _catch_up(self, name: str) -> None:
        """Another host may have deleted the reply that is here, and the news be on its way."""
        if here := self._shelf.find(name):
            await self._seal(here[1])

    async def _is_taken(self, name: str) -> bool:
        """False also if Redis cannot say."""
        with contextlib.suppress(StreamError):
            return (found := await self._find(name)) is not None and found.is_taken
        return False

    async def _find(self, name: str) -> Found | None:
        self._check_open()
        return await self._answer(self._relay.find(name)) or None

    def _answer(self, ticket: int) -> asyncio.Future[Any]:
        answer = self._questions[ticket] = self.loop.create_future()
        if self._closing is not None and self._closing.done():
            self._settle(ticket, "disconnected")
        self._wake()
        return answer

    async def _call(self) -> None:
        async with contextlib.aclosing(self._server):
            await self._call_as_asked()

    async def _call_as_asked(self) -> None:
        relay, server, loop = self._relay, self._server, self.loop
        while not is_cancelled():
            if (request := relay.request()) is None:
                self._pause = loop.create_future()
                self._shelf.on_next_change(self._wake)
                await self._pause
                continue
            began, (orders, may_judge) = loop.time(), request
            try:
                reports = await server.call(orders, may_judge)
            except Exception as error:
                self._note_failure(error)
            else:
                relay.answered(reports)
                if self._failure and orders:
                    self._failure = ""
                    log.info("Redis is back")
            self._act()
            if not relay.is_urgent:
                self._pause = loop.create_future()
                delay = _RETRY_SECONDS if relay.is_away else _BATCH_SECONDS
                timer = loop.call_at(began + delay, self._wake)
                await self._pause
                timer.cancel()

    async def _listen(self) -> None:
        while not is_cancelled():
            try:
                await self._server.listen(self._subscribed, self._hear)
            except Exception as error:
                log.debug("no news from Redis: %s", type(error).__name__)
            await asyncio.sleep(_RETRY_SECONDS)

    def _note_failure(self, error: Exception) -> None:
        is_news = not self._failure
        self._failure = f"{type(error).__name__}: {error}".removesuffix(": ")
        self._relay.failed()
        if is_news:
            log.warning("Redis is away: %s", self._errors.redactor.line(self._failure))

    def _subscribed(self) -> None:
        self._relay.recheck()
        self._act()

    def _hear(self, news: bytes) -> None:
        self._relay.hear(news)
        self._act()

    def _wake(self) -> None:
        resolve(self._pause, None)

    def _act(self) -> None:
        """Follows whatever the relay has just learnt."""
        stops, answers = self._relay.take_notices()
        for key, why in stops:
            if run := self._runs.get(key):
                run.overrule(*why)
        for ticket, answer in answers:
            self._settle(ticket, answer)
        if self._relay.is_urgent:
            self._wake()
        if self._refusal:
            self._changed.fire()

    def _settle(self, ticket: int, answer: bool | Found | str) -> None:
        """A `str` is the reason why there is no answer."""
        if (question := self._questions.pop(ticket)).done():
            return
        if not isinstance(answer, str):
            return question.set_result(answer)
        detail = f"disconnected: Redis gave no answer ({self._failure})"
        if answer == "bad_frame":
            detail = "Redis holds something under the reply's key that this release cannot read"
        question.set_exception(self._errors.stream_error(Failure(answer, detail), None))
