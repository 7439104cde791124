"""A store's replies and their tasks, from its first use on a loop until it closes."""

import asyncio
import os
from collections.abc import Callable, Coroutine

from .._core import ParsedCursor, ReplyLogs, Scheduler
from .._errors import ErrorFactory, UnknownReplyError
from .._router.waits import Signal, resolve
from .._stream import Stream
from .._values import Limits
from .failures import Readers
from .producer import OnEnd, Producer
from .source import Source

CANCELLED = "cancelled", "cancelled by the host"
CLOSED = "the store is closed"


class LocalStore:
    """Keeps replies in this process. One that shares them overrides what needs other hosts."""

    def __init__(self, keep: float, limits: Limits, errors: ErrorFactory) -> None:
        self.loop = asyncio.get_running_loop()
        self._keep = keep
        self._limits = limits
        self._errors = errors
        self._scheduler = Scheduler.running()
        self._readers = Readers(limits, errors)
        self._shelf = ReplyLogs(self._readers, self._scheduler)
        self._shortest_timeout = min(keep, limits.idle_timeout or keep)
        self._runs: dict[int, Producer] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._changed = Signal()
        # Why starts are refused, if they are.
        self._refusal = ""
        self._closing: asyncio.Task[None] | None = None

    @property
    def is_closed(self) -> bool:
        return self._closing is not None

    async def start(
        self, name: str, reply_id: str, source: Callable[[], object], on_end: OnEnd | None
    ) -> bool:
        if self._refusal:
            raise self._errors.disconnected(self._refusal, reply_id)
        run_id = os.urandom(8).hex()
        if (sink := self._shelf.begin(name, run_id)) is None:
            return False
        self._watch()
        run = self._runs[sink.key] = Producer(
            reply_id, sink, Source(source), self._shelf, self._readers
        )
        claim = self._claim(run.key, name, run_id)
        # Other starts are told that the reply runs, so it must even if this caller is cancelled.
        started: asyncio.Future[bool] = self.loop.create_future()
        self._spawn(self._supervise(run, run_id, claim, started, on_end))
        return await started

    async def attach(self, name: str, after: ParsedCursor | None) -> Stream:
        self._check_open()
        if (found := self._shelf.find(name)) is None:
            raise unknown()
        if run := self._runs.get(found[0]):
            run.refuse_own_on_end("attach")
        return self._reader(lambda stream: self._shelf.attach(found[0], stream, after))

    async def cancel(self, name: str) -> bool:
        found = self._shelf.find(name)
        run = found and self._runs.get(found[0])
        return run is not None and run.interrupt(*CANCELLED)

    async def delete(self, name: str) -> None:
        if found := self._shelf.find(name):
            await LocalStore.cancel(self, name)
            self._shelf.erase(found[0])

    async def drain(self, timeout: float | None) -> bool:
        for run in self._runs.values():
            run.refuse_own_on_end("drain")
        self._refusal = self._refusal or "the store is draining"
        return await self._changed.until(lambda: not self._runs and self._is_written(), timeout)

    async def aclose(self) -> None:
        for run in self._runs.values():
            run.refuse_own_on_end("aclose")
        if self._closing is None:
            self._refusal = CLOSED
            for run in self._runs.values():
                run.interrupt("disconnected", f"disconnected: {CLOSED}")
            self._closing = self.loop.create_task(self._close())
        if not self._closing.done():
            await asyncio.shield(self._closing)

    def tick(self, scheduler: Scheduler, now: float) -> None:
        for key, why in self._shelf.tick():
            self._runs[key].interrupt(*why)
        if not self._shelf.is_empty:
            self._watch()

    def _claim(self, key: int, name: str, run_id: str) -> asyncio.Future[bool]:
        """Whether a reply that has begun gets its name."""
        self._shelf.list(key)
        resolve(claim := self.loop.create_future(), True)
        return claim

    async def _seal(self, run_id: str) -> None:
        """Gives other hosts' ends their last chance to have come first."""

    async def _free_name(self, run: Producer, run_id: str) -> None:
        """If the reply can start again, tells other hosts so before it tells any reader."""

    def _is_written(self) -> bool:
        return True

    async def _supervise(
        self,
        run: Producer,
        run_id: str,
        claim: asyncio.Future[bool],
        started: asyncio.Future[bool],
        on_end: OnEnd | None,
    ) -> None:
        is_ours = False
        try:
            try:
                is_ours = await claim
            except Exception as error:
                if not started.done():
                    started.set_exception(error)
            if not is_ours:
                return
            copying = self._spawn(run.copy())
            resolve(started, True)
            await run.wait_for_stop(copying)
            await self._seal(run_id)
            await run.settle(on_end)
            await self._free_name(run, run_id)
        finally:
            resolve(started, False)
            if is_ours:
                run.finish(self._keep)
            else:
                self._shelf.discard(run.key)
            del self._runs[run.key]
            self._changed.fire()

    async def _close(self) -> None:
        await self._changed.until(lambda: not self._runs)
        patience = self._limits.shutdown_timeout
        await self._changed.until(lambda: not self._tasks and self._is_written(), patience)
        for task in self._tasks:  # Sources that are still cleaning up.
            task.cancel()
        self._shelf.close()

    def _reader(self, attach: Callable[[Stream], bool]) -> Stream:
        stream, is_attached = self._readers.register(None, None, None), False
        try:
            if is_attached := attach(stream):
                return stream
            raise unknown()
        finally:
            if not is_attached:
                stream.cancel()

    def _check_open(self) -> None:
        if self.is_closed:
            raise self._errors.disconnected(CLOSED, None)

    def _watch(self) -> None:
        timeout = self._shortest_timeout
        self._scheduler.watch(self, self._scheduler.now() + timeout, timeout)

    def _spawn(self, work: Coroutine[object, None, None]) -> asyncio.Task[None]:
        self._tasks.add(task := self.loop.create_task(work))
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        self._changed.fire()


def unknown() -> UnknownReplyError:
    """It does not say why, so that nobody learns of another owner's replies."""
    return UnknownReplyError("the reply is unknown or has expired")
