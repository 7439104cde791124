"""ZeroMQ at its best for an unpaced reply: each message is a `list[str]` of one stream.

If the reader merges, the sender joins each list first. A short reply is a single message.
"""

import asyncio
import functools
from typing import Any

import msgspec

from .common import BATCH_BYTES, Question, serve_for_ever
from .replies import generate
from .zeromq import Mailbox, answering, hosting, pack

# Sending without a copy has a fixed cost, which only a message of this size repays.
ZERO_COPY_BYTES = 1 << 20

_unpack = msgspec.msgpack.Decoder(tuple[int, list[str], bool]).decode


async def serve(folder: str) -> None:
    async def reply(question: Question) -> None:
        def send(is_last: bool) -> None:
            message = pack((question.id, ["".join(texts)] if plan.merged else texts, is_last))
            socket.send(message, copy=len(message) < ZERO_COPY_BYTES)
            texts.clear()

        plan, texts = question.plan(), []
        most = max(BATCH_BYTES // plan.piece_bytes, 1)
        async for text in generate(plan):
            texts.append(text)
            if len(texts) == most:
                send(is_last=False)
        send(is_last=True)

    with answering(folder, lambda question: asyncio.create_task(reply(question))) as socket:
        await serve_for_ever()


def _deliver(mailboxes: dict[int, Mailbox], message: Any) -> None:
    id, texts, is_last = _unpack(message)
    mailbox = mailboxes[id]
    if mailbox.texts:
        mailbox.texts += texts
    else:
        mailbox.texts = texts
    mailbox.is_whole = is_last
    if mailbox.waiter is not None:
        mailbox.waiter.set_result(None)
        mailbox.waiter = None


host = functools.partial(hosting, __name__, _deliver)
