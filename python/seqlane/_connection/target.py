"""What a stream is opened on: a connection, a user's client, or an HTTP endpoint."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from .._core import option_names
from .._redaction import Errors
from .._streams.delivery import Delivery
from .._streams.stream import Stream
from .._values import Request
from .._values.errors import StreamError


class Call(NamedTuple):
    """One attempt at opening a stream."""

    # A `Request`, or an endpoint's body.
    request: Any
    ref: str = ""
    model: str = ""
    effort: str = ""
    stream_id: str | None = None
    first_chunk_timeout: float | None = None
    attempt: int = 1
    # The seconds of its timeouts that are used already.
    spent: float = 0.0
    # Whether it goes on elsewhere after `Unsent`, and so has no `Summary` here.
    movable: bool = False
    # Called once, on the loop: with `None` at the first chunk or a clean end, or with the error of
    # a stream that finishes before any chunk. If `open` raises, it need not be called.
    on_start: Callable[[Exception | None], None] | None = None
    # These two are for an endpoint. A `Request` has its own metadata.
    headers: Mapping[str, str] | None = None
    metadata: Mapping[str, str] | None = None


class Target(Protocol):
    async def open(self, call: Call) -> Stream:
        """Return the stream once its open is accepted.

        Raises `Unsent` in place of a `disconnected` error if the call cannot have been acted on.
        """


class Unsent(Exception):
    """The call never left, or a leaving peer did not begin it. Users get `error`, never this.

    `seconds` is how much of the call's timeouts the target used.
    """

    def __init__(self, error: StreamError, seconds: float = 0.0) -> None:
        self.error = error
        self.seconds = seconds


def label(delivery: Delivery, call: Call) -> None:
    """Tell a stream what its `Summary` should say of the call."""
    metadata = dict(call.request.metadata)
    delivery.labels = {"ref": call.ref, "metadata": metadata, "attempt": call.attempt}


def not_running(errors: Errors, call: Call) -> Unsent:
    return Unsent(errors.disconnected("the plugin is not running in this process", call.stream_id))


def why_not_this_loop(own: asyncio.AbstractEventLoop) -> str:
    whose = "an event loop that is closed" if own.is_closed() else "another event loop or process"
    return f"the sidecar belongs to {whose}; start a new one on this loop"


def refuse_options(request: Request, errors: Errors) -> None:
    """For a plugin that cannot take options: they are never dropped."""
    if names := option_names(request):
        message = f"plugin {errors.plugin_id} cannot take the options {', '.join(names)}"
        raise errors.sidecar(message, reason="unsupported_option")
