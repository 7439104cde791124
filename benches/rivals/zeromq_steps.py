"""ZeroMQ as vLLM uses it: the worker has no task for a stream, and sends one message a step."""

import functools

from .common import Question, serve_for_ever
from .replies import Engine, Plan, tokens_of
from .zeromq import Token, answering, deliver_tokens, hosting, pack


async def serve(folder: str) -> None:
    @functools.cache
    def engine_for(plan: Plan) -> Engine:
        texts = tokens_of(plan)

        def step(tokens_left: dict[int, int]) -> None:
            tokens = []
            for id, left in list(tokens_left.items()):
                tokens.append(Token(id, texts[-left], left == 1))
                if left == 1:
                    del tokens_left[id]
                else:
                    tokens_left[id] = left - 1
            socket.send(pack(tokens))

        return Engine(plan.groups, step)

    def admit(question: Question) -> None:
        engine = engine_for(plan := question.plan())
        engine.next_group()[question.id] = plan.pieces
        engine.start()

    with answering(folder, admit) as socket:
        await serve_for_ever()


host = functools.partial(hosting, __name__, deliver_tokens)
