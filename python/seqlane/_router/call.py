"""One attempt at opening a stream."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .._errors import StreamError


@dataclass(slots=True)
class Call:
    """What a target is asked. Only the loop that chooses targets changes it, between attempts."""

    # A `Request`, or an endpoint's body.
    request: Any
    metadata: Mapping[str, str]
    first_chunk_timeout: float | None = None
    stream_id: str | None = None
    ref: str = ""
    model: str = ""
    effort: str = ""
    attempt: int = 1
    # The seconds of its timeouts that are used already.
    spent: float = 0.0
    # Whether it goes on elsewhere after `Unsent`, and so has no `Summary` here.
    movable: bool = False
    # Gets `None` at the first chunk or a clean end, or the error that comes before either.
    on_start: Callable[[BaseException | None], None] | None = None


class Unsent(Exception):
    """The call never left, or a leaving peer did not begin it. Users get `error`, never this.

    With no `error`, there is another target to ask by now. `spent` is the call's, as of now.
    """

    def __init__(self, error: StreamError | None, spent: float = 0.0) -> None:
        self.error = error
        self.spent = spent
