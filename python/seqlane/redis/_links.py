"""A store's connections: one for calls to each primary, and one on which the script sends news."""

import asyncio
import contextlib
import hashlib
import os
import random
from collections.abc import Callable, Coroutine
from contextvars import Context
from importlib import resources

from redis import exceptions
from redis.asyncio import Connection

from .._core import RedisSync, ReplyLogs, Scheduler, SentCall
from .._log import log
from .._router.waits import resolve
from ._servers import ALL_TAGS, NodeAddress, Servers, connect, time_limit

_SCRIPT = resources.files(__package__).joinpath("store.lua").read_bytes()
_SCRIPT_DIGEST = hashlib.sha1(_SCRIPT, usedforsecurity=False).hexdigest()
_RETRY_SECONDS = 0.1
# Sentinel or the cluster is asked for the primaries this often.
_WATCH_SECONDS = 0.5
# On a connection that has worked before, these mean only that a new one is needed.
_STALE = (exceptions.ConnectionError, exceptions.NoScriptError, exceptions.ReadOnlyError)
# A slot is on its way to another node, or has arrived there.
_MIGRATING = (exceptions.AskError, exceptions.TryAgainError)


class Links:
    """Makes the calls that a `RedisSync` asks for, and calls `on_news` after each answer."""

    def __init__(
        self,
        servers: Servers,
        logs: ReplyLogs,
        prefix: bytes,
        health_timeout: float,
        redact: Callable[[str], str],
        on_news: Callable[[], None],
    ) -> None:
        host = os.urandom(8).hex()
        self.sync = RedisSync(logs, prefix, host, _SCRIPT_DIGEST, health_timeout)
        # Why the last call that failed did so.
        self.failure = ""
        self._servers, self._redact, self._on_news = servers, redact, on_news
        self._loop, self._scheduler = asyncio.get_running_loop(), Scheduler.running()
        self._channel = b"%s:host:%s" % (prefix, host.encode())
        # This is well within a lease, so that a call on a dead connection does not cost one.
        self._patience = max(health_timeout / 4, 2.0)
        self._routes: dict[NodeAddress, int] = {}
        self._moved = asyncio.Event()
        # For each set of tags: what its task waits on, and whether a timer will end that wait.
        self._pauses: dict[int, tuple[asyncio.Future[None], bool]] = {}
        self._failing: set[int] = set()
        # The calls that are under way, each with the time at which it has taken too long.
        self._calls: dict[asyncio.Timeout, float] = {}
        self._is_subscription_lost = False
        if servers.is_cluster:
            self.sync.enter_cluster_mode()
        logs.set_waker(self.wake)
        self._watcher = self._spawn(self._follow_primaries())

    def wake(self) -> None:
        """Resume the connections that have new work."""
        for tags, (pause, has_timer) in self._pauses.items():
            delay = None if pause.done() else self.sync.delay(tags)
            if delay == 0 or (delay and not has_timer):
                pause.set_result(None)

    def tick(self, now: float) -> None:
        """End the calls that are overdue. A timer for each would slow every small call down."""
        self.sync.tick()
        for timeout in [timeout for timeout, due in self._calls.items() if due <= now]:
            del self._calls[timeout]
            timeout.reschedule(0)

    async def aclose(self) -> None:
        await _stop([self._watcher])

    def _spawn(self, work: Coroutine[object, None, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(work, context=Context())
        task.add_done_callback(self._replace_if_failed)
        return task

    def _replace_if_failed(self, task: asyncio.Task[None]) -> None:
        """Without its task, a connection's callers would wait for ever."""
        if not task.cancelled():
            log.error("a connection to Redis broke: %s", self._redact(repr(task.exception())))
            self._routes = {}
            self._loop.call_later(_RETRY_SECONDS, self._moved.set)

    async def _follow_primaries(self) -> None:
        """Keep a connection to each primary, and replace them all when the primaries change."""
        tasks: list[asyncio.Task[None]] = []
        try:
            while True:
                self._moved.clear()
                routes = self._routes or {None: ALL_TAGS}
                # If nobody knows the primaries, calls will fail and say why.
                with contextlib.suppress(Exception):
                    async with time_limit(self._patience):
                        routes = await self._servers.locate()
                if routes != self._routes:
                    await _stop(tasks)
                    self.sync.doubt(sum(t & ~self._routes.get(to, 0) for to, t in routes.items()))
                    self._routes, self._pauses, self._failing = routes, {}, set()
                    tasks = [self._spawn(self._serve(*route)) for route in routes.items()]
                    tasks.append(self._spawn(self._listen(list(routes))))
                if self._failing:  # The node that described the cluster may be cut off from it.
                    await self._servers.drop_guide()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(
                        _WATCH_SECONDS if self._servers.must_be_watched else None
                    ):
                        await self._moved.wait()
        finally:
            await _stop(tasks)
            await self._servers.drop_guide()

    async def _serve(self, address: NodeAddress, tags: int) -> None:
        connection = self._servers.connection(address)
        try:
            while True:
                if (delay := self.sync.delay(tags)) != 0:
                    pause = self._loop.create_future()
                    self._pauses[tags] = pause, delay is not None
                    # Some loops round a timer down to whole milliseconds.
                    timer = delay and self._loop.call_later(delay + 0.0005, resolve, pause, None)
                    await pause
                    if timer:
                        timer.cancel()
                elif call := self.sync.request(tags):
                    await self._call(connection, tags, call)
        finally:
            await connection.disconnect(nowait=True)

    async def _call(self, connection: Connection, tags: int, call: SentCall) -> None:
        answers: list[object] = []
        is_reused, is_postponed = connection.is_connected, True
        try:
            try:
                await self._exchange(connection, call, answers)
            except Exception as error:
                answers.append(error)
                await connection.disconnect(nowait=True)
            if errors := [each for each in answers if isinstance(each, Exception)]:
                is_postponed = False not in [self._take_error(it, tags, is_reused) for it in errors]
                if any(isinstance(each, _STALE) for each in errors):
                    await connection.disconnect(nowait=True)
            elif tags in self._failing:
                self._failing.remove(tags)
                log.info("Redis is back")
        finally:
            self.sync.answered(call, answers, is_postponed)
            self._on_news()

    async def _exchange(
        self, connection: Connection, call: SentCall, answers: list[object]
    ) -> None:
        """Send a call, and add each command's answer or refusal to `answers`."""
        if not connection.is_connected:
            async with time_limit(2 * self._patience):
                await connect(connection)
                await connection.send_command("EVAL", _SCRIPT, 0)
                await connection.read_response()
        async with asyncio.timeout(None) as timeout:
            self._calls[timeout] = self._scheduler.now() + self._patience
            try:
                await connection.send_packed_command(call.packed)
                for _ in range(call.commands):
                    try:
                        answers.append(await connection.read_response())
                    except exceptions.ResponseError as refusal:
                        answers.append(refusal)
            finally:
                self._calls.pop(timeout, None)

    def _take_error(self, error: Exception, tags: int, is_reused: bool) -> bool:
        """Act on a command's error. Return whether it only puts the command off."""
        self.failure = f"{type(error).__name__}: {error}".removesuffix(": ")
        if is_reused and isinstance(error, exceptions.ReadOnlyError):
            self._routes = {}  # The server is a replica now, so the subscription must move too.
            self._moved.set()
        elif isinstance(error, exceptions.MovedError):
            if not self._servers.is_cluster:
                self.failure = "a cluster of several primaries needs a RedisCluster client"
                self._note_failure(tags)
                return False
            self._moved.set()
        elif "hash to the same slot" in self.failure:  # This is one primary in cluster mode.
            self.sync.enter_cluster_mode()
        elif is_reused and isinstance(error, _STALE):
            # Redis closes idle connections, but a subscription only when it goes down.
            self.sync.doubt(tags if self._is_subscription_lost else 0)
        elif not isinstance(error, _MIGRATING):
            if not isinstance(error, exceptions.ResponseError):
                self.sync.doubt(tags)
            self._note_failure(tags)
            return False
        return True

    def _note_failure(self, tags: int) -> None:
        if tags not in self._failing:
            self._failing.add(tags)
            log.warning("Redis is away: %s", self._redact(self.failure))

    async def _listen(self, addresses: list[NodeAddress]) -> None:
        """A script's news reaches every node of a cluster, so any primary will do."""
        while True:
            connection = self._servers.connection(random.choice(addresses))
            try:
                async with time_limit(2 * self._patience):
                    await connect(connection)
                    await connection.send_command("SUBSCRIBE", self._channel)
                    await connection.read_response()
                self._note_subscription(is_lost=False)
                self.sync.recheck()
                await self._hear(connection)
            except Exception as error:
                if isinstance(error, exceptions.ResponseError) and not self._is_subscription_lost:
                    log.warning(
                        "Redis sends no news, so chunks come late: %s", self._redact(str(error))
                    )
                self._note_subscription(is_lost=True)
            finally:
                await connection.disconnect(nowait=True)
            await asyncio.sleep(_RETRY_SECONDS)

    def _note_subscription(self, *, is_lost: bool) -> None:
        if is_lost != self._is_subscription_lost:
            self._is_subscription_lost = is_lost
            self.sync.doubt(ALL_TAGS)  # Redis may be restarting, or may have restarted.

    async def _hear(self, connection: Connection) -> None:
        """Pass news on until the connection fails."""
        is_pinged = False
        while True:
            self._on_news()
            message = await connection.read_response(
                timeout=self._patience, disconnect_on_error=False
            )
            match message:
                case [b"message", _, bytes(news)]:
                    self.sync.hear(news)
                case None if is_pinged:
                    raise TimeoutError("no answer to a ping")
                case None:
                    await connection.send_command("PING")
            is_pinged = message is None


async def _stop(tasks: list[asyncio.Task[None]]) -> None:
    """Cancel tasks until they end. redis-py can swallow a cancel that meets the end of a write."""
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=_RETRY_SECONDS)
