"""ZeroMQ with a task for each stream, and one message for all that they yield in a loop's turn."""

import asyncio
import functools

from .common import Question, serve_for_ever
from .replies import generate
from .zeromq import Token, answering, deliver_tokens, hosting, pack


async def serve(folder: str) -> None:
    loop, tokens = asyncio.get_running_loop(), []

    def flush() -> None:
        socket.send(pack(tokens))
        tokens.clear()

    async def reply(question: Question) -> None:
        id, plan = question.id, question.plan()
        left = plan.pieces
        async for text in generate(plan):
            if not tokens:
                loop.call_soon(flush)
            left -= 1
            tokens.append(Token(id, text, not left))

    with answering(folder, lambda question: loop.create_task(reply(question))) as socket:
        await serve_for_ever()


host = functools.partial(hosting, __name__, deliver_tokens)
