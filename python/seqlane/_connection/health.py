"""Watches a connection that has work, for silence."""

import math
from collections.abc import Callable

from .._values.checks import check_number
from .._wire import protocol
from .._wire.call import Call
from .._wire.liveness import Silence
from .channel import Channel


def check_health_timeout(seconds: float | None) -> float | None:
    if seconds is not None and not check_number("health_timeout", seconds):
        raise ValueError("health_timeout must be above zero")
    return seconds


class Health:
    """Pings a silent peer that has no extensions. With a timeout, it asks any silent peer for its
    catalog, which a model that is only thinking still answers, and fails one that says nothing."""

    def __init__(
        self, channel: Channel, has_work: Callable[[], bool], fail: Callable[[str], None]
    ) -> None:
        self.silence = Silence()
        self.pings = True
        self._channel = channel
        self._has_work = has_work
        self._fail = fail
        self._timeout = math.inf
        self._is_probing = False

    def fail_after(self, seconds: float) -> None:
        self._timeout = seconds
        self.silence.probe_within(seconds / 4)

    def next_deadline(self) -> float | None:
        return math.inf if self._expects_frames() else None

    def tick(self, now: float) -> None:
        if self.silence.measure(now, self._expects_frames()) >= self._timeout:
            self._fail(f"was silent for health_timeout={self._timeout} s")
        elif not self.silence.take_probe(now):
            return
        elif self._timeout < math.inf:
            self._ask_for_catalog(now)
        elif self.pings:
            self._channel.notify(protocol.PING, {})

    def _expects_frames(self) -> bool:
        return self._has_work() or self._is_probing

    def _ask_for_catalog(self, now: float) -> None:
        if not self._is_probing:
            self._is_probing, probe = True, Call.of(protocol.CATALOG, {}, self._probe_settled)
            self._channel.calls.start(probe)
            self._channel.calls.expire_after(probe, self._timeout, now)
            self._channel.flush()

    def _probe_settled(self, probe: Call) -> None:
        self._is_probing = False
