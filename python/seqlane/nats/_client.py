"""What hosts and workers both need to know about a nats-py client."""

import asyncio
import contextlib
from typing import Any

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError

_ANSWER_SECONDS = 2
_CLOSE_SECONDS = 0.5


def check_client(nc: Client) -> Client:
    if not hasattr(nc, "max_payload"):
        raise TypeError(f"nc must be a client from `nats.connect`, not {type(nc).__name__}")
    return nc


def check_connected(nc: Client) -> None:
    """A client that is reconnecting will do. During that handshake it says `is_connecting`."""
    if not (nc.is_connected or nc.is_reconnecting or nc.is_connecting):
        raise ValueError("nc must be connected")


def why_closed(nc: Client) -> str:
    return "its NATS client is closed" + (f" ({nc.last_error})" if nc.last_error else "")


async def does_broker_answer(nc: Client) -> bool:
    try:
        await nc.flush(_ANSWER_SECONDS)
    except (NatsError, OSError):
        return False
    return True


def unstick_reconnect(nc: Client) -> None:
    """nats-py reconnects only once its old socket has closed in good order, and a frozen server
    lets none do so that has bytes to send, or TLS. There is no public way to cut it."""
    with contextlib.suppress(AttributeError):  # It has no such socket.
        transport: Any = nc._transport  # noqa: SLF001
        if nc.is_reconnecting and transport._io_writer.is_closing():  # noqa: SLF001
            transport._bare_io_writer.transport.abort()  # noqa: SLF001


def is_no_responders(message: Msg) -> bool:
    """Whether this is the server's word that nobody subscribes to what we published."""
    return not message.data and (message.headers or {}).get("Status") == "503"


async def wait_briefly(task: asyncio.Task[None]) -> None:
    """Wait for a task that is on its way out, but may be stuck on a broker that reads nothing.

    nats-py swallows a cancellation that comes while it waits to write, so one may not be enough.
    """
    while not task.done():
        await asyncio.wait([task], timeout=_CLOSE_SECONDS)
        task.cancel()
