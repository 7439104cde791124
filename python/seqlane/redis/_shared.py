"""A store whose replies every host of one Redis can find."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable
from typing import Any

from .._core import FoundReply, ParsedCursor, Scheduler
from .._errors import ErrorFactory, StreamError
from .._log import log
from .._router.waits import Deadline, resolve
from .._store.local import CLOSED, LocalStore, checked, pauses
from .._store.producer import Producer, StartCall
from .._stream import Stream
from .._values import Failure, Limits
from ._links import Links
from ._servers import Servers

# A Redis that hangs holds up each step of a reply's end for no longer.
_BARRIER_SECONDS = 1.0
# A cancel is sent again once the pauses between looks at its reply are this long.
_RESEND_CANCEL_SECONDS = 0.1


class SharedStore(LocalStore):
    """A reply is found here while it runs or is being written. Redis answers for the others."""

    _is_shared = True

    def __init__(
        self,
        servers: Servers,
        prefix: bytes,
        keep: float,
        limits: Limits,
        errors: ErrorFactory,
        health_timeout: float,
    ) -> None:
        super().__init__(keep, limits, errors)
        # What takes the result of each open query. A `str` is the kind of error that it has met.
        self._waiting: dict[int, Callable[[object], None]] = {}
        self._links = Links(
            servers, self.logs, prefix, health_timeout, errors.redactor.line, self._act
        )
        self._sync = self._links.sync
        self._tick_seconds = min(self._tick_seconds, self._sync.check_interval)
        self._keep = keep
        # When the last reply was given up that Redis did not have all of.
        self._gave_up_at = -math.inf

    async def start(self, call: StartCall) -> bool:
        await self._is_here(call.name)
        try:
            return await super().start(call)
        except StreamError as error:
            if error.reason == "busy" and error.status is None:
                # A start that is only repeated needs no room here.
                with contextlib.suppress(StreamError):
                    if (found := await self._find(call.name)) and found.is_taken:
                        return False
            raise

    async def attach(self, name: str, after: ParsedCursor | None) -> Stream | None:
        if await self._is_here(name):
            return await super().attach(name, after)
        found = await self._find(name)
        self._check_open()
        if found is None:
            return None
        stream = self.readers.register(None, None, None)
        is_attached = self._sync.attach(name, found, stream, after)
        self._watch()
        self._links.wake()
        return checked(stream, is_attached)

    async def running(self, conversation: str) -> bytes | None:
        return await super().running(conversation) or await self._ask(
            self._sync.running(conversation)
        )

    async def cancel(self, name: str) -> bool:
        return await (
            super().cancel(name) if await self._is_here(name) else self._cancel_elsewhere(name)
        )

    async def delete(self, name: str) -> None:
        producer = self._producers.get(self.logs.find(name) or 0)
        await super().delete(name)
        if producer and producer.is_caller:
            return
        if (found := await self._find(name)) and found.unfinished_run:
            await self._cancel_elsewhere(name)
            # If Redis has just lost the reply, its runner still must not write it again.
            found = await self._find(name) or found
        await self._ask(self._sync.erase(name, found))

    async def drain(self, timeout: float | None) -> bool:
        still_kept_from = self.loop.time() - self._keep
        return await super().drain(timeout) and self._gave_up_at < still_kept_from

    def tick(self, scheduler: Scheduler, now: float) -> None:
        super().tick(scheduler, now)
        self._links.tick(now)
        self._act()
        if not self._sync.is_idle:
            self._watch()

    def barrier(self, key: int) -> Awaitable[object] | None:
        if (query := self._sync.barrier(key)) is None:
            return None
        passed: asyncio.Future[object] = self.loop.create_future()
        deadline = Deadline(_BARRIER_SECONDS, lambda: resolve(passed, None))

        def take_result(result: object) -> None:
            deadline.cancel()
            resolve(passed, result)

        self._expect(query, take_result)
        return passed

    async def _launch(self, producer: Producer) -> bool:
        started: asyncio.Future[object] = self.loop.create_future()

        def take_claim(result: object) -> None:
            if result is True:
                producer.launch()
            else:
                self.logs.discard(producer.key)
                producer.retire()
            resolve(started, result)

        self._expect(self._sync.claim(producer.key), take_claim)
        return bool(self._unless_failed(await started, producer.id))

    async def _is_here(self, name: str) -> bool:
        """Whether this process answers for a name, which Redis may just have taken over."""
        if (key := self.logs.find(name)) is None:
            return False
        if key not in self._producers and (barrier := self.barrier(key)) is not None:
            await barrier
        return self.logs.find(name) is not None

    async def _cancel_elsewhere(self, name: str) -> bool:
        first = found = await self._ask(self._sync.cancel(name))
        for pause in pauses(math.inf):
            if not (
                found and found.unfinished_run and found.unfinished_run == first.unfinished_run
            ):
                break
            if pause >= _RESEND_CANCEL_SECONDS:  # Redis may have lost it before the runner heard.
                await self._ask(self._sync.cancel(name))
            await asyncio.sleep(pause)
            found = await self._find(name)
        return bool(first and first.is_stopping)

    def _is_written(self) -> bool:
        return self._sync.is_written

    async def _close(self) -> None:
        # A start whose claim gets no answer would hold up the close.
        deadline = Deadline(self.limits.shutdown_timeout, self._stop_waiting)
        await super()._close()
        deadline.cancel()
        await self._links.aclose()
        self._fail_all()

    def _stop_waiting(self) -> None:
        """Fail every open query now, even one whose call is still under way."""
        self._links.failure = CLOSED
        while self._waiting:
            self._waiting.popitem()[1]("failed")

    def _fail_all(self) -> None:
        self._stop_waiting()
        self._sync.close(CLOSED)
        self._act()

    def _find(self, name: str) -> Awaitable[FoundReply | None]:
        return self._ask(self._sync.find(name))

    async def _ask(self, query: int) -> Any:
        answer: asyncio.Future[object] = self.loop.create_future()
        self._expect(query, lambda result: resolve(answer, result))
        return self._unless_failed(await answer, None)

    def _expect(self, query: int, take_result: Callable[[object], None]) -> None:
        self._waiting[query] = take_result
        self._watch()
        self._links.wake()
        if self._closing is not None and self._closing.done():
            self._fail_all()

    def _unless_failed(self, result: object, reply_id: str | None) -> object:
        if not isinstance(result, str):
            return result
        if result == "conflict":
            raise self._conflict(reply_id or "")
        if result == "damaged":
            detail = "Redis holds something under the reply's key that this release cannot read"
            raise self._errors.stream_error(Failure("bad_frame", detail), reply_id)
        why = self._links.failure or "too many calls were waiting"
        raise self._errors.disconnected(f"Redis gave no answer ({why})", reply_id)

    def _act(self) -> None:
        """Follow up whatever the core has just learnt."""
        stops, results, has_given_up = self._sync.take_notices()
        for key, why in stops:
            if producer := self._producers.get(key):
                producer.overrule(*why)
        for query, result in results:
            if take_result := self._waiting.pop(query, None):
                take_result(result)
        if has_given_up:
            self._gave_up_at = self.loop.time()
            log.warning("a reply was given up before Redis had all of it, for lack of room or time")
        self._links.wake()
        self._note_change()
