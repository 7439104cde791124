"""One attempt at opening a stream."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .._errors import StreamError


@dataclass(slots=True)
class Call:
    """A request on its way to a target. Only `_routing/choice.py` changes it, between attempts."""

    # A `Request`, or an endpoint's body.
    request: Any
    metadata: Mapping[str, str]
    first_chunk_timeout: float | None = None
    stream_id: str | None = None
    ref: str = ""
    model: str = ""
    effort: str = ""
    attempt: int = 1
    # The seconds that earlier waits have used of its timeouts.
    spent: float = 0.0
    # Whether it will try another target after `Unsent`, and so gets no `Summary` from this one.
    movable: bool = False
    # A callback that gets `None` at the first chunk or a clean end, or else the earlier error.
    on_start: Callable[[BaseException | None], None] | None = None


class Unsent(Exception):
    """Raised by a target that cannot have acted on a call, which may therefore go to another.

    Users never see it: if the call cannot move, they get `error`. With no `error`, another target
    is ready now. `spent` is the new value for `Call.spent`.
    """

    def __init__(self, error: StreamError | None, spent: float = 0.0) -> None:
        self.error = error
        self.spent = spent
