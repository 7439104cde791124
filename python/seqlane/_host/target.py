"""What a stream is opened on: a connection, a user's client, or an HTTP endpoint."""

import asyncio
from collections.abc import Awaitable
from typing import Protocol

from .._core import option_names
from .._errors import ErrorFactory
from .._router.call import Call, Unsent
from .._stream import Stream
from .._values import Request


class Target(Protocol):
    @property
    def is_closed(self) -> bool:
        """Whether its owner has closed it, so that no retry is worth waiting for."""

    def open(self, call: Call) -> Awaitable[Stream]:
        """Give the stream once its open is accepted.

        Raises `Unsent` in place of a `disconnected` error if the call cannot have been acted on.
        """


def not_running(errors: ErrorFactory, call: Call) -> Unsent:
    return Unsent(errors.disconnected("the plugin is not running in this process", call.stream_id))


def why_not_this_loop(own: asyncio.AbstractEventLoop) -> str:
    whose = "an event loop that is closed" if own.is_closed() else "another event loop or process"
    return f"the sidecar belongs to {whose}; start a new one on this loop"


def refuse_options(request: Request, errors: ErrorFactory) -> None:
    """For a plugin that cannot take options: they are never dropped."""
    if names := option_names(request):
        message = f"plugin {errors.plugin_id} cannot take the options {', '.join(names)}"
        raise errors.sidecar_error(message, reason="unsupported_option")
