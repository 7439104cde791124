"""Helpers for a nats-py client, which hosts and workers share."""

import asyncio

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
    """Refuse a client that is closed or was never connected. One that is reconnecting will do."""
    # During the handshake of a reconnect, nats-py says `is_connecting`.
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


def is_no_responders(message: Msg) -> bool:
    """Whether this is the server's report that nobody subscribes to what we published."""
    return not message.data and (message.headers or {}).get("Status") == "503"


async def wait_briefly(task: asyncio.Task[None]) -> None:
    """Wait for a task to end, and cancel it if it is stuck on a broker that reads nothing.

    nats-py swallows a cancellation that comes while it waits to write, so one may not be enough.
    """
    while not task.done():
        await asyncio.wait([task], timeout=_CLOSE_SECONDS)
        task.cancel()
