"""One request of the host's, from its queue to its answer."""

import enum
from collections.abc import Callable
from typing import NamedTuple

from . import protocol
from .protocol import Json


class State(enum.Enum):
    QUEUED = enum.auto()
    SENT = enum.auto()
    BACKING_OFF = enum.auto()
    SETTLED = enum.auto()


class Failure(NamedTuple):
    """Why a call has no result. `fault` is not redacted, and follows the sidecar's name."""

    fault: str
    reason: str | None = None


class Call:
    """`on_settled` is called once, with a result or a failure, unless it is reset to `None`."""

    state = State.QUEUED
    # Not 0 while the sidecar has the request: it was sent, and not turned away as busy.
    id = 0
    sent_at = 0.0
    # What the transport had written when it was given this call.
    written_before = 0
    result: Json | None = None
    failure: Failure | None = None
    # Whether the failure is the sidecar's own refusal.
    refused = False
    expired = False
    # False once its caller has given up, after which it is not sent again.
    wanted = True
    busy_answers = 0
    # How long the answer may take once the request is sent.
    answer_timeout: float | None = None

    def __init__(
        self,
        method: str,
        encode: Callable[[int], bytes],
        on_settled: Callable[["Call"], None] | None,
    ) -> None:
        self.method = method
        # Gives the frame for an id. A request is encoded only when it can be sent.
        self.encode: Callable[[int], bytes] | None = encode
        self.on_settled = on_settled

    @classmethod
    def of(cls, method: str, params: Json, on_settled: Callable[["Call"], None] | None) -> "Call":
        return cls(method, lambda call_id: protocol.request(call_id, method, params), on_settled)

    @property
    def accepted(self) -> bool:
        return self.result is not None and self.result.get("accepted") is True
