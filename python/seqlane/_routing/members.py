"""A pool's connections, and what they offer. The pool adds each, and a lost one is dropped."""

import functools
import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from .._core import Scheduler
from .._errors import ErrorFactory, StreamError
from .._host.connection import Connection
from .._router.call import Call, Unsent
from .._router.waits import Signal
from .._stream import Stream
from .._values import Descriptor, Failure
from .._values.limits import DEFAULT_LIMITS
from .breaker import CircuitBreaker
from .catalog import CatalogCache
from .choice import Candidate

# An open waits for a member that starts within this many seconds, and otherwise fails at once.
_LONGEST_WAIT_FOR_START = 1.0
# Once one member has given its catalog, the others get this many seconds, as one may be frozen.
_CATALOG_GRACE = 1.0


class Members:
    """A pool's members, and the `Target` that stands in for them while none can take an open.

    `next_start()` gives the seconds until a member is next started: 0 while one is starting, and
    `None` if none will be. The pool fires `changed` when that start may have been put off.
    """

    def __init__(self, next_start: Callable[[], float | None]) -> None:
        self.errors = ErrorFactory("")
        # What the members declared in their handshakes, and listed in their catalogs. While none
        # is up, these keep what the last ones said.
        self.providers: tuple[Descriptor, ...] = ()
        self.listed: tuple[Descriptor, ...] = ()
        # Why there is no member, if there is none.
        self.last_cause = "the pool has not been started"
        self.is_closed = False
        # Whether members with the same load get opens in turn. If not, the oldest gets them.
        self.take_turns = False
        self.changed = Signal()
        # Every member, including those that are draining.
        self.connections: dict[Connection, Candidate] = {}
        self._by_ref: dict[str, deque[Candidate]] = {}
        self._catalogs: dict[Connection, CatalogCache] = {}
        self._wants_catalogs = False
        self._open_timeout = DEFAULT_LIMITS.open_timeout
        self._next_start = next_start
        self._placeholder = [Candidate(self, self.changed, is_placeholder=True)]

    @property
    def available(self) -> bool:
        return bool(self._ready())

    def up(self) -> list[Connection]:
        return [each for each in self.connections if each.alive and each.transport.in_reach]

    def add(self, connection: Connection) -> None:
        """Take in a connection that has shaken hands."""
        self.errors, self._open_timeout = connection.errors, connection.table.limits.open_timeout
        self.connections[connection] = Candidate(
            connection, self.changed, connection, CircuitBreaker()
        )
        connection.on_change = self.update
        on_fetched = functools.partial(self.update, connection)
        catalog = CatalogCache(self.errors.plugin_id, connection.catalog, on_fetched)
        self._catalogs[connection] = catalog
        if self._wants_catalogs:
            catalog.fetch()
        self.update(connection)

    def refuse_opens(self, cause: str) -> None:
        self.is_closed, self.last_cause = True, cause
        self.update()

    def candidates(self, ref: str) -> Sequence[Candidate]:
        if (members := self._by_ref.get(ref)) is None:
            return self._placeholder
        if self.take_turns:
            members.rotate(-1)
        return members

    async def catalog(self, *, afresh: bool) -> list[Descriptor]:
        """The members' merged catalogs. From now on, each new member is asked when it joins."""
        self._wants_catalogs = True
        catalogs = [self._catalogs[each] for each in self._ready() or self.up()]
        asked = [each for each in catalogs if afresh or each.listed is None]
        if len(asked) < len(catalogs):
            # Some member has answered before, so do not wait for one that is still fetching.
            asked = [each for each in asked if not each.is_fetching]
        for each in asked:
            each.fetch()
        if asked and len(asked) == len(catalogs):
            await self.changed.until(lambda: not all(each.is_fetching for each in asked))
        await self.changed.until(lambda: not any(e.is_fetching for e in asked), _CATALOG_GRACE)
        return list(self.listed)

    async def open(self, call: Call) -> Stream:
        """Wait for a member that has the call's ref, and raise `Unsent` so that it is chosen.

        The wait counts against the call's timeouts. If no member came, `Unsent` holds the error.
        """
        timeout = min(call.first_chunk_timeout or math.inf, self._open_timeout)
        clock = Scheduler.running()
        began = clock.now() - call.spent
        await self.changed.until(
            lambda: call.ref in self._by_ref or not self._is_member_due(), timeout - call.spent
        )
        error = None if call.ref in self._by_ref else self._no_member(call, timeout)
        try:
            raise Unsent(error, clock.now() - began)
        finally:
            del error

    def update(self, connection: Connection | None = None) -> None:
        """Work out again which members take opens, and for which refs."""
        if connection is not None and connection.cause:
            self.connections.pop(connection, None)
            self._catalogs.pop(connection, None)
        ready, self._by_ref = self._ready(), {}
        for member in ready:
            listed = self._catalogs[member].listed or ()
            for ref in {each.ref for each in (*member.providers, *listed)}:
                self._by_ref.setdefault(ref, deque()).append(self.connections[member])
        if ready:
            self._note_offers(ready[::-1])
        self.changed.fire()

    def _ready(self) -> list[Connection]:
        if self.is_closed:
            return []
        return [each for each in self.connections if each.available and each.transport.in_reach]

    def _note_offers(self, members: list[Connection]) -> None:
        """Merge what `members` offer. The newest comes first, and wins where refs are equal."""
        declared = {each.ref for each in self.providers}
        # Keep the old catalog while a new member is being asked, as it may list the same.
        is_asked = any(self._catalogs[each].is_awaited for each in members)
        carried = [each for each in self.listed if is_asked and each.ref not in declared]
        self.providers = _distinct(member.providers for member in members)
        answers = [(each, self._catalogs[each].listed) for each in members]
        lists = [each.providers if listed is None else listed for each, listed in answers]
        self.listed = _distinct([*lists, carried])

    def _is_member_due(self) -> bool:
        if self.is_closed:
            return False
        seconds = self._next_start()
        is_asked = any(each.is_awaited for each in self._catalogs.values())
        return is_asked or (seconds is not None and seconds <= _LONGEST_WAIT_FOR_START)

    def _no_member(self, call: Call, timeout: float) -> StreamError:
        reason, retry_after, cause = "disconnected", None, f"no member is up: {self.last_cause}"
        if self.available:
            cause = f"no member that is up offers {call.ref}"
        if not self._is_member_due():
            detail, retry_after = "disconnected", None if self.is_closed else self._next_start()
        elif timeout < self._open_timeout:
            reason, detail = "idle", f"no member within first_chunk_timeout={timeout} s"
        else:
            reason, detail = "open_timeout", f"no member within Limits.open_timeout={timeout} s"
        failure = Failure(reason, f"{detail}: {cause}", retry_after=retry_after)
        return self.errors.stream_error(failure, call.stream_id)


def _distinct(lists: Iterable[Iterable[Descriptor]]) -> tuple[Descriptor, ...]:
    by_ref: dict[str, Descriptor] = {}
    for descriptors in lists:
        for descriptor in descriptors:
            by_ref.setdefault(descriptor.ref, descriptor)
    return tuple(by_ref.values())
