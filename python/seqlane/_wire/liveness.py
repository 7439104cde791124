"""Notices a peer that has gone silent, or has stopped reading. The owner ticks these often."""

_FIRST_PROBE = 2.0


class Silence:
    """How long a peer has said nothing while there was work for it, and when to probe it.

    The Go SDK can wedge in a burst, and then exits only when it reads a line. A probe turns minutes
    of `idle` into seconds and `disconnected`. A healthy SDK logs each, hence the doubling.
    """

    def __init__(self) -> None:
        # Set by every read: a flag costs that path less than a clock would.
        self.heard = False
        self._since: float | None = None
        self._first_wait = self._wait = _FIRST_PROBE
        self._probe_at = 0.0

    def probe_within(self, seconds: float) -> None:
        self._first_wait = min(seconds, _FIRST_PROBE)

    def measure(self, now: float, has_work: bool) -> float:
        if self.heard or not has_work or self._since is None:
            self.heard = False
            self._since = now if has_work else None
            self._wait = self._first_wait
            self._probe_at = now + self._wait
            return 0.0
        return now - self._since

    def take_probe(self, now: float) -> bool:
        """Whether a probe is due, after `measure`. If so, the next is due in twice the time."""
        if now < self._probe_at:
            return False
        self._wait *= 2
        self._probe_at = now + self._wait
        return True


class WriteStall:
    """How long a peer has taken none of the bytes that wait for it."""

    def __init__(self) -> None:
        self._written: int | None = None
        self._since = 0.0

    def measure(self, now: float, unsent: int, written: int) -> float:
        if not unsent or written != self._written:
            self._written, self._since = written if unsent else None, now
        return now - self._since
