"""ZeroMQ and msgspec, with one message for a turn of the loop, and no asyncio wrapper."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

import msgspec
import zmq

from .model import BATCH, Question, Read, generate, reading, ready_for_ever, worker

pack = msgspec.msgpack.Encoder().encode


class Piece(msgspec.Struct, array_like=True, gc=False):
    id: int
    text: str
    is_last: bool


def connect(own: str, peer: str, on_message: Callable[[bytes], None]) -> Callable[[bytes], None]:
    inbound, outbound = map(zmq.Context.instance().socket, (zmq.PULL, zmq.PUSH))
    inbound.rcvhwm = outbound.sndhwm = outbound.linger = 0
    inbound.bind(f"ipc://{own}")
    outbound.connect(f"ipc://{peer}")
    receive, at_once = inbound.recv, int(zmq.NOBLOCK)

    def read() -> None:
        try:
            while True:
                on_message(receive(at_once))
        except zmq.Again:
            return

    asyncio.get_running_loop().add_reader(inbound.fileno(), read)
    read()
    return outbound.send


async def serve(folder: str) -> None:
    loop, pieces = asyncio.get_running_loop(), []
    unpack = msgspec.msgpack.Decoder(Question).decode

    def flush() -> None:
        if pieces:
            send(pack(pieces))
            pieces.clear()

    async def reply(question: Question) -> None:
        id, left = question.id, question.count
        async for text in generate(question.load, left):
            if not pieces:
                loop.call_soon(flush)
            left -= 1
            pieces.append(Piece(id, text, not left))
            if len(pieces) == BATCH:
                flush()

    send = connect(
        f"{folder}/worker", f"{folder}/host", lambda m: loop.create_task(reply(unpack(m)))
    )
    await ready_for_ever()


@dataclass(slots=True)
class Mailbox:
    texts: list[str] = field(default_factory=list)
    is_whole: bool = False
    reader: asyncio.Future[None] | None = None


@contextlib.asynccontextmanager
async def host(folder: str) -> AsyncIterator[tuple[int, Read]]:
    loop, ids, mailboxes = asyncio.get_running_loop(), itertools.count(), {}
    unpack = msgspec.msgpack.Decoder(list[Piece]).decode

    def deliver(message: bytes) -> None:
        for piece in unpack(message):
            mailbox = mailboxes[piece.id]
            mailbox.texts.append(piece.text)
            mailbox.is_whole = piece.is_last
            if mailbox.reader is not None:
                mailbox.reader = mailbox.reader.set_result(None)

    async def stream(load: str, count: int) -> AsyncIterator[str]:
        mailbox = mailboxes[id := next(ids)] = Mailbox()
        send(pack(Question.of(load, count, id)))
        while mailbox.texts or not mailbox.is_whole:
            if not mailbox.texts:
                mailbox.reader = loop.create_future()
                await mailbox.reader
            texts, mailbox.texts = mailbox.texts, []
            if load == "merged":
                texts = ["".join(texts[at : at + BATCH]) for at in range(0, len(texts), BATCH)]
            for text in texts:
                yield text
        del mailboxes[id]

    with worker("zeromq", folder) as pid:
        send = connect(f"{folder}/host", f"{folder}/worker", deliver)
        yield pid, reading(stream)
