"""What a provider needs in order to open a stream: a connection, a pool or a user's client."""

import asyncio
from dataclasses import dataclass
from typing import Protocol

from .._core import option_names
from .._redaction import Errors
from .._streams.delivery import Delivery
from .._values import Request
from .._values.errors import StreamError


@dataclass(slots=True)
class Attempt:
    """One try at opening a stream."""

    request: Request
    ref: str
    model: str
    effort: str
    stream_id: str | None = None
    first_chunk_timeout: float | None = None
    number: int = 1
    # Whether any byte of it may have reached a sidecar. Set by the opener.
    sent: bool = False
    # Whether another member will take it if it is never sent.
    movable: bool = False
    # The member that it went to, which a retry avoids.
    member: object = None
    # The seconds spent waiting for a member, or on one that it has left, on an alarm's clock.
    waited: float = 0.0

    def moves_after(self, reason: str | None) -> bool:
        """Whether, having failed for `reason`, it goes on to another member as the same attempt."""
        return self.movable and not self.sent and reason == "disconnected"

    def label(self, delivery: Delivery) -> None:
        """Tell a stream what its `Summary` should say of the call."""
        metadata = dict(self.request.metadata)
        delivery.labels = {"ref": self.ref, "metadata": metadata, "attempt": self.number}


class Opener(Protocol):
    @property
    def available(self) -> bool:
        """Whether it takes opens now."""

    @property
    def load(self) -> int:
        """The amount of its unfinished work, in streams."""

    async def open(self, attempt: Attempt) -> Delivery:
        """The accepted stream. After an error, `attempt.sent` says whether it ever left."""


def not_running(errors: Errors, attempt: Attempt) -> StreamError:
    return errors.disconnected("the plugin is not running in this process", attempt.stream_id)


def why_not_this_loop(own: asyncio.AbstractEventLoop) -> str:
    whose = "an event loop that is closed" if own.is_closed() else "another event loop or process"
    return f"the sidecar belongs to {whose}; start a new one on this loop"


def refuse_options(request: Request, errors: Errors) -> None:
    """For a plugin that cannot take options: they are never dropped."""
    if names := option_names(request):
        message = f"plugin {errors.plugin_id} cannot take the options {', '.join(names)}"
        raise errors.sidecar(message, reason="unsupported_option")
