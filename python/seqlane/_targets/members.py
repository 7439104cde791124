"""The connections of a pool, as one `Target`. Its owner adds them; they leave by themselves."""

import asyncio
import math
from collections.abc import Callable

from .._connection.connection import Connection
from .._connection.target import Call, Unsent
from .._redaction import Errors
from .._streams.alarm import Deadline
from .._streams.stream import Stream
from .._streams.table import StreamTable
from .._values import Descriptor
from .._values.errors import StreamError, StreamInterruptedError
from .._values.limits import DEFAULT_LIMITS

# An open waits for a member that is due this soon, and otherwise fails at once.
_LONGEST_WAIT_FOR_START = 1.0


class Members:
    """`next_start()` gives the seconds until a member is next started: 0 while one is starting,
    and `None` if none will be. The owner calls `changed` when that start may have been put off."""

    def __init__(self, next_start: Callable[[], float | None]) -> None:
        self.errors = Errors("")
        self.providers: tuple[Descriptor, ...] = ()
        # Goes up whenever the catalog may have changed.
        self.catalog_version = 0
        # Why there is no member, if there is none.
        self.last_cause = "the pool has not been started"
        self.takes_opens = True
        # Whether members with the same load get opens in turn. If not, the oldest gets them.
        self.take_turns = False
        # Draining ones too.
        self.connections: dict[Connection, None] = {}
        self._ready: list[Connection] = []
        self._open_timeout = DEFAULT_LIMITS.open_timeout
        self._next_start = next_start
        # It has no streams: only its alarm is used, which leaves out blocked time.
        self._timers = StreamTable("", DEFAULT_LIMITS, (), None, None)
        self._waiters: set[asyncio.Event] = set()

    @property
    def available(self) -> bool:
        return bool(self._ready)

    def add(self, connection: Connection) -> None:
        """Take in a connection that has shaken hands."""
        if connection.providers != self.providers:
            self.providers = connection.providers
            self.catalog_version += 1
        self.errors = connection.errors
        self._open_timeout = connection.limits.open_timeout
        self.connections[connection] = None
        connection.on_change = self._update
        self._update(connection)

    def refuse_opens(self, cause: str) -> None:
        self.takes_opens, self.last_cause = False, cause
        self._ready.clear()
        self.changed()

    def changed(self) -> None:
        for waiter in self._waiters:
            waiter.set()

    def least_loaded(self, avoid: object = None) -> Connection | None:
        """The member for the next open. It is `avoid` only if there is no other."""
        if len(self._ready) == 1:
            return self._ready[0]
        best, least = None, 0
        for member in self._ready:
            if member is not avoid:
                if not (load := member.load):
                    return member
                if best is None or load < least:
                    best, least = member, load
        return best

    async def open(self, call: Call, used: list[Connection]) -> Stream:
        """What is spent on waiting and moving comes off the call's timeouts."""
        call = call._replace(movable=True)
        while True:
            if (member := self.least_loaded(used[-1] if used else None)) is None:
                call = call._replace(spent=call.spent + await self._wait_for_member(call))
                continue
            used.append(member)
            if self.take_turns:
                self._ready.remove(member)
                self._ready.append(member)
            try:
                return await member.open(call)
            except Unsent as unsent:
                if member.available:
                    raise
                call = call._replace(spent=call.spent + unsent.seconds)

    async def _wait_for_member(self, call: Call) -> float:
        timeout = min(call.first_chunk_timeout or math.inf, self._open_timeout)
        alarm, woken = self._timers.alarm(), asyncio.Event()
        alarm.hurry_for(timeout)
        deadline = Deadline(alarm, timeout - call.spent, woken.set)
        began = alarm.now()
        self._waiters.add(woken)
        try:
            while not self._ready and self._is_member_due() and not deadline.expired:
                await woken.wait()
                woken.clear()
        finally:
            self._waiters.remove(woken)
            deadline.cancel()
        if not self._ready:
            raise Unsent(self._no_member(call.stream_id, timeout))
        return alarm.now() - began

    def _is_member_due(self) -> bool:
        seconds = self._next_start() if self.takes_opens else None
        return seconds is not None and seconds <= _LONGEST_WAIT_FOR_START

    def _no_member(self, stream_id: str | None, timeout: float) -> StreamError:
        reason, detail, retry_after = "disconnected", "disconnected: no member is up", None
        if not self._is_member_due():
            retry_after = self._next_start() if self.takes_opens else None
        elif timeout < self._open_timeout:
            reason, detail = "idle", f"no member within first_chunk_timeout={timeout} s"
        else:
            reason, detail = "open_timeout", f"no member within Limits.open_timeout={timeout} s"
        return self.errors.stream(
            StreamInterruptedError,
            reason,
            f"{detail}: {self.last_cause}",
            stream_id,
            retry_after=retry_after,
        )

    def _update(self, connection: Connection) -> None:
        if connection.cause:
            self.connections.pop(connection, None)
        self._ready = [each for each in self.connections if each.available and self.takes_opens]
        self.changed()
