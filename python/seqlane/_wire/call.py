"""One request of the host's, from its queue to its answer."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from . import protocol
from .protocol import Json


class State(enum.Enum):
    QUEUED = enum.auto()
    SENT = enum.auto()
    BACKING_OFF = enum.auto()
    SETTLED = enum.auto()


# Python 3.11 is slow to look an enum's member up.
SENT, SETTLED = State.SENT, State.SETTLED


class Failure(NamedTuple):
    """Why a call has no result. `fault` is not redacted, and follows the sidecar's name."""

    fault: str
    reason: str | None = None


@dataclass(slots=True, eq=False)
class Call:
    """`on_settled` is called once, with a result or a failure, unless it is reset to `None`."""

    method: str
    # Gives the frame for an id. A request is encoded only when it can be sent.
    encode: Callable[[int], bytes] | None
    on_settled: Callable[["Call"], None] | None
    state: State = State.QUEUED
    # Not 0 while the sidecar has the request: it was sent, and not turned away as busy.
    id: int = 0
    sent_at: float = 0.0
    # What the transport had written when it was given this call.
    written_before: int = 0
    result: Json | None = None
    failure: Failure | None = None
    expired: bool = False
    # False once its caller has given up, after which it is not sent again.
    wanted: bool = True
    busy_answers: int = 0
    # How long the answer may take once the request is sent.
    answer_timeout: float | None = None

    @classmethod
    def of(cls, method: str, params: Json, on_settled: Callable[["Call"], None] | None) -> "Call":
        return cls(method, lambda call_id: protocol.request(call_id, method, params), on_settled)

    @property
    def accepted(self) -> bool:
        return self.result is not None and self.result.get("accepted") is True
