"""Queues that limit how many calls of one kind are unanswered.

The Go SDK turns away more than 32 requests at once, and wedges if many streams start together.
"""

import math
from collections import OrderedDict

from .call import Call

_FEWEST_OPENS = 4
_MOST_OPENS = 24
# An open that takes longer than this is waiting for something other than the sidecar's CPU.
_SLOW_SECONDS = 0.05


class Lane:
    """Calls that share a number of slots, in the order in which they were made."""

    def __init__(self, slots: float = math.inf) -> None:
        self.queue: OrderedDict[Call, None] = OrderedDict()
        self._slots = slots
        self._holders: set[Call] = set()

    def take(self, now: float) -> Call | None:
        """The next call in a queue that is not empty, if there is a slot for it."""
        if len(self._holders) >= self._slots:
            return None
        call, _ = self.queue.popitem(False)
        self._holders.add(call)
        return call

    def answered(self, call: Call) -> None:
        """Note an answer, before its call is removed."""

    def tick(self, now: float) -> None:
        """Note the time. The owner has read every answer that had come by then."""

    def remove(self, call: Call) -> None:
        """Take a call from the queue, or free its slot."""
        if call in self._holders:
            self._holders.remove(call)
        else:
            self.queue.pop(call, None)

    def next_deadline(self) -> float | None:
        """When a `tick` may let the queue move without any answer."""
        return None


class OpenLane(Lane):
    """Few opens at once while answers are quick, and more while they are slow.

    Only a tick finds an open slow. The time until its answer is read would include the host's own
    delay, which is longest in the very burst that wedges a sidecar.
    """

    def __init__(self) -> None:
        super().__init__(_MOST_OPENS)
        self._most_recent = _FEWEST_OPENS
        # The holders that are not yet slow, each with the time at which it will be.
        self._recent: dict[Call, float] = {}

    def take(self, now: float) -> Call | None:
        if len(self._recent) >= self._most_recent or (call := Lane.take(self, now)) is None:
            return None
        self._recent[call] = now + _SLOW_SECONDS
        return call

    def answered(self, call: Call) -> None:
        if call not in self._recent:
            self._most_recent = min(self._most_recent + 1, _MOST_OPENS)
        elif self._most_recent > _FEWEST_OPENS:
            self._most_recent -= 1

    def tick(self, now: float) -> None:
        self._recent = {call: slow for call, slow in self._recent.items() if slow > now}

    def remove(self, call: Call) -> None:
        Lane.remove(self, call)
        self._recent.pop(call, None)

    def next_deadline(self) -> float | None:
        return next(iter(self._recent.values()), None) if self.queue else None
