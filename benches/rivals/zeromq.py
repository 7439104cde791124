"""The sockets and the host that the three ZeroMQ designs share.

A callback reads each socket's descriptor, which is cheaper than `zmq.asyncio`. Queues have no
bound, and there are no timeouts, cancels or outcomes.
"""

import asyncio
import contextlib
import functools
import itertools
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import zmq

from .common import Question, Reader, worker
from .replies import Plan

# After a message of this size the reader gets a turn, while its strings are still in the cache.
LARGE_MESSAGE_BYTES = 32 << 10

pack = msgspec.msgpack.Encoder().encode


class Token(msgspec.Struct, array_like=True, gc=False):
    id: int
    text: str
    is_last: bool


@dataclass(slots=True)
class Mailbox:
    """What has arrived of one reply and is not yet read."""

    texts: list[str] = field(default_factory=list)
    is_whole: bool = False
    waiter: asyncio.Future[None] | None = None


# A function that puts the contents of one message into the mailboxes, which are keyed by id.
Deliver = Callable[[dict[int, Mailbox], Any], None]

_unpack_tokens = msgspec.msgpack.Decoder(list[Token]).decode


def deliver_tokens(mailboxes: dict[int, Mailbox], message: Any) -> None:
    for token in _unpack_tokens(message):
        mailbox = mailboxes[token.id]
        mailbox.texts.append(token.text)
        mailbox.is_whole = token.is_last
        if mailbox.waiter is not None:
            mailbox.waiter.set_result(None)
            mailbox.waiter = None


@contextlib.contextmanager
def _connected(own: str, peer: str, on_message: Callable[[Any], None]) -> Iterator[zmq.Socket]:
    """Gives the socket that sends to `peer`, and passes on each message that comes to `own`."""

    def read() -> None:
        try:
            while True:
                on_message(message := receive(at_once, False))  # It is decoded with no copy.
                if len(message) > LARGE_MESSAGE_BYTES:
                    loop.call_soon(read_if_open)
                    return
        except zmq.Again:
            return

    def read_if_open() -> None:
        if not inbound.closed:
            read()

    context, loop = zmq.Context.instance(), asyncio.get_running_loop()
    with context.socket(zmq.PULL) as inbound, context.socket(zmq.PUSH) as outbound:
        inbound.rcvhwm = outbound.sndhwm = outbound.linger = 0
        inbound.bind(f"ipc://{own}")
        outbound.connect(f"ipc://{peer}")
        receive, at_once = inbound.recv, int(zmq.NOBLOCK)
        loop.add_reader(inbound.fileno(), read)
        read()
        try:
            yield outbound
        finally:
            loop.remove_reader(inbound.fileno())


def answering(folder: str, answer: Callable[[Question], object]) -> Any:
    """A context manager for a worker, which gives the socket that sends to the host."""
    unpack = msgspec.msgpack.Decoder(Question).decode
    return _connected(f"{folder}/worker", f"{folder}/host", lambda data: answer(unpack(data)))


@contextlib.asynccontextmanager
async def hosting(module: str, deliver: Deliver, folder: str) -> AsyncIterator[Reader]:
    ids, mailboxes, create_future = itertools.count(), {}, asyncio.get_running_loop().create_future

    async def stream(plan: Plan) -> AsyncIterator[str]:
        mailbox = mailboxes[id := next(ids)] = Mailbox()
        socket.send(pack(Question.of(plan, id)))
        while mailbox.texts or not mailbox.is_whole:
            if not mailbox.texts:
                mailbox.waiter = create_future()
                await mailbox.waiter
            texts, mailbox.texts = mailbox.texts, []
            for text in texts:
                yield text
        del mailboxes[id]

    on_message = functools.partial(deliver, mailboxes)
    with (
        worker(module, folder) as pid,
        _connected(f"{folder}/host", f"{folder}/worker", on_message) as socket,
    ):
        yield Reader.of_stream(stream, pid)
